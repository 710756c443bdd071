//! Slots that stood idle while the job ran. What the critical path did meanwhile tells why.

use std::collections::BTreeSet;
use std::ops::Range;

use ride_monitor::usage::Micros;

use super::{Finding, Kind, culprits};
use crate::grid::{self, Grid, Profile, STEPS};
use crate::path::Link;
use crate::records::{Records, ratio, seconds};
use crate::show;

/// It matters from this share of the time in which anything ran, and this many seconds.
const SHARE_MIN: f64 = 0.25;
const SECONDS_MIN: f64 = 0.5;
/// A job is slack while it uses no more than this share of its slots, and full from the next.
const SLACK_MAX: f64 = 0.6;
const FULL_MIN: f64 = 0.8;
/// It is lopsided while one node is full, another uses no more than the first share, and all together the second.
const IDLE_NODE_MAX: f64 = 0.3;
const LOPSIDED_MAX: f64 = 0.7;
/// A straggler runs this many times as long as the closures beside it do on average. It takes more for one that
/// waited for its slot, since some closure must be last.
const STRAGGLING_MIN: (f64, f64) = (1.5, 2.5);
/// A job of one closure needs no telling that nothing ran beside it, unless that is long.
const LONE_SECONDS_MIN: f64 = 10.0;

/// How the job used the slots that were its to use.
struct Use {
    grid: Grid,
    /// A closure's threads may use more CPUs than it has slots.
    busy: Profile,
    available: Profile,
    is_lopsided: [bool; STEPS],
}

/// The closures in slots that are not on the critical path.
struct Others {
    /// In order: each piece's end, and the tries and their time up to and with it.
    ends: Vec<(Micros, u64, Micros)>,
    rules: BTreeSet<u32>,
}

/// Some time, with the slots that were busy and available in it, and how much of it would have gone with all in use.
#[derive(Clone, Copy, Default)]
struct Loss {
    seconds: f64,
    busy: f64,
    available: f64,
    cost: f64,
}

/// A position in [`Records::pieces`], with how many closures ended beside it, and their mean time.
struct Straggler(usize, u64, f64, Loss);

pub(super) fn find(records: &Records, path: &[Link]) -> Vec<Finding> {
    let (used, others) = (Use::of(records), Others::of(records, path));
    let (mut serial, mut queued, mut stragglers, mut rules) =
        (Loss::default(), Loss::default(), Vec::new(), Vec::new());
    let mut reserved = Vec::new();
    for link in path {
        let (is_slack, is_lopsided) = (|step| used.is_slack(step), |step: usize| used.is_lopsided[step]);
        let Some(piece) = link.piece else {
            let running = ratio(link.run as f64, link.length() as f64);
            queued.add(used.loss(link.ready..link.end, 1.0 - running, is_lopsided));
            serial.add(used.loss(link.ready..link.end, if link.count > 1 { running } else { 0.0 }, is_slack));
            continue;
        };
        queued.add(used.loss(link.ready..link.ready + link.wait(), 1.0, is_lopsided));
        let (span, loss) =
            (&records.pieces[piece].span, used.loss(link.end - link.run..link.end, 1.0, is_slack));
        let (count, mean) = others.ending_in(link.ready..link.end);
        let has_company = count >= 3 || (count >= 1 && others.rules.contains(&span.rule));
        let was_full =
            || used.grid.spread(link.ready..link.end).any(|(step, _)| used.share(step) >= FULL_MIN);
        let (has_waited, excess) = (link.wait() > link.run / 4, ratio(seconds(span.sums.run), mean));
        let is_last_turn = count > 0 && (has_waited || (excess < STRAGGLING_MIN.0 && was_full()));
        if records.rules.get(&span.rule).is_some_and(|rule| !rule.reserves.is_empty()) {
            let wait = link.ready..link.ready + link.wait();
            reserved.push((span.rule, used.loss(wait, 1.0, |step| is_slack(step) && !is_lopsided(step))));
        }
        if has_company && excess >= if has_waited { STRAGGLING_MIN.1 } else { STRAGGLING_MIN.0 } {
            stragglers.push(Straggler(piece, count, mean, loss));
        } else if !is_last_turn {
            serial.add(loss);
            rules.push((span.rule, loss.seconds));
        }
    }
    let is_lone = others.ends.is_empty()
        && records.pieces.iter().filter(|piece| piece.span.slot.is_some()).count() == 1;
    let serial =
        Some(serial).filter(|loss| loss.matters(records) && (!is_lone || loss.seconds >= LONE_SECONDS_MIN));
    let serial = serial.map(|loss| describe_serial(records, path, loss, rules));
    let serial = serial
        .into_iter()
        .chain(held_back(records, &reserved))
        .max_by(|a, b| a.seconds.total_cmp(&b.seconds));
    serial.into_iter().chain(imbalance(records, queued, stragglers)).collect()
}

fn describe_serial(records: &Records, path: &[Link], loss: Loss, rules: Vec<(u32, f64)>) -> Finding {
    let (closures, run) =
        path.iter().fold((0u64, 0), |(count, run), link| (count.saturating_add(link.count), run + link.run));
    let chain = format!(
        "The critical path has {}, which ran for {} of the job's {}.",
        show::count(closures, "closure"),
        show::time(seconds(run)),
        show::time(records.seconds())
    );
    let rules = culprits(rules).into_iter();
    let rules = rules.map(|(rule, time)| {
        format!("{} took {} of that with slots idle.", records.show_rule(rule), show::time(time))
    });
    Finding {
        kind: Kind::Serial,
        summary: format!("For {} of its time the job had too little to run side by side.", loss.share_of(records)),
        evidence: [chain].into_iter().chain(rules).chain([loss.describe()]).collect(),
        remedy: "More slots will not help. Split the long steps into closures over parts of the data, drop inputs that a closure does not need, and reduce with `fanin` instead of a chain. Code that can use several threads may have `with cores`.".to_owned(),
        seconds: loss.cost,
    }
}

/// `waits` are those of rules that reserve something, while slots were free.
fn held_back(records: &Records, waits: &[(u32, Loss)]) -> Option<Finding> {
    let mut loss = Loss::default();
    waits.iter().for_each(|(_, wait)| loss.add(*wait));
    let describe = |(rule, time)| {
        let reserves = records.rules[&rule].reserves.join(" and ");
        format!(
            "{} has `with` {reserves}, and waited {} for that with slots free.",
            records.show_rule(rule),
            show::time(time)
        )
    };
    let rules = culprits(waits.iter().map(|(rule, wait)| (*rule, wait.seconds))).into_iter();
    loss.matters(records).then(|| Finding {
        kind: Kind::Serial,
        summary: format!("For {} of the time, what closures reserve let few of them run at once.", loss.share_of(records)),
        evidence: rules.map(describe).chain([loss.describe()]).collect(),
        remedy: "Reserve no more than the closures use, which the table of rules shows, or add nodes that have more of it.".to_owned(),
        seconds: loss.cost,
    })
}

fn imbalance(records: &Records, queued: Loss, stragglers: Vec<Straggler>) -> Option<Finding> {
    let mut loss = queued;
    stragglers.iter().for_each(|straggler| loss.add(straggler.3));
    if !loss.matters(records) {
        return None;
    }
    let worst = culprits(stragglers.iter().map(|straggler| straggler.3.seconds).enumerate());
    let mut evidence = Vec::from_iter(worst.into_iter().map(|(position, _)| {
        let Straggler(piece, count, mean, _) = stragglers[position];
        let (span, node) = (&records.pieces[piece].span, records.nodes[records.pieces[piece].node].id);
        let (title, run, others) =
            (records.title_of(span), show::time(seconds(span.sums.run)), show::count(count, "closure"));
        format!(
            "{title} ran for {run} on node {node}, and the {others} beside it for {} on average.",
            show::time(mean)
        )
    }));
    let (cause, remedy) = if queued.seconds > loss.seconds / 2.0 {
        let (grid, by_node) = (Grid::of(records), records.sums_by(|piece| piece.node));
        let mut shares = Vec::from_iter(records.nodes.iter().enumerate().filter_map(|(position, node)| {
            let available = grid.available(records, node).iter().sum::<f64>() * grid.step_seconds();
            (available > 0.0)
                .then(|| (by_node.get(&position).map_or(0.0, |sums| seconds(sums.held)) / available, node.id))
        }));
        shares.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [idlest, busiest] =
            [shares.first()?, shares.last()?].map(|(share, id)| (show::share(share.min(1.0)), id));
        evidence.insert(
            0,
            format!(
                "Node {} was busy for {} of its time, and node {} for {}.",
                busiest.1, busiest.0, idlest.1, idlest.0
            ),
        );
        (
            "ready closures waited for a full node while others were idle",
            "Let more nodes take the work: loosen `on`, `memory` or `gpus`, or give more nodes that tag or equipment. Closures also stay with large inputs, so make those in parts on all nodes.",
        )
    } else {
        (
            "the job waited for closures that took far longer than the rest",
            "Split the largest pieces of work, or put them first, since a range starts in its order. If the slow ones share a node, look at that machine.",
        )
    };
    evidence.push(loss.describe());
    Some(Finding {
        kind: Kind::Imbalance,
        summary: format!("For {} of the time {cause}.", loss.share_of(records)),
        evidence,
        remedy: remedy.to_owned(),
        seconds: loss.cost,
    })
}

impl Use {
    fn of(records: &Records) -> Self {
        let grid = Grid::of(records);
        let mut used =
            Self { grid, busy: [0.0; STEPS], available: [0.0; STEPS], is_lopsided: [false; STEPS] };
        let (mut has_full, mut has_idle) = ([false; STEPS], [false; STEPS]);
        for node in &records.nodes {
            let (pieces, available) = (records.pieces_at(node), grid.available(records, node));
            let (held, threads) =
                (grid.loads(pieces, |sums| sums.held), grid.loads(pieces, |sums| sums.usage.demand()));
            for step in (0..STEPS).filter(|&step| available[step] >= 0.5) {
                has_full[step] |= held[step] >= FULL_MIN * available[step];
                has_idle[step] |= held[step] <= IDLE_NODE_MAX * available[step];
            }
            let busy = std::array::from_fn(|step| held[step].max(threads[step].floor().min(available[step])));
            (used.busy, used.available) = (grid::add(used.busy, busy), grid::add(used.available, available));
        }
        used.is_lopsided =
            std::array::from_fn(|step| has_full[step] && has_idle[step] && used.share(step) <= LOPSIDED_MAX);
        used
    }

    fn share(&self, step: usize) -> f64 {
        ratio(self.busy[step], self.available[step])
    }

    fn is_slack(&self, step: usize) -> bool {
        self.available[step] >= 1.5 && self.busy[step] > 0.0 && self.share(step) <= SLACK_MAX
    }

    /// Of this time, the given part of that in the chosen steps.
    fn loss(&self, time: Range<Micros>, part: f64, chosen: impl Fn(usize) -> bool) -> Loss {
        let mut loss = Loss::default();
        for (step, seconds) in self.grid.overlaps(time).filter(|(step, _)| chosen(*step)) {
            let seconds = seconds * part;
            let (busy, available) = (self.busy[step] * seconds, self.available[step] * seconds);
            loss.add(Loss { seconds, busy, available, cost: seconds * (1.0 - self.share(step)) });
        }
        loss
    }
}

impl Others {
    fn of(records: &Records, path: &[Link]) -> Self {
        let on_path = BTreeSet::from_iter(path.iter().filter_map(|link| link.piece));
        let spans = records.pieces.iter().enumerate().filter(|(piece, _)| !on_path.contains(piece));
        let mut spans =
            Vec::from_iter(spans.map(|(_, piece)| &piece.span).filter(|span| span.slot.is_some()));
        spans.sort_by_key(|span| span.end);
        let ends = spans.iter().scan((0u64, 0u64), |(tries, run), span| {
            (*tries, *run) =
                (tries.saturating_add(span.sums.tries().max(1)), run.saturating_add(span.sums.run));
            Some((span.end, *tries, *run))
        });
        Self { ends: ends.collect(), rules: spans.iter().map(|span| span.rule).collect() }
    }

    /// How many ended after the start of this time and by its end, and their mean seconds.
    fn ending_in(&self, time: Range<Micros>) -> (u64, f64) {
        let by = |time| {
            self.ends[..self.ends.partition_point(|end| end.0 <= time)]
                .last()
                .map_or((0, 0), |end| (end.1, end.2))
        };
        let (before, after) = (by(time.start), by(time.end));
        (after.0 - before.0, ratio(seconds(after.1 - before.1), (after.0 - before.0) as f64))
    }
}

impl Loss {
    fn add(&mut self, other: Self) {
        self.seconds += other.seconds;
        self.busy += other.busy;
        self.available += other.available;
        self.cost += other.cost;
    }

    fn matters(&self, records: &Records) -> bool {
        self.seconds >= SECONDS_MIN.max(SHARE_MIN * records.active_seconds())
    }

    fn share_of(&self, records: &Records) -> String {
        show::share(ratio(self.seconds, records.active_seconds()))
    }

    fn describe(&self) -> String {
        let (busy, available) = (self.busy / self.seconds, self.available / self.seconds);
        format!("For {}, {busy:.1} of {available:.0} slots were busy.", show::time(self.seconds))
    }
}
