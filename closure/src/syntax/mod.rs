//! From text to a tree. The tree borrows its words from the text, and covers the whole language, also the
//! parts that this version cannot run.
//!
//! A statement with a syntax error is left out of the tree. Its words are kept, so that later passes do not
//! report what it might have defined as missing.

mod closure;
mod expression;
mod lexer;
mod parser;
mod typed_name;
mod unlink;

use rustc_hash::FxHashSet;

pub use closure::misspelt_clause;
pub use lexer::{Kind, Token, identifier_length, is_word_char, lex};
pub use parser::{parse, parse_calc};
pub use typed_name::parse_name;

use crate::BinaryOp;
use crate::source::Span;

#[derive(Default)]
pub struct Program<'s> {
    pub statements: Vec<Statement<'s>>,
    /// The identifiers of statements that could not be parsed.
    pub unread: FxHashSet<&'s str>,
}

pub enum Statement<'s> {
    Param {
        name: Word<'s>,
        default: List<'s>,
    },
    Use(Vec<Word<'s>>),
    Open(Vec<Word<'s>>),
    Closure(Box<Closure<'s>>),
    While {
        keyword: Span,
        /// Absent if it has an error.
        condition: Option<Box<Closure<'s>>>,
        body: Vec<Statement<'s>>,
    },
}

/// The text of `system.'unlink A B; STATEMENTS'`.
pub struct Unlink<'s> {
    pub verb: Span,
    /// As they are written, quotes included. Absent if they have an error.
    pub listed: Option<Vec<Word<'s>>>,
    pub statements: Vec<Statement<'s>>,
}

/// The statements in the order of the text, with those inside loops and after an `unlink`.
pub fn flatten<'a, 's>(statements: &'a [Statement<'s>]) -> Vec<&'a Statement<'s>> {
    let (mut all, mut pending) = (Vec::new(), Vec::from_iter(statements.iter().rev()));
    while let Some(statement) = pending.pop() {
        all.push(statement);
        if let Statement::While { body, .. } = statement {
            pending.extend(body.iter().rev());
        }
        let unlink = statement.closure().and_then(|closure| closure.unlink.as_ref());
        pending.extend(unlink.into_iter().flat_map(|unlink| unlink.statements.iter().rev()));
    }
    all
}

impl<'s> Statement<'s> {
    /// The statement itself, or a loop's condition.
    pub fn closure(&self) -> Option<&Closure<'s>> {
        match self {
            Self::Closure(closure) => Some(closure),
            Self::While { condition, .. } => condition.as_deref(),
            _ => None,
        }
    }
}

/// An identifier, a bare local name, or a string.
#[derive(Clone, Copy)]
pub struct Word<'s> {
    /// Without quotes.
    pub text: &'s str,
    /// With quotes.
    pub span: Span,
}

impl Word<'_> {
    pub fn is_quoted(&self) -> bool {
        self.text.len() != self.span.range().len()
    }

    /// The place of some bytes of its text.
    pub fn part(&self, start: usize, end: usize) -> Span {
        let text_start = self.span.start() + (self.span.range().len() - self.text.len()) / 2;
        Span::new(text_start + start, text_start + end)
    }
}

pub struct Closure<'s> {
    pub span: Span,
    pub results: Vec<Name<'s>>,
    pub alternatives: Vec<Vec<Name<'s>>>,
    pub result_locals: Vec<Word<'s>>,
    /// At least one.
    pub codes: Vec<Code<'s>>,
    pub input_locals: Vec<Word<'s>>,
    pub binders: Vec<Binder<'s>>,
    pub filters: Vec<Expr<'s>>,
    pub options: Vec<(Word<'s>, Option<List<'s>>)>,
    /// What its code says, if that is an `unlink`.
    pub unlink: Option<Unlink<'s>>,
}

pub struct Name<'s> {
    pub span: Span,
    pub kind: NameKind,
    /// For `@a` the local name, and for `find.'…'` the keyword.
    pub family: Word<'s>,
    pub segments: Vec<Segment<'s>>,
    /// Whether a `?` follows. Only a result may have one.
    pub optional: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NameKind {
    Family,
    Publisher,
    Find,
}

pub enum Segment<'s> {
    One(Expr<'s>),
    Range(Expr<'s>, Expr<'s>),
    Star(Span),
}

#[derive(Clone, Copy)]
pub struct Code<'s> {
    pub span: Span,
    pub executor: Option<Word<'s>>,
    pub text: Word<'s>,
}

pub struct Binder<'s> {
    pub span: Span,
    /// Exactly one, except for a sheet.
    pub variables: Vec<Word<'s>>,
    pub over: Over<'s>,
}

pub enum Over<'s> {
    Range(Expr<'s>, Expr<'s>),
    List(List<'s>),
    /// With its path.
    Sheet(List<'s>),
}

/// One expression, or several with commas between.
pub struct List<'s> {
    pub span: Span,
    pub items: Vec<Expr<'s>>,
}

/// In postfix order, so that nothing recurses over a long chain of operators.
pub struct Expr<'s> {
    pub span: Span,
    pub terms: Vec<Term<'s>>,
}

pub enum Term<'s> {
    Number(i64),
    String(Word<'s>),
    Identifier(Word<'s>),
    Negate,
    Not,
    Binary(BinaryOp),
}

impl<'s> Expr<'s> {
    /// The identifier, if the expression is nothing else.
    pub fn as_identifier(&self) -> Option<Word<'s>> {
        match self.terms[..] {
            [Term::Identifier(word)] => Some(word),
            _ => None,
        }
    }
}

impl<'s> List<'s> {
    /// The identifier, if the list is nothing else. It may be that of a list param.
    pub fn as_identifier(&self) -> Option<Word<'s>> {
        match &self.items[..] {
            [item] => item.as_identifier(),
            _ => None,
        }
    }
}

impl<'s> Name<'s> {
    /// The identifiers that are whole segments.
    pub fn bare_identifiers(&self) -> impl Iterator<Item = Word<'s>> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::One(expr) => expr.as_identifier(),
            _ => None,
        })
    }
}
