//! Expressions and lists of them, with C's precedence.

use super::lexer::Kind;
use super::parser::{Parsed, Parser};
use super::{Expr, List, Term};
use crate::BinaryOp;
use crate::diagnostic::{Problem, excerpt};
use crate::limits::{NESTING_MAX, TERMS_MAX};
use crate::source::Span;

impl<'s> Parser<'s, '_> {
    pub fn expression(&mut self) -> Parsed<Expr<'s>> {
        let (start, mut terms) = (self.peek().span, Vec::new());
        self.operators(0, 0, &mut terms)?;
        let span = start.to(self.previous());
        if terms.len() > TERMS_MAX {
            return Err(Problem::new(start, format!("this expression has more than {TERMS_MAX} terms")));
        }
        Ok(Expr { span, terms })
    }

    pub fn list(&mut self) -> Parsed<List<'s>> {
        let (at, start) = (self.at, self.peek().span);
        if self.eat(Kind::Open) {
            let mut items = vec![self.expression()?];
            while self.eat(Kind::Comma) {
                items.push(self.expression()?);
            }
            if items.len() > 1 {
                return Ok(List { span: start.to(self.expect(Kind::Close, "`,` or `)`")?), items });
            }
            // The parenthesis only starts an expression, as in `(N + 1) * 2`.
            self.at = at;
        }
        let item = self.expression()?;
        Ok(List { span: item.span, items: vec![item] })
    }

    /// The value of the digits that come next.
    pub fn number(&mut self, negative: bool) -> Parsed<i64> {
        let span = self.bump().span;
        let digits = self.slice(span);
        if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(not_an_integer(span, digits));
        }
        let number = digits.parse::<i128>().ok().map(|number| if negative { -number } else { number });
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| {
            Problem::new(span, "this number does not fit in a 64-bit integer")
                .help("as text, it needs quotes")
        })
    }

    /// An operand, and the operators after it that bind tighter than `floor`.
    fn operators(&mut self, floor: u8, depth: usize, terms: &mut Vec<Term<'s>>) -> Parsed<()> {
        self.operand(depth, terms)?;
        while let Kind::Operator(op) = self.peek().kind
            && op.precedence() > floor
        {
            self.bump();
            self.operators(op.precedence(), depth, terms)?;
            terms.push(Term::Binary(op));
        }
        if self.peek().kind == Kind::Equals {
            return Err(self.expected("an operator").help("compare with `==`"));
        }
        Ok(())
    }

    fn operand(&mut self, depth: usize, terms: &mut Vec<Term<'s>>) -> Parsed<()> {
        let token = self.peek();
        if depth > NESTING_MAX {
            let message = format!("this expression is nested more than {NESTING_MAX} deep");
            return Err(Problem::new(token.span, message));
        }
        let term = match token.kind {
            Kind::Open => {
                self.bump();
                self.operators(0, depth + 1, terms)?;
                let range = self.peek().kind == Kind::DotDot;
                let help = range.then(|| "in a `for`, a range stands without parentheses".to_owned());
                return self.expect(Kind::Close, "`)`").map(drop).map_err(|problem| problem.maybe_help(help));
            }
            // The least integer has no positive twin, so the sign is read with the digits.
            Kind::Operator(BinaryOp::Subtract) if self.ahead(1).kind == Kind::Number => {
                self.bump();
                self.integer(token.span, true)?
            }
            Kind::Bang | Kind::Operator(BinaryOp::Subtract) => {
                self.bump();
                self.operand(depth + 1, terms)?;
                if token.kind == Kind::Bang { Term::Not } else { Term::Negate }
            }
            Kind::Number => self.integer(token.span, false)?,
            Kind::Identifier if self.in_calc => {
                self.bump();
                while self.touches()
                    && matches!(self.peek().kind, Kind::Dot | Kind::Identifier | Kind::Number)
                {
                    self.bump();
                }
                Term::Identifier(self.word(token.span.to(self.previous())))
            }
            _ => match self.eat_string() {
                Some(string) => Term::String(string),
                None => Term::Identifier(self.identifier("an expression")?),
            },
        };
        terms.push(term);
        Ok(())
    }

    fn integer(&mut self, start: Span, negative: bool) -> Parsed<Term<'s>> {
        let number = self.number(negative)?;
        if self.touches() && self.peek().kind == Kind::Dot && self.ahead(1).kind == Kind::Number {
            let span = start.to(self.ahead(1).span);
            return Err(not_an_integer(span, self.slice(span)));
        }
        Ok(Term::Number(number))
    }
}

fn not_an_integer(span: Span, text: &str) -> Problem {
    let text = excerpt(text);
    Problem::new(span, format!("`{text}` is not an integer"))
        .help(format!("as text, it needs quotes: `'{text}'`"))
}
