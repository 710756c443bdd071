//! Leases: holding a block for readers that are not known yet.
//!
//! A holder frees a block when the wrapping sum of its weights is zero. A lease adds a random token to that sum, and
//! gives it back in the end, less the reads and the further leases that it handed out meanwhile. Until then the sum
//! cannot be zero, in whatever order the others end, so handing out takes no message.

use ride_closure::{RuleId, Value};
use ride_index::Cause;
use serde::{Deserialize, Serialize};

use super::work::{WHOLE, Weight};
use super::{Env, Job};
use crate::block::Custody;
use crate::{Block, PlantedBug};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub block: Block,
    owed: Weight,
}

/// A value of a name, away from the job's own level.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Item {
    /// `None` if it is skipped.
    pub lease: Option<Lease>,
    pub marks: Marks,
}

/// What a block's closure says of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub maker: RuleId,
    pub labels: String,
    pub keep: bool,
}

/// What became of one result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Fruit {
    One(Lease),
    /// By their last segments.
    Many(Vec<(ride_closure::Values, Lease)>),
    Skipped,
    /// Its skip ends a recurrence, so all that its rule has yet to make is skipped.
    Ended,
    /// It will never come, and its readers are not told one by one.
    Lost(Cause),
    /// A closure that its own has published is to make it.
    Handed,
}

/// The next of a sequence of numbers that look random.
pub(super) fn stir(number: u64) -> u64 {
    Value::Int(number as i64).mix_into(0)
}

fn stir_wide(number: Weight) -> Weight {
    let low = stir(number as u64 ^ stir((number >> 64) as u64));
    Weight::from(stir(low)) << 64 | Weight::from(low)
}

impl Lease {
    /// The block's holder must get the token as weight, before it can miss it.
    pub fn new(block: Block, token: Weight) -> Self {
        Self { block, owed: token }
    }

    pub fn split(&mut self) -> Self {
        let token = stir_wide(self.owed);
        self.owed = self.owed.wrapping_sub(token);
        Self::new(self.block.clone(), token)
    }

    /// Hands out one whole read.
    pub fn read(&mut self) -> Block {
        self.owed = self.owed.wrapping_sub(WHOLE);
        self.block.clone()
    }

    /// Takes in another lease on the same block.
    pub fn absorb(&mut self, other: &Self) {
        self.owed = self.owed.wrapping_add(other.owed);
    }

    pub fn into_parts(self) -> (Block, Weight) {
        (self.block, self.owed)
    }
}

impl Item {
    pub fn split(&mut self) -> Self {
        Self { lease: self.lease.as_mut().map(Lease::split), marks: self.marks.clone() }
    }

    pub fn block(&self) -> Option<&Block> {
        self.lease.as_ref().map(|lease| &lease.block)
    }

    pub fn block_mut(&mut self) -> Option<&mut Block> {
        self.lease.as_mut().map(|lease| &mut lease.block)
    }
}

impl Marks {
    /// Adds what the closure that made a handed result says of it.
    pub fn join(&mut self, other: &Self) {
        // A recursion may hand the same labels back through every level.
        match format!(" {} ", other.labels).contains(&format!(" {} ", self.labels)) {
            true => self.labels.clone_from(&other.labels),
            false => self.add_labels(&other.labels),
        }
        self.keep |= other.keep;
    }

    pub fn add_labels(&mut self, labels: &str) {
        for word in labels.split_whitespace() {
            self.labels.extend((!self.labels.is_empty()).then_some(' '));
            self.labels.push_str(word);
        }
    }
}

impl Fruit {
    pub fn split(&mut self) -> Self {
        match self {
            Self::One(lease) => Self::One(lease.split()),
            Self::Many(entries) => {
                Self::Many(entries.iter_mut().map(|(last, lease)| (last.clone(), lease.split())).collect())
            }
            other => other.clone(),
        }
    }
}

impl Block {
    /// The block, if its holder counts its reads.
    pub(super) fn counted(&self) -> Option<&std::sync::Arc<crate::Stored>> {
        self.stored().filter(|stored| stored.custody != Custody::Pinned)
    }
}

impl Job {
    /// A number that no site has drawn before, in any generation.
    pub(super) fn draw(&mut self, env: &Env<'_>) -> Weight {
        self.draws += 1;
        stir_wide(Weight::from(env.me.0 ^ stir(self.id.generation)) << 64 | Weight::from(self.draws))
    }

    pub(super) fn give_back(&mut self, env: &mut Env<'_>, lease: Option<Lease>) {
        if let Some(Lease { block: Block::Stored(stored), owed }) = lease
            && !env.has_bug(PlantedBug::NeverRelease)
        {
            self.release(env, &stored, owed);
        }
    }
}
