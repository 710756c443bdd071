//! Real sites in simulated worlds. Every world is held to every checker, besides what its story asserts.
//!
//! With `RUST_LOG=info` a story prints its trace.

mod calm;
mod corners;
mod planted;
mod recovery;
mod soak;

use std::time::Duration;

use ride_closure::MemoryHost;
use ride_sim::{Choices, Faults, Program, Report, Scenario, describe, print_trace, simulate};
use ride_site::JobStatus;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn program(text: &str) -> Program {
    let mut disk = MemoryHost::default();
    disk.insert("large/input", "");
    Program::in_memory(text, disk).unwrap_or_else(|error| panic!("{error}"))
}

fn naps(count: u32) -> Program {
    program(&format!("Nap.i : 'sim ms=50' for i in 0..{count};"))
}

/// Large blocks that never come out the same, each with an early reader and a late one.
fn lottery() -> Program {
    program(
        "Draw.i : 'sim ms=20 large=100 vary=100' for i in 0..12;
         Early.i = Draw.i : 'sim ms=20';
         Wait = Early.* : 'sim ms=2000';
         Late.i = Draw.i Wait : r = 'sim ms=20' a b;
         Out = Early.* Late.* : system.cat;
         () = Out : home.'save out';",
    )
}

/// A large file is loaded, and large blocks are kept and saved.
fn archive() -> Program {
    program(
        "In : home.'load large/input';
         Part.i = In : 'sim ms=100 large=100' for i in 0..12 with keep;
         () = Part.i : home.'save part-$i';",
    )
}

/// Two rules reach each `Out.i` at about one time, from blocks that are made all over three clusters.
fn race(seed: u64) -> Scenario {
    let text = "A.i : 'sim ms=20' for i in 0..8; B.i : 'sim ms=20' for i in 0..8;
        Out.i = A.i : 'sim ms=1'; Out.i = B.i : 'sim ms=2';";
    with_job(Scenario::new(seed, 6, 3, 3), program(text), seed as usize % 6)
}

fn with_job(mut scenario: Scenario, program: Program, node: usize) -> Scenario {
    scenario.submit(program, node, Duration::ZERO);
    scenario
}

/// Three voters with a slot each, and a job that is submitted to the first.
fn trio(seed: u64, program: Program) -> Scenario {
    with_job(Scenario::new(seed, 3, 1, 1), program, 0)
}

fn generated(seed: u64, faults: Faults) -> Scenario {
    let choices = Choices { faults, ..Choices::default() };
    Scenario::of_seed(seed, choices).unwrap_or_else(|error| panic!("seed {seed}: {error}"))
}

#[track_caller]
fn run(scenario: &Scenario) -> Report {
    print_trace(0);
    let report = simulate(scenario);
    assert!(report.violations.is_empty(), "{}", describe(scenario, &report));
    report
}

fn status(report: &Report, job: usize) -> &JobStatus {
    report.jobs[job].status.as_ref().expect("the job was admitted")
}

fn starts_at(report: &Report, job: usize, node: usize) -> usize {
    report.jobs[job].starts.iter().filter(|(_, at)| *at == node).count()
}
