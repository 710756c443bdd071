//! Loops. A round begins only when the one before has ended, and keeps nothing of that but the carried values.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use ride_closure::{Code, Name, Role, RuleId};
use ride_index::{Cause, Hole, Level, Source};
use ride_overlay::NodeId;

use super::Turn;
use super::state::{Exit, Frame, Loop, Phase, Value};
use crate::job::announce::Notice;
use crate::job::lease::{Item, stir};
use crate::job::tie::ScopeId;
use crate::{Block, system};

/// A host serves a loop for this part of the closures between two checkpoints, and then passes it on.
const STAY_DIVISOR: u64 = 32;

impl Turn<'_, '_> {
    /// Gives a loop a first value, or a block from outside. It may come at any time, even after the last round.
    pub(super) fn enter_loop(&mut self, id: RuleId, name: Name, mut item: Item) {
        let wiring = self.scope.unit.wiring.clone();
        // A round that did not read the first value may have made the next.
        let Some(state) = self
            .scope
            .state
            .loops
            .get(&id)
            .filter(|state| !state.values.contains_key(&name) && !state.has_lost(&name))
        else {
            return self.job.give_back(self.env, item.lease);
        };
        let (is_carried, is_constant) = (wiring.carries(id, &name), wiring.is_read_throughout(id, &name));
        match state.phase {
            Phase::Left(exit) if is_carried => return self.carry_out(id, exit, name, item),
            Phase::Left(_) => return self.job.give_back(self.env, item.lease),
            phase => self.offer(Some(id), &name, &mut item, Source::Start, self.rules_in(id, phase)),
        }
        if self.scope.state.loops.get_mut(&id).is_some_and(|state| state.deferred.remove(&name)) {
            self.offer(Some(id), &name, &mut item, Source::Made, self.rules_in(id, Phase::Body));
        }
        if let Some(state) = self.scope.state.loops.get_mut(&id) {
            state.constant.extend(is_constant.then(|| name.clone()));
            state.values.insert(name, Value { item, is_carried, is_constant });
        }
    }

    pub(super) fn made_in_round(
        &mut self,
        id: RuleId,
        name: Name,
        mut item: Item,
        source: Source,
        place: RuleId,
    ) {
        if place == id + 1 {
            return self.take_condition(id, name, item);
        }
        let is_carried = self.scope.unit.wiring.carries(id, &name);
        let Some(state) = self.scope.state.loops.get_mut(&id) else { return };
        let is_skipped = item.lease.is_none();
        if is_carried && is_skipped && source == Source::Made {
            let may_come = state.closing.is_none() && !state.has_lost(&name);
            match state.values.get_mut(&name) {
                Some(value) => item = value.item.split(),
                None if may_come => return state.deferred.extend([name]),
                None => {}
            }
        }
        self.offer(Some(id), &name, &mut item, source, self.rules_in(id, Phase::Body));
        let Some(state) = self.scope.state.loops.get_mut(&id) else { return };
        let dropped = match state.next.get(&name) {
            _ if is_skipped => Some(item),
            Some((later, _)) if *later > place => Some(item),
            _ if is_carried => state.next.insert(name, (place, item)).map(|(_, earlier)| earlier),
            _ => return self.leave_in(id, name, item),
        };
        self.job.give_back(self.env, dropped.and_then(|item| item.lease));
    }

    /// Lets the skips stand whose first values will never come.
    pub(super) fn skip_deferred(&mut self, id: RuleId) {
        let deferred = self.scope.state.loops.get_mut(&id).map(|state| mem::take(&mut state.deferred));
        for name in deferred.into_iter().flatten() {
            self.offer(Some(id), &name, &mut Item::default(), Source::Made, self.rules_in(id, Phase::Body));
        }
    }

    /// Keeps the value of a name that lasts one round, if it is wanted beyond that.
    fn leave_in(&mut self, id: RuleId, name: Name, item: Item) {
        let is_wanted =
            item.marks.keep || (!item.marks.labels.is_empty() && !self.job.lexicon.finds.is_empty());
        let dropped = match self.scope.state.loops.get_mut(&id).filter(|_| is_wanted) {
            Some(state) => state.residue.insert(name, item),
            None => Some(item),
        };
        self.job.give_back(self.env, dropped.and_then(|item| item.lease));
    }

    fn take_condition(&mut self, id: RuleId, name: Name, mut item: Item) {
        let phase = match item.block().map(holds) {
            None => Phase::Leaving(Exit::Skipped),
            Some(Ok(false)) => Phase::Leaving(Exit::Done),
            Some(Ok(true)) => Phase::Body,
            Some(Err(text)) => {
                let (plan, level) =
                    (self.scope.unit.wiring.plan.clone(), self.frame(Some(id)).map(|f| f.level));
                let cause = format!(
                    "the condition {} reads {text}, not an integer, `true` or `false`",
                    plan.show(&name)
                );
                self.refuse(id + 1, plan.rules[id + 1].in_round(level.unwrap_or_default().round), cause);
                Phase::Leaving(Exit::Broken)
            }
        };
        self.begin_phase(id, phase);
        self.offer(Some(id), &name, &mut item, Source::Made, self.rules_in(id, phase));
        self.leave_in(id, name, item);
    }

    fn rules_in(&self, id: RuleId, phase: Phase) -> Range<RuleId> {
        match (phase, &self.scope.unit.wiring.plan.rules[id].code) {
            (Phase::Condition, _) => id + 1..id + 2,
            (Phase::Body, Code::Loop { end }) => id + 2..*end,
            _ => 0..0,
        }
    }

    /// Opens the rules of the condition or of the body, and offers them what the round began with.
    fn begin_phase(&mut self, id: RuleId, phase: Phase) {
        let (wiring, among) = (self.scope.unit.wiring.clone(), self.rules_in(id, phase));
        let round = self.frame(Some(id)).map_or(0, |frame| frame.level.round);
        let Some(state) = self.scope.state.loops.get_mut(&id) else { return };
        state.phase = phase;
        if among.is_empty() {
            return;
        }
        let (mut values, constant) = (mem::take(&mut state.values), mem::take(&mut state.constant));
        self.open_rules(Some(id), among.clone());

        let mut spelt = BTreeSet::new();
        let varying = wiring.rules_of(Some(id)).iter().filter(|rule| among.contains(rule));
        for &rule in varying.filter(|&&rule| wiring.queries[rule].varies) {
            let is_spelt = |name: &Name| values.get(name).is_some_and(|value| !value.is_constant);
            // Past that, going through the values is cheaper.
            let mut steps = 4 * values.len() + 64;
            let take = |name| {
                spelt.extend(Some(name).filter(is_spelt));
                steps -= 1;
                steps > 0
            };
            match wiring.queries[rule].names_read(&wiring.plan.rules[rule], round, |_| true, take) {
                Ok(true) => {}
                Ok(false) => spelt.extend(values.keys().filter(|name| is_spelt(name)).cloned()),
                Err((binding, error)) => {
                    self.refuse(rule, binding, format!("its `for` cannot be evaluated: {error}"))
                }
            }
        }
        for name in constant.iter().chain(&spelt) {
            if let Some(value) = values.get_mut(name) {
                self.offer(Some(id), name, &mut value.item, Source::Start, among.clone());
            }
        }
        if let Some(state) = self.scope.state.loops.get_mut(&id) {
            (state.values, state.constant) = (values, constant);
        }
    }

    /// Takes a loop as far as it can go without more news.
    pub(super) fn advance_loop(&mut self, id: RuleId) {
        while let Some(state) = self.scope.state.loops.get(&id) {
            match state.phase {
                Phase::Left(_) => return,
                Phase::Before(round) => {
                    let mut frame = Frame::new(
                        Level { within: Some(id), round },
                        stir(state.lineage ^ stir(round as u64)),
                    );
                    (frame.is_closing, frame.holes) =
                        (state.closing.is_some(), state.closing.clone().unwrap_or_default());
                    for pattern in state.lost.iter().cloned() {
                        frame.holes.add(Hole { pattern, cause: Cause::Broken });
                    }
                    self.leaves_for = self.next_host(id, state, round);
                    if self.leaves_for.is_some() {
                        return self.scope.state.served = 0;
                    }
                    self.scope.state.frames.insert(Some(id), frame);
                    self.begin_phase(id, Phase::Condition);
                }
                _ => match self.advance_frame(Some(id)) {
                    true => self.end_round(id),
                    false => return,
                },
            }
        }
    }

    /// No node is to be on the path of every round, and one without slots of none.
    fn next_host(&self, id: RuleId, state: &Loop, round: i64) -> Option<NodeId> {
        let stay = (self.env.core.config.tuning.checkpoint_closures / STAY_DIVISOR)
            .max((state.values.len() + state.residue.len()) as u64 + 2);
        let has_slots = self.env.core.config.me.slots > 0;
        if self.scope.id != ScopeId::Loop(id) || (self.scope.state.served < stay && has_slots) {
            return None;
        }
        let others =
            self.job.roster.members().iter().filter(|member| member.slots > 0 && member.id != self.env.me);
        others.map(|member| member.id).min_by_key(|node| stir(node.0 ^ round as u64))
    }

    fn end_round(&mut self, id: RuleId) {
        let Some((frame, phase)) =
            self.close_frame(Some(id)).zip(self.scope.state.loops.get(&id).map(|s| s.phase))
        else {
            return;
        };
        let exit = match phase {
            Phase::Leaving(exit) => exit,
            Phase::Body => return self.carry_on(id, frame),
            _ if frame.lost.iter().any(|(rule, _)| *rule == id + 1) => Exit::Broken,
            // Judging has found the condition skipped.
            _ => Exit::Skipped,
        };
        self.leave_loop(id, exit);
    }

    fn carry_on(&mut self, id: RuleId, frame: Frame) {
        let wiring = self.scope.unit.wiring.clone();
        let Some(state) = self.scope.state.loops.get_mut(&id) else { return };
        state.phase = Phase::Before(frame.level.round + 1);
        state.deferred.clear();
        for (place, names) in frame.lost {
            let lost = match names.as_name() {
                Some(name) => Vec::from_iter(wiring.carries(id, &name).then_some(name)),
                None => {
                    let carried =
                        state.values.iter().filter(|(_, value)| value.is_carried).map(|(name, _)| name);
                    carried.filter(|name| names.overlaps(&(*name).into())).cloned().collect()
                }
            };
            for name in lost {
                // Holes are estimates, and a statement below may have made the name after all.
                if state.next.get(&name).is_none_or(|(maker, _)| *maker < place) {
                    let (old, new) =
                        (state.values.remove(&name).map(|value| value.item), state.next.remove(&name));
                    for item in old.into_iter().chain(new.map(|(_, item)| item)) {
                        self.job.give_back(self.env, item.lease);
                    }
                    state.lost.insert((&name).into());
                }
            }
        }
        if !state.lost.is_empty() {
            state.lost.retain(|names| names.as_name().is_none_or(|name| !state.next.contains_key(&name)));
            state.constant.retain(|name| state.values.contains_key(name));
        }
        for (name, (_, mut item)) in mem::take(&mut state.next) {
            match state.values.get_mut(&name) {
                Some(value) => {
                    item.marks.keep |= value.item.marks.keep;
                    self.job.give_back(self.env, mem::replace(&mut value.item, item).lease);
                }
                None => {
                    state.constant.push(name.clone());
                    state.values.insert(name, Value { item, is_carried: true, is_constant: true });
                }
            }
        }
    }

    fn leave_loop(&mut self, id: RuleId, exit: Exit) {
        let wiring = self.scope.unit.wiring.clone();
        let (plan, within) = (&wiring.plan, wiring.plan.rules[id].within);
        let Some(state) = self.scope.state.loops.get_mut(&id) else { return };
        (state.phase, state.constant) = (Phase::Left(exit), Vec::new());
        let (next, residue, lost) =
            (mem::take(&mut state.next), mem::take(&mut state.residue), state.lost.clone());
        let take =
            |(name, value): (&Name, &mut Value)| (name.clone(), value.is_carried, mem::take(&mut value.item));
        let values = Vec::from_iter(state.values.iter_mut().map(take));
        state.values.retain(|_, value| value.is_carried);
        next.into_values().for_each(|(_, item)| self.job.give_back(self.env, item.lease));
        for (name, is_carried, item) in values {
            match is_carried {
                true => self.carry_out(id, exit, name, item),
                false => self.job.give_back(self.env, item.lease),
            }
        }
        residue.into_iter().for_each(|(name, item)| self.leave_above(id, name, item));
        if exit == Exit::Broken {
            let results = self.rules_in(id, Phase::Body).flat_map(|rule| &plan.rules[rule].results);
            for pattern in results.filter_map(|result| result.template.pattern(&[]).ok()) {
                let mut is_carried = false;
                wiring.makers(&pattern, |maker, _| is_carried |= maker < id);
                if is_carried {
                    self.lose(within, id, Hole { pattern, cause: Cause::Broken });
                }
            }
        }
        lost.into_iter().for_each(|pattern| self.lose(within, id, Hole { pattern, cause: Cause::Broken }));
        if self.scope.id == ScopeId::Loop(id) {
            self.job.tally.promise(id, -1);
        }
    }

    /// Gives a carried name's last value to the level around its loop.
    fn carry_out(&mut self, id: RuleId, exit: Exit, name: Name, mut item: Item) {
        let lease = item.lease.take_if(|_| exit != Exit::Done);
        self.job.give_back(self.env, lease);
        if exit != Exit::Broken {
            self.made(self.scope.unit.wiring.plan.rules[id].within, name, item, Source::Loop(id), id);
        }
    }

    fn leave_above(&mut self, id: RuleId, name: Name, item: Item) {
        let (wiring, mut is_shadowed) = (self.scope.unit.wiring.clone(), false);
        let plan = wiring.plan.clone();
        // The job knows a name once: as a statement outside makes it, or else as the last loop does.
        let end = id + plan.rules_within(id).len();
        wiring.makers(&(&name).into(), |maker, _| {
            is_shadowed |= plan.rules[maker].within.is_none() || maker >= end
        });
        if is_shadowed && plan.rules[id].within.is_none() {
            return self.job.give_back(self.env, item.lease);
        }
        let maker = self.scope.unit.is_published().then(|| plan.show_closure(item.marks.maker, &[]));
        let notice =
            Notice { row: self.row(id), source: Source::Made, marks: &item.marks, place: maker.as_deref() };
        match (plan.rules[id].within, &maker) {
            (Some(outer), _) => self.leave_in(outer, name, item),
            (None, Some(_)) if *plan.role(name.family) != Role::Open => {
                self.job.give_back(self.env, item.lease)
            }
            (None, _) => {
                let name = if maker.is_some() { self.job.lexicon.name(&plan, name) } else { name };
                if let Some(lease) = item.lease {
                    self.job.leave_behind(self.env, name, lease, &notice);
                }
            }
        }
    }
}

/// What a condition's block says, or else how to show it.
fn holds(block: &Block) -> Result<bool, String> {
    let Block::Inline { bytes, .. } = block else { return Err(format!("{} bytes", block.size())) };
    match bytes.trim_ascii() {
        b"true" => Ok(true),
        b"false" => Ok(false),
        text => system::read_integer(text)
            .map(|number| number != 0)
            .map_err(|_| format!("{:?}", String::from_utf8_lossy(&text[..text.len().min(40)]))),
    }
}
