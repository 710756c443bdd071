//! Values: what variables hold and what names are made of.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// An integer or a text. Build texts with [`Value::text`], so that `'7'` and `7` are one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Value {
    Int(i64),
    Text(Arc<String>),
}

pub type Values = SmallVec<[Value; 3]>;

/// A position in [`Rule::variables`](crate::Rule::variables).
pub type Variable = usize;

/// The value of each of a rule's variables, where it is known.
pub type Binding = SmallVec<[Option<Value>; 3]>;

impl Value {
    /// The natural number that `text` spells canonically, or else the text.
    pub fn text(text: &str) -> Self {
        let canonical = all_digits(text) && (text == "0" || !text.starts_with('0'));
        match text.parse() {
            Ok(number) if canonical => Self::Int(number),
            _ => Self::Text(Arc::new(text.to_owned())),
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::Text(_) => None,
        }
    }

    /// The value as a program spells it, with quotes around a text. `Display` leaves them out.
    pub fn quoted(&self) -> String {
        match self {
            Self::Int(number) => number.to_string(),
            Self::Text(text) if !text.contains('\'') => format!("'{text}'"),
            Self::Text(text) if !text.contains('"') => format!("\"{text}\""),
            Self::Text(text) => format!("'''{text}'''"),
        }
    }

    /// Folds the value into a hash that is the same on every machine, since it chooses homes.
    pub fn mix_into(&self, hash: u64) -> u64 {
        fn mix(hash: u64, word: u64) -> u64 {
            let x = (hash ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
            let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
            x ^ (x >> 31)
        }
        match self {
            Self::Int(number) => mix(hash, *number as u64),
            Self::Text(text) => text.bytes().fold(!hash, |hash, byte| mix(hash, byte.into())),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// Name order: digits by value (`9`, `010`, `11`), then every other text by its bytes.
impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Int(a), Self::Text(_)) if *a < 0 => Ordering::Less,
            (Self::Int(a), Self::Text(b)) => compare_texts(&a.to_string(), b).then(Ordering::Less),
            (Self::Text(_), Self::Int(_)) => other.cmp(self).reverse(),
            (Self::Text(a), Self::Text(b)) => compare_texts(a, b),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn all_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn compare_texts(a: &str, b: &str) -> Ordering {
    match (all_digits(a), all_digits(b)) {
        (true, true) => {
            let (x, y) = (a.trim_start_matches('0'), b.trim_start_matches('0'));
            (x.len(), x, a.len()).cmp(&(y.len(), y, b.len()))
        }
        (true, false) => Ordering::Less,
        (false, true) => Ordering::Greater,
        (false, false) => a.cmp(b),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_sort_by_value_and_before_other_texts() {
        let sorted =
            ["0", "00", "9", "010", "11", "99999999999999999999", "", "-1", "B", "a"].map(Value::text);
        let mut values = sorted.clone();
        values.reverse();
        values.sort();
        assert_eq!(values, sorted);
    }

    #[test]
    fn only_the_canonical_spelling_is_a_number() {
        assert_eq!(Value::text("7"), Value::Int(7));
        for text in ["007", "+7", "-7", " 7"] {
            assert_eq!(Value::text(text).as_int(), None);
        }
    }
}
