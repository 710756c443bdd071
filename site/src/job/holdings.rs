//! The stored blocks of one job at one node: those that it made, held until their last reader is done, and
//! copies of others' blocks, held until their holder frees them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem;
use std::sync::Arc;

use ride_closure::{Name, RuleId};
use ride_overlay::NodeId;

use super::work::{WHOLE, Weight};
use super::{Env, Job};
use crate::message::JobMessage;
use crate::{Block, BlockId, Effect, JobId, Stored};

pub(super) struct Holdings {
    job: JobId,
    held: BTreeMap<BlockId, Held>,
    /// The blocks in each rule's tables, which may have readers until the rule is complete.
    shared: BTreeMap<RuleId, Vec<BlockId>>,
    /// Whether each copy has arrived.
    copies: BTreeMap<BlockId, bool>,
    /// Blocks whose holder has just joined, and is not yet in this site's view.
    deferred: Vec<Arc<Stored>>,
}

struct Held {
    stored: Arc<Stored>,
    name: Option<Name>,
    /// The reads that are not over.
    weight: Weight,
    term: Term,
    copies: Vec<NodeId>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Term {
    LastReader,
    /// It came from a terminal, and cannot be made again.
    Job,
    Record,
}

impl Job {
    /// Takes over a block that a terminal put in this node's store.
    pub fn hold_to_the_end(&mut self, env: &Env<'_>, block: &Block) {
        if let Some(held) = self.holdings.enter(env, block) {
            held.term = Term::Job;
        }
    }
}

impl Holdings {
    pub fn new(job: JobId) -> Self {
        Self {
            job,
            held: BTreeMap::new(),
            shared: BTreeMap::new(),
            copies: BTreeMap::new(),
            deferred: Vec::new(),
        }
    }

    /// Takes one read of a result, which lasts while it is being announced.
    pub fn hold(&mut self, env: &Env<'_>, name: &Name, block: &Block) {
        if let Some(held) = self.enter(env, block) {
            held.name = Some(name.clone());
            held.weight += WHOLE;
        }
    }

    fn enter(&mut self, env: &Env<'_>, block: &Block) -> Option<&mut Held> {
        let stored = block.stored().filter(|stored| stored.id.holder == env.me)?;
        let new = || Held {
            stored: stored.clone(),
            name: None,
            weight: 0,
            term: Term::LastReader,
            copies: Vec::new(),
        };
        Some(self.held.entry(stored.id).or_insert_with(new))
    }

    /// Adds one closure's read, or that of all the closures of a rule.
    pub fn add_reader(&mut self, block: BlockId, rule: Option<RuleId>) {
        if let Some(held) = self.held.get_mut(&block) {
            held.weight = held.weight.saturating_add(WHOLE);
            rule.into_iter().for_each(|rule| self.shared.entry(rule).or_default().push(block));
        }
    }

    pub fn release(&mut self, env: &mut Env<'_>, block: BlockId, weight: Weight) {
        if block.holder != env.me {
            return env.route(self.job, block.holder, JobMessage::Release { block, weight });
        }
        let Entry::Occupied(mut entry) = self.held.entry(block) else { return };
        let held = entry.get_mut();
        held.weight = held.weight.saturating_sub(weight);
        // The reads of a block from a terminal may have been counted elsewhere.
        if held.weight > 0 || held.term == Term::Job {
            return;
        }
        if held.term == Term::LastReader {
            mem::take(&mut held.copies)
                .into_iter()
                .for_each(|at| env.route(self.job, at, JobMessage::Freed(block)));
            entry.remove();
            env.out.push(Effect::Free(block));
        }
    }

    pub fn rule_is_complete(&mut self, env: &mut Env<'_>, rule: RuleId) {
        self.shared.remove(&rule).into_iter().flatten().for_each(|block| self.release(env, block, WHOLE));
    }

    pub fn pin(&mut self, block: BlockId) {
        self.held.entry(block).and_modify(|held| held.term = Term::Record);
    }

    pub fn copied(&mut self, env: &mut Env<'_>, block: BlockId, at: NodeId) {
        match self.held.get_mut(&block) {
            Some(held) => held.copies.push(at),
            None => env.route(self.job, at, JobMessage::Freed(block)),
        }
    }

    pub fn find(&self, name: &Name) -> Option<Block> {
        self.held
            .values()
            .find(|held| held.name.as_ref() == Some(name))
            .map(|held| Block::Stored(held.stored.clone()))
    }

    /// Whether the block is in this node's store. If not, it is on its way.
    pub fn obtain(&mut self, env: &mut Env<'_>, stored: &Arc<Stored>) -> bool {
        stored.id.holder == env.me
            || *self.copies.entry(stored.id).or_insert_with(|| {
                match env.view.rank(stored.id.holder) {
                    Some(_) => env.out.push(Effect::Fetch(stored.clone())),
                    None => self.deferred.push(stored.clone()),
                }
                false
            })
    }

    pub fn fetch_deferred(&mut self, env: &mut Env<'_>) {
        let known = self.deferred.extract_if(.., |stored| env.view.rank(stored.id.holder).is_some());
        env.out.extend(known.map(Effect::Fetch));
    }

    pub fn fetches(&self, block: BlockId) -> bool {
        self.copies.get(&block) == Some(&false)
    }

    pub fn is_fetching(&self) -> bool {
        self.copies.values().filter(|here| !**here).count() > self.deferred.len()
    }

    pub fn fetched(&mut self, env: &mut Env<'_>, block: BlockId, arrived: bool) {
        self.copies.remove(&block);
        if arrived {
            self.copies.insert(block, true);
            env.route(self.job, block.holder, JobMessage::Copied { block, at: env.me });
        }
    }

    pub fn drop_copy(&mut self, env: &mut Env<'_>, block: BlockId) {
        if self.copies.get(&block) == Some(&true) {
            self.copies.remove(&block);
            env.out.push(Effect::Free(block));
        }
    }

    /// The blocks that outlive the job.
    pub fn pinned(&self) -> Vec<BlockId> {
        self.held.iter().filter(|(_, held)| held.term == Term::Record).map(|(block, _)| *block).collect()
    }

    pub fn free_the_rest(self, env: &mut Env<'_>) {
        let spent =
            self.held.into_iter().filter(|(_, held)| held.term != Term::Record).map(|(block, _)| block);
        let copies = self.copies.into_iter().filter(|(_, here)| *here).map(|(block, _)| block);
        env.out.extend(spent.chain(copies).map(Effect::Free));
    }
}
