//! What held a job up. `docs/report.md` gives each kind's rule.
//!
//! Blame rests on what the job's own closures did. Sensors see all that runs on a machine, so they only tell one cause of
//! a wait from another, and add to the evidence.

mod crowding;
mod idleness;
mod tiny;
mod waits;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::path::Link;
use crate::records::Records;

/// How many rules or nodes a finding names.
const CULPRITS_MAX: usize = 3;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// Whole sentences, like each piece of evidence and the remedy.
    pub summary: String,
    pub evidence: Vec<String>,
    pub remedy: String,
    /// About how much of the job's time it took.
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Kind {
    Disk,
    Network,
    Paging,
    NetworkFilesystem,
    Imbalance,
    Serial,
    TinyClosures,
    Oversubscribed,
}

impl From<Kind> for &str {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Disk => "disk",
            Kind::Network => "network",
            Kind::Paging => "paging",
            Kind::NetworkFilesystem => "network-filesystem",
            Kind::Imbalance => "imbalance",
            Kind::Serial => "serial",
            Kind::TinyClosures => "tiny-closures",
            Kind::Oversubscribed => "oversubscribed",
        }
    }
}

pub(crate) fn find(records: &Records, path: &[Link]) -> Vec<Finding> {
    let mut findings = waits::find(records, path);
    findings.extend(crowding::find(records));
    findings.extend(idleness::find(records, path));
    findings.extend(tiny::find(records));
    findings.iter_mut().for_each(|finding| finding.seconds = (finding.seconds * 1e6).round() / 1e6);
    findings.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    findings
}

/// The few keys with the greatest sums, the greatest first.
fn culprits<K: Ord>(amounts: impl IntoIterator<Item = (K, f64)>) -> Vec<(K, f64)> {
    let mut sums = BTreeMap::<K, f64>::new();
    amounts.into_iter().for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
    let mut sums = Vec::from_iter(sums.into_iter().filter(|(_, sum)| *sum > 0.0));
    sums.sort_by(|a, b| b.1.total_cmp(&a.1));
    let least = sums.first().map_or(0.0, |first| first.1 / 20.0);
    sums.into_iter().take(CULPRITS_MAX).filter(|(_, sum)| *sum >= least).collect()
}

/// A sentence on the means of some of a node's sensors, if it has any of them. Each has the words that follow its value.
fn sensed(records: &Records, node: usize, sensors: &[(&str, &str)]) -> Option<String> {
    let node = &records.nodes[node];
    let show = |(name, words): &(&str, &str)| {
        let mean = node.sensed(records, name).filter(|&mean| mean > 0.0)?;
        Some(format!("{} {words}", ride_monitor::sensors::names::show(name, mean)))
    };
    let parts = Vec::from_iter(sensors.iter().filter_map(show));
    (!parts.is_empty()).then(|| format!("The machine of node {} had {}.", node.id, parts.join(", ")))
}
