//! One question on its way over the tree: each site floods it down, asks its own catalog, and merges the answers up.
//!
//! A question or an answer is lost only with a member. All sites then drop the question, and its desk asks again.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_closure::{Card, CardState, Search};
use ride_index::catalog::{Findings, Lookup};
use ride_overlay::{NodeId, Time};
use serde::{Deserialize, Serialize};

use crate::disk::Wait;
use crate::job::WaitingPart;
use crate::message::Message;
use crate::site::Core;
use crate::{Effect, JobId, Site};

/// The root of a question's tree, and a number that it has never used before.
pub(crate) type Ticket = (NodeId, u64);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Question {
    pub ticket: Ticket,
    pub era: u64,
    /// The tree is that of the first so many members, which later joins do not change.
    pub members: usize,
    pub job: Option<JobId>,
    pub lookup: Arc<Lookup>,
    /// How many closures that wait to consider, counted from the first in name order. It may be none.
    pub waiting: usize,
}

/// The answer of a site and all below it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Returns {
    pub findings: Findings,
    /// What waited when its job ended, in name order.
    pub waiting: Vec<Card>,
    /// What waits in the jobs that run, by job and generation.
    pub parts: BTreeMap<(JobId, u64), WaitingPart>,
}

#[derive(Default)]
pub(crate) struct Relays(BTreeMap<Ticket, Relay>);

struct Relay {
    question: Arc<Question>,
    parent: Option<NodeId>,
    /// The children, and this node's own index.
    awaited: usize,
    returns: Returns,
}

impl Relays {
    pub fn enter_era(&mut self, era: u64) {
        self.0.retain(|_, relay| relay.question.era == era);
    }
}

impl Question {
    fn has_job(&self, job: JobId, core: &Core) -> bool {
        self.job.is_none_or(|only| only == job) && core.docket.jobs.contains_key(&job)
    }
}

impl Returns {
    fn merge(&mut self, other: Self, limit: usize) {
        self.findings.merge(other.findings, limit);
        self.waiting.extend(other.waiting);
        keep_first(&mut self.waiting, limit);
        for (job, part) in other.parts {
            match self.parts.get_mut(&job) {
                Some(known) => known.merge(part),
                None => _ = self.parts.insert(job, part),
            }
        }
    }
}

impl Site {
    pub(crate) fn relay(&mut self, now: Time, question: Arc<Question>, out: &mut Vec<Effect>) {
        let (me, root, view) = (self.core.me(), question.ticket.0, &self.core.view);
        if question.era != view.era() || !(1..=view.members().len()).contains(&question.members) {
            return;
        }
        let earlier = (question.members < view.members().len()).then(|| view.first(question.members));
        let tree = earlier.as_ref().unwrap_or(view);
        let (parent, children) = (tree.next_hop(me, root), tree.children(me, root));
        children.iter().for_each(|&child| self.core.outbox.route(child, Message::Question(question.clone())));

        let core = &mut self.core;
        core.catalog.flush(now, true, &mut core.outbox, out);
        let books =
            core.catalog.books(|job, _| question.has_job(job, core) && question.lookup.concerns(job.0));
        let (ticket, has_books) = (question.ticket, !books.is_empty());
        if has_books {
            core.chores.search(Wait::Search(ticket), books, question.lookup.clone(), out);
        }
        let returns = match &*question.lookup {
            Lookup::Matches { search, after, .. } if question.waiting > 0 => {
                self.waiting_here(&question, search, after.as_deref())
            }
            _ => Returns::default(),
        };
        let awaited = children.len() + usize::from(has_books) + 1;
        self.relays.0.insert(ticket, Relay { question, parent, awaited, returns: Returns::default() });
        self.take_returns(now, ticket, returns, out);
    }

    pub(crate) fn take_returns(
        &mut self,
        now: Time,
        ticket: Ticket,
        returns: Returns,
        out: &mut Vec<Effect>,
    ) {
        let Some(mut relay) = self.relays.0.remove(&ticket) else { return };
        relay.returns.merge(returns, relay.question.lookup.limit());
        relay.awaited -= 1;
        match relay.parent {
            _ if relay.awaited > 0 => _ = self.relays.0.insert(ticket, relay),
            Some(parent) => self.core.outbox.route(parent, Message::Returns(ticket, relay.returns.into())),
            None => self.go_on_inquiring(now, &relay.question, relay.returns, out),
        }
    }

    fn waiting_here(&self, question: &Question, search: &Search, after: Option<&Card>) -> Returns {
        let wanted = |job: JobId| {
            question.has_job(job, &self.core)
                && after.is_none_or(|after| after.job <= job.0)
                && search.may_match(job.0, CardState::Waiting)
        };
        let mut returns = Returns::default();
        for (&id, job) in self.jobs.iter().filter(|(id, _)| wanted(**id)) {
            returns.parts.insert((id, job.tag().generation), job.waiting_part(search, question.waiting));
        }
        for (&id, record) in self.records.iter().filter(|(id, _)| wanted(**id) && !self.jobs.contains_key(id))
        {
            if returns.waiting.len() < question.lookup.limit() {
                let cards = record.waiting_cards(id, search, question.waiting).into_iter();
                returns
                    .waiting
                    .extend(cards.filter(|card| after.is_none_or(|after| after.order(card).is_lt())));
            }
        }
        returns
    }
}

/// Of the cards of one name, the one that came first stays.
pub(super) fn keep_first(cards: &mut Vec<Card>, limit: usize) {
    cards.sort_by(Card::order);
    cards.dedup_by(|later, first| later.order(first).is_eq());
    cards.truncate(limit);
}
