//! What only a generation's origin has, and how it takes the generation from its admission to its first closure.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use ride_overlay::{Time, View};
use ride_trust::{Checking, Ratings};
use rustc_hash::FxHashMap;

use super::checkpoint::{Cadence, Checkpoint};
use super::claims::Owner;
use super::conductor::Conductor;
use super::intake::Intake;
use super::rounds::{Call, Sum};
use super::tally::Report;
use super::waves::Pace;
use super::work::{Closure, Work};
use super::{Env, Job};
use crate::ledger::{Entry, JobNews};
use crate::message::{Admission, Tag};
use crate::{Block, JobId, JobState, JobStatus, PlantedBug, Reuse};

/// A rule whose results have come out different this often since the last loss is strict. Each difference costs a
/// generation, and being strict costs running all its closures whose results were freed.
const DIFFERENCES_MAX: u32 = 4;

pub(super) struct Origin {
    pub stage: Stage,
    pub conductor: Conductor,
    /// What a checkpoint took from the sites' tallies, for the next wave to add.
    pub carried: Option<Report>,
    pub pace: Pace,
    pub cadence: Cadence,
    /// Grows with every wave that changes a count.
    pub version: u64,
    pub fail_fast: bool,
    /// The status as far as the ledger tells it.
    pub bare_status: JobStatus,
    /// The latest, with the members that have joined since the generation began.
    pub view: Arc<View>,
    pub intake: Intake,
    /// Whether the ledger may yet accept an addition.
    pub may_grow: bool,
    /// What terminals have loaded, by path.
    pub loaded: FxHashMap<String, Block>,
    /// The closures that wait for a terminal to load a path, by number.
    pub loading: BTreeMap<u64, (String, Closure)>,
    pub loads: u64,
    pub saved: FxHashMap<String, Owner>,
    /// The status that watchers get, with its version and its time.
    pub shown: Option<(JobStatus, u64, Time)>,
}

pub(super) enum Stage {
    /// Receipts are yet to be sent to their homes, and with them any checkpoint.
    Admitted(Option<Box<Checkpoint>>),
    /// They are on their way, or their rules are being made known. Then this work is open, if not the plan's own.
    Recalling(Option<Vec<Work>>),
    /// The voters are to count the generation as begun before a closure can kill its node.
    Beginning {
        work: Option<Vec<Work>>,
        logged: bool,
    },
    Working,
}

impl Origin {
    /// What a closure loads from a path, if a terminal has sent that.
    pub fn block_at(&self, closure: &Closure, path: &str) -> Option<&Block> {
        let own =
            closure.setting().and_then(|setting| self.intake.loads.get(&(setting.number, path.to_owned())));
        own.or_else(|| self.loaded.get(path))
    }
}

impl Job {
    /// Begins the entry's generation.
    pub fn originate(
        env: &mut Env<'_>,
        job: JobId,
        entry: &Entry,
        ratings: &Ratings,
        before: Option<Self>,
    ) -> Option<Self> {
        let (submission, generation, deposit) =
            (entry.submission.as_ref()?, entry.generation.as_ref()?, entry.submitted()?);
        let view = env.core.view.clone();
        let locate = |block| deposit.locate(&view, block, generation.number);
        let base = entry.checkpoint().and_then(|(deposit, snapshot)| {
            let checkpoint =
                Checkpoint::open(snapshot, |block| deposit.locate(&view, block, generation.number))?;
            Some((Box::new(checkpoint), (snapshot.generation, snapshot.epoch)))
        });
        let (checkpoint, base) = base.unzip();
        let admission = Admission {
            tag: Tag { job, generation: generation.number },
            origin: env.me,
            homes: generation.homes,
            plan: submission.plan.clone(),
            code_files: submission.code_files.iter().map(locate).collect(),
            reuse: submission.reuse,
            terms: entry.terms.clone(),
            is_alone: submission.is_alone,
            base,
            guarded: entry.losses >= 2,
            strict: entry
                .differed
                .iter()
                .filter(|(_, count)| **count >= DIFFERENCES_MAX)
                .map(|(rule, _)| *rule)
                .collect(),
            setbacks: entry.setbacks.clone(),
            discredited: match entry.terms.volunteers {
                Some(Checking::SpotCheck) => ratings.discredited().clone(),
                _ => Default::default(),
            },
            epoch: entry.checkpoint().map_or(0, |(_, snapshot)| snapshot.epoch),
            recalled: Vec::new(),
            clock: Self::clock(env, before.as_ref()),
            wiring: Default::default(),
        };
        if !admission.strict.is_empty() {
            env.branch("a generation is strict");
        }
        let is_fresh = generation.first && submission.reuse == Reuse::Nothing;
        let mut job = Self::admit(env, admission.into(), env.me, before);
        job.origin = Some(Box::new(Origin {
            stage: if is_fresh {
                Stage::Beginning { work: None, logged: true }
            } else {
                Stage::Admitted(checkpoint)
            },
            conductor: Conductor::new(&job.wiring, env.has_bug(PlantedBug::SingleWave)),
            carried: None,
            pace: Pace::new(env.now),
            cadence: Cadence::new(env, &job.wiring),
            version: 1,
            fail_fast: submission.fail_fast,
            bare_status: entry.bare_status(job.id.job),
            loaded: (submission.loads.iter().map(|(path, block)| (path.clone(), locate(block))))
                .chain(entry.loads.keys().filter_map(|path| loaded(entry, &view, path)))
                .collect(),
            view: view.clone(),
            intake: Intake::new(&submission.plan),
            may_grow: true,
            loading: BTreeMap::new(),
            loads: 0,
            saved: FxHashMap::default(),
            shown: None,
        }));
        Some(job)
    }

    /// Takes up what the ledger has of the job.
    pub fn follow_entry(&mut self, env: &mut Env<'_>, entry: &Entry) {
        let (Some(origin), Some(generation)) = (&mut self.origin, &entry.generation) else { return };
        if let Stage::Beginning { logged, .. } = &mut origin.stage {
            *logged |= generation.begun;
        }
        origin.cadence.follow(generation.logged, entry.is_checkpointing());
        for (path, _) in origin.loading.values() {
            origin.loaded.extend(loaded(entry, &env.core.view, path));
        }
        let answered = origin.loading.extract_if(.., |_, (path, _)| origin.loaded.contains_key(path));
        self.queue.instant.extend(answered.map(|(_, (_, closure))| closure));
        origin.version += u64::from(
            mem::replace(&mut origin.view, env.core.view.clone()).version() != origin.view.version(),
        );
        origin.intake.follow(entry, &env.core.view);
        origin.may_grow = entry.may_grow();
        origin.version += u64::from(
            mem::replace(&mut origin.bare_status.is_open, entry.additions.is_open) != entry.additions.is_open,
        );
        if origin.bare_status.warnings.len() < entry.warnings.len() {
            origin.bare_status.warnings = entry.bare_status(self.id.job).warnings;
            origin.version += 1;
        }
        if entry.cancelled {
            self.conclude(env, JobState::Cancelled, None);
        }
    }

    /// Whether the origin has a next step to take before its waves begin.
    pub(super) fn has_step(&self) -> bool {
        let stage = self.origin.as_ref().filter(|_| self.is_running()).map(|origin| &origin.stage);
        matches!(stage, Some(Stage::Admitted(_) | Stage::Beginning { logged: true, .. }))
    }

    pub(super) fn conduct(&mut self, env: &mut Env<'_>) {
        self.take_step(env);
        self.take_in(env);
        if let Some(origin) =
            self.origin.as_mut().filter(|origin| !origin.may_grow && origin.intake.is_idle())
        {
            origin.conductor.stop_growing();
        }
    }

    fn take_step(&mut self, env: &mut Env<'_>) {
        let due = self.has_step();
        let Some(origin) = self.origin.as_mut().filter(|_| due) else { return };
        match mem::replace(&mut origin.stage, Stage::Working) {
            Stage::Admitted(checkpoint) => {
                let work = checkpoint.map(|checkpoint| self.restore(env, *checkpoint));
                self.origin.iter_mut().for_each(|origin| origin.stage = Stage::Recalling(work.clone()));
                self.take_call(env, Call::Gather);
            }
            Stage::Beginning { work: Some(work), .. } => {
                work.into_iter().for_each(|work| self.place(env, work))
            }
            _ => self.start(env),
        }
    }

    /// Goes on from a round of the recovery.
    pub(super) fn recalled_all(&mut self, env: &mut Env<'_>, call: Call, sum: Sum) {
        let Some(origin) = &mut self.origin else { return };
        match (call, &mut origin.stage) {
            (call @ (Call::Gather | Call::Settle(_)), _) => {
                let rules =
                    if let Call::Settle(rules) = call { rules } else { sum.recalled.into_iter().collect() };
                self.take_call(env, if sum.unfiled == 0 { Call::Recall(rules) } else { Call::Settle(rules) })
            }
            (_, Stage::Recalling(work)) => {
                origin.stage = Stage::Beginning { work: work.take(), logged: false };
                env.propose(self.id, JobNews::Begun);
            }
            _ => {}
        }
    }
}

/// A path with its block, if a terminal has sent that.
fn loaded(entry: &Entry, view: &View, path: &str) -> Option<(String, Block)> {
    let (deposit, block) = entry.loaded(path)?;
    Some((path.to_owned(), deposit.locate(view, block, entry.generation.as_ref()?.number)))
}
