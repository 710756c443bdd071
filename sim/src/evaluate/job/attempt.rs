//! Trying a closure that is ready, as the run did: its claim, its code, and what it publishes.

use std::sync::Arc;

use ride_closure::{Binding, Pattern, Plan, Publisher, Role, publish};

use super::tree::first_inputs;
use super::{Given, Group, Job, Place, Promise, Scope, Ticket, waits_for_rest};
use crate::code::{self, Input, Output, Written};
use crate::evaluate::facts::Certainty;
use crate::evaluate::names::{gathered, results, save_path, stays};
use crate::evaluate::{Fate, Start};
use crate::identity::{Closure, Statement};

/// A closure that has made its claims.
pub struct Ready<'a> {
    pub ticket: Ticket,
    scope: Scope,
    setting: &'a Arc<Plan>,
    clashes: bool,
}

impl Job<'_> {
    /// Decides a closure that has complete groups, unless the run used one that is not among them yet.
    pub fn attempt(
        &mut self,
        statement: &Statement,
        binding: &Binding,
        groups: Vec<Group>,
        place: Place,
    ) -> Option<(Fate, Vec<Given>)> {
        let (rule, likeness) = (statement.rule(), (statement.clone(), binding.clone()));
        let used = |group: &Group| {
            self.unexplained.order(&likeness, &first_inputs(rule, &group.inputs)).filter(|_| !rule.hidden)
        };
        let used = (0..groups.len()).filter_map(|at| Some((used(&groups[at])?, at))).min();
        if used.is_none() && rule.alternatives.len() > 1 && self.unexplained.has(&likeness) {
            return None;
        }
        let position = used.map(|(_, at)| at).or_else(|| groups.iter().position(|group| group.must_fire))?;
        let group = groups.into_iter().nth(position)?;
        let Some(names) = results(rule, binding).filter(|_| rule.keeps(binding).is_ok()) else {
            return Some((self.refuse(statement, binding), Vec::new()));
        };
        let Some(ticket) = self.enter(statement, binding, Fate::PassedOver) else {
            return Some((Fate::Merged, Vec::new()));
        };
        let clashes = self.claim(ticket, &names, place.claims, Certainty::Demanded);
        Some(self.reduce(
            &Ready { ticket, scope: place.scope, setting: place.setting, clashes },
            group,
            names,
        ))
    }

    /// Decides one call of a closure's code, which has this ticket.
    pub(super) fn call(
        &mut self,
        ready: &Ready,
        ticket: Ticket,
        group: Group,
        names: Vec<Pattern>,
    ) -> (Fate, Vec<Given>) {
        let (likeness, clashes) = (self.closures[ticket].0.likeness(), ready.clashes);
        let (statement, rule) = (&likeness.0, likeness.0.rule());
        let witness = self.witness.filter(|_| !rule.hidden);
        let is_barred = self.barred && waits_for_rest(statement);
        let start = if is_barred { None } else { self.unexplained.take(&likeness, &group.inputs) };
        self.closures[ticket].0.lineage = start.map_or(0, |(closure, _)| closure.lineage);
        let start = start.map(|(_, start)| start);
        let is_condemned = witness.is_some_and(|witness| witness.condemns(&self.closures[ticket].0));
        // The `system` closures of several publications may be alike, and which of them got as far is unknown.
        let is_assumed = ready.scope > 0 && rule.code.executor().is_none() && !clashes;
        let witness = witness.filter(|witness| !(witness.is_partial && is_assumed));
        let (fate, given) = if is_condemned && start.is_none_or(|start| start.output.is_none()) {
            (Fate::Ran { tries: None, succeeded: false }, Vec::new())
        } else if is_barred || witness.is_some() && start.is_none() {
            self.passed_over.push((ready.ticket, ready.scope, group.inputs));
            (Fate::PassedOver, Vec::new())
        } else if clashes && witness.is_none() {
            (Fate::Refused, Vec::new())
        } else {
            self.try_code(ticket, start, group, names.clone(), ready.setting)
        };
        let (fate, given) = match fate {
            Fate::Ran { tries, succeeded: false } if rule.options.tolerate && stays(rule, &likeness.1) => {
                (Fate::Tolerated { tries }, Given::nothing(names))
            }
            _ => (fate, given),
        };
        self.closures[ticket].1 = fate;
        (fate, given)
    }

    fn try_code(
        &mut self,
        ticket: Ticket,
        start: Option<&Start>,
        group: Group,
        names: Vec<Pattern>,
        setting: &Arc<Plan>,
    ) -> (Fate, Vec<Given>) {
        let closure = self.closures[ticket].0.clone();
        let (rule, binding) = (closure.rule(), &closure.binding);
        let succeeds = |try_number| {
            let tried = code::run(rule, binding, try_number, &group.inputs, 0);
            let is_late = rule.options.time_for(try_number).is_some_and(|limit| tried.duration > limit);
            Some((try_number, tried.outcome.ok().filter(|_| !is_late && stays(rule, binding))?))
        };
        let Some((try_number, output)) = (0..=rule.options.retries).find_map(succeeds) else {
            return (Fate::Ran { tries: rule.options.retries.checked_add(1), succeeded: false }, Vec::new());
        };
        let is_shell = rule.code.executor().is_some();
        let taken = start.filter(|_| is_shell).map(|start| self.taken(&closure, start, try_number));
        let is_founded = taken.as_ref().is_none_or(Option::is_some);
        let Output { written, published, labels } = taken.flatten().unwrap_or(output);
        let mut written = Vec::from_iter(written.into_iter().map(Ok));
        if let Some(text) = published
            && !self.publish(&text, &closure, &group, &mut written, setting)
        {
            return (Fate::Ran { tries: None, succeeded: false }, Vec::new());
        }
        self.unfounded.extend((!is_founded).then(|| closure.clone()));
        if let (Some(path), [Input::One(content)]) = (save_path(rule, binding), &group.inputs[..]) {
            self.saves.insert(path, content.clone());
        }
        let give = |(names, written)| Given { names, written, labels: labels.clone().unwrap_or_default() };
        let fate = Fate::Ran { tries: Some(try_number + 1), succeeded: true };
        (fate, names.into_iter().zip(written).map(give).collect())
    }

    /// The outcome that the sites took, if a real run of the code on these inputs gave it.
    fn taken(&self, closure: &Closure, start: &Start, try_number: u32) -> Option<Output> {
        let (output, fingerprint) = (start.output.as_ref()?, code::fingerprint(&start.inputs));
        let run = |choice| code::run(closure.rule(), &closure.binding, try_number, &start.inputs, choice);
        let choices = self.witness?.choices.get(&closure.digest_with(fingerprint))?;
        choices.iter().any(|&choice| run(choice).outcome.as_ref() == Ok(output)).then(|| output.clone())
    }

    /// Tells whether the text is accepted. The results that it makes become promises.
    fn publish(
        &mut self,
        text: &str,
        closure: &Closure,
        group: &Group,
        results: &mut [Result<Written, Promise>],
        setting: &Arc<Plan>,
    ) -> bool {
        let written = Vec::from_iter(results.iter().map(|result| *result != Ok(Written::Nothing)));
        let roles = |spelt: &str| {
            let families = (0..).map(ride_closure::Family).zip(&self.plan.families);
            Vec::from_iter(
                families.filter(|(_, name)| *name == spelt).map(|(family, _)| self.plan.role(family)),
            )
        };
        let publisher = Publisher {
            plan: &closure.statement.plan,
            rule: closure.statement.id,
            binding: &closure.binding,
            alternative: group.alternative,
            written: &written,
            setting,
            is_closed: &|spelt| !roles(spelt).is_empty() && !roles(spelt).contains(&&Role::Open),
        };
        let Ok(plan) = publish(text, &publisher).map(Arc::new) else { return false };
        let outputs = || plan.rules.iter().flat_map(|rule| &rule.results);
        let is_handed = |at| outputs().any(|output| *plan.role(output.template.family) == Role::Result(at));
        let is_lacking = |at: usize| !written[at] && !is_handed(at) && !closure.rule().results[at].optional;
        if (0..results.len()).any(is_lacking) {
            return false;
        }
        for at in (0..results.len()).filter(|&at| is_handed(at)) {
            results[at] = Err((self.scopes + 1, at));
        }
        let templates = closure.rule().alternatives.get(group.alternative).into_iter().flatten();
        let inputs =
            Vec::from_iter(templates.zip(&group.inputs).map(|(template, input)| gathered(template, input)));
        self.bear(&plan, setting).take_over(&inputs, results);
        true
    }
}
