//! Throughput against nodes: real up to eight, and simulated with the costs of those runs up to 16,384.
//!
//! The closures sleep, so eight real nodes of one slot each do not compete for a small machine's cores.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ride_sim::{Program, Report, Scenario, describe, simulate};
use serde_json::json;

use crate::Args;
use crate::network::Network;

const REAL_NODES: [u64; 4] = [1, 2, 4, 8];
const SIMULATED_NODES: [u64; 9] = [1, 2, 4, 8, 64, 256, 1024, 4096, 16_384];
const CLUSTER_NODES: u64 = 256;
/// For each node.
const CLOSURES: u64 = 32;
const STEPS: u64 = 8;
const NAPS: u64 = 200;
const NAP_SECONDS: f64 = 0.005;
const HOPS: u64 = 5000;
/// The simulated network has been founded by then.
const SUBMISSION: Duration = Duration::from_millis(100);
/// They sleep as long as simulated code does.
const TASKS: &str = "
import random, time
def rest(): time.sleep(random.uniform(0.005, 0.015))
def item(i): rest(); return i
def pair(a: int, b: int): rest(); return a + b
def cell(a: int, b: int, c: int): rest(); return a + b + c
def nap(a: int): time.sleep(0.005); return a + 1
";

#[derive(Clone, Copy, Debug)]
enum Shape {
    Map,
    Join,
    Stencil,
}

const SHAPES: [Shape; 3] = [Shape::Map, Shape::Join, Shape::Stencil];

/// What real nodes take: for a closure beyond its code, and for a message to a neighbour.
struct Costs {
    closure: Duration,
    hop: Duration,
}

pub fn nodes(args: &Args) -> Result<()> {
    let costs = Costs::measure(args)?;
    println!("\nA real closure costs {:.0?} beyond its code, and a hop {:.0?}.\n", costs.closure, costs.hop);
    println!(
        "| Job | Nodes | Real closures/s | Simulated closures/s | Busiest node's messages | Links \
         | Echo's batches per closure | A DHT's messages | Without hops | All of RiDE's packets |\n{}|",
        "|---".repeat(10)
    );
    for nodes in SIMULATED_NODES.into_iter().filter(|nodes| nodes * args.shrink <= 16_384) {
        let network = REAL_NODES.contains(&nodes).then(|| start(nodes)).transpose()?;
        for shape in SHAPES {
            let (program, total) = shape.program(nodes, |function| format!("python.'tasks.py:{function}'"));
            let real =
                network.as_ref().map(|network| args.median(|| network.time(&program, &format!("{total}\n"))));
            let closures = (CLOSURES * nodes) as f64;
            let real = real.transpose()?.map(|seconds| closures / seconds);
            let report = costs.simulate(shape, nodes)?;
            let simulated = closures / (report.simulated() - SUBMISSION).as_secs_f64();
            let table = report.per_name.unwrap_or_default();
            let counts = [table.echo_batches, table.routed, table.direct, report.packets()];
            println!(
                "| {shape:?} | {nodes} | {} | {simulated:.0} | {} | {} | {} |",
                real.map_or(String::new(), |rate| format!("{rate:.0}")),
                report.busiest_node_messages(),
                report.max_links(),
                counts.map(|count| format!("{:.1}", count as f64 / closures)).join(" | "),
            );
            if let Some(path) = &args.record {
                let line = json!({"job": format!("{shape:?}"), "nodes": nodes, "real": real, "simulated": simulated});
                writeln!(File::options().create(true).append(true).open(path)?, "{line}")?;
            }
        }
    }
    Ok(())
}

fn start(nodes: u64) -> Result<Network> {
    let network = Network::start(&vec![1; nodes as usize], &[])?;
    fs::write(network.path("tasks.py"), TASKS)?;
    Ok(network)
}

impl Shape {
    /// The program, and the total that it saves. That is summed in two steps, since the simulator has no cost for the
    /// entries of a gather.
    fn program(self, nodes: u64, code: impl Fn(&str) -> String) -> (String, u64) {
        let (closures, below) = (CLOSURES * nodes, |n: u64| n * (n - 1) / 2);
        let (work, last, width, total) = match self {
            Self::Map => (
                format!("X.i : {} for i in 0..{closures};", code("item")),
                "X".to_owned(),
                closures,
                below(closures),
            ),
            Self::Join => {
                let (n, item, pair) = (closures / 4, code("item"), code("pair"));
                let work = format!(
                    "A.i : {item} for i in 0..{n}; B.({n} - 1 - i) : {item} for i in 0..{n};
                     C.i = A.i B.i : r = {pair} a b; X.i = C.i A.i : r = {pair} a b;"
                );
                (work, "X".to_owned(), n, 3 * below(n))
            }
            Self::Stencil => {
                let (n, cell) = (closures / STEPS, code("cell"));
                let work = format!(
                    "U.0.i : system.'calc i' for i in 0..{n};
                     U.(t+1).i = U.t.((i + {n} - 1) % {n}) U.t.i U.t.((i + 1) % {n}) : r = {cell} a b c
                       for t in 0..{STEPS}, i in 0..{n};"
                );
                (work, format!("U.{STEPS}"), n, 3u64.pow(STEPS as u32) * below(n))
            }
        };
        let part = width.min(64);
        let text = format!(
            "{work}
             Part.j = {last}.({part}*j..{part}*j + {part}) : system.sum for j in 0..{width} / {part};
             Total = Part.* : system.sum;
             () = Total : home.'save out';"
        );
        (text, total)
    }
}

impl Costs {
    /// Each is the time of one more step: of a chain of naps on one node, and of `system` closures that wait for
    /// each other on two.
    fn measure(args: &Args) -> Result<Self> {
        let step = |nodes, steps: u64, program: &dyn Fn(u64) -> String| {
            let network = start(nodes)?;
            let [short, long] =
                args.medians([1, 1 + steps], |n| network.time(&program(n), &format!("{n}\n")))?;
            anyhow::Ok((long - short) / steps as f64)
        };
        let nap = step(1, NAPS, &|n| {
            format!(
                "X.0 : system.'calc 0'; X.(i+1) = X.i : python.'tasks.py:nap' where i < {n};
                 () = X.{n} : home.'save out';"
            )
        })?;
        let hop = step(2, HOPS, &|n| {
            format!(
                "U.0.c : system.'calc 0' for c in 0..2;
                 U.(t+1).c = U.t.0 U.t.1 : r = system.'calc (a + b) / 2 + 1' a b for t in 0..{n}, c in 0..2;
                 () = U.{n}.0 : home.'save out';"
            )
        })?;
        let [closure, hop] =
            [nap - NAP_SECONDS, hop].map(|seconds| Duration::from_secs_f64(seconds.max(1e-6)));
        Ok(Self { closure, hop })
    }

    fn simulate(&self, shape: Shape, nodes: u64) -> Result<Report> {
        let (text, _) = shape.program(nodes, |_| "'sim ms=10'".to_owned());
        let program = Program::in_memory(&text, Default::default()).map_err(|error| anyhow!("{error}"))?;
        let mut scenario = Scenario::new(1, nodes as usize, nodes.div_ceil(CLUSTER_NODES) as usize, 1);
        // On average a launch takes half of its most, a link 2.5 times its least, and a flush 1.5 times its least. A flush
        // stands for the half of a hop that keeps the sender busy.
        let wires = &mut scenario.wires;
        (wires.launch, wires.near, wires.flush) = (self.closure * 2, self.hop * 2 / 5, self.hop / 3);
        scenario.counts_per_name = true;
        scenario.submit(program, 0, SUBMISSION);
        let report = simulate(&scenario);
        ensure!(report.violations.is_empty(), "{}", describe(&scenario, &report));
        ensure!(report.closures() > CLOSURES * nodes, "the simulated job has not run all its closures");
        Ok(report)
    }
}
