//! Blocks of closed families are freed while their job runs.
//!
//! Only a world without room for a cache shows that. How soon a block goes depends on when its readers' rules are
//! complete, so this holds the sites to two moments at which nothing can want it any more: when the rest of the job
//! is over while one closure lingers, and when a loop has twice made what takes its place.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ride_closure::{Family, Role};
use ride_site::{BlockId, JobState, Step};

use super::history::{JobHistory, Run};
use super::results::Trial;
use super::{Checker, Violations};
use crate::Harm;
use crate::code::Content;
use crate::identity::{Closure, Statement, is_open};
use crate::world::World;

/// The news that a block's reads are over reaches its holder within this time.
const GRACE: Duration = Duration::from_secs(2);

pub fn check(world: &World, trial: &Trial, found: &mut Violations) {
    let history = world.history.job(trial.status.job);
    // A job that resumes another holds that one's blocks.
    let is_resumed = world.scenario.jobs.iter().any(|spec| spec.resumes.is_some());
    if world.scenario.disks.room > 0
        || world.stored_bytes_peak == 0
        || is_resumed
        || trial.status.state != JobState::Done
    {
        return;
    }
    let captures = history.steps().filter(|(.., step)| matches!(step, Step::Captured { .. }));
    let captures = BTreeSet::from_iter(captures.map(|(at, ..)| at));
    let (reads, pinned, rest) = (last_reads(history, trial), pinned(trial), rest(history, trial));
    let end = history.steps().map(|(at, ..)| at).max().unwrap_or_default();
    let superseded = superseded(history, trial);
    for (closure, run) in
        history.runs.iter().flat_map(|(closure, runs)| runs.iter().map(move |run| (closure, run)))
    {
        let is_closed = closure.results().all(|names| !is_open(&closure.statement.plan, names.family));
        for block in run.made.iter().flatten().filter(|block| is_closed && !pinned.contains(&block.digest)) {
            let Some(unwanted) = rest.into_iter().chain(superseded.get(&block.id).copied()).min() else {
                continue;
            };
            let due = reads.get(&block.id).map_or(unwanted, |read| unwanted.max(*read)) + GRACE;
            let is_past = |blow: &crate::world::Blow| {
                matches!(blow.harm, Harm::Crash | Harm::Leave) && Some(blow.at + GRACE) < run.ended_at
            };
            let is_calm = world.storm.blows.iter().all(|blow| blow.at > due || is_past(blow));
            // A checkpoint holds its blocks until the next.
            let is_held = captures.range(run.ended_at.unwrap_or_default().min(due)..=due).next().is_some();
            let freed = world.history.freed.get(&block.id);
            if is_calm
                && !is_held
                && due < end
                && freed.is_none_or(|freed| *freed > due)
                && world.life(run.node) == run.life
            {
                let (job, id) = (trial.status.job, block.id);
                found.add(Checker::Freed, format!("job {job} still has {id:?} of {closure} at {due:?}"));
            }
        }
    }
}

/// When the last reader of each block ended.
fn last_reads(history: &JobHistory, trial: &Trial) -> BTreeMap<BlockId, Duration> {
    let mut reads = BTreeMap::new();
    for (at, _, step) in history.steps() {
        if let Step::Started { rule, lineage, binding, inputs, .. }
        | Step::Recalled { rule, lineage, binding, inputs } = &step
        {
            let closure = Closure::noted(&trial.spec.program.plan, *rule, lineage.as_ref(), binding);
            let ends = history.runs.get(&closure).into_iter().flatten().filter_map(|run| run.ended_at);
            let end = ends.fold(at, Duration::max);
            for block in inputs.iter().flat_map(|input| input.blocks()).filter_map(|block| block.stored()) {
                let read = reads.entry(block.id).or_insert(end);
                *read = end.max(*read);
            }
        }
    }
    reads
}

/// The digests of what stays until the job ends.
fn pinned(Trial { expected, .. }: &Trial) -> BTreeSet<[u8; 32]> {
    let open = expected
        .blocks
        .iter()
        .filter(|((name, _), _)| name.family == Family::OTHER)
        .map(|(_, content)| content);
    let all =
        expected.kept.values().chain(expected.labelled.values()).chain(expected.saves.values()).chain(open);
    all.filter_map(|content| if let Content::Large { digest, .. } = content { Some(*digest) } else { None })
        .collect()
}

/// Since when only one closure without inputs or results has been running. A rule that reads an open family is not
/// complete before that one ends.
fn rest(history: &JobHistory, trial: &Trial) -> Option<Duration> {
    let is_closed = |plan: &ride_closure::Plan| {
        !plan.roles.values().any(|role| matches!(role, Role::Open | Role::Find(_)))
    };
    let plans = trial.expected.closures.iter().map(|(closure, _)| &closure.statement.plan);
    let lingers =
        |closure: &Closure| closure.rule().results.is_empty() && closure.rule().alternatives.is_empty();
    let others = history.runs.iter().filter(|(closure, _)| !lingers(closure)).flat_map(|(_, runs)| runs);
    let is_start =
        |step: &Step| matches!(step, Step::Started { .. } | Step::Recalled { .. } | Step::Admitted { .. });
    let starts = history.steps().filter(|(.., step)| is_start(step)).map(|(at, ..)| at);
    let rest = others.filter_map(|run| run.ended_at).chain(starts).max();
    rest.filter(|_| plans.chain([&trial.spec.program.plan]).all(|plan| is_closed(plan)))
}

/// For each block that the job's own loops made: when its statement had made two more in its place.
fn superseded(history: &JobHistory, trial: &Trial) -> BTreeMap<BlockId, Duration> {
    let plan = &trial.spec.program.plan;
    let own = |closure: &Closure| {
        // The calls of a tree do not take each other's place.
        closure.rule().options.fanin.is_none()
            && closure.statement.id < plan.rules.len()
            && Statement::new(plan, closure.statement.id) == closure.statement
    };
    let mut series: BTreeMap<_, Vec<&Run>> = BTreeMap::new();
    for (closure, runs) in
        history.runs.iter().filter(|(closure, _)| closure.rule().round().is_some() && own(closure))
    {
        let is_whole =
            |run: &&Run| run.made.as_ref().is_some_and(|made| made.len() == closure.rule().results.len());
        series
            .entry((&closure.statement, &closure.binding[1..]))
            .or_default()
            .extend(runs.iter().find(is_whole));
    }
    let mut superseded = BTreeMap::new();
    for runs in series.values_mut() {
        runs.sort_by_key(|run| run.ended_at);
        for three in runs.windows(3) {
            superseded.extend(
                three[0].made.iter().flatten().filter_map(|block| Some((block.id, three[2].ended_at?))),
            );
        }
    }
    superseded
}
