//! What is wrong or surprising about the names that a loop carries, and the rules that are too large for the one
//! site that matches them.

use rustc_hash::FxHashMap;

use super::domain::Domains;
use super::graph::{Match, Reading};
use super::makers::{Maker, Makers};
use super::pattern;
use crate::diagnostic::{Problem, Report};
use crate::limits::SCOPE_BINDINGS_MAX;
use crate::places::Places;
use crate::source::Span;
use crate::{Binder, Rule, RuleId, Template};

/// The loops that may carry what one input reads.
pub struct Carriers {
    /// For each level, its last loop with such a name in its body.
    last: FxHashMap<Option<RuleId>, RuleId>,
    /// The first maker in sight of the reader.
    first: Option<RuleId>,
}

impl Carriers {
    pub fn new(makers: &Makers, reading: &Reading) -> Self {
        let mut last = FxHashMap::default();
        for found in reading.matches.iter().filter(|found| found.maker.carrier.is_some()) {
            let mut level = found.maker.rule.within;
            while let Some(id) = level.filter(|&id| found.maker.carrier <= Some(id) && makers.budget.spend(1))
            {
                level = makers.plan.rules[id].within;
                if makers.may_carry(id, found.maker) {
                    last.insert(level, id);
                }
            }
        }
        let first = reading.matches.iter().find(|found| found.is_plain()).map(|found| found.source);
        Self { last, first }
    }

    /// Whether something above the loop makes a name that the input could match.
    pub fn has_first_value(&self, level: RuleId) -> bool {
        self.first.is_some_and(|first| first < level)
    }

    /// Whether the reader may get this plain maker's value within the round, by way of an inner loop below it.
    pub fn hand_on(&self, found: &Match) -> bool {
        found.source < found.place
            && self.last.get(&found.maker.rule.within).is_some_and(|&last| last > found.source)
    }
}

/// Refuses `round` in a result that a loop may carry. Patterns decide, since `X.(round+1)` below `X.0` is surely
/// meant to be carried, and would leave the next round without its input.
pub fn check_results(makers: &Makers, places: &[Places], report: &mut Report) {
    for maker in
        makers.list.iter().filter(|maker| places[maker.id].sound && has_round(maker.rule, maker.template))
    {
        if let Some(&first) = maker.firsts.first() {
            report.error(round_in_carried(maker.span, &makers.list[first]));
        }
    }
}

/// Checks an input of a rule inside a loop.
pub fn check_reading(makers: &Makers, reading: &Reading, report: &mut Report) {
    let Reading { id, input, span, .. } = *reading;
    // The first value of a name that the input shares with a maker in a loop around it.
    let first_of = |found: &Match| {
        let is_around = found.maker.carrier.is_some_and(|carrier| makers.is_inside(id, carrier));
        if !is_around
            || has_round(found.maker.rule, found.maker.template)
            || !makers.meets(found.maker, id, input)
        {
            return None;
        }
        let firsts = found.maker.firsts.iter().map(|&first| &makers.list[first]);
        let mut firsts = firsts.take_while(|_| makers.budget.spend(1));
        firsts.find(|first| {
            first.id < found.maker.rule.within.unwrap_or(0)
                && makers.meets(first, id, input)
                && makers.meets(first, found.maker.id, found.maker.template)
        })
    };
    if has_round(&makers.plan.rules[id], input) {
        if let Some(first) = reading.matches.iter().find_map(first_of) {
            report.error(round_in_carried(span, first));
        }
        return;
    }
    if !report.takes_warnings() {
        return;
    }
    let carriers = Carriers::new(makers, reading);
    let is_stale = |found: &&Match| {
        found.is_plain()
            && found.source < found.place
            && !makers.is_condition(found.source)
            && !carriers.hand_on(found)
            && first_of(found).is_some()
    };
    if let Some(found) = reading.matches.iter().find(is_stale) {
        let name = makers.plan.show_pattern(&pattern(input));
        let message =
            format!("`{name}` is carried, so this reads its old value, from the start of the round");
        report.warn(Problem::new(span, message).related(found.maker.span, "this sets it for the next round").help(
            "for the new value, make it under another name and link it to this one; for the old, read it above that line",
        ));
    }
}

fn has_round(rule: &Rule, name: &Template) -> bool {
    name.variables().any(|variable| Some(variable) == rule.round())
}

fn round_in_carried(span: Span, first: &Maker) -> Problem {
    Problem::new(span, "`round` cannot stand in a carried name")
        .related(first.span, "this makes it above the loop")
        .help("a carried name gets a new value in each round, so leave `round` out; or use another family")
}

/// Refuses a rule that one site would have to walk for too long.
pub fn check_size(rule: &Rule, domains: &Domains, places: &Places) -> Result<(), Problem> {
    let mut is_read = vec![false; rule.variables.len()];
    rule.inputs().flat_map(Template::variables).for_each(|variable| is_read[variable] = true);
    let mut bindings = 1u64;
    let mut last = None;
    for (binder, &span) in rule.binders.iter().zip(&places.binders) {
        if binder.variables().iter().any(|&variable| is_read[variable]) {
            let least = match binder {
                Binder::Range { start, end, .. } => {
                    (domains.of(end).low - domains.of(start).high).max(0) as u64
                }
                Binder::List { .. } => 1,
                Binder::Rows { rows, .. } => rows.len() as u64,
            };
            (bindings, last) = (bindings.saturating_mul(least), Some(span));
        }
    }
    if bindings <= SCOPE_BINDINGS_MAX {
        return Ok(());
    }
    let message = format!("the `for` variables in these inputs have over {SCOPE_BINDINGS_MAX} bindings");
    Err(Problem::new(last, message)
        .help("one site matches a rule of a loop, a publication or an open job; use fewer and larger blocks"))
}
