//! Work stealing: when a site wants work, what another can spare, and handing it over.

use std::collections::VecDeque;
use std::time::Duration;

use ride_overlay::{NodeId, Time};
use serde::{Deserialize, Serialize};

use super::queue::Queued;
use super::work::{CARRIED_BYTES_MAX, Course, Range, Work};
use super::{Env, Job, Load};
use crate::message::JobMessage;
use crate::system;

/// What a move is taken to cost. An encrypted link between nearby nodes carries about this much.
pub(super) const TRANSFER_BYTES_PER_SECOND: f64 = 200e6;

/// A shorter range of closures that need no slot is done before it could be moved.
const INSTANT_RANGE_MIN: u64 = 1024;

/// How many rules' queues are searched for work that is worth moving.
const QUEUES_SEARCHED_MAX: usize = 16;

/// Moving less than this takes no longer than asking for it did.
const FREE_BYTES_MAX: u64 = 16 << 10;

/// No more work is added to a message of this size. Closures that share a gather each carry all of it.
const GIVEN_BYTES_MAX: u64 = 8 << 20;

/// Each has its own board.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Need {
    /// The site has a free slot.
    Idle,
    /// Other jobs hold all its slots, and this one has no closure there to claim its share with. Such a site
    /// is never given another's last closure, which could otherwise pass between busy sites for ever.
    Share,
}

impl Job {
    pub(super) fn trade(&mut self, env: &mut Env<'_>, load: Load) {
        let parent = self.tree.parent();
        if self.is_resting(env.core) || (parent.is_none() && self.tree.children().is_empty()) {
            return;
        }
        for need in [Need::Idle, Need::Share] {
            let id = self.id;
            if self.wants(env, need, load) {
                self.boards[need as usize].post(env.me);
            }
            let board = &self.boards[need as usize];
            // A lone job has no use for the second board.
            let open = need == Need::Idle || load.jobs > 1 || board.has_wants() || board.tells_of_spare();
            while open && self.boards[need as usize].has_wants() && self.can_spare(env, need) {
                let board = &mut self.boards[need as usize];
                match board.take(&mut |to, message| env.send(id, to, JobMessage::Board(need, message))) {
                    Some(wanter) if wanter != env.me => {
                        let work = self.spare(env);
                        env.route(id, wanter, JobMessage::Give { work, asked: Some(need) });
                    }
                    _ => board.asking = false,
                }
            }
            let spare = open && self.can_spare(env, need);
            let send = &mut |to, message| env.send(id, to, JobMessage::Board(need, message));
            self.boards[need as usize].pass_on(spare, parent, send);
        }
    }

    /// Deals a range that only produces over the tree, to each side by its slots, so that all sites begin at once.
    /// It came from `from`, whose side has had its part.
    pub(super) fn deal(&mut self, env: &mut Env<'_>, mut range: Box<Range>, from: NodeId) {
        let below = self.subtree_slots(env);
        let all: u64 = self.roster.members().iter().map(|member| u64::from(member.slots)).sum();
        let above =
            self.tree.parent().filter(|_| self.is_home).map(|parent| (parent, all.saturating_sub(below)));
        let sides = self.slots_below.iter().map(|(&child, &slots)| (child, slots)).chain(above);
        let sides: Vec<_> = sides.filter(|&(side, _)| side != from).collect();
        let mut left = sides.iter().map(|(_, slots)| slots).sum::<u64>() + env.slots() as u64;
        let instant = system::fits(&range.form(&self.wiring).rule.code, range.action.inputs());
        for (side, slots) in sides {
            let light = range.action.carried_bytes(|_| true) < GIVEN_BYTES_MAX;
            let worth_it = if instant { self.is_worth_splitting(&range) } else { light && range.can_split() };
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

    pub(super) fn take_work(&mut self, env: &mut Env<'_>, work: Vec<Work>, asked: Option<Need>) {
        asked.into_iter().for_each(|need| self.boards[need as usize].asking = false);
        work.into_iter().for_each(|work| self.enqueue(env, work));
    }

    /// When some queued work will have waited long enough to be worth moving.
    pub(super) fn trade_deadline(&self, env: &Env<'_>) -> Option<Time> {
        let alone = self.tree.parent().is_none() && self.tree.children().is_empty();
        self.least_urgent()
            .map(|queued| self.movable_at(env, queued))
            .filter(|&at| at > env.now && !alone)
            .min()
            .filter(|&at| at < Time::MAX)
    }

    fn wants(&self, env: &Env<'_>, need: Need, load: Load) -> bool {
        let queue = &self.queue;
        let has_work =
            queue.ready_count + queue.instant.len() + queue.ranges.len() + self.recalls.pending() > 0;
        !has_work
            && match need {
                Need::Idle => load.free_slots > 0,
                Need::Share => load.free_slots == 0 && self.slots_taken() < env.slots().div_ceil(load.jobs),
            }
    }

    fn can_spare(&self, env: &Env<'_>, need: Need) -> bool {
        let any = need == Need::Idle || env.slots() == 0 || self.queue.ready_count > 1;
        let long = |queued: &Queued| matches!(&queued.work, Work::Range(range) if range.can_split());
        self.queue.ranges.iter().take(QUEUES_SEARCHED_MAX).any(|range| self.is_worth_splitting(range))
            || self
                .least_urgent()
                .any(|queued| (any || long(queued)) && self.movable_at(env, queued) <= env.now)
    }

    /// Takes the later half of each rule's work, so that rules which feed one join stay in step at both sites.
    fn spare(&mut self, env: &Env<'_>) -> Vec<Work> {
        let (mut halves, mut whole) = (Vec::new(), Vec::new());
        for at in 0..self.queue.ranges.len() {
            if self.is_worth_splitting(&self.queue.ranges[at]) {
                halves.extend(self.queue.ranges[at].halve());
            }
        }
        let (mut odd, mut carried) = (1, 0);
        for key in Vec::from_iter(self.queue.ready.keys().copied()) {
            let movable = |job: &Self, carried| {
                let last = job.queue.ready.get(&key).and_then(VecDeque::back);
                last.filter(|last| carried < GIVEN_BYTES_MAX && job.movable_at(env, last) <= env.now)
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
    fn least_urgent(&self) -> impl Iterator<Item = &Queued> {
        self.queue.ready.values().take(QUEUES_SEARCHED_MAX).filter_map(VecDeque::back)
    }

    /// When moving the work costs less than its wait. The wait is what the queue is expected to take, or else
    /// taken to be as long again as it has been so far.
    fn movable_at(&self, env: &Env<'_>, queued: &Queued) -> Time {
        let bytes = queued.held_bytes.saturating_add(queued.carried_bytes);
        let is_placed = matches!(&queued.work, Work::Closure(closure) if closure.course == Course::Alone);
        if env.slots() == 0 || (bytes < FREE_BYTES_MAX && !is_placed) {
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
