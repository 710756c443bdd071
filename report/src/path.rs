//! The critical path: from the closure that ended last, back through the one that made each ready.
//!
//! Trails name most of those. A `*` fires when a wave finds its feeders complete, so its cause is the last of theirs.

use std::collections::{BTreeMap, BTreeSet};

use ride_monitor::usage::{Micros, Span};
use serde::Serialize;

use crate::records::{Records, State, seconds};
use crate::show;

/// In a longer path, neighbours that are shorter than this part of it are shown as one.
const STEPS_SHOWN: u64 = 500;

/// Its times are in seconds. `run`, `wait` and `transfer` add up to the end of its last step.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CriticalPath {
    pub closures: u64,
    pub run: f64,
    pub wait: f64,
    pub transfer: f64,
    pub steps: Vec<Step>,
}

/// One try, or several in a row.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub name: Option<String>,
    pub title: String,
    pub count: u64,
    pub rule: Option<u32>,
    pub node: Option<String>,
    /// When the step before it ended.
    pub ready: f64,
    /// For a slot, and for messages and waves.
    pub wait: f64,
    pub transfer: f64,
    /// With the node's work around the code.
    pub run: f64,
}

/// A step on the job's clock.
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    /// A position in [`Records::pieces`], unless it is merged.
    pub piece: Option<usize>,
    pub count: u64,
    pub ready: Micros,
    pub end: Micros,
    pub transfer: Micros,
    pub run: Micros,
}

struct Walk<'a> {
    records: &'a Records,
    /// Positions of pieces, in the order of their ends.
    all: Vec<usize>,
    by_rule: BTreeMap<u32, Vec<usize>>,
    seen: BTreeSet<usize>,
}

impl Link {
    pub fn length(&self) -> Micros {
        self.end - self.ready
    }

    pub fn wait(&self) -> Micros {
        self.length() - self.transfer - self.run
    }
}

/// In the order of time, from the job's start and without a gap.
pub(crate) fn trace_back(records: &Records) -> Vec<Link> {
    let span = |piece: usize| &records.pieces[piece].span;
    let mut walk = Walk {
        records,
        all: (0..records.pieces.len()).collect(),
        by_rule: BTreeMap::new(),
        seen: BTreeSet::new(),
    };
    walk.all.sort_by_key(|&piece| span(piece).sequel.at);
    walk.all.iter().for_each(|&piece| walk.by_rule.entry(span(piece).rule).or_default().push(piece));
    let singles =
        walk.all.iter().filter(|&&piece| span(piece).single.is_some() && span(piece).sequel.anchor != 0);
    let anchors = BTreeMap::from_iter(
        singles.map(|&piece| ((span(piece).sequel.anchor, span(piece).sequel.at), piece)),
    );

    // A closure that runs again after a loss follows its own earlier try.
    let mut broken = BTreeMap::<_, Vec<usize>>::new();
    for &piece in
        walk.all.iter().filter(|&&piece| matches!(records.pieces[piece].state, State::Lost | State::Stopped))
    {
        if let Some(single) = &span(piece).single {
            broken.entry((span(piece).rule, &single.place)).or_default().push(piece);
        }
    }

    let (mut links, mut next) = (Vec::new(), walk.latest(&walk.all, Micros::MAX));
    while let Some(piece) = next.filter(|&piece| walk.seen.insert(piece)) {
        let Span { rule, start, sums, sequel, single, .. } = span(piece);
        if single.is_some() {
            let (end, transfer) = (sequel.at, sums.transfer);
            let run = end.saturating_sub(*start).saturating_sub(transfer);
            links.push(Link { piece: Some(piece), count: 1, ready: 0, end, transfer, run });
        }
        let trail = single.as_ref().map_or(sequel, |single| &single.cause);
        if trail.closures > 0 {
            links.push(Link { count: trail.closures, end: trail.at, run: trail.run, ..Link::default() });
        }
        let first_rule = (trail.closures == u64::from(single.is_none())).then_some(*rule);
        let anchor = anchors.get(&(trail.anchor, trail.root())).copied();
        let broken_off = || {
            let earlier = broken.get(&(*rule, &single.as_ref()?.place))?;
            walk.latest(earlier, trail.root())
        };
        next = anchor.or_else(broken_off).or_else(|| walk.cause_by_time(first_rule, trail.root()));
    }
    links.reverse();
    let mut ready = records.start;
    for link in &mut links {
        (link.ready, link.end) = (ready, link.end.max(ready));
        link.run = link.run.min(link.length());
        link.transfer = link.transfer.min(link.length() - link.run);
        ready = link.end;
    }
    links
}

impl Walk<'_> {
    /// For a closure that was ready at this time. A rule without inputs has a cause only after a recovery, and that is
    /// what ran last before it.
    fn cause_by_time(&self, rule: Option<u32>, ready: Micros) -> Option<usize> {
        let feeders =
            rule.and_then(|rule| self.records.rules.get(&rule)).map_or(&[][..], |rule| &rule.feeders);
        let fed = feeders.iter().filter_map(|feeder| self.latest(self.by_rule.get(feeder)?, ready));
        let fed = fed.max_by_key(|&piece| self.records.pieces[piece].span.sequel.at);
        fed.or_else(|| self.latest(&self.all, ready.checked_sub(1)?))
    }

    /// The last of these to end by this time. A site does many closures at one reading of its clock, and of those the
    /// last is the cause of none.
    fn latest(&self, pieces: &[usize], time: Micros) -> Option<usize> {
        let span = |piece: usize| &self.records.pieces[piece].span;
        let ended = &pieces[..pieces.partition_point(|&piece| span(piece).sequel.at <= time)];
        let unseen = || ended.iter().rev().copied().filter(|piece| !self.seen.contains(piece));
        let at = span(unseen().next()?).sequel.at;
        let tied = || unseen().take_while(|&piece| span(piece).sequel.at == at);
        let cause = |piece| span(piece).single.as_ref().map_or(span(piece).sequel, |single| single.cause);
        let causes =
            BTreeSet::from_iter(tied().map(|piece| cause(piece).anchor).filter(|&anchor| anchor != 0));
        let is_last = |span: &Span| span.single.is_none() || !causes.contains(&span.sequel.anchor);
        tied().max_by_key(|&piece| (is_last(span(piece)), cause(piece).closures, span(piece).length()))
    }
}

impl CriticalPath {
    pub(crate) fn of(records: &Records, links: &[Link]) -> Self {
        let is_long = links.len() as u64 > STEPS_SHOWN;
        let short = if is_long { (records.end - records.start) / STEPS_SHOWN + 1 } else { 0 };
        let mut shown: Vec<Link> = Vec::new();
        for link in links {
            match shown.last_mut().filter(|last| last.length() < short && link.length() < short) {
                Some(last) => {
                    (last.piece, last.count, last.end) =
                        (None, last.count.saturating_add(link.count), link.end);
                    (last.transfer, last.run) = (last.transfer + link.transfer, last.run + link.run);
                }
                None => shown.push(*link),
            }
        }
        let step = |link: &Link| {
            let piece = link.piece.map(|piece| &records.pieces[piece]);
            Step {
                name: piece.and_then(|piece| piece.span.single.as_ref()?.name.clone()),
                title: piece.map_or_else(
                    || show::count(link.count, "merged closure"),
                    |piece| records.title_of(&piece.span),
                ),
                count: link.count,
                rule: piece.map(|piece| piece.span.rule),
                node: piece.map(|piece| records.nodes[piece.node].id.to_string()),
                ready: records.since_start(link.ready),
                wait: seconds(link.wait()),
                transfer: seconds(link.transfer),
                run: seconds(link.run),
            }
        };
        let sum = |part: fn(&Link) -> u64| shown.iter().map(part).fold(0, u64::saturating_add);
        Self {
            closures: sum(|link| link.count),
            run: seconds(sum(|link| link.run)),
            wait: seconds(sum(Link::wait)),
            transfer: seconds(sum(|link| link.transfer)),
            steps: shown.iter().map(step).collect(),
        }
    }
}
