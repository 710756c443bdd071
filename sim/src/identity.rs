//! How the evaluator and the checkers tell closures and names apart, whichever plan they come from.
//!
//! A published closure travels with a plan of its own, in which its rule and its families have other numbers. So a
//! rule is known by what it says, and an open name by its spelling.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use ride_closure::{Binding, Code, Family, Name, Pattern, Plan, Role, Rule, RuleId, Value};
use ride_site::{Lineage, Task, TypedName};
use rustc_hash::{FxBuildHasher, FxHasher};

/// In the order of insertion. With millions of closures, a tree's comparisons would take most of a run's time.
pub type Table<K, V> = indexmap::IndexMap<K, V, FxBuildHasher>;

#[derive(Clone)]
pub struct Statement {
    pub plan: Arc<Plan>,
    pub id: RuleId,
    signature: u64,
}

/// All that the evaluator knows of a closure's identity. Closures of different rounds or publications may share it.
pub type Likeness = (Statement, Binding);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Closure {
    pub statement: Statement,
    pub binding: Binding,
    /// What the sites tell closures of one likeness apart by.
    pub lineage: u64,
}

impl Statement {
    /// A rule of the job's plan, or of the plan that a published closure travels with.
    pub fn new(plan: &Arc<Plan>, id: RuleId) -> Self {
        let mut statement = Self::published(plan, id);
        if !statement.is_public() {
            statement.signature = statement.signature.wrapping_add(id as u64);
        }
        statement
    }

    /// A rule of a whole publication, or of a program that was added to a job.
    pub fn published(plan: &Arc<Plan>, id: RuleId) -> Self {
        let (rule, mut hasher) = (&plan.rules[id], FxHasher::default());
        (&rule.title, &rule.variables, std::mem::discriminant(&rule.code)).hash(&mut hasher);
        rule.codes().for_each(|code| crate::code::text(code).hash(&mut hasher));
        if let Code::Calc(expr) = &rule.code {
            expr.hash(&mut hasher);
        }
        rule.inputs().for_each(|input| plan.families.get(input.family.0 as usize).hash(&mut hasher));
        Self { plan: plan.clone(), id, signature: hasher.finish() }
    }

    pub fn rule(&self) -> &Rule {
        &self.plan.rules[self.id]
    }

    /// Whether its closures touch only open names, and so are one with their equals.
    pub fn is_public(&self) -> bool {
        let rule = self.rule();
        let mut names = rule.inputs().chain(rule.results.iter().map(|result| &result.template));
        rule.within.is_none() && names.all(|name| is_open(&self.plan, name.family))
    }

    pub fn with(&self, binding: &Binding, lineage: u64) -> Closure {
        Closure { statement: self.clone(), binding: binding.clone(), lineage }
    }
}

impl Ord for Statement {
    fn cmp(&self, other: &Self) -> Ordering {
        self.signature.cmp(&other.signature)
    }
}

impl PartialOrd for Statement {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Statement {
    fn eq(&self, other: &Self) -> bool {
        self.signature == other.signature
    }
}

impl Eq for Statement {}

impl Hash for Statement {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.signature.hash(hasher);
    }
}

impl Closure {
    /// The closure that a site's note tells of, in a job with this plan.
    pub fn noted(plan: &Arc<Plan>, rule: RuleId, lineage: Option<&Lineage>, binding: &Binding) -> Self {
        let plan = lineage.and_then(|lineage| lineage.plan.as_ref()).unwrap_or(plan);
        Statement::new(plan, rule).with(binding, lineage.map_or(0, |lineage| lineage.digest))
    }

    pub fn of(task: &Task) -> Self {
        Statement::new(&task.plan, task.rule).with(&task.binding, task.lineage)
    }

    pub fn rule(&self) -> &Rule {
        self.statement.rule()
    }

    pub fn likeness(&self) -> Likeness {
        (self.statement.clone(), self.binding.clone())
    }

    /// Stands for its likeness, together with the fingerprint of some inputs.
    pub fn digest_with(&self, inputs: u64) -> u64 {
        digest(&(&self.statement, &self.binding, inputs))
    }

    /// Its results' names, but for those with a fault.
    pub fn results(&self) -> impl Iterator<Item = Pattern> {
        self.rule().results.iter().filter_map(|result| result.template.pattern(&self.binding).ok())
    }

    /// Its line and binding, as the sites' messages have them.
    pub fn place(&self) -> String {
        self.statement.plan.show_closure(self.statement.id, &self.binding)
    }
}

impl fmt::Display for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.rule().title, self.place())?;
        if self.lineage == 0 { Ok(()) } else { write!(f, " #{:04x}", self.lineage as u16) }
    }
}

/// Stands for a key in a set of millions, in a tenth of the memory.
pub fn digest(key: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

pub fn is_open(plan: &Plan, family: Family) -> bool {
    *plan.role(family) == Role::Open
}

/// The same names in the family [`Family::OTHER`], which every plan reads alike.
pub fn spell_pattern(plan: &Plan, names: &Pattern) -> Pattern {
    let family = plan.families.get(names.family.0 as usize).map(|family| Some(Value::text(family)));
    Pattern { family: Family::OTHER, segments: family.into_iter().chain(names.segments.clone()).collect() }
}

pub fn spell(plan: &Plan, name: &Name) -> Name {
    let family = plan.families.get(name.family.0 as usize).map(|family| Value::text(family));
    Name { family: Family::OTHER, segments: family.into_iter().chain(name.segments.clone()).collect() }
}

/// An open name is spelt. Any other stays in its plan's family.
pub fn canonical(plan: &Plan, name: &Name) -> Name {
    if is_open(plan, name.family) { spell(plan, name) } else { name.clone() }
}

pub fn canonical_pattern(plan: &Plan, names: &Pattern) -> Pattern {
    if is_open(plan, names.family) { spell_pattern(plan, names) } else { names.clone() }
}

pub fn spell_typed(name: &TypedName) -> Name {
    let segments = [Value::text(&name.family)].into_iter().chain(name.segments.clone());
    Name { family: Family::OTHER, segments: segments.collect() }
}

/// A spelt name, as a user gives it.
pub fn typed(name: &Name) -> TypedName {
    TypedName { family: name.segments[0].to_string(), segments: name.segments[1..].into() }
}
