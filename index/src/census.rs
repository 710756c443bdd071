//! What is left of a rule in the shards, in a form that can be summed over sites.

use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{Binding, Name, Pattern, Rule, RuleId, Values};
use roaring::RoaringTreemap;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::entry::{Entry, Slot};
use crate::query::Reader;
use crate::shard::Waiting;
use crate::solve::Span;
use crate::{Input, Level, Query, Route, Shard, Wiring};

/// How many of a range's missing names a [`Wait`] lists.
const EXAMPLES_MAX: usize = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Census {
    pub(crate) waits: Vec<Wait>,
    pub(crate) decided: RoaringTreemap,
    /// By shared input and [`Reader::use_key`].
    pub(crate) shared: BTreeMap<(usize, Values), Shared>,
    /// The shared inputs without variables that have a block, each with whether one is skipped.
    pub(crate) constants: BTreeMap<usize, bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Shared {
    /// Whether any block of the group came, skipped or not.
    pub there: bool,
    /// Those that are not skipped, if the input has variables.
    pub names: BTreeSet<Name>,
    /// The values of the `for` variables in the complete bindings that read it.
    pub uses: BTreeSet<Values>,
}

/// A binding, perhaps a partial one, that lacks inputs. Inputs count through all alternatives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub binding: Binding,
    /// One block of each input that has any.
    pub has: Vec<(usize, Name)>,
    /// What is missing, in the alternatives that could still be completed. A negative index gives none.
    pub lacks: Vec<(usize, Pattern)>,
    /// The alternatives that have no skipped input.
    pub open: Vec<usize>,
}

impl Census {
    /// Whether it could be a census of this rule.
    pub fn fits(&self, rule: &Rule) -> bool {
        let inputs = rule.inputs().count();
        let sound = |wait: &Wait| {
            let mut positions =
                wait.has.iter().map(|has| has.0).chain(wait.lacks.iter().map(|lacks| lacks.0));
            wait.binding.len() == rule.variables.len() && positions.all(|input| input < inputs)
        };
        self.waits.iter().all(sound) && self.shared.keys().all(|(input, _)| *input < inputs)
    }

    pub fn merge(&mut self, other: Self) {
        self.waits.extend(other.waits);
        self.decided |= other.decided;
        other
            .constants
            .into_iter()
            .for_each(|(input, skipped)| *self.constants.entry(input).or_default() |= skipped);
        for (group, theirs) in other.shared {
            let ours = self.shared.entry(group).or_default();
            ours.there |= theirs.there;
            ours.names.extend(theirs.names);
            ours.uses.extend(theirs.uses);
        }
    }
}

impl Wait {
    /// The wait of a binding that no shard knows: none of its direct inputs has come.
    pub fn unseen(query: &Query, binding: Binding) -> Self {
        let direct = query.readers.iter().enumerate().filter(|(_, reader)| reader.direct);
        let lacks = direct.flat_map(|(input, reader)| missing(input, reader, &binding, |_| false)).collect();
        Self { has: Vec::new(), lacks, open: (0..query.alternatives().count()).collect(), binding }
    }
}

impl<B> Shard<B> {
    pub fn census(&self, wiring: &Wiring, rule: RuleId) -> Census {
        let (Some(state), query) = (self.rules.get(&rule), &wiring.queries[rule]) else {
            return Census::default();
        };
        let mut shared: BTreeMap<_, Shared> = BTreeMap::new();
        for (&input, table) in state.tables.iter().filter(|_| query.tracks_uses()) {
            let reader = &query.readers[input];
            for (name, block) in &table.blocks {
                let group = shared.entry((input, reader.use_key(name))).or_default();
                group.there = true;
                if block.is_some() && reader.is_tracked() {
                    group.names.insert(name.clone());
                }
            }
        }
        for (group, uses) in &state.uses {
            shared.entry(group.clone()).or_default().uses.clone_from(uses);
        }
        let constants = state
            .tables
            .iter()
            .filter(|(input, t)| !query.readers[**input].has_variables && !t.blocks.is_empty());
        let constants =
            constants.map(|(&input, table)| (input, table.blocks.values().any(Option::is_none))).collect();
        Census {
            waits: self.waits(wiring, rule, |_| true).collect(),
            decided: state.decided.clone(),
            shared,
            constants,
        }
    }

    /// The waiting bindings of a rule that `wanted` accepts.
    pub fn waits<'a>(
        &'a self,
        wiring: &'a Wiring,
        rule: RuleId,
        wanted: impl Fn(&Binding) -> bool + 'a,
    ) -> impl Iterator<Item = Wait> + 'a {
        let entries =
            self.rules.get(&rule).into_iter().flat_map(|s| s.entries.iter().map(move |entry| (s, entry)));
        let waiting = entries.filter(move |(_, (binding, entry))| !entry.is_decided() && wanted(binding));
        waiting.map(move |(state, (binding, entry))| describe(&wiring.queries[rule], state, binding, entry))
    }

    /// What one binding has here, and what it lacks.
    pub fn wait(&self, wiring: &Wiring, rule: RuleId, binding: Binding) -> Wait {
        let entry = self.rules.get(&rule).and_then(|state| Some((state, state.entries.get(&binding)?)));
        match entry.filter(|(_, entry)| !entry.is_decided()) {
            Some((state, entry)) => describe(&wiring.queries[rule], state, &binding, entry),
            None => Wait::unseen(&wiring.queries[rule], binding),
        }
    }

    /// Visits each block of that name which waits here at a level, with its reader's rule, and with the binding if it
    /// was handed to one.
    pub fn held<'a>(
        &'a self,
        wiring: &Wiring,
        level: Level,
        name: &Name,
        mut visit: impl FnMut(RuleId, Option<Binding>, &'a B),
    ) {
        wiring.route(level, name, None, 0..usize::MAX, |port, route| {
            let Some(state) = self.rules.get(&port.rule) else { return };
            let (binding, block) = match route {
                Route::Closure { binding, .. } => {
                    let block =
                        match state.entries.get(&binding).and_then(|entry| entry.slots.get(port.input)) {
                            Some(Slot::There(Input::One(block))) => Some(block),
                            slot => slot
                                .and_then(Slot::entries)
                                .and_then(|all| all.iter().find(|e| e.0 == *name))
                                .map(|e| e.1),
                        };
                    (Some(binding), block)
                }
                _ => (None, state.tables.get(&port.input).and_then(|table| table.blocks.get(name)?.as_ref())),
            };
            if let Some(block) = block {
                visit(port.rule, binding, block);
            }
        });
    }
}

fn describe<B>(query: &Query, state: &Waiting<B>, binding: &Binding, entry: &Entry<B>) -> Wait {
    let mut wait = Wait { binding: binding.clone(), has: Vec::new(), lacks: Vec::new(), open: Vec::new() };
    for (alternative, inputs) in query.alternatives().enumerate() {
        if entry.is_ruled_out(query, alternative) {
            continue;
        }
        wait.open.push(alternative);
        for input in inputs {
            let (reader, slot) = (&query.readers[input], &entry.slots[input]);
            let example = match slot {
                Slot::There(Input::One(_)) => reader.template.name(binding).ok(),
                _ => slot.entries().and_then(|entries| Some(entries.iter().next()?.0)),
            };
            wait.has.extend(example.map(|name| (input, name)));
            if !entry.is_filled(query, input) {
                let entries = slot.entries().filter(|_| !reader.star).into_iter();
                let here: FxHashSet<_> =
                    entries.flat_map(|entries| entries.iter().map(|(name, _)| name)).collect();
                let table = state.tables.get(&input);
                let there =
                    |name: &Name| here.contains(name) || table.is_some_and(|t| t.blocks.contains_key(name));
                wait.lacks.extend(missing(input, reader, binding, there));
            }
        }
    }
    wait
}

/// The first and the last few names of an input that are not there.
fn missing(
    input: usize,
    reader: &Reader,
    binding: &Binding,
    there: impl Fn(&Name) -> bool,
) -> Vec<(usize, Pattern)> {
    let Ok(pattern) = reader.template.pattern(binding) else { return Vec::new() };
    match Span::new(&reader.template, binding) {
        Ok(span) if !reader.star => {
            let mut absent = span.names().filter(|name| !there(name));
            let mut names: Vec<_> = absent.by_ref().take(EXAMPLES_MAX - 1).collect();
            names.extend(absent.next_back());
            names.iter().map(|name| (input, name.into())).collect()
        }
        _ => vec![(input, pattern)],
    }
}
