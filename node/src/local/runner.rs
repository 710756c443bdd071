//! The threads that run tasks. They start on demand and end when idle, so a quiet node has no supervisors.
//!
//! Every start gets exactly one outcome. No lock here is held across a disk operation or the callback.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use ride_overlay::Member;
use ride_site::{AttemptId, Fault, Outcome, Task};

use super::logs::Logs;
use super::store::Store;
use super::worker::{Brake, Machine, Worker};
use super::{files, lock};
use crate::equipment::Equipment;

/// Workers beyond the node's slots, so that `system` closures need not wait for code. Further tasks queue.
const SPARE_WORKERS: usize = 8;
const IDLE_LIMIT: Duration = Duration::from_secs(30);

/// Dropping it stops all closures and waits until their processes are gone.
pub struct Runner(Arc<Shared>);

struct Shared {
    machine: Machine,
    finished: Box<dyn Fn(AttemptId, Outcome) + Send + Sync>,
    state: Mutex<State>,
    work_came: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(Box<Task>, Arc<Brake>)>,
    /// One for each attempt that is queued or running.
    brakes: HashMap<AttemptId, Arc<Brake>>,
    /// How many threads will look at the queue again.
    workers: usize,
    threads: Vec<JoinHandle<()>>,
    closing: bool,
}

impl Runner {
    /// Empties and uses `dir/work`. `finished` is called once for each start, mostly from the runner's threads.
    pub fn new(
        dir: &Path,
        me: &Member,
        equipment: Arc<Equipment>,
        store: Arc<Store>,
        logs: Arc<Logs>,
        finished: impl Fn(AttemptId, Outcome) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let work = dir.join("work");
        files::discard(&work);
        files::make_private(&work)?;
        let machine = Machine {
            programs: Default::default(),
            me: me.clone(),
            equipment,
            dir: dir.canonicalize()?,
            work: work.canonicalize()?,
            store,
            logs,
        };
        let finished = Box::new(finished);
        Ok(Self(Arc::new(Shared { machine, finished, state: Mutex::default(), work_came: Condvar::new() })))
    }

    /// Returns at once.
    pub fn start(&self, task: Box<Task>) {
        let mut state = lock(&self.0.state);
        let workers_max = self.0.machine.me.slots as usize + SPARE_WORKERS;
        if state.workers <= state.brakes.len() && state.workers < workers_max {
            let shared = self.0.clone();
            match std::thread::Builder::new().name("worker".into()).spawn(move || shared.work()) {
                Ok(thread) => {
                    state.threads.retain(|thread| !thread.is_finished());
                    state.threads.push(thread);
                    state.workers += 1;
                }
                Err(error) => {
                    drop(state);
                    let cause = format!("cannot start a thread for the closure: {error}");
                    return (self.0.finished)(task.attempt, Outcome::Failed(Fault::new(cause)));
                }
            }
        }
        let brake = Arc::<Brake>::default();
        state.brakes.insert(task.attempt, brake.clone());
        state.queue.push_back((task, brake));
        drop(state);
        self.0.work_came.notify_one();
    }

    /// Ends an attempt's processes, and returns at once. Its outcome follows: a failure with the cause
    /// `stopped`, unless the code had already ended.
    pub fn stop(&self, attempt: AttemptId) {
        if let Some(brake) = lock(&self.0.state).brakes.get(&attempt) {
            brake.pull();
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.closing = true;
        state.brakes.values().for_each(|brake| brake.pull());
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
        let mut worker = Worker::new(&self.machine);
        while let Some((task, brake)) = self.next_task() {
            let name = || task.plan.show_results(task.rule, &task.binding);
            let _span = tracing::debug_span!("closure", job = task.job.0, name = name()).entered();
            // A mistake of ours must not leave the job waiting for ever.
            let outcome = catch_unwind(AssertUnwindSafe(|| worker.run(&task, &brake))).unwrap_or_else(|_| {
                Outcome::Failed(Fault::new("the node met an internal error; see its standard error"))
            });
            match &outcome {
                Outcome::Made(_) => tracing::debug!("succeeded"),
                Outcome::Failed(fault) | Outcome::NoRoom(fault) => tracing::debug!("failed: {}", fault.cause),
                Outcome::Returned => {}
                Outcome::Spoilt(block) => tracing::debug!(?block, "an input is missing or damaged"),
            }
            lock(&self.state).brakes.remove(&task.attempt);
            (self.finished)(task.attempt, outcome);
        }
    }

    fn next_task(&self) -> Option<(Box<Task>, Arc<Brake>)> {
        let idle = |state: &mut State| state.queue.is_empty() && !state.closing;
        let waited = self.work_came.wait_timeout_while(lock(&self.state), IDLE_LIMIT, idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let next = state.queue.pop_front();
        state.workers -= usize::from(next.is_none());
        next
    }
}
