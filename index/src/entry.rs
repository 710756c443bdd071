//! One join binding that waits for its inputs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Entries, Input, Query};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry<B> {
    /// One for each input of each alternative. Empty once the binding is decided.
    pub slots: SmallVec<[Slot<B>; 2]>,
    /// Deliveries still to come, a `*`'s aside. A decided entry stays to catch them.
    pub expected: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Slot<B> {
    Missing,
    /// A direct gather's entries so far, and how many of those that it could have are still to come.
    Gathering(Box<(Entries<B>, u64)>),
    /// A shared range, of which all but so many first names are known to be there.
    Awaiting(u64),
    /// An index is negative, so the binding does not have this alternative.
    Void,
    /// A `*` that would fire short.
    Barred,
    Skipped,
    /// A `*` that matches only skipped blocks.
    AllSkipped,
    There(Input<B>),
}

pub(crate) enum Standing {
    Waits,
    Complete { alternative: usize },
    Skipped,
}

impl<B> Slot<B> {
    pub fn gathered(mut entries: Entries<B>) -> Self {
        entries.sort();
        Self::There(Input::Many(Arc::new(entries)))
    }

    /// What a gather has so far.
    pub fn entries(&self) -> Option<&Entries<B>> {
        match self {
            Self::Gathering(gathering) => Some(&gathering.0),
            Self::There(Input::Many(entries)) => Some(entries),
            _ => None,
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = &B> {
        let one = if let Self::There(Input::One(block)) = self { Some(block) } else { None };
        self.entries().into_iter().flat_map(Entries::blocks).chain(one)
    }
}

impl<B> Entry<B> {
    pub fn is_decided(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn standing(&self, query: &Query) -> Standing {
        let (mut skipped, mut open) = (false, false);
        for (alternative, inputs) in query.alternatives().enumerate() {
            if self.slots[inputs.clone()].iter().any(|slot| matches!(slot, Slot::Void)) {
                continue;
            }
            if self.is_ruled_out(query, alternative) {
                skipped = true;
            } else if inputs.into_iter().all(|input| self.is_filled(query, input)) {
                return Standing::Complete { alternative };
            } else {
                open = true;
            }
        }
        if skipped && !open { Standing::Skipped } else { Standing::Waits }
    }

    /// Whether the alternative has a skipped input, or a variable that only skipped matches of a `*` bind.
    pub fn is_ruled_out(&self, query: &Query, alternative: usize) -> bool {
        let skipped = |stars: &Vec<usize>| stars.iter().any(|&i| matches!(self.slots[i], Slot::AllSkipped));
        self.slots[alternative * query.width..][..query.width]
            .iter()
            .any(|slot| matches!(slot, Slot::Skipped))
            || query.star_bound[alternative].iter().any(|stars| self.are_empty(stars) && skipped(stars))
    }

    /// A `*` fires on nothing only if something else binds its variables.
    pub fn is_filled(&self, query: &Query, input: usize) -> bool {
        let mut groups = query.star_bound[input / query.width].iter();
        matches!(self.slots[input], Slot::There(_) | Slot::AllSkipped)
            && !groups.any(|stars| stars.contains(&input) && self.are_empty(stars))
    }

    fn are_empty(&self, stars: &[usize]) -> bool {
        stars.iter().all(|&input| match &self.slots[input] {
            Slot::There(Input::Many(entries)) => entries.is_empty(),
            slot => matches!(slot, Slot::AllSkipped),
        })
    }
}
