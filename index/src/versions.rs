//! Which value of a name a rule reads, where loops make the name again.
//!
//! A name has at most one value from each [`Source`] at a level. Every value is announced under the name itself, and
//! goes only to the rules whose place in the text gives them that source.

use ride_closure::{Binding, Code, Family, Name, Pattern, PatternIndex, Plan, RuleId};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::query::binders_behind;
use crate::solve::Solver;

/// The plan's own level, or one round of a loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Level {
    pub within: Option<RuleId>,
    pub round: i64,
}

/// Where a value at a level comes from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// The round began with it: it is carried, or from outside the loop.
    Start,
    /// A closure of this level made it.
    Made,
    /// It is the last value in this loop.
    Loop(RuleId),
}

/// The results of a plan's rules, to be read backwards.
#[derive(Debug, Default)]
pub(crate) struct Results {
    index: PatternIndex<(RuleId, usize, Solver)>,
    /// The families that are made inside a loop.
    pub looped: FxHashSet<Family>,
}

/// The rules that could make one name, each with whether it does so in the round that was asked about.
pub(crate) struct Makers<'a> {
    plan: &'a Plan,
    rules: SmallVec<[(RuleId, bool); 4]>,
}

impl Results {
    pub fn new(plan: &Plan) -> Self {
        let mut results = Self::default();
        for (id, rule) in plan.rules.iter().enumerate() {
            for (position, template) in rule.results.iter().map(|result| &result.template).enumerate() {
                if let Ok(pattern) = template.pattern(&[]) {
                    results.index.insert(&pattern, (id, position, Solver::new(rule, template)));
                    results.looped.extend(rule.within.map(|_| template.family));
                }
            }
        }
        results
    }

    /// Visits the rules that could make one of these names in some round, with what that tells of the binding.
    pub fn each(&self, plan: &Plan, names: &Pattern, mut visit: impl FnMut(RuleId, Binding)) {
        let name = names.as_name();
        self.index.overlapping(names, |result @ (id, position, solver)| {
            let rule = &plan.rules[*id];
            let binding = match &name {
                Some(name) => maker(plan, result, name, rule.unbound()),
                None => {
                    solver.partial(rule, &rule.results[*position].template, |n| names.segments[n].as_ref())
                }
            };
            binding.into_iter().for_each(|binding| visit(*id, binding));
        });
    }

    /// `None` if no loop makes the family, so that the name has one value everywhere.
    pub fn makers<'a>(&self, plan: &'a Plan, name: &Name, level: Level) -> Option<Makers<'a>> {
        if !self.looped.contains(&name.family) {
            return None;
        }
        let mut rules = SmallVec::new();
        self.index.matching(name, |result| {
            let rule = &plan.rules[result.0];
            if maker(plan, result, name, rule.unbound()).is_some() {
                let varies = rule.within == level.within && rule.round().is_some() && varies(rule);
                rules.push((
                    result.0,
                    !varies || maker(plan, result, name, rule.in_round(level.round)).is_some(),
                ));
            }
        });
        Some(Makers { plan, rules })
    }
}

impl Makers<'_> {
    pub fn carried_by(&self, id: RuleId) -> bool {
        let within = |rule: RuleId| self.plan.rules[rule].within;
        let is_above =
            |rule: RuleId| rule < id && within(rule).is_none_or(|outer| is_inside(self.plan, outer, id));
        let is_in_body = |rule: RuleId| is_inside(self.plan, id, rule) && within(rule) != Some(rule - 1);
        self.rules.iter().any(|maker| is_above(maker.0)) && self.rules.iter().any(|maker| is_in_body(maker.0))
    }

    /// Whether a closure of this very level could make it.
    pub fn made_at(&self, within: Option<RuleId>) -> bool {
        self.rules.iter().any(|maker| self.plan.rules[maker.0].within == within)
    }

    /// The loops of a level that carry it, in no order.
    pub fn carriers(&self, within: Option<RuleId>) -> impl Iterator<Item = RuleId> {
        let loops = self.rules.iter().filter_map(move |maker| loop_around(self.plan, within, maker.0));
        loops.filter(|&id| self.carried_by(id))
    }

    /// The value that is read at this place in the text.
    pub fn source(&self, within: Option<RuleId>, reader: RuleId) -> Source {
        let last = self.carriers(within).filter(|&id| id < reader).max();
        let is_fresh = |&(rule, now): &(RuleId, bool)| {
            now && self.plan.rules[rule].within == within && rule < reader && last < Some(rule)
        };
        let is_first_value = self.rules.iter().any(is_fresh) && self.carriers(within).any(|id| id >= reader);
        match (last, within) {
            _ if is_first_value => Source::Made,
            (Some(id), _) => Source::Loop(id),
            (None, Some(id)) if self.carried_by(id) || !self.made_at(within) => Source::Start,
            (None, _) => Source::Made,
        }
    }
}

/// The loop of a level that the rule is somewhere inside.
pub(crate) fn loop_around(plan: &Plan, within: Option<RuleId>, rule: RuleId) -> Option<RuleId> {
    let loops = std::iter::successors(plan.rules[rule].within, |&id| plan.rules[id].within);
    loops.into_iter().find(|&id| plan.rules[id].within == within)
}

fn is_inside(plan: &Plan, id: RuleId, rule: RuleId) -> bool {
    matches!(plan.rules[id].code, Code::Loop { end } if id < rule && rule < end)
}

/// Whether the round has a say in which closures a rule has, or in their names.
pub(crate) fn varies(rule: &ride_closure::Rule) -> bool {
    let names = rule.results.iter().map(|result| &result.template).chain(rule.inputs());
    let mentions =
        names.flat_map(|name| name.variables()).chain(rule.filter.iter().flat_map(|e| e.variables()));
    let mut mentions = mentions.chain(rule.binders.iter().flat_map(|binder| binder.reads()));
    mentions.any(|variable| Some(variable) == rule.round())
}

/// A binding that agrees with `start`, under which the result has this name.
fn maker(
    plan: &Plan,
    (id, position, solver): &(RuleId, usize, Solver),
    name: &Name,
    start: Binding,
) -> Option<Binding> {
    let rule = &plan.rules[*id];
    let template = &rule.results[*position].template;
    let partial = solver.partial_from(start, rule, template, |n| name.segments.get(n))?;
    let mut found = None;
    let mut keep = |binding: Binding| {
        if found.is_none() && rule.keeps(&binding) != Ok(false) {
            found = Some(binding);
        }
    };
    if template.variables().all(|variable| partial[variable].is_some() || Some(variable) == rule.round()) {
        keep(partial);
    } else {
        solver.complete(
            rule,
            template,
            name,
            partial,
            &binders_behind(rule, template.variables()),
            &mut keep,
        );
    }
    found
}
