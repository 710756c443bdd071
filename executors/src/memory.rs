//! Measures the memory of the processes below this one.
//!
//! A cgroup's controller is seldom ours to use, and a limit on address space would count mapped inputs and what
//! runtimes only reserve. So the gauge is read, the more often the nearer the limit is.

use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::process::{Pid, getpid};

use crate::tree::descendants;
use crate::{End, MemoryLimit};

/// About what one core can touch of fresh memory.
pub const GROWTH_BYTES_PER_MICROSECOND: u64 = 4000;
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// Reading takes at most about this part of the time, however many processes there are.
const PAUSE_PER_READING: u32 = 10;

pub struct Gauge {
    limit: MemoryLimit,
    due: Instant,
}

impl Gauge {
    pub fn new(limit: MemoryLimit) -> Self {
        Self { limit, due: Instant::now() + pause_for(limit.bytes) }
    }

    /// The time until [`Gauge::check`] should be called.
    pub fn pause(&self) -> Timespec {
        self.due.saturating_duration_since(Instant::now()).try_into().unwrap_or_default()
    }

    /// Tells if the limit is passed. The children in `spared` do not count.
    pub fn check(&mut self, spared: impl Iterator<Item = Pid>) -> Option<End> {
        let began = Instant::now();
        if began < self.due {
            return None;
        }
        let (limit, spared) = (self.limit.bytes, Vec::from_iter(spared));
        let total = |of: fn(&Self, Pid) -> Option<u64>| -> u64 {
            descendants(getpid(), &spared).into_iter().filter_map(|process| of(self, process)).sum()
        };
        let mut used = total(Self::resident);
        if used > limit {
            used = total(Self::proportional);
        }
        let pause = pause_for(limit.saturating_sub(used)).max(began.elapsed() * PAUSE_PER_READING);
        self.due = Instant::now() + pause.min(PAUSE_MAX * 10);
        (used > limit).then_some(End::OverMemory { limit, used })
    }

    /// Quick, but each process counts in full the pages that it shares after a fork.
    fn resident(&self, process: Pid) -> Option<u64> {
        self.read(process, "status", ["RssAnon:", "RssShmem:"])
    }

    fn proportional(&self, process: Pid) -> Option<u64> {
        self.read(process, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).or_else(|| self.resident(process))
    }

    fn read(&self, process: Pid, file: &str, [private, shared]: [&str; 2]) -> Option<u64> {
        let bytes = std::fs::read(format!("/proc/{process}/{file}")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let kib = |field| -> Option<u64> {
            text.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")?.trim().parse().ok())
        };
        Some((kib(private)? + if self.limit.counts_shared { kib(shared)? } else { 0 }) << 10)
    }
}

pub fn resident_below(root: Pid) -> u64 {
    let gauge = Gauge::new(MemoryLimit { bytes: u64::MAX, counts_shared: true });
    descendants(root, &[]).into_iter().filter_map(|process| gauge.resident(process)).sum()
}

fn pause_for(room: u64) -> Duration {
    Duration::from_micros(room / GROWTH_BYTES_PER_MICROSECOND).clamp(PAUSE_MIN, PAUSE_MAX)
}
