//! How much work one compilation may take. A terminal can afford seconds for a program. A site compiles every
//! publication on its only thread, so there the checks give up early and leave the rest to run time.

use std::cell::Cell;

use crate::diagnostic::Problem;
use crate::limits::{CLAIMED_NAMES_MAX, PUBLISHED_STEPS_MAX, PUBLISHED_WORK_MAX, STEPS_MAX};
use crate::source::Span;
use crate::{Binder, Expr, Op, Rule, Segment, Template, Value};

pub struct Budget {
    /// Steps of one check over the bindings of all rules.
    pub steps: usize,
    /// Names that the search for clashes compares.
    pub names: usize,
    /// Pairs of results whose domains are compared. Past it, results count as meeting.
    pub pairs: usize,
    /// What is left for work that cannot be put off, in units of about one small allocation.
    work: Cell<usize>,
}

impl Budget {
    pub fn for_program() -> Self {
        Self { steps: STEPS_MAX, names: CLAIMED_NAMES_MAX, pairs: STEPS_MAX, work: Cell::new(usize::MAX) }
    }

    pub fn for_publication() -> Self {
        Self {
            steps: PUBLISHED_STEPS_MAX,
            names: PUBLISHED_STEPS_MAX,
            pairs: 4 * PUBLISHED_STEPS_MAX,
            work: Cell::new(PUBLISHED_WORK_MAX),
        }
    }

    /// Tells whether there was enough. Once there was not, the text is refused, and any pass may stop short.
    pub fn spend(&self, work: usize) -> bool {
        self.work.set(self.work.get().saturating_sub(work));
        !self.is_spent()
    }

    pub fn is_spent(&self) -> bool {
        self.work.get() == 0
    }

    /// Lends a walk as many steps as are left, and takes those that it used.
    pub fn lend<T>(&self, walk: impl FnOnce(&mut usize) -> T) -> T {
        let lent = STEPS_MAX.min(self.work.get());
        let mut left = lent;
        let outcome = walk(&mut left);
        self.spend(lent - left);
        outcome
    }

    pub fn refusal(span: Option<Span>) -> Problem {
        Problem::new(span, "this text takes too much work to check")
            .help("write alike statements as one rule with `for`, and publish less at a time")
    }
}

/// How many simple steps it takes to evaluate, beyond the first.
pub fn weight_of(expr: &Expr) -> usize {
    let size = |op: &Op| if let Op::Constant(value) = op { 1 + weight_of_value(value) } else { 1 };
    expr.0.iter().map(size).sum::<usize>() / 16
}

pub fn weight_of_template(template: &Template) -> usize {
    template.segments.len() / 8
        + template.segments.iter().flat_map(Segment::exprs).map(weight_of).sum::<usize>()
}

pub fn weight_of_value(value: &Value) -> usize {
    if let Value::Text(text) = value { text.len() / 64 } else { 0 }
}

/// The work of copying a rule's variables, binders and `where`, or of reading through them once.
pub fn size_of_clauses(rule: &Rule) -> usize {
    let size = |binder: &Binder| match binder {
        Binder::Range { start, end, .. } => 2 + weight_of(start) + weight_of(end),
        Binder::List { items, .. } => items.iter().map(|item| 1 + weight_of(item)).sum(),
        Binder::Rows { variables, rows } => 1 + variables.len() * rows.len(),
    };
    let names = rule.variables.iter().map(|name| 1 + name.len() / 64).sum::<usize>();
    names + rule.binders.iter().map(size).sum::<usize>() + rule.filter.as_ref().map_or(0, weight_of)
}
