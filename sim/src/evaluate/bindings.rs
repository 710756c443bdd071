//! Finding a rule's bindings, by nested loops.

use std::collections::BTreeSet;

use ride_closure::{Binder, Binding, EvalError, Pattern, Rule, Segment, Template, Value, Variable};

use super::facts::Facts;

/// The variables that stand bare in a name.
pub fn bare(template: &Template) -> impl Iterator<Item = Variable> + '_ {
    template.segments.iter().filter_map(|segment| match segment {
        Segment::One(expr) => expr.as_variable(),
        _ => None,
    })
}

pub fn standing(rule: &Rule) -> impl Iterator<Item = Variable> + '_ {
    (0..rule.variables.len()).filter(|&variable| rule.is_standing_variable(variable))
}

/// Extends a binding with what `names` says of the input's bare variables, unless the two disagree.
pub fn unify(input: &Template, names: &Pattern, binding: &Binding) -> Option<Binding> {
    if input.family != names.family || input.segments.len() != names.segments.len() {
        return None;
    }
    let mut binding = binding.clone();
    for (segment, value) in input.segments.iter().zip(&names.segments) {
        if let (Segment::One(expr), Some(value)) = (segment, value)
            && let Some(variable) = expr.as_variable()
        {
            binding[variable].get_or_insert_with(|| value.clone());
        }
    }
    input.pattern(&binding).is_ok_and(|pattern| pattern.overlaps(names)).then_some(binding)
}

/// The values of the standing variables that the blocks of one group suggest, given `start`. Any input may be
/// absent, as long as the others bind all those variables.
pub fn join(rule: &Rule, group: &[Template], facts: &Facts, start: &Binding, found: &mut BTreeSet<Binding>) {
    let mut start = start.clone();
    rule.binders.iter().flat_map(Binder::variables).for_each(|&variable| start[variable] = None);
    if standing(rule).all(|variable| start[variable].is_some()) {
        found.insert(start);
        return;
    }
    let Some((input, rest)) = group.split_first() else { return };
    join(rule, rest, facts, &start, found);
    if bare(input).any(|variable| start[variable].is_none() && rule.is_standing_variable(variable))
        && let Ok(pattern) = input.pattern(&start)
    {
        for (name, _) in facts.matching(pattern) {
            if let Some(binding) = unify(input, &name.into(), &start) {
                join(rule, rest, facts, &binding, found);
            }
        }
    }
}

/// Runs the `for` clauses from `start`, and gives at most `limit` bindings. A variable that has a value is only
/// checked, and one whose bounds are unknown stays open. `Err` holds a binding whose bounds are faulty.
pub fn expand(rule: &Rule, start: Binding, limit: usize) -> Vec<Result<Binding, Binding>> {
    let mut bindings = vec![Ok(start)];
    for binder in &rule.binders {
        let step = |binding: Result<Binding, Binding>| match binding {
            Ok(binding) => bind(binder, binding, limit),
            fault => vec![fault],
        };
        bindings = bindings.into_iter().flat_map(step).take(limit).collect();
    }
    bindings
}

fn bind(binder: &Binder, binding: Binding, limit: usize) -> Vec<Result<Binding, Binding>> {
    let with = |values: &[Value]| {
        let mut binding = binding.clone();
        let mut pairs = binder.variables().iter().zip(values);
        let agrees =
            pairs.all(|(&variable, value)| binding[variable].get_or_insert_with(|| value.clone()) == value);
        agrees.then_some(Ok(binding))
    };
    match binder {
        Binder::Rows { rows, .. } => rows.iter().filter_map(|row| with(row)).collect(),
        Binder::List { items, .. } => {
            match items.iter().map(|item| item.eval(&binding)).collect::<Result<BTreeSet<_>, _>>() {
                Ok(values) => values.into_iter().filter_map(|value| with(&[value])).collect(),
                Err(EvalError::Unbound) => vec![Ok(binding)],
                Err(_) => vec![Err(binding)],
            }
        }
        Binder::Range { variable, start, end } => match (start.eval_int(&binding), end.eval_int(&binding)) {
            (Ok(start), Ok(end)) => {
                let known = binding[*variable].as_ref().and_then(Value::as_int);
                let values = known.map_or(start..end, |n| start.max(n)..end.min(n.saturating_add(1)));
                values.take(limit).filter_map(|n| with(&[Value::Int(n)])).collect()
            }
            (Err(EvalError::Unbound), _) | (_, Err(EvalError::Unbound)) => vec![Ok(binding)],
            _ => vec![Err(binding)],
        },
    }
}

/// The partial bindings under which an input stands for some of the `names`, if a search can tell: it tries small numbers
/// for a variable that is the only open one in its segment.
pub fn solve(rule: &Rule, input: &Template, names: &Pattern) -> Option<Vec<Binding>> {
    let mut solutions = Vec::from_iter(unify(input, names, &rule.unbound()));
    for (segment, value) in input.segments.iter().zip(&names.segments) {
        let Some(value) = value else { continue };
        let mut narrowed = Vec::new();
        for binding in solutions {
            let mentioned = segment.exprs().flat_map(|expr| expr.variables());
            let open: BTreeSet<_> = mentioned.filter(|&variable| binding[variable].is_none()).collect();
            if open.len() > 1 {
                return None;
            }
            let end = if open.is_empty() { 1 } else { value.as_int().unwrap_or(0).min(1000) * 4 + 64 };
            for n in 0..end {
                let mut binding = binding.clone();
                open.iter().for_each(|&variable| binding[variable] = Some(Value::Int(n)));
                let fits = match segment {
                    Segment::One(expr) => expr.eval(&binding).as_ref() == Ok(value),
                    Segment::Range(start, end) => {
                        let bounds = start.eval_int(&binding).ok().zip(end.eval_int(&binding).ok());
                        bounds.zip(value.as_int()).is_some_and(|((start, end), n)| (start..end).contains(&n))
                    }
                    Segment::Star => true,
                };
                narrowed.extend(fits.then_some(binding));
            }
        }
        solutions = narrowed;
    }
    Some(solutions)
}
