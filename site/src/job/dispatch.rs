//! Giving queued work the node's berths: which work goes next, with which of its codes, and how many at a time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ride_closure::Code;
use ride_overlay::Time;
use rustc_hash::FxHashMap;

use super::demand::Way;
use super::gang::Duty;
use super::queue::Lane;
use super::work::{Closure, Course, Work};
use super::{Env, Job};
use crate::berths::{Order, Petition, Reservation, Room};
use crate::site::Core;
use crate::{AttemptId, Block, Effect, Input, Note, PlantedBug};

const BATCH_MAX: usize = 256;

/// A way that is not the fastest is tried again while that takes under this part of the rule's time, since a first
/// measurement may have been unlucky.
const RETRIAL_DIVISOR: u32 = 32;

/// After a failure, a way is passed over until so many closures have succeeded in other ways, and twice as many after
/// each further one.
const SHUNNED_CLOSURES: u64 = 16;

/// Work of another job or demand needs another worker on a device, and those take long to start. So a device changes
/// hands no more often than this, while there is work for the one that has it.
const TENURE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Dispatch {
    last: u64,
    held: BTreeMap<u64, Held>,
    /// Which of the slots, as the job's timeline numbers them, its berths have.
    taken: Vec<bool>,
    /// For each of a lane's ways.
    timings: FxHashMap<Lane, Vec<Timing>>,
    /// Since when each way of a demand has had devices without a break, and those that have just freed one.
    tenures: BTreeMap<(u64, usize), Time>,
    freed: BTreeSet<(u64, usize)>,
    pub duty: Option<Duty>,
    /// How many teams of the job's gang have begun to run, as far as this site knows.
    pub gang_starts: u32,
}

/// A berth, for as long as an attempt of its batch is left.
pub(super) struct Held {
    pub reservation: Reservation,
    pub code: usize,
    lane: Lane,
    way: usize,
    pub attempts: usize,
    since: Time,
    /// The first of its slots, and up to when its time has gone to attempts.
    pub slot: u32,
    pub accounted: Time,
    /// If it backfills.
    pub latest_start: Option<Time>,
}

#[derive(Clone, Copy, Default)]
struct Timing {
    /// A moving mean, once a closure has ended.
    mean: Option<Duration>,
    total: Duration,
    berths: usize,
    /// In a row.
    failures: u32,
    shunned_for: u64,
}

/// What a site can do next for a lane.
enum Move {
    Start(usize),
    Hoard(usize),
}

impl Dispatch {
    pub fn held(&self, berth: u64) -> &Held {
        &self.held[&berth]
    }

    pub fn slots(&self) -> usize {
        self.held.values().map(|held| held.reservation.berth.cores as usize).sum()
    }

    /// An attempt has had this much of the berth's time.
    pub fn account(&mut self, berth: u64, time: Duration) {
        self.held.entry(berth).and_modify(|held| held.accounted += time);
    }

    /// The first free slots that lie side by side.
    fn take_slots(&mut self, count: u32) -> u32 {
        let (count, mut first) = (count as usize, 0);
        while let Some(taken) = self.taken.iter().skip(first).take(count).rposition(|&taken| taken) {
            first += taken + 1;
        }
        self.taken.resize(self.taken.len().max(first + count), false);
        self.taken[first..first + count].fill(true);
        first as u32
    }

    pub fn measure(&mut self, berth: u64, elapsed: Duration) {
        for timing in self.timings.get_mut(&self.held[&berth].lane).into_iter().flatten() {
            timing.shunned_for = timing.shunned_for.saturating_sub(1);
        }
        let timing = self.timing(berth);
        timing.mean = Some(timing.mean.map_or(elapsed, |mean| (mean * 3 + elapsed) / 4));
        timing.total += elapsed;
        (timing.failures, timing.shunned_for) = (0, 0);
    }

    /// The fault may be the code's or the device's, and not the closure's.
    pub fn shun(&mut self, berth: u64) {
        let timing = self.timing(berth);
        timing.shunned_for = SHUNNED_CLOSURES << timing.failures.min(16);
        timing.failures = timing.failures.saturating_add(1);
    }

    /// A closure of the batch has taken far longer than expected.
    pub fn distrust(&mut self, berth: u64, batch: Duration) {
        let timing = self.timing(berth);
        timing.mean = timing.mean.max(Some(batch));
    }

    /// In no order.
    pub fn measured_lanes(&self) -> impl Iterator<Item = Lane> {
        self.timings.keys().copied()
    }

    /// How long to allow for a lane's next closure: a quarter more than the mean of its fastest way.
    pub fn expected(&self, lane: Lane) -> Duration {
        let means = self.timings.get(&lane).into_iter().flatten().filter_map(|timing| timing.mean);
        means.min().map_or(Duration::ZERO, |mean| mean + mean / 4)
    }

    fn timing(&mut self, berth: u64) -> &mut Timing {
        let Held { lane, way, .. } = self.held[&berth];
        let timings = self.timings.entry(lane).or_default();
        timings.resize(timings.len().max(way + 1), Timing::default());
        &mut timings[way]
    }

    fn timing_of(&self, lane: Lane, way: usize) -> Timing {
        self.timings.get(&lane).and_then(|timings| timings.get(way)).copied().unwrap_or_default()
    }
}

impl Job {
    pub fn slots_taken(&self) -> usize {
        self.dispatch.slots()
    }

    pub fn can_start(&self, core: &Core) -> bool {
        self.may_hoard_portion(core) || self.next_move(core).is_some()
    }

    /// If it [can start](Self::can_start): the slots that it would take or hoard next.
    pub(super) fn next_width(&self, core: &Core) -> Option<u32> {
        match self.may_hoard_portion(core) {
            true => self.portion(),
            false => self.next_move(core).map(|(lane, _)| self.demands.get(lane.demand).cores),
        }
    }

    /// Whether a closure runs here, or is about to.
    pub fn is_busy(&self, core: &Core) -> bool {
        // After a recovery, ranges are walked only to look for receipts.
        let has_instant =
            !self.queue.instant.is_empty() || !(self.queue.ranges.is_empty() || self.recalls.is_on());
        !self.running.is_empty()
            || (has_instant && !self.is_resting(core))
            || self.can_start(core)
            || self.has_portion(core)
    }

    /// Whether a lane has work that this site would start.
    pub fn waits_in(&self, core: &Core, lane: Lane) -> bool {
        if self.has_portion(core) {
            return true;
        }
        self.queue.ready.contains_key(&lane)
            && !self.is_resting(core)
            && !self.is_short_for(core, lane)
            && self.has_permits(lane.demand)
    }

    /// Starts the most urgent closure or batch, or takes one step towards that. Returns whether it started any.
    pub fn start_next(&mut self, env: &mut Env<'_>) -> bool {
        if self.may_hoard_portion(env.core) {
            self.hoard_portion(env);
            return false;
        }
        let (lane, way) = match self.next_move(env.core) {
            None => return false,
            Some((lane, Move::Hoard(way))) => {
                env.branch("a wide closure hoards");
                env.core.berths.hoard(self.petition(lane), self.order(env.core, lane, way));
                return false;
            }
            Some((lane, Move::Start(way))) => (lane, way),
        };
        let (order, size) = (self.order(env.core, lane, way), self.batch_size(env.core, lane, way));
        let Some(first) = self.next_in(env, lane) else { return false };
        let (rule, code) = (first.form(&self.wiring).rule, self.demands.ways(lane.demand)[way].code);
        let is_resident =
            matches!(rule.codes().nth(code), Some(Code::Call { executor, .. }) if executor != "c");
        let may_batch = is_resident && rule.options.time.is_empty() && !self.admission.guarded;
        let exact = !rule.options.cores.is_empty() && first.course != Course::Alone;
        let near = nearest_domain(env.core, first.action.inputs());
        let berth = self.take_berth(env, self.petition(lane), &order, way, (exact, near));
        if self.demands.ways(lane.demand)[way].has_device {
            self.dispatch.tenures.entry((lane.demand, way)).or_insert(env.now);
        }

        let recipe = first.recipe().map(Arc::as_ptr);
        let mut tasks = Vec::from_iter(self.begin_attempt(env, first, berth));
        for _ in 1..if may_batch && !tasks.is_empty() { size } else { 1 } {
            let is_alike = |work: &Work| {
                let mut stored =
                    work.parts().1.inputs().iter().flat_map(Input::blocks).filter_map(Block::stored);
                work.tie().and_then(|tie| tie.recipe.as_ref()).map(Arc::as_ptr) == recipe
                    && stored.all(|stored| env.core.stock.holds(stored.id))
            };
            if !self.front(env.core, lane).is_some_and(is_alike) {
                break;
            }
            if let Some(closure) = self.next_in(env, lane) {
                self.dispatch.held.entry(berth).and_modify(|held| held.attempts += 1);
                tasks.extend(self.begin_attempt(env, closure, berth));
            }
        }
        if tasks.len() > 1 {
            env.branch("closures start in a batch");
        }
        env.out.extend((!tasks.is_empty()).then_some(Effect::Start(tasks)));
        true
    }

    pub(super) fn petition(&self, lane: Lane) -> Petition {
        Petition {
            limit: self.time_limit_for(self.demands.get(lane.demand).time),
            priority: self.rank().map_or(0, |rank| rank.priority),
            ..(self.id.job, lane).into()
        }
    }

    /// For one attempt, which must begin next. `exact` and `near` are as for [`Berths::take`](crate::berths::Berths::take).
    pub(super) fn take_berth(
        &mut self,
        env: &mut Env<'_>,
        petition: Petition,
        order: &Order,
        way: usize,
        (exact, near): (bool, Option<usize>),
    ) -> u64 {
        let (lane, berths) = (petition.party.1, &mut env.core.berths);
        if let Some((hoarder, slots)) = berths.first_hoard(petition).filter(|_| env.core.config.notes) {
            let (attempt, free) = (AttemptId(env.core.attempts + 1), berths.free_slots());
            env.out.push(Effect::Note(Note::Passing { attempt, free, hoarder, slots }));
        }
        let latest_start =
            berths.is_hoarded(petition, order).then(|| berths.latest_start(petition)).flatten();
        let reservation = berths.take(petition.party, order, exact, near);
        if let Some((latest, limit)) = latest_start.zip(petition.limit) {
            berths.set_end(&reservation, Some(latest + limit));
            env.branch("short work backfills");
        }
        self.dispatch.last += 1;
        let (berth, code) = (self.dispatch.last, self.demands.ways(lane.demand)[way].code);
        let (slot, since) = (self.dispatch.take_slots(reservation.berth.cores), env.now);
        let held =
            Held { reservation, code, lane, way, attempts: 1, since, slot, accounted: since, latest_start };
        self.dispatch.held.insert(berth, held);
        self.dispatch.timing(berth).berths += 1;
        berth
    }

    /// An attempt is over.
    pub(super) fn leave_berth(&mut self, env: &mut Env<'_>, berth: u64) {
        let Some(held) = self.dispatch.held.get_mut(&berth) else { return };
        held.attempts -= 1;
        if held.attempts == 0 {
            self.dispatch.timing(berth).berths -= 1;
            if let Some(Held { reservation, since, lane, way, slot, .. }) = self.dispatch.held.remove(&berth)
            {
                self.dispatch.taken[slot as usize..][..reservation.berth.cores as usize].fill(false);
                self.dispatch
                    .freed
                    .extend(Some((lane.demand, way)).filter(|way| self.dispatch.tenures.contains_key(way)));
                self.slot_time += (env.now - since) * reservation.berth.cores;
                env.core.berths.give_back(reservation);
            }
        }
    }

    /// Claims the devices that have just been freed, for more work of the same demand.
    pub fn keep_devices(&mut self, env: &mut Env<'_>) {
        while let Some(key @ (demand, way)) = self.dispatch.freed.pop_first() {
            let is_recent = self.dispatch.tenures.get(&key).is_some_and(|&since| env.now - since < TENURE);
            match self.next_lane(env.core, demand).filter(|_| is_recent && !self.is_resting(env.core)) {
                Some(lane) if env.core.berths.hoarders(self.id.job).any(|other| other == lane) => {}
                Some(lane) if self.is_shunned(lane, way) => _ = self.dispatch.tenures.remove(&key),
                Some(lane) => env.core.berths.hoard(self.petition(lane), self.order(env.core, lane, way)),
                None => _ = self.dispatch.tenures.remove(&key),
            }
        }
    }

    fn is_shunned(&self, lane: Lane, way: usize) -> bool {
        let shunned_for = |way| self.dispatch.timing_of(lane, way).shunned_for;
        (0..self.demands.ways(lane.demand).len())
            .any(|other| other != way && shunned_for(other) < shunned_for(way))
    }

    /// Work that can use an idle device goes first, then the highest level, and there the rule whose turn it is.
    fn next_move(&self, core: &Core) -> Option<(Lane, Move)> {
        if self.queue.ready.is_empty()
            || core.slots() == 0
            || core.berths.free_slots() == 0
            || self.is_resting(core)
        {
            return None;
        }
        let hoarding = core.berths.hoarders(self.id.job).filter(|&lane| !self.is_short_for(core, lane));
        let lanes = self.demands.digests().filter_map(|demand| self.next_lane(core, demand)).chain(hoarding);
        let moves = lanes.filter(|&lane| self.front(core, lane).is_some());
        moves
            .filter_map(|lane| Some((lane, self.choose(core, lane)?)))
            .max_by_key(|(lane, step)| {
                let (Move::Start(way) | Move::Hoard(way)) = *step;
                let has_device = self.demands.ways(lane.demand)[way].has_device;
                (has_device, lane.level, Reverse(self.queue.turns_until(*lane)))
            })
            // Narrower work does not pass it meanwhile, or it would never find its permits unused.
            .filter(|(lane, _)| self.has_permits(lane.demand))
    }

    /// The lane of a demand whose turn it is, or else the most urgent that there is time for.
    fn next_lane(&self, core: &Core, demand: u64) -> Option<Lane> {
        let (next, has_time) = (self.queue.next(demand)?, |lane: &Lane| !self.is_short_for(core, *lane));
        Some(next)
            .filter(has_time)
            .or_else(|| self.queue.lanes(demand).rev().map(|(lane, _)| *lane).find(has_time))
    }

    /// A lane's first work, unless that is a range which may not be expanded now.
    fn front(&self, core: &Core, lane: Lane) -> Option<&Work> {
        let work = &self.queue.ready.get(&lane)?.front()?.work;
        // Claims take a round trip, so some are sent ahead; more would expand the range before its time.
        let ahead = || 2 * core.slots() * self.expected_batch(core, lane, 0);
        let may_expand =
            || !core.congested && (self.claims.pending() == 0 || self.claims.pending() < ahead());
        (matches!(work, Work::Closure(_)) || may_expand()).then_some(work)
    }

    /// The way in which a lane's next closure is expected to finish first.
    fn choose(&self, core: &Core, lane: Lane) -> Option<Move> {
        let (ways, party) = (self.demands.ways(lane.demand), (self.id.job, lane));
        let mut petition = self.petition(lane);
        if core.config.has_bug(PlantedBug::BackfillAnyLimit) {
            petition.limit = petition.limit.and(Some(Duration::ZERO));
        }
        let room = |way: usize| match self.is_shunned(lane, way) {
            true => Room::None,
            false => core.berths.room(petition, &self.order(core, lane, way)),
        };
        let timing = |way: usize| self.dispatch.timing_of(lane, way);
        let total: Duration = (0..ways.len()).filter(|_| ways.len() > 1).map(|way| timing(way).total).sum();
        let is_on_trial = |timing: &Timing| timing.berths == 0 && timing.total * RETRIAL_DIVISOR <= total;
        let rank = |&way: &usize| {
            let timing = timing(way);
            (
                !is_on_trial(&timing),
                timing.mean.unwrap_or(Duration::MAX),
                !ways[way].has_device,
                timing.berths,
            )
        };
        let Some(best) = (0..ways.len()).filter(|&way| room(way) == Room::Enough).min_by_key(rank) else {
            return (0..ways.len()).find(|&way| room(way) == Room::WorthHoarding).map(Move::Hoard);
        };
        // A faster device that is busy with the same rule may get through all that is queued sooner.
        let is_sooner = |(number, way): (usize, &Way)| {
            let (theirs, own) = (timing(number).mean?, timing(best).mean?);
            let turns = self.queue.length(lane) as f64 * way.order.devices.0 as f64
                / way.order.devices.1.len() as f64;
            let is_busy = way.has_device && core.berths.has_all_devices(party, &way.order);
            Some(is_busy && theirs.as_secs_f64() * (turns + 1.0) < own.as_secs_f64())
        };
        (!ways.iter().enumerate().any(|way| is_sooner(way) == Some(true))).then_some(Move::Start(best))
    }

    fn order(&self, core: &Core, lane: Lane, way: usize) -> Order {
        let order = self.demands.ways(lane.demand)[way].order.clone();
        match self.queue.ready.get(&lane).and_then(|queue| queue.front()).map(|queued| &queued.work) {
            Some(Work::Closure(Closure { course: Course::Alone, .. })) => {
                Order { cores: core.slots() as u32, ..order }
            }
            _ => order,
        }
    }

    /// A short queue is shared with the other slots, and with a node that may ask.
    fn batch_size(&self, core: &Core, lane: Lane, way: usize) -> usize {
        let share = self
            .queue
            .length(lane)
            .div_ceil(core.slots() as u64 + u64::from(self.roster.members().len() > 1));
        self.expected_batch(core, lane, way).min(share as usize).max(1)
    }

    fn expected_batch(&self, core: &Core, lane: Lane, way: usize) -> usize {
        let mean = self.dispatch.timing_of(lane, way).mean;
        mean.map_or(1, |mean| core.config.tuning.batch.div_duration_f64(mean) as usize).clamp(1, BATCH_MAX)
    }
}

/// The domain in which most of these bytes were written.
fn nearest_domain(core: &Core, inputs: &[Input]) -> Option<usize> {
    let mut bytes = BTreeMap::<_, u64>::new();
    let stored = inputs.iter().filter(|_| core.config.me.gear.domains.len() > 1).flat_map(Input::blocks);
    for stored in stored.filter_map(Block::stored) {
        if let Some(sum) = core.stock.domain(stored.id).map(|domain| bytes.entry(domain).or_default()) {
            *sum = sum.saturating_add(stored.size);
        }
    }
    bytes.into_iter().max_by_key(|(_, sum)| *sum).map(|(domain, _)| domain)
}
