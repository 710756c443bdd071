//! Keeps code on its CPUs. A process inherits them, so a supervisor pins itself, and only when they change.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub struct Pinning {
    /// The CPUs that the node was given.
    all: Option<CpuSet>,
    own: Vec<u32>,
}

impl Pinning {
    /// The calling thread must not be pinned yet.
    pub fn new() -> Self {
        Self { all: sched_getaffinity(None).ok(), own: Vec::new() }
    }

    pub fn pin_self(&mut self, cpus: &[u32]) {
        if self.own != cpus {
            self.pin(None, cpus);
            self.own = cpus.to_vec();
        }
    }

    /// Moves the calling thread, and leaves it free to move on.
    pub fn visit(&self, cpu: u32) {
        if self.all.is_some() && rustix::thread::sched_getcpu() != cpu as usize {
            self.pin(None, &[cpu]);
            self.pin(None, &[]);
        }
    }

    /// If none of the CPUs can be had, as when they have gone offline, the thread gets all of the node's.
    pub fn pin(&self, thread: Option<Pid>, cpus: &[u32]) {
        let mut set = CpuSet::new();
        cpus.iter()
            .map(|&cpu| cpu as usize)
            .filter(|&cpu| cpu < CpuSet::MAX_CPU)
            .for_each(|cpu| set.set(cpu));
        if sched_setaffinity(thread, &set).is_err()
            && let Some(all) = &self.all
        {
            let _ = sched_setaffinity(thread, all);
        }
    }
}
