//! The `ride-sim` command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;

use clap::{ArgAction, Args, CommandFactory, Parser, ValueEnum};
use ride_closure::Host;
use ride_trust::Checking;
use serde_json::json;

use crate::identity::spell_typed;
use crate::{
    Addition, Choices, CrowdChoice, Faults, NodeSpec, Program, Report, SMALL_WORLD_NODES_MAX, Scenario,
    SensorTraffic, print_trace, shrink, simulate,
};

const NODES_MAX: i64 = 65_536;
const SLOTS_MAX: i64 = 4096;
const VOLUNTEERS_MAX: i64 = 100_000;
const WARM_UP_MAX: i64 = 2_000_000;

/// A soak stops after this many seeds have failed.
const FAILURES_MAX: u64 = 10;

/// Runs RiDE's nodes in simulated time, and checks their promises.
#[derive(Parser)]
#[command(name = "ride-sim", version)]
enum Cli {
    /// Simulate one world. Shell code is not run.
    Run(Run),
    /// Simulate the generated programs of many seeds, on all cores.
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
    /// Also count what a distributed hash table would have sent for the same run, with one message for each name.
    #[arg(long)]
    per_name: bool,
    /// Print what happens: faults, views and requests; twice for closures and blocks; thrice for packets.
    #[arg(long, short, action = ArgAction::Count)]
    trace: u8,
}

#[derive(Args)]
struct WorldArgs {
    /// How many nodes. The seed decides if this is left out.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=NODES_MAX))]
    nodes: Option<u32>,
    /// How many clusters they form. The seed decides if this is left out.
    #[arg(long, value_name = "C", value_parser = clap::value_parser!(u32).range(1..=NODES_MAX))]
    clusters: Option<u32>,
    /// Which faults to inject. The default is none for `run`, and all for `soak`.
    #[arg(long, value_enum)]
    faults: Option<Faults>,
    /// Have every node take samples, and the network raise alerts, and check both.
    #[arg(long)]
    sensors: bool,
    /// Upload so many versions of an application while faults strike, and check that none is lost.
    #[arg(long, value_name = "N")]
    uploads: Option<u8>,
    /// Share the network between users, with queues whose quotas change, blocked nodes and held users.
    #[arg(long, conflicts_with = "sensors")]
    queues: bool,
    /// How many slots each node has. The seed decides if this is left out.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=SLOTS_MAX))]
    slots: Option<u32>,
    /// Open the jobs to so many volunteers, with a slot each.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=VOLUNTEERS_MAX))]
    volunteers: Option<u32>,
    /// The per cent of them that go for good, each in the middle of a closure.
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(..=100), requires = "volunteers")]
    vanish: Option<u32>,
    /// The per cent of them that always return wrong bytes, all the same ones.
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(..=100), requires = "volunteers")]
    wrong: Option<u32>,
    /// Check trusted volunteers only now and then.
    #[arg(long, requires = "volunteers")]
    spot_check: bool,
    /// First run a job of so many closures, so that the volunteers are known.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=WARM_UP_MAX), requires = "volunteers")]
    warm_up: Option<u32>,
    /// If an invariant breaks, look for a smaller world and program that break it too.
    #[arg(long)]
    shrink: bool,
}

/// What a soak has found so far.
#[derive(Default)]
struct Tally {
    tried: u64,
    failed: u64,
    closures: u64,
    faults: usize,
    branches: BTreeMap<&'static str, u64>,
}

/// For completions and manual pages.
pub fn command_line() -> clap::Command {
    Cli::command()
}

/// Exits with 0 if every invariant held, 1 if one broke, and 2 if the arguments or the program were refused.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse() {
        Cli::Run(arguments) => run(&arguments),
        Cli::Soak { seeds, world } => {
            soak(seeds, &WorldArgs { faults: world.faults.or(Some(Faults::All)), ..world })
        }
    };
    match outcome {
        Ok(held) => ExitCode::from(u8::from(!held)),
        Err(message) => {
            tell(message.trim_end());
            ExitCode::from(2)
        }
    }
}

fn run(arguments: &Run) -> Result<bool, String> {
    let scenario = arguments.scenario()?;
    print_trace(arguments.trace);
    tracing::info!("{}", setting_of(&scenario));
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
    const POISON: &str = "a thread of the soak has panicked";
    let (choices, began) = (world.choices()?, Instant::now());
    let shared = Mutex::new((seeds, Tally::default()));
    let next = || {
        let (seeds, tally) = &mut *shared.lock().expect(POISON);
        seeds.next().filter(|_| tally.failed < FAILURES_MAX)
    };
    let work = || {
        while let Some(seed) = next() {
            let outcome = Scenario::of_seed(seed, choices.clone()).map(|scenario| {
                let report = simulate(&scenario);
                (world.review(scenario, &report, Vec::new()), report)
            });
            let outcome = outcome.inspect_err(|error| tell(&format!("seed {seed}: {error}")));
            shared.lock().expect(POISON).1.add(outcome.ok());
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let (_, Tally { tried, failed, closures, faults, branches }) = shared.into_inner().expect(POISON);
    let rate = tried as f64 / began.elapsed().as_secs_f64();
    let branches: String = branches.iter().map(|(name, count)| format!("{count:9}  {name}\n")).collect();
    print(&format!(
        "{branches}{tried} seeds, {failed} failed, {closures} closures, {faults} faults, {rate:.1} seeds a second"
    ))?;
    Ok(failed == 0)
}

impl Tally {
    /// Counts a seed: whether all held in its world, unless it has none.
    fn add(&mut self, outcome: Option<(bool, Report)>) {
        self.tried += 1;
        self.failed += u64::from(!matches!(outcome, Some((true, _))));
        if let Some((_, report)) = outcome {
            self.closures += report.closures();
            self.faults += report.faults.len();
            report
                .branches
                .into_iter()
                .for_each(|(name, count)| *self.branches.entry(name).or_default() += count);
        }
        if self.tried.is_multiple_of(1000) {
            tell(&format!("{} seeds so far, {} failed", self.tried, self.failed));
        }
    }
}

impl Run {
    fn scenario(&self) -> Result<Scenario, String> {
        let program = self.file.as_ref().map(|file| read(file, &self.set)).transpose()?;
        let choices = Choices { program, ..self.world.choices()? };
        let scenario = Scenario::of_seed(self.seed, choices).map_err(|error| error.to_string())?;
        Ok(Scenario { counts_per_name: self.per_name, ..scenario })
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
        Ok(Choices {
            program: None,
            nodes: size(self.nodes),
            clusters: size(self.clusters),
            uploads: self.uploads.map_or(0, usize::from),
            faults: self.faults.unwrap_or_default(),
            has_sensors: self.sensors,
            has_queues: self.queues,
            slots: self.slots,
            crowd: size(self.volunteers).map(|hosts| CrowdChoice {
                hosts,
                vanish: size(self.vanish).unwrap_or(0),
                wrong: size(self.wrong).unwrap_or(0),
                checking: if self.spot_check { Checking::SpotCheck } else { Checking::All },
                warm_up: self.warm_up,
            }),
        })
    }

    /// Prints what broke and how to replay it, given the `words` that name the program. Tells whether all held.
    fn review(&self, scenario: Scenario, report: &Report, mut words: Vec<String>) -> bool {
        let Some(first) = report.violations.first() else { return true };
        for (flag, value) in [
            ("--seed", Some(scenario.seed)),
            ("--nodes", self.nodes.map(u64::from)),
            ("--clusters", self.clusters.map(u64::from)),
            ("--slots", self.slots.map(u64::from)),
            ("--volunteers", self.volunteers.map(u64::from)),
            ("--vanish", self.vanish.map(u64::from)),
            ("--wrong", self.wrong.map(u64::from)),
            ("--warm-up", self.warm_up.map(u64::from)),
        ] {
            words.extend(value.into_iter().flat_map(|value| [flag.to_owned(), value.to_string()]));
        }
        if let Some(faults) = self.faults.and_then(|faults| faults.to_possible_value()) {
            words.extend(["--faults".to_owned(), faults.get_name().to_owned()]);
        }
        words.extend(self.queues.then(|| "--queues".to_owned()));
        words.extend(self.sensors.then(|| "--sensors".to_owned()));
        words.extend(self.spot_check.then(|| "--spot-check".to_owned()));
        words.extend(self.uploads.map(|count| format!("--uploads={count}")));
        let text = if self.shrink {
            let small = shrink(scenario, first.checker);
            tracing::info!("The shrunk world follows.");
            format!("After shrinking, {}", describe(&small, &simulate(&small)))
        } else {
            describe(&scenario, report)
        };
        tell(&format!("{text}Replay: ride-sim run {}\n", shell_words::join(words)));
        false
    }
}

/// A failure as a person needs it: the seed, what broke, the world and its programs.
pub fn describe(scenario: &Scenario, report: &Report) -> String {
    let mut text = format!("seed {} breaks an invariant:\n", scenario.seed);
    report.violations.iter().for_each(|violation| _ = writeln!(text, "  {violation}"));
    text + &setting_of(scenario)
}

fn setting_of(scenario: &Scenario) -> String {
    let mut text = format!("World: {} nodes in {} clusters\n", scenario.nodes.len(), clusters(scenario));
    for (position, node) in scenario.nodes.iter().enumerate().take(SMALL_WORLD_NODES_MAX) {
        let joins = node.joins_at.map_or(String::new(), |at| format!(", joins at {at:?}"));
        let dials = if node.dials_only { ", only dials" } else { "" };
        let lives = node.lifetime.map_or(String::new(), |time| format!(", lives for {time:?}"));
        let idles = node.idle_exit.map_or(String::new(), |time| format!(", idles for {time:?}"));
        let _ = writeln!(
            text,
            "  node-{position}: cluster {}, {} slots{joins}{dials}{lives}{idles}{}",
            node.cluster,
            node.slots,
            gear_of(node)
        );
    }
    let _ = writeln!(text, "  {:?}\n  {:?}\n  {:?}", scenario.wires, scenario.disks, scenario.tuning);
    for (position, host) in scenario.volunteers.iter().enumerate().take(SMALL_WORLD_NODES_MAX) {
        let _ = writeln!(text, "  host-{position}: {host:?}");
    }
    scenario.faults.iter().for_each(|fault| _ = writeln!(text, "Fault, {fault}"));
    for (position, spec) in scenario.jobs.iter().enumerate() {
        let traits = [
            spec.resumes.map(|earlier| format!(" after terminal {earlier}'s job, which it resumes")),
            spec.cancel_after.map(|delay| format!(", cancelled after {delay:?}")),
            spec.suspension.map(|(after, lasts)| format!(", suspended after {after:?} for {lasts:?}")),
            spec.close_after.map(|delay| format!(", closed after {delay:?}")),
            (!spec.searches.is_empty()).then(|| format!(", searched after {:?}", spec.searches)),
            spec.volunteers.map(|checking| format!(", open to volunteers ({checking:?})")),
            spec.fail_fast.then(|| ", failing fast".to_owned()),
        ];
        let traits: String = traits.into_iter().flatten().collect();
        let _ = writeln!(
            text,
            "Terminal {position} submits{} to node-{} at {:?}{traits}:",
            if spec.program.plan.is_open { " an open job" } else { "" },
            spec.node,
            spec.submit_at
        );
        if spec.resumes.is_none() {
            text += &numbered(&spec.program);
        }
        for (position, visit) in spec.visits.iter().enumerate() {
            let _ = write!(text, "Addition {position}, at node-{} after {:?}:", visit.node, visit.after);
            text += &match &visit.addition {
                Addition::Put { name, path } => {
                    format!(" put {} {path}\n", spec.program.plan.show(&spell_typed(name)))
                }
                Addition::Program(program) => format!("\n{}", numbered(program)),
            };
        }
    }
    text
}

fn gear_of(NodeSpec { gear, tags, .. }: &NodeSpec) -> String {
    let sizes = [
        gear.memory.map(|bytes| format!("{} GiB", bytes >> 30)),
        (!gear.domains.is_empty()).then(|| format!("{} domains", gear.domains.len())),
    ];
    let devices = gear.devices.iter().map(|device| format!("{:?} {}", device.kind, device.name));
    let parts = sizes.into_iter().flatten().chain(devices).chain(gear.executors.iter().chain(tags).cloned());
    parts.map(|part| format!(", {part}")).collect()
}

fn numbered(program: &Program) -> String {
    program.text.lines().zip(1..).map(|(line, number)| format!("{number:4}  {line}\n")).collect()
}

fn clusters(scenario: &Scenario) -> usize {
    scenario.nodes.iter().map(|node| node.cluster + 1).max().unwrap_or(0)
}

fn figures(scenario: &Scenario, report: &Report) -> serde_json::Value {
    let states: Vec<_> =
        report.jobs.iter().map(|job| job.status.as_ref().map(|status| status.state)).collect();
    let mut figures = json!({
        "seed": scenario.seed,
        "nodes": scenario.nodes.len(),
        "clusters": clusters(scenario),
        "jobs": states,
        "closures": report.closures(),
        "simulated_seconds": report.simulated().as_secs_f64(),
        "messages": report.messages(),
        "packets": report.packets(),
        "max_links": report.max_links(),
        "busiest_node_messages": report.busiest_node_messages(),
        "peak_stored_bytes": report.stored_bytes_peak,
        "faults": report.faults.len(),
        "reruns": report.jobs.iter().map(|job| job.reruns).sum::<usize>(),
        "violations": report.violations,
        "trace_digest": report.trace_digest,
    });
    if let traffic @ SensorTraffic { peak: 1.., .. } = report.sensor_traffic() {
        figures["sensor_bytes_per_second"] = traffic.mean.into();
        figures["sensor_bytes_per_second_peak"] = traffic.peak.into();
    }
    if let Some(job) = report.jobs.first().filter(|_| !report.volunteers.is_empty()) {
        let (effort, lent) =
            (job.effort, job.status.as_ref().map(|status| status.volunteers).unwrap_or_default());
        figures["volunteers"] = report.volunteers.len().into();
        figures["volunteers_vanished"] =
            report.volunteers.iter().filter(|host| host.has_vanished).count().into();
        figures["volunteers_ran"] = lent.ran.into();
        figures["unchecked"] = lent.unchecked.into();
        figures["runs"] = effort.runs.into();
        figures["runs_lost"] = effort.lost.into();
        figures["extra_work"] = effort.extra().into();
    }
    if let Some(per_name) = report.per_name {
        figures["echo_batches"] = per_name.echo_batches.into();
        figures["per_name_direct_messages"] = per_name.direct.into();
        figures["per_name_messages"] = per_name.routed.into();
    }
    figures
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

/// Unlike `eprintln!`, it does not panic if nobody reads.
fn tell(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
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

    fn read_sheet(&mut self, path: &str) -> io::Result<Vec<u8>> {
        std::fs::read(path)
    }

    /// Code files only decide which params their code sees, and no code runs here.
    fn read_code(&mut self, path: &str, _: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        std::fs::metadata(self.program_folder.join(path)).map(drop)
    }

    fn is_code_file(&mut self, path: &str) -> bool {
        self.program_folder.join(path).is_file()
    }

    /// Simulated nodes have any plug-in that the program names.
    fn waits_for_nodes(&self) -> bool {
        true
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
