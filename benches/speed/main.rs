//! Times RiDE beside its peers, in turn and in one run, on two slots: `cargo bench -- --peers DIR`. Then it times
//! receipts, recovery, loops, publishing, `ride find` and OpenCL. Name sections to run only those:
//! `cargo bench --bench speed -- receipts find`.
//!
//! Every clock is outside the product, every network is started beforehand, and every result is checked.

mod growth;
mod network;
mod opencl;
mod python;
mod search;
mod survival;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::network::{Network, wait_until};

const SHELL_CLOSURES: u64 = 2_000;
const SYSTEM_CLOSURES: u64 = 1_000_000;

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
    /// Makes the jobs of all sections but `speed` this many times smaller, to try the benchmark out.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=100))]
    shrink: u64,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    Speed,
    Python,
    Receipts,
    Recovery,
    Loops,
    Publishing,
    Find,
    Opencl,
}

fn main() -> Result<()> {
    let args = Args::parse();
    for section in if args.sections.is_empty() { Section::value_variants() } else { &args.sections } {
        match section {
            Section::Speed => speed(&args)?,
            Section::Python => python::calls(&args)?,
            Section::Receipts => survival::receipts(&args)?,
            Section::Recovery => survival::recovery(&args)?,
            Section::Loops => growth::loops(&args)?,
            Section::Publishing => growth::publishing(&args)?,
            Section::Find => search::find(&args)?,
            Section::Opencl => opencl::closures(&args)?,
        }
        println!();
    }
    Ok(())
}

fn speed(args: &Args) -> Result<()> {
    let (one, two) = (Network::start(&[2], &[])?, Network::start(&[1, 1], &[])?);
    println!("| Workload | RiDE | Peer | Ratio |\n|---|---|---|---|");

    let seconds = args.median(|| shell(&one, SHELL_CLOSURES))?;
    for peer in ["hyperqueue", "make"] {
        let theirs = args.peer(peer, "shell-fanout", "seconds")?;
        let shown = theirs.map(|theirs| (format!("{peer}, {theirs:.2} s"), theirs / seconds));
        row("2,000 shell closures and a gather", &format!("{seconds:.2} s"), shown);
    }

    let ray = args.peer("ray", "noop-fanout", "tasks_per_s")?;
    for (network, nodes) in [(&one, "one node"), (&two, "two nodes")] {
        let few = args.median(|| system(network, SYSTEM_CLOSURES / 10))?;
        let many = args.median(|| system(network, SYSTEM_CLOSURES))?;
        let rate = SYSTEM_CLOSURES as f64 / many;
        let shown = ray.map(|ray| (format!("ray, {ray:.0}/s"), rate / ray));
        row(&format!("1,000,000 `system` closures and a gather, {nodes}"), &format!("{rate:.0}/s"), shown);
        let growth = format!("{:.2} times", many / 10.0 / few);
        row(&format!("Time per closure from 100,000 to 1,000,000, {nodes}"), &growth, None);
    }

    let seconds = args.median(|| first_of_ten_million(&one))?;
    row("First closure of a map over ten million", &format!("{seconds:.3} s"), None);
    row(
        "Most room for 1,000 blocks of 10 MB, each reduced at once",
        &format!("{} MB", room(&one)? / 1_000_000),
        None,
    );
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

    /// One figure of a peer. The harness runs it in a sandbox that has only loopback.
    fn peer(&self, peer: &str, workload: &str, figure: &str) -> Result<Option<f64>> {
        let Some(folder) = &self.peers else { return Ok(None) };
        let harness = folder.join("run.py");
        let mut command = Command::new("python3");
        let output =
            command.arg(&harness).args([peer, workload, "--repeat", &self.repeat.to_string()]).output()?;
        ensure!(output.status.success(), "{peer} failed: {}", String::from_utf8_lossy(&output.stderr));
        let row: serde_json::Value = serde_json::from_slice(&output.stdout)?;
        row[figure].as_f64().map(Some).with_context(|| format!("{peer} gave no {figure}"))
    }
}

fn row(workload: &str, ours: &str, peer: Option<(String, f64)>) {
    let (theirs, ratio) =
        peer.map_or_else(Default::default, |(theirs, ratio)| (theirs, format!("{ratio:.1} ×")));
    println!("| {workload} | {ours} | {theirs} | {ratio} |");
}

fn shell(network: &Network, count: u64) -> Result<Duration> {
    let expected: String = (0..count).map(|i| format!("{i}\n")).collect();
    let program = format!(
        "Part.i : 'echo $i > Part' for i in 0..{count};
         All = Part.* : 'cat Part/* > All';
         () = All : home.'save out';"
    );
    network.time(&program, &expected)
}

fn system(network: &Network, count: u64) -> Result<Duration> {
    fan_out(network, "system.'calc i'", "", count)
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

fn first_of_ten_million(network: &Network) -> Result<Duration> {
    let folder = tempfile::tempdir()?;
    let mark = folder.path().join("mark");
    let program = format!(
        "param MARK = '{}';
         Item.i : ': > \"$MARK\"; echo $i > Item' for i in 0..10000000;
         Sum = Item.* : system.sum;",
        mark.display()
    );
    let began = Instant::now();
    let job = network.submit(&program, &["--detach"])?;
    wait_until("the first closure", || mark.exists())?;
    let elapsed = began.elapsed();
    network.ride(&["cancel", job.trim()])?;
    Ok(elapsed)
}

/// The most bytes seen in the node's folder while the job ran.
fn room(network: &Network) -> Result<u64> {
    let program = "Big.i : 'head -c 10000000 /dev/zero > Big' for i in 0..1000;
                   Size.i = Big.i : 'wc -c < Big > Size';
                   Sum = Size.* : system.sum;
                   () = Sum : home.'save out';";
    let before = network.disk();
    Ok(network.peak_disk(|| network.time(program, "10000000000\n"))?.saturating_sub(before))
}
