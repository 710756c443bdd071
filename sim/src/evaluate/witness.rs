//! What a run says that it did, and finding a closure of the evaluation in that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::code::{self, Input, Output};
use crate::identity::{Closure, Likeness};

#[derive(Default)]
pub struct Witness {
    pub starts: BTreeMap<Closure, Start>,
    /// For each try of code that a driver saw succeed: the fingerprint of its inputs, and its choice.
    pub choices: BTreeMap<Likeness, Vec<(u64, u64)>>,
    /// The closures that failed for the loss of their nodes.
    pub condemned: BTreeSet<Likeness>,
    /// Those that did so before their code ever started, as they are shown.
    pub blamed: Vec<String>,
    /// Whether the job was cut short.
    pub is_partial: bool,
}

impl Witness {
    pub fn condemns(&self, closure: &Closure) -> bool {
        self.condemned.contains(&closure.likeness())
            || self.blamed.iter().any(|shown| closure.to_string().starts_with(shown))
    }
}

#[derive(Clone, Default)]
pub struct Start {
    /// Closures that first started later have greater numbers.
    pub order: usize,
    pub inputs: Vec<Input>,
    pub tries: u32,
    /// The outcome that the sites took, if its code needed a slot and succeeded.
    pub output: Option<Output>,
}

/// The starts that no closure of the evaluation has accounted for yet. Of those that are alike and have the same
/// inputs, the earliest goes first, as the rounds of a loop do.
pub struct Unexplained<'a>(BTreeMap<(Likeness, u64), VecDeque<(&'a Closure, &'a Start)>>);

impl<'a> Unexplained<'a> {
    pub fn new(witness: Option<&'a Witness>) -> Self {
        let mut starts = Vec::from_iter(witness.iter().flat_map(|witness| &witness.starts));
        starts.sort_by_key(|(_, start)| start.order);
        let mut queues: BTreeMap<_, VecDeque<_>> = BTreeMap::new();
        for (closure, start) in starts {
            let key = (closure.likeness(), code::fingerprint(&start.inputs));
            queues.entry(key).or_default().push_back((closure, start));
        }
        Self(queues)
    }

    pub fn has(&self, likeness: &Likeness) -> bool {
        let mut alike = self.0.range((likeness.clone(), 0)..=(likeness.clone(), u64::MAX));
        alike.any(|(_, queue)| !queue.is_empty())
    }

    /// When the next closure of this likeness with these inputs started.
    pub fn order(&self, likeness: &Likeness, inputs: &[Input]) -> Option<usize> {
        Some(self.0.get(&(likeness.clone(), code::fingerprint(inputs)))?.front()?.1.order)
    }

    pub fn take(&mut self, likeness: &Likeness, inputs: &[Input]) -> Option<(&'a Closure, &'a Start)> {
        self.0.get_mut(&(likeness.clone(), code::fingerprint(inputs)))?.pop_front()
    }
}
