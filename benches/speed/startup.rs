//! The time to a first result, the memory of an idle node, and what any job costs.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::Args;
use crate::network::Network;
use crate::peers::{Figure, Unit, alone};

const PROGRAM: &str = "One : 'echo 1 > One'; () = One : home.'save out';";
/// The peers' harness waits as long before it reads their memory.
const IDLE_TIME: Duration = Duration::from_secs(1);

pub fn startup(args: &Args) -> Result<()> {
    // The peer's time ends once a client has connected, before any result.
    let peers = args.ask(&["hyperqueue"], "shell-fanout", "start_s", &[])?;
    let seconds = Figure(args.median(join_and_submit)?, Unit::Seconds);
    args.compare("Start to first result: `ride-node join`, `ride submit`", seconds, &peers, [1.0, 2.0])?;
    let seconds = Figure(args.median(run)?, Unit::Seconds);
    args.compare("Start to first result: `ride run`", seconds, &peers, [1.0, 2.0])?;

    let peers = args.ask(&["hyperqueue"], "shell-fanout", "idle_rss_mib", &[])?;
    let network = Network::start(&[2], &[])?;
    args.compare("Idle memory, fresh", idle_memory(&network)?, &peers, [1.0, 2.0])?;
    crate::shell::echoes(&network, crate::shell::SHELL_CLOSURES)?;
    args.compare("Idle memory, after 2,000 shell closures", idle_memory(&network)?, &peers, [1.0, 2.0])?;

    for (slots, nodes) in [(&[2][..], "one node"), (&[1, 1], "two nodes")] {
        let network = Network::start(slots, &[])?;
        let seconds = args.median(|| network.time(PROGRAM, "1\n"))?;
        alone(&format!("`ride submit` of one shell closure, {nodes}"), Figure(seconds, Unit::Seconds));
    }
    Ok(())
}

fn join_and_submit() -> Result<Duration> {
    let began = Instant::now();
    let network = Network::start(&[2], &[])?;
    network.submit(PROGRAM, &[])?;
    let elapsed = began.elapsed();
    network.check(PROGRAM, "1\n").map(|()| elapsed)
}

fn run() -> Result<Duration> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("main.ride"), PROGRAM)?;
    let began = Instant::now();
    let output =
        Command::new(env!("CARGO_BIN_EXE_ride")).args(["run", "main.ride"]).current_dir(&folder).output()?;
    let elapsed = began.elapsed();
    ensure!(output.status.success(), "ride run failed: {}", String::from_utf8_lossy(&output.stderr));
    ensure!(fs::read_to_string(folder.path().join("out"))? == "1\n", "wrong result of:\n{PROGRAM}");
    Ok(elapsed)
}

fn idle_memory(network: &Network) -> Result<Figure> {
    std::thread::sleep(IDLE_TIME);
    Ok(Figure(resident_kib(network.pid(0))? as f64 / 1024.0, Unit::Mebibytes))
}

/// Of a process and all below it. Shared pages count once for each.
fn resident_kib(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let own = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    let mut kib: u64 = own.context("the kernel tells no resident memory")?.trim().parse()?;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        for child in fs::read_to_string(thread?.path().join("children"))?.split_whitespace() {
            kib += resident_kib(child.parse()?)?;
        }
    }
    Ok(kib)
}
