//! Tokens. Every [`Kind::Bad`] token has been reported, so the parser gives up on its statement in silence.

use unicode_ident::{is_xid_continue, is_xid_start};

use crate::BinaryOp;
use crate::diagnostic::{Problem, Report};
use crate::source::Span;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Reserved words too.
    Identifier,
    /// A digit and the word that it starts, since `1st` is a fair local name.
    Number,
    /// With this many bytes of quotes at each end.
    String(u8),
    /// `*` and `-` too, whatever they stand for.
    Operator(BinaryOp),
    Bang,
    Open,
    Close,
    Dot,
    DotDot,
    Comma,
    Colon,
    Semicolon,
    Equals,
    Question,
    At,
    Bad,
    /// What the parser sees past the last token of a statement.
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
    /// For the first token of a line, the number of blanks before it.
    pub indent: Option<u16>,
}

/// Longer marks come before their prefixes.
const MARKS: [(&str, Kind); 24] = [
    ("..", Kind::DotDot),
    (".", Kind::Dot),
    (";", Kind::Semicolon),
    (":", Kind::Colon),
    ("(", Kind::Open),
    (")", Kind::Close),
    ("==", Kind::Operator(BinaryOp::Equal)),
    ("=", Kind::Equals),
    (",", Kind::Comma),
    ("?", Kind::Question),
    ("@", Kind::At),
    ("!=", Kind::Operator(BinaryOp::NotEqual)),
    ("!", Kind::Bang),
    ("<=", Kind::Operator(BinaryOp::LessOrEqual)),
    ("<", Kind::Operator(BinaryOp::Less)),
    (">=", Kind::Operator(BinaryOp::GreaterOrEqual)),
    (">", Kind::Operator(BinaryOp::Greater)),
    ("&&", Kind::Operator(BinaryOp::And)),
    ("||", Kind::Operator(BinaryOp::Or)),
    ("+", Kind::Operator(BinaryOp::Add)),
    ("-", Kind::Operator(BinaryOp::Subtract)),
    ("*", Kind::Operator(BinaryOp::Multiply)),
    ("/", Kind::Operator(BinaryOp::Divide)),
    ("%", Kind::Operator(BinaryOp::Remainder)),
];

const CURLY_QUOTES: [char; 8] = ['‘', '’', '‚', '“', '”', '„', '«', '»'];

/// The tokens of a part of `text`.
pub fn lex(text: &str, part: Span, report: &mut Report) -> Vec<Token> {
    // A missing quote turns every later string inside out. So if quotes do not pair up, the text is read with
    // suspicion of strings that span lines, which puts the error where the quote is missing.
    let mut trial = Lexer { text: &text[..part.end()], wary: false, report: &mut Report::default() };
    let (tokens, all_closed) = trial.run(part.start());
    if trial.report.error_count() == 0 {
        return tokens;
    }
    Lexer { text: trial.text, wary: !all_closed, report }.run(part.start()).0
}

pub fn is_word_char(c: char) -> bool {
    is_xid_continue(c)
}

/// The bytes of the identifier that `text` starts with, or 0.
pub fn identifier_length(text: &str) -> usize {
    if text.starts_with(|c| c == '_' || is_xid_start(c)) { word_length(text) } else { 0 }
}

/// For a text that starts with a quote: the bytes of quotes at each end of its string, and the string's whole
/// length if it is closed.
pub fn string_length(text: &str) -> (usize, Option<usize>) {
    let quotes = if text.starts_with("'''") { 3 } else { 1 };
    let (quote, rest) = text.split_at(quotes);
    let length = rest.find(quote).map(|close| {
        let after = &rest[close + quotes..];
        let more = if quotes == 3 { after.len() - after.trim_start_matches('\'').len() } else { 0 };
        close + 2 * quotes + more
    });
    (quotes, length)
}

fn word_length(text: &str) -> usize {
    text.find(|c| !is_word_char(c)).unwrap_or(text.len())
}

fn line_length(text: &str) -> usize {
    text.find(['\n', '\r']).unwrap_or(text.len())
}

struct Lexer<'a> {
    text: &'a str,
    wary: bool,
    report: &'a mut Report,
}

impl Lexer<'_> {
    /// The tokens, and whether every string was closed.
    fn run(&mut self, mut at: usize) -> (Vec<Token>, bool) {
        let (mut tokens, mut all_closed, mut indent) = (Vec::new(), true, Some(0u16));
        while let Some(c) = self.text[at..].chars().next() {
            if c == '#' {
                at += line_length(&self.text[at..]);
            } else if c.is_whitespace() {
                indent = if c == '\n' { Some(0) } else { indent.map(|blanks| blanks.saturating_add(1)) };
                at += c.len_utf8();
            } else {
                let (kind, length) = self.token(at, c);
                all_closed &= !(kind == Kind::Bad && matches!(c, '\'' | '"'));
                tokens.push(Token { kind, span: Span::new(at, at + length), indent: indent.take() });
                at += length;
            }
        }
        (tokens, all_closed)
    }

    fn token(&mut self, at: usize, c: char) -> (Kind, usize) {
        let rest = &self.text[at..];
        match (c, identifier_length(rest)) {
            (_, length @ 1..) => (Kind::Identifier, length),
            ('0'..='9', _) => (Kind::Number, word_length(rest)),
            ('\'' | '"', _) => self.string(at),
            ('/', _) if rest.starts_with("//") => {
                let problem = Problem::new(Span::new(at, at + 2), "unexpected `//`");
                self.report.error(problem.help("a comment starts with `#`, and division is `/`"));
                (Kind::Bad, line_length(rest))
            }
            _ => match MARKS.iter().find(|(mark, _)| rest.starts_with(mark)) {
                Some((mark, kind)) => (*kind, mark.len()),
                None => (Kind::Bad, self.stray(at, c)),
            },
        }
    }

    fn string(&mut self, at: usize) -> (Kind, usize) {
        let rest = &self.text[at..];
        let (quotes, length) = string_length(rest);
        let ends_well = |length: &usize| {
            let follows = rest[*length..].chars().next();
            !self.wary
                || !rest[..*length].contains('\n')
                || follows.is_none_or(|c| c.is_whitespace() || matches!(c, ';' | ')' | ','))
        };
        let Some(length) = length.filter(ends_well) else {
            let quote = &rest[..quotes];
            let help = format!(
                "end it with `{quote}`; strings have no escapes, so write one that holds quotes as '''…'''"
            );
            self.report
                .error(Problem::new(Span::new(at, at + quotes), "this string is never closed").help(help));
            return (Kind::Bad, if quotes == 3 { rest.len() } else { line_length(rest) });
        };
        if let Some(nul) = rest[..length].find('\0') {
            let span = Span::new(at + nul, at + nul + 1);
            self.report.error(Problem::new(span, "a string cannot hold a NUL character"));
        }
        (Kind::String(quotes as u8), length)
    }

    /// Reports a character that starts no token, and tells how many bytes belong to the same mistake.
    fn stray(&mut self, at: usize, c: char) -> usize {
        let (span, after) = (Span::new(at, at + c.len_utf8()), &self.text[at + c.len_utf8()..]);
        let up_to = |closers: &[char]| {
            let mut ends = after.match_indices(|c| c == '\n' || closers.contains(&c));
            ends.next().map_or(after.len(), |(end, closer)| end + closer.trim().len())
        };
        let enclosed = match c {
            '`' => up_to(&['`']),
            '[' => up_to(&[']']),
            '{' => up_to(&['}']),
            _ if CURLY_QUOTES.contains(&c) => up_to(&CURLY_QUOTES),
            _ => after.len() - after.trim_start_matches(c).len(),
        };
        let help = match c {
            '`' => Some("write strings with straight quotes, ' or \""),
            _ if CURLY_QUOTES.contains(&c) => Some("write strings with straight quotes, ' or \""),
            '[' | ']' | '{' | '}' => Some("segments follow dots, as in `A.i`, and lists stand in `( )`"),
            '$' => Some("outside strings, a variable or a param stands without `$`"),
            '&' | '|' => Some("the operators are `&&` and `||`; a command stands in quotes"),
            '\\' => Some("strings have no escapes, and a statement may span lines as it is"),
            '\0' => Some("save the program as UTF-8"),
            _ => None,
        };
        let message = match c {
            _ if c.is_ascii_graphic() => format!("unexpected `{c}`"),
            _ if CURLY_QUOTES.contains(&c) => format!("`{c}` is a typographic quote"),
            _ => format!("unexpected character U+{:04X}", u32::from(c)),
        };
        self.report.error(Problem::new(span, message).maybe_help(help.map(str::to_owned)));
        c.len_utf8() + enclosed
    }
}
