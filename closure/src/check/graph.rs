//! Which rules feed which, judged by patterns with ranges left aside, and the strata that follow from it.

use rustc_hash::FxHashSet;

use super::pattern;
use crate::diagnostic::{Problem, Report, closest, count};
use crate::limits::FEEDERS_MAX;
use crate::places::Places;
use crate::source::Span;
use crate::{PatternIndex, Plan, RuleId, Segment, Template, Value};

/// Fills in each rule's `feeders`, `stratum` and `recursive`.
pub fn link(plan: &mut Plan, places: &[Places], excused: &FxHashSet<&str>, report: &mut Report) {
    let Some(feeders) = report.take(feeders(plan, places)) else { return };
    let strata = strata(&feeders);
    for (id, feeders) in feeders.into_iter().enumerate() {
        let rule = &mut plan.rules[id];
        rule.recursive = feeders.iter().flatten().any(|&feeder| strata[feeder] == strata[id]);
        (rule.feeders, rule.stratum) = (feeders, strata[id]);
    }

    // A segment with an error is open, and could close a cycle that the user did not write.
    let doubtful: FxHashSet<_> =
        (0..strata.len()).filter(|&id| !places[id].sound).map(|id| strata[id]).collect();
    for (id, rule) in plan.rules.iter().enumerate() {
        for ((input, feeders), &span) in rule.inputs().zip(&rule.feeders).zip(&places[id].inputs) {
            let family = plan.families[input.family.0 as usize].as_str();
            if feeders.is_empty() && !family.is_empty() && !excused.contains(family) {
                report.error_with(|| unfed(plan, places, input, span));
            }
            if input.has_star()
                && !doubtful.contains(&rule.stratum)
                && let Some(&feeder) = feeders.iter().find(|&&feeder| strata[feeder] == rule.stratum)
            {
                let mut results = plan.rules[feeder].results.iter().zip(&places[feeder].results);
                let problem = Problem::new(span, "this `*` waits for names that depend on its own results")
                    .help("it could never be complete: gather a range, or give the results another family");
                report.error(match results.find(|(result, _)| could_match(input, &result.template)) {
                    Some((_, result)) => problem.related(*result, "this can add to it"),
                    None => problem,
                });
            }
        }
    }
}

/// For each rule and each of its inputs, the rules that feed it.
fn feeders(plan: &Plan, places: &[Places]) -> Result<Vec<Vec<Vec<RuleId>>>, Problem> {
    let mut index = PatternIndex::default();
    for (id, rule) in plan.rules.iter().enumerate() {
        rule.results
            .iter()
            .for_each(|result| index.insert(&pattern(&result.template), (id, &result.template)));
    }
    let mut pairs = 0;
    let mut of_input = |(input, span): (&Template, &Span)| {
        let mut feeders = Vec::new();
        index.overlapping(&pattern(input), |(id, result)| {
            pairs += 1;
            feeders.extend(kinds_agree(input, result).then_some(*id));
        });
        if pairs > FEEDERS_MAX {
            let message =
                format!("there are over {FEEDERS_MAX} pairs of an input and a result that could match");
            return Err(Problem::new(*span, message).help("write alike statements as one rule with `for`"));
        }
        feeders.sort_unstable();
        feeders.dedup();
        Ok(feeders)
    };
    let rules = plan.rules.iter().zip(places);
    rules.map(|(rule, places)| rule.inputs().zip(&places.inputs).map(&mut of_input).collect()).collect()
}

fn could_match(a: &Template, b: &Template) -> bool {
    pattern(a).overlaps(&pattern(b)) && kinds_agree(a, b)
}

/// Arithmetic and ranges give numbers, which never equal a text.
fn kinds_agree(a: &Template, b: &Template) -> bool {
    let is_text = |segment: &Segment| matches!(segment, Segment::One(expr) if matches!(expr.as_constant(), Some(Value::Text(_))));
    let is_number = |segment: &Segment| match segment {
        Segment::One(expr) => expr.0.len() > 1,
        Segment::Range(..) => true,
        Segment::Star => false,
    };
    a.segments
        .iter()
        .zip(&b.segments)
        .all(|(a, b)| !(is_text(a) && is_number(b) || is_number(a) && is_text(b)))
}

/// Tarjan's strongly connected components, with its own stack, since a chain may be as long as the program.
/// A component is numbered after all those that feed it.
fn strata(feeders: &[Vec<Vec<RuleId>>]) -> Vec<usize> {
    const NONE: usize = usize::MAX;
    let (mut order, mut low) = (vec![NONE; feeders.len()], vec![NONE; feeders.len()]);
    let (mut strata, mut unplaced, mut path) = (vec![NONE; feeders.len()], Vec::new(), Vec::new());
    let (mut visited, mut stratum) = (0, 0);
    for root in 0..feeders.len() {
        if order[root] == NONE {
            path.push((root, feeders[root].iter().flatten()));
        }
        while let Some((rule, edges)) = path.last_mut() {
            let rule = *rule;
            if order[rule] == NONE {
                (order[rule], low[rule]) = (visited, visited);
                visited += 1;
                unplaced.push(rule);
            }
            match edges.next() {
                Some(&feeder) if order[feeder] == NONE => {
                    path.push((feeder, feeders[feeder].iter().flatten()))
                }
                Some(&feeder) if strata[feeder] == NONE => low[rule] = low[rule].min(order[feeder]),
                Some(_) => {}
                None => {
                    path.pop();
                    if let Some((reader, _)) = path.last() {
                        low[*reader] = low[*reader].min(low[rule]);
                    }
                    if low[rule] == order[rule] {
                        while let Some(member) = unplaced.pop_if(|member| order[*member] >= order[rule]) {
                            strata[member] = stratum;
                        }
                        stratum += 1;
                    }
                }
            }
        }
    }
    strata
}

/// The error for an input that no result could match.
fn unfed(plan: &Plan, places: &[Places], input: &Template, span: Span) -> Problem {
    let name_of = |template: &Template| plan.families[template.family.0 as usize].as_str();
    let family = name_of(input);
    let results = || {
        let rules = plan.rules.iter().zip(places);
        rules.flat_map(|(rule, places)| {
            rule.results.iter().map(|result| &result.template).zip(&places.results)
        })
    };
    let length = input.segments.len();
    let kin = results().filter(|(result, _)| result.family == input.family);
    let Some((nearest, &place)) = kin.min_by_key(|(result, _)| result.segments.len().abs_diff(length)) else {
        return Problem::new(span, format!("nothing makes `{family}`"))
            .suggest(family, results().map(|(result, _)| name_of(result)))
            .help(format!(
                "add a statement that makes it; a file is read with `{family} : home.'load PATH';`"
            ));
    };

    let made = nearest.segments.len();
    if made != length {
        let help = match made.checked_sub(length) {
            Some(more) => format!(
                "add `{}` to gather the blocks, or a variable for one closure each",
                ".*".repeat(more)
            ),
            None => "names with different numbers of segments never match".to_owned(),
        };
        return Problem::new(span, format!("nothing makes `{family}` with {}", count(length, "segment")))
            .related(place, format!("this has {}", count(made, "segment")))
            .help(help);
    }

    let wanted = pattern(input);
    let similar = wanted.segments.iter().enumerate().find_map(|(position, value)| {
        let Some(Value::Text(text)) = value else { return None };
        let kin =
            results().filter(|(result, _)| result.family == input.family && result.segments.len() == length);
        let texts: Vec<_> = kin
            .filter_map(|(result, _)| Some(pattern(result).segments[position].as_ref()?.to_string()))
            .collect();
        closest(text, texts.iter().map(String::as_str))
            .map(|other| format!("did you mean `{}`?", Value::text(other).quoted()))
    });
    Problem::new(span, format!("nothing makes `{}`", plan.show_pattern(&wanted)))
        .related(place, "this is of the same family, but cannot match")
        .maybe_help(similar)
        .help("constant segments must be equal, and arithmetic never gives text")
}
