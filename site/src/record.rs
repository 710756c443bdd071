//! What a site keeps of a job that has ended.

use ride_closure::Code;
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use crate::memory::Memory;
use crate::{BlockId, JobId, JobStatus, Reply, Seen};

/// Drivers only encode and store it. It is a stored format: a change to it, or to any type in it, needs a new
/// [`JobRecord::VERSION`] and a migration.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRecord {
    pub(crate) status: JobStatus,
    pub(crate) memory: Memory,
    pub(crate) pinned: Vec<BlockId>,
    /// Whether a terminal has had all the saves.
    pub(crate) collected: bool,
}

impl JobRecord {
    pub const VERSION: u32 = 1;

    pub fn job(&self) -> JobId {
        self.status.job
    }

    /// The blocks in this node's store that outlive the job: kept and saved ones.
    pub fn blocks(&self) -> Vec<BlockId> {
        self.pinned.clone()
    }

    /// Whether forgetting the job loses no result.
    pub(crate) fn is_spent(&self) -> bool {
        (self.collected || self.memory.saves.is_empty())
            && !self.memory.plan.rules.iter().any(|rule| rule.options.keep)
    }

    pub(crate) fn watch(&mut self, me: NodeId, seen: Seen) -> Reply {
        let JobStatus { job, origin, state, .. } = self.status;
        let saves = self.memory.plan.rules.iter().any(|rule| matches!(rule.code, Code::Save(_)));
        if origin != me && saves && state == crate::JobState::Done {
            return Reply::Refused(format!(
                "job {job} is done, but its saves are on node {origin}, which is gone"
            ));
        }
        let progress = self.memory.progress(self.status.clone(), seen);
        self.collected |= progress.seen.saves == self.memory.saves.len();
        Reply::Progress(Box::new(progress))
    }
}
