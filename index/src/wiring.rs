//! Which closures read a name, and where each of them is decided.

use std::sync::Arc;

use ride_closure::{Binding, Name, PatternIndex, Plan, RuleId, Value};
use serde::{Deserialize, Serialize};

use crate::Query;

/// A plan's rules as searches.
#[derive(Debug)]
pub struct Wiring {
    pub plan: Arc<Plan>,
    pub queries: Vec<Query>,
    ports: PatternIndex<Port>,
}

/// One input of one rule. `input` counts through all alternatives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub rule: RuleId,
    pub input: usize,
}

/// Where an announcement has to go. Keys are hashes, which the caller maps to homes.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// To one join binding. A block that is its `sole_trigger` may be delivered at any home instead of the
    /// key's, and if the rule has no other input, at any site.
    Closure { binding: Binding, key: u64, sole_trigger: bool },
    /// To the table of shared blocks at the key's home.
    Table { key: u64 },
    /// To that table at every home.
    Tables,
}

impl Wiring {
    pub fn new(plan: Arc<Plan>) -> Self {
        let mut ports = PatternIndex::default();
        for (id, rule) in plan.rules.iter().enumerate() {
            for (input, template) in rule.inputs().enumerate() {
                if let Ok(pattern) = template.pattern(&rule.unbound()) {
                    ports.insert(&pattern, Port { rule: id, input });
                }
            }
        }
        Self { queries: plan.rules.iter().map(Query::new).collect(), plan, ports }
    }

    /// Visits every place that must hear of `name`.
    pub fn route(&self, name: &Name, mut visit: impl FnMut(Port, Route)) {
        self.ports.matching(name, |&port| {
            let (rule, query) = (&self.plan.rules[port.rule], &self.queries[port.rule]);
            let reader = &query.readers[port.input];
            let Some(partial) = reader.solver.partial(rule, &reader.template, |n| name.segments.get(n))
            else {
                return;
            };
            // A dropped binding still uses its shared blocks, and only its decider can note that.
            let dropped = |binding: &Binding| rule.keeps(binding) == Ok(false) && !query.tracks_uses();
            if dropped(&partial) {
                return;
            }
            if !reader.direct {
                let key = reader.partitioned.then(|| self.key(port.rule, &partial));
                return visit(port, key.map_or(Route::Tables, |key| Route::Table { key }));
            }
            reader.solver.complete(
                rule,
                &reader.template,
                name,
                partial,
                &query.join_binders,
                &mut |binding| {
                    if query.join_binders.is_empty() || !dropped(&binding) {
                        let key = self.key(port.rule, &binding);
                        visit(port, Route::Closure { binding, key, sole_trigger: query.sole_trigger });
                    }
                },
            );
        });
    }

    /// The key of a join binding.
    pub fn key(&self, rule: RuleId, binding: &[Option<Value>]) -> u64 {
        let values = self.queries[rule].key.iter().filter_map(|&v| binding[v].as_ref());
        values.fold(Value::Int(rule as i64).mix_into(0), |hash, value| value.mix_into(hash))
    }

    /// Whether the plan has such an input.
    pub fn has(&self, port: Port) -> bool {
        self.queries.get(port.rule).is_some_and(|query| port.input < query.readers.len())
    }

    pub fn is_only_input(&self, port: Port) -> bool {
        self.queries[port.rule].readers.len() == 1
    }

    /// Whether a closure needs the names of the blocks at this input, and not just the blocks.
    pub fn is_gather(&self, port: Port) -> bool {
        self.queries[port.rule].readers[port.input].many
    }
}
