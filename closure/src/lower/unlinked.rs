//! Whether a name in the statements of an `unlink` is one of those that it frees.

use crate::budget::{Budget, weight_of_template};
use crate::check::{Domains, pattern};
use crate::{BinaryOp, Binder, Expr, Op, PatternIndex, Rule, Segment, Template};

/// The names that an `unlink` lists. Their variables are the first of every rule that follows it.
pub struct Unlinked {
    templates: Vec<Template>,
    index: PatternIndex<usize>,
    pub has_variables: bool,
}

pub enum Membership {
    All,
    None,
    /// It depends on the binding, or on the entry of a gather, whether one of these templates has the name.
    Some(Vec<Template>),
}

impl Unlinked {
    pub fn new<'a>(templates: impl Iterator<Item = &'a Template>) -> Self {
        let (templates, mut index): (Vec<_>, _) = (templates.cloned().collect(), PatternIndex::default());
        templates
            .iter()
            .enumerate()
            .for_each(|(position, template)| index.insert(&pattern(template), position));
        let has_variables = templates.iter().any(|template| template.variables().next().is_some());
        Self { templates, index, has_variables }
    }

    /// Which of the names that a rule's template stands for are unlinked.
    pub fn holds(&self, name: &Template, rule: &Rule, domains: &Domains, budget: &Budget) -> Membership {
        let mut candidates = Vec::new();
        self.index.overlapping_while(
            &pattern(name),
            || budget.spend(1),
            |&position| candidates.push(position),
        );
        candidates.sort_unstable();
        let mut doubtful = Vec::new();
        for unlinked in candidates.into_iter().map(|position| &self.templates[position]) {
            if !budget.spend(
                4 * (1 + name.segments.len() + weight_of_template(name) + weight_of_template(unlinked)),
            ) {
                break;
            }
            let pairs = name.segments.iter().zip(&unlinked.segments);
            let verdicts: Vec<_> = pairs.map(|(own, other)| lies_in(own, other, rule, domains)).collect();
            if verdicts.iter().all(|verdict| *verdict == Some(true)) {
                return Membership::All;
            }
            if !verdicts.contains(&Some(false)) {
                doubtful.push(unlinked.clone());
            }
        }
        if doubtful.is_empty() { Membership::None } else { Membership::Some(doubtful) }
    }
}

/// The expression that tells whether one of the templates has the name with these segments.
pub fn is_among(segments: &[Expr], templates: &[Template]) -> Expr {
    let has = |template: &Template| {
        let tests = segments.iter().zip(&template.segments).flat_map(|(own, segment)| match segment {
            Segment::One(expr) => vec![own.clone().join(BinaryOp::Equal, expr)],
            Segment::Range(start, end) => {
                vec![own.clone().join(BinaryOp::GreaterOrEqual, start), own.clone().join(BinaryOp::Less, end)]
            }
            Segment::Star => Vec::new(),
        });
        tests.reduce(|all, test| all.join(BinaryOp::And, &test)).unwrap_or(Expr::truth(true))
    };
    templates.iter().map(has).reduce(|any, test| any.join(BinaryOp::Or, &test)).unwrap_or(Expr::truth(false))
}

/// Whether every value of a segment is one of the other's, or none is, if either holds under all bindings.
fn lies_in(own: &Segment, other: &Segment, rule: &Rule, domains: &Domains) -> Option<bool> {
    let (start, end) = match (own, other) {
        _ if own == other => return Some(true),
        (_, Segment::Star) => return Some(true),
        (Segment::Star, _) => return None,
        (Segment::One(own), Segment::One(other)) => return equal(own, other, domains),
        (Segment::Range(..), Segment::One(other)) => {
            return (!domains.of_entries(own).meets(domains.of(other))).then_some(false);
        }
        (_, Segment::Range(start, end)) => (start, end),
    };
    let runs_over_it = |binder: &Binder| {
        matches!((binder, own), (Binder::Range { variable, start: from, end: to }, Segment::One(expr))
            if expr.as_variable() == Some(*variable) && from == start && to == end)
    };
    let values = domains.of_entries(own);
    if rule.binders.iter().any(runs_over_it)
        || !values.text && values.low >= domains.of(start).high && values.high < domains.of(end).low
    {
        return Some(true);
    }
    (!values.meets(domains.of_entries(other))).then_some(false)
}

fn equal(a: &Expr, b: &Expr, domains: &Domains) -> Option<bool> {
    if let (Some(a), Some(b)) = (a.as_constant(), b.as_constant()) {
        return Some(a == b);
    }
    let (first, second) = (domains.of(a), domains.of(b));
    if !first.meets(second) || first.is_one_number() && second.is_one_number() {
        return Some(first.meets(second));
    }
    // As in `i + 1` and `i`, they may differ by a constant.
    let variable =
        a.0.iter().find_map(|op| if let Op::Variable(variable) = op { Some(*variable) } else { None })?;
    let ((slope, offset), (other_slope, other_offset)) = (a.affine(variable, &[])?, b.affine(variable, &[])?);
    (slope == other_slope).then_some(offset == other_offset)
}
