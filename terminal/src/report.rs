//! A job's status, for people and as JSON. Everything here is pure, and its text is harmless.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::Write;
use std::time::Duration;

use ride_site::{Counts, Failure, Fault, JobState, JobStatus, RuleStatus, Stuck};
use serde::Serialize;

use crate::text::{self, harmless, harmless_output};

const OUTPUT_LINES_MAX: usize = 20;

/// The line that `--json` prints for `run`, `submit` and `wait`.
#[derive(Serialize)]
pub struct Outcome {
    job: String,
    state: JobState,
    seconds: f64,
    closures: Totals,
    nodes: Vec<Share>,
}

#[derive(Serialize)]
struct Totals {
    ran: u64,
    reused: u64,
    failed: u64,
    skipped: u64,
}

#[derive(Serialize)]
struct Share {
    id: String,
    ran: u64,
}

impl Outcome {
    pub fn of(status: &JobStatus) -> Self {
        let Counts { ran, reused, failed, skipped, .. } = status.closures;
        Self {
            job: status.job.to_string(),
            state: status.state,
            seconds: seconds(status.elapsed),
            closures: Totals { ran, reused, failed, skipped },
            nodes: status.nodes.iter().map(|&(id, ran)| Share { id: id.to_string(), ran }).collect(),
        }
    }
}

/// To the microsecond.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}

pub fn state(state: JobState) -> &'static str {
    match state {
        JobState::Running => "running",
        JobState::Suspended => "suspended",
        JobState::Done => "done",
        JobState::Failed => "failed",
        JobState::Stuck => "stuck",
        JobState::Cancelled => "cancelled",
    }
}

/// That of a standing query, of a rule in a loop and of the published closures is not known until they are complete.
pub fn total(rule: &RuleStatus) -> String {
    rule.total.map_or("?".to_owned(), |total| total.to_string())
}

/// `job 7 done in 1.25s: 900 ran, 2 skipped, on 3 nodes`.
pub fn headline(status: &JobStatus) -> String {
    let preposition = match status.state {
        JobState::Running => "for",
        JobState::Done => "in",
        _ => "after",
    };
    let mut parts = vec![format!("{} ran", text::count(status.closures.ran, "closure"))];
    parts.extend(other_counts(&status.closures));
    if status.nodes.len() > 1 {
        parts.push(format!("on {} nodes", status.nodes.len()));
    }
    let (state, elapsed) = (state(status.state), text::duration(status.elapsed));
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

/// Failures as they are shown one after another. What several share, such as a compiler's errors, is shown once.
#[derive(Default)]
pub struct Failures {
    /// By cause and output, the results of the first closure that failed so.
    first: HashMap<(String, String), String>,
}

impl Failures {
    /// `label` goes before one that is shown in full.
    pub fn show(&mut self, label: &str, failed: &Failure) -> String {
        let Fault { cause, output, folder } = &failed.fault;
        // Silent code that ends the same way may have had any reason.
        let is_vague =
            output.is_empty() && ["exit status", "killed by"].iter().any(|start| cause.starts_with(start));
        match self.first.entry((cause.clone(), output.clone())) {
            Entry::Occupied(first) if !is_vague => {
                let line = format!("{} failed like {} ({})", failed.results, first.get(), failed.closure);
                let mut text = harmless(&line) + "\n";
                if let Some(folder) = folder {
                    field(&mut text, "node", &failed.node);
                    field(&mut text, "folder", folder);
                }
                text
            }
            first => {
                first.or_insert_with(|| failed.results.clone());
                label.to_owned() + &failure(failed)
            }
        }
    }
}

/// Those that a status lists.
pub fn failures(status: &JobStatus) -> String {
    let mut shown = Failures::default();
    status.failures.iter().map(|failure| shown.show("", failure)).collect()
}

fn failure(failure: &Failure) -> String {
    let tries = if failure.tries > 1 { format!(" after {} tries", failure.tries) } else { String::new() };
    let mut text = harmless(&format!("{} failed{tries}: {}", failure.results, failure.fault.cause)) + "\n";
    field(&mut text, "closure", &failure.closure);
    field(&mut text, "node", &failure.node);
    evidence(&mut text, &failure.fault);
    text
}

/// Adds a failed closure's folder and the end of its output.
pub fn evidence(text: &mut String, fault: &Fault) {
    field(text, "folder", fault.folder.as_deref().unwrap_or_default());
    let lines: Vec<_> = fault.output.lines().collect();
    for line in &lines[lines.len().saturating_sub(OUTPUT_LINES_MAX)..] {
        // A progress meter redraws its line after each carriage return, so only the last drawing counts.
        let line = line.rsplit('\r').find(|drawing| !drawing.is_empty()).unwrap_or_default();
        let _ = writeln!(text, "  | {}", harmless_output(line));
    }
}

/// Adds an indented line, unless the value is empty.
pub fn field(text: &mut String, label: &str, value: &str) {
    if !value.is_empty() {
        let _ = writeln!(text, "  {label:<9}  {}", harmless(value));
    }
}

/// What follows a job's listed failures: how many more there are, and what is stuck.
pub fn remainder(status: &JobStatus) -> String {
    let mut text = String::new();
    let more = |all: u64, listed: usize| Some(all.saturating_sub(listed as u64)).filter(|&more| more > 0);
    if let Some(more) = more(status.closures.failed, status.failures.len()) {
        let _ = writeln!(text, "and {more} more failed; `ride logs {}` has their output", status.job);
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_shows_its_place_its_cause_and_the_end_of_its_output() {
        let shown = failure(&Failure {
            results: "Part.'a\nb'".to_owned(),
            closure: "main.ride:1 with i = 2".to_owned(),
            node: "00000000002a (lab)".to_owned(),
            tries: 3,
            rule: 0,
            tolerated: false,
            fault: Fault {
                cause: "exit status 7".to_owned(),
                output: "10%\r90%\r\n\x1b[31mmelted\x1b[0m\n".to_owned(),
                folder: Some("/kept/1".to_owned()),
            },
        });
        let expected = [
            r"Part.'a\nb' failed after 3 tries: exit status 7",
            "  closure    main.ride:1 with i = 2",
            "  node       00000000002a (lab)",
            "  folder     /kept/1",
            "  | 90%",
            "  | melted",
        ];
        assert_eq!(shown.lines().collect::<Vec<_>>(), expected);
    }
}
