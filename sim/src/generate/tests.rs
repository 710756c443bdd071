//! What the generated programs cover.

use ride_closure::{Binder, Claim, Code, Role, Rule, Segment, Template};
use ride_site::JobState;

use super::*;
use crate::evaluate::{Evaluation, Fate, evaluate};
use crate::identity::Statement;

fn evaluations(seeds: u64) -> impl Iterator<Item = (Generated, Evaluation)> {
    (0..seeds).map(|seed| {
        let generated = generate(&mut Rng::with_seed(seed), false).unwrap_or_else(|error| panic!("{error}"));
        let evaluation =
            evaluate(&generated.program.plan, &Vec::from_iter(&generated.additions), None, 20_000);
        let evaluation = evaluation.unwrap_or_else(|error| panic!("{}\n{error}", generated.program.text));
        (generated, evaluation)
    })
}

/// A feature counts only where a closure that has it really runs.
#[test]
fn programs_exercise_the_core_language() {
    let has_range =
        |input: &Template| input.segments.iter().any(|segment| matches!(segment, Segment::Range(..)));
    type Feature<'a> = (&'a str, &'a dyn Fn(&Rule) -> bool);
    let features: [Feature; _] = [
        ("list", &|rule| rule.binders.iter().any(|binder| matches!(binder, Binder::Rows { .. }))),
        ("dependent bounds", &|rule| rule.binders.iter().any(|binder| !binder.reads().is_empty())),
        ("late list", &|rule| rule.binders.iter().any(|binder| matches!(binder, Binder::List { .. }))),
        ("where", &|rule| rule.filter.is_some()),
        ("wide join", &|rule| rule.is_standing() && rule.input_locals.len() == 4),
        ("for on a standing query", &|rule| rule.is_standing() && !rule.binders.is_empty()),
        ("recurrence", &|rule| rule.recursive && rule.is_standing()),
        ("alternatives", &|rule| rule.alternatives.len() > 1),
        ("star", &|rule| rule.inputs().any(Template::has_star)),
        ("range", &|rule| rule.inputs().any(has_range)),
        ("scatter", &|rule| rule.results.iter().any(|result| result.template.has_star())),
        ("optional", &|rule| rule.results.iter().any(|result| result.optional)),
        ("retries", &|rule| rule.options.retries > 0),
        ("tolerate", &|rule| rule.options.tolerate),
        ("fanin", &|rule| rule.options.fanin.is_some()),
        ("time", &|rule| !rule.options.time.is_empty()),
        ("keep", &|rule| rule.options.keep),
        ("partial", &|rule| rule.options.partial),
        ("name claims", &|rule| rule.claim == Claim::Names),
        ("calc", &|rule| matches!(rule.code, Code::Calc(_))),
        ("late load", &|rule| rule.is_standing() && matches!(rule.code, Code::Load(_))),
        ("code file", &|rule| matches!(&rule.code, Code::Shell { files, .. } if !files.is_empty())),
        ("equivalents", &|rule| rule.equivalents.len() == 2),
        ("python", &|rule| rule.code.executor() == Some("python")),
        ("kernel on GPUs", &|rule| rule.code.executor() == Some("opencl") && !rule.options.gpus.is_empty()),
        ("cores and memory", &|rule| !rule.options.cores.is_empty() && !rule.options.memory.is_empty()),
        ("on", &|rule| rule.options.on.is_some()),
        ("save", &|rule| matches!(rule.code, Code::Save(_))),
    ];
    let mut unseen: Vec<_> = features.iter().collect();
    let (mut states, mut clashes, mut skips) = (Vec::new(), 0, 0);
    for (_, evaluation) in evaluations(300) {
        for (closure, fate) in &evaluation.closures {
            unseen.retain(|(_, has)| !(matches!(fate, Fate::Ran { .. }) && has(closure.rule())));
            skips += usize::from(*fate == Fate::Skipped);
        }
        clashes += usize::from(evaluation.uncounted);
        states.push(evaluation.states);
    }
    assert_eq!(unseen.iter().map(|(name, _)| *name).collect::<Vec<_>>(), [""; 0]);
    let certain = |state| states.iter().filter(|states| **states == [state]).count();
    let counts = [JobState::Done, JobState::Failed, JobState::Stuck].map(certain);
    assert!(counts[0] > 180 && counts[1] > 10 && counts[2] > 5, "{counts:?}");
    assert!(clashes > 0 && skips > 0);
}

#[test]
fn programs_exercise_graphs_that_grow() {
    let is_published = |at: &Statement| at.plan.file.starts_with('<');
    let reads = |at: &Statement, fits: &dyn Fn(&Template, &Role) -> bool| {
        at.rule().inputs().any(|input| fits(input, at.plan.role(input.family)))
    };
    let makes = |at: &Statement, fits: &dyn Fn(&Template, &Role) -> bool| {
        at.rule().results.iter().any(|result| fits(&result.template, at.plan.role(result.template.family)))
    };
    let open_star = |input: &Template, role: &Role| input.has_star() && *role == Role::Open;
    let depth =
        |at: &Statement| std::iter::successors(at.rule().within, |&id| at.plan.rules[id].within).count();
    type Feature<'a> = (&'a str, &'a dyn Fn(&Statement, Fate) -> bool);
    let succeeding: [Feature; _] = [
        ("handed result", &|at, _| {
            makes(at, &|name, role| matches!(role, Role::Result(_)) && !name.has_star())
        }),
        ("handed scatter", &|at, _| {
            makes(at, &|name, role| matches!(role, Role::Result(_)) && name.has_star())
        }),
        ("@ gather", &|at, _| reads(at, &|name, role| matches!(role, Role::Input(_)) && name.has_star())),
        ("@ result read", &|at, _| reads(at, &|_, role| matches!(role, Role::Result(_)))),
        ("private star", &|at, _| {
            is_published(at) && reads(at, &|name, role| name.has_star() && *role == Role::Closed)
        }),
        ("published standing query", &|at, _| is_published(at) && at.rule().is_standing() && at.is_public()),
        ("published open star", &|at, _| is_published(at) && reads(at, &open_star)),
        ("published loop", &|at, _| is_published(at) && depth(at) > 0),
        ("published unlink", &|at, _| is_published(at) && at.rule().gate),
        ("open star", &|at, _| !is_published(at) && reads(at, &open_star)),
        ("find", &|at, _| reads(at, &|_, role| matches!(role, Role::Find(_)))),
        ("nested loop", &|at, _| depth(at) == 2),
        ("loop over a family", &|at, _| depth(at) > 0 && !at.rule().binders.is_empty()),
        ("where in a loop", &|at, _| depth(at) > 0 && at.rule().filter.is_some()),
        ("save in a loop", &|at, _| depth(at) > 0 && matches!(at.rule().code, Code::Save(_))),
        ("keep in a loop", &|at, _| depth(at) > 0 && at.rule().options.keep),
        ("label in a loop", &|at, _| depth(at) > 0 && at.rule().options.label.is_some()),
        ("unlink in a loop", &|at, _| depth(at) > 0 && matches!(at.rule().code, Code::Unlink(_))),
        ("unlink with variables", &|at, _| at.rule().gate && at.rule().is_standing()),
        ("mixed gather", &|at, _| reads(at, &|name, role| name.is_many() && *role == Role::Hidden)),
        ("tree in a loop", &|at, _| depth(at) > 0 && at.rule().options.fanin.is_some()),
        ("published tree", &|at, _| is_published(at) && at.rule().options.fanin.is_some()),
        ("added program", &|at, _| at.plan.file.starts_with("added")),
        ("added loop", &|at, _| at.plan.file.starts_with("added") && depth(at) > 0),
    ];
    let others: [Feature; _] = [
        ("equal closures", &|_, fate| fate == Fate::Merged),
        ("refused text", &|_, fate| fate == Fate::Ran { tries: None, succeeded: false }),
        ("published rival", &|at, fate| fate == Fate::Refused && is_published(at) && at.is_public()),
        ("use after unlink", &|at, fate| fate == Fate::Refused && at.rule().title == "@r0"),
        ("failure in a round", &|at, fate| fate.is_failure() && depth(at) > 0),
        ("tolerated in a round", &|at, fate| matches!(fate, Fate::Tolerated { .. }) && depth(at) > 0),
        ("tolerated call", &|at, fate| {
            matches!(fate, Fate::Tolerated { .. }) && at.rule().options.fanin.is_some()
        }),
        ("skip in a round", &|at, fate| fate == Fate::Skipped && depth(at) > 0),
    ];
    let (mut unseen, mut unmet) = (Vec::from_iter(&succeeding), Vec::from_iter(&others));
    let (mut late, mut puts) = (0, 0);
    for (generated, evaluation) in evaluations(1500) {
        for (closure, fate) in &evaluation.closures {
            unseen.retain(|(_, has)| !(fate.is_success() && has(&closure.statement, *fate)));
            unmet.retain(|(_, has)| !has(&closure.statement, *fate));
        }
        late += usize::from(evaluation.late);
        puts +=
            generated.additions.iter().filter(|addition| matches!(addition, Addition::Put { .. })).count();
    }
    assert_eq!(Vec::from_iter(unseen.iter().chain(&unmet).map(|(name, _)| *name)), [""; 0]);
    assert!((1..20).contains(&late) && puts > 100, "{late} late blocks, {puts} puts");
}
