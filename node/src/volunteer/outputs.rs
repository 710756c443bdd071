//! The ends of closures' output, from the logs that the runner writes, to go with their answers.

use std::collections::HashMap;
use std::sync::Arc;

use ride_site::{AttemptId, Bytes, JobId, Task};

use super::line::LOG_BYTES_MAX;
use crate::local::{LogCursor, LogRequest, Logs};

/// It blocks on the disk.
pub struct Outputs {
    logs: Arc<Logs>,
    /// Each with its closure, as the logs name it.
    running: HashMap<AttemptId, (JobId, String)>,
    jobs: HashMap<JobId, (LogCursor, HashMap<String, Vec<u8>>)>,
}

impl Outputs {
    pub fn new(logs: Arc<Logs>) -> Self {
        Self { logs, running: HashMap::new(), jobs: HashMap::new() }
    }

    pub fn begin(&mut self, task: &Task) {
        self.running.insert(task.attempt, (task.job, task.plan.show_results(task.rule, &task.binding)));
    }

    pub fn end(&mut self, attempt: AttemptId) -> Bytes {
        let Some((job, closure)) = self.running.remove(&attempt) else { return [][..].into() };
        let (cursor, outputs) = self.jobs.entry(job).or_default();
        while let Ok(reply) = self.logs.read(&LogRequest { job, name: None, cursor: cursor.clone() }) {
            for chunk in reply.chunks {
                let output = outputs.entry(chunk.closure).or_default();
                output.extend(chunk.bytes);
                output.drain(..output.len().saturating_sub(LOG_BYTES_MAX));
            }
            *cursor = reply.cursor;
            if !reply.more {
                break;
            }
        }
        outputs.remove(&closure).unwrap_or_default()[..].into()
    }

    pub fn forget(&mut self, job: JobId) {
        self.jobs.remove(&job);
        self.logs.forget(job);
    }
}
