//! One join binding that waits for its inputs.

use std::sync::Arc;

use ride_closure::Name;
use smallvec::SmallVec;

use crate::{Input, Query};

#[derive(Debug)]
pub(crate) struct Entry<B> {
    /// One for each input of each alternative. Empty once the binding is decided.
    pub slots: SmallVec<[Slot<B>; 2]>,
    /// Deliveries still to come, a `*`'s aside. A decided entry stays to catch them.
    pub expected: u64,
}

#[derive(Clone, Debug)]
pub(crate) enum Slot<B> {
    Missing,
    /// A direct gather's entries so far, and for a range how many are still to come.
    Gathering(Box<(Vec<(Name, B)>, u64)>),
    /// A `*` that would fire short.
    Barred,
    Skipped,
    There(Input<B>),
}

pub(crate) enum Standing {
    Waits,
    Complete { alternative: usize },
    Skipped,
}

impl<B> Slot<B> {
    pub fn gathered(mut entries: Vec<(Name, B)>) -> Self {
        entries.sort_by(|a, b| a.0.segments.cmp(&b.0.segments));
        Self::There(Input::Many(Arc::new(entries)))
    }

    pub fn blocks(&self) -> impl Iterator<Item = &B> {
        let (gathering, there) = match self {
            Self::Gathering(gathering) => (&gathering.0[..], None),
            Self::There(input) => (&[][..], Some(input)),
            _ => (&[][..], None),
        };
        gathering.iter().map(|(_, block)| block).chain(there.into_iter().flat_map(Input::blocks))
    }
}

impl<B> Entry<B> {
    pub fn is_decided(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn standing(&self, query: &Query) -> Standing {
        let mut hopeless = true;
        for (alternative, inputs) in query.alternatives().enumerate() {
            if self.is_ruled_out(query, alternative) {
                continue;
            }
            if self.slots[inputs].iter().all(|slot| matches!(slot, Slot::There(_))) {
                return Standing::Complete { alternative };
            }
            hopeless = false;
        }
        if hopeless { Standing::Skipped } else { Standing::Waits }
    }

    /// Whether the alternative has a skipped input, or a variable that only empty `*` gathers would bind.
    pub fn is_ruled_out(&self, query: &Query, alternative: usize) -> bool {
        let empty =
            |&i: &usize| matches!(&self.slots[i], Slot::There(Input::Many(entries)) if entries.is_empty());
        self.slots[alternative * query.width..][..query.width]
            .iter()
            .any(|slot| matches!(slot, Slot::Skipped))
            || query.star_bound[alternative].iter().any(|stars| stars.iter().all(empty))
    }
}
