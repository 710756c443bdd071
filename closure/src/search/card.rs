//! Cards: what a search sees of one block, or of one result of a closure that waits.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::TextField;
use crate::{Value, Values};

/// Longer words are told apart only by so many characters, since an index bounds its terms.
const WORD_CHARS_MAX: usize = 255;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub job: u64,
    pub family: String,
    /// A closure that waits may have [`Card::UNKNOWN`] among them.
    pub segments: Values,
    pub labels: String,
    /// A closure that waits has none.
    pub size: Option<u64>,
    /// The place of its rule: `main.ride:4`.
    pub maker: String,
    pub node: String,
    pub state: CardState,
    /// Some of the inputs that a waiting closure lacks.
    pub waits_for: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CardState {
    #[default]
    Made,
    /// Made `with keep`.
    Kept,
    Waiting,
}

impl CardState {
    pub const ALL: [Self; 3] = [Self::Made, Self::Kept, Self::Waiting];

    pub fn word(self) -> &'static str {
        match self {
            Self::Made => "made",
            Self::Kept => "kept",
            Self::Waiting => "waiting",
        }
    }

    /// A kept block has been made too.
    pub fn is(self, wanted: Self) -> bool {
        self == wanted || (self, wanted) == (Self::Kept, Self::Made)
    }
}

impl Card {
    /// A segment that is not known yet, such as a scatter's last. It is shown as `*`, and fits every pattern.
    pub const UNKNOWN: Value = Value::Int(-1);

    /// As messages spell it: `Reads.'liver'.3`.
    pub fn name(&self) -> String {
        let spell = |segment: &Value| if *segment == Self::UNKNOWN { "*".into() } else { segment.quoted() };
        self.segments.iter().fold(self.family.clone(), |shown, segment| shown + "." + &spell(segment))
    }

    /// By job, and within a job in name order.
    pub fn order(&self, other: &Self) -> Ordering {
        (self.job, &self.family, &self.segments).cmp(&(other.job, &other.family, &other.segments))
    }

    pub fn text(&self, field: TextField) -> &str {
        match field {
            TextField::Family => &self.family,
            TextField::Maker => &self.maker,
            TextField::Node => &self.node,
        }
    }

    pub fn label_words(&self) -> Vec<String> {
        words(&self.labels).collect()
    }

    pub fn name_words(&self) -> Vec<String> {
        let mut all = Vec::from_iter(words(&self.family));
        for segment in &self.segments {
            match segment {
                Value::Int(number) => all.extend((*number >= 0).then(|| number.to_string())),
                Value::Text(text) => all.extend(words(text)),
            }
        }
        all
    }

    /// What in the labels looks like a name, such as `notes.txt`. A whole name in a query finds these too, but not
    /// the same words with spaces between them.
    pub fn dotted_labels(&self) -> impl Iterator<Item = String> {
        let runs = self.labels.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
        runs.map(|run| run.trim_matches('.')).filter(|run| run.contains('.')).map(fold)
    }
}

/// Runs of letters and digits in lower case, as tantivy's default tokenizer has them.
pub(super) fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(fold)
}

pub(super) fn fold(word: &str) -> String {
    word.chars().take(WORD_CHARS_MAX).flat_map(char::to_lowercase).collect()
}
