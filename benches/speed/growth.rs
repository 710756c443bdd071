//! Graphs that grow: what a long loop needs, and what a published closure costs.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Args;
use crate::network::{Network, wait_until};

const ROUNDS: u64 = 1_000_000;
const PUBLISHERS: [u64; 3] = [1_000, 10_000, 100_000];
const CODE: &str = "r = python.'step.py:step'";
const NETWORKS: [&[u32]; 2] = [&[2], &[1, 1, 1]];

/// Closures that each publish one more. Each makes `Sum`, which is their number.
#[derive(Clone, Copy)]
enum Shape {
    /// Each hands its result on to the next.
    Chain,
    /// Each writes a result of an open family, and publishes the next.
    OpenChain,
    /// All are in the program, and each hands its result on.
    Fan,
}

pub fn loops(args: &Args) -> Result<()> {
    let (few, many) = (ROUNDS / args.shrink / 10, ROUNDS / args.shrink);
    println!("| Peak of a loop | Nodes | {few} rounds | {many} rounds | Ratio |\n|---|---|---|---|---|");
    for slots in NETWORKS {
        let (short, long) = (peaks(slots, few)?, peaks(slots, many)?);
        for (what, (short, long)) in ["Memory", "Disk"].into_iter().zip(short.into_iter().zip(long)) {
            let (short, long) = (short as f64 / 1e6, long as f64 / 1e6);
            println!("| {what} | {} | {short:.2} MB | {long:.2} MB | {:.2} |", slots.len(), long / short);
        }
    }

    // A kill in the first round shows what a replay from the start would take, with the wait for the eviction.
    println!("\n| Killed | Whole run | After a kill in the first round | At 99% | Ratio to the whole run |");
    println!("|---|---|---|---|---|");
    for victim in 0..3 {
        let kills = [None, Some(0), Some(many - many / 100)];
        let [whole, early, late] = args.medians(kills, |round| finish(many, round, victim))?;
        println!("| Node {victim} | {whole:.2} s | {early:.2} s | {late:.2} s | {:.2} |", late / whole);
    }
    Ok(())
}

pub fn publishing(args: &Args) -> Result<()> {
    let [few, some, many] = PUBLISHERS.map(|count| count / args.shrink);
    println!("| Time for each publisher | Nodes | {few} | {some} | {many} | Last to first |");
    println!("|---|---|---|---|---|---|");
    let shapes = [
        ("A chain that hands its result on", Shape::Chain),
        ("A chain over open names", Shape::OpenChain),
        ("A fan", Shape::Fan),
    ];
    for (name, shape) in shapes {
        for slots in NETWORKS {
            let network = Network::start(slots, &[])?;
            fs::write(network.path("step.py"), shape.step())?;
            let run = |count| network.time(&shape.program(count), &format!("{count}\n"));
            run(few)?;
            // A job of one publisher shows what starting the interpreters takes.
            let [one, first, second, last] = args.medians([1, few, some, many], run)?;
            let each = |seconds: f64, count| (seconds - one) * 1e3 / (count - 1) as f64;
            let (first, second, last) = (each(first, few), each(second, some), each(last, many));
            let (nodes, ratio) = (slots.len(), last / first);
            println!("| {name} | {nodes} | {first:.3} ms | {second:.3} ms | {last:.3} ms | {ratio:.2} |");
        }
    }
    Ok(())
}

fn counter(rounds: u64, more_body: &str) -> String {
    format!(
        "X : system.'calc 0';
         while (Go = X : system.'calc X < {rounds}') (X = X : system.'calc a + 1' a; {more_body})
         () = X : home.'save out';"
    )
}

/// The bytes of memory and of disk that fresh nodes need for a loop, all together.
fn peaks(slots: &[u32], rounds: u64) -> Result<[u64; 2]> {
    let network = Network::start(slots, &[])?;
    let disk = network.peak_disk(|| network.time(&counter(rounds, ""), &format!("{rounds}\n")))?;
    Ok([network.peak_memory()?, disk])
}

/// The time until a loop's result is saved: from a kill in a round, or else from its submission.
fn finish(rounds: u64, kill_round: Option<u64>, victim: usize) -> Result<Duration> {
    let stop = format!(
        "() : 'cd \"$HERE\"; : > there; until [ -e killed ]; do sleep 0.01; done' where round == {};",
        kill_round.unwrap_or(rounds)
    );
    let (program, expected) = (counter(rounds, &stop), format!("{rounds}\n"));
    let mut network = Network::start(&[1, 1, 1], &[])?;
    if kill_round.is_none() {
        return network.time(&program, &expected);
    }
    let job = network.submit(&program, &["--detach"])?;
    wait_until("the round", || network.path("there").exists())?;
    let began = Instant::now();
    network.kill(victim)?;
    fs::write(network.path("killed"), "")?;
    network.ride(&["wait", job.trim()])?;
    let elapsed = began.elapsed();
    network.check(&program, &expected)?;
    Ok(elapsed)
}

impl Shape {
    fn program(self, count: u64) -> String {
        let rules = match self {
            Self::Chain => format!("Sum : {CODE} for n in 1..2;"),
            Self::OpenChain => {
                format!("open Item; Item.n : {CODE} for n in 1..2; Sum = Item.* : system.sum;")
            }
            Self::Fan => format!("Item.n : {CODE} for n in 0..COUNT; Sum = Item.* : system.sum;"),
        };
        format!("param COUNT = {count}; use 'step.py'; {rules} () = Sum : home.'save out';")
    }

    fn step(self) -> String {
        let next = |result| format!("publish(f\"{result} : {CODE} for n in {{n + 1}}..{{n + 2}};\")");
        let body = match self {
            Self::Chain => format!("return n if n == COUNT else {}", next("@r")),
            Self::OpenChain => format!("n == COUNT or {}; return 1", next("Item.n")),
            Self::Fan => "publish(\"@r : system.'calc 1';\")".to_owned(),
        };
        format!(
            "import os\n\
             def publish(text):\n    with open(os.environ['RIDE_PUBLISH'], 'a') as file: file.write(text)\n\
             def step(n, COUNT): {body}\n"
        )
    }
}
