//! Work stealing: when a site wants work, what another can spare, and handing it over.

use std::time::Duration;

use ride_overlay::{NodeId, Time};
use serde::{Deserialize, Serialize};

use super::work::{Range, Work};
use super::{Env, Job, Load};
use crate::message::JobMessage;
use crate::system;

/// What a move is taken to cost. An encrypted link between nearby nodes carries about this much.
const TRANSFER_BYTES_PER_SECOND: f64 = 200e6;

/// A shorter range of closures that need no slot is done before it could be moved.
const INSTANT_RANGE_MIN: u64 = 1024;

/// How many strata's queues are searched for work that is worth moving.
const STRATA_SEARCHED_MAX: usize = 8;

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
        if parent.is_none() && self.tree.children().is_empty() {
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
                        let work = self.spare(env, need);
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
        let instant = system::fits(&self.wiring.plan.rules[range.rule].code, range.action.inputs());
        for (side, slots) in sides {
            let worth_it = if instant { self.is_worth_splitting(&range) } else { range.can_split() };
            if let Some(part) = worth_it.then(|| range.split(slots, left)).flatten() {
                self.tally.of(part.rule).opened += 1;
                env.send(self.id, side, JobMessage::Deal(part));
            }
            left -= slots;
        }
        if range.cursor.positions_left() == 0 {
            return self.retire_work(env, range.rule, &range.action);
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
        self.movable_at(env).map(|(_, at)| at).filter(|&at| at > env.now && !alone).min()
    }

    fn wants(&self, env: &Env<'_>, need: Need, load: Load) -> bool {
        let queue = &self.queue;
        let has_work = queue.ready_count + queue.sources.len() + queue.instant.len() + queue.ranges.len() > 0;
        !has_work
            && match need {
                Need::Idle => load.free_slots > 0,
                Need::Share => load.free_slots == 0 && self.running() < env.slots().div_ceil(load.jobs),
            }
    }

    fn can_spare(&self, env: &Env<'_>, need: Need) -> bool {
        let queue = &self.queue;
        let all = need == Need::Idle || env.slots() == 0;
        let long = |(work, _): &(Work, _)| matches!(work, Work::Range(range) if range.can_split());
        let mut movable = self.movable_at(env).filter(|&(_, at)| at <= env.now).map(|(stratum, _)| stratum);
        queue.ranges.iter().take(STRATA_SEARCHED_MAX).any(|range| self.is_worth_splitting(range))
            || queue.sources.len() > usize::from(!all)
            || queue.sources.iter().any(|range| range.can_split())
            || movable.any(|stratum| all || queue.ready_count > 1 || queue.ready[&stratum].iter().any(long))
    }

    /// Takes about half of the queued work. Ranges are each cut in the middle, so that those which feed one
    /// join stay in step at both sites.
    fn spare(&mut self, env: &Env<'_>, need: Need) -> Vec<Work> {
        let mut given = Vec::new();
        for at in 0..self.queue.ranges.len() {
            if self.is_worth_splitting(&self.queue.ranges[at]) {
                given.extend(self.queue.ranges[at].halve());
            }
        }
        given.extend(self.queue.sources.iter_mut().filter_map(|range| range.halve()));
        let split = given.len();
        let mut work: Vec<_> = given.into_iter().map(Work::Range).collect();

        let all = need == Need::Idle || env.slots() == 0;
        let round_up = usize::from(all && split == 0);
        if split == 0 {
            let keep = self.queue.sources.len() - (self.queue.sources.len() + round_up) / 2;
            work.extend(self.queue.sources.drain(keep..).map(Work::Range));
        }
        for _ in 0..((self.queue.ready_count + round_up) / 2).max(work.is_empty().into()) {
            let Some((stratum, _)) = self.movable_at(env).find(|&(_, at)| at <= env.now) else { break };
            let last = self
                .queue
                .ready
                .get_mut(&stratum)
                .filter(|queue| queue.len() == 1)
                .and_then(|q| q.back_mut());
            if let Some((Work::Range(range), _)) = last
                && let Some(half) = range.halve()
            {
                self.tally.of(half.rule).opened += 1;
                work.push(Work::Range(half));
                break;
            }
            work.extend(self.dequeue(stratum, false).map(|(work, _)| work));
        }
        work[..split].iter().for_each(|half| self.tally.of(half.rule()).opened += 1);
        work.reverse();
        work
    }

    fn is_worth_splitting(&self, range: &Range) -> bool {
        range.cursor.positions_left() >= INSTANT_RANGE_MIN
            && range.can_split()
            && !self.stays_here(range.rule, &range.action)
    }

    /// For the least urgent work of the earliest strata: when moving it costs less than its wait. The wait is
    /// what the queue is expected to take, or else taken to be as long again as it has been so far.
    fn movable_at<'a>(&'a self, env: &'a Env<'_>) -> impl Iterator<Item = (usize, Time)> + 'a {
        self.queue.ready.iter().take(STRATA_SEARCHED_MAX).filter_map(move |(&stratum, queue)| {
            let (work, since) = queue.back()?;
            let (rule, action) = work.parts();
            let here =
                action.own_blocks(&self.wiring.queries[rule]).filter(|stored| stored.id.holder == env.me);
            let bytes: f64 = here.map(|stored| stored.size as f64).sum();
            let ahead = match work {
                Work::Closure(_) => self.queue.ready_count as f64,
                Work::Range(range) => range.cursor.positions_left() as f64,
            };
            let each = self.queue.run_times.get(&rule).map_or(0.0, Duration::as_secs_f64);
            let expected = if env.slots() == 0 { f64::INFINITY } else { each * ahead / env.slots() as f64 };
            let excess =
                Duration::try_from_secs_f64(bytes / TRANSFER_BYTES_PER_SECOND - expected).unwrap_or_default();
            Some((stratum, since.saturating_add(excess)))
        })
    }
}
