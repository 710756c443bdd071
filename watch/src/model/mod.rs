//! The experiment's model, as a Petri net.
//!
//! One token walks through the net, and is the run's position. A loop with a count has two more places, whose tokens
//! are the rounds that are left and those that are done. So the net's size does not depend on counts.

mod build;
mod export;
mod follow;

pub(crate) use build::compile;
pub(crate) use follow::{Follower, Misstep};

/// A position in [`Net::places`].
type Place = usize;

/// A run begins with a token here, and is complete with one at [`END`] and no other.
const START: Place = 0;
const END: Place = 1;

#[derive(Debug)]
pub struct Net {
    /// Their names. Most have none.
    places: Vec<&'static str>,
    transitions: Vec<Transition>,
}

#[derive(Debug)]
struct Transition {
    /// Without one, it fires unseen.
    label: Option<Label>,
    /// Each with its arc's weight. The first is where the walking token stands.
    inputs: Vec<(Place, u64)>,
    outputs: Vec<(Place, u64)>,
}

/// An event where it stands in the model.
#[derive(Debug)]
struct Label {
    event: usize,
    family: String,
    /// The stages around it, from the outermost.
    stages: Vec<String>,
    /// As `file:line:column`.
    place: String,
    /// Of the innermost loop around it that has a count: the place of the rounds that are done, and the count.
    rounds: Option<(Place, u64)>,
}
