//! A job's tries one by one, for the timeline and for lists.

use std::cmp::Reverse;

use ride_monitor::usage::{Span, Sums};
use serde::{Deserialize, Serialize};

use crate::records::{Piece, Records, State, seconds};

const LIMIT_MAX: usize = 1000;

/// One try, or with a `count` several of one rule that are merged. Its times are in seconds.
#[derive(Clone, Debug, Serialize)]
pub struct Closure {
    /// Its first result, as `why` and `logs` take it.
    pub name: Option<String>,
    pub title: String,
    /// Such as `main.ride:4 with i = 2`.
    pub place: Option<String>,
    pub count: u64,
    pub rule: u32,
    pub node: String,
    /// The first of its `cores` slots, or `None` if it needed none.
    pub slot: Option<u32>,
    pub cores: u32,
    pub state: State,
    /// Counts from 1.
    #[serde(rename = "try")]
    pub try_number: Option<u32>,
    /// When it got its slot, and how long it had that.
    pub start: f64,
    pub seconds: f64,
    pub wait: f64,
    pub transfer: f64,
    pub run: f64,
    pub cpu: f64,
    /// `None` if it was too short to tell.
    pub peak_memory: Option<u64>,
    pub read: u64,
    pub written: u64,
    pub fetched: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_critical: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub rule: Option<u32>,
    pub node: Option<String>,
    pub state: Option<State>,
    pub order: Order,
    pub offset: usize,
    /// More than 1,000 counts as that.
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Start,
    Latest,
    Longest,
}

#[derive(Clone, Debug, Serialize)]
pub struct Listing {
    /// How many of the selected tries can be listed, and how many more are only in sums.
    pub total: usize,
    pub merged: u64,
    pub closures: Vec<Closure>,
}

impl Default for Selection {
    fn default() -> Self {
        Self { rule: None, node: None, state: None, order: Order::Start, offset: 0, limit: 100 }
    }
}

impl Records {
    pub fn list(&self, Selection { rule, node, state, order, offset, limit }: &Selection) -> Listing {
        let nodes = self.nodes.iter().filter(|it| node.as_ref().is_none_or(|id| *id == it.id.to_string()));
        let pieces = nodes
            .flat_map(|node| self.pieces_at(node))
            .filter(|piece| rule.is_none_or(|rule| rule == piece.span.rule));
        let (mut singles, merged): (Vec<_>, Vec<_>) = pieces.partition(|piece| piece.span.single.is_some());
        singles.retain(|piece| state.is_none_or(|state| state == piece.state));
        match order {
            Order::Start => singles.sort_by_key(|piece| piece.span.start),
            Order::Latest => singles.sort_by_key(|piece| Reverse(piece.span.start)),
            Order::Longest => singles.sort_by_key(|piece| Reverse(piece.span.length())),
        }
        let count = |sums: &Sums| match state {
            None => sums.tries(),
            Some(State::Done) => sums.done,
            Some(State::Failed) => sums.failed,
            Some(State::Stopped) => sums.stopped,
            Some(State::Running | State::Lost) => 0,
        };
        Listing {
            total: singles.len(),
            merged: merged.iter().map(|piece| count(&piece.span.sums)).fold(0, u64::saturating_add),
            closures: singles
                .iter()
                .skip(*offset)
                .take(LIMIT_MAX.min(*limit))
                .map(|piece| self.closure(piece))
                .collect(),
        }
    }

    pub(crate) fn closure(&self, Piece { node, state, span }: &Piece) -> Closure {
        let Span { rule, slot, cores, start, sums, single, .. } = span;
        Closure {
            name: single.as_ref().and_then(|single| single.name.clone()),
            title: self.title_of(span),
            place: single.as_ref().map(|single| single.place.clone()),
            count: sums.tries().max(1),
            rule: *rule,
            node: self.nodes[*node].id.to_string(),
            slot: *slot,
            cores: *cores,
            state: *state,
            try_number: single.as_ref().map(|single| single.try_number),
            start: self.since_start(*start),
            seconds: seconds(span.length()),
            wait: seconds(sums.wait),
            transfer: seconds(sums.transfer),
            run: seconds(sums.run),
            cpu: seconds(sums.usage.cpu),
            peak_memory: Some(sums.usage.peak_memory).filter(|&bytes| bytes > 0),
            read: sums.usage.read,
            written: sums.usage.written,
            fetched: sums.fetched,
            is_critical: false,
        }
    }
}
