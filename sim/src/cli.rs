//! The `ride-sim` command.

use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, ValueEnum};
use ride_closure::Host;
use serde_json::json;

use crate::{Choices, Program, Report, Scenario, shrink, simulate};

const NODES_MAX: i64 = 65_536;

/// A soak stops after this many seeds have failed.
const FAILURES_MAX: u64 = 10;

/// Runs RiDE's nodes in simulated time, and checks their promises.
#[derive(Parser)]
#[command(name = "ride-sim", version)]
enum Cli {
    /// Simulate one world. Shell code is not run.
    Run(Run),
    /// Simulate the generated programs of many seeds.
    Soak {
        /// The seeds, with the end left out.
        #[arg(long, value_name = "A..B", value_parser = seeds)]
        seeds: Range<u64>,
        #[command(flatten)]
        world: WorldArgs,
    },
}

#[derive(Args)]
struct Run {
    /// The program. Without it, the seed generates some.
    file: Option<PathBuf>,
    /// Override a param of FILE.
    #[arg(long, value_name = "ID=VALUE", value_parser = setting, requires = "file")]
    set: Vec<(String, String)>,
    /// Decides everything that is not given.
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    world: WorldArgs,
    /// Print the figures as one line of JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct WorldArgs {
    /// How many nodes. The seed decides if this is left out.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=NODES_MAX))]
    nodes: Option<u32>,
    /// How many clusters they form. The seed decides if this is left out.
    #[arg(long, value_name = "C", value_parser = clap::value_parser!(u32).range(1..=NODES_MAX))]
    clusters: Option<u32>,
    /// Which faults to inject.
    #[arg(long, value_enum, default_value = "none")]
    faults: Faults,
    /// If an invariant breaks, look for a smaller world and program that break it too.
    #[arg(long)]
    shrink: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Faults {
    None,
}

/// Exits with 0 if every invariant held, 1 if one broke, and 2 if the arguments or the program were refused.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse() {
        Cli::Run(arguments) => run(&arguments),
        Cli::Soak { seeds, world } => soak(seeds, &world),
    };
    match outcome {
        Ok(held) => ExitCode::from(u8::from(!held)),
        Err(message) => {
            eprintln!("{}", message.trim_end());
            ExitCode::from(2)
        }
    }
}

fn run(arguments: &Run) -> Result<bool, String> {
    let scenario = arguments.scenario()?;
    let report = simulate(&scenario);
    print(&if arguments.json {
        figures(&scenario, &report).to_string()
    } else {
        summary(&scenario, &report)
    })?;
    let mut words = Vec::from_iter(arguments.file.iter().map(|file| file.to_string_lossy().into_owned()));
    words.extend(arguments.set.iter().flat_map(|(id, value)| ["--set".to_owned(), format!("{id}={value}")]));
    Ok(arguments.world.review(scenario, &report, words))
}

fn soak(seeds: Range<u64>, world: &WorldArgs) -> Result<bool, String> {
    let (mut tried, mut failed, mut closures) = (0_u64, 0, 0);
    for seed in seeds {
        let held = match Scenario::of_seed(seed, world.choices()?) {
            Ok(scenario) => {
                let report = simulate(&scenario);
                closures += report.closures();
                world.review(scenario, &report, Vec::new())
            }
            Err(error) => {
                eprintln!("seed {seed}: {error}");
                false
            }
        };
        (tried, failed) = (tried + 1, failed + u64::from(!held));
        if failed == FAILURES_MAX {
            break;
        }
        if tried % 1000 == 0 {
            eprintln!("{tried} seeds so far, {failed} failed");
        }
    }
    print(&format!("{tried} seeds, {failed} failed, {closures} closures"))?;
    Ok(failed == 0)
}

impl Run {
    fn scenario(&self) -> Result<Scenario, String> {
        let program = self.file.as_ref().map(|file| read(file, &self.set)).transpose()?;
        let choices = Choices { program, ..self.world.choices()? };
        Scenario::of_seed(self.seed, choices).map_err(|error| error.to_string())
    }
}

impl WorldArgs {
    fn choices(&self) -> Result<Choices, String> {
        if let Some((nodes, clusters)) =
            self.nodes.zip(self.clusters).filter(|(nodes, clusters)| nodes < clusters)
        {
            return Err(format!("error: {nodes} nodes cannot form {clusters} clusters"));
        }
        let size = |size: Option<u32>| size.map(|size| size as usize);
        Ok(Choices { program: None, nodes: size(self.nodes), clusters: size(self.clusters) })
    }

    /// Prints what broke and how to replay it, given the `words` that name the program. Tells whether all held.
    fn review(&self, scenario: Scenario, report: &Report, mut words: Vec<String>) -> bool {
        let Some(first) = report.violations.first() else { return true };
        for (flag, value) in [
            ("--seed", Some(scenario.seed)),
            ("--nodes", self.nodes.map(u64::from)),
            ("--clusters", self.clusters.map(u64::from)),
        ] {
            words.extend(value.into_iter().flat_map(|value| [flag.to_owned(), value.to_string()]));
        }
        if self.shrink {
            let small = shrink(scenario, first.checker);
            eprint!("After shrinking, {}", describe(&small, &simulate(&small)));
        } else {
            eprint!("{}", describe(&scenario, report));
        }
        eprintln!("Replay: ride-sim run {}\n", shell_words::join(words));
        false
    }
}

/// A failure as a person needs it: the seed, what broke, the world and its programs.
pub fn describe(scenario: &Scenario, report: &Report) -> String {
    let mut text = format!("seed {} breaks an invariant:\n", scenario.seed);
    report.violations.iter().for_each(|violation| _ = writeln!(text, "  {violation}"));
    let joiners = scenario.nodes.iter().filter(|node| node.joins_at.is_some()).count();
    let _ = writeln!(
        text,
        "World: {} nodes in {} clusters, {joiners} joining",
        scenario.nodes.len(),
        clusters(scenario)
    );
    for (spec, job) in scenario.jobs.iter().zip(&report.jobs) {
        let name = job.status.as_ref().map_or("A job".to_owned(), |status| format!("Job {}", status.job));
        let cancel = spec.cancel_after.map_or(String::new(), |delay| format!(", cancelled after {delay:?}"));
        let fail_fast = if spec.fail_fast { ", failing fast" } else { "" };
        let _ =
            writeln!(text, "{name}, from node-{} at {:?}{cancel}{fail_fast}:", spec.origin, spec.submit_at);
        spec.program
            .text
            .lines()
            .zip(1..)
            .for_each(|(line, number)| _ = writeln!(text, "{number:4}  {line}"));
    }
    text
}

fn clusters(scenario: &Scenario) -> usize {
    scenario.nodes.iter().map(|node| node.cluster + 1).max().unwrap_or(0)
}

fn figures(scenario: &Scenario, report: &Report) -> serde_json::Value {
    let states: Vec<_> =
        report.jobs.iter().map(|job| job.status.as_ref().map(|status| status.state)).collect();
    json!({
        "seed": scenario.seed,
        "nodes": scenario.nodes.len(),
        "clusters": clusters(scenario),
        "jobs": states,
        "closures": report.closures(),
        "simulated_seconds": report.simulated().as_secs_f64(),
        "messages": report.messages(),
        "max_links": report.max_links(),
        "busiest_node_messages": report.busiest_node_messages(),
        "peak_stored_bytes": report.stored_bytes_peak,
        "faults": scenario.losses.len(),
        "violations": report.violations,
        "trace_digest": report.trace_digest,
    })
}

fn summary(scenario: &Scenario, report: &Report) -> String {
    let figures = figures(scenario, report);
    let rows = figures.as_object().into_iter().flatten().filter(|(key, _)| *key != "violations");
    let rows = rows.map(|(key, value)| {
        format!("{:22} {}\n", key.replace('_', " "), value.to_string().replace(['"', '[', ']'], ""))
    });
    rows.collect::<String>()
        + if report.violations.is_empty() { "Every invariant held." } else { "An invariant broke." }
}

fn print(text: &str) -> Result<(), String> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("error: cannot print: {error}"))
        }
        _ => Ok(()),
    }
}

fn seeds(text: &str) -> Result<Range<u64>, String> {
    let range = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range
        .filter(|range| !range.is_empty())
        .ok_or_else(|| "give two numbers such as 0..100, the first below the second".to_owned())
}

fn setting(text: &str) -> Result<(String, String), String> {
    let (id, value) = text.split_once('=').ok_or("give a param and its value, such as N=100")?;
    Ok((id.to_owned(), value.to_owned()))
}

fn read(file: &Path, sets: &[(String, String)]) -> Result<Program, String> {
    let text = std::fs::read_to_string(file)
        .map_err(|error| format!("error: cannot read {}: {error}", file.display()))?;
    let mut disk = Disk { program_folder: file.parent().unwrap_or(Path::new("")).to_owned() };
    Program::compile(&file.to_string_lossy(), &text, sets, &mut disk).map_err(|error| error.to_string())
}

/// The real disk, for the names of the files that a program loads. Their bytes are never read.
struct Disk {
    program_folder: PathBuf,
}

impl Host for Disk {
    fn list(&mut self, folder: &str) -> io::Result<Vec<OsString>> {
        std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn exists(&mut self, path: &str) -> io::Result<bool> {
        std::fs::exists(path)
    }

    /// Code files only decide which params their code sees, and no code runs here.
    fn read_code(&mut self, path: &str, _: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        std::fs::metadata(self.program_folder.join(path)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_simulated_with_its_params_in_the_world_that_is_asked_for() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("main.ride");
        std::fs::write(&file, "param N = 1; Part.i : 'exit 1' for i in 0..N;").unwrap();
        let words =
            ["ride-sim", "run", file.to_str().unwrap(), "--set", "N=30", "--nodes", "4", "--clusters", "2"];
        let Cli::Run(arguments) = Cli::parse_from(words) else { panic!("it is a run") };
        let scenario = arguments.scenario().unwrap();
        let figures = figures(&scenario, &simulate(&scenario));
        let known = ["nodes", "clusters", "closures", "faults"].map(|key| figures[key].as_u64());
        assert_eq!(known, [4, 2, 30, 0].map(Some));
        for key in ["simulated_seconds", "messages", "max_links", "busiest_node_messages"] {
            assert!(figures[key].as_f64() > Some(0.0), "{key}");
        }
        assert!(figures["trace_digest"].is_string());
    }

    #[test]
    fn senseless_arguments_are_refused() {
        for words in ["soak --seeds 5..2", "run --nodes 0", "run --set N=1", "run --faults some"] {
            assert!(
                Cli::try_parse_from(["ride-sim"].into_iter().chain(words.split(' '))).is_err(),
                "{words}"
            );
        }
    }
}
