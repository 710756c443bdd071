//! Statements, and recovery from errors.
//!
//! The end of each statement is found before it is parsed, and the parser cannot look past it. So an error
//! costs exactly one statement, and a missing `;` costs none.

use rustc_hash::FxHashSet;

use super::lexer::{Kind, Token, is_word_char, lex};
use super::{Expr, Program, Statement, Word};
use crate::diagnostic::{Problem, Report, excerpt};
use crate::limits::NESTING_MAX;
use crate::source::Span;

const RESERVED: [&str; 9] = ["param", "use", "open", "while", "for", "in", "where", "with", "find"];
const STATEMENT_KEYWORDS: [&str; 4] = ["param", "use", "open", "while"];

pub(super) type Parsed<T> = Result<T, Problem>;

/// Gives nothing if there are more than `statements_max`, with those inside others and those that have an error.
pub fn parse<'s>(text: &'s str, statements_max: usize, report: &mut Report) -> Option<Program<'s>> {
    let mut parser = Parser::new(text, Span::new(0, text.len()), report);
    parser.statements_left = Some(statements_max);
    let statements = parser.statements();
    parser.statements_left.map(|_| Program { statements, unread: parser.unread })
}

/// The expression in a part of the text. An identifier there may be a local name with dots, like `s.0`.
pub fn parse_calc<'s>(text: &'s str, part: Span, report: &mut Report) -> Option<Expr<'s>> {
    let mut parser = Parser::new(text, part, report);
    parser.in_calc = true;
    parser.whole(parser.tokens.len(), "an operator", Parser::expression)
}

pub(super) struct Parser<'s, 'r> {
    text: &'s str,
    tokens: Vec<Token>,
    /// The empty span where the text starts.
    start: Span,
    pub at: usize,
    /// The first token that is no part of the current statement.
    end: usize,
    loops: usize,
    /// The loops around the string that is being parsed.
    outer_loops: usize,
    /// Absent once there have been too many.
    statements_left: Option<usize>,
    lost_in_loop: bool,
    pub in_calc: bool,
    unread: FxHashSet<&'s str>,
    pub report: &'r mut Report,
}

impl<'s, 'r> Parser<'s, 'r> {
    fn new(text: &'s str, part: Span, report: &'r mut Report) -> Self {
        let (tokens, start) = (lex(text, part, report), Span::new(part.start(), part.start()));
        let (end, unread) = (tokens.len(), FxHashSet::default());
        Self {
            text,
            tokens,
            start,
            at: 0,
            end,
            loops: 0,
            outer_loops: 0,
            statements_left: None,
            lost_in_loop: false,
            in_calc: false,
            unread,
            report,
        }
    }

    /// Parses a part of a string as a text of its own.
    pub fn nested<T>(&mut self, part: Span, parse: impl FnOnce(&mut Parser<'s, '_>) -> T) -> T {
        let mut parser = Parser::new(self.text, part, self.report);
        parser.outer_loops = self.outer_loops + self.loops;
        parser.statements_left = self.statements_left;
        let parsed = parse(&mut parser);
        self.statements_left = parser.statements_left;
        self.unread.extend(parser.unread);
        parsed
    }

    /// Statements up to the end of the text, or of the loop's body.
    pub fn statements(&mut self) -> Vec<Statement<'s>> {
        let mut statements = Vec::new();
        loop {
            self.end = self.tokens.len();
            match self.peek().kind {
                Kind::End => return statements,
                Kind::Close if self.loops > 0 => return statements,
                Kind::Semicolon => self.at += 1,
                _ if !self.may_start_statement() => return statements,
                _ if self.is_keyword("while") && self.ahead(1).kind == Kind::Open => {
                    statements.extend(self.while_loop());
                }
                _ => statements.extend(self.bounded_statement()),
            }
        }
    }

    fn may_start_statement(&mut self) -> bool {
        self.statements_left = self.statements_left.and_then(|left| left.checked_sub(1));
        self.statements_left.is_some()
    }

    fn bounded_statement(&mut self) -> Option<Statement<'s>> {
        let end = self.statement_end();
        let statement = self.whole(end, "`;`", Self::statement);
        let next = self.tokens.get(end).map(|token| token.kind);
        if statement.is_some() && !matches!(next, None | Some(Kind::Semicolon | Kind::Close)) {
            let problem = Problem::new(self.previous().after(), "missing `;` at the end of this statement");
            self.report.error(problem.help("add `;` here"));
        }
        statement
    }

    /// Parses the tokens up to `end` as one thing, and goes on from there whatever happens.
    fn whole<T>(
        &mut self,
        end: usize,
        closer: &str,
        parse: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Option<T> {
        let start = self.at;
        self.end = end;
        let parsed = self.tokens[start..end].iter().all(|token| token.kind != Kind::Bad).then(|| {
            let parsed = parse(self)?;
            if self.at < end { Err(self.expected(closer)) } else { Ok(parsed) }
        });
        let parsed = parsed.and_then(|parsed| self.report.take(parsed));
        if parsed.is_none() {
            self.skip(start, end);
        }
        parsed
    }

    fn skip(&mut self, start: usize, end: usize) {
        let identifiers = self.tokens[start..end].iter().filter(|token| token.kind == Kind::Identifier);
        self.unread.extend(identifiers.map(|token| &self.text[token.span.range()]));
        // The statements of an `unlink` may define names too.
        let strings = self.tokens[start..end].iter().map(|token| &self.text[token.span.range()]);
        let texts =
            strings.filter(|text| text.trim_start_matches(['\'', '"']).trim_start().starts_with("unlink"));
        self.unread.extend(texts.flat_map(|text| text.split(|c| !is_word_char(c))));
        self.at = end;
    }

    /// Where the statement ends: at its `;`, at the `)` of its loop, or at a line that starts another one. A
    /// closure has one `:` and other statements have none, so a further `:` shows that a `;` is missing.
    fn statement_end(&self) -> usize {
        let is_keyword = |token: &Token| STATEMENT_KEYWORDS.contains(&self.slice(token.span));
        let first = self.peek();
        let (mut has_colon, mut depth) = (is_keyword(&first) || first.kind == Kind::Bad, 0usize);
        // The latest line that could start a statement, preferring one that is not indented further.
        let (mut aligned, mut indented) = (None, None);
        for (index, token) in self.tokens.iter().enumerate().skip(self.at) {
            let starts_line = index > self.at && token.indent.is_some();
            match token.kind {
                Kind::Semicolon => return index,
                Kind::Close if depth == 0 && self.loops > 0 => return index,
                Kind::Close => depth = depth.saturating_sub(1),
                Kind::Colon if !has_colon => has_colon = true,
                Kind::Colon => {
                    if let Some(line) = aligned.or(indented) {
                        return line;
                    }
                }
                Kind::Identifier if starts_line && is_keyword(token) && self.is_followed_apart(index) => {
                    return index;
                }
                Kind::Identifier | Kind::Open if starts_line && has_colon => {
                    let line = if token.indent <= first.indent { &mut aligned } else { &mut indented };
                    *line = Some(index);
                }
                _ => {}
            }
            depth += usize::from(token.kind == Kind::Open);
        }
        self.tokens.len()
    }

    /// Tells a keyword that starts a statement from a local name such as `use.txt`.
    fn is_followed_apart(&self, index: usize) -> bool {
        let next = self.tokens.get(index + 1).map(|token| token.kind);
        matches!(next, Some(Kind::Identifier | Kind::String(_) | Kind::Open))
    }

    fn statement(&mut self) -> Parsed<Statement<'s>> {
        let keyword = self.peek().span;
        if self.eat_keyword("param") {
            let name = self.identifier("the param's name")?;
            self.expect(Kind::Equals, "`=`").map_err(|problem| {
                problem.help(format!("a param has a default, as in `param {} = 1;`", excerpt(name.text)))
            })?;
            Ok(Statement::Param { name, default: self.list()? })
        } else if self.eat_keyword("use") {
            let paths: Vec<_> = std::iter::from_fn(|| self.eat_string()).collect();
            if paths.is_empty() {
                return Err(self.expected("a path in quotes"));
            }
            Ok(Statement::Use(paths))
        } else if self.eat_keyword("open") {
            let mut families = vec![self.identifier("a family")?];
            while self.peek().kind == Kind::Identifier {
                families.push(self.identifier("a family")?);
            }
            Ok(Statement::Open(families))
        } else {
            let hint = (self.ahead(1).kind != Kind::Colon).then(|| self.slice(keyword));
            let closure =
                self.closure().map_err(|problem| problem.suggest(hint.unwrap_or(""), ["param", "use"]))?;
            Ok(Statement::Closure(Box::new(closure)))
        }
    }

    fn while_loop(&mut self) -> Option<Statement<'s>> {
        let (start, keyword) = (self.at, self.bump().span);
        let part = |parser: &mut Self| {
            let open = parser.expect(Kind::Open, "`(`")?;
            let (errors, statements) = (parser.report.error_count(), parser.statements());
            let span = open.to(parser.expect(Kind::Close, "`)`")?);
            Ok((statements, span, parser.report.error_count() == errors))
        };
        self.loops += 1;
        let parsed = if self.outer_loops + self.loops > NESTING_MAX {
            Err(Problem::new(keyword, format!("loops are nested more than {NESTING_MAX} deep")))
        } else {
            part(self).and_then(|head| Ok((head, part(self)?.0)))
        };
        self.loops -= 1;
        let ((mut head, span, is_sound), mut body) = match parsed {
            Ok(parsed) => parsed,
            Err(problem) => {
                // Without its parentheses nothing tells where the loop ends, so the loops around it fail too.
                if !std::mem::replace(&mut self.lost_in_loop, true) {
                    self.report.error(problem);
                }
                if self.loops == 0 {
                    self.skip(start, self.tokens.len());
                }
                self.at = self.tokens.len();
                return None;
            }
        };
        let condition = match head.pop() {
            Some(Statement::Closure(closure)) if head.is_empty() => Some(closure),
            last => {
                if is_sound {
                    let problem = Problem::new(span, "a loop's condition is one closure");
                    self.report
                        .error(problem.help("write it like `while (Go = X : system.'calc X < 9') ( … )`"));
                }
                body.splice(..0, head.into_iter().chain(last));
                None
            }
        };
        Some(Statement::While { keyword, condition, body })
    }

    pub fn peek(&self) -> Token {
        self.ahead(0)
    }

    pub fn ahead(&self, count: usize) -> Token {
        match self.tokens[..self.end].get(self.at + count) {
            Some(token) => *token,
            None => {
                let last = self.end.checked_sub(1).map_or(self.start, |last| self.tokens[last].span);
                Token { kind: Kind::End, span: last.after(), indent: None }
            }
        }
    }

    pub fn previous(&self) -> Span {
        self.at.checked_sub(1).map_or(self.start, |previous| self.tokens[previous].span)
    }

    /// Whether no space stands before the next token.
    pub fn touches(&self) -> bool {
        self.at < self.end && self.previous().end() == self.peek().span.start()
    }

    pub fn slice(&self, span: Span) -> &'s str {
        &self.text[span.range()]
    }

    pub fn word(&self, span: Span) -> Word<'s> {
        Word { text: self.slice(span), span }
    }

    pub fn bump(&mut self) -> Token {
        let token = self.peek();
        self.at = self.end.min(self.at + 1);
        token
    }

    pub fn eat(&mut self, kind: Kind) -> bool {
        let found = self.peek().kind == kind;
        self.at += usize::from(found);
        found
    }

    pub fn is_keyword(&self, keyword: &str) -> bool {
        self.slice(self.peek().span) == keyword
    }

    pub fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.is_keyword(keyword) && self.eat(Kind::Identifier)
    }

    pub fn eat_string(&mut self) -> Option<Word<'s>> {
        let Kind::String(quotes) = self.peek().kind else { return None };
        let (span, quotes) = (self.bump().span, usize::from(quotes));
        Some(Word { text: &self.text[span.start() + quotes..span.end() - quotes], span })
    }

    pub fn expect(&mut self, kind: Kind, what: &str) -> Parsed<Span> {
        if self.eat(kind) { Ok(self.previous()) } else { Err(self.expected(what)) }
    }

    pub fn identifier(&mut self, what: &str) -> Parsed<Word<'s>> {
        let word = self.word(self.peek().span);
        if RESERVED.contains(&word.text) {
            let message = format!("expected {what}, found the reserved word `{}`", word.text);
            return Err(Problem::new(word.span, message));
        }
        self.expect(Kind::Identifier, what).map(|_| word)
    }

    pub fn expected(&self, what: &str) -> Problem {
        let token = self.peek();
        let found = match token.kind {
            Kind::End if self.in_calc => "the end of the string".to_owned(),
            Kind::End => "the end of the statement".to_owned(),
            Kind::String(_) => "a string".to_owned(),
            _ => format!("`{}`", excerpt(self.slice(token.span))),
        };
        Problem::new(token.span, format!("expected {what}, found {found}"))
    }
}
