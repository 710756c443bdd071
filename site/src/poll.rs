//! A poll: one question for all sites. Each floods it down the tree, answers for itself, and merges the answers up.
//!
//! A question or an answer is lost only with a member. All sites then drop the poll, and its desk asks again.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_monitor::sensors::{Query, Survey};
use ride_overlay::{NodeId, Time};
use ride_queue::Turnout;
use serde::{Deserialize, Serialize};

use crate::canvass::Canvass;
use crate::catalog::{Catch, Quest};
use crate::desk::{Answer, Asker};
use crate::message::Message;
use crate::{Effect, Fabric, Reply, Site};

/// The root of a poll's tree, and a number that it has never used before.
pub(crate) type Ticket = (NodeId, u64);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Poll {
    pub ticket: Ticket,
    pub era: u64,
    /// The tree is that of the first so many members, which later joins do not change.
    pub members: usize,
    pub question: Question,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Question {
    Catalog(Quest),
    Fabric,
    Sensors(Query),
    Canvass(Canvass),
}

/// The answer of a site and all below it, to the question of the same name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Returns {
    Catalog(Catch),
    Fabric(Fabric),
    Sensors(Survey),
    Canvass(Turnout),
}

#[derive(Default)]
pub(crate) struct Polls {
    relays: BTreeMap<Ticket, Relay>,
    /// Of those that this site has begun, by number.
    askers: BTreeMap<u64, Asker>,
}

struct Relay {
    poll: Arc<Poll>,
    parent: Option<NodeId>,
    /// The children, and this node's own disk.
    awaited: usize,
    returns: Returns,
}

impl Polls {
    /// The desk asks again.
    pub fn begin_again(&mut self, era: u64) {
        self.askers.clear();
        self.relays.retain(|_, relay| relay.poll.era == era);
    }
}

impl Returns {
    fn merge(&mut self, other: Self, question: &Question) {
        match (self, other, question) {
            (Self::Catalog(own), Self::Catalog(other), Question::Catalog(quest)) => own.merge(other, quest),
            (Self::Fabric(own), Self::Fabric(other), _) => own.merge(other),
            (Self::Sensors(own), Self::Sensors(other), _) => own.merge(other),
            (Self::Canvass(own), Self::Canvass(other), _) => own.merge(other),
            _ => tracing::error!("ignoring an answer to another question"),
        }
    }
}

impl Site {
    /// Gives the poll a number that is new, and begins it.
    pub(crate) fn poll(&mut self, now: Time, asker: Asker, question: Question, out: &mut Vec<Effect>) {
        let number = self.desk.number();
        self.begin_poll(now, number, asker, question, out);
    }

    pub(crate) fn begin_poll(
        &mut self,
        now: Time,
        number: u64,
        asker: Asker,
        question: Question,
        out: &mut Vec<Effect>,
    ) {
        let (ticket, view) = ((self.core.me(), number), &self.core.view);
        let poll = Poll { ticket, era: view.era(), members: view.members().len(), question };
        self.polls.askers.insert(number, asker);
        self.relay(now, Arc::new(poll), out);
    }

    pub(crate) fn relay(&mut self, now: Time, poll: Arc<Poll>, out: &mut Vec<Effect>) {
        let (me, root, view) = (self.core.me(), poll.ticket.0, &self.core.view);
        if poll.era != view.era() || !(1..=view.members().len()).contains(&poll.members) {
            return;
        }
        let earlier = (poll.members < view.members().len()).then(|| view.first(poll.members));
        let tree = earlier.as_ref().unwrap_or(view);
        let (parent, children) = (tree.next_hop(me, root), tree.children(me, root));
        children.iter().for_each(|&child| self.core.outbox.route(child, Message::Poll(poll.clone())));
        let (returns, late) = self.own_returns(now, &poll, out);
        self.pass_up(now, Relay { poll, parent, awaited: children.len() + late, returns }, out);
    }

    pub(crate) fn take_returns(
        &mut self,
        now: Time,
        ticket: Ticket,
        returns: Returns,
        out: &mut Vec<Effect>,
    ) {
        let Some(mut relay) = self.polls.relays.remove(&ticket) else { return };
        relay.returns.merge(returns, &relay.poll.question);
        relay.awaited -= 1;
        self.pass_up(now, relay, out);
    }

    /// This site's answer, and how many more parts of it [`Self::take_returns`] will get, as from the disk.
    fn own_returns(&mut self, now: Time, poll: &Poll, out: &mut Vec<Effect>) -> (Returns, usize) {
        match &poll.question {
            Question::Catalog(quest) => self.search_here(now, poll.ticket, quest, out),
            Question::Fabric => (Returns::Fabric(self.fabric(now)), 0),
            Question::Sensors(query) => (Returns::Sensors(self.survey(query)), 0),
            Question::Canvass(canvass) => (Returns::Canvass(self.answer_canvass(now, canvass)), 0),
        }
    }

    /// At the root, with the answers of all.
    fn conclude_poll(
        &mut self,
        now: Time,
        asker: Asker,
        poll: &Poll,
        returns: Returns,
        out: &mut Vec<Effect>,
    ) {
        let reply = match (&poll.question, returns) {
            (Question::Catalog(quest), Returns::Catalog(catch)) => {
                return self.go_on_inquiring(now, poll, quest, catch, out);
            }
            (Question::Canvass(canvass), Returns::Canvass(turnout)) => {
                return self.conclude_canvass(now, canvass, turnout);
            }
            (Question::Fabric, Returns::Fabric(fabric)) => Reply::Fabric(fabric),
            (Question::Sensors(query), Returns::Sensors(survey)) => {
                Reply::Readings(Box::new(survey.conclude(query, self.core.wall(now).as_millis() as u64)))
            }
            _ => unreachable!("a site's own answer fits the question"),
        };
        self.reply(asker, Answer { rank: 1, reply });
    }

    fn pass_up(&mut self, now: Time, relay: Relay, out: &mut Vec<Effect>) {
        let ticket = relay.poll.ticket;
        match relay.parent {
            _ if relay.awaited > 0 => _ = self.polls.relays.insert(ticket, relay),
            Some(parent) => self.core.outbox.route(parent, Message::Returns(ticket, relay.returns.into())),
            None => {
                if let Some(asker) = self.polls.askers.remove(&ticket.1) {
                    self.conclude_poll(now, asker, &relay.poll, relay.returns, out);
                }
            }
        }
    }
}
