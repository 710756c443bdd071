//! The statements `event`, `stage` and `model`: finding them among a file's rules, and parsing them.

use ride_closure::BinaryOp;
use ride_closure::reading::{Kind, NESTING_MAX, Problem, Span, Token};

type Parsed<T> = Result<T, Problem>;

const BOTH_BARS: Kind = Kind::Operator(BinaryOp::Or);
const STAR: Kind = Kind::Operator(BinaryOp::Multiply);
const PLUS: Kind = Kind::Operator(BinaryOp::Add);
const VERBS: [&str; 9] =
    ["written", "read", "line", "started", "ended", "connected", "previous", "next", "every"];

#[derive(Clone, Debug)]
pub struct Word {
    /// A string's is without its quotes.
    pub text: String,
    pub span: Span,
}

/// A family with variables for segments.
pub struct Name {
    pub family: Word,
    pub variables: Vec<Word>,
}

pub enum Statement {
    Event(Name, Definition),
    Stage(Word, Tree),
    Model(Span, Tree),
}

pub enum Definition {
    /// A verb, its pattern, and the path after `in`.
    Seen(Word, Word, Option<Word>),
    Previous(Name, Name),
    Next(Name, Name),
    Every(Word, Name),
}

pub enum Tree {
    /// An event or a stage.
    Leaf(Word),
    Sequence(Vec<Tree>),
    Variants(Vec<Tree>),
    Optional(Box<Tree>),
    OneOrMore(Box<Tree>),
    /// With its count: a number, or a param right behind the `*`.
    Star(Box<Tree>, Option<Word>),
}

/// The tokens of each statement, with its `;`. A closure may begin with the same words, but it has a colon.
pub fn find<'t>(text: &str, tokens: &'t [Token]) -> Vec<&'t [Token]> {
    let is_ours = |statement: &&[Token]| {
        let mut kinds = statement.iter().map(|token| token.kind);
        let first = statement.first().map(|token| &text[token.span.range()]);
        // Where the `;` is missing, the colon is the next statement's.
        let is_no_closure = || {
            let head = statement.split(|token| token.kind == Kind::Colon).next().unwrap_or_default();
            head.iter().filter(|token| token.kind == Kind::Equals).count() > 1
                || head
                    .windows(2)
                    .any(|pair| matches!((pair[0].kind, pair[1].kind), (Kind::Identifier, Kind::String(_))))
        };
        matches!(first, Some("event" | "stage" | "model"))
            && (kinds.all(|kind| kind != Kind::Colon) || is_no_closure())
    };
    let (mut found, mut rest, mut loops) = (Vec::new(), tokens, 0usize);
    while let Some(first) = rest.first() {
        let mut length = 1;
        match first.kind {
            Kind::Open => loops += 1,
            Kind::Close => loops = loops.saturating_sub(1),
            _ if &text[first.span.range()] == "while" => {}
            _ => length = statement_length(rest, loops > 0),
        }
        found.extend(Some(&rest[..length]).filter(is_ours));
        rest = &rest[length..];
    }
    found
}

/// It ends with its `;`, or before the `)` of its loop.
fn statement_length(tokens: &[Token], is_in_loop: bool) -> usize {
    let mut depth = 0;
    for (at, token) in tokens.iter().enumerate() {
        match token.kind {
            Kind::Semicolon => return at + 1,
            Kind::Close if depth == 0 && is_in_loop => return at,
            Kind::Close => depth -= 1,
            Kind::Open => depth += 1,
            _ => {}
        }
    }
    tokens.len()
}

/// `tokens` is one of what [`find`] gave.
pub fn parse(text: &str, tokens: &[Token]) -> Parsed<Statement> {
    let mut parser = Parser { text, tokens, at: 0, depth: 0 };
    let keyword = parser.word(Kind::Identifier, "a statement")?;
    let statement = match keyword.text.as_str() {
        "event" => {
            let name = parser.name()?;
            parser.word(Kind::Equals, "`=`")?;
            Statement::Event(name, parser.definition()?)
        }
        "stage" => {
            let name = parser.word(Kind::Identifier, "the stage's name")?;
            parser.word(Kind::Equals, "`=`")?;
            Statement::Stage(name, parser.variants()?)
        }
        _ => {
            parser.word(Kind::Equals, "`=`")?;
            Statement::Model(keyword.span, parser.variants()?)
        }
    };
    match parser.peek() {
        Kind::Semicolon | Kind::End => Ok(statement),
        _ => Err(parser.expected("`;`")),
    }
}

struct Parser<'a> {
    text: &'a str,
    tokens: &'a [Token],
    at: usize,
    depth: usize,
}

impl Parser<'_> {
    fn peek(&self) -> Kind {
        self.tokens.get(self.at).map_or(Kind::End, |token| token.kind)
    }

    fn expected(&self, what: &str) -> Problem {
        let end = self.tokens[self.at.saturating_sub(1)].span.after();
        match self.tokens.get(self.at).filter(|token| token.indent.is_none()) {
            Some(token) => Problem::new(token.span, format!("expected {what} here")),
            None => Problem::new(end, format!("expected {what} here")),
        }
    }

    fn take(&mut self) -> Word {
        let Token { kind, span, .. } = self.tokens[self.at];
        let quotes = if let Kind::String(quotes) = kind { usize::from(quotes) } else { 0 };
        self.at += 1;
        Word { text: self.text[span.start() + quotes..span.end() - quotes].to_owned(), span }
    }

    fn eat(&mut self, kind: Kind) -> Option<Word> {
        (self.peek() == kind).then(|| self.take())
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        let is_there =
            self.tokens.get(self.at).is_some_and(|token| &self.text[token.span.range()] == keyword);
        self.at += usize::from(is_there);
        is_there
    }

    fn word(&mut self, kind: Kind, what: &str) -> Parsed<Word> {
        self.eat(kind).ok_or_else(|| self.expected(what))
    }

    fn string(&mut self) -> Parsed<Word> {
        match self.peek() {
            Kind::String(_) => Ok(self.take()),
            _ => Err(self.expected("a pattern in quotes")),
        }
    }

    fn name(&mut self) -> Parsed<Name> {
        let (family, mut variables) = (self.word(Kind::Identifier, "an event's name")?, Vec::new());
        while self.eat(Kind::Dot).is_some() {
            variables.push(self.word(Kind::Identifier, "a variable")?);
        }
        Ok(Name { family, variables })
    }

    fn definition(&mut self) -> Parsed<Definition> {
        let known = format!("an event is one of `{}`", VERBS.join("`, `"));
        let verb = self.word(Kind::Identifier, "a kind of event").map_err(|problem| problem.help(&known))?;
        match verb.text.as_str() {
            "previous" | "next" => {
                let source = self.name()?;
                if !self.eat_keyword("on") {
                    let example = format!("as in `{} Array on Log`", verb.text);
                    return Err(self.expected("`on` and an event").help(example));
                }
                let pick = if verb.text == "next" { Definition::Next } else { Definition::Previous };
                Ok(pick(source, self.name()?))
            }
            "every" => {
                let count = self.eat(Kind::Number).map_or_else(|| self.word(Kind::Identifier, "a count"), Ok);
                let rest = count.and_then(|count| Ok(Definition::Every(count, self.name()?)));
                rest.map_err(|problem| problem.help("as in `every 10 Array`"))
            }
            text if VERBS.contains(&text) => {
                let pattern = self.string()?;
                let path = (text == "line" && self.eat_keyword("in")).then(|| self.string()).transpose()?;
                Ok(Definition::Seen(verb, pattern, path))
            }
            text => {
                let problem = Problem::new(verb.span, format!("`{text}` is no kind of event"));
                Err(problem.suggest(text, VERBS).help(known))
            }
        }
    }

    fn variants(&mut self) -> Parsed<Tree> {
        let mut variants = vec![self.sequence()?];
        while self.eat(BOTH_BARS).is_some() {
            variants.push(self.sequence()?);
        }
        Ok(if variants.len() == 1 { variants.remove(0) } else { Tree::Variants(variants) })
    }

    fn sequence(&mut self) -> Parsed<Tree> {
        let mut parts = vec![self.part()?];
        while matches!(self.peek(), Kind::Identifier | Kind::Open) && !self.is_at_statement() {
            parts.push(self.part()?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Tree::Sequence(parts) })
    }

    /// Whether a `;` is missing here.
    fn is_at_statement(&self) -> bool {
        let mut line = self.tokens[self.at + 1..].iter().take_while(|token| token.indent.is_none());
        self.tokens[self.at].indent.is_some() && line.any(|token| token.kind == Kind::Equals)
    }

    fn part(&mut self) -> Parsed<Tree> {
        let tree = match self.eat(Kind::Open) {
            Some(open) if self.depth == NESTING_MAX => {
                return Err(Problem::new(
                    open.span,
                    format!("parentheses are nested more than {NESTING_MAX} deep"),
                ));
            }
            Some(_) => {
                self.depth += 1;
                let tree = self.variants()?;
                self.depth -= 1;
                self.word(Kind::Close, "`)`")?;
                tree
            }
            None => Tree::Leaf(self.word(Kind::Identifier, "an event or a stage")?),
        };
        if self.peek() == Kind::Dot {
            let problem = Problem::new(self.take().span, "a model names an event without its segments");
            return Err(problem.help("to tell two apart, give each an `event` with a pattern of its own"));
        }
        Ok(if self.eat(Kind::Question).is_some() {
            Tree::Optional(tree.into())
        } else if self.eat(PLUS).is_some() {
            Tree::OneOrMore(tree.into())
        } else if let Some(star) = self.eat(STAR) {
            let touches = self.tokens.get(self.at).is_some_and(|token| token.span.start() == star.span.end());
            let has_count = self.peek() == Kind::Number || touches && self.peek() == Kind::Identifier;
            Tree::Star(tree.into(), has_count.then(|| self.take()))
        } else {
            tree
        })
    }
}
