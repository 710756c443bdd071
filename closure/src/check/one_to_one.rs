//! Proving that a result's name tells the binding that made it, so that a rule cannot clash with itself.

use rustc_hash::FxHashSet;

use super::domain::Domains;
use crate::budget::{size_of_clauses, weight_of_template};
use crate::{BinaryOp, Binder, Expr, Op, Rule, Segment, Template, Variable};

/// In a loop it is judged within one round. The proof takes its steps from `budget`, and fails without them.
pub fn is_one_to_one(rule: &Rule, domains: &Domains, result: &Template, budget: &mut usize) -> bool {
    // For each variable, whether the name is known to tell its value.
    let mut told: Vec<_> = domains.variables.iter().map(|domain| domain.is_one_number()).collect();
    rule.round().into_iter().for_each(|round| told[round] = true);
    while told.contains(&false) {
        if *budget == 0 {
            return false;
        }
        *budget = budget.saturating_sub(1 + size_of_clauses(rule) / 16 + 8 * weight_of_template(result));
        let before = told.clone();
        for expr in result.segments.iter().flat_map(Segment::exprs) {
            told_by_segment(expr, domains, &told).into_iter().for_each(|variable| told[variable] = true);
        }
        for variable in told_by_division(result) {
            told[variable] = true;
        }
        for binder in &rule.binders {
            if told_by_rows(binder, &told) {
                binder.variables().iter().for_each(|&variable| told[variable] = true);
            }
        }
        if told == before {
            return false;
        }
    }
    true
}

/// The variables whose quotient and remainder by one constant are both segments.
fn told_by_division(result: &Template) -> impl Iterator<Item = Variable> {
    let divisions = move |wanted: BinaryOp| {
        result.segments.iter().flat_map(Segment::exprs).filter_map(move |expr| match &expr.0[..] {
            [Op::Variable(variable), Op::Constant(divisor), Op::Binary(op)] if *op == wanted => {
                Some((*variable, divisor))
            }
            _ => None,
        })
    };
    let has_remainder =
        move |quotient: &_| divisions(BinaryOp::Remainder).any(|remainder| remainder == *quotient);
    divisions(BinaryOp::Divide).filter(has_remainder).map(|(variable, _)| variable)
}

/// Whether some of the binder's variables are told, and no two rows agree in those.
fn told_by_rows(binder: &Binder, told: &[bool]) -> bool {
    let Binder::Rows { variables, rows } = binder else { return false };
    let columns: Vec<_> = (0..variables.len()).filter(|&column| told[variables[column]]).collect();
    let mut seen = FxHashSet::default();
    columns.len() < variables.len()
        && rows.iter().all(|row| seen.insert(columns.iter().map(|&column| &row[column]).collect::<Vec<_>>()))
}

/// A sum of multiples of variables tells them all if, like the digits of a number, each one's least change
/// outweighs all that the lesser ones can add up to.
fn told_by_segment(expr: &Expr, domains: &Domains, told: &[bool]) -> Vec<Variable> {
    if let Some(variable) = expr.as_variable() {
        return vec![variable];
    }
    let Some(Sum { mut terms, .. }) = linear(expr, told) else { return Vec::new() };
    terms.retain(|(_, factor)| *factor != 0);
    terms.sort_by_key(|(_, factor)| factor.unsigned_abs());
    let mut lesser = 0i128;
    for &(variable, factor) in &terms {
        let (factor, domain) = (i128::from(factor).abs(), domains.variables[variable]);
        if factor <= lesser {
            return Vec::new();
        }
        lesser = lesser.saturating_add(factor.saturating_mul((domain.high - domain.low).max(0)));
    }
    terms.into_iter().map(|(variable, _)| variable).collect()
}

/// Multiples of variables that are not told yet, plus a rest that depends only on told ones.
struct Sum {
    terms: Vec<(Variable, i64)>,
    /// The value, if the whole sum is a constant.
    constant: Option<i64>,
}

impl Sum {
    fn times(mut self, factor: i64) -> Option<Self> {
        for term in &mut self.terms {
            term.1 = term.1.checked_mul(factor)?;
        }
        Some(Self {
            terms: self.terms,
            constant: self.constant.and_then(|constant| constant.checked_mul(factor)),
        })
    }

    fn plus(mut self, other: Self) -> Option<Self> {
        for (variable, factor) in other.terms {
            match self.terms.iter_mut().find(|term| term.0 == variable) {
                Some(term) => term.1 = term.1.checked_add(factor)?,
                None => self.terms.push((variable, factor)),
            }
        }
        Some(Self {
            terms: self.terms,
            constant: self.constant.zip(other.constant).and_then(|(a, b)| a.checked_add(b)),
        })
    }
}

fn linear(expr: &Expr, told: &[bool]) -> Option<Sum> {
    let rest = |constant| Sum { terms: Vec::new(), constant };
    let mut stack: Vec<Sum> = Vec::new();
    for op in &expr.0 {
        let sum = match op {
            Op::Constant(value) => rest(value.as_int()),
            Op::Variable(variable) if told[*variable] => rest(None),
            Op::Variable(variable) => Sum { terms: vec![(*variable, 1)], constant: None },
            Op::Negate => stack.pop()?.times(-1)?,
            Op::Not => stack.pop()?.terms.is_empty().then(|| rest(None))?,
            Op::Binary(op) => {
                let (right, left) = (stack.pop()?, stack.pop()?);
                match (op, left.constant, right.constant) {
                    (BinaryOp::Add, ..) => left.plus(right)?,
                    (BinaryOp::Subtract, ..) => left.plus(right.times(-1)?)?,
                    (BinaryOp::Multiply, _, Some(factor)) => left.times(factor)?,
                    (BinaryOp::Multiply, Some(factor), _) => right.times(factor)?,
                    (BinaryOp::Divide, Some(a), Some(b)) => rest(a.checked_div(b)),
                    _ => (left.terms.is_empty() && right.terms.is_empty()).then(|| rest(None))?,
                }
            }
        };
        stack.push(sum);
    }
    stack.pop()
}
