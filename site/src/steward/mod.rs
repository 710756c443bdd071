//! The steward: what the leader does unasked. It lets nodes in, evicts the lost, fills the voters' seats and has
//! deposits copied. It keeps nothing that the next leader could not find out again.

mod deposits;
mod evictions;
mod seats;

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use ride_overlay::{Member, NodeId, Time};

use crate::council::Council;
use crate::ledger::{Command, Signal};
use crate::{Effect, Site};

/// Each change to the members of a large network costs every node a new view, and every job perhaps a generation. So
/// changes are this far apart for each member. Joiners wait until none has come for as long, or for so many such pauses.
const PAUSE_PER_MEMBER: Duration = Duration::from_micros(40);
const PAUSES_MAX: u32 = 12;

#[derive(Default)]
pub(crate) struct Steward {
    joiners: BTreeMap<NodeId, Member>,
    /// When the first and the last of those asked.
    arrivals: Option<(Time, Time)>,
    evicted_at: Option<Time>,
    /// The index of the last change to the members. Those that come meanwhile share the next.
    changed_at: u64,
    /// The index at which it last told the ledger the time.
    dated_at: u64,
    suspicions: BTreeMap<NodeId, evictions::Suspicion>,
    /// Since when a voter has been no member.
    vacant_since: Option<Time>,
    /// By deposit.
    errands: BTreeMap<u64, deposits::Errand>,
    /// The ledger's era and its lagging voters when the errands began.
    basis: (u64, Vec<NodeId>),
    /// The log's last index a while ago, which every voter should have stored by now.
    mark: Option<(Time, u64)>,
    /// Those who had not stored the one before it.
    lagging: Vec<NodeId>,
    /// The version of the ledger whose deposits were last looked at, unless there has been news of one since.
    reviewed: Option<u64>,
    /// When a deposit is to be tried again, when a suspect's time is up, and when joiners have waited enough.
    deadlines: [Option<Time>; 3],
}

impl Steward {
    pub fn welcome(&mut self, now: Time, joiner: Member) {
        if self.joiners.get(&joiner.id).is_none_or(|known| known.boot < joiner.boot) {
            self.joiners.insert(joiner.id, joiner);
            self.arrivals = Some((self.arrivals.map_or(now, |(first, _)| first), now));
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.into_iter().flatten().min()
    }
}

impl Site {
    pub(crate) fn lead(&mut self, now: Time, out: &mut Vec<Effect>) {
        let council = self.council.as_ref().filter(|council| council.is_durable);
        let Some(ledger) = council.and_then(Council::led_ledger) else {
            if self.council.as_ref().and_then(Council::leader) != Some(self.core.me()) {
                self.counter.stop_leading();
            }
            return self.steward = None;
        };
        let (version, view) = (ledger.head.version, ledger.view().clone());
        let lacks_times = ledger.head.alarms.lacks_times;
        if self.steward.is_none() {
            self.steward.insert(Steward::default()).welcome(now, self.core.config.me.clone());
            self.watch.report_again();
            self.membership.stirred = true;
        }
        let hears_majority = self.hears_majority(now);
        if let Some(steward) = &mut self.steward {
            steward.deadlines[1..].fill(None);
            if steward.deadlines[0].take_if(|at| *at <= now).is_some() {
                steward.reviewed = None;
            }
            // A leader that is cut off finds everyone silent.
            if !hears_majority {
                steward.forgive();
            }
        }
        if self.steward.as_ref().is_some_and(|steward| steward.changed_at <= version) {
            let pause = PAUSE_PER_MEMBER * if view.is_large() { view.members().len() as u32 } else { 0 };
            let rests = self
                .steward
                .as_ref()
                .and_then(|steward| Some(steward.evicted_at? + pause))
                .filter(|&end| now < end);
            let lost = if rests.is_none() { self.find_the_lost(now, out) } else { Vec::new() };
            let Some((steward, council)) = self.steward.as_mut().zip(self.council.as_mut()) else { return };
            steward.deadlines[1] = rests.or(steward.deadlines[1]);
            steward.evicted_at = if lost.is_empty() { steward.evicted_at } else { Some(now) };
            let due = steward.arrivals.map(|(first, last)| (last + pause).min(first + pause * PAUSES_MAX));
            steward.deadlines[2] = due.filter(|&due| now < due);
            let mut joiners = Vec::new();
            if steward.arrivals.take_if(|_| steward.deadlines[2].is_none()).is_some() {
                joiners.extend(mem::take(&mut steward.joiners).into_values());
            }
            joiners.retain(|joiner| view.member(joiner.id).is_none_or(|known| known.boot < joiner.boot));
            let evict = (!lost.is_empty()).then_some(Command::Evict(lost));
            for command in evict.into_iter().chain((!joiners.is_empty()).then_some(Command::Join(joiners))) {
                steward.changed_at = council.propose(&command).unwrap_or(0);
            }
        }
        if let Some((steward, council)) = self.steward.as_mut().zip(self.council.as_mut())
            && lacks_times
            && steward.dated_at <= version
        {
            let clock = Signal::Clock(self.core.wall(now).as_millis() as u64);
            steward.dated_at = council.propose(&Command::Signal(clock)).unwrap_or(0);
        }
        self.find_the_lagging(now);
        self.fill_seats(now, out);
        if self.membership.is_member() {
            self.review_deposits(now, out);
            self.serve_the_waiting(now, out);
        }
    }
}
