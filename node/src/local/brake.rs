//! Stops the attempts of a batch from another thread, whether or not their code has started.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use ride_executors::{Bell, Stopper};
use ride_site::AttemptId;

use super::lock;

#[derive(Default)]
pub struct Brake {
    /// Whether any attempt is stopped. Only a worker's batch has more than one.
    pub pulled: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stopped: Vec<AttemptId>,
    handle: Option<Handle>,
}

/// How a brake reaches code that is running.
pub enum Handle {
    Stopper(Stopper),
    /// Wakes the thread that waits for a worker, since only that knows which closure is running.
    Bell(Bell),
}

impl Brake {
    pub fn pull(&self, attempt: AttemptId) {
        let mut state = lock(&self.state);
        state.stopped.push(attempt);
        self.pulled.store(true, Ordering::Relaxed);
        match &state.handle {
            Some(Handle::Stopper(stopper)) => stopper.stop(),
            Some(Handle::Bell(bell)) => bell.ring(),
            None => {}
        }
    }

    pub fn is_pulled(&self) -> bool {
        self.pulled.load(Ordering::Relaxed)
    }

    pub fn stops(&self, attempt: AttemptId) -> bool {
        self.is_pulled() && lock(&self.state).stopped.contains(&attempt)
    }

    /// An earlier pull does not reach the handle, so look for one after this.
    pub fn attach(&self, handle: Handle) {
        lock(&self.state).handle = Some(handle);
    }

    pub fn detach(&self) {
        lock(&self.state).handle = None;
    }
}
