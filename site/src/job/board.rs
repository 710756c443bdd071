//! Bulletin boards: each site's knowledge of the idle sites and the spare work in its part of the job's tree.
//!
//! An idle site posts one want. A want goes to the nearest spare work: the board's own site, else a subtree
//! that has some, else one level up. Only one want per subtree is at the level above at a time, so no board
//! holds more than a few, and an idle network sends nothing.

use std::collections::{BTreeSet, VecDeque};

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

/// These travel along the edges of the tree, in order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum BoardMessage {
    /// To the parent: whether there is spare work here or below.
    Spare(bool),
    /// To the parent: this site wants work.
    Up(NodeId),
    /// To a child that has spare work: this site wants some.
    Down(NodeId),
    /// The same, and no other will follow until the child tells of spare work again.
    Last(NodeId),
    /// To a child: its want has moved on, so it may send another.
    Next,
}

#[derive(Debug, Default)]
pub(super) struct Board {
    /// This site's own want is posted somewhere.
    pub asking: bool,
    /// Each site that wants work, with the child that sent its want up.
    wants: VecDeque<(NodeId, Option<NodeId>)>,
    spare_below: BTreeSet<NodeId>,
    last_down: Option<NodeId>,
    told_spare: bool,
    want_is_up: bool,
}

impl Board {
    pub fn receive(&mut self, from: NodeId, message: BoardMessage) {
        match message {
            BoardMessage::Spare(true) => _ = self.spare_below.insert(from),
            BoardMessage::Spare(false) => self.forget(from),
            BoardMessage::Up(wanter) => self.wants.push_back((wanter, Some(from))),
            BoardMessage::Down(wanter) => self.wants.push_back((wanter, None)),
            BoardMessage::Last(wanter) => {
                self.told_spare = false;
                self.wants.push_back((wanter, None));
            }
            BoardMessage::Next => self.want_is_up = false,
        }
    }

    pub fn forget(&mut self, child: NodeId) {
        self.spare_below.remove(&child);
    }

    pub fn post(&mut self, me: NodeId) {
        if !std::mem::replace(&mut self.asking, true) {
            self.wants.push_back((me, None));
        }
    }

    pub fn has_wants(&self) -> bool {
        !self.wants.is_empty()
    }

    pub fn tells_of_spare(&self) -> bool {
        self.told_spare
    }

    /// Takes the oldest want off the board.
    pub fn take(&mut self, send: &mut impl FnMut(NodeId, BoardMessage)) -> Option<NodeId> {
        let (wanter, child) = self.wants.pop_front()?;
        child.into_iter().for_each(|child| send(child, BoardMessage::Next));
        Some(wanter)
    }

    /// Sends one want to each child that has spare work. A large network does this before it passes anything up, so
    /// that wants and spare work cancel out where they meet, and the top of the tree hears only of what is left.
    pub fn pair_off(&mut self, send: &mut impl FnMut(NodeId, BoardMessage)) {
        while self.has_wants()
            && let Some(child) = self.next_child()
        {
            self.forget(child);
            self.take(send).into_iter().for_each(|wanter| send(child, BoardMessage::Last(wanter)));
        }
    }

    /// The children that have spare work take turns.
    fn next_child(&mut self) -> Option<NodeId> {
        let after_last = self.spare_below.iter().find(|&&child| Some(child) > self.last_down);
        Some(*self.last_down.insert(*after_last.or(self.spare_below.first())?))
    }

    /// Passes on the wants that this site cannot serve.
    pub fn pass_on(
        &mut self,
        spare_here: bool,
        parent: Option<NodeId>,
        send: &mut impl FnMut(NodeId, BoardMessage),
    ) {
        // This goes first, or the parent would send a returned want straight back.
        let spare = spare_here || !self.spare_below.is_empty();
        if let Some(parent) = parent.filter(|_| std::mem::replace(&mut self.told_spare, spare) != spare) {
            send(parent, BoardMessage::Spare(spare));
        }
        while self.has_wants() {
            let (to, message): (_, fn(_) -> _) = match (self.next_child(), parent) {
                (Some(child), _) => (child, BoardMessage::Down),
                (None, Some(parent)) if !std::mem::replace(&mut self.want_is_up, true) => {
                    (parent, BoardMessage::Up)
                }
                (None, _) => break,
            };
            self.take(send).into_iter().for_each(|wanter| send(to, message(wanter)));
        }
    }
}
