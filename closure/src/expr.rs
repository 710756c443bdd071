//! Expressions, in postfix form so that neither decoding nor evaluating one recurses.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Value, Variable};

/// An expression over a rule's variables. Params are already constants.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expr(pub Vec<Op>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Constant(Value),
    Variable(Variable),
    Negate,
    Not,
    Binary(BinaryOp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BinaryOp {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    And,
    Or,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    #[error("the result does not fit in a 64-bit integer")]
    Overflow,
    #[error("division by zero")]
    DivisionByZero,
    #[error("{} is text, where a number is needed", .0.quoted())]
    Text(Value),
    /// The value depends on a variable that the binding leaves open.
    #[error("a variable has no value")]
    Unbound,
    #[error("the expression is malformed")]
    Malformed,
}

type Outcome = Result<Value, EvalError>;

impl Expr {
    pub fn constant(value: Value) -> Self {
        Self(vec![Op::Constant(value)])
    }

    pub fn variable(variable: Variable) -> Self {
        Self(vec![Op::Variable(variable)])
    }

    pub(crate) fn truth(holds: bool) -> Self {
        Self::constant(truth(holds))
    }

    pub(crate) fn join(mut self, op: BinaryOp, right: &Self) -> Self {
        self.0.extend(right.0.iter().cloned().chain([Op::Binary(op)]));
        self
    }

    /// `first && second`, or only the second.
    pub(crate) fn both(first: Option<Self>, second: Self) -> Self {
        match first {
            Some(first) => first.join(BinaryOp::And, &second),
            None => second,
        }
    }

    pub fn as_constant(&self) -> Option<&Value> {
        match &self.0[..] {
            [Op::Constant(value)] => Some(value),
            _ => None,
        }
    }

    /// The variable, if the expression is nothing else.
    pub fn as_variable(&self) -> Option<Variable> {
        match self.0[..] {
            [Op::Variable(variable)] => Some(variable),
            _ => None,
        }
    }

    /// Each mention of a variable, repeats included.
    pub fn variables(&self) -> impl Iterator<Item = Variable> + '_ {
        self.0.iter().filter_map(|op| if let Op::Variable(variable) = op { Some(*variable) } else { None })
    }

    /// Evaluates with C's meaning. `&&` and `||` hide the errors of a side that C would not evaluate, and
    /// give an answer despite an unbound left side if the right side decides it.
    pub fn eval(&self, binding: &[Option<Value>]) -> Outcome {
        let read = |variable: Variable| binding.get(variable).cloned().flatten().ok_or(EvalError::Unbound);
        match &self.0[..] {
            [Op::Constant(value)] => return Ok(value.clone()),
            [Op::Variable(variable)] => return read(*variable),
            _ => {}
        }
        let mut stack: SmallVec<[Outcome; 6]> = SmallVec::new();
        for op in &self.0 {
            let mut pop = || stack.pop().ok_or(EvalError::Malformed);
            let outcome = match op {
                Op::Constant(value) => Ok(value.clone()),
                Op::Variable(variable) => read(*variable),
                Op::Negate => int(pop()?).and_then(|a| fits(a.checked_neg())),
                Op::Not => int(pop()?).map(|a| truth(a == 0)),
                Op::Binary(op) => {
                    let right = pop()?;
                    op.apply(pop()?, right)
                }
            };
            stack.push(outcome);
        }
        stack.pop().ok_or(EvalError::Malformed)?
    }

    pub fn eval_int(&self, binding: &[Option<Value>]) -> Result<i64, EvalError> {
        int(self.eval(binding))
    }

    /// `(a, b)` such that the expression is `a * unknown + b` under `binding`, if it is of that form.
    pub fn affine(&self, unknown: Variable, binding: &[Option<Value>]) -> Option<(i64, i64)> {
        let mut stack: SmallVec<[(i64, i64); 6]> = SmallVec::new();
        for op in &self.0 {
            let term = match op {
                Op::Constant(value) => (0, value.as_int()?),
                Op::Variable(variable) if *variable == unknown => (1, 0),
                Op::Variable(variable) => (0, binding.get(*variable)?.as_ref()?.as_int()?),
                Op::Negate => stack.pop().and_then(|(a, b)| Some((a.checked_neg()?, b.checked_neg()?)))?,
                Op::Not => return None,
                Op::Binary(op) => {
                    let ((c, d), (a, b)) = (stack.pop()?, stack.pop()?);
                    match op {
                        BinaryOp::Add => (a.checked_add(c)?, b.checked_add(d)?),
                        BinaryOp::Subtract => (a.checked_sub(c)?, b.checked_sub(d)?),
                        BinaryOp::Multiply if c == 0 => (a.checked_mul(d)?, b.checked_mul(d)?),
                        BinaryOp::Multiply if a == 0 => (c.checked_mul(b)?, d.checked_mul(b)?),
                        _ if a == 0 && c == 0 => {
                            (0, int(op.apply(Ok(Value::Int(b)), Ok(Value::Int(d)))).ok()?)
                        }
                        _ => return None,
                    }
                }
            };
            stack.push(term);
        }
        stack.pop()
    }
}

impl BinaryOp {
    /// A greater one binds more tightly.
    pub fn precedence(self) -> u8 {
        match self {
            Self::Or => 1,
            Self::And => 2,
            Self::Equal | Self::NotEqual => 3,
            Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual => 4,
            Self::Add | Self::Subtract => 5,
            Self::Multiply | Self::Divide | Self::Remainder => 6,
        }
    }

    fn apply(self, left: Outcome, right: Outcome) -> Outcome {
        match self {
            Self::And | Self::Or => {
                let decisive = self == Self::Or;
                match (int(left).map(|a| a != 0), int(right).map(|b| b != 0)) {
                    (Ok(a), _) if a == decisive => Ok(truth(a)),
                    (Ok(_), b) => b.map(truth),
                    (Err(EvalError::Unbound), Ok(b)) if b == decisive => Ok(truth(b)),
                    (Err(error), _) => Err(error),
                }
            }
            Self::Equal => Ok(truth(left? == right?)),
            Self::NotEqual => Ok(truth(left? != right?)),
            Self::Less => Ok(truth(left? < right?)),
            Self::LessOrEqual => Ok(truth(left? <= right?)),
            Self::Greater => Ok(truth(left? > right?)),
            Self::GreaterOrEqual => Ok(truth(left? >= right?)),
            Self::Add => fits(int(left)?.checked_add(int(right)?)),
            Self::Subtract => fits(int(left)?.checked_sub(int(right)?)),
            Self::Multiply => fits(int(left)?.checked_mul(int(right)?)),
            Self::Divide | Self::Remainder => match (int(left)?, int(right)?) {
                (_, 0) => Err(EvalError::DivisionByZero),
                (a, b) if self == Self::Divide => fits(a.checked_div(b)),
                (a, b) => fits(a.checked_rem(b)),
            },
        }
    }
}

fn int(outcome: Outcome) -> Result<i64, EvalError> {
    match outcome? {
        Value::Int(number) => Ok(number),
        text @ Value::Text(_) => Err(EvalError::Text(text)),
    }
}

fn fits(number: Option<i64>) -> Outcome {
    number.map(Value::Int).ok_or(EvalError::Overflow)
}

fn truth(holds: bool) -> Value {
    Value::Int(holds.into())
}
