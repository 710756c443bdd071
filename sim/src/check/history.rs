//! The record of what sites noted and drivers ran, in the world's order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ride_closure::{Binding, Family, Name, Pattern, Plan, RuleId};
use ride_overlay::{Life, View};
use ride_site::{BlockId, JobId, Made, Step, Stored};
use rustc_hash::{FxHashMap, FxHashSet};

use super::durable::Ending;
use super::steps::Steps;
use crate::code::{self, Content};
use crate::evaluate::Start;
use crate::identity::{Closure, Likeness, Table, canonical, canonical_pattern};

#[derive(Default)]
pub struct History {
    /// How often each rare path was taken.
    pub branches: BTreeMap<&'static str, u64>,
    /// When a site last gave its part of a checkpoint.
    pub captured_at: Duration,
    /// When each block left its maker's store.
    pub freed: BTreeMap<BlockId, Duration>,
    jobs: BTreeMap<JobId, JobHistory>,
    length: u64,
}

#[derive(Default)]
pub struct JobHistory {
    pub generations: BTreeMap<u64, Generation>,
    pub ending: Option<Ending>,
    /// What drivers ran, in any generation.
    pub runs: Table<Closure, Vec<Run>>,
    /// Those of `runs`, but for the lineage 0.
    lineages: FxHashMap<Likeness, BTreeSet<u64>>,
    /// How often a closure's start cost it no try: an input was spoilt, or its node was leaving or blocked.
    pub false_starts: BTreeMap<Closure, u32>,
}

pub struct Generation {
    /// The newest view of the world when the generation was first noted.
    pub view: Arc<View>,
    pub steps: Steps,
}

/// One try of a closure's code.
pub struct Run {
    pub node: usize,
    pub life: Option<Life>,
    /// A fingerprint of what it read.
    pub inputs: u64,
    /// What its results depend on besides.
    pub choice: u64,
    pub deadly: bool,
    pub stopped: bool,
    pub ended_at: Option<Duration>,
    /// If it succeeded, the stored blocks among its results.
    pub made: Option<Vec<Arc<Stored>>>,
}

/// What a generation says that its job did, with what it took over from a checkpoint.
#[derive(Default)]
pub struct Record {
    pub starts: Table<Closure, Start>,
    /// Each with the loop whose last value it is.
    pub made: Table<(Name, Option<RuleId>), Content>,
    /// A claim to an open name has no rule, since it may have come from any of several equal closures.
    pub claims: FxHashSet<(Pattern, Option<RuleId>, Binding)>,
}

impl History {
    pub fn note(
        &mut self,
        now: Duration,
        node: usize,
        job: JobId,
        number: u64,
        step: Step,
        view: &Arc<View>,
    ) {
        if let Step::Captured { .. } = step {
            self.captured_at = now;
        }
        let generation = self.job_mut(job).generations.entry(number);
        generation
            .or_insert_with(|| Generation { view: view.clone(), steps: Steps::default() })
            .steps
            .push(now, node, step);
        self.length += 1;
    }

    pub fn note_false_start(&mut self, job: JobId, closure: Closure) {
        *self.job_mut(job).false_starts.entry(closure).or_default() += 1;
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn generations_max(&self) -> usize {
        self.jobs.values().map(|job| job.generations.len()).max().unwrap_or(0)
    }

    pub fn job_ids(&self) -> impl Iterator<Item = JobId> {
        self.jobs.keys().copied()
    }

    pub fn job(&self, job: JobId) -> &JobHistory {
        static NOTHING: LazyLock<JobHistory> = LazyLock::new(JobHistory::default);
        self.jobs.get(&job).unwrap_or(&NOTHING)
    }

    pub(super) fn job_mut(&mut self, job: JobId) -> &mut JobHistory {
        self.jobs.entry(job).or_default()
    }

    pub fn run_mut(&mut self, job: JobId, closure: &Closure, run: usize) -> &mut Run {
        &mut self.job_mut(job).runs.get_mut(closure).expect("a run is noted when it starts")[run]
    }
}

impl Run {
    pub fn end(&mut self, now: Duration, made: Option<&[Made]>) {
        let stored =
            |made: &[Made]| made.iter().flat_map(Made::blocks).filter_map(|b| b.stored().cloned()).collect();
        (self.ended_at, self.made) = (Some(now), made.map(stored));
    }
}

impl JobHistory {
    /// Gives its place among the closure's runs.
    pub fn add_run(&mut self, closure: Closure, run: Run) -> usize {
        if closure.lineage != 0 {
            self.lineages.entry(closure.likeness()).or_default().insert(closure.lineage);
        }
        let runs = self.runs.entry(closure).or_insert_with(|| Vec::with_capacity(1));
        runs.push(run);
        runs.len() - 1
    }

    /// The closures of the same likeness that have run, by their lineages.
    pub fn alike<'a>(&'a self, closure: &'a Closure) -> impl Iterator<Item = (&'a Closure, &'a Vec<Run>)> {
        let lineages = [&0].into_iter().chain(self.lineages.get(&closure.likeness()).into_iter().flatten());
        lineages.filter_map(move |&lineage| self.runs.get_key_value(&Closure { lineage, ..closure.clone() }))
    }

    pub fn has_before(&self, generation: u64) -> bool {
        self.generations.range(..generation).next().is_some()
    }

    pub fn steps(&self) -> impl Iterator<Item = (Duration, usize, Step)> {
        self.generations.values().flat_map(|generation| generation.steps.iter())
    }

    /// The generation that the job ended with, or else its latest.
    pub fn last_generation(&self) -> Option<u64> {
        self.ending.as_ref().map(|ending| ending.generation).or(self.generations.keys().last().copied())
    }

    pub fn last_record(&self, plan: &Arc<Plan>) -> Record {
        let Some(number) = self.last_generation() else { return Record::default() };
        let mut record = self.base_record(plan, number);
        let steps = self.generations.get(&number).into_iter().flat_map(|generation| generation.steps.iter());
        steps.for_each(|(_, _, step)| record.add(plan, &step));
        record
    }

    /// What the checkpoint that a generation starts from covers.
    pub fn base_record(&self, plan: &Arc<Plan>, mut number: u64) -> Record {
        let mut chain = Vec::new();
        while let Some((earlier, checkpoint)) =
            self.generations.get(&number).and_then(Generation::base).filter(|(earlier, _)| *earlier < number)
        {
            chain.extend(self.generations.get(&earlier).map(|generation| (generation, checkpoint)));
            number = earlier;
        }
        let mut record = Record::default();
        for (generation, checkpoint) in chain.into_iter().rev() {
            generation.covered_by(checkpoint).for_each(|step| record.add(plan, &step));
        }
        record
    }
}

impl Generation {
    fn base(&self) -> Option<(u64, u64)> {
        self.steps
            .iter()
            .find_map(|(_, _, step)| if let Step::Admitted { base } = step { base } else { None })
    }

    /// The steps that each site took before it gave its part of a checkpoint.
    fn covered_by(&self, checkpoint: u64) -> impl Iterator<Item = Step> {
        let steps = self.steps.iter().enumerate();
        let captures = steps.clone().filter_map(|(position, (_, node, step))| {
            matches!(step, Step::Captured { number } if number == checkpoint).then_some((node, position))
        });
        let captures: BTreeMap<_, _> = captures.collect();
        steps
            .filter(move |(position, (_, node, _))| captures.get(node) > Some(position))
            .map(|(_, (.., step))| step)
    }
}

impl Record {
    pub fn add(&mut self, plan: &Arc<Plan>, step: &Step) {
        match step {
            Step::Claimed { names, rule, binding } => {
                let names = canonical_pattern(plan, names);
                let claimant = (names.family != Family::OTHER).then_some(*rule);
                self.claims.insert((names, claimant, binding.clone()));
            }
            Step::Started { rule, lineage, binding, inputs, remake: false }
            | Step::Recalled { rule, lineage, binding, inputs } => {
                let (closure, order) =
                    (Closure::noted(plan, *rule, lineage.as_ref(), binding), self.starts.len());
                let inputs = code::contents(closure.rule(), inputs, |block| block.into());
                let start = self.starts.entry(closure).or_insert_with(|| Start { order, ..Start::default() });
                start.tries += u32::from(matches!(step, Step::Started { .. }));
                (start.inputs, start.output) = (inputs, None);
            }
            Step::Finished { rule, lineage, binding, made } => {
                if let Some(start) =
                    self.starts.get_mut(&Closure::noted(plan, *rule, lineage.as_ref(), binding))
                {
                    start.output = Some(made[..].into());
                }
            }
            Step::Made { name, by, block } => {
                drop(self.made.insert((canonical(plan, name), *by), block.into()))
            }
            Step::Started { .. } | Step::Admitted { .. } | Step::Captured { .. } | Step::Ended => {}
        }
    }
}
