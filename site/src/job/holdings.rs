//! The stored blocks of one generation at one node: those that it holds until their last reader is done, and
//! copies of others' blocks, held until their holder frees them.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use ride_closure::{Name, RuleId};
use ride_overlay::{Convoys, NodeId, Time};
use serde::{Deserialize, Serialize};

use super::readers::Word;
use super::spreading::Spreading;
use super::work::{WHOLE, Weight};
use super::{Env, Job};
use crate::block::Custody;
use crate::message::JobMessage;
use crate::stock::Worth;
use crate::{Block, BlockId, Stored};

#[derive(Default)]
pub(super) struct Holdings {
    held: BTreeMap<BlockId, Held>,
    /// The blocks in each rule's tables, which may have readers until the rule is complete.
    shared: BTreeMap<RuleId, Vec<BlockId>>,
    /// What a checkpoint has a read of, until its keepers have copies.
    captured: Vec<BlockId>,
    /// `None` for a copy that has arrived.
    pub copies: BTreeMap<BlockId, Option<Fetch>>,
    /// When to try the fetches again whose holders could not be reached.
    pub next_fetch: Option<Time>,
    pub spreading: Spreading,
    /// By the holder that they are on their way to.
    pub words: Convoys<NodeId, Word>,
}

struct Held {
    stored: Arc<Stored>,
    name: Option<Name>,
    /// Until it is, its reads are not all counted. Some may be over already, so the weight wraps.
    is_announced: bool,
    weight: Weight,
    /// It is saved or kept.
    is_pinned: bool,
    copies: Vec<NodeId>,
}

pub(super) struct Fetch {
    pub stored: Arc<Stored>,
    /// Since when its holder cannot be reached, and when to try again.
    pub trouble: Option<(Time, Option<Time>)>,
}

/// What a block's holder must know of its announcement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub(super) block: BlockId,
    /// Unless it has none at the job's own level, or a loop makes that name again.
    pub(super) name: Option<Name>,
    /// How many closures, and which rules as a whole, read it.
    pub(super) reads: u64,
    pub(super) shared: Vec<RuleId>,
    /// Those of the leases that it hands out, less that of the lease that it was made under.
    pub(super) tokens: Weight,
    pub(super) copies: Vec<NodeId>,
    pub(super) worth: Worth,
    pub(super) keep: bool,
}

impl Holdings {
    /// Makes ready for a block of this node's that may be announced.
    pub fn enter(&mut self, stored: &Arc<Stored>) {
        let (stored, copies) = (stored.clone(), Vec::new());
        let held = Held { stored, name: None, is_announced: false, weight: 0, is_pinned: false, copies };
        self.held.entry(held.stored.id).or_insert(held);
    }

    pub fn hold_one_read(&mut self, stored: &Arc<Stored>) {
        self.enter(stored);
        self.held.entry(stored.id).and_modify(|held| (held.is_announced, held.weight) = (true, WHOLE));
    }

    pub fn add_token(&mut self, block: BlockId, token: Weight) {
        self.held.entry(block).and_modify(|held| held.weight = held.weight.wrapping_add(token));
    }

    pub fn hold_all(&mut self) {
        for (&block, held) in self.held.iter_mut().filter(|(_, held)| held.is_announced) {
            held.weight = held.weight.wrapping_add(WHOLE);
            self.captured.push(block);
        }
    }

    pub fn live_bytes(&self) -> u64 {
        self.held
            .values()
            .filter(|held| held.is_announced)
            .map(|held| held.stored.size)
            .fold(0, u64::saturating_add)
    }

    pub fn pin(&mut self, block: BlockId) {
        self.held.entry(block).and_modify(|held| held.is_pinned = true);
    }

    pub fn find(&self, name: &Name) -> Option<Block> {
        let mut present = self.held.values().filter(|held| held.stored.custody != Custody::Absent);
        present.find(|held| held.name.as_ref() == Some(name)).map(|held| Block::Stored(held.stored.clone()))
    }
}

impl Job {
    pub(super) fn hold(
        &mut self,
        env: &mut Env<'_>,
        Hold { block, name, reads, shared, tokens, copies, worth, keep }: Hold,
    ) {
        let buddy = (worth == Worth::Costly && copies.is_empty()).then(|| self.buddy(env)).flatten();
        let Some(held) = self.holdings.held.get_mut(&block) else { return };
        let reads = Weight::from(reads) + shared.len() as Weight + 1;
        held.weight = held.weight.wrapping_add(reads.wrapping_mul(WHOLE)).wrapping_add(tokens);
        (held.name, held.is_announced, held.is_pinned) =
            (name.or(held.name.take()), true, held.is_pinned || keep);
        held.copies.extend(copies);
        shared.into_iter().for_each(|rule| self.holdings.shared.entry(rule).or_default().push(block));
        if env.core.stock.take_up(block, self.id.job, worth)
            && let Some(buddy) = buddy.filter(|_| held.weight != WHOLE || keep)
        {
            env.branch("a costly block is copied");
            env.route(self.id, buddy, JobMessage::Copy(held.stored.clone()));
        }
        self.take_release(env, block, WHOLE);
    }

    /// Gives back a share in a read.
    pub(super) fn release(&mut self, env: &mut Env<'_>, stored: &Stored, weight: Weight) {
        if stored.holder == env.me && stored.custody == Custody::Counted {
            self.take_release(env, stored.id, weight)
        } else {
            self.release_later(env, stored, weight)
        }
    }

    pub(super) fn release_later(&mut self, env: &mut Env<'_>, stored: &Stored, weight: Weight) {
        if stored.custody != Custody::Pinned && weight > 0 {
            self.tell_holder(env, stored.holder, Word::Release(stored.id, weight));
        }
    }

    pub(super) fn take_release(&mut self, env: &mut Env<'_>, block: BlockId, weight: Weight) {
        let Some(held) = self.holdings.held.get_mut(&block) else { return };
        held.weight = held.weight.wrapping_sub(weight);
        if held.weight != 0 || !held.is_announced || held.is_pinned {
            return;
        }
        let Some(Held { stored, copies, .. }) = self.holdings.held.remove(&block) else { return };
        self.free_copies(env, block, copies);
        match stored.custody {
            Custody::Absent => self.fade(env, block),
            _ => env.core.stock.release(block, self.id.job),
        }
    }

    /// No closure of the rule will read anything more.
    pub(super) fn release_shared(&mut self, env: &mut Env<'_>, rule: RuleId) {
        self.holdings
            .shared
            .remove(&rule)
            .into_iter()
            .flatten()
            .for_each(|block| self.take_release(env, block, WHOLE));
    }

    pub(super) fn let_go(&mut self, env: &mut Env<'_>) {
        mem::take(&mut self.holdings.captured)
            .into_iter()
            .for_each(|block| self.take_release(env, block, WHOLE));
    }

    pub(super) fn copied(&mut self, env: &mut Env<'_>, block: BlockId, at: NodeId) {
        match self.holdings.held.get_mut(&block) {
            Some(held) => held.copies.push(at),
            None => self.free_copies(env, block, vec![at]),
        }
    }

    /// Begins to copy a block to this node, unless it is here. Returns whether it is.
    pub(super) fn obtain(&mut self, env: &mut Env<'_>, stored: &Arc<Stored>) -> bool {
        let is_here = env.core.stock.has(stored);
        match self.holdings.copies.get(&stored.id) {
            _ if stored.holder == env.me => {}
            Some(None) if is_here => {}
            _ if is_here => self.keep_copy(env, stored),
            Some(Some(fetch)) if fetch.stored.holder == stored.holder => {}
            _ => {
                match self
                    .holdings
                    .copies
                    .insert(stored.id, Some(Fetch { stored: stored.clone(), trouble: None }))
                {
                    None => self.wish(env, stored),
                    Some(_) => env.core.stock.fetch(stored, env.out),
                }
            }
        }
        is_here
    }

    pub(super) fn keep_copy(&mut self, env: &mut Env<'_>, stored: &Stored) {
        self.holdings.copies.insert(stored.id, None);
        env.core.stock.take_up(stored.id, self.id.job, Worth::Nothing);
        self.answer_referred(env, stored.id);
        if stored.custody == Custody::Counted {
            self.tell_holder(env, stored.holder, Word::Copied(stored.id, env.me));
        }
    }

    /// The copy may also be one from an earlier generation, which this site offered.
    pub(super) fn drop_copy(&mut self, env: &mut Env<'_>, block: BlockId) {
        if self.holdings.held.get(&block).is_none_or(|held| !held.is_announced) {
            self.holdings.held.remove(&block);
            self.holdings.copies.extract_if(block..=block, |_, fetch| fetch.is_none()).for_each(drop);
            env.core.stock.release(block, self.id.job);
        }
    }
}
