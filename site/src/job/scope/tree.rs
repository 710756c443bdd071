//! Trees: a closure `with fanin` whose gather is too wide for one call of its code.
//!
//! The closure hands its result to a scope, whose host opens the *calls*. Each is a closure of the same rule and
//! binding with some of the entries, so it is placed, tried, counted and recalled like any other. Its result is an
//! entry of the call above, under the name of the first entry that it stands for.
//!
//! The closure's read of each entry passes to the call that gets it. In a large network the host hands whole subtrees
//! on to other hosts, whose results come back as those of calls do.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_closure::{Binding, Name, Plan, RuleId};
use ride_index::{Cause, Entries, Shard};
use serde::{Deserialize, Serialize};

use super::state::State;
use super::unit::Unit;
use super::{Ended, Scope, Tiding, Turn};
use crate::job::lease::{Fruit, Lease, Marks, stir};
use crate::job::publishing::Heir;
use crate::job::tie::{Recipe, ScopeId, Tie};
use crate::job::work::{Action, BLOCK_OVERHEAD_BYTES, Closure, WHOLE, Weight, Work};
use crate::job::{Env, Job};
use crate::memory::Given;
use crate::{Block, Input};

/// So many of a host's lowest calls are open at a time, or four for each slot if that is more.
const OPEN_MAX: u64 = 4096;

/// In a large network a host with more lowest calls than this hands them on, in at most as many subtrees if its `fanin`
/// allows that. One with fewer calls than the least is not worth a message.
const SHARES_MAX: usize = 32;
const SUBTREE_CALLS_MIN: usize = 8;
/// A larger subtree stays at its parent's host, and hands on its own subtrees.
const SUBTREE_BYTES_MAX: u64 = 16 << 20;

/// Calls are numbered level by level, from the lowest, through the whole tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Trunk {
    fanin: usize,
    /// How many calls the lowest level has.
    calls: usize,
    row: RuleId,
    recipe: Option<Arc<Recipe>>,
    binding: Binding,
    alternative: usize,
    /// What follows the gather among the closure's inputs: at most the empty block of a gate.
    gate: Vec<Input>,
    /// The closure's share in a read of each entry.
    weight: Weight,
    lineage: u64,
}

/// A whole tree, or a subtree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tree {
    trunk: Trunk,
    /// The call whose result is this one's.
    top: usize,
    /// Only the whole tree has it.
    given: Option<Arc<[Given]>>,
    /// Those from `opened` on have yet to be given to calls, the first of them to the call `next`.
    entries: Arc<Entries<Block>>,
    opened: usize,
    next: usize,
    /// How many of the lowest calls are open.
    open: u64,
    /// The first entry of each lowest call with which a result that is still needed begins.
    firsts: BTreeMap<usize, Name>,
    /// For each call that waits: what has become of the calls below it, by their first lowest calls.
    waiting: BTreeMap<usize, BTreeMap<usize, Fruit>>,
}

/// One level of a tree.
#[derive(Clone, Copy)]
struct Tier {
    first: usize,
    calls: usize,
    /// How many calls of the lowest level each of these stands for.
    span: usize,
}

impl Trunk {
    /// From the lowest.
    fn tiers(&self) -> impl Iterator<Item = Tier> {
        let above = |&Tier { first, calls, span }: &Tier| {
            let span = span.saturating_mul(self.fanin);
            (calls > 1).then(|| Tier { first: first + calls, calls: calls.div_ceil(self.fanin), span })
        };
        std::iter::successors(Some(Tier { first: 0, calls: self.calls, span: 1 }), above)
    }

    fn tier_of(&self, call: usize) -> Option<Tier> {
        self.tiers().find(|tier| call < tier.first + tier.calls)
    }
}

impl Tree {
    fn new(trunk: Trunk, top: usize, entries: Arc<Entries<Block>>, next: usize) -> Self {
        let (firsts, waiting) = Default::default();
        Self { trunk, top, given: None, entries, opened: 0, next, open: 0, firsts, waiting }
    }

    pub fn fits(&self, program: &Plan) -> bool {
        let Trunk { fanin, calls, row, ref recipe, .. } = self.trunk;
        (2..=u32::MAX as usize).contains(&fanin)
            && calls <= u32::MAX as usize
            && row < program.rules.len() + usize::from(recipe.is_some())
            && self.opened <= self.entries.len()
            && self.next.saturating_add(self.unopened_calls()) <= calls
    }

    pub fn weight(&self) -> usize {
        self.entries.len().saturating_sub(self.opened) + self.firsts.len()
    }

    /// Forgets the entries that calls have been given, whose blocks may be gone.
    pub fn trim(&mut self) {
        if self.opened > 0 {
            (self.entries, self.opened) = (Arc::new(self.entries.part(self.opened..self.entries.len())), 0);
        }
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        let fruits = self.waiting.values_mut().flat_map(BTreeMap::values_mut);
        let results = fruits
            .filter_map(|fruit| if let Fruit::One(lease) = fruit { Some(&mut lease.block) } else { None });
        results.chain(&mut Arc::make_mut(&mut self.entries).blocks_mut()[self.opened..])
    }

    fn unopened_calls(&self) -> usize {
        (self.entries.len() - self.opened).div_ceil(self.trunk.fanin)
    }

    /// The level whose calls are the tops of the subtrees that it should hand on, if any.
    fn shared_tier(&self) -> Option<Tier> {
        let calls = self.unopened_calls();
        let inner = self.trunk.tiers().skip(1).take_while(|tier| tier.first + tier.calls <= self.top);
        let inner = Vec::from_iter(inner.filter(|_| calls > SHARES_MAX && self.firsts.is_empty()));
        let suits = |tier: &&Tier| tier.span >= SUBTREE_CALLS_MIN && calls.div_ceil(tier.span) <= SHARES_MAX;
        inner.iter().find(suits).or(inner.last()).copied()
    }

    /// Takes the entries of so many of the next lowest calls, and gives them with the first of those.
    fn take(&mut self, calls: usize) -> Option<(usize, Entries<Block>)> {
        let end = self.entries.len().min(self.opened.saturating_add(calls.saturating_mul(self.trunk.fanin)));
        let (first, entries) = (self.next, (end > self.opened).then(|| self.entries.part(self.opened..end))?);
        self.firsts.insert(first, entries.name(0));
        (self.opened, self.next) = (end, first + entries.len().div_ceil(self.trunk.fanin));
        if end == self.entries.len() {
            self.trim();
        }
        Some((first, entries))
    }

    /// Takes what became of a call below the top. Gives the call above with all that came for it, once that is so.
    fn collect(&mut self, call: usize, tier: Tier, fruit: Fruit) -> Option<(usize, Vec<(Name, Fruit)>)> {
        let fanin = self.trunk.fanin;
        let (place, group) = (call - tier.first, (call - tier.first) / fanin);
        let above = tier.first + tier.calls + group;
        let fruits = self.waiting.entry(above).or_default();
        fruits.insert(place * tier.span, fruit);
        if fruits.len() < fanin.min(tier.calls - group * fanin) {
            return None;
        }
        let fruits = self.waiting.remove(&above)?.into_iter().enumerate();
        let name = |(position, (first, fruit))| {
            let name =
                if position == 0 { self.firsts.get(&first).cloned() } else { self.firsts.remove(&first) };
            Some((name?, fruit))
        };
        Some((above, fruits.filter_map(name).collect()))
    }
}

impl Job {
    /// Gives a closure whose names are green back, unless it has more entries than one call may see.
    pub(in crate::job) fn unless_too_wide(
        &mut self,
        env: &mut Env<'_>,
        mut closure: Closure,
    ) -> Option<Closure> {
        let wiring = self.wiring.clone();
        let form = closure.form(&wiring);
        let Some(fanin) = form.rule.options.fanin.map(|fanin| fanin as usize) else { return Some(closure) };
        let Action::Run { alternative, ref inputs, weight } = closure.action else { return Some(closure) };
        let (entries, gate) = match &inputs[..] {
            [Input::Many(entries), gate @ ..] if entries.len() > fanin => (entries.clone(), gate.to_vec()),
            _ => return Some(closure),
        };
        env.branch("a gather is reduced as a tree");
        // The blocks of a shared input are held until the rule is complete.
        let has_reads = closure.tie.is_some() || form.query.is_direct(alternative * inputs.len());
        let trunk = Trunk {
            fanin,
            calls: entries.len().div_ceil(fanin),
            row: closure.rule,
            recipe: closure.recipe().cloned(),
            binding: closure.binding.clone(),
            alternative,
            gate,
            weight: if has_reads { weight } else { 0 },
            lineage: self.lineage_below(&closure),
        };
        let (top, given) = (trunk.tiers().last()?.first, Some(Given::of(form.rule, inputs).into()));
        let tree = Some(Tree { given, ..Tree::new(trunk, top, entries, 0) });
        let marks = self.marks(&closure, &[]);
        let heirs = vec![self.heir(&mut closure, 0, marks)];
        let (setting, depth) = (closure.setting().cloned(), closure.tie.as_ref().map_or(0, |tie| tie.depth));
        let scope = self.tree_scope(env, State { setting, depth, heirs, tree, ..State::default() });
        self.take_turn(env, Box::new(scope), |turn| turn.grow());
        self.step_aside(env, closure);
        None
    }

    fn tree_scope(&mut self, env: &Env<'_>, state: State) -> Scope {
        let (id, unit) = (ScopeId::Tree(self.draw(env) as u64), Unit::own(self.wiring.clone()));
        Scope { id, unit, shard: Shard::default(), state }
    }
}

impl Turn<'_, '_> {
    /// Hands on its subtrees, or else opens as many of its lowest calls as it may.
    pub(super) fn grow(&mut self) {
        let tree = self.scope.state.tree.as_ref().filter(|_| self.job.roster.is_large());
        if let Some(tier) = tree.and_then(Tree::shared_tier) {
            while let Some((first, entries)) = self.scope.state.tree.as_mut().and_then(|t| t.take(tier.span))
            {
                self.hand_on(tier.first + first / tier.span, first, entries);
            }
        }
        let most = OPEN_MAX.max(4 * self.env.core.view.slots());
        while let Some(tree) = self.scope.state.tree.as_mut().filter(|tree| tree.open < most)
            && let Some((call, entries)) = tree.take(1)
        {
            tree.open += 1;
            let weight = tree.trunk.weight;
            self.open_call(call, entries, weight);
        }
    }

    /// A result that a call left unwritten is no entry of the call above. One that is lost, or skipped for a tolerated
    /// failure, takes the tree's result with it, so that never stands for only some of the entries.
    pub(super) fn take_call(&mut self, Ended { rule: mut call, results, marks, .. }: Ended) {
        let mut fruits = results.into_iter().map(|(_, fruit)| fruit);
        let Some(mut fruit) = fruits.find(|fruit| !matches!(fruit, Fruit::Handed)) else { return };
        if let Some(tree) = self.scope.state.tree.as_mut().filter(|tree| call < tree.trunk.calls) {
            tree.open = tree.open.saturating_sub(1);
            self.grow();
        }
        let is_whole = loop {
            let Some(tree) = &mut self.scope.state.tree else { return };
            let Some(tier) = tree.trunk.tier_of(call) else { return };
            if call == tree.top {
                break tier.calls == 1;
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
                let read = |(name, mut lease): (Name, Lease)| {
                    let block = lease.read();
                    self.job.give_back(self.env, Some(lease));
                    (name, block)
                };
                let entries = entries.into_iter().map(read).collect();
                return self.open_call(above, entries, WHOLE);
            }
            entries.into_iter().for_each(|(_, lease)| self.job.give_back(self.env, Some(lease)));
            (call, fruit) = (above, lost.map_or(Fruit::Skipped, Fruit::Lost));
        };
        let Some(mut heir) = self.scope.state.heirs.pop() else { return };
        heir.marks.join(&marks);
        heir.is_explained = !matches!(fruit, Fruit::Skipped);
        let is_skipped = is_whole && matches!(fruit, Fruit::Lost(Cause::Skipped));
        self.job.inherit(self.env, heir, if is_skipped { Fruit::Skipped } else { fruit });
    }

    /// `first` is the first of the subtree's lowest calls.
    fn hand_on(&mut self, top: usize, first: usize, entries: Entries<Block>) {
        let State { tree: Some(Tree { trunk, .. }), setting, depth, .. } = &self.scope.state else { return };
        let Some(tie) = self.tie_of(top) else { return };
        let (row, binding, marks) = (trunk.row, trunk.binding.clone(), Marks::default());
        let tie = Some(Box::new(Tie { recipe: None, setting: None, ..tie }));
        let heir = Heir { row, binding, tie, position: 0, is_optional: false, marks, is_explained: false };
        let bytes: u64 =
            entries.blocks().iter().map(|block| BLOCK_OVERHEAD_BYTES + block.carried_bytes()).sum();
        let tree = Some(Tree::new(trunk.clone(), top, Arc::new(entries), first));
        let state =
            State { setting: setting.clone(), depth: *depth, heirs: vec![heir], tree, ..State::default() };
        let scope = self.job.tree_scope(self.env, state);
        let host = if bytes > SUBTREE_BYTES_MAX { self.env.me } else { self.job.roster.home(scope.id.key()) };
        self.env.branch("a subtree goes to another host");
        self.job.tell(self.env, row, (host, scope.id), Tiding::Moved(Box::new(scope.image())));
    }

    fn open_call(&mut self, call: usize, entries: Entries<Block>, weight: Weight) {
        let (Some(Tree { trunk, .. }), Some(tie)) = (&self.scope.state.tree, self.tie_of(call)) else {
            return;
        };
        let inputs =
            std::iter::once(Input::Many(Arc::new(entries))).chain(trunk.gate.iter().cloned()).collect();
        let action = Action::Run { alternative: trunk.alternative, inputs, weight };
        let closure = Closure::new((trunk.row, Some(Box::new(tie))), trunk.binding.clone(), action);
        self.job.tally.of(closure.rule).opened += 1;
        self.job.place(self.env, Work::Closure(closure));
    }

    fn tie_of(&self, call: usize) -> Option<Tie> {
        let State { tree, setting, depth, .. } = &self.scope.state;
        let Tree { trunk, given, .. } = tree.as_ref()?;
        let tier = trunk.tier_of(call)?;
        // More entries at the end of the gather leave the calls before them their lineages, and so their receipts.
        let place = stir(tier.span as u64) ^ (call - tier.first) as u64;
        Some(Tie {
            scope: self.scope.id,
            host: self.env.me,
            rule: call,
            stake: 0,
            lineage: stir(trunk.lineage ^ place),
            depth: *depth,
            recipe: trunk.recipe.clone(),
            setting: setting.clone(),
            whole: given.clone().filter(|_| tier.calls == 1),
        })
    }
}
