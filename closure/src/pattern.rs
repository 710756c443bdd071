//! Patterns: names with some segments left open, and an index that finds those that overlap.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Binding, Family, Name, Value};

/// The names of one family that have the given segments; `None` matches any one segment.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pattern {
    pub family: Family,
    pub segments: Binding,
}

impl Pattern {
    /// The one name that matches, if no segment is open.
    pub fn as_name(&self) -> Option<Name> {
        Some(Name { family: self.family, segments: self.segments.iter().cloned().collect::<Option<_>>()? })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.family == other.family
            && self.segments.len() == other.segments.len()
            && self.segments.iter().zip(&other.segments).all(|(a, b)| a.is_none() || b.is_none() || a == b)
    }
}

impl From<&Name> for Pattern {
    fn from(name: &Name) -> Self {
        Self { family: name.family, segments: name.segments.iter().cloned().map(Some).collect() }
    }
}

/// A trie over segments. Searches visit entries in an order that depends only on the order of insertion.
#[derive(Clone, Debug)]
pub struct PatternIndex<T> {
    roots: FxHashMap<(Family, usize), usize>,
    branches: FxHashMap<(usize, Value), usize>,
    forks: Vec<Fork<T>>,
}

#[derive(Clone, Debug)]
struct Fork<T> {
    literals: Vec<usize>,
    open: Option<usize>,
    entries: Vec<T>,
}

impl<T> Default for PatternIndex<T> {
    fn default() -> Self {
        Self { roots: FxHashMap::default(), branches: FxHashMap::default(), forks: Vec::new() }
    }
}

impl<T> PatternIndex<T> {
    /// The entries filed under exactly this pattern.
    pub fn entries_mut(&mut self, pattern: &Pattern) -> &mut Vec<T> {
        let next = self.forks.len();
        let mut at = *self.roots.entry((pattern.family, pattern.segments.len())).or_insert(next);
        self.grow_to(at);
        for segment in &pattern.segments {
            let next = self.forks.len();
            let child = match segment {
                Some(value) => *self.branches.entry((at, value.clone())).or_insert(next),
                None => *self.forks[at].open.get_or_insert(next),
            };
            if child == next && segment.is_some() {
                self.forks[at].literals.push(child);
            }
            self.grow_to(child);
            at = child;
        }
        &mut self.forks[at].entries
    }

    pub fn insert(&mut self, pattern: &Pattern, entry: T) {
        self.entries_mut(pattern).push(entry);
    }

    /// Visits the entries whose pattern matches `name`.
    pub fn matching<'a>(&'a self, name: &Name, mut visit: impl FnMut(&'a T)) {
        if let Some(&root) = self.roots.get(&(name.family, name.segments.len())) {
            self.descend(root, name.segments.iter().map(Some), &mut visit);
        }
    }

    /// Visits the entries whose pattern shares a name with `pattern`.
    pub fn overlapping<'a>(&'a self, pattern: &Pattern, mut visit: impl FnMut(&'a T)) {
        if let Some(&root) = self.roots.get(&(pattern.family, pattern.segments.len())) {
            self.descend(root, pattern.segments.iter().map(Option::as_ref), &mut visit);
        }
    }

    fn grow_to(&mut self, fork: usize) {
        if fork == self.forks.len() {
            self.forks.push(Fork { literals: Vec::new(), open: None, entries: Vec::new() });
        }
    }

    fn descend<'a, 'v>(
        &'a self,
        at: usize,
        mut segments: impl Iterator<Item = Option<&'v Value>> + Clone,
        visit: &mut impl FnMut(&'a T),
    ) {
        let fork = &self.forks[at];
        match segments.next() {
            None => return fork.entries.iter().for_each(visit),
            Some(_) if fork.literals.is_empty() => {}
            Some(Some(value)) => {
                if let Some(&child) = self.branches.get(&(at, value.clone())) {
                    self.descend(child, segments.clone(), visit);
                }
            }
            Some(None) => {
                fork.literals.iter().for_each(|&child| self.descend(child, segments.clone(), visit))
            }
        }
        if let Some(child) = fork.open {
            self.descend(child, segments, visit);
        }
    }
}
