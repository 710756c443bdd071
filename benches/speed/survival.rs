//! What surviving costs: receipts while nothing fails, and the time from a kill until the lost work starts again.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::Args;
use crate::network::{Network, wait_until};
use crate::shell::{SHELL_CLOSURES, SYSTEM_CLOSURES, echoes, sums};

pub const STORED_CLOSURES: u64 = 20_000;
const CHAINS: u64 = 10;

pub type Workload = fn(&Network, u64) -> Result<Duration>;

/// The closures that a job has behind it. Each makes `Sum`, which is their number.
#[derive(Clone, Copy)]
enum History {
    /// A few recurrences, so that little is live at any time.
    SystemChains,
    ShellChains,
    /// A map, all of whose results are live until their gather.
    SystemMap,
}

pub fn receipts(args: &Args) -> Result<()> {
    println!("| Workload | Nodes | With receipts | Without | Ratio |\n|---|---|---|---|---|");
    let workloads: [(&str, Workload, u64); 3] = [
        ("`system` closures on inline blocks", sums, SYSTEM_CLOSURES),
        ("`system` closures on stored blocks", stored, STORED_CLOSURES),
        ("shell closures", echoes, SHELL_CLOSURES),
    ];
    for (name, workload, count) in workloads {
        let count = count / args.shrink;
        for slots in [&[2][..], &[1, 1, 1]] {
            let networks = [Network::start(slots, &[])?, Network::start(slots, &["--no-receipts"])?];
            networks.iter().try_for_each(|network| workload(network, count).map(drop))?;
            let seconds = args.medians(networks.each_ref(), |network| workload(network, count))?;
            let [with, without] = seconds.map(|seconds| count as f64 / seconds);
            let (nodes, ratio) = (slots.len(), with / without);
            println!("| {count} {name} | {nodes} | {with:.0}/s | {without:.0}/s | {ratio:.2} |");
        }
    }
    Ok(())
}

pub fn recovery(args: &Args) -> Result<()> {
    println!("| History H | Killed | Recovery after H | After 10 H | Ratio |\n|---|---|---|---|---|");
    for (name, history, count) in [
        ("`system` closures in chains", History::SystemChains, 250_000),
        ("`system` closures in a map", History::SystemMap, 250_000),
        ("shell closures in chains", History::ShellChains, 1_000),
    ] {
        let count = (count / args.shrink).next_multiple_of(CHAINS);
        for (killed, leader) in [("A follower", false), ("The leader", true)] {
            let [short, long] = args.medians([count, 10 * count], |count| recover(history, count, leader))?;
            println!("| {count} {name} | {killed} | {short:.2} s | {long:.2} s | {:.2} |", long / short);
        }
    }
    Ok(())
}

/// Half of the closures make a stored block, and the other half read one.
pub fn stored(network: &Network, count: u64) -> Result<Duration> {
    let pairs = count / 2;
    let program = format!(
        "Wide : 'printf %5000d 0 > Wide';
         Copy.i = Wide : system.link for i in 0..{pairs};
         Item.i = Copy.i : r = system.'calc a + i' a;
         Sum = Item.* : system.sum;
         () = Sum : home.'save out';"
    );
    network.time(&program, &format!("{}\n", pairs * (pairs - 1) / 2))
}

/// The time from the kill of one of three nodes until the closure that was running there starts on another.
///
/// Nothing else is left to run, since survivors would go on with other work before they know of the loss.
fn recover(history: History, count: u64, leader: bool) -> Result<Duration> {
    let program = format!(
        "{}
         Probe.j = Sum : '''cp Sum Probe; cd \"$HERE\"
             if [ -e killed ]; then : > again; exit; fi
             : > at-$RIDE_NODE; until [ -e free-$RIDE_NODE ]; do sleep 0.05; done''' for j in 0..3;
         Total = Probe.* : system.sum;
         () = Total : home.'save out';",
        history.text(count)
    );
    let mut network = Network::start(&[1, 1, 1], &[])?;
    let job = network.submit(&program, &["--detach"])?;
    let members: Vec<Value> = serde_json::from_str(&network.ride(&["nodes", "--json"])?)?;
    let file =
        |word, member: &Value| network.path(&format!("{word}-{}", member["id"].as_str().unwrap_or("")));
    wait_until("a probe on each node", || members.iter().all(|member| file("at", member).exists()))?;
    let victim = members.iter().position(|member| member["leader"] == leader).context("no such member")?;
    for (_, survivor) in members.iter().enumerate().filter(|&(number, _)| number != victim) {
        fs::write(file("free", survivor), "")?;
    }
    std::thread::sleep(Duration::from_millis(300));

    fs::write(network.path("killed"), "")?;
    let began = Instant::now();
    network.kill(victim)?;
    wait_until("the lost closure", || network.path("again").exists())?;
    let elapsed = began.elapsed();
    network.ride(&["wait", job.trim()])?;
    network.check(&program, &format!("{}\n", 3 * count))?;
    Ok(elapsed)
}

impl History {
    fn text(self, count: u64) -> String {
        let length = count / CHAINS;
        let chains = |code| {
            format!(
                "Step.c.0 : system.'calc 0' for c in 0..{CHAINS};
                 Step.c.(k+1) = Step.c.k : r = {code} a where k < {length};
                 Sum = Step.(0..{CHAINS}).{length} : system.sum;"
            )
        };
        match self {
            Self::SystemChains => chains("system.'calc a + 1'"),
            Self::ShellChains => chains("'echo $(( $(< a) + 1 )) > r'"),
            Self::SystemMap => {
                format!("Item.i : system.'calc 1' for i in 0..{count}; Sum = Item.* : system.sum;")
            }
        }
    }
}
