//! Closures: their names, locals, codes and clauses.

use super::lexer::Kind;
use super::parser::{Parsed, Parser};
use super::{Binder, Closure, Code, Expr, Name, NameKind, Over, Segment, Term, Word};
use crate::BinaryOp;
use crate::diagnostic::{Problem, closest, excerpt};
use crate::limits::{NAMES_MAX, SEGMENTS_MAX};

const CLAUSE_KEYWORDS: [&str; 3] = ["for", "where", "with"];
const STAR: Kind = Kind::Operator(BinaryOp::Multiply);
const HYPHEN: Kind = Kind::Operator(BinaryOp::Subtract);

/// The likely fix if a keyword was misspelt, so that it and the words after it were taken for local names.
pub fn misspelt_clause(locals: &[Word]) -> Option<String> {
    // This keeps the search short in a generated program.
    const LOCALS_MAX: usize = 12;
    let mut words = locals.iter().take(LOCALS_MAX).filter(|local| !local.is_quoted() && local.text.len() > 2);
    words.find_map(|word| {
        Some(format!("did you mean `{}`, not `{}`?", closest(word.text, CLAUSE_KEYWORDS)?, word.text))
    })
}

impl<'s> Parser<'s, '_> {
    pub fn closure(&mut self) -> Parsed<Closure<'s>> {
        let start = self.peek().span;
        let results = self.results()?;
        let alternatives = if self.eat(Kind::Equals) { self.alternatives()? } else { Vec::new() };
        if !self.eat(Kind::Colon) {
            return Err(self.after_names(if alternatives.is_empty() { "`=` or `:`" } else { "`:`" }));
        }
        if results.len().max(alternatives.iter().map(Vec::len).sum()) > NAMES_MAX {
            let message = format!("this closure has more than {NAMES_MAX} inputs or results");
            return Err(
                Problem::new(start, message).help("a gather or a scatter stands for any number of blocks")
            );
        }

        let at = self.at;
        let mut result_locals = self.locals();
        // In `'code' wiht retries = 2` the `=` belongs to a clause that went wrong.
        let is_slip = result_locals.len() != results.len()
            && (self.ahead(1).kind == Kind::Number || misspelt_clause(&result_locals).is_some());
        if result_locals.is_empty() || is_slip || !self.eat(Kind::Equals) {
            self.at = at;
            result_locals.clear();
        }
        let codes = self.codes()?;
        let input_locals = self.locals();
        let mut closure = Closure {
            span: start,
            results,
            alternatives,
            result_locals,
            codes,
            input_locals,
            binders: Vec::new(),
            filters: Vec::new(),
            options: Vec::new(),
            unlink: None,
        };
        self.clauses(&mut closure)?;
        closure.span = start.to(self.previous());
        closure.unlink = closure.codes.iter().find_map(|code| self.unlink(code));
        Ok(closure)
    }

    fn results(&mut self) -> Parsed<Vec<Name<'s>>> {
        if self.eat(Kind::Open) {
            let help = "results stand without parentheses; `()` means none";
            return self.expect(Kind::Close, "`)`").map(|_| Vec::new()).map_err(|problem| problem.help(help));
        }
        if matches!(self.peek().kind, Kind::Equals | Kind::Colon) {
            return Err(self.expected("a result").help("a closure without results starts with `()`"));
        }
        self.names("a statement", true)
    }

    fn alternatives(&mut self) -> Parsed<Vec<Vec<Name<'s>>>> {
        let mut groups = Vec::new();
        while self.eat(Kind::Open) {
            groups.push(self.names("an input", false)?);
            if !self.eat(Kind::Close) {
                return Err(self.after_names("`)`"));
            }
        }
        if groups.is_empty() {
            if matches!(self.peek().kind, Kind::Colon | Kind::String(_)) {
                return Err(self
                    .expected("an input")
                    .help("a closure without inputs is written `Name : code`"));
            }
            groups.push(self.names("an input", false)?);
        }
        if matches!(self.peek().kind, Kind::Open | Kind::Identifier) {
            let help = "each alternative lists all its inputs, as in `(A B) (A C)`";
            return Err(self.expected("`:`").help(help));
        }
        Ok(groups)
    }

    fn names(&mut self, what: &str, results: bool) -> Parsed<Vec<Name<'s>>> {
        let mut names = Vec::new();
        while names.is_empty() || matches!(self.peek().kind, Kind::Identifier | Kind::At) {
            if CLAUSE_KEYWORDS.iter().any(|keyword| self.is_keyword(keyword)) && !names.is_empty() {
                return Err(self.expected("`:`").help("clauses come last, after the code"));
            }
            let mut name = self.name(if names.is_empty() { what } else { "a name" })?;
            name.optional = results && self.eat(Kind::Question);
            names.push(name);
        }
        Ok(names)
    }

    /// The error for what follows a list of names, which often was meant as part of the last one.
    fn after_names(&self, what: &str) -> Problem {
        let help = match self.peek().kind {
            Kind::Comma => "only spaces stand between names",
            Kind::Question => "only a result can be optional",
            Kind::DotDot => "a range stands in parentheses, as in `Part.(0..N)`",
            Kind::Operator(_) => "arithmetic stands in parentheses, as in `X.(i+1)`, and text in quotes",
            Kind::Open if self.touches() => "a segment follows a dot, as in `X.(i+1)`",
            Kind::String(_) | Kind::End => "a closure is written `results = inputs : code`",
            _ => return self.expected(what),
        };
        self.expected(what).help(help)
    }

    fn name(&mut self, what: &str) -> Parsed<Name<'s>> {
        let start = self.peek().span;
        let (kind, family) = if self.eat(Kind::At) {
            (NameKind::Publisher, self.publisher_local()?)
        } else if self.is_keyword("find") && self.ahead(1).kind == Kind::Dot {
            (NameKind::Find, self.word(start))
        } else {
            (NameKind::Family, self.identifier(what)?)
        };
        self.at += usize::from(kind == NameKind::Find);
        let mut segments = Vec::new();
        while self.dot() {
            if segments.len() == SEGMENTS_MAX {
                return Err(Problem::new(start, format!("this name has more than {SEGMENTS_MAX} segments")));
            }
            segments.push(self.segment()?);
        }
        Ok(Name { span: start.to(self.previous()), kind, family, segments, optional: false })
    }

    /// The word after an `@`. In `@parts.*` the dot is no part of it.
    fn publisher_local(&mut self) -> Parsed<Word<'s>> {
        let word = self.local().ok_or_else(|| self.expected("a local name"))?;
        let ends_in_dot = !word.is_quoted() && word.text.ends_with('.') && !word.text.ends_with("..");
        if ends_in_dot && self.touches() && self.peek().kind == STAR {
            self.at -= 1;
            return Ok(self.word(word.part(0, word.text.len() - 1)));
        }
        Ok(word)
    }

    /// Takes a dot if one comes next. A space beside it is an error that does not stop the parser.
    fn dot(&mut self) -> bool {
        let tight = self.touches();
        if !self.eat(Kind::Dot) {
            return false;
        }
        if !(tight && (self.touches() || matches!(self.peek().kind, Kind::End | Kind::Colon | Kind::Equals)))
        {
            let problem = Problem::new(self.previous(), "a space stands beside this dot");
            self.report.error(problem.help("remove the space"));
        }
        true
    }

    fn segment(&mut self) -> Parsed<Segment<'s>> {
        let span = self.peek().span;
        if self.eat(STAR) {
            return Ok(Segment::Star(span));
        }
        if self.eat(Kind::Open) {
            let first = self.expression()?;
            let segment = if self.eat(Kind::DotDot) {
                Segment::Range(first, self.expression()?)
            } else {
                Segment::One(first)
            };
            return self.expect(Kind::Close, "`)`").map(|_| segment);
        }
        let term = match self.eat_string() {
            Some(string) => Term::String(string),
            None if self.peek().kind == Kind::Number => {
                let (number, digits) = (self.number(false)?, excerpt(self.slice(span)));
                if digits != number.to_string() {
                    let problem = Problem::new(span, format!("`{digits}` is read as the number {number}"));
                    self.report
                        .warn(problem.help(format!("the text is another segment, written `'{digits}'`")));
                }
                Term::Number(number)
            }
            None => Term::Identifier(self.identifier("a segment")?),
        };
        Ok(Segment::One(Expr { span, terms: vec![term] }))
    }

    fn locals(&mut self) -> Vec<Word<'s>> {
        std::iter::from_fn(|| self.local()).collect()
    }

    fn local(&mut self) -> Option<Word<'s>> {
        self.eat_string().or_else(|| {
            let at = self.at;
            let word = self.bare_word().filter(|word| !CLAUSE_KEYWORDS.contains(&word.text));
            if word.is_none() {
                self.at = at;
            }
            word
        })
    }

    /// Letters, digits, `_`, `-` and `.` with no space between them.
    fn bare_word(&mut self) -> Option<Word<'s>> {
        let (at, start) = (self.at, self.peek().span);
        while (self.at == at || self.touches())
            && matches!(self.peek().kind, Kind::Identifier | Kind::Number | Kind::Dot | Kind::DotDot | HYPHEN)
        {
            self.bump();
        }
        (self.at > at).then(|| self.word(start.to(self.previous())))
    }

    fn codes(&mut self) -> Parsed<Vec<Code<'s>>> {
        let several = self.eat(Kind::Open);
        let mut codes = vec![self.code()?];
        while several && !self.eat(Kind::Close) {
            codes.push(self.code()?);
        }
        Ok(codes)
    }

    fn code(&mut self) -> Parsed<Code<'s>> {
        const HELP: &str = "a command stands in quotes, as in `'./my-tool In > Out'`";
        let start = self.peek().span;
        let text = |parser: &mut Self| match parser.eat_string() {
            Some(string) => Ok(string),
            None => parser.identifier("code").map_err(|problem| problem.help(HELP)),
        };
        let first = text(self)?;
        let (executor, text) =
            if !first.is_quoted() && self.dot() { (Some(first), text(self)?) } else { (None, first) };
        if !text.is_quoted() && self.touches() && matches!(self.peek().kind, Kind::Dot | Kind::Operator(_)) {
            self.bare_word();
            return Err(
                Problem::new(start.to(self.previous()), "code without quotes is one identifier").help(HELP)
            );
        }
        Ok(Code { span: start.to(text.span), executor, text })
    }

    fn clauses(&mut self, closure: &mut Closure<'s>) -> Parsed<()> {
        while self.peek().kind != Kind::End {
            if self.eat_keyword("for") {
                self.separated(|parser| parser.binder().map(|binder| closure.binders.push(binder)))?;
            } else if self.eat_keyword("where") {
                closure.filters.push(self.expression()?);
            } else if self.eat_keyword("with") {
                self.separated(|parser| {
                    let key = parser.identifier("a key, such as `retries`")?;
                    let value = if parser.eat(Kind::Equals) { Some(parser.list()?) } else { None };
                    closure.options.push((key, value));
                    Ok(())
                })?;
            } else {
                return Err(self.after_closure(closure));
            }
        }
        Ok(())
    }

    fn after_closure(&self, closure: &Closure<'s>) -> Problem {
        let has_clause =
            !(closure.binders.is_empty() && closure.filters.is_empty() && closure.options.is_empty());
        let problem = self.expected("`for`, `where`, `with` or `;`");
        let problem = problem.maybe_help(misspelt_clause(&closure.input_locals).filter(|_| !has_clause));
        let word = self.slice(self.peek().span);
        let help = match self.peek().kind {
            Kind::Identifier if word == "and" || word == "or" => Some("the operators are `&&` and `||`"),
            Kind::Identifier if word == "if" => Some("a condition follows `where`"),
            Kind::Identifier if matches!(self.slice(self.ahead(1).span), "in" | "=") => {
                Some("is a `,` missing before it?")
            }
            Kind::Colon => Some("is a `;` missing between two statements?"),
            Kind::Equals => Some("is a `with` missing before the key, or a `;` between two statements?"),
            Kind::Comma if !has_clause => Some("only spaces stand between local names"),
            Kind::Operator(_) if !has_clause => {
                Some("a command stands in quotes, and so does a local name with `/`")
            }
            _ => None,
        };
        problem.suggest(word, CLAUSE_KEYWORDS).maybe_help(help.map(str::to_owned))
    }

    fn binder(&mut self) -> Parsed<Binder<'s>> {
        let start = self.peek().span;
        let sheet = self.eat(Kind::Open);
        let mut variables = vec![self.identifier("a variable")?];
        while sheet && !self.eat(Kind::Close) {
            self.expect(Kind::Comma, "`,` or `)`")?;
            variables.push(self.identifier("a variable")?);
        }
        if !self.eat_keyword("in") {
            return Err(self.expected("`in`").help("a binder is written `i in 0..10` or `s in ('a', 'b')`"));
        }
        let mut list = self.list()?;
        let over = if sheet {
            Over::Sheet(list)
        } else if list.items.len() == 1 && self.eat(Kind::DotDot) {
            if self.peek().kind == Kind::Equals {
                return Err(self
                    .expected("an expression")
                    .help("a range leaves out its end: write `0..N+1`"));
            }
            Over::Range(list.items.remove(0), self.expression()?)
        } else {
            Over::List(list)
        };
        Ok(Binder { span: start.to(self.previous()), variables, over })
    }

    fn separated(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<()>) -> Parsed<()> {
        item(self)?;
        while self.eat(Kind::Comma) {
            item(self)?;
        }
        Ok(())
    }
}
