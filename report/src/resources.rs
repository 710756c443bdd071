//! Resources over the job's time: what its closures used, and what its nodes' sensors saw meanwhile.

use std::collections::BTreeMap;

use ride_monitor::sensors::names::{self, Unit};
use ride_monitor::usage::Sums;
use serde::Serialize;

use crate::grid::{self, Grid, STEPS};
use crate::records::{Node, Piece, Records};

/// More machines than these are shown by their mean and their highest.
const LINES_MAX: usize = 8;

const CHARTS: [(&str, &[(&str, &str)]); 9] = [
    ("CPU busy", &[("", names::CPU_BUSY)]),
    ("Memory in use", &[("", names::MEMORY_USED)]),
    (
        "Pressure",
        &[("CPU", names::PRESSURE_CPU), ("memory", names::PRESSURE_MEMORY), ("I/O", names::PRESSURE_IO)],
    ),
    (
        "Paging",
        &[("swap in", names::SWAP_IN), ("swap out", names::SWAP_OUT), ("read again", names::REFAULTS)],
    ),
    ("Local disks", &[("read", names::DISK_READ), ("written", names::DISK_WRITTEN)]),
    ("Network filesystems", &[("read", names::NFS_READ), ("written", names::NFS_WRITTEN)]),
    ("Network", &[("received", names::NET_RECEIVED), ("sent", names::NET_SENT)]),
    ("GPUs busy", &[("", names::GPU_BUSY)]),
    ("GPU memory in use", &[("", names::GPU_MEMORY_USED)]),
];

#[derive(Clone, Debug, Serialize)]
pub struct Resource {
    pub title: String,
    /// `closures` or `nodes`.
    pub source: &'static str,
    pub unit: Unit,
    /// The most that it can be.
    pub max: Option<f64>,
    pub series: Vec<Line>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    pub label: String,
    /// Moments and values. `None` is a time that was not measured.
    pub points: Vec<Option<(f64, f32)>>,
}

type Values = [Option<f64>; STEPS];

/// Those that were 0 throughout are left out.
pub(crate) fn of(records: &Records) -> Vec<Resource> {
    let mut all = of_closures(records);
    let plug_ins = records
        .nodes
        .iter()
        .flat_map(|node| &node.sensors.names)
        .filter(|name| names::sensor(name).is_none());
    let plug_ins = BTreeMap::from_iter(plug_ins.map(|name| (&**name, [("", &**name)])));
    let charts = CHARTS.into_iter().chain(plug_ins.iter().map(|(name, sensors)| (*name, &sensors[..])));
    all.extend(charts.map(|(title, sensors)| of_nodes(records, title, sensors)));
    all.retain(|resource| {
        resource.series.iter().flat_map(|line| &line.points).flatten().any(|point| point.1 != 0.0)
    });
    all
}

fn of_closures(records: &Records) -> Vec<Resource> {
    let (grid, pieces) = (Grid::of(records), &records.pieces);
    let load = |time: fn(&Sums) -> u64| grid.loads(pieces, time);
    let rate = |amount: fn(&Sums) -> u64| {
        grid.rates(pieces.iter().map(|Piece { span, .. }| (span.start..span.end, amount(&span.sums) as f64)))
    };
    let available =
        records.nodes.iter().map(|node| grid.available(records, node)).fold([0.0; STEPS], grid::add);
    let fetches = pieces.iter().map(|Piece { span, .. }| {
        let end =
            if span.single.is_some() { span.start.saturating_add(span.sums.transfer) } else { span.end };
        (span.start..end, span.sums.fetched as f64)
    });
    let peaks = pieces.iter().map(|Piece { span, .. }| {
        let held = span.sums.held as f64 / 1e6 / f64::from(span.cores.max(1));
        (span.start..span.end, held * span.sums.usage.peak_memory as f64)
    });
    let charts = [
        ("Slots", Unit::Count, vec![("held", load(|sums| sums.held)), ("available", available)]),
        (
            "CPUs",
            Unit::Cores,
            vec![("used", load(|sums| sums.usage.cpu)), ("wanted", load(|sums| sums.usage.demand()))],
        ),
        ("Memory, by each closure's peak", Unit::Bytes, vec![("resident", grid.rates(peaks))]),
        (
            "Storage",
            Unit::BytesPerSecond,
            vec![("read", rate(|sums| sums.usage.read)), ("written", rate(|sums| sums.usage.written))],
        ),
        ("Inputs from other nodes", Unit::BytesPerSecond, vec![("fetched", grid.rates(fetches))]),
    ];
    let chart = |(title, unit, lines): (&str, _, Vec<(&str, grid::Profile)>)| {
        let series =
            lines.into_iter().map(|(label, rates)| line(grid, label.to_owned(), rates.map(Some))).collect();
        Resource { title: title.to_owned(), source: "closures", unit, max: None, series }
    };
    charts.into_iter().map(chart).collect()
}

/// Nodes on one host see the same, so one stands for each.
fn of_nodes(records: &Records, title: &str, sensors: &[(&str, &str)]) -> Resource {
    let (grid, mut series) = (Grid::of(records), Vec::new());
    for (label, name) in sensors {
        let mut hosts = BTreeMap::<&str, Values>::new();
        for node in records.nodes.iter().filter(|node| node.sensors.column(name).is_some()) {
            let (known, own) =
                (hosts.entry(&node.facts.host).or_insert([None; STEPS]), sensed(records, node, name));
            *known = std::array::from_fn(|step| known[step].or(own[step]));
        }
        let is_alone = hosts.len() == 1 && !label.is_empty();
        if hosts.len() * sensors.len() > LINES_MAX {
            let at = |step: usize| hosts.values().filter_map(move |values| values[step]);
            let mean =
                std::array::from_fn(|step| Some(at(step).reduce(|a, b| a + b)? / at(step).count() as f64));
            hosts =
                [("mean", mean), ("highest", std::array::from_fn(|step| at(step).reduce(f64::max)))].into();
        }
        for (host, values) in hosts {
            let label =
                if is_alone { (*label).to_owned() } else { format!("{host} {label}").trim_end().to_owned() };
            series.push(line(grid, label, values));
        }
    }
    let unit = names::sensor(sensors[0].1).map_or(Unit::Count, |sensor| sensor.unit);
    Resource {
        title: title.to_owned(),
        source: "nodes",
        unit,
        max: (unit == Unit::Share).then_some(1.0),
        series,
    }
}

/// Only while the node was part of the job.
fn sensed(records: &Records, node: &Node, name: &str) -> Values {
    let (grid, window, mut sums) = (Grid::of(records), node.window(records), [(0.0, 0.0); STEPS]);
    let by_job = |millis: u64| {
        millis.saturating_mul(1000).saturating_sub_signed(node.skew).min(window.end).max(window.start)
    };
    for (sample, value) in node.sensors.points(name) {
        for (step, time) in grid.overlaps(by_job(sample.begin)..by_job(sample.end)) {
            sums[step] = (sums[step].0 + f64::from(value.mean) * time, sums[step].1 + time);
        }
    }
    sums.map(|(sum, time)| (time > 0.0).then(|| sum / time))
}

/// Of a stretch of equal values only the ends are kept.
fn line(grid: Grid, label: String, values: Values) -> Line {
    let values = values.map(|value| value.map(|value| ((value * 1e3).round() / 1e3) as f32));
    let is_end = |&step: &usize| {
        step == 0 || step == STEPS - 1 || values[step - 1] != values[step] || values[step] != values[step + 1]
    };
    let moment = |step: usize| ((step as f64 + 0.5) * grid.step_seconds() * 1e6).round() / 1e6;
    Line {
        label,
        points: (0..STEPS).filter(is_end).map(|step| Some((moment(step), values[step]?))).collect(),
    }
}
