//! Work: a closure whose inputs are complete, or a range of them.

use ride_closure::{Binding, Cursor, Plan, RuleId};
use ride_index::Query;
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::block::Custody;
use crate::{Block, Input, Stored};

/// A share in one read of a stored block. Its holder frees the block when all shares have come back, so a range
/// can be split and expanded without telling the holder.
pub(crate) type Weight = u128;

pub(super) const WHOLE: Weight = 1 << 96;

/// A range with less is not split, so that it has a share for each of its closures.
const SPLIT_WEIGHT_MIN: Weight = 1 << 64;

/// Work that would make a larger message stays where it is, well within the limit of a frame.
pub(super) const CARRIED_BYTES_MAX: u64 = 256 << 20;

/// About what a name and a block's description take in a message.
pub(super) const BLOCK_OVERHEAD_BYTES: u64 = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Work {
    Closure(Closure),
    Range(Box<Range>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Closure {
    pub rule: RuleId,
    pub binding: Binding,
    pub action: Action,
    /// How many tries have started.
    pub tries: u32,
    pub course: Course,
    /// If it only runs again for its absent results: the site that holds those, and its number for them.
    pub remake: Option<Box<(NodeId, u64)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Course {
    Fresh,
    /// It has no receipt.
    Asked,
    /// A node was lost while it ran, so it takes all the slots of the next.
    Alone,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Range {
    pub rule: RuleId,
    pub cursor: Cursor,
    pub action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Action {
    Run {
        alternative: usize,
        inputs: SmallVec<[Input; 2]>,
        weight: Weight,
    },
    Skip,
    /// Only for a range: hand each binding to its decider, which waits for the inputs.
    Seed,
}

impl Closure {
    pub fn new(rule: RuleId, binding: Binding, action: Action) -> Self {
        Self { rule, binding, action, tries: 0, course: Course::Fresh, remake: None }
    }
}

impl Work {
    pub fn closure_mut(&mut self) -> Option<&mut Closure> {
        if let Self::Closure(closure) = self { Some(closure) } else { None }
    }

    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        let action = match self {
            Self::Closure(closure) => &mut closure.action,
            Self::Range(range) => &mut range.action,
        };
        let inputs = if let Action::Run { inputs, .. } = action { &mut inputs[..] } else { &mut [] };
        inputs.iter_mut().flat_map(Input::blocks_mut)
    }

    pub fn rule(&self) -> RuleId {
        self.parts().0
    }

    pub fn parts(&self) -> (RuleId, &Action) {
        match self {
            Self::Closure(closure) => (closure.rule, &closure.action),
            Self::Range(range) => (range.rule, &range.action),
        }
    }

    pub fn fits(&self, plan: &Plan) -> bool {
        let (rule, action) = self.parts();
        let (Some(rule), alternative) = (plan.rules.get(rule), action.alternative()) else { return false };
        let width = rule.alternatives.get(alternative).map(Vec::len).or((alternative == 0).then_some(0));
        (width == Some(action.inputs().len()) || !matches!(action, Action::Run { .. }))
            && match self {
                Self::Closure(closure) => closure.binding.len() == rule.variables.len(),
                Self::Range(range) => range.cursor.fits(rule),
            }
    }
}

impl Range {
    /// Gives away the later half, and keeps some work.
    pub fn halve(&mut self) -> Option<Box<Self>> {
        self.can_split().then(|| self.split(1, 2))?
    }

    /// Gives away the later `part / whole`.
    pub fn split(&mut self, part: u64, whole: u64) -> Option<Box<Self>> {
        let Action::Run { weight, .. } = self.action else { return None };
        let cursor = self.cursor.split(part, whole)?;
        let action = self.action.share(weight / Weight::from(whole) * Weight::from(part.min(whole)));
        Some(Box::new(Self { rule: self.rule, cursor, action }))
    }

    pub fn can_split(&self) -> bool {
        matches!(self.action, Action::Run { weight, .. } if weight >= SPLIT_WEIGHT_MIN)
            && self.cursor.positions_left() >= 2
    }
}

impl Action {
    pub fn without_inputs() -> Self {
        Self::Run { alternative: 0, inputs: SmallVec::new(), weight: WHOLE }
    }

    pub fn inputs(&self) -> &[Input] {
        match self {
            Self::Run { inputs, .. } => inputs,
            Self::Skip | Self::Seed => &[],
        }
    }

    pub fn alternative(&self) -> usize {
        if let Self::Run { alternative, .. } = self { *alternative } else { 0 }
    }

    /// The same action, with a part of this one's weight.
    pub fn share(&mut self, part: Weight) -> Self {
        let Self::Run { alternative, inputs, weight } = self else { return self.clone() };
        let part = part.min(*weight);
        *weight -= part;
        Self::Run { alternative: *alternative, inputs: inputs.clone(), weight: part }
    }

    /// The stored blocks that were handed to this binding for itself. Shared ones are held until the rule is
    /// complete, and their copies serve many closures.
    pub fn own_blocks<'a>(&'a self, query: &'a Query) -> impl Iterator<Item = &'a Stored> {
        self.blocks(|input| query.is_direct(input)).filter_map(|block| block.stored().map(|stored| &**stored))
    }

    pub fn absent_blocks(&self) -> impl Iterator<Item = &Stored> {
        let stored = self.blocks(|_| true).filter_map(Block::stored);
        stored.filter(|stored| stored.custody == Custody::Absent).map(|stored| &**stored)
    }

    /// About how much the chosen inputs add to a message.
    pub fn carried_bytes(&self, chosen: impl Fn(usize) -> bool) -> u64 {
        let carried =
            |block: &Block| BLOCK_OVERHEAD_BYTES + if block.stored().is_some() { 0 } else { block.size() };
        self.blocks(chosen).map(carried).sum()
    }

    /// `chosen` takes an input's position among all alternatives.
    fn blocks(&self, chosen: impl Fn(usize) -> bool) -> impl Iterator<Item = &Block> {
        let first = self.alternative() * self.inputs().len();
        let inputs = self.inputs().iter().enumerate().filter(move |(position, _)| chosen(first + position));
        inputs.flat_map(|(_, input)| input.blocks())
    }
}
