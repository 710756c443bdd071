//! Faults in a rule's names, bounds and `where`: negative indices, overflow, division by zero, and arithmetic
//! on text.

use std::ops::ControlFlow;

use super::domain::Domains;
use crate::budget::weight_of_template;
use crate::diagnostic::Problem;
use crate::places::{Places, eval_fault, with_binding};
use crate::source::Span;
use crate::walk::{Walked, walk};
use crate::{EvalError, NameError, Plan, Rule, Segment, Template, Value};

/// The rule's first fault, if it has one.
pub fn check(
    plan: &Plan,
    rule: &Rule,
    domains: &Domains,
    places: &Places,
    budget: &mut usize,
) -> Result<(), Problem> {
    let results = rule.results.iter().map(|result| &result.template).zip(&places.results);
    let problem = |template: &Template, span: Span, error: NameError, binding: &[Option<Value>]| {
        let with = with_binding(rule, binding);
        let family = &plan.families[template.family.0 as usize];
        match error {
            NameError::Eval(error) => eval_fault(span, &error, &with),
            NameError::Negative(index) => {
                Problem::new(span, format!("`{family}` gets the negative index {index}{with}"))
                    .help("indices start at 0; change the bounds, or drop the binding with `where`")
            }
        }
    };
    if rule.is_standing() {
        // Its bindings are unknown, but a constant is wrong under all of them.
        return results.into_iter().try_for_each(|(template, span)| match template.pattern(&[]) {
            Err(error @ NameError::Negative(_)) => Err(problem(template, *span, error, &[])),
            _ => Ok(()),
        });
    }

    let names = results.chain(rule.inputs().zip(&places.inputs));
    let doubtful: Vec<_> = names
        .filter(|(template, _)| !template.segments.iter().all(|segment| is_safe(segment, domains)))
        .collect();
    if doubtful.is_empty() && !domains.clauses_may_fail {
        return Ok(());
    }
    // A step here costs more than in other walks, and a fault that it misses is still found at run time.
    let cost =
        4 * doubtful.iter().map(|(template, _)| 1 + weight_of_template(template)).sum::<usize>().max(1);
    let walked = walk(rule, budget, cost, |binding| {
        for (template, span) in &doubtful {
            if let Err(error) = template.segments.iter().try_for_each(|segment| evaluate(segment, binding)) {
                return ControlFlow::Break(problem(template, **span, error, binding));
            }
        }
        ControlFlow::Continue(())
    });
    match walked {
        Walked::All | Walked::Part => Ok(()),
        Walked::Stopped(problem) => Err(problem),
        Walked::Fault(binding, error) => Err(places.clause_fault(rule, &binding, &error)),
    }
}

fn is_safe(segment: &Segment, domains: &Domains) -> bool {
    match segment {
        Segment::One(expr) => {
            let domain = domains.of(expr);
            !domain.may_fail && !domain.may_be_negative()
        }
        Segment::Range(start, end) => {
            let start = domains.of(start);
            start.is_number() && !start.may_be_negative() && domains.of(end).is_number()
        }
        Segment::Star => true,
    }
}

fn evaluate(segment: &Segment, binding: &[Option<Value>]) -> Result<(), NameError> {
    let least: Result<_, EvalError> = match segment {
        Segment::One(expr) => expr.eval(binding).map(|value| value.as_int()),
        Segment::Range(start, end) => {
            let (start, end) = (start.eval_int(binding)?, end.eval_int(binding)?);
            Ok((start < end).then_some(start))
        }
        Segment::Star => Ok(None),
    };
    match least? {
        Some(index @ ..0) => Err(NameError::Negative(index)),
        _ => Ok(()),
    }
}
