//! Work: a closure whose inputs are complete, or a range of them.

use std::sync::Arc;

use ride_closure::{Binding, Code, Cursor, RuleId, Step};
use ride_index::{Query, Wiring};
use ride_monitor::usage::Trail;
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::echo::Place;
use super::lending::Hearing;
use super::tie::{Form, Recipe, ScopeId, Setting, Tie};
use crate::block::Custody;
use crate::memory::{Fate, Given, Stage};
use crate::{Block, Input, Lineage, Stored};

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
#[expect(
    clippy::large_enum_variant,
    reason = "nearly all are closures, and a box would cost each an allocation"
)]
pub(crate) enum Work {
    Closure(Closure),
    Range(Box<Range>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Closure {
    /// Its row in the tallies: its rule in the job's plan, or one past the last if it is published.
    pub rule: RuleId,
    pub tie: Option<Box<Tie>>,
    pub binding: Binding,
    pub action: Action,
    /// How many tries have started.
    pub tries: u32,
    pub course: Course,
    /// If it only runs again for its absent results: the site that holds those, and its number for them.
    pub remake: Option<Box<(NodeId, u64)>>,
    pub hearing: Option<Box<Hearing>>,
    /// What made it ready. It gets one as it is queued.
    pub trail: Trail,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Course {
    Fresh,
    /// It has no receipt.
    Asked,
    /// A node was lost while it ran, so it takes all the slots of the next.
    Alone,
    /// It only stands for a gang's closure, on a node other than the captain's.
    Mate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Range {
    pub rule: RuleId,
    pub tie: Option<Box<Tie>>,
    pub cursor: Cursor,
    pub action: Action,
    pub trail: Trail,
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
    /// For this cause, unless an equal closure stands for it.
    Fail(Box<str>),
}

impl Closure {
    pub fn new((rule, tie): Place, binding: Binding, action: Action) -> Self {
        Self {
            rule,
            tie,
            binding,
            action,
            tries: 0,
            course: Course::Fresh,
            remake: None,
            hearing: None,
            trail: Trail::default(),
        }
    }

    pub(super) fn form<'a>(&'a self, wiring: &'a Wiring) -> Form<'a> {
        Form::new(wiring, self.rule, self.tie.as_deref())
    }

    pub fn recipe(&self) -> Option<&Arc<Recipe>> {
        self.tie.as_ref()?.recipe.as_ref()
    }

    pub fn setting(&self) -> Option<&Arc<Setting>> {
        self.tie.as_ref()?.setting.as_ref()
    }

    pub fn is_call_of_tree(&self) -> bool {
        self.tie.as_ref().is_some_and(|tie| matches!(tie.scope, ScopeId::Tree(_)))
    }

    /// Whether it is a call of a tree other than the last, so that its result is not yet the one that its rule names.
    pub fn is_partial(&self) -> bool {
        self.is_call_of_tree() && self.tie.as_ref().is_some_and(|tie| tie.whole.is_none())
    }

    /// Its rule and lineage, as notes give them.
    pub fn noted(&self) -> (RuleId, Option<Lineage>) {
        let plan = self.recipe().map(|recipe| recipe.plan.clone());
        (
            if plan.is_some() { 0 } else { self.rule },
            self.tie.as_ref().map(|tie| Lineage { digest: tie.lineage, plan }),
        )
    }

    pub fn into_fate(self, wiring: &Wiring, stage: Stage) -> Fate {
        let given = match self.tie.as_ref().and_then(|tie| tie.whole.as_deref()) {
            Some(whole) => whole.into(),
            None => Given::of(self.form(wiring).rule, self.action.inputs()),
        };
        let plan = self.recipe().map(|recipe| recipe.plan.clone());
        Fate { rule: if plan.is_some() { 0 } else { self.rule }, binding: self.binding, stage, plan, given }
    }
}

impl Form<'_> {
    /// Whether the work is only bookkeeping, which is done where it is and by a node without slots too.
    pub fn stays_here(&self, action: &Action) -> bool {
        !matches!(action, Action::Run { .. })
            || matches!(self.rule.code, Code::Load(_) | Code::Save(_) | Code::Unlink(_))
    }

    pub fn is_at_home(&self, action: &Action) -> bool {
        matches!(action, Action::Run { .. }) && matches!(self.rule.code, Code::Load(_) | Code::Save(_))
    }

    /// Whether the rule's closures are one range, which consumes nothing as it goes.
    pub fn is_source(&self) -> bool {
        self.rule
            .inputs()
            .flat_map(|input| input.variables())
            .all(|variable| Some(variable) == self.rule.round())
    }

    /// Those of a closure's inputs that its code sees.
    pub fn visible<'i>(&self, inputs: &'i [Input]) -> &'i [Input] {
        &inputs[..inputs.len().min(self.rule.input_locals.len())]
    }
}

impl Work {
    pub fn closure_mut(&mut self) -> Option<&mut Closure> {
        if let Self::Closure(closure) = self { Some(closure) } else { None }
    }

    /// Gives a closure that has no trail yet that of its cause.
    pub fn follow(&mut self, trail: Trail) {
        if let Some(closure) = self.closure_mut().filter(|closure| closure.trail.at == 0) {
            closure.trail = trail;
        }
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

    /// How many blocks it carries, and one for itself.
    pub fn bulk(&self) -> usize {
        let blocks = |input: &Input| if let Input::Many(entries) = input { entries.len() } else { 1 };
        1 + self.parts().1.inputs().iter().map(blocks).sum::<usize>()
    }

    pub fn parts(&self) -> (RuleId, &Action) {
        match self {
            Self::Closure(closure) => (closure.rule, &closure.action),
            Self::Range(range) => (range.rule, &range.action),
        }
    }

    pub fn tie(&self) -> Option<&Tie> {
        match self {
            Self::Closure(Closure { tie, .. }) => tie.as_deref(),
            Self::Range(range) => range.tie.as_deref(),
        }
    }

    pub fn tie_mut(&mut self) -> Option<&mut Tie> {
        match self {
            Self::Closure(Closure { tie, .. }) => tie.as_deref_mut(),
            Self::Range(range) => range.tie.as_deref_mut(),
        }
    }

    pub(super) fn form<'a>(&'a self, wiring: &'a Wiring) -> Form<'a> {
        Form::new(wiring, self.rule(), self.tie())
    }

    /// `code_files` are the job's.
    pub fn fits(&self, wiring: &Wiring, code_files: &[Block]) -> bool {
        let ((row, action), rows) = (self.parts(), wiring.plan.rules.len());
        let has_rule = match self.tie() {
            Some(Tie { recipe: Some(recipe), setting, .. }) => {
                row == rows && recipe.fits(setting.as_ref().map_or(code_files, |setting| &setting.code_files))
            }
            tie => row < rows && tie.is_none_or(|tie| tie.setting.is_none()),
        };
        if !has_rule {
            return false;
        }
        let (rule, alternative) = (self.form(wiring).rule, action.alternative());
        let width = rule.alternatives.get(alternative).map(Vec::len).or((alternative == 0).then_some(0));
        (width == Some(action.inputs().len()) || !matches!(action, Action::Run { .. }))
            && match self {
                Self::Closure(closure) => closure.binding.len() == rule.variables.len(),
                Self::Range(range) => range.cursor.fits(rule),
            }
    }
}

impl Range {
    pub(super) fn form<'a>(&'a self, wiring: &'a Wiring) -> Form<'a> {
        Form::new(wiring, self.rule, self.tie.as_deref())
    }

    pub fn step(&mut self, wiring: &Wiring) -> Option<Step> {
        self.cursor.step(Form::new(wiring, self.rule, self.tie.as_deref()).rule)
    }

    /// Whether its `for` is empty, or its `where` keeps nothing, as far as a short look can tell.
    pub fn has_no_closure(&self, wiring: &Wiring) -> bool {
        const STEPS_MAX: usize = 1 << 20;
        let (rule, mut cursor) = (self.form(wiring).rule, self.cursor.clone());
        let is_closure = |step: Step| match step {
            Step::Nothing => false,
            Step::Binding(binding) => rule.keeps(&binding) != Ok(false),
            Step::Fault(..) => true,
        };
        rule.keeps(cursor.start()) == Ok(false)
            || (!std::iter::from_fn(|| cursor.step(rule)).take(STEPS_MAX).any(is_closure)
                && cursor.positions_left() == 0)
    }

    /// That of a part of it.
    pub(super) fn place(&mut self) -> Place {
        (self.rule, self.tie.as_mut().map(|tie| tie.split()))
    }

    /// Gives away the later half, and keeps some work.
    pub fn halve(&mut self) -> Option<Box<Self>> {
        self.can_split().then(|| self.split(1, 2))?
    }

    /// Gives away the later `part / whole`.
    pub fn split(&mut self, part: u64, whole: u64) -> Option<Box<Self>> {
        let weight = match self.action {
            Action::Run { weight, .. } => weight,
            Action::Seed => 0,
            Action::Skip | Action::Fail(_) => return None,
        };
        let cursor = self.cursor.split(part, whole)?;
        let action = self.action.share(weight / Weight::from(whole) * Weight::from(part.min(whole)));
        let (rule, tie) = self.place();
        Some(Box::new(Self { rule, tie, cursor, action, trail: self.trail }))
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
            Self::Skip | Self::Seed | Self::Fail(_) => &[],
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

    /// The stored blocks that it has a read of. In a scope those are all.
    pub fn reads<'a>(
        &'a self,
        query: &'a Query,
        tie: Option<&Tie>,
    ) -> impl Iterator<Item = &'a Stored> + use<'a> {
        let is_tied = tie.is_some();
        self.blocks(move |input| is_tied || query.is_direct(input)).filter_map(|b| b.stored().map(|s| &**s))
    }

    pub fn absent_blocks(&self) -> impl Iterator<Item = &Stored> {
        let stored = self.blocks(|_| true).filter_map(Block::stored);
        stored.filter(|stored| stored.custody == Custody::Absent).map(|stored| &**stored)
    }

    /// About how much the chosen inputs add to a message.
    pub fn carried_bytes(&self, chosen: impl Fn(usize) -> bool) -> u64 {
        let carried = |block: &Block| BLOCK_OVERHEAD_BYTES + block.carried_bytes();
        self.blocks(chosen).map(carried).sum()
    }

    /// `chosen` takes an input's position among all alternatives.
    fn blocks(&self, chosen: impl Fn(usize) -> bool) -> impl Iterator<Item = &Block> {
        let first = self.alternative() * self.inputs().len();
        let inputs = self.inputs().iter().enumerate().filter(move |(position, _)| chosen(first + position));
        inputs.flat_map(|(_, input)| input.blocks())
    }
}
