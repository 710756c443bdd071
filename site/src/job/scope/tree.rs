//! Trees: a closure `with fanin` whose gather is too wide for one call of its code.
//!
//! The closure hands its result to a scope, whose host opens the *calls*. Each is a closure of the same rule and
//! binding with some of the entries, so it is placed, tried, counted and recalled like any other. Its result is an
//! entry of the call above, under the name of the first entry that it stands for.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_closure::{Binding, Name, Plan, RuleId};
use ride_index::{Cause, Entries, Shard};
use serde::{Deserialize, Serialize};

use super::state::State;
use super::unit::Unit;
use super::{Ended, Scope, Turn};
use crate::job::lease::{Fruit, Lease, stir};
use crate::job::publishing::Heir;
use crate::job::tie::{Recipe, ScopeId, Setting, Tie};
use crate::job::work::{Action, Closure, WHOLE, Work};
use crate::job::{Env, Job};
use crate::memory::Given;
use crate::{Block, Input};

/// Calls are numbered level by level, from the lowest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tree {
    fanin: usize,
    row: RuleId,
    recipe: Option<Arc<Recipe>>,
    binding: Binding,
    alternative: usize,
    /// What follows the gather among the closure's inputs: at most the empty block of a gate.
    gate: Vec<Input>,
    lineage: u64,
    given: Arc<[Given]>,
    /// The first entry of each call of the lowest level.
    firsts: Vec<Name>,
    /// For each call that waits: what has become of the calls below it, by their first entries' places in `firsts`.
    waiting: BTreeMap<usize, BTreeMap<usize, Fruit>>,
}

/// All that a tree starts with.
pub(in crate::job) struct Sapling {
    tree: Tree,
    /// For each call of the lowest level.
    entries: Vec<Entries<Lease>>,
    heir: Heir,
    setting: Option<Arc<Setting>>,
    depth: u32,
}

/// One level of a tree.
#[derive(Clone, Copy)]
struct Tier {
    first: usize,
    calls: usize,
    /// How many calls of the lowest level each of these stands for.
    span: usize,
}

impl Tree {
    pub fn fits(&self, program: &Plan) -> bool {
        self.fanin >= 2 && self.row < program.rules.len() + usize::from(self.recipe.is_some())
    }

    pub fn weight(&self) -> usize {
        self.firsts.len() + self.waiting.values().map(BTreeMap::len).sum::<usize>()
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        let fruits = self.waiting.values_mut().flat_map(BTreeMap::values_mut);
        fruits.filter_map(|fruit| if let Fruit::One(lease) = fruit { Some(&mut lease.block) } else { None })
    }

    fn tier_of(&self, call: usize) -> Option<Tier> {
        let above = |&Tier { first, calls, span }: &Tier| {
            let span = span.saturating_mul(self.fanin);
            (calls > 1).then(|| Tier { first: first + calls, calls: calls.div_ceil(self.fanin), span })
        };
        let lowest = Tier { first: 0, calls: self.firsts.len(), span: 1 };
        std::iter::successors(Some(lowest), above).find(|tier| call < tier.first + tier.calls)
    }

    /// Takes what became of a call that is not the last. Gives the call above with all that came for it, once that is so.
    fn collect(&mut self, call: usize, tier: Tier, fruit: Fruit) -> Option<(usize, Vec<(Name, Fruit)>)> {
        let (place, group) = (call - tier.first, (call - tier.first) / self.fanin);
        let above = tier.first + tier.calls + group;
        let fruits = self.waiting.entry(above).or_default();
        fruits.insert(place * tier.span, fruit);
        if fruits.len() < self.fanin.min(tier.calls - group * self.fanin) {
            return None;
        }
        let fruits = self.waiting.remove(&above)?.into_iter();
        Some((
            above,
            fruits.filter_map(|(first, fruit)| Some((self.firsts.get(first)?.clone(), fruit))).collect(),
        ))
    }
}

impl Job {
    /// Gives a closure whose names are green back, unless it has more entries than one call may see.
    pub(in crate::job) fn unless_too_wide(
        &mut self,
        env: &mut Env<'_>,
        mut closure: Closure,
    ) -> Option<Closure> {
        let Some(fanin) = closure.form(&self.wiring).rule.options.fanin.map(|fanin| fanin as usize) else {
            return Some(closure);
        };
        let (entries, gate) = match closure.action.inputs() {
            [Input::Many(entries), gate @ ..] if entries.len() > fanin => (entries.clone(), gate.to_vec()),
            _ => return Some(closure),
        };
        env.branch("a gather is reduced as a tree");
        let tree = Tree {
            fanin,
            row: closure.rule,
            recipe: closure.recipe().cloned(),
            binding: closure.binding.clone(),
            alternative: closure.action.alternative(),
            gate,
            lineage: self.lineage_below(&closure),
            given: Given::of(closure.form(&self.wiring).rule, closure.action.inputs()).into(),
            firsts: (0..entries.len()).step_by(fanin).map(|at| entries.name(at)).collect(),
            waiting: BTreeMap::new(),
        };
        let (ack, mut awaited) = (self.next_ack(env), 0);
        let mut leases =
            entries.iter().map(|(name, block)| (name, self.lease_held(env, block, ack, &mut awaited)));
        let leased = tree.firsts.iter().map(|_| leases.by_ref().take(fanin).collect()).collect();
        drop(leases);
        drop(entries);
        let marks = self.marks(&closure, &[]);
        let heir = self.heir(&mut closure, 0, marks);
        let (setting, depth) = (closure.setting().cloned(), closure.tie.as_ref().map_or(0, |tie| tie.depth));
        self.hand_to_tree(
            env,
            ack,
            awaited,
            closure,
            Sapling { tree, entries: leased, heir, setting, depth },
        );
        None
    }

    /// Hosts a tree here, and opens its lowest calls.
    pub(in crate::job) fn plant(&mut self, env: &mut Env<'_>, sapling: Sapling) {
        let Sapling { tree, entries, heir, setting, depth } = sapling;
        let state = State { setting, depth, heirs: vec![heir], tree: Some(tree), ..State::default() };
        let (id, unit) = (ScopeId::Tree(self.draw(env) as u64), Unit::own(self.wiring.clone()));
        self.take_turn(env, Box::new(Scope { id, unit, shard: Shard::default(), state }), |turn| {
            entries
                .into_iter()
                .enumerate()
                .for_each(|(call, entries)| turn.open_call(call, entries.into_pairs()))
        });
    }
}

impl Turn<'_, '_> {
    /// A result that a call left unwritten is no entry of the call above. One that is lost, or skipped for a tolerated
    /// failure, takes the tree's result with it, so that never stands for only some of the entries.
    pub(super) fn take_call(&mut self, Ended { rule: mut call, results, marks, .. }: Ended) {
        let mut fruits = results.into_iter().map(|(_, fruit)| fruit);
        let Some(mut fruit) = fruits.find(|fruit| !matches!(fruit, Fruit::Handed)) else { return };
        loop {
            let Some(tree) = &mut self.scope.state.tree else { return };
            let Some(tier) = tree.tier_of(call) else { return };
            if tier.calls == 1 {
                break;
            }
            let Some((above, fruits)) = tree.collect(call, tier, fruit) else { return };
            let (mut entries, mut lost) = (Vec::new(), None);
            for (name, below) in fruits {
                match below {
                    Fruit::One(lease) => entries.push((name, lease)),
                    Fruit::Lost(cause) => lost = lost.max(Some(cause)),
                    _ => {}
                }
            }
            if lost.is_none() && !entries.is_empty() {
                return self.open_call(above, entries.into_iter());
            }
            entries.into_iter().for_each(|(_, lease)| self.job.give_back(self.env, Some(lease)));
            (call, fruit) = (above, lost.map_or(Fruit::Skipped, Fruit::Lost));
        }
        let Some(mut heir) = self.scope.state.heirs.pop() else { return };
        heir.marks.join(&marks);
        heir.is_explained = !matches!(fruit, Fruit::Skipped);
        let fruit = if let Fruit::Lost(Cause::Skipped) = fruit { Fruit::Skipped } else { fruit };
        self.job.inherit(self.env, heir, fruit);
    }

    fn open_call(&mut self, call: usize, entries: impl Iterator<Item = (Name, Lease)>) {
        let State { tree: Some(tree), setting, depth, .. } = &self.scope.state else { return };
        let read = |(name, mut lease): (Name, Lease)| {
            let block = lease.read();
            self.job.give_back(self.env, Some(lease));
            (name, block)
        };
        let gather = Input::Many(Arc::new(entries.map(read).collect()));
        let inputs = std::iter::once(gather).chain(tree.gate.iter().cloned()).collect();
        let tier = tree.tier_of(call);
        // More entries at the end of the gather leave the calls before them their lineages, and so their receipts.
        let place = tier.map_or(0, |tier| stir(tier.span as u64) ^ (call - tier.first) as u64);
        let tie = Tie {
            scope: self.scope.id,
            host: self.env.me,
            rule: call,
            stake: 0,
            lineage: stir(tree.lineage ^ place),
            depth: *depth,
            recipe: tree.recipe.clone(),
            setting: setting.clone(),
            whole: tier.filter(|tier| tier.calls == 1).map(|_| tree.given.clone()),
        };
        let action = Action::Run { alternative: tree.alternative, inputs, weight: WHOLE };
        let closure = Closure::new((tree.row, Some(Box::new(tie))), tree.binding.clone(), action);
        self.job.tally.of(closure.rule).opened += 1;
        self.job.place(self.env, Work::Closure(closure));
    }
}
