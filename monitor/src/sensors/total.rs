//! Sums over nodes, in equal steps of time. They are added up on their way up the tree.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::names::{self, Scope, Unit};
use super::{Millis, NAMES_MAX, Sample, Series, Value};

/// `count` steps, the first of which begins at `from`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Steps {
    pub from: Millis,
    pub millis: u64,
    pub count: usize,
}

/// For each sensor, a cell for each step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Total(BTreeMap<Arc<str>, Vec<Cell>>);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Cell {
    sum: f64,
    peak: f32,
    weight: f32,
}

impl Steps {
    fn bounds(self, step: usize) -> (Millis, Millis) {
        let begin = self.from.saturating_add(self.millis.saturating_mul(step as u64));
        (begin, begin.saturating_add(self.millis))
    }

    /// A sample for each step, with as much of the given ones as falls into it.
    fn resample(self, samples: &[Sample]) -> Vec<Sample> {
        let mut steps = vec![Sample::default(); self.count];
        for sample in samples {
            let step_at = |time: Millis| (time.saturating_sub(self.from) / self.millis) as usize;
            let reached = steps.iter_mut().enumerate().take(step_at(sample.end).saturating_add(1));
            for (step, sum) in reached.skip(step_at(sample.begin)) {
                let (from, to) = self.bounds(step);
                for (column, &value) in sample.values.iter().enumerate() {
                    sum.add(column, sample.clip(value, from, to));
                }
            }
        }
        steps
    }
}

impl Total {
    /// Adds a node's samples. Where they cover only part of a step, those of a start that `is_over` count for that
    /// part, and others for the whole, since the rest is yet to be measured.
    pub fn add(&mut self, series: &Series, steps: Steps, is_over: bool) {
        for (step, sample) in steps.resample(&series.samples).iter().enumerate() {
            let cover = |value: Value| if is_over { value.millis as f32 / steps.millis as f32 } else { 1.0 };
            self.add_sample(series, sample, (step, steps.count), cover);
        }
    }

    /// Adds a node's last sample to a total of one step.
    pub fn add_latest(&mut self, series: &Series) {
        series.samples.last().into_iter().for_each(|sample| self.add_sample(series, sample, (0, 1), |_| 1.0));
    }

    pub fn merge(&mut self, other: Self) {
        for (name, cells) in other.0 {
            if let Some(own) = self.cells(&name, cells.len()) {
                own.iter_mut().zip(cells).for_each(|(own, cell)| own.add(cell, is_mean(&name)));
            }
        }
    }

    /// Leaves out the steps in which nothing was measured.
    pub fn into_series(self, steps: Steps) -> Series {
        let millis = u32::try_from(steps.millis).unwrap_or(u32::MAX);
        let columns = Vec::from_iter(self.0.iter().map(|(name, cells)| (is_mean(name), cells)));
        let samples = (0..steps.count).filter_map(|step| {
            let ((begin, end), number) = (steps.bounds(step), step as u64 + 1);
            let mut sample = Sample { boot: 0, first: number, last: number, begin, end, values: Vec::new() };
            for (column, (is_mean, cells)) in columns.iter().enumerate() {
                if let Some(cell) = cells.get(step).filter(|cell| cell.weight > 0.0) {
                    let mean = if *is_mean { cell.sum / f64::from(cell.weight) } else { cell.sum };
                    sample.add(column, Value { mean: mean as f32, peak: cell.peak, millis });
                }
            }
            (!sample.values.is_empty()).then_some(sample)
        });
        Series { samples: samples.collect(), names: self.0.keys().cloned().collect() }
    }

    fn add_sample(
        &mut self,
        series: &Series,
        sample: &Sample,
        (step, count): (usize, usize),
        cover: impl Fn(Value) -> f32,
    ) {
        if sample.values.is_empty() {
            return;
        }
        let share =
            |name| series.column(name).and_then(|at| sample.value(at)).map_or(1.0, |value| value.mean);
        let (of_host, of_cpus) = (share(names::HOST_SHARE), share(names::CPUS_SHARE));
        for (column, name) in series.names.iter().enumerate().filter(|(_, name)| is_summed(name)) {
            let Some(value) = sample.value(column) else { continue };
            let share = match names::sensor(name).map_or(Scope::Node, |sensor| sensor.scope) {
                Scope::Node => 1.0,
                Scope::Cpus => of_cpus,
                Scope::Host => of_host,
            };
            let (weight, is_mean) = (share * cover(value), is_mean(name));
            let peak = if is_mean { value.peak } else { value.peak * share };
            if let Some(cell) = self.cells(name, count).and_then(|cells| cells.get_mut(step)) {
                cell.add(Cell { sum: f64::from(value.mean) * f64::from(weight), peak, weight }, is_mean);
            }
        }
    }

    fn cells(&mut self, name: &Arc<str>, count: usize) -> Option<&mut Vec<Cell>> {
        let has_room = self.0.len() < NAMES_MAX || self.0.contains_key(name);
        has_room.then(|| self.0.entry(name.clone()).or_insert_with(|| vec![Cell::default(); count]))
    }
}

impl Cell {
    fn add(&mut self, other: Self, is_mean: bool) {
        let peak = if is_mean { self.peak.max(other.peak) } else { self.peak + other.peak };
        *self = Self { sum: self.sum + other.sum, peak, weight: self.weight + other.weight };
    }
}

/// Parts of different machines have nothing in common but their names.
fn is_summed(name: &str) -> bool {
    names::split(name).1.is_none() && name != names::HOST_SHARE && name != names::CPUS_SHARE
}

fn is_mean(name: &str) -> bool {
    names::sensor(name).is_some_and(|sensor| matches!(sensor.unit, Unit::Share | Unit::Seconds))
}
