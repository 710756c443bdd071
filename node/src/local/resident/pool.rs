//! The workers that are idle, and a thread that ends them, or renews them as spares for any job.

use std::ffi::OsString;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ride_executors::{Bell, Worker};
use ride_site::{Berth, JobId, Task};

use super::request::Told;
use super::room::Room;
use crate::equipment::WorkerCommand;
use crate::local::lock;
use crate::local::machine::Machine;

/// A worker waits for more work ten times as long as it took to warm up, within these bounds.
const IDLE_MIN: Duration = Duration::from_secs(3);
const IDLE_MAX: Duration = Duration::from_secs(30);
const IDLE_PER_WARM_UP: u32 = 10;
const SPARE_TIME: Duration = Duration::from_secs(60);
const IDLE_PER_SLOT_MAX: usize = 3;
/// About what an interpreter with numpy has. Ending such a worker would free little, and cost a start.
const LIGHT_BYTES_MAX: u64 = 64 << 20;
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// What a worker cannot change after its start.
#[derive(PartialEq)]
pub struct Terms {
    pub executor: String,
    pub command: WorkerCommand,
    pub via: Vec<String>,
    /// Whether it has a view of the machine's files, for linked inputs.
    pub has_view: bool,
    pub is_confined: bool,
    pub cores: u32,
    pub memory: Option<u64>,
    /// The devices that it has to itself while it runs a closure.
    pub devices: Vec<usize>,
    pub device_environment: Vec<(String, OsString)>,
}

impl Terms {
    /// A spare holds no device or reserved memory, and nothing that a job has brought. Confined code could have
    /// changed the process that it was forked from.
    pub fn allow_renewal(&self) -> bool {
        self.executor == "python"
            && self.via.is_empty()
            && !self.has_view
            && !self.is_confined
            && self.memory.is_none()
            && self.devices.is_empty()
    }
}

/// The worker ends before its folders go.
pub struct Resident {
    pub worker: Worker,
    pub room: Room,
    pub terms: Terms,
    /// `None` for a spare.
    pub job: Option<JobId>,
    /// Whether it has run a closure, of any job.
    pub is_proven: bool,
    pub told: Told,
    /// How many closures the next request may have. Those that it does not get to are sent for nothing.
    pub stride: usize,
    /// How long it took to start, and to set up for its first closure. `None` before that has ended.
    pub warm_up: Option<Duration>,
    /// Whether it holds, while idle, much of the memory that was reserved for its closures.
    pub is_heavy: bool,
}

impl Resident {
    /// Makes a spare the job's own, and tells whether that has worked.
    pub fn enlist(&mut self, job: JobId, bell: &Bell) -> bool {
        if self.job.replace(job).is_some() {
            return true;
        }
        (self.told, self.stride, self.warm_up) = (Told::default(), usize::MAX, None);
        self.worker.await_renewal(bell) && self.room.renew().is_ok()
    }

    /// Keeps what a failed closure wrote, and tells where. A confined worker could go on changing that, so it is ended.
    pub fn keep(&mut self, task: &Task, machine: &Machine) -> Option<String> {
        if self.terms.is_confined {
            self.worker.kill();
        }
        self.room.keep(task, machine, &self.terms)
    }
}

/// Dropping it ends the workers.
pub struct Pool {
    shared: Arc<Shared>,
    sweeper: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    slots: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each with the end of its wait. The last was used last.
    idle: Vec<(Box<Resident>, Instant)>,
    /// Whether the sweeper waits for no time.
    is_dormant: bool,
    closing: bool,
}

impl Pool {
    pub fn new(slots: usize) -> io::Result<Self> {
        let shared = Arc::new(Shared { slots, ..Shared::default() });
        let theirs = shared.clone();
        let sweeper = std::thread::Builder::new().name("pool".into()).spawn(move || theirs.sweep())?;
        Ok(Self { shared, sweeper: Some(sweeper) })
    }

    /// A worker of the task's job, or else a spare: the one that was used last, of those that need no new pinning if
    /// there are any.
    pub fn take(&self, terms: &Terms, cpus: &[u32], task: &Task) -> Option<Box<Resident>> {
        let mut state = lock(&self.shared.state);
        let fits = |it: &Resident| it.job.is_none_or(|job| job == task.job && it.room.admits(task));
        let fit = state.idle.iter().enumerate().filter(|(_, (it, _))| it.terms == *terms && fits(it));
        let (best, _) = fit.max_by_key(|(_, (it, _))| (it.job, it.worker.cpus() == cpus))?;
        Some(state.idle.remove(best).0)
    }

    pub fn retire(&self, job: JobId) {
        let (mut state, now) = (lock(&self.shared.state), Instant::now());
        for (_, until) in state.idle.iter_mut().filter(|(it, _)| it.job == Some(job)) {
            *until = now;
            self.shared.changed.notify_one();
        }
    }

    pub fn put(&self, mut resident: Box<Resident>) {
        resident.is_heavy =
            resident.terms.memory.is_some() && resident.worker.resident_bytes() > LIGHT_BYTES_MAX;
        let patience = (resident.warm_up.unwrap_or_default() * IDLE_PER_WARM_UP).clamp(IDLE_MIN, IDLE_MAX);
        let mut state = lock(&self.shared.state);
        state.idle.push((resident, Instant::now() + patience));
        let idle_max = self.shared.slots.max(2) * IDLE_PER_SLOT_MAX;
        if std::mem::take(&mut state.is_dormant) || state.idle.len() > idle_max {
            let (surplus, now) = (state.idle.len().saturating_sub(idle_max), Instant::now());
            state.idle[..surplus].iter_mut().for_each(|(_, until)| *until = now);
            self.shared.changed.notify_one();
        }
    }

    /// Ends the idle workers that hold what a berth has reserved, before other code gets it: its devices, or memory.
    pub fn vacate(&self, berth: &Berth) {
        if berth.devices.is_empty() && berth.memory.is_none() {
            return;
        }
        let is_in_the_way = |(it, _): &mut (Box<Resident>, _)| {
            it.terms.devices.iter().any(|device| berth.devices.contains(device))
                || (it.is_heavy && berth.memory.is_some())
        };
        let holders = lock(&self.shared.state).idle.extract_if(.., is_in_the_way).collect();
        dismiss(holders);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        lock(&self.shared.state).closing = true;
        self.shared.changed.notify_one();
        if let Some(sweeper) = self.sweeper.take() {
            let _ = sweeper.join();
        }
    }
}

impl Shared {
    fn sweep(&self) {
        let mut state = lock(&self.state);
        while !state.closing {
            let now = Instant::now();
            let mut spares = state.idle.iter().filter(|(it, until)| it.job.is_none() && *until > now).count();
            for (it, until) in
                state.idle.iter_mut().rev().filter(|(it, until)| it.job.is_some() && *until <= now)
            {
                // Whether it renews is only its own word.
                if spares < self.slots && !it.terms.is_confined && it.worker.renew() {
                    (it.job, *until, spares) = (None, now + SPARE_TIME, spares + 1);
                }
            }
            let expired: Vec<_> = state.idle.extract_if(.., |(_, until)| *until <= now).collect();
            state.is_dormant = expired.is_empty() && state.idle.is_empty();
            state = if !expired.is_empty() {
                drop(state);
                dismiss(expired);
                lock(&self.state)
            } else if state.is_dormant {
                self.changed
                    .wait_while(state, |state| state.is_dormant && !state.closing)
                    .unwrap_or_else(PoisonError::into_inner)
            } else {
                self.changed.wait_timeout(state, SWEEP_INTERVAL).unwrap_or_else(PoisonError::into_inner).0
            };
        }
        let all = std::mem::take(&mut state.idle);
        drop(state);
        dismiss(all);
    }
}

fn dismiss(mut residents: Vec<(Box<Resident>, Instant)>) {
    residents.iter_mut().for_each(|(resident, _)| resident.worker.dismiss());
}
