//! What a closure was given, in short: enough to follow a lineage, and to tell which input differs from an earlier job's.

use ride_closure::{Rule, Values};
use serde::{Deserialize, Serialize};

use crate::{Block, Input, codec};

/// How many of one gather's entries are remembered, while there is room.
const ENTRIES_MAX: usize = 10_000;

/// One input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Given {
    /// Only for users' code: the rest is too quick to be worth the hashing.
    pub digest: Option<u64>,
    /// For a gather: how many entries it had, and the first of them, each with its digest or else 0.
    pub gathered: Option<u64>,
    pub entries: Vec<(Values, u64)>,
}

impl Given {
    /// One for each input, or none if the rule and the binding tell all.
    pub fn of(rule: &Rule, inputs: &[Input]) -> Box<[Self]> {
        let is_hashed = rule.code.executor().is_some();
        if !is_hashed && inputs.iter().all(|input| matches!(input, Input::One(_))) {
            return Box::default();
        }
        let given = |input: &Input| match input {
            Input::One(block) => {
                Self { digest: is_hashed.then(|| digest(block)), gathered: None, entries: Vec::new() }
            }
            Input::Many(all) => {
                let (mut entries, mut sum) = (Vec::new(), 0);
                for (name, block) in all.iter().take(if is_hashed { usize::MAX } else { ENTRIES_MAX }) {
                    let digest = if is_hashed { digest(block) } else { 0 };
                    sum = name.segments.iter().fold(sum ^ digest, |sum, segment| segment.mix_into(sum));
                    entries.extend((entries.len() < ENTRIES_MAX).then_some((name.segments, digest)));
                }
                Self { digest: is_hashed.then_some(sum), gathered: Some(all.len() as u64), entries }
            }
        };
        inputs.iter().map(given).collect()
    }
}

/// Of a block's content, wherever it is.
pub(crate) fn digest(block: &Block) -> u64 {
    let word = |bytes: &[u8; 32]| bytes.first_chunk().copied().map_or(0, u64::from_le_bytes);
    if let Some(stored) = block.stored() {
        return word(&stored.digest) ^ stored.kind as u64;
    }
    let mut hasher = blake3::Hasher::new();
    codec::encode_into(block, &mut hasher);
    word(hasher.finalize().as_bytes())
}
