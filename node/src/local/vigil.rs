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
        let stays_awake = pace.misses < MISSES_MAX;
        pace.waits = pace.waits.saturating_add(stays_awake.into());
        self.awake.fetch_add(1, Ordering::Relaxed);
        let (mut has_looked, may_look) = (false, since - pace.began < SHORT_MAX);
        while stays_awake && since.elapsed() < SHORT_MAX && !is_called() {
            // A packet must not wait for a closure's end while it could wake a runner that sleeps.
            let attended = self.awake.load(Ordering::Relaxed) + self.unfinished.load(Ordering::Relaxed);
            has_looked = may_look && attended >= slots;
            self.lookout.get().into_iter().filter(|_| has_looked).for_each(|lookout| lookout.look());
            if !is_called() {
                std::thread::yield_now();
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
        Self { began: Instant::now(), ended: None, misses: MISSES_MAX, waits: WAITS_PER_MOVE - 1 }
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
