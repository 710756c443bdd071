//! The agenda: what is to happen, by time and then by insertion.
//!
//! A large world has hundreds of thousands of entries. Only those of the present slice of time are kept in order, so
//! that most operations touch little memory.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// A slice has this many bits of nanoseconds.
const SLICE_BITS: u32 = 16;

pub struct Agenda<T> {
    /// The time of the last entry that was taken, and the entries that have been added for that very time.
    now: u64,
    at_once: VecDeque<T>,
    /// The slice of `now`: what it had when it began, the latest first, and what has been added since.
    early: Vec<(u64, T)>,
    late: BTreeMap<(u64, u64), T>,
    added: u64,
    /// Each in the order of insertion.
    slices: BTreeMap<u64, Vec<(u64, T)>>,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        let (late, slices) = (BTreeMap::new(), BTreeMap::new());
        Self { now: 0, at_once: VecDeque::new(), early: Vec::new(), late, added: 0, slices }
    }
}

impl<T> Agenda<T> {
    /// A time that is past counts as the present.
    pub fn push(&mut self, at: Duration, entry: T) {
        let at = u64::try_from(at.as_nanos()).unwrap_or(u64::MAX);
        if at <= self.now {
            self.at_once.push_back(entry);
        } else if at >> SLICE_BITS == self.now >> SLICE_BITS {
            self.added += 1;
            self.late.insert((at, self.added), entry);
        } else {
            self.slices.entry(at >> SLICE_BITS).or_default().push((at, entry));
        }
    }

    pub fn pop(&mut self) -> Option<(Duration, T)> {
        if self.early.is_empty() && self.late.is_empty() && self.at_once.is_empty() {
            self.early = self.slices.pop_first()?.1;
            self.early.sort_by_key(|(at, _)| *at);
            self.early.reverse();
        }
        let at_once = (!self.at_once.is_empty()).then_some(self.now);
        let (early, late) =
            (self.early.last().map(|(at, _)| *at), self.late.keys().next().map(|(at, _)| *at));
        self.now = [early, late, at_once].into_iter().flatten().min()?;
        let entry = match Some(self.now) {
            now if now == early => self.early.pop()?.1,
            now if now == late => self.late.pop_first()?.1,
            _ => self.at_once.pop_front()?,
        };
        Some((Duration::from_nanos(self.now), entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_by_time_and_then_by_insertion() {
        let (mut rng, mut agenda, mut sorted) =
            (fastrand::Rng::with_seed(1), Agenda::default(), BTreeMap::new());
        let mut now = Duration::ZERO;
        for entry in 0..20_000 {
            let at = now + Duration::from_micros(rng.u64(0..4) * [1, 20, 300][entry % 3]);
            agenda.push(at, entry);
            sorted.insert((at, entry), ());
            if rng.u32(0..5) > 0 {
                let first = sorted.pop_first().unwrap().0;
                assert_eq!(agenda.pop(), Some(first));
                now = first.0;
            }
        }
    }
}
