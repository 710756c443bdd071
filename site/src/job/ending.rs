//! Ending a closure. Its results are announced, or for a closure of a scope told to the host.

use std::mem;

use ride_closure::{Binding, Name, Output, RuleId, Value};
use ride_index::{Cause, Source};
use ride_overlay::NodeId;
use ride_trust::Maker;
use smallvec::{SmallVec, smallvec};

use super::announce::{Notice, Supply};
use super::echo::Credit;
use super::lease::{Fruit, Marks, stir};
use super::publishing::Heir;
use super::scope::{Ended, Tiding};
use super::tie::{Form, Tie};
use super::work::{Action, Closure};
use super::{Env, Job};
use crate::memory::{Fate, Stage, Written};
use crate::stock::Worth;
use crate::{Failure, Fault, Made};

type Fruits = SmallVec<[(usize, Fruit); 1]>;

impl Job {
    /// Ends a closure whose code succeeded, and published nothing.
    pub(super) fn succeed(
        &mut self,
        env: &mut Env<'_>,
        closure: Closure,
        made: impl AsRef<[Made]> + IntoIterator<Item = Made>,
        credit: &Credit,
    ) {
        self.hand_in(env, closure, made, &[], credit)
    }

    /// The results at the `handed` positions are its publication's to make.
    pub(super) fn hand_in(
        &mut self,
        env: &mut Env<'_>,
        closure: Closure,
        made: impl AsRef<[Made]> + IntoIterator<Item = Made>,
        handed: &[usize],
        credit: &Credit,
    ) {
        let failure = self.told_failure(&closure, made.as_ref());
        let worth = if credit.elapsed.is_zero() { Worth::Cheap } else { credit.worth(env, made.as_ref()) };
        let (wiring, marks, row) = (self.wiring.clone(), self.marks(&closure, made.as_ref()), closure.rule);
        let (rule, mut results, mut fruits) = (closure.form(&wiring).rule, SmallVec::new(), Fruits::new());
        for (position, (result, made)) in rule.results.iter().zip(made).enumerate() {
            let is_handed = handed.contains(&position);
            results.push(match &made {
                _ if is_handed => Written::Handed,
                Made::One(block) => Written::Bytes(block.size()),
                Made::Many(entries) => {
                    self.memory.entries(entries.iter().map(|(entry, _)| Value::text(entry)))
                }
                _ => Written::Nothing,
            });
            if closure.tie.is_some() {
                let mut lease = |block| self.lease_fresh(env, row, block, (worth, credit));
                fruits.push((
                    position,
                    match made {
                        _ if is_handed => Fruit::Handed,
                        Made::One(block) => Fruit::One(lease(block)),
                        Made::Many(all) => Fruit::Many(
                            all.into_iter()
                                .map(|(last, b)| (smallvec![Value::text(&last)], lease(b)))
                                .collect(),
                        ),
                        _ => Fruit::Skipped,
                    },
                ));
                continue;
            }
            let (Ok(name), false) = (result.template.name(&closure.binding), is_handed) else { continue };
            let notice = Notice { row, source: Source::Made, marks: &marks, place: None };
            match made {
                Made::One(block) => self.announce(env, name, Supply::Fresh(block, worth, credit), &notice),
                Made::Many(entries) => {
                    for (last, block) in entries {
                        let name = under(&name, [Value::text(&last)]);
                        self.announce(env, name, Supply::Fresh(block, worth, credit), &notice);
                    }
                }
                _ => self.announce_skip(env, row, &closure.binding, result),
            }
        }
        if let Some(fault) = failure {
            self.report_failure(&closure, &fault, false);
        } else if !rule.hidden {
            self.tally.succeed(row, credit.recalled.map(|(node, reused)| (Maker::pool(node), reused)));
        }
        let (alternative, by) = (closure.action.alternative(), credit.recalled.map(|(node, _)| node));
        let reused = credit.recalled.is_some_and(|(_, reused)| reused);
        self.close(
            env,
            closure,
            (fruits, marks),
            Stage::Made { alternative, elapsed: credit.elapsed, by, reused, results },
        );
    }

    /// Takes a result that a closure handed to its publication.
    pub(super) fn inherit(&mut self, env: &mut Env<'_>, heir: Heir, fruit: Fruit) {
        let Heir { row, binding, tie, position, marks, is_explained, .. } = heir;
        if let Some(Tie { scope, host, rule, stake, .. }) = tie.map(|tie| *tie) {
            let ended = Ended {
                rule,
                binding,
                stake,
                results: smallvec![(position, fruit)],
                marks,
                was_handed: true,
            };
            return self.tell(env, row, (host, scope), Tiding::Ended(ended));
        }
        let wiring = self.wiring.clone();
        let results = &wiring.plan.rules[row].results;
        let notice = Notice { row, source: Source::Made, marks: &marks, place: None };
        self.tally.promise(row, -1);
        let Some((result, Ok(name))) = results.get(position).map(|r| (r, r.template.name(&binding))) else {
            return;
        };
        let written = match fruit {
            Fruit::One(lease) => {
                let size = lease.block.size();
                self.announce(env, name, Supply::Leased(lease), &notice);
                Written::Bytes(size)
            }
            Fruit::Many(entries) => {
                let written =
                    self.memory.entries(entries.iter().filter_map(|(last, _)| last.last().cloned()));
                for (last, lease) in entries {
                    self.announce(env, under(&name, last), Supply::Leased(lease), &notice);
                }
                written
            }
            Fruit::Lost(cause) => {
                self.tally.holes(row, std::slice::from_ref(result), &binding, cause);
                Written::Lost
            }
            _ => {
                self.announce_skip(env, row, &binding, result);
                Written::Nothing
            }
        };
        if !is_explained {
            self.memory.note(Fate::new(row, binding, Stage::Inherited(position, written)));
        }
    }

    /// Ends a closure that never runs, since the calls of a tree take its place and its reads.
    pub(super) fn step_aside(&mut self, env: &mut Env<'_>, closure: Closure) {
        self.tell_host(env, &closure, (smallvec![(0, Fruit::Handed)], Marks::default()));
        self.tally.of(closure.rule).closed += 1;
    }

    pub(super) fn skip(&mut self, env: &mut Env<'_>, closure: Closure) {
        self.skip_as(env, closure, Stage::Skipped);
    }

    fn skip_as(&mut self, env: &mut Env<'_>, closure: Closure, stage: Stage) {
        let wiring = self.wiring.clone();
        let (rule, is_last) = (closure.form(&wiring).rule, self.ends_recurrence(&closure));
        self.tally.of(closure.rule).skipped += i64::from(!rule.hidden);
        let mut fruits = Fruits::new();
        match &closure.tie {
            None if is_last => self.tally.holes(closure.rule, &rule.results, &[], Cause::Skipped),
            None => {
                rule.results.iter().for_each(|r| self.announce_skip(env, closure.rule, &closure.binding, r))
            }
            // Its tree must not take this for a result that was left unwritten.
            Some(_) if closure.is_call_of_tree() => fruits.push((0, Fruit::Lost(Cause::Skipped))),
            Some(_) => {
                fruits = each(&closure.form(&wiring), if is_last { Fruit::Ended } else { Fruit::Skipped })
            }
        }
        self.close(env, closure, (fruits, Marks::default()), stage);
    }

    /// Announcing such a closure's skip would skip the next one, and so on for ever.
    pub(super) fn ends_recurrence(&self, closure: &Closure) -> bool {
        matches!(closure.action, Action::Skip) && {
            let form = closure.form(&self.wiring);
            form.query.is_standing() && closure.recipe().map_or(form.rule.recursive, |recipe| recipe.recurs)
        }
    }

    /// Ends a closure whose last try has failed. One that only ran again has succeeded before, and so has differed.
    pub(super) fn give_up(&mut self, env: &mut Env<'_>, closure: Closure, fault: Fault) {
        if !closure.form(&self.wiring).rule.options.tolerate || closure.remake.is_some() {
            return self.fail(env, closure, fault, Cause::Broken);
        }
        env.branch("a failure is tolerated");
        self.report_failure(&closure, &fault, true);
        self.skip_as(env, closure, Stage::Tolerated(Box::new(fault)));
    }

    /// Ends a closure for good, without results.
    pub(super) fn fail(&mut self, env: &mut Env<'_>, closure: Closure, fault: Fault, cause: Cause) {
        if closure.remake.is_some() {
            return self.end_remake(env, closure, None);
        }
        self.report_failure(&closure, &fault, false);
        self.lose(env, closure, cause, Stage::Failed(Box::new(fault)));
    }

    fn report_failure(&mut self, closure: &Closure, fault: &Fault, tolerated: bool) {
        let Form { plan, id, .. } = closure.form(&self.wiring);
        self.tally.fail(Failure {
            results: plan.show_results(id, &closure.binding),
            closure: plan.show_closure(id, &closure.binding),
            node: self.memory.node.clone(),
            tries: closure.tries,
            fault: fault.clone(),
            rule: closure.rule,
            tolerated,
            script: fault.script(&plan.rules[id]),
        });
    }

    /// Repeats a failure that an earlier generation had at a node.
    pub(super) fn fail_at(&mut self, env: &mut Env<'_>, closure: Closure, fault: Fault, node: NodeId) {
        let node = env.core.view.member(node).map_or_else(|| node.to_string(), ToString::to_string);
        let here = mem::replace(&mut self.memory.node, node);
        self.give_up(env, closure, fault);
        self.memory.node = here;
    }

    /// Ends a closure whose results will never come, so that nothing counts as stuck for lack of them.
    pub(super) fn lose(&mut self, env: &mut Env<'_>, closure: Closure, cause: Cause, stage: Stage) {
        let form = closure.form(&self.wiring);
        let fruits = each(&form, Fruit::Lost(cause));
        if closure.tie.is_none() {
            self.tally.holes(closure.rule, &form.rule.results, &closure.binding, cause);
        }
        self.close(env, closure, (fruits, Marks::default()), stage);
    }

    /// Ends a binding that `where` drops, or a closure that an equal one stands for.
    pub(super) fn drop_closure(&mut self, env: &mut Env<'_>, closure: Closure) {
        self.tell_host(env, &closure, <_>::default());
        self.retire_work(env, closure.rule, closure.tie.as_deref(), &closure.action);
    }

    /// Gives back the reads that a closure or a range held, and counts it as closed.
    pub(super) fn retire_work(&mut self, env: &mut Env<'_>, row: RuleId, tie: Option<&Tie>, action: &Action) {
        if let Action::Run { weight, .. } = action {
            let reads = Vec::from_iter(action.reads(Form::new(&self.wiring, row, tie).query, tie).cloned());
            reads.iter().for_each(|stored| self.release(env, stored, *weight));
        }
        self.tally.of(row).closed += 1;
    }

    /// Gives a range's stake back.
    pub(super) fn retire_range(&mut self, env: &mut Env<'_>, range: &super::work::Range) {
        if let Some(tie) = &range.tie {
            self.tell_end(env, range.rule, tie, Binding::new(), <_>::default());
        }
        self.retire_work(env, range.rule, range.tie.as_deref(), &range.action);
    }

    /// What a closure says of its results.
    pub(super) fn marks(&self, closure: &Closure, made: &[Made]) -> Marks {
        let options = &closure.form(&self.wiring).rule.options;
        let mut marks = Marks { maker: closure.rule, labels: String::new(), keep: options.keep };
        options
            .label
            .iter()
            .filter_map(|label| label.render(&closure.binding))
            .for_each(|own| marks.add_labels(&own));
        if let Some(Made::Labels(labels)) = made.last() {
            marks.add_labels(labels);
        }
        marks
    }

    /// The lineage of what a closure publishes.
    pub(super) fn lineage_below(&self, closure: &Closure) -> u64 {
        let subject = self.subject_with(closure, &[]);
        stir(stir(subject.rule) ^ subject.binding)
    }

    fn close(&mut self, env: &mut Env<'_>, mut closure: Closure, results: (Fruits, Marks), stage: Stage) {
        if let Some(hearing) = closure.hearing.take() {
            self.close_hearing(env, &closure, *hearing, None);
        }
        self.tell_host(env, &closure, results);
        self.retire_work(env, closure.rule, closure.tie.as_deref(), &closure.action);
        if !closure.is_partial() || !matches!(stage, Stage::Made { .. }) {
            self.memory.note(closure.into_fate(&self.wiring, stage));
        }
    }

    fn tell_host(&mut self, env: &mut Env<'_>, closure: &Closure, results: (Fruits, Marks)) {
        if let Some(tie) = &closure.tie {
            self.tell_end(env, closure.rule, tie, closure.binding.clone(), results);
        }
    }

    fn tell_end(
        &mut self,
        env: &mut Env<'_>,
        row: RuleId,
        tie: &Tie,
        binding: Binding,
        (results, marks): (Fruits, Marks),
    ) {
        let ended = Ended { rule: tie.rule, binding, stake: tie.stake, results, marks, was_handed: false };
        self.tell(env, row, (tie.host, tie.scope), Tiding::Ended(ended));
    }

    fn announce_skip(&mut self, env: &mut Env<'_>, row: RuleId, binding: &Binding, result: &Output) {
        if result.template.is_many() {
            self.tally.holes(row, std::slice::from_ref(result), binding, Cause::Skipped);
        } else if let Ok(name) = result.template.name(binding) {
            let notice = Notice { row, source: Source::Made, marks: &Marks::default(), place: None };
            self.announce(env, name, Supply::Skipped, &notice);
        }
    }
}

/// The same for every result.
fn each(form: &Form<'_>, fruit: Fruit) -> Fruits {
    (0..form.rule.results.len()).map(|position| (position, fruit.clone())).collect()
}

/// The name of a scatter's entry.
fn under(prefix: &Name, last: impl IntoIterator<Item = Value>) -> Name {
    Name { family: prefix.family, segments: prefix.segments.iter().cloned().chain(last).collect() }
}
