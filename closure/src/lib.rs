//! The RiDE language: names, patterns, the parser, the checks, and the plans that sites run.
//!
//! [`compile`] turns a program's text into a [`Plan`]. The crate is pure: it reads no file and no clock, and
//! learns of the terminal's disk through a [`Host`].

mod brought;
mod budget;
mod check;
mod compile;
mod cursor;
mod diagnostic;
mod encoding;
mod expr;
mod extract;
mod host;
mod levels;
mod limits;
mod lower;
mod name;
mod path;
mod pattern;
mod places;
mod plan;
mod publish;
mod search;
mod sheet;
mod source;
mod syntax;
mod validate;
mod value;
mod walk;

pub use compile::{Compiled, compile, compile_open};
pub use cursor::{Cursor, Step};
pub use diagnostic::{Diagnostic, Diagnostics, Place, Related, Severity, count};
pub use encoding::decode;
pub use expr::{BinaryOp, EvalError, Expr, Op};
pub use host::{Guard, Host, MemoryHost};
pub use limits::{PUBLISHED_BYTES_MAX, SOURCE_BYTES_MAX};
pub use lower::options::{bytes as parse_size, parse_duration};
pub use name::{Family, Name};
pub use path::{NOWHERE, check_save, local_path, normal_path};
pub use pattern::{Pattern, PatternIndex};
pub use places::stand_ins;
pub use plan::{
    Binder, Claim, Code, CodeFile, EXECUTORS, NameError, Options, Output, Param, Piece, Plan, Role, Rule,
    RuleId, Segment, Template, Text,
};
pub use publish::{Publisher, publish};
pub use search::{Card, CardState, Clause, Search, SearchError, TextField, Within};
pub use syntax::parse_name;
pub use value::{Binding, Value, Values, Variable};

/// For statements that another crate adds to the language.
pub mod reading {
    pub use crate::diagnostic::{Problem, Report};
    pub use crate::limits::{NESTING_MAX, SEGMENTS_MAX};
    pub use crate::source::{Source, Span};
    pub use crate::syntax::{Kind, Token, identifier_length, lex};
}
