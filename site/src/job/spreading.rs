//! A block that many nodes read spreads as a tree.
//!
//! A reader's wish follows the route to the holder. Each site on the way passes on only the first wish for a block, and
//! lists who wished. A later reader is sent to one that is listed before it, and to each at most two are. So no site
//! hears more wishes than it has links, a block enters a cluster once, and only its readers carry it.
//!
//! A site wishes once for a block, and waits only for one that was listed earlier or nearer to the holder, so no wait is
//! circular. Whatever goes wrong, the reader turns to the holder. The loss of a member ends the generation, and the next
//! one spreads from those who have the block by then.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::{Env, Job};
use crate::message::JobMessage;
use crate::{BlockId, Stored};

/// How many readers one that is listed at a site gets from there.
const FAN_OUT: usize = 2;
/// Among so many members a holder serves all readers of a small block sooner than their wishes would come back.
const FEW_MEMBERS: usize = 16;
const SMALL_BYTES_MAX: u64 = 1 << 20;
/// Older lists are forgotten, which only has the next wish go further.
const LISTS_MAX: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Spread {
    /// Along the route to the holder.
    Wish { block: BlockId, holder: NodeId, reader: NodeId },
    /// To an earlier reader, which answers `reader` once it has the block or has given up.
    Refer { block: BlockId, reader: NodeId },
    /// To a reader: who has the block, or `None` for its holder.
    Source { block: BlockId, source: Option<NodeId> },
}

#[derive(Default)]
pub(super) struct Spreading {
    /// By block and holder: who has it or will have.
    lists: BTreeMap<(BlockId, NodeId), Vec<NodeId>>,
    oldest_first: VecDeque<(BlockId, NodeId)>,
    /// Who waits for this site's copies.
    referred: BTreeMap<BlockId, Vec<NodeId>>,
    /// The blocks whose fetch has failed here. It does not wish for them again, and lets nobody wait for them.
    missed: BTreeSet<BlockId>,
}

impl Job {
    /// Begins to copy a block that this site has not fetched before.
    pub(super) fn wish(&mut self, env: &mut Env<'_>, stored: &Arc<Stored>) {
        let members = env.core.view.members().len();
        let is_worth_it = members > if stored.size > SMALL_BYTES_MAX { 1 + FAN_OUT } else { FEW_MEMBERS };
        if is_worth_it && !self.holdings.spreading.missed.contains(&stored.id) {
            self.take_wish(env, stored.id, stored.holder, env.me);
        } else {
            env.core.stock.fetch(stored, env.out);
        }
    }

    pub(super) fn take_spread(&mut self, env: &mut Env<'_>, message: Spread) {
        match message {
            Spread::Wish { block, holder, reader } => self.take_wish(env, block, holder, reader),
            Spread::Refer { block, reader } => {
                self.holdings.spreading.referred.entry(block).or_default().push(reader);
                let is_coming = self.holdings.copies.get(&block).is_some_and(Option::is_some);
                if !is_coming || self.holdings.spreading.missed.contains(&block) {
                    self.answer_referred(env, block);
                }
            }
            Spread::Source { block, source } => {
                let Some(Some(fetch)) = self.holdings.copies.get(&block) else { return };
                let source = source.filter(|&source| source != env.me).unwrap_or(fetch.stored.holder);
                if source != fetch.stored.holder {
                    env.branch("a block is fetched from another reader");
                }
                env.core.stock.fetch(&fetch.stored.at(source, fetch.stored.custody), env.out);
            }
        }
    }

    pub(super) fn give_up_spreading(&mut self, env: &mut Env<'_>, block: BlockId) {
        self.holdings.spreading.missed.insert(block);
        self.answer_referred(env, block);
    }

    pub(super) fn answer_referred(&mut self, env: &mut Env<'_>, block: BlockId) {
        let source = env.core.stock.holds(block).then_some(env.me);
        for reader in self.holdings.spreading.referred.remove(&block).into_iter().flatten() {
            env.route(self.id, reader, JobMessage::Spread(Spread::Source { block, source }));
        }
    }

    fn take_wish(&mut self, env: &mut Env<'_>, block: BlockId, holder: NodeId, reader: NodeId) {
        // Only the routes among the homes stay the same for a generation, so one of them stands for a joiner.
        let root = if self.roster.rank(holder).is_some() { holder } else { self.roster.home(holder.0) };
        let onward = if self.is_home { self.roster.next_hop(env.me, root) } else { self.tree.parent() };
        let can_serve = |node| env.core.view.member(node).is_some_and(|member| !member.dials_only);
        let list = self.holdings.spreading.list(block, holder);
        if list.is_empty() {
            let here = (env.core.stock.holds(block) && can_serve(env.me)).then_some(env.me);
            list.extend(onward.map_or(Some(holder), |_| here));
        }
        let earlier = list.len().checked_sub(1).map(|last| list[last / FAN_OUT]);
        list.extend(can_serve(reader).then_some(reader));
        let (to, message) = match (earlier.filter(|&earlier| earlier != holder), onward) {
            (Some(earlier), _) => (earlier, Spread::Refer { block, reader }),
            (None, Some(onward)) if earlier.is_none() => (onward, Spread::Wish { block, holder, reader }),
            (None, _) => (reader, Spread::Source { block, source: None }),
        };
        env.route(self.id, to, JobMessage::Spread(message));
    }
}

impl Spreading {
    fn list(&mut self, block: BlockId, holder: NodeId) -> &mut Vec<NodeId> {
        if !self.lists.contains_key(&(block, holder)) {
            if self.oldest_first.len() == LISTS_MAX
                && let Some(oldest) = self.oldest_first.pop_front()
            {
                self.lists.remove(&oldest);
            }
            self.oldest_first.push_back((block, holder));
        }
        self.lists.entry((block, holder)).or_default()
    }
}
