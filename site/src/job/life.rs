//! A job's life at one site: admission, joiners, and the end.
//!
//! Admission and the end are each one round over the tree. No closure starts before every home has recorded
//! the job's pattern claims, and no terminal hears of the end before every site has stopped its closures.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::Cursor;
use ride_index::{Matches, Shard, Wiring};
use ride_overlay::green::Colour;
use ride_overlay::{NodeId, Tree};

use super::home::Origin;
use super::work::{Action, Range};
use super::{Env, Job, claims, holdings, queue, tally, waves};
use crate::desk::Asker;
use crate::memory::Memory;
use crate::message::{Admission, JobMessage, Message};
use crate::{Effect, JobId, JobRecord, JobState, JobStatus, Note, Reply, Request, RequestId, Submission};

pub(super) enum Phase {
    /// With the sum of the colours so far.
    Admitting(Colour<JobId>),
    /// Green here and below. Work can reach this site only once all are green.
    Running,
    /// `alone` after a loss, when the tree cannot be relied on.
    Ending { status: Arc<JobStatus>, alone: bool },
    /// The admission was refused or cut short. It is tried again with a number from this one on.
    Withdrawn(JobId),
}

/// What is left for the site to do when a job is over.
pub(crate) enum Remains {
    Nothing,
    /// The submission needs another number.
    Refused {
        id: RequestId,
        submission: Box<Submission>,
        free_number: JobId,
    },
    Record {
        record: Box<JobRecord>,
        requests: Vec<(Asker, Request)>,
    },
}

impl Job {
    pub fn originate(
        env: &mut Env<'_>,
        admission: Arc<Admission>,
        id: RequestId,
        submission: Box<Submission>,
    ) -> Self {
        let mut job = Self::admit(env, admission, env.me);
        submission.blocks().for_each(|block| job.hold_to_the_end(env, block));
        job.origin = Some(Box::new(Origin::new(env, job.wiring.clone(), id, submission)));
        job
    }

    /// Records the job's claims, and passes them down the tree.
    pub fn admit(env: &mut Env<'_>, admission: Arc<Admission>, from: NodeId) -> Self {
        let (id, homes) = (admission.job, admission.roster.1);
        let roster = if homes == env.view.members().len() {
            env.view.clone()
        } else {
            Arc::new(env.view.first(homes))
        };
        let is_home = roster.rank(env.me).is_some();
        let mut tree = if is_home { Tree::new(&roster, env.me, admission.origin) } else { Tree::leaf(from) };
        for &child in tree.ask() {
            env.outbox.send(child, Message::Admit(admission.clone()));
        }
        env.note(|| Note::Admitted { job: id });
        let plan = admission.plan.clone();
        let span = tracing::info_span!("job", %id);
        tracing::info!(parent: &span, file = plan.file, "admitted");
        Self {
            id,
            wiring: Arc::new(Wiring::new(plan.clone())),
            roster,
            is_home,
            tree,
            slots_below: BTreeMap::new(),
            phase: Phase::Admitting(Colour::Green),
            began: env.now,
            shard: Shard::default(),
            matches: Matches::default(),
            claims: claims::Claims::new(&plan),
            queue: queue::Queue::new(&plan),
            running: BTreeMap::new(),
            holdings: holdings::Holdings::new(id),
            boards: Default::default(),
            tally: tally::Tally::new(plan.rules.len()),
            wave: waves::Wave::default(),
            memory: Memory::new(plan, env.config.me.to_string()),
            requests: Vec::new(),
            origin: None,
            slot_time: Duration::ZERO,
            admission,
            span,
        }
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Admitting(_) | Phase::Running)
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.phase, Phase::Ending { alone: true, .. })
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    pub(super) fn admitted(&mut self, from: NodeId, colour: Colour<JobId>, slots: u64) {
        // A joiner that has another job of this number just takes no part.
        if colour != Colour::Green && self.tree.disown(from) {
            return self.boards.iter_mut().for_each(|board| board.forget(from));
        }
        if let Phase::Admitting(sum) = &mut self.phase
            && self.tree.answered(from)
        {
            *sum = sum.clone().and(colour);
            self.slots_below.insert(from, slots.min(u32::MAX.into()));
        }
    }

    pub(super) fn subtree_slots(&self, env: &Env<'_>) -> u64 {
        self.slots_below.values().sum::<u64>() + env.slots() as u64
    }

    pub(super) fn admission_is_answered(&self) -> bool {
        matches!(self.phase, Phase::Admitting(_)) && self.tree.all_answered()
    }

    pub(super) fn conclude_admission(&mut self, env: &mut Env<'_>) {
        let (Phase::Admitting(colour), true) = (&self.phase, self.tree.all_answered()) else { return };
        let colour = colour.clone();
        self.phase = Phase::Running;
        match (self.tree.parent(), &colour) {
            (Some(parent), _) if self.is_home => env.send(
                self.id,
                parent,
                JobMessage::Admitted { colour: colour.clone(), slots: self.subtree_slots(env) },
            ),
            (Some(_), _) => {}
            (None, Colour::Green) => self.start(env),
            (None, Colour::Red(free_number)) => {
                self.withdraw(env, env.me);
                self.phase = Phase::Withdrawn(*free_number);
            }
        }
        self.follow_view(env);
    }

    pub(super) fn withdraw(&mut self, env: &mut Env<'_>, origin: NodeId) {
        if origin == self.origin() && self.is_live() {
            for &child in self.tree.children() {
                env.send(self.id, child, JobMessage::Withdraw { origin });
            }
            self.phase = Phase::Withdrawn(self.id);
        }
    }

    /// Opens the work that no block will trigger.
    fn start(&mut self, env: &mut Env<'_>) {
        self.acknowledge(env);
        let wiring = self.wiring.clone();
        for (id, (rule, query)) in wiring.plan.rules.iter().zip(&wiring.queries).enumerate() {
            if let Some(cursor) = query.seeds(rule) {
                self.tally.of(id).opened += 1;
                self.queue.ranges.push_back(Box::new(Range { rule: id, cursor, action: Action::Seed }));
            } else if rule.alternatives.is_empty() {
                let cursor = query.fans_out().then(|| Cursor::over(rule));
                self.open(env, id, rule.unbound(), cursor, Action::without_inputs());
            }
        }
    }

    fn acknowledge(&mut self, env: &mut Env<'_>) {
        if let Some(id) = self.origin.as_mut().and_then(|origin| origin.take_submission()) {
            env.out.push(Effect::Reply { id, reply: Reply::Admitted { job: self.id, origin: env.me } });
        }
    }

    /// Brings in the joiners that this site sponsors, and fetches from those that hold something already.
    pub fn follow_view(&mut self, env: &mut Env<'_>) {
        if self.is_running() {
            for joiner in env.view.sponsored(env.me) {
                if self.roster.rank(joiner).is_none() && self.tree.adopt(joiner) {
                    env.outbox.send(joiner, Message::Admit(self.admission.clone()));
                }
            }
            self.holdings.fetch_deferred(env);
        }
    }

    pub fn cancel(&mut self, env: &mut Env<'_>, asker: Asker) {
        self.requests.push((asker, Request::Cancel { job: self.id, origin: self.origin() }));
        if self.origin.is_some() && self.is_live() {
            self.conclude(env, JobState::Cancelled, None);
        }
    }

    /// Ends the job, at its origin.
    pub(super) fn conclude(&mut self, env: &mut Env<'_>, state: JobState, remark: Option<String>) {
        self.end(env, Arc::new(self.last_status(env.now, state, remark)));
    }

    pub(super) fn end(&mut self, env: &mut Env<'_>, status: Arc<JobStatus>) {
        if self.is_live() && status.origin == self.origin() {
            for &child in self.tree.ask() {
                env.send(self.id, child, JobMessage::End(status.clone()));
            }
            self.stop(env, status, false);
        }
    }

    /// A member is gone, and with it a part of the job's index and blocks.
    pub fn lose(&mut self, env: &mut Env<'_>, cause: &str) {
        if self.origin.is_some() && matches!(self.phase, Phase::Admitting(_)) {
            // Nothing has run or been acknowledged, so it is just submitted again.
            self.phase = Phase::Withdrawn(JobId(self.id.0.saturating_add(1)));
        } else if self.is_live() {
            let remark = format!("{cause}, and a job cannot go on without one of its nodes; submit it again");
            self.stop(env, Arc::new(self.last_status(env.now, JobState::Failed, Some(remark))), true);
        } else if let Phase::Ending { alone, .. } = &mut self.phase {
            *alone = true;
        }
    }

    fn stop(&mut self, env: &mut Env<'_>, status: Arc<JobStatus>, alone: bool) {
        tracing::info!(parent: &self.span, state = ?status.state, "ending");
        self.acknowledge(env);
        self.phase = Phase::Ending { status, alone };
        self.queue = queue::Queue::default();
        self.stop_attempts(env);
        (0..self.wiring.plan.rules.len()).for_each(|rule| self.remember_waits(rule));
    }

    pub fn is_over(&self) -> bool {
        match self.phase {
            Phase::Admitting(_) | Phase::Running => false,
            Phase::Withdrawn(_) => true,
            Phase::Ending { alone, .. } => {
                (alone || self.tree.all_answered()) && self.running.is_empty() && !self.holdings.is_fetching()
            }
        }
    }

    /// The record as it stands, for a node that is leaving and cannot wait for its closures to stop.
    pub fn record_so_far(&self) -> Option<Box<JobRecord>> {
        let Phase::Ending { status, .. } = &self.phase else { return None };
        Some(JobRecord::new((**status).clone(), &self.roster, self.memory.clone(), self.holdings.pinned()))
    }

    pub fn retire(self, env: &mut Env<'_>) -> Remains {
        let (status, alone) = match self.phase {
            Phase::Ending { status, alone } => (status, alone),
            Phase::Withdrawn(free_number) => {
                let submitted = self.origin.and_then(|origin| origin.submitted);
                return submitted.map_or(Remains::Nothing, |(id, submission)| Remains::Refused {
                    id,
                    submission,
                    free_number,
                });
            }
            Phase::Admitting(_) | Phase::Running => return Remains::Nothing,
        };
        let record =
            JobRecord::new(Arc::unwrap_or_clone(status), &self.roster, self.memory, self.holdings.pinned());
        self.holdings.free_the_rest(env);
        env.out.push(Effect::Record(record.clone()));
        if let Some(parent) = self.tree.parent().filter(|_| !alone) {
            env.send(self.id, parent, JobMessage::Ended);
        }
        Remains::Record { record, requests: self.requests }
    }
}
