//! Shrinking a scenario that breaks an invariant, so that a person can read it.

use crate::{Checker, Program, Scenario, simulate};

/// Takes away faults, jobs, nodes, statements and steering words for as long as `checker` still fires.
pub fn shrink(mut scenario: Scenario, checker: Checker) -> Scenario {
    loop {
        let Some(smaller) = smaller(&scenario).find(|candidate| simulate(candidate).broke(checker)) else {
            return scenario;
        };
        scenario = smaller;
    }
}

fn smaller(scenario: &Scenario) -> impl Iterator<Item = Scenario> + use<> {
    let mut candidates = Vec::new();
    let mut propose = |change: &dyn Fn(&mut Scenario)| change(candidates.push_mut(scenario.clone()));
    for fault in 0..scenario.faults.len() {
        propose(&|scenario| drop(scenario.faults.remove(fault)));
    }
    // Only the first job is ever resumed.
    let is_resumed = |job: usize| scenario.jobs.iter().any(|spec| spec.resumes == Some(job));
    for job in (0..scenario.jobs.len()).filter(|&job| scenario.jobs.len() > 1 && !is_resumed(job)) {
        propose(&|scenario| drop(scenario.jobs.remove(job)));
    }
    let nodes = scenario.nodes.len();
    for count in [1, nodes / 2, nodes - 1].into_iter().filter(|count| (1..nodes).contains(count)) {
        propose(&|scenario| {
            scenario.nodes.truncate(count);
            scenario.nodes[0].slots = scenario.nodes[0].slots.max(1);
            scenario.jobs.iter_mut().for_each(|job| job.node %= count);
        });
    }
    if scenario.nodes.iter().any(|node| node.joins_at.is_some()) {
        propose(&|scenario| scenario.nodes.iter_mut().for_each(|node| node.joins_at = None));
    }
    if scenario.nodes.iter().any(|node| node.dials_only) {
        propose(&|scenario| scenario.nodes.iter_mut().for_each(|node| node.dials_only = false));
    }
    let scenario = scenario.clone();
    let edits: Vec<_> = scenario
        .jobs
        .iter()
        .enumerate()
        .filter(|(_, spec)| spec.resumes.is_none())
        .flat_map(|(job, spec)| edits(&spec.program.text).map(move |text| (job, text)))
        .collect();
    candidates.into_iter().chain(edits.into_iter().filter_map(move |(job, text)| {
        let mut candidate = scenario.clone();
        let program = Program::in_memory(&text, scenario.jobs[job].program.disk.clone()?).ok()?;
        for (position, spec) in candidate.jobs.iter_mut().enumerate() {
            if position == job || spec.resumes == Some(job) {
                spec.program = program.clone();
            }
        }
        Some(candidate)
    }))
}

/// The text without one line, from the last to the first, and then without one word that steers code.
fn edits(text: &str) -> impl Iterator<Item = String> {
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let without_line =
        (0..lines.len()).rev().map(move |line| [&lines[..line], &lines[line + 1..]].concat().concat());
    let words = [" large=", " bytes=", " fail=", " flaky=", " hang=", " skip=", " words=", " vary="];
    let without_word = words.into_iter().flat_map(|word| text.match_indices(word)).map(|(at, word)| {
        text[..at].to_owned() + text[at + word.len()..].trim_start_matches(|c: char| c.is_ascii_digit())
    });
    without_line.chain(without_word)
}
