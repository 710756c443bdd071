//! Comparing what a job did with the sequential evaluation.
//!
//! The record of the job's last generation is only a witness: it tells the evaluator which run of each closure
//! counted. The evaluator takes that run's results only if a driver really ran it, on the inputs that follow from
//! the runs before it. So what comes out is one history, whatever the sites believe.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::hash::Hash;

use ride_closure::{Family, Name, Plan, Role, RuleId};
use ride_site::{JobState, JobStatus};
use rustc_hash::FxHashMap;

use super::history::{JobHistory, Record, Run};
use super::{Checker, Violations, additions};
use crate::code::{Content, Input};
use crate::evaluate::{Choices, Evaluation, Fate, TooLarge, Witness, evaluate};
use crate::identity::{Closure, Likeness, Table, digest};
use crate::world::World;
use crate::{CLOSURES_MAX, JobSpec};

/// A job that has ended, beside its evaluation.
pub struct Trial<'a> {
    pub spec: &'a JobSpec,
    pub status: &'a JobStatus,
    pub expected: Evaluation,
    /// Whether it was ended while closures could still run.
    pub cut_short: bool,
    pub witness: Witness,
    made: Table<(Name, Option<RuleId>), Content>,
}

impl World<'_> {
    /// Whether the job gave up on a block, with two members that neither reach each other nor have a relay for blocks.
    fn is_severed(&self, status: &JobStatus) -> bool {
        let members = self.members.newest().members().iter().map(|member| self.positions[&member.id]);
        status.remark.as_ref().is_some_and(|remark| remark.starts_with("a block keeps getting lost"))
            && members.clone().any(|a| members.clone().any(|b| !self.has_route(a, b)))
    }

    /// Evaluates the job at this position, if its terminal has seen it end.
    pub fn trial(&self, position: usize) -> Option<Result<Trial<'_>, TooLarge>> {
        self.trial_of(position, |history| history.last_record(&self.scenario.jobs[position].program.plan))
    }

    /// The same, for a caller that may have the record of the job's last generation.
    pub(super) fn trial_of(
        &self,
        position: usize,
        record: impl FnOnce(&JobHistory) -> Record,
    ) -> Option<Result<Trial<'_>, TooLarge>> {
        let (spec, terminal) = (&self.scenario.jobs[position], &self.terminals[position]);
        let status = terminal.status.as_ref().filter(|_| terminal.ended_at.is_some())?;
        let cut_short = match status.state {
            JobState::Cancelled => terminal.cancelled,
            JobState::Failed if self.is_severed(status) || self.has_overrun(terminal) => true,
            state => state == JobState::Failed && spec.fail_fast && status.closures.failed > 0,
        };
        let Record { starts, made, .. } = record(self.history.job(status.job));
        let witness = Witness {
            starts,
            choices: choices(self, spec, status),
            condemned: condemned(self, status),
            blamed: blamed_unstarted(self, status),
            is_partial: cut_short,
        };
        let taken = additions::taken(self, position, cut_short);
        let expected = evaluate(&spec.program.plan, &taken, Some(&witness), CLOSURES_MAX);
        Some(expected.map(|expected| {
            let cut_short = cut_short || expected.late && status.state == JobState::Failed;
            Trial { spec, status, expected, cut_short, witness, made }
        }))
    }
}

/// Whatever a job did must be in the evaluation. Unless it was cut short, it must also have done all of that.
pub fn compare(world: &World, position: usize, trial: &Trial, found: &mut Violations) {
    let Trial { spec, status, expected, cut_short, made, .. } = trial;
    let (plan, terminal) = (&*spec.program.plan, &world.terminals[position]);
    let mut complain = |checker, what: String| found.add(checker, format!("job {}: {what}", status.job));
    compare_closures(world, trial, &mut complain);
    let mut differs = |what| complain(Checker::History, what);
    let show = |(name, by): &(Name, Option<RuleId>)| match by {
        Some(by) => format!("{} below line {}", plan.show(name), plan.rules[*by].line),
        None => plan.show(name),
    };
    // An open name need not reach the job's own level, and a loop need not announce a value that it left alone.
    let is_due = |(name, by): &(Name, Option<RuleId>)| {
        !cut_short && by.is_none() && name.family != Family::OTHER && *plan.role(name.family) == Role::Closed
    };
    differences(made, &expected.blocks, is_due, show, &mut differs);
    let kept = terminal.read.iter().cloned().collect();
    differences(
        &kept,
        &expected.kept,
        |_| false,
        |name| format!("the kept {}", plan.show(name)),
        &mut differs,
    );
    let saved: BTreeMap<_, _> =
        terminal.saves.iter().map(|save| (save.path.clone(), (&save.block).into())).collect();
    if saved.len() < terminal.saves.len() {
        differs("the terminal is told to save to one path twice".to_owned());
    }
    let [saved, to_save] = [saved, expected.saves.clone()].map(|mut saves| {
        saves.retain(|path, _| !expected.disputed.contains(path));
        saves
    });
    differences(
        &saved.into_iter().collect(),
        &to_save,
        |_| !cut_short,
        |path| format!("the file {path}"),
        &mut differs,
    );
    if let Some(what) = wrong_status(trial) {
        complain(Checker::Results, what);
    }
}

fn compare_closures(world: &World, trial: &Trial, complain: &mut impl FnMut(Checker, String)) {
    let Trial { spec, status, expected, cut_short, witness, .. } = trial;
    for closure in expected.unfounded.iter().filter(|_| !cut_short) {
        complain(Checker::History, format!("{closure} has no outcome that a run on its inputs gave"));
    }
    let history = world.history.job(status.job);
    let undisturbed = history.generations.len() == 1
        && history.false_starts.is_empty()
        && spec.resumes.is_none()
        && spec.volunteers.is_none();
    let ran = expected.closures.iter().filter_map(|(closure, fate)| match fate {
        Fate::Ran { tries, .. } | Fate::Tolerated { tries } => Some((closure, *tries)),
        _ => None,
    });
    let ran: FxHashMap<_, _> = ran.map(|(closure, tries)| (digest(closure), tries)).collect();
    let mut starts = Vec::from_iter(witness.starts.iter().filter(|(closure, _)| !closure.rule().hidden));
    starts.sort_by_key(|(_, start)| start.order);
    for (closure, start) in starts {
        let (started, had) = (start.tries, || list(&start.inputs));
        let is_alike = |other: &Closure| other.likeness() == closure.likeness();
        match ran.get(&digest(closure)) {
            Some(&Some(tries)) if undisturbed && (started > tries || started < tries && !cut_short) => {
                complain(Checker::Results, format!("{closure} had {started} tries, not {tries}"));
            }
            Some(_) => {}
            None if witness.condemns(closure) => {}
            None => match expected.passed_over.iter().find(|other| is_alike(&other.closure)) {
                Some(other)
                    if crate::code::fingerprint(&other.inputs) != crate::code::fingerprint(&start.inputs) =>
                {
                    complain(
                        Checker::History,
                        format!("{closure} had {}, not {}", had(), list(&other.inputs)),
                    );
                }
                _ => {
                    let fate =
                        expected.closures.iter().find(|(other, _)| is_alike(other)).map(|(_, fate)| fate);
                    complain(
                        Checker::Results,
                        format!("{closure} started with {}, but its fate is {fate:?}", had()),
                    );
                }
            },
        }
    }
    for passed in expected.passed_over.iter().filter(|passed| !passed.excused && !cut_short) {
        let (closure, inputs) = (&passed.closure, list(&passed.inputs));
        complain(Checker::Results, format!("{closure} is ready with {inputs}, and never started"));
    }
}

/// The runs that succeeded, in this job or the one that it resumes.
fn choices(world: &World, spec: &JobSpec, status: &JobStatus) -> Choices {
    let resumed = spec.resumes.and_then(|earlier| world.terminals[earlier].job);
    let mut choices = Choices::default();
    resumed
        .into_iter()
        .chain([status.job])
        .for_each(|job| world.crowd.witnesses.add_choices(job, &mut choices));
    for (closure, runs) in
        resumed.into_iter().chain([status.job]).flat_map(|job| &world.history.job(job).runs)
    {
        for run in runs.iter().filter(|run| run.made.is_some()) {
            choices.entry(closure.digest_with(run.inputs)).or_default().push(run.choice);
        }
    }
    choices
}

/// The closures that the guard may have failed: those that kill nodes, and those that it names after two losses.
/// One of those may have come between the note of a start and the start.
fn condemned(world: &World, status: &JobStatus) -> BTreeSet<Likeness> {
    let is_lost = |run: &&Run| run.life.is_none() || world.life(run.node) != run.life;
    let blamed = || status.failures.iter().filter(|failure| failure.fault.cause.contains("lost"));
    let runs = world.history.job(status.job).runs.iter();
    let condemned = runs.filter(|(closure, runs)| {
        let losses = runs.iter().filter(is_lost);
        losses.clone().any(|run| run.deadly)
            || losses.count() >= 1
                && world.storm.blows.len() >= 2
                && blamed().any(|failure| failure.closure.starts_with(&closure.place()))
    });
    condemned.map(|(closure, _)| closure.likeness()).collect()
}

/// Both losses may have come between the note of a start and the start.
fn blamed_unstarted(world: &World, status: &JobStatus) -> Vec<String> {
    let blamed = status.failures.iter().filter(|failure| failure.fault.cause.contains("kill its node"));
    let shown = blamed.map(|failure| format!("{} ({})", failure.results, failure.closure));
    let has_run = |shown: &String| {
        world.history.job(status.job).runs.keys().any(|closure| closure.to_string().starts_with(shown))
    };
    shown.filter(|shown| world.storm.blows.len() >= 2 && !has_run(shown)).collect()
}

fn wrong_status(Trial { spec, status, expected, cut_short, .. }: &Trial) -> Option<String> {
    let count =
        |wanted: fn(Fate) -> bool| expected.closures.iter().filter(|(_, fate)| wanted(*fate)).count() as u64;
    let (succeeded, failed) = (count(Fate::is_success), count(Fate::is_failure));
    let tolerated = count(|fate| matches!(fate, Fate::Tolerated { .. }));
    let JobStatus { state, closures, nodes, remark, .. } = status;
    let reused = if spec.resumes.is_some() { closures.reused } else { 0 };
    if *cut_short {
        let groundless = *state == JobState::Failed && remark.is_none() && !expected.states.contains(state);
        groundless.then(|| format!("it failed for no reason: {:?}", status.failures))
    } else if !expected.states.contains(state) {
        let (failure, stuck) = (status.failures.first(), status.stuck.first());
        Some(format!("it is {state:?}, not {:?}: {failure:?} {stuck:?} {remark:?}", expected.states))
    } else if !expected.uncounted && (closures.ran + reused, closures.failed) != (succeeded, failed) {
        Some(format!("it counts {closures:?}, where {succeeded} succeeded and {failed} failed"))
    } else if !expected.uncounted && closures.tolerated != tolerated {
        Some(format!("it counts {closures:?}, where {tolerated} failures were tolerated"))
    } else if nodes.iter().map(|(_, ran)| ran).sum::<u64>() + status.volunteers.ran != closures.ran {
        Some(format!("its nodes' counts {nodes:?} do not add up to {}", closures.ran))
    } else {
        None
    }
}

fn differences<K: Ord + Hash>(
    found: &Table<K, Content>,
    expected: &BTreeMap<K, Content>,
    is_due: impl Fn(&K) -> bool,
    show: impl Fn(&K) -> String,
    complain: &mut impl FnMut(String),
) {
    let mut matched = 0;
    for (key, right) in expected {
        let content = found.get(key);
        matched += usize::from(content.is_some());
        match content {
            Some(content) if content != right => complain(format!("{} is {content}, not {right}", show(key))),
            None if is_due(key) => complain(format!("{} is missing", show(key))),
            _ => {}
        }
    }
    for key in found.keys().filter(|key| matched < found.len() && !expected.contains_key(key)) {
        complain(format!("{} should not exist", show(key)));
    }
}

/// A gather's entries may come from any plan, so they go by their segments.
fn list(inputs: &[Input]) -> impl Display {
    let entry = |(name, content): &(Name, Content)| {
        format!("{} {content}", Plan::default().show(&Name { family: Family(0), ..name.clone() }))
    };
    let show = |input: &Input| match input {
        Input::One(content) => content.to_string(),
        Input::Many(entries) => {
            format!("({})", Vec::from_iter(entries.iter().take(20).map(entry)).join(", "))
        }
    };
    format!("[{}]", Vec::from_iter(inputs.iter().map(show)).join(", "))
}
