//! Times RiDE beside its peers, in turn and in one run, on two slots: `cargo bench -- --peers DIR`. Name sections to run
//! only those: `cargo bench --bench speed -- chain find`.
//!
//! Every clock is outside the product, every network is started beforehand, and every result is checked.

mod blocks;
mod growth;
mod monitoring;
mod network;
mod nodes;
mod opencl;
mod peers;
mod python;
mod search;
mod shell;
mod sizes;
mod startup;
mod survival;
mod watching;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::network::Network;

#[derive(Parser)]
struct Args {
    /// What to time [default: all]
    sections: Vec<Section>,
    /// The folder of the peers' harness. Without it, only RiDE is timed.
    #[arg(long)]
    peers: Option<PathBuf>,
    /// Timed runs of each workload; the median counts.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    repeat: u16,
    /// Makes the jobs that have no peer this many times smaller, to try the benchmark out.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100))]
    shrink: u64,
    /// Append each comparison with the peers to this file, as a line of JSON.
    #[arg(long)]
    record: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    Calls,
    Chain,
    Tree,
    Stencil,
    Shell,
    System,
    Large,
    Matrix,
    Huge,
    Startup,
    Millions,
    Sizes,
    Receipts,
    Monitoring,
    Recovery,
    Loops,
    Publishing,
    Find,
    Opencl,
    Nodes,
    Watch,
    Fold,
}

fn main() -> Result<()> {
    let args = Args::parse();
    peers::print_heading();
    for section in if args.sections.is_empty() { Section::value_variants() } else { &args.sections } {
        match section {
            Section::Calls => python::calls(&args)?,
            Section::Chain => python::chain(&args)?,
            Section::Tree => python::tree(&args)?,
            Section::Stencil => python::stencil(&args)?,
            Section::Shell => shell::shell(&args)?,
            Section::System => shell::system(&args)?,
            Section::Large => blocks::large(&args)?,
            Section::Matrix => blocks::matrix(&args)?,
            Section::Huge => blocks::huge(&args)?,
            Section::Startup => startup::startup(&args)?,
            Section::Millions => sizes::closures(&args)?,
            Section::Sizes => sizes::growth(&args)?,
            Section::Receipts => survival::receipts(&args)?,
            Section::Monitoring => monitoring::monitoring(&args)?,
            Section::Recovery => survival::recovery(&args)?,
            Section::Loops => growth::loops(&args)?,
            Section::Publishing => growth::publishing(&args)?,
            Section::Find => search::find(&args)?,
            Section::Opencl => opencl::closures(&args)?,
            Section::Nodes => nodes::nodes(&args)?,
            Section::Watch => watching::watch(&args)?,
            Section::Fold => watching::fold(&args)?,
        }
    }
    Ok(())
}

impl Args {
    /// The first run warms up.
    fn median(&self, mut run: impl FnMut() -> Result<Duration>) -> Result<f64> {
        run()?;
        self.medians([()], |()| run()).map(|[seconds]| seconds)
    }

    /// The cases take turns, so that a change in the machine's speed touches them alike.
    fn medians<T: Copy, const N: usize>(
        &self,
        cases: [T; N],
        mut run: impl FnMut(T) -> Result<Duration>,
    ) -> Result<[f64; N]> {
        let mut samples = cases.map(|_| Vec::new());
        for _ in 0..self.repeat {
            for (case, samples) in cases.into_iter().zip(&mut samples) {
                samples.push(run(case)?);
            }
        }
        Ok(samples.map(|mut samples| {
            samples.sort();
            samples[samples.len() / 2].as_secs_f64()
        }))
    }
}

/// Each closure's `code` must write its own `i`. `options` is a `with` clause, or empty.
fn fan_out(network: &Network, code: &str, options: &str, count: u64) -> Result<Duration> {
    let program = format!(
        "Item.i : {code} for i in 0..{count} {options};
         Sum = Item.* : system.sum;
         () = Sum : home.'save out';"
    );
    network.time(&program, &format!("{}\n", count * (count - 1) / 2))
}
