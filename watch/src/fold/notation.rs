//! How a fold is written, and read again. A backslash stands before each `(`, `)`, `^` and `\` in an event.

use std::fmt::{self, Display, Formatter, Write};

use super::{Folded, ROUNDS_MAX, Symbol};

const MARKS: [char; 4] = ['(', ')', '^', '\\'];

impl Display for Folded<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(&self.top, f)
    }
}

impl Folded<'_> {
    fn write(&self, symbols: &[Symbol], f: &mut Formatter<'_>) -> fmt::Result {
        for (n, &symbol) in symbols.iter().enumerate() {
            f.write_str(if n == 0 { "" } else { " " })?;
            let Some((body, count)) = self.as_loop(symbol) else {
                for c in self.events[symbol as usize].chars() {
                    f.write_str(if MARKS.contains(&c) { "\\" } else { "" })?;
                    f.write_char(c)?;
                }
                continue;
            };
            let (open, close) = if body.len() == 1 { ("", "") } else { ("(", ")") };
            f.write_str(open)?;
            self.write(body, f)?;
            f.write_str(close)?;
            if *count == 0 { f.write_char('+')? } else { write!(f, "^{count}")? }
        }
        Ok(())
    }
}

enum Part {
    Event(String),
    /// Neither is its body empty, nor its count 0.
    Loop(Vec<Part>, u64),
}

/// Gives each event of a fold in turn, once the whole text is known to be one. The outer error says what is wrong with it.
pub fn unfold<E>(text: &str, mut give: impl FnMut(&str) -> Result<(), E>) -> Result<Result<(), E>, String> {
    let mut rest = text;
    let parts = parts(&mut rest, 0)
        .and_then(|parts| if rest.is_empty() { Ok(parts) } else { Err("this `)` closes nothing") });
    let parts = parts.map_err(|why| {
        format!("at character {}: {why}", text[..text.len() - rest.len()].chars().count() + 1)
    })?;
    Ok(walk(&parts, &mut give))
}

fn walk<E>(parts: &[Part], give: &mut impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
    parts.iter().try_for_each(|part| match part {
        Part::Event(event) => give(event),
        Part::Loop(body, count) => (0..*count).try_for_each(|_| walk(body, give)),
    })
}

/// Up to the end or a `)`.
fn parts(rest: &mut &str, depth: usize) -> Result<Vec<Part>, &'static str> {
    let mut parts = Vec::new();
    loop {
        *rest = rest.trim_start();
        let body = match rest.chars().next() {
            None | Some(')') => return Ok(parts),
            Some('^') => return Err("nothing stands before this `^`"),
            Some('(') if depth == ROUNDS_MAX => return Err("parentheses are nested deeper than in any fold"),
            Some('(') => {
                *rest = &rest[1..];
                let body = self::parts(rest, depth + 1)?;
                *rest = rest.strip_prefix(')').ok_or("a `)` is missing")?;
                body
            }
            Some(_) => vec![Part::Event(event(rest)?)],
        };
        let Some(digits) = rest.strip_prefix('^') else {
            parts.extend(body);
            continue;
        };
        let end = digits.find(|c: char| c.is_whitespace() || MARKS.contains(&c)).unwrap_or(digits.len());
        let count = digits[..end].parse().map_err(|_| "no count follows this `^`")?;
        *rest = &digits[end..];
        parts.extend((count > 0 && !body.is_empty()).then_some(Part::Loop(body, count)));
    }
}

fn event(rest: &mut &str) -> Result<String, &'static str> {
    let mut event = String::new();
    loop {
        let mut chars = rest.chars();
        match chars.next() {
            Some('\\') => event.push(
                chars
                    .next()
                    .filter(|c| MARKS.contains(c))
                    .ok_or("this `\\` escapes no `(`, `)`, `^` or `\\`")?,
            ),
            Some(c) if !c.is_whitespace() && !MARKS.contains(&c) => event.push(c),
            _ => return Ok(event),
        }
        *rest = chars.as_str();
    }
}
