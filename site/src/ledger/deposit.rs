//! Deposits: stored blocks that must not be lost, and what they stand for.
//!
//! A deposit is logged first and copied after. What it stands for (the submission, a load, an addition, a
//! checkpoint or the job's end) counts only once its keepers have its blocks on their disks.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_closure::Name;
use ride_overlay::{NodeId, View};
use serde::{Deserialize, Serialize};

use crate::block::Custody;
use crate::memory::holders;
use crate::stock::Term;
use crate::{Addition, Block, JobStatus, Save, Stored, TypedName};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Deposit {
    pub content: Content,
    pub blocks: Vec<Arc<Stored>>,
    /// Every node that has stored them, members or not.
    pub keepers: Vec<NodeId>,
    pub safe: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Content {
    Submission,
    Load(Block),
    Checkpoint(Arc<Snapshot>),
    Results(Arc<Results>),
    Addition(Arc<Addition>),
    /// Of an application, and of no job.
    Package(Block),
}

/// A checkpoint, as the log holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub generation: u64,
    pub epoch: u64,
    /// The protocol version that `bytes` is in. A program with another starts the job from its receipts alone.
    pub format: u32,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    pub blocks: Vec<Arc<Stored>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Results {
    /// The generation that made them, or 0 if the job ended without one.
    pub generation: u64,
    pub status: JobStatus,
    pub families: Vec<String>,
    pub saves: Vec<(Name, Save)>,
    pub kept: Vec<(Name, Block)>,
}

impl Results {
    /// By name, each with its size.
    pub fn first_kept(&self, limit: usize) -> Vec<(TypedName, u64)> {
        let spelt = self.kept.iter().filter_map(|(name, block)| {
            let name = match (self.families.get(name.family.0 as usize), &name.segments[..]) {
                (Some(family), segments) => (family.clone(), segments),
                (None, [family, segments @ ..]) => (family.to_string(), segments),
                (None, []) => return None,
            };
            Some((name, block.size()))
        });
        let first = BTreeMap::from_iter(spelt).into_iter().take(limit);
        first
            .map(|((family, segments), size)| (TypedName { family, segments: segments.into() }, size))
            .collect()
    }

    /// What keeps a block after the job.
    pub fn holders(&self, typed: &TypedName) -> Vec<String> {
        holders(&self.saves, &self.kept, &typed.resolve(&self.families))
    }
}

impl Deposit {
    pub(super) fn new<'a>(content: Content, blocks: impl IntoIterator<Item = &'a Arc<Stored>>) -> Self {
        let blocks: BTreeMap<_, _> = blocks.into_iter().map(|stored| (stored.id, stored.clone())).collect();
        Self { content, safe: blocks.is_empty(), blocks: blocks.into_values().collect(), keepers: Vec::new() }
    }

    /// Gives whether it is safe.
    pub(super) fn add_keepers(&mut self, mut keepers: Vec<NodeId>) -> bool {
        keepers.retain(|keeper| !self.keepers.contains(keeper));
        self.keepers.extend(keepers);
        self.safe |= !self.keepers.is_empty();
        self.safe
    }

    pub fn term(&self) -> Term {
        match &self.content {
            Content::Submission | Content::Load(_) | Content::Addition(_) => Term::Job,
            Content::Checkpoint(snapshot) => Term::Checkpoint(snapshot.epoch),
            Content::Results(_) | Content::Package(_) => Term::Results,
        }
    }

    /// A keeper that is a member, and if possible one that stays. `turn` spreads the choice over them.
    pub fn keeper(&self, view: &View, turn: u64) -> Option<NodeId> {
        let mut present = Vec::from_iter(self.keepers.iter().copied().filter(|&id| view.rank(id).is_some()));
        if present.iter().any(|&id| !view.is_leaving(id)) {
            present.retain(|&id| !view.is_leaving(id));
        }
        present.get(turn as usize % present.len().max(1)).copied()
    }

    /// One of its blocks, as readers are to know it. Another `turn` may give another keeper.
    pub fn locate(&self, view: &View, block: &Block, turn: u64) -> Block {
        let Block::Stored(stored) = block else { return block.clone() };
        let keeper = self.keeper(view, stored.id.number.wrapping_add(turn)).or(self.keepers.first().copied());
        Block::Stored(stored.at(keeper.unwrap_or(stored.holder), Custody::Pinned))
    }

    pub(super) fn is_at_hand(&self, view: &View) -> bool {
        self.blocks.is_empty() || self.keeper(view, 0).is_some()
    }

    pub(super) fn is_input(&self) -> bool {
        self.term() == Term::Job
    }
}
