//! Questions about sensors, and how the answers of all nodes become one.
//!
//! A member answers for its present start, and adds that to the total itself. Samples of starts that are over may be
//! at several nodes, so they travel to the root, which takes each once.

use std::collections::BTreeMap;

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::total::{Steps, Total};
use super::{Millis, Sample, Series, names};

/// More points than these count as these.
pub const POINTS_MAX: usize = 2048;
/// With many nodes each gets fewer points, so that an answer has about so many samples at most.
const SAMPLES_MAX: usize = 65_536;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// `None` is all, with those that are gone.
    pub nodes: Option<Vec<NodeId>>,
    /// The beginnings of the wanted names. None is all.
    pub sensors: Vec<String>,
    pub span: Span,
    /// Whether to give each node's samples, and not only the total.
    pub each: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Span {
    /// Each node's last sample. The total is of the members.
    Latest,
    /// The samples that touch this time, joined until there are about so many. The total has so many equal steps.
    Between { from: Millis, to: Millis, points: usize },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    /// By the clock of the node that was asked.
    pub now: Millis,
    /// Shares and times are means over the nodes, and all else is summed. It has no parts. The peak of a sum is the sum
    /// of the nodes' peaks within the step.
    pub total: Series,
    /// By id. A member that has measured nothing yet has no samples.
    pub nodes: Vec<NodeReadings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReadings {
    pub id: NodeId,
    pub host: String,
    pub cluster: String,
    pub presence: Presence,
    pub series: Series,
    /// Whole sentences on its plug-ins and sensors that do not work.
    pub faults: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    Member,
    /// In good order.
    Left,
    Lost,
}

/// The answer of some nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    total: Total,
    members: Vec<NodeReadings>,
    /// The samples of starts that are over.
    past: BTreeMap<NodeId, NodeReadings>,
}

impl Query {
    /// Everything that every node has measured last.
    pub fn latest() -> Self {
        Self { nodes: None, sensors: Vec::new(), span: Span::Latest, each: true }
    }

    /// With no more points than a network of so many members can afford.
    pub fn bounded(mut self, members: usize) -> Self {
        let answering = self.nodes.as_ref().map_or(members, Vec::len).max(1);
        if let Span::Between { points, .. } = &mut self.span {
            *points = (*points).min(if self.each { SAMPLES_MAX / answering } else { POINTS_MAX });
        }
        self.nodes.iter_mut().for_each(|nodes| nodes.sort());
        self
    }

    /// For a query that is [`Self::bounded`].
    pub fn concerns(&self, node: NodeId) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.binary_search(&node).is_ok())
    }

    fn steps(&self) -> Option<Steps> {
        let Span::Between { from, to, points } = self.span else { return None };
        let span = to.saturating_sub(from).max(1);
        let millis = span.div_ceil(points.clamp(1, POINTS_MAX) as u64);
        Some(Steps { from, millis, count: span.div_ceil(millis) as usize })
    }

    fn select(&self, series: &Series, samples: &[Sample]) -> Series {
        let wanted = |name: &str| {
            self.sensors.is_empty()
                || [names::HOST_SHARE, names::CPUS_SHARE].contains(&name)
                || self.sensors.iter().any(|start| name.starts_with(start))
        };
        let Span::Between { from, to, .. } = self.span else {
            return series.excerpt(&samples[samples.len().saturating_sub(1)..], wanted);
        };
        let touches = |sample: &Sample| sample.overlap(from, to) > 0;
        let range = samples.iter().position(touches).zip(samples.iter().rposition(touches));
        series.excerpt(range.map_or(&[], |(first, last)| &samples[first..=last]), wanted)
    }

    fn coarsen(&self, series: &mut Series) {
        // Samples are joined whole, so they fill about two thirds of the span that they are given.
        self.steps().into_iter().for_each(|steps| series.coarsen(steps.millis.saturating_mul(3) / 2));
    }
}

impl Survey {
    /// Adds a history, whose samples are not in `node`. `boot` is the node's if it is a member, and `is_own` says that
    /// it is the one that answers.
    pub fn add(
        &mut self,
        query: &Query,
        node: NodeReadings,
        history: &Series,
        boot: Option<u64>,
        is_own: bool,
    ) {
        let is_over = |sample: &Sample| boot.is_none_or(|boot| sample.boot < boot);
        let (past, present) = history.samples.split_at(history.samples.partition_point(is_over));
        if boot.is_none() || query.span != Span::Latest {
            let mut series = query.select(history, past);
            query.coarsen(&mut series);
            if !series.samples.is_empty() {
                self.add_past(NodeReadings { series, faults: Vec::new(), ..node.clone() });
            }
        }
        if is_own {
            let mut series = query.select(history, present);
            match query.steps() {
                Some(steps) => self.total.add(&series, steps, false),
                None => self.total.add_latest(&series),
            }
            query.coarsen(&mut series);
            self.members.extend(query.each.then_some(NodeReadings { series, ..node }));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.total.merge(other.total);
        self.members.extend(other.members);
        other.past.into_values().for_each(|node| self.add_past(node));
    }

    pub fn conclude(self, query: &Query, now: Millis) -> Readings {
        let Self { mut total, members, past: mut nodes } = self;
        if let Some(steps) = query.steps() {
            nodes.values().for_each(|node| total.add(&node.series, steps, true));
        }
        for mut member in members {
            if let Some(past) = nodes.get(&member.id) {
                member.series.merge(&past.series);
            }
            nodes.insert(member.id, member);
        }
        let last_second = Steps { from: now.saturating_sub(1000), millis: 1000, count: 1 };
        let total = total.into_series(query.steps().unwrap_or(last_second));
        Readings { now, total, nodes: nodes.into_values().filter(|_| query.each).collect() }
    }

    /// Where two copies overlap, the one that goes further stays, and else the fuller and finer one.
    fn add_past(&mut self, node: NodeReadings) {
        let worth = |node: &NodeReadings| {
            let samples = &node.series.samples;
            let count = samples.iter().map(Sample::count).fold(0, u64::saturating_add);
            (node.series.mark(), count, samples.len())
        };
        let node = match self.past.remove(&node.id) {
            None => node,
            Some(known) => {
                let (mut worse, better) =
                    if worth(&known) < worth(&node) { (known, node) } else { (node, known) };
                worse.series.merge(&better.series);
                NodeReadings { series: worse.series, presence: worse.presence.min(better.presence), ..better }
            }
        };
        self.past.insert(node.id, node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten seconds of a node that shares its host with one other.
    fn history(boot: u64) -> Series {
        let values = [
            (names::NET_SENT, 100.0),
            (names::SLOTS_USED, 2.0),
            (names::CPU_BUSY, 0.5),
            (names::HOST_SHARE, 0.5),
        ];
        let mut series = Series::default();
        (1..=10).for_each(|n| series.push(boot, n, (n - 1) * 1000, n * 1000, values));
        series
    }

    fn answer(query: &Query, id: u64, boot: Option<u64>, is_own: bool) -> Survey {
        let presence = if boot.is_some() { Presence::Member } else { Presence::Lost };
        let (host, cluster, series, faults) = Default::default();
        let mut survey = Survey::default();
        let node = NodeReadings { id: NodeId(id), host, cluster, presence, series, faults };
        survey.add(query, node, &history(1), boot, is_own);
        survey
    }

    #[test]
    fn a_host_counts_once_and_so_does_a_lost_node_with_two_keepers() {
        let query = Query { span: Span::Between { from: 0, to: 10_000, points: 5 }, ..Query::latest() };
        let mut survey = answer(&query, 1, Some(1), true);
        for (id, boot) in [(1, Some(1)), (2, None), (2, None)] {
            survey.merge(answer(&query, id, boot, false));
        }
        let Readings { total, nodes, .. } = survey.conclude(&query, 10_000);
        let means =
            [names::NET_SENT, names::SLOTS_USED, names::CPU_BUSY].map(|name| total.latest(name).unwrap());
        assert_eq!((total.samples.len(), means), (5, [100.0, 4.0, 0.5]));
        let sent = |node: &NodeReadings| {
            (node.presence, node.series.over(names::NET_SENT, 0, 10_000).unwrap().sum())
        };
        assert_eq!(
            Vec::from_iter(nodes.iter().map(sent)),
            [(Presence::Member, 1000.0), (Presence::Lost, 1000.0)]
        );
    }

    #[test]
    fn the_latest_total_leaves_out_a_lost_node_whose_last_sample_is_given() {
        let query = Query::latest();
        let mut survey = answer(&query, 1, Some(1), true);
        survey.merge(answer(&query, 2, None, false));
        let Readings { total, nodes, .. } = survey.conclude(&query, 20_000);
        assert_eq!(total.latest(names::SLOTS_USED), Some(2.0));
        assert_eq!((nodes[1].series.samples.len(), nodes[1].series.mark()), (1, (1, 10)));
    }
}
