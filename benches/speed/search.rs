//! `ride find` over a million kept names on three nodes, beside `ride nodes`, which only asks the leader.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::Args;
use crate::network::Network;

const ROWS: u64 = 1000;
const COLUMNS: u64 = 1000;

/// Each with a name that it must find, if any.
const QUERIES: [(&str, Option<&str>); 7] = [
    ("Tile.3.7", Some("Tile.3.7")),
    ("Tile.3.*", Some("Tile.3.0")),
    ("Tile.*.7", Some("Tile.0.7")),
    ("tile row5", Some("Tile.5.0")),
    ("family:Tile size:>1000000", Some("Tile.'large'")),
    ("family:Tile", Some("Tile.0.0")),
    ("state:waiting", None),
];

pub fn find(args: &Args) -> Result<()> {
    let rows = ROWS / args.shrink;
    let program = format!(
        "Tile.i.j : system.'calc i + j' for i in 0..{rows}, j in 0..{COLUMNS} with keep, label = 'tile row$i';
         Tile.'large' : 'head -c 2000000 /dev/zero > Tile' with keep;"
    );
    let network = Network::start(&[1, 1, 1], &[])?;
    let job = network.submit(&program, &["--detach"])?;
    network.ride(&["wait", job.trim()])?;
    let time = |query: Option<(&str, Option<&str>)>| -> Result<Duration> {
        let began = Instant::now();
        let Some((query, name)) = query else { return network.ride(&["nodes"]).map(|_| began.elapsed()) };
        let found = network.ride(&["find", query, "--job", job.trim()])?;
        let elapsed = began.elapsed();
        let is_right =
            name.map_or(!found.contains("Tile"), |name| found.split_whitespace().any(|word| word == name));
        ensure!(is_right, "wrong answer to {query}:\n{found:.2000}");
        Ok(elapsed)
    };
    let row = |query: &str, find: f64, nodes: f64| {
        println!("| {query} | {:.1} ms | {:.1} ms | {:.1} |", find * 1e3, nodes * 1e3, find / nodes);
    };

    println!(
        "| Query over {} names | `ride find` | `ride nodes` | Ratio |\n|---|---|---|---|",
        rows * COLUMNS
    );
    // It may have to wait until the catalog has caught up with the job.
    let first = time(Some(QUERIES[0]))?.as_secs_f64();
    row(&format!("`{}`, just after the job's end", QUERIES[0].0), first, args.median(|| time(None))?);
    for query in QUERIES {
        let [find, nodes] = args.medians([Some(query), None], time)?;
        row(&format!("`{}`", query.0), find, nodes);
    }
    Ok(())
}
