//! Handing announced blocks to the local shard, and opening the closures that it decides.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use ride_closure::{Binding, Cursor, Name, Plan, Role, RuleId, Template};
use ride_index::{Cause, Decision, Port};
use ride_overlay::NodeId;

use super::tie::{Form, Tie};
use super::work::{Action, Closure, Range, WHOLE, Work};
use super::{Env, Job};
use crate::message::JobMessage;
use crate::stock::{BULKY_BYTES_MIN, QUICK_TIME_MAX, Worth};
use crate::{Block, BlockId, Fault, Made};

/// Results that came faster than this are as quickly made again as copied, however long their closure ran.
const COSTLY_BYTES_PER_SECOND_MAX: f64 = 50e6;

/// A rule's row, and for one of a scope the tie.
pub(super) type Place = (RuleId, Option<Box<Tie>>);

/// How a closure came by its results.
#[derive(Default)]
pub(super) struct Credit {
    pub elapsed: Duration,
    /// If they are from a receipt or a volunteer: the node that ran it, and whether that was in an earlier job.
    pub recalled: Option<(NodeId, bool)>,
    /// The nodes that have them, besides their holders.
    pub copies: BTreeMap<BlockId, Vec<NodeId>>,
}

impl Credit {
    pub fn ran(elapsed: Duration) -> Self {
        Self { elapsed, ..Self::default() }
    }

    pub fn worth(&self, env: &Env<'_>, made: &[Made]) -> Worth {
        let bytes = || made.iter().flat_map(Made::blocks).map(|block| block.size() as f64).sum::<f64>();
        let costly = env.core.config.tuning.costly;
        let bytes_max = self.elapsed.div_duration_f64(costly) * COSTLY_BYTES_PER_SECOND_MAX;
        match bytes() {
            bytes if self.elapsed >= costly && bytes <= bytes_max => Worth::Costly,
            bytes if self.elapsed < QUICK_TIME_MAX && bytes >= BULKY_BYTES_MIN as f64 => Worth::Quick,
            _ => Worth::Cheap,
        }
    }
}

impl Job {
    pub(super) fn deliver(
        &mut self,
        env: &mut Env<'_>,
        port: Port,
        binding: Binding,
        name: Option<Name>,
        block: Option<Block>,
    ) {
        if self.is_past(port) {
            let input = self.wiring.plan.rules[port.rule].inputs().nth(port.input);
            let name = name.or_else(|| input?.name(&binding).ok()).filter(|_| block.is_some());
            name.into_iter().for_each(|name| self.take_late(env, port, &name));
            self.matches.unread.extend(block);
        } else {
            self.shard.deliver(&self.wiring, port, binding, name, block, &mut self.matches);
            self.tally.of(port.rule);
        }
        self.take_matches(env);
    }

    /// `flooded_by` is where a block that every home needs came from.
    pub(super) fn share(
        &mut self,
        env: &mut Env<'_>,
        maker: RuleId,
        port: Port,
        name: Name,
        block: Option<Block>,
        flooded_by: Option<NodeId>,
    ) {
        if self.is_past(port) {
            return block.into_iter().for_each(|_| self.take_late(env, port, &name));
        }
        for next in flooded_by.into_iter().flat_map(|from| self.tree.onward(from)) {
            self.tally.of(maker).opened += 1;
            let (name, block) = (name.clone(), block.clone());
            env.send(self.id, next, JobMessage::Share { maker, port, name, block, flood: true });
        }
        if self.is_home {
            self.shard.share(&self.wiring, port, name, block, &mut self.matches);
            self.tally.of(port.rule);
            self.take_matches(env);
        }
    }

    /// Whether an input was taken to be complete. Only a published closure can still feed it then.
    fn is_past(&self, port: Port) -> bool {
        self.complete[port.rule] || (!self.wiring.plan.roles.is_empty() && self.shard.is_sealed(port))
    }

    /// A `find` gathers what there was, and a closure that has fired or is stuck stays so.
    fn take_late(&mut self, env: &mut Env<'_>, port: Port, name: &Name) {
        let (plan, query) = (self.wiring.plan.clone(), &self.wiring.queries[port.rule]);
        let input = plan.rules[port.rule].inputs().nth(port.input);
        let misses = |input: &Template| {
            (input.has_star() || query.is_standing()) && !matches!(plan.role(input.family), Role::Find(_))
        };
        if input.is_some_and(misses) {
            env.branch("a block comes too late for a `*`");
            let fault = Fault::new(too_late(&plan, port, name));
            self.refuse(env, (port.rule, None), plan.rules[port.rule].unbound(), fault);
        }
    }

    pub(super) fn take_matches(&mut self, env: &mut Env<'_>) {
        while let Some(block) = self.matches.unread.pop() {
            block.stored().into_iter().for_each(|stored| self.release(env, stored, WHOLE));
        }
        if self.matches.decided.is_empty() {
            return;
        }
        let mut decided = mem::take(&mut self.matches.decided);
        for (rule, binding, decision) in decided.drain(..) {
            self.tally.of(rule).decided += 1;
            let action = match decision {
                Decision::Fire { alternative, inputs } => Action::Run { alternative, inputs, weight: WHOLE },
                Decision::Skip => Action::Skip,
                Decision::Fault(error) => {
                    self.refuse(env, (rule, None), binding, Fault::new(error.to_string()));
                    continue;
                }
            };
            let query = &self.wiring.queries[rule];
            let cursor = query.fans_out().then(|| query.closures(binding.clone()));
            self.open(env, (rule, None), binding, cursor, action);
        }
        self.matches.decided = decided;
    }

    /// Opens the closure of a binding, or with a cursor the range of its closures.
    pub(super) fn open(
        &mut self,
        env: &mut Env<'_>,
        (rule, tie): Place,
        binding: Binding,
        cursor: Option<Cursor>,
        action: Action,
    ) {
        self.tally.of(rule).opened += 1;
        let Some(cursor) = cursor else {
            let cleared = self.clear(env, Closure::new((rule, tie), binding, action), true);
            return cleared.into_iter().for_each(|closure| self.place(env, Work::Closure(closure)));
        };
        let mut range = Box::new(Range { rule, tie, cursor, action, trail: env.trail });
        // The first step finds the outermost bounds, after which the range can be split.
        if let Some(ride_closure::Step::Fault(binding, error)) = range.step(&self.wiring) {
            self.refuse(env, range.place(), binding, Fault::new(error.to_string()));
        }
        let form @ Form { query, .. } = range.form(&self.wiring);
        let light = range.action.own_blocks(query).next().is_none();
        // Where one step of a job waits for the last, the other sites are idle too, and would have to ask.
        let is_for_all = || {
            self.queue.ready.is_empty()
                && form.rule.code.executor().is_some()
                && range.cursor.positions_left() >= self.roster.members().len() as u64
        };
        match light && (form.is_source() || is_for_all()) && !form.stays_here(&range.action) {
            true => self.deal(env, range, env.me),
            false => self.place(env, Work::Range(range)),
        }
    }

    /// Has the deciders of a range of bindings told of them. In a large network all sites share that.
    pub(super) fn sow(&mut self, env: &mut Env<'_>, seeds: Box<Range>) {
        if !self.roster.is_large() {
            return self.queue.ranges.push_back(seeds);
        }
        // The first step finds the bounds.
        if let (_, Some(rest)) = self.expand(env, seeds) {
            self.deal(env, rest, env.me);
        }
    }

    /// Fails a binding that never became a closure.
    pub(super) fn refuse(&mut self, env: &mut Env<'_>, place: Place, binding: Binding, fault: Fault) {
        self.tally.of(place.0).opened += 1;
        self.fail(env, Closure::new(place, binding, Action::Skip), fault, Cause::Broken);
    }
}

/// The fault of a rule that a block of an open family has come too late for.
pub(super) fn too_late(plan: &Plan, port: Port, name: &Name) -> String {
    let is_star = plan.rules[port.rule].inputs().nth(port.input).is_some_and(Template::has_star);
    format!(
        "{} was made after {} had fired, which it did when nothing else could run",
        plan.show(name),
        if is_star { "its `*`" } else { "a `*` over what follows from this rule" }
    )
}
