//! What a site keeps of a job that has ended.

use ride_closure::Code;
use ride_overlay::{NodeId, View};
use serde::{Deserialize, Serialize};

use crate::desk::Answer;
use crate::memory::Memory;
use crate::{BlockId, Effect, JobId, JobState, JobStatus, Reply, Seen};

/// Drivers only encode and store it. It is a stored format: a change to it, or to any type in it, needs a new
/// [`JobRecord::VERSION`] and a migration.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRecord {
    pub(crate) status: JobStatus,
    /// Which start of the origin ran the job. A later one may not know of it.
    pub(crate) origin_boot: u64,
    pub(crate) memory: Memory,
    pub(crate) pinned: Vec<BlockId>,
    /// Whether a terminal has had all the saves.
    pub(crate) collected: bool,
}

impl JobRecord {
    pub const VERSION: u32 = 1;

    pub(crate) fn new(status: JobStatus, roster: &View, memory: Memory, pinned: Vec<BlockId>) -> Box<Self> {
        let origin_boot = roster.member(status.origin).map_or(0, |origin| origin.boot);
        Box::new(Self { collected: memory.saves.is_empty(), status, origin_boot, memory, pinned })
    }

    pub fn job(&self) -> JobId {
        self.status.job
    }

    /// The blocks in this node's store that outlive the job: kept and saved ones.
    pub fn blocks(&self) -> Vec<BlockId> {
        self.pinned.clone()
    }

    /// Whether forgetting the job loses no result.
    pub(crate) fn is_spent(&self) -> bool {
        self.collected && !self.memory.plan.rules.iter().any(|rule| rule.options.keep)
    }

    /// Whether the node that knew most about the job has stopped since.
    pub(crate) fn is_orphan(&self, view: &View) -> bool {
        view.member(self.status.origin).is_none_or(|origin| origin.boot != self.origin_boot)
    }

    /// The origin's answer outranks any other.
    pub(crate) fn watch(&mut self, me: NodeId, seen: Seen, out: &mut Vec<Effect>) -> Answer {
        let JobStatus { job, origin, state, .. } = self.status;
        let rank = 1 + u8::from(origin == me);
        let saves = self.memory.plan.rules.iter().any(|rule| matches!(rule.code, Code::Save(_)));
        if origin != me && saves && state == JobState::Done {
            let text = format!("job {job} is done, but its saves are on node {origin}, which is gone");
            return Answer { rank, reply: Reply::Refused(text) };
        }
        let progress = self.memory.progress(self.status.clone(), seen);
        if progress.seen.saves == self.memory.saves.len() && !std::mem::replace(&mut self.collected, true) {
            out.push(Effect::Record(Box::new(self.clone())));
        }
        Answer { rank, reply: Reply::Progress(Box::new(progress)) }
    }
}
