//! Which of the user's rules feed which. A plan's feeders stop at the border of a loop, and lead through hidden rules.

use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{Output, Pattern, PatternIndex, Plan, Role, RuleId, Template};
use serde::Serialize;

use super::spelling;

const NAMES_SHOWN_MAX: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Rule(RuleId),
    /// One of the inputs that no rule feeds: a `find`, or a name of an open family.
    Outside(usize),
}

#[derive(Serialize)]
pub struct Edge {
    pub from: Origin,
    pub to: RuleId,
    /// The inputs as they are written, unless the maker's title says the same.
    pub names: Vec<String>,
    pub is_gather: bool,
    pub is_optional: bool,
    /// Whether it leads from an `unlink` to one of its statements.
    pub is_gate: bool,
    /// Whether it leads into the next round of a loop.
    pub is_carried: bool,
}

#[derive(Clone, Copy)]
struct Maker<'a> {
    rule: RuleId,
    result: Option<&'a Output>,
    is_carried: bool,
}

struct Makers<'a> {
    plan: &'a Plan,
    index: PatternIndex<(RuleId, &'a Output)>,
}

/// The names of the [`Origin::Outside`], and the edges.
pub fn of(plan: &Plan) -> (Vec<String>, Vec<Edge>) {
    let makers = Makers::new(plan);
    let (mut outside, mut edges) = (BTreeMap::new(), BTreeMap::new());
    for (to, rule) in plan.rules.iter().enumerate().filter(|(_, rule)| !rule.hidden) {
        let width = rule.alternatives.first().map_or(1, Vec::len);
        for (position, input) in rule.inputs().enumerate() {
            let (name, is_gate) =
                (spelling::name(plan, rule, input), rule.gate && position % width == width - 1);
            let found = makers.visible(to, position, input);
            let mut origins =
                Vec::from_iter(found.iter().map(|maker| (Origin::Rule(maker.rule), Some(maker))));
            if found.is_empty() && *plan.role(input.family) != Role::Hidden {
                let next = outside.len();
                origins.push((Origin::Outside(*outside.entry(name.clone()).or_insert(next)), None));
            }
            for (from, maker) in origins {
                let (result, is_carried) =
                    maker.map_or((None, false), |maker| (maker.result, maker.is_carried));
                let edge = edges.entry((to, from, is_carried)).or_insert_with(|| Edge {
                    from,
                    to,
                    names: Vec::new(),
                    is_gather: false,
                    is_optional: true,
                    is_gate,
                    is_carried,
                });
                edge.is_gather |= input.is_many();
                edge.is_optional &= result.is_some_and(|result| result.optional);
                let is_news = maker.is_some_and(|maker| plan.rules[maker.rule].title != name);
                if is_news && *plan.role(input.family) != Role::Hidden && !edge.names.contains(&name) {
                    match edge.names.len() {
                        ..NAMES_SHOWN_MAX => edge.names.push(name.clone()),
                        NAMES_SHOWN_MAX => edge.names.push("…".to_owned()),
                        _ => {}
                    }
                }
            }
        }
    }
    let mut outside = Vec::from_iter(outside);
    outside.sort_by_key(|&(_, position)| position);
    (outside.into_iter().map(|(name, _)| name).collect(), edges.into_values().collect())
}

impl<'a> Makers<'a> {
    fn new(plan: &'a Plan) -> Self {
        let mut index = PatternIndex::default();
        for (id, rule) in plan.rules.iter().enumerate() {
            rule.results.iter().for_each(|result| index.insert(&pattern(&result.template), (id, result)));
        }
        Self { plan, index }
    }

    /// The makers of an input, with those of a hidden rule's inputs in its place.
    fn visible(&self, reader: RuleId, position: usize, input: &Template) -> Vec<Maker<'a>> {
        let (mut pending, mut passed, mut found) =
            (self.direct(reader, position, input), BTreeSet::new(), Vec::new());
        while let Some(maker) = pending.pop() {
            let rule = &self.plan.rules[maker.rule];
            if !rule.hidden {
                found.push(maker);
            } else if passed.insert(maker.rule) {
                let inputs = rule.inputs().take(rule.input_locals.len()).enumerate();
                let earlier = inputs.flat_map(|(position, input)| self.direct(maker.rule, position, input));
                pending.extend(
                    earlier.map(|other| Maker { is_carried: other.is_carried || maker.is_carried, ..other }),
                );
            }
        }
        found
    }

    fn direct(&self, reader: RuleId, position: usize, input: &Template) -> Vec<Maker<'a>> {
        let rules = &self.plan.rules;
        if matches!(self.plan.role(input.family), Role::Find(_)) {
            let labelled = rules[reader].feeders[position].iter().flat_map(|&feeder| {
                let within = (feeder..).zip(self.plan.rules_within(feeder));
                within.filter(|(_, rule)| rule.options.label.is_some())
            });
            return labelled.map(|(rule, _)| Maker { rule, result: None, is_carried: false }).collect();
        }
        let mut matches = Vec::new();
        self.index.overlapping(&pattern(input), |&found| matches.push(found));
        let first = matches.iter().map(|&(rule, _)| rule).min();
        let judge = |(rule, result): (RuleId, &'a Output)| {
            let (place, source) = self.side_by_side(reader, rule);
            let feeders = &rules[place].feeders[if place == reader { position } else { 0 }];
            let is_fed = feeders.binary_search(&source).is_ok();
            // What a statement above the loop makes too is read at the start of the next round.
            let is_carried = !is_fed && rules[place].within.is_some_and(|level| first < Some(level));
            (is_fed || is_carried).then_some(Maker { rule, result: Some(result), is_carried })
        };
        matches.into_iter().filter_map(judge).collect()
    }

    /// Two rules, or the loops around them, at the innermost level that holds both.
    fn side_by_side(&self, a: RuleId, b: RuleId) -> (RuleId, RuleId) {
        let rules = &self.plan.rules;
        let around = |rule: RuleId| std::iter::successors(Some(rule), |&rule| rules[rule].within);
        let mut pairs = around(a).flat_map(|a| around(b).map(move |b| (a, b)));
        pairs.find(|&(a, b)| rules[a].within == rules[b].within).expect("the outermost level holds all rules")
    }
}

/// With only its constants filled in. A negative one matches nothing, or is refused.
fn pattern(template: &Template) -> Pattern {
    template.pattern(&[]).unwrap_or_else(|_| Pattern { family: template.family, segments: <_>::default() })
}
