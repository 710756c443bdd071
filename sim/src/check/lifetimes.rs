//! Transient nodes take only what fits in their lifetimes, and leave in time, in good order and with cause.

use std::time::Duration;

use ride_site::Task;

use super::Checker;
use crate::Harm;
use crate::identity::Closure;
use crate::world::World;

/// A node that lives this long keeps enough time for a hand-over, if nothing goes wrong.
const ORDERLY_LIFETIME_MIN: Duration = Duration::from_secs(4);

impl World<'_> {
    pub fn check_time_left(&mut self, node: usize, task: &Task) {
        let limit = task.plan.rules[task.rule].options.time_for(task.try_number);
        if let Some((limit, end)) =
            limit.zip(self.end_of(node)).filter(|&(limit, end)| self.now + limit > end)
        {
            let what = format!("starts {}, which may take {limit:?}, and ends at {end:?}", Closure::of(task));
            self.complain(Checker::Lifetime, node, &what);
        }
    }

    /// The node begins to leave by itself. In the first half of its lifetime it must be idle.
    pub fn check_departure(&mut self, node: usize) {
        let (member, process) = (&self.nodes[node].member, &self.nodes[node].process);
        let has_passed = |since: Duration, time: Duration| self.now >= since + time - time / 500;
        let is_old = member.lifetime.is_some_and(|lifetime| has_passed(process.started_at, lifetime / 2));
        let idle_since = process.started_at.max(process.worked_at);
        let is_idle =
            process.running.is_empty() && member.idle_exit.is_some_and(|idle| has_passed(idle_since, idle));
        if !is_old && !is_idle {
            self.complain(Checker::Lifetime, node, "leaves, though it is neither old nor idle");
        }
    }

    /// The node's site is done. Only the last of cluster-0 may stay in the view, unless something has gone wrong.
    pub fn check_farewell(&mut self, node: usize) {
        let (member, view) = (&self.nodes[node].member, self.members.newest());
        let is_calm =
            self.scenario.faults.is_empty() && self.storm.blows.iter().all(|b| b.harm == Harm::Leave);
        let has_heir =
            view.candidates().any(|other| other.id != member.id && self.is_in(self.positions[&other.id]));
        let had_time =
            member.is_transient() && member.lifetime.is_none_or(|time| time >= ORDERLY_LIFETIME_MIN);
        if is_calm && has_heir && had_time && view.member(member.id).is_some() {
            self.complain(Checker::Lifetime, node, "ends before the voters have let it go");
        }
    }

    pub fn check_expiry(&mut self, node: usize) {
        let was_paused =
            self.storm.blows.iter().any(|blow| blow.harm == Harm::Pause && blow.nodes.contains(&node));
        if self.nodes[node].is_awake() && !was_paused {
            self.complain(Checker::Lifetime, node, "outlives its lifetime");
        }
    }

    fn end_of(&self, node: usize) -> Option<Duration> {
        Some(self.nodes[node].process.started_at + self.nodes[node].member.lifetime?)
    }
}
