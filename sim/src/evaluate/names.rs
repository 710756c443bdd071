//! What a plan's text tells of the names that its rules make.

use std::sync::Arc;

use ride_closure::{Binding, Code, Name, Pattern, Piece, Plan, Rule, RuleId, Segment, Template, Text, Value};

use super::bindings::{expand, solve, unify};
use crate::CLOSURES_MAX;
use crate::code::{Content, Input};
use crate::identity::{Closure, Statement};

/// A result's name, or a scatter's without its last segment.
pub fn stem(names: &Pattern) -> Name {
    Name { family: names.family, segments: names.segments.iter().flatten().cloned().collect() }
}

/// A closure's result names, unless one is faulty.
pub fn results(rule: &Rule, binding: &Binding) -> Option<Vec<Pattern>> {
    rule.results.iter().map(|result| result.template.pattern(binding).ok()).collect()
}

/// An input as a publication sees it: a gather's entries have only the segments that were gathered.
pub fn gathered(template: &Template, input: &Input) -> Input {
    let Input::Many(entries) = input else { return input.clone() };
    let is_gathered = |at: &usize| !matches!(template.segments.get(*at), Some(Segment::One(_)));
    let entry = |(name, content): &(Name, Content)| {
        let segments = (0..name.segments.len()).filter(is_gathered).map(|at| name.segments[at].clone());
        (Name { family: name.family, segments: segments.collect() }, content.clone())
    };
    Input::Many(Vec::from_iter(entries.iter().map(entry)).into())
}

pub fn save_path(rule: &Rule, binding: &Binding) -> Option<String> {
    if let Code::Save(path) = &rule.code { path.render(binding) } else { None }
}

/// Whether no variable steers a save into another folder.
pub fn stays(rule: &Rule, binding: &Binding) -> bool {
    let Code::Save(Text(pieces)) = &rule.code else { return true };
    pieces.iter().all(|piece| match piece {
        Piece::Variable(variable) => {
            !matches!(&binding[*variable], Some(Value::Text(text)) if text.contains('/') || **text == "..")
        }
        Piece::Literal(_) => true,
    })
}

/// The closures that a program has whatever blocks come.
pub fn listed(plan: &Arc<Plan>) -> Vec<Closure> {
    let mut closures = Vec::new();
    for (id, rule) in plan.rules.iter().enumerate() {
        if rule.within.is_none() && !rule.is_standing() {
            let statement = Statement::published(plan, id);
            let bindings = expand(rule, rule.unbound(), CLOSURES_MAX).into_iter().flatten();
            let kept = bindings.filter(|binding| rule.keeps(binding) == Ok(true));
            closures.extend(kept.map(|binding| statement.with(&binding, 0)));
        }
    }
    closures
}

/// The closures that a plan's standing queries of one input have for a spelt name.
pub fn answers(plan: &Arc<Plan>, name: &Pattern) -> Vec<Closure> {
    let mut closures = Vec::new();
    for (id, rule) in plan.rules.iter().enumerate().filter(|(_, rule)| rule.is_standing() && !rule.recursive)
    {
        if let [input] = Vec::from_iter(rule.inputs())[..]
            && name.segments[0] == Some(Value::text(&plan.families[input.family.0 as usize]))
        {
            let name = Pattern { family: input.family, segments: name.segments[1..].into() };
            let binding =
                unify(input, &name, &rule.unbound()).filter(|binding| rule.keeps(binding) == Ok(true));
            let is_whole = |binding: &Binding| !input.is_many() && binding.iter().all(Option::is_some);
            closures.extend(
                binding.filter(is_whole).map(|binding| Statement::published(plan, id).with(&binding, 0)),
            );
        }
    }
    closures
}

/// The rules inside a loop, at any depth. The first is its condition. Any other rule has none.
pub fn inside(plan: &Plan, id: RuleId) -> std::ops::Range<RuleId> {
    id + 1..if let Code::Loop { end } = plan.rules[id].code { end } else { id + 1 }
}

/// Whether the loop's body makes the name, and a statement above the loop does too.
pub fn carries(plan: &Plan, id: RuleId, name: &Name) -> bool {
    let around = || std::iter::successors(Some(id), |&id| plan.rules[id].within);
    let is_visible = |rule: &&Rule| around().any(|id| plan.rules[id].within == rule.within);
    inside(plan, id).skip(1).any(|rule| could_make(&plan.rules[rule], name))
        && plan.rules[..id].iter().filter(is_visible).any(|rule| could_make(rule, name))
}

/// The names that a loop carries.
pub fn carried(plan: &Plan, id: RuleId) -> Vec<Name> {
    let mut names = Vec::new();
    for rule in &plan.rules[inside(plan, id)] {
        let bindings = expand(rule, rule.in_round(0), CLOSURES_MAX).into_iter().flatten();
        names.extend(
            bindings.filter_map(|binding| results(rule, &binding)).flatten().map(|names| stem(&names)),
        );
    }
    names.retain(|name| carries(plan, id, name));
    names
}

/// Whether some binding has the name, in some round.
fn could_make(rule: &Rule, name: &Name) -> bool {
    let fits = |result: &Template| {
        let starts = solve(rule, result, &name.into()).unwrap_or_else(|| vec![rule.unbound()]);
        let mut bindings = starts.into_iter().flat_map(|start| expand(rule, start, CLOSURES_MAX)).flatten();
        let has_name =
            |binding: &Binding| result.pattern(binding).is_ok_and(|names| names.overlaps(&name.into()));
        bindings.any(|binding| has_name(&binding) && rule.keeps(&binding) != Ok(false))
    };
    rule.results
        .iter()
        .map(|result| &result.template)
        .any(|result| result.family == name.family && fits(result))
}
