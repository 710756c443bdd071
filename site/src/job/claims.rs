//! Clearing a closure to start: its `where` holds, its names are sound, and they are green.

use ride_closure::{Claim, EvalError, Family, Pattern, Plan, Value};
use ride_index::Cause;
use ride_overlay::NodeId;
use ride_overlay::green::{Claimants, Colour, Register};
use rustc_hash::FxHashSet;

use super::work::{Action, Closure, Work};
use super::{Env, Job};
use crate::message::{JobMessage, Owner};
use crate::{Fault, PlantedBug, Step};

type Rival = Box<(Pattern, Owner)>;

pub(super) struct Claims {
    /// Keyed by a name with its last segment left open.
    register: Register<Pattern, Value, Owner>,
    /// Each closure with whether it may still move to its data.
    claimants: Claimants<(Closure, bool), Rival>,
    /// The families and lengths in which a scatter claims at run time. All names under one prefix then share a home.
    scattered: FxHashSet<(Family, usize)>,
}

impl Claims {
    pub fn new(plan: &Plan) -> Self {
        let results =
            plan.rules.iter().filter(|rule| rule.claim == Claim::Names).flat_map(|rule| &rule.results);
        let scatters = results.map(|result| &result.template).filter(|template| template.is_many());
        let scattered = scatters.map(|template| (template.family, template.segments.len())).collect();
        Self { register: Register::default(), claimants: Claimants::default(), scattered }
    }

    /// How many closures wait for their colour.
    pub fn pending(&self) -> usize {
        self.claimants.count()
    }

    pub fn count(&self) -> usize {
        self.register.claims().len()
    }

    /// The green claims, in an order that does not depend on their hashes.
    pub fn all(&self) -> Vec<(Pattern, Owner)> {
        let claims = self
            .register
            .claims()
            .map(|((prefix, last), owner)| (under(prefix, last.clone()), owner.clone()));
        let mut claims = Vec::from_iter(claims);
        claims.sort_by(|(a, _), (b, _)| (a.family, &a.segments).cmp(&(b.family, &b.segments)));
        claims
    }

    pub fn record(&mut self, mut names: Pattern, owner: Owner) -> Colour<Rival> {
        let last = names.segments.last_mut().and_then(Option::take);
        match self.register.claim(names.clone(), last, owner) {
            Colour::Green => Colour::Green,
            Colour::Red((last, rival)) => Colour::Red(Box::new((under(&names, last), rival))),
        }
    }

    pub fn key(&self, names: &Pattern) -> u64 {
        let length = names.segments.len();
        let hashed = length - usize::from(self.scattered.contains(&(names.family, length)));
        let family = Value::Int(names.family.0.into()).mix_into(0);
        names.segments[..hashed].iter().flatten().fold(family, |hash, value| value.mix_into(hash))
    }
}

impl Job {
    /// Gives the closure back if it may start now. If it has to wait for its claims, it is queued when they are
    /// green, and then moves to its data if it is `movable`.
    pub(super) fn clear(&mut self, env: &mut Env<'_>, closure: Closure, movable: bool) -> Option<Closure> {
        let rule = &self.wiring.plan.rules[closure.rule];
        let skipped = matches!(closure.action, Action::Skip);
        let fault = match rule.keeps(&closure.binding) {
            Ok(true) => None,
            Ok(false) => {
                self.retire_work(env, closure.rule, &closure.action);
                return None;
            }
            Err(EvalError::Unbound) if skipped => None,
            Err(error) => Some(format!("its `where` cannot be evaluated: {error}")),
        };
        // The compiler has checked the names of the other rules.
        let unchecked = self.wiring.queries[closure.rule].is_standing() && !skipped;
        let fault = fault.or_else(|| {
            let mut templates = rule.results.iter().map(|result| &result.template).filter(|_| unchecked);
            let error = templates.find_map(|template| template.fixed(&closure.binding).err())?;
            Some(format!("the name of a result cannot be formed: {error}"))
        });
        if let Some(cause) = fault {
            self.fail(env, closure, Fault::new(cause), Cause::Broken);
            return None;
        }
        if rule.claim == Claim::Pattern || self.ends_recurrence(&closure) {
            return Some(closure);
        }
        let patterns: Vec<_> =
            rule.results.iter().filter_map(|r| r.template.pattern(&closure.binding).ok()).collect();
        if patterns.is_empty() {
            return Some(closure);
        }
        let owner = (closure.rule, closure.binding.clone());
        let (number, early) = match env.has_bug(PlantedBug::StartBeforeGreen) {
            true => (0, Some(closure)),
            false => (self.claims.claimants.wait((closure, movable), patterns.len()), None),
        };
        for names in patterns {
            let key = self.claims.key(&names);
            let near =
                env.has_bug(PlantedBug::GreenWithinCluster).then(|| self.roster.home_near(env.me, key));
            let home = near.flatten().unwrap_or_else(|| self.roster.home(key));
            env.route(
                self.id,
                home,
                JobMessage::Claim { claimant: env.me, number, names, owner: owner.clone() },
            );
        }
        early
    }

    /// Answers a claim, as the home of its names.
    pub(super) fn judge_claim(
        &mut self,
        env: &mut Env<'_>,
        claimant: NodeId,
        number: u64,
        names: Pattern,
        owner: Owner,
    ) {
        let colour = self.claims.record(names.clone(), owner.clone());
        if colour == Colour::Green {
            env.note(self.id, || Step::Claimed { names, rule: owner.0, binding: owner.1 });
        }
        env.route(self.id, claimant, JobMessage::Colour { number, colour });
    }

    pub(super) fn take_colour(&mut self, env: &mut Env<'_>, number: u64, colour: Colour<Rival>) {
        match self.claims.claimants.answer(number, colour) {
            None => {}
            Some(((closure, true), Colour::Green)) => self.place(env, Work::Closure(closure)),
            Some(((closure, false), Colour::Green)) => self.enqueue(env, Work::Closure(closure)),
            Some(((closure, _), Colour::Red(rival))) => {
                let (plan, (names, (rule, binding))) = (&self.wiring.plan, *rival);
                let cause = format!(
                    "two closures have the result {}: {}, and {}",
                    plan.show_pattern(&names),
                    plan.show_closure(rule, &binding),
                    plan.show_closure(closure.rule, &closure.binding),
                );
                self.fail(env, closure, Fault::new(cause), Cause::Clash);
            }
        }
    }
}

fn under(prefix: &Pattern, last: Option<Value>) -> Pattern {
    let mut names = prefix.clone();
    if let Some(segment) = names.segments.last_mut() {
        *segment = last;
    }
    names
}
