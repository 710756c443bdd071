//! Checkpoints: all of a generation's soft state at one moment, so that the next need not replay what came before.
//!
//! The origin freezes the sites, waits until two rounds in a row count the same messages as sent and received, takes
//! their parts and thaws them. Running code is not held up. A checkpoint is taken only when it is small beside the
//! work since the last, so its cost stays a small part of the job's.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use ride_closure::{Name, Pattern, Plan, RuleId};
use ride_index::{Image, Wiring};
use ride_overlay::Time;
use serde::{Deserialize, Serialize};

use super::claims::Owner;
use super::commons;
use super::conductor::Conductor;
use super::rounds::{Call, Sum};
use super::scope::ScopeImage;
use super::stealing::TRANSFER_BYTES_PER_SECOND;
use super::tally::Report;
use super::tie::{Setting, Tie};
use super::work::{BLOCK_OVERHEAD_BYTES, Closure, Course, Work};
use super::{Env, Job};
use crate::block::Custody;
use crate::ledger::{JobNews, Snapshot};
use crate::message::JobMessage;
use crate::{Block, Reuse, Save, Step, codec};

/// A checkpoint may weigh this part of the closures since the last, within these bounds.
const WEIGHT_DIVISOR: u64 = 8;
const WEIGHTS: (u64, u64) = (1000, 1_000_000);
/// Copying its stored blocks may take this part of the time since the last, or concern so many bytes.
const TIME_DIVISOR: f64 = 20.0;
const STORED_BYTES_MIN: f64 = 16e6;
/// A loop frees the state of all its earlier rounds, so without a checkpoint the loss of one block repeats them all.
/// A job that has one therefore takes a checkpoint after this part of its closures so far, and after at least so many.
const LOOP_DIVISOR: u64 = 8;
const LOOP_CLOSURES_MIN: u64 = 32;
const EARLY_TRIES_MAX: u32 = 16;
const ENCODED_BYTES_MAX: usize = 64 << 20;

/// What sites have of a checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Part {
    image: Image<Block>,
    work: Vec<Work>,
    claims: Vec<(Pattern, Owner)>,
    commons: commons::Image,
    scopes: Vec<ScopeImage>,
    kept: Vec<(Name, Block)>,
    /// What no wave has reported yet.
    report: Report,
    /// A block is being made again, or a volunteer has been caught, which a checkpoint cannot express.
    spoilt: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    part: Part,
    conductor: Conductor,
    saves: Vec<(Name, Save)>,
    saved: Vec<(String, Owner)>,
    skipped: Vec<Pattern>,
    /// The additions that have taken effect.
    started: BTreeSet<u64>,
}

/// A home's part of a checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Restored {
    image: Image<Block>,
    claims: Vec<(Pattern, Owner)>,
    commons: commons::Image,
    scopes: Vec<ScopeImage>,
    complete: Vec<RuleId>,
}

impl Restored {
    pub fn fits(&self, wiring: &Wiring) -> bool {
        self.image.fits(wiring)
            && self.scopes.iter().all(|scope| scope.fits(&wiring.plan))
            && self.complete.iter().all(|&rule| rule < wiring.queries.len())
    }
}

/// When the origin takes checkpoints.
pub(super) struct Cadence {
    /// How many closures had ended at the last one, and when that was.
    last: (u64, Time),
    /// How many more must end before the next try.
    interval: u64,
    /// If the last try found the state too large: how many strata were incomplete, and how many tries are left for
    /// when one completes, which may have consumed that state.
    refused: Option<(usize, u32)>,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Idle,
    /// With the counts of the last round of the freeze.
    Taking(Option<(u64, u64)>),
    /// The checkpoint of this epoch is on its way to the log and its keepers.
    Logging(u64),
    Logged,
}

impl Part {
    pub fn fits(&self, plan: &Plan) -> bool {
        self.report.fits(plan)
    }

    pub fn merge(&mut self, other: Self) {
        self.image.merge(other.image);
        self.work.extend(other.work);
        self.claims.extend(other.claims);
        self.commons.merge(other.commons);
        self.scopes.extend(other.scopes);
        self.kept.extend(other.kept);
        self.report.merge(other.report);
        self.spoilt |= other.spoilt;
    }

    fn blocks_mut(&mut self, mut visit: impl FnMut(&mut Block)) {
        self.image.blocks_mut(&mut visit);
        self.work.iter_mut().flat_map(Work::blocks_mut).for_each(&mut visit);
        self.commons.blocks_mut().for_each(&mut visit);
        self.scopes.iter_mut().for_each(|scope| scope.blocks_mut(&mut visit));
        self.kept.iter_mut().for_each(|(_, block)| visit(block));
    }
}

impl Checkpoint {
    /// `locate` tells where each of its blocks is now.
    pub fn open(snapshot: &Snapshot, locate: impl Fn(&Block) -> Block) -> Option<Self> {
        let bytes = Some(&snapshot.bytes).filter(|_| snapshot.format == codec::PROTOCOL_VERSION)?;
        let mut checkpoint: Self = codec::decode(bytes).ok()?;
        checkpoint.blocks_mut(|block| *block = locate(block));
        Some(checkpoint)
    }

    fn blocks_mut(&mut self, mut visit: impl FnMut(&mut Block)) {
        self.part.blocks_mut(&mut visit);
        self.saves.iter_mut().for_each(|(_, save)| visit(&mut save.block));
    }
}

impl Cadence {
    pub fn new(env: &Env<'_>, wiring: &Wiring) -> Self {
        Self { last: (0, env.now), interval: interval(env, wiring, 0), refused: None, state: State::Idle }
    }

    pub fn follow(&mut self, logged: u64, is_copying: bool) {
        if matches!(self.state, State::Logging(epoch) if epoch <= logged && !is_copying) {
            self.state = State::Logged;
        }
    }

    fn back_off(&mut self, ended: u64, incomplete: usize) {
        let is_early = ended < self.last.0.saturating_add(self.interval);
        let tries =
            self.refused.filter(|_| is_early).map_or(EARLY_TRIES_MAX, |(_, tries)| tries.saturating_sub(1));
        self.refused = Some((incomplete, tries));
        self.interval = ended.saturating_sub(self.last.0).saturating_mul(2);
    }
}

impl Job {
    /// The round that the origin should begin instead of a wave.
    pub(super) fn checkpoint_call(&self, env: &Env<'_>) -> Option<Call> {
        let origin = self.origin.as_ref()?;
        let (Cadence { last, interval, refused, state }, conductor) = (&origin.cadence, &origin.conductor);
        let has_shrunk = refused
            .is_some_and(|(incomplete, tries)| tries > 0 && conductor.incomplete < incomplete)
            && !(conductor.has_news() || conductor.is_finished());
        let wanted = env.core.config.tuning.receipts && self.admission.reuse != Reuse::DryRun;
        match state {
            State::Logged => Some(Call::LetGo),
            State::Idle if wanted && (has_shrunk || conductor.ended >= last.0.saturating_add(*interval)) => {
                Some(Call::Weigh)
            }
            _ => None,
        }
    }

    pub(super) fn go_on_checkpointing(&mut self, env: &mut Env<'_>, call: Call, sum: Sum) {
        let Some(origin) = &mut self.origin else { return };
        let (cadence, ended) = (&mut origin.cadence, origin.conductor.ended);
        let next = match call {
            Call::Weigh => {
                // A loop may leave a name behind in every round, and must not go without checkpoints for that.
                let divisor = if self.wiring.has_loops() { 1 } else { WEIGHT_DIVISOR };
                let weight_max = (ended.saturating_sub(cadence.last.0) / divisor).clamp(WEIGHTS.0, WEIGHTS.1);
                let bytes_max =
                    (env.now - cadence.last.1).as_secs_f64() / TIME_DIVISOR * TRANSFER_BYTES_PER_SECOND;
                if sum.weight > weight_max || sum.stored_bytes as f64 > bytes_max.max(STORED_BYTES_MIN) {
                    return cadence.back_off(ended, origin.conductor.incomplete);
                }
                (cadence.state, cadence.refused) = (State::Taking(None), None);
                Call::Freeze
            }
            Call::Freeze => {
                let counts = State::Taking(Some((sum.sent, sum.received)));
                let is_still =
                    mem::replace(&mut cadence.state, counts) == cadence.state && sum.sent == sum.received;
                if is_still { Call::Capture(self.epoch + 1) } else { Call::Freeze }
            }
            Call::Capture(epoch) => {
                let snapshot = self.snapshot(epoch, sum.part);
                let Some(Cadence { last, interval, state, .. }) =
                    self.origin.as_mut().map(|o| &mut o.cadence)
                else {
                    return;
                };
                match snapshot {
                    Some(snapshot) => {
                        env.branch("a checkpoint is taken");
                        env.propose(self.id, JobNews::Checkpoint(snapshot.into()));
                        (*last, *state) = ((ended, env.now), State::Logging(epoch));
                        *interval = self::interval(env, &self.wiring, ended);
                    }
                    None => (*interval, *state) = (interval.saturating_add(ended - last.0), State::Logged),
                }
                Call::Thaw
            }
            Call::LetGo => return cadence.state = State::Idle,
            _ => return,
        };
        self.take_call(env, next);
    }

    pub(super) fn weight(&self) -> u64 {
        let closures = self.queue.instant.iter().map(|closure| closure.action.carried_bytes(|_| true));
        let ranges = self.queue.ranges.iter().map(|range| range.action.carried_bytes(|_| true));
        let queued = self.queue.ready.values().flatten().map(|queued| queued.carried_bytes);
        let work: u64 =
            closures.chain(ranges).chain(queued).map(|bytes| 1 + bytes / BLOCK_OVERHEAD_BYTES).sum();
        let lists = self.claims.register.count()
            + self.commons.weight()
            + self.memory.kept.len()
            + self.memory.saves.len()
            + self.unused_receipts();
        self.shard.weight() + self.scopes.weight() + work + lists as u64
    }

    pub(super) fn capture(&mut self, env: &mut Env<'_>, epoch: u64) -> Part {
        env.note(self.id, || Step::Captured { number: epoch });
        self.epoch = epoch;
        self.carry_receipts_over(env);
        self.holdings.hold_all();
        let loading = self
            .origin
            .iter()
            .flat_map(|origin| origin.loading.values())
            .map(|(_, closure)| (closure, false));
        let running = self.running.values().filter(|attempt| !attempt.is_orphan());
        let begun = running.map(|attempt| (&attempt.closure, attempt.has_started())).chain(loading);
        let begun = begun.map(|(closure, started)| Closure {
            tries: closure.tries - u32::from(started),
            ..closure.clone()
        });
        let lent = self.lending.closures().map(|(closure, _)| closure);
        let closures = begun.chain(lent.chain(&self.queue.instant).cloned()).map(Work::Closure);
        let queued = self.queue.ready.values().flatten().map(|queued| queued.work.clone());
        let mut work =
            Vec::from_iter(closures.chain(queued).chain(self.queue.ranges.iter().cloned().map(Work::Range)));
        let mut spoilt = self.absences.is_busy() || self.lending.is_void();
        for closure in work.iter_mut().filter_map(Work::closure_mut) {
            spoilt |= closure.remake.is_some();
            (closure.course, closure.hearing) = (Course::Fresh, None);
        }
        let mut part = Part {
            image: self.shard.image(&self.wiring, self.origin.is_some()),
            work,
            claims: self.claims.register.all(),
            commons: self.commons.image(),
            scopes: self.scope_images(),
            kept: self.memory.kept.clone(),
            report: self.tally.take(env.me, |rule| self.shard.waiting(rule)),
            spoilt,
        };
        part.blocks_mut(|block| self.absences.fill(block));
        part
    }

    /// Deals a checkpoint out to the homes, and gives its open work.
    pub(super) fn restore(&mut self, env: &mut Env<'_>, checkpoint: Checkpoint) -> Vec<Work> {
        env.branch("a generation starts from a checkpoint");
        let Checkpoint { part, mut conductor, saves, saved, skipped, started } = checkpoint;
        let Part { image, mut work, claims, commons, scopes, kept, mut report, .. } = part;
        (self.memory.kept, self.memory.saves, self.memory.skipped) = (kept, saves, skipped);
        // The sites count these anew.
        conductor
            .totals
            .iter_mut()
            .chain(report.counters.values_mut())
            .for_each(|counters| counters.clear_gauges());
        let complete =
            Vec::from_iter((0..self.complete.len()).filter(|&id| conductor.is_complete(&self.wiring, id)));
        let Some(origin) = &mut self.origin else { return work };
        (origin.cadence.last.0, origin.intake.started) = (conductor.ended, started);
        (origin.conductor, origin.carried, origin.saved) =
            (conductor, Some(report), saved.into_iter().collect());

        // Scopes have other hosts now, and the code files of additions may have other keepers.
        let (settings, roster) = (origin.intake.settings.clone(), self.roster.clone());
        let renew = |setting: &mut Option<Arc<Setting>>| {
            *setting = setting.take().map(|old| settings.get(&old.number).cloned().unwrap_or(old))
        };
        let retie = |tie: &mut Tie| {
            tie.host = roster.home(tie.scope.key());
            renew(&mut tie.setting);
        };
        work.iter_mut().filter_map(Work::tie_mut).for_each(retie);
        let homes = Vec::from_iter(roster.members().iter().map(|member| member.id));
        let mut parts = BTreeMap::<_, Restored>::new();
        for (home, image) in image.deal(&self.wiring, &homes, |key| roster.home(key)) {
            parts.insert(home, Restored { image, complete: complete.clone(), ..Restored::default() });
        }
        for (home, image) in commons.deal(&homes, |key| roster.home(key)) {
            parts.entry(home).or_default().commons = image;
        }
        for claim in BTreeMap::from_iter(claims) {
            self.homes_of_claim(&claim.0)
                .iter()
                .for_each(|&h| parts.entry(h).or_default().claims.push(claim.clone()));
        }
        for mut scope in scopes {
            scope.ties_mut().for_each(retie);
            renew(scope.setting_mut());
            parts.entry(roster.home(scope.id.key())).or_default().scopes.push(scope);
        }
        parts
            .into_iter()
            .for_each(|(home, part)| self.file_at(env, home, JobMessage::Restore(Box::new(part))));
        work
    }

    pub(super) fn take_restored(&mut self, restored: Restored) {
        let Restored { image, claims, commons, scopes, complete } = restored;
        self.shard.restore(&self.wiring, image);
        self.claims.register = claims.into();
        self.commons.restore(commons);
        scopes.into_iter().for_each(|scope| self.restore_scope(scope));
        complete.into_iter().for_each(|rule| self.complete[rule] = true);
        let waiting = (0..self.wiring.queries.len()).filter(|&rule| self.shard.waiting(rule) > 0);
        Vec::from_iter(waiting).into_iter().for_each(|rule| _ = self.tally.of(rule));
        self.recalls.unfiled = self.recalls.unfiled.wrapping_sub(1);
    }

    fn snapshot(&mut self, epoch: u64, mut part: Part) -> Option<Snapshot> {
        let origin = self.origin.as_mut()?;
        part.report.merge(origin.carried.take().unwrap_or_default());
        origin.carried = Some(part.report.clone());
        let mut checkpoint = Checkpoint {
            part,
            conductor: origin.conductor.clone(),
            saves: self.memory.saves.clone(),
            saved: BTreeMap::from_iter(origin.saved.clone()).into_iter().collect(),
            skipped: self.memory.skipped.clone(),
            started: origin.intake.started.clone(),
        };
        let mut blocks = BTreeMap::new();
        checkpoint
            .blocks_mut(|block| blocks.extend(block.stored().map(|stored| (stored.id, Arc::clone(stored)))));
        let is_whole =
            !checkpoint.part.spoilt && blocks.values().all(|stored| stored.custody != Custody::Absent);
        let bytes =
            codec::encode(&checkpoint).ok().filter(|bytes| is_whole && bytes.len() <= ENCODED_BYTES_MAX)?;
        let (generation, blocks) = (self.id.generation, blocks.into_values().collect());
        Some(Snapshot { generation, epoch, format: codec::PROTOCOL_VERSION, bytes, blocks })
    }
}

/// How many closures must end before the next checkpoint, when so many have.
fn interval(env: &Env<'_>, wiring: &Wiring, ended: u64) -> u64 {
    let longest = env.core.config.tuning.checkpoint_closures;
    if wiring.has_loops() { (ended / LOOP_DIVISOR).max(LOOP_CLOSURES_MIN).min(longest) } else { longest }
}
