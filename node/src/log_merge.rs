//! Puts the members' logs in one order, so that a loop's rounds follow each other wherever they ran.
//!
//! Each member gives its own in order. A chunk is next once every other member has a later one here, or has none.

use std::collections::{BTreeMap, VecDeque};

use ride_overlay::NodeId;

use crate::local::LogChunk;

/// It holds at most one reply of each member.
#[derive(Default)]
pub struct Merge {
    members: BTreeMap<NodeId, Backlog>,
    replies: u64,
}

#[derive(Default)]
struct Backlog {
    chunks: VecDeque<LogChunk>,
    /// The number of the reply that they came in.
    reply: u64,
    /// Whether that was cut short.
    more: bool,
}

impl Merge {
    /// Those that have left will give no more, but what they gave is still shown.
    pub fn begin_pass(&mut self, members: &[NodeId]) {
        for (_, backlog) in self.members.iter_mut().filter(|(node, _)| !members.contains(node)) {
            backlog.more = false;
        }
        self.members.retain(|_, backlog| !backlog.chunks.is_empty());
    }

    pub fn is_empty(&self) -> bool {
        self.members.values().all(|backlog| backlog.chunks.is_empty())
    }

    pub fn holds(&self, node: NodeId) -> bool {
        self.members.get(&node).is_some_and(|backlog| !backlog.chunks.is_empty())
    }

    /// Takes the reply of a member of which it holds nothing.
    pub fn add(&mut self, node: NodeId, chunks: Vec<LogChunk>, more: bool) {
        self.replies += 1;
        self.members.insert(node, Backlog { chunks: chunks.into(), reply: self.replies, more });
    }

    /// The members whose next reply is needed to go on.
    pub fn drained(&self) -> Vec<NodeId> {
        let drained = self.members.iter().filter(|(_, backlog)| backlog.more && backlog.chunks.is_empty());
        drained.map(|(&node, _)| node).collect()
    }

    /// If logs `grow`, a member that had nothing before a chunk was read may have had an earlier one by then.
    pub fn next(&mut self, grow: bool) -> Option<(NodeId, LogChunk)> {
        let heads =
            self.members.iter().filter_map(|(&node, it)| Some((node, it.reply, it.chunks.front()?.turn)));
        let (node, reply, _) =
            heads.reduce(|first, other| if other.2.precedes(&first.2) { other } else { first })?;
        let may_have_earlier = |it: &Backlog| it.chunks.is_empty() && (it.more || grow && it.reply < reply);
        if self.members.values().any(may_have_earlier) {
            return None;
        }
        Some((node, self.members.get_mut(&node)?.chunks.pop_front()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::local::{LogRest, Turn};

    const A: NodeId = NodeId(1);
    const B: NodeId = NodeId(2);

    fn chunks(rounds: &[i64], micros: u64) -> Vec<LogChunk> {
        let chunk = |&round| LogChunk {
            closure: "X".to_owned(),
            try_number: 0,
            log: 0,
            turn: Turn { micros, round: Some(round), top_loop: Some(0) },
            bytes: Vec::new(),
            rest: LogRest::Nothing,
        };
        rounds.iter().map(chunk).collect()
    }

    fn rounds(merge: &mut Merge, grow: bool) -> Vec<i64> {
        std::iter::from_fn(|| merge.next(grow)?.1.turn.round).collect()
    }

    #[test]
    fn rounds_come_in_order_whatever_the_clocks_say_and_wherever_a_reply_is_cut() {
        let mut merge = Merge::default();
        merge.add(A, chunks(&[0, 2], 900), true);
        merge.add(B, chunks(&[1, 4], 100), false);
        assert_eq!((rounds(&mut merge, false), merge.drained()), (vec![0, 1, 2], vec![A]));
        merge.add(A, chunks(&[3, 5], 900), false);
        assert_eq!((rounds(&mut merge, false), merge.drained()), (vec![3, 4, 5], vec![]));
    }

    #[test]
    fn a_follow_asks_a_quiet_member_again_before_it_shows_a_later_round() {
        let mut merge = Merge::default();
        merge.add(A, Vec::new(), false);
        merge.add(B, chunks(&[1], 0), false);
        assert!(rounds(&mut merge, true).is_empty());
        merge.begin_pass(&[A, B]);
        merge.add(A, chunks(&[0], 0), false);
        assert_eq!(rounds(&mut merge, true), [0, 1]);
    }

    #[test]
    fn a_member_that_has_left_holds_up_no_other() {
        let mut merge = Merge::default();
        merge.add(A, chunks(&[0], 0), true);
        merge.begin_pass(&[B]);
        merge.add(B, chunks(&[1], 0), false);
        assert_eq!(rounds(&mut merge, false), [0, 1]);
    }
}
