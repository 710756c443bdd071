//! Searches: what `ride find` and the `find.'…'` input ask of a block's [`Card`].
//!
//! [`Search::matches`] is the definition of what a search means. The catalog's index answers the same [`Clause`].

mod card;
mod parse;
mod term;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use card::{Card, CardState};

use crate::Value;

/// A query that is well formed. It travels as its text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Search {
    text: Arc<str>,
    clause: Arc<Clause>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SearchError {
    /// The byte of the query at which the fault is. It may be the query's length.
    pub offset: usize,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Clause {
    /// With no parts, it matches everything.
    All(Vec<Clause>),
    Any(Vec<Clause>),
    Not(Box<Clause>),
    /// Words in a row. With `prefix`, the last need only begin a word.
    Words {
        within: Within,
        words: Vec<String>,
        prefix: bool,
    },
    /// One of [`Card::dotted_labels`].
    Dotted(String),
    /// `None` stands for `*`.
    Name {
        family: Option<String>,
        segments: Vec<Option<Value>>,
    },
    /// The whole of a field, or with `prefix` its beginning.
    Text {
        field: TextField,
        text: String,
        prefix: bool,
    },
    Size(RangeInclusive<u64>),
    Job(RangeInclusive<u64>),
    State(CardState),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Within {
    Labels,
    Name,
    /// A word without a field.
    Either,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextField {
    Family,
    Maker,
    Node,
}

impl Search {
    pub fn parse(text: &str) -> Result<Self, SearchError> {
        Ok(Self { clause: parse::parse(text)?.into(), text: text.into() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn clause(&self) -> &Clause {
        &self.clause
    }

    /// For `ride find`: words without a field look at the name and the labels.
    pub fn matches(&self, card: &Card) -> bool {
        self.clause.matches(card, true)
    }

    /// For the `find.'…'` input: words without a field look only at the labels.
    pub fn matches_labels(&self, card: &Card) -> bool {
        self.clause.matches(card, false)
    }

    /// Whether any card of this job and state could match.
    pub fn may_match(&self, job: u64, state: CardState) -> bool {
        self.clause.foresee(job, state) != Some(false)
    }
}

impl Clause {
    fn matches(&self, card: &Card, bare_names: bool) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(card, bare_names)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(card, bare_names)),
            Self::Not(part) => !part.matches(card, bare_names),
            Self::Words { within, words, prefix } => {
                let in_name = *within == Within::Name || (*within == Within::Either && bare_names);
                (*within != Within::Name && has_row(&card.label_words(), words, *prefix))
                    || (in_name && has_row(&card.name_words(), words, *prefix))
            }
            Self::Dotted(word) => card.dotted_labels().any(|dotted| dotted == *word),
            Self::Name { family, segments } => {
                let fits = |(wanted, has): (&Option<Value>, &Value)| {
                    wanted.as_ref().is_none_or(|wanted| wanted == has || *has == Card::UNKNOWN)
                };
                family.as_ref().is_none_or(|family| *family == card.family)
                    && segments.len() == card.segments.len()
                    && segments.iter().zip(&card.segments).all(fits)
            }
            Self::Text { field, text, prefix: true } => card.text(*field).starts_with(text),
            Self::Text { field, text, prefix: false } => card.text(*field) == text,
            Self::Size(range) => card.size.is_some_and(|size| range.contains(&size)),
            Self::Job(range) => range.contains(&card.job),
            Self::State(state) => card.state.is(*state),
        }
    }

    /// The verdict on every card of a job and state, if those decide it.
    fn foresee(&self, job: u64, state: CardState) -> Option<bool> {
        let fold = |parts: &[Self], decisive: bool| {
            let verdicts = Vec::from_iter(parts.iter().map(|part| part.foresee(job, state)));
            let is_decided = verdicts.contains(&Some(decisive));
            if is_decided { Some(decisive) } else { (!verdicts.contains(&None)).then_some(!decisive) }
        };
        match self {
            Self::All(parts) => fold(parts, false),
            Self::Any(parts) => fold(parts, true),
            Self::Not(part) => part.foresee(job, state).map(|verdict| !verdict),
            Self::Size(_) if state == CardState::Waiting => Some(false),
            Self::Job(range) => Some(range.contains(&job)),
            Self::State(wanted) => Some(state.is(*wanted)),
            _ => None,
        }
    }
}

fn has_row(text: &[String], words: &[String], prefix: bool) -> bool {
    let Some((last, first)) = words.split_last() else { return false };
    text.windows(words.len()).any(|row| {
        let end = &row[first.len()];
        row.starts_with(first) && if prefix { end.starts_with(last) } else { end == last }
    })
}

impl TryFrom<String> for Search {
    type Error = SearchError;

    fn try_from(text: String) -> Result<Self, SearchError> {
        Self::parse(&text)
    }
}

impl From<Search> for String {
    fn from(search: Search) -> Self {
        search.text.as_ref().to_owned()
    }
}

impl SearchError {
    fn at(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}
