//! Joining, leaving and noticing losses.
//!
//! The *keeper*, which is the oldest member that is not suspected, puts changes in order and floods each new
//! view down the tree. It has no part in running closures. Neighbours watch each other with heartbeats, and a
//! link that breaks counts as a loss, since it may have swallowed messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Member, NodeId, Time, View};

const BEAT_INTERVAL: Duration = Duration::from_secs(2);

/// Long enough that full cores or a stalled disk evict nobody. A dead process breaks its links at once.
pub const SILENCE_MAX: Duration = Duration::from_secs(45);

/// All of these travel over the link with their addressee.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    Join(Box<Member>),
    View(Arc<View>),
    Lost {
        era: u64,
        members: Vec<NodeId>,
    },
    Beat {
        version: (u64, usize),
    },
    /// The addressee takes itself for a member, and is none.
    Evicted {
        era: u64,
    },
}

#[derive(Debug)]
pub struct Membership {
    me: Member,
    view: Arc<View>,
    state: State,
    /// When each neighbour was last heard.
    heard: BTreeMap<NodeId, Time>,
    suspects: BTreeSet<NodeId>,
    joiners: BTreeMap<NodeId, Member>,
    /// Suspects or joiners have come that the keeper has yet to hear of.
    news: bool,
    next_beat: Time,
    outgoing: Vec<(NodeId, Message)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Outside,
    Joining { contact: NodeId },
    Member,
}

impl Membership {
    pub fn new(me: Member) -> Self {
        Self {
            view: Arc::new(View::new(vec![me.clone()])),
            me,
            state: State::Outside,
            heard: BTreeMap::new(),
            suspects: BTreeSet::new(),
            joiners: BTreeMap::new(),
            news: false,
            next_beat: Time::ZERO,
            outgoing: Vec::new(),
        }
    }

    /// The latest view that had this node in it.
    pub fn view(&self) -> &Arc<View> {
        &self.view
    }

    pub fn is_member(&self) -> bool {
        self.state == State::Member
    }

    pub fn keeper(&self) -> NodeId {
        let mut ids = self.view.members().iter().map(|member| member.id);
        ids.find(|id| !self.suspects.contains(id)).unwrap_or(self.me.id)
    }

    /// Begins as a member of a view that all its members have.
    pub fn found(&mut self, now: Time, view: Arc<View>) {
        self.next_beat = now + BEAT_INTERVAL;
        self.enter(now, view);
    }

    pub fn join(&mut self, now: Time, contact: NodeId) {
        self.state = State::Joining { contact };
        self.heard.clear();
        self.next_beat = now;
    }

    pub fn leave(&mut self) {
        self.suspects.insert(self.me.id);
        if self.is_member() && self.keeper() != self.me.id {
            self.report_suspects();
        }
        self.state = State::Outside;
    }

    pub fn link_down(&mut self, peer: NodeId) {
        // An evicted node knows other members to ask.
        if let (State::Joining { contact }, Some(rank)) = (&mut self.state, self.view.rank(peer))
            && *contact == peer
        {
            let others = self.view.members().iter().cycle().skip(rank + 1).take(2);
            *contact = others.map(|member| member.id).find(|&id| id != self.me.id).unwrap_or(peer);
        }
        if self.is_member() && peer != self.me.id && self.view.rank(peer).is_some() {
            self.news |= self.suspects.insert(peer);
        }
    }

    /// Any batch is a sign of life.
    pub fn heard(&mut self, now: Time, from: NodeId) {
        self.heard.entry(from).and_modify(|at| *at = now);
    }

    pub fn handle(&mut self, now: Time, from: NodeId, message: Message) {
        let stranger = self.view.rank(from).is_none();
        let era = self.view.era();
        match (self.state, message) {
            (State::Joining { .. }, Message::View(view)) if self.is_in(&view) => self.adopt(now, view),
            (State::Outside | State::Joining { .. }, _) => {}
            (_, Message::Join(joiner)) => self.admit(*joiner),
            (_, Message::View(view)) if self.is_in(&view) => {
                if self.view.rank(view.members()[0].id).is_none() {
                    self.outgoing.push((from, Message::Evicted { era }));
                } else if view.version() > self.view.version() {
                    self.adopt(now, view);
                }
            }
            (_, Message::Lost { era: theirs, members }) if !stranger && theirs == era => {
                members.into_iter().for_each(|member| self.link_down(member));
            }
            // A stranger with a later view of this era has just joined.
            (_, Message::Lost { era: theirs, .. } | Message::Beat { version: (theirs, _) })
                if stranger && theirs < era =>
            {
                self.outgoing.push((from, Message::Evicted { era }));
            }
            (_, Message::Beat { version }) if !stranger && version < self.view.version() => {
                self.outgoing.push((from, Message::View(self.view.clone())));
            }
            (_, Message::Evicted { era: theirs }) if !stranger && theirs >= era => self.join(now, from),
            _ => {}
        }
    }

    /// Acts on what has happened, and gives the messages to send.
    pub fn flush(&mut self, now: Time) -> Vec<(NodeId, Message)> {
        if self.next_deadline().is_some_and(|deadline| now >= deadline) {
            self.beat(now);
        }
        if std::mem::take(&mut self.news) && self.is_member() {
            let joiners = std::mem::take(&mut self.joiners).into_values();
            let keeper = self.keeper();
            if keeper != self.me.id {
                self.report_suspects();
                self.outgoing.extend(joiners.map(|joiner| (keeper, Message::Join(Box::new(joiner)))));
            } else if !self.suspects.is_empty() {
                let view = self.view.without(|id| self.suspects.contains(&id));
                self.adopt(now, Arc::new(view.with(joiners)));
            } else if joiners.len() > 0 {
                self.adopt(now, Arc::new(self.view.with(joiners)));
            }
        }
        std::mem::take(&mut self.outgoing)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        match self.state {
            State::Outside => None,
            State::Member if self.heard.is_empty() => None,
            _ => Some(self.next_beat),
        }
    }

    fn is_in(&self, view: &View) -> bool {
        view.member(self.me.id).is_some_and(|member| member.boot == self.me.boot)
    }

    fn admit(&mut self, joiner: Member) {
        match self.view.member(joiner.id) {
            // It missed the view that let it in.
            Some(known) if known.boot == joiner.boot => {
                self.outgoing.push((joiner.id, Message::View(self.view.clone())))
            }
            Some(known) if known.boot > joiner.boot || known.id == self.me.id => {}
            _ => {
                self.link_down(joiner.id);
                self.joiners.insert(joiner.id, joiner);
                self.news = true;
            }
        }
    }

    fn adopt(&mut self, now: Time, view: Arc<View>) {
        let children = view.children(self.me.id, view.members()[0].id);
        self.outgoing.extend(children.into_iter().map(|child| (child, Message::View(view.clone()))));
        self.enter(now, view);
    }

    fn enter(&mut self, now: Time, view: Arc<View>) {
        // A new era ends whatever a broken link could have harmed, and a dead suspect is found again.
        if view.era() != self.view.era() || !self.is_member() {
            self.suspects.clear();
            self.heard.clear();
        }
        self.joiners.retain(|id, joiner| view.member(*id).is_none_or(|member| member.boot < joiner.boot));
        let heard = |id| (id, self.heard.get(&id).copied().unwrap_or(now));
        self.heard = view.neighbours(self.me.id).into_iter().map(heard).collect();
        self.view = view;
        self.state = State::Member;
        std::mem::take(&mut self.joiners).into_values().for_each(|joiner| self.admit(joiner));
    }

    fn beat(&mut self, now: Time) {
        // Silence proves nothing if this node was itself stopped.
        let was_stopped = now > self.next_beat + SILENCE_MAX / 2;
        self.next_beat = now + BEAT_INTERVAL;
        if let State::Joining { contact } = self.state {
            self.outgoing.push((contact, Message::Join(Box::new(self.me.clone()))));
        }
        for (&neighbour, heard) in &mut self.heard {
            if was_stopped {
                *heard = now;
            } else if now > *heard + SILENCE_MAX {
                self.suspects.insert(neighbour);
            }
            self.outgoing.push((neighbour, Message::Beat { version: self.view.version() }));
        }
        self.news |= !self.suspects.is_empty();
    }

    fn report_suspects(&mut self) {
        if !self.suspects.is_empty() {
            let members = self.suspects.iter().copied().collect();
            self.outgoing.push((self.keeper(), Message::Lost { era: self.view.era(), members }));
        }
    }
}

#[cfg(test)]
mod tests;
