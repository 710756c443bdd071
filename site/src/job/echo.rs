//! Announcing results to the sites that decide their readers, and acting on what the local shard decides.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use ride_closure::{Binding, Cursor, Name, Output, RuleId, Value};
use ride_index::{Cause, Decision, Port, Route};
use ride_overlay::NodeId;

use super::holdings::Hold;
use super::work::{Action, Closure, Range, WHOLE, Work};
use super::{Env, Job};
use crate::block::Custody;
use crate::memory::{Fate, Stage, Written};
use crate::message::JobMessage;
use crate::stock::Worth;
use crate::{Block, BlockId, Failure, Fault, Made, Step};

/// Results that came faster than this are as quickly made again as copied, however long their closure ran.
const COSTLY_BYTES_PER_SECOND_MAX: f64 = 50e6;

/// How a closure came by its results.
#[derive(Default)]
pub(super) struct Credit {
    pub elapsed: Duration,
    /// If they are from a receipt: the node that ran it, and whether that was in an earlier job.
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
        if self.elapsed >= costly && bytes() <= bytes_max { Worth::Costly } else { Worth::Cheap }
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
        self.shard.deliver(&self.wiring, port, binding, name, block, &mut self.matches);
        self.tally.of(port.rule);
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
                    self.refuse(rule, binding, error.to_string());
                    continue;
                }
            };
            let query = &self.wiring.queries[rule];
            let cursor = query.fans_out().then(|| query.closures(binding.clone()));
            self.open(env, rule, binding, cursor, action);
        }
        self.matches.decided = decided;
    }

    /// Opens the closure of a binding, or with a cursor the range of its closures.
    pub(super) fn open(
        &mut self,
        env: &mut Env<'_>,
        rule: RuleId,
        binding: Binding,
        cursor: Option<Cursor>,
        action: Action,
    ) {
        self.tally.of(rule).opened += 1;
        let Some(mut cursor) = cursor else {
            let closure = Closure::new(rule, binding, action);
            return self
                .clear(env, closure, true)
                .into_iter()
                .for_each(|c| self.place(env, Work::Closure(c)));
        };
        // The first step finds the outermost bounds, after which the range can be split.
        if let Some(ride_closure::Step::Fault(binding, error)) = cursor.step(&self.wiring.plan.rules[rule]) {
            self.refuse(rule, binding, error.to_string());
        }
        let light = action.own_blocks(&self.wiring.queries[rule]).next().is_none();
        let dealt = light && self.is_source(rule) && !self.stays_here(rule, &action);
        let range = Box::new(Range { rule, cursor, action });
        if dealt { self.deal(env, range, env.me) } else { self.place(env, Work::Range(range)) }
    }

    /// Ends a closure whose code succeeded.
    pub(super) fn succeed(
        &mut self,
        env: &mut Env<'_>,
        closure: Closure,
        made: impl AsRef<[Made]> + IntoIterator<Item = Made>,
        credit: &Credit,
    ) {
        let worth = if credit.elapsed.is_zero() { Worth::Cheap } else { credit.worth(env, made.as_ref()) };
        let wiring = self.wiring.clone();
        let id = closure.rule;
        let mut results = smallvec::SmallVec::new();
        for (result, made) in wiring.plan.rules[id].results.iter().zip(made) {
            let Ok(name) = result.template.name(&closure.binding) else { continue };
            results.push(match made {
                Made::One(block) => {
                    let size = block.size();
                    self.announce(env, id, name, Some(block), (worth, credit));
                    Written::Bytes(size)
                }
                Made::Many(entries) => {
                    let written = self.memory.entries(&entries);
                    for (entry, block) in entries {
                        let mut name = name.clone();
                        name.segments.push(Value::text(&entry));
                        self.announce(env, id, name, Some(block), (worth, credit));
                    }
                    written
                }
                Made::Published(_) | Made::Labels(_) => continue,
                Made::Unwritten => {
                    self.announce_skip(env, id, &closure.binding, result);
                    Written::Nothing
                }
            });
        }
        self.tally.succeed(id, credit.recalled);
        let (alternative, by) = (closure.action.alternative(), credit.recalled.map(|(node, _)| node));
        self.close(env, closure, Stage::Made { alternative, elapsed: credit.elapsed, by, results });
    }

    pub(super) fn skip(&mut self, env: &mut Env<'_>, closure: Closure) {
        let wiring = self.wiring.clone();
        let rule = &wiring.plan.rules[closure.rule];
        if self.ends_recurrence(&closure) {
            self.tally.holes(closure.rule, &rule.results, &[], Cause::Skipped);
        } else {
            rule.results
                .iter()
                .for_each(|result| self.announce_skip(env, closure.rule, &closure.binding, result));
        }
        self.tally.of(closure.rule).skipped += 1;
        self.close(env, closure, Stage::Skipped);
    }

    /// Announcing such a closure's skip would skip the next one, and so on for ever.
    pub(super) fn ends_recurrence(&self, closure: &Closure) -> bool {
        matches!(closure.action, Action::Skip)
            && self.wiring.plan.rules[closure.rule].recursive
            && self.wiring.queries[closure.rule].is_standing()
    }

    /// Ends a closure for good, without results.
    pub(super) fn fail(&mut self, env: &mut Env<'_>, closure: Closure, fault: Fault, cause: Cause) {
        if closure.remake.is_some() {
            return self.end_remake(env, closure, None);
        }
        self.report_failure(closure.rule, &closure.binding, closure.tries, &fault, cause);
        self.close(env, closure, Stage::Failed(Box::new(fault)));
    }

    /// Repeats a failure that an earlier generation had at a node.
    pub(super) fn fail_at(&mut self, env: &mut Env<'_>, closure: Closure, fault: Fault, node: NodeId) {
        let node = env.core.view.member(node).map_or_else(|| node.to_string(), ToString::to_string);
        let here = mem::replace(&mut self.memory.node, node);
        self.fail(env, closure, fault, Cause::Broken);
        self.memory.node = here;
    }

    /// In a dry run: ends a closure that would run, so that nothing counts as stuck for lack of its results.
    pub(super) fn give_up(&mut self, env: &mut Env<'_>, closure: Closure) {
        self.tally.holes(
            closure.rule,
            &self.wiring.plan.rules[closure.rule].results,
            &closure.binding,
            Cause::Broken,
        );
        self.close(env, closure, Stage::Ready);
    }

    /// Fails a binding that never became a closure.
    pub(super) fn refuse(&mut self, rule: RuleId, binding: Binding, cause: String) {
        let fault = Fault::new(cause);
        self.report_failure(rule, &binding, 0, &fault, Cause::Broken);
        self.memory.note(Fate { rule, binding, stage: Stage::Failed(Box::new(fault)) });
    }

    fn report_failure(&mut self, rule: RuleId, binding: &Binding, tries: u32, fault: &Fault, cause: Cause) {
        let (plan, node) = (&self.wiring.plan, &self.memory.node);
        self.tally.holes(rule, &plan.rules[rule].results, binding, cause);
        self.tally.fail(rule, || Failure {
            results: plan.show_results(rule, binding),
            closure: plan.show_closure(rule, binding),
            node: node.clone(),
            tries,
            fault: fault.clone(),
        });
    }

    fn close(&mut self, env: &mut Env<'_>, closure: Closure, stage: Stage) {
        self.retire_work(env, closure.rule, &closure.action);
        self.memory.note(Fate { rule: closure.rule, binding: closure.binding, stage });
    }

    /// Gives back the reads that a closure or a range held, and counts it as closed.
    pub(super) fn retire_work(&mut self, env: &mut Env<'_>, rule: RuleId, action: &Action) {
        if let Action::Run { weight, .. } = action {
            let reads = Vec::from_iter(action.own_blocks(&self.wiring.queries[rule]).cloned());
            reads.iter().for_each(|stored| self.release(env, stored, *weight));
        }
        self.tally.of(rule).closed += 1;
    }

    fn announce_skip(&mut self, env: &mut Env<'_>, rule: RuleId, binding: &Binding, result: &Output) {
        if result.template.is_many() {
            self.tally.holes(rule, std::slice::from_ref(result), binding, Cause::Skipped);
        } else if let Ok(name) = result.template.name(binding) {
            self.announce(env, rule, name, None, (Worth::Nothing, &Credit::default()));
        }
    }

    /// Sends a block, or the news that it is skipped, to every place where a closure may wait for it.
    fn announce(
        &mut self,
        env: &mut Env<'_>,
        maker: RuleId,
        name: Name,
        block: Option<Block>,
        (worth, credit): (Worth, &Credit),
    ) {
        let wiring = self.wiring.clone();
        let counted =
            block.as_ref().and_then(Block::stored).filter(|stored| stored.custody != Custody::Pinned);
        let keep = wiring.plan.rules[maker].options.keep && !self.is_dry();
        if let Some(block) = &block {
            env.note(self.id, || Step::Made { by: None, name: name.clone(), block: block.clone() });
            if keep {
                self.memory.kept.push((name.clone(), block.clone()));
            }
        }
        counted
            .filter(|stored| stored.holder == env.me)
            .into_iter()
            .for_each(|stored| self.holdings.enter(stored));
        let (mut reads, mut shared) = (0, Vec::new());
        wiring.route(&name, |port, route| {
            match route {
                Route::Closure { .. } => reads += 1,
                _ => shared.extend(counted.map(|_| port.rule)),
            }
            let block = block.clone();
            let (home, message) = match route {
                Route::Closure { binding, key, sole_trigger } => {
                    let home = if sole_trigger && (self.is_home || wiring.is_only_input(port)) {
                        env.me
                    } else {
                        self.roster.home(key)
                    };
                    let name = wiring.is_gather(port).then(|| name.clone());
                    if home == env.me {
                        return self.deliver(env, port, binding, name, block);
                    }
                    (home, JobMessage::Deliver { maker, port, binding, name, block })
                }
                Route::Table { key } => (
                    self.roster.home(key),
                    JobMessage::Share { maker, port, name: name.clone(), block, flood: false },
                ),
                Route::Tables => return self.share(env, maker, port, name.clone(), block, Some(env.me)),
            };
            self.tally.of(maker).opened += 1;
            env.route(self.id, home, message);
        });
        let Some(stored) = counted else { return };
        let copies = credit.copies.get(&stored.id).cloned().unwrap_or_default();
        let hold = Hold { block: stored.id, name, reads, shared, copies, worth, keep };
        if stored.holder == env.me {
            return self.hold(env, hold);
        }
        self.tally.of(maker).opened += 1;
        env.route(self.id, stored.holder, JobMessage::Hold(maker, Box::new(hold)));
    }
}
