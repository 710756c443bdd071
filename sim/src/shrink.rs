//! Shrinking a scenario that breaks an invariant, so that a person can read it.

use crate::{Addition, Checker, NodeSpec, Scenario, simulate};

/// Takes away faults, jobs, additions, nodes, statements and steering words for as long as `checker` still fires.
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
    let fitting = scenario.nodes.iter().find(|node| node.fits_all).unwrap_or(&scenario.nodes[0]);
    for count in [1, nodes / 2, nodes - 1].into_iter().filter(|count| (1..nodes).contains(count)) {
        propose(&|scenario| {
            if scenario.nodes.split_off(count).iter().any(|node| node.fits_all) {
                scenario.nodes[0] =
                    NodeSpec { cluster: 0, joins_at: None, dials_only: false, ..fitting.clone() };
            }
            scenario.nodes[0].slots = scenario.nodes[0].slots.max(1);
            scenario.jobs.iter_mut().for_each(|job| job.node %= count);
            scenario.jobs.iter_mut().flat_map(|job| &mut job.visits).for_each(|visit| visit.node %= count);
        });
    }
    if scenario.nodes.iter().any(|node| node.joins_at.is_some()) {
        propose(&|scenario| scenario.nodes.iter_mut().for_each(|node| node.joins_at = None));
    }
    if scenario.nodes.iter().any(|node| node.dials_only) {
        propose(&|scenario| scenario.nodes.iter_mut().for_each(|node| node.dials_only = false));
    }
    for (job, spec) in scenario.jobs.iter().enumerate() {
        for visit in 0..spec.visits.len() {
            propose(&|scenario| drop(scenario.jobs[job].visits.remove(visit)));
        }
    }
    let (scenario, mut edited) = (scenario.clone(), Vec::new());
    for (job, spec) in scenario.jobs.iter().enumerate() {
        let own = spec.resumes.is_none().then_some((None, &spec.program));
        let added = spec.visits.iter().enumerate().filter_map(|(position, visit)| match &visit.addition {
            Addition::Program(program) => Some((Some(position), program)),
            Addition::Put { .. } => None,
        });
        for (visit, program) in own.into_iter().chain(added) {
            edited.extend(edits(&program.text).into_iter().map(|text| (job, visit, program.clone(), text)));
        }
    }
    candidates.into_iter().chain(edited.into_iter().filter_map(move |(job, visit, program, text)| {
        let (mut candidate, program) = (scenario.clone(), program.edited(&text)?);
        for (position, spec) in candidate.jobs.iter_mut().enumerate() {
            match visit {
                Some(visit) if position == job => {
                    spec.visits[visit].addition = Addition::Program(program.clone())
                }
                None if position == job || spec.resumes == Some(job) => spec.program = program.clone(),
                _ => {}
            }
        }
        Some(candidate)
    }))
}

/// The text without one line or loop, from the last to the first; then without one statement of those that a line
/// publishes; and then without one word that steers code.
fn edits(text: &str) -> Vec<String> {
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let without_line = (0..lines.len()).rev().map(|line| {
        let close = lines[line].split_once("while (").map(|(indent, _)| format!("{indent})\n"));
        let last = (line..lines.len()).find(|&other| Some(lines[other]) == close.as_deref()).unwrap_or(line);
        [&lines[..line], &lines[last + 1..]].concat().concat()
    });
    let starts = ["; ", " publish "].into_iter().flat_map(|mark| text.match_indices(mark));
    let without_statement = starts.filter_map(|(at, mark)| {
        let (before, rest) = text.split_at(at + mark.len());
        let (statement, after) = rest.split_once("; ")?;
        (!statement.contains('\n')).then(|| format!("{before}{after}"))
    });
    let words = ["large", "bytes", "fail", "flaky", "hang", "skip", "words", "vary", "stop", "hot", "zero"];
    let places = words.into_iter().flat_map(|word| Vec::from_iter(text.match_indices(&format!(" {word}="))));
    let without_word = places.map(|(at, word)| {
        text[..at].to_owned() + text[at + word.len()..].trim_start_matches(|c: char| c.is_ascii_digit())
    });
    without_line.chain(without_statement).chain(without_word).collect()
}
