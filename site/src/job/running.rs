//! Attempts: closures in slots, from fetching their inputs to their outcomes.
//!
//! An attempt that has started outlives its generation as an *orphan*. It leaves a receipt like any other, and the
//! next generation adopts it if it reaches the same closure.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Code, Plan, Rule, RuleId};
use ride_index::Cause;
use ride_monitor::usage::Usage;
use ride_overlay::Time;

use super::echo::Credit;
use super::lending::Finding;
use super::tie::Form;
use super::usage::Ending;
use super::work::{Closure, Course, Work};
use super::{Env, Job};
use crate::disk::Wait;
use crate::message::JobMessage;
use crate::receipt::{Receipt, Subject, Verdict};
use crate::{AttemptId, Block, BlockId, Book, Effect, Fault, Input, Made, Miss, Outcome, Step, Stored, Task};

/// How many failures' folders each node keeps for a job.
const FOLDERS_KEPT_MAX: usize = 3;

/// A `system` closure, or a very short one, takes no longer than writing and sending its receipt does. So their
/// receipts wait for each other.
const RECEIPT_DELAY: Duration = Duration::from_millis(10);
const SHORT_MAX: Duration = Duration::from_millis(1);

pub(super) struct Attempt {
    pub closure: Closure,
    /// `None` if receipts are off.
    subject: Option<Subject>,
    /// The generation that it is part of, until another adopts it.
    generation: u64,
    is_orphan: bool,
    /// The blocks that must be fetched before it starts, and those that it keeps in the store.
    pub missing: BTreeSet<BlockId>,
    pub lent: Vec<BlockId>,
    /// If it has had to wait for any: the bytes that were fetched for it.
    pub fetched: Option<u64>,
    /// As last heard, while it runs.
    pub usage: Usage,
    pub berth: u64,
    state: State,
    /// The generation that noted its start.
    noted: Option<u64>,
    /// When it took its slot, and then when its code started.
    pub since: Time,
    limit: Option<Duration>,
}

enum State {
    Preparing,
    /// The note of its start is on its way to a second node.
    Noting,
    Started,
    /// Its processes are being ended.
    Overdue,
    Interrupted,
    /// It finished while the job was frozen. The state before that says whether it was stopped.
    Finished(Box<(Outcome, Duration, Usage, State)>),
}

impl Attempt {
    pub fn is_orphan(&self) -> bool {
        self.is_orphan
    }

    pub fn has_started(&self) -> bool {
        !matches!(self.state, State::Preparing | State::Noting)
    }

    pub fn is_stopped(&self) -> bool {
        self.has_started() && !matches!(self.state, State::Started)
    }

    /// What a new generation can know it by.
    pub fn adoptable(&self) -> Option<(Subject, u64)> {
        Some((
            self.subject.filter(|_| self.is_orphan && !matches!(self.state, State::Interrupted))?,
            self.generation,
        ))
    }

    fn deadline(&self) -> Option<Time> {
        self.limit
            .filter(|_| matches!(self.state, State::Started))
            .map(|limit| self.since.saturating_add(limit))
    }
}

impl Job {
    pub fn runs(&self, attempt: AttemptId) -> bool {
        self.running.contains_key(&attempt)
    }

    /// Gives the closure a place in a berth, and gives its task if it can start at once.
    pub(super) fn begin_attempt(&mut self, env: &mut Env<'_>, closure: Closure, berth: u64) -> Option<Task> {
        env.core.attempts += 1;
        let (id, code_files) = (AttemptId(env.core.attempts), self.code_files(&closure));
        let code = closure.form(&self.wiring).rule.codes().nth(self.dispatch.held(berth).code);
        let code =
            Vec::from_iter(code.into_iter().flat_map(Code::files).map(|&file| code_files[file].clone()));
        let inputs = self.absences.filled(&closure.action);
        // Nothing waits for a mate's outcome, as for an orphan's.
        let is_orphan = closure.course == Course::Mate;
        let mut attempt = Box::new(Attempt {
            subject: (env.core.config.tuning.receipts && !is_orphan).then(|| self.subject(env, &closure)),
            closure,
            generation: self.id.generation,
            is_orphan,
            missing: BTreeSet::new(),
            lent: Vec::new(),
            fetched: None,
            usage: Usage::default(),
            berth,
            state: State::Preparing,
            noted: None,
            since: env.now,
            limit: None,
        });
        for stored in inputs.iter().flat_map(Input::blocks).chain(&code).filter_map(Block::stored) {
            let is_first = !self.holdings.copies.contains_key(&stored.id);
            if self.obtain(env, stored) {
                env.core.stock.lend(stored);
                attempt.lent.push(stored.id);
                continue;
            }
            let bytes = if is_first { stored.size } else { 0 };
            attempt.fetched = Some(attempt.fetched.unwrap_or(0).saturating_add(bytes));
            if attempt.missing.insert(stored.id) && stored.holder == env.me {
                self.suffer(
                    env,
                    stored,
                    Miss::Spoilt(stored.id, format!("node {} no longer has the block", env.me)),
                );
            }
        }
        if !is_orphan {
            self.tally.of(attempt.closure.rule).running += 1;
        }
        let task = self.start_attempt(env, id, &mut attempt);
        self.running.insert(id, attempt);
        task
    }

    /// Starts the attempts that were held back while the job rested.
    pub fn start_the_waiting(&mut self, env: &mut Env<'_>) {
        self.unstarted().into_iter().for_each(|id| self.start_if_ready(env, id));
    }

    pub fn witnessed(&mut self, env: &mut Env<'_>, id: AttemptId) {
        if let Some(attempt) =
            self.running.get_mut(&id).filter(|attempt| matches!(attempt.state, State::Noting))
        {
            attempt.state = State::Preparing;
            self.start_if_ready(env, id);
        }
    }

    pub(super) fn start_if_ready(&mut self, env: &mut Env<'_>, id: AttemptId) {
        if let Some(mut attempt) = self.running.remove(&id) {
            let task = self.start_attempt(env, id, &mut attempt);
            env.out.extend(task.map(|task| Effect::Start(vec![task])));
            self.running.insert(id, attempt);
        }
    }

    fn start_attempt(&mut self, env: &mut Env<'_>, id: AttemptId, attempt: &mut Attempt) -> Option<Task> {
        let team = self.team_of(id);
        if self.is_resting(env.core)
            || (team.is_none() && self.is_gang(&attempt.closure))
            || !matches!(attempt.state, State::Preparing)
            || !attempt.missing.is_empty()
        {
            return None;
        }
        match attempt.subject.filter(|_| self.admission.guarded && attempt.noted.is_none()) {
            Some(subject) => {
                let started =
                    Verdict::Started { attempt: id.0, alone: attempt.closure.course == Course::Alone };
                self.write_receipt(env, self.receipt(env, subject, Duration::ZERO, started));
                env.core.journal.flush(env.me, &mut env.core.outbox, env.out);
                match self.buddy(env) {
                    Some(buddy) => env.route(self.id, buddy, JobMessage::Witness(env.me, id.0)),
                    None => env.core.chores.sync(
                        Wait::Start(id),
                        Book::Receipts(self.id.job, self.epoch),
                        Vec::new(),
                        env.out,
                    ),
                }
                (attempt.state, attempt.noted) = (State::Noting, Some(self.id.generation));
                None
            }
            None => {
                let try_number = attempt.closure.tries;
                if attempt.closure.course != Course::Mate {
                    self.note_start(env, &mut attempt.closure);
                }
                let closure = &attempt.closure;
                let Form { plan, id: rule, rule: Rule { options, input_locals, .. }, .. } =
                    closure.form(&self.wiring);
                let mut inputs = self.absences.filled(&closure.action);
                inputs.truncate(input_locals.len());
                (attempt.state, attempt.limit, attempt.since) =
                    (State::Started, self.time_limit_for(options.time_for(try_number)), env.now);
                let held = self.dispatch.held(attempt.berth);
                env.core.berths.set_end(&held.reservation, attempt.deadline());
                Some(Task {
                    attempt: id,
                    job: self.id.job,
                    plan: plan.clone(),
                    rule,
                    lineage: closure.tie.as_ref().map_or(0, |tie| tie.lineage),
                    binding: closure.binding.clone(),
                    try_number,
                    code: held.code,
                    berth: held.reservation.berth.clone(),
                    alternative: closure.action.alternative(),
                    inputs,
                    code_files: self.code_files(closure).clone(),
                    keep_folder: (try_number >= options.retries
                        || self.lack_after(env, closure, closure.tries).is_some())
                        && self.tally.failures(options.tolerate) < FOLDERS_KEPT_MAX,
                    is_measured: self.recording.is_on(),
                    is_confined: self.is_confined(),
                    limit: attempt.limit,
                    team,
                })
            }
        }
    }

    pub fn finished(
        &mut self,
        env: &mut Env<'_>,
        id: AttemptId,
        outcome: Outcome,
        ran: Duration,
        usage: Usage,
    ) {
        if let Some(attempt) = self.running.get_mut(&id).filter(|_| self.frozen) {
            let before = mem::replace(&mut attempt.state, State::Interrupted);
            return attempt.state = State::Finished(Box::new((outcome, ran, usage, before)));
        }
        let Some(attempt) = self.running.get(&id) else { return };
        let &Attempt { berth, since, ref state, .. } = &**attempt;
        let is_interrupted = matches!(state, State::Interrupted);
        let elapsed = if ran.is_zero() { env.now - since } else { ran };
        let has_run = !matches!(outcome, Outcome::Returned | Outcome::Spoilt(_));
        let mut span = self.span_of(env.now, attempt, Some(elapsed), usage).filter(|_| has_run);
        span.iter().for_each(|span| self.dispatch.account(berth, Duration::from_micros(span.length())));
        let domain = self.dispatch.held(berth).reservation.domain();
        match outcome {
            Outcome::Made(_) => self.dispatch.measure(berth, elapsed),
            Outcome::Returned => self.dispatch.distrust(berth, env.core.config.tuning.batch),
            Outcome::Failed(_) if !is_interrupted => self.dispatch.shun(berth),
            _ => {}
        }
        if !is_interrupted {
            self.end_duty(env, id, &outcome);
        }
        let Some(attempt) = self.vacate(env, id) else { return };
        let Attempt { mut closure, subject, generation, is_orphan, state, limit, .. } = *attempt;
        let rule = closure.rule;
        let mut published = None;
        if !matches!(outcome, Outcome::Made(_)) {
            self.record(
                env,
                &mut closure,
                span.take(),
                if is_interrupted { Ending::Stopped } else { Ending::Failed },
            );
        }
        let verdict = match (outcome, state) {
            (Outcome::Made(made), _) => {
                let taken = self.take_results(env, &closure, subject, made, elapsed);
                self.record(
                    env,
                    &mut closure,
                    span,
                    if taken.is_ok() { Ending::Done } else { Ending::Failed },
                );
                taken.map(|(made, plan)| {
                    published = plan;
                    let stored = made.iter().flat_map(Made::blocks).filter_map(Block::stored);
                    stored.for_each(|stored| env.core.stock.set_domain(stored.id, domain));
                    made
                })
            }
            (Outcome::Spoilt(block), _) => {
                return self.read_spoilt(env, (!is_orphan).then_some(closure), block);
            }
            (Outcome::Returned, _) | (_, State::Interrupted) => {
                return self.put_back(env, (!is_orphan).then_some(closure));
            }
            (Outcome::Fatal(_), _) if is_orphan => return,
            (Outcome::Fatal(fault), _) => return self.fail(env, closure, fault, Cause::Broken),
            (Outcome::NoRoom(_), _) if env.core.stock.empty_cache() => {
                env.branch("the cache makes room");
                return self.put_back(env, (!is_orphan).then_some(closure));
            }
            (Outcome::Failed(mut fault) | Outcome::NoRoom(mut fault), state) => {
                if let (Some(limit), State::Overdue) = (limit, state) {
                    fault.cause =
                        format!("it passed its time limit of {}", humantime::format_duration(limit));
                }
                Err(fault)
            }
        };
        let volunteer = match self.judge(env, &mut closure, verdict.as_deref().ok(), elapsed) {
            Finding::Counts(volunteer) => volunteer,
            Finding::Repeat => {
                let stored = verdict.iter().flatten().flat_map(Made::blocks).filter_map(Block::stored);
                stored.for_each(|stored| env.core.stock.discard(stored.id));
                return self.repeat_later(env, closure);
            }
        };
        let lack = verdict.is_err().then(|| self.lack_after(env, &closure, closure.tries)).flatten();
        let failed = |mut fault: Fault| {
            fault
                .cause
                .extend(lack.iter().flat_map(|lack| ["; no node fits its next try, which needs ", lack]));
            Verdict::Failed(Box::new(fault), closure.tries)
        };
        let verdict = verdict.map_or_else(failed, Verdict::Made);
        let Rule { options, code, .. } = closure.form(&self.wiring).rule;
        let is_last =
            matches!(verdict, Verdict::Made(_)) || closure.tries > options.retries || lack.is_some();
        if let Some(subject) = subject.filter(|_| is_last) {
            let node = volunteer.unwrap_or(env.me);
            let receipt =
                Receipt { generation, node, ..self.receipt(env, subject, elapsed, verdict.clone()) };
            self.recalls.unadopted.extend(is_orphan.then(|| (wherever_written(subject), receipt.clone())));
            let is_slight = |made: &[Made]| {
                elapsed < SHORT_MAX
                    && made.iter().flat_map(Made::blocks).all(|block| block.stored().is_none())
            };
            let can_wait =
                code.executor().is_none() || matches!(&verdict, Verdict::Made(made) if is_slight(made));
            self.write_receipt_within(
                env,
                receipt,
                if can_wait && !is_orphan { RECEIPT_DELAY } else { Duration::ZERO },
            );
        }
        if is_orphan {
            return;
        }
        let mean = self.queue.run_times.entry(rule).or_insert(elapsed);
        *mean = (*mean * 3 + elapsed) / 4;
        match verdict {
            Verdict::Made(made) if closure.remake.is_some() => self.end_remake(env, closure, Some(made)),
            Verdict::Made(made) => {
                env.note(self.id, || Step::finished(&closure, &made));
                let credit = Credit { recalled: volunteer.map(|node| (node, false)), ..Credit::ran(elapsed) };
                self.succeed_with(env, closure, made, published, credit)
            }
            Verdict::Failed(fault, _) if is_last => self.give_up(env, closure, *fault),
            Verdict::Failed(fault, _) => self.try_again(env, closure, *fault),
            _ => {}
        }
    }

    /// Acts on the outcomes that came while the job was frozen.
    pub(super) fn take_outcomes(&mut self, env: &mut Env<'_>) {
        for id in Vec::from_iter(self.running.keys().copied()) {
            let Some(attempt) = self.running.get_mut(&id) else { continue };
            match mem::replace(&mut attempt.state, State::Interrupted) {
                State::Finished(finished) => {
                    let (outcome, ran, usage, state) = *finished;
                    attempt.state = state;
                    self.finished(env, id, outcome, ran, usage);
                }
                state => attempt.state = state,
            }
        }
    }

    /// Gives a closure of this generation the attempt that an earlier one started here, or what came of it.
    pub(super) fn adopt(&mut self, env: &mut Env<'_>, closure: Closure) {
        let subject = wherever_written(self.subject(env, &closure));
        let is_it = |attempt: &&mut Box<Attempt>| {
            attempt.adoptable().is_some_and(|(other, _)| wherever_written(other) == subject)
        };
        if let Some(attempt) = self.running.values_mut().find(is_it) {
            env.branch("a running closure is adopted");
            env.note(self.id, || Step::recalled(&closure));
            self.tally.of(closure.rule).running += 1;
            attempt.closure =
                Closure { tries: attempt.closure.tries, trail: attempt.closure.trail, ..closure };
            (attempt.is_orphan, attempt.generation) = (false, self.id.generation);
        } else if let Some(receipt) = self.recalls.unadopted.remove(&subject) {
            self.replay(env, closure, receipt, true, Default::default());
        } else if let Some(closure) = self.adopt_loan(env, subject, closure) {
            match closure.course {
                Course::Alone => self.place(env, Work::Closure(closure)),
                _ => self.enqueue(env, Work::Closure(closure)),
            }
        }
    }

    /// At the end of a generation.
    pub(super) fn orphan_attempts(&mut self, env: &mut Env<'_>) {
        self.unstarted().into_iter().for_each(|id| _ = self.vacate(env, id));
        self.running
            .values_mut()
            .for_each(|attempt| (attempt.is_orphan, attempt.closure.hearing) = (true, None));
        self.orphan_loans(env);
        self.take_outcomes(env);
    }

    /// Stops every attempt, at no cost of a try. In a live generation they go back to the queue, for others to take.
    pub fn interrupt(&mut self, env: &mut Env<'_>) {
        for id in self.unstarted() {
            let closure = self.vacate(env, id).map(|attempt| attempt.closure);
            closure.into_iter().for_each(|closure| self.enqueue(env, Work::Closure(closure)));
        }
        self.stop_where(env, |_| true, || State::Interrupted);
        self.recall_loans(env);
    }

    /// No closure of a complete rule will come to adopt them.
    pub(super) fn stop_orphans(&mut self, env: &mut Env<'_>, rule: RuleId) {
        self.recall_orphans(env, rule);
        self.stop_where(
            env,
            |attempt| attempt.is_orphan && attempt.closure.rule == rule,
            || State::Interrupted,
        );
    }

    pub(super) fn time_limit(&self) -> Option<Time> {
        self.running.values().filter_map(|attempt| attempt.deadline()).min()
    }

    pub(super) fn stop_overdue(&mut self, env: &mut Env<'_>) {
        let now = env.now;
        self.stop_where(
            env,
            |attempt| attempt.deadline().is_some_and(|deadline| deadline <= now),
            || State::Overdue,
        );
    }

    pub(super) fn vacate(&mut self, env: &mut Env<'_>, id: AttemptId) -> Option<Box<Attempt>> {
        let mut attempt = self.running.remove(&id)?;
        if !attempt.is_orphan {
            self.tally.of(attempt.closure.rule).running -= 1;
        }
        self.leave_berth(env, attempt.berth);
        attempt.lent.drain(..).for_each(|block| env.core.stock.give_back(block));
        if let Some((subject, generation)) = attempt.subject.zip(attempt.noted) {
            let stopped = self.receipt(env, subject, Duration::ZERO, Verdict::Stopped { attempt: id.0 });
            self.write_receipt(env, Receipt { generation, ..stopped });
        }
        Some(attempt)
    }

    pub(super) fn code_files<'a>(&'a self, closure: &'a Closure) -> &'a Arc<[Block]> {
        closure.setting().map_or(&self.admission.code_files, |setting| &setting.code_files)
    }

    /// Checks that these are the results that the closure names, and compiles what it published.
    pub(super) fn check_results(&self, closure: &Closure, made: &[Made]) -> Result<Option<Plan>, Fault> {
        let results = &closure.form(&self.wiring).rule.results;
        let (own, rest) = made.split_at(results.len().min(made.len()));
        let publishes = matches!(rest, [Made::Published(_), ..]);
        let fits = own.len() == results.len()
            && matches!(&rest[usize::from(publishes)..], [] | [Made::Labels(_)])
            && results.iter().zip(own).all(|(result, made)| match made {
                Made::One(_) => !result.template.is_many(),
                Made::Many(_) => result.template.is_many(),
                Made::Unwritten => result.optional || publishes,
                Made::Published(_) | Made::Labels(_) => false,
            });
        match rest {
            _ if !fits => Err(Fault::new("its executor gave other results than the closure names")),
            [Made::Published(text), ..] => self.read_publication(closure, own, text).map(Some),
            _ => Ok(None),
        }
    }

    /// Enters the stored blocks in the stock.
    fn take_results(
        &mut self,
        env: &mut Env<'_>,
        closure: &Closure,
        subject: Option<Subject>,
        mut made: Vec<Made>,
        elapsed: Duration,
    ) -> Result<(Vec<Made>, Option<Plan>), Fault> {
        let worth = Credit::ran(elapsed).worth(env, &made);
        for block in made.iter_mut().flat_map(Made::blocks_mut) {
            if let Block::Stored(stored) = block {
                *stored =
                    Arc::new(Stored { lineage: subject.map_or(0, |s| s.lineage()), ..(**stored).clone() });
                env.core.stock.add(stored, self.id.job, worth);
            }
        }
        let published = self.check_results(closure, &made).inspect_err(|_| {
            let stored = made.iter().flat_map(Made::blocks).filter_map(Block::stored);
            stored.for_each(|stored| env.core.stock.discard(stored.id));
        })?;
        Ok((made, published))
    }

    /// Queues a closure whose attempt came to nothing through no fault of its own.
    pub(super) fn put_back(&mut self, env: &mut Env<'_>, closure: Option<Closure>) {
        if let Some(closure) = closure {
            self.enqueue(env, Work::Closure(Closure { tries: closure.tries.saturating_sub(1), ..closure }));
        }
    }

    fn unstarted(&self) -> Vec<AttemptId> {
        self.running.iter().filter(|(_, attempt)| !attempt.has_started()).map(|(&id, _)| id).collect()
    }

    fn stop_where(&mut self, env: &mut Env<'_>, wanted: impl Fn(&Attempt) -> bool, state: fn() -> State) {
        for (&id, attempt) in &mut self.running {
            if matches!(attempt.state, State::Started) && wanted(attempt) {
                attempt.state = state();
                env.out.push(Effect::Stop(id));
            }
        }
    }
}

/// A published closure may be one with a closure of the program. Their subjects differ only in `code`, which the key covers.
pub(super) fn wherever_written(subject: Subject) -> Subject {
    Subject { code: 0, ..subject }
}
