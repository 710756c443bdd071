//! Measures what a closure's processes use.
//!
//! Reading `/proc` takes longer than many a closure. So both instruments keep time across closures, and work about once
//! in [`PERIOD`] of running code, however that is cut up.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use procfs::process::{ClearRefs, Process};
use ride_monitor::usage::{Micros, Usage, micros};
use rustix::process::Pid;

use crate::protocol::clock;

const PERIOD: Micros = 25_000;
/// A long closure is looked at after each sixteenth of its age, up to this.
const PAUSE_MAX: Micros = 250_000;
/// A stream of closures shorter than this feels every look, and waits for little. It gets the longest pause.
const BRIEF_MAX: Micros = 250;
/// Some two hundred times what it takes to look at one.
const PAUSE_PER_THREAD: Micros = 5_000;
/// The first readings of a process come sooner, so that a short job has some.
const FIRST_READING: Micros = 2_000;
/// How often a long closure tells what it has used so far.
const NEWS_INTERVAL: Micros = 1_000_000;
/// The unit of `getrusage`'s blocks.
const SECTOR_BYTES: u64 = 512;

/// Looks at the states of threads, and at their memory. The kernel keeps neither for processes that have ended.
pub struct Sampler {
    /// It stays set from one closure to the next. A wait with a timeout would set a timer each time, which a short closure
    /// would feel.
    timer: OwnedFd,
    rings_at: Micros,
    /// Times of the [`clock`]. `looked` and `due` move on while no closure runs.
    began: Micros,
    looked: Micros,
    due: Micros,
    told: Micros,
    /// Whether the last closure was brief.
    was_brief: bool,
    last: Look,
    usage: Usage,
}

#[derive(Clone, Copy, Default)]
struct Look {
    threads: u64,
    runnable: u64,
    blocked: u64,
    resident: u64,
}

/// Shares the counters of a resident process out to the closures that it runs.
#[derive(Default)]
pub struct Counters {
    counted: Usage,
    /// How long the closures since the last reading ran, and how long they may before the next.
    unread: Micros,
    patience: Micros,
    /// The CPU time that those were given in advance, at the pace of those before them.
    advanced: Micros,
    idleness: f32,
}

pub fn now() -> Micros {
    clock() / 1000
}

impl Sampler {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it gives.
        let timer = match unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC) } {
            -1 => return Err(io::Error::last_os_error()),
            timer => unsafe { OwnedFd::from_raw_fd(timer) },
        };
        let (last, usage) = Default::default();
        Ok(Self { timer, rings_at: 0, began: 0, looked: 0, due: 0, told: 0, was_brief: false, last, usage })
    }

    pub fn begin(&mut self, now: Micros) {
        let idle = now.saturating_sub(std::mem::replace(&mut self.began, now));
        self.looked += idle;
        self.due = (self.due + idle).max(self.looked + PERIOD);
    }

    /// Becomes readable when [`Sampler::check`] should be called again.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }

    pub fn check(&mut self, now: Micros, processes: impl FnOnce() -> Vec<Pid>) {
        if now >= self.due {
            self.last = Look::at(&processes());
            self.extrapolate(now);
            let age = now.saturating_sub(self.began);
            let is_brief = self.was_brief && age < PERIOD / 4;
            let pause = if is_brief { PAUSE_MAX } else { (age / 16).clamp(PERIOD, PAUSE_MAX) };
            self.due = now + pause.max(self.last.threads * PAUSE_PER_THREAD);
        }
        if now >= self.rings_at || self.due < self.rings_at {
            self.rings_at = self.due;
            let it_value = libc::timespec {
                tv_sec: (self.due / 1_000_000) as _,
                tv_nsec: (self.due % 1_000_000 * 1000) as _,
            };
            let setting = libc::itimerspec { it_value, it_interval: libc::timespec::default() };
            // SAFETY: the call only reads `setting`.
            unsafe {
                libc::timerfd_settime(
                    self.timer.as_raw_fd(),
                    libc::TFD_TIMER_ABSTIME,
                    &setting,
                    std::ptr::null_mut(),
                )
            };
        }
    }

    /// What it has seen of the closure so far, if it is time to tell that.
    pub fn news(&mut self, now: Micros) -> Option<Usage> {
        (now >= self.told.max(self.began) + NEWS_INTERVAL).then(|| {
            self.told = now;
            self.usage
        })
    }

    /// What it has seen of a closure that ends now. The next may follow at once.
    pub fn end(&mut self, now: Micros) -> Usage {
        if now.saturating_sub(self.began) >= PERIOD && self.looked > self.began {
            self.extrapolate(now);
            self.due = now + PERIOD;
        }
        self.was_brief = now.saturating_sub(std::mem::replace(&mut self.began, now)) < BRIEF_MAX;
        std::mem::take(&mut self.usage)
    }

    /// Lets the last look stand for all the time that none has yet.
    fn extrapolate(&mut self, now: Micros) {
        let (Look { runnable, blocked, resident, .. }, time) = (self.last, now.saturating_sub(self.looked));
        self.looked = now;
        self.usage.runnable += time * runnable;
        self.usage.blocked += (time * blocked).checked_div(blocked + runnable).unwrap_or(0);
        self.usage.peak_memory = self.usage.peak_memory.max(resident);
    }
}

impl Look {
    fn at(processes: &[Pid]) -> Self {
        let mut look = Self::default();
        for process in open(processes) {
            let Ok(stat) = process.stat() else { continue };
            look.resident += stat.rss * procfs::page_size();
            if stat.num_threads == 1 {
                look.count(stat.state);
            } else {
                let threads = process.tasks().into_iter().flatten().flatten();
                threads.filter_map(|thread| thread.stat().ok()).for_each(|stat| look.count(stat.state));
            }
        }
        look
    }

    fn count(&mut self, state: char) {
        self.threads += 1;
        self.runnable += u64::from(state == 'R');
        self.blocked += u64::from(state == 'D');
    }
}

impl Counters {
    /// The part of a closure that has just ended. `processes` are the resident one and all below it.
    pub fn take(&mut self, ran: Duration, processes: impl FnOnce() -> Vec<Pid>) -> Usage {
        self.unread += micros(ran);
        if self.unread < self.patience.max(FIRST_READING) {
            let cpu = (micros(ran) as f32 * (1.0 - self.idleness)) as Micros;
            self.advanced += cpu;
            return Usage { cpu, ..Usage::default() };
        }
        self.patience = (2 * self.patience.max(FIRST_READING)).min(PERIOD);
        let processes = processes();
        self.settle(Usage { peak_memory: take_peak(&processes), ..read(&processes) })
    }

    /// What no closure has had yet of the process's totals.
    pub fn settle(&mut self, totals: Usage) -> Usage {
        let gained = totals.since(&std::mem::replace(&mut self.counted, totals));
        self.idleness = 1.0 - (gained.cpu as f32 / std::mem::take(&mut self.unread).max(1) as f32).min(1.0);
        let cpu = gained.cpu.saturating_sub(self.advanced);
        self.advanced = self.advanced.saturating_sub(gained.cpu);
        Usage { cpu, ..gained }
    }

    /// What the closure that is running has used so far.
    pub fn peek(&self, processes: &[Pid]) -> Usage {
        read(processes).since(&self.counted)
    }

    /// Counts from now on.
    pub fn of(processes: &[Pid]) -> Self {
        Self { counted: read(processes), ..Self::default() }
    }
}

/// The totals of these processes and of those that they have reaped.
fn read(processes: &[Pid]) -> Usage {
    let mut totals = Usage::default();
    for process in open(processes) {
        let (Ok(stat), io) = (process.stat(), process.io().ok()) else { continue };
        let time = |own: u64, reaped: i64| {
            own.saturating_add_signed(reaped) * 1_000_000 / procfs::ticks_per_second()
        };
        let kernel = time(stat.stime, stat.cstime);
        totals.add(&Usage {
            cpu: time(stat.utime, stat.cutime) + kernel,
            kernel,
            read: io.map_or(0, |io| io.read_bytes),
            written: io.map_or(0, |io| io.write_bytes),
            major_faults: stat.majflt + stat.cmajflt,
            ..Usage::default()
        });
    }
    totals
}

/// The highest peak of memory among these since the last call. One that cannot be reset may be an earlier closure's.
fn take_peak(processes: &[Pid]) -> u64 {
    let peak = |process: Process| {
        process.status().ok()?.vmhwm.filter(|_| process.clear_refs(ClearRefs::PeakRSS).is_ok())
    };
    open(processes).filter_map(peak).max().unwrap_or(0) << 10
}

fn open(processes: &[Pid]) -> impl Iterator<Item = Process> {
    processes.iter().filter_map(|pid| Process::new(pid.as_raw_nonzero().get()).ok())
}

pub fn from_rusage(usage: &libc::rusage) -> Usage {
    let time = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    Usage {
        cpu: time(usage.ru_utime) + time(usage.ru_stime),
        kernel: time(usage.ru_stime),
        peak_memory: (usage.ru_maxrss as u64) << 10,
        read: usage.ru_inblock as u64 * SECTOR_BYTES,
        written: usage.ru_oublock as u64 * SECTOR_BYTES,
        major_faults: usage.ru_majflt as u64,
        ..Usage::default()
    }
}

/// The totals of the calling thread, which has no memory of its own.
pub fn thread_usage() -> Usage {
    let mut usage = libc::rusage::default();
    // SAFETY: the call only writes to `usage`.
    unsafe { libc::getrusage(libc::RUSAGE_THREAD, &mut usage) };
    Usage { peak_memory: 0, ..from_rusage(&usage) }
}
