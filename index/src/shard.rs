//! One site's part of a job's index: the closures that wait here, and the shared blocks that they look up.
//!
//! A binding is decided at most once. Each block delivered to a binding leaves the shard exactly once: among
//! the inputs of a [`Decision::Fire`], or in [`Matches::unread`].

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use indexmap::IndexMap;
use ride_closure::{Binder, Binding, Cursor, EvalError, Name, PatternIndex, Rule, RuleId, Values};
use roaring::RoaringTreemap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::{SmallVec, smallvec};

use crate::entry::{Entry, Slot, Standing};
use crate::query::{Reader, project};
use crate::solve::Span;
use crate::table::{Join, Table};
use crate::{Cause, Entries, Hole, Input, Port, Query, Wiring};

#[derive(Debug)]
pub struct Shard<B> {
    pub(crate) rules: FxHashMap<RuleId, Box<Waiting<B>>>,
}

/// What a change to a shard gave rise to.
#[derive(Debug)]
pub struct Matches<B> {
    pub decided: Vec<(RuleId, Binding, Decision<B>)>,
    /// Delivered blocks that their closure will never read.
    pub unread: Vec<B>,
}

#[derive(Debug)]
pub enum Decision<B> {
    Fire {
        alternative: usize,
        inputs: SmallVec<[Input<B>; 2]>,
    },
    Skip,
    /// A `for` or the name of an input cannot be evaluated.
    Fault(EvalError),
}

/// One rule's state.
#[derive(Debug)]
pub(crate) struct Waiting<B> {
    pub entries: IndexMap<Binding, Entry<B>, FxBuildHasher>,
    undecided: u64,
    pub tables: BTreeMap<usize, Table<B>>,
    join: Join,
    /// The `*` inputs that nothing can add to any more, each with the holes that it must not overlook.
    pub seals: BTreeMap<usize, PatternIndex<Hole>>,
    /// The ordinals of the decided bindings, in a rule that is no standing query.
    pub decided: RoaringTreemap,
    /// For each shared input and [`Reader::use_key`], the values of the `for` variables that it was used with.
    pub uses: FxHashMap<(usize, Values), BTreeSet<Values>>,
}

/// A rule's state together with all that working on it takes.
pub(crate) struct Matcher<'a, B> {
    id: RuleId,
    rule: &'a Rule,
    query: &'a Query,
    pub state: &'a mut Waiting<B>,
    out: &'a mut Matches<B>,
}

impl<B> Default for Shard<B> {
    fn default() -> Self {
        Self { rules: FxHashMap::default() }
    }
}

impl<B> Default for Matches<B> {
    fn default() -> Self {
        Self { decided: Vec::new(), unread: Vec::new() }
    }
}

impl<B: Clone> Shard<B> {
    /// Hands a block, or `None` for a skipped one, to a binding. Only a gather needs the name.
    pub fn deliver(
        &mut self,
        wiring: &Wiring,
        port: Port,
        binding: Binding,
        name: Option<Name>,
        block: Option<B>,
        out: &mut Matches<B>,
    ) {
        self.matcher(wiring, port.rule, out).deliver(port.input, binding, name, block);
    }

    /// Puts a block, or `None` for a skipped one, in the table of a shared input.
    pub fn share(&mut self, wiring: &Wiring, port: Port, name: Name, block: Option<B>, out: &mut Matches<B>) {
        self.matcher(wiring, port.rule, out).share(port.input, name, block);
    }

    /// Takes one of [`Query::seeds`].
    pub fn seed(&mut self, wiring: &Wiring, rule: RuleId, binding: Binding, out: &mut Matches<B>) {
        let mut matcher = self.matcher(wiring, rule, out);
        if let Some(at) = matcher.enter(binding) {
            matcher.state.entries[at].expected = matcher.state.entries[at].expected.saturating_sub(1);
            matcher.review(at);
        }
    }

    /// Declares that every block for a `*` has arrived. Gathers that a hole falls in never fire.
    pub fn seal(&mut self, wiring: &Wiring, port: Port, holes: &[Hole], out: &mut Matches<B>) {
        let mut matcher = self.matcher(wiring, port.rule, out);
        let index = matcher.state.seals.entry(port.input).or_default();
        holes.iter().for_each(|hole| index.insert(&hole.pattern, hole.clone()));
        // Backwards, since the last entry takes the place of one that is removed.
        for at in (0..matcher.state.entries.len()).rev() {
            matcher.fill(at, port.input);
            matcher.review(at);
        }
    }

    /// Forgets a rule that is complete.
    pub fn close(&mut self, wiring: &Wiring, rule: RuleId, out: &mut Matches<B>) {
        for entry in self.rules.remove(&rule).into_iter().flat_map(|state| state.entries.into_values()) {
            out.give_back(&wiring.queries[rule], &entry.slots);
        }
    }

    /// How many of a rule's bindings have some of their inputs here.
    pub fn waiting(&self, rule: RuleId) -> u64 {
        self.rules.get(&rule).map_or(0, |state| state.undecided)
    }

    /// The join bindings that were decided here or wait here, if the rule is no standing query.
    pub fn known(&self, wiring: &Wiring, rule: RuleId) -> Option<RoaringTreemap> {
        let query = &wiring.queries[rule];
        let mut known = self.decided(rule).filter(|_| !query.is_standing())?.clone();
        known.extend(
            self.waiting_bindings(rule).map(|binding| query.ordinal(&wiring.plan.rules[rule], binding)),
        );
        Some(known)
    }

    pub fn waiting_bindings(&self, rule: RuleId) -> impl Iterator<Item = &Binding> {
        let entries = self.rules.get(&rule).into_iter().flat_map(|state| &state.entries);
        entries.filter(|(_, entry)| !entry.is_decided()).map(|(binding, _)| binding)
    }

    pub fn is_sealed(&self, port: Port) -> bool {
        self.rules.get(&port.rule).is_some_and(|state| state.seals.contains_key(&port.input))
    }

    /// The join bindings that were decided here, for [`Query::progress`].
    pub fn decided(&self, rule: RuleId) -> Option<&RoaringTreemap> {
        self.rules.get(&rule).map(|state| &state.decided)
    }

    pub(crate) fn matcher<'a>(
        &'a mut self,
        wiring: &'a Wiring,
        id: RuleId,
        out: &'a mut Matches<B>,
    ) -> Matcher<'a, B> {
        let state = self.rules.entry(id).or_insert_with(|| {
            Box::new(Waiting {
                entries: IndexMap::default(),
                undecided: 0,
                tables: BTreeMap::new(),
                join: Join::default(),
                seals: BTreeMap::new(),
                decided: RoaringTreemap::new(),
                uses: FxHashMap::default(),
            })
        });
        Matcher { id, rule: &wiring.plan.rules[id], query: &wiring.queries[id], state, out }
    }
}

impl<B: Clone> Matches<B> {
    fn give_back(&mut self, query: &Query, slots: &[Slot<B>]) {
        let direct = slots.iter().zip(&query.readers).filter(|(_, reader)| reader.direct);
        self.unread.extend(direct.flat_map(|(slot, _)| slot.blocks()).cloned());
    }
}

impl<B: Clone> Matcher<'_, B> {
    fn deliver(&mut self, input: usize, binding: Binding, name: Option<Name>, block: Option<B>) {
        let reader = &self.query.readers[input];
        if self.query.readers.len() == 1 && !reader.many && self.fault_in_binders(&binding).is_none() {
            let fire = |block| Decision::Fire { alternative: 0, inputs: smallvec![Input::One(block)] };
            return self.announce(binding, block.map_or(Decision::Skip, fire));
        }
        let known = self.state.entries.len();
        let Some(at) = self.enter(binding) else { return self.out.unread.extend(block) };
        let entry = &mut self.state.entries[at];
        entry.expected = entry.expected.saturating_sub((!reader.star).into());
        // A review passes over all inputs, which may be very many. While more must come, a block decides nothing.
        let must_wait = at < known
            && block.is_some()
            && self.query.readers.len() == self.query.width
            && entry.expected > u64::from(self.query.is_seeded());
        match (entry.slots.get_mut(input), name, block) {
            (Some(slot @ Slot::Missing), _, Some(block)) if !reader.many => {
                *slot = Slot::There(Input::One(block))
            }
            (Some(Slot::Gathering(gathering)), Some(name), Some(block)) => {
                gathering.0.push(name, block);
                gathering.1 -= 1;
                if gathering.1 == 0 {
                    entry.slots[input] = Slot::gathered(mem::take(&mut gathering.0));
                } else {
                    return;
                }
            }
            (Some(Slot::Gathering(gathering)), _, None) if reader.star => gathering.1 -= 1,
            (Some(slot @ (Slot::Missing | Slot::Gathering(_))), _, None) => {
                self.out.unread.extend(mem::replace(slot, Slot::Skipped).blocks().cloned());
            }
            (_, _, block) => self.out.unread.extend(block),
        }
        if !must_wait {
            self.review(at);
        }
    }

    fn share(&mut self, input: usize, name: Name, block: Option<B>) {
        let reader = &self.query.readers[input];
        let Some(partial) = reader.solver.partial(self.rule, &reader.template, |n| name.segments.get(n))
        else {
            return;
        };
        let table = self.state.tables.entry(input).or_default();
        let woken = table.waiting.remove(&name);
        table.insert(reader, name, block);
        for binding in woken.into_iter().flatten() {
            if let Some(at) = self.state.entries.get_index_of(&binding) {
                self.fill(at, input);
                self.review(at);
            }
        }
        for found in self.state.join.add(self.query, input, &partial) {
            for binding in self.query.join_bindings(found).walk(self.rule) {
                if let Some(at) = self.enter(binding.unwrap_or_else(|(binding, _)| binding)) {
                    self.review(at);
                }
            }
        }
    }

    pub fn restore_shared(&mut self, input: usize, name: Name, block: Option<B>) {
        let reader = &self.query.readers[input];
        if let Some(partial) = reader.solver.partial(self.rule, &reader.template, |n| name.segments.get(n)) {
            self.state.tables.entry(input).or_default().insert(reader, name, block);
            self.state.join.remember(self.query, input, &partial);
        }
    }

    pub fn restore_entry(&mut self, binding: Binding, entry: Entry<B>) {
        self.state.undecided += u64::from(!entry.is_decided());
        let (at, _) = self.state.entries.insert_full(binding, entry);
        let query = self.query;
        (0..query.readers.len())
            .filter(|&input| !query.is_direct(input))
            .for_each(|input| self.fill(at, input));
    }

    /// The position of the binding's entry, which is made if need be; `None` if `where` drops the binding.
    fn enter(&mut self, binding: Binding) -> Option<usize> {
        if let Some(at) = self.state.entries.get_index_of(&binding) {
            return Some(at);
        }
        if self.rule.keeps(&binding) == Ok(false) {
            self.note_uses(&binding, false);
            return None;
        }
        let mut entry = Entry { slots: SmallVec::new(), expected: self.query.is_seeded().into() };
        let mut fault = self.fault_in_binders(&binding);
        for reader in &self.query.readers {
            let (count, void) = self.count(reader, &binding).unwrap_or_else(|error| {
                fault = Some(error);
                (0, false)
            });
            if reader.direct && !reader.star {
                entry.expected = entry.expected.saturating_add(count);
            }
            entry.slots.push(match (reader.direct && reader.many, count) {
                _ if void => Slot::Void,
                (false, _) => Slot::Missing,
                (true, 0) => Slot::gathered(Entries::default()),
                (true, _) => Slot::Gathering(Box::new((Entries::default(), count))),
            });
        }
        if let Some(fault) = fault {
            // It cannot be known what else will come for it, so it stays until the rule is complete.
            entry = Entry { slots: SmallVec::new(), expected: u64::MAX };
            self.announce(binding.clone(), Decision::Fault(fault));
        } else {
            self.state.undecided += 1;
        }
        let (at, _) = self.state.entries.insert_full(binding, entry);
        (0..self.query.readers.len()).for_each(|input| self.fill(at, input));
        Some(at)
    }

    /// How many blocks an input stands for (a `*` for more than can ever come), and whether an index is negative.
    fn count(&self, reader: &Reader, binding: &Binding) -> Result<(u64, bool), EvalError> {
        if !reader.many && !self.query.is_standing() {
            return Ok((1, false));
        }
        let span = Span::new(&reader.template, binding)?;
        Ok((if reader.star { u64::MAX } else { span.len() }, span.has_negative_index()))
    }

    /// Only a `for` whose bounds read a standing variable can be at fault, since the compiler checks the rest.
    fn fault_in_binders(&self, binding: &Binding) -> Option<EvalError> {
        let is_sound = |&binder: &usize| matches!(self.rule.binders[binder], Binder::Rows { .. });
        if !self.query.is_standing() || self.query.join_binders.iter().all(is_sound) {
            return None;
        }
        let cursor = Cursor::new(binding.clone(), self.query.join_binders.iter().copied());
        cursor.walk(self.rule).next()?.err().map(|(_, error)| error)
    }

    /// Brings one slot up to date with the tables and the seals.
    fn fill(&mut self, at: usize, input: usize) {
        let reader = &self.query.readers[input];
        if reader.direct && !reader.star {
            return;
        }
        let Some((binding, entry)) = self.state.entries.get_index_mut(at) else { return };
        let holes = self.state.seals.get(&input);
        let Some(slot) = entry.slots.get_mut(input).filter(|_| holes.is_some() || !reader.star) else {
            return;
        };
        *slot = match slot {
            Slot::Missing => self.state.tables.entry(input).or_default().look_up(reader, binding, u64::MAX),
            Slot::Awaiting(first) => {
                self.state.tables.entry(input).or_default().look_up(reader, binding, *first)
            }
            Slot::Gathering(gathering) if gathering.0.is_empty() && gathering.1 < u64::MAX => {
                Slot::AllSkipped
            }
            Slot::Gathering(gathering) => Slot::gathered(mem::take(&mut gathering.0)),
            _ => return,
        };
        let Some(holes) = holes else { return };
        let Ok(pattern) = reader.template.pattern(binding) else {
            return *slot = Slot::Missing;
        };
        let mut short = false;
        holes.overlapping(&pattern, |hole| {
            // Holes are estimates: a name may have been made after all, through another alternative.
            let there = |name: Name| {
                slot.entries()
                    .is_some_and(|all| all.find(&name.segments).is_some_and(|at| all.name(at) == name))
            };
            short |= hole.cause == Cause::Clash || !hole.pattern.as_name().is_some_and(there);
        });
        if short {
            let barred = mem::replace(slot, Slot::Barred);
            self.out.unread.extend(barred.blocks().filter(|_| reader.direct).cloned());
        }
    }

    /// Decides the entry if it can, and removes it once nothing more will come for it.
    fn review(&mut self, at: usize) {
        let query = self.query;
        let entry = &mut self.state.entries[at];
        let decision = match if entry.is_decided() { Standing::Waits } else { entry.standing(query) } {
            Standing::Waits => None,
            Standing::Skipped => Some(Decision::Skip),
            Standing::Complete { alternative } => {
                let take = |slot: &mut Slot<B>| match mem::replace(slot, Slot::Missing) {
                    Slot::There(input) => Some(input),
                    Slot::AllSkipped => Some(Input::Many(Arc::default())),
                    _ => None,
                };
                let inputs =
                    entry.slots[alternative * query.width..][..query.width].iter_mut().filter_map(take);
                Some(Decision::Fire { alternative, inputs: inputs.collect() })
            }
        };
        if decision.is_some() {
            self.out.give_back(query, &mem::take(&mut entry.slots));
            self.state.undecided -= 1;
        }
        let sealed =
            |(input, reader): (usize, &Reader)| !reader.star || self.state.seals.contains_key(&input);
        let spent = entry.is_decided()
            && entry.expected == 0
            && !query.remembers
            && query.readers.iter().enumerate().all(sealed);
        let binding = if spent {
            self.state.entries.swap_remove_index(at).map(|(binding, _)| binding)
        } else {
            decision
                .as_ref()
                .and_then(|_| self.state.entries.get_index(at))
                .map(|(binding, _)| binding.clone())
        };
        if let Some((binding, decision)) = binding.zip(decision) {
            self.announce(binding, decision);
        }
    }

    fn announce(&mut self, binding: Binding, decision: Decision<B>) {
        if !self.query.is_standing() {
            self.state.decided.insert(self.query.ordinal(self.rule, &binding));
        }
        self.note_uses(&binding, matches!(decision, Decision::Fire { .. }));
        self.out.decided.push((self.id, binding, decision));
    }

    /// A binding that does not fire is taken to use whole groups, since listing its ranges could cost far more
    /// than the job does.
    fn note_uses(&mut self, binding: &Binding, fires: bool) {
        if !self.query.loses_nothing {
            return;
        }
        for (input, reader) in self.query.readers.iter().enumerate().filter(|(_, reader)| reader.is_tracked())
        {
            let mut note = |key| {
                self.state.uses.entry((input, key)).or_default().insert(project(binding, &self.query.ranged))
            };
            if reader.has_moving_range() && fires {
                Span::new(&reader.template, binding)
                    .iter()
                    .flat_map(Span::names)
                    .for_each(|name| _ = note(name.segments));
            } else if let Ok(group) = reader.template.fixed(binding) {
                note(group);
            }
        }
    }
}
