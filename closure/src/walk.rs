//! Going through the bindings of a rule that is no standing query, within a budget.

use std::ops::ControlFlow;

use crate::budget::{size_of_clauses, weight_of, weight_of_value};
use crate::{Binder, Binding, Cursor, EvalError, Rule, Step};

pub enum Walked<T> {
    All,
    /// The budget ran out first.
    Part,
    /// The visitor stopped the walk.
    Stopped(T),
    /// A bound or the `where` could not be evaluated.
    Fault(Binding, EvalError),
}

/// Shows `visit` each binding that `where` keeps; in a loop, those of round 0. Every step takes `cost` from
/// `budget`, or more if the rule's clauses are long.
pub fn walk<T>(
    rule: &Rule,
    budget: &mut usize,
    cost: usize,
    mut visit: impl FnMut(&Binding) -> ControlFlow<T>,
) -> Walked<T> {
    if *budget == 0 && (!rule.binders.is_empty() || rule.filter.is_some()) {
        return Walked::Part;
    }
    // Short clauses count as nothing, so that the budget is a number that users can be told.
    let Some(left) = budget.checked_sub(size_of_clauses(rule) / 16) else {
        *budget = 0;
        return Walked::Part;
    };
    *budget = left;
    let weight = |binder: &Binder| match binder {
        Binder::Range { start, end, .. } => weight_of(start) + weight_of(end),
        Binder::List { items, .. } => items.len() / 8 + items.iter().map(weight_of).sum::<usize>(),
        Binder::Rows { rows, .. } => rows.iter().flatten().map(weight_of_value).max().unwrap_or(0) / 4,
    };
    let clauses = rule.filter.as_ref().map_or(0, weight_of) + rule.binders.iter().map(weight).sum::<usize>();
    let cost = cost + clauses + rule.variables.len() / 16;
    let mut cursor = Cursor::new(rule.in_round(0), 0..rule.binders.len());
    while let Some(step) = cursor.step(rule) {
        // A single closure costs no more than its text did to parse.
        if !rule.binders.is_empty() || clauses > 0 {
            let Some(left) = budget.checked_sub(cost) else {
                *budget = 0;
                return Walked::Part;
            };
            *budget = left;
        }
        match step {
            Step::Nothing => {}
            Step::Fault(binding, error) => return Walked::Fault(binding, error),
            Step::Binding(binding) => match rule.keeps(&binding) {
                Ok(false) => {}
                Err(error) => return Walked::Fault(binding, error),
                Ok(true) => {
                    if let ControlFlow::Break(value) = visit(&binding) {
                        return Walked::Stopped(value);
                    }
                }
            },
        }
    }
    Walked::All
}
