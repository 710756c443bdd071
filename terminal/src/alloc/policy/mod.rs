//! When to ask for an allocation, and when to cancel one. What is seen and the time go in; actions come out.
//!
//! A node that runs leaves by itself when it is idle, since only it can tell that without a race.

mod need;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use ride_overlay::{Member, Time};
use ride_site::{Backlog, Pile};

use self::need::{Need, Shape};
use crate::text::{count, whole_duration};

/// A source rests after a failure, twice as long after each further one, up to the second.
const RESTS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(600));
/// An allocation that runs and has no member for this long is cancelled, and again if that does not end it.
const ABSENCE_MAX: Duration = Duration::from_secs(120);
/// An allocation that has been a member for this long shows that its source works.
const PROOF_TIME: Duration = Duration::from_secs(60);
const ASKS_PER_STEP_MAX: usize = 8;

/// What allocations are asked of: a batch system, or one host.
pub struct Source {
    pub name: String,
    pub max: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Pending {
        cpus: Option<u32>,
        reason: Option<String>,
    },
    /// `said` is from its output.
    Running {
        cpus: Option<u32>,
        said: Option<String>,
    },
    /// With why, if it failed.
    Ended(Option<String>),
}

pub struct Report {
    pub id: String,
    pub state: State,
    pub members: Vec<Member>,
}

pub struct Scene {
    pub reports: Vec<Report>,
    pub backlog: Backlog,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Of the source at this position. [`Policy::take_answer`] must follow.
    Ask(usize),
    Cancel(String),
    Tell(String),
}

pub struct Policy {
    sources: Vec<Record>,
    /// The oldest first.
    allocations: Vec<Allocation>,
    max: usize,
    /// How long a pending allocation keeps its place in the queue while nothing needs it.
    patience: Duration,
    /// Whether the last step found work that nothing was coming for. Work often waits for a moment while it is moved.
    was_needy: bool,
    /// The demands that were told to fit no allocation.
    unfit: BTreeSet<u64>,
}

/// What is known of a source.
struct Record {
    source: Source,
    shape: Shape,
    /// In a row.
    failures: u32,
    rests_until: Time,
}

struct Allocation {
    id: String,
    name: String,
    source: usize,
    state: State,
    joined: Option<Time>,
    /// The most members that it has had at once.
    hosts: usize,
    /// When it last was pending, or had a member.
    seen: Time,
    needed: Time,
    /// Whether this policy has cancelled it, and has said why.
    is_dropped: bool,
}

impl Policy {
    pub fn new(sources: Vec<Source>, max: usize, patience: Duration) -> Self {
        let record =
            |source| Record { source, shape: Shape::default(), failures: 0, rests_until: Time::ZERO };
        let sources = sources.into_iter().map(record).collect();
        Self { sources, allocations: Vec::new(), max, patience, was_needy: false, unfit: BTreeSet::new() }
    }

    pub fn step(&mut self, now: Time, Scene { reports, backlog }: Scene) -> Vec<Action> {
        let mut out = Vec::new();
        let mut reports = BTreeMap::from_iter(reports.into_iter().map(|report| (report.id.clone(), report)));
        self.allocations.retain_mut(|allocation| {
            let record = &mut self.sources[allocation.source];
            reports
                .remove(&allocation.id)
                .is_none_or(|report| allocation.follow(now, report, record, &mut out))
        });
        let mut need = Need::new(&backlog);
        self.count_on_the_coming(now, &mut need, &mut out);
        self.ask(now, &mut need, &mut out);
        let fits_none = |(_, pile): &(_, &Pile)| {
            pile.ready > 0
                && pile.room == 0
                && self.sources.iter().all(|record| record.shape.at_once(pile) == 0)
        };
        for (&digest, pile) in backlog.iter().filter(fits_none) {
            if self.unfit.insert(digest) {
                let (place, needs) = (&pile.demand.place, pile.demand.needs(true));
                let queue = if pile.nodes.is_empty() { "" } else { " in its queue" };
                let who = if place.is_empty() { "a closure" } else { place };
                out.push(Action::Tell(format!(
                    "{who} needs {needs}{queue}, which these allocations lack, so it gets none"
                )));
            }
        }
        out
    }

    /// The answer has the allocation's name and id. Returns what to tell.
    pub fn take_answer(
        &mut self,
        now: Time,
        source: usize,
        answer: Result<(String, String), String>,
    ) -> String {
        let record = &mut self.sources[source];
        match answer {
            Ok((name, id)) => {
                let (line, state) =
                    (format!("asked for {name}"), State::Pending { cpus: None, reason: None });
                let (joined, seen, needed) = (None, now, now);
                self.allocations.push(Allocation {
                    id,
                    name,
                    source,
                    state,
                    joined,
                    hosts: 0,
                    seen,
                    needed,
                    is_dropped: false,
                });
                line
            }
            Err(why) => {
                let rest = record.rest(now);
                format!("{} gave no allocation: {why}; {rest}", record.source.name)
            }
        }
    }

    /// Those that already run are counted on first, and then the oldest. A pending one that is left over is cancelled.
    fn count_on_the_coming(&mut self, now: Time, need: &mut Need, out: &mut Vec<Action>) {
        let mut coming =
            Vec::from_iter(self.allocations.iter_mut().filter(|allocation| allocation.is_coming()));
        coming.sort_by_key(|allocation| allocation.is_pending());
        for allocation in coming {
            if need.give_to(&self.sources[allocation.source].shape) {
                allocation.needed = now;
            } else if allocation.is_pending() && now >= allocation.needed + self.patience {
                out.push(Action::Tell(format!("{} is no longer needed", allocation.name)));
                allocation.cancel(now, out);
            }
        }
    }

    fn ask(&mut self, now: Time, need: &mut Need, out: &mut Vec<Action>) {
        let mut asks = Vec::new();
        let room = self.max.saturating_sub(self.allocations.len()).min(ASKS_PER_STEP_MAX);
        for (position, record) in
            self.sources.iter().enumerate().filter(|(_, record)| now >= record.rests_until)
        {
            let own = || self.allocations.iter().filter(|allocation| allocation.source == position);
            let mut most = record.source.max.saturating_sub(own().count());
            // One at a time shows how large they are, or whether they work again.
            if record.failures > 0 {
                most = most.min(usize::from(!own().any(Allocation::is_coming)));
            } else if !record.shape.is_known() {
                most = most.min(1);
            }
            for _ in 0..most.min(room - asks.len()) {
                asks.extend(need.give_to(&record.shape).then_some(Action::Ask(position)));
            }
        }
        if mem::replace(&mut self.was_needy, !asks.is_empty()) {
            out.extend(asks);
        }
    }
}

impl Record {
    /// Counts a failure, and says what follows from it.
    fn rest(&mut self, now: Time) -> String {
        // Those that were asked for together fail together, and count as one.
        if now >= self.rests_until {
            self.rests_until = now + (RESTS.0 * (1 << self.failures.min(16))).min(RESTS.1);
            self.failures = self.failures.saturating_add(1);
        }
        format!("asking again in {} at the earliest", whole_duration(self.rests_until - now))
    }
}

impl Allocation {
    /// Returns whether it is still there.
    fn follow(&mut self, now: Time, report: Report, record: &mut Record, out: &mut Vec<Action>) -> bool {
        let (before, last_seen) = (mem::replace(&mut self.state, report.state.clone()), self.seen);
        if report.members.len() > self.hosts {
            self.hosts = report.members.len();
            let slots: u64 = report.members.iter().map(|member| u64::from(member.slots)).sum();
            let (slots, nodes) = (count(slots, "slot"), count(self.hosts, "node"));
            out.push(Action::Tell(format!("{} has joined, with {slots} on {nodes}", self.name)));
            self.joined.get_or_insert(now);
            record.shape.learn(&self.id, &report.members);
        }
        if !report.members.is_empty() || (self.is_pending() && !self.is_dropped) {
            self.seen = now;
        }
        // Only once, since later ones may fail while it goes on.
        if self.joined.is_some_and(|joined| (last_seen..self.seen).contains(&(joined + PROOF_TIME))) {
            record.failures = 0;
        }
        let failure = match report.state {
            State::Ended(_) if self.is_dropped => return false,
            State::Ended(None) if self.joined.is_some() => {
                record.failures = 0;
                out.push(Action::Tell(format!("{} has ended", self.name)));
                return false;
            }
            State::Ended(why) => why.unwrap_or_else(|| "it ended, and no node of it had joined".to_owned()),
            _ if self.is_dropped => {
                if now >= self.seen + ABSENCE_MAX {
                    self.cancel(now, out);
                }
                return true;
            }
            State::Running { said, .. } if now >= self.seen + ABSENCE_MAX => {
                self.cancel(now, out);
                let said = said.map_or(String::new(), |said| format!(": {said}"));
                format!("it has run for {} with no node in the network{said}", whole_duration(ABSENCE_MAX))
            }
            State::Running { cpus, .. } => {
                record.shape.guess(cpus);
                return true;
            }
            State::Pending { cpus, reason } => {
                record.shape.guess(cpus);
                let is_news = !matches!(&before, State::Pending { reason: told, .. } if *told == reason);
                let reason = reason.filter(|_| is_news);
                out.extend(reason.map(|reason| Action::Tell(format!("{} is pending: {reason}", self.name))));
                return true;
            }
        };
        out.push(Action::Tell(format!("{} failed: {failure}; {}", self.name, record.rest(now))));
        !matches!(self.state, State::Ended(_))
    }

    fn cancel(&mut self, now: Time, out: &mut Vec<Action>) {
        (self.is_dropped, self.seen) = (true, now);
        out.push(Action::Cancel(self.id.clone()));
    }

    fn is_pending(&self) -> bool {
        matches!(self.state, State::Pending { .. })
    }

    /// The room of one that has joined is in the backlog.
    fn is_coming(&self) -> bool {
        self.joined.is_none() && !self.is_dropped
    }
}
