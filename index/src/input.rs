//! A closure's inputs, once they are there.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Entries;

/// What stands at one position of a closure's inputs. `B` is whatever the caller knows of a block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input<B> {
    /// Its name follows from the closure's binding.
    One(B),
    /// A gather, in name order.
    Many(Arc<Entries<B>>),
}

impl<B> Input<B> {
    pub fn blocks(&self) -> impl Iterator<Item = &B> {
        let (one, many) = match self {
            Self::One(block) => (Some(block), &[][..]),
            Self::Many(entries) => (None, entries.blocks()),
        };
        one.into_iter().chain(many)
    }
}

impl<B: Clone> Input<B> {
    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut B> {
        let (one, many) = match self {
            Self::One(block) => (Some(block), &mut [][..]),
            Self::Many(entries) => (None, Arc::make_mut(entries).blocks_mut()),
        };
        one.into_iter().chain(many)
    }
}
