//! Sharing one node's slots between users.
//!
//! A user is due the whole slots of its share. What is left over goes to the one that has had least here, so a node with
//! one slot keeps to the shares over time. Nobody earns credit while it has nothing to run, so past usage never keeps a
//! newcomer waiting, nor lets it shut the others out.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use ride_overlay::Time;

use crate::Rank;
use crate::policy::{self, Contender};

#[derive(Default)]
pub struct Shares {
    users: BTreeMap<String, Meter>,
    /// The least that any user had had who last contended.
    clock: Duration,
    read_at: Time,
}

#[derive(Default)]
struct Meter {
    has_jobs: bool,
    slots: u32,
    share: u32,
    /// Its slot time for each share.
    had: Duration,
    /// Its slot time that the leader has not heard of.
    untold: Duration,
}

/// A job that could start a closure now.
pub struct Bid<'a> {
    pub job: u64,
    pub rank: &'a Rank,
    /// The slots that it would take.
    pub width: u32,
    pub slots: u32,
    pub slot_time: Duration,
}

impl Shares {
    pub fn is_empty(&self) -> bool {
        self.users.is_empty()
    }

    /// From now on the node has these jobs, each with so many slots.
    pub fn follow<'a>(&mut self, now: Time, jobs: impl IntoIterator<Item = (&'a Rank, u32)>) {
        self.read(now);
        self.users.values_mut().for_each(|meter| (meter.has_jobs, meter.slots, meter.share) = (false, 0, 1));
        for (rank, slots) in jobs {
            let meter = match self.users.get_mut(&rank.user) {
                Some(meter) => meter,
                None => self.users.entry(rank.user.clone()).or_default(),
            };
            (meter.has_jobs, meter.slots, meter.share) =
                (true, meter.slots + slots, meter.share.max(rank.share));
        }
        self.users.retain(|_, meter| meter.has_jobs || !meter.untold.is_zero());
    }

    pub fn slots_of(&self, user: &str) -> u32 {
        self.users.get(user).map_or(0, |meter| meter.slots)
    }

    /// The job that gets a free one of the node's `slots`.
    pub fn choose(&mut self, slots: u32, bids: &[Bid<'_>]) -> Option<u64> {
        let top = bids.iter().map(|bid| bid.rank.priority).max()?;
        let bids = bids.iter().filter(|bid| bid.rank.priority == top);
        let bidders = BTreeSet::from_iter(bids.clone().map(|bid| &bid.rank.user));
        let (mut all_shares, mut least) = (0, Duration::MAX);
        for (user, meter) in &mut self.users {
            if bidders.contains(user) {
                meter.had = meter.had.max(self.clock);
                least = least.min(meter.had);
            }
            all_shares += if bidders.contains(user) || meter.slots > 0 { u64::from(meter.share) } else { 0 };
        }
        let contenders = bids.filter_map(|bid| {
            let meter = self.users.get(&bid.rank.user)?;
            let is_due =
                u64::from(meter.slots + bid.width) * all_shares <= u64::from(slots) * u64::from(meter.share);
            let (user_has, job_has) = ((u64::from(!is_due), meter.had), (bid.slots, bid.slot_time));
            Some(Contender { job: bid.job, rank: bid.rank, user_has, job_has })
        });
        let job = policy::first(contenders)?.job;
        self.clock = least;
        Some(job)
    }

    /// Each user's slot time since the last call.
    pub fn take_usage(&mut self, now: Time) -> BTreeMap<String, Duration> {
        self.read(now);
        let untold = self.users.iter_mut().map(|(user, meter)| (user.clone(), mem::take(&mut meter.untold)));
        untold.filter(|(_, time)| !time.is_zero()).collect()
    }

    fn read(&mut self, now: Time) {
        let elapsed = now.saturating_sub(mem::replace(&mut self.read_at, now));
        for meter in self.users.values_mut().filter(|meter| meter.slots > 0) {
            meter.untold += elapsed * meter.slots;
            meter.had += elapsed * meter.slots / meter.share;
        }
    }
}
