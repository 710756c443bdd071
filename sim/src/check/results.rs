//! Comparing what a job did with the sequential evaluation.

use std::collections::BTreeMap;
use std::fmt::Display;

use ride_closure::Plan;
use ride_site::JobState;

use super::history::Record;
use super::{Checker, Violations};
use crate::code::{Content, Input};
use crate::evaluate::{Closure, Fate, evaluate};
use crate::world::Terminal;
use crate::{CLOSURES_MAX, JobSpec};

/// Whatever a job did must be in the evaluation. Unless it was `cut_short`, it must also have done all of that.
pub fn compare(
    spec: &JobSpec,
    terminal: &Terminal,
    record: &Record,
    cut_short: bool,
    found: &mut Violations,
) {
    let (plan, Some(job)) = (&*spec.program.plan, terminal.job) else { return };
    let mut complain = |what: String| found.add(Checker::Results, format!("job {job}: {what}"));
    let expected = match evaluate(plan, Some(&record.starts), CLOSURES_MAX) {
        Ok(expected) => expected,
        Err(error) => return complain(error.to_string()),
    };
    let show = |(rule, binding): &Closure| plan.show_closure(*rule, binding);
    for closure in expected.unexcused.iter().filter(|_| !cut_short) {
        complain(format!("{} is ready, and never started", show(closure)));
    }
    for (closure, had) in &record.starts {
        let started = record.tries[closure];
        match expected.closures.get(closure) {
            Some(Fate::Ran { inputs, .. }) if inputs != had => {
                complain(format!("{} had {}, not {}", show(closure), list(plan, had), list(plan, inputs)));
            }
            Some(&Fate::Ran { tries, .. }) if started > tries || started < tries && !cut_short => {
                complain(format!("{} had {started} tries, not {tries}", show(closure)));
            }
            Some(Fate::Ran { .. }) => {}
            fate => complain(format!(
                "{} started with {}, but its fate is {fate:?}",
                show(closure),
                list(plan, had)
            )),
        }
    }
    let made = record.made.iter().map(|(name, block)| (name.clone(), block.into())).collect();
    differences(&made, &expected.blocks, cut_short, |name| plan.show(name), &mut complain);
    let saved: BTreeMap<_, _> =
        terminal.saves.iter().map(|save| (save.path.clone(), (&save.block).into())).collect();
    if saved.len() < terminal.saves.len() {
        complain("the terminal is told to save to one path twice".to_owned());
    }
    let [saved, to_save] = [saved, expected.saves.clone()].map(|mut saves| {
        saves.retain(|path, _| !expected.disputed.contains(path));
        saves
    });
    differences(&saved, &to_save, cut_short, |path| format!("the file {path}"), &mut complain);

    let Some(status) = &terminal.status else { return };
    let count =
        |wanted: fn(&Fate) -> bool| expected.closures.values().filter(|fate| wanted(fate)).count() as u64;
    let ran = count(|fate| matches!(fate, Fate::Ran { succeeded: true, .. }));
    let failed = count(|fate| matches!(fate, Fate::Refused | Fate::Ran { succeeded: false, .. }));
    if cut_short {
        if status.closures.failed > 0
            && spec.fail_fast
            && status.remark.is_none()
            && !expected.states.contains(&JobState::Failed)
        {
            complain(format!("it failed for no reason: {:?}", status.failures));
        }
    } else if !expected.states.contains(&status.state) {
        let (failure, stuck) = (status.failures.first(), status.stuck.first());
        complain(format!(
            "it is {:?}, not {:?}: {failure:?} {stuck:?} {:?}",
            status.state, expected.states, status.remark
        ));
    } else if !expected.clashed && (status.closures.ran, status.closures.failed) != (ran, failed) {
        complain(format!("it counts {:?}, where {ran} ran and {failed} failed", status.closures));
    } else if status.nodes.iter().map(|(_, ran)| ran).sum::<u64>() != status.closures.ran {
        complain(format!("its nodes' counts {:?} do not add up to {}", status.nodes, status.closures.ran));
    }
}

fn differences<K: Ord>(
    found: &BTreeMap<K, Content>,
    expected: &BTreeMap<K, Content>,
    cut_short: bool,
    show: impl Fn(&K) -> String,
    complain: &mut impl FnMut(String),
) {
    for (key, content) in found {
        match expected.get(key) {
            Some(right) if right == content => {}
            Some(right) => complain(format!("{} is {content}, not {right}", show(key))),
            None => complain(format!("{} should not exist", show(key))),
        }
    }
    for key in expected.keys().filter(|key| !cut_short && !found.contains_key(key)) {
        complain(format!("{} is missing", show(key)));
    }
}

fn list(plan: &Plan, inputs: &[Input]) -> impl Display {
    let show = |input: &Input| match input {
        Input::One(content) => content.to_string(),
        Input::Many(entries) => {
            format!("({})", entries.iter().map(|(name, _)| plan.show(name)).collect::<Vec<_>>().join(" "))
        }
    };
    format!("[{}]", inputs.iter().map(show).collect::<Vec<_>>().join(", "))
}
