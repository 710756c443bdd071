//! The checks that need lowered rules: who feeds whom, faults under some binding, and clashes.
//!
//! A fault is reported only with a binding that shows it. Its absence is proved from the variables' domains
//! where that works, so that the cost does not grow with a range; else bindings are tried, within a budget.

mod claims;
mod domain;
mod faults;
mod graph;
mod locals;
mod one_to_one;
mod saves;

use crate::diagnostic::Report;
use crate::limits::STEPS_MAX;
use crate::lower::Lowered;
use crate::{Pattern, Rule, Segment, Template, Value, Variable};

/// Checks the rules, and fills in their feeders, strata and claims.
pub fn check(lowered: &mut Lowered, report: &mut Report) {
    let Lowered { plan, places, excused, .. } = lowered;
    graph::link(plan, places, excused, report);
    let mut budget = STEPS_MAX;
    for (rule, places) in plan.rules.iter().zip(places.iter_mut()).filter(|(_, places)| places.sound) {
        places.sound = report.take(faults::check(plan, rule, places, &mut budget)).is_some();
        if places.sound && places.has_folder {
            report.take(locals::check(plan, rule, places, &mut budget));
        }
    }
    saves::check(plan, places, report);
    claims::decide(plan, places, report);
}

/// The template with only its constants filled in. A negative one is left open: it is a fault of its own, or
/// it rules out an alternative.
fn pattern(template: &Template) -> Pattern {
    let constant = |segment: &Segment| match segment {
        Segment::One(expr) => expr.as_constant().filter(|value| !matches!(value, Value::Int(..0))).cloned(),
        _ => None,
    };
    Pattern { family: template.family, segments: template.segments.iter().map(constant).collect() }
}

/// A standing variable that is neither `mentioned` nor in the `where`, so that a second match is a clash.
fn forgotten(rule: &Rule, mentioned: impl Iterator<Item = Variable>) -> Option<&str> {
    let mentioned: Vec<_> =
        mentioned.chain(rule.filter.iter().flat_map(|filter| filter.variables())).collect();
    let mut standing = (0..rule.variables.len()).filter(|&variable| rule.is_standing_variable(variable));
    standing.find(|variable| !mentioned.contains(variable)).map(|variable| rule.variables[variable].as_str())
}
