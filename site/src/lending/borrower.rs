//! One volunteer at its lender: what it has said of itself, what it has been lent, and which blocks it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{Gear, Member, NodeId, Time};
use ride_trust::{Host, Profile, Record};

use super::talk::{BEAT, Ending, Hello, LineId, Loan, LoanId, ToVolunteer};
use crate::berths::{Berths, Order, Party, Reservation, Room};
use crate::{Berth, BlockId, Effect, JobId};

/// A host that claims more slots counts as having these.
const SLOTS_MAX: u32 = 1024;
const TEXT_BYTES_MAX: usize = 200;
const ITEMS_MAX: usize = 128;
const DEMANDS_KEPT_MAX: usize = 256;
/// A host keeps the blocks of so many of its last loans, since the next ones often read some of them too.
const LOANS_KEPT: u64 = 8;
/// A host rests this long after a loan without a result, and twice as long after each further one, up to the second.
const RESTS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(60));

pub(crate) struct Borrower {
    pub line: LineId,
    pub host: Host,
    pub profile: Profile,
    /// Its slots, tags and gear, for demands to be held against.
    machine: Member,
    /// Once the voters have said that its invitation holds.
    pub record: Option<Record>,
    pub is_on_duty: bool,
    /// It belongs with another lender, and goes there once its loans are over.
    pub is_moving: bool,
    pub passed: Vec<NodeId>,
    pub heard_at: Time,
    told_at: Time,
    /// When it came, or was last lent a closure.
    pub lent_at: Time,
    /// In a row.
    failures: u32,
    rests_until: Time,
    berths: Berths,
    /// By the digests of demands: its ways to meet each, as a code and an order.
    ways: BTreeMap<u64, Vec<(usize, Order)>>,
    /// Each takes its berth until the host has answered it, so a host that does not answer is lent no more.
    loans: BTreeMap<LoanId, Held>,
    sent: u64,
    /// Each with its job, and how many loans had been sent with the last that read it.
    blocks: BTreeMap<BlockId, (JobId, u64)>,
    jobs: BTreeSet<JobId>,
}

struct Held {
    job: JobId,
    reservation: Reservation,
    /// `None` until it is sent.
    reads: Option<BTreeSet<BlockId>>,
    is_recalled: bool,
}

impl Hello {
    pub(super) fn is_sound(&self) -> bool {
        let Self { profile, tags, gear, passed, .. } = self;
        let devices = gear.devices.iter().flat_map(|device| device.executors.iter().chain([&device.name]));
        let texts = Vec::from_iter(tags.iter().chain(&gear.executors).chain(devices));
        let is_plain = |text: &String| text.len() <= TEXT_BYTES_MAX && !text.contains(char::is_control);
        texts.len().max(passed.len()) <= ITEMS_MAX
            && texts.into_iter().chain([&profile.name, &profile.platform]).all(is_plain)
    }
}

impl Borrower {
    pub fn new(now: Time, line: LineId, host: Host, hello: Hello) -> Self {
        let Hello { mut profile, mut tags, gear, is_on_duty, passed } = hello;
        profile.slots = profile.slots.min(SLOTS_MAX);
        tags.push(profile.platform.clone());
        // Without domains no berth names CPUs, which are for its owner to choose.
        let gear = Arc::new(Gear { domains: Vec::new(), lacks: Vec::new(), ..gear });
        let machine = Member { slots: profile.slots, tags, gear, ..Member::new(host.id, "", &profile.name) };
        Self {
            line,
            host,
            profile,
            berths: Berths::new(&machine),
            machine,
            record: None,
            is_on_duty,
            is_moving: false,
            passed,
            heard_at: now,
            told_at: now,
            lent_at: now,
            failures: 0,
            rests_until: now,
            ways: BTreeMap::new(),
            loans: BTreeMap::new(),
            sent: 0,
            blocks: BTreeMap::new(),
            jobs: BTreeSet::new(),
        }
    }

    /// Its record, if it may be lent something once it has room.
    pub fn at_work(&self, now: Time) -> Option<&Record> {
        let is_due = |interval| self.loans.is_empty() && now >= self.lent_at + interval;
        let is_willing = self.is_on_duty && !self.is_moving && now >= self.rests_until;
        self.record.as_ref().filter(|record| is_willing && record.probe_interval().is_none_or(is_due))
    }

    pub fn has_free_slot(&self) -> bool {
        self.berths.free_slots() > 0
    }

    pub fn loans(&self) -> usize {
        self.loans.len()
    }

    /// The loans that it would lose by vanishing now.
    pub fn owes(&self) -> bool {
        self.loans.values().any(|held| held.reads.is_some() && !held.is_recalled)
    }

    pub fn open_loans(&self) -> impl Iterator<Item = (JobId, LoanId)> {
        self.loans.iter().map(|(loan, held)| (held.job, *loan))
    }

    /// Whether it can meet a demand. `ways` tells how a machine does, unless that is known.
    pub fn fits(&mut self, demand: u64, ways: impl FnOnce(&Member) -> Vec<(usize, Order)>) -> bool {
        if self.ways.len() > DEMANDS_KEPT_MAX {
            self.ways.clear();
        }
        !self.ways.entry(demand).or_insert_with(|| ways(&self.machine)).is_empty()
    }

    /// A way in which it could start a closure now, of a demand that it [fits](Self::fits).
    pub fn free_way(&self, demand: u64, party: Party) -> Option<&(usize, Order)> {
        self.ways.get(&demand)?.iter().find(|(_, order)| self.berths.room(party, order) == Room::Enough)
    }

    pub fn reserve(&mut self, now: Time, loan: LoanId, party: Party, order: &Order) -> Arc<Berth> {
        let reservation = self.berths.take(party, order, false, None);
        let berth = reservation.berth.clone();
        self.loans.insert(loan, Held { job: party.0, reservation, reads: None, is_recalled: false });
        self.lent_at = now;
        berth
    }

    /// Sends a loan with the blocks that the host lacks, and has it free those that it has not read lately.
    pub fn send(&mut self, now: Time, loan: &Arc<Loan>, out: &mut Vec<Effect>) {
        let Some(held) = self.loans.get_mut(&loan.id) else { return };
        held.reads = Some(loan.stored().map(|stored| stored.id).collect());
        self.sent += 1;
        let lacking = loan.stored().filter(|it| self.blocks.insert(it.id, (loan.job, self.sent)).is_none());
        let lacking = lacking.cloned().collect();
        self.jobs.insert(loan.job);
        let sent = self.sent;
        self.free(now, |_, last| last + LOANS_KEPT < sent, out);
        self.tell(now, ToVolunteer::Loan(loan.clone(), lacking), out);
    }

    pub fn recall(&mut self, now: Time, loan: LoanId, out: &mut Vec<Effect>) {
        match self.loans.get_mut(&loan) {
            Some(Held { reads: Some(_), is_recalled, .. }) => {
                *is_recalled = true;
                self.tell(now, ToVolunteer::Recall(loan), out)
            }
            _ => _ = self.vacate(loan),
        }
    }

    /// Gives the job of a loan that the host has answered, if that is one that it was sent.
    pub fn take_answer(
        &mut self,
        now: Time,
        loan: LoanId,
        ending: &Ending,
        out: &mut Vec<Effect>,
    ) -> Option<JobId> {
        let is_recalled = self.loans.get(&loan).filter(|held| held.reads.is_some())?.is_recalled;
        let job = self.vacate(loan);
        if matches!(ending, Ending::Returned) {
            // It may have been for want of a block.
            self.free(now, |_, _| true, out);
        }
        match ending {
            Ending::Made(_) | Ending::Published => self.failures = 0,
            _ if is_recalled || !self.is_on_duty => {}
            _ => {
                self.rests_until = now + (RESTS.0 * (1 << self.failures.min(16))).min(RESTS.1);
                self.failures = self.failures.saturating_add(1);
            }
        }
        job
    }

    /// What failed there has failed on a member too.
    pub fn excuse(&mut self, now: Time) {
        (self.failures, self.rests_until) = (0, now);
    }

    /// Has it let go of the jobs that have ended, and tells it that the line is alive.
    pub fn keep_up(&mut self, now: Time, is_open: impl Fn(JobId) -> bool, out: &mut Vec<Effect>) {
        let is_over = |job: &JobId| !is_open(*job) && self.loans.values().all(|held| held.job != *job);
        for job in Vec::from_iter(self.jobs.extract_if(.., is_over)) {
            self.free(now, |of, _| of == job, out);
            self.tell(now, ToVolunteer::Retire(job), out);
        }
        if now >= self.told_at + BEAT {
            self.tell(now, ToVolunteer::Beat, out);
        }
    }

    pub fn tell(&mut self, now: Time, message: ToVolunteer, out: &mut Vec<Effect>) {
        self.told_at = now;
        out.push(Effect::Tell(self.line, message));
    }

    fn vacate(&mut self, loan: LoanId) -> Option<JobId> {
        let Held { job, reservation, .. } = self.loans.remove(&loan)?;
        self.berths.give_back(reservation);
        Some(job)
    }

    /// `is_spare` takes what [`Self::blocks`] has of a block. No loan's block goes.
    fn free(&mut self, now: Time, is_spare: impl Fn(JobId, u64) -> bool, out: &mut Vec<Effect>) {
        let is_read =
            |id: &BlockId| self.loans.values().flat_map(|held| &held.reads).any(|it| it.contains(id));
        let spare = self.blocks.extract_if(.., |id, (job, last)| is_spare(*job, *last) && !is_read(id));
        let spare = Vec::from_iter(spare.map(|(id, _)| id));
        if !spare.is_empty() {
            self.tell(now, ToVolunteer::Free(spare), out);
        }
    }
}
