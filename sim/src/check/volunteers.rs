//! A volunteer is sent only what its loans need, and nothing reads its word before that may be believed.
//!
//! That the results are right is for the evaluator to say, which knows only the honest runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_site::lending::Loan;
use ride_site::{Block, JobId, Made, Stored};
use ride_trust::{Checking, Host};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Checker;
use crate::Effort;
use crate::code::Output;
use crate::evaluate::Choices;
use crate::identity::{Closure, digest};
use crate::world::World;

const RESULTS_FOR_TRUST: u32 = 10;

/// What hosts have run and made.
#[derive(Default)]
pub struct Witnesses {
    jobs: BTreeMap<JobId, Runs>,
    /// By a closure's likeness and its output: who has made that, and after how many other results.
    makers: FxHashMap<u64, Vec<(Host, u32)>>,
    results: FxHashMap<u64, u32>,
}

#[derive(Default)]
struct Runs {
    /// The digests of the closures.
    closures: FxHashSet<u64>,
    count: usize,
    lost: usize,
    /// Of the honest ones that succeed, as in [`Choices`].
    sound: Vec<(u64, u64)>,
}

impl Witnesses {
    /// `sound` has the fingerprint of its inputs and its choice, if it is honest and succeeds.
    pub fn note_run(&mut self, job: JobId, closure: &Closure, sound: Option<(u64, u64)>, is_lost: bool) {
        let runs = self.jobs.entry(job).or_default();
        runs.closures.insert(digest(closure));
        (runs.count, runs.lost) = (runs.count + 1, runs.lost + usize::from(is_lost));
        runs.sound.extend(sound.map(|(inputs, choice)| (closure.digest_with(inputs), choice)));
    }

    pub fn note_result(&mut self, closure: &Closure, host: Host, output: &Output) {
        let earlier = self.results.entry(host.id.0).or_default();
        self.makers.entry(key(closure, output)).or_default().push((host, *earlier));
        *earlier += 1;
    }

    pub fn has_run(&self, job: JobId, closure: &Closure) -> bool {
        self.jobs.get(&job).is_some_and(|runs| runs.closures.contains(&digest(closure)))
    }

    pub(super) fn add_choices(&self, job: JobId, choices: &mut Choices) {
        for &(closure, choice) in self.jobs.get(&job).into_iter().flat_map(|runs| &runs.sound) {
            choices.entry(closure).or_default().push(choice);
        }
    }
}

impl World<'_> {
    /// The node sends a host this loan with these blocks.
    pub fn check_loan(&mut self, node: usize, host: usize, loan: &Loan, blocks: &[Arc<Stored>]) {
        let (spec, rule) = (&self.scenario.volunteers[host], &loan.plan.rules[0]);
        let code = rule.codes().nth(loan.code).unwrap_or(&rule.code);
        let is_named = |file: usize| code.files().contains(&file);
        let files = || loan.code_files.iter().enumerate();
        let needed = loan.inputs.iter().flat_map(|input| input.blocks());
        let needed = needed.chain(files().filter(|(file, _)| is_named(*file)).map(|(_, block)| block));
        let needed = FxHashSet::from_iter(needed.filter_map(Block::stored).map(|stored| stored.id));
        let mut executors =
            spec.gear.executors.iter().chain(spec.gear.devices.iter().flat_map(|it| &it.executors));
        let is_seen = |name: &String| rule.params.iter().any(|(seen, _)| seen == name);
        let faults = [
            (self.checking_of(loan.job) == Some(None), "of a job that takes no volunteers"),
            (blocks.iter().any(|stored| !needed.contains(&stored.id)), "with a block that it does not read"),
            (files().any(|(file, block)| !is_named(file) && block.size() > 0), "with another code's file"),
            (loan.inputs.len() > rule.input_locals.len(), "with an input that its code does not see"),
            (loan.plan.rules.len() > 1 || !rule.binders.is_empty(), "with other closures' rules or values"),
            (!loan.plan.params.iter().all(|param| is_seen(&param.name)), "with another code's params"),
            (loan.cores > spec.slots || rule.options.on.is_some(), "that its machine does not fit"),
            (
                code.executor().is_some_and(|it| it != "linux" && !executors.any(|has| has == it)),
                "without its executor",
            ),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(is_so, _)| *is_so) {
            self.complain(Checker::Volunteers, node, &format!("lends host-{host} {} {fault}", rule.title));
        }
    }

    /// The node takes these as the closure's results.
    pub fn check_belief(&mut self, node: usize, job: JobId, closure: &Closure, made: &[Made]) {
        let Some(makers) = self.crowd.witnesses.makers.get(&key(closure, &made.into())) else { return };
        let mut runs =
            self.history.job_ids().flat_map(|job| self.history.job(job).alike(closure)).flat_map(|it| it.1);
        let is_spot_checked = matches!(self.checking_of(job), None | Some(Some(Checking::SpotCheck)));
        let is_believable = makers.iter().any(|(host, _)| host.invitation != makers[0].0.invitation)
            || (is_spot_checked && makers.iter().any(|(_, earlier)| *earlier >= RESULTS_FOR_TRUST))
            || runs.any(|run| run.made.is_some());
        drop(runs);
        if !is_believable {
            self.complain(
                Checker::Volunteers,
                node,
                &format!("takes the word of one invitation for {closure}"),
            );
        }
    }

    pub fn effort(&self, job: JobId) -> Effort {
        let (own, lent) = (&self.history.job(job).runs, self.crowd.witnesses.jobs.get(&job));
        let unlent = own.keys().filter(|closure| !self.crowd.witnesses.has_run(job, closure)).count();
        Effort {
            closures: unlent + lent.map_or(0, |runs| runs.closures.len()),
            runs: own.values().map(Vec::len).sum::<usize>() + lent.map_or(0, |runs| runs.count),
            lost: lent.map_or(0, |runs| runs.lost),
        }
    }

    /// `None` until a terminal has heard of the job's number.
    fn checking_of(&self, job: JobId) -> Option<Option<Checking>> {
        let terminal = self.terminals.iter().find(|terminal| terminal.job == Some(job))?;
        Some(self.scenario.jobs[terminal.spec].volunteers)
    }
}

fn key(closure: &Closure, output: &Output) -> u64 {
    digest(&(closure.likeness(), format!("{output:?}")))
}
