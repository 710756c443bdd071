//! Going through the bindings of a rule that is no standing query, within a budget.

use std::ops::ControlFlow;

use crate::{Binding, Cursor, EvalError, Rule, Step};

pub enum Walked<T> {
    All,
    /// The budget ran out first.
    Part,
    /// The visitor stopped the walk.
    Stopped(T),
    /// A bound or the `where` could not be evaluated.
    Fault(Binding, EvalError),
}

/// Shows `visit` each binding that `where` keeps. Every step takes `cost` from `budget`.
pub fn walk<T>(
    rule: &Rule,
    budget: &mut usize,
    cost: usize,
    mut visit: impl FnMut(&Binding) -> ControlFlow<T>,
) -> Walked<T> {
    // A step with a short `where` counts as one, so that the budget is a number that users can be told.
    let cost = cost + rule.filter.as_ref().map_or(0, |filter| filter.0.len() / 16);
    let mut cursor = Cursor::over(rule);
    while let Some(step) = cursor.step(rule) {
        // A single closure costs no more than its text did to parse.
        if !rule.binders.is_empty() {
            let Some(left) = budget.checked_sub(cost) else { return Walked::Part };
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
