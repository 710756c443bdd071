//! The entries of a gather, which may be many millions.
//!
//! A whole name takes 64 bytes. Those of one gather mostly differ only in small numbers, which take 4 bytes each here.
//! Any other segment takes 16 more, unless the entry before has it too.

use std::ops::Range;

use ride_closure::{Family, Name, Value};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const OTHERS: u32 = 1 << 31;

/// Names, each with a `B`. It is stored and sent as a list of such pairs.
#[derive(Clone, Debug)]
pub struct Entries<B> {
    names: Names,
    blocks: Vec<B>,
}

#[derive(Clone, Debug)]
enum Names {
    /// `width` segments for each name. From [`OTHERS`] on, a number stands for a position in `others`.
    Numbers {
        family: Family,
        width: usize,
        numbers: Vec<u32>,
        others: Vec<Value>,
    },
    Any(Vec<Name>),
}

impl<B> Default for Entries<B> {
    fn default() -> Self {
        Self { names: Names::Any(Vec::new()), blocks: Vec::new() }
    }
}

impl<B> Entries<B> {
    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn name(&self, at: usize) -> Name {
        self.names.get(at)
    }

    pub fn blocks(&self) -> &[B] {
        &self.blocks
    }

    pub fn blocks_mut(&mut self) -> &mut [B] {
        &mut self.blocks
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Name, &B)> {
        self.blocks.iter().enumerate().map(|(at, block)| (self.name(at), block))
    }

    pub fn part(&self, places: Range<usize>) -> Self
    where
        B: Clone,
    {
        places.map(|at| (self.name(at), self.blocks[at].clone())).collect()
    }

    pub fn into_pairs(self) -> impl ExactSizeIterator<Item = (Name, B)> {
        let Self { names, blocks } = self;
        blocks.into_iter().enumerate().map(move |(at, block)| (names.get(at), block))
    }

    pub fn push(&mut self, name: Name, block: B) {
        if self.is_empty() {
            let (numbers, others) = Default::default();
            self.names = Names::Numbers { family: name.family, width: name.segments.len(), numbers, others };
        }
        match &mut self.names {
            Names::Any(names) => names.push(name),
            Names::Numbers { family, width, numbers, others }
                if (*family, *width) == (name.family, name.segments.len())
                    && others.len() + *width < OTHERS as usize =>
            {
                for segment in name.segments {
                    let small = segment.as_int().and_then(|n| u32::try_from(n).ok()).filter(|&n| n < OTHERS);
                    let above = || Some(numbers[numbers.len().checked_sub(*width)?]);
                    let known = small.or_else(|| above().filter(|&n| value(n, others) == segment));
                    numbers.push(known.unwrap_or_else(|| {
                        others.push(segment);
                        OTHERS + others.len() as u32 - 1
                    }));
                }
            }
            Names::Numbers { .. } => {
                self.names = Names::Any(self.iter().map(|(name, _)| name).chain([name]).collect())
            }
        }
        self.blocks.push(block);
    }

    /// The place of the entry with these segments. The entries must be in order.
    pub fn find(&self, segments: &[Value]) -> Option<usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.name(middle).segments[..].cmp(segments) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Some(middle),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        None
    }

    /// Puts them in the order of their segments, without a second copy.
    pub(crate) fn sort(&mut self) {
        if (1..self.len()).all(|at| self.names.compare(at - 1, at).is_le()) {
            return;
        }
        // Where each entry comes from.
        let mut sources = Vec::from_iter(0..self.len());
        sources.sort_by(|&a, &b| self.names.compare(a, b));
        for start in 0..sources.len() {
            let mut at = start;
            loop {
                let source = std::mem::replace(&mut sources[at], at);
                if source == start {
                    break;
                }
                self.names.swap(at, source);
                self.blocks.swap(at, source);
                at = source;
            }
        }
    }
}

impl Names {
    fn get(&self, at: usize) -> Name {
        match self {
            Self::Numbers { family, width, numbers, others } => Name {
                family: *family,
                segments: numbers[at * width..][..*width].iter().map(|&n| value(n, others)).collect(),
            },
            Self::Any(names) => names[at].clone(),
        }
    }

    fn compare(&self, a: usize, b: usize) -> std::cmp::Ordering {
        match self {
            Self::Numbers { width, numbers, others, .. } => {
                let pairs = numbers[a * width..][..*width].iter().zip(&numbers[b * width..]);
                let compare = |(&a, &b): (&u32, &u32)| match a.max(b) < OTHERS || a == b {
                    true => a.cmp(&b),
                    false => value(a, others).cmp(&value(b, others)),
                };
                pairs.map(compare).find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
            }
            Self::Any(names) => names[a].segments.cmp(&names[b].segments),
        }
    }

    fn swap(&mut self, a: usize, b: usize) {
        match self {
            Self::Numbers { width, numbers, .. } => {
                (0..*width).for_each(|segment| numbers.swap(a * *width + segment, b * *width + segment))
            }
            Self::Any(names) => names.swap(a, b),
        }
    }
}

fn value(number: u32, others: &[Value]) -> Value {
    number.checked_sub(OTHERS).map_or(Value::Int(number.into()), |at| others[at as usize].clone())
}

impl<B> FromIterator<(Name, B)> for Entries<B> {
    fn from_iter<I: IntoIterator<Item = (Name, B)>>(pairs: I) -> Self {
        let (pairs, mut entries) = (pairs.into_iter(), Self::default());
        entries.blocks.reserve_exact(pairs.size_hint().0);
        pairs.for_each(|(name, block)| entries.push(name, block));
        entries
    }
}

impl<B: PartialEq> PartialEq for Entries<B> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<B: Serialize> Serialize for Entries<B> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de, B: Deserialize<'de>> Deserialize<'de> for Entries<B> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<(Name, B)>::deserialize(deserializer).map(Self::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_keep_their_names_and_sort_like_a_list_whatever_the_segments() {
        let name = |segments: &[Value]| Name { family: Family(3), segments: segments.into() };
        let numbers = (0..101).map(|n| name(&[Value::Int(n * 37 % 101 / 10), Value::Int(n * 37 % 101)]));
        let odd_ones = [
            name(&[Value::Int(1), Value::Int(1 << 32)]),
            name(&[Value::text("a"), Value::Int(0)]),
            name(&[Value::Int(5)]),
        ];
        for odd in odd_ones.into_iter().map(Some).chain([None]) {
            let mut pairs =
                Vec::from_iter(numbers.clone().chain(odd.clone()).chain(numbers.clone().take(1)).zip(0..));
            let mut entries = Entries::from_iter(pairs.clone());
            assert_eq!(
                matches!(entries.names, Names::Any(_)),
                odd.is_some_and(|odd| odd.segments.len() == 1)
            );
            entries.sort();
            pairs.sort();
            assert_eq!(entries.find(&pairs[40].0.segments), Some(40));
            assert_eq!(entries.find(&[Value::Int(0), Value::Int(50)]), None);
            assert_eq!(Vec::from_iter(entries.into_pairs()), pairs);
        }
    }
}
