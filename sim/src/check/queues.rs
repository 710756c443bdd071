//! No closure starts against its queue's nodes, an operator's order or a quota, and users get their shares.
//!
//! Slots in use only grow at a start, so a quota that holds at every start holds at every step. While an order is on its
//! way to the sites, a start is judged by the loosest of the old and the new.

use std::collections::BTreeSet;
use std::time::Duration;

use ride_site::{JobId, Task};

use super::{Checker, Violations};
use crate::sharing::USERS;
use crate::world::{Regime, Terminal, World};
use crate::{Rules, Tenant};

/// Within this time an order has reached every member: without faults, and with any.
const SPREADING_TIMES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

impl World<'_> {
    /// The node is about to start a batch with this task.
    pub fn check_queue(&mut self, node: usize, task: &Task) {
        let Some(tenant) = self.tenant_of(task.job).filter(|_| self.life(node).is_some()) else { return };
        self.operator.starts.push((self.now, tenant.user));
        let regimes = self.possible_regimes();
        let is_outside =
            |regime: &Regime| regime.rules.part.as_ref().is_some_and(|part| !part.contains(&node));
        let bans = [
            (regimes.iter().all(|regime| regime.blocked.contains(&node)), "though it is blocked"),
            (tenant.is_in_part && regimes.iter().all(is_outside), "outside its queue"),
            (regimes.iter().all(|regime| regime.held.contains(&tenant.user)), "though its user is held"),
        ];
        let ban = bans.into_iter().find_map(|(is_so, ban)| is_so.then(|| ban.to_owned()));

        let members =
            (0..self.nodes.len()).map(|other| (self.life(other), &self.nodes[other].process.running));
        let running = members
            .flat_map(|(life, all)| all.values().filter(move |run| life.is_some() && run.life == life));
        let cores = task.plan.rules[task.rule].options.cores_for(task.try_number);
        let running = running.map(|run| (run.job, run.cores)).chain([(task.job, cores)]);
        let own = running.filter(|(job, _)| self.history.job(*job).ending.is_none());
        let own = Vec::from_iter(own.filter_map(|(job, cores)| Some((job, self.tenant_of(job)?, cores))));
        let own = own.iter().filter(|(_, other, _)| other.user == tenant.user);
        let slots = |counts: &dyn Fn(JobId, &Tenant) -> bool| {
            own.clone().filter(|(job, other, _)| counts(*job, other)).map(|(.., cores)| cores).sum::<u32>()
        };
        let excess = |regimes: &[Regime], count: u32, what: &str, quota: fn(&Rules) -> Option<u32>| {
            let most = regimes.iter().map(|regime| quota(&regime.rules).unwrap_or(u32::MAX)).max()?;
            (count > most).then(|| format!("which makes {count} {what}, with a quota of {most}"))
        };
        let in_part = slots(&|_, other| tenant.is_in_part && other.is_in_part);
        // A job keeps its place under a lowered quota, and gives it up while it rests though its closures go on.
        let rests = self.operator.regimes.iter().any(|regime| regime.held.contains(&tenant.user))
            || self.scenario.jobs.iter().any(|job| job.suspension.is_some());
        let jobs = if rests { 0 } else { self.begun_jobs(tenant.user, task.job) };
        let fault = ban
            .or_else(|| {
                excess(regimes, slots(&|job, _| job == task.job), "slots of it", |rules| rules.slots_per_job)
            })
            .or_else(|| {
                excess(regimes, slots(&|_, _| true), "slots of its user", |rules| rules.slots_per_user)
            })
            .or_else(|| excess(regimes, in_part, "slots in `part`", |rules| rules.slots_per_user_in_part))
            .or_else(|| {
                excess(&self.operator.regimes, jobs, "running jobs", |rules| rules.running_jobs_per_user)
            });
        if let Some(fault) = fault {
            self.complain(Checker::Queues, node, &format!("starts a closure of job {}, {fault}", task.job));
        }
    }

    /// Whether the terminal's job says that it has run for too long, and can have.
    pub(super) fn has_overrun(&self, terminal: &Terminal) -> bool {
        let remark = terminal.status.as_ref().and_then(|status| status.remark.as_ref());
        let mut limits = self.operator.regimes.iter().filter_map(|regime| regime.rules.job_time);
        remark.is_some_and(|remark| remark.starts_with("it passed the run time"))
            && limits
                .any(|limit| terminal.ended_at > Some(self.scenario.jobs[terminal.spec].submit_at + limit))
    }

    /// Whether an order may have made the node stop its closures.
    pub fn may_be_blocked(&self, node: usize) -> bool {
        self.operator.regimes.iter().any(|regime| regime.blocked.contains(&node) || regime.is_doubtful)
    }

    /// Once its terminal has heard of its number.
    fn tenant_of(&self, job: JobId) -> Option<Tenant> {
        self.scenario.sharing.as_ref()?;
        let terminal = self.terminals.iter().find(|terminal| terminal.job == Some(job))?;
        Some(self.scenario.jobs[terminal.spec].tenant)
    }

    /// Those that some member may be under now.
    fn possible_regimes(&self) -> &[Regime] {
        let spreading = if self.storm.blows.is_empty() { SPREADING_TIMES.0 } else { SPREADING_TIMES.1 };
        let is_known = |regime: &&Regime| {
            !regime.is_doubtful && regime.acknowledged_at.is_some_and(|at| at + spreading <= self.now)
        };
        let regimes = &self.operator.regimes;
        &regimes[regimes.iter().take_while(is_known).count().saturating_sub(1)..]
    }

    /// How many of a user's jobs have run code and not ended, with this one.
    fn begun_jobs(&self, user: usize, starting: JobId) -> u32 {
        let has_begun = |job: &JobId| *job == starting || !self.history.job(*job).runs.is_empty();
        let jobs = self.terminals.iter().filter_map(|terminal| terminal.job).filter(has_begun);
        let open = jobs.filter(|&job| self.history.job(job).ending.is_none());
        BTreeSet::from_iter(open.filter(|&job| self.tenant_of(job).is_some_and(|own| own.user == user))).len()
            as u32
    }
}

/// From a user's submission to its last start, no other user starts more than twice as many and a few rounds of slots.
pub fn check_shares(world: &World, found: &mut Violations) {
    let (scenario, starts) = (world.scenario, &world.operator.starts);
    let slots = scenario.nodes.iter().map(|node| node.slots as usize).sum::<usize>();
    for user in (0..USERS).filter(|_| scenario.sharing.as_ref().is_some_and(|sharing| sharing.is_saturated)) {
        let submitted =
            scenario.jobs.iter().filter(|job| job.tenant.user == user).map(|job| job.submit_at).min();
        let last = starts.iter().rfind(|start| start.1 == user).map(|start| start.0);
        let Some(span) = submitted.zip(last).map(|(first, last)| first..=last) else { continue };
        let count = |user| starts.iter().filter(|(at, by)| *by == user && span.contains(at)).count();
        if let Some(other) = (0..USERS).find(|&other| count(other) > 2 * count(user) + 3 * slots) {
            let (theirs, own) = (count(other), count(user));
            found.add(
                Checker::Shares,
                format!("user {other} starts {theirs} times while user {user} waits for {own}"),
            );
        }
    }
}
