//! The backlog: how much work waits for a node, and how much room there is for it. `ride alloc` acts on it.

use std::collections::BTreeMap;

use ride_closure::Step;
use ride_overlay::Member;
use ride_queue::NodeSet;
use serde::{Deserialize, Serialize};

use super::Job;
use super::demand::Demand;
use super::lease::stir;
use super::work::{Range, Work};
use crate::berths::Berths;
use crate::site::Core;

/// How far ranges are walked for one job's count. The rest of a range counts by its positions.
const STEPS_MAX: usize = 16_384;

/// By the digests of the demands. A job with a quota or a set of nodes has piles of its own.
pub type Backlog = BTreeMap<u64, Pile>;

/// The closures of one demand.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pile {
    pub demand: Demand,
    /// Those that have all their inputs and have not started, with those of unexpanded ranges.
    pub ready: u64,
    /// How many more the members could start now.
    pub room: u64,
    /// The sets that a node must be in to run them.
    pub nodes: Vec<NodeSet>,
    /// No more than these count as ready, since quotas would let no more start.
    pub most: Option<u64>,
}

impl Demand {
    /// How many such closures an idle member runs at once.
    pub fn at_once_on(&self, member: &Member) -> u64 {
        let berths = Berths::new(member);
        self.ways(member).iter().map(|way| berths.capacity(&way.order)).max().unwrap_or(0)
    }
}

impl Job {
    /// Adds to what the site's other jobs have, with which this one shares the room.
    pub fn add_backlog(&self, core: &Core, backlog: &mut Backlog) {
        let mut steps = 0..STEPS_MAX;
        for digest in self.demands.digests().filter(|_| self.is_live() && !self.suspended) {
            let demand = self.demands.get(digest).clone();
            let allotment = self.ration.allotment.as_ref().filter(|allotment| allotment.queue.is_some());
            let nodes =
                allotment.map_or(Vec::new(), |allotment| core.docket.lineup.node_sets(allotment).to_vec());
            let most =
                self.needs_permits().then(|| (self.ration.ruling.headroom / demand.cores.max(1)).into());
            let key =
                if nodes.is_empty() && most.is_none() { digest } else { stir(digest ^ stir(self.id.job.0)) };
            let pile = backlog.entry(key).or_insert(Pile { demand, nodes, most, ..Pile::default() });
            // A gang counts as so many closures of its demand, which is the job's only one but the plain one.
            let gang = self.unrecruited().filter(|_| self.demands.digests().last() == Some(digest));
            pile.ready = pile.ready.saturating_add(gang.map_or(0, u64::from));
            for queued in self.queue.lanes(digest).flat_map(|(_, queue)| queue) {
                pile.ready = pile.ready.saturating_add(match &queued.work {
                    Work::Closure(_) => 1,
                    Work::Range(range) => self.count(range, &mut steps),
                });
            }
            pile.ready = pile.ready.min(most.unwrap_or(u64::MAX));
            if core.slots() > 0 && !self.is_wary_of(core, digest) {
                let rooms = self.demands.ways(digest).iter().map(|way| core.berths.capacity(&way.order));
                pile.room = rooms.fold(pile.room, u64::max);
            }
        }
    }

    fn count(&self, range: &Range, steps: &mut impl Iterator) -> u64 {
        let (rule, mut cursor) = (range.form(&self.wiring).rule, range.cursor.clone());
        let walk = std::iter::from_fn(|| steps.next().and_then(|_| cursor.step(rule)));
        let kept =
            walk.filter(|step| matches!(step, Step::Binding(binding) if rule.keeps(binding) == Ok(true)));
        (kept.count() as u64).saturating_add(cursor.positions_left())
    }
}

/// Adds another site's.
pub(crate) fn add_backlogs(mut sum: Backlog, other: Backlog) -> Backlog {
    for (digest, more @ Pile { ready, room, .. }) in other {
        let pile = sum.entry(digest).or_insert(Pile { ready: 0, room: 0, ..more });
        pile.ready = pile.ready.saturating_add(ready).min(pile.most.unwrap_or(u64::MAX));
        pile.room = pile.room.saturating_add(room);
    }
    sum
}
