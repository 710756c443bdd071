//! The RiDE language: names, patterns, the parser, the checks, and the plans that sites run.
//!
//! The crate is pure. It reads no file and no clock.

mod cursor;
mod expr;
mod name;
mod pattern;
mod plan;
mod value;

pub use cursor::{Cursor, Step};
pub use expr::{BinaryOp, EvalError, Expr, Op};
pub use name::{Family, Name};
pub use pattern::{Pattern, PatternIndex};
pub use plan::{
    Binder, Claim, Code, CodeFile, NameError, Options, Output, Piece, Plan, Rule, RuleId, Segment, Template,
    Text,
};
pub use value::{Binding, Value, Values, Variable};
