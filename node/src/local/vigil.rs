//! A runner's wait for its next closure. It stays awake if the last one came soon, since a core that has gone to sleep
//! takes as long to wake as a short closure does to run.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::net::Lookout;

/// For a wait that is spent awake, and for closures between which a runner reads the links.
const SHORT_MAX: Duration = Duration::from_millis(1);
/// After so many long waits in a row a runner sleeps at once. One alone is often another program's doing, and sleeping
/// would make the next one long too.
const MISSES_MAX: u32 = 4;
/// A runner that keeps waiting moves to its worker's core once in so many waits, since finding that core takes a while.
const WAITS_PER_MOVE: u32 = 32;
/// Beside a busy program, each yield loses the core for a whole time slice, whereas a sleeper would be woken ahead of
/// that. So a runner that has lost its core takes a break from staying awake, and a longer one if that soon recurs.
const BREAK_MIN: Duration = Duration::from_millis(2);
const BREAK_MAX: Duration = Duration::from_secs(2);
const BREAK_GROWTH: u32 = 4;
const RECURRENCE_MAX: Duration = Duration::from_millis(20);

/// What a node's runners share.
#[derive(Default)]
pub struct Vigils {
    /// An embedded node has none.
    pub lookout: OnceLock<Arc<Lookout>>,
    /// How many starts wait for a runner, and how many have not ended.
    queued: AtomicUsize,
    unfinished: AtomicUsize,
    awake: AtomicUsize,
}

/// One runner's last starts.
pub struct Pace {
    began: Instant,
    ended: Option<Instant>,
    misses: u32,
    /// How often it has waited awake since it moved.
    waits: u32,
    /// The end and the length of its last break.
    last_break: Option<(Instant, Duration)>,
}

impl Vigils {
    pub fn count(&self, queued: usize, unfinished: usize) {
        self.queued.store(queued, Ordering::Relaxed);
        self.unfinished.store(unfinished, Ordering::Relaxed);
    }

    /// Returns when a start is queued, or it is time to sleep. The caller must hold no lock.
    pub fn keep(&self, pace: &mut Pace, slots: usize) {
        let (since, is_called) = (Instant::now(), || self.queued.load(Ordering::Relaxed) > 0);
        pace.ended = Some(since);
        if is_called() {
            return;
        }
        let stays_awake = pace.stays_awake(since);
        pace.waits = pace.waits.saturating_add(stays_awake.into());
        self.awake.fetch_add(1, Ordering::Relaxed);
        let (mut has_looked, may_look) = (false, since - pace.began < SHORT_MAX);
        while stays_awake && since.elapsed() < SHORT_MAX && !is_called() {
            // A packet must not wait for a closure's end while it could wake a runner that sleeps.
            let attended = self.awake.load(Ordering::Relaxed) + self.unfinished.load(Ordering::Relaxed);
            has_looked = may_look && attended >= slots;
            self.lookout.get().into_iter().filter(|_| has_looked).for_each(|lookout| lookout.look());
            if !is_called() {
                let before = Instant::now();
                std::thread::yield_now();
                pace.take_yield(before, Instant::now());
            }
        }
        self.awake.fetch_sub(1, Ordering::Relaxed);
        if !(has_looked && is_called()) {
            self.lookout.get().into_iter().for_each(|lookout| lookout.recall());
        }
    }
}

impl Pace {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            ended: None,
            misses: MISSES_MAX,
            waits: WAITS_PER_MOVE - 1,
            last_break: None,
        }
    }

    fn stays_awake(&self, now: Instant) -> bool {
        self.misses < MISSES_MAX && self.last_break.is_none_or(|(end, _)| end <= now)
    }

    fn take_yield(&mut self, began: Instant, now: Instant) {
        if now - began > SHORT_MAX {
            let recent = self.last_break.filter(|&(end, _)| began < end + RECURRENCE_MAX);
            let length = recent.map_or(BREAK_MIN, |(_, length)| BREAK_MAX.min(length * BREAK_GROWTH));
            self.last_break = Some((now + length, length));
        }
    }

    /// A start has come. Tells whether the runner is to move to its worker's core afterwards. The two take turns, so
    /// that core is free whenever the runner has something to do, but the kernel often wakes it behind another worker.
    pub fn begin(&mut self) -> bool {
        self.began = Instant::now();
        let came_soon = self.ended.is_some_and(|ended| self.began - ended < SHORT_MAX);
        self.misses = if came_soon { 0 } else { MISSES_MAX.min(self.misses + 1) };
        let is_due = self.waits >= WAITS_PER_MOVE;
        self.waits = if is_due { 0 } else { self.waits };
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runner_that_keeps_losing_its_core_takes_ever_longer_breaks() {
        let (mut pace, mut now, slice) = (Pace { misses: 0, ..Pace::new() }, Instant::now(), 3 * SHORT_MAX);
        pace.take_yield(now, now + SHORT_MAX / 2);
        let mut lose_core = |after: Duration| {
            now += after;
            assert!(pace.stays_awake(now));
            pace.take_yield(now, now + slice);
            assert!(!pace.stays_awake(now + slice));
            let (end, length) = pace.last_break.unwrap();
            now = end;
            length.as_millis()
        };
        assert_eq!([Duration::ZERO; 7].map(&mut lose_core), [2, 8, 32, 128, 512, 2000, 2000]);
        assert_eq!(lose_core(RECURRENCE_MAX), 2);
    }
}
