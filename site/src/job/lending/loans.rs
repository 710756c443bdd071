//! Loans: closures that volunteers run, from fetching their inputs to their answers.
//!
//! A loan that is late gives its closure back to the queue and goes on as a *shadow*. Its result counts if it comes
//! while the closure is still at this site. Like an attempt, a loan also outlives its generation, and may be adopted.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::{CodeFile, Plan, RuleId};
use ride_overlay::{NodeId, Time};
use ride_trust::{Deed, Host, Need, Record};

use super::super::queue::Lane;
use super::super::running::wherever_written;
use super::super::tie::Form;
use super::super::work::{Closure, Course, Work};
use super::super::{Env, Job};
use super::{Hearing, Soft, bare, need_of};
use crate::lending::{Ending, LineId, Loan, LoanId};
use crate::receipt::Subject;
use crate::{Block, BlockId, Bytes, Effect, Made, Miss, Note, PlantedBug, Stored};

/// When a loan is late: after so many times its rule's mean and this much more, or without a mean after the last.
/// Each shadow of its closure doubles that.
const LATE_NEAR_THE_END: (u32, Duration, Duration) = (2, Duration::from_secs(1), Duration::from_secs(10));
const LATE: (u32, Duration, Duration) = (10, Duration::from_secs(60), Duration::from_secs(3600));
/// When it is lost, unless it has a `time`. Each loss of its closure doubles that.
const LOST: (u32, Duration, Duration) = (100, Duration::from_secs(600), Duration::from_secs(4 * 3600));
/// The same by its `time`, and for a shadow by how long its closure took elsewhere.
const LOST_PAST_LIMIT: (u32, Duration) = (2, Duration::from_secs(60));
const LOST_WHEN_OUTRUN: (u32, Duration) = (4, Duration::from_secs(10));
const DOUBLINGS_MAX: u32 = 10;
/// What a host's connection is taken to carry at least.
const BYTES_PER_SECOND_MIN: u64 = 100_000;

pub(super) struct Lent {
    pub host: Host,
    line: LineId,
    pub loan: Arc<Loan>,
    row: RuleId,
    demand: u64,
    /// `None` for a shadow or an orphan.
    pub closure: Option<Closure>,
    /// `None` if receipts are off, or its result is no longer wanted.
    pub subject: Option<Subject>,
    generation: u64,
    is_orphan: bool,
    is_moot: bool,
    /// Whether it counts among [`Soft::novices`].
    is_novice: bool,
    /// The blocks that must be fetched before it is sent, and those that it keeps in the store.
    missing: BTreeSet<BlockId>,
    held: Vec<BlockId>,
    /// When it was made, and then when it was sent.
    pub since: Time,
    /// How long after that it is lost.
    patience: Duration,
    /// With how long it took.
    pub delivery: Option<(Delivery, Duration)>,
}

/// A host's answer, with how the host stood as it gave that.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub ending: Ending,
    pub log: Bytes,
    pub record: Record,
    /// Whether it has no other loan.
    pub is_idle: bool,
}

impl Delivery {
    pub fn of_nothing() -> Self {
        Self { ending: Ending::Returned, log: [][..].into(), record: Record::default(), is_idle: true }
    }
}

impl Job {
    pub(super) fn begin_loan(&mut self, env: &mut Env<'_>, line: LineId, lane: Lane, closure: Closure) {
        let (id, party) = (env.core.crowd.new_loan(), (self.id.job, lane));
        let borrower = env.core.crowd.borrowers.get_mut(&line).expect("a taker is a borrower");
        let (code, order) = borrower.free_way(bare(lane.demand), party).expect("a taker has room").clone();
        let (berth, host) = (borrower.reserve(env.now, id, party, &order), borrower.host);
        let is_novice =
            need_of(lane.demand) == Need::Anyone && !borrower.record.is_some_and(|it| it.is_vouched());

        let plan = self.plan_for_volunteers(&closure, code);
        let (rule, mut inputs) = (&plan.rules[0], self.absences.filled(&closure.action));
        inputs.truncate(rule.input_locals.len());
        let is_named = |file: &CodeFile| !file.name.is_empty() || env.has_bug(PlantedBug::LendAllCodeFiles);
        let code_files = self.code_files(&closure).iter().zip(&plan.code_files);
        let loan = Arc::new(Loan {
            id,
            job: self.id.job,
            binding: closure.binding.clone(),
            try_number: closure.tries,
            code,
            cores: berth.cores,
            memory: berth.memory,
            devices: berth.devices.clone(),
            time: self.time_limit_for(rule.options.time_for(closure.tries)),
            alternative: closure.action.alternative(),
            inputs,
            code_files: code_files
                .map(|(it, file)| if is_named(file) { it.clone() } else { Block::inline(&[]) })
                .collect(),
            plan,
        });
        let (mut missing, mut held) = (BTreeSet::new(), Vec::new());
        for stored in loan.stored() {
            if self.obtain(env, stored) {
                env.core.stock.lend(stored);
                held.push(stored.id);
            } else if missing.insert(stored.id) && stored.holder == env.me {
                self.suffer(
                    env,
                    stored,
                    Miss::Spoilt(stored.id, format!("node {} no longer has the block", env.me)),
                );
            }
        }
        if env.core.config.notes {
            let ((rule, lineage), binding) = (closure.noted(), closure.binding.clone());
            env.out.push(Effect::Note(Note::Lent { job: self.id.job, loan: id, rule, lineage, binding }));
        }
        let losses = closure.hearing.as_ref().map_or(0, |hearing| hearing.evidence.losses());
        let patience = match loan.time {
            Some(time) => time.saturating_mul(LOST_PAST_LIMIT.0).saturating_add(LOST_PAST_LIMIT.1),
            None => self.allowance(closure.rule, LOST, losses),
        };
        self.tally.of(closure.rule).running += 1;
        self.lending.soft.novices += u32::from(is_novice);
        self.lending.soft.unsent.insert(id);
        self.lending.soft.market.note_loan(lane.demand);
        let lent = Lent {
            host,
            line,
            row: closure.rule,
            demand: lane.demand,
            subject: env.core.config.tuning.receipts.then(|| self.subject(env, &closure)),
            closure: Some(closure),
            generation: self.id.generation,
            is_orphan: false,
            is_moot: false,
            is_novice,
            missing,
            held,
            since: env.now,
            patience: patience.saturating_add(transfer_time(&loan)),
            delivery: None,
            loan,
        };
        self.lending.loans.insert(id, lent);
    }

    /// Sends those whose blocks are all here.
    pub(super) fn send_loans(&mut self, env: &mut Env<'_>) {
        let loans = &mut self.lending.loans;
        self.lending.soft.unsent.retain(|id| {
            let Some(lent) = loans.get_mut(id).filter(|lent| lent.missing.is_empty()) else { return true };
            lent.since = env.now;
            env.core
                .crowd
                .borrowers
                .entry(lent.line)
                .and_modify(|borrower| borrower.send(env.now, &lent.loan, env.out));
            false
        });
    }

    /// Those that wait for a block.
    pub(in crate::job) fn loans_lacking(&self, block: BlockId) -> Vec<LoanId> {
        let lacks = |id: &LoanId| self.lending.loans[id].missing.contains(&block);
        self.lending.soft.unsent.iter().copied().filter(lacks).collect()
    }

    pub(in crate::job) fn supply_loan(&mut self, env: &mut Env<'_>, id: LoanId, stored: &Arc<Stored>) {
        env.core.crowd.stir();
        env.core.stock.lend(stored);
        self.lending.loans.entry(id).and_modify(|lent| {
            lent.missing.remove(&stored.id);
            lent.held.push(stored.id);
        });
    }

    pub fn awaits(&self, id: LoanId) -> bool {
        self.lending.loans.get(&id).is_some_and(|lent| lent.delivery.is_none())
    }

    /// Keeps the answer to a loan that it [awaits](Self::awaits), until it is not frozen.
    pub fn take_delivery(&mut self, env: &mut Env<'_>, id: LoanId, mut delivery: Delivery) {
        let Some(lent) = self.lending.loans.get_mut(&id) else { return };
        if let Ending::Made(made) = &mut delivery.ending {
            for block in made.iter_mut().flat_map(Made::blocks_mut) {
                if let Block::Stored(stored) = block {
                    Arc::make_mut(stored).lineage = lent.subject.map_or(0, |subject| subject.lineage());
                    env.core.stock.lend(stored);
                    lent.held.push(stored.id);
                }
            }
        }
        let (has_result, took) = (matches!(delivery.ending, Ending::Made(_)), env.now - lent.since);
        lent.delivery = Some((delivery, took));
        self.lending.soft.unsent.remove(&id);
        if has_result && !lent.is_orphan {
            let mean = self.queue.run_times.entry(lent.row).or_insert(took);
            *mean = (*mean * 3 + took) / 4;
        }
        match lent.closure {
            Some(_) => self.lending.soft.answered.push_back(id),
            None if !has_result || lent.is_moot => _ = self.end_loan(env, id),
            None if lent.is_orphan => {}
            None => _ = self.lending.soft.outrun.insert(id),
        }
    }

    pub(in crate::job) fn hear_answers(&mut self, env: &mut Env<'_>) {
        while let Some(id) = self.lending.soft.answered.pop_front_if(|_| !self.frozen) {
            self.detach(id).into_iter().for_each(|closure| self.hear_host(env, id, closure));
        }
        while let Some((_, closure)) =
            self.lending.soft.repeats.pop_front_if(|(at, _)| *at <= env.now && !self.frozen)
        {
            self.repeat(env, closure);
        }
    }

    /// Brings the shadows that have results together with their closures, if those are here.
    pub(super) fn hear_shadows(&mut self, env: &mut Env<'_>) {
        let (me, outrun) = (env.me, self.lending.soft.outrun.clone());
        let shadow = |hearing: Option<&Hearing>| {
            hearing?
                .shadows
                .iter()
                .find(|(lender, id)| *lender == me && outrun.contains(id))
                .map(|(_, id)| *id)
        };
        if outrun.is_empty() {
            return;
        }
        let doubles = self.lending.loans.iter().filter(|(_, lent)| lent.delivery.is_none());
        let doubles =
            doubles.filter_map(|(id, lent)| Some((*id, shadow(lent.closure.as_ref()?.hearing.as_deref())?)));
        for (double, id) in Vec::from_iter(doubles) {
            self.overshadow(env, double).into_iter().for_each(|closure| self.hear_host(env, id, closure));
        }
        for (queued, _) in self.take_queued(|_, work| shadow(work.hearing()).is_some()) {
            if let (Some(id), Work::Closure(closure)) = (shadow(queued.hearing()), queued) {
                self.hear_host(env, id, closure);
            }
        }
    }

    /// Gives up the loans that are lost, and has the closures of the late ones run elsewhere too.
    pub(super) fn review_loans(&mut self, env: &mut Env<'_>) {
        let (is_near_the_end, mut lost, mut late) = (!self.has_fresh_work(), Vec::new(), Vec::new());
        let out = self.lending.loans.iter().filter(|(_, lent)| lent.delivery.is_none());
        for (&id, lent) in out.filter(|(id, _)| !self.lending.soft.unsent.contains(id)) {
            let age = env.now - lent.since;
            if age >= lent.patience {
                lost.push((id, lent.host));
            } else if let Some(closure) = &lent.closure {
                let shadows = closure.hearing.as_ref().map_or(0, |hearing| hearing.shadows.len() as u32);
                let is_past = |terms| {
                    let allowance = self.allowance(lent.row, terms, shadows);
                    age >= allowance && age - allowance >= transfer_time(&lent.loan)
                };
                let has_rival = || {
                    self.lending.soft.able.1.get(&bare(lent.demand)) == Some(&true)
                        || self.lending.soft.market.has_other(
                            lent.demand,
                            closure.hearing.as_deref(),
                            lent.host,
                        )
                };
                late.extend(
                    (is_past(LATE) || is_near_the_end && is_past(LATE_NEAR_THE_END) && has_rival())
                        .then_some(id),
                );
            }
        }
        for (id, host) in lost {
            env.branch("a loan is kept for too long");
            env.core.crowd.note(env.now, host, Deed::Lost);
            if let Some(mut closure) = self.end_loan(env, id) {
                closure.hearing.get_or_insert_default().evidence.note_loss();
                self.send_on(env, Work::Closure(closure));
            }
        }
        for id in late {
            env.branch("a straggler is duplicated");
            self.overshadow(env, id)
                .into_iter()
                .for_each(|closure| self.enqueue(env, Work::Closure(closure)));
        }
    }

    /// A host that is only a little slower than the one that overtook it may finish, and loses nothing.
    pub(super) fn take_moot(&mut self, env: &mut Env<'_>, id: LoanId, took: Option<Duration>) {
        match (self.lending.loans.get_mut(&id), took) {
            (Some(lent @ Lent { delivery: None, .. }), Some(took)) => {
                let patience = took * LOST_WHEN_OUTRUN.0 + LOST_WHEN_OUTRUN.1 + transfer_time(&lent.loan);
                (lent.is_moot, lent.subject, lent.patience) = (true, None, lent.patience.min(patience));
            }
            _ => _ = self.end_loan(env, id),
        }
    }

    /// The hosts here that still run a closure.
    pub(super) fn shadow_hosts(&self, me: NodeId, hearing: &Hearing) -> impl Iterator<Item = Host> {
        let own = hearing.shadows.iter().filter(move |(lender, _)| *lender == me);
        own.filter_map(|(_, id)| self.lending.loans.get(id)).map(|lent| lent.host)
    }

    /// At the end of a generation.
    pub(in crate::job) fn orphan_loans(&mut self, env: &mut Env<'_>) {
        let unsent = mem::take(&mut self.lending.soft.unsent);
        for lent in self.lending.loans.values_mut() {
            (lent.closure, lent.is_orphan, lent.is_novice) = (None, true, false);
        }
        self.lending.soft = Soft::default();
        let is_void = |lent: &Lent| {
            let is_fruitless =
                lent.delivery.as_ref().is_some_and(|(it, _)| !matches!(it.ending, Ending::Made(_)));
            is_fruitless || lent.subject.is_none() || unsent.contains(&lent.loan.id)
        };
        self.end_loans(env, is_void);
    }

    /// What a new generation can know them by.
    pub(in crate::job) fn adoptable_loans(&self) -> impl Iterator<Item = (Subject, u64)> {
        let orphans = self.lending.loans.values().filter(|lent| lent.is_orphan);
        orphans.filter_map(|lent| Some((lent.subject?, lent.generation)))
    }

    /// Gives the closure back, unless an earlier generation has a loan of it out.
    pub(in crate::job) fn adopt_loan(
        &mut self,
        env: &mut Env<'_>,
        subject: Subject,
        closure: Closure,
    ) -> Option<Closure> {
        let is_it = |lent: &&Lent| lent.is_orphan && lent.subject.map(wherever_written) == Some(subject);
        let Some(id) = self.lending.loans.values().find(is_it).map(|lent| lent.loan.id) else {
            return Some(closure);
        };
        // A member was lost while it ran the closure too. As long as the loan is out, no such loss would count.
        if closure.course == Course::Alone {
            self.end_loan(env, id);
            return Some(closure);
        }
        // Unless this generation knows the demand, it finds nobody else to run the closure if the loan is late.
        let work = Work::Closure(closure);
        self.demand_of(env, &work);
        let (Work::Closure(closure), Some(lent)) = (work, self.lending.loans.get_mut(&id)) else {
            return None;
        };
        env.branch("a loan is adopted");
        self.tally.of(closure.rule).running += 1;
        self.lending.soft.answered.extend(lent.delivery.as_ref().map(|_| lent.loan.id));
        (lent.row, lent.is_orphan, lent.generation) = (closure.rule, false, self.id.generation);
        lent.closure = Some(closure);
        None
    }

    /// Recalls them all. In a live generation their closures go back to the queue.
    pub(in crate::job) fn recall_loans(&mut self, env: &mut Env<'_>) {
        let repeats = Vec::from_iter(self.lending.soft.repeats.drain(..).map(|(_, closure)| closure));
        repeats.iter().for_each(|closure| self.tally.of(closure.rule).running -= 1);
        for closure in self.end_loans(env, |_| true).into_iter().chain(repeats) {
            self.enqueue(env, Work::Closure(closure));
        }
    }

    /// No closure of a complete rule will come for them.
    pub(in crate::job) fn recall_orphans(&mut self, env: &mut Env<'_>, row: RuleId) {
        self.end_loans(env, |lent| lent.row == row && lent.closure.is_none() && !lent.is_moot);
    }

    /// Recalls a loan if it is out, lets go of its blocks, and gives its closure.
    pub(in crate::job) fn end_loan(&mut self, env: &mut Env<'_>, id: LoanId) -> Option<Closure> {
        let (closure, lent) = (self.detach(id), self.lending.loans.remove(&id)?);
        self.lending.soft.unsent.remove(&id);
        self.lending.soft.outrun.remove(&id);
        if lent.delivery.is_none() {
            env.core
                .crowd
                .borrowers
                .entry(lent.line)
                .and_modify(|borrower| borrower.recall(env.now, id, env.out));
        }
        lent.held.into_iter().for_each(|block| env.core.stock.give_back(block));
        closure
    }

    fn end_loans(&mut self, env: &mut Env<'_>, wanted: impl Fn(&Lent) -> bool) -> Vec<Closure> {
        let ids =
            Vec::from_iter(self.lending.loans.iter().filter(|(_, lent)| wanted(lent)).map(|(id, _)| *id));
        ids.into_iter().filter_map(|id| self.end_loan(env, id)).collect()
    }

    fn detach(&mut self, id: LoanId) -> Option<Closure> {
        let lent = self.lending.loans.get_mut(&id)?;
        self.lending.soft.novices -= u32::from(mem::take(&mut lent.is_novice));
        lent.closure.take().inspect(|closure| self.tally.of(closure.rule).running -= 1)
    }

    /// Gives a loan's closure, and leaves a shadow if it has been sent.
    fn overshadow(&mut self, env: &mut Env<'_>, id: LoanId) -> Option<Closure> {
        if self.lending.soft.unsent.contains(&id) {
            return self.end_loan(env, id);
        }
        let mut closure = self.detach(id)?;
        closure.hearing.get_or_insert_default().shadows.push((env.me, id));
        Some(closure)
    }

    fn allowance(
        &self,
        row: RuleId,
        (factor, more, blind): (u32, Duration, Duration),
        doublings: u32,
    ) -> Duration {
        let once = self.queue.run_times.get(&row).map_or(blind, |mean| mean.saturating_mul(factor) + more);
        once.saturating_mul(1 << doublings.min(DOUBLINGS_MAX))
    }

    fn plan_for_volunteers(&mut self, closure: &Closure, code: usize) -> Arc<Plan> {
        let cut = || Arc::new(cut(closure.form(&self.wiring), code));
        match closure.recipe() {
            Some(_) => cut(),
            None => self.lending.plans.entry((closure.rule, code)).or_insert_with(cut).clone(),
        }
    }
}

/// No more of a plan than it takes to run one of a rule's codes. The files that it does not name are left blank.
fn cut(Form { plan: whole, id, .. }: Form<'_>, code: usize) -> Plan {
    let mut plan = whole.extract(id).0;
    let rule = &mut plan.rules[0];
    (rule.binders, rule.filter, rule.options.label) = (Vec::new(), None, None);
    let is_seen = |name: &String| rule.params.iter().any(|(seen, _)| seen == name);
    plan.params = whole.params.iter().filter(|param| is_seen(&param.name)).cloned().collect();
    let named = rule.codes().nth(code).map_or(&[][..], |code| code.files());
    for (_, file) in plan.code_files.iter_mut().enumerate().filter(|(position, _)| !named.contains(position))
    {
        (file.name, file.path) = Default::default();
    }
    plan
}

fn transfer_time(loan: &Loan) -> Duration {
    let bytes = loan.stored().map(|stored| stored.size).fold(0, u64::saturating_add);
    Duration::from_secs(bytes / BYTES_PER_SECOND_MIN)
}
