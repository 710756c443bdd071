//! The values of one sample, and the counters as they stood at the one before.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

/// Of one kind, a sample names so many. The rest count only in the whole.
pub const PARTS_MAX: usize = 8;

pub type Values = Vec<(Arc<str>, f32)>;

#[derive(Default)]
pub struct Sheet {
    seconds: f64,
    values: Values,
    before: HashMap<String, u64>,
    now: HashMap<String, u64>,
}

/// How a sensor's parts make its whole.
#[derive(Clone, Copy)]
pub enum Whole {
    Sum,
    Most,
    Mean,
}

impl Sheet {
    pub fn begin(&mut self, length: Duration) {
        self.seconds = length.as_secs_f64();
        mem::swap(&mut self.before, &mut self.now);
        self.now.clear();
    }

    pub fn take(&mut self) -> Values {
        mem::take(&mut self.values)
    }

    pub fn set(&mut self, name: &str, value: impl Into<Option<f64>>) {
        self.values.extend(value.into().map(|value| (name.into(), value as f32)));
    }

    /// By how much a counter has grown in a second. `None` if it is new, or has been reset.
    pub fn growth(&mut self, counter: impl Into<String>, total: u64) -> Option<f64> {
        let counter = counter.into();
        let before = self.before.get(&counter).copied();
        self.now.insert(counter, total);
        Some(total.checked_sub(before?)? as f64 / self.seconds)
    }

    /// Sets a sensor to the growth of a counter, each step of which is worth `scale`.
    pub fn rate(&mut self, name: &str, total: u64, scale: f64) {
        let growth = self.growth(name, total);
        self.set(name, growth.map(|growth| growth * scale));
    }

    /// Sets a sensor from those parts that have a value, and each of them too if the machine has several.
    pub fn parts<'a>(
        &mut self,
        name: &str,
        whole: Whole,
        parts: impl Iterator<Item = (&'a str, Option<f64>)>,
    ) {
        let parts = Vec::from_iter(parts);
        let values = parts.iter().filter_map(|(_, value)| *value);
        let sum = values.clone().reduce(|sum, value| sum + value);
        self.set(
            name,
            match whole {
                Whole::Sum => sum,
                Whole::Most => values.reduce(f64::max),
                Whole::Mean => sum.map(|sum| sum / values.count() as f64),
            },
        );
        for (part, value) in parts.iter().take(if parts.len() > 1 { PARTS_MAX } else { 0 }) {
            self.set(&format!("{name}:{part}"), *value);
        }
    }
}
