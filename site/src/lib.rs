//! One node's brain, as a state machine: events and the time go in, effects come out.

mod block;
pub mod codec;
mod driver;
mod request;

pub use block::*;
pub use driver::*;
pub use request::*;

use ride_overlay::Time;
use serde::{Deserialize, Serialize};

/// Everything for one neighbour. Drivers only encode, carry and decode it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch(Vec<u8>);

impl Batch {
    /// How many messages it holds.
    pub fn message_count(&self) -> usize {
        self.0.len()
    }
}

/// What one site remembers of a job that has ended. Drivers only encode and store it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRecord(JobId);

impl JobRecord {
    pub fn job(&self) -> JobId {
        self.0
    }

    /// The blocks in this node's store that outlive the job: kept and saved ones.
    pub fn blocks(&self) -> Vec<BlockId> {
        Vec::new()
    }
}

pub struct Site;

impl Site {
    pub fn new(_config: Config) -> Self {
        Self
    }

    /// Takes one event. Call [`Site::flush`] after the last event at hand.
    pub fn handle(&mut self, _now: Time, _event: Event, _out: &mut Vec<Effect>) {}

    /// Does a bounded amount of pending work, fires timers, starts closures and sends one batch to each peer.
    pub fn flush(&mut self, _now: Time, _out: &mut Vec<Effect>) {}

    /// When to call [`Site::flush`] even without an event. A time in the past means that work is pending.
    pub fn next_deadline(&self) -> Option<Time> {
        None
    }
}
