//! The tasks of one start, each of which gets exactly one outcome. Outcomes are told together, since the site's thread
//! takes longer to wake than a short closure does to run.

use std::time::Duration;

use ride_monitor::usage::Usage;
use ride_site::{AttemptId, Outcome, Task};

#[derive(Debug)]
pub struct Finished {
    pub attempt: AttemptId,
    pub outcome: Outcome,
    pub ran: Duration,
    pub usage: Usage,
}

pub struct Batch<'a> {
    rest: &'a [Task],
    untold: Vec<Finished>,
    tell: &'a dyn Fn(Vec<Finished>),
}

impl<'a> Batch<'a> {
    pub fn new(tasks: &'a [Task], tell: &'a dyn Fn(Vec<Finished>)) -> Self {
        Self { rest: tasks, untold: Vec::with_capacity(tasks.len()), tell }
    }

    /// Those that have no outcome yet.
    pub fn rest(&self) -> &'a [Task] {
        self.rest
    }

    /// Ends the first of the rest, whose code has not run.
    pub fn decline(&mut self, outcome: Outcome) {
        self.finish(outcome, Duration::ZERO, Usage::default());
    }

    /// Ends the first of the rest.
    pub fn finish(&mut self, outcome: Outcome, ran: Duration, usage: Usage) {
        let Some(task) = self.rest.split_off_first() else { return };
        let (job, name) = (task.job.0, || task.plan.show_results(task.rule, &task.binding));
        match &outcome {
            Outcome::Made(_) => tracing::debug!(job, name = name(), "succeeded"),
            Outcome::Failed(fault) | Outcome::Fatal(fault) | Outcome::NoRoom(fault) => {
                tracing::debug!(job, name = name(), "failed: {}", fault.cause)
            }
            Outcome::Spoilt(block) => {
                tracing::debug!(job, name = name(), ?block, "an input is missing or damaged")
            }
            Outcome::Returned => {}
        }
        self.untold.push(Finished { attempt: task.attempt, outcome, ran, usage });
    }

    /// Returns all the rest but the first `kept` to the site, and tells it every outcome so far.
    pub fn cut(&mut self, kept: usize) {
        let returned;
        (self.rest, returned) = self.rest.split_at(kept.min(self.rest.len()));
        let give_back = |task: &Task| Finished {
            attempt: task.attempt,
            outcome: Outcome::Returned,
            ran: Duration::ZERO,
            usage: Usage::default(),
        };
        self.untold.extend(returned.iter().map(give_back));
        if !self.untold.is_empty() {
            (self.tell)(std::mem::take(&mut self.untold));
        }
    }
}
