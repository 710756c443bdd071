//! Shell closures, and `system` closures, which measure the runtime alone.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::network::{Network, wait_until};
use crate::peers::{Figure, Unit, alone};
use crate::{Args, fan_out};

pub const SHELL_CLOSURES: u64 = 2_000;
pub const SYSTEM_CLOSURES: u64 = 1_000_000;

pub fn shell(args: &Args) -> Result<()> {
    let network = Network::start(&[2], &[])?;
    let seconds = args.median(|| echoes(&network, SHELL_CLOSURES))?;
    let peers = args.ask(&["make", "hyperqueue"], "shell-fanout", "seconds", &[])?;
    args.compare("2,000 shell closures", Figure(seconds, Unit::Seconds), &peers, [1.0, 1.5])?;
    for (what, code) in [("runs a program", "seq $i $i > Part"), ("needs a subshell", "x=$i; echo $x > Part")]
    {
        let seconds = args.median(|| lines(&network, code, SHELL_CLOSURES))?;
        alone(&format!("The same, where each {what}"), Figure(seconds, Unit::Seconds));
    }

    let seconds = args.median(|| first_of_ten_million(&network))?;
    alone("First closure of a map over ten million", Figure(seconds, Unit::Seconds));
    let room = room(&network)? as f64 / f64::from(1 << 20);
    alone("Most room for 1,000 blocks of 10 MB, each reduced at once", Figure(room, Unit::Mebibytes));
    Ok(())
}

pub fn system(args: &Args) -> Result<()> {
    let ray = args.ask(&["ray"], "noop-fanout", "tasks_per_s", &[])?;
    for (slots, nodes) in [(&[2][..], "one node"), (&[1, 1], "two nodes")] {
        let network = Network::start(slots, &[])?;
        let rate = SYSTEM_CLOSURES as f64 / args.median(|| sums(&network, SYSTEM_CLOSURES))?;
        args.compare(
            &format!("`system` closures, {nodes}"),
            Figure(rate, Unit::PerSecond),
            &ray,
            [300.0, 1000.0],
        )?;
    }
    Ok(())
}

pub fn echoes(network: &Network, count: u64) -> Result<Duration> {
    lines(network, "echo $i > Part", count)
}

fn lines(network: &Network, code: &str, count: u64) -> Result<Duration> {
    let expected: String = (0..count).map(|i| format!("{i}\n")).collect();
    let program = format!(
        "Part.i : '{code}' for i in 0..{count};
         All = Part.* : 'cat Part/* > All';
         () = All : home.'save out';"
    );
    network.time(&program, &expected)
}

pub fn sums(network: &Network, count: u64) -> Result<Duration> {
    fan_out(network, "system.'calc i'", "", count)
}

fn first_of_ten_million(network: &Network) -> Result<Duration> {
    let folder = tempfile::tempdir()?;
    let mark = folder.path().join("mark");
    let program = format!(
        "param MARK = '{}';
         Item.i : ': > \"$MARK\"; echo $i > Item' for i in 0..10000000;
         Sum = Item.* : system.sum;",
        mark.display()
    );
    let began = Instant::now();
    let job = network.submit(&program, &["--detach"])?;
    wait_until("the first closure", || mark.exists())?;
    let elapsed = began.elapsed();
    network.ride(&["cancel", job.trim()])?;
    Ok(elapsed)
}

/// The most bytes seen in the node's folder while the job ran.
fn room(network: &Network) -> Result<u64> {
    let program = "Big.i : 'head -c 10000000 /dev/zero > Big' for i in 0..1000;
                   Size.i = Big.i : 'wc -c < Big > Size';
                   Sum = Size.* : system.sum;
                   () = Sum : home.'save out';";
    let before = network.disk();
    Ok(network.peak_disk(|| network.time(program, "10000000000\n"))?.saturating_sub(before))
}
