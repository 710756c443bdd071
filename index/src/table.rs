//! The shared blocks of one rule at one home, and the join that finds bindings among them.

use indexmap::IndexMap;
use ride_closure::{Binding, Name, Value, Values};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::Query;
use crate::entry::Slot;
use crate::input::Input;
use crate::query::{Reader, project};
use crate::solve::{Span, matches};

/// The blocks at one shared input. `None` stands for a skipped one.
#[derive(Debug)]
pub(crate) struct Table<B> {
    pub blocks: IndexMap<Name, Option<B>, FxBuildHasher>,
    /// The join bindings that wait for each name.
    pub waiting: FxHashMap<Name, Vec<Binding>>,
    /// For a `*`: positions in `blocks`, by the segments that are not gathered.
    groups: FxHashMap<Values, Vec<usize>>,
    /// Gathers that are the same for every binding with these other segments, so that they exist once.
    gathered: FxHashMap<Values, Slot<B>>,
}

/// The distinct values that each shared input has told of the standing variables.
#[derive(Debug, Default)]
pub(crate) struct Join {
    told: FxHashSet<(usize, Values)>,
    /// By position in [`Query::indexes`] and the values looked up by.
    indexes: FxHashMap<(usize, Values), Vec<Values>>,
}

impl<B> Default for Table<B> {
    fn default() -> Self {
        Self {
            blocks: <_>::default(),
            waiting: <_>::default(),
            groups: <_>::default(),
            gathered: <_>::default(),
        }
    }
}

impl<B: Clone> Table<B> {
    pub fn insert(&mut self, reader: &Reader, name: Name, block: Option<B>) {
        if reader.star {
            self.groups.entry(reader.group_of(&name.segments)).or_default().push(self.blocks.len());
        }
        self.blocks.insert(name, block);
    }

    /// What the binding reads here. If something is missing, the binding is noted as waiting for it. A `*`
    /// gives what there is, so it must be sealed. Of a range, only the `first` names may still be missing.
    pub fn look_up(&mut self, reader: &Reader, binding: &Binding, first: u64) -> Slot<B> {
        let Ok(group) = reader.template.name(binding) else { return Slot::Missing };
        if !reader.many {
            return match self.blocks.get(&group) {
                Some(block) => block.clone().map_or(Slot::Skipped, |block| Slot::There(Input::One(block))),
                None => self.wait(group, binding, Slot::Missing),
            };
        }
        if let Some(slot) = self.gathered.get(&group.segments) {
            return slot.clone();
        }
        let (mut entries, mut skipped) = (Vec::new(), false);
        if reader.star {
            let members = self.groups.get(&group.segments).into_iter().flatten();
            for (name, block) in members.filter_map(|&member| self.blocks.get_index(member)) {
                if matches(&reader.template, binding, name) {
                    entries.extend(block.clone().map(|block| (name.clone(), block)));
                    skipped |= block.is_none();
                }
            }
        } else {
            let Ok(span) = Span::new(&reader.template, binding) else { return Slot::Missing };
            // Blocks tend to come in order, so whoever waits for the last is seldom woken twice.
            for number in (0..span.len().min(first)).rev() {
                let name = span.name(number);
                match self.blocks.get(&name) {
                    Some(Some(_)) => {}
                    Some(None) => return Slot::Skipped,
                    None => return self.wait(name, binding, Slot::Awaiting(number + 1)),
                }
            }
            entries.extend(
                span.names().filter_map(|name| self.blocks.get(&name)?.clone().map(|block| (name, block))),
            );
        }
        let slot = if entries.is_empty() && skipped {
            Slot::AllSkipped
        } else {
            Slot::gathered(entries.into_iter().collect())
        };
        if !reader.has_moving_range() {
            self.gathered.insert(group.segments, slot.clone());
        }
        slot
    }

    fn wait(&mut self, name: Name, binding: &Binding, slot: Slot<B>) -> Slot<B> {
        self.waiting.entry(name).or_default().push(binding.clone());
        slot
    }
}

impl Join {
    /// Takes what a name at `input` tells, and gives each binding of the standing variables that this completes.
    pub fn add(&mut self, query: &Query, input: usize, partial: &[Option<Value>]) -> Vec<Binding> {
        if !self.remember(query, input, partial) {
            return Vec::new();
        }
        let reader = &query.readers[input];
        let start =
            partial.iter().enumerate().map(|(v, value)| value.clone().filter(|_| reader.tells.contains(&v)));
        let start: Binding = start.collect();
        reader.probes.iter().flat_map(|probes| self.probe(query, probes, start.clone())).collect()
    }

    /// Returns whether it is new, and of use to a join.
    pub fn remember(&mut self, query: &Query, input: usize, partial: &[Option<Value>]) -> bool {
        let reader = &query.readers[input];
        let told = project(partial, &reader.tells);
        if reader.probes.is_empty() || !self.told.insert((input, told.clone())) {
            return false;
        }
        for (index, (_, by)) in query.indexes.iter().enumerate().filter(|(_, index)| index.0 == input) {
            self.indexes.entry((index, project(partial, by))).or_default().push(told.clone());
        }
        true
    }

    fn probe(&self, query: &Query, probes: &[usize], start: Binding) -> Vec<Binding> {
        probes.iter().fold(vec![start], |bindings, &index| {
            let (other, by) = &query.indexes[index];
            let mut joined = Vec::new();
            for binding in bindings {
                for row in self.indexes.get(&(index, project(&binding, by))).into_iter().flatten() {
                    let mut binding = binding.clone();
                    for (&variable, value) in query.readers[*other].tells.iter().zip(row) {
                        binding[variable] = Some(value.clone());
                    }
                    joined.push(binding);
                }
            }
            joined
        })
    }
}
