//! Convoys: items that many nodes send to one place are joined into one message at each hop.
//!
//! The first item of a stream leaves at once. Those behind it wait for a part of the time that the stream has lasted.
//! So a link carries a bounded number of messages a second however many nodes lie behind it, and a sparse stream
//! is not held up at all.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use crate::Time;

/// A pause is the least of these: each a part of the stream's age, but no less than a time. The last item of a stream may
/// wait at every hop, so past the first few milliseconds the part is small.
const PAUSES: [(u32, Duration); 2] = [(8, Duration::from_millis(1)), (64, Duration::from_millis(6))];
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// A stream has ended if nothing comes for this long after a pause.
const LULL: Duration = Duration::from_millis(50);

/// `K` tells which items may travel as one message.
#[derive(Debug)]
pub struct Convoys<K, T> {
    waiting: BTreeMap<K, Vec<T>>,
    /// When the present stream began, and when its next messages may leave.
    stream: Option<(Time, Time)>,
}

impl<K, T> Default for Convoys<K, T> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), stream: None }
    }
}

impl<K: Ord, T> Convoys<K, T> {
    pub fn add(&mut self, key: K, mut items: Vec<T>) {
        let waiting = self.waiting.entry(key).or_default();
        if waiting.is_empty() { *waiting = items } else { waiting.append(&mut items) }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        (!self.waiting.is_empty()).then(|| self.stream.map_or(Time::ZERO, |(_, next)| next))
    }

    /// Gives all that waits, if its time has come or nothing may wait.
    pub fn take(&mut self, now: Time, may_wait: bool) -> BTreeMap<K, Vec<T>> {
        if may_wait {
            if self.next_deadline().is_none_or(|due| now < due) {
                return BTreeMap::new();
            }
            let began = self.stream.filter(|&(_, next)| now < next + LULL).map_or(now, |(began, _)| began);
            let pauses = PAUSES.map(|(divisor, least)| ((now - began) / divisor).max(least));
            self.stream = Some((began, now + pauses.into_iter().fold(PAUSE_MAX, Duration::min)));
        }
        mem::take(&mut self.waiting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many messages leave for 10,000 items that come so far apart, and how many items they carry by then.
    fn messages(gap: Duration) -> (usize, usize) {
        let (mut convoys, mut sizes) = (Convoys::default(), Vec::new());
        for item in 0..10_000 {
            convoys.add((), vec![item]);
            sizes.extend(convoys.take(gap * item, true).values().map(Vec::len));
        }
        (sizes.len(), sizes.iter().sum())
    }

    #[test]
    fn a_dense_stream_is_joined_and_a_sparse_one_never_waits() {
        let (dense, carried) = messages(Duration::from_micros(100));
        assert!(dense < 160 && carried > 9800, "{dense} messages with {carried} items");
        assert_eq!(messages(Duration::from_millis(60)), (10_000, 10_000));
    }
}
