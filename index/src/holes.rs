//! Holes: names that will never be made, and why.
//!
//! A skip of one name travels as an announcement. What cannot travel so becomes a hole: a failure, a stuck
//! closure, a skipped scatter, the rest of a recurrence. Holes are patterns, and may cover more names than are
//! really missing, but never fewer.

use ride_closure::{Family, Output, Pattern, PatternIndex, RuleId, Segment, Value};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Wiring;

/// Past this many holes of one family, length and cause, a single hole covers them all.
pub const HOLES_PER_SHAPE_MAX: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hole {
    pub pattern: Pattern,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    Skipped,
    /// A closure that it depends on failed or is stuck.
    Broken,
    /// Two closures claimed it, so even a block of that name is not to be gathered.
    Clash,
}

#[derive(Clone, Debug, Default)]
pub struct Holes {
    index: PatternIndex<Hole>,
    counts: FxHashMap<(Family, usize, Cause), usize>,
}

impl Hole {
    /// Makes it cover all the names of its family and length.
    pub fn widen(&mut self) {
        let spelling = usize::from(self.pattern.family == Family::OTHER);
        self.pattern.segments.iter_mut().skip(spelling).for_each(|segment| *segment = None);
    }

    /// The holes that the closures which agree with a binding leave in these results.
    pub fn of(results: &[Output], binding: &[Option<Value>], cause: Cause) -> Vec<Self> {
        // A closure whose name is at fault has none, so nothing narrower is known to be missing.
        let pattern =
            |result: &Output| result.template.pattern(binding).or_else(|_| result.template.pattern(&[])).ok();
        results.iter().filter_map(pattern).map(|pattern| Self { pattern, cause }).collect()
    }
}

impl Serialize for Holes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Vec::from_iter(self.index.iter()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Holes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut holes = Self::default();
        Vec::deserialize(deserializer)?.into_iter().for_each(|hole| _ = holes.add(hole));
        Ok(holes)
    }
}

impl Holes {
    /// Returns whether it was new.
    pub fn add(&mut self, mut hole: Hole) -> bool {
        let count =
            self.counts.entry((hole.pattern.family, hole.pattern.segments.len(), hole.cause)).or_default();
        if *count >= HOLES_PER_SHAPE_MAX {
            hole.widen();
        }
        let known = self.index.entries_mut(&hole.pattern);
        let new = !known.contains(&hole);
        if new {
            known.push(hole);
            *count += 1;
        }
        new
    }

    pub fn iter(&self) -> impl Iterator<Item = &Hole> {
        self.index.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub fn overlapping(&self, pattern: &Pattern) -> Vec<&Hole> {
        let mut holes = Vec::new();
        self.index.overlapping(pattern, |hole| holes.push(hole));
        holes
    }

    /// Follows holes through the rules of one stratum. The closures of a rule that is neither a standing query
    /// nor recursive can be listed, so [`judge`](crate::judge) follows those one by one instead.
    pub fn spread(&mut self, wiring: &Wiring, stratum: &[RuleId]) {
        let mut again = !self.counts.is_empty();
        while std::mem::take(&mut again) {
            for &id in stratum {
                let rule = &wiring.plan.rules[id];
                if rule.recursive || wiring.queries[id].is_standing() {
                    again |= self.spread_through(wiring, id) && rule.recursive;
                }
            }
        }
    }

    fn spread_through(&mut self, wiring: &Wiring, id: RuleId) -> bool {
        let (rule, query) = (&wiring.plan.rules[id], &wiring.queries[id]);
        let mut found = Vec::new();
        for (input, reader) in query.readers.iter().enumerate() {
            let Ok(pattern) = reader.template.pattern(&[]) else { continue };
            for hole in self.overlapping(&pattern) {
                let binding =
                    reader.solver.partial(rule, &reader.template, |n| hole.pattern.segments.get(n)?.as_ref());
                let left_out = hole.cause == Cause::Skipped && reader.star && !query.binds_alone(input);
                let Some(mut binding) = binding.filter(|b| !left_out && rule.keeps(b) != Ok(false)) else {
                    continue;
                };
                // Computed values would count up for ever around a cycle, in the inputs as in the results.
                for (variable, value) in binding.iter_mut().enumerate() {
                    value.take_if(|_| rule.recursive && !reader.binds(variable));
                }
                for template in rule.results.iter().map(|result| &result.template) {
                    let Ok(mut pattern) = template.pattern(&binding) else { continue };
                    for (value, segment) in pattern.segments.iter_mut().zip(&template.segments) {
                        if rule.recursive && matches!(segment, Segment::One(expr) if expr.0.len() > 1) {
                            *value = None;
                        }
                    }
                    found.push(Hole { pattern, cause: hole.cause.min(Cause::Broken) });
                }
            }
        }
        found.into_iter().fold(false, |grew, hole| self.add(hole) | grew)
    }
}
