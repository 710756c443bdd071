//! Clearing a closure to start: its `where` holds, its names are sound, and they are green.

use ride_closure::{Binding, EvalError, Family, Pattern, Plan, Role, RuleId, Value};
use ride_index::Cause;
use ride_overlay::NodeId;
use ride_overlay::green::{self, Claimants, Colour};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::lexicon::key;
use super::scope::Tiding;
use super::tie::merges;
use super::work::{Action, Closure, Work};
use super::{Env, Job};
use crate::message::JobMessage;
use crate::{Colours, Fault, PlantedBug, Step};

/// The name that two closures want, as messages spell it, and the one that has it.
pub(crate) type Rival = Box<(String, Owner)>;

/// A closure, as the owner of a name or a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub rule: RuleId,
    pub binding: Binding,
    /// Its place and binding, if its rule is not in the job's plan.
    shown: Option<Box<str>>,
    /// What it shares with the closures that it is one with, or 0 if it merges with none.
    pub identity: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// The site that waits for the answer, and its number for it.
    pub claimant: (NodeId, u64),
    pub names: Pattern,
    pub owner: Owner,
    /// Whether this home chooses among equal closures. One must, or each might lose another of their names.
    pub chooses: bool,
}

/// The green claims at a home, or in a scope's frame.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(Pattern, Owner)>", into = "Vec<(Pattern, Owner)>")]
pub(crate) struct Register(
    /// Keyed by a name with its last segment left open.
    green::Register<Pattern, Value, Owner>,
);

pub(super) struct Claims {
    pub register: Register,
    /// Each closure with whether it may still move to its data, and with its identity.
    claimants: Claimants<(Closure, bool, u64), Rival>,
    /// The closed families and lengths in which a scatter claims at run time. All names under one prefix then share a
    /// home.
    scattered: FxHashSet<(Family, usize)>,
    /// How many closures here were answered so.
    green: u64,
    red: u64,
}

impl Owner {
    pub fn shown(shown: String, identity: u64) -> Self {
        Self { rule: RuleId::MAX, binding: Binding::new(), shown: Some(shown.into()), identity }
    }

    pub fn is_equal(&self, other: &Self) -> bool {
        self.identity != 0 && self.identity == other.identity
    }

    pub fn show(&self, plan: &Plan) -> String {
        match &self.shown {
            Some(shown) => shown.to_string(),
            None if self.rule < plan.rules.len() => plan.show_closure(self.rule, &self.binding),
            None => "an unknown closure".to_owned(),
        }
    }
}

impl Register {
    pub fn count(&self) -> usize {
        self.0.claims().len()
    }

    pub fn record(&mut self, mut names: Pattern, owner: Owner) -> Colour<(Pattern, Owner)> {
        let last = names.segments.last_mut().and_then(Option::take);
        self.0.claim(names.clone(), last, owner).map(|(last, rival)| (under(&names, last), rival))
    }

    pub fn rival(&self, mut names: Pattern) -> Option<(Pattern, Owner)> {
        let last = names.segments.last_mut().and_then(Option::take);
        self.0.rival(&names, last).map(|(last, rival)| (under(&names, last), rival))
    }

    /// In an order that does not depend on their hashes.
    pub fn all(&self) -> Vec<(Pattern, Owner)> {
        let claims =
            self.0.claims().map(|((prefix, last), owner)| (under(prefix, last.clone()), owner.clone()));
        let mut claims = Vec::from_iter(claims);
        claims.sort_by(|(a, _), (b, _)| a.cmp(b));
        claims
    }
}

impl From<Register> for Vec<(Pattern, Owner)> {
    fn from(register: Register) -> Self {
        register.all()
    }
}

impl From<Vec<(Pattern, Owner)>> for Register {
    fn from(claims: Vec<(Pattern, Owner)>) -> Self {
        let mut register = Self::default();
        claims.into_iter().for_each(|(names, owner)| _ = register.record(names, owner));
        register
    }
}

impl Claims {
    pub fn new(plan: &Plan) -> Self {
        let results = plan.rules.iter().filter(|rule| rule.claim == ride_closure::Claim::Names);
        let scatters = results.flat_map(|rule| &rule.results).map(|result| &result.template);
        let scatters = scatters.filter(|name| name.is_many() && *plan.role(name.family) != Role::Open);
        let scattered = scatters.map(|template| (template.family, template.segments.len())).collect();
        Self { register: Register::default(), claimants: Claimants::default(), scattered, green: 0, red: 0 }
    }

    /// How many closures wait for their colour.
    pub fn pending(&self) -> usize {
        self.claimants.count()
    }

    fn key(&self, names: &Pattern) -> u64 {
        let length = names.segments.len();
        let hashed = length - usize::from(self.scattered.contains(&(names.family, length)));
        key(names.family, names.segments[..hashed].iter().flatten())
    }
}

impl Job {
    /// Gives the closure back if it may start now. If it has to wait for its claims, it is queued when they are
    /// green, and then moves to its data if it is `movable`.
    pub(super) fn clear(&mut self, env: &mut Env<'_>, closure: Closure, movable: bool) -> Option<Closure> {
        let form = closure.form(&self.wiring);
        let (rule, skipped) = (form.rule, matches!(closure.action, Action::Skip));
        let fault = match rule.keeps(&closure.binding) {
            Ok(true) => None,
            Ok(false) => {
                self.drop_closure(env, closure);
                return None;
            }
            Err(EvalError::Unbound) if skipped => None,
            Err(error) => Some(format!("its `where` cannot be evaluated: {error}")),
        };
        // The compiler has checked the names of the other rules.
        let unchecked =
            (form.query.is_standing() || form.query.varies || closure.recipe().is_some()) && !skipped;
        let fault = fault.or_else(|| {
            let mut templates = rule.results.iter().map(|result| &result.template).filter(|_| unchecked);
            let error = templates.find_map(|template| template.fixed(&closure.binding).err())?;
            Some(format!("the name of a result cannot be formed: {error}"))
        });
        if let Some(cause) = fault {
            self.fail(env, closure, Fault::new(cause), Cause::Broken);
            return None;
        }
        let needs_claims =
            rule.claim == ride_closure::Claim::Names || (rule.results.is_empty() && self.merges(&closure));
        if !needs_claims || self.ends_recurrence(&closure) {
            return self.unless_too_wide(env, closure);
        }
        self.claim(env, closure, movable)
    }

    pub fn colours(&self) -> Colours {
        let Claims { green, red, .. } = self.claims;
        Colours { admitted: 1, green, red, pending: self.claims.pending() as u64 }
    }

    pub(super) fn merges(&self, closure: &Closure) -> bool {
        let plan = &self.wiring.plan;
        closure.recipe().map_or_else(
            || !plan.roles.is_empty() && merges(&self.wiring, &plan.rules[closure.rule]),
            |r| r.merges,
        )
    }

    pub(super) fn owner(&self, closure: &Closure) -> Owner {
        let (form, binding) = (closure.form(&self.wiring), &closure.binding);
        let identity =
            self.merges(closure).then(|| self.signatures_of(closure).identity(form.plan, form.id, binding));
        let shown = closure.recipe().map(|_| form.plan.show_closure(form.id, binding).into());
        Owner { rule: closure.rule, binding: binding.clone(), shown, identity: identity.unwrap_or(0) }
    }

    /// The first of them chooses among equal closures. Any publication may scatter an open family, so there the names
    /// spread over the homes, and a scatter asks them all.
    pub(super) fn homes_of_claim(&self, names: &Pattern) -> SmallVec<[NodeId; 1]> {
        let first = self.roster.home(self.claims.key(names));
        let asks_all =
            names.segments.last() == Some(&None) && *self.wiring.plan.role(names.family) == Role::Open;
        let others =
            self.roster.members().iter().take(if asks_all { usize::MAX } else { 0 }).map(|member| member.id);
        [first].into_iter().chain(others.filter(|&home| home != first)).collect()
    }

    fn claim(&mut self, env: &mut Env<'_>, closure: Closure, movable: bool) -> Option<Closure> {
        let (wiring, mut owner) = (self.wiring.clone(), self.owner(&closure));
        if env.has_bug(PlantedBug::NoMerging) {
            owner.identity = 0;
        }
        let (form, mut claims) = (closure.form(&wiring), SmallVec::<[_; 2]>::new());
        for names in
            form.rule.results.iter().filter_map(|result| result.template.pattern(&closure.binding).ok())
        {
            match (&closure.tie, closure.recipe(), form.plan.role(names.family)) {
                // The publisher's claim goes with its result.
                (.., Role::Result(_)) => {}
                (None, ..) => claims.push((names, None)),
                (_, Some(_), Role::Open) if form.rule.within.is_none() => {
                    claims.push((self.lexicon.pattern(form.plan, names), None))
                }
                (Some(tie), recipe, _) => {
                    let family =
                        recipe.map_or(names.family, |recipe| recipe.families[names.family.0 as usize]);
                    claims.push((Pattern { family, ..names }, Some(((tie.host, tie.scope), tie.rule))));
                }
            }
        }
        if form.rule.results.is_empty() && owner.identity != 0 {
            // No family is spelt like this.
            let segments = [Value::text(""), Value::Int((owner.identity >> 1) as i64)].map(Some);
            claims.push((Pattern { family: Family::OTHER, segments: segments.into_iter().collect() }, None));
        }
        let mut asked = SmallVec::<[_; 2]>::new();
        for (names, scope) in claims {
            let near = || self.roster.home_near(env.me, self.claims.key(&names));
            match (scope, env.has_bug(PlantedBug::GreenWithinCluster).then(near).flatten()) {
                (Some(((host, _), _)), _) | (None, Some(host)) => asked.push((host, names, scope)),
                (None, None) => {
                    asked.extend(self.homes_of_claim(&names).into_iter().map(|h| (h, names.clone(), None)))
                }
            }
        }
        if asked.is_empty() {
            return self.unless_too_wide(env, closure);
        }
        let row = closure.rule;
        let (number, early) = match env.has_bug(PlantedBug::StartBeforeGreen) {
            true => (0, Some(closure)),
            false => (self.claims.claimants.wait((closure, movable, owner.identity), asked.len()), None),
        };
        for (n, (home, names, scope)) in asked.into_iter().enumerate() {
            let claim =
                Box::new(Claim { claimant: (env.me, number), names, owner: owner.clone(), chooses: n == 0 });
            match scope {
                Some((scope, rule)) => self.tell(env, row, scope, Tiding::Claim(rule, claim)),
                None => env.route(self.id, home, JobMessage::Claim(claim)),
            }
        }
        early
    }

    /// Answers a claim, as the home of its names.
    pub(super) fn judge_claim(
        &mut self,
        env: &mut Env<'_>,
        Claim { claimant, names, owner, chooses }: Claim,
    ) {
        let colour = match self.claims.register.record(names.clone(), owner.clone()) {
            Colour::Red((_, rival)) if !chooses && rival.is_equal(&owner) => Colour::Green,
            colour => colour.map(|(names, rival)| (self.wiring.plan.show_pattern(&names), rival)),
        };
        if colour == Colour::Green {
            env.note(self.id, || Step::Claimed { names, rule: owner.rule, binding: owner.binding });
        }
        self.answer_claim(env, claimant, colour);
    }

    pub(super) fn answer_claim(
        &self,
        env: &mut Env<'_>,
        (site, number): (NodeId, u64),
        colour: Colour<(String, Owner)>,
    ) {
        env.route(self.id, site, JobMessage::Colour { number, colour: colour.map(Box::new) });
    }

    pub(super) fn take_colour(&mut self, env: &mut Env<'_>, number: u64, colour: Colour<Rival>) {
        let verdict = self.claims.claimants.answer(number, colour);
        self.claims.green += u64::from(matches!(verdict, Some((_, Colour::Green))));
        match verdict {
            None => {}
            Some(((closure, movable, _), Colour::Green)) => match self.unless_too_wide(env, closure) {
                Some(closure) if movable => self.place(env, Work::Closure(closure)),
                Some(closure) => self.enqueue(env, Work::Closure(closure)),
                None => {}
            },
            Some(((closure, _, identity), Colour::Red(rival)))
                if identity != 0 && rival.1.identity == identity =>
            {
                env.branch("equal closures merge");
                self.drop_closure(env, closure);
            }
            Some(((closure, ..), Colour::Red(rival))) => {
                let (form, (names, rival)) = (closure.form(&self.wiring), *rival);
                let cause = format!(
                    "two closures have the result {names}: {}, and {}",
                    rival.show(&self.wiring.plan),
                    form.plan.show_closure(form.id, &closure.binding),
                );
                self.claims.red += 1;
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
