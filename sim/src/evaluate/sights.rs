//! What the statements of a level see of its loops.
//!
//! Below a loop, a family that its body makes goes by another number, which holds the last values of the carried
//! names and all the other names as they are above.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_closure::{Family, Name, Pattern, Plan, RuleId};

use super::TooLarge;
use super::facts::Certainty;
use super::job::Job;
use super::level::Level;
use super::loops::{Loop, Setting, Slot};
use super::names::{carries, inside};
use crate::code::Content;
use crate::identity::{canonical, spell};

pub struct Sight {
    run: Loop,
    is_closing: bool,
    /// The number below the loop of each family that its body makes.
    below: BTreeMap<Family, Family>,
}

impl Sight {
    /// The plan with the numbers that each of its statements reads, and its loops.
    pub fn all(original: &Arc<Plan>) -> (Arc<Plan>, Vec<Self>) {
        let (mut plan, mut sights) = (original.clone(), Vec::<Self>::new());
        for (id, rule) in original.rules.iter().enumerate().filter(|(_, rule)| rule.within.is_none()) {
            if !sights.is_empty() {
                let inputs = Arc::make_mut(&mut plan).rules[id].alternatives.iter_mut().flatten();
                inputs.for_each(|input| input.family = seen_below(&sights, input.family));
            }
            if matches!(rule.code, ride_closure::Code::Loop { .. }) {
                let (plan, mut below) = (Arc::make_mut(&mut plan), BTreeMap::new());
                for result in inside(original, id).flat_map(|rule| &original.rules[rule].results) {
                    below.entry(result.template.family).or_insert_with_key(|&family| {
                        let number = Family(plan.families.len() as u32);
                        plan.families.push(original.families[family.0 as usize].clone());
                        plan.roles.insert(number, original.role(family).clone());
                        number
                    });
                }
                sights.push(Self { run: Loop::new(id), is_closing: false, below });
            }
        }
        (plan, sights)
    }
}

fn seen_below(sights: &[Sight], family: Family) -> Family {
    sights.iter().rev().find_map(|sight| sight.below.get(&family).copied()).unwrap_or(family)
}

impl Level {
    fn sight(&self, id: RuleId) -> Option<usize> {
        self.sights.iter().position(|sight| sight.run.id == id)
    }

    pub(super) fn is_looping(&self, id: RuleId) -> bool {
        self.sight(id).is_some_and(|at| self.sights[at].run.is_running())
    }

    /// Whether one of the rule's closures has handed on a result that has not come.
    pub(super) fn awaits(&self, id: RuleId) -> bool {
        self.awaited.iter().any(|awaited| awaited.key.0 == id)
            || self.sight(id).is_some_and(|at| self.sights[at].run.awaits())
    }

    /// A family as the end of the text sees it.
    pub(super) fn last_seen(&self, family: Family) -> Family {
        seen_below(&self.sights, family)
    }

    /// The same names wherever they are seen from.
    pub(super) fn everywhere(&self, names: &Pattern) -> Vec<Pattern> {
        let below = self.sights.iter().filter_map(|sight| sight.below.get(&names.family));
        let families = [names.family].into_iter().chain(below.copied());
        families.map(|family| Pattern { family, segments: names.segments.clone() }).collect()
    }

    /// Lets the statements below each loop see a name, if that loop has its last value or does not carry it.
    pub(super) fn show_below(&mut self, name: &Name) {
        if self.sights.is_empty() {
            return;
        }
        let mut slot = self.facts.blocks.get(name).map_or(Slot::Absent, Slot::from);
        for at in 0..self.sights.len() {
            let Some(&family) = self.sights[at].below.get(&name.family) else { continue };
            slot = self.sights[at].run.after(&self.plan, name, || slot);
            let name = Name { family, segments: name.segments.clone() };
            match slot.clone().known() {
                Some(content) => self.store(name, content),
                None if matches!(slot, Slot::Lost) => {
                    self.facts.miss([(&name).into()]);
                    self.troubled.extend(inside(&self.plan, self.sights[at].run.id));
                }
                None => {}
            }
        }
    }

    /// Takes the rule, if it is a loop, as far as it can go.
    pub(super) fn turn(&mut self, id: RuleId, job: &mut Job) -> Result<(), TooLarge> {
        let Some(at) = self.sight(id).filter(|_| self.is_looping(id)) else { return Ok(()) };
        let (is_fed, doubtful) = (self.is_fed(id), std::cell::Cell::new(false));
        let is_closing = self.sights[at].is_closing;
        let (above, rest) = self.sights.split_at_mut(at);
        let outside = |name: &Name| {
            let name = Name { family: seen_below(above, name.family), segments: name.segments.clone() };
            self.facts.blocks.get(&name).map(Slot::from).unwrap_or_else(|| {
                let skip = self.facts.skips(&(&name).into()).filter(|_| is_fed);
                doubtful.set(doubtful.get() || skip == Some(Certainty::Allowed));
                match skip {
                    Some(_) => Slot::Skipped,
                    None if is_closing => Slot::Lost,
                    None => Slot::Absent,
                }
            })
        };
        let setting = Setting {
            scope: self.scope,
            plan: &self.plan,
            params: &self.setting,
            statements: &self.statements,
            is_closing,
        };
        rest[0].run.advance(&setting, &outside, job)?;
        if doubtful.get() {
            job.doubtful = true;
            self.mark_stuck(id, Certainty::Allowed, job);
        }
        if !self.is_looping(id) {
            self.changes += 1;
            for name in self.carried(at) {
                self.show_below(&name);
                // A loop below may have been skipped before this one ended.
                let skips =
                    |sight: &Sight| sight.run.is_skipped() && carries(&self.plan, sight.run.id, &name);
                if self.sights[at..].iter().any(skips) && self.is_seen(&name) {
                    job.unkeep(&spell(&self.plan, &name));
                }
            }
        }
        Ok(())
    }

    /// The names that a loop carries, as far as they have had a value.
    fn carried(&self, at: usize) -> Vec<Name> {
        let Sight { run, below, .. } = &self.sights[at];
        let changed = self.sights[..=at].iter().flat_map(|sight| sight.run.changed());
        let known = self.facts.blocks.keys().chain(changed).filter(|name| below.contains_key(&name.family));
        known.filter(|name| carries(&self.plan, run.id, name)).cloned().collect()
    }

    /// Nothing more will come for the rule. Tells whether it is a loop that has yet to go on without.
    pub(super) fn close(&mut self, id: RuleId) -> bool {
        let at = self.sight(id).filter(|_| self.is_looping(id));
        at.is_some_and(|at| !std::mem::replace(&mut self.sights[at].is_closing, true))
    }

    /// Its blocks, each with the loop that it is seen below.
    pub fn into_blocks(mut self) -> BTreeMap<(Name, Option<RuleId>), Content> {
        // Their memory is needed.
        (self.closures, self.claims) = Default::default();
        let mut origins = BTreeMap::new();
        for sight in &self.sights {
            origins.extend(sight.below.iter().map(|(&family, &below)| (below, (family, Some(sight.run.id)))));
        }
        let block = |(name, content): (Name, Option<Content>)| {
            let (family, by) = origins.get(&name.family).copied().unwrap_or((name.family, None));
            Some(((canonical(&self.plan, &Name { family, ..name }), by), content?))
        };
        self.facts.blocks.into_iter().filter_map(block).collect()
    }
}
