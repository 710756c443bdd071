//! A job's status, for people and as JSON. Everything here is pure, and its text is harmless.

use std::fmt::Write;
use std::time::Duration;

use ride_site::{Counts, JobState, JobStatus, RuleStatus, Stuck, Volunteered};
use serde::Serialize;

use crate::failures;
use crate::text::{self, harmless};

/// The line that `--json` prints for `run`, `submit` and `wait`.
#[derive(Serialize)]
pub struct Outcome {
    job: String,
    state: JobState,
    seconds: f64,
    closures: Totals,
    nodes: Vec<Share>,
    #[serde(skip_serializing_if = "Option::is_none")]
    volunteers: Option<Volunteered>,
}

#[derive(Serialize)]
struct Totals {
    ran: u64,
    reused: u64,
    failed: u64,
    skipped: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    tolerated: Option<u64>,
}

#[derive(Serialize)]
struct Share {
    id: String,
    ran: u64,
}

impl Outcome {
    pub fn of(status: &JobStatus) -> Self {
        let Counts { ran, reused, failed, skipped, tolerated, .. } = status.closures;
        let tolerated = (tolerated > 0).then_some(tolerated);
        Self {
            job: status.job.to_string(),
            state: status.state,
            seconds: seconds(status.elapsed),
            closures: Totals { ran, reused, failed, skipped, tolerated },
            nodes: status.nodes.iter().map(|&(id, ran)| Share { id: id.to_string(), ran }).collect(),
            volunteers: status.terms.volunteers.map(|_| status.volunteers),
        }
    }
}

/// To the microsecond.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}

/// That of a standing query, of a rule in a loop and of the published closures is not known until they are complete.
pub fn total(rule: &RuleStatus) -> String {
    rule.total.map_or("?".to_owned(), |total| total.to_string())
}

/// `job 7 done in 1.25s: 900 ran, 2 skipped, on 3 nodes`.
pub fn headline(status: &JobStatus) -> String {
    if status.state == JobState::Waiting && status.rules.is_empty() {
        return format!("job {} waiting", status.job);
    }
    let preposition = match status.state {
        JobState::Running => "for",
        JobState::Done => "in",
        _ => "after",
    };
    let mut parts = vec![format!("{} ran", text::count(status.closures.ran, "closure"))];
    if status.terms.volunteers.is_some() {
        let Volunteered { ran, unchecked } = status.volunteers;
        parts.push(format!("{ran} of them on volunteers"));
        parts.extend((unchecked > 0).then(|| format!("{unchecked} unchecked")));
    }
    parts.extend(other_counts(&status.closures));
    if status.nodes.len() > 1 {
        parts.push(format!("on {} nodes", status.nodes.len()));
    }
    let (state, elapsed) = (status.state.name(), text::duration(status.elapsed));
    let open = if status.is_open { " and open" } else { "" };
    format!("job {} {state}{open} {preposition} {elapsed}: {}", status.job, parts.join(", "))
}

/// Each count that is not zero, but for `ran`: `2 running`, `1 failed`.
pub fn other_counts(counts: &Counts) -> Vec<String> {
    let &Counts { ran: _, reused, foreseen, failed, skipped, tolerated, stuck, running, ready, waiting } =
        counts;
    let labelled = [
        (reused, "reused"),
        (foreseen, "would run"),
        (failed, "failed"),
        (stuck, "stuck"),
        (running, "running"),
        (ready, "ready"),
        (waiting, "waiting"),
        (tolerated, "failed and tolerated"),
        (skipped.saturating_sub(tolerated), "skipped"),
    ];
    labelled.iter().filter(|(count, _)| *count > 0).map(|(count, label)| format!("{count} {label}")).collect()
}

/// Adds an indented line, unless the value is empty.
pub fn field(text: &mut String, label: &str, value: &str) {
    if !value.is_empty() {
        let _ = writeln!(text, "  {label:<9}  {}", harmless(value));
    }
}

/// What follows the failures that are shown: the counts of all, and what is stuck.
pub fn remainder(status: &JobStatus) -> String {
    let mut text = failures::summary(status);
    let more = |all: u64, listed: usize| Some(all.saturating_sub(listed as u64)).filter(|&more| more > 0);
    for Stuck { results, closure, has, waits_for } in &status.stuck {
        let _ = writeln!(text, "stuck: {}", harmless(results));
        field(&mut text, "closure", closure);
        field(&mut text, "has", &has.join(" "));
        field(&mut text, "waits for", &waits_for.join(" "));
    }
    if let Some(more) = more(status.closures.stuck, status.stuck.len()) {
        let _ = writeln!(text, "and {more} more stuck; `ride status {}` counts them by rule", status.job);
    }
    text
}
