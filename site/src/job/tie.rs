//! What a closure of a loop, a publication or a tree carries, so that any site can run it and tell its host.

use std::sync::{Arc, OnceLock};

use ride_closure::{Code, Family, Plan, Role, Rule, RuleId, Template, Value};
use ride_index::{Query, Wiring};
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::lease::stir;
use crate::Block;
use crate::memory::Given;
use crate::receipt::Signatures;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum ScopeId {
    /// A loop at the job's own level.
    Loop(RuleId),
    Publication(u64),
    /// The calls of a closure `with fanin`.
    Tree(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tie {
    pub scope: ScopeId,
    pub host: NodeId,
    /// In the scope's plan. In a tree it is the number of the call.
    pub rule: RuleId,
    /// A random part of the wrapping sum that is zero when the scope has no work left. Work that is split splits it.
    pub stake: u64,
    /// Tells its receipts from those of the same rule and binding elsewhere.
    pub lineage: u64,
    /// How many publications wait for each other's results above it.
    pub depth: u32,
    /// Unless the rule is in the job's plan.
    pub recipe: Option<Arc<Recipe>>,
    /// Unless it is that of the job's plan.
    pub setting: Option<Arc<Setting>>,
    /// For the last call of a tree, which stands for the whole closure: what that was given.
    #[serde(default)]
    pub whole: Option<Arc<[Given]>>,
}

/// One published rule.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub plan: Arc<Plan>,
    /// What each of its families is in the publication.
    pub families: Vec<Family>,
    /// Whether its closures are one with their equals.
    pub merges: bool,
    /// Whether its results may come back to it.
    pub recurs: bool,
    #[serde(skip)]
    query: OnceLock<Query>,
    #[serde(skip)]
    pub signatures: OnceLock<Signatures>,
}

/// The params and code files of a program that was added to an open job, which all that it publishes shares.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Setting {
    /// That of its deposit.
    pub number: u64,
    /// It has no rules.
    pub plan: Plan,
    pub code_files: Arc<[Block]>,
}

/// A closure's rule, in whichever plan has it.
#[derive(Clone, Copy)]
pub(super) struct Form<'a> {
    pub plan: &'a Arc<Plan>,
    pub id: RuleId,
    pub rule: &'a Rule,
    pub query: &'a Query,
}

impl ScopeId {
    /// Picks its host after a checkpoint, and a loop's first.
    pub fn key(self) -> u64 {
        match self {
            Self::Loop(rule) => Value::Int(rule as i64).mix_into(1),
            Self::Publication(number) | Self::Tree(number) => stir(number),
        }
    }
}

impl Tie {
    /// The tie of a part of this one's work.
    pub fn split(&mut self) -> Box<Self> {
        let stake = stir(self.stake);
        self.stake = self.stake.wrapping_sub(stake);
        Box::new(Self { stake, ..self.clone() })
    }
}

impl Recipe {
    pub fn cut(wiring: &Wiring, id: RuleId) -> Self {
        let (whole, (plan, families)) = (&wiring.plan, wiring.plan.extract(id));
        let rule = &whole.rules[id];
        let is_open = |name: &Template| *whole.role(name.family) == Role::Open;
        // Through the commons it may be in a cycle with rules that its own plan does not show.
        let passes_on = rule.inputs().any(is_open) && rule.results.iter().any(|r| is_open(&r.template));
        Self {
            merges: merges(wiring, rule),
            recurs: rule.recursive || passes_on,
            plan: Arc::new(plan),
            families,
            query: OnceLock::new(),
            signatures: OnceLock::new(),
        }
    }

    pub fn fits(&self, code_files: &[Block]) -> bool {
        self.families.len() == self.plan.families.len()
            && self.plan.code_files.len() == code_files.len()
            && self.plan.validate_extract().is_ok()
    }
}

impl<'a> Form<'a> {
    /// `row` is the rule in the job's plan, unless the tie has a recipe.
    pub fn new(wiring: &'a Wiring, row: RuleId, tie: Option<&'a Tie>) -> Self {
        match tie.and_then(|tie| tie.recipe.as_ref()) {
            None => Self {
                plan: &wiring.plan,
                id: row,
                rule: &wiring.plan.rules[row],
                query: &wiring.queries[row],
            },
            Some(recipe) => {
                let rule = &recipe.plan.rules[0];
                Self { plan: &recipe.plan, id: 0, rule, query: recipe.query.get_or_init(|| Query::new(rule)) }
            }
        }
    }
}

/// Whether a rule touches only open names, so that its closures are one with their equals. A name that a loop makes has
/// several values, and an equal closure elsewhere might mean another.
pub(super) fn merges(wiring: &Wiring, rule: &Rule) -> bool {
    let mut names = rule.results.iter().map(|result| &result.template).chain(rule.inputs());
    rule.within.is_none()
        && !matches!(rule.code, Code::Load(_) | Code::Loop { .. })
        && names.all(|name| *wiring.plan.role(name.family) == Role::Open && !wiring.is_looped(name.family))
}
