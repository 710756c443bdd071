//! What becomes of the closures that never run: skipped, stuck, or waiting on a failure.

use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{Binder, Binding, Name, Pattern, Plan, Rule, RuleId, Segment, Template};

use super::bindings::{bare, expand, solve, standing, unify};
use super::facts::{Certainty, Presence};
use super::job::{self, Job};
use super::level::{Key, Level};
use super::names::{inside, results};
use super::{Fate, TooLarge};
use crate::CLOSURES_MAX;
use crate::identity::{Closure, is_open};

/// A decided binding that a block belongs to.
struct Place<'a> {
    binding: &'a Binding,
    /// Whether each of its inputs is made or skipped. If not, it is open whether it counts as complete.
    whole: bool,
}

impl Level {
    /// Sorts out what waits in a stratum that nothing can add to.
    pub(super) fn complete(&mut self, rules: &[RuleId], job: &mut Job) -> Result<(), TooLarge> {
        let skip = |level: &mut Self, key: &Key, job: &mut Job| level.skip(key, job, Certainty::Allowed);
        self.spread_missing(rules, job);
        while self.settle(rules, job, skip)? | self.spread_skips(rules, job) {}
        self.end_recurrences(rules, job);
        while self.settle(rules, job, skip)? | self.spread_skips(rules, job) {}
        self.find_stuck(rules, job);
        self.spread_missing(rules, job);
        Ok(())
    }

    /// Skips a closure whatever else may come. The end of a recurrence tells of names that others might still make.
    pub(super) fn skip_if_sure(&mut self, key: &Key, job: &mut Job) -> Option<Fate> {
        let rule = &self.plan.rules[key.0];
        if rule.recursive && rule.is_standing() { None } else { self.skip(key, job, Certainty::Demanded) }
    }

    /// Skips a closure that has no alternative without a block that is skipped at least so certainly.
    fn skip(&mut self, closure: &Key, job: &mut Job, least: Certainty) -> Option<Fate> {
        let plan = self.plan.clone();
        let (rule, binding) = (&plan.rules[closure.0], &closure.1);
        if !rule.alternatives.iter().any(|group| self.binds(rule, group, binding, |_| true)) {
            return None;
        }
        let mut verdicts = Vec::new();
        for group in &rule.alternatives {
            let presences: Vec<_> = group.iter().map(|input| self.facts.presence(input, binding)).collect();
            if presences.iter().any(|presence| matches!(presence, Presence::RuledOut)) {
                continue;
            }
            // With every input there, only a `*` whose matches are all skipped can have kept it from running.
            let hollow = presences.iter().all(|presence| matches!(presence, Presence::There(_)))
                && !self.binds(rule, group, binding, Option::is_some);
            let skipped = presences.iter().filter_map(|presence| match presence {
                Presence::Skipped(certainty) => Some(*certainty),
                _ => None,
            });
            verdicts.push(skipped.chain(hollow.then_some(Certainty::Demanded)).max()?);
        }
        let certainty = verdicts.into_iter().min().filter(|certainty| *certainty >= least)?;
        if certainty == Certainty::Allowed {
            self.mark_stuck(closure.0, Certainty::Allowed, job);
        }
        let names = results(rule, binding).unwrap_or_default();
        let place = job::Place { scope: self.scope, setting: &self.setting, claims: &mut self.claims };
        job.skip(&self.statements[closure.0], binding, place);
        let ends_recurrence = rule.recursive && rule.is_standing();
        for names in if ends_recurrence { results(rule, &rule.unbound())? } else { names } {
            self.skip_names(&names, certainty, job);
        }
        // A skip that reaches every binding alike may also reach names that none of them has.
        let is_wide = |input: &Template| {
            input.variables().next().is_none()
                && matches!(self.facts.presence(input, binding), Presence::Skipped(_))
        };
        if rule.alternatives.iter().all(|group| group.iter().any(is_wide)) {
            for names in results(rule, &rule.unbound()).unwrap_or_default() {
                self.skip_pattern(&names, Certainty::Allowed, job);
            }
        }
        Some(Fate::Skipped)
    }

    /// Whether a recurrence has ended by a skip is open if it is no standing query, or if no closure of it was
    /// skipped because `where` ended it at the same step.
    fn end_recurrences(&mut self, rules: &[RuleId], job: &mut Job) {
        let rules = rules.iter().map(|&id| &self.plan.rules[id]).filter(|rule| rule.recursive);
        let patterns: Vec<_> = rules.flat_map(|rule| results(rule, &rule.unbound())).flatten().collect();
        let has_skip =
            |names: &Pattern| self.facts.matching(names.clone()).any(|(_, content)| content.is_none());
        if patterns.iter().any(has_skip) {
            patterns.into_iter().for_each(|names| _ = self.skip_pattern(&names, Certainty::Allowed, job));
        }
    }

    /// Carries skips through standing queries where they name no single closure: a skipped scatter, the end of
    /// a recurrence, or a skipped block that leaves a variable open. Tells whether that skipped anything new.
    fn spread_skips(&mut self, rules: &[RuleId], job: &mut Job) -> bool {
        let mut found = Vec::new();
        for rule in rules.iter().map(|&id| &self.plan.rules[id]).filter(|rule| rule.is_standing()) {
            let reached: Vec<_> =
                rule.alternatives.iter().map(|group| self.skips_into(rule, group)).collect();
            if reached.iter().any(Vec::is_empty) {
                continue;
            }
            // A block whose partners are skipped may pass that on for any values that it leaves open.
            if rule.inputs().any(|input| !standing(rule).all(|variable| bare(input).any(|v| v == variable))) {
                found.extend(
                    leads_to(rule, &rule.unbound()).into_iter().map(|names| (names, Certainty::Allowed)),
                );
            }
            // Otherwise the patterns may hold names that the rule could never have made.
            let exact = rule.filter.is_none()
                && rule.binders.is_empty()
                && rule.alternatives.len() == 1
                && rule.results.iter().all(|result| is_plain(&result.template));
            for (binding, certainty) in reached.into_iter().flatten() {
                let certainty = if exact { certainty } else { Certainty::Allowed };
                found.extend(leads_to(rule, &binding).into_iter().map(|names| (names, certainty)));
            }
        }
        found.retain(|(names, _)| self.facts.is_unknown(names));
        found
            .into_iter()
            .fold(false, |news, (names, certainty)| self.skip_pattern(&names, certainty, job) | news)
    }

    fn skips_into(&self, rule: &Rule, group: &[Template]) -> Vec<(Binding, Certainty)> {
        let binds = |input: &Template, variable| bare(input).any(|bare| bare == variable);
        let mut reached = Vec::new();
        for input in group {
            let alone = |variable| group.iter().all(|other| !binds(other, variable) || other.has_star());
            if input.has_star() && !standing(rule).any(|variable| binds(input, variable) && alone(variable)) {
                continue;
            }
            let binds_all = standing(rule).all(|variable| binds(input, variable));
            let ceiling = if binds_all && is_plain(input) { Certainty::Demanded } else { Certainty::Allowed };
            for (names, &certainty) in &self.facts.skipped {
                reached.extend(
                    unify(input, names, &rule.unbound()).map(|binding| (binding, certainty.min(ceiling))),
                );
            }
            if (!binds_all || rule.alternatives.len() > 1)
                && let Ok(pattern) = input.pattern(&rule.unbound())
            {
                let skipped = self.facts.matching(pattern).filter(|(_, content)| content.is_none());
                let bindings = skipped.filter_map(|(name, _)| unify(input, &name.into(), &rule.unbound()));
                reached.extend(bindings.map(|binding| (binding, Certainty::Allowed)));
            }
        }
        reached
    }

    /// Carries what is missing through standing queries. Other rules' closures are stuck by themselves.
    fn spread_missing(&mut self, rules: &[RuleId], job: &mut Job) {
        loop {
            let mut found = Vec::new();
            for rule in rules.iter().map(|&id| &self.plan.rules[id]).filter(|rule| rule.is_standing()) {
                for (input, names) in rule
                    .inputs()
                    .flat_map(|input| self.facts.still_missing().map(move |names| (input, names)))
                {
                    // Around a cycle, solved indices would count up for ever.
                    let solved = if rule.recursive { None } else { solve(rule, input, names) };
                    let bindings =
                        solved.unwrap_or_else(|| Vec::from_iter(unify(input, names, &rule.unbound())));
                    found.extend(bindings.iter().flat_map(|binding| leads_to(rule, binding)));
                }
            }
            if !self.miss(found, job) {
                return;
            }
        }
    }

    fn find_stuck(&mut self, rules: &[RuleId], job: &mut Job) {
        let mut stuck = Vec::new();
        let is_due = |rule: &Rule| !rule.is_standing() && !rule.hidden;
        for (id, binding) in self.waiting.iter().filter(|(id, _)| is_due(&self.plan.rules[*id])) {
            stuck.push((*id, binding.clone(), Certainty::Demanded));
        }
        for &id in rules {
            let rule = &self.plan.rules[id];
            if rule.is_standing() && !rule.options.partial && !rule.recursive && rule.alternatives.len() == 1
            {
                stuck.extend(
                    self.orphans(id).into_iter().map(|(binding, certainty)| (id, binding, certainty)),
                );
            }
        }
        for (id, binding, certainty) in stuck {
            self.mark_stuck(id, certainty, job);
            if certainty == Certainty::Demanded {
                self.miss(results(&self.plan.rules[id], &binding).unwrap_or_default(), job);
            }
        }
    }

    /// The partial bindings of blocks that match an input of a standing query, yet belong to no complete binding.
    fn orphans(&self, id: RuleId) -> Vec<(Binding, Certainty)> {
        let rule = &self.plan.rules[id];
        // An input without variables is the same in every binding, so it gives a block no place of its own.
        // After an `unlink`, only the gate needs a binding.
        let first = if rule.gate { rule.input_locals.len() } else { 0 };
        let varying = || rule.inputs().skip(first).filter(|input| input.variables().next().is_some());
        let mut belongs: BTreeMap<&Name, Vec<Place>> = BTreeMap::new();
        let closures = self.closures.range((id, Binding::new())..(id + 1, Binding::new()));
        for ((_, binding), fate) in closures.filter(|(_, fate)| **fate != Fate::Waiting) {
            let lacks = |input| {
                matches!(
                    self.facts.presence(input, binding),
                    Presence::Absent | Presence::RuledOut | Presence::Skipped(Certainty::Allowed)
                )
            };
            let whole =
                matches!(fate, Fate::Ran { .. } | Fate::Tolerated { .. }) || !rule.inputs().any(lacks);
            for (name, _) in varying().flat_map(|input| self.facts.under(input, binding)) {
                belongs.entry(name).or_default().push(Place { binding, whole });
            }
        }
        let mut orphans = Vec::new();
        for input in varying() {
            let Ok(pattern) = input.pattern(&rule.unbound()) else { continue };
            for (name, _) in self.facts.matching(pattern).filter(|(_, content)| content.is_some()) {
                let places = belongs.get(name).map_or(&[][..], Vec::as_slice);
                if !places.iter().any(|place| place.whole) || !rule.binders.is_empty() {
                    orphans.extend(self.unmet(rule, input, name, places));
                }
            }
        }
        orphans
    }

    /// What a block at one input needs beyond the places that it has.
    fn unmet(
        &self,
        rule: &Rule,
        input: &Template,
        name: &Name,
        places: &[Place],
    ) -> Vec<(Binding, Certainty)> {
        let Some(start) = unify(input, &name.into(), &rule.unbound()) else { return Vec::new() };
        let solutions = solve(rule, input, &name.into()).unwrap_or_default();
        let needs: Vec<_> =
            solutions.into_iter().flat_map(|start| expand(rule, start, CLOSURES_MAX)).flatten().collect();
        let has_place = places.iter().any(|place| place.whole);
        if needs.is_empty() {
            // The block fits the input's pattern, but no binding. The contract does not say if that is a match.
            return Vec::from_iter((!has_place).then_some((start, Certainty::Allowed)));
        }
        let is_free =
            |variable| !rule.is_standing_variable(variable) && !input.variables().any(|v| v == variable);
        let mut by_free_values: BTreeMap<Binding, Vec<Binding>> = BTreeMap::new();
        for need in needs {
            let free =
                need.iter().enumerate().map(|(variable, value)| value.clone().filter(|_| is_free(variable)));
            by_free_values.entry(free.collect()).or_default().push(need);
        }
        // The block may belong to a binding that no bare variable suggests, as `X.0` does at `X.(i - 1)`.
        let may_be_excused = || {
            let computed =
                rule.inputs().filter(|other| !is_plain(other) && other.variables().next().is_some());
            let mut ways = computed.flat_map(|other| solve(rule, other, &name.into())).flatten();
            ways.any(|way| self.excuse(rule, &way).is_some())
        };
        // Which values a `for` needs is open where its bounds differ between the block's places.
        let bounds_vary =
            rule.binders.iter().flat_map(Binder::reads).any(|read| rule.is_standing_variable(read));
        let mut unmet = Vec::new();
        for (free, mut ways) in by_free_values {
            let serves = |place: &&Place| free.iter().zip(place.binding).all(|(a, b)| a.is_none() || a == b);
            let served = places.iter().filter(serves).map(|place| place.whole).max();
            let excuses: Vec<_> = ways.iter().map(|way| self.excuse(rule, way)).collect();
            if served != Some(true) && excuses != [Some(Certainty::Demanded)] {
                let open = served.is_some()
                    || excuses.iter().any(Option::is_some)
                    || bounds_vary && !places.is_empty()
                    || may_be_excused();
                unmet.push((ways.remove(0), if open { Certainty::Allowed } else { Certainty::Demanded }));
            }
        }
        unmet
    }

    /// Whether a partial binding counts as complete: `where` drops it, or one of its inputs is skipped.
    fn excuse(&self, rule: &Rule, binding: &Binding) -> Option<Certainty> {
        let skipped = |input: &Template| {
            if input.variables().any(|variable| binding[variable].is_none()) {
                return self.facts.skips(&input.pattern(binding).ok()?);
            }
            if let Presence::Skipped(certainty) = self.facts.presence(input, binding) {
                Some(certainty)
            } else {
                None
            }
        };
        let dropped = (rule.keeps(binding) == Ok(false)).then_some(Certainty::Demanded);
        // Whether a skip counts in a binding that a negative index rules out is open.
        let ruled_out = rule.inputs().any(|input| input.pattern(binding).is_err());
        let ceiling = if ruled_out { Certainty::Allowed } else { Certainty::Demanded };
        rule.inputs().filter_map(skipped).max().map(|certainty| certainty.min(ceiling)).max(dropped)
    }

    /// Whether a `*` of the rule may stay unfired, since a family upstream of it has a failed or stuck closure.
    pub fn may_hold_back<'a>(
        &self,
        rule: &Rule,
        rivals: impl Iterator<Item = &'a Closure>,
        job_is_troubled: bool,
    ) -> bool {
        let spelt = |plan: &Plan, name: &Template| plan.families[name.family.0 as usize].clone();
        let made =
            |plan: &Plan, rule: &Rule| Vec::from_iter(rule.results.iter().map(|r| spelt(plan, &r.template)));
        let plan = &*self.plan;
        let mut tainted: BTreeSet<_> =
            self.troubled.iter().flat_map(|&id| made(plan, &plan.rules[id])).collect();
        tainted.extend(rivals.flat_map(|rival| made(&rival.statement.plan, rival.rule())));
        let open = plan.rules.iter().flat_map(Rule::inputs).filter(|input| is_open(plan, input.family));
        tainted.extend(open.filter(|_| job_is_troubled).map(|input| spelt(plan, input)));
        loop {
            let before = tainted.len();
            for (id, rule) in plan.rules.iter().enumerate() {
                // A loop ends as a whole.
                let unit = &plan.rules[id..inside(plan, id).end];
                if rule.within.is_none()
                    && unit.iter().flat_map(Rule::inputs).any(|input| tainted.contains(&spelt(plan, input)))
                {
                    tainted.extend(unit.iter().flat_map(|rule| made(plan, rule)));
                }
            }
            if tainted.len() == before {
                return rule.inputs().any(|input| input.has_star() && tainted.contains(&spelt(plan, input)));
            }
        }
    }
}

/// Whether every segment is a constant, a `*`, or a variable that no other segment has.
fn is_plain(template: &Template) -> bool {
    let simple = |segment: &Segment| match segment {
        Segment::One(expr) => expr.as_variable().is_some() || expr.as_constant().is_some(),
        Segment::Range(..) => false,
        Segment::Star => true,
    };
    template.segments.iter().all(simple)
        && bare(template).collect::<BTreeSet<_>>().len() == bare(template).count()
}

/// The names that closures which extend a partial binding could make. Computed segments of a recurrence are left
/// open, so that following it comes to an end.
fn leads_to(rule: &Rule, binding: &Binding) -> Vec<Pattern> {
    let mut binding = binding.clone();
    if rule.keeps(&binding) == Ok(false) {
        return Vec::new();
    }
    if rule.recursive {
        let exprs = rule.results.iter().flat_map(|result| &result.template.segments).flat_map(Segment::exprs);
        exprs
            .filter(|expr| expr.as_variable().is_none())
            .flat_map(|expr| expr.variables())
            .for_each(|v| binding[v] = None);
    }
    results(rule, &binding).unwrap_or_default()
}
