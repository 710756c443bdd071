//! One site's part in one job.
//!
//! A closure's life: its inputs meet in a shard (`echo`), its names turn green (`claims`), it waits in a queue
//! (`queue`) from which an idle site may take it (`stealing`), it runs (`instant`, `running`, `home`), and its
//! results are announced (`echo` again) and held for their readers (`holdings`). Meanwhile waves over the job's
//! tree (`waves`) carry counts (`tally`) to the origin, which tells when rules are complete (`conductor`).
//!
//! Every closure, range and announcement in flight is counted as open work of one rule, from before its cause
//! is closed until after its effects are opened.

mod board;
mod claims;
mod conductor;
mod echo;
mod holdings;
mod home;
mod instant;
mod life;
mod queue;
mod running;
mod status;
mod stealing;
mod tally;
mod waves;
mod work;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ride_index::{Matches, Shard, Wiring};
use ride_overlay::{NodeId, Outbox, Time, Tree, View};

pub(crate) use self::board::BoardMessage;
pub(crate) use self::life::Remains;
pub(crate) use self::stealing::Need;
pub(crate) use self::tally::{News, Report};
pub(crate) use self::work::{Range, Weight, Work};
use crate::memory::Memory;
use crate::message::{Admission, JobMessage, Message};
use crate::{AttemptId, Block, Config, Effect, JobId, Note, PlantedBug};

pub(crate) struct Job {
    id: JobId,
    admission: Arc<Admission>,
    wiring: Arc<Wiring>,
    /// The members at admission, which are the homes of the job's keys.
    roster: Arc<View>,
    is_home: bool,
    tree: Tree,
    /// The slots at and below each child that is a home.
    slots_below: BTreeMap<NodeId, u64>,
    phase: life::Phase,
    began: Time,
    shard: Shard<Block>,
    /// Kept between uses only for its allocations.
    matches: Matches<Block>,
    claims: claims::Claims,
    queue: queue::Queue,
    running: BTreeMap<AttemptId, running::Attempt>,
    holdings: holdings::Holdings,
    boards: [board::Board; 2],
    tally: tally::Tally,
    wave: waves::Wave,
    memory: Memory,
    /// Requests that are answered when the job has ended, or by the origin when it has news.
    requests: Vec<(crate::desk::Asker, crate::Request)>,
    /// Only at the origin.
    origin: Option<Box<home::Origin>>,
    /// How long this job's closures have held slots here.
    pub slot_time: Duration,
    span: tracing::Span,
}

/// What a job needs of its site.
pub(crate) struct Env<'a> {
    pub now: Time,
    pub me: NodeId,
    pub config: &'a Config,
    pub view: &'a Arc<View>,
    pub outbox: &'a mut Outbox<Message>,
    pub congested: bool,
    pub out: &'a mut Vec<Effect>,
}

/// How busy the site is, once it has started what it can.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub free_slots: usize,
    pub jobs: usize,
}

impl Env<'_> {
    fn route(&mut self, job: JobId, to: NodeId, message: JobMessage) {
        self.outbox.route(to, Message::Job(job, message));
    }

    /// For the edges of the job's tree.
    fn send(&mut self, job: JobId, to: NodeId, message: JobMessage) {
        self.outbox.send(to, Message::Job(job, message));
    }

    fn note(&mut self, note: impl FnOnce() -> Note) {
        if self.config.notes {
            self.out.push(Effect::Note(note()));
        }
    }

    fn has_bug(&self, bug: PlantedBug) -> bool {
        self.config.planted_bug == Some(bug)
    }

    fn slots(&self) -> usize {
        self.config.me.slots as usize
    }
}

impl Job {
    pub fn origin(&self) -> NodeId {
        self.admission.origin
    }

    pub fn receive(&mut self, env: &mut Env<'_>, from: NodeId, message: JobMessage) {
        if !message.fits(&self.wiring) {
            return tracing::error!(parent: &self.span, %from, "ignoring a message that does not fit the plan");
        }
        match message {
            JobMessage::Admitted { colour, slots } => self.admitted(from, colour, slots),
            JobMessage::Withdraw { origin } => self.withdraw(env, origin),
            JobMessage::End(status) => self.end(env, status),
            JobMessage::Ended => _ = self.tree.answered(from),
            // A save that the terminal has heard of must outlast even a cancel.
            JobMessage::Pin { maker, block } => {
                self.holdings.pin(block);
                self.tally.of(maker).closed += 1;
            }
            _ if !self.is_live() => {}
            JobMessage::Deliver { maker, port, binding, name, block } => {
                self.deliver(env, port, binding, name, block);
                self.tally.of(maker).closed += 1;
            }
            JobMessage::Share { maker, port, name, block, flood } => {
                self.share(env, maker, port, name, block, flood.then_some(from));
                self.tally.of(maker).closed += 1;
            }
            JobMessage::Seed { rule, binding } => {
                self.shard.seed(&self.wiring, rule, binding, &mut self.matches);
                self.take_matches(env);
                self.tally.of(rule).closed += 1;
            }
            JobMessage::Claim { claimant, number, names, owner } => {
                self.judge_claim(env, claimant, number, names, owner)
            }
            JobMessage::Colour { number, colour } => self.take_colour(env, number, colour),
            JobMessage::Give { work, asked } => self.take_work(env, work, asked),
            JobMessage::Deal(range) => self.deal(env, range, from),
            JobMessage::Board(need, message) => self.boards[need as usize].receive(from, message),
            JobMessage::Release { block, weight } => self.holdings.release(env, block, weight),
            JobMessage::Copied { block, at } => self.holdings.copied(env, block, at),
            JobMessage::Freed(block) => self.holdings.drop_copy(env, block),
            JobMessage::Wave(news) => self.take_wave(env, news),
            JobMessage::Report(report) => self.take_report(from, *report),
            JobMessage::Poke => self.wave.poked_from_below = true,
        }
    }

    /// Does up to `steps` of the work that needs no slot.
    pub fn advance(&mut self, env: &mut Env<'_>, steps: usize) {
        self.conclude_admission(env);
        self.stop_overdue(env);
        self.run_instant(env, steps);
    }

    /// Tells the boards, the origin and the terminals what has changed.
    pub fn converse(&mut self, env: &mut Env<'_>, load: Load) {
        if self.is_live() {
            self.trade(env, load);
            self.pass_waves(env);
            self.serve_watchers(env);
        }
    }

    pub fn next_deadline(&self, env: &Env<'_>, load: Load) -> Option<Time> {
        if self.is_over() || self.admission_is_answered() {
            return Some(env.now);
        }
        if !self.is_live() {
            return None;
        }
        if self.has_instant_work(env) || (load.free_slots > 0 && self.can_start(env)) {
            return Some(env.now);
        }
        let deadlines =
            [self.time_limit(), self.trade_deadline(env), self.wave_deadline(env), self.watch_deadline()];
        deadlines.into_iter().flatten().min()
    }
}
