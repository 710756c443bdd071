//! A job's failures, for people: a few of each rule in full, and then counts by cause. Its text is harmless.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::Write;

use ride_site::{Failure, Fault, JobStatus, Toll};

use crate::summary::field;
use crate::text::{self, harmless, harmless_output};

const OUTPUT_LINES_MAX: usize = 20;
/// A rule's first failures are shown whatever they are, and then only the first of each further cause.
const FIRST_OF_RULE_MAX: usize = 3;
const SHOWN_OF_RULE_MAX: usize = 6;
const SHOWN_MAX: usize = 20;
const RULES_COUNTED_MAX: usize = 20;

/// Failures as they are shown one after another. What several share, such as a compiler's errors, is shown once.
#[derive(Default)]
pub struct Failures {
    /// By cause and output, the results of the first closure that failed so.
    first: HashMap<(String, String), String>,
    /// The rule and cause of each that was shown: those that count, and those that were tolerated.
    shown: [Vec<(usize, String)>; 2],
}

impl Failures {
    /// `label` goes before one that is shown in full. There is no text for one that is only counted.
    pub fn show(&mut self, label: &str, failed: &Failure) -> Option<String> {
        let Fault { cause, output, folder } = &failed.fault;
        let shown = &mut self.shown[usize::from(failed.tolerated)];
        let causes =
            Vec::from_iter(shown.iter().filter(|(rule, _)| *rule == failed.rule).map(|(_, cause)| cause));
        let room = if causes.contains(&cause) { FIRST_OF_RULE_MAX } else { SHOWN_OF_RULE_MAX };
        if causes.len() >= room || shown.len() >= SHOWN_MAX {
            return None;
        }
        shown.push((failed.rule, cause.clone()));
        // Silent code that ends the same way may have had any reason.
        let is_vague =
            output.is_empty() && ["exit status", "killed by"].iter().any(|start| cause.starts_with(start));
        Some(match self.first.entry((cause.clone(), output.clone())) {
            Entry::Occupied(first) if !is_vague => {
                let (first, tolerated) =
                    (first.get(), if failed.tolerated { ", and is tolerated" } else { "" });
                let line = format!("{} failed like {first} ({}){tolerated}", failed.results, failed.closure);
                let mut text = harmless(&line) + "\n";
                if let Some(folder) = folder {
                    field(&mut text, "node", &failed.node);
                    field(&mut text, "folder", folder);
                    field(&mut text, "rerun", failed.script.as_deref().unwrap_or_default());
                }
                text
            }
            first => {
                first.or_insert_with(|| failed.results.clone());
                label.to_owned() + &in_full(failed)
            }
        })
    }
}

/// Those of a status that are shown.
pub fn shown(status: &JobStatus) -> Vec<String> {
    let mut failures = Failures::default();
    status.failures.iter().filter_map(|failure| failures.show("", failure)).collect()
}

/// If some failures are not shown: the counts of all, and how to see the rest.
pub fn summary(status: &JobStatus) -> String {
    let (job, all) = (status.job, status.closures.failed.saturating_add(status.closures.tolerated));
    let mut text = String::new();
    let more @ 1.. = all.saturating_sub(shown(status).len() as u64) else { return text };
    let hint = format!("`ride logs {job}` has the output of all, and `ride why {job} NAME` tells of one\n");
    let tolls = Vec::from_iter(status.rules.iter().flat_map(|rule| &rule.causes));
    // It has been shown, and may be long.
    if matches!(tolls[..], [Toll { cause: Some(_), count, .. }] if *count == all && more < all) {
        return format!("and {more} more failed, all of one rule and with that cause\n{hint}");
    }
    let _ = writeln!(text, "and {more} more failed. All {all}, by rule and cause:");
    let mut rules = status.rules.iter().filter(|rule| !rule.causes.is_empty());
    for rule in rules.by_ref().take(RULES_COUNTED_MAX) {
        let place = if rule.line == 0 { String::new() } else { format!(" ({}:{})", status.file, rule.line) };
        let _ = writeln!(text, "  {}", harmless(&format!("{}{place}", rule.title)));
        let mut causes = Vec::from_iter(&rule.causes);
        causes.sort_by_key(|toll| (toll.cause.is_none(), std::cmp::Reverse(toll.count)));
        for Toll { cause, tolerated, count, example } in causes {
            let cause = cause.as_deref().unwrap_or("other causes");
            let tolerated = if *tolerated { "tolerated: " } else { "" };
            let line = format!(
                "{tolerated}{} ({}{example})",
                headline(cause),
                if *count > 1 { "such as " } else { "" }
            );
            let _ = writeln!(text, "  {count:>7}  {}", harmless(&line));
        }
    }
    if let rest @ 1.. = rules.count() {
        let _ = writeln!(text, "  and {}", text::count(rest, "more rule"));
    }
    text + &hint
}

fn headline(cause: &str) -> &str {
    cause.lines().next().unwrap_or_default()
}

pub fn in_full(failure: &Failure) -> String {
    let tries = if failure.tries > 1 { format!(" after {} tries", failure.tries) } else { String::new() };
    let tolerated = if failure.tolerated { ", and is tolerated" } else { "" };
    let mut text =
        harmless(&format!("{} failed{tries}{tolerated}: {}", failure.results, failure.fault.cause)) + "\n";
    field(&mut text, "closure", &failure.closure);
    field(&mut text, "node", &failure.node);
    evidence(&mut text, &failure.fault, failure.script.as_deref());
    text
}

/// Adds a failed closure's folder, the script that runs it again, and the end of its output.
pub fn evidence(text: &mut String, fault: &Fault, script: Option<&str>) {
    field(text, "folder", fault.folder.as_deref().unwrap_or_default());
    field(text, "rerun", script.unwrap_or_default());
    let lines: Vec<_> = fault.output.lines().collect();
    for line in &lines[lines.len().saturating_sub(OUTPUT_LINES_MAX)..] {
        // A progress meter redraws its line after each carriage return, so only the last drawing counts.
        let line = line.rsplit('\r').find(|drawing| !drawing.is_empty()).unwrap_or_default();
        let _ = writeln!(text, "  | {}", harmless_output(line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_shows_its_place_its_cause_and_the_end_of_its_output() {
        let shown = in_full(&Failure {
            results: "Part.'a\nb'".to_owned(),
            closure: "main.ride:1 with i = 2".to_owned(),
            node: "00000000002a (lab)".to_owned(),
            tries: 3,
            rule: 0,
            tolerated: false,
            script: Some("/kept/1/rerun.sh".to_owned()),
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
            "  rerun      /kept/1/rerun.sh",
            "  | 90%",
            "  | melted",
        ];
        assert_eq!(shown.lines().collect::<Vec<_>>(), expected);
    }
}
