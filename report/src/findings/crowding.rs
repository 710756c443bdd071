//! More of the job's threads wanted to run than its nodes had CPUs for.
//!
//! Each node is judged alone, by its own closures' runnable threads. Other work on the machine takes CPU time from those,
//! and adds none to their number.

use ride_monitor::sensors::names;

use super::{Finding, Kind, culprits, sensed};
use crate::grid::{Grid, STEPS};
use crate::records::{Node, Piece, Records, ratio, seconds};
use crate::show;

const THREADS_PER_CPU_MIN: f64 = 1.6;
/// Both ends of a pipe are often runnable, and that is still one closure's work.
const THREADS_PER_SLOT_MIN: f64 = 2.5;
/// It matters from this share of the job's slot time, and this many seconds.
const SHARE_MIN: f64 = 0.25;
const SECONDS_MIN: f64 = 0.3;

/// Sums over the steps in which a node was crowded.
#[derive(Default)]
struct Crowd {
    seconds: f64,
    slot_seconds: f64,
    thread_seconds: f64,
    cpu_seconds: f64,
}

pub(super) fn find(records: &Records) -> Option<Finding> {
    let crowds = Vec::from_iter(records.nodes.iter().map(|node| crowd(records, node)));
    let held = records.pieces.iter().map(|piece| seconds(piece.span.sums.held)).sum();
    let share = ratio(crowds.iter().map(|crowd| crowd.slot_seconds).sum(), held).min(1.0);
    let nodes = culprits(crowds.iter().map(|crowd| crowd.seconds).enumerate());
    let worst = &crowds[nodes.first()?.0];
    if share < SHARE_MIN || worst.seconds < SECONDS_MIN {
        return None;
    }
    let mut evidence = Vec::from_iter(nodes.iter().map(|&(node, time)| {
        let (Node { id, facts, .. }, crowd) = (&records.nodes[node], &crowds[node]);
        let (slots, threads, cpus) =
            (show::count(facts.slots, "slot"), crowd.thread_seconds / time, crowd.cpu_seconds / time);
        format!(
            "For {}, node {id} with {slots} had {threads:.1} runnable threads for {cpus:.1} CPUs.",
            show::time(time)
        )
    }));
    let by_rule = records.sums_by(|piece| piece.span.rule);
    let threads = |rule: u32| ratio(seconds(by_rule[&rule].usage.demand()), seconds(by_rule[&rule].run));
    let rules =
        culprits(by_rule.iter().map(|(&rule, sums)| (rule, seconds(sums.usage.demand() - sums.usage.cpu))));
    evidence.extend(rules.iter().map(|&(rule, waited)| {
        let (name, waited) = (records.show_rule(rule), show::time(waited));
        format!(
            "Each closure of {name} had {:.1} runnable threads, and they waited {waited} for a CPU in all.",
            threads(rule)
        )
    }));
    evidence.extend(sensed(
        records,
        nodes[0].0,
        &[(names::CPU_BUSY, "of its CPUs' time taken"), (names::PRESSURE_CPU, "CPU pressure")],
    ));
    let remedy = match rules.first().filter(|_| worst.thread_seconds >= 1.5 * worst.slot_seconds) {
        Some(&(rule, _)) => format!(
            "Have the code start only `$RIDE_CORES` threads, or reserve what it uses, as in `with cores = {:.0}`.",
            threads(rule).max(2.0)
        ),
        None => "Give each node no more `--slots` than it has CPUs, or add machines.".to_owned(),
    };
    let crowding = worst.thread_seconds / worst.cpu_seconds;
    Some(Finding {
        kind: Kind::Oversubscribed,
        summary: format!("The job ran {crowding:.1} times as many busy threads as there were CPUs for."),
        evidence,
        remedy,
        seconds: worst.seconds * (1.0 - 1.0 / crowding),
    })
}

fn crowd(records: &Records, node: &Node) -> Crowd {
    let (grid, pieces, cpus) = (Grid::of(records), records.pieces_at(node), f64::from(node.facts.cpus));
    let is_pinned = |piece: &&Piece| records.rules.get(&piece.span.rule).is_some_and(|rule| rule.is_pinned);
    let pinned = || pieces.iter().filter(is_pinned);
    let (held, threads) =
        (grid.loads(pieces, |sums| sums.held), grid.loads(pieces, |sums| sums.usage.demand()));
    let (pinned_held, pinned_threads) =
        (grid.loads(pinned(), |sums| sums.held), grid.loads(pinned(), |sums| sums.usage.demand()));
    let mut crowd = Crowd::default();
    for step in 0..STEPS {
        let is_many = |count: f64| cpus > 0.0 && count >= THREADS_PER_CPU_MIN * cpus;
        let is_full = is_many(threads[step])
            && (is_many(held[step]) || threads[step] >= THREADS_PER_SLOT_MIN * held[step]);
        let (held, threads, cpus) = match () {
            () if is_full => (held[step], threads[step], cpus),
            () if pinned_threads[step] > THREADS_PER_SLOT_MIN * pinned_held[step].max(0.5) => {
                (pinned_held[step], pinned_threads[step], pinned_held[step].max(0.5))
            }
            () => continue,
        };
        crowd.seconds += grid.step_seconds();
        crowd.slot_seconds += held * grid.step_seconds();
        crowd.thread_seconds += threads * grid.step_seconds();
        crowd.cpu_seconds += cpus * grid.step_seconds();
    }
    crowd
}
