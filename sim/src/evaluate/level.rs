//! The statements of one text that stand outside its loops: the program, a publication, or an added program.
//!
//! Strata are taken in order. In each, it first runs whatever can run. A skip never lets a closure of its own
//! stratum run, so only when nothing can add to a stratum does it sort the rest into skipped and stuck.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ride_closure::{Binding, Code, Name, PatternIndex, Plan, Role, Rule, RuleId, Template, Value};

use super::facts::{Certainty, Facts, Presence};
use super::job::{Group, Job, News, Place, Scope, Ticket, waits_for_rest};
use super::loops::Awaited;
use super::names::{inside, results};
use super::sights::Sight;
use super::{Fate, TooLarge, bindings};
use crate::code::{Content, Input};
use crate::identity::{Statement, is_open, spell, spell_pattern};

/// A closure, within its level.
pub type Key = (RuleId, Binding);

pub struct Level {
    pub(super) scope: Scope,
    /// With the families of [`Sight`].
    pub(super) plan: Arc<Plan>,
    pub(super) setting: Arc<Plan>,
    pub(super) statements: Vec<Statement>,
    pub(super) facts: Facts,
    /// One for each of its loops, in order.
    pub(super) sights: Vec<Sight>,
    /// Blocks that the stratum's standing queries have not looked at.
    pub(super) fresh: Vec<Name>,
    pub(super) closures: BTreeMap<Key, Fate>,
    /// The closures of the stratum at hand whose fate is [`Fate::Waiting`].
    pub(super) waiting: Vec<Key>,
    pub(super) claims: PatternIndex<Ticket>,
    /// Rules with a closure that failed or may be stuck.
    pub(super) troubled: BTreeSet<RuleId>,
    /// Results that its closures have handed on.
    pub(super) awaited: Vec<Awaited>,
    /// Results that it was handed, and has not yet made.
    pub(super) owed: Vec<(usize, Template)>,
    /// How long the commons were when it began, and how much of them it has heard.
    pub(super) born: usize,
    pub(super) heard: usize,
    /// Grows with all that could let a closure run.
    pub(super) changes: u64,
    strata: Vec<Stratum>,
    /// The rules whose `find` or `*` over an open family may fire.
    sealed: BTreeSet<RuleId>,
    /// The rules whose closures have been looked for.
    opened: BTreeSet<RuleId>,
}

#[derive(Default)]
struct Stratum {
    rules: Vec<RuleId>,
    waiting: Vec<Key>,
    /// The level's changes when it last ran all that it could.
    seen: Option<u64>,
    complete: bool,
}

impl Level {
    pub fn of_job(plan: &Arc<Plan>) -> Self {
        Self::new(0, plan, plan, 0, Statement::new)
    }

    pub fn of_scope(scope: Scope, plan: &Arc<Plan>, setting: &Arc<Plan>, born: usize) -> Self {
        Self::new(scope, plan, setting, born, Statement::published)
    }

    fn new(
        scope: Scope,
        plan: &Arc<Plan>,
        setting: &Arc<Plan>,
        born: usize,
        statement: fn(&Arc<Plan>, RuleId) -> Statement,
    ) -> Self {
        let mut strata: Vec<Stratum> = Vec::new();
        for (id, rule) in plan.rules.iter().enumerate().filter(|(_, rule)| rule.within.is_none()) {
            strata.resize_with(strata.len().max(rule.stratum + 1), Stratum::default);
            strata[rule.stratum].rules.push(id);
        }
        let statements = (0..plan.rules.len()).map(|id| statement(plan, id)).collect();
        let (plan, sights) = Sight::all(plan);
        Self {
            scope,
            plan,
            setting: setting.clone(),
            statements,
            facts: Facts::default(),
            sights,
            fresh: Vec::new(),
            closures: BTreeMap::new(),
            waiting: Vec::new(),
            claims: PatternIndex::default(),
            troubled: BTreeSet::new(),
            awaited: Vec::new(),
            owed: Vec::new(),
            born,
            heard: 0,
            changes: 0,
            strata,
            sealed: BTreeSet::new(),
            opened: BTreeSet::new(),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.strata.iter().all(|stratum| stratum.complete) && self.owed.is_empty()
    }

    pub(super) fn has_completed(&self, id: RuleId) -> bool {
        self.strata[self.plan.rules[id].stratum].complete
    }

    /// Whether only its own stratum and open families can still add to a rule's inputs.
    pub(super) fn is_fed(&self, id: RuleId) -> bool {
        let is_beside = |feeder: RuleId| self.plan.rules[feeder].stratum == self.plan.rules[id].stratum;
        self.plan.rules[id]
            .feeders
            .iter()
            .flatten()
            .all(|&feeder| is_beside(feeder) || self.has_completed(feeder))
    }

    /// Runs what it can, and tells whether anything came of it.
    pub fn advance(&mut self, job: &mut Job) -> Result<bool, TooLarge> {
        let before = (self.changes, job.born.len(), job.commons.len(), self.owed.len());
        self.hear(job);
        self.collect(job);
        for stratum in 0..self.strata.len() {
            if !self.strata[stratum].complete {
                self.stratum(stratum, job, false)?;
            }
        }
        self.hand_back(job);
        Ok(before != (self.changes, job.born.len(), job.commons.len(), self.owed.len()))
    }

    /// Lets each `find` and `*` over an open family fire that no rule of this level can add to. Tells whether it has one.
    /// At first only if the rule's other inputs are there too, since what makes those may add to it.
    pub fn seal(&mut self, job: &mut Job, at_first: bool) -> bool {
        let (plan, before) = (self.plan.clone(), self.sealed.len());
        for (id, rule) in plan.rules.iter().enumerate() {
            let is_ripe = || self.stars_are_fed(id) && (!at_first || self.is_fed(id));
            if waits_for_rest(&self.statements[id]) && is_ripe() && self.sealed.insert(id) {
                self.changes += 1;
                for input in rule.inputs().filter(|input| input.has_star()) {
                    if let Role::Find(query) = plan.role(input.family) {
                        self.facts.gathers.entry(input.family).or_insert_with(|| job.find(query));
                    }
                    self.shut(rule, input, job);
                }
            }
        }
        self.sealed.len() > before
    }

    fn shut(&self, rule: &Rule, input: &Template, job: &mut Job) {
        let names = input.pattern(&rule.unbound()).ok().filter(|_| is_open(&self.plan, input.family));
        job.shut.extend(names.map(|names| spell_pattern(&self.plan, &names)));
    }

    fn stars_are_fed(&self, id: RuleId) -> bool {
        let rule = &self.plan.rules[id];
        let stars = rule.inputs().zip(&rule.feeders).filter(|(input, _)| input.has_star());
        stars.flat_map(|(_, feeders)| feeders).all(|&feeder| self.has_completed(feeder))
    }

    /// The lowest stratum that a `*` waits for, or with `loops` a loop, and that waits for no publication.
    pub fn first_awaited(&self, loops: bool) -> Option<usize> {
        let has_loop = |stratum: &Stratum| loops && stratum.rules.iter().any(|&id| self.is_looping(id));
        let mut wanted = Vec::from_iter(self.strata.iter().map(has_loop));
        for stratum in (0..self.strata.len()).rev() {
            for rule in self.strata[stratum].rules.iter().map(|&id| &self.plan.rules[id]) {
                let stars = rule.inputs().map(Template::has_star).chain([false]);
                for (feeders, has_star) in rule.feeders.iter().zip(stars) {
                    for &feeder in feeders {
                        wanted[self.plan.rules[feeder].stratum] |= has_star || wanted[stratum];
                    }
                }
            }
        }
        (0..self.strata.len()).find(|&at| {
            let is_free = |&id: &RuleId| self.is_fed(id) && !self.awaits(id);
            wanted[at] && !self.strata[at].complete && self.strata[at].rules.iter().all(is_free)
        })
    }

    /// The lowest stratum that could be complete, and reads only open names that this text may make. Other texts
    /// may be waiting for the skips that it ends with.
    pub fn first_self_fed(&self) -> Option<usize> {
        let is_free = |&id: &RuleId| {
            let rule = &self.plan.rules[id];
            self.is_fed(id)
                && !self.awaits(id)
                && !self.is_looping(id)
                && !rule.feeders.iter().any(Vec::is_empty)
        };
        self.strata.iter().position(|stratum| !stratum.complete && stratum.rules.iter().all(is_free))
    }

    pub fn first_incomplete(&self) -> usize {
        self.strata.iter().take_while(|stratum| stratum.complete).count()
    }

    /// Completes a stratum that open families could still add to.
    pub fn force(&mut self, stratum: usize, job: &mut Job) -> Result<(), TooLarge> {
        for rule in self.strata[stratum].rules.iter().map(|&id| &self.plan.rules[id]) {
            rule.inputs().filter(|_| rule.is_standing()).for_each(|input| self.shut(rule, input, job));
        }
        self.stratum(stratum, job, true)
    }

    fn stratum(&mut self, at: usize, job: &mut Job, forced: bool) -> Result<(), TooLarge> {
        let mut rules = self.strata[at].rules.clone();
        rules.iter().try_for_each(|&id| self.turn(id, job))?;
        if self.strata[at].seen == Some(self.changes) && !forced {
            return Ok(());
        }
        self.strata[at].seen = Some(self.changes);
        self.waiting = std::mem::take(&mut self.strata[at].waiting);
        let may_fire = |&id: &RuleId| {
            self.stars_are_fed(id) && (self.sealed.contains(&id) || !waits_for_rest(&self.statements[id]))
        };
        let all_may_fire = rules.iter().all(may_fire);
        rules.retain(|id| may_fire(id) && inside(&self.plan, *id).is_empty());
        self.fresh.clear();
        rules.iter().try_for_each(|&id| self.open(id, job))?;
        while self.settle(&rules, job, Self::run)? {}
        let all = self.strata[at].rules.clone();
        // A loop has not had its turn since its own stratum's closures ran.
        let is_due = |id| self.is_looping(id) && self.strata[at].seen != Some(self.changes);
        let is_over = forced
            || all_may_fire && all.iter().all(|&id| self.is_fed(id) && !self.may_grow(id) && !is_due(id));
        let closed = all.iter().filter(|&&id| is_over && self.close(id)).count();
        self.changes += closed as u64;
        if is_over && !all.iter().any(|&id| self.is_looping(id)) {
            self.complete(&rules, job)?;
            (self.strata[at].complete, self.changes) = (true, self.changes + 1);
        } else {
            while self.settle(&rules, job, Self::skip_if_sure)? {}
            self.strata[at].waiting = std::mem::take(&mut self.waiting);
        }
        Ok(())
    }

    /// Whether an open family or a publication could still let one of the rule's closures run, or finish one.
    fn may_grow(&self, id: RuleId) -> bool {
        let rules = &self.plan.rules[id..inside(&self.plan, id).end];
        let reads_open = rules.iter().flat_map(Rule::inputs).any(|input| is_open(&self.plan, input.family));
        let waits = || self.waiting.iter().any(|(rule, _)| *rule == id) || self.is_looping(id);
        self.awaits(id) || reads_open && (rules[0].is_standing() || waits())
    }

    fn open(&mut self, id: RuleId, job: &mut Job) -> Result<(), TooLarge> {
        let rule = &self.plan.rules[id];
        if !self.opened.insert(id) && !rule.is_standing() {
            return Ok(());
        }
        let mut found = BTreeSet::from_iter(rule.alternatives.is_empty().then(|| rule.unbound()));
        for group in &rule.alternatives {
            bindings::join(rule, group, &self.facts, &rule.unbound(), &mut found);
        }
        self.add(id, found, job)
    }

    /// Offers each waiting closure to `decide`, finds the closures that follow, and tells whether any was decided.
    pub(super) fn settle(
        &mut self,
        rules: &[RuleId],
        job: &mut Job,
        decide: fn(&mut Self, &Key, &mut Job) -> Option<Fate>,
    ) -> Result<bool, TooLarge> {
        let mut waiting = std::mem::take(&mut self.waiting);
        let before = waiting.len();
        waiting.retain(|key| {
            decide(self, key, job).map(|fate| self.closures.insert(key.clone(), fate)).is_none()
        });
        let decided = waiting.len() < before;
        self.waiting = waiting;
        let (plan, fresh) = (self.plan.clone(), std::mem::take(&mut self.fresh));
        for &id in rules.iter().filter(|&&id| plan.rules[id].recursive && plan.rules[id].is_standing()) {
            let (rule, mut found) = (&plan.rules[id], BTreeSet::new());
            for (group, name) in
                rule.alternatives.iter().flat_map(|group| fresh.iter().map(move |name| (group, name)))
            {
                for start in
                    group.iter().filter_map(|input| bindings::unify(input, &name.into(), &rule.unbound()))
                {
                    bindings::join(rule, group, &self.facts, &start, &mut found);
                }
            }
            self.add(id, found, job)?;
        }
        Ok(decided)
    }

    fn add(&mut self, id: RuleId, found: BTreeSet<Binding>, job: &mut Job) -> Result<(), TooLarge> {
        let rule = &self.plan.rules[id];
        for start in found {
            let all = bindings::expand(rule, start.clone(), job.limit + 1);
            // A `for` over nothing leaves no closure to wait for, as if `where` had dropped them all.
            if all.is_empty() && rule.is_standing() {
                self.closures.insert((id, start), Fate::Dropped);
            }
            for expanded in all {
                let is_sound = expanded.is_ok();
                let key = (id, expanded.unwrap_or_else(|binding| binding));
                if self.closures.contains_key(&key) {
                    continue;
                }
                job.count()?;
                let fate = if !is_sound {
                    self.troubled.insert(id);
                    job.refuse(&self.statements[id], &key.1)
                } else if rule.keeps(&key.1) == Ok(false) {
                    Fate::Dropped
                } else {
                    self.waiting.push(key.clone());
                    Fate::Waiting
                };
                self.closures.insert(key, fate);
            }
        }
        Ok(())
    }

    fn run(&mut self, (id, binding): &Key, job: &mut Job) -> Option<Fate> {
        let (plan, statement) = (self.plan.clone(), self.statements[*id].clone());
        let rule = &plan.rules[*id];
        let (fate, given) = match self.complete_groups(rule, binding) {
            Some(groups) if groups.is_empty() => return None,
            Some(groups) => {
                let place = Place { scope: self.scope, setting: &self.setting, claims: &mut self.claims };
                job.attempt(&statement, binding, groups, place)?
            }
            None => (job.refuse(&statement, binding), Vec::new()),
        };
        if fate.gives_results() {
            self.unlink(statement.rule(), binding, job);
            given
                .into_iter()
                .for_each(|given| self.receive(Awaited { key: (*id, binding.clone()), given }, job));
        } else if fate != Fate::Merged {
            self.troubled.extend(fate.is_failure().then_some(*id));
            self.miss(results(rule, binding).unwrap_or_default(), job);
        }
        Some(fate)
    }

    /// Gives `None` for a fault in an input.
    fn complete_groups(&self, rule: &Rule, binding: &Binding) -> Option<Vec<Group>> {
        let empty = || Group { alternative: 0, inputs: Vec::new(), must_fire: true };
        let mut complete = Vec::from_iter(rule.alternatives.is_empty().then(empty));
        for (alternative, group) in rule.alternatives.iter().enumerate() {
            let mut inputs = Vec::new();
            for input in group {
                match self.facts.presence(input, binding) {
                    Presence::There(input) => inputs.push(input),
                    Presence::Fault => return None,
                    _ => {}
                }
            }
            // Whether a range of no blocks binds its other variables is open.
            let is_empty_range = |(template, input): (&Template, &Input)| {
                !template.has_star() && input.blocks().next().is_none()
            };
            if inputs.len() == group.len() {
                let must_fire = self.binds(rule, group, binding, Option::is_some);
                if must_fire || group.iter().zip(&inputs).any(is_empty_range) {
                    inputs.truncate(rule.input_locals.len());
                    complete.push(Group { alternative, inputs, must_fire });
                }
            }
        }
        Some(complete)
    }

    /// The readers in this text have their blocks, so an unlink only hides them from terminals and later texts.
    fn unlink(&self, rule: &Rule, binding: &[Option<Value>], job: &mut Job) {
        let Code::Unlink(positions) = &rule.code else { return };
        for input in positions.iter().map(|&position| &rule.alternatives[0][position]) {
            for (name, _) in self.facts.under(input, binding) {
                let spelt = spell(&self.plan, name);
                if self.is_seen(name) {
                    job.unkeep(&spelt);
                }
                if is_open(&self.plan, name.family) {
                    job.tell(Some(self.scope), News::Unlinked(spelt));
                }
            }
        }
    }

    /// Whether each standing variable stands bare in an input of the group that has a block which `counts`.
    pub(super) fn binds(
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

    pub(super) fn mark_stuck(&mut self, id: RuleId, certainty: Certainty, job: &mut Job) {
        self.troubled.insert(id);
        job.stuck = job.stuck.max(Some(certainty));
    }
}
