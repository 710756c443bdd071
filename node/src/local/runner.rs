//! The threads that run tasks. They start on demand and end when idle, so a quiet node has no supervisors.
//!
//! Every task gets exactly one outcome. No lock here is held across a disk operation or the callback.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ride_closure::Code;
use ride_executors::thread_usage;
use ride_monitor::usage::Usage;
use ride_overlay::Member;
use ride_site::{AttemptId, Fault, JobId, Made, Outcome, Rendezvous, Task};

use super::batch::{Batch, Finished};
use super::brake::Brake;
use super::launcher::Launcher;
use super::logs::Logs;
use super::machine::{Machine, stopped};
use super::reading::{self, Copier, Readings};
use super::resident::{Caller, Pool};
use super::store::Store;
use super::vigil::{Pace, Vigils};
use super::{confined, lock, system};
use crate::equipment::Equipment;
use crate::mailbox::STACK_BYTES;
use crate::net::Lookout;

/// Threads beyond the node's slots, so that `system` closures need not wait for code. Further tasks queue.
const SPARE_THREADS: usize = 8;
/// After this long without work a thread ends its supervisor. Starting another takes a few milliseconds.
const REST_TIME: Duration = Duration::from_millis(500);
const IDLE_LIMIT: Duration = Duration::from_secs(30);

/// Dropping it stops all closures and waits until their processes are gone.
pub struct Runner(Arc<Shared>);

struct Shared {
    machine: Machine,
    pool: Pool,
    readings: Readings,
    finished: Box<dyn Fn(Vec<Finished>) + Send + Sync>,
    state: Mutex<State>,
    work_came: Condvar,
    vigils: Vigils,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Arc<Start>>,
    /// Those that are queued or running.
    starts: Vec<Arc<Start>>,
    /// How many threads will look at the queue again.
    takers: usize,
    /// How many of those are telling their last outcomes or waiting awake, and so need no waking for the starts that follow.
    returning: usize,
    threads: Vec<JoinHandle<()>>,
    closing: bool,
}

struct Start {
    /// Never empty.
    tasks: Vec<Task>,
    brake: Brake,
}

impl Runner {
    /// Empties and uses `dir/work`. `finished` hears once of each task, mostly from the runner's threads.
    pub fn new(
        dir: &Path,
        me: &Member,
        equipment: Arc<Equipment>,
        store: Arc<Store>,
        logs: Arc<Logs>,
        copier: Option<Box<dyn Copier>>,
        finished: impl Fn(Vec<Finished>) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared {
            machine: Machine::new(dir, me, equipment, store, logs)?,
            pool: Pool::new(me.slots as usize)?,
            readings: Readings::new(copier),
            finished: Box::new(finished),
            state: Mutex::default(),
            work_came: Condvar::new(),
            vigils: Vigils::default(),
        })))
    }

    /// Lets its threads read the links between short closures.
    pub(crate) fn relieve(&self, lookout: Arc<Lookout>) {
        self.0.vigils.lookout.get_or_init(|| lookout);
    }

    /// Has `observer` hear, about once a second, what each long closure has used so far.
    pub fn observed_by(self, observer: impl Fn(AttemptId, Usage) + Send + Sync + 'static) -> Self {
        self.0.machine.observer.get_or_init(|| Box::new(observer));
        self
    }

    /// Has `herald` hear where the code of a gang's captain listens.
    pub fn heralded_by(self, herald: impl Fn(AttemptId, Rendezvous) + Send + Sync + 'static) -> Self {
        self.0.machine.herald.get_or_init(|| Box::new(herald));
        self
    }

    /// Takes the tasks of an [`Effect::Start`](ride_site::Effect::Start), and returns at once.
    pub fn start(&self, tasks: Vec<Task>) {
        if tasks.is_empty() {
            return;
        }
        let mut state = lock(&self.0.state);
        let takers_max = self.0.machine.me.slots as usize + SPARE_THREADS;
        if state.takers <= state.starts.len() && state.takers < takers_max {
            let shared = self.0.clone();
            match std::thread::Builder::new()
                .name("runner".into())
                .stack_size(STACK_BYTES)
                .spawn(move || shared.work())
            {
                Ok(thread) => {
                    state.threads.retain(|thread| !thread.is_finished());
                    state.threads.push(thread);
                    state.takers += 1;
                }
                Err(error) => {
                    drop(state);
                    let cause = format!("cannot start a thread for the closure: {error}");
                    let mut batch = Batch::new(&tasks, &self.0.finished);
                    batch.decline(Outcome::Failed(Fault::new(cause)));
                    return batch.cut(0);
                }
            }
        }
        let start = Arc::new(Start { tasks, brake: Brake::default() });
        state.starts.push(start.clone());
        state.queue.push_back(start);
        self.0.vigils.count(state.queue.len(), state.starts.len());
        let needs_taker = state.queue.len() > state.returning;
        drop(state);
        if needs_taker {
            self.0.work_came.notify_one();
        }
    }

    /// Frees the workers of a job that has ended, and returns at once.
    pub fn retire(&self, job: JobId) {
        self.0.pool.retire(job);
    }

    /// Ends an attempt's processes, and returns at once. Its outcome follows: a failure with the cause
    /// `stopped`, unless the code had already ended or the task is returned.
    pub fn stop(&self, attempt: AttemptId) {
        for start in &lock(&self.0.state).starts {
            if start.tasks.iter().any(|task| task.attempt == attempt) {
                start.brake.pull(attempt);
            }
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.closing = true;
        for start in &state.starts {
            start.tasks.iter().for_each(|task| start.brake.pull(task.attempt));
        }
        let threads = std::mem::take(&mut state.threads);
        drop(state);
        self.0.work_came.notify_all();
        for thread in threads {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn work(&self) {
        let (mut launcher, mut caller) =
            (Launcher::new(&self.machine), Caller::new(&self.machine, &self.pool));
        let mut pace = Pace::new();
        while let Some(start) = self.next_start(&mut launcher) {
            caller.follows_its_worker = pace.begin();
            let mut batch = Batch::new(&start.tasks, &self.finished);
            let task = &start.tasks[0];
            let run = || match task.is_confined.then(|| confined::refusal(task, &self.machine)).flatten() {
                Some(cause) => batch.decline(Outcome::Fatal(Fault::new(cause))),
                None if reading::is_needed(task) => {
                    self.run_on_linked(&mut batch, &start.brake, &mut launcher, &mut caller)
                }
                None => self.run(&mut batch, &start.brake, &mut launcher, &mut caller),
            };
            // A mistake of ours must not leave the job waiting for ever.
            if catch_unwind(AssertUnwindSafe(run)).is_err() {
                let fault = Fault::new("the node met an internal error; see its standard error");
                batch.decline(Outcome::Failed(fault));
            }
            let mut state = lock(&self.state);
            state.starts.retain(|other| !Arc::ptr_eq(other, &start));
            state.returning += 1;
            self.vigils.count(state.queue.len(), state.starts.len());
            drop(state);
            batch.cut(0);
            self.vigils.keep(&mut pace, self.machine.me.slots as usize);
            lock(&self.state).returning -= 1;
        }
    }

    /// Runs the first task alone, since its outcome counts only once its linked inputs have proved unchanged.
    fn run_on_linked(&self, batch: &mut Batch, brake: &Brake, launcher: &mut Launcher, caller: &mut Caller) {
        batch.cut(1);
        let reading = match self.readings.begin(&batch.rest()[0], &self.machine, brake) {
            Ok(reading) => reading,
            Err(outcome) => return batch.decline(outcome),
        };
        let finished = Cell::new(None);
        let tell = |mut told: Vec<Finished>| finished.set(told.pop());
        let mut alone = Batch::new(std::slice::from_ref(&reading.task), &tell);
        self.run(&mut alone, brake, launcher, caller);
        alone.cut(0);
        if let Some(Finished { outcome, ran, usage, .. }) = finished.take() {
            batch.finish(self.readings.end(&reading, outcome, &self.machine, brake), ran, usage);
        }
    }

    /// Only a worker takes more than the first task.
    fn run(&self, batch: &mut Batch, brake: &Brake, launcher: &mut Launcher, caller: &mut Caller) {
        let (machine, task) = (&self.machine, &batch.rest()[0]);
        if brake.stops(task.attempt) {
            return batch.decline(stopped());
        }
        if let Some(block) = machine.spoilt_input(task).or_else(|| machine.spoilt_code_file(task)) {
            return batch.decline(Outcome::Spoilt(block));
        }
        machine.store.make_room();
        let (outcome, ran, usage) = match task.code() {
            Code::Call { executor, .. } if executor != "c" => return caller.run(executor, batch, brake),
            Code::Call { .. } | Code::Shell { .. } | Code::Program { .. } => {
                self.pool.vacate(&task.berth);
                launcher.run(task, brake)
            }
            _ => {
                let (began, before) = (Instant::now(), task.is_measured.then(thread_usage));
                let outcome = match system::run(task, &machine.store, &brake.pulled) {
                    Ok(block) => Outcome::Made(vec![Made::One(block)]),
                    Err(error) => machine.failure(&error),
                };
                (
                    outcome,
                    began.elapsed(),
                    before.map(|before| thread_usage().since(&before)).unwrap_or_default(),
                )
            }
        };
        batch.finish(outcome, ran, usage);
    }

    fn next_start(&self, launcher: &mut Launcher) -> Option<Arc<Start>> {
        let idle = |state: &mut State| state.queue.is_empty() && !state.closing;
        let wait = |time| {
            self.work_came
                .wait_timeout_while(lock(&self.state), time, idle)
                .unwrap_or_else(PoisonError::into_inner)
        };
        launcher.cells.end_the_stale();
        let (mut state, waited) = wait(REST_TIME);
        if waited.timed_out() {
            drop(state);
            launcher.rest();
            (state, _) = wait(IDLE_LIMIT);
        }
        let next = state.queue.pop_front();
        self.vigils.count(state.queue.len(), state.starts.len());
        state.takers -= usize::from(next.is_none());
        next
    }
}
