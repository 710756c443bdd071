//! Loops, one round at a time. No rule in a loop is a standing query or has a `*`, so each input is looked up by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_closure::{Binding, Name, PatternIndex, Plan, Role, Rule, RuleId};

use super::bindings::expand;
use super::facts::{Certainty, parts};
use super::job::{Given, Group, Job, Place, Scope, Ticket};
use super::level::Key;
use super::names::{carried, carries, inside, results, stem};
use super::{Fate, TooLarge};
use crate::code::{Content, Input, Written};
use crate::identity::Statement;

#[derive(Clone)]
pub enum Slot {
    Made(Content),
    Skipped,
    /// Its closure failed, is stuck, or reads a name that is lost.
    Lost,
    Absent,
}

/// The level that a loop stands in.
pub struct Setting<'a> {
    pub scope: Scope,
    pub plan: &'a Plan,
    /// The plan whose params and code files its publications see.
    pub params: &'a Arc<Plan>,
    pub statements: &'a [Statement],
    /// Whether nothing more will come from outside the loop.
    pub is_closing: bool,
}

/// What a loop's own statement reads.
type Outside<'a> = &'a dyn Fn(&Name) -> Slot;

/// A result of a closure that succeeded.
pub struct Awaited {
    pub key: Key,
    pub given: Given,
}

pub struct Loop {
    pub id: RuleId,
    state: State,
    number: i64,
    /// The carried names that a round has made or lost.
    values: BTreeMap<Name, Slot>,
    round: Round,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The round has no closure yet.
    Due,
    Condition,
    Body,
    Ended,
    /// Its condition was.
    Skipped,
    Lost,
}

#[derive(Default)]
struct Round {
    waiting: Vec<Key>,
    /// The names that its own statements make, each with its rule.
    names: BTreeMap<Name, (RuleId, Slot)>,
    awaited: Vec<Awaited>,
    inner: BTreeMap<RuleId, Loop>,
    claims: PatternIndex<Ticket>,
}

impl Slot {
    /// As a level's facts have it.
    pub fn known(self) -> Option<Option<Content>> {
        match self {
            Self::Made(content) => Some(Some(content)),
            Self::Skipped => Some(None),
            Self::Lost | Self::Absent => None,
        }
    }
}

impl From<&Option<Content>> for Slot {
    fn from(known: &Option<Content>) -> Self {
        known.clone().map_or(Self::Skipped, Self::Made)
    }
}

impl Awaited {
    /// Whether the result has come, or never will.
    pub fn poll(&mut self, job: &mut Job) -> Option<bool> {
        if let Err(promise) = &self.given.written {
            let Some(written) = job.handed.remove(promise)? else { return Some(false) };
            self.given.written = Ok(written);
        }
        Some(true)
    }
}

impl Round {
    fn is_over(&self) -> bool {
        self.waiting.is_empty() && !self.inner.values().any(Loop::is_running)
    }
}

impl Loop {
    pub fn new(id: RuleId) -> Self {
        Self { id, state: State::Due, number: 0, values: BTreeMap::new(), round: Round::default() }
    }

    pub fn is_running(&self) -> bool {
        !matches!(self.state, State::Ended | State::Skipped | State::Lost)
    }

    pub fn is_skipped(&self) -> bool {
        self.state == State::Skipped
    }

    pub fn awaits(&self) -> bool {
        !self.round.awaited.is_empty() || self.round.inner.values().any(Self::awaits)
    }

    pub fn changed(&self) -> impl Iterator<Item = &Name> {
        self.values.keys()
    }

    /// What a statement below the loop reads, given what the loop itself would.
    pub fn after(&self, plan: &Plan, name: &Name, before: impl FnOnce() -> Slot) -> Slot {
        match self.state {
            _ if !carries(plan, self.id, name) => before(),
            State::Ended => self.values.get(name).cloned().unwrap_or_else(before),
            State::Skipped if matches!(self.values.get(name), Some(Slot::Lost)) => Slot::Lost,
            State::Skipped => Slot::Skipped,
            State::Lost => Slot::Lost,
            State::Due | State::Condition | State::Body => Slot::Absent,
        }
    }

    pub fn advance(&mut self, setting: &Setting, outside: Outside, job: &mut Job) -> Result<(), TooLarge> {
        let plan = setting.plan;
        while self.is_running() {
            while self.step(setting, outside, job)? {}
            let is_stalled = self.round.waiting.is_empty() && !self.round.is_over();
            if self.awaits() || is_stalled || !setting.is_closing && !self.round.is_over() {
                break;
            }
            if !self.round.is_over() {
                // Its closures wait for each other.
                std::mem::take(&mut self.round.waiting).iter().for_each(|key| self.lose(key, setting, job));
                continue;
            }
            self.state = match self.state {
                State::Due => {
                    self.open(self.id + 1, setting, job)?;
                    State::Condition
                }
                State::Condition => match self.round.names.values().next() {
                    Some((_, Slot::Made(content))) if content.as_truth() == Some(true) => {
                        let body = inside(plan, self.id).skip(1);
                        for id in
                            body.filter(|&id| plan.rules[id].within == Some(self.id)).collect::<Vec<_>>()
                        {
                            self.open(id, setting, job)?;
                        }
                        State::Body
                    }
                    Some((_, Slot::Made(content))) if content.as_truth() == Some(false) => State::Ended,
                    Some((_, Slot::Skipped)) => State::Skipped,
                    Some((_, Slot::Made(_))) => {
                        job.faulted = true;
                        State::Lost
                    }
                    _ => State::Lost,
                },
                _ => {
                    self.end_round(plan);
                    State::Due
                }
            };
        }
        Ok(())
    }

    /// The value that is last in the body's text goes to the next round.
    fn end_round(&mut self, plan: &Plan) {
        let Round { names, inner, .. } = std::mem::take(&mut self.round);
        let mut set = Vec::from_iter(names.into_iter().map(|(name, (id, slot))| (id, name, slot)));
        set.retain(|(.., slot)| !matches!(slot, Slot::Skipped));
        for (id, run) in inner {
            match run.state {
                State::Ended => set.extend(run.values.into_iter().map(|(name, slot)| (id, name, slot))),
                State::Skipped => {
                    let lost = run.values.into_iter().filter(|(_, slot)| matches!(slot, Slot::Lost));
                    set.extend(lost.map(|(name, slot)| (id, name, slot)))
                }
                State::Lost => set.extend(carried(plan, id).into_iter().map(|name| (id, name, Slot::Lost))),
                _ => {}
            }
        }
        set.retain(|(_, name, _)| carries(plan, self.id, name));
        set.sort_by_key(|(id, ..)| *id);
        self.values.extend(set.into_iter().map(|(_, name, slot)| (name, slot)));
        self.number += 1;
    }

    fn open(&mut self, id: RuleId, setting: &Setting, job: &mut Job) -> Result<(), TooLarge> {
        let rule = &setting.plan.rules[id];
        if !inside(setting.plan, id).is_empty() {
            self.round.inner.insert(id, Self::new(id));
            return Ok(());
        }
        for binding in expand(rule, rule.in_round(self.number), job.limit + 1) {
            job.count()?;
            match binding {
                Ok(binding) if rule.keeps(&binding) == Ok(false) => {}
                Ok(binding) => {
                    let names = results(rule, &binding).unwrap_or_default();
                    self.round.names.extend(names.iter().map(|names| (stem(names), (id, Slot::Absent))));
                    self.round.waiting.push((id, binding));
                }
                Err(binding) => _ = job.refuse(&setting.statements[id], &binding),
            }
        }
        Ok(())
    }

    /// Offers each thing in the round its turn, and tells whether one came to its end.
    fn step(&mut self, setting: &Setting, outside: Outside, job: &mut Job) -> Result<bool, TooLarge> {
        let mut moved = false;
        for key in std::mem::take(&mut self.round.waiting) {
            match self.decide(&key, setting, outside, job) {
                Some(()) => moved = true,
                None => self.round.waiting.push(key),
            }
        }
        for mut awaited in std::mem::take(&mut self.round.awaited) {
            let Some(has_come) = awaited.poll(job) else {
                self.round.awaited.push(awaited);
                continue;
            };
            moved = true;
            let Awaited { key: (id, binding), given } = awaited;
            let (name, slot) = match given.written {
                Ok(Written::One(content)) => (stem(&given.names), Slot::Made(content)),
                _ => (stem(&given.names), if has_come { Slot::Skipped } else { Slot::Lost }),
            };
            if let Slot::Made(content) = &slot
                && setting.scope == 0
                && *setting.plan.role(name.family) != Role::Hidden
            {
                job.file((&setting.statements[id], &binding), &name, content, &given.labels);
            }
            self.round.names.insert(name, (id, slot));
        }
        for id in Vec::from_iter(self.round.inner.keys().copied()) {
            let Some(mut inner) = self.round.inner.remove(&id) else { continue };
            if inner.is_running() {
                inner.advance(setting, &|name| self.read(setting.plan, id, name, outside), job)?;
                moved |= !inner.is_running();
            }
            self.round.inner.insert(id, inner);
        }
        Ok(moved)
    }

    fn decide(&mut self, key: &Key, setting: &Setting, outside: Outside, job: &mut Job) -> Option<()> {
        let (id, binding, statement) = (key.0, &key.1, &setting.statements[key.0]);
        let looked_up = groups(statement.rule(), binding, |name| self.read(setting.plan, id, name, outside));
        let place = Place { scope: setting.scope, setting: setting.params, claims: &mut self.round.claims };
        let (fate, given) = match looked_up {
            Groups::Complete(groups) => job.attempt(statement, binding, groups, place)?,
            Groups::Lacking => return None,
            Groups::Lost => (Fate::Waiting, Vec::new()),
            Groups::Faulty => (job.refuse(statement, binding), Vec::new()),
            Groups::Skipped => {
                job.skip(statement, binding, place);
                let names = results(statement.rule(), binding).unwrap_or_default();
                (Fate::Skipped, Given::nothing(names))
            }
        };
        if !fate.gives_results() && fate != Fate::Skipped {
            self.lose(key, setting, job);
        }
        self.round.awaited.extend(given.into_iter().map(|given| Awaited { key: key.clone(), given }));
        Some(())
    }

    /// A closure comes to nothing. If that is for a failure, the job has failed whatever is stuck.
    fn lose(&mut self, (id, binding): &Key, setting: &Setting, job: &mut Job) {
        let rule = setting.statements[*id].rule();
        job.stuck = job.stuck.max((!rule.hidden).then_some(Certainty::Demanded));
        let names = results(rule, binding).unwrap_or_default();
        self.round.names.extend(names.iter().map(|names| (stem(names), (*id, Slot::Lost))));
    }

    /// What the statement or inner loop `at` reads.
    fn read(&self, plan: &Plan, at: RuleId, name: &Name, outside: Outside) -> Slot {
        let is_carrier = |&id: &RuleId| plan.rules[id].within == Some(self.id) && carries(plan, id, name);
        let above = (self.id + 1..at).rev().find(is_carrier);
        let (is_carried, made) = (carries(plan, self.id, name), self.round.names.get(name));
        if let Some((maker, slot)) = made {
            // An inner loop begins with what the statements above it have made of the names that it carries.
            let leads_in = || {
                (above.unwrap_or(self.id)..at).contains(maker)
                    && (at..inside(plan, self.id).end).any(|id| is_carrier(&id))
                    && !matches!(slot, Slot::Skipped)
            };
            if if is_carried { leads_in() } else { above.is_none() } {
                return slot.clone();
            }
        }
        match above.and_then(|id| self.round.inner.get(&id)) {
            Some(inner) => inner.after(plan, name, || self.read(plan, inner.id, name, outside)),
            None => self.values.get(name).cloned().unwrap_or_else(|| outside(name)),
        }
    }
}

enum Groups {
    Complete(Vec<Group>),
    Skipped,
    Lost,
    Lacking,
    Faulty,
}

fn groups(rule: &Rule, binding: &Binding, read: impl Fn(&Name) -> Slot) -> Groups {
    let whole = |alternative, inputs| Group { alternative, inputs, must_fire: true };
    let mut complete = Vec::from_iter(rule.alternatives.is_empty().then(|| whole(0, Vec::new())));
    let (mut all_skipped, mut all_over) = (true, true);
    for (alternative, group) in rule.alternatives.iter().enumerate() {
        let (mut inputs, mut skipped, mut lost, mut absent) = (Vec::new(), false, false, false);
        for input in group {
            let Ok(parts) = parts(input, binding) else { return Groups::Faulty };
            let mut entries = Vec::new();
            for name in parts.iter().map(stem) {
                match read(&name) {
                    Slot::Made(content) => entries.push((name, content)),
                    Slot::Skipped => skipped = true,
                    Slot::Lost => lost = true,
                    Slot::Absent => absent = true,
                }
            }
            inputs.extend(match input.is_many() {
                true => Some(Input::Many(entries.into())),
                false => entries.pop().map(|(_, content)| Input::One(content)),
            });
        }
        inputs.truncate(rule.input_locals.len());
        complete.extend((!skipped && !lost && !absent).then(|| whole(alternative, inputs)));
        (all_skipped, all_over) = (all_skipped && skipped, all_over && (skipped || !absent));
    }
    match complete.is_empty() {
        false => Groups::Complete(complete),
        true if all_skipped => Groups::Skipped,
        true if all_over => Groups::Lost,
        true => Groups::Lacking,
    }
}
