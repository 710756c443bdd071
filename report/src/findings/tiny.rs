//! Closures so short that handling them is much of what they cost.

use std::collections::BTreeMap;

use ride_monitor::usage::Sums;

use super::{Finding, Kind, culprits};
use crate::grid::{Grid, STEPS};
use crate::records::{Piece, Records, ratio, seconds};
use crate::show;

const MEAN_SECONDS_MAX: f64 = 0.01;
/// So many matter however quick the job is. Fewer do from the next count, if they cost these seconds.
const MANY: u64 = 1000;
const SEVERAL: (u64, f64) = (200, 0.25);
/// Of the time in which anything ran.
const SHARE_MIN: f64 = 0.4;
/// About what one more entry costs a gather. That much of its time is down to the tiny closures.
const SECONDS_PER_ENTRY: f64 = 200e-6;
/// What a closure that needs no slot takes on a slow machine.
const INSTANT_MICROS_MAX: u64 = 50;

pub(super) fn find(records: &Records) -> Option<Finding> {
    let own_time = |sums: &Sums| seconds(sums.run.saturating_sub(sums.usage.demand() - sums.usage.cpu));
    let is_tiny =
        |sums: &Sums| own_time(sums).max(seconds(sums.usage.cpu)) < MEAN_SECONDS_MAX * sums.tries() as f64;
    let is_at_home = |rule: &u32| records.rules.get(rule).is_some_and(|rule| rule.is_at_home);
    let rules = BTreeMap::from_iter(
        records
            .sums_by(|piece| piece.span.rule)
            .into_iter()
            .filter(|(rule, sums)| is_tiny(sums) && !is_at_home(rule)),
    );
    let count = rules.values().map(Sums::tries).fold(0, u64::saturating_add);
    if count < SEVERAL.0 {
        return None;
    }
    let gathers_them = |piece: &Piece| {
        let feeders = records
            .rules
            .get(&piece.span.rule)
            .filter(|rule| rule.gathers)
            .map_or(&[][..], |rule| &rule.feeders);
        let entries: f64 =
            feeders.iter().filter_map(|feeder| rules.get(feeder)).map(|sums| sums.tries() as f64).sum();
        seconds(piece.span.sums.run) < entries * SECONDS_PER_ENTRY
    };
    let (tiny, rest): (Vec<_>, Vec<_>) =
        records.pieces.iter().partition(|piece| rules.contains_key(&piece.span.rule) || gathers_them(piece));
    let grid = Grid::of(records);
    let mut has_tiny = [false; STEPS];
    // A site reads its clock once for thousands of closures that need no slot, so those go on after their span.
    let end = |Piece { span, .. }: &Piece| {
        let more = if span.slot.is_none() { span.sums.tries().saturating_mul(INSTANT_MICROS_MAX) } else { 0 };
        span.end.saturating_add(more).min(records.end)
    };
    tiny.iter()
        .flat_map(|piece| grid.spread(piece.span.start..end(piece)))
        .for_each(|(step, _)| has_tiny[step] = true);
    let (tiny_held, rest_held) = (grid.loads(tiny, |sums| sums.held), grid.loads(rest, |sums| sums.held));
    let part =
        |step: usize| (1.0 - rest_held[step]).max(ratio(tiny_held[step], tiny_held[step] + rest_held[step]));
    let taken: f64 = (0..STEPS).filter(|&step| has_tiny[step]).map(part).sum();
    let share = ratio(
        taken,
        (0..STEPS).map(|step| if has_tiny[step] { 1.0 } else { rest_held[step].min(1.0) }).sum(),
    );
    let cost = taken * grid.step_seconds();
    if share < SHARE_MIN || (count < MANY && cost < SEVERAL.1) {
        return None;
    }
    let describe = |(rule, _)| {
        let (sums, rule) = (&rules[&rule], records.show_rule(rule));
        let (closures, mean) =
            (show::count(sums.tries(), "closure"), |time| show::time(seconds(time) / sums.tries() as f64));
        match sums.held {
            0 => format!("{rule} had {closures} that needed no slot."),
            held => format!(
                "{rule} had {closures}, each of which ran for {} and held a slot for {}.",
                mean(sums.run),
                mean(held)
            ),
        }
    };
    Some(Finding {
        kind: Kind::TinyClosures,
        summary: format!("{} of the job's work went to {count} closures that each did next to nothing.", show::share(share)),
        evidence: culprits(rules.iter().map(|(&rule, sums)| (rule, sums.tries() as f64))).into_iter().map(describe).collect(),
        remedy: "Give each closure a range or a batch of items, so that it runs for a tenth of a second or more. Where they must stay small, `python` and `system` closures cost far less than shell text.".to_owned(),
        seconds: cost,
    })
}
