//! What a run says that it did, and finding a closure of the evaluation in that.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::code::{self, Input, Output};
use crate::identity::{Closure, Likeness, Table, digest};

/// The choice of each try of code that a driver saw succeed, by [`Closure::digest_with`] its inputs.
pub type Choices = FxHashMap<u64, SmallVec<[u64; 2]>>;

#[derive(Default)]
pub struct Witness {
    pub starts: Table<Closure, Start>,
    pub choices: Choices,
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
#[derive(Default)]
pub struct Unexplained<'a> {
    /// Each with the position of the next that is alike and has the same inputs.
    starts: Vec<(&'a Closure, &'a Start, Option<usize>)>,
    /// By [`key`].
    firsts: FxHashMap<u64, usize>,
    /// How many are left, for rules with alternatives.
    counts: FxHashMap<Likeness, usize>,
}

impl<'a> Unexplained<'a> {
    pub fn new(witness: Option<&'a Witness>) -> Self {
        let all = witness.iter().flat_map(|witness| &witness.starts);
        let mut this =
            Self { starts: all.map(|(closure, start)| (closure, start, None)).collect(), ..Self::default() };
        this.starts.sort_by_key(|(_, start, _)| start.order);
        this.firsts.reserve(this.starts.len());
        for (position, (closure, start, next)) in this.starts.iter_mut().enumerate().rev() {
            *next = this.firsts.insert(key(&closure.likeness(), &start.inputs), position);
            if closure.rule().alternatives.len() > 1 {
                *this.counts.entry(closure.likeness()).or_default() += 1;
            }
        }
        this
    }

    /// Only for a rule with alternatives.
    pub fn has(&self, likeness: &Likeness) -> bool {
        self.counts.get(likeness).is_some_and(|count| *count > 0)
    }

    /// When the next closure of this likeness with these inputs started.
    pub fn order(&self, likeness: &Likeness, inputs: &[Input]) -> Option<usize> {
        Some(self.starts[*self.firsts.get(&key(likeness, inputs))?].1.order)
    }

    pub fn take(&mut self, likeness: &Likeness, inputs: &[Input]) -> Option<(&'a Closure, &'a Start)> {
        let (key, position) = self.firsts.remove_entry(&key(likeness, inputs))?;
        let (closure, start, next) = self.starts[position];
        self.firsts.extend(next.map(|next| (key, next)));
        self.counts.get_mut(likeness).into_iter().for_each(|count| *count -= 1);
        Some((closure, start))
    }
}

fn key(likeness: &Likeness, inputs: &[Input]) -> u64 {
    digest(&(likeness, code::fingerprint(inputs)))
}
