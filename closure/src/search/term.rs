//! What one term of a query means: a word, a phrase, a name pattern, a range or a set, in a field or without one.
//!
//! Offsets count from the term's start.

use std::ops::RangeInclusive;

use tantivy_query_grammar::{Delimiter, UserInputAst, UserInputBound, UserInputLeaf, parse_query};

use super::card::{fold, words};
use super::{CardState, Clause, SearchError, TextField, Within};
use crate::Value;
use crate::limits::SEGMENTS_MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Field {
    Name,
    Label,
    Text(TextField),
    Size,
    Job,
    State,
}

const FIELDS: [(&str, Field); 8] = [
    ("name", Field::Name),
    ("family", Field::Text(TextField::Family)),
    ("label", Field::Label),
    ("size", Field::Size),
    ("state", Field::State),
    ("maker", Field::Text(TextField::Maker)),
    ("node", Field::Text(TextField::Node)),
    ("job", Field::Job),
];

const NOTHING: RangeInclusive<u64> = RangeInclusive::new(1, 0);

impl Field {
    pub fn named(name: &str) -> Result<Self, String> {
        let name = if name == "labels" { "label" } else { name };
        let known = FIELDS.iter().find(|field| field.0 == name);
        known.map(|field| field.1).ok_or_else(|| {
            let fields = FIELDS.map(|field| field.0).join(", ");
            match name {
                "" => format!("a field's name must stand before this `:`; the fields are {fields}"),
                _ => format!("there is no field `{name}`; the fields are {fields}"),
            }
        })
    }
}

pub(super) fn term(field: Option<Field>, text: &str) -> Result<Clause, SearchError> {
    let refuse = |message: &str| Err(SearchError::at(0, message));
    if let Some(pattern) = pattern(text).filter(|_| matches!(field, None | Some(Field::Name))) {
        let is_plain = field.is_none() && !text.contains(['*', '\'', '"']);
        return Ok(if is_plain { Clause::Any(vec![pattern?, Clause::Dotted(fold(text))]) } else { pattern? });
    }
    match leaf(text)? {
        UserInputLeaf::All | UserInputLeaf::Exists { .. } => Ok(match field {
            Some(Field::Label) => {
                Clause::Words { within: Within::Labels, words: vec![String::new()], prefix: true }
            }
            Some(Field::Size) => Clause::Size(0..=u64::MAX),
            _ => Clause::All(Vec::new()),
        }),
        UserInputLeaf::Literal(literal) if literal.slop > 0 => Err(SearchError::at(
            text.rfind('~').unwrap_or(0),
            "the words of a phrase stand in a row; leave `~` out",
        )),
        UserInputLeaf::Literal(literal) if literal.delimiter == Delimiter::None => {
            let stem = literal.phrase.strip_suffix('*');
            match text.strip_suffix('*').unwrap_or(text).find(['*', '~']) {
                Some(at) if text[at..].starts_with('*') => {
                    Err(SearchError::at(at, "a `*` ends a word, or is a whole segment of a name"))
                }
                Some(at) if at > 0 => Err(SearchError::at(at, "words match exactly; leave `~` out")),
                _ => value(field, stem.unwrap_or(&literal.phrase), stem.is_some() || literal.prefix),
            }
        }
        UserInputLeaf::Literal(literal) => value(field, &literal.phrase, literal.prefix),
        UserInputLeaf::Set { elements, .. } => elements
            .iter()
            .map(|element| value(field, element, false))
            .collect::<Result<_, _>>()
            .map(Clause::Any),
        UserInputLeaf::Range { lower, upper, .. } => match field {
            Some(Field::Size) => range(Field::Size, text, &lower, &upper).map(Clause::Size),
            Some(Field::Job) => range(Field::Job, text, &lower, &upper).map(Clause::Job),
            _ => refuse("a range needs the field `size` or `job`, as in size:>1000"),
        },
        UserInputLeaf::Regex { .. } => {
            refuse("regular expressions are not taken; use a prefix (`ho*`) or a name pattern (`Tile.3.*`)")
        }
    }
}

fn leaf(text: &str) -> Result<UserInputLeaf, SearchError> {
    let is_range = text.starts_with(['[', '{', '<', '>']);
    let is_set = text.starts_with("IN") && text.ends_with(']');
    let is_phrase = text.starts_with(['"', '\'']);
    // The grammar takes no colon, apostrophe or leading minus in a word, as in `maker:main.ride:4`.
    let (mut escaped, mut after_backslash) = (String::new(), false);
    for c in text.chars() {
        if !(is_range || is_set || is_phrase || after_backslash) && (":'-()".contains(c) || c.is_whitespace())
        {
            escaped.push('\\');
        }
        after_backslash = c == '\\' && !after_backslash;
        escaped.push(c);
    }
    // A parenthesis would make the grammar recurse.
    let is_flat = !((is_range || is_set) && text.contains('('));
    let mut ast = is_flat.then(|| parse_query(&escaped).ok()).flatten();
    if let Some(UserInputAst::Boost(boosted, _)) = ast {
        ast = Some(*boosted);
    }
    match ast {
        Some(UserInputAst::Leaf(leaf)) if is_range == matches!(*leaf, UserInputLeaf::Range { .. }) => {
            Ok(*leaf)
        }
        _ if is_range => Err(SearchError::at(0, "a range is written >5, >=5, <9, <=9, [5 TO 9] or {5 TO 9}")),
        _ if is_set => Err(SearchError::at(0, "a set is written IN [first second]")),
        _ if is_phrase => {
            let after = text.rfind(&text[..1]).map_or(0, |quote| quote + 1);
            Err(SearchError::at(after, "a space must follow a phrase"))
        }
        _ => Err(match text.match_indices(['^', '`', '{', '}', '"', '[', ']', '\\']).next() {
            Some((at, sign)) => SearchError::at(at, format!("a word with `{sign}` in it needs quotes")),
            None => SearchError::at(0, format!("`{text}` needs quotes to be a word")),
        }),
    }
}

fn value(field: Option<Field>, text: &str, prefix: bool) -> Result<Clause, SearchError> {
    let refuse = |message: String| SearchError::at(0, message);
    let within = match field {
        None | Some(Field::Name) => match pattern(text) {
            Some(Ok(pattern)) if !prefix && (field.is_some() || text.contains('*')) => return Ok(pattern),
            _ => field.map_or(Within::Either, |_| Within::Name),
        },
        Some(Field::Label) => Within::Labels,
        Some(Field::Text(field)) => {
            let clause = |text: String, prefix| Clause::Text { field, text, prefix };
            return Ok(match field {
                // A file stands for all its lines.
                TextField::Maker if !prefix => {
                    Clause::Any(vec![clause(text.to_owned(), false), clause(format!("{text}:"), true)])
                }
                _ => clause(text.to_owned(), prefix || field == TextField::Node),
            });
        }
        Some(_) if prefix => return Err(refuse("this field takes no prefix; leave `*` out".into())),
        Some(Field::Size) => return number(Field::Size, text).map(|n| Clause::Size(n..=n)).map_err(refuse),
        Some(Field::Job) => return number(Field::Job, text).map(|n| Clause::Job(n..=n)).map_err(refuse),
        Some(Field::State) => {
            let state = CardState::ALL.into_iter().find(|state| state.word().eq_ignore_ascii_case(text));
            let states = CardState::ALL.map(CardState::word).join(", ");
            let unknown = || refuse(format!("there is no state `{text}`; the states are {states}"));
            return state.map(Clause::State).ok_or_else(unknown);
        }
    };
    let words = Vec::from_iter(words(text));
    match text {
        "&&" | "||" | "!" => Err(refuse(format!("`{text}` is no operator; write AND, OR or NOT"))),
        _ if words.is_empty() => Err(refuse("a word needs a letter or a digit".into())),
        _ => Ok(Clause::Words { within, words, prefix }),
    }
}

/// `None` unless the text starts with a family, or a `*`, and a dot.
fn pattern(text: &str) -> Option<Result<Clause, SearchError>> {
    let (family, _) = text.split_once('.')?;
    let is_family = family.starts_with(|c| c == '_' || unicode_ident::is_xid_start(c))
        && family.chars().all(unicode_ident::is_xid_continue);
    (is_family || family == "*").then(|| {
        let segments = segments(text, family.len())?;
        Ok(Clause::Name { family: is_family.then(|| family.to_owned()), segments })
    })
}

fn segments(text: &str, mut at: usize) -> Result<Vec<Option<Value>>, SearchError> {
    let mut segments = Vec::new();
    while at < text.len() {
        let refuse = |at, message: &str| Err(SearchError::at(at, message));
        let Some(rest) = text[at..].strip_prefix('.') else {
            return refuse(at, "a dot stands before each segment of a name");
        };
        at += 1;
        let quote = ["'''", "'", "\""].into_iter().find(|quote| rest.starts_with(quote));
        let (quotes, inner) = match quote.map(|quote| (quote, rest[quote.len()..].split_once(quote))) {
            Some((quote, Some((inner, _)))) => (quote.len(), inner),
            Some((_, None)) => return refuse(at, "this quote is never closed"),
            None => (0, rest.split('.').next().unwrap_or(rest)),
        };
        segments.push(match (quotes, inner, inner.find(['*', '[', '{'])) {
            _ if segments.len() == SEGMENTS_MAX => return refuse(at, "this name has too many segments"),
            (0, "", _) => return refuse(at, "a segment or a `*` must follow the dot"),
            (0, "*", _) => None,
            (0, _, Some(sign)) => return refuse(at + sign, "a segment is a number, a text or a lone `*`"),
            _ => Some(Value::text(inner)),
        });
        at += inner.len() + 2 * quotes;
    }
    Ok(segments)
}

fn range(
    field: Field,
    text: &str,
    lower: &UserInputBound,
    upper: &UserInputBound,
) -> Result<RangeInclusive<u64>, SearchError> {
    let read = |bound: &str| {
        number(field, bound).map_err(|message| SearchError::at(text.find(bound).unwrap_or(0), message))
    };
    let first = match lower {
        UserInputBound::Inclusive(bound) => Some(read(bound)?),
        UserInputBound::Exclusive(bound) => read(bound)?.checked_add(1),
        UserInputBound::Unbounded => Some(0),
    };
    let last = match upper {
        UserInputBound::Inclusive(bound) => Some(read(bound)?),
        UserInputBound::Exclusive(bound) => read(bound)?.checked_sub(1),
        UserInputBound::Unbounded => Some(u64::MAX),
    };
    Ok(first.zip(last).map_or(NOTHING, |(first, last)| first..=last))
}

fn number(field: Field, text: &str) -> Result<u64, String> {
    if field == Field::Job {
        return text.parse().map_err(|_| format!("`{text}` is not a job's number"));
    }
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    let (unit, base) = unit.strip_suffix('i').map_or((unit, 1000u64), |unit| (unit, 1024));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit);
    let bytes =
        digits.parse::<u64>().ok().zip(power).and_then(|(n, power)| n.checked_mul(base.pow(power as u32)));
    bytes.ok_or_else(|| format!("`{text}` is not a size; write whole bytes, such as 1000, 5MB or 2GiB"))
}
