//! Announcing results to the sites that decide their readers, and acting on what the local shard decides.

use std::mem;
use std::time::Duration;

use ride_closure::{Binding, Cursor, Name, Output, RuleId, Step, Value};
use ride_index::{Cause, Decision, Port, Route};
use ride_overlay::NodeId;

use super::work::{Action, Closure, Range, WHOLE, Work};
use super::{Env, Job};
use crate::memory::{Fate, Stage, Written};
use crate::message::JobMessage;
use crate::{Block, Failure, Fault, Made, Note};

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
        for block in self.matches.unread.drain(..) {
            if let Some(stored) = block.stored() {
                self.holdings.release(env, stored.id, WHOLE);
            }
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
            let closure = Closure { rule, binding, action, tries: 0 };
            return self
                .clear(env, closure, true)
                .into_iter()
                .for_each(|c| self.place(env, Work::Closure(c)));
        };
        // The first step finds the outermost bounds, after which the range can be split.
        if let Some(Step::Fault(binding, error)) = cursor.step(&self.wiring.plan.rules[rule]) {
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
        made: impl IntoIterator<Item = Made>,
        elapsed: Duration,
    ) {
        let wiring = self.wiring.clone();
        let id = closure.rule;
        let mut results = smallvec::SmallVec::new();
        for (result, made) in wiring.plan.rules[id].results.iter().zip(made) {
            let Ok(name) = result.template.name(&closure.binding) else { continue };
            results.push(match made {
                Made::One(block) => {
                    let size = block.size();
                    self.announce(env, id, name, Some(block));
                    Written::Bytes(size)
                }
                Made::Many(entries) => {
                    let written = self.memory.entries(&entries);
                    for (entry, block) in entries {
                        let mut name = name.clone();
                        name.segments.push(Value::text(&entry));
                        self.announce(env, id, name, Some(block));
                    }
                    written
                }
                Made::Unwritten => {
                    self.announce_skip(env, id, &closure.binding, result);
                    Written::Nothing
                }
            });
        }
        self.tally.of(id).ran += 1;
        let alternative = closure.action.alternative();
        self.close(env, closure, Stage::Made { alternative, elapsed, results });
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
        self.report_failure(closure.rule, &closure.binding, closure.tries, &fault, cause);
        self.close(env, closure, Stage::Failed(Box::new(fault)));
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
            for stored in action.own_blocks(&self.wiring.queries[rule]) {
                self.holdings.release(env, stored.id, *weight);
            }
        }
        self.tally.of(rule).closed += 1;
    }

    fn announce_skip(&mut self, env: &mut Env<'_>, rule: RuleId, binding: &Binding, result: &Output) {
        if result.template.is_many() {
            self.tally.holes(rule, std::slice::from_ref(result), binding, Cause::Skipped);
        } else if let Ok(name) = result.template.name(binding) {
            self.announce(env, rule, name, None);
        }
    }

    /// Sends a block, or the news that it is skipped, to every place where a closure may wait for it.
    fn announce(&mut self, env: &mut Env<'_>, maker: RuleId, name: Name, block: Option<Block>) {
        let wiring = self.wiring.clone();
        let stored = block.as_ref().and_then(Block::stored);
        if let Some(block) = &block {
            env.note(|| Note::Made { job: self.id, name: name.clone(), block: block.clone() });
            self.holdings.hold(env, &name, block);
            if wiring.plan.rules[maker].options.keep {
                self.pin(env, maker, block);
                self.memory.kept.push((name.clone(), block.clone()));
            }
        }
        wiring.route(&name, |port, route| {
            if let Some(stored) = stored {
                self.holdings
                    .add_reader(stored.id, (!matches!(route, Route::Closure { .. })).then_some(port.rule));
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
        if let Some(stored) = stored.filter(|stored| stored.id.holder == env.me) {
            self.holdings.release(env, stored.id, WHOLE);
        }
    }

    /// Has the block's holder keep it after the job.
    pub(super) fn pin(&mut self, env: &mut Env<'_>, maker: RuleId, block: &Block) {
        match block.stored().map(|stored| stored.id) {
            None => {}
            Some(block) if block.holder == env.me => self.holdings.pin(block),
            Some(block) => {
                self.tally.of(maker).opened += 1;
                env.route(self.id, block.holder, JobMessage::Pin { maker, block });
            }
        }
    }
}
