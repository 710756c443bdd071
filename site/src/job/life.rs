//! A generation's life at one site: admission, joiners, the end, and giving way to the next.
//!
//! Admission and the end are each one round over the tree. No closure starts before every home has recorded
//! the job's pattern claims, and the voters do not hear of the end before every site has stopped its closures.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use ride_closure::{Cursor, Name};
use ride_index::{Matches, Shard};
use ride_overlay::{NodeId, Tree};

use super::demand::Demands;
use super::lexicon::Lexicon;
use super::scope::Tiding;
use super::tie::ScopeId;
use super::usage::Recording;
use super::work::{Action, Range};
use super::{Env, Job, claims, queue, tally};
use crate::block::Custody;
use crate::ledger::{JobNews, Listing, Results};
use crate::memory::Memory;
use crate::message::{Admission, JobMessage, Message};
use crate::{Block, JobState, JobStatus, Reuse, Step, codec};

/// A job's saves and kept results, without their stored bytes, must fit in the voters' log.
const RESULTS_BYTES_MAX: usize = 256 << 20;

pub(super) enum Phase {
    Admitting,
    /// Green here and below. Work can reach this site only once all are green.
    Running,
    /// Its closures are being stopped. The origin has the status to log.
    Ending(Option<Box<JobStatus>>),
    /// It has ended here, or a later generation is to come. Attempts may still run.
    Over,
}

impl Job {
    /// Records the job's claims, and passes them down the tree. `before` is its last generation here.
    pub fn admit(
        env: &mut Env<'_>,
        admission: Arc<Admission>,
        from: NodeId,
        mut before: Option<Self>,
    ) -> Self {
        let recording =
            Recording::begin(env, &admission, before.as_mut().map(|job| mem::take(&mut job.recording)));
        let lending = before.as_mut().map(|job| mem::take(&mut job.lending)).unwrap_or_default();
        let (id, view) = (admission.tag, &env.core.view);
        let roster =
            if admission.homes == view.members().len() { view.clone() } else { view.first(admission.homes) };
        let is_home = roster.rank(env.me).is_some();
        let mut tree = if is_home { Tree::new(&roster, env.me, admission.origin) } else { Tree::leaf(from) };
        for &child in tree.ask() {
            env.core.outbox.send(child, Message::Admit(admission.clone()));
        }
        env.note(id, || Step::Admitted { base: admission.base });
        let spoilt =
            admission.setbacks.iter().filter(|setback| setback.is_spoilt() && setback.block.holder == env.me);
        spoilt.for_each(|setback| env.core.stock.discard(setback.block.id));
        if admission.base.is_some() {
            env.core.stock.take_up_checkpoints(id.job);
        }
        if admission.reuse == Reuse::Nothing {
            env.core.stock.make_way(&env.core.docket);
        }
        let plan = admission.plan.clone();
        let span = tracing::info_span!("job", id = %id.job, generation = id.generation);
        tracing::info!(parent: &span, file = plan.file, "admitted");
        let memory = Memory::new(&admission, env.core.config.me.to_string(), &roster);
        let ration = before.as_mut().map(|job| mem::take(&mut job.ration)).unwrap_or_default();
        let (wiring, signatures, running, dispatch, began, slot_time) = match before {
            Some(job) => {
                (Some(job.wiring), job.signatures, job.running, job.dispatch, job.began, job.slot_time)
            }
            None => (None, OnceCell::new(), BTreeMap::new(), Default::default(), env.now, Default::default()),
        };
        let wiring = admission.wiring(wiring);
        let mut job = Self {
            id,
            wiring,
            signatures,
            roster,
            is_home,
            tree,
            slots_below: BTreeMap::new(),
            phase: Phase::Admitting,
            suspended: false,
            frozen: false,
            epoch: admission.epoch,
            began,
            shard: Shard::default(),
            matches: Matches::default(),
            complete: vec![false; plan.rules.len()],
            lexicon: Arc::new(Lexicon::new(&plan)),
            convoys: Default::default(),
            homeward: Default::default(),
            commons: Default::default(),
            scopes: Default::default(),
            pending: Default::default(),
            draws: 0,
            claims: claims::Claims::new(&plan),
            queue: queue::Queue::new(&plan),
            running,
            lending,
            holdings: Default::default(),
            recalls: Default::default(),
            absences: Default::default(),
            demands: Demands::new(&env.core.config.me),
            dispatch,
            ration,
            boards: Default::default(),
            tally: tally::Tally::new(plan.rules.len() + 1),
            wave: Default::default(),
            round: None,
            sent: 0,
            received: 0,
            memory,
            recording,
            origin: None,
            slot_time,
            admission,
            span,
        };
        env.trail = job.bare_trail(env.now);
        job.recall_for(&job.admission.clone().recalled);
        job.follow(env, env.core.docket.clone().jobs.get(&id.job));
        job
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Admitting | Phase::Running)
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    pub(super) fn admitted(&mut self, from: NodeId, slots: u64) {
        if matches!(self.phase, Phase::Admitting) && self.tree.answered(from) {
            self.slots_below.insert(from, slots.min(u32::MAX.into()));
        }
    }

    pub(super) fn subtree_slots(&self, env: &Env<'_>) -> u64 {
        self.slots_below.values().sum::<u64>() + env.slots() as u64
    }

    /// Whether a round of the admission or of the end is complete here.
    pub(super) fn has_life_news(&self) -> bool {
        let stopped = matches!(self.phase, Phase::Ending(_)) && self.running.is_empty();
        (stopped || matches!(self.phase, Phase::Admitting)) && self.tree.all_answered()
    }

    pub(super) fn pass_life_news(&mut self, env: &mut Env<'_>) {
        if !self.has_life_news() {
            return;
        }
        match (mem::replace(&mut self.phase, Phase::Over), self.tree.parent()) {
            (Phase::Ending(Some(status)), _) => self.log_results(env, *status),
            (Phase::Ending(None), Some(parent)) => {
                env.send(self.id, parent, JobMessage::Ended(mem::take(&mut self.memory.kept)))
            }
            (Phase::Admitting, parent) => {
                self.phase = Phase::Running;
                if let Some(parent) = parent.filter(|_| self.is_home) {
                    env.send(self.id, parent, JobMessage::Admitted(self.subtree_slots(env)));
                }
                self.take_in_joiners(env);
                self.conduct(env);
            }
            _ => {}
        }
    }

    /// Opens the work that no block will trigger.
    pub(super) fn start(&mut self, env: &mut Env<'_>) {
        let wiring = self.wiring.clone();
        for &id in wiring.rules_of(None) {
            let (rule, query) = (&wiring.plan.rules[id], &wiring.queries[id]);
            if rule.is_loop() {
                self.tally.promise(id, 1);
                self.tell(
                    env,
                    id,
                    (self.roster.home(ScopeId::Loop(id).key()), ScopeId::Loop(id)),
                    Tiding::Begin,
                );
            } else if let Some(cursor) = query.seeds(rule, 0) {
                self.tally.of(id).opened += 1;
                self.sow(
                    env,
                    Box::new(Range { rule: id, tie: None, cursor, action: Action::Seed, trail: env.trail }),
                );
            } else if rule.alternatives.is_empty() {
                let cursor = query.fans_out().then(|| Cursor::over(rule));
                self.open(env, (id, None), rule.unbound(), cursor, Action::without_inputs());
            }
        }
    }

    /// Takes up what the voters have decided.
    pub fn follow(&mut self, env: &mut Env<'_>, listing: Option<&Listing>) {
        match listing {
            Some(&Listing::Open { generation, suspended, .. }) if generation == Some(self.id.generation) => {
                if mem::replace(&mut self.suspended, suspended) != suspended {
                    self.origin.iter_mut().for_each(|origin| origin.version += 1);
                }
                self.take_in_joiners(env);
            }
            Some(Listing::Open { .. }) => self.give_way(env),
            Some(Listing::Ended) | None => self.abandon(env),
        }
        self.follow_lineup(env);
    }

    /// Stops its closures, for good.
    pub fn abandon(&mut self, env: &mut Env<'_>) {
        self.give_way(env);
        self.interrupt(env);
        self.ration.give_up_permits();
    }

    /// Brings in the joiners that this site sponsors.
    pub(super) fn take_in_joiners(&mut self, env: &mut Env<'_>) {
        for joiner in env.core.view.sponsored(env.me) {
            if self.is_running()
                && !self.frozen
                && self.roster.rank(joiner).is_none()
                && self.tree.adopt(joiner)
            {
                let (epoch, recalled, clock) =
                    (self.epoch, self.recalled_rules(), Self::clock(env, Some(self)));
                let admission =
                    Admission { epoch, recalled, clock, setbacks: Vec::new(), ..(*self.admission).clone() };
                env.core.outbox.send(joiner, Message::Admit(admission.into()));
                self.demands.news().for_each(|demand| env.send(self.id, joiner, demand));
            }
        }
    }

    /// Ends the job, at its origin.
    pub(super) fn conclude(&mut self, env: &mut Env<'_>, state: JobState, remark: Option<String>) {
        if self.is_live() {
            let status = self.last_status(env.now, state, remark);
            self.end(env, status.map(Box::new));
        }
    }

    pub(super) fn end(&mut self, env: &mut Env<'_>, status: Option<Box<JobStatus>>) {
        for &child in self.tree.ask() {
            env.send(self.id, child, JobMessage::End);
        }
        let kept = &mut self.memory.kept;
        kept.extend(self.commons.kept());
        kept.iter_mut().for_each(|(_, block)| self.absences.fill(block));
        kept.retain(|(_, block)| block.stored().is_none_or(|stored| stored.custody != Custody::Absent));
        self.abandon(env);
        self.phase = Phase::Ending(status);
    }

    pub(super) fn ended(&mut self, from: NodeId, mut kept: Vec<(Name, Block)>) {
        if matches!(self.phase, Phase::Ending(_)) && self.tree.answered(from) {
            self.memory.kept.append(&mut kept);
        }
    }

    pub fn into_record(mut self) -> Memory {
        (self.memory.kept, self.memory.saves) = Default::default();
        self.memory
    }

    /// Drops all that is soft state. Its blocks stay in the stock, and its attempts run on for the next generation.
    fn give_way(&mut self, env: &mut Env<'_>) {
        let was_live = self.is_live();
        self.phase = Phase::Over;
        if was_live {
            tracing::info!(parent: &self.span, "stopping");
            (0..self.wiring.plan.rules.len()).for_each(|rule| self.remember_waits(rule));
            (self.queue, self.recalls, self.absences, self.round) = Default::default();
            (self.scopes, self.commons, self.pending, self.convoys, self.homeward) = Default::default();
            self.frozen = false;
            self.orphan_attempts(env);
        }
    }

    fn log_results(&mut self, env: &mut Env<'_>, status: JobStatus) {
        tracing::info!(parent: &self.span, state = ?status.state, "ending");
        let (saves, kept) = (self.memory.saves.clone(), self.memory.kept.clone());
        let families = self.wiring.plan.families.clone();
        let mut results = Results { generation: self.id.generation, status, families, saves, kept };
        if codec::encoded_len(&results).map_or(true, |bytes| bytes > RESULTS_BYTES_MAX) {
            (results.saves, results.kept, results.status.state) = (Vec::new(), Vec::new(), JobState::Failed);
            let remark =
                "its saves and kept results of up to 4 KiB pass 256 MiB together; gather them in larger ones";
            results.status.remark = Some(remark.to_owned());
        }
        env.propose(self.id, JobNews::Finished(results.into()));
    }
}
