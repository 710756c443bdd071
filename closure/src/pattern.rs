//! Patterns: names with some segments left open, and an index that finds those that overlap.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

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

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.forks.iter().flat_map(|fork| &fork.entries)
    }

    /// Visits the entries whose pattern matches `name`.
    pub fn matching<'a>(&'a self, name: &Name, mut visit: impl FnMut(&'a T)) {
        self.search(name.family, name.segments.iter().map(Some), |entry| {
            visit(entry);
            false
        });
    }

    /// Visits the entries whose pattern shares a name with `pattern`.
    pub fn overlapping<'a>(&'a self, pattern: &Pattern, mut visit: impl FnMut(&'a T)) {
        self.search(pattern.family, pattern.segments.iter().map(Option::as_ref), |entry| {
            visit(entry);
            false
        });
    }

    /// Like [`Self::overlapping`], but it asks `go_on` before each fork and entry, and stops when that says no.
    pub(crate) fn overlapping_while<'a>(
        &'a self,
        pattern: &Pattern,
        mut go_on: impl FnMut() -> bool,
        mut visit: impl FnMut(&'a T),
    ) {
        let root = self.roots.get(&(pattern.family, pattern.segments.len()));
        let mut pending: SmallVec<[_; 8]> = root.map(|&root| (root, 0)).into_iter().collect();
        while let Some((at, depth)) = pending.pop() {
            let fork = &self.forks[at];
            let literals = match pattern.segments.get(depth) {
                None => {
                    fork.entries.iter().take_while(|_| go_on()).for_each(&mut visit);
                    &[][..]
                }
                Some(Some(value)) => {
                    self.branches.get(&(at, value.clone())).map_or(&[][..], std::slice::from_ref)
                }
                Some(None) => &fork.literals,
            };
            let children = fork.open.iter().chain(literals.iter().rev()).take_while(|_| go_on());
            pending.extend(children.map(|&child| (child, depth + 1)));
        }
    }

    pub fn any_overlaps(&self, pattern: &Pattern) -> bool {
        self.search(pattern.family, pattern.segments.iter().map(Option::as_ref), |_| true)
    }

    fn grow_to(&mut self, fork: usize) {
        if fork == self.forks.len() {
            self.forks.push(Fork { literals: Vec::new(), open: None, entries: Vec::new() });
        }
    }

    /// Stops at the first overlapping entry that is `wanted`, and tells whether there was one.
    fn search<'a, 'v>(
        &'a self,
        family: Family,
        segments: impl ExactSizeIterator<Item = Option<&'v Value>> + Clone,
        mut wanted: impl FnMut(&'a T) -> bool,
    ) -> bool {
        self.roots
            .get(&(family, segments.len()))
            .is_some_and(|&root| self.descend(root, segments, &mut wanted))
    }

    fn descend<'a, 'v>(
        &'a self,
        at: usize,
        mut segments: impl Iterator<Item = Option<&'v Value>> + Clone,
        wanted: &mut impl FnMut(&'a T) -> bool,
    ) -> bool {
        let fork = &self.forks[at];
        let literals = match segments.next() {
            None => return fork.entries.iter().any(wanted),
            Some(Some(value)) if !fork.literals.is_empty() => {
                self.branches.get(&(at, value.clone())).map_or(&[][..], std::slice::from_ref)
            }
            Some(_) => &fork.literals,
        };
        literals.iter().chain(&fork.open).any(|&child| self.descend(child, segments.clone(), wanted))
    }
}
