//! One node's account of one job. It is written in numbered pages, and a page is itself a chronicle.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem;

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::{Micros, Span};

/// Merged spans cut a chronicle into at most so many steps, of at least a millisecond.
const STEPS_MAX: u64 = 256;
const STEP_BITS_MIN: u32 = 10;

/// A node's part in a job: the node, its boot, and the generation in which it began.
pub type Stay = (NodeId, u64, u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chronicle {
    pub stay: Stay,
    pub node: NodeFacts,
    /// The numbers of its first page and of its last, from 0.
    pub pages: (u64, u64),
    /// When the job came to the node, and when the last page was written.
    pub from: Micros,
    pub until: Micros,
    /// How far the node's own clock was ahead of the job's.
    pub skew: i64,
    /// Whether the node had done its part by then.
    pub is_closed: bool,
    /// About how many merged spans it may have.
    pub merged_max: u32,
    /// Those of its spans.
    pub rules: BTreeMap<u32, RuleFacts>,
    pub spans: Vec<Span>,
    /// The slots that other jobs held meanwhile.
    pub others: Vec<Span>,
    /// The tries that had not ended by the last page.
    pub running: Vec<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeFacts {
    pub host: String,
    pub slots: u32,
    /// It is 0 if the node does not know them.
    pub cpus: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleFacts {
    /// It is 0 for published closures.
    pub line: u32,
    pub title: String,
    /// Some of the rules that make its inputs.
    pub feeders: Vec<u32>,
    pub gathers: bool,
    /// Whether its closures have `cores`, and so can use no others.
    pub is_pinned: bool,
    /// What they need beyond a slot, as `with` spells it: `memory`, `gpus` or `cores`.
    pub reserves: Vec<String>,
    /// Whether they are loads or saves.
    pub is_at_home: bool,
}

impl Chronicle {
    /// Joins pages, from any nodes and with any repeats. A stay has one chronicle for each run of its pages without a
    /// gap, and they come in order.
    pub fn assemble(mut pages: Vec<Self>) -> Vec<Self> {
        pages.sort_by_key(|page| (page.stay, page.pages.0, Reverse(page.pages.1)));
        let mut whole: Vec<Self> = Vec::new();
        for page in pages {
            match whole.last_mut().filter(|last| last.stay == page.stay) {
                Some(last) if page.pages.0 <= last.pages.1 => {}
                Some(last) if page.pages.0 - 1 == last.pages.1 => last.append(page),
                _ => whole.push(page),
            }
        }
        for chronicle in &mut whole {
            let (length, most) =
                (chronicle.until.saturating_sub(chronicle.from), chronicle.merged_max as usize);
            thin(&mut chronicle.spans, length, most);
            thin(&mut chronicle.others, length, most);
        }
        whole
    }

    /// Takes later pages of the same stay.
    pub fn append(&mut self, mut later: Self) {
        (self.pages.1, self.until, self.skew) = (later.pages.1, later.until, later.skew);
        (self.is_closed, self.running) = (later.is_closed, later.running);
        self.rules.extend(later.rules);
        self.spans.append(&mut later.spans);
        self.others.append(&mut later.others);
    }
}

/// Tries are merged if their ends agree in all but so many bits. Steps that are powers of two lie within each other.
pub(super) fn step_bits(length: Micros) -> u32 {
    (length / STEPS_MAX).next_power_of_two().ilog2().max(STEP_BITS_MIN)
}

/// Joins merged spans until there are at most `most`, or one for each rule and slot.
fn thin(spans: &mut Vec<Span>, length: Micros, most: usize) {
    let mut merged = Vec::from_iter(spans.extract_if(.., |span| span.single.is_none()));
    for bits in step_bits(length)..Micros::BITS {
        let mut steps = BTreeMap::new();
        for span in mem::take(&mut merged) {
            match steps.entry((span.end >> bits, span.slot, span.rule)) {
                Entry::Vacant(free) => _ = free.insert(span),
                Entry::Occupied(mut step) => step.get_mut().absorb(&span),
            }
        }
        merged.extend(steps.into_values());
        if merged.len() <= most || length >> bits == 0 {
            break;
        }
    }
    spans.append(&mut merged);
}
