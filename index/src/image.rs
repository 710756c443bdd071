//! Images: what waits in shards, in a form that can be summed over sites and dealt out to other homes.

use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{Binding, Name, RuleId, Values};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::entry::{Entry, Slot};
use crate::{Hole, Matches, Port, Shard, Wiring};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image<B> {
    seals: Vec<(Port, Vec<Hole>)>,
    shared: Vec<(Port, Name, Option<B>)>,
    /// Their slots for shared inputs are empty, since the tables fill them.
    entries: Vec<(RuleId, Binding, Entry<B>)>,
    /// What only a census reads, which sums it over all homes.
    decided: Vec<(RuleId, RoaringTreemap)>,
    uses: Vec<(RuleId, (usize, Values), BTreeSet<Values>)>,
}

impl<B> Default for Image<B> {
    fn default() -> Self {
        Self {
            seals: Vec::new(),
            shared: Vec::new(),
            entries: Vec::new(),
            decided: Vec::new(),
            uses: Vec::new(),
        }
    }
}

impl<B: Clone> Image<B> {
    /// Whether every position in it exists in the plan.
    pub fn fits(&self, wiring: &Wiring) -> bool {
        let mut ports = self.seals.iter().map(|seal| seal.0).chain(self.shared.iter().map(|shared| shared.0));
        let mut rules =
            self.decided.iter().map(|decided| decided.0).chain(self.uses.iter().map(|uses| uses.0));
        let binds = |rule: RuleId, binding: &Binding| {
            wiring.plan.rules.get(rule).is_some_and(|rule| rule.variables.len() == binding.len())
        };
        ports.all(|port| wiring.has(port))
            && rules.all(|rule| rule < wiring.queries.len())
            && self.entries.iter().all(|(rule, binding, _)| binds(*rule, binding))
    }

    pub fn merge(&mut self, other: Self) {
        self.seals.extend(other.seals);
        self.shared.extend(other.shared);
        self.entries.extend(other.entries);
        self.decided.extend(other.decided);
        self.uses.extend(other.uses);
    }

    pub fn blocks_mut(&mut self, mut visit: impl FnMut(&mut B)) {
        self.shared.iter_mut().filter_map(|(_, _, block)| block.as_mut()).for_each(&mut visit);
        for slot in self.entries.iter_mut().flat_map(|(_, _, entry)| &mut entry.slots) {
            match slot {
                Slot::Gathering(gathering) => gathering.0.blocks_mut().iter_mut().for_each(&mut visit),
                Slot::There(input) => input.blocks_mut().for_each(&mut visit),
                _ => {}
            }
        }
    }

    /// Gives each of the `homes`, which are at least one, its part. `home` picks one for a key.
    pub fn deal<H: Copy + Ord>(
        self,
        wiring: &Wiring,
        homes: &[H],
        home: impl Fn(u64) -> H,
    ) -> BTreeMap<H, Self> {
        let part = |&home| (home, Self { seals: self.seals.clone(), ..Self::default() });
        let mut parts: BTreeMap<H, Self> = homes.iter().map(part).collect();
        for (port, name, block) in self.shared {
            let (rule, reader) =
                (&wiring.plan.rules[port.rule], &wiring.queries[port.rule].readers[port.input]);
            match reader.solver.partial(rule, &reader.template, |n| name.segments.get(n)) {
                Some(partial) if reader.partitioned => parts
                    .entry(home(wiring.key(port.rule, &partial)))
                    .or_default()
                    .shared
                    .push((port, name, block)),
                _ => {
                    parts.values_mut().for_each(|part| part.shared.push((port, name.clone(), block.clone())))
                }
            }
        }
        for (rule, binding, entry) in self.entries {
            parts.entry(home(wiring.key(rule, &binding))).or_default().entries.push((rule, binding, entry));
        }
        let any = parts.entry(home(0)).or_default();
        (any.decided, any.uses) = (self.decided, self.uses);
        parts
    }
}

impl<B: Clone> Shard<B> {
    /// About how many names and bindings its image would have.
    pub fn weight(&self) -> u64 {
        let gathered = |entry: &Entry<B>| {
            let count = |slot: &Slot<B>| if let Slot::Gathering(all) = slot { all.0.len() } else { 0 };
            1 + entry.slots.iter().map(count).sum::<usize>()
        };
        let of_rule = self.rules.values().map(|state| {
            let shared: usize = state.tables.values().map(|table| table.blocks.len()).sum();
            shared + state.uses.len() + state.entries.values().map(gathered).sum::<usize>()
        });
        of_rule.sum::<usize>() as u64
    }

    /// What every home has alike is wanted only from the `first`.
    pub fn image(&self, wiring: &Wiring, first: bool) -> Image<B> {
        let mut image = Image::default();
        for (&rule, state) in BTreeMap::from_iter(&self.rules) {
            let readers = &wiring.queries[rule].readers;
            let seals = state.seals.iter().filter(|_| first);
            image
                .seals
                .extend(seals.map(|(&input, holes)| (Port { rule, input }, holes.iter().cloned().collect())));
            for (&input, table) in
                state.tables.iter().filter(|(input, _)| first || readers[**input].partitioned)
            {
                let blocks = table.blocks.iter();
                image
                    .shared
                    .extend(blocks.map(|(name, block)| (Port { rule, input }, name.clone(), block.clone())));
            }
            for (binding, entry) in &state.entries {
                let slots = entry.slots.iter().zip(readers).map(|(slot, reader)| match slot {
                    Slot::Void => Slot::Void,
                    _ if reader.direct => slot.clone(),
                    _ => Slot::Missing,
                });
                image.entries.push((rule, binding.clone(), Entry { slots: slots.collect(), ..*entry }));
            }
            image.decided.push((rule, state.decided.clone()));
            let uses = BTreeMap::from_iter(&state.uses).into_iter();
            image.uses.extend(uses.map(|(group, uses)| (rule, group.clone(), uses.clone())));
        }
        image
    }

    /// Fills an empty shard with its part of an image. That decides nothing, since all was decided before.
    pub fn restore(&mut self, wiring: &Wiring, image: Image<B>) {
        let out = &mut Matches::default();
        image.seals.iter().for_each(|(port, holes)| self.seal(wiring, *port, holes, out));
        for (port, name, block) in image.shared {
            self.matcher(wiring, port.rule, out).restore_shared(port.input, name, block);
        }
        for (rule, binding, entry) in image.entries {
            self.matcher(wiring, rule, out).restore_entry(binding, entry);
        }
        for (rule, decided) in image.decided {
            self.matcher(wiring, rule, out).state.decided |= decided;
        }
        for (rule, group, uses) in image.uses {
            self.matcher(wiring, rule, out).state.uses.entry(group).or_default().extend(uses);
        }
    }
}
