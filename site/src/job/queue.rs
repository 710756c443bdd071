//! Where work waits at a site, and in which order it is taken.
//!
//! Consumers go before producers: each rule has a level, and the highest goes first. Rules of one level take
//! turns, so that the blocks which a join needs from several of them are made together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ride_closure::{Code, Plan, Rule, RuleId, Step};
use ride_index::Cause;
use ride_overlay::{Member, Time};
use rustc_hash::FxHashMap;

use super::demand::PLAIN;
use super::gang::Ganging;
use super::lease::stir;
use super::tie::Form;
use super::work::{Action, CARRIED_BYTES_MAX, Closure, Course, Range, Work};
use super::{Env, Job};
use crate::block::Custody;
use crate::message::JobMessage;
use crate::{Fault, system};

/// A closure moves to its data only to save at least this much transfer, and only if it carries less than
/// this of what other closures carry too.
const MOVE_BYTES_MIN: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Queue {
    /// Closures that need no slot.
    pub instant: VecDeque<Closure>,
    /// Ranges of them.
    pub ranges: VecDeque<Box<Range>>,
    /// Work that needs a slot. No queue is empty.
    pub ready: BTreeMap<Lane, VecDeque<Queued>>,
    pub ready_count: usize,
    pub ganging: Ganging,
    /// A moving mean of how long each rule's closures ran here.
    pub run_times: FxHashMap<RuleId, Duration>,
    levels: Vec<usize>,
    /// How much work it has sent on for not fitting this node.
    placed: u64,
    /// The rule of each level that had the last turn.
    turns: FxHashMap<usize, RuleId>,
}

/// The work of one rule that needs the same of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Lane {
    pub demand: u64,
    pub level: usize,
    pub row: RuleId,
}

pub(super) struct Queued {
    pub work: Work,
    pub since: Time,
    /// The size of the message that would move it.
    pub carried_bytes: u64,
    /// What another node would have to fetch from here.
    pub held_bytes: u64,
}

impl Queue {
    /// A rule's level is the most rules of users' code that a block passes on its way there. An input that all
    /// its closures share does not count, since they do not consume it one by one.
    pub fn new(plan: &Plan) -> Self {
        let mut order: Vec<_> = plan.rules.iter().filter(|rule| rule.within.is_none()).collect();
        order.sort_by_key(|rule| rule.stratum);
        let mut strata = vec![0; plan.rules.len()];
        for rule in order {
            let consumed = rule.inputs().zip(&rule.feeders);
            let consumed =
                consumed.filter(|(input, _)| rule.variables.is_empty() || input.variables().next().is_some());
            for feeder in consumed.flat_map(|(_, feeders)| feeders).map(|&feeder| &plan.rules[feeder]) {
                let step = feeder.stratum < rule.stratum && feeder.code.executor().is_some();
                strata[rule.stratum] = strata[rule.stratum].max(strata[feeder.stratum] + usize::from(step));
            }
        }
        let level = |(id, rule): (RuleId, &Rule)| {
            strata[plan.rules[plan.outermost(id)].stratum] + rule.within.map_or(0, |_| rule.stratum)
        };
        let mut levels = Vec::from_iter(plan.rules.iter().enumerate().map(level));
        // What a closure has published goes before the next publisher.
        levels.push(levels.iter().max().map_or(0, |level| level + 1));
        Self { levels, ..Self::default() }
    }

    /// The lanes of a demand, the least urgent first.
    pub fn lanes(&self, demand: u64) -> impl DoubleEndedIterator<Item = (&Lane, &VecDeque<Queued>)> {
        self.ready
            .range(Lane { demand, level: 0, row: 0 }..=Lane { demand, level: usize::MAX, row: RuleId::MAX })
    }

    /// The lane of a demand whose turn it is.
    pub fn next(&self, demand: u64) -> Option<Lane> {
        let last = *self.lanes(demand).next_back()?.0;
        let after = self.turns.get(&last.level).map_or(0, |rule| rule + 1);
        let first = Lane { row: if after > last.row { 0 } else { after }, ..last };
        self.ready.range(first..).next().map(|(lane, _)| *lane)
    }

    /// Orders the lanes of one level by their turns.
    pub fn turns_until(&self, lane: Lane) -> usize {
        lane.row.wrapping_sub(self.turns.get(&lane.level).map_or(0, |rule| rule + 1))
    }

    /// About how many closures a lane has.
    pub fn length(&self, lane: Lane) -> u64 {
        let Some(queue) = self.ready.get(&lane) else { return 0 };
        let ends = [queue.front(), queue.back().filter(|_| queue.len() > 1)].into_iter().flatten();
        let more = |queued: &Queued| {
            if let Work::Range(range) = &queued.work { range.cursor.positions_left() } else { 0 }
        };
        ends.map(more).fold(queue.len() as u64, u64::saturating_add)
    }

    pub fn lane(&self, demand: u64, row: RuleId) -> Lane {
        Lane { demand, level: self.levels[row], row }
    }

    fn push(&mut self, demand: u64, queued: Queued, front: bool) {
        let queue = self.ready.entry(self.lane(demand, queued.work.rule())).or_default();
        if front {
            queue.push_front(queued)
        } else {
            queue.push_back(queued)
        }
        self.ready_count += 1;
    }
}

impl Job {
    /// Sends work to the node that holds most of its bytes, or else queues it here.
    pub(super) fn place(&mut self, env: &mut Env<'_>, work: Work) {
        if self.must_ask(&work) {
            return self.enqueue(env, work);
        }
        let is_light = work.form(&self.wiring).stays_here(work.parts().1);
        let digest = if is_light { PLAIN } else { self.demand_of(env, &work) };
        let (form, action, demand) = (work.form(&self.wiring), work.parts().1, self.demands.get(digest));
        let (query, view) = (form.query, &env.core.view);
        let mut bytes = BTreeMap::new();
        for stored in action.own_blocks(query).filter(|stored| stored.custody != Custody::Absent) {
            let sum: &mut u64 = bytes.entry(stored.holder).or_default();
            *sum = sum.saturating_add(stored.size);
        }
        let here = bytes.get(&env.me).copied().unwrap_or(0);
        let fits = |member: &Member| if digest == PLAIN { member.slots > 0 } else { demand.fits(member) };
        let has_slots = |node| {
            view.member(node).is_some_and(|m| fits(m) && self.ration.admits(env.core, m))
                && !view.is_leaving(node)
        };
        let best = bytes
            .into_iter()
            .filter(|&(node, _)| has_slots(node))
            .max_by_key(|&(node, sum)| (sum, Reverse(node)));
        let worth_it = |saved: u64| {
            saved >= MOVE_BYTES_MIN
                && action.carried_bytes(|input| !query.is_direct(input)) < MOVE_BYTES_MIN
                && action.carried_bytes(|_| true) < saved.min(CARRIED_BYTES_MAX)
        };
        let to = match (form.is_at_home(action), best) {
            (true, _) => self.admission.origin,
            // If it kills its node, that had better not be a voter.
            _ if matches!(&work, Work::Closure(closure) if closure.course == Course::Alone) => {
                let spare = self.roster.members().iter().rev().map(|member| member.id);
                let mut spare =
                    [env.me].into_iter().chain(spare).filter(|&node| has_slots(node) && !view.is_voter(node));
                spare.next().unwrap_or(env.me)
            }
            (false, Some((node, sum))) if worth_it(sum.saturating_sub(here)) => node,
            // Each such node gets its part, and they steal from each other.
            (false, _) if digest != PLAIN && self.demands.ways(digest).is_empty() => {
                self.queue.placed += 1;
                let members = self.roster.members();
                let (before, after) =
                    members.split_at(stir(env.me.0 ^ self.queue.placed) as usize % members.len());
                let able = after.iter().chain(before).map(|member| member.id).filter(|&node| has_slots(node));
                let able = able.take(if self.roster.is_large() { 1 } else { usize::MAX });
                able.min_by_key(|node| stir(node.0 ^ self.queue.placed)).unwrap_or(env.me)
            }
            (false, _) => env.me,
        };
        if to == env.me {
            self.enqueue(env, work);
        } else if let Some(work) = self.unless_homeward(env, work) {
            env.route(self.id, to, JobMessage::Give { work: vec![work], asked: None });
        }
    }

    pub(super) fn enqueue(&mut self, env: &mut Env<'_>, mut work: Work) {
        work.follow(env.trail);
        if self.recalls.is_on() {
            // Ranges are walked ahead of the slots, since most of their closures may be over already.
            let must_ask = self.must_ask(&work);
            work = match work {
                Work::Range(range) if must_ask || range.action.absent_blocks().next().is_some() => {
                    return self.queue.ranges.push_back(range);
                }
                Work::Closure(closure) if must_ask => return self.ask_for_receipt(env, closure),
                // It does not read its inputs.
                Work::Closure(closure) if matches!(closure.form(&self.wiring).rule.code, Code::Unlink(_)) => {
                    Work::Closure(closure)
                }
                Work::Closure(closure) => match self.await_absent(env, closure) {
                    Some(closure) => Work::Closure(closure),
                    None => return,
                },
                range => range,
            };
        }
        let work = match work {
            Work::Closure(closure) if self.is_gang(&closure) => return self.call_up(env, closure),
            work => work,
        };
        let (id, action) = work.parts();
        let form @ Form { rule, query, .. } = work.form(&self.wiring);
        let is_instant = || {
            (env.slots() > 0 || self.lends())
                && rule.options.on.is_none()
                && system::fits(&rule.code, action.inputs())
        };
        if form.stays_here(action) || is_instant() {
            return match work {
                Work::Closure(closure) => self.queue.instant.push_back(closure),
                Work::Range(range) => self.queue.ranges.push_back(range),
            };
        }
        let held = action.own_blocks(query).filter(|stored| stored.holder == env.me);
        let held_bytes = held.map(|stored| stored.size).fold(0, u64::saturating_add);
        let (carried_bytes, single) = (action.carried_bytes(|_| true), matches!(work, Work::Closure(_)));
        // A closure that has left its range goes before the rest of it. A recursion goes depth first, so that few of its
        // publications wait at a time, and thieves take the large parts.
        let front = id == self.published_row()
            || (query.fans_out()
                && matches!(&work, Work::Closure(closure) if closure.course != Course::Asked));
        let digest = self.demand_of(env, &work);
        let (demand, view) = (self.demands.get(digest), &env.core.view);
        if digest != PLAIN && self.demands.ways(digest).is_empty() && demand.is_unmet(view) {
            match work {
                Work::Range(range) if range.has_no_closure(&self.wiring) => {
                    return self.queue.ranges.push_back(range);
                }
                Work::Closure(_) | Work::Range(_) if self.admission.is_alone => {
                    let fault = Fault::new(format!("no node fits it: it needs {}", demand.explain(view)));
                    return self.turn_away(env, work, fault);
                }
                _ => {}
            }
        }
        self.tally.of(id).ready += i64::from(single);
        self.queue.push(digest, Queued { work, since: env.now, carried_bytes, held_bytes }, front);
    }

    /// Fails a closure, or all of a range as one.
    fn turn_away(&mut self, env: &mut Env<'_>, work: Work, fault: Fault) {
        match work {
            // Its code has failed, and no further try can be had.
            Work::Closure(closure) if closure.tries > 0 => self.give_up(env, closure, fault),
            Work::Closure(closure) => self.fail(env, closure, fault, Cause::Broken),
            Work::Range(mut range) => {
                self.refuse(env, range.place(), range.cursor.start().clone(), fault);
                self.retire_range(env, &range);
            }
        }
    }

    /// Takes from one end of a rule's queue.
    pub(super) fn dequeue(&mut self, key: Lane, front: bool) -> Option<Queued> {
        let queue = self.queue.ready.get_mut(&key)?;
        let queued = if front { queue.pop_front() } else { queue.pop_back() }?;
        if queue.is_empty() {
            self.queue.ready.remove(&key);
        }
        self.queue.ready_count -= 1;
        self.tally.of(key.row).ready -= i64::from(matches!(queued.work, Work::Closure(_)));
        Some(queued)
    }

    /// Takes a lane's next closure, or takes one step towards it.
    pub(super) fn next_in(&mut self, env: &mut Env<'_>, lane: Lane) -> Option<Closure> {
        self.queue.turns.insert(lane.level, lane.row);
        let queued = self.dequeue(lane, true)?;
        match queued.work {
            Work::Closure(closure) => Some(closure),
            Work::Range(range) => {
                let (closure, rest) = self.expand(env, range);
                if let Some(rest) = rest {
                    self.queue.push(lane.demand, Queued { work: Work::Range(rest), ..queued }, true);
                }
                closure
            }
        }
    }

    /// Takes one step of a range. Gives a closure that may start, if there is one, and what is left.
    pub(super) fn expand(
        &mut self,
        env: &mut Env<'_>,
        mut range: Box<Range>,
    ) -> (Option<Closure>, Option<Box<Range>>) {
        let id = range.rule;
        let mut closure = None;
        match range.step(&self.wiring) {
            None | Some(Step::Nothing) => {}
            Some(Step::Fault(binding, error)) => {
                let fault = Fault::new(format!("its `for` cannot be evaluated: {error}"));
                self.refuse(env, range.place(), binding, fault)
            }
            Some(Step::Binding(binding)) => {
                self.tally.of(id).opened += 1;
                if matches!(range.action, Action::Seed) {
                    env.trail = self.bare_trail(env.now);
                    let home = self.roster.home(self.wiring.key(id, &binding));
                    env.route(self.id, home, JobMessage::Seed { rule: id, binding });
                } else {
                    env.trail = range.trail;
                    let new = Closure::new(range.place(), binding, range.action.share(1));
                    closure = self.clear(env, Closure { trail: range.trail, ..new }, false);
                }
            }
        }
        if range.cursor.positions_left() > 0 {
            return (closure, Some(range));
        }
        self.retire_range(env, &range);
        (closure, None)
    }
}
