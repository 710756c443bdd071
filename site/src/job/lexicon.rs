//! The job's families by their spelling, through which other plans name its blocks.

use ride_closure::{Code, Family, Name, Pattern, Plan, Role, Search, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) struct Lexicon {
    families: FxHashMap<String, Family>,
    /// For each family, how many before it have its spelling.
    renewals: Vec<usize>,
    /// Those whose kept blocks an `unlink` may free.
    pub revocable: FxHashSet<Family>,
    /// The queries of the `find` inputs.
    pub finds: Vec<(Family, Search)>,
}

impl Lexicon {
    pub fn new(plan: &Plan) -> Self {
        let families =
            plan.families.iter().enumerate().rev().map(|(n, text)| (text.clone(), Family(n as u32)));
        let families = families.filter(|(_, family)| matches!(plan.role(*family), Role::Closed | Role::Open));
        let keepers = plan.rules.iter().filter(|rule| rule.options.keep);
        let kept = FxHashSet::from_iter(keepers.flat_map(|rule| &rule.results).map(|r| r.template.family));
        let unlinkers = plan.rules.iter().filter(|rule| matches!(rule.code, Code::Unlink(_)));
        let unlinked = unlinkers.flat_map(|rule| rule.inputs()).map(|input| input.family);
        let find = |(&family, role): (&Family, &Role)| match role {
            Role::Find(query) => Some((family, Search::parse(query).ok()?)),
            _ => None,
        };
        let mut counts = FxHashMap::<_, usize>::default();
        let renewals = plan.families.iter().enumerate().map(|(n, text)| {
            let (count, is_seen) =
                (counts.entry(text).or_default(), *plan.role(Family(n as u32)) != Role::Hidden);
            std::mem::replace(count, *count + usize::from(is_seen))
        });
        Self {
            renewals: renewals.collect(),
            families: families.collect(),
            revocable: unlinked.filter(|family| kept.contains(family)).collect(),
            finds: plan.roles.iter().filter_map(find).collect(),
        }
    }

    /// Whether the job's program mentions the family without opening it.
    pub fn is_closed(&self, plan: &Plan, family: &str) -> bool {
        self.families.get(family).is_some_and(|&family| *plan.role(family) != Role::Open)
    }

    /// Whether the family holds what is made again after an `unlink`, which no closure outside sees.
    pub fn is_renewed(&self, plan: &Plan, family: Family) -> bool {
        plan.families.get(family.0 as usize).is_some_and(|text| self.families.get(text) != Some(&family))
    }

    pub fn renewals(&self, family: Family) -> usize {
        self.renewals.get(family.0 as usize).copied().unwrap_or(0)
    }

    /// The job's name for one of another plan.
    pub fn name(&self, other: &Plan, mut name: Name) -> Name {
        let (family, spelling) = self.family(other, name.family);
        name.segments.insert_many(0, spelling);
        Name { family, ..name }
    }

    pub fn pattern(&self, other: &Plan, mut names: Pattern) -> Pattern {
        let (family, spelling) = self.family(other, names.family);
        names.segments.insert_many(0, spelling.map(Some));
        Pattern { family, ..names }
    }

    fn family(&self, other: &Plan, family: Family) -> (Family, Option<Value>) {
        let text = &other.families[family.0 as usize];
        self.families
            .get(text)
            .map_or_else(|| (Family::OTHER, Some(Value::text(text))), |&family| (family, None))
    }
}

/// A name of a plan as its family's spelling and its own segments.
pub(crate) fn spell<'a>(plan: &'a Plan, name: &'a Name) -> (&'a str, &'a [Value]) {
    match (plan.families.get(name.family.0 as usize), &name.segments[..]) {
        (Some(family), segments) => (family, segments),
        (None, [Value::Text(family), segments @ ..]) => (family, segments),
        (None, segments) => ("", segments),
    }
}

/// Picks the home of a name, or of those under a prefix.
pub(super) fn key<'a>(family: Family, segments: impl IntoIterator<Item = &'a Value>) -> u64 {
    segments.into_iter().fold(Value::Int(family.0.into()).mix_into(0), |hash, value| value.mix_into(hash))
}
