//! Splits a query into terms, and joins those by its operators and parentheses.
//!
//! Tantivy's grammar reads each term. It does not get the whole query, because it tells no positions, and because
//! beside an `AND` or `OR` it makes terms that stand side by side optional.

use super::term::{Field, term};
use super::{Clause, SearchError};

const QUERY_BYTES_MAX: usize = 16 << 10;
/// Parentheses and negations inside each other. Parsing and matching recurse this deep.
const NESTING_MAX: usize = 32;

pub(super) fn parse(text: &str) -> Result<Clause, SearchError> {
    if text.len() > QUERY_BYTES_MAX {
        let message = format!("a query has at most {QUERY_BYTES_MAX} bytes, and this one has {}", text.len());
        return Err(SearchError::at(text.floor_char_boundary(QUERY_BYTES_MAX), message));
    }
    let mut parser = Parser { text, at: text.len() - text.trim_start_matches('\u{feff}').len() };
    if parser.rest().trim().is_empty() {
        return Err(SearchError::at(0, "the query is empty; `*` finds everything"));
    }
    let clause = parser.any(None, 0)?;
    match parser.rest() {
        "" => Ok(clause),
        _ => Err(SearchError::at(parser.at, "this `)` closes nothing")),
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn skip_space(&mut self) {
        self.at = self.text.len() - self.rest().trim_start().len();
    }

    fn sees(&mut self, keyword: &str) -> bool {
        self.skip_space();
        let after = self.rest().strip_prefix(keyword);
        after.is_some_and(|after| after.chars().next().is_none_or(ends_a_term))
    }

    /// Takes an operator, which must have a term after it.
    fn takes(&mut self, keyword: &str) -> Result<bool, SearchError> {
        if !self.sees(keyword) {
            return Ok(false);
        }
        let start = self.at;
        self.at += keyword.len();
        match self.is_at_end() {
            true => Err(SearchError::at(start, format!("`{keyword}` needs a term after it"))),
            false => Ok(true),
        }
    }

    fn is_at_end(&mut self) -> bool {
        self.skip_space();
        self.rest().chars().next().is_none_or(|next| next == ')')
    }

    /// `field` is that of an enclosing `field:( … )`.
    fn any(&mut self, field: Option<Field>, depth: usize) -> Result<Clause, SearchError> {
        let mut parts = vec![self.all(field, depth)?];
        while self.takes("OR")? {
            parts.push(self.all(field, depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Clause::Any(parts) })
    }

    fn all(&mut self, field: Option<Field>, depth: usize) -> Result<Clause, SearchError> {
        let mut parts = vec![self.operand(field, depth)?];
        while self.takes("AND")? || !(self.is_at_end() || self.sees("OR")) {
            parts.push(self.operand(field, depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Clause::All(parts) })
    }

    fn operand(&mut self, field: Option<Field>, depth: usize) -> Result<Clause, SearchError> {
        self.skip_space();
        let start = self.at;
        let refuse = |message: String| Err(SearchError::at(start, message));
        if depth > NESTING_MAX {
            return refuse(format!("a query nests at most {NESTING_MAX} deep"));
        }
        if let Some(keyword) = ["AND", "OR"].into_iter().find(|keyword| self.sees(keyword)) {
            return refuse(format!("`{keyword}` needs a term before it"));
        }
        if self.takes("NOT")? {
            return Ok(Clause::Not(self.operand(field, depth + 1)?.into()));
        }
        match self.rest().chars().next() {
            Some(')') => refuse("a term must stand before this `)`".into()),
            Some(sign @ ('-' | '+')) => {
                self.at += 1;
                if self.rest().chars().next().is_none_or(|next| next.is_whitespace() || next == ')') {
                    return refuse(format!("`{sign}` needs a term right after it"));
                }
                let clause = self.operand(field, depth + 1)?;
                Ok(if sign == '-' { Clause::Not(clause.into()) } else { clause })
            }
            _ => {
                let field = self.field()?.or(field);
                if self.rest().starts_with('(') { self.group(field, depth) } else { self.term(field) }
            }
        }
    }

    fn field(&mut self) -> Result<Option<Field>, SearchError> {
        let (start, rest) = (self.at, self.rest());
        let length = rest.find(|c: char| ends_a_term(c) || ":\\\"'[{".contains(c)).unwrap_or(rest.len());
        if !rest[length..].starts_with(':') {
            return Ok(None);
        }
        let field = Field::named(&rest[..length]).map_err(|message| SearchError::at(start, message))?;
        self.at += length + 1;
        if self.is_at_end() || ["AND", "OR", "NOT"].into_iter().any(|keyword| self.sees(keyword)) {
            let message = format!("`{}` needs a value after it", &rest[..=length]);
            return Err(SearchError::at(start + length + 1, message));
        }
        Ok(Some(field))
    }

    fn group(&mut self, field: Option<Field>, depth: usize) -> Result<Clause, SearchError> {
        let unclosed = SearchError::at(self.at, "this `(` is never closed");
        self.at += 1;
        if self.rest().trim_start().is_empty() {
            return Err(unclosed);
        }
        let clause = self.any(field, depth + 1)?;
        let rest = self.rest().strip_prefix(')').ok_or(unclosed)?;
        // A boost only weighs a score, and answers are in name order.
        let boost = rest.strip_prefix('^').filter(|boost| boost.starts_with(|c: char| c.is_ascii_digit()));
        let rest =
            boost.map_or(rest, |boost| boost.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.'));
        self.at = self.text.len() - rest.len();
        Ok(clause)
    }

    fn term(&mut self, field: Option<Field>) -> Result<Clause, SearchError> {
        let start = self.at;
        let is_set = self.rest().strip_prefix("IN").is_some_and(|rest| rest.trim_start().starts_with('['));
        let opener = [">=", "<=", ">", "<"].into_iter().find(|sign| self.rest().starts_with(sign));
        if let Some(opener) = opener.or(is_set.then_some("IN")) {
            self.at += opener.len();
            self.skip_space();
        }
        let (mut bracket, mut previous) = (None, ' ');
        while let Some(next) = self.rest().chars().next().filter(|&c| bracket.is_some() || !ends_a_term(c)) {
            let here = self.at;
            self.at += next.len_utf8();
            match next {
                '\\' => self.skip_char(),
                // An apostrophe inside a word opens nothing.
                '\'' if previous.is_alphanumeric() => {}
                '\'' | '"' => self.skip_quoted(here, next, previous != '.')?,
                '[' | '{' => bracket = bracket.or(Some((here, next))),
                ']' | '}' => bracket = None,
                _ => {}
            }
            previous = next;
        }
        match bracket {
            Some((at, bracket)) => Err(SearchError::at(at, format!("this `{bracket}` is never closed"))),
            None => term(field, &self.text[start..self.at])
                .map_err(|error| SearchError { offset: start + error.offset, ..error }),
        }
    }

    fn skip_char(&mut self) {
        self.at += self.rest().chars().next().map_or(0, char::len_utf8);
    }

    /// A phrase has escapes, and a name's segment has none.
    fn skip_quoted(&mut self, start: usize, quote: char, has_escapes: bool) -> Result<(), SearchError> {
        while let Some(next) = self.rest().chars().next() {
            self.skip_char();
            match next {
                '\\' if has_escapes => self.skip_char(),
                _ if next == quote => return Ok(()),
                _ => {}
            }
        }
        Err(SearchError::at(start, "this quote is never closed"))
    }
}

fn ends_a_term(c: char) -> bool {
    c.is_whitespace() || c == '(' || c == ')'
}
