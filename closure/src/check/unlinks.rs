//! Two closures that unlink one name.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;

use super::domain::Domains;
use super::one_to_one::is_one_to_one;
use crate::budget::{Budget, weight_of_template};
use crate::diagnostic::{Problem, Report};
use crate::limits::UNLINKED_NAMES_MAX;
use crate::places::Places;
use crate::source::Span;
use crate::walk::{Walked, walk};
use crate::{Binding, Code, Pattern, PatternIndex, Plan, RuleId, Segment, Template, Value};

/// Refuses what the text shows, within a budget.
pub fn check(plan: &Plan, places: &[Places], domains: &[Domains], budget: &Budget, report: &mut Report) {
    // Past the start or the end of a loop, a name may stand for another value.
    let mut listed = FxHashMap::<_, Vec<_>>::default();
    let (mut stretch, mut order) = (0, Vec::new());
    for (id, rule) in plan.rules.iter().enumerate() {
        stretch += usize::from(id > 0 && plan.rules[id - 1].within != rule.within);
        if let (Code::Unlink(positions), [inputs]) = (&rule.code, &rule.alternatives[..])
            && places[id].sound
            && !rule.is_standing()
        {
            for &position in positions {
                let key = (stretch, inputs[position].family);
                let names = listed.entry(key).or_default();
                order.extend(names.is_empty().then_some(key));
                names.push((id, &inputs[position], places[id].inputs[position]));
            }
        }
    }
    let (mut steps, mut names) = (budget.steps, budget.names.min(UNLINKED_NAMES_MAX));
    for key in order {
        let listed = &listed[&key];
        let is_alone = match listed[..] {
            [(first, ..), .., (last, ..)] => first == last && plan.rules[first].binders.is_empty(),
            [(id, name, _)] => {
                let fixed = name.segments.iter().filter(|segment| matches!(segment, Segment::One(_)));
                let fixed = Template { family: name.family, segments: fixed.cloned().collect() };
                is_one_to_one(&plan.rules[id], &domains[id], &fixed, &mut steps)
            }
            [] => true,
        };
        if !is_alone {
            report.take(compare(plan, listed, &mut steps, &mut names));
        }
    }
}

fn compare(
    plan: &Plan,
    listed: &[(RuleId, &Template, Span)],
    steps: &mut usize,
    names: &mut usize,
) -> Result<(), Problem> {
    let (mut index, mut closures) = (PatternIndex::<usize>::default(), Vec::<(RuleId, Binding, Span)>::new());
    let left = std::cell::Cell::from_mut(names);
    let go_on = || left.replace(left.get().saturating_sub(1)) > 0;
    for &(id, name, span) in listed {
        let walked = walk(&plan.rules[id], steps, 4 + 4 * weight_of_template(name), |binding| {
            closures.push((id, binding.clone(), span));
            for pattern in entries(name, binding, go_on) {
                let mut rival = None;
                index.overlapping_while(&pattern, go_on, |&other| {
                    let (other_id, other_binding, _) = &closures[other];
                    rival = rival.or(Some(other).filter(|_| *other_id != id || other_binding != binding));
                });
                if let Some((other, other_binding, other_span)) = rival.map(|other| &closures[other]) {
                    let (first, second) =
                        (plan.show_closure(*other, other_binding), plan.show_closure(id, binding));
                    let message = format!(
                        "two closures unlink `{}`: {first}, and {second}",
                        plan.show_pattern(&pattern)
                    );
                    let problem = Problem::new(span, message).related(*other_span, "also unlinked here");
                    return ControlFlow::Break(Some(
                        problem.help("a name is unlinked once, and that waits for all its readers"),
                    ));
                }
                index.insert(&pattern, closures.len() - 1);
            }
            if left.get() == 0 { ControlFlow::Break(None) } else { ControlFlow::Continue(()) }
        });
        if let Walked::Stopped(problem) = walked {
            return problem.map_or(Ok(()), Err);
        }
    }
    Ok(())
}

/// The names of an input with its ranges written out, for as long as `go_on` allows. A `*` stays open.
fn entries(name: &Template, binding: &Binding, go_on: impl Fn() -> bool) -> Vec<Pattern> {
    let mut entries = Vec::from_iter(name.pattern(binding));
    for (position, segment) in name.segments.iter().enumerate() {
        if let Segment::Range(start, end) = segment {
            let range = start.eval_int(binding).unwrap_or(0)..end.eval_int(binding).unwrap_or(0);
            let all = entries.iter().flat_map(|entry| range.clone().map(move |number| (entry, number)));
            let fill = |(entry, number): (&Pattern, i64)| {
                let mut entry = entry.clone();
                entry.segments[position] = Some(Value::Int(number));
                entry
            };
            entries = all.take_while(|_| go_on()).map(fill).collect();
        }
    }
    entries
}
