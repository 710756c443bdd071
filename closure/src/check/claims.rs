//! Uniqueness: refusing the clashes that the text shows, and deciding how each rule claims its names.
//!
//! A result is cleared if it is one-to-one and its segments' domains keep it apart from every other. The names
//! of the remaining suspects are listed and compared, if they can be. A suspect that could not be listed, and
//! every result that might meet it, is left to claim name by name.
//!
//! Each level is judged apart from the others. In a loop, listing tries round 0, which shows a clash that is certain,
//! but clears only a result that is the same in every round.

use std::collections::hash_map::Entry;
use std::ops::ControlFlow;

use rustc_hash::{FxHashMap, FxHashSet};

use super::domain::{Domain, Domains};
use super::one_to_one::is_one_to_one;
use super::{forgotten, pattern};
use crate::budget::{Budget, weight_of_template};
use crate::diagnostic::{Problem, Report};
use crate::places::Places;
use crate::source::Span;
use crate::walk::{Walked, walk};
use crate::{Binding, Claim, Family, Pattern, PatternIndex, Plan, Role, Rule, RuleId, Template, Value};

/// One result of a sound rule.
struct Maker<'a> {
    id: RuleId,
    rule: &'a Rule,
    template: &'a Template,
    span: Span,
    places: &'a Places,
    segments: Vec<Domain>,
    /// At least the number of the rule's bindings.
    bindings: u64,
    one_to_one: bool,
}

pub fn decide(
    plan: &mut Plan,
    places: &[Places],
    domains: &[Domains],
    has_events: bool,
    budget: &Budget,
    report: &mut Report,
) {
    let makers = makers(plan, places, domains, has_events, budget, report);
    let mut indices = FxHashMap::<_, PatternIndex<_>>::default();
    for (position, maker) in makers.iter().enumerate() {
        indices.entry(maker.rule.within).or_default().insert(&pattern(maker.template), position);
    }
    // The others that a result might meet, or nothing once too many pairs have been compared.
    let rivals = |position: usize, pairs: &mut usize| {
        let (maker, mut rivals) = (&makers[position], Vec::new());
        let go_on = || {
            *pairs += 1 + maker.segments.len() / 8;
            *pairs <= budget.pairs
        };
        indices[&maker.rule.within].overlapping_while(&pattern(maker.template), go_on, |&other| {
            let meets = maker.segments.iter().zip(&makers[other].segments).all(|(a, b)| a.meets(*b));
            rivals.extend((other != position && meets).then_some(other));
        });
        (*pairs <= budget.pairs).then_some(rivals)
    };

    let mut pairs = 0;
    let is_cleared = |position: usize, pairs: &mut usize| {
        makers[position].one_to_one && rivals(position, pairs).is_some_and(|rivals| rivals.is_empty())
    };
    let mut suspects: Vec<_> =
        (0..makers.len()).filter(|&position| !is_cleared(position, &mut pairs)).collect();
    // Small rules go first, so that one huge rule does not use up the budget of all.
    suspects.sort_by_key(|&position| makers[position].bindings);

    let mut listing = Listing::new(plan, &makers, &suspects, budget);
    let unlisted: Vec<_> =
        suspects.iter().copied().filter(|&position| !listing.add(position, report)).collect();
    let mut by_name: FxHashSet<_> = unlisted.iter().map(|&position| makers[position].id).collect();
    let mut pairs = 0;
    for &position in &unlisted {
        let Some(rivals) = rivals(position, &mut pairs) else {
            by_name.extend(suspects.iter().map(|&suspect| makers[suspect].id));
            break;
        };
        by_name.extend(rivals.into_iter().map(|rival| makers[rival].id));
    }
    // Any closure of the job may make an open name.
    let is_open =
        |maker: &&Maker| maker.rule.within.is_none() && *plan.role(maker.template.family) == Role::Open;
    by_name.extend(makers.iter().filter(is_open).map(|maker| maker.id));
    for (id, rule) in plan.rules.iter_mut().enumerate() {
        rule.claim = if by_name.contains(&id) { Claim::Names } else { Claim::Pattern };
    }
}

/// A result of the publisher is made by one closure. A `for` over a single value is how its code gets an argument.
pub fn check_handed_on(plan: &Plan, rule: &Rule, domains: &Domains, places: &Places) -> Result<(), Problem> {
    let mut results = rule.results.iter().map(|result| result.template.family).zip(&places.results);
    match results.find(|(family, _)| matches!(plan.role(*family), Role::Result(_))) {
        Some((family, &span)) if rule.is_standing() || domains.bindings > 1 => {
            let message =
                format!("`{}` would be made once for each binding", plan.families[family.0 as usize]);
            Err(Problem::new(span, message).help("make private names, and gather them in one closure"))
        }
        _ => Ok(()),
    }
}

fn makers<'a>(
    plan: &'a Plan,
    places: &'a [Places],
    domains: &[Domains],
    has_events: bool,
    budget: &Budget,
    report: &mut Report,
) -> Vec<Maker<'a>> {
    let (mut makers, mut steps) = (Vec::new(), budget.steps);
    for (id, rule) in plan.rules.iter().enumerate().filter(|(id, _)| places[*id].sound) {
        let domains = &domains[id];
        for (result, &span) in rule.results.iter().zip(&places[id].results) {
            let template = &result.template;
            // The compiler's own names tell their closures.
            if *plan.role(template.family) == Role::Hidden {
                continue;
            }
            if report.takes_warnings()
                && let Some(name) = forgotten(rule, template.variables(), has_events)
            {
                let problem = Problem::new(
                    span,
                    format!("this result is the same for every `{name}`, so two would clash"),
                );
                let help = format!(
                    "add `.{name}` to it, or gather with `*`; if `{name}` is meant as text, it needs quotes"
                );
                report.warn(problem.help(help));
            }
            let segments = template.segments.iter().map(|segment| domains.of_segment(segment)).collect();
            let one_to_one = is_one_to_one(rule, domains, template, &mut steps);
            let (places, bindings) = (&places[id], domains.bindings);
            makers.push(Maker { id, rule, template, span, places, segments, bindings, one_to_one });
        }
    }
    makers
}

/// What a hash in a [`Listing`] was taken of.
#[derive(Clone, Copy)]
enum Key {
    Name,
    /// All but the last segment of a name, which a scatter would cover.
    NameStem,
    ScatterStem,
}

/// The names of suspects. It keeps only hashes, to hold ten million, and finds the names again on a hit.
struct Listing<'a> {
    plan: &'a Plan,
    makers: &'a [Maker<'a>],
    /// The first maker of each. The hash is in halves so that an entry needs no padding.
    seen: FxHashMap<[u32; 2], u32>,
    /// The families and lengths where a suspect is a scatter.
    scattered: FxHashSet<(Family, usize)>,
    clashing: FxHashSet<RuleId>,
    names_left: usize,
    steps_left: usize,
    steps_max: usize,
}

impl<'a> Listing<'a> {
    fn new(plan: &'a Plan, makers: &'a [Maker<'a>], suspects: &[usize], budget: &Budget) -> Self {
        let scatters =
            suspects.iter().map(|&position| makers[position].template).filter(|template| template.has_star());
        Self {
            plan,
            makers,
            seen: FxHashMap::default(),
            scattered: scatters.map(|template| (template.family, template.segments.len())).collect(),
            clashing: FxHashSet::default(),
            names_left: budget.names,
            steps_left: budget.steps,
            steps_max: budget.steps,
        }
    }

    /// Lists a result's names and reports its rule's first clash. Tells whether all were listed without one.
    fn add(&mut self, position: usize, report: &mut Report) -> bool {
        let maker = &self.makers[position];
        if maker.rule.is_standing() || self.clashing.contains(&maker.id) || report.is_full() {
            return false;
        }
        let mut steps_left = self.steps_left;
        let walked = walk(maker.rule, &mut steps_left, 1 + weight_of_template(maker.template), |binding| {
            let (Some(left), Ok(values)) = (self.names_left.checked_sub(1), maker.template.fixed(binding))
            else {
                return ControlFlow::Break(None);
            };
            self.names_left = left;
            match self.insert(position, &values) {
                Some(rival) => ControlFlow::Break(Some((binding.clone(), rival))),
                None => ControlFlow::Continue(()),
            }
        });
        self.steps_left = steps_left;
        if let Walked::Stopped(Some((binding, rival))) = &walked
            && let Some(problem) = self.clash(position, binding, *rival)
        {
            self.clashing.insert(maker.id);
            report.error(problem);
        }
        let has_round = maker.template.variables().any(|variable| Some(variable) == maker.rule.round());
        matches!(walked, Walked::All) && !has_round && !maker.rule.depends_on_round()
    }

    /// Records a name, or a scatter without its last segment. Gives the maker that seems to have it already.
    fn insert(&mut self, position: usize, values: &[Value]) -> Option<usize> {
        let Maker { template, rule, .. } = self.makers[position];
        let level = Value::Int(rule.within.map_or(-1, |level| level as i64));
        let hash = |key: Key, values: &[Value]| {
            let start = u64::from(template.family.0) << 32 | (values.len() as u64) << 2 | key as u64;
            let hash = values.iter().fold(level.mix_into(start), |hash, value| value.mix_into(hash));
            [hash as u32, (hash >> 32) as u32]
        };
        let (own, covering) = if template.has_star() {
            (hash(Key::ScatterStem, values), Some(hash(Key::NameStem, values)))
        } else if self.scattered.contains(&(template.family, values.len())) {
            let stem = &values[..values.len() - 1];
            self.seen.entry(hash(Key::NameStem, stem)).or_insert(position as u32);
            (hash(Key::Name, values), Some(hash(Key::ScatterStem, stem)))
        } else {
            (hash(Key::Name, values), None)
        };
        if let Some(rival) = covering.and_then(|key| self.seen.get(&key)) {
            return Some(*rival as usize);
        }
        match self.seen.entry(own) {
            Entry::Occupied(rival) => Some(*rival.get() as usize),
            Entry::Vacant(entry) => {
                entry.insert(position as u32);
                None
            }
        }
    }

    /// The error for a hit, unless only the hashes were equal.
    fn clash(&self, position: usize, binding: &Binding, rival: usize) -> Option<Problem> {
        let (maker, other) = (&self.makers[position], &self.makers[rival]);
        let names = maker.template.pattern(binding).ok()?;
        let walked = walk(
            other.rule,
            &mut { self.steps_max },
            1 + weight_of_template(other.template),
            |other_binding| match other.template.pattern(other_binding) {
                Ok(other_names) if other_names.overlaps(&names) => {
                    ControlFlow::Break((other_binding.clone(), other_names))
                }
                _ => ControlFlow::Continue(()),
            },
        );
        let Walked::Stopped((other_binding, other_names)) = walked else { return None };
        if rival == position && other_binding == *binding || maker.rule.within != other.rule.within {
            return None;
        }

        let shared = names.segments.iter().zip(other_names.segments).map(|(a, b)| a.clone().or(b)).collect();
        let name = self.plan.show_pattern(&Pattern { family: names.family, segments: shared });
        let mut both = [(other, &other_binding), (maker, binding)];
        both.sort_by_key(|(maker, _)| maker.span);
        let [first, second] = both.map(|(maker, binding)| {
            self.plan.show_closure(maker.id, binding) + &maker.places.in_sheets(binding)
        });
        let (message, help) = if maker.id == other.id && other_binding == *binding {
            (format!("one closure makes `{name}` twice: {first}"), "give each result a name of its own")
        } else {
            let help = match (rival == position, maker.template.has_star() || other.template.has_star()) {
                (true, _) if !maker.places.sheets.is_empty() => {
                    "correct one of the rows, or give the name a segment for a column in which they differ"
                }
                (true, _) => {
                    "the name must differ for each binding: give every variable a segment of its own"
                }
                (false, true) => "a scatter claims every name that its `*` matches, so use another family",
                (false, false) => "a name has one maker: rename one, or keep their ranges apart",
            };
            (format!("two closures make `{name}`: {first}, and {second}"), help)
        };
        Some(Problem::new(both[1].0.span, message).related(both[0].0.span, "also made here").help(help))
    }
}
