//! Whether a file's rules fit its events. In an open job any name may yet come, so the compiler cannot tell.

use ride_closure::reading::{Problem, Report, Source, Token};
use ride_closure::{Plan, Role, Rule, Template};
use rustc_hash::FxHashSet;

use super::{DEPARTURE, EVENTS, Event, STOP};

pub fn check(events: &[Event], plan: &Plan, source: &Source, tokens: &[Token], report: &mut Report) {
    let family = |name: &Template| plan.families[name.family.0 as usize].as_str();
    let results =
        || plan.rules.iter().flat_map(|rule| rule.results.iter().map(move |result| (rule, &result.template)));
    let made = FxHashSet::from_iter(results().map(|(_, result)| family(result)));
    let event = |name: &Template| events.iter().find(|event| event.family == family(name));
    // A plan knows only the line where a rule begins.
    let problem = |rule: &Rule, name: &Template, message: String| {
        let first = tokens.partition_point(|token| source.line(token.span.start()) < rule.line as usize);
        let token = tokens[first..].iter().find(|token| source.slice(token.span) == family(name));
        Problem::new(token.map(|token| token.span), message)
    };
    for (rule, result) in results().filter(|(rule, _)| !rule.hidden) {
        if event(result).is_some() || [DEPARTURE, EVENTS].contains(&family(result)) {
            let message = format!("`ride watch` makes the family `{}`, so no rule can", family(result));
            report.error_with(|| problem(rule, result, message).help("give the result another name"));
        }
    }
    let inputs = plan.rules.iter().flat_map(|rule| rule.inputs().map(move |input| (rule, input)));
    for (rule, input) in inputs.filter(|(rule, input)| !rule.hidden && *plan.role(input.family) == Role::Open)
    {
        let (name, segments) = (family(input), input.segments.len());
        let declared = event(input).map(|event| event.variables.clone());
        match declared.or_else(|| (name == DEPARTURE).then(|| vec!["n".to_owned()])) {
            Some(declared) if declared.len() != segments => report.error_with(|| {
                problem(rule, input, format!("this never matches `{name}.{}`", declared.join(".")))
                    .help("names with different numbers of segments never match")
            }),
            None if !made.contains(name) && ![EVENTS, STOP].contains(&name) && report.takes_warnings() => {
                let known = events.iter().map(|event| event.family.as_str());
                let problem = problem(rule, input, format!("`{name}` is no event, and no rule makes it"));
                report.warn(problem.suggest(name, known).help("only `ride put` or an added closure can"));
            }
            _ => {}
        }
    }
}
