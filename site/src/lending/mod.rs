//! A site as a *lender*: its crowd of volunteers, their coming and going, and their turn at the jobs' work.
//!
//! A volunteer holds nothing that a job needs, so its loss costs only its loans. Whatever it says may be false. What a
//! job does with its loans is in `job/lending`, and the other end of a line is [`volunteer`](crate::volunteer).

mod borrower;
mod listing;
mod reports;
mod talk;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use ride_closure::Value;
use ride_overlay::{Member, NodeId, Time, View};
use ride_trust::{Deed, Deeds, Host, Record, Testimony, Word};
use serde::{Deserialize, Serialize};

pub(crate) use self::borrower::Borrower;
pub use self::listing::{HostStatus, Presence, VolunteerList, VolunteerRequest};
use self::reports::{Filing, Records, Reports};
pub(crate) use self::talk::{BEAT, SILENCE_MAX};
pub use self::talk::{Ending, FromVolunteer, Hello, Lender, LineEvent, LineId, Loan, LoanId, ToVolunteer};
use crate::job::Delivery;
use crate::ledger::Docket;
use crate::message::Tag;
use crate::{Effect, JobId, Site};

/// Each lender tells all of a job's sites which hosts it has, so there are no more than these.
const LENDERS_MAX: usize = 64;
const LENDERS_NAMED_MAX: usize = 8;
/// A lender sends further ones on.
pub const BORROWERS_MAX: usize = 4096;
const TICK: Duration = Duration::from_millis(500);
/// A lender without a majority sends its borrowers on after this long.
const STRANDED_MAX: Duration = Duration::from_secs(30);
/// A pass looks at every borrower and at the work that none takes. Past a few of those, the next waits this long for each.
const PAUSE_PER_STEP: Duration = Duration::from_micros(100);
const FREE_STEPS: usize = 64;

#[derive(Default)]
pub(crate) struct Crowd {
    pub borrowers: BTreeMap<LineId, Borrower>,
    lines: BTreeMap<Host, LineId>,
    reports: Reports,
    /// At the leader: the reports that it is to answer once they are in the ledger.
    filings: BTreeMap<NodeId, Filing>,
    loans: u64,
    /// The version of the view that the borrowers' places follow.
    placed: u64,
    next_tick: Time,
    pub next_pass: Time,
    /// Whether something has happened since the last pass.
    is_stirred: bool,
    had_lease_at: Time,
    /// After this site has itself been silent, its borrowers are right to hang up until then.
    at_fault_until: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum CrowdMessage {
    /// To the leader, and its answer.
    Filing(Filing),
    Records(Records),
    /// To a host's lender: its word is no longer in doubt in this generation, and may have earned it something.
    Verdict(Option<Tag>, Testimony, Option<Deed>),
}

impl Crowd {
    pub fn new_loan(&mut self) -> LoanId {
        self.loans += 1;
        LoanId(self.loans)
    }

    /// Whether the records here tell of every revocation and discredit that this site has heard of.
    pub fn is_current(&self, docket: &Docket) -> bool {
        self.reports.is_current(docket)
    }

    /// Asks for another pass.
    pub fn stir(&mut self) {
        self.is_stirred = true;
    }

    pub fn has_loans(&self) -> bool {
        self.borrowers.values().any(Borrower::owes)
    }

    pub fn note(&mut self, now: Time, host: Host, deed: Deed) {
        let record = self.borrower(host).and_then(|borrower| borrower.record.as_mut());
        let can_wait = record.is_some_and(|record| {
            record.add(Deeds::of(deed));
            matches!(deed, Deed::Agreed | Deed::Vouched | Deed::Unchecked) && !record.has_just_earned_trust()
        });
        self.reports.add(now, host, deed, can_wait);
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let tick = (!self.borrowers.is_empty()).then_some(self.next_tick);
        let pass = self.is_stirred.then_some(self.next_pass.max(now));
        [tick, pass, self.reports.next_deadline()].into_iter().flatten().min()
    }

    fn borrower(&mut self, host: Host) -> Option<&mut Borrower> {
        self.borrowers.get_mut(self.lines.get(&host)?)
    }
}

impl Site {
    pub(crate) fn take_line_event(
        &mut self,
        now: Time,
        line: LineId,
        event: LineEvent,
        out: &mut Vec<Effect>,
    ) {
        self.core.crowd.is_stirred |=
            matches!(event, LineEvent::Said(FromVolunteer::Done { .. } | FromVolunteer::Duty(_)));
        let mut borrower = self.core.crowd.borrowers.get_mut(&line);
        borrower.iter_mut().for_each(|borrower| borrower.heard_at = now);
        match (event, borrower) {
            (LineEvent::Opened(host, hello), _) => self.receive_borrower(now, line, host, *hello, out),
            (LineEvent::Said(FromVolunteer::Done { loan, ending, log }), borrower) => {
                let answered = borrower.and_then(|borrower| {
                    Some((
                        borrower.take_answer(now, loan, &ending, out)?,
                        borrower.record?,
                        borrower.loans() == 0,
                    ))
                });
                let (job, record, is_idle) = answered.unwrap_or((JobId(0), Record::default(), true));
                self.deliver_loan(now, job, loan, Delivery { ending, log, record, is_idle }, out)
            }
            (LineEvent::Said(FromVolunteer::Duty(is_on_duty)), Some(borrower)) => {
                borrower.is_on_duty = is_on_duty
            }
            (LineEvent::Said(FromVolunteer::Bye), _) => self.part_with(now, line, false, out),
            (LineEvent::Spoilt(block), _) => self.core.stock.discard(block),
            (LineEvent::Closed, _) => self.part_with(now, line, true, out),
            _ => {}
        }
    }

    pub(crate) fn take_crowd_message(&mut self, now: Time, message: CrowdMessage, out: &mut Vec<Effect>) {
        self.core.crowd.is_stirred = true;
        match message {
            CrowdMessage::Filing(filing) => self.take_filing(filing),
            CrowdMessage::Records(records) => self.take_records(now, records, out),
            CrowdMessage::Verdict(tag, testimony, deed) => {
                let crowd = &mut self.core.crowd;
                match (deed, &testimony.word) {
                    (Some(deed), _) => crowd.note(now, testimony.host, deed),
                    (None, Word::Failed(_)) => {
                        crowd.borrower(testimony.host).into_iter().for_each(|it| it.excuse(now))
                    }
                    (None, _) => {}
                }
                let job = tag.and_then(|tag| self.jobs.get_mut(&tag.job).filter(|job| job.tag() == tag));
                job.into_iter().for_each(|job| job.end_doubt(&testimony));
            }
        }
    }

    /// A *pass*: lets each job that takes volunteers lend what it can. The one with the fewest loans goes first.
    pub(crate) fn lend(&mut self, now: Time, out: &mut Vec<Effect>) {
        let crowd = &mut self.core.crowd;
        let mut jobs = Vec::from_iter(self.jobs.values_mut().filter(|job| job.lends()));
        let is_wanted = jobs.iter().any(|job| crowd.is_stirred || job.wants_pass(now));
        crowd.is_stirred = is_wanted && now < crowd.next_pass;
        if !is_wanted || crowd.is_stirred {
            return;
        }
        // After a revocation, nobody is lent anything until the voters have said whom it concerns.
        let is_current = crowd.reports.is_current(&self.core.docket);
        let idle = crowd.borrowers.values().filter(|borrower| is_current && borrower.has_free_slot());
        let idle = idle.filter_map(|borrower| {
            Some((Reverse(borrower.at_work(now)?.rank()), borrower.lent_at, borrower.line))
        });
        let mut idle = Vec::from_iter(idle);
        idle.sort();
        let (idle, mut steps) =
            (Vec::from_iter(idle.into_iter().map(|(.., line)| line)), crowd.borrowers.len());
        jobs.sort_by_key(|job| job.loans());
        for job in jobs {
            steps += self.core.run(now, job, out, |job, env| job.take_pass(env, &idle));
        }
        let pause = PAUSE_PER_STEP.saturating_mul(steps.saturating_sub(FREE_STEPS) as u32);
        self.core.crowd.next_pass = now + pause.min(TICK);
    }

    pub(crate) fn tend_crowd(&mut self, now: Time, out: &mut Vec<Effect>) {
        let (crowd, version) = (&mut self.core.crowd, self.core.view.version());
        if self.core.has_lease {
            crowd.had_lease_at = now;
        }
        let is_placed = mem::replace(&mut crowd.placed, version) == version && !self.core.is_leaving;
        if !crowd.borrowers.is_empty() && (now >= crowd.next_tick || !is_placed) {
            self.look_after_borrowers(now, is_placed, out);
        }
        self.report(now);
        self.answer_filings();
    }

    fn look_after_borrowers(&mut self, now: Time, is_placed: bool, out: &mut Vec<Effect>) {
        let (me, view, crowd) = (self.core.me(), &self.core.view, &mut self.core.crowd);
        if now > mem::replace(&mut crowd.next_tick, now + TICK) + BEAT {
            crowd.at_fault_until = now + SILENCE_MAX;
        }
        let is_closing = self.core.is_leaving || now >= crowd.had_lease_at + STRANDED_MAX;
        let (lenders, mut going) = ((!is_placed).then(|| lenders(view)), Vec::new());
        for borrower in crowd.borrowers.values_mut() {
            if let Some(lenders) = &lenders {
                borrower.is_moving = belongs_elsewhere(lenders, me, borrower.host, &borrower.passed);
            }
            let is_silent = now >= borrower.heard_at + SILENCE_MAX && now >= crowd.at_fault_until;
            match is_closing || is_silent || (borrower.is_moving && !borrower.owes()) {
                true => going.push((borrower.line, borrower.host, is_silent && !is_closing)),
                false => borrower.keep_up(now, |job| self.core.docket.is_open(job), out),
            }
        }
        for (line, host, is_silent) in going {
            self.send_on(line, host, is_silent, out);
            self.part_with(now, line, is_silent, out);
        }
    }

    fn receive_borrower(&mut self, now: Time, line: LineId, host: Host, hello: Hello, out: &mut Vec<Effect>) {
        if !hello.is_sound() {
            let cause = "its names, tags or devices are too many or too long, or hold control characters";
            return out.push(Effect::Tell(line, ToVolunteer::Dismiss(cause.to_owned())));
        }
        if let Some(&earlier) = self.core.crowd.lines.get(&host) {
            self.send_on(earlier, host, true, out);
            self.part_with(now, earlier, true, out);
        }
        let is_open =
            self.core.has_lease && !self.core.is_leaving && self.core.crowd.borrowers.len() < BORROWERS_MAX;
        if !is_open || belongs_elsewhere(&lenders(&self.core.view), self.core.me(), host, &hello.passed) {
            return self.send_on(line, host, false, out);
        }
        let (crowd, borrower) = (&mut self.core.crowd, Borrower::new(now, line, host, hello));
        if crowd.borrowers.is_empty() {
            crowd.next_tick = now + TICK;
        }
        crowd.reports.announce(now, host, borrower.profile.clone());
        crowd.lines.insert(host, line);
        crowd.borrowers.insert(line, borrower);
    }

    fn send_on(&self, line: LineId, host: Host, may_return: bool, out: &mut Vec<Effect>) {
        let (from, mut to) = (self.core.me(), self.lenders_for(host));
        to.retain(|lender| may_return || lender.id != from);
        out.push(Effect::Tell(line, ToVolunteer::Move { from, to }));
    }

    /// The best first.
    fn lenders_for(&self, host: Host) -> Vec<Lender> {
        let mut lenders = lenders(&self.core.view);
        lenders.sort_by_key(|member| distance(member, host));
        let named = lenders.into_iter().take(LENDERS_NAMED_MAX);
        named.map(|member| Lender { id: member.id, addresses: member.addresses.clone() }).collect()
    }

    /// Takes a borrower's loans back. With `by_surprise`, having any is a loss.
    fn part_with(&mut self, now: Time, line: LineId, by_surprise: bool, out: &mut Vec<Effect>) {
        let crowd = &mut self.core.crowd;
        let Some(borrower) = crowd.borrowers.remove(&line) else { return };
        crowd.lines.remove(&borrower.host);
        crowd.is_stirred = true;
        let is_to_blame = now >= crowd.at_fault_until && now <= crowd.next_tick + BEAT && self.core.has_lease;
        if by_surprise && is_to_blame && borrower.owes() {
            crowd.note(now, borrower.host, Deed::Lost);
        }
        crowd.reports.hasten(now, borrower.host);
        for (job, loan) in borrower.open_loans() {
            self.deliver_loan(now, job, loan, Delivery::of_nothing(), out);
        }
    }

    fn deliver_loan(
        &mut self,
        now: Time,
        job: JobId,
        loan: LoanId,
        delivery: Delivery,
        out: &mut Vec<Effect>,
    ) {
        match self.jobs.get_mut(&job).filter(|job| job.awaits(loan)) {
            Some(job) => self.core.run(now, job, out, |job, env| job.take_delivery(env, loan, delivery)),
            None => out.extend(delivery.ending.stored().map(|stored| Effect::Free(stored.id))),
        }
    }
}

/// The members that volunteers spread over: those that will stay if there are any, and cluster-0's first.
fn lenders(view: &View) -> Vec<&Member> {
    let others = view.members().iter().filter(|member| !view.is_candidate(member.id));
    let open =
        || view.candidates().chain(others.clone()).filter(|it| !it.dials_only && !view.is_leaving(it.id));
    let has_lasting = open().any(|member| !member.is_transient());
    open().filter(|member| !(has_lasting && member.is_transient())).take(LENDERS_MAX).collect()
}

/// A host belongs with the nearest lender that it has not passed, so a change of the view moves few.
fn belongs_elsewhere(lenders: &[&Member], me: NodeId, host: Host, passed: &[NodeId]) -> bool {
    let open = lenders.iter().filter(|member| member.id == me || !passed.contains(&member.id));
    open.min_by_key(|member| distance(member, host)).is_some_and(|member| member.id != me)
}

fn distance(member: &Member, host: Host) -> u64 {
    Value::Int(member.id.0 as i64).mix_into(Value::Int(host.id.0 as i64).mix_into(0))
}
