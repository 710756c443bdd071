//! Joining samples, so that a history stays within its bound.

use super::{Mark, Sample, Series, names};

/// Reports need the times in which closures ran, so those thin later than idle ones, and their edges last of all.
const BUSY_WEIGHT: f64 = 16.0;
const EDGE_WEIGHT: f64 = 256.0;

impl Series {
    /// Leaves at most so many samples. Those that are short for their age are joined first. The last stays as it is.
    pub fn thin(&mut self, limit: usize) {
        if self.samples.len() <= limit {
            return;
        }
        // Going somewhat below the limit makes this rare.
        let target = (limit - limit / 8).max(1);
        while self.samples.len() > target {
            let costs = self.joining_costs();
            let mut sorted = Vec::from_iter(costs.iter().copied().flatten());
            sorted.sort_by(f64::total_cmp);
            let surplus = self.samples.len() - target;
            let Some(&dearest) = sorted.get(surplus.min(sorted.len().div_ceil(4)).saturating_sub(1)) else {
                // Each is of another boot.
                self.samples.drain(..surplus);
                return;
            };
            let (mut costs, mut has_grown) = (costs.into_iter(), false);
            self.samples.dedup_by(|next, sample| {
                has_grown = costs.next().flatten().is_some_and(|cost| cost <= dearest) && !has_grown;
                has_grown.then(|| sample.absorb(next)).is_some()
            });
        }
    }

    /// Joins neighbours for as long as they span no more than so many milliseconds together.
    pub fn coarsen(&mut self, millis: u64) {
        self.samples.dedup_by(|next, sample| {
            let fits = sample.is_followed_by(next) && next.end.saturating_sub(sample.begin) <= millis;
            fits.then(|| sample.absorb(next)).is_some()
        });
    }

    /// Whether closures ran in any sample after a mark.
    pub fn is_busy_after(&self, mark: Mark) -> bool {
        let mut later = self.points(names::SLOTS_USED).rev().take_while(|(sample, _)| sample.mark() > mark);
        later.any(|(_, used)| used.peak > 0.0)
    }

    /// For each sample and the next, unless they cannot be joined.
    fn joining_costs(&self) -> Vec<Option<f64>> {
        let Some((last, earlier)) = self.samples.split_last() else { return Vec::new() };
        let slots = self.column(names::SLOTS_USED);
        let is_busy = |sample: &Sample| slots.and_then(|at| sample.value(at)).is_some_and(|v| v.peak > 0.0);
        let cost = |sample: &Sample, next: &Sample| {
            let weight = match (is_busy(sample), is_busy(next)) {
                (false, false) => 1.0,
                (true, true) => BUSY_WEIGHT,
                _ => EDGE_WEIGHT,
            };
            let age = last.end.saturating_sub(next.end).max(1);
            weight * (sample.millis() as f64 + next.millis() as f64) / age as f64
        };
        let pairs = earlier.windows(2);
        pairs.map(|pair| pair[0].is_followed_by(&pair[1]).then(|| cost(&pair[0], &pair[1]))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_sums_peaks_the_latest_samples_and_a_job_of_long_ago() {
        let (mut series, job) = (Series::default(), 100..110);
        for n in 1..=20_000 {
            let values = [("rate", (n % 7) as f32), (names::SLOTS_USED, f32::from(job.contains(&n)))];
            series.push(1, n, n * 1000, (n + 1) * 1000, values);
            series.thin(512);
            assert!(series.samples.len() <= 512);
        }
        let rate = series.over("rate", 0, u64::MAX).unwrap();
        let sum: u64 = (1..=20_000).map(|n| n % 7).sum();
        assert!((rate.sum() / sum as f64 - 1.0).abs() < 1e-4 && rate.peak == 6.0, "{rate:?}");
        assert_eq!(series.samples.iter().map(Sample::count).sum::<u64>(), 20_000);
        assert!(series.samples.iter().rev().take(30).all(|sample| sample.count() == 1));
        assert_eq!(series.over(names::SLOTS_USED, job.start * 1000, job.end * 1000).unwrap().mean, 1.0);
    }

    #[test]
    fn the_oldest_boots_go_when_nothing_can_be_joined() {
        let mut series = Series::default();
        (1..=20).for_each(|boot| series.push(boot, 1, boot, boot + 1, [("a", 1.0)]));
        series.thin(4);
        assert_eq!(Vec::from_iter(series.samples.iter().map(|sample| sample.boot)), [17, 18, 19, 20]);
    }
}
