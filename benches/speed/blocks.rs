//! Large blocks: making and reading one, on one node and across two, a matrix product, and a block ten times as large.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::Args;
use crate::network::Network;
use crate::peers::{Figure, Unit, alone};

const BYTES: u64 = 512 << 20;
/// Blocks along a side of a matrix.
const K: u64 = 8;
const SPARSE_BYTES: u64 = 20_000_000_000;
const TASKS: &str = "
import numpy as np
def make(WORDS): return np.arange(WORDS, dtype=np.int64)
def read(block: np.ndarray): return int(block.sum())
def tile(side, i, j): return np.random.default_rng([side, i, j]).integers(-8, 9, (256, 256)).astype(np.float64)
def left(i, k): return tile(0, i, k)
def right(k, j): return tile(1, k, j)
def times(a: np.ndarray, b: np.ndarray): return a @ b
def plus(a: np.ndarray, b: np.ndarray): return a + b
def row_times_column(row: list[np.ndarray], column: list[np.ndarray], go=None):
    total = row[0] @ column[0]
    for a, b in zip(row[1:], column[1:]):
        total += a @ b
    return total
if __name__ == '__main__':
    a, b = (np.block([[tile(side, i, j) for j in range(8)] for i in range(8)]) for side in (0, 1))
    assert np.array_equal(a @ b, np.block([[np.load(f'c/{i}-{j}.npy') for j in range(8)] for i in range(8)]))
";

/// The peers' interpreter if they are timed too, so that all have one numpy. `None` if it has no numpy.
fn python(args: &Args) -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let peers = variable("PEERS_DIR").or_else(|| Some(variable("HOME")?.join(".cache/ride-peers")));
    let peers = peers.filter(|_| args.peers.is_some()).map(|folder| folder.join("venv/bin/python"));
    let python = peers.or_else(|| variable("RIDE_PYTHON")).unwrap_or_else(|| "python3".into());
    let has_numpy =
        Command::new(&python).args(["-c", "import numpy"]).output().is_ok_and(|it| it.status.success());
    if !has_numpy {
        eprintln!("{} has no numpy, so its rows are left out; set RIDE_PYTHON", python.display());
    }
    has_numpy.then_some(python)
}

fn start(python: &Path, nodes: &[(u32, Vec<&str>)]) -> Result<Network> {
    let network = Network::start_each(nodes, &[("RIDE_PYTHON", python.as_os_str())])?;
    fs::write(network.path("tasks.py"), TASKS)?;
    Ok(network)
}

pub fn large(args: &Args) -> Result<()> {
    let rate = |network: &Network, program: &str, expected: u64| {
        let program = format!("{program}\n() = Sum : home.'save out';");
        let seconds = args.median(|| network.time(&program, &format!("{expected}\n")))?;
        anyhow::Ok(Figure(BYTES as f64 / 1e6 / seconds, Unit::MegabytesPerSecond))
    };
    let shell = format!(
        "Big : 'dd if=/dev/zero of=Big bs=1M count={}'; Sum = Big : 'cksum < Big | cut -d \" \" -f 2 > Sum';",
        BYTES >> 20
    );
    alone("Make and read 512 MiB in shell code, one node", rate(&Network::start(&[2], &[])?, &shell, BYTES)?);

    let (Some(python), words) = (python(args), BYTES / 8) else { return Ok(()) };
    let numpy = |nodes: &[(u32, Vec<&str>)], [maker, reader]: [&str; 2]| {
        let program = format!(
            "param WORDS = {words};
             Big : python.'tasks.py:make' {maker};
             Sum = Big : python.'tasks.py:read' {reader};"
        );
        rate(&start(&python, nodes)?, &program, words * (words - 1) / 2)
    };
    let ask = |peer| args.ask(&[peer], "big-block", "mb_per_s", &[]);
    args.compare(
        "Make and read 512 MiB, one node",
        numpy(&[(2, vec![])], ["", ""])?,
        &ask("ray")?,
        [1.0, 1.5],
    )?;

    let across = |options: &[&str]| {
        let nodes = ["maker", "reader"].map(|tag| (1, [&["--tag", tag], options].concat()));
        numpy(&nodes, ["with on = 'maker'", "with on = 'reader'"])
    };
    let (socket, ray, dask) = (across(&["--sockets-only"])?, ask("ray-2node")?, ask("dask")?);
    // The target is Ray's rate, and the aim Dask's.
    let aim = ray.first().zip(dask.first()).map_or(1.0, |(ray, dask)| (10.0 * dask.1 / ray.1).round() / 10.0);
    args.compare("The same through a socket, two nodes", socket, &ray, [1.0, aim])?;
    dask.iter().for_each(|(_, rate)| alone("The same in Dask, unencrypted", Figure(*rate, socket.1)));
    alone("The same between two nodes that share a disk", across(&[])?);
    Ok(())
}

pub fn matrix(args: &Args) -> Result<()> {
    let Some(python) = python(args) else { return Ok(()) };
    let network = start(&python, &[(2, vec![])])?;
    let time = |work: &dyn Fn() -> Result<String>| {
        std::thread::sleep(Duration::from_millis(200));
        let began = Instant::now();
        work()?;
        let elapsed = began.elapsed();
        let check = Command::new(&python).arg("tasks.py").current_dir(network.path("")).status()?;
        ensure!(check.success(), "wrong product");
        fs::remove_dir_all(network.path("c"))?;
        Ok(elapsed)
    };
    let inputs = format!(
        "A.i.k : python.'tasks.py:left' for i in 0..{K}, k in 0..{K};
         B.k.j : python.'tasks.py:right' for k in 0..{K}, j in 0..{K};"
    );
    let save = "() = C.i.j : home.'save c/$i-$j.npy';";
    let rows = |gate: &str| {
        format!(
            "{inputs} {save}
             C.i.j = A.i.(0..{K}) B.(0..{K}).j {gate} : python.'tasks.py:row_times_column' for i in 0..{K}, j in 0..{K};"
        )
    };

    // The inputs are made in an open job, and the product waits for a block that is put when the clock has started.
    fs::write(network.path("go"), "")?;
    let seconds = args.median(|| {
        let ready = format!("Ready = A.(0..{K}).(0..{K}) B.(0..{K}).(0..{K}) : 'touch Ready';");
        let program = rows("Go") + &ready;
        let job = network.submit(&program, &["--open", "--detach"])?;
        let job = job.split_whitespace().last().context("no job was named")?;
        network.ride(&["get", job, "Ready", "--wait"])?;
        time(&|| {
            network.ride(&["put", job, "Go", "go"])?;
            network.ride(&["close", job])?;
            network.ride(&["wait", job])
        })
    })?;
    let (ours, ray) = (Figure(seconds, Unit::Seconds), args.ask(&["ray"], "matmul", "seconds", &[])?);
    let numpy = args.ask(&["numpy"], "matmul", "seconds", &[])?;
    // The aim is 80% of the speed of numpy alone.
    let aim =
        ray.first().zip(numpy.first()).map_or(1.5, |(ray, numpy)| (8.0 * ray.1 / numpy.1).round() / 10.0);
    args.compare("2048² product in 256-blocks", ours, &ray, [1.5, aim])?;
    numpy.iter().for_each(|(_, seconds)| alone("The whole product in numpy alone", Figure(*seconds, ours.1)));

    let sums = format!(
        "{inputs} {save}
         P.i.j.k = A.i.k B.k.j : python.'tasks.py:times';
         S.i.j.0 = P.i.j.0 : system.link;
         S.i.j.(k+1) = S.i.j.k P.i.j.(k+1) : python.'tasks.py:plus';
         C.i.j = S.i.j.({K}-1) : system.link;"
    );
    for (workload, program) in [
        ("The product in one job that also makes its inputs", rows("")),
        ("The same as 512 products and 448 sums", sums),
    ] {
        alone(workload, Figure(args.median(|| time(&|| network.submit(&program, &[])))?, Unit::Seconds));
    }
    Ok(())
}

/// The block is one hole, so that any disk has the room. All its bytes are hashed all the same.
pub fn huge(args: &Args) -> Result<()> {
    for bytes in [SPARSE_BYTES / 10, SPARSE_BYTES].map(|bytes| bytes / args.shrink) {
        let network = Network::start(&[2], &[])?;
        let program = format!(
            "Big : 'truncate -s {bytes} Big'; Size = Big : 'stat -c %s Big > Size'; () = Size : home.'save out';"
        );
        let (seconds, name) = (network.time(&program, &format!("{bytes}\n"))?, bytes as f64 / 1e9);
        alone(&format!("A sparse block of {name} GB"), Figure(seconds.as_secs_f64(), Unit::Seconds));
        alone(
            "The node's peak of memory",
            Figure(network.peak_memory()? as f64 / 1048576.0, Unit::Mebibytes),
        );
    }
    Ok(())
}
