//! The peers' figures, and the rows that set RiDE's beside them.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::Args;

#[derive(Clone, Copy)]
pub struct Figure(pub f64, pub Unit);

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    PerSecond,
    MegabytesPerSecond,
    Seconds,
    Microseconds,
    Mebibytes,
}

/// Each peer's name and figure.
pub type Peers = Vec<(String, f64)>;

impl Args {
    /// One figure of each peer. The harness runs them in a sandbox that has only loopback.
    pub fn ask(&self, peers: &[&str], workload: &str, figure: &str, options: &[&str]) -> Result<Peers> {
        static RUNS: Mutex<BTreeMap<String, Value>> = Mutex::new(BTreeMap::new());
        let Some(folder) = &self.peers else { return Ok(Peers::new()) };
        let mut runs = RUNS.lock().unwrap_or_else(PoisonError::into_inner);
        let ask = |&peer: &&str| {
            let key = format!("{peer} {workload} {options:?}");
            if !runs.contains_key(&key) {
                let mut harness = Command::new("python3");
                harness.arg(folder.join("run.py")).args([
                    peer,
                    workload,
                    "--repeat",
                    &self.repeat.to_string(),
                ]);
                let output = harness.args(options).output()?;
                ensure!(
                    output.status.success(),
                    "{peer} failed: {}",
                    String::from_utf8_lossy(&output.stderr)
                );
                runs.insert(key.clone(), serde_json::from_slice(&output.stdout)?);
            }
            let value = runs[&key][figure].as_f64().with_context(|| format!("{peer} gave no {figure}"))?;
            Ok((peer.to_owned(), value))
        };
        peers.iter().map(ask).collect()
    }

    /// The ratio is to the best peer. The targets are the ratio that must be reached, and the aim.
    pub fn compare(
        &self,
        workload: &str,
        ours: Figure,
        peers: &[(String, f64)],
        targets: [f64; 2],
    ) -> Result<()> {
        let Figure(value, unit) = ours;
        let ratios =
            peers.iter().map(|(_, theirs)| if unit.is_rate() { value / theirs } else { theirs / value });
        let Some(ratio) = ratios.min_by(f64::total_cmp) else {
            alone(workload, ours);
            return Ok(());
        };
        let theirs =
            Vec::from_iter(peers.iter().map(|(peer, value)| format!("{peer} {}", Figure(*value, unit))));
        let [must, aim] = targets;
        println!(
            "| {workload} | {ours} | {} | {} × | {must} × | {aim} × |",
            theirs.join(", "),
            rounded(ratio)
        );
        if let Some(path) = &self.record {
            let line = json!({"workload": workload, "ratio": ratio, "must": must, "aim": aim});
            writeln!(File::options().create(true).append(true).open(path)?, "{line}")?;
        }
        Ok(())
    }
}

pub fn print_heading() {
    println!("| Workload | RiDE | Peers | Ratio to the best | Target | Aim |\n|---|---|---|---|---|---|");
}

/// A row that has no peer.
pub fn alone(workload: &str, ours: Figure) {
    println!("| {workload} | {ours} | | | | |");
}

impl Unit {
    fn is_rate(self) -> bool {
        matches!(self, Self::PerSecond | Self::MegabytesPerSecond)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.1 {
            Unit::PerSecond => "/s",
            Unit::MegabytesPerSecond => " MB/s",
            Unit::Seconds => " s",
            Unit::Microseconds => " µs",
            Unit::Mebibytes => " MiB",
        };
        write!(f, "{}{unit}", rounded(self.0))
    }
}

/// To three significant digits.
fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}
