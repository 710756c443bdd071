//! The chronicles of a job's nodes, side by side on the job's clock.

use std::collections::BTreeMap;
use std::ops::Range;

use ride_monitor::sensors::{Query, Readings, Series, Span as Period};
use ride_monitor::usage::{Chronicle, Micros, NodeFacts, RuleFacts, Span, Stay, Sums, micros};
use ride_overlay::NodeId;
use ride_site::JobStatus;
use serde::{Deserialize, Serialize};

use crate::grid::{Grid, STEPS};
use crate::show;

/// How many nodes a note names.
const NAMED_MAX: usize = 5;

pub struct Records {
    pub(crate) status: JobStatus,
    /// Readings of the job's clock.
    pub(crate) start: Micros,
    pub(crate) end: Micros,
    /// By id.
    pub(crate) nodes: Vec<Node>,
    pub(crate) rules: BTreeMap<u32, RuleFacts>,
    /// By node.
    pub(crate) pieces: Vec<Piece>,
    pub(crate) notes: Vec<String>,
}

pub(crate) struct Node {
    pub id: NodeId,
    pub facts: NodeFacts,
    /// When it was part of the job, each time with its slots.
    pub stays: Vec<(Range<Micros>, u32)>,
    pub is_lost: bool,
    /// How far its own clock, which its sensors go by, is ahead of the job's.
    pub skew: i64,
    pub pieces: Range<usize>,
    /// The slots that other jobs held.
    pub others: Vec<Span>,
    pub sensors: Series,
}

/// A span, and where it was.
pub(crate) struct Piece {
    /// A position in [`Records::nodes`].
    pub node: usize,
    pub state: State,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Done,
    Failed,
    /// Its job ended, or its node left.
    Stopped,
    /// It was running when its node was last heard of.
    Lost,
}

impl Records {
    /// `chronicles` are as [`Chronicle::assemble`] gives them, `live` are the stays that go on, and `notes` are whole
    /// sentences on what could not be read.
    pub fn new(status: JobStatus, chronicles: Vec<Chronicle>, live: &[Stay], notes: Vec<String>) -> Self {
        let (mut stays, mut gapped) = (Vec::<Chronicle>::new(), Vec::new());
        for chronicle in chronicles {
            gapped.extend((chronicle.pages.0 > 0).then_some(chronicle.stay.0));
            match stays.last_mut().filter(|last| last.stay == chronicle.stay) {
                Some(last) => last.append(chronicle),
                None => stays.push(chronicle),
            }
        }
        let start = stays.iter().map(|stay| stay.from).min().unwrap_or(0);
        let heard = stays.iter().map(|stay| stay.until).max().filter(|_| !status.state.has_ended());
        let (nodes, rules, pieces) = Default::default();
        let mut records = Self { status, start, end: start, nodes, rules, pieces, notes };
        stays.into_iter().for_each(|chronicle| records.add(chronicle, live));
        // Nodes may come back to a job long after its last closure, only to end it.
        let ends = records.pieces.iter().map(|piece| piece.span.end).chain(heard);
        records.end = ends.fold(start.saturating_add(micros(records.status.elapsed)), Ord::max);
        records.note_gaps(gapped);
        records
    }

    /// What to ask of the sensors, unless there are no records to go with the answer.
    pub fn sensor_query(&self) -> Option<Query> {
        let from = self.nodes.iter().map(|node| node.own_millis(self.start)).min()?;
        let to = self.nodes.iter().map(|node| node.own_millis(self.end)).max()? + 1;
        Some(Query {
            nodes: Some(self.nodes.iter().map(|node| node.id).collect()),
            sensors: Vec::new(),
            span: Period::Between { from, to, points: STEPS },
            each: true,
        })
    }

    pub fn take_readings(&mut self, readings: Readings) {
        for read in readings.nodes {
            if let Ok(position) = self.nodes.binary_search_by_key(&read.id, |node| node.id) {
                self.nodes[position].sensors = read.series;
            }
        }
    }

    /// A reading of the job's clock, as seconds since the job's start.
    pub(crate) fn since_start(&self, time: Micros) -> f64 {
        seconds(time.saturating_sub(self.start))
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.since_start(self.end)
    }

    /// Without the time in which no closure had a slot, as while the job waited for nodes or was suspended.
    pub(crate) fn active_seconds(&self) -> f64 {
        let (grid, mut is_active) = (Grid::of(self), [false; STEPS]);
        let spans = self.pieces.iter().map(|piece| &piece.span).filter(|span| span.slot.is_some());
        spans.flat_map(|span| grid.spread(span.start..span.end)).for_each(|(step, _)| is_active[step] = true);
        is_active.iter().filter(|&&is| is).count() as f64 * grid.step_seconds()
    }

    pub(crate) fn pieces_at(&self, node: &Node) -> &[Piece] {
        &self.pieces[node.pieces.clone()]
    }

    pub(crate) fn rule_title(&self, rule: u32) -> &str {
        self.rules.get(&rule).map_or("?", |rule| &rule.title)
    }

    /// `Part.i (line 3)`.
    pub(crate) fn show_rule(&self, rule: u32) -> String {
        match self.rules.get(&rule) {
            Some(RuleFacts { line: line @ 1.., title, .. }) => format!("{title} (line {line})"),
            _ => self.rule_title(rule).to_owned(),
        }
    }

    /// What a closure is called, or several that are merged.
    pub(crate) fn title_of(&self, span: &Span) -> String {
        let own =
            span.single.as_ref().and_then(|single| single.title.clone().or_else(|| single.name.clone()));
        own.unwrap_or_else(|| {
            format!("{} of {}", show::count(span.sums.tries(), "closure"), self.rule_title(span.rule))
        })
    }

    /// The sums of the pieces that have the same key.
    pub(crate) fn sums_by<K: Ord>(&self, key: impl Fn(&Piece) -> K) -> BTreeMap<K, Sums> {
        let mut sums = BTreeMap::<K, Sums>::new();
        self.pieces.iter().for_each(|piece| sums.entry(key(piece)).or_default().add(&piece.span.sums));
        sums
    }

    fn add(&mut self, chronicle: Chronicle, live: &[Stay]) {
        let Chronicle {
            stay, node: facts, from, until, skew, is_closed, rules, spans, others, running, ..
        } = chronicle;
        let is_live = live.contains(&stay);
        if self.nodes.last().is_none_or(|last| last.id != stay.0) {
            let (stays, others, sensors) = Default::default();
            let pieces = self.pieces.len()..self.pieces.len();
            self.nodes.push(Node {
                id: stay.0,
                facts: facts.clone(),
                stays,
                is_lost: false,
                skew,
                pieces,
                others,
                sensors,
            });
        }
        let position = self.nodes.len() - 1;
        let ended = spans.into_iter().map(|span| match span.sums {
            Sums { done: 0, failed: 0, .. } => (State::Stopped, span),
            Sums { done: 0, .. } => (State::Failed, span),
            _ => (State::Done, span),
        });
        let running =
            running.into_iter().map(|span| (if is_live { State::Running } else { State::Lost }, span));
        self.pieces.extend(ended.chain(running).map(|(state, span)| Piece { node: position, state, span }));
        self.rules.extend(rules);
        let node = &mut self.nodes[position];
        node.stays.push((from..if is_live { Micros::MAX } else { until }, facts.slots));
        node.facts.slots = node.facts.slots.max(facts.slots);
        node.is_lost |= !is_closed && !is_live;
        node.pieces.end = self.pieces.len();
        node.others.extend(others);
    }

    fn note_gaps(&mut self, mut gapped: Vec<NodeId>) {
        if self.nodes.is_empty() {
            let note = match self.status.state.has_ended() || !self.status.nodes.is_empty() {
                true => {
                    "No node has records of this job, so there are only its counts. It ran under an earlier release or with monitoring off, or its nodes are gone."
                }
                false => "This job has not begun.",
            };
            return self.notes.push(note.to_owned());
        }
        gapped.dedup();
        let is_known = |id: &NodeId| self.nodes.binary_search_by_key(id, |node| node.id).is_ok();
        let unknown =
            self.status.nodes.iter().filter(|(id, ran)| *ran > 0 && !is_known(id)).map(|(id, _)| *id);
        let lost = self.nodes.iter().filter(|node| node.is_lost).map(|node| node.id);
        let notes = [
            (lost.collect(), "The job lost", "The records end with the last batch before that."),
            (
                unknown.collect(),
                "There are no records of",
                "The closures that ran there are missing from all but the job's counts.",
            ),
            (gapped, "There is a gap in the records of", "Some of the closures that ran there are missing."),
        ];
        for (nodes, beginning, end) in notes.into_iter().filter(|(nodes, ..)| !nodes.is_empty()) {
            let named = Vec::from_iter(nodes.iter().take(NAMED_MAX).map(NodeId::to_string)).join(", ");
            let more = if nodes.len() > NAMED_MAX { ", …" } else { "" };
            self.notes
                .push(format!("{beginning} {} ({named}{more}). {end}", show::count(nodes.len(), "node")));
        }
    }
}

impl Node {
    /// From its first stay to its last, within the job's time.
    pub fn window(&self, records: &Records) -> Range<Micros> {
        let clip = |time: Option<Micros>| time.unwrap_or(0).clamp(records.start, records.end);
        clip(self.stays.iter().map(|stay| stay.0.start).min())
            ..clip(self.stays.iter().map(|stay| stay.0.end).max())
    }

    /// The mean of a sensor while the node was part of the job.
    pub fn sensed(&self, records: &Records, name: &str) -> Option<f32> {
        let window = self.window(records);
        Some(self.sensors.over(name, self.own_millis(window.start), self.own_millis(window.end))?.mean)
    }

    /// A reading of the job's clock by the node's own.
    pub fn own_millis(&self, time: Micros) -> u64 {
        time.saturating_add_signed(self.skew) / 1000
    }
}

pub(crate) fn seconds(time: Micros) -> f64 {
    time as f64 / 1e6
}

/// It is 0 if the whole is.
pub(crate) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
