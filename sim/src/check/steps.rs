//! The steps of one generation. There may be tens of millions, so the plain ones are kept encoded, in about a sixth of
//! their size.

use std::time::Duration;

use ride_closure::{Binding, Name, RuleId};
use ride_site::{Block, Input, Made, Step, codec};
use serde::{Deserialize, Serialize};

/// A step with larger inline blocks shares them with others, and stays as it is.
const INLINE_BYTES_MAX: u64 = 32;

#[derive(Default)]
pub struct Steps {
    /// For each: the length, and then its time in nanoseconds, its node and its [`Packed`].
    bytes: Vec<u8>,
    whole: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
enum Packed {
    Started(RuleId, Binding, Vec<Input>, bool),
    Recalled(RuleId, Binding, Vec<Input>),
    Finished(RuleId, Binding, Vec<Made>),
    Made(Option<RuleId>, Name, Block),
    /// A position in [`Steps::whole`].
    Whole(usize),
}

impl Steps {
    pub fn push(&mut self, at: Duration, node: usize, step: Step) {
        let is_light = |block: &Block| block.stored().is_some() || block.size() <= INLINE_BYTES_MAX;
        let are_light = |inputs: &[Input]| {
            inputs.iter().all(|input| matches!(input, Input::One(block) if is_light(block)))
        };
        let packed = match step {
            Step::Started { rule, lineage: None, binding, inputs, remake } if are_light(&inputs) => {
                Packed::Started(rule, binding, inputs, remake)
            }
            Step::Recalled { rule, lineage: None, binding, inputs } if are_light(&inputs) => {
                Packed::Recalled(rule, binding, inputs)
            }
            Step::Finished { rule, lineage: None, binding, made } => Packed::Finished(rule, binding, made),
            Step::Made { by, name, block } if is_light(&block) => Packed::Made(by, name, block),
            step => {
                self.whole.push(step);
                Packed::Whole(self.whole.len() - 1)
            }
        };
        let bytes = codec::encode(&(at.as_nanos() as u64, node, packed)).expect("a step can be encoded");
        self.bytes.extend((bytes.len() as u32).to_le_bytes());
        self.bytes.extend(bytes);
    }

    /// Each with when and where it was noted.
    pub fn iter(&self) -> impl Iterator<Item = (Duration, usize, Step)> + Clone {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let bytes;
            (bytes, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
            let (at, node, packed) = codec::decode(bytes).expect("the step was encoded here");
            let step = match packed {
                Packed::Started(rule, binding, inputs, remake) => {
                    Step::Started { rule, lineage: None, binding, inputs, remake }
                }
                Packed::Recalled(rule, binding, inputs) => {
                    Step::Recalled { rule, lineage: None, binding, inputs }
                }
                Packed::Finished(rule, binding, made) => {
                    Step::Finished { rule, lineage: None, binding, made }
                }
                Packed::Made(by, name, block) => Step::Made { by, name, block },
                Packed::Whole(position) => self.whole[position].clone(),
            };
            Some((Duration::from_nanos(at), node, step))
        })
    }
}
