//! Work stealing: when a site wants work, what another can spare, and handing it over.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use ride_closure::RuleId;
use ride_overlay::{NodeId, Time};
use serde::{Deserialize, Serialize};

use super::demand::{PLAIN, Way};
use super::queue::{Lane, Queued};
use super::work::{Action, CARRIED_BYTES_MAX, Course, Range, Work};
use super::{Env, Job, Load};
use crate::berths::Room;
use crate::message::JobMessage;
use crate::system;

/// What a move is taken to cost: about what 10 Gbit/s carry into a store. Nodes themselves could do twice that.
pub(super) const TRANSFER_BYTES_PER_SECOND: f64 = 1e9;

/// A shorter range of closures that need no slot is done before it could be moved.
const INSTANT_RANGE_MIN: u64 = 1024;

/// How many rules' queues are searched for work that is worth moving.
const QUEUES_SEARCHED_MAX: usize = 16;

/// Moving less than this takes no longer than asking for it did.
const FREE_BYTES_MAX: u64 = 16 << 10;

/// No more work is added to a message of this size. Closures that share a gather each carry all of it.
const GIVEN_BYTES_MAX: u64 = 8 << 20;

/// A board is for one demand, by its digest, and one need.
pub(crate) type Topic = (u64, Need);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Need {
    /// The site could start such work at once.
    Idle,
    /// It has the room, but no permit. It is given another's last closure only if that one has no room.
    Room,
    /// It has no room now, but a device or some slots are idle, or this job has less than its share. Such a site
    /// is never given another's last closure, which could otherwise pass between busy sites for ever.
    Share,
}

impl Job {
    pub(super) fn trade(&mut self, env: &mut Env<'_>, load: Load) {
        let parent = self.tree.parent();
        if self.is_resting(env.core) || (parent.is_none() && self.tree.children().is_empty()) {
            return;
        }
        for demand in self.demands.digests() {
            self.boards.entry((demand, Need::Idle)).or_default();
            self.boards.entry((demand, Need::Share)).or_default();
            if self.needs_permits() {
                self.boards.entry((demand, Need::Room)).or_default();
            }
        }
        let mut boards = mem::take(&mut self.boards);
        for (&topic @ (demand, need), board) in &mut boards {
            let id = self.id;
            if !board.asking && self.wants(env, topic, load) {
                board.post(env.me);
            }
            // A lone job of plain closures has no use for the second board.
            let is_used = need != Need::Share || load.jobs > 1 || demand != PLAIN;
            let open = is_used || board.has_wants() || board.tells_of_spare();
            while open && board.has_wants() && self.can_spare(env, topic) {
                match board.take(&mut |to, message| env.send(id, to, JobMessage::Board(topic, message))) {
                    Some(wanter) if wanter != env.me => {
                        let work = self.spare(env, demand);
                        env.route(id, wanter, JobMessage::Give { work, asked: Some(topic) });
                    }
                    _ => board.asking = false,
                }
            }
            let spare = open && self.can_spare(env, topic);
            if self.roster.is_large() {
                board.pair_off(&mut |to, message| env.send(id, to, JobMessage::Board(topic, message)));
            }
            board.pass_on(spare, parent, &mut |to, message| {
                env.send(id, to, JobMessage::Board(topic, message))
            });
        }
        self.boards = boards;
    }

    /// Deals a range that only produces over the tree, to each side by its slots, so that all sites begin at once.
    /// It came from `from`, whose side has had its part.
    pub(super) fn deal(&mut self, env: &mut Env<'_>, range: Box<Range>, from: NodeId) {
        let work = Work::Range(range);
        let digest = self.demand_of(env, &work);
        let is_choosy = digest != PLAIN || self.ration.allotment.is_some();
        let mut workers = self.roster.members().iter().filter(|member| is_choosy && member.slots > 0);
        let Work::Range(mut range) = work else { return };
        if from == env.me
            && !workers.all(|member| {
                self.ration.admits(env.core, member)
                    && (digest == PLAIN || self.demands.get(digest).fits(member))
            })
        {
            return self.place(env, Work::Range(range));
        }
        let below = self.subtree_slots(env);
        let all = self.roster.slots();
        let above =
            self.tree.parent().filter(|_| self.is_home).map(|parent| (parent, all.saturating_sub(below)));
        let sides = self.slots_below.iter().map(|(&child, &slots)| (child, slots)).chain(above);
        let sides: Vec<_> = sides.filter(|&(side, _)| side != from).collect();
        let mut left = sides.iter().map(|(_, slots)| slots).sum::<u64>() + env.slots() as u64;
        // In a large network even quick closures are dealt to all, or a few sites would send all their announcements.
        let instant = !self.roster.is_large()
            && system::fits(&range.form(&self.wiring).rule.code, range.action.inputs());
        for (side, slots) in sides {
            let light = range.action.carried_bytes(|_| true) < GIVEN_BYTES_MAX;
            let worth_it = if instant { self.is_worth_splitting(&range) } else { light && range.can_split() };
            let worth_it = worth_it || (matches!(range.action, Action::Seed) && slots > 0);
            if let Some(part) = worth_it.then(|| range.split(slots, left)).flatten() {
                self.tally.of(part.rule).opened += 1;
                env.send(self.id, side, JobMessage::Deal(part));
            }
            left -= slots;
        }
        if range.cursor.positions_left() == 0 {
            return self.retire_range(env, &range);
        }
        self.enqueue(env, Work::Range(range));
    }

    pub(super) fn take_work(&mut self, env: &mut Env<'_>, work: Vec<Work>, asked: Option<Topic>) {
        asked.into_iter().for_each(|topic| self.boards.entry(topic).or_default().asking = false);
        self.ration.awaits_permit |=
            asked.is_some_and(|(demand, need)| need == Need::Idle && !self.has_permits(demand));
        for work in work {
            self.unless_homeward(env, work).into_iter().for_each(|work| self.enqueue(env, work));
        }
    }

    /// When some queued work will have waited long enough to be worth moving.
    pub(super) fn trade_deadline(&self, env: &Env<'_>) -> Option<Time> {
        let alone = self.tree.parent().is_none() && self.tree.children().is_empty();
        (self.demands.digests().filter(|_| !alone))
            .flat_map(|demand| {
                self.least_urgent(demand).map(move |queued| self.movable_at(env, demand, queued))
            })
            .filter(|&at| at > env.now)
            .min()
            .filter(|&at| at < Time::MAX)
    }

    fn wants(&self, env: &Env<'_>, (demand, need): Topic, load: Load) -> bool {
        let (queue, berths) = (&self.queue, &env.core.berths);
        let has_work = queue.lanes(demand).next().is_some()
            || queue.instant.len() + queue.ranges.len() + self.recalls.pending() > 0;
        let petition = self.petition(Lane { demand, level: 0, row: RuleId::MAX });
        // A policy can give the job its share of this node only if it has work here.
        let is_ranked = self.rank().is_some();
        let lacks_share =
            || load.jobs > 1 && (is_ranked || self.slots_taken() < env.slots().div_ceil(load.jobs));
        let is_wanted = |way: &Way| match need {
            Need::Idle | Need::Room if self.has_permits(demand) != (need == Need::Idle) => false,
            Need::Idle | Need::Room => {
                load.free_slots > 0 && berths.room(petition, &way.order) == Room::Enough
            }
            Need::Share if load.free_slots > 0 => berths.room(petition, &way.order) == Room::WorthHoarding,
            Need::Share => berths.has_devices(&way.order) && (way.has_device || lacks_share()),
        };
        !has_work
            && env.slots() > 0
            && self.demands.ways(demand).iter().any(is_wanted)
            && !self.is_wary_of(env.core, demand)
    }

    fn can_spare(&self, env: &Env<'_>, (demand, need): Topic) -> bool {
        let several = || self.queue.lanes(demand).flat_map(|(_, queue)| queue).nth(1).is_some();
        let has_room =
            || self.demands.ways(demand).iter().any(|way| env.core.berths.capacity(&way.order) > 0);
        let gives_its_last = match need {
            Need::Idle => !(self.ration.awaits_permit && has_room()),
            Need::Room => !has_room(),
            Need::Share => false,
        };
        let any = gives_its_last || !self.can_run(env, demand) || several();
        let long = |queued: &Queued| matches!(&queued.work, Work::Range(range) if range.can_split());
        let mut ranges = self.queue.ranges.iter().take(if demand == PLAIN { QUEUES_SEARCHED_MAX } else { 0 });
        ranges.any(|range| self.is_worth_splitting(range))
            || self
                .least_urgent(demand)
                .any(|queued| (any || long(queued)) && self.movable_at(env, demand, queued) <= env.now)
    }

    fn can_run(&self, env: &Env<'_>, demand: u64) -> bool {
        env.slots() > 0 && !self.demands.ways(demand).is_empty() && !self.is_barred()
    }

    /// Takes the later half of each rule's work, so that rules which feed one join stay in step at both sites.
    fn spare(&mut self, env: &Env<'_>, demand: u64) -> Vec<Work> {
        let (mut halves, mut whole) = (Vec::new(), Vec::new());
        for at in 0..self.queue.ranges.len() {
            if demand == PLAIN && self.is_worth_splitting(&self.queue.ranges[at]) {
                halves.extend(self.queue.ranges[at].halve());
            }
        }
        let (mut odd, mut carried) = (1, 0);
        for key in Vec::from_iter(self.queue.lanes(demand).map(|(lane, _)| *lane)) {
            let movable = |job: &Self, carried| {
                let last = job.queue.ready.get(&key).and_then(VecDeque::back);
                last.filter(|last| carried < GIVEN_BYTES_MAX && job.movable_at(env, demand, last) <= env.now)
                    .map(|last| last.carried_bytes)
            };
            let Some(bytes) = movable(self, carried) else { continue };
            let Some(queue) = self.queue.ready.get_mut(&key) else { continue };
            let length = queue.len() + odd;
            if let (1, Some(Queued { work: Work::Range(range), .. })) = (queue.len(), queue.back_mut())
                && let Some(half) = range.halve()
            {
                halves.push(half);
                carried += bytes;
                continue;
            }
            odd = length % 2;
            for _ in 0..length / 2 {
                let Some(bytes) = movable(self, carried) else { break };
                whole.extend(self.dequeue(key, false).map(|queued| queued.work));
                carried += bytes;
            }
        }
        halves.iter().for_each(|half| self.tally.of(half.rule).opened += 1);
        whole.into_iter().rev().chain(halves.into_iter().map(Work::Range)).collect()
    }

    fn is_worth_splitting(&self, range: &Range) -> bool {
        range.cursor.positions_left() >= INSTANT_RANGE_MIN
            && range.can_split()
            && !range.form(&self.wiring).stays_here(&range.action)
            && range.action.carried_bytes(|_| true) < GIVEN_BYTES_MAX
    }

    /// The last work of each of the lowest queues.
    fn least_urgent(&self, demand: u64) -> impl Iterator<Item = &Queued> {
        self.queue.lanes(demand).take(QUEUES_SEARCHED_MAX).filter_map(|(_, queue)| queue.back())
    }

    /// When moving the work costs less than its wait. The wait is what the queue is expected to take, or else
    /// taken to be as long again as it has been so far.
    fn movable_at(&self, env: &Env<'_>, demand: u64, queued: &Queued) -> Time {
        let bytes = queued.held_bytes.saturating_add(queued.carried_bytes);
        let is_placed = matches!(&queued.work, Work::Closure(closure) if closure.course == Course::Alone);
        let is_short = self.is_short_for(env.core, self.queue.lane(demand, queued.work.rule()));
        if !self.can_run(env, demand) || is_short || (bytes < FREE_BYTES_MAX && !is_placed) {
            return queued.since;
        }
        if queued.carried_bytes > CARRIED_BYTES_MAX || is_placed {
            return Time::MAX;
        }
        let ahead = match &queued.work {
            Work::Closure(_) => self.queue.ready_count as f64,
            Work::Range(range) => range.cursor.positions_left() as f64,
        };
        let each = self.queue.run_times.get(&queued.work.rule()).map_or(0.0, Duration::as_secs_f64);
        let excess = bytes as f64 / TRANSFER_BYTES_PER_SECOND - each * ahead / env.slots() as f64;
        queued.since.saturating_add(Duration::try_from_secs_f64(excess).unwrap_or_default())
    }
}
