//! Histories: no sample is invented or counted twice, and where keepers are spared none is lost but a node's last few.

use std::time::Duration;

use ride_monitor::sensors::{Sample, Series, names};

use super::{Checker, Violations};
use crate::world::{LEVEL, World, wall};

/// A node's last batch is no older than this.
const UNSENT_MAX: Duration = Duration::from_secs(7);

pub fn check(world: &World, found: &mut Violations) {
    let Some(monitoring) = &world.scenario.monitoring else { return };
    let Some((asked_at, readings)) = &world.observatory.readings else {
        return found.add(Checker::Sensors, "the operator never gets the histories");
    };
    let (none, mut seconds) = (Series::default(), 0.0);
    for (&(node, boot), ends) in &world.observatory.samples {
        let id = world.nodes[node].member.id;
        let series = readings
            .nodes
            .binary_search_by_key(&id, |node| node.id)
            .map_or(&none, |at| &readings.nodes[at].series);
        let samples =
            Vec::from_iter(series.points(names::RIDE_SENT).filter(|(sample, _)| sample.boot == boot));
        let mut complain =
            |what: String| found.add(Checker::Sensors, format!("node-{node}, boot {boot}: {what}"));
        let end_of = |number: u64| ends.get((number as usize).checked_sub(1)?).map(|&end| wall(end));
        for (sample, value) in &samples {
            let is_whole = u64::from(value.millis) == sample.millis() && (value.mean - LEVEL).abs() < 1.0;
            if end_of(sample.last) != Some(sample.end) || !is_whole {
                complain(format!("it never measured {sample:?}"));
            }
            seconds += sample.millis() as f64 / 1000.0;
        }
        if !samples.is_sorted_by(|(earlier, _), (later, _)| earlier.last < later.first) {
            complain("its samples overlap".to_owned());
        }
        let is_present =
            world.life(node).is_some_and(|(present, _)| present == boot) && !world.is_broken(node);
        let owed_until = match ends.last() {
            _ if is_present => *asked_at,
            Some(last) if monitoring.spares_keepers => last.saturating_sub(UNSENT_MAX),
            _ => Duration::ZERO,
        };
        let owed = ends.partition_point(|&end| end < owed_until) as u64;
        let within = |(sample, _): &(&Sample, _)| (sample.last.min(owed) + 1).saturating_sub(sample.first);
        let kept: u64 = samples.iter().map(within).sum();
        if kept < owed {
            complain(format!("only {kept} of its first {owed} samples are left"));
        }
    }
    // A member counts for all of the steps in which it began and ended.
    let step = readings.total.samples.first().map_or(0.0, |step| step.millis() as f64 / 1000.0);
    let slack = 2.0 * step * readings.nodes.len() as f64 + seconds / 20.0;
    let total =
        readings.total.over(names::RIDE_SENT, 0, u64::MAX).map_or(0.0, |sum| sum.sum() / f64::from(LEVEL));
    if (total - seconds).abs() > slack + readings.nodes.len() as f64 {
        found.add(
            Checker::Sensors,
            format!("the total has {total:.0} s of samples, and the nodes {seconds:.0} s"),
        );
    }
}
