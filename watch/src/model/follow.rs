//! Following a run on a net. A model may be ambiguous, so the run is at every marking that explains it.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::{END, Label, Net, Place, START, Transition};

/// Each event costs a step for each of them.
const MARKINGS_MAX: usize = 100_000;

/// The places that have tokens, in order.
type Marking = Vec<(Place, u64)>;

pub struct Follower<'n> {
    net: &'n Net,
    /// For each place, the transitions that take the walking token from it.
    exits: Vec<Vec<&'n Transition>>,
    /// After the last event, before any silent transition.
    markings: Vec<Marking>,
    mentioned: FxHashSet<usize>,
}

pub enum Misstep {
    /// What could have come instead, each with its place in the model.
    Expected(Vec<String>),
    TooAmbiguous(String),
}

impl<'n> Follower<'n> {
    pub fn new(net: &'n Net) -> Self {
        let mut exits = vec![Vec::new(); net.places.len()];
        net.transitions.iter().for_each(|transition| exits[transition.inputs[0].0].push(transition));
        let labels = net.transitions.iter().filter_map(|transition| transition.label.as_ref());
        Self {
            net,
            exits,
            markings: vec![vec![(START, 1)]],
            mentioned: labels.map(|label| label.event).collect(),
        }
    }

    pub fn minds(&self, event: usize) -> bool {
        self.mentioned.contains(&event)
    }

    pub fn step(&mut self, event: usize) -> Result<(), Misstep> {
        let reached = self.reach()?;
        let moves = reached.iter().flat_map(|marking| self.moves(marking));
        let is_it =
            |transition: &Transition| transition.label.as_ref().is_some_and(|label| label.event == event);
        self.markings = moves.filter(|(transition, _)| is_it(transition)).map(|(_, next)| next).collect();
        if self.markings.is_empty() { Err(self.expected(&reached)) } else { Ok(()) }
    }

    pub fn end(&self) -> Result<(), Misstep> {
        let reached = self.reach()?;
        if reached.iter().any(is_complete) { Ok(()) } else { Err(self.expected(&reached)) }
    }

    /// All markings that silent transitions lead to.
    fn reach(&self) -> Result<FxHashSet<Marking>, Misstep> {
        let (mut reached, mut open) = (FxHashSet::default(), self.markings.clone());
        while let Some(marking) = open.pop() {
            if !reached.contains(&marking) {
                let silent = self.moves(&marking).filter(|(transition, _)| transition.label.is_none());
                open.extend(silent.map(|(_, next)| next));
                reached.insert(marking);
            }
            if reached.len() > MARKINGS_MAX {
                return Err(Misstep::TooAmbiguous(format!(
                    "the run fits its model in more than {MARKINGS_MAX} ways at once, and is followed no further; \
                     a loop with a large count needs a body that cannot be empty"
                )));
            }
        }
        Ok(reached)
    }

    fn moves<'a>(&'a self, marking: &'a Marking) -> impl Iterator<Item = (&'n Transition, Marking)> + 'a {
        let exits = marking.iter().flat_map(|&(place, _)| &self.exits[place]);
        exits.filter_map(|&transition| Some((transition, transition.fire(marking)?)))
    }

    fn expected(&self, reached: &FxHashSet<Marking>) -> Misstep {
        // By the transitions' order in the net, which is that of the model, the rounds in which each could fire.
        let mut enabled = BTreeMap::<_, (&Label, BTreeSet<u64>)>::new();
        for marking in reached {
            for (transition, _) in self.moves(marking) {
                let Some(label) = &transition.label else { continue };
                let (_, rounds) = enabled
                    .entry(self.net.transitions.element_offset(transition))
                    .or_insert((label, BTreeSet::new()));
                rounds.extend(label.rounds.map(|(done, _)| tokens(marking, done) + 1));
            }
        }
        let show = |(label, rounds): (&Label, BTreeSet<u64>)| {
            let mut shown = label.family.clone();
            if !label.stages.is_empty() {
                shown += &format!(" in stage {}", label.stages.join(" > "));
            }
            if let (Some((_, count)), Some(round), 1) = (label.rounds, rounds.first(), rounds.len()) {
                shown += &format!(", round {round} of {count}");
            }
            format!("{shown} ({})", label.place)
        };
        let end = reached.iter().any(is_complete).then(|| "the end of the run".to_owned());
        Misstep::Expected(enabled.into_values().map(show).chain(end).collect())
    }
}

impl Transition {
    fn fire(&self, marking: &Marking) -> Option<Marking> {
        if self.inputs.iter().any(|&(place, weight)| tokens(marking, place) < weight) {
            return None;
        }
        let mut next = marking.clone();
        for (place, tokens) in &mut next {
            *tokens -= self::tokens(&self.inputs, *place);
        }
        for &(place, weight) in &self.outputs {
            match next.binary_search_by_key(&place, |&(place, _)| place) {
                Ok(at) => next[at].1 += weight,
                Err(at) => next.insert(at, (place, weight)),
            }
        }
        next.retain(|&(_, tokens)| tokens > 0);
        Some(next)
    }
}

fn tokens(marking: &[(Place, u64)], place: Place) -> u64 {
    marking.iter().find(|(marked, _)| *marked == place).map_or(0, |&(_, tokens)| tokens)
}

fn is_complete(marking: &Marking) -> bool {
    marking[..] == [(END, 1)]
}
