//! The first promise, in each generation: no closure starts before its names are green, and a name has one maker.
//!
//! Equal closures have one identity, so they too start once for each try. Private names and those of a round are
//! left to the evaluator.

use std::collections::BTreeSet;
use std::sync::Arc;

use ride_closure::{Claim, Family, Name, Pattern, PatternIndex, Plan, Role, RuleId, Template};
use ride_overlay::Member;
use ride_site::{Block, Input, JobId, Step};
use rustc_hash::FxHashSet;

use super::history::{Generation, JobHistory, Record};
use super::{Checker, Violations};
use crate::identity::{Closure, canonical, canonical_pattern, digest};
use crate::world::World;

/// Gives the record of the job's last generation, which it makes on the way.
pub fn check(world: &World, job: JobId, plan: &Arc<Plan>, found: &mut Violations) -> Record {
    let history = world.history.job(job);
    let (mut last, mut noted) = (None, vec![0; history.runs.len()]);
    for (&number, generation) in &history.generations {
        // A generation is numbered by the log, like a view, and its homes are the members at that place.
        let stayed = |member: &&Member| generation.view.has(member);
        let homes = world.members.view_at(number).members().iter().filter(stayed);
        let homes = homes.map(|member| world.positions[&member.id]);
        let mut replay = Replay::new(plan, history, history.base_record(plan, number), homes.collect());
        let report = |checker, what| found.add(checker, format!("{what} in job {job}/{number}"));
        replay.run(generation, &mut noted, report);
        last = last.or((Some(number) == history.last_generation()).then_some(replay.record));
    }
    for ((closure, runs), noted) in history.runs.iter().zip(noted) {
        let runs = runs.len();
        if runs > noted {
            found
                .add(Checker::Unique, format!("{closure} in job {job} ran {runs} times, with {noted} noted"));
        }
    }
    last.unwrap_or_else(|| history.last_record(plan))
}

struct Replay<'a> {
    plan: &'a Arc<Plan>,
    history: &'a JobHistory,
    loops: Vec<RuleId>,
    record: Record,
    /// The homes that do not have the pattern claims yet.
    unaware: BTreeSet<usize>,
    /// Closures go by their positions in the record.
    makers: PatternIndex<usize>,
    /// In this generation: how often each closure was started or recalled.
    tries: Vec<u32>,
}

impl<'a> Replay<'a> {
    fn new(plan: &'a Arc<Plan>, history: &'a JobHistory, record: Record, unaware: BTreeSet<usize>) -> Self {
        let mut makers = PatternIndex::default();
        for (position, closure) in record.starts.keys().enumerate() {
            shared_results(plan, closure).for_each(|names| makers.insert(&names, position));
        }
        let loops = (0..plan.rules.len()).filter(|&id| plan.rules[id].is_loop()).collect();
        Self { plan, history, loops, record, unaware, makers, tries: Vec::new() }
    }

    /// Checks each step against those before it, and counts the starts of each closure that has run.
    fn run(&mut self, generation: &Generation, noted: &mut [usize], mut report: impl FnMut(Checker, String)) {
        let (plan, mut made) = (self.plan, FxHashSet::default());
        for (at, node, step) in generation.steps.iter() {
            if let Step::Started { rule, lineage, binding, .. } = &step {
                let closure = Closure::noted(plan, *rule, lineage.as_ref(), binding);
                self.history.runs.get_index_of(&closure).into_iter().for_each(|at| noted[at] += 1);
            }
            let mut complain =
                |checker, what: String| report(checker, format!("at {at:?}, node-{node} {what}"));
            match &step {
                Step::Admitted { .. } => _ = self.unaware.remove(&node),
                Step::Made { name, by, .. } => {
                    let mut has_maker = by.is_some();
                    self.makers.matching(&canonical(plan, name), |_| has_maker = true);
                    if !made.insert(digest(&(name, by))) {
                        complain(Checker::Unique, format!("makes {} a second time", plan.show(name)));
                    } else if !has_maker {
                        complain(Checker::Unique, format!("makes {} with no closure", plan.show(name)));
                    }
                }
                Step::Started { rule, lineage, binding, inputs, remake: false }
                | Step::Recalled { rule, lineage, binding, inputs } => {
                    let closure = Closure::noted(plan, *rule, lineage.as_ref(), binding);
                    let verb = if matches!(step, Step::Recalled { .. }) { "recalls" } else { "starts" };
                    let mut complain = |checker, what| complain(checker, format!("{verb} {closure} {what}"));
                    if lineage.is_none() && !self.has_inputs(&closure, inputs) {
                        complain(Checker::Inputs, "with inputs that were not made".to_owned());
                    }
                    self.start(&closure, complain);
                }
                _ => {}
            }
            self.record.add(plan, &step);
        }
    }

    fn start(&mut self, closure: &Closure, mut complain: impl FnMut(Checker, String)) {
        let (plan, rule) = (self.plan, closure.rule());
        if let Some(home) = self.unaware.first() {
            complain(Checker::Green, format!("before node-{home} has the pattern claims"));
        }
        let known = self.record.starts.get_index_of(closure);
        let position = known.unwrap_or(self.record.starts.len());
        self.tries.resize(self.tries.len().max(position + 1), 0);
        let tries = &mut self.tries[position];
        *tries += 1;
        let false_starts = self.history.false_starts.get(closure).copied().unwrap_or(0);
        if *tries - 1 > rule.options.retries.saturating_add(false_starts) {
            complain(Checker::Unique, format!("for try {tries}, with {} retries", rule.options.retries));
        }
        if known.is_some() {
            return;
        }
        for names in shared_results(plan, closure) {
            let claimant = (names.family != Family::OTHER).then_some(closure.statement.id);
            let shown = || plan.show_pattern(&names);
            if (rule.claim == Claim::Names || claimant.is_none())
                && !self.record.claims.contains(&(names.clone(), claimant, closure.binding.clone()))
            {
                complain(Checker::Green, format!("before a home has its claim to {}", shown()));
            }
            self.makers.overlapping(&names, |&rival| {
                let rival = self.record.starts.get_index(rival).map_or(closure, |(rival, _)| rival);
                // The calls of a tree make one name together.
                if rule.options.fanin.is_none() || rival.likeness() != closure.likeness() {
                    complain(Checker::Unique, format!("after {rival}, and both make {}", shown()));
                }
            });
            self.makers.insert(&names, position);
        }
    }

    /// Whether a closure of the job's own level holds what was made under the names of one of its groups.
    fn has_inputs(&self, closure: &Closure, inputs: &[Input]) -> bool {
        let rule = closure.rule();
        let fits = |group: &Vec<Template>| {
            inputs.len() >= rule.input_locals.len()
                && group.iter().zip(inputs).all(|(template, input)| self.was_made(template, closure, input))
        };
        rule.alternatives.iter().any(fits) || rule.alternatives.is_empty() && inputs.is_empty()
    }

    fn was_made(&self, template: &Template, closure: &Closure, input: &Input) -> bool {
        let was_made = |name: &Name, block: &Block| {
            let name =
                canonical(self.plan, &Name { family: template.family, segments: name.segments.clone() });
            let loops = self.loops.iter().copied().map(Some);
            let mut values =
                [None].into_iter().chain(loops).filter_map(|by| self.record.made.get(&(name.clone(), by)));
            values.any(|content| *content == block.into())
        };
        match input {
            _ if matches!(self.plan.role(template.family), Role::Find(_) | Role::Hidden) => true,
            Input::One(block) => template.name(&closure.binding).is_ok_and(|name| was_made(&name, block)),
            Input::Many(entries) => entries.iter().all(|(name, block)| was_made(&name, block)),
        }
    }
}

/// A closure's results that are open or of the job's own level.
fn shared_results(plan: &Arc<Plan>, closure: &Closure) -> impl Iterator<Item = Pattern> {
    let is_own = Arc::ptr_eq(plan, &closure.statement.plan);
    let results = closure.results().filter(|_| closure.rule().within.is_none());
    let results = results.map(|names| canonical_pattern(&closure.statement.plan, &names));
    results.filter(move |names| is_own || names.family == Family::OTHER)
}
