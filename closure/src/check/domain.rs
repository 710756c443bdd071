//! Domains: cheap supersets of the values that a variable or an expression can take.

use crate::{BinaryOp, Binder, Expr, Op, Rule, Segment, Value};

const MIN: i128 = i64::MIN as i128;
const MAX: i128 = i64::MAX as i128;

/// The integers from `low` to `high` in steps of `step`, and perhaps texts. The bounds fit in 64 bits, so
/// sums and products of two cannot overflow here.
#[derive(Clone, Copy, Debug)]
pub struct Domain {
    /// Above `high` if there are no integers.
    pub low: i128,
    pub high: i128,
    /// 0 only if there is at most one integer.
    step: i128,
    pub text: bool,
    /// Whether evaluating may fail. The other fields describe the evaluations that succeed.
    pub may_fail: bool,
}

impl Domain {
    const NOTHING: Self = Self { low: 1, high: 0, step: 0, text: false, may_fail: false };
    /// What a name's segment can be, and so a variable that an input binds.
    const SEGMENT: Self = Self { low: 0, high: MAX, step: 1, text: true, may_fail: false };
    /// No loop lives to see more rounds, and arithmetic on these seldom overflows.
    const ROUND: Self = Self { low: 0, high: 1 << 40, step: 1, text: false, may_fail: false };
    const UNKNOWN: Self = Self { low: MIN, high: MAX, step: 1, text: true, may_fail: true };

    fn integers(low: i128, high: i128, step: i128) -> Self {
        if low > high {
            return Self::NOTHING;
        }
        let domain = Self { low, high, step, text: false, may_fail: low < MIN || high > MAX };
        domain.within(MIN, MAX)
    }

    fn of(value: &Value) -> Self {
        match value.as_int() {
            Some(number) => Self::integers(number.into(), number.into(), 0),
            None => Self { text: true, ..Self::NOTHING },
        }
    }

    pub fn has_integers(self) -> bool {
        self.low <= self.high
    }

    pub fn is_one_number(self) -> bool {
        self.low == self.high && !self.text
    }

    /// Whether it surely is a number, with no fault on the way.
    pub fn is_number(self) -> bool {
        !self.may_fail && !self.text
    }

    pub fn may_be_negative(self) -> bool {
        self.has_integers() && self.low < 0
    }

    /// Whether some value could be in both.
    pub fn meets(self, other: Self) -> bool {
        let in_step = match gcd(self.step, other.step) {
            0 => true,
            step => (self.low - other.low) % step == 0,
        };
        self.text && other.text || self.low.max(other.low) <= self.high.min(other.high) && in_step
    }

    /// Without the integers outside these bounds. Those that stay keep their steps.
    fn within(self, low: i128, high: i128) -> Self {
        let step = self.step.max(1);
        let low = if low > self.low { low + (self.low % step - low).rem_euclid(step) } else { self.low };
        let high = high.min(self.high);
        match low.cmp(&high) {
            std::cmp::Ordering::Greater => Self { low: 1, high: 0, step: 0, ..self },
            _ if high - low < step => Self { low, high: low, step: 0, ..self },
            _ => Self { low, high: high - (high - low) % step, ..self },
        }
    }

    fn union(self, other: Self) -> Self {
        let integers = match (self.has_integers(), other.has_integers()) {
            (true, true) => {
                let step = gcd(gcd(self.step, other.step), self.low - other.low);
                Self::integers(self.low.min(other.low), self.high.max(other.high), step)
            }
            (true, false) => self,
            (false, _) => other,
        };
        Self { text: self.text || other.text, ..integers }
    }

    fn apply(op: BinaryOp, a: Self, b: Self) -> Self {
        use BinaryOp::*;
        let compares = matches!(op, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual);
        let reach = a.low.abs().max(a.high.abs());
        let corners = |combine: fn(i128, i128) -> i128, step| {
            let corners = [
                combine(a.low, b.low),
                combine(a.low, b.high),
                combine(a.high, b.low),
                combine(a.high, b.high),
            ];
            Self::integers(
                corners.into_iter().fold(i128::MAX, i128::min),
                corners.into_iter().fold(i128::MIN, i128::max),
                step,
            )
        };
        let mut result = match op {
            _ if compares || matches!(op, And | Or) => Self::integers(0, 1, 1),
            _ if !a.has_integers() || !b.has_integers() => Self::NOTHING,
            Add => Self::integers(a.low + b.low, a.high + b.high, gcd(a.step, b.step)),
            Subtract => Self::integers(a.low - b.high, a.high - b.low, gcd(a.step, b.step)),
            Multiply if a.step == 0 => corners(|x, y| x * y, (a.low * b.step).abs()),
            Multiply if b.step == 0 => corners(|x, y| x * y, (b.low * a.step).abs()),
            Multiply => corners(|x, y| x * y, 1),
            Divide if b.low > 0 || b.high < 0 => corners(|x, y| x / y, 1),
            Divide => Self::integers(-reach, reach, 1),
            _ => {
                let most = (b.low.abs().max(b.high.abs()) - 1).max(0);
                Self::integers(a.low.clamp(-most, 0), a.high.clamp(0, most), 1)
            }
        };
        let divisor_may_fail = b.low <= 0 && b.high >= 0 || a.low == MIN && b.low < 0;
        result.may_fail |= a.may_fail || b.may_fail || !compares && (a.text || b.text);
        result.may_fail |= matches!(op, Divide | Remainder) && divisor_may_fail;
        result
    }
}

fn gcd(a: i128, b: i128) -> i128 {
    let (mut a, mut b) = (a.abs(), b.abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// The domain of each of a rule's variables, over the bindings that `where` keeps.
pub struct Domains {
    pub variables: Vec<Domain>,
    /// Whether a bound or the `where` may fail to evaluate.
    pub clauses_may_fail: bool,
    /// At least the number of bindings, for a rule that is no standing query.
    pub bindings: u64,
}

impl Domains {
    pub fn new(rule: &Rule) -> Self {
        let mut variables = vec![Domain::SEGMENT; rule.variables.len()];
        rule.round().into_iter().for_each(|round| variables[round] = Domain::ROUND);
        let mut domains = Self { variables, clauses_may_fail: false, bindings: 1 };
        for binder in &rule.binders {
            let positions = match binder {
                Binder::Range { variable, start, end } => {
                    let (start, end) = (domains.of(start), domains.of(end));
                    domains.clauses_may_fail |= !start.is_number() || !end.is_number();
                    domains.variables[*variable] = Domain::integers(start.low, end.high - 1, 1);
                    (end.high - start.low).max(0) as u64
                }
                Binder::List { variable, items } => {
                    let values = Vec::from_iter(items.iter().map(|item| domains.of(item)));
                    domains.clauses_may_fail |= values.iter().any(|value| value.may_fail);
                    let all = values.into_iter().fold(Domain::NOTHING, Domain::union);
                    domains.variables[*variable] = Domain { may_fail: false, ..all };
                    items.len() as u64
                }
                Binder::Rows { variables, rows } => {
                    for (column, &variable) in variables.iter().enumerate() {
                        let values = rows.iter().map(|row| Domain::of(&row[column]));
                        domains.variables[variable] = values.fold(Domain::NOTHING, Domain::union);
                    }
                    rows.len() as u64
                }
            };
            domains.bindings = domains.bindings.saturating_mul(positions);
        }
        // From left to right, since `&&` evaluates each condition only where those before it hold.
        let mut conditions: Vec<&[Op]> = rule.filter.iter().map(|filter| &filter.0[..]).collect();
        while let Some(condition) = conditions.pop() {
            match operands(condition) {
                Some((left, BinaryOp::And, right)) => conditions.extend([right, left]),
                comparison => {
                    domains.clauses_may_fail |= !domains.of_ops(condition).is_number();
                    if let Some((left, op, right)) = comparison {
                        domains.narrow(left, op, right, false);
                        domains.narrow(right, op, left, true);
                    }
                }
            }
        }
        domains
    }

    pub fn of(&self, expr: &Expr) -> Domain {
        self.of_ops(&expr.0)
    }

    /// For a range or a `*`, anything that a segment can be.
    pub fn of_segment(&self, segment: &Segment) -> Domain {
        match segment {
            Segment::One(expr) => self.of(expr),
            Segment::Range(..) | Segment::Star => Domain::SEGMENT,
        }
    }

    /// Like [`Self::of_segment`], but a range has only the numbers between its bounds.
    pub fn of_entries(&self, segment: &Segment) -> Domain {
        match segment {
            Segment::Range(start, end) => Domain::integers(self.of(start).low, self.of(end).high - 1, 1),
            _ => self.of_segment(segment),
        }
    }

    fn of_ops(&self, ops: &[Op]) -> Domain {
        let zero = Domain::of(&Value::Int(0));
        let mut stack = smallvec::SmallVec::<[Domain; 4]>::new();
        for op in ops {
            let mut pop = || stack.pop().unwrap_or(Domain::UNKNOWN);
            let domain = match op {
                Op::Constant(value) => Domain::of(value),
                Op::Variable(variable) => self.variables[*variable],
                Op::Negate => Domain::apply(BinaryOp::Subtract, zero, pop()),
                Op::Not => Domain::apply(BinaryOp::Or, zero, pop()),
                Op::Binary(op) => {
                    let right = pop();
                    Domain::apply(*op, pop(), right)
                }
            };
            stack.push(domain);
        }
        stack.pop().unwrap_or(Domain::UNKNOWN)
    }

    /// Uses `subject op bound`, or `bound op subject` if `mirrored`, where the subject is a bare variable.
    fn narrow(&mut self, subject: &[Op], op: BinaryOp, bound: &[Op], mirrored: bool) {
        use BinaryOp::*;
        let ([Op::Variable(variable)], bound) = (subject, self.of_ops(bound)) else { return };
        if bound.text || !bound.has_integers() {
            return;
        }
        // A text such as '007' sorts among the numbers, so only `==` rules texts out.
        let domain = &mut self.variables[*variable];
        *domain = match (op, mirrored) {
            (Less, false) | (Greater, true) => domain.within(MIN, bound.high - 1),
            (LessOrEqual, false) | (GreaterOrEqual, true) => domain.within(MIN, bound.high),
            (Greater, false) | (Less, true) => domain.within(bound.low + 1, MAX),
            (GreaterOrEqual, false) | (LessOrEqual, true) => domain.within(bound.low, MAX),
            (Equal, _) => Domain { text: false, ..domain.within(bound.low, bound.high) },
            (NotEqual, _) if bound.is_one_number() && bound.low == domain.low => {
                domain.within(bound.low + 1, MAX)
            }
            (NotEqual, _) if bound.is_one_number() && bound.low == domain.high => {
                domain.within(MIN, bound.low - 1)
            }
            _ => *domain,
        };
    }
}

/// The two sides of an expression whose last operator is binary.
fn operands(ops: &[Op]) -> Option<(&[Op], BinaryOp, &[Op])> {
    let (Op::Binary(op), both) = ops.split_last()? else { return None };
    let mut missing = 1;
    let start = both.iter().rposition(|op| {
        match op {
            Op::Constant(_) | Op::Variable(_) => missing -= 1,
            Op::Binary(_) => missing += 1,
            Op::Negate | Op::Not => {}
        }
        missing == 0
    })?;
    Some((&both[..start], *op, &both[start..]))
}
