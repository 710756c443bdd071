//! The first promise, in each generation: no closure starts before its names are green, and a name has one maker.

use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{Claim, Pattern, PatternIndex, Plan, Template};
use ride_overlay::Member;
use ride_site::{Input, JobId, Step};

use super::history::{Generation, JobHistory, Record};
use super::{Checker, Violations};
use crate::evaluate::Closure;
use crate::world::World;

pub fn check(world: &World, job: JobId, plan: &Plan, found: &mut Violations) {
    let history = world.history.job(job);
    for (&number, generation) in &history.generations {
        // A generation is numbered by the log, like a view, and its homes are the members at that place.
        let stayed = |member: &&Member| generation.view.has(member);
        let homes = world.members.view_at(number).members().iter().filter(stayed);
        let homes = homes.map(|member| world.positions[&member.id]);
        let mut replay = Replay::new(plan, history, history.base_record(number), homes.collect());
        replay.run(generation, |checker, what| found.add(checker, format!("{what} in job {job}/{number}")));
    }
    let mut noted: BTreeMap<Closure, usize> = BTreeMap::new();
    for (_, _, step) in history.steps() {
        if let Step::Started { rule, binding, .. } = step {
            *noted.entry((*rule, binding.clone())).or_default() += 1;
        }
    }
    for (closure, runs) in &history.runs {
        let noted = noted.get(closure).copied().unwrap_or(0);
        if runs.len() > noted {
            let (closure, runs) = (plan.show_closure(closure.0, &closure.1), runs.len());
            found
                .add(Checker::Unique, format!("{closure} in job {job} ran {runs} times, with {noted} noted"));
        }
    }
}

struct Replay<'a> {
    plan: &'a Plan,
    history: &'a JobHistory,
    record: Record,
    /// The homes that do not have the pattern claims yet.
    unaware: BTreeSet<usize>,
    makers: PatternIndex<Closure>,
    /// In this generation: how often each closure was started or recalled.
    tries: BTreeMap<Closure, u32>,
}

impl<'a> Replay<'a> {
    fn new(plan: &'a Plan, history: &'a JobHistory, record: Record, unaware: BTreeSet<usize>) -> Self {
        let mut makers = PatternIndex::default();
        for closure in record.starts.keys() {
            results(plan, closure).for_each(|names| makers.insert(&names, closure.clone()));
        }
        Self { plan, history, record, unaware, makers, tries: BTreeMap::new() }
    }

    /// Checks each step against those before it.
    fn run(&mut self, generation: &Generation, mut report: impl FnMut(Checker, String)) {
        let (plan, mut made) = (self.plan, BTreeSet::new());
        for (at, node, step) in &generation.steps {
            let mut complain =
                |checker, what: String| report(checker, format!("at {at:?}, node-{node} {what}"));
            match step {
                Step::Admitted { .. } => _ = self.unaware.remove(node),
                Step::Made { name, .. } => {
                    let mut has_maker = false;
                    self.makers.matching(name, |_| has_maker = true);
                    if !made.insert(name) {
                        complain(Checker::Unique, format!("makes {} a second time", plan.show(name)));
                    } else if !has_maker {
                        complain(Checker::Unique, format!("makes {} with no closure", plan.show(name)));
                    }
                }
                Step::Started { rule, binding, inputs, remake: false, .. }
                | Step::Recalled { rule, binding, inputs, .. } => {
                    self.start(&(*rule, binding.clone()), inputs, |checker, what| {
                        let verb = if matches!(step, Step::Recalled { .. }) { "recalls" } else { "starts" };
                        complain(checker, format!("{verb} {} {what}", plan.show_closure(*rule, binding)));
                    });
                }
                Step::Started { .. }
                | Step::Finished { .. }
                | Step::Claimed { .. }
                | Step::Captured { .. }
                | Step::Ended => {}
            }
            self.record.add(step);
        }
    }

    fn start(&mut self, closure: &Closure, inputs: &[Input], mut complain: impl FnMut(Checker, String)) {
        let (plan, rule) = (self.plan, &self.plan.rules[closure.0]);
        if let Some(home) = self.unaware.first() {
            complain(Checker::Green, format!("before node-{home} has the pattern claims"));
        }
        let fits = |group: &Vec<Template>| {
            group.len() == inputs.len()
                && group.iter().zip(inputs).all(|(template, input)| self.was_made(template, closure, input))
        };
        if !(rule.alternatives.iter().any(fits) || rule.alternatives.is_empty() && inputs.is_empty()) {
            complain(Checker::Inputs, "with inputs that were not made".to_owned());
        }
        let tries = self.tries.entry(closure.clone()).or_default();
        *tries += 1;
        let false_starts = self.history.false_starts.get(closure).copied().unwrap_or(0);
        if *tries - 1 > rule.options.retries.saturating_add(false_starts) {
            complain(Checker::Unique, format!("for try {tries}, with {} retries", rule.options.retries));
        }
        if self.record.starts.contains_key(closure) {
            return;
        }
        for names in results(plan, closure) {
            if rule.claim == Claim::Names && !self.record.claims.contains(&(names.clone(), closure.clone())) {
                complain(
                    Checker::Green,
                    format!("before a home has its claim to {}", plan.show_pattern(&names)),
                );
            }
            self.makers.overlapping(&names, |(rival, its)| {
                let (rival, names) = (plan.show_closure(*rival, its), plan.show_pattern(&names));
                complain(Checker::Unique, format!("after {rival}, and both make {names}"));
            });
            self.makers.insert(&names, closure.clone());
        }
    }

    /// Whether an input holds what was made under its names.
    fn was_made(&self, template: &Template, (_, binding): &Closure, input: &Input) -> bool {
        let made = &self.record.made;
        match input {
            Input::One(block) => {
                template.name(binding).is_ok_and(|name| made.get(&name) == Some(&block.into()))
            }
            Input::Many(entries) => entries.iter().all(|(name, block)| made.get(name) == Some(&block.into())),
        }
    }
}

fn results(plan: &Plan, (rule, binding): &Closure) -> impl Iterator<Item = Pattern> {
    plan.rules[*rule].results.iter().filter_map(|result| result.template.pattern(binding).ok())
}
