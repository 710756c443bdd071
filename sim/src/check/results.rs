//! Comparing what a job did with the sequential evaluation.
//!
//! The record of the job's last generation is only a witness: it tells the evaluator which run of each closure
//! counted. The evaluator takes that run's results only if a driver really ran it, on the inputs that follow from
//! the runs before it. So what comes out is one history, whatever the sites believe.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use ride_closure::Plan;
use ride_site::{JobState, JobStatus};

use super::history::{Record, Run};
use super::{Checker, Violations};
use crate::code::{Content, Input};
use crate::evaluate::{Closure, Evaluation, Fate, Witness, evaluate};
use crate::world::{Terminal, World};
use crate::{CLOSURES_MAX, JobSpec};

/// Whatever a job did must be in the evaluation. Unless it was cut short, it must also have done all of that.
pub fn compare(
    world: &World,
    spec: &JobSpec,
    terminal: &Terminal,
    status: &JobStatus,
    record: Record,
    found: &mut Violations,
) {
    let (plan, job) = (&*spec.program.plan, status.job);
    let mut complain = |checker, what: String| found.add(checker, format!("job {job}: {what}"));
    let cut_short = match status.state {
        JobState::Cancelled => terminal.cancelled,
        state => state == JobState::Failed && spec.fail_fast && status.closures.failed > 0,
    };
    let Record { starts, tries, made, .. } = record;
    let choices = choices(world, spec, status);
    let witness = Witness { starts, made, choices, condemned: condemned(world, plan, status) };
    let expected = match evaluate(plan, Some(&witness), CLOSURES_MAX) {
        Ok(expected) => expected,
        Err(error) => return complain(Checker::Results, error.to_string()),
    };
    let show = |(rule, binding): &Closure| plan.show_closure(*rule, binding);
    for closure in expected.unexcused.iter().filter(|_| !cut_short) {
        complain(Checker::Results, format!("{} is ready, and never started", show(closure)));
    }
    for closure in expected.unfounded.iter().filter(|_| !cut_short) {
        complain(Checker::History, format!("{} never ran on the inputs that it should have", show(closure)));
    }
    let history = world.history.job(job);
    let undisturbed =
        history.generations.len() == 1 && history.false_starts.is_empty() && spec.resumes.is_none();
    for (closure, had) in &witness.starts {
        let started = tries[closure];
        match expected.closures.get(closure) {
            Some(Fate::Ran { inputs, .. }) if inputs != had => {
                let (had, inputs) = (list(plan, had), list(plan, inputs));
                complain(Checker::History, format!("{} had {had}, not {inputs}", show(closure)));
            }
            Some(&Fate::Ran { tries, .. })
                if undisturbed && (started > tries || started < tries && !cut_short) =>
            {
                complain(Checker::Results, format!("{} had {started} tries, not {tries}", show(closure)));
            }
            Some(Fate::Ran { .. }) => {}
            fate => {
                let what =
                    format!("{} started with {}, but its fate is {fate:?}", show(closure), list(plan, had));
                complain(Checker::Results, what);
            }
        }
    }
    let mut differs = |what| complain(Checker::History, what);
    differences(&witness.made, &expected.blocks, cut_short, |name| plan.show(name), &mut differs);
    let kept = terminal.kept.iter().cloned().collect();
    differences(&kept, &expected.blocks, true, |name| format!("the kept {}", plan.show(name)), &mut differs);
    let saved: BTreeMap<_, _> =
        terminal.saves.iter().map(|save| (save.path.clone(), (&save.block).into())).collect();
    if saved.len() < terminal.saves.len() {
        differs("the terminal is told to save to one path twice".to_owned());
    }
    let [saved, to_save] = [saved, expected.saves.clone()].map(|mut saves| {
        saves.retain(|path, _| !expected.disputed.contains(path));
        saves
    });
    differences(&saved, &to_save, cut_short, |path| format!("the file {path}"), &mut differs);
    if let Some(what) = wrong_status(spec, status, &expected, cut_short) {
        complain(Checker::Results, what);
    }
}

/// The runs that succeeded, in this job or the one that it resumes.
fn choices(world: &World, spec: &JobSpec, status: &JobStatus) -> BTreeMap<Closure, Vec<(u64, u64)>> {
    let resumed = spec.resumes.and_then(|earlier| world.terminals[earlier].job);
    let mut choices: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (closure, runs) in
        resumed.into_iter().chain([status.job]).flat_map(|job| &world.history.job(job).runs)
    {
        let succeeded = runs.iter().filter(|run| run.made.is_some()).map(|run| (run.inputs, run.choice));
        choices.entry(closure.clone()).or_default().extend(succeeded);
    }
    choices
}

/// The closures that the guard may have failed: those that kill nodes, and those that it names after two of their
/// nodes were lost.
fn condemned(world: &World, plan: &Plan, status: &JobStatus) -> BTreeSet<Closure> {
    let is_lost = |run: &&Run| run.life.is_none() || world.life(run.node) != run.life;
    let is_named = |(rule, binding): &Closure| {
        let mut blamed = status.failures.iter().filter(|failure| failure.fault.cause.contains("lost"));
        blamed.any(|failure| failure.closure == plan.show_closure(*rule, binding))
    };
    let runs = world.history.job(status.job).runs.iter();
    let condemned = runs.filter(|(closure, runs)| {
        let losses = runs.iter().filter(is_lost);
        losses.clone().any(|run| run.deadly) || losses.count() >= 2 && is_named(closure)
    });
    condemned.map(|(closure, _)| closure.clone()).collect()
}

fn wrong_status(
    spec: &JobSpec,
    status: &JobStatus,
    expected: &Evaluation,
    cut_short: bool,
) -> Option<String> {
    let count =
        |wanted: fn(&Fate) -> bool| expected.closures.values().filter(|fate| wanted(fate)).count() as u64;
    let succeeded = count(|fate| matches!(fate, Fate::Ran { succeeded: true, .. }));
    let failed = count(|fate| matches!(fate, Fate::Refused | Fate::Ran { succeeded: false, .. }));
    let JobStatus { state, closures, nodes, remark, .. } = status;
    let reused = if spec.resumes.is_some() { closures.reused } else { 0 };
    if cut_short {
        let groundless = *state == JobState::Failed && remark.is_none() && !expected.states.contains(state);
        groundless.then(|| format!("it failed for no reason: {:?}", status.failures))
    } else if !expected.states.contains(state) {
        let (failure, stuck) = (status.failures.first(), status.stuck.first());
        Some(format!("it is {state:?}, not {:?}: {failure:?} {stuck:?} {remark:?}", expected.states))
    } else if !expected.clashed && (closures.ran + reused, closures.failed) != (succeeded, failed) {
        Some(format!("it counts {closures:?}, where {succeeded} succeeded and {failed} failed"))
    } else if nodes.iter().map(|(_, ran)| ran).sum::<u64>() != closures.ran {
        Some(format!("its nodes' counts {nodes:?} do not add up to {}", closures.ran))
    } else {
        None
    }
}

fn differences<K: Ord>(
    found: &BTreeMap<K, Content>,
    expected: &BTreeMap<K, Content>,
    cut_short: bool,
    show: impl Fn(&K) -> String,
    complain: &mut impl FnMut(String),
) {
    for (key, content) in found {
        match expected.get(key) {
            Some(right) if right == content => {}
            Some(right) => complain(format!("{} is {content}, not {right}", show(key))),
            None => complain(format!("{} should not exist", show(key))),
        }
    }
    for key in expected.keys().filter(|key| !cut_short && !found.contains_key(key)) {
        complain(format!("{} is missing", show(key)));
    }
}

fn list(plan: &Plan, inputs: &[Input]) -> impl Display {
    let show = |input: &Input| match input {
        Input::One(content) => content.to_string(),
        Input::Many(entries) => {
            format!("({})", entries.iter().map(|(name, _)| plan.show(name)).collect::<Vec<_>>().join(" "))
        }
    };
    format!("[{}]", inputs.iter().map(show).collect::<Vec<_>>().join(", "))
}
