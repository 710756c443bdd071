//! What a host has of a scope, apart from its plan and its shard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ride_closure::{Name, Pattern, RuleId};
use ride_index::{Holes, Level, Port};
use serde::{Deserialize, Serialize};

use super::tree::Tree;
use crate::job::claims::Register;
use crate::job::lease::{Item, Lease};
use crate::job::publishing::Heir;
use crate::job::tie::Setting;
use crate::{Block, BlockId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct State {
    pub setting: Option<Arc<Setting>>,
    pub depth: u32,
    /// By the loop that each is a round of.
    pub frames: BTreeMap<Option<RuleId>, Frame>,
    pub loops: BTreeMap<RuleId, Loop>,
    /// The results that were handed to it, and that it has yet to hand back.
    pub heirs: Vec<Heir>,
    /// Whether it has subscribed to a pattern.
    pub watches: bool,
    /// The inputs of open names that nothing may add to any more.
    pub shut: BTreeSet<Port>,
    /// How many pieces of work it has opened.
    pub stakes: u64,
    /// How many have ended since it came to this host.
    pub served: u64,
    #[serde(default)]
    pub tree: Option<Tree>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Frame {
    pub level: Level,
    pub lineage: u64,
    /// The sum over each rule's open work, if it has any.
    pub stakes: BTreeMap<RuleId, u64>,
    /// How many join bindings each rule that is no standing query has yet to decide, if any.
    pub undecided: BTreeMap<RuleId, u64>,
    /// How many results each rule's closures have handed on and not got back, if any.
    pub handed: BTreeMap<RuleId, u64>,
    /// For the blocks in its tables.
    pub tabled: BTreeMap<BlockId, Lease>,
    pub claims: Register,
    pub holes: Holes,
    /// The strata that have been judged.
    pub complete: BTreeSet<usize>,
    /// The names that a failed or stuck closure has kept each rule from making.
    pub lost: Vec<(RuleId, Pattern)>,
    /// Whether nothing more will come from outside.
    pub is_closing: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Loop {
    pub phase: Phase,
    /// That of the frame around it.
    pub lineage: u64,
    /// What the round began with: the carried names, and those from outside.
    pub values: BTreeMap<Name, Value>,
    /// The names among those that any round may read. The others are looked up by the rounds that spell them.
    pub constant: Vec<Name>,
    /// The carried names that this round has made, each from the rule that is last in the text.
    pub next: BTreeMap<Name, (RuleId, Item)>,
    /// The carried names that this round has skipped before their first value came, which takes the place of the skip.
    pub deferred: BTreeSet<Name>,
    /// The last values of the other names, if they are kept or a `find` may want them.
    pub residue: BTreeMap<Name, Item>,
    /// The carried names that have no value, since a round that should have made one could not.
    pub lost: BTreeSet<Pattern>,
    /// Once nothing more will come from outside: what is missing there.
    pub closing: Option<Holes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Value {
    pub item: Item,
    pub is_carried: bool,
    pub is_constant: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    /// This round is next.
    Before(i64),
    Condition,
    Body,
    /// The condition has said so, and its closure has yet to end.
    Leaving(Exit),
    Left(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Exit {
    Done,
    Skipped,
    Broken,
}

impl Frame {
    pub fn new(level: Level, lineage: u64) -> Self {
        Self {
            level,
            lineage,
            stakes: BTreeMap::new(),
            undecided: BTreeMap::new(),
            handed: BTreeMap::new(),
            tabled: BTreeMap::new(),
            claims: Register::default(),
            holes: Holes::default(),
            complete: BTreeSet::new(),
            lost: Vec::new(),
            is_closing: false,
        }
    }
}

impl Loop {
    pub fn new(lineage: u64) -> Self {
        Self {
            phase: Phase::Before(0),
            lineage,
            values: BTreeMap::new(),
            constant: Vec::new(),
            next: BTreeMap::new(),
            deferred: BTreeSet::new(),
            residue: BTreeMap::new(),
            lost: BTreeSet::new(),
            closing: None,
        }
    }

    pub fn has_lost(&self, name: &Name) -> bool {
        !self.lost.is_empty() && self.lost.contains(&name.into())
    }

    pub fn has_left(&self) -> bool {
        matches!(self.phase, Phase::Left(_))
    }
}

impl State {
    pub fn is_idle(&self) -> bool {
        self.frames.values().all(|frame| frame.stakes.is_empty())
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        let items = self.loops.values_mut().flat_map(|state| {
            let values = state.values.values_mut().map(|value| &mut value.item);
            values.chain(state.next.values_mut().map(|(_, item)| item)).chain(state.residue.values_mut())
        });
        let tabled = self.frames.values_mut().flat_map(|frame| frame.tabled.values_mut());
        let collected = self.tree.iter_mut().flat_map(Tree::blocks_mut);
        items.filter_map(Item::block_mut).chain(tabled.map(|lease| &mut lease.block)).chain(collected)
    }
}

/// Takes one from a count, of which only those above zero are kept. Returns whether there was one.
pub(super) fn count_down(counts: &mut BTreeMap<RuleId, u64>, rule: RuleId) -> bool {
    counts.contains_key(&rule) && {
        add(counts, rule, u64::MAX);
        true
    }
}

/// Adds to a sum that wraps, of which only those other than zero are kept. Returns whether it is zero.
pub(super) fn add(sums: &mut BTreeMap<RuleId, u64>, rule: RuleId, change: u64) -> bool {
    let sum = sums.entry(rule).or_default();
    *sum = sum.wrapping_add(change);
    *sum == 0 && sums.remove(&rule).is_some()
}
