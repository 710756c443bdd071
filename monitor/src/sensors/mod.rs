//! What a node measures of its machine: samples, their thinning history, and the answers to questions about them.

pub mod lines;
pub mod names;
mod query;
mod series;
mod thinning;
mod total;

use std::time::{Duration, UNIX_EPOCH};

pub use query::{NodeReadings, POINTS_MAX, Presence, Query, Readings, Span, Survey};
pub use series::{Mark, Millis, NAMES_MAX, Sample, Series, Value};

/// Swapping, or reading back pages that were evicted, at this many bytes a second is paging.
const PAGING_BYTES_MIN: f32 = (2 << 20) as f32;
/// Programs that `read` a large file twice cause refaults too, but no faults, and any busy machine has a few faults.
/// Few count only if they hold threads up, as on a slow disk, or where each reads far ahead.
const PAGING_FAULTS_MIN: (f32, f32) = (2.0, 200.0);
const PAGING_PRESSURE_MIN: f32 = 0.1;

/// As RFC 3339 spells it.
pub fn date(time: Millis) -> String {
    // The formatter fails on a later one, and the number comes from another machine's clock.
    const END_OF_YEAR_9999: Millis = 253_402_300_799_000;
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time.min(END_OF_YEAR_9999)))
        .to_string()
}

/// Whether the machine was short of memory, given the means of its sensors over some time.
pub fn is_paging(mean: impl Fn(&str) -> Option<f32>) -> bool {
    pages_by(names::MAJOR_FAULTS, mean)
}

/// The same, unless nothing is swapped and the faults are those of other programs than the node's.
pub fn is_paging_here(mean: impl Fn(&str) -> Option<f32>) -> bool {
    pages_by(names::OWN_FAULTS, mean)
}

fn pages_by(faults: &str, mean: impl Fn(&str) -> Option<f32>) -> bool {
    let mean = |name| mean(name).unwrap_or(0.0);
    let is_stalled = mean(names::PRESSURE_MEMORY) >= PAGING_PRESSURE_MIN;
    let faults_min = if is_stalled { PAGING_FAULTS_MIN.0 } else { PAGING_FAULTS_MIN.1 };
    mean(names::SWAP_IN) + mean(names::SWAP_OUT) >= PAGING_BYTES_MIN
        || (mean(names::REFAULTS) >= PAGING_BYTES_MIN && mean(faults) >= faults_min)
}
