//! What the evaluator knows of names, and what that means for one input under one binding.

use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{Family, Name, NameError, Pattern, Segment, Template, Value};

use crate::code::{Content, Input};

#[derive(Default)]
pub struct Facts {
    /// `None` for a skipped block.
    pub blocks: BTreeMap<Name, Option<Content>>,
    /// Whatever matches and is not made counts as skipped.
    pub skipped: BTreeMap<Pattern, Certainty>,
    /// What a `find` has found, and the gathers of a publisher.
    pub gathers: BTreeMap<Family, Input>,
    /// Open names that were unlinked before the level began.
    pub unlinked: BTreeSet<Name>,
    /// What a closure that failed or is stuck could have led to: single names, and patterns with an open segment.
    missing_names: BTreeSet<Pattern>,
    missing_patterns: BTreeSet<Pattern>,
}

/// Whether the language's contract demands something or only allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    Allowed,
    Demanded,
}

pub enum Presence {
    There(Input),
    Skipped(Certainty),
    Absent,
    /// An index is negative.
    RuledOut,
    /// An index cannot be evaluated, or the block is unlinked.
    Fault,
}

impl Facts {
    /// Made and skipped blocks, in name order.
    pub fn matching(&self, pattern: Pattern) -> impl Iterator<Item = (&Name, &Option<Content>)> {
        let prefix = pattern.segments.iter().map_while(Clone::clone).collect();
        let first = Name { family: pattern.family, segments: prefix };
        self.blocks
            .range(first.clone()..)
            .take_while(move |(name, _)| {
                name.family == first.family && name.segments.starts_with(&first.segments)
            })
            .filter(move |(name, _)| pattern.overlaps(&(*name).into()))
    }

    /// The made and skipped blocks that an input stands for, under a whole binding.
    pub fn under(&self, input: &Template, binding: &[Option<Value>]) -> Vec<(&Name, &Option<Content>)> {
        let (Ok(pattern), Ok(ranges)) = (input.pattern(binding), ranges(input, binding)) else {
            return Vec::new();
        };
        let within = |name: &Name| {
            ranges.iter().all(|(at, range)| name.segments[*at].as_int().is_some_and(|n| range.contains(&n)))
        };
        self.matching(pattern).filter(|(name, _)| within(name)).collect()
    }

    pub fn presence(&self, input: &Template, binding: &[Option<Value>]) -> Presence {
        if let Some(gather) = self.gathers.get(&input.family) {
            return Presence::There(gather.clone());
        }
        let parts = match parts(input, binding) {
            Ok(parts) => parts,
            Err(NameError::Negative(_)) => return Presence::RuledOut,
            Err(NameError::Eval(_)) => return Presence::Fault,
        };
        if !self.unlinked.is_empty()
            && parts.iter().flat_map(Pattern::as_name).any(|name| self.unlinked.contains(&name))
        {
            return Presence::Fault;
        }
        let (mut entries, mut skipped, mut absent) = (Vec::new(), None, false);
        for part in parts {
            let before = entries.len();
            let found = self.matching(part.clone());
            entries.extend(found.filter_map(|(name, content)| Some((name.clone(), content.clone()?))));
            if input.has_star() {
                absent = absent || self.lacks(&part);
            } else if entries.len() == before {
                skipped = skipped.max(self.skips(&part));
                absent = true;
            }
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        match (skipped, absent) {
            (Some(certainty), _) => Presence::Skipped(certainty),
            (None, true) => Presence::Absent,
            (None, false) if input.is_many() => Presence::There(Input::Many(entries.into())),
            (None, false) => Presence::There(Input::One(entries.remove(0).1)),
        }
    }

    /// Whether every name of the pattern that is not made is skipped.
    pub fn skips(&self, pattern: &Pattern) -> Option<Certainty> {
        if let Some(content) = pattern.as_name().and_then(|name| self.blocks.get(&name)) {
            return content.is_none().then_some(Certainty::Demanded);
        }
        if self.lacks(pattern) {
            return None;
        }
        let covering = self.skipped.iter().filter(|(skipped, _)| skipped.overlaps(pattern));
        let certainty = |(skipped, &certainty): (&Pattern, &Certainty)| {
            let whole =
                skipped.segments.iter().zip(&pattern.segments).all(|(a, b)| a.is_none() || b.is_some());
            if whole { certainty } else { Certainty::Allowed }
        };
        covering.map(certainty).max()
    }

    /// Tells whether that is news.
    pub fn miss(&mut self, all: impl IntoIterator<Item = Pattern>) -> bool {
        all.into_iter().fold(false, |news, names| {
            let set =
                if names.as_name().is_some() { &mut self.missing_names } else { &mut self.missing_patterns };
            set.insert(names) | news
        })
    }

    /// What is missing, but for names that were made or skipped after all.
    pub fn still_missing(&self) -> impl Iterator<Item = &Pattern> {
        self.missing_names.iter().filter(|names| self.is_unknown(names)).chain(&self.missing_patterns)
    }

    pub fn lacks(&self, pattern: &Pattern) -> bool {
        let prefix = pattern.segments.iter().take_while(|segment| segment.is_some()).cloned().collect();
        let first = Pattern { family: pattern.family, segments: prefix };
        let near =
            |names: &&Pattern| names.family == first.family && names.segments.starts_with(&first.segments);
        let names =
            self.missing_names.range(&first..).take_while(near).filter(|names| self.is_unknown(names));
        names.chain(&self.missing_patterns).any(|missing| missing.overlaps(pattern))
    }

    /// False for a single name that is made or skipped.
    pub fn is_unknown(&self, names: &Pattern) -> bool {
        names.as_name().is_none_or(|name| !self.blocks.contains_key(&name))
    }
}

/// An input with each value of its ranges filled in, in name order.
pub fn parts(input: &Template, binding: &[Option<Value>]) -> Result<Vec<Pattern>, NameError> {
    let mut parts = vec![input.pattern(binding)?];
    for (at, range) in ranges(input, binding)? {
        let fill = |part: &Pattern, n| {
            let mut part = part.clone();
            part.segments[at] = Some(Value::Int(n));
            part
        };
        parts = parts.iter().flat_map(|part| range.clone().map(move |n| fill(part, n))).collect();
    }
    Ok(parts)
}

/// The position and the values of each range in an input.
fn ranges(
    input: &Template,
    binding: &[Option<Value>],
) -> Result<Vec<(usize, std::ops::Range<i64>)>, NameError> {
    let mut ranges = Vec::new();
    for (at, segment) in input.segments.iter().enumerate() {
        if let Segment::Range(start, end) = segment {
            let range = start.eval_int(binding)?..end.eval_int(binding)?;
            if range.start < 0 && !range.is_empty() {
                return Err(NameError::Negative(range.start));
            }
            ranges.push((at, range));
        }
    }
    Ok(ranges)
}
