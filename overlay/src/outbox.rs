//! Batches: everything for one neighbour travels together, and is regrouped at each hop.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Convoys, NodeId, Time, View};

/// A bulkier batch is split, so that it fits a frame and the receiver can begin on the first part.
const BATCH_BULK_MAX: usize = 4096;

pub trait Bulk {
    /// How many plain messages it is about as large as. That is at least one.
    fn bulk(&self) -> usize;
}

/// Messages for one link, grouped by their final addressee.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch<M> {
    parcels: Vec<Parcel<M>>,
}

/// Sites in one process pass it on without a copy, though each keeps it until it is acknowledged.
type Parcel<M> = (NodeId, Arc<Vec<M>>);

#[derive(Debug)]
pub struct Outbox<M> {
    me: NodeId,
    local: VecDeque<M>,
    passing: Vec<Parcel<M>>,
    /// Those that are passing too, and wait for company.
    resting: Convoys<(), Parcel<M>>,
    routed: BTreeMap<NodeId, Vec<M>>,
    direct: BTreeMap<NodeId, Vec<M>>,
}

impl<M> Batch<M> {
    pub fn of(to: NodeId, message: M) -> Self {
        Self { parcels: vec![(to, Arc::new(vec![message]))] }
    }

    pub fn messages(&self) -> impl Iterator<Item = &M> {
        self.parcels.iter().flat_map(|(_, messages)| messages.iter())
    }

    pub fn message_count(&self) -> usize {
        self.parcels.iter().map(|(_, messages)| messages.len()).sum()
    }
}

impl<M: Bulk> Bulk for Batch<M> {
    fn bulk(&self) -> usize {
        self.messages().map(M::bulk).sum()
    }
}

impl<M: Clone + Bulk> Outbox<M> {
    pub fn new(me: NodeId) -> Self {
        Self {
            me,
            local: VecDeque::new(),
            passing: Vec::new(),
            resting: Convoys::default(),
            routed: BTreeMap::new(),
            direct: BTreeMap::new(),
        }
    }

    /// Sends along the cubes' edges. Messages may overtake each other when the view changes.
    pub fn route(&mut self, to: NodeId, message: M) {
        if to == self.me {
            self.local.push_back(message);
        } else {
            self.routed.entry(to).or_insert_with(|| Vec::with_capacity(1)).push(message);
        }
    }

    /// Sends over the link with `to` itself, so that messages keep their order and tell their sender.
    pub fn send(&mut self, to: NodeId, message: M) {
        self.direct.entry(to).or_insert_with(|| Vec::with_capacity(1)).push(message);
    }

    /// Gives the messages of a batch that are for this node, and passes the rest on.
    pub fn open(&mut self, batch: Batch<M>) -> impl Iterator<Item = M> + use<M> {
        let (mut parcels, me) = (batch.parcels, self.me);
        self.passing.extend(parcels.extract_if(.., |(to, _)| *to != me));
        parcels.into_iter().flat_map(|(_, messages)| Arc::unwrap_or_clone(messages))
    }

    /// Holds back passing messages that `can_wait` while many such pass, so that they leave in fuller batches. Gives the
    /// time at which to call it again.
    pub fn pace(&mut self, now: Time, can_wait: impl Fn(&M) -> bool) -> Option<Time> {
        let patient =
            Vec::from_iter(self.passing.extract_if(.., |(_, messages)| messages.iter().all(&can_wait)));
        if !patient.is_empty() {
            self.resting.add((), patient);
        }
        self.passing.extend(self.resting.take(now, true).into_values().flatten());
        self.resting.next_deadline()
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
        let mut links = Vec::<(NodeId, Vec<Parcel<M>>, usize)>::new();
        let mut add = |hop: NodeId, parcel: Parcel<M>| {
            let at = links.iter().position(|link| link.0 == hop).unwrap_or(links.len());
            links.extend((at == links.len()).then(|| (hop, Vec::with_capacity(1), 0)));
            let ((_, parcels, sum), bulk) = (&mut links[at], parcel.1.iter().map(M::bulk).sum::<usize>());
            if *sum > 0 && *sum + bulk > BATCH_BULK_MAX {
                send(hop, Batch { parcels: mem::take(parcels) });
                *sum = 0;
            }
            *sum += bulk;
            parcels.push(parcel);
        };
        for (to, messages) in mem::take(&mut self.direct) {
            pack(messages, |messages| add(to, (to, messages)));
        }
        for parcel in mem::take(&mut self.passing) {
            if let Some(hop) = view.next_hop(self.me, parcel.0) {
                add(hop, parcel);
            }
        }
        for (to, messages) in mem::take(&mut self.routed) {
            if let Some(hop) = view.next_hop(self.me, to) {
                pack(messages, |messages| add(hop, (to, messages)));
            }
        }
        links.into_iter().for_each(|(hop, parcels, _)| send(hop, Batch { parcels }));
    }
}

/// Cuts messages into parcels that fit a batch.
fn pack<M: Bulk>(messages: Vec<M>, mut take: impl FnMut(Arc<Vec<M>>)) {
    if messages.iter().map(M::bulk).sum::<usize>() <= BATCH_BULK_MAX {
        return take(Arc::new(messages));
    }
    let (mut parcel, mut sum) = (Vec::new(), 0);
    for message in messages {
        if sum > 0 && sum + message.bulk() > BATCH_BULK_MAX {
            take(Arc::new(mem::take(&mut parcel)));
            sum = 0;
        }
        sum += message.bulk();
        parcel.push(message);
    }
    take(Arc::new(parcel));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Member;

    /// Numbers from a million on stand for bulky messages.
    impl Bulk for u32 {
        fn bulk(&self) -> usize {
            if *self < 1_000_000 { 1 } else { 3000 }
        }
    }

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
        let (mut first, mut second) = (Outbox::new(NodeId(0)), Outbox::new(NodeId(2)));
        first.route(NodeId(2), 10);
        first.route(NodeId(3), 30);
        let [(NodeId(2), batch)] = &drain(&mut first, &view(4))[..] else {
            panic!("not one batch for node 2")
        };
        assert_eq!(Vec::from_iter(second.open(batch.clone())), [10]);
        second.route(NodeId(3), 31);
        let [(NodeId(3), batch)] = &drain(&mut second, &view(4))[..] else {
            panic!("not one batch for node 3")
        };
        assert!(Outbox::new(NodeId(3)).open(batch.clone()).eq([30, 31]));
    }

    #[test]
    fn bulky_messages_do_not_share_a_batch() {
        let mut outbox = Outbox::new(NodeId(0));
        [1_000_000, 1, 1_000_001, 1_000_002].into_iter().for_each(|n| outbox.route(NodeId(1), n));
        let batches = drain(&mut outbox, &view(2));
        assert_eq!(Vec::from_iter(batches.iter().map(|(_, batch)| batch.message_count())), [2, 1, 1]);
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
