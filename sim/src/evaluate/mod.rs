//! A plain sequential evaluation of a plan: the oracle that a job's history is compared with.
//!
//! It follows the language's contract, and shares no matching or scheduling code with the site. Strata are
//! taken in order. In each, it first runs whatever can run. A skip never lets a closure of its own stratum
//! run, so only then does it sort the rest into skipped and stuck.
//!
//! The contract leaves some choices to a run: which complete alternative fires, which rival wins a clash, what
//! code that is not deterministic writes, and whether a `*` fires beside a failure. Given a [`Witness`], the
//! evaluator makes the same choices: a ready
//! closure that the run never started is *passed over*, and [`Evaluation::unexcused`] lists those for which the
//! contract gives no reason.

mod bindings;
mod ending;
mod facts;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{
    Binding, Code, Name, Pattern, PatternIndex, Piece, Plan, Rule, RuleId, Template, Text, Value,
};
use ride_site::JobState;

use crate::code::{self, Content, Input, Written};
use facts::{Certainty, Facts, Presence};

pub type Closure = (RuleId, Binding);

/// The inputs of each closure that a run started.
pub type Starts = BTreeMap<Closure, Vec<Input>>;

/// What a run says that it did, and what its drivers saw.
#[derive(Default)]
pub struct Witness {
    pub starts: Starts,
    pub made: BTreeMap<Name, Content>,
    /// For each try of code that succeeded: the fingerprint of its inputs, and its choice.
    pub choices: BTreeMap<Closure, Vec<(u64, u64)>>,
    /// The closures that failed for the loss of their nodes.
    pub condemned: BTreeSet<Closure>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Waiting,
    /// By `where`.
    Dropped,
    Skipped,
    PassedOver,
    /// A fault in a name, or a clash, failed it before its first try.
    Refused,
    Ran {
        inputs: Vec<Input>,
        tries: u32,
        succeeded: bool,
    },
}

#[derive(Debug)]
pub struct Evaluation {
    pub closures: BTreeMap<Closure, Fate>,
    pub blocks: BTreeMap<Name, Content>,
    pub saves: BTreeMap<String, Content>,
    /// Paths that several closures save to. Any of them may write it, or none.
    pub disputed: BTreeSet<String>,
    /// The states in which the job may end.
    pub states: Vec<JobState>,
    pub clashed: bool,
    pub unexcused: Vec<Closure>,
    /// Closures that should succeed, and whose code never did on their inputs.
    pub unfounded: Vec<Closure>,
}

#[derive(Debug, thiserror::Error)]
#[error("the program has more than {0} closures, or never ends with simulated code")]
pub struct TooLarge(usize);

/// Evaluates a plan of at most `limit` closures, with the choices of a run if it has a witness.
pub fn evaluate(plan: &Plan, witness: Option<&Witness>, limit: usize) -> Result<Evaluation, TooLarge> {
    let mut evaluator = Evaluator {
        plan,
        witness,
        unfounded: Vec::new(),
        limit,
        facts: Facts::default(),
        fresh: Vec::new(),
        closures: BTreeMap::new(),
        waiting: Vec::new(),
        claims: PatternIndex::default(),
        paths: BTreeMap::new(),
        rivals: BTreeMap::new(),
        saves: BTreeMap::new(),
        stuck: BTreeMap::new(),
    };
    let mut strata: BTreeMap<usize, Vec<RuleId>> = BTreeMap::new();
    plan.rules.iter().enumerate().for_each(|(id, rule)| strata.entry(rule.stratum).or_default().push(id));
    for rules in strata.values() {
        evaluator.stratum(rules)?;
    }
    Ok(evaluator.finish())
}

struct Evaluator<'a> {
    plan: &'a Plan,
    witness: Option<&'a Witness>,
    unfounded: Vec<Closure>,
    limit: usize,
    facts: Facts,
    /// Blocks that the stratum's standing queries have not looked at.
    fresh: Vec<Name>,
    closures: BTreeMap<Closure, Fate>,
    /// The stratum's closures whose fate is [`Fate::Waiting`].
    waiting: Vec<Closure>,
    claims: PatternIndex<Closure>,
    paths: BTreeMap<String, Closure>,
    /// Closures that share a name or a path. A skipped closure never starts, so its clash may go unseen.
    rivals: BTreeMap<Closure, Certainty>,
    saves: BTreeMap<String, Content>,
    stuck: BTreeMap<RuleId, Certainty>,
}

impl Evaluator<'_> {
    fn stratum(&mut self, rules: &[RuleId]) -> Result<(), TooLarge> {
        self.fresh.clear();
        self.waiting.clear();
        for &id in rules {
            let rule = &self.plan.rules[id];
            let mut found = BTreeSet::from_iter(rule.alternatives.is_empty().then(|| rule.unbound()));
            for group in &rule.alternatives {
                bindings::join(rule, group, &self.facts, &rule.unbound(), &mut found);
            }
            self.add(id, found)?;
        }
        while self.settle(rules, Self::run)? {}
        self.spread_missing(rules);
        while self.settle(rules, Self::skip)? | self.spread_skips(rules) {}
        self.end_recurrences(rules);
        while self.settle(rules, Self::skip)? | self.spread_skips(rules) {}
        self.find_stuck(rules);
        self.spread_missing(rules);
        Ok(())
    }

    /// Offers each waiting closure to `decide`, finds the closures that follow, and tells whether any was decided.
    fn settle(
        &mut self,
        rules: &[RuleId],
        decide: fn(&mut Self, &Closure) -> Option<Fate>,
    ) -> Result<bool, TooLarge> {
        let mut waiting = std::mem::take(&mut self.waiting);
        let before = waiting.len();
        waiting.retain(|closure| {
            decide(self, closure).map(|fate| self.closures.insert(closure.clone(), fate)).is_none()
        });
        let decided = waiting.len() < before;
        self.waiting = waiting;
        let fresh = std::mem::take(&mut self.fresh);
        for &id in
            rules.iter().filter(|&&id| self.plan.rules[id].recursive && self.plan.rules[id].is_standing())
        {
            let rule = &self.plan.rules[id];
            let mut found = BTreeSet::new();
            for (group, name) in
                rule.alternatives.iter().flat_map(|group| fresh.iter().map(move |name| (group, name)))
            {
                for start in
                    group.iter().filter_map(|input| bindings::unify(input, &name.into(), &rule.unbound()))
                {
                    bindings::join(rule, group, &self.facts, &start, &mut found);
                }
            }
            self.add(id, found)?;
        }
        Ok(decided)
    }

    fn add(&mut self, id: RuleId, found: BTreeSet<Binding>) -> Result<(), TooLarge> {
        let rule = &self.plan.rules[id];
        for start in found {
            let all = bindings::expand(rule, start.clone(), self.limit + 1);
            // A `for` over nothing leaves no closure to wait for, as if `where` had dropped them all.
            if all.is_empty() && rule.is_standing() {
                self.closures.insert((id, start), Fate::Dropped);
            }
            self.add_closures(id, all)?;
        }
        Ok(())
    }

    fn add_closures(&mut self, id: RuleId, all: Vec<Result<Binding, Binding>>) -> Result<(), TooLarge> {
        let rule = &self.plan.rules[id];
        for expanded in all {
            let (binding, fate) = match expanded {
                Ok(binding) if rule.keeps(&binding) == Ok(false) => (binding, Fate::Dropped),
                Ok(binding) => (binding, Fate::Waiting),
                Err(binding) => (binding, Fate::Refused),
            };
            self.closures.entry((id, binding)).or_insert_with_key(|closure| {
                self.waiting.extend((fate == Fate::Waiting).then(|| closure.clone()));
                fate
            });
            if self.closures.len() > self.limit {
                return Err(TooLarge(self.limit));
            }
        }
        Ok(())
    }

    fn run(&mut self, closure: &Closure) -> Option<Fate> {
        let (rule, binding) = (&self.plan.rules[closure.0], &closure.1);
        let started = self.witness.map(|witness| witness.starts.get(closure));
        let mut complete = Vec::from_iter(rule.alternatives.is_empty().then(Vec::new));
        for group in &rule.alternatives {
            let mut inputs = Vec::new();
            for input in group {
                match self.facts.presence(input, binding) {
                    Presence::There(input) => inputs.push(input),
                    Presence::Fault => return Some(Fate::Refused),
                    _ => {}
                }
            }
            // Whether a range of no blocks binds its other variables is open, so the run decides.
            let is_empty_range = |(template, input): (&Template, &Input)| {
                !template.has_star() && input.blocks().next().is_none()
            };
            let vacuous = matches!(started, Some(Some(_))) && group.iter().zip(&inputs).any(is_empty_range);
            if inputs.len() == group.len() && (vacuous || self.binds(rule, group, binding, Option::is_some)) {
                complete.push(inputs);
            }
        }
        if let Some(Some(inputs)) = started
            && rule.alternatives.len() > 1
        {
            complete.retain(|group| group == inputs);
        }
        let inputs = complete.into_iter().next()?;
        let Some(names) = results(rule, binding).filter(|_| rule.keeps(binding).is_ok()) else {
            return Some(Fate::Refused);
        };
        let clashes = self.claim(closure, &names, Certainty::Demanded);
        let fate = match started {
            _ if self.witness.is_some_and(|witness| witness.condemned.contains(closure)) => {
                Fate::Ran { inputs, tries: 0, succeeded: false }
            }
            Some(None) => Fate::PassedOver,
            None if clashes => Fate::Refused,
            _ => self.try_code(closure, &names, inputs),
        };
        if !matches!(fate, Fate::Ran { succeeded: true, .. }) {
            self.facts.miss(names);
        }
        Some(fate)
    }

    fn try_code(&mut self, closure: &Closure, names: &[Pattern], inputs: Vec<Input>) -> Fate {
        let (rule, binding) = (&self.plan.rules[closure.0], &closure.1);
        let limits = &rule.options.time;
        for try_number in 0..=rule.options.retries {
            let tried = code::run(rule, binding, try_number, &inputs, 0);
            let late = limits
                .get(try_number as usize)
                .or(limits.last())
                .is_some_and(|&limit| tried.duration > limit);
            let (Ok(written), false) = (tried.outcome, late || !stays(rule, binding)) else { continue };
            let written = self.chosen(closure, names, try_number, &inputs).unwrap_or(written);
            for (names, written) in names.iter().zip(written) {
                self.write(names, written);
            }
            if let (Some(path), [Input::One(content)]) = (save_path(rule, binding), &inputs[..]) {
                self.saves.insert(path, content.clone());
            }
            return Fate::Ran { inputs, tries: try_number + 1, succeeded: true };
        }
        Fate::Ran { inputs, tries: rule.options.retries.saturating_add(1), succeeded: false }
    }

    /// What a real run of shell code on these inputs wrote. Of several, it is the one that the witness announced.
    fn chosen(
        &mut self,
        closure: &Closure,
        names: &[Pattern],
        try_number: u32,
        inputs: &[Input],
    ) -> Option<Vec<Written>> {
        let rule = &self.plan.rules[closure.0];
        let witness =
            self.witness.filter(|_| matches!(rule.code, Code::Shell { .. } | Code::Program { .. }))?;
        let fingerprint = code::fingerprint(inputs);
        let choices =
            witness.choices.get(closure).into_iter().flatten().filter(|(read, _)| *read == fingerprint);
        let mut runs: Vec<_> = choices
            .flat_map(|(_, choice)| code::run(rule, &closure.1, try_number, inputs, *choice).outcome)
            .collect();
        if runs.is_empty() {
            self.unfounded.push(closure.clone());
            return None;
        }
        let announced =
            |run: &Vec<Written>| names.iter().zip(run).all(|(names, written)| witness.has(names, written));
        Some(runs.swap_remove(runs.iter().position(announced).unwrap_or(0)))
    }

    fn write(&mut self, names: &Pattern, written: Written) {
        let stem = stem(names);
        match written {
            Written::One(content) => self.announce(stem, Some(content)),
            Written::Many(entries) => {
                for (entry, content) in entries {
                    let mut name = stem.clone();
                    name.segments.push(Value::text(&entry));
                    self.announce(name, Some(content));
                }
            }
            Written::Nothing => self.skip_names(names, Certainty::Demanded),
        }
    }

    fn announce(&mut self, name: Name, content: Option<Content>) {
        let known = self.facts.blocks.entry(name.clone()).or_default();
        *known = known.take().or(content);
        self.fresh.push(name);
    }

    /// Records a closure's names and its path to save, and tells whether it has a rival.
    fn claim(&mut self, closure: &Closure, names: &[Pattern], certainty: Certainty) -> bool {
        let mut rivals = Vec::new();
        for pattern in names {
            self.claims.overlapping(pattern, |rival| rivals.push(rival.clone()));
            self.claims.insert(pattern, closure.clone());
        }
        if let Some(path) = save_path(&self.plan.rules[closure.0], &closure.1) {
            rivals.extend(self.paths.insert(path, closure.clone()));
        }
        for rival in &rivals {
            let skipped = self.closures.get(rival) == Some(&Fate::Skipped);
            let certainty = if skipped { Certainty::Allowed } else { certainty };
            for one in [rival, closure] {
                let known = self.rivals.entry(one.clone()).or_insert(certainty);
                *known = certainty.max(*known);
            }
        }
        !rivals.is_empty()
    }

    /// Whether each standing variable stands bare in an input of the group that has a block which `counts`.
    fn binds(
        &self,
        rule: &Rule,
        group: &[Template],
        binding: &Binding,
        counts: fn(&Option<Content>) -> bool,
    ) -> bool {
        bindings::standing(rule).all(|variable| {
            let mut binders = group.iter().filter(|input| bindings::bare(input).any(|bare| bare == variable));
            binders.any(|input| self.facts.under(input, binding).iter().any(|(_, content)| counts(content)))
        })
    }
}

impl Witness {
    /// Whether just this was announced under a result's names.
    fn has(&self, names: &Pattern, written: &Written) -> bool {
        let stem = stem(names);
        match written {
            Written::One(content) => self.made.get(&stem) == Some(content),
            Written::Many(entries) => {
                let under =
                    |name: &Name| name.family == stem.family && name.segments.starts_with(&stem.segments);
                let made = self.made.range(&stem..).take_while(|(name, _)| under(name));
                let made = made.filter(|(name, _)| name.segments.len() == names.segments.len());
                let entries: BTreeMap<_, _> =
                    entries.iter().map(|(entry, content)| (Value::text(entry), content)).collect();
                made.map(|(name, content)| (name.segments.last(), content))
                    .eq(entries.iter().map(|(entry, content)| (Some(entry), *content)))
            }
            Written::Nothing => {
                let first =
                    self.made.range(&stem..).find(|(name, _)| name.segments.len() == names.segments.len());
                first.is_none_or(|(name, _)| !names.overlaps(&name.into()))
            }
        }
    }
}

/// A result's name, or a scatter's without its last segment.
fn stem(names: &Pattern) -> Name {
    Name { family: names.family, segments: names.segments.iter().flatten().cloned().collect() }
}

/// A closure's result names, unless one is faulty.
fn results(rule: &Rule, binding: &Binding) -> Option<Vec<Pattern>> {
    rule.results.iter().map(|result| result.template.pattern(binding).ok()).collect()
}

fn save_path(rule: &Rule, binding: &Binding) -> Option<String> {
    if let Code::Save(path) = &rule.code { path.render(binding) } else { None }
}

/// Whether no variable steers a save into another folder.
fn stays(rule: &Rule, binding: &Binding) -> bool {
    let Code::Save(Text(pieces)) = &rule.code else { return true };
    pieces.iter().all(|piece| match piece {
        Piece::Variable(variable) => {
            !matches!(&binding[*variable], Some(Value::Text(text)) if text.contains('/') || **text == "..")
        }
        Piece::Literal(_) => true,
    })
}
