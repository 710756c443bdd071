//! Batches: everything for one neighbour travels together, and is regrouped at each hop.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use serde::{Deserialize, Serialize};

use crate::{NodeId, View};

/// A fuller batch is split, so that the receiver can begin on the first part.
const BATCH_MESSAGES_MAX: usize = 4096;

/// Messages for one link, grouped by their final addressee.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch<M> {
    parcels: Vec<(NodeId, Vec<M>)>,
}

#[derive(Debug)]
pub struct Outbox<M> {
    me: NodeId,
    local: VecDeque<M>,
    routed: BTreeMap<NodeId, Vec<M>>,
    direct: BTreeMap<NodeId, Vec<M>>,
}

impl<M> Batch<M> {
    pub fn of(to: NodeId, message: M) -> Self {
        Self { parcels: vec![(to, vec![message])] }
    }

    pub fn message_count(&self) -> usize {
        self.parcels.iter().map(|(_, messages)| messages.len()).sum()
    }
}

impl<M> Outbox<M> {
    pub fn new(me: NodeId) -> Self {
        Self { me, local: VecDeque::new(), routed: BTreeMap::new(), direct: BTreeMap::new() }
    }

    /// Sends along the cubes' edges. Messages may overtake each other when the view changes.
    pub fn route(&mut self, to: NodeId, message: M) {
        if to == self.me {
            self.local.push_back(message);
        } else {
            self.routed.entry(to).or_default().push(message);
        }
    }

    /// Sends over the link with `to` itself, so that messages keep their order and tell their sender.
    pub fn send(&mut self, to: NodeId, message: M) {
        self.direct.entry(to).or_default().push(message);
    }

    /// Gives the messages of a batch that are for this node, and passes the rest on.
    pub fn open(&mut self, batch: Batch<M>) -> impl Iterator<Item = M> + use<M> {
        let (mine, others): (Vec<_>, Vec<_>) = batch.parcels.into_iter().partition(|(to, _)| *to == self.me);
        for (to, mut messages) in others {
            self.routed.entry(to).or_default().append(&mut messages);
        }
        mine.into_iter().flat_map(|(_, messages)| messages)
    }

    /// The next message that this node routed to itself.
    pub fn next_local(&mut self) -> Option<M> {
        self.local.pop_front()
    }

    pub fn has_local(&self) -> bool {
        !self.local.is_empty()
    }

    /// Gives out everything by the neighbour that it goes to, and drops what is routed to no member.
    pub fn drain(&mut self, view: &View, mut send: impl FnMut(NodeId, Batch<M>)) {
        let mut links: BTreeMap<NodeId, Vec<(NodeId, Vec<M>)>> = BTreeMap::new();
        for (to, messages) in mem::take(&mut self.direct) {
            links.entry(to).or_default().push((to, messages));
        }
        for (to, messages) in mem::take(&mut self.routed) {
            if let Some(hop) = view.next_hop(self.me, to) {
                links.entry(hop).or_default().push((to, messages));
            }
        }
        for (hop, parcels) in links {
            let (mut batch, mut room) = (Vec::new(), BATCH_MESSAGES_MAX);
            for (to, messages) in parcels {
                let mut messages = messages.into_iter();
                while messages.len() > room {
                    batch.push((to, messages.by_ref().take(room).collect()));
                    send(hop, Batch { parcels: mem::take(&mut batch) });
                    room = BATCH_MESSAGES_MAX;
                }
                room -= messages.len();
                batch.push((to, messages.collect()));
            }
            send(hop, Batch { parcels: batch });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Member;

    fn view(nodes: u64) -> View {
        View::new((0..nodes).map(|n| Member::example(n, "c")).collect())
    }

    fn drain(outbox: &mut Outbox<u32>, view: &View) -> Vec<(NodeId, Batch<u32>)> {
        let mut batches = Vec::new();
        outbox.drain(view, |hop, batch| batches.push((hop, batch)));
        batches
    }

    #[test]
    fn messages_for_one_neighbour_share_a_batch_and_are_regrouped_there() {
        let (mut first, mut second) = (Outbox::new(NodeId(0)), Outbox::new(NodeId(1)));
        first.route(NodeId(1), 10);
        first.route(NodeId(3), 30);
        let [(NodeId(1), batch)] = &drain(&mut first, &view(4))[..] else {
            panic!("not one batch for node 1")
        };
        assert_eq!(Vec::from_iter(second.open(batch.clone())), [10]);
        second.route(NodeId(3), 31);
        let [(NodeId(3), batch)] = &drain(&mut second, &view(4))[..] else {
            panic!("not one batch for node 3")
        };
        assert_eq!(batch.parcels, [(NodeId(3), vec![30, 31])]);
    }

    #[test]
    fn a_full_batch_is_split_in_order() {
        let mut outbox = Outbox::new(NodeId(0));
        (0..10_000).for_each(|n| outbox.send(NodeId(1), n));
        let batches = drain(&mut outbox, &view(2));
        assert_eq!(
            Vec::from_iter(batches.iter().map(|(_, batch)| batch.message_count())),
            [4096, 4096, 1808]
        );
        assert!(batches.into_iter().flat_map(|(_, batch)| Outbox::new(NodeId(1)).open(batch)).eq(0..10_000));
    }
}
