//! Which closures read a name, and where each of them is decided.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ride_closure::{Binding, Family, Name, Pattern, PatternIndex, Plan, RuleId, Value};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::solve::Span;
use crate::tiling::Tiling;
use crate::versions::{Makers, Results, loop_around};
use crate::{Level, Query, Source};

/// A gather of more names than this is wide.
const NARROW_MAX: u64 = 32;

/// A plan's rules as searches.
#[derive(Debug)]
pub struct Wiring {
    pub plan: Arc<Plan>,
    pub queries: Vec<Query>,
    /// Those of the plan's own level, and those inside loops.
    ports: PatternIndex<Port>,
    looped_ports: PatternIndex<Port>,
    /// The rules of each level.
    levels: BTreeMap<Option<RuleId>, Vec<RuleId>>,
    results: OnceLock<Results>,
    /// How many tiles each stencil is cut into, and the rules that are one.
    tiles: Option<u64>,
    tilings: BTreeMap<RuleId, Tiling>,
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
    /// To the loop that is the port's rule, which reads or carries the name.
    Loop,
}

impl Wiring {
    pub fn new(plan: Arc<Plan>) -> Self {
        let (mut ports, mut looped_ports) = (PatternIndex::default(), PatternIndex::default());
        let mut levels = BTreeMap::<_, Vec<_>>::from([(None, Vec::new())]);
        for (id, rule) in plan.rules.iter().enumerate() {
            levels.entry(rule.within).or_default().push(id);
            for (input, template) in rule.inputs().enumerate() {
                if let Ok(pattern) = template.pattern(&rule.unbound()) {
                    let ports = if rule.within.is_some() { &mut looped_ports } else { &mut ports };
                    ports.insert(&pattern, Port { rule: id, input });
                }
            }
        }
        let queries = plan.rules.iter().map(Query::new).collect();
        Self {
            queries,
            plan,
            ports,
            looped_ports,
            levels,
            results: OnceLock::new(),
            tiles: None,
            tilings: BTreeMap::new(),
        }
    }

    /// Makes the key of a stencil's cell the number of its tile, if it has at least as many cells as there are tiles.
    pub fn with_tiles(self, tiles: Option<u64>) -> Self {
        let tiling = |(id, rule)| Some((id, Tiling::of(rule, &self.queries[id], tiles?)?));
        let tilings = self.plan.rules.iter().enumerate().filter_map(tiling).collect();
        Self { tiles, tilings, ..self }
    }

    pub fn tiles(&self) -> Option<u64> {
        self.tiles
    }

    /// In the order of the text.
    pub fn rules_of(&self, within: Option<RuleId>) -> &[RuleId] {
        self.levels.get(&within).map_or(&[], Vec::as_slice)
    }

    pub fn has_loops(&self) -> bool {
        self.levels.len() > 1
    }

    /// Visits every place `among` a level's rules that must hear of a name's value from `source`, or from any.
    pub fn route(
        &self,
        level: Level,
        name: &Name,
        source: Option<Source>,
        among: Range<RuleId>,
        mut visit: impl FnMut(Port, Route),
    ) {
        if !self.has_loops() {
            return self.ports.matching(name, |&port| self.route_to(port, 0, name, &mut visit));
        }
        let makers = self.makers_of(name, level);
        let wants = |rule: RuleId| {
            let versions = makers.as_ref().zip(source);
            among.contains(&rule)
                && versions.is_none_or(|(makers, own)| makers.source(level.within, rule) == own)
        };
        let mut loops: SmallVec<[RuleId; 2]> = makers.iter().flat_map(|m| m.carriers(level.within)).collect();
        let mut reach = |&port: &Port| {
            let rule = &self.plan.rules[port.rule];
            if rule.within == level.within {
                if wants(port.rule) {
                    self.route_to(port, level.round, name, &mut visit);
                }
                return;
            }
            // A loop that makes the name without carrying it reads its own.
            let around = loop_around(&self.plan, level.within, port.rule)
                .filter(|&id| !loops.contains(&id) && !makers.as_ref().is_some_and(|m| m.made_at(Some(id))));
            let reader = &self.queries[port.rule].readers[port.input];
            let reads = |_: &RuleId| {
                reader.solver.partial(rule, &reader.template, |n| name.segments.get(n)).is_some()
            };
            loops.extend(around.filter(reads));
        };
        if level.within.is_none() {
            self.ports.matching(name, &mut reach);
        }
        self.looped_ports.matching(name, &mut reach);
        loops.sort_unstable();
        loops.dedup();
        loops
            .into_iter()
            .filter(|&id| wants(id))
            .for_each(|rule| visit(Port { rule, input: 0 }, Route::Loop));
    }

    /// Whether a statement inside a loop makes the family.
    pub fn is_looped(&self, family: Family) -> bool {
        self.has_loops() && self.results().looped.contains(&family)
    }

    pub fn carries(&self, id: RuleId, name: &Name) -> bool {
        self.makers_of(name, Level::default()).is_some_and(|makers| makers.carried_by(id))
    }

    /// Where a name has its last value from, at the plan's own level.
    pub fn last_source(&self, name: &Name) -> Source {
        self.makers_of(name, Level::default()).map_or(Source::Made, |makers| makers.source(None, usize::MAX))
    }

    pub fn is_last(&self, name: &Name, source: Source) -> bool {
        !self.has_loops() || self.last_source(name) == source
    }

    /// Whether a rule of the plan's own level reads the name's last value.
    pub fn is_last_at(&self, name: &Name, reader: RuleId) -> bool {
        self.makers_of(name, Level::default())
            .is_none_or(|makers| makers.carriers(None).all(|id| id < reader))
    }

    /// Whether a loop may read the name in every round, and not only in those that spell it.
    pub fn is_read_throughout(&self, id: RuleId, name: &Name) -> bool {
        let mut is_read = self.makers_of(name, Level::default()).is_some_and(|m| m.carried_by(id));
        self.looped_ports.matching(name, |port| {
            is_read |= match self.plan.rules[port.rule].within == Some(id) {
                true => !self.queries[port.rule].varies,
                false => loop_around(&self.plan, Some(id), port.rule).is_some(),
            }
        });
        is_read
    }

    /// Visits the rules that could make one of these names, with what that tells of the binding.
    pub fn makers(&self, names: &Pattern, visit: impl FnMut(RuleId, Binding)) {
        self.results().each(&self.plan, names, visit);
    }

    fn results(&self) -> &Results {
        self.results.get_or_init(|| Results::new(&self.plan))
    }

    fn makers_of(&self, name: &Name, level: Level) -> Option<Makers<'_>> {
        self.has_loops().then(|| self.results().makers(&self.plan, name, level))?
    }

    fn route_to(&self, port: Port, round: i64, name: &Name, visit: &mut impl FnMut(Port, Route)) {
        let (rule, query) = (&self.plan.rules[port.rule], &self.queries[port.rule]);
        let (reader, start) = (&query.readers[port.input], rule.in_round(round));
        let Some(partial) =
            reader.solver.partial_from(start, rule, &reader.template, |n| name.segments.get(n))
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
        reader.solver.complete(rule, &reader.template, name, partial, &query.join_binders, &mut |binding| {
            if query.join_binders.is_empty() || !dropped(&binding) {
                let key = self.key(port.rule, &binding);
                visit(port, Route::Closure { binding, key, sole_trigger: query.sole_trigger });
            }
        });
    }

    /// The key of a join binding. Bindings that differ by one in a number, or in their rule, are apt to be ready at the
    /// same time, as in a stencil. Their keys mostly differ by a prime, so that they have different homes.
    pub fn key(&self, rule: RuleId, binding: &[Option<Value>]) -> u64 {
        const STRIDES: [u64; 4] = [1_000_003, 3_141_601, 5_772_167, 9_159_659];
        const NEIGHBOURS: i64 = 8;
        if let Some(tile) = self.tilings.get(&rule).and_then(|tiling| tiling.tile(binding)) {
            return tile;
        }
        let rule_number = Value::Int(rule as i64);
        let values = self.queries[rule].key.iter().filter_map(|&v| binding[v].as_ref());
        let (mut hash, mut offset) = (0, 0);
        for (value, stride) in [&rule_number].into_iter().chain(values).zip(STRIDES.iter().cycle()) {
            hash = match *value {
                Value::Int(number) => {
                    offset += number.rem_euclid(NEIGHBOURS) as u64 * stride;
                    Value::Int(number.div_euclid(NEIGHBOURS)).mix_into(hash)
                }
                _ => value.mix_into(hash),
            };
        }
        hash / 2 + offset
    }

    /// Whether the plan has such an input.
    pub fn has(&self, port: Port) -> bool {
        self.queries.get(port.rule).is_some_and(|query| port.input < query.readers.len())
    }

    pub fn is_only_input(&self, port: Port) -> bool {
        self.queries[port.rule].readers.len() == 1
    }

    /// Whether the input is a gather that may have many entries under this binding.
    pub fn is_wide(&self, port: Port, binding: &Binding) -> bool {
        let reader = &self.queries[port.rule].readers[port.input];
        reader.star
            || (reader.many && Span::new(&reader.template, binding).is_ok_and(|span| span.len() > NARROW_MAX))
    }

    pub fn is_star(&self, port: Port) -> bool {
        self.queries[port.rule].readers[port.input].star
    }

    /// Whether a closure needs the names of the blocks at this input, and not just the blocks.
    pub fn is_gather(&self, port: Port) -> bool {
        self.queries[port.rule].readers[port.input].many
    }
}
