//! Calls of a Python function on two slots, beside Ray's. Each job starts its own interpreters, and that time counts.

use std::fs;
use std::time::Duration;

use anyhow::Result;

use crate::network::Network;
use crate::{Args, fan_out, row};

const CALLS: u64 = 200_000;
const HOPS: u64 = 20_000;
const TASKS: &str = "def same(i): return i\ndef step(a: int): return a + 1\n";

pub fn calls(args: &Args) -> Result<()> {
    let network = Network::start(&[2], &[])?;
    fs::write(network.path("tasks.py"), TASKS)?;
    println!("| Workload | RiDE | Peer | Ratio |\n|---|---|---|---|");
    let show = |workload: String, rate: f64, ray: Option<f64>| {
        row(&workload, &format!("{rate:.0}/s"), ray.map(|ray| (format!("ray, {ray:.0}/s"), rate / ray)));
    };

    let ray = args.peer("ray", "noop-fanout", "tasks_per_s")?;
    // The smaller job is the size of Ray's.
    for count in [CALLS / args.shrink, CALLS / 20 / args.shrink] {
        let seconds = args.median(|| fan_out(&network, "python.'tasks.py:same'", "", count))?;
        show(format!("{count} Python calls and a gather"), count as f64 / seconds, ray);
    }

    let hops = HOPS / args.shrink;
    let seconds = args.median(|| chain(&network, hops))?;
    let ray = args.peer("ray", "chain", "us_per_hop")?.map(|micros| 1e6 / micros);
    show(format!("A chain of {hops} Python calls"), hops as f64 / seconds, ray);
    Ok(())
}

fn chain(network: &Network, hops: u64) -> Result<Duration> {
    let program = format!(
        "X.0 : system.'calc 0';
         X.(i+1) = X.i : python.'tasks.py:step' where i < {hops};
         () = X.{hops} : home.'save out';"
    );
    network.time(&program, &format!("{hops}\n"))
}
