//! Real sites in simulated worlds. Every world is held to every checker, besides what its story asserts.
//!
//! With `RUST_LOG=info` a story prints its trace.

mod accounts;
mod applications;
mod berths;
mod calm;
mod corners;
mod forgeries;
mod gangs;
mod growth;
mod lifetimes;
mod monitoring;
mod planted;
mod queues;
mod recovery;
mod reductions;
mod scale;
mod soak;
mod spreading;
mod volunteers;
mod watching;

use std::time::Duration;

use ride_closure::MemoryHost;
use ride_sim::{
    Addition, Choices, Faults, Program, Report, Scenario, Target, Visit, describe, print_trace, simulate,
};
use ride_site::{JobState, JobStatus};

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

/// Publishers all over three clusters give one closure at about one time, or with `$i` in its code a rival each.
fn contest(seed: u64, code: &str) -> Scenario {
    let text = format!(
        "open Prize; Ask.i : '''sim ms=20 publish Prize : '{code}' ''' for i in 0..12;
         () = Prize : home.'save prize';"
    );
    with_job(Scenario::new(seed, 6, 3, 2), program(&text), seed as usize % 6)
}

/// A tree of calls that hand their results back, over large blocks.
fn recursion(depth: u32) -> Program {
    program(&format!(
        "Root : 'sim large=100';
         Tree = Root : r = '''sim ms=20 large=100 vary=100 depth={depth} hands=1 publish
           _n.d = @n : r = 'sim ms=20 large=100 vary=100 at=$tag' n for d in 0..2;
           _f.d = _n.d : r = $self n;
           @r = _f.* @n : r = 'sim ms=20 large=100 at=$tag' f n''' n;
         () = Tree : home.'save tree';"
    ))
}

/// A loop over three large blocks, with a join in each round.
fn relaxation(rounds: u64) -> Program {
    program(&format!(
        "U.i : 'sim large=100' for i in 0..3;
         while (Go : system.'calc round < {rounds}') (
           Mean = U.(0..3) : 'sim ms=5 large=100';
           U.i = U.i Mean : r = 'sim ms=5 large=100' u mean for i in 0..3;
         )
         () = U.i : home.'save u$i';"
    ))
}

/// An open job on three voters, which reacts to six large blocks that are put a second apart.
fn store(seed: u64) -> Scenario {
    let text = "Seen.i = Event.i : 'sim ms=20'; All = Seen.* : system.cat; () = All : home.'save all';";
    let mut scenario = trio(seed, open(text));
    let put = |n: u64| Addition::put(&format!("Event.{n}"), &format!("large/{n}"));
    let visit = |n| Visit { addition: put(n), node: n as usize % 3, after: ms(1000 * n) };
    scenario.jobs[0].visits = (0..6).map(visit).collect();
    scenario
}

fn open(text: &str) -> Program {
    Program::open("main.ride", text, MemoryHost::default()).unwrap_or_else(|error| panic!("{error}"))
}

/// With no room for a cache, the stores hold only what is needed.
fn uncached(nodes: usize, slots: u32) -> Scenario {
    let mut scenario = Scenario::new(1, nodes, 1, slots);
    scenario.disks.room = 0;
    scenario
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

/// Every fault must strike, and the first job be done all the same.
#[track_caller]
fn survive(scenario: &Scenario) -> Report {
    let report = run(scenario);
    assert_eq!((status(&report, 0).state, report.faults.len()), (JobState::Done, scenario.faults.len()));
    report
}

fn node(position: usize) -> Target {
    Target::Nodes(vec![position])
}

fn status(report: &Report, job: usize) -> &JobStatus {
    report.jobs[job].status.as_ref().expect("the job was admitted")
}

fn starts_at(report: &Report, job: usize, node: usize) -> usize {
    report.jobs[job].starts.iter().filter(|(_, at)| *at == node).count()
}
