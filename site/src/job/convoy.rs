//! Wide gathers in a large network. Their entries are joined at each hop, so that the decider gets a few long messages
//! from its neighbours, and not one from every closure. So are `home` closures, on their way to the origin.

use std::time::Duration;

use ride_closure::{Binding, Name, RuleId};
use ride_index::Port;
use ride_overlay::{Convoys, NodeId, Time};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::work::{BLOCK_OVERHEAD_BYTES, Work};
use super::{Env, Job};
use crate::Block;
use crate::message::JobMessage;

/// A longer message would keep its link from carrying anything else.
const MESSAGE_BYTES_MAX: u64 = 1 << 20;

/// A `*` cannot fire while its makers have work queued. A site that has such work sends its entries only this often.
const LEISURE: Duration = Duration::from_millis(250);
const MAKERS_MAX: usize = 4;

/// One input of one binding, with its decider and the row that its entries count as work of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Gather {
    pub home: NodeId,
    pub maker: RuleId,
    pub port: Port,
    pub binding: Binding,
}

/// A block of `None` is a skipped one.
type Entry = (Name, Option<Block>);

#[derive(Default)]
pub(super) struct Entries {
    waiting: Convoys<Gather, Entry>,
    /// The rows that have made those, and whether any is for a range, or they are too many to look at in every flush.
    makers: SmallVec<[RuleId; MAKERS_MAX]>,
    is_urgent: bool,
    /// When the first of them came.
    since: Time,
}

pub(super) type Homeward = Convoys<(), Work>;

impl Job {
    pub(super) fn send_entry(&mut self, now: Time, gather: Gather, name: Name, block: Option<Block>) {
        self.tally.of(gather.maker).opened += 1;
        self.hold_entries(now, gather, vec![(name, block)]);
    }

    pub(super) fn take_entries(&mut self, env: &mut Env<'_>, gather: Gather, entries: Vec<Entry>) {
        if gather.home != env.me {
            return self.hold_entries(env.now, gather, entries);
        }
        for (name, block) in entries {
            self.deliver(env, gather.port, gather.binding.clone(), Some(name), block);
            self.tally.of(gather.maker).closed += 1;
        }
    }

    pub(super) fn entries_deadline(&self) -> Option<Time> {
        let Entries { waiting, makers, is_urgent, since } = &self.convoys;
        let due = waiting.next_deadline()?;
        let is_queued = |&row: &RuleId| {
            self.demands.digests().any(|demand| self.queue.ready.contains_key(&self.queue.lane(demand, row)))
        };
        Some(if !is_urgent && makers.iter().all(is_queued) { due.max(*since + LEISURE) } else { due })
    }

    fn hold_entries(&mut self, now: Time, gather: Gather, entries: Vec<Entry>) {
        let convoys = &mut self.convoys;
        if convoys.makers.is_empty() {
            convoys.since = now;
        }
        convoys.is_urgent |= !self.wiring.is_star(gather.port) || convoys.makers.len() == MAKERS_MAX;
        if !convoys.is_urgent && !convoys.makers.contains(&gather.maker) {
            convoys.makers.push(gather.maker);
        }
        convoys.waiting.add(gather, entries);
    }

    /// A frozen site holds none back, since a checkpoint waits only for those that have been sent.
    pub(super) fn pass_entries(&mut self, env: &mut Env<'_>) {
        if !self.frozen && self.entries_deadline().is_none_or(|due| env.now < due) {
            return;
        }
        let Entries { waiting, makers, is_urgent, .. } = &mut self.convoys;
        (*makers, *is_urgent) = Default::default();
        for (gather, entries) in waiting.take(env.now, !self.frozen) {
            let hop = self.roster.next_hop(env.me, gather.home).unwrap_or(gather.home);
            for part in split(entries, |(_, block)| block.as_ref().map_or(0, Block::carried_bytes)) {
                env.route(self.id, hop, JobMessage::Entries(Box::new(gather.clone()), part));
            }
        }
    }

    /// Gives the work back, unless it is to join others on their way to the origin.
    pub(super) fn unless_homeward(&mut self, env: &Env<'_>, mut work: Work) -> Option<Work> {
        let is_away = self.roster.is_large() && env.me != self.admission.origin;
        if !is_away || !work.form(&self.wiring).is_at_home(work.parts().1) {
            return Some(work);
        }
        work.follow(env.trail);
        self.homeward.add((), vec![work]);
        None
    }

    pub(super) fn pass_homeward(&mut self, env: &mut Env<'_>) {
        for all in self.homeward.take(env.now, !self.frozen).into_values() {
            let hop = self.roster.next_hop(env.me, self.admission.origin).unwrap_or(self.admission.origin);
            for work in split(all, |work| work.parts().1.carried_bytes(|_| true)) {
                env.route(self.id, hop, JobMessage::Give { work, asked: None });
            }
        }
    }
}

/// Cuts items into parts that each fit a message, from the last.
fn split<T>(mut items: Vec<T>, carried_bytes: impl Fn(&T) -> u64) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let first = items.iter().rposition(|item| {
            bytes += BLOCK_OVERHEAD_BYTES + carried_bytes(item);
            bytes > MESSAGE_BYTES_MAX
        });
        let part = match first {
            Some(first) => items.split_off(first),
            None => std::mem::take(&mut items),
        };
        (!part.is_empty()).then_some(part)
    })
}
