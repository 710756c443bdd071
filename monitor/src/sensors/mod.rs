//! What a node measures of its machine: samples, their thinning history, and the answers to questions about them.

pub mod names;
mod query;
mod series;
mod thinning;
mod total;

pub use query::{NodeReadings, POINTS_MAX, Presence, Query, Readings, Span, Survey};
pub use series::{Mark, Millis, NAMES_MAX, Sample, Series, Value};

/// Swapping, or reading back pages that were evicted, at this many bytes a second is paging.
const PAGING_BYTES_MIN: f32 = (2 << 20) as f32;
/// Programs that `read` a large file twice cause refaults too, but no faults.
const PAGING_FAULTS_MIN: f32 = 20.0;

/// Whether the machine was short of memory, given the means of its sensors over some time.
pub fn is_paging(mean: impl Fn(&str) -> Option<f32>) -> bool {
    let mean = |name| mean(name).unwrap_or(0.0);
    mean(names::SWAP_IN) + mean(names::SWAP_OUT) >= PAGING_BYTES_MIN
        || (mean(names::REFAULTS) >= PAGING_BYTES_MIN && mean(names::MAJOR_FAULTS) >= PAGING_FAULTS_MIN)
}
