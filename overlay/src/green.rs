//! The green protocol's two ends: the register at a name's home, and the claims that a site awaits.
//!
//! All claims that could collide go to one home, whichever cluster they come from. The home puts them in
//! order and records the first, so one round trip gives a verdict that no other site can contradict.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Colour<R> {
    Green,
    /// Refused, because of this rival.
    Red(R),
}

impl<R> Colour<R> {
    pub fn map<S>(self, show: impl FnOnce(R) -> S) -> Colour<S> {
        if let Self::Red(rival) = self { Colour::Red(show(rival)) } else { Colour::Green }
    }

    /// The sum of two colours is green only if both are.
    pub fn and(self, other: Self) -> Self {
        if matches!(self, Self::Green) { other } else { self }
    }
}

/// The claims that one home holds. A name is a prefix `P` and a last segment `S`; its owner is an `O`.
#[derive(Clone, Debug)]
pub struct Register<P, S, O> {
    claims: FxHashMap<(P, Option<S>), O>,
    /// The first name under each prefix, which is the rival of a later claim to all of it.
    firsts: FxHashMap<P, S>,
}

impl<P, S, O> Default for Register<P, S, O> {
    fn default() -> Self {
        Self { claims: FxHashMap::default(), firsts: FxHashMap::default() }
    }
}

impl<P: Clone + Eq + Hash, S: Clone + Eq + Hash, O: Clone> Register<P, S, O> {
    /// Claims one name, or with no `last` every name under the prefix. Red gives the last segment of the name
    /// that both want, if either named one, and its owner.
    pub fn claim(&mut self, prefix: P, last: Option<S>, owner: O) -> Colour<(Option<S>, O)> {
        if let Some(rival) = self.rival(&prefix, last.clone()) {
            return Colour::Red(rival);
        }
        self.claims.insert((prefix.clone(), last.clone()), owner);
        if let Some(last) = last {
            self.firsts.entry(prefix).or_insert(last);
        }
        Colour::Green
    }

    /// What such a claim would be refused for.
    pub fn rival(&self, prefix: &P, last: Option<S>) -> Option<(Option<S>, O)> {
        let other = if last.is_some() { None } else { self.firsts.get(prefix).cloned() };
        match self.claims.get(&(prefix.clone(), other.clone())) {
            Some(rival) => Some((last.or(other), rival.clone())),
            None => self.claims.get(&(prefix.clone(), last.clone())).map(|rival| (last, rival.clone())),
        }
    }

    /// The green claims, in no order.
    pub fn claims(&self) -> impl ExactSizeIterator<Item = (&(P, Option<S>), &O)> {
        self.claims.iter()
    }
}

/// The things `T` that may not start until all their claims are answered.
#[derive(Debug)]
pub struct Claimants<T, R> {
    next: u64,
    waiting: FxHashMap<u64, (T, usize, Colour<R>)>,
}

impl<T, R> Default for Claimants<T, R> {
    fn default() -> Self {
        Self { next: 0, waiting: FxHashMap::default() }
    }
}

impl<T, R> Claimants<T, R> {
    /// Gives the number that the answers to its `claims`, at least one, must carry.
    pub fn wait(&mut self, claimant: T, claims: usize) -> u64 {
        self.next += 1;
        self.waiting.insert(self.next, (claimant, claims, Colour::Green));
        self.next
    }

    /// Gives the claimant and its verdict with the last answer.
    pub fn answer(&mut self, number: u64, colour: Colour<R>) -> Option<(T, Colour<R>)> {
        let (claimant, left, sum) = self.waiting.remove(&number)?;
        if left <= 1 {
            return Some((claimant, sum.and(colour)));
        }
        self.waiting.insert(number, (claimant, left - 1, sum.and(colour)));
        None
    }

    pub fn count(&self) -> usize {
        self.waiting.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_claim_to_a_name_wins() {
        let mut register = Register::default();
        assert_eq!(register.claim("Out", Some(2), 'a'), Colour::Green);
        assert_eq!(register.claim("Out", Some(3), 'b'), Colour::Green);
        assert_eq!(register.claim("Out", Some(2), 'c'), Colour::Red((Some(2), 'a')));
    }

    #[test]
    fn a_whole_prefix_and_a_name_under_it_exclude_each_other() {
        let mut register = Register::default();
        assert_eq!(register.claim("A", None, 'a'), Colour::Green);
        assert_eq!(register.claim("A", Some(1), 'b'), Colour::Red((Some(1), 'a')));
        assert_eq!(register.claim("A", None, 'b'), Colour::Red((None, 'a')));
        assert_eq!(register.claim("B", Some(1), 'c'), Colour::Green);
        assert_eq!(register.claim("B", None, 'd'), Colour::Red((Some(1), 'c')));
    }

    #[test]
    fn a_claimant_is_green_only_if_all_its_claims_are() {
        let mut claimants = Claimants::default();
        let number = claimants.wait("closure", 3);
        assert_eq!(claimants.answer(number, Colour::Green), None);
        assert_eq!(claimants.answer(number, Colour::Red("rival")), None);
        assert_eq!(claimants.answer(number, Colour::Green), Some(("closure", Colour::Red("rival"))));
        assert_eq!(claimants.count(), 0);
    }
}
