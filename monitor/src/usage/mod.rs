//! What a job's closures used, when and where they ran, and which made which ready.
//!
//! Each node keeps a [`Chronicle`] of each job. Every try is in exactly one [`Span`] of it, alone or merged with
//! others, so sums are exact however many there are.

mod chronicle;
mod recorder;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::chronicle::{Chronicle, NodeFacts, RuleFacts, Stay};
pub use self::recorder::{Recorder, SINGLES_PER_JOB};

/// A length of time, or a reading of a job's clock. That counts from the Unix epoch as the job's first origin saw it,
/// and every node of the job follows it.
pub type Micros = u64;

/// What a closure's processes used together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Micros,
    /// The part of that in the kernel.
    pub kernel: Micros,
    /// The time of its threads on a CPU or waiting for one. Unlike `cpu`, it does not shrink when the machine is full.
    /// It is sampled, like `blocked`, so it is right only for long closures and in sums.
    pub runnable: Micros,
    /// The part of its time in which it waited for a disk, a page or a file server.
    pub blocked: Micros,
    /// Resident bytes. It is 0 if the closure was too short to tell.
    pub peak_memory: u64,
    /// Bytes from and to storage, which leaves out what a cache served.
    pub read: u64,
    pub written: u64,
    pub major_faults: u64,
}

/// What led to a moment of a job. It travels with every message and every ready closure, so a closure knows the one
/// that brought its last input, whichever way that came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trail {
    /// It is 0 for no trail at all.
    pub at: Micros,
    /// With [`Trail::root`], it names the last closure on the way that has a span to itself. It is 0 if the way begins
    /// with no closure: at the job's start, a wave, a recovery or a terminal's addition.
    pub anchor: u32,
    /// The merged closures since then: how many, the time from then to the end of the last, and how long they had
    /// their slots once their inputs were there.
    pub closures: u64,
    pub length: Micros,
    pub run: Micros,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sums {
    /// Tries, by how they ended. One is stopped if its job ended or its node left.
    pub done: u64,
    pub failed: u64,
    pub stopped: u64,
    /// From being ready to getting a slot.
    pub wait: Micros,
    /// The time in slots, once for each slot. It covers `transfer`, `run` and the node's work around them.
    pub held: Micros,
    pub transfer: Micros,
    pub run: Micros,
    pub longest: Micros,
    /// The bytes of inputs that came from other nodes.
    pub fetched: u64,
    pub usage: Usage,
}

/// One try in its slot, or several of one rule that ended there at about the same time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// A position in the job's plan, or one past the last for published closures.
    pub rule: u32,
    /// The first of `cores` slots, or `None` for closures that need none.
    pub slot: Option<u32>,
    pub cores: u32,
    pub start: Micros,
    pub end: Micros,
    pub sums: Sums,
    /// The trail of all that followed from its last try.
    pub sequel: Trail,
    pub single: Option<Box<Single>>,
}

/// What is known of a try that has a span to itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Single {
    /// Its first result, as `why` and `logs` take it.
    pub name: Option<String>,
    /// What messages call it, unless that is its name.
    pub title: Option<String>,
    /// Such as `main.ride:4 with i = 2`.
    pub place: String,
    /// Counts from 1.
    pub try_number: u32,
    pub cause: Trail,
}

#[inline]
pub fn micros(time: Duration) -> Micros {
    time.as_secs().saturating_mul(1_000_000).saturating_add(time.subsec_micros().into())
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

impl Usage {
    /// The peak is the greater of the two.
    pub fn add(&mut self, other: &Self) {
        add(&mut self.cpu, other.cpu);
        add(&mut self.kernel, other.kernel);
        add(&mut self.runnable, other.runnable);
        add(&mut self.blocked, other.blocked);
        add(&mut self.read, other.read);
        add(&mut self.written, other.written);
        add(&mut self.major_faults, other.major_faults);
        self.peak_memory = self.peak_memory.max(other.peak_memory);
    }

    /// What the kernel's counters have gained.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            cpu: self.cpu.saturating_sub(earlier.cpu),
            kernel: self.kernel.saturating_sub(earlier.kernel),
            read: self.read.saturating_sub(earlier.read),
            written: self.written.saturating_sub(earlier.written),
            major_faults: self.major_faults.saturating_sub(earlier.major_faults),
            ..*self
        }
    }

    /// The time of its threads on a CPU or waiting for one, even if no sample saw them.
    pub fn demand(&self) -> Micros {
        self.runnable.max(self.cpu)
    }
}

impl Trail {
    /// That of a moment which no closure has led to.
    pub fn bare(at: Micros) -> Self {
        Self { at, ..Self::default() }
    }

    /// When its anchor ended.
    #[inline]
    pub fn root(&self) -> Micros {
        self.at.saturating_sub(self.length)
    }

    /// After one more merged closure.
    #[inline]
    fn extended(&self, end: Micros, run: Micros) -> Self {
        let at = end.max(self.at);
        Self {
            at,
            anchor: self.anchor,
            closures: self.closures.saturating_add(1),
            length: at - self.root(),
            run: self.run.saturating_add(run),
        }
    }
}

impl Sums {
    pub fn tries(&self) -> u64 {
        self.done.saturating_add(self.failed).saturating_add(self.stopped)
    }

    pub fn add(&mut self, other: &Self) {
        add(&mut self.done, other.done);
        add(&mut self.failed, other.failed);
        add(&mut self.stopped, other.stopped);
        add(&mut self.wait, other.wait);
        add(&mut self.held, other.held);
        add(&mut self.transfer, other.transfer);
        add(&mut self.run, other.run);
        add(&mut self.fetched, other.fetched);
        self.longest = self.longest.max(other.longest);
        self.usage.add(&other.usage);
    }
}

impl Span {
    pub fn length(&self) -> Micros {
        self.end.saturating_sub(self.start)
    }

    fn absorb(&mut self, other: &Self) {
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        self.cores = self.cores.max(other.cores);
        self.sums.add(&other.sums);
        if other.sequel.at >= self.sequel.at {
            self.sequel = other.sequel;
        }
    }
}
