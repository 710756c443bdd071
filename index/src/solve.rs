//! Reading a name backwards: under which bindings does a template stand for it?

use std::sync::OnceLock;

use ride_closure::{
    BinaryOp, Binder, Binding, Cursor, EvalError, Expr, Name, Op, Pattern, Rule, Segment, Template, Value,
    Values, Variable,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::query::{binders_behind, project, variables_of};

/// Past this many entries no inverse is kept, and each name walks the rule's range instead.
const INVERSE_ENTRIES_MAX: usize = 1 << 25;

/// Going through this many rows is as quick as a look-up.
const SCANNED_ROWS_MAX: usize = 16;

#[derive(Debug)]
pub(crate) struct Solver {
    /// Segments that each give one more variable, since it stands there bare or in an affine expression.
    steps: Vec<(usize, Variable)>,
    /// Segments such as `(i+1)%N` or `(4*i..4*i+4)`, which can be inverted only by tabulating the `for` ranges.
    tabulated: Vec<usize>,
    inverse: OnceLock<Option<Inverse>>,
    /// One for each long list or sheet of which a name tells a variable.
    columns: Vec<Column>,
}

/// Finds rows by one variable's value, so that each name need not pass over them all.
#[derive(Debug)]
struct Column {
    binder: usize,
    variable: Variable,
    rows: OnceLock<FxHashMap<Value, SmallVec<[usize; 1]>>>,
}

#[derive(Debug)]
struct Inverse {
    variables: Vec<Variable>,
    /// The rows, one after another, each with a value for every one of `variables`.
    values: Vec<Value>,
    /// The hash of the tabulated segments' values and a row that gives them, sorted.
    rows: Vec<(u64, usize)>,
}

/// What a pattern tells of the binding under which `template` matches it, if it can.
pub fn bind(rule: &Rule, template: &Template, pattern: &Pattern) -> Option<Binding> {
    let fits = template.family == pattern.family && template.segments.len() == pattern.segments.len();
    // For one name, going through the rows is quicker than building their index.
    Solver { columns: Vec::new(), ..Solver::new(rule, template) }
        .partial(rule, template, |n| pattern.segments.get(n)?.as_ref())
        .filter(|_| fits)
}

impl Solver {
    pub fn new(rule: &Rule, template: &Template) -> Self {
        let mut steps: Vec<(usize, Variable)> = Vec::new();
        let unknown = |steps: &[(usize, Variable)], v: Variable| {
            Some(v) != rule.round() && steps.iter().all(|step| step.1 != v)
        };
        // Bare variables go first, since they may hold text.
        for bare in std::iter::once(true).chain(std::iter::repeat_n(false, template.segments.len())) {
            for (position, segment) in template.segments.iter().enumerate() {
                if let Segment::One(expr) = segment
                    && let Some(v) = expr.variables().find(|&v| unknown(&steps, v))
                    && expr.variables().all(|other| other == v || !unknown(&steps, other))
                    && if bare { expr.as_variable().is_some() } else { is_invertible(rule, expr, v) }
                {
                    steps.push((position, v));
                }
            }
        }
        let mut tabulated = Vec::new();
        for (position, segment) in template.segments.iter().enumerate() {
            let mentions = || segment.exprs().flat_map(Expr::variables);
            if mentions().any(|v| unknown(&steps, v)) {
                let reads =
                    binders_behind(rule, mentions()).into_iter().flat_map(|b| rule.binders[b].reads());
                if !mentions().chain(reads).any(|v| rule.is_standing_variable(v) || Some(v) == rule.round()) {
                    tabulated.push(position);
                }
            }
        }
        let column = |(binder, rows): (usize, &Binder)| match rows {
            Binder::Rows { variables, rows } if rows.len() > SCANNED_ROWS_MAX => {
                let variable = *variables.iter().find(|&&v| steps.iter().any(|step| step.1 == v))?;
                Some(Column { binder, variable, rows: OnceLock::new() })
            }
            _ => None,
        };
        let columns = rule.binders.iter().enumerate().filter_map(column).collect();
        Self { steps, tabulated, inverse: OnceLock::new(), columns }
    }

    /// The rows of a binder that agree with a binding, if they can be looked up.
    fn rows_of<'a>(
        &'a self,
        rule: &'a Rule,
        binder: usize,
        binding: &'a Binding,
    ) -> Option<impl Iterator<Item = &'a Values>> {
        let column = self.columns.iter().find(|column| column.binder == binder)?;
        let Binder::Rows { variables, rows } = &rule.binders[binder] else { return None };
        let (value, at) =
            (binding[column.variable].as_ref()?, variables.iter().position(|&v| v == column.variable)?);
        let by_value = column.rows.get_or_init(|| {
            let mut by_value = FxHashMap::<_, SmallVec<_>>::default();
            rows.iter().enumerate().for_each(|(n, row)| by_value.entry(row[at].clone()).or_default().push(n));
            by_value
        });
        Some(
            by_value
                .get(value)
                .into_iter()
                .flatten()
                .map(|&n| &rows[n])
                .filter(|row| agrees(variables, row, binding)),
        )
    }

    pub fn solves(&self, variable: Variable) -> bool {
        self.steps.iter().any(|step| step.1 == variable)
    }

    /// The variables that the known segments give, unless they contradict the template or a `for`.
    pub fn partial<'a>(
        &self,
        rule: &Rule,
        template: &Template,
        known: impl Fn(usize) -> Option<&'a Value>,
    ) -> Option<Binding> {
        self.partial_from(rule.unbound(), rule, template, known)
    }

    /// The same, for a binding that has its round already.
    pub fn partial_from<'a>(
        &self,
        mut binding: Binding,
        rule: &Rule,
        template: &Template,
        known: impl Fn(usize) -> Option<&'a Value>,
    ) -> Option<Binding> {
        for &(position, variable) in &self.steps {
            let (Segment::One(expr), Some(value)) = (&template.segments[position], known(position)) else {
                continue;
            };
            if expr.as_variable().is_some() {
                binding[variable] = Some(value.clone());
            } else if expr.variables().all(|v| v == variable || binding[v].is_some()) {
                let (factor, offset) = expr.affine(variable, &binding)?;
                let multiple = value.as_int()?.checked_sub(offset)?;
                let solution =
                    multiple.checked_div(factor).filter(|solution| solution * factor == multiple)?;
                if solution < 0 && rule.is_standing_variable(variable) {
                    return None;
                }
                binding[variable] = Some(Value::Int(solution));
            }
        }
        let unsolved =
            template.segments.iter().enumerate().filter(|(n, _)| self.steps.iter().all(|s| s.0 != *n));
        let fits =
            unsolved.into_iter().all(|(n, segment)| known(n).is_none_or(|v| admits(segment, &binding, v)));
        let allows = |(position, binder)| match self.rows_of(rule, position, &binding) {
            Some(mut rows) => rows.next().is_some(),
            None => allows(binder, &binding),
        };
        (fits && rule.binders.iter().enumerate().all(allows)).then_some(binding)
    }

    /// Completes what [`Solver::partial`] gave for `name` in every way that `binders` allow.
    pub fn complete(
        &self,
        rule: &Rule,
        template: &Template,
        name: &Name,
        partial: Binding,
        binders: &[usize],
        visit: &mut impl FnMut(Binding),
    ) {
        if binders.iter().flat_map(|&b| rule.binders[b].variables()).all(|&v| partial[v].is_some()) {
            return visit(partial);
        }
        let mut walk_over = |start: Binding, binders: &[usize]| {
            for binding in Cursor::new(start, binders.iter().copied()).walk(rule) {
                match binding {
                    Ok(binding) if !matches(template, &binding, name) => {}
                    // The decider meets the fault again, and fails the closure for it.
                    Ok(binding) | Err((binding, _)) => visit(binding),
                }
            }
        };
        let mut walk = |start: Binding| {
            let found =
                binders.iter().find_map(|&binder| Some((binder, self.rows_of(rule, binder, &start)?)));
            let Some((binder, rows)) = found else { return walk_over(start.clone(), binders) };
            let others = Vec::from_iter(binders.iter().copied().filter(|&other| other != binder));
            for row in rows {
                let mut start = start.clone();
                let cells = rule.binders[binder].variables().iter().zip(row);
                cells.for_each(|(&v, value)| start[v] = Some(value.clone()));
                walk_over(start, &others);
            }
        };
        let Some(inverse) = self.inverse.get_or_init(|| self.tabulate(rule, template)) else {
            return walk(partial);
        };
        let hash = self.tabulated.iter().fold(0, |hash, &position| name.segments[position].mix_into(hash));
        let first = inverse.rows.partition_point(|row| row.0 < hash);
        for &(_, row) in inverse.rows[first..].iter().take_while(|row| row.0 == hash) {
            let mut start = partial.clone();
            let mut row = inverse.variables.iter().zip(&inverse.values[row * inverse.variables.len()..]);
            if row.all(|(&v, value)| start[v].get_or_insert_with(|| value.clone()) == value) {
                walk(start);
            }
        }
    }

    fn tabulate(&self, rule: &Rule, template: &Template) -> Option<Inverse> {
        if self.tabulated.is_empty() {
            return None;
        }
        let segments = self.tabulated.iter().map(|&position| template.segments[position].clone()).collect();
        let part = Template { family: template.family, segments };
        let binders = binders_behind(rule, part.variables());
        let mut inverse =
            Inverse { variables: variables_of(rule, &binders), values: Vec::new(), rows: Vec::new() };
        for (row, binding) in Cursor::new(rule.unbound(), binders).walk(rule).flatten().enumerate() {
            inverse.values.extend(project(&binding, &inverse.variables));
            if let Ok(span) = Span::new(&part, &binding) {
                if span.len().saturating_add(inverse.rows.len().max(row) as u64) > INVERSE_ENTRIES_MAX as u64
                {
                    return None;
                }
                let hash = |name: Name| name.segments.iter().fold(0, |hash, value| value.mix_into(hash));
                inverse.rows.extend(span.names().map(|name| (hash(name), row)));
            }
        }
        inverse.rows.sort_unstable();
        inverse.rows.dedup();
        Some(inverse)
    }
}

/// The names that an input stands for under one binding, with 0 in place of a `*`.
pub(crate) struct Span {
    first: Name,
    /// Each range's segment, start and length.
    ranges: Vec<(usize, i64, u64)>,
}

impl Span {
    pub fn new(template: &Template, binding: &[Option<Value>]) -> Result<Self, EvalError> {
        let mut span =
            Self { first: Name { family: template.family, segments: <_>::default() }, ranges: vec![] };
        for (position, segment) in template.segments.iter().enumerate() {
            span.first.segments.push(match segment {
                Segment::One(expr) => expr.eval(binding)?,
                Segment::Star => Value::Int(0),
                Segment::Range(start, end) => {
                    let (start, end) = (start.eval_int(binding)?, end.eval_int(binding)?);
                    span.ranges.push((position, start, end.max(start).abs_diff(start)));
                    Value::Int(start)
                }
            });
        }
        Ok(span)
    }

    pub fn len(&self) -> u64 {
        self.ranges.iter().fold(1, |count, range| count.saturating_mul(range.2))
    }

    pub fn has_negative_index(&self) -> bool {
        self.len() > 0
            && self.first.segments.iter().any(|value| value.as_int().is_some_and(|index| index < 0))
    }

    /// In name order.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = Name> + '_ {
        (0..self.len()).map(|number| self.name(number))
    }

    /// The name at a position below [`Span::len`].
    pub fn name(&self, mut number: u64) -> Name {
        let mut name = self.first.clone();
        for &(position, start, length) in self.ranges.iter().rev() {
            name.segments[position] = Value::Int(start.saturating_add_unsigned(number % length));
            number /= length;
        }
        name
    }
}

pub(crate) fn matches(template: &Template, binding: &[Option<Value>], name: &Name) -> bool {
    template.segments.iter().zip(&name.segments).all(|(segment, value)| admits(segment, binding, value))
}

/// Whether the segment could have this value. Unbound variables could be anything.
fn admits(segment: &Segment, binding: &[Option<Value>], value: &Value) -> bool {
    match segment {
        Segment::Star => true,
        Segment::One(expr) => match expr.eval(binding) {
            Ok(own) => own == *value,
            Err(error) => {
                error == EvalError::Unbound && (expr.as_variable().is_some() || value.as_int().is_some())
            }
        },
        Segment::Range(start, end) => within(start, end, binding, value) == Some(true),
    }
}

/// Whether the binder could give the values that the binding has for its variables.
fn allows(binder: &Binder, binding: &[Option<Value>]) -> bool {
    match binder {
        Binder::Range { variable, start, end } => {
            binding[*variable].as_ref().is_none_or(|value| within(start, end, binding, value) != Some(false))
        }
        Binder::Rows { variables, rows } => {
            variables.iter().all(|&v| binding[v].is_none())
                || rows.iter().any(|row| agrees(variables, row, binding))
        }
        Binder::List { variable, items } => binding[*variable].as_ref().is_none_or(|value| {
            items.iter().any(|item| item.eval(binding).ok().is_none_or(|own| own == *value))
        }),
    }
}

fn agrees(variables: &[Variable], row: &[Value], binding: &[Option<Value>]) -> bool {
    variables.iter().zip(row).all(|(&v, value)| binding[v].as_ref().is_none_or(|own| own == value))
}

/// Whether the value could lie in the range; `None` if a bound is at fault.
fn within(start: &Expr, end: &Expr, binding: &[Option<Value>], value: &Value) -> Option<bool> {
    let bound = |expr: &Expr, open: i64| match expr.eval_int(binding) {
        Err(EvalError::Unbound) => Some(open),
        bound => bound.ok(),
    };
    let range = bound(start, i64::MIN)?..bound(end, i64::MAX)?;
    Some(value.as_int().is_some_and(|value| range.contains(&value)))
}

/// Whether the expression is a non-zero constant times `unknown`, plus something that does not depend on it.
fn is_invertible(rule: &Rule, expr: &Expr, unknown: Variable) -> bool {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Term {
        Constant,
        Known,
        Linear,
    }
    let mut stack = Vec::new();
    for op in &expr.0 {
        match op {
            Op::Constant(_) => stack.push(Term::Constant),
            Op::Variable(v) => stack.push(if *v == unknown { Term::Linear } else { Term::Known }),
            Op::Negate => {}
            Op::Not => return false,
            Op::Binary(op) => {
                let Some((a, b)) = stack.pop().zip(stack.pop()) else { return false };
                let scales = *op == BinaryOp::Multiply && a.min(b) == Term::Constant;
                if a.max(b) == Term::Linear && !scales && !matches!(op, BinaryOp::Add | BinaryOp::Subtract) {
                    return false;
                }
                stack.push(a.max(b));
            }
        }
    }
    expr.affine(unknown, &vec![Some(Value::Int(1)); rule.variables.len()])
        .is_some_and(|(factor, _)| factor != 0)
}
