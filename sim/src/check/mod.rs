//! The checkers. They judge a world by their own record of what its sites did, never by a site's state.
//!
//! Slots, running closures' inputs and the driver's contract are checked by the world as it goes.

mod history;
mod results;
mod stores;

use std::collections::BTreeSet;
use std::fmt;

use ride_site::JobState;
use serde::Serialize;

use crate::world::{Terminal, World};
pub use history::History;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Checker {
    /// No closure starts before its names are claimed.
    Green,
    /// A name has one maker, and a closure starts once for each try.
    Unique,
    /// A closure's inputs were made before it starts.
    Inputs,
    /// Blocks are where they are needed, and are gone afterwards.
    Stores,
    Slots,
    /// Every job ends, and says why if it is not done.
    Ends,
    /// A job's closures, blocks, saves and state are the evaluator's.
    Results,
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
            self.0.push(Violation { checker, message: message.into() });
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
    let mut numbers = BTreeSet::new();
    if let Some(job) =
        world.terminals.iter().filter_map(|terminal| terminal.job).find(|&job| !numbers.insert(job))
    {
        // Their notes cannot be told apart, so nothing else can be judged.
        return found.add(Checker::Unique, format!("two jobs have the number {job}"));
    }
    for (terminal, spec) in world.terminals.iter().zip(&world.scenario.jobs) {
        let Some(job) = terminal.job else { continue };
        let record = world.history.replay(job, &spec.program.plan, &terminal.founders, found);
        results::compare(spec, terminal, &record, was_cut_short(world, terminal), found);
    }
    let ended = check_ends(world, found);
    stores::check_fetches(world, found);
    if ended {
        stores::check_leftovers(world, found);
    }
}

/// Whether the job had a reason to end before everything that could run had run.
fn was_cut_short(world: &World, terminal: &Terminal) -> bool {
    let Some((status, ended_at)) =
        terminal.status.as_ref().zip(terminal.ended_at).filter(|_| !terminal.cut_off)
    else {
        return true;
    };
    let fail_fast = world
        .terminals
        .iter()
        .zip(&world.scenario.jobs)
        .any(|(other, spec)| other.job == terminal.job && spec.fail_fast);
    let is_named = |node: usize| {
        status.remark.as_ref().is_some_and(|remark| remark.contains(&world.nodes[node].member.id.to_string()))
    };
    let lost = world.scenario.losses.iter().any(|loss| loss.at <= ended_at && is_named(loss.node));
    match status.state {
        JobState::Cancelled => terminal.cancelled,
        JobState::Failed => lost || fail_fast && status.closures.failed > 0,
        JobState::Running | JobState::Done | JobState::Stuck => false,
    }
}

/// The fifth promise. Tells whether every job has ended.
fn check_ends(world: &World, found: &mut Violations) -> bool {
    for node in world.nodes.iter().filter(|node| node.view.is_none() && node.lost.is_none()) {
        found.add(Checker::Ends, format!("{} never became a member", node.member.host));
    }
    for (position, terminal) in world.terminals.iter().enumerate().filter(|(_, terminal)| !terminal.cut_off) {
        let Some(status) = &terminal.status else {
            found.add(
                Checker::Ends,
                format!("submission {position} was never admitted, or never showed progress"),
            );
            continue;
        };
        let explained = match status.state {
            JobState::Running => {
                let (job, counts, remark) = (status.job, status.closures, &status.remark);
                let open = status
                    .rules
                    .iter()
                    .filter(|rule| !rule.complete)
                    .map(|rule| rule.line)
                    .collect::<Vec<_>>();
                found.add(
                    Checker::Ends,
                    format!("job {job} hangs on lines {open:?} with {counts:?}, remarking {remark:?}"),
                );
                continue;
            }
            JobState::Stuck => {
                !status.stuck.is_empty() && status.stuck.iter().all(|stuck| !stuck.waits_for.is_empty())
            }
            JobState::Failed => !status.failures.is_empty() || status.remark.is_some(),
            JobState::Done | JobState::Cancelled => true,
        };
        if !explained {
            found.add(
                Checker::Ends,
                format!("job {} is {:?} and does not say why: {:?}", status.job, status.state, status.stuck),
            );
        }
    }
    let ended = world.terminals.iter().all(Terminal::has_ended);
    for question in world.unanswered().filter(|_| ended) {
        found.add(Checker::Ends, format!("a {question:?} request was never answered"));
    }
    ended
}
