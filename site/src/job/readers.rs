//! What passes between a block's holder and its readers. In a large network thousands may read one block, so their
//! words are joined at each hop, and the holder's is split at each.

use std::collections::BTreeMap;

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::work::{WHOLE, Weight};
use super::{Env, Job};
use crate::BlockId;
use crate::message::JobMessage;

const WORDS_PER_MESSAGE_MAX: usize = 4096;

/// To a block's holder.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Word {
    /// Some of its reads are over.
    Release(BlockId, Weight),
    /// This node has a copy.
    Copied(BlockId, NodeId),
}

impl Job {
    pub(super) fn tell_holder(&mut self, env: &mut Env<'_>, holder: NodeId, word: Word) {
        // A whole read is seldom one of many, and the origin's must stay behind the pin of a save.
        let is_shared = !matches!(word, Word::Release(_, weight) if weight.is_multiple_of(WHOLE));
        if is_shared && self.roster.is_large() && ![holder, self.admission.origin].contains(&env.me) {
            self.holdings.words.add(holder, vec![word]);
        } else {
            env.route(self.id, holder, JobMessage::Word(word));
        }
    }

    pub(super) fn take_word(&mut self, env: &mut Env<'_>, word: Word) {
        match word {
            Word::Release(block, weight) => self.take_release(env, block, weight),
            Word::Copied(block, at) => self.copied(env, block, at),
        }
    }

    pub(super) fn take_words(&mut self, env: &mut Env<'_>, holder: NodeId, words: Vec<Word>) {
        match holder == env.me {
            true => words.into_iter().for_each(|word| self.take_word(env, word)),
            false => self.holdings.words.add(holder, words),
        }
    }

    /// A frozen site holds none back, since a checkpoint waits only for those that have been sent.
    pub(super) fn pass_words(&mut self, env: &mut Env<'_>) {
        for (holder, words) in self.holdings.words.take(env.now, !self.frozen) {
            let hop = self.roster.next_hop(env.me, holder).unwrap_or(holder);
            for words in words.chunks(WORDS_PER_MESSAGE_MAX) {
                env.route(self.id, hop, JobMessage::Words(holder, words.to_vec()));
            }
        }
    }

    /// Tells these nodes that no closure will read the block again.
    pub(super) fn free_copies(&self, env: &mut Env<'_>, block: BlockId, copies: Vec<NodeId>) {
        let mut by_hop = BTreeMap::<_, Vec<_>>::new();
        for at in copies {
            by_hop.entry(self.roster.next_hop(env.me, at).unwrap_or(at)).or_default().push(at);
        }
        for (hop, copies) in by_hop {
            let to = if let [only] = copies[..] { only } else { hop };
            env.route(self.id, to, JobMessage::Freed(block, copies));
        }
    }

    pub(super) fn take_freed(&mut self, env: &mut Env<'_>, block: BlockId, mut copies: Vec<NodeId>) {
        if copies.contains(&env.me) {
            copies.retain(|&at| at != env.me);
            self.drop_copy(env, block);
        }
        self.free_copies(env, block, copies);
    }
}
