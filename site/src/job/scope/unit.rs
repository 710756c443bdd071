//! A scope's plan, and what follows from it alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use ride_closure::{Family, Name, Pattern, PatternIndex, Plan, Role, RuleId, Template};
use ride_index::{Port, Wiring};
use rustc_hash::FxHashMap;

use crate::job::lexicon::{Lexicon, spell};
use crate::job::tie::Recipe;

/// An input that stands for more names subscribes to their pattern, at every home.
const LISTED_NAMES_MAX: usize = 1024;

pub(super) struct Unit {
    pub wiring: Arc<Wiring>,
    /// `None` if the plan is the job's.
    published: Option<Published>,
}

struct Published {
    recipes: Vec<Option<Arc<Recipe>>>,
    /// The open families that it reads.
    open: FxHashMap<String, Family>,
    has_star: bool,
    has_standing: bool,
}

impl Unit {
    pub fn own(wiring: Arc<Wiring>) -> Self {
        Self { wiring, published: None }
    }

    pub fn published(plan: Arc<Plan>) -> Self {
        let inputs = || plan.rules.iter().flat_map(|rule| rule.inputs());
        let open = inputs().filter(|input| *plan.role(input.family) == Role::Open);
        let published = Published {
            recipes: vec![None; plan.rules.len()],
            open: open.map(|input| (plan.families[input.family.0 as usize].clone(), input.family)).collect(),
            has_star: inputs().any(Template::has_star),
            has_standing: plan.rules.iter().any(|rule| rule.is_standing()),
        };
        Self { wiring: Arc::new(Wiring::new(plan)), published: Some(published) }
    }

    pub fn is_published(&self) -> bool {
        self.published.is_some()
    }

    pub fn has_star(&self) -> bool {
        self.published.as_ref().is_some_and(|published| published.has_star)
    }

    pub fn has_standing(&self) -> bool {
        self.published.as_ref().is_some_and(|published| published.has_standing)
    }

    pub fn reads_open(&self) -> bool {
        self.published.as_ref().is_some_and(|published| !published.open.is_empty())
    }

    pub fn is_open(&self, name: &Template) -> bool {
        *self.wiring.plan.role(name.family) == Role::Open
    }

    pub fn recipe(&mut self, rule: RuleId) -> Option<Arc<Recipe>> {
        let recipe = &mut self.published.as_mut()?.recipes[rule];
        Some(recipe.get_or_insert_with(|| Arc::new(Recipe::cut(&self.wiring, rule))).clone())
    }

    /// Its own name for one of the job's.
    pub fn name(&self, program: &Plan, name: &Name) -> Option<Name> {
        let Some(published) = &self.published else { return Some(name.clone()) };
        let (family, segments) = spell(program, name);
        Some(Name { family: *published.open.get(family)?, segments: segments.into() })
    }

    /// The job's pattern for all that an input or a result of an open family could be.
    pub fn pattern(&self, lexicon: &Lexicon, name: &Template) -> Option<Pattern> {
        let pattern = name.pattern(&[]).ok().filter(|_| self.is_open(name))?;
        Some(lexicon.pattern(&self.wiring.plan, pattern))
    }

    /// The open names that it reads, by the job's names for them. None of the names matches one of the patterns.
    pub fn subscriptions(&self, lexicon: &Lexicon) -> (Vec<Name>, Vec<Pattern>) {
        let (plan, mut names, mut patterns) = (&self.wiring.plan, BTreeSet::new(), BTreeSet::new());
        for (rule, query) in plan.rules.iter().zip(&self.wiring.queries).filter(|_| self.reads_open()) {
            let (is_listed, mut listed) =
                (|input: &Template| self.is_open(input) && !input.has_star(), Vec::new());
            let take = |name| {
                listed.push(name);
                listed.len() <= LISTED_NAMES_MAX.max(rule.inputs().size_hint().0)
            };
            let is_whole = !query.is_standing()
                && !query.varies
                && rule.inputs().any(is_listed)
                && query.names_read(rule, 0, is_listed, take) == Ok(true);
            names.extend(listed.into_iter().filter(|_| is_whole).map(|name| lexicon.name(plan, name)));
            let rest = rule.inputs().filter(|input| !is_whole || input.has_star());
            for pattern in rest.filter_map(|input| self.pattern(lexicon, input)) {
                match pattern.as_name() {
                    Some(name) => names.insert(name),
                    None => patterns.insert(pattern),
                };
            }
        }
        let mut index = PatternIndex::default();
        patterns.iter().for_each(|pattern| index.insert(pattern, ()));
        (
            names.into_iter().filter(|name| !index.any_overlaps(&name.into())).collect(),
            patterns.into_iter().collect(),
        )
    }

    /// The rules of each of a level's strata.
    pub fn strata(&self, within: Option<RuleId>) -> Vec<Vec<RuleId>> {
        let mut strata: Vec<Vec<RuleId>> = Vec::new();
        for &id in self.wiring.rules_of(within) {
            let stratum = self.wiring.plan.rules[id].stratum;
            strata.resize_with(strata.len().max(stratum + 1), Vec::new);
            strata[stratum].push(id);
        }
        strata
    }

    /// The inputs of open names that a `*` waits for, directly or through standing queries. Only the origin can
    /// tell when nothing will add to those.
    pub fn gathering_ports(&self) -> Vec<(Port, &Template)> {
        let (plan, mut ports) = (&self.wiring.plan, Vec::new());
        let strata = if self.has_star() && self.reads_open() { self.strata(None) } else { Vec::new() };
        let mut is_awaited = vec![false; strata.len()];
        for (stratum, id) in
            strata.iter().enumerate().rev().flat_map(|(n, ids)| ids.iter().map(move |&id| (n, id)))
        {
            let rule = &plan.rules[id];
            for (input, feeders) in rule.feeders.iter().enumerate() {
                let template = rule.inputs().nth(input);
                let is_star = template.is_some_and(Template::has_star);
                if is_star || is_awaited[stratum] {
                    feeders.iter().for_each(|&feeder| is_awaited[plan.rules[feeder].stratum] = true);
                }
                let gathers = is_star || (is_awaited[stratum] && rule.is_standing());
                let open = template.filter(|template| gathers && self.is_open(template));
                ports.extend(open.map(|template| (Port { rule: id, input }, template)));
            }
        }
        ports
    }
}
