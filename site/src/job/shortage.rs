//! Work that does not fit in what is left of this node's lifetime, by its `time` or by how long its like has taken here.
//!
//! Such work stays in the queue, where it is spare for any other site. This site asks for no more of its demand, so it
//! does not pass to and fro between sites that are all short of time. The same goes for work that its queue rules out here.

use std::collections::BTreeSet;
use std::time::Duration;

use ride_closure::RuleId;
use ride_overlay::NodeId;

use super::queue::Lane;
use super::running::Attempt;
use super::work::Work;
use super::{Env, Job};
use crate::PlantedBug;
use crate::message::JobMessage;
use crate::site::Core;

/// The demands that a node has no time for: each as a whole, or for the rule in one row.
pub(crate) type Shortage = BTreeSet<(u64, Option<RuleId>)>;

impl Job {
    pub(super) fn is_short_for(&self, core: &Core, lane: Lane) -> bool {
        self.outlasts(core, lane.demand)
            || self.is_ruled_out(lane.demand)
            || core.time_left.is_some_and(|left| self.dispatch.expected(lane) > left)
    }

    /// Whether work of this demand, if it came here, might be of a rule that there is no time for.
    pub(super) fn is_wary_of(&self, core: &Core, demand: u64) -> bool {
        self.outlasts(core, demand)
            || self.is_ruled_out(demand)
            || self.slow_lanes(core).any(|lane| lane.demand == demand)
    }

    /// Queues the closures again whose inputs have taken so long to fetch that their `time` no longer fits: in the node's
    /// lifetime, or before the start of a hoarder.
    pub fn give_back_the_late(&mut self, env: &mut Env<'_>) {
        let is_late = |attempt: &Attempt| {
            let closure = &attempt.closure;
            !attempt.has_started()
                && (exceeds(env.core, closure.form(&self.wiring).rule.options.time_for(closure.tries))
                    || self.dispatch.held(attempt.berth).latest_start.is_some_and(|latest| env.now > latest))
        };
        let late = self.running.iter().filter(|(_, attempt)| is_late(attempt)).map(|(&id, _)| id);
        for id in Vec::from_iter(late) {
            if let Some(attempt) = self.vacate(env, id) {
                self.enqueue(env, Work::Closure(attempt.closure));
            }
        }
    }

    /// The origin cannot read this node's clock, and must be able to say what the job waits for.
    pub fn tell_of_shortage(&mut self, env: &mut Env<'_>) {
        let whole = self.demands.digests().filter(|&demand| self.outlasts(env.core, demand));
        let slow = self.slow_lanes(env.core).map(|lane| (lane.demand, Some(lane.row)));
        let shortage = Shortage::from_iter(whole.map(|demand| (demand, None)).chain(slow));
        if self.is_running() && !self.frozen && self.demands.note_shortage(env.me, shortage.clone()) {
            env.branch("a node has no time for some work");
            env.route(self.id, self.admission.origin, JobMessage::Short(env.me, shortage));
        }
    }

    pub(super) fn take_shortage(&mut self, node: NodeId, shortage: Shortage) {
        self.demands.note_shortage(node, shortage);
        self.origin.iter_mut().for_each(|origin| origin.version += 1);
    }

    fn outlasts(&self, core: &Core, demand: u64) -> bool {
        core.time_left.is_some() && exceeds(core, self.demands.get(demand).time)
    }

    /// In no order.
    fn slow_lanes(&self, core: &Core) -> impl Iterator<Item = Lane> {
        let lanes = core.time_left.into_iter().flat_map(move |left| {
            self.dispatch.measured_lanes().filter(move |&lane| self.dispatch.expected(lane) > left)
        });
        lanes.filter(|lane| self.complete.get(lane.row) != Some(&true))
    }
}

fn exceeds(core: &Core, time: Option<Duration>) -> bool {
    core.time_left.zip(time).is_some_and(|(left, time)| time > left)
        && !core.config.has_bug(PlantedBug::Overstay)
}
