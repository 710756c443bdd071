//! The checkers. They judge a world by their own record of what its sites did, never by a site's state.
//!
//! What depends on the moment, such as a disk's contents at an acknowledgement, is checked as the world goes.

mod additions;
mod alerts;
mod backfill;
mod berths;
mod durable;
mod ends;
mod found;
mod freed;
mod history;
mod lifetimes;
mod members;
mod queues;
mod reruns;
mod results;
mod rights;
mod sensors;
mod steps;
mod unique;
mod usage;
mod volunteers;

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::world::World;
pub use backfill::Promises;
pub use history::History;
pub use members::Members;
pub use volunteers::Witnesses;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Checker {
    /// No closure starts before its names are claimed.
    Green,
    /// In a generation a name has one maker, and a closure starts once for each try.
    Unique,
    /// A closure's inputs were made before it starts.
    Inputs,
    /// One real run of each closure explains all of a job's blocks and saves together.
    History,
    /// A job's closures, counts and state are the evaluator's.
    Results,
    /// The survivors of faults finish every job.
    Survives,
    /// What was acknowledged is on enough disks, and can be read in the end.
    Durable,
    /// Every job ends, and says why if it is not done.
    Ends,
    /// No closure runs again while an earlier run still counts.
    Reruns,
    /// No healthy node is evicted, and every survivor becomes a member.
    Members,
    /// A node without a majority stops starting closures.
    Lease,
    /// Views of one version agree.
    Views,
    /// Blocks are where they are needed, and are gone after a clean.
    Stores,
    /// A block of a closed family goes while its job runs.
    Freed,
    /// A search sees what finished before it was asked.
    Found,
    /// A job's chronicles count what ran, and a crash takes only their last moments.
    Usage,
    /// A berth has what its closures ask for, and berths take no more than their node has.
    Slots,
    /// Work that passes a hoard ends before the hoarder could have started.
    Backfill,
    /// A gang starts only with all its slots, ends only with all its nodes, and leaves no mate running.
    Gangs,
    /// A node starts no closure whose `time` outlasts it, leaves in good order by its end, and is idle when it says so.
    Lifetime,
    /// Histories have only real samples, each once, and outlive their nodes.
    Sensors,
    /// Each loss, return and crossing raises one alert, which is repeated only after its courier's loss.
    Alerts,
    /// Acknowledged changes to accounts hold, and no reply shows a job to one who may not see it.
    Rights,
    /// No closure starts outside its queue, on a blocked node, for a held user or beyond a quota.
    Queues,
    /// Users who could each fill the slots get about as many.
    Shares,
    /// A volunteer gets only what its loans need, and its word is not taken before it may be.
    Volunteers,
    /// A site's effects make sense to its driver, and it does not panic.
    Driver,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    pub checker: Checker,
    pub message: String,
}

/// The first few violations of each checker, since one fault often has many consequences.
#[derive(Debug, Default)]
pub struct Violations(pub Vec<Violation>);

const VIOLATIONS_PER_CHECKER_MAX: usize = 3;

impl Violations {
    pub fn add(&mut self, checker: Checker, message: impl Into<String>) {
        if self.0.iter().filter(|violation| violation.checker == checker).count() < VIOLATIONS_PER_CHECKER_MAX
        {
            let violation = self.0.push_mut(Violation { checker, message: message.into() });
            tracing::info!("VIOLATION of {violation}");
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", format!("{:?}", self.checker).to_lowercase(), self.message)
    }
}

/// Judges a world that has stopped.
pub fn judge(world: &World, found: &mut Violations) {
    sensors::check(world, found);
    alerts::check(world, found);
    rights::check(world, found);
    queues::check_shares(world, found);
    let mut numbers = BTreeSet::new();
    let owners = &world.terminals[..world.scenario.jobs.len()];
    if let Some(job) = owners.iter().filter_map(|terminal| terminal.job).find(|&job| !numbers.insert(job)) {
        // Their notes cannot be told apart, so nothing else can be judged.
        return found.add(Checker::Unique, format!("two jobs have the number {job}"));
    }
    if owners.iter().all(|terminal| terminal.job.is_some()) {
        for job in world.history.job_ids().filter(|job| !numbers.contains(job)) {
            found.add(Checker::Unique, format!("job {job} is a second one for some terminal's token"));
        }
    }
    for (position, terminal) in owners.iter().enumerate() {
        let Some(job) = terminal.job else { continue };
        let record = unique::check(world, job, &world.scenario.jobs[position].program.plan, found);
        additions::check(world, position, found);
        usage::check(world, terminal, found);
        match world.trial_of(position, |_| record) {
            Some(Ok(trial)) => {
                durable::check_outputs(world, terminal, &trial, found);
                ends::check_reasons(trial.status, found);
                results::compare(world, position, &trial, found);
                freed::check(world, &trial, found);
                self::found::check(world, terminal, &trial, found);
            }
            Some(Err(error)) => found.add(Checker::Results, format!("job {job}: {error}")),
            None => {}
        }
    }
}
