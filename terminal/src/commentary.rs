//! What an attached terminal tells its user while a job runs. Each piece of news is told once.

use std::collections::HashSet;
use std::time::Instant;

use ride_site::{JobState, JobStatus};

use crate::attach::Attachment;
use crate::failures::Failures;
use crate::output;
use crate::progress::Display;

pub struct Commentary {
    display: Display,
    submitted: Option<Instant>,
    /// The option by which the user's other commands would find the job, or nothing.
    dir: String,
    /// The last status, and when it came.
    latest: Option<(JobStatus, Instant)>,
    /// The results, closures and causes of the failures that were shown. Each generation lists them anew.
    failures: HashSet<[String; 3]>,
    shown: Failures,
    /// Whether the user knows that some failures are only counted.
    is_counting: bool,
    /// Those that were shown since it last began or ceased to wait. A job in a queue may go to and fro between two.
    remarks: HashSet<String>,
    /// Whether another program has the screen while the job is open.
    is_watching: bool,
}

impl Commentary {
    pub fn new(Attachment { submitted, dir, news, .. }: &Attachment) -> Self {
        let dir = dir.as_ref().map(|dir| format!(" --dir {}", dir.display())).unwrap_or_default();
        Self {
            display: Display::new(),
            submitted: *submitted,
            dir,
            latest: None,
            failures: HashSet::new(),
            shown: Failures::default(),
            is_counting: false,
            remarks: HashSet::new(),
            is_watching: news.is_some(),
        }
    }

    pub fn update(&mut self, status: JobStatus) {
        let (job, before) = (status.job, self.latest.as_ref().map(|(status, _)| status));
        // What happened before a `ride wait` came is no news.
        let recoveries = before.map(|before| before.recoveries).or(self.submitted.map(|_| 0));
        if recoveries.is_some_and(|recoveries| status.recoveries > recoveries) {
            output::note(&format!("job {job} has lost a node, and goes on from the results that survive"));
        }
        match (before.is_some_and(|before| before.is_open), status.is_open) {
            _ if self.is_watching => {}
            (false, true) => {
                output::note(&format!("job {job} is open; `ride close {job}{}` lets it end", self.dir));
            }
            (true, false) if !status.state.has_ended() => output::note(&format!("job {job} has been closed")),
            _ => {}
        }
        let was = |state| before.is_some_and(|before| before.state == state);
        let was_suspended = was(JobState::Suspended);
        if was(JobState::Waiting) != (status.state == JobState::Waiting) {
            self.remarks.clear();
        }
        match status.state {
            JobState::Suspended if !was_suspended => {
                output::note(&format!(
                    "job {job} is suspended; `ride resume {job}{}` lets it go on",
                    self.dir
                ));
            }
            JobState::Running if was_suspended => output::note(&format!("job {job} goes on")),
            JobState::Running if was(JobState::Waiting) => output::note(&format!("job {job} has its turn")),
            _ => {}
        }
        for warning in status.warnings.iter().skip(before.map_or(0, |before| before.warnings.len())) {
            output::warning(warning);
        }
        for failure in &status.failures {
            if self
                .failures
                .insert([&failure.results, &failure.closure, &failure.fault.cause].map(String::clone))
            {
                let label = match failure.tolerated {
                    true => console::style("warning:").for_stderr().yellow().bold().to_string(),
                    false => output::error_label().to_string(),
                };
                match self.shown.show(&(label + " "), failure) {
                    Some(text) => output::say(&text),
                    None if status.state.has_ended() || std::mem::replace(&mut self.is_counting, true) => {}
                    None => output::note(&format!(
                        "further failures like these are only counted; `ride status {job}{}` has the counts",
                        self.dir
                    )),
                }
            }
        }
        if let Some(remark) = status.remark.as_ref().filter(|&remark| self.remarks.insert(remark.clone())) {
            match status.state {
                JobState::Failed => output::error(remark),
                // That the job waits for a terminal is no news to the user of the one that serves it.
                JobState::Running if remark.starts_with("it waits for a terminal") => {}
                _ => output::note(remark),
            }
        }
        self.latest = Some((status, Instant::now()));
    }

    /// The last status, with its clock run on to now.
    pub fn status(&self) -> Option<JobStatus> {
        let (status, received) = self.latest.as_ref()?;
        let elapsed = self.submitted.map_or(status.elapsed + received.elapsed(), |at| at.elapsed());
        Some(JobStatus { elapsed, ..status.clone() })
    }

    pub fn redraw(&mut self, transfers: usize) {
        if let Some(status) = self.status().filter(|status| !(self.is_watching && status.is_open)) {
            self.display.show(&status, transfers);
        }
    }
}
