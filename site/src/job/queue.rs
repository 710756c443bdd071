//! Where work waits at a site, and in which order it is taken.
//!
//! Consumers go before producers: a later stratum first, and a range that only produces last. Such ranges take
//! turns, so that the blocks which a join needs from several of them are made together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ride_closure::{Code, RuleId, Step};
use ride_overlay::Time;
use rustc_hash::FxHashMap;

use super::work::{Action, Closure, Range, Work};
use super::{Env, Job};
use crate::message::JobMessage;
use crate::system;

/// A closure moves to its data only to save at least this much transfer.
const MOVE_BYTES_MIN: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Queue {
    /// Closures that need no slot.
    pub instant: VecDeque<Closure>,
    /// Ranges of them.
    pub ranges: VecDeque<Box<Range>>,
    /// Work that needs a slot, by stratum, with the time of its arrival.
    pub ready: BTreeMap<usize, VecDeque<(Work, Time)>>,
    pub ready_count: usize,
    /// Ranges that need slots and consume nothing.
    pub sources: VecDeque<Box<Range>>,
    /// A moving mean of how long each rule's closures ran here.
    pub run_times: FxHashMap<RuleId, Duration>,
}

impl Job {
    /// Sends work to the node that holds most of its bytes, or else queues it here.
    pub(super) fn place(&mut self, env: &mut Env<'_>, work: Work) {
        let (rule, action) = work.parts();
        let mut bytes = BTreeMap::new();
        for stored in action.own_blocks(&self.wiring.queries[rule]) {
            let sum: &mut u64 = bytes.entry(stored.id.holder).or_default();
            *sum = sum.saturating_add(stored.size);
        }
        let here = bytes.get(&env.me).copied().unwrap_or(0);
        let has_slots = |node| env.view.member(node).is_some_and(|member| member.slots > 0);
        let best = bytes
            .into_iter()
            .filter(|&(node, _)| has_slots(node))
            .max_by_key(|&(node, sum)| (sum, Reverse(node)));
        let to = match (self.is_at_home(&work), best) {
            (true, _) => self.origin(),
            (false, Some((node, sum))) if sum.saturating_sub(here) >= MOVE_BYTES_MIN => node,
            (false, _) => env.me,
        };
        if to == env.me {
            self.enqueue(env, work);
        } else {
            env.route(self.id, to, JobMessage::Give { work: vec![work], asked: None });
        }
    }

    pub(super) fn enqueue(&mut self, env: &Env<'_>, work: Work) {
        let (id, action) = work.parts();
        let rule = &self.wiring.plan.rules[id];
        let instant =
            self.stays_here(id, action) || (env.slots() > 0 && system::fits(&rule.code, action.inputs()));
        match work {
            Work::Closure(closure) if instant => self.queue.instant.push_back(closure),
            Work::Range(range) if instant => self.queue.ranges.push_back(range),
            Work::Range(range) if self.is_source(id) => self.queue.sources.push_back(range),
            work => {
                self.tally.of(id).ready += i64::from(matches!(work, Work::Closure(_)));
                self.queue.ready.entry(rule.stratum).or_default().push_back((work, env.now));
                self.queue.ready_count += 1;
            }
        }
    }

    /// Takes from one end of a stratum's queue.
    pub(super) fn dequeue(&mut self, stratum: usize, front: bool) -> Option<(Work, Time)> {
        let queue = self.queue.ready.get_mut(&stratum)?;
        let (work, since) = if front { queue.pop_front() } else { queue.pop_back() }?;
        if queue.is_empty() {
            self.queue.ready.remove(&stratum);
        }
        self.queue.ready_count -= 1;
        self.tally.of(work.rule()).ready -= i64::from(matches!(work, Work::Closure(_)));
        Some((work, since))
    }

    /// Whether the work is only bookkeeping, which is done where it is and by a node without slots too.
    pub(super) fn stays_here(&self, rule: RuleId, action: &Action) -> bool {
        !matches!(action, Action::Run { .. })
            || matches!(self.wiring.plan.rules[rule].code, Code::Load(_) | Code::Save(_))
    }

    /// Whether the rule's closures are one range, which consumes nothing as it goes.
    pub(super) fn is_source(&self, rule: RuleId) -> bool {
        self.wiring.plan.rules[rule].inputs().all(|input| input.variables().next().is_none())
    }

    fn is_at_home(&self, work: &Work) -> bool {
        let (rule, action) = work.parts();
        matches!(action, Action::Run { .. }) && self.stays_here(rule, action)
    }

    pub fn can_start(&self, env: &Env<'_>) -> bool {
        // Claims take a round trip, so a few are sent ahead; more would expand the range before its time.
        let may_expand = !env.congested && self.claims.pending() < 2 * env.slots();
        match self.queue.ready.last_key_value().and_then(|(_, queue)| queue.front()) {
            Some((Work::Closure(_), _)) => true,
            Some((Work::Range(_), _)) => may_expand,
            None => may_expand && !self.queue.sources.is_empty(),
        }
    }

    /// Takes the most urgent closure that needs a slot, or takes one step towards it.
    pub(super) fn next_for_slot(&mut self, env: &mut Env<'_>) -> Option<Closure> {
        let Some(&stratum) = self.queue.ready.keys().next_back() else {
            let range = self.queue.sources.pop_front()?;
            let (closure, rest) = self.expand(env, range);
            self.queue.sources.extend(rest);
            return closure;
        };
        match self.dequeue(stratum, true)? {
            (Work::Closure(closure), _) => Some(closure),
            (Work::Range(range), since) => {
                let (closure, rest) = self.expand(env, range);
                if let Some(rest) = rest {
                    self.queue.ready.entry(stratum).or_default().push_front((Work::Range(rest), since));
                    self.queue.ready_count += 1;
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
        match range.cursor.step(&self.wiring.plan.rules[id]) {
            None | Some(Step::Nothing) => {}
            Some(Step::Fault(binding, error)) => {
                self.refuse(id, binding, format!("its `for` cannot be evaluated: {error}"))
            }
            Some(Step::Binding(binding)) => {
                self.tally.of(id).opened += 1;
                if matches!(range.action, Action::Seed) {
                    let home = self.roster.home(self.wiring.key(id, &binding));
                    env.route(self.id, home, JobMessage::Seed { rule: id, binding });
                } else {
                    closure = self.clear(
                        env,
                        Closure { rule: id, binding, action: range.action.share(1), tries: 0 },
                        false,
                    );
                }
            }
        }
        if range.cursor.positions_left() > 0 {
            return (closure, Some(range));
        }
        self.retire_work(env, id, &range.action);
        (closure, None)
    }
}
