//! The checks that need lowered rules: who feeds whom, faults under some binding, and clashes.
//!
//! A fault is reported only with a binding that shows it. Its absence is proved from the variables' domains
//! where that works, so that the cost does not grow with a range; else bindings are tried, within a budget.

mod claims;
mod domain;
mod faults;
mod graph;
mod locals;
mod loops;
mod makers;
mod one_to_one;
mod saves;
mod strata;
mod unfed;
mod unlinks;

pub use self::domain::Domains;
use self::makers::Makers;
pub use self::saves::spare_links;
use crate::budget::Budget;
use crate::diagnostic::Report;
use crate::lower::Lowered;
use crate::{Pattern, Rule, Segment, Template, Value, Variable};

/// Checks the rules, and fills in their feeders, strata and claims.
pub fn check(lowered: &mut Lowered, has_events: bool, budget: &Budget, report: &mut Report) {
    let domains: Vec<_> = lowered.plan.rules.iter().map(Domains::new).collect();
    let makers = Makers::new(&lowered.plan, &lowered.places, &domains, budget);
    let feeders = graph::feeders(&makers, lowered, report);
    loops::check_results(&makers, &lowered.places, report);
    if budget.is_spent() {
        return;
    }
    let Lowered { plan, places, is_publication, .. } = lowered;
    if let Some(feeders) = report.take(feeders) {
        graph::link(plan, feeders, places, report);
    }

    let mut steps = budget.steps;
    for (id, rule) in plan.rules.iter().enumerate() {
        // A relay has the clauses of the rule that it serves, and a statement those of its `unlink`.
        places[id].sound &= places[id].unlink.is_none_or(|unlink| places[unlink].sound);
        let (places, domains) = (&mut places[id], &domains[id]);
        if !places.sound || rule.hidden {
            continue;
        }
        places.sound = report.take(faults::check(plan, rule, domains, places, &mut steps)).is_some();
        if places.sound && (*is_publication || plan.is_open || rule.within.is_some()) {
            places.sound = report.take(loops::check_size(rule, domains, places)).is_some();
        }
        if places.sound && *is_publication {
            report.take(claims::check_handed_on(plan, rule, domains, places));
        }
        if places.sound && places.has_folder {
            // What a variable's text does to a published closure's paths can wait until it runs.
            let steps = if *is_publication { None } else { Some(&mut steps) };
            report.take(locals::check(plan, rule, domains, places, steps));
        }
    }
    lowered.saves = saves::check(plan, places, has_events, report);
    unlinks::check(plan, places, &domains, budget, report);
    claims::decide(plan, places, &domains, has_events, budget, report);
}

/// The template with only its constants filled in. A negative one is left open: it is a fault of its own, or
/// it rules out an alternative.
pub fn pattern(template: &Template) -> Pattern {
    let constant = |segment: &Segment| match segment {
        Segment::One(expr) => expr.as_constant().filter(|value| !matches!(value, Value::Int(..0))).cloned(),
        _ => None,
    };
    Pattern { family: template.family, segments: template.segments.iter().map(constant).collect() }
}

/// A standing variable that is neither `mentioned` nor in the `where`, so that a second match is a clash. Among events,
/// one variable of an input stands for all.
fn forgotten(rule: &Rule, mentioned: impl Iterator<Item = Variable>, has_events: bool) -> Option<&str> {
    let mut mentioned: Vec<_> =
        mentioned.chain(rule.filter.iter().flat_map(|filter| filter.variables())).collect();
    let is_told_apart = |input: &&Template| has_events && input.variables().any(|it| mentioned.contains(&it));
    mentioned.extend(Vec::from_iter(rule.inputs().filter(is_told_apart).flat_map(Template::variables)));
    let mut standing = (0..rule.variables.len()).filter(|&variable| rule.is_standing_variable(variable));
    standing.find(|variable| !mentioned.contains(variable)).map(|variable| rule.variables[variable].as_str())
}
