//! Small Python tasks in four shapes, at the sizes of the peers' jobs. Submitting and saving count.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::Args;
use crate::network::Network;
use crate::peers::{Figure, Unit};

pub const CALLS: u64 = 10_000;
pub const HOPS: u64 = 2_000;
const TREE_LEVELS: u32 = 13;
const STEPS: u64 = 500;
/// The peers have no cost for a job as such, and take minutes for as many steps as RiDE is given.
const PEERS_STEPS: &str = "100";
const MODULUS: u64 = 1_000_003;
pub const TASKS: &str = "
import hashlib, time
def same(i): return i
def step(a: int): return a + 1
def add(a: int, b: int): return a + b
def spin(left: int, right: int, c, NANOS):
    data, end = bytes(4096), time.thread_time() + NANOS / 1e9
    while time.thread_time() < end:
        hashlib.sha256(data)
    return (2 * left + 3 * right + c) % 1_000_003
";

fn start(slots: &[u32]) -> Result<Network> {
    let network = Network::start(slots, &[])?;
    fs::write(network.path("tasks.py"), TASKS)?;
    Ok(network)
}

pub fn same_calls(network: &Network, count: u64) -> Result<Duration> {
    let program = format!(
        "Item.i : python.'tasks.py:same' for i in 0..{count};
         All = Item.* : system.cat;
         () = All : home.'save out';"
    );
    network.time(&program, &String::from_iter((0..count).map(|i| format!("{i}\n"))))
}

pub fn hops(network: &Network, count: u64) -> Result<Duration> {
    let program = format!(
        "X.0 : system.'calc 0';
         X.(i+1) = X.i : python.'tasks.py:step' where i < {count};
         () = X.{count} : home.'save out';"
    );
    network.time(&program, &format!("{count}\n"))
}

pub fn calls(args: &Args) -> Result<()> {
    let network = start(&[2])?;
    let rate = CALLS as f64 / args.median(|| same_calls(&network, CALLS))?;
    let peers = args.ask(&["ray", "dask"], "noop-fanout", "tasks_per_s", &[])?;
    args.compare("Independent Python calls", Figure(rate, Unit::PerSecond), &peers, [30.0, 100.0])
}

pub fn chain(args: &Args) -> Result<()> {
    let network = start(&[1, 1])?;
    let micros = 1e6 * args.median(|| hops(&network, HOPS))? / HOPS as f64;
    let peers = args.ask(&["ray-2node", "dask"], "chain", "us_per_hop", &[])?;
    args.compare(
        "A step of a Python chain, two nodes",
        Figure(micros, Unit::Microseconds),
        &peers,
        [15.0, 40.0],
    )
}

pub fn tree(args: &Args) -> Result<()> {
    let (network, leaves) = (start(&[2])?, 1u64 << TREE_LEVELS);
    let program = format!(
        "Sum.({leaves} + i) : python.'tasks.py:same' for i in 0..{leaves};
         Sum.n = Sum.(2*n) Sum.(2*n + 1) : python.'tasks.py:add' for n in 1..{leaves};
         () = Sum.1 : home.'save out';"
    );
    let seconds = args.median(|| network.time(&program, &format!("{}\n", leaves * (leaves - 1) / 2)))?;
    let peers = args.ask(&["ray", "dask"], "tree-reduce", "tasks_per_s", &[])?;
    let rate = Figure((2 * leaves - 1) as f64 / seconds, Unit::PerSecond);
    args.compare("Tree sum in Python", rate, &peers, [20.0, 60.0])
}

/// As for the peers, the task's length doubles until the efficiency passes a half, and the crossing is interpolated.
/// Ray runs as one node, since with two it never gets there.
pub fn stencil(args: &Args) -> Result<()> {
    let network = start(&[1, 1])?;
    let step = |length: f64| anyhow::Ok(args.median(|| steps(&network, length))? / STEPS as f64);
    let (mut below, mut length, mut crossing) = ((0.0, 0.0), step(0.0)? / 2.0, None);
    while crossing.is_none() && length < 0.1 {
        let efficiency = length / step(length)?;
        let between = || below.0 + (length - below.0) * (0.5 - below.1) / (efficiency - below.1);
        crossing = (efficiency >= 0.5).then(between);
        (below, length) = ((length, efficiency), 2.0 * length);
    }
    let micros = Figure(1e6 * crossing.context("no task is long enough")?, Unit::Microseconds);
    let peers = args.ask(&["ray", "dask"], "stencil", "metg_us", &["--n", PEERS_STEPS])?;
    args.compare("Smallest task of a stencil at 50% efficiency, two nodes", micros, &peers, [15.0, 50.0])
}

fn steps(network: &Network, seconds: f64) -> Result<Duration> {
    let program = format!(
        "param NANOS = {nanos};
         U.0.c : system.'calc c + 1' for c in 0..2;
         U.(t+1).c = U.t.0 U.t.1 : python.'tasks.py:spin' for t in 0..{STEPS}, c in 0..2;
         All = U.{STEPS}.(0..2) : system.cat;
         () = All : home.'save out';",
        nanos = (seconds * 1e9) as u64
    );
    let [left, right] = (0..STEPS).fold([1, 2], |[a, b], _| [0, 1].map(|c| (2 * a + 3 * b + c) % MODULUS));
    network.time(&program, &format!("{left}\n{right}\n"))
}
