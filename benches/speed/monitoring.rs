//! What monitoring costs: an idle node's CPU, each kind of workload with and without it, and a large network's traffic.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use ride_sim::{Monitoring, Program, Scenario, describe, simulate};

use crate::Args;
use crate::network::Network;
use crate::python::{CALLS, HOPS, TASKS, hops, same_calls};
use crate::shell::{SHELL_CLOSURES, SYSTEM_CLOSURES, echoes, sums};
use crate::survival::{STORED_CLOSURES, Workload, stored};

const OFF: [&str; 1] = ["--no-monitoring"];
const IDLE_TIME: Duration = Duration::from_secs(60);
const SIMULATED_NODES: usize = 1024;
const SIMULATED_TIME: Duration = Duration::from_secs(60);
const LINK_BYTES_PER_SECOND: f64 = 100e6 / 8.0;

type ClusterOf = fn(usize) -> usize;

pub fn monitoring(args: &Args) -> Result<()> {
    idle(IDLE_TIME / args.shrink as u32)?;
    workloads(args)?;
    traffic(SIMULATED_TIME / args.shrink as u32)
}

fn idle(time: Duration) -> Result<()> {
    println!(
        "| Idle nodes | The busiest one's share of a core | Without monitoring | Monitoring |\n|---|---|---|---|"
    );
    for slots in [&[2][..], &[1, 1, 1]] {
        let networks = [Network::start(slots, &[])?, Network::start(slots, &OFF)?];
        let read =
            |network: &Network| Result::from_iter((0..slots.len()).map(|node| cpu_time(network.pid(node))));
        std::thread::sleep(Duration::from_secs(2));
        let (before, began): ([Vec<Duration>; 2], _) =
            ([read(&networks[0])?, read(&networks[1])?], Instant::now());
        std::thread::sleep(time);
        let (after, time): ([Vec<Duration>; 2], _) =
            ([read(&networks[0])?, read(&networks[1])?], began.elapsed());
        let [with, without] = [0, 1].map(|at| {
            let used = after[at].iter().zip(&before[at]).map(|(after, before)| after.saturating_sub(*before));
            100.0 * used.max().unwrap_or_default().div_duration_f64(time)
        });
        println!("| {} | {with:.3}% | {without:.3}% | {:.3}% |", slots.len(), with - without);
    }
    Ok(())
}

/// Of all its threads, by the scheduler's count.
fn cpu_time(pid: u32) -> Result<Duration> {
    let mut nanos = 0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let stat = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += stat.split(' ').next().context("the kernel tells no CPU time")?.parse::<u64>()?;
    }
    Ok(Duration::from_nanos(nanos))
}

fn workloads(args: &Args) -> Result<()> {
    println!("\n| Workload | Nodes | With monitoring | Without | Slower by |\n|---|---|---|---|---|");
    let workloads: [(&str, Workload, u64); 6] = [
        ("`system` closures on inline blocks", sums, SYSTEM_CLOSURES),
        ("`system` closures on stored blocks", stored, STORED_CLOSURES),
        ("shell closures", echoes, SHELL_CLOSURES),
        ("shell closures that each hash 50 MB", hashes, 20),
        ("Python calls", same_calls, 10 * CALLS),
        ("steps of a Python chain", hops, 5 * HOPS),
    ];
    for (name, workload, count) in workloads {
        let count = count.div_ceil(args.shrink);
        for slots in [&[2][..], &[1, 1]] {
            let networks = [Network::start(slots, &[])?, Network::start(slots, &OFF)?];
            for network in &networks {
                fs::write(network.path("tasks.py"), TASKS)?;
                workload(network, count)?;
            }
            let [with, without] = args.medians(networks.each_ref(), |network| workload(network, count))?;
            let (nodes, slower) = (slots.len(), 100.0 * (with / without - 1.0));
            println!("| {count} {name} | {nodes} | {with:.3} s | {without:.3} s | {slower:.1}% |");
        }
    }
    Ok(())
}

/// Long enough that each one's peak of memory is taken.
fn hashes(network: &Network, count: u64) -> Result<Duration> {
    let program = format!(
        "Part.i : 'head -c 50M /dev/zero | md5sum > /dev/null; echo 1 > Part' for i in 0..{count};
         Sum = Part.* : system.sum; () = Sum : home.'save out';"
    );
    network.time(&program, &format!("{count}\n"))
}

fn traffic(time: Duration) -> Result<()> {
    println!(
        "\n| {SIMULATED_NODES} simulated nodes | The busiest one's monitoring, in and out | Of 100 Mbit/s | In the worst second \
         |\n|---|---|---|---|"
    );
    let layouts: [(&str, ClusterOf); 3] = [
        ("One cluster", |_| 0),
        ("16 clusters", |node| node % 16),
        ("One node in cluster-0, and 4 clusters", |node| if node == 0 { 0 } else { 1 + node % 4 }),
    ];
    for (name, cluster) in layouts {
        let text = format!(
            "Part.i : 'sim ms=2000' for i in 0..{SIMULATED_NODES} * {};",
            time.as_secs().div_ceil(2).max(1)
        );
        let program = Program::in_memory(&text, Default::default()).map_err(|error| anyhow!("{error}"))?;
        let mut scenario = Scenario::new(1, SIMULATED_NODES, 1, 1);
        scenario.nodes.iter_mut().enumerate().for_each(|(node, spec)| spec.cluster = cluster(node));
        scenario.monitoring = Some(Monitoring { lasts: time, spares_keepers: true });
        scenario.submit(program, 0, Duration::ZERO);
        let report = simulate(&scenario);
        ensure!(report.violations.is_empty(), "{}", describe(&scenario, &report));
        let busiest = report.sensor_traffic();
        let [mean, peak] =
            [busiest.mean, busiest.peak].map(|bytes| 100.0 * bytes as f64 / LINK_BYTES_PER_SECOND);
        println!("| {name} | {} B/s | {mean:.3}% | {peak:.3}% |", busiest.mean);
    }
    Ok(())
}
