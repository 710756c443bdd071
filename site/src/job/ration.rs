//! A job's ration at one site: whether its queue lets it use this node, and the permits that it has here.
//!
//! The ration outlives a generation, as attempts do. So those count against the quotas until they have ended.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{Member, Time};
use ride_queue::{Activity, Allotment, Bid, Limit, Rank, Reason, Ruling, Rulings, Stake};

use super::work::Work;
use super::{Env, Job, Lane};
use crate::berths::Order;
use crate::ledger::Entry;
use crate::site::Core;
use crate::{JobState, PlantedBug};

/// A node still claims permits for this long after its work has run out. Mostly it has got more by then, so they stay
/// and the leader hears nothing.
const LINGER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Ration {
    pub allotment: Option<Arc<Allotment>>,
    is_barred: bool,
    /// Whether this node is blocked, and has stopped the job's closures for that.
    is_stopped: bool,
    epoch: u64,
    permits: u32,
    pub ruling: Ruling,
    /// The greatest of late, with since when it has needed less, and what the leader last heard.
    stake: Stake,
    slack_since: Option<Time>,
    told: Stake,
    has_worked: bool,
    /// Whether work that it asked for came when it had no permit. It then keeps its last closure until it has one, or
    /// closure and permit could pass each other for ever.
    pub awaits_permit: bool,
}

impl Ration {
    /// Whether a member is in the job's queue, and not blocked.
    pub fn admits(&self, core: &Core, member: &Member) -> bool {
        self.allotment.as_ref().is_none_or(|allotment| core.docket.lineup.admits(allotment, member))
            || core.config.has_bug(PlantedBug::AnyNode)
    }

    pub fn give_up_permits(&mut self) {
        (self.permits, self.told, self.ruling) = Default::default();
    }

    pub fn deadline(&self) -> Option<Time> {
        self.slack_since.map(|since| since + LINGER)
    }
}

impl Job {
    pub fn rank(&self) -> Option<&Rank> {
        self.ration.allotment.as_ref().map(|allotment| &allotment.rank)
    }

    /// If it can start.
    pub fn bid(&self, core: &Core) -> Option<Bid<'_>> {
        let (slots, slot_time) = (self.slots_taken() as u32, self.slot_time);
        Some(Bid { job: self.id.job.0, rank: self.rank()?, width: self.next_width(core)?, slots, slot_time })
    }

    /// Whether this node is blocked, or outside the job's queue.
    pub(super) fn is_barred(&self) -> bool {
        self.ration.is_barred
    }

    /// Whether work of this demand cannot start here, however many slots and permits come free.
    pub(super) fn is_ruled_out(&self, demand: u64) -> bool {
        let is_too_wide =
            |allotment: &Allotment| allotment.too_narrow_for(self.demands.get(demand).cores).is_some();
        self.is_barred() || self.ration.allotment.as_deref().is_some_and(is_too_wide)
    }

    pub(super) fn needs_permits(&self) -> bool {
        self.ration.allotment.as_ref().is_some_and(|allotment| !allotment.slot_limits.is_empty())
    }

    /// Whether its quotas let one more closure of this demand start here.
    pub(super) fn has_permits(&self, demand: u64) -> bool {
        !self.needs_permits()
            || self.slots_taken() as u32 + self.demands.get(demand).cores <= self.ration.permits
    }

    /// The lowest quota, if it lacks the permits for a gang of so many slots.
    pub(super) fn unmet_quota(&self, slots: u32) -> Option<Limit> {
        self.ration
            .allotment
            .as_ref()?
            .slot_limits
            .iter()
            .min()
            .filter(|_| self.ration.permits < slots)
            .cloned()
    }

    /// The time limit of a closure that asks for this one.
    pub(super) fn time_limit_for(&self, own: Option<Duration>) -> Option<Duration> {
        self.ration.allotment.as_ref().map_or(own, |allotment| allotment.times.limit_for(own))
    }

    /// Why the job as a whole may not run, unless it is only suspended.
    pub(super) fn reason_to_rest(&self) -> Option<&Reason> {
        self.ration.allotment.as_ref()?.reason.as_ref()
    }

    pub(super) fn follow_lineup(&mut self, env: &mut Env<'_>) {
        let docket = env.core.docket.clone();
        let allotment = docket.lineup.jobs.get(&self.id.job.0).cloned();
        if mem::replace(&mut self.ration.epoch, docket.lineup.epoch) != docket.lineup.epoch {
            self.ration.give_up_permits();
        }
        let (old, new) = (mem::replace(&mut self.ration.allotment, allotment.clone()), allotment);
        if old != new {
            self.origin.iter_mut().for_each(|origin| origin.version += 1);
        }
        let change = old.as_ref().zip(new.as_ref());
        if change.is_some_and(|(old, new)| old.rank.priority != new.rank.priority) {
            let lanes = Vec::from_iter(env.core.berths.hoarders(self.id.job));
            lanes.into_iter().for_each(|lane| env.core.berths.stop_hoarding((self.id.job, lane)));
        }
        let has_moved = change.is_some_and(|(old, new)| old.queue.is_some() && old.queue != new.queue);
        if !self.needs_permits() {
            (self.ration.stake, self.ration.slack_since, self.ration.awaits_permit) = Default::default();
        }
        self.ration.is_barred = !self.ration.admits(env.core, &env.core.config.me);
        let must_stop = docket.lineup.blocked.get(&env.me).is_some_and(|blocking| !blocking.drains);
        // What it has begun in another queue would count against no quota.
        let is_astray = has_moved && (self.is_barred() || self.reason_to_rest().is_some());
        if (!mem::replace(&mut self.ration.is_stopped, must_stop) && must_stop) || is_astray {
            self.interrupt(env);
        }
        if !self.is_barred() {
            return;
        }
        let unstarted = self.running.iter().filter(|(_, attempt)| !attempt.has_started());
        for id in Vec::from_iter(unstarted.map(|(&id, _)| id)) {
            let closure = self.vacate(env, id).map(|attempt| attempt.closure);
            closure.into_iter().for_each(|closure| self.enqueue(env, Work::Closure(closure)));
        }
    }

    /// At the origin: takes up the queue and the priority that the ledger has, and the end of the job's run time.
    pub fn follow_terms(&mut self, env: &mut Env<'_>, entry: &Entry) {
        self.origin.iter_mut().for_each(|origin| origin.bare_status.terms = entry.terms.clone());
        if let Some(excess) = &entry.turn.excess {
            self.conclude(env, JobState::Failed, Some(excess.clone()));
        }
    }

    /// Once it has started what it can. Returns whether the leader should hear of that.
    pub fn weigh_stake(&mut self, now: Time, core: &Core) -> bool {
        self.ration.has_worked |= self.slots_taken() + self.loans() > 0;
        if !self.needs_permits() {
            return false;
        }
        let (new, Ration { stake, slack_since, told, ruling, .. }) =
            (self.present_stake(core), &mut self.ration);
        let is_slack = new.at_once < stake.at_once || new.in_time < stake.in_time;
        *slack_since = Some(slack_since.unwrap_or(now)).filter(|&since| is_slack && now < since + LINGER);
        let peak = if slack_since.is_some() { *stake } else { new };
        *stake = Stake {
            at_once: new.at_once.max(peak.at_once),
            in_time: new.in_time.max(peak.in_time),
            width: new.width.max(peak.width),
            reach: new.reach.max(peak.reach),
            ..new
        };
        stake.is_news(told, ruling.is_contested)
    }

    pub fn take_rulings(&mut self, core: &Core, rulings: &Rulings) {
        let (job, ration) = (self.id.job.0, &mut self.ration);
        if let Some(&permits) = rulings.permits.get(&(core.me(), job)) {
            ration.awaits_permit &= permits <= ration.permits;
            ration.permits = permits;
        }
        let ruling = rulings.jobs.get(&job).cloned().unwrap_or_default();
        if mem::replace(&mut ration.ruling, ruling).reason != ration.ruling.reason {
            self.origin.iter_mut().for_each(|origin| origin.version += 1);
        }
    }

    /// Its part of the answer to a canvass.
    pub fn activity(&mut self, now: Time, core: &Core) -> Option<Activity> {
        self.weigh_stake(now, core);
        let (allotment, slots) = (self.ration.allotment.clone()?, self.slots_taken() as u32);
        let mut ready = self.unrecruited().map_or(0, u64::from);
        let reasons = self.queued(core).filter_map(|(demand, length)| {
            ready = ready.saturating_add(length.saturating_mul(self.demands.get(demand).cores.into()));
            self.obstacle(core, &allotment, demand)
        });
        let reason = reasons.chain(self.gang_remark().cloned().map(Reason::Gang)).min();
        let ration = &mut self.ration;
        ration.told = ration.stake;
        let stake = Some((core.me(), ration.stake)).filter(|(_, stake)| stake.in_time.max(stake.permits) > 0);
        let has_worked = mem::take(&mut ration.has_worked);
        Some(Activity {
            slots,
            ready,
            has_worked,
            is_awake: !self.suspended,
            reason,
            stakes: Vec::from_iter(stake),
            ..Activity::default()
        })
    }

    /// The demands of the work that waits here for a slot, each with about how many closures have it.
    fn queued(&self, core: &Core) -> impl Iterator<Item = (u64, u64)> {
        let length = |demand| {
            self.queue.lanes(demand).map(|(lane, _)| self.queue.length(*lane)).fold(0, u64::saturating_add)
        };
        let is_awake = !self.suspended && core.has_lease;
        self.demands
            .digests()
            .map(move |demand| (demand, length(demand)))
            .filter(move |(_, length)| is_awake && *length > 0)
    }

    fn could_start(&self, core: &Core, demand: u64) -> bool {
        core.slots() > 0
            && !self.demands.ways(demand).is_empty()
            && self.queue.lanes(demand).any(|(lane, _)| !self.is_short_for(core, *lane))
    }

    fn present_stake(&self, core: &Core) -> Stake {
        if let Some((slots, is_taken)) = self.gang_stake() {
            let (permits, used) =
                (self.ration.permits, if is_taken { slots } else { self.slots_taken() as u32 });
            return Stake { permits, used, at_once: slots, in_time: slots, width: slots, reach: u32::MAX };
        }
        let (used, free) = (self.slots_taken() as u32, core.berths.free_slots());
        // The slots of the user's other jobs would come free if their permits went to this one.
        let kin = self.rank().map_or(0, |rank| core.shares.slots_of(&rank.user)).saturating_sub(used);
        let (mut at_once, mut in_time, mut width) = (u64::from(used), u64::from(used), 1);
        for (demand, length) in self.queued(core).filter(|&(demand, _)| self.could_start(core, demand)) {
            let cores = self.demands.get(demand).cores.max(1);
            let room = self.demands.ways(demand).iter().map(|way| core.berths.capacity(&way.order)).max();
            let room = room.unwrap_or(0) + u64::from((kin + free % cores) / cores);
            at_once += length.min(room) * u64::from(cores);
            in_time = in_time.saturating_add(length.saturating_mul(cores.into()));
            width = width.max(cores);
        }
        let reach = used + kin + free;
        let in_time = in_time.min(core.config.me.slots.into()) as u32;
        Stake {
            permits: self.ration.permits,
            used,
            at_once: at_once.min(reach.into()) as u32,
            in_time,
            width,
            reach,
        }
    }

    /// What keeps queued work of this demand from starting, as far as the queues have a part in that.
    fn obstacle(&self, core: &Core, allotment: &Allotment, digest: u64) -> Option<Reason> {
        let (demand, lineup) = (self.demands.get(digest), &core.docket.lineup);
        if let Some(limit) = allotment.too_narrow_for(demand.cores) {
            return Some(Reason::TooWide(demand.cores, limit.clone()));
        }
        if self.could_start(core, digest) {
            let free = core.berths.free_slots();
            let is_shared = (free as usize + self.slots_taken()) < core.slots();
            let is_hoarded = |(lane, _): (&Lane, _)| {
                core.berths.is_hoarded(self.petition(*lane), &Order::of(demand.cores))
            };
            return match free < demand.cores {
                true => is_shared.then_some(Reason::Share),
                false => self.queue.lanes(digest).any(is_hoarded).then_some(Reason::Reserved),
            };
        }
        let mut reason = None;
        for member in core.view.members().iter().filter(|member| demand.fits(member)) {
            let own = match lineup.is_in_queue(allotment, member) {
                true => lineup.blocked.contains_key(&member.id).then_some(Reason::Blocked)?,
                false => Reason::NoNode(allotment.queue.clone()?),
            };
            reason = reason.into_iter().chain([own]).min();
        }
        reason
    }
}
