//! Samples in columns.
//!
//! A counter is kept as a rate, and every value with the time that it covers. So samples join without loss of sums.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::names;

/// Milliseconds since the Unix epoch, by the clock of the node that measured.
pub type Millis = u64;

/// A node's boot, and the number of a sample within that, from 1. Later samples have greater marks.
pub type Mark = (u64, u64);

/// One node's sensors, with their parts and its plug-ins' values. Further ones are left out.
pub const NAMES_MAX: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub names: Vec<Arc<str>>,
    /// In the order of their marks, of which they share none.
    pub samples: Vec<Sample>,
}

/// What was measured from `begin` to `end`. It stands for the samples with the numbers from `first` to `last`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub boot: u64,
    pub first: u64,
    pub last: u64,
    pub begin: Millis,
    pub end: Millis,
    /// By the position of their names. It may be short of absent ones.
    pub values: Vec<Value>,
}

/// The default is an absent one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Value {
    pub mean: f32,
    /// The greatest among the samples that were joined.
    pub peak: f32,
    /// For how long it was measured.
    pub millis: u32,
}

impl Value {
    /// For a rate, how much it came to.
    pub fn sum(self) -> f64 {
        f64::from(self.mean) * f64::from(self.millis) / 1000.0
    }

    pub fn is_present(self) -> bool {
        self.millis > 0
    }

    pub fn join(self, other: Self) -> Self {
        match (self.millis, other.millis) {
            (0, _) => other,
            (_, 0) => self,
            (mine, theirs) => Self {
                mean: ((self.sum() + other.sum()) * 1000.0 / (f64::from(mine) + f64::from(theirs))) as f32,
                peak: self.peak.max(other.peak),
                millis: mine.saturating_add(theirs),
            },
        }
    }
}

impl Sample {
    pub fn value(&self, column: usize) -> Option<Value> {
        self.values.get(column).copied().filter(|value| value.is_present())
    }

    /// That of the last sample that it stands for.
    pub fn mark(&self) -> Mark {
        (self.boot, self.last)
    }

    pub fn millis(&self) -> u64 {
        self.end.saturating_sub(self.begin)
    }

    /// How many samples it stands for.
    pub fn count(&self) -> u64 {
        self.last.saturating_sub(self.first).saturating_add(1)
    }

    /// For how long it lies between these times.
    pub fn overlap(&self, from: Millis, to: Millis) -> u64 {
        self.end.min(to).saturating_sub(self.begin.max(from))
    }

    /// The part of one of its values that falls between these times.
    pub(super) fn clip(&self, value: Value, from: Millis, to: Millis) -> Value {
        let millis = u128::from(value.millis) * u128::from(self.overlap(from, to));
        Value { millis: (millis / u128::from(self.millis().max(1))) as u32, ..value }
    }

    pub(super) fn is_followed_by(&self, next: &Self) -> bool {
        (self.boot, self.last.saturating_add(1)) == (next.boot, next.first)
    }

    pub(super) fn absorb(&mut self, next: &Self) {
        (self.last, self.end) = (next.last, next.end.max(self.end));
        next.values.iter().enumerate().for_each(|(column, &value)| self.add(column, value));
    }

    pub(super) fn add(&mut self, column: usize, value: Value) {
        if value.is_present() {
            self.values.resize(self.values.len().max(column + 1), Value::default());
            self.values[column] = self.values[column].join(value);
        }
    }

    /// With each value in the column that `columns` gives for its own.
    fn moved(&self, columns: &[Option<usize>]) -> Self {
        let width = columns.iter().flatten().max().map_or(0, |last| last + 1);
        let mut moved = Self { values: Vec::with_capacity(width), ..*self };
        for (column, &value) in columns.iter().zip(&self.values) {
            column.iter().for_each(|&column| moved.add(column, value));
        }
        moved
    }
}

impl Series {
    /// Adds a sample with a later mark than all so far. Values that are not finite are absent.
    pub fn push<N: AsRef<str>>(
        &mut self,
        boot: u64,
        number: u64,
        begin: Millis,
        end: Millis,
        values: impl IntoIterator<Item = (N, f32)>,
    ) {
        self.make_room();
        let values_now = Vec::with_capacity(self.names.len());
        let mut sample = Sample { boot, first: number, last: number, begin, end, values: values_now };
        let millis = u32::try_from(sample.millis()).unwrap_or(u32::MAX);
        for (name, value) in values.into_iter().filter(|(_, value)| value.is_finite()) {
            if let Some(column) = self.column_for(name.as_ref(), || name.as_ref().into()) {
                sample.add(column, Value { mean: value, peak: value, millis });
            }
        }
        self.samples.push(sample);
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| **known == *name)
    }

    /// The samples that have this sensor.
    pub fn points<'a>(
        &'a self,
        name: &str,
    ) -> impl DoubleEndedIterator<Item = (&'a Sample, Value)> + use<'a> {
        let column = self.column(name);
        self.samples.iter().filter_map(move |sample| Some((sample, sample.value(column?)?)))
    }

    /// The mean in the last sample.
    pub fn latest(&self, name: &str) -> Option<f32> {
        Some(self.samples.last()?.value(self.column(name)?)?.mean)
    }

    /// All the means of the last sample.
    pub fn latest_values(&self) -> impl Iterator<Item = (&str, f32)> {
        let last = self.samples.last();
        let columns = self.names.iter().enumerate();
        columns.filter_map(move |(column, name)| Some((&**name, last?.value(column)?.mean)))
    }

    /// A sensor between two times. A sample counts as far as it lies between them.
    pub fn over(&self, name: &str, from: Millis, to: Millis) -> Option<Value> {
        let clipped = self.points(name).map(|(sample, value)| sample.clip(value, from, to));
        Some(clipped.fold(Value::default(), Value::join)).filter(|value| value.is_present())
    }

    /// The whole names of a sensor's parts.
    pub fn parts<'a>(&'a self, sensor: &'a str) -> impl Iterator<Item = &'a str> {
        let is_part = move |name: &&str| matches!(names::split(name), (whole, Some(_)) if whole == sensor);
        self.names.iter().map(|name| &**name).filter(is_part)
    }

    /// That of its last sample.
    pub fn mark(&self) -> Mark {
        self.samples.last().map_or((0, 0), Sample::mark)
    }

    /// The samples that begin after a mark.
    pub fn after(&self, mark: Mark) -> Self {
        let first = self.samples.partition_point(|sample| sample.mark() <= mark);
        self.excerpt(&self.samples[first..], |_| true)
    }

    /// Some of its samples, with those of the wanted sensors that they have.
    pub(super) fn excerpt(&self, samples: &[Sample], wanted: impl Fn(&str) -> bool) -> Self {
        let mut names = Vec::new();
        let columns = Vec::from_iter(self.names.iter().enumerate().map(|(column, name)| {
            (wanted(name) && samples.iter().any(|sample| sample.value(column).is_some())).then(|| {
                names.push(name.clone());
                names.len() - 1
            })
        }));
        Self { names, samples: samples.iter().map(|sample| sample.moved(&columns)).collect() }
    }

    /// Takes other samples of the same node. They replace those that share a mark with them.
    pub fn merge(&mut self, other: &Self) {
        self.make_room();
        let columns = Vec::from_iter(other.names.iter().map(|name| self.column_for(name, || name.clone())));
        for sample in other.samples.iter().filter(|sample| sample.first <= sample.last) {
            let from = self.samples.partition_point(|own| own.mark() < (sample.boot, sample.first));
            let to = self.samples.partition_point(|own| (own.boot, own.first) <= sample.mark());
            self.samples.splice(from..to.max(from), [sample.moved(&columns)]);
        }
    }

    fn column_for(&mut self, name: &str, shared: impl FnOnce() -> Arc<str>) -> Option<usize> {
        self.column(name).or_else(|| {
            (self.names.len() < NAMES_MAX).then(|| {
                self.names.push(shared());
                self.names.len() - 1
            })
        })
    }

    /// Sensors that are gone must not keep new ones out.
    fn make_room(&mut self) {
        let present =
            self.samples.last().map_or(0, |last| last.values.iter().filter(|v| v.is_present()).count());
        if self.names.len() == NAMES_MAX && present < NAMES_MAX {
            *self = self.excerpt(&self.samples, |name| self.latest(name).is_some());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(boot: u64, numbers: std::ops::RangeInclusive<u64>, name: &str) -> Series {
        let mut series = Series::default();
        numbers.for_each(|n| series.push(boot, n, n * 1000, (n + 1) * 1000, [(name, n as f32)]));
        series
    }

    #[test]
    fn a_sample_counts_as_far_as_it_lies_in_the_span() {
        let series = series(1, 1..=4, "a");
        assert_eq!(series.over("a", 1500, 3000), Some(Value { mean: 2.5 / 1.5, peak: 2.0, millis: 1500 }));
        assert_eq!((series.over("a", 0, 1000), series.over("b", 0, 9000)), (None, None));
    }

    #[test]
    fn merged_samples_find_their_place_and_their_columns() {
        let mut kept = series(2, 1..=2, "a");
        kept.merge(&series(1, 5..=6, "b"));
        kept.merge(&series(2, 2..=3, "b"));
        let marks = |name| Vec::from_iter(kept.points(name).map(|(sample, _)| sample.mark()));
        assert_eq!((marks("a"), marks("b")), (vec![(2, 1)], vec![(1, 5), (1, 6), (2, 2), (2, 3)]));
    }

    #[test]
    fn sensors_that_are_gone_make_room_for_new_ones() {
        let mut series = Series::default();
        for n in 1..2000 {
            series.push(1, n, n, n + 1, [("steady".to_owned(), 1.0), (format!("passing-{n}"), 2.0)]);
        }
        assert!(series.names.len() <= NAMES_MAX);
        assert_eq!((series.points("steady").count(), series.latest("passing-1999")), (1999, Some(2.0)));
    }
}
