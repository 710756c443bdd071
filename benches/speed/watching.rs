//! What `ride watch` costs the program that it watches, and how `ride fold` grows.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::Args;

const RIDE: &str = env!("CARGO_BIN_EXE_ride");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tsunami");
const STEPS: u64 = 3000;
const FILES: u64 = 20_000;
const EVENTS: usize = 1_000_000;

pub fn watch(args: &Args) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, reactions) = (folder.path(), format!("{EXAMPLE}/watch.ride"));
    let compiled = Command::new("cc")
        .args(["-O2", &format!("{EXAMPLE}/solver.c"), "-o", "solver", "-lm"])
        .current_dir(folder)
        .status();
    ensure!(compiled?.success(), "the solver does not compile");
    let text = fs::read_to_string(&reactions)?;
    fs::write(
        folder.join("events.ride"),
        String::from_iter(text.split_inclusive('\n').filter(|line| !line.contains(" : "))),
    )?;
    let solver = format!("./solver {}", STEPS / args.shrink);
    let [alone, events, drawn] = args.medians([None, Some("events.ride"), Some(&*reactions)], |file| {
        let time = time(folder, file, &solver)?;
        ensure!(
            folder.join("out/tsunami.png").exists() == (file == Some(&reactions)),
            "the animation is missing"
        );
        Ok(time)
    })?;
    println!("\n| The solver | Seconds | Slower by |\n|---|---|---|\n| Alone | {alone:.3} | |");
    for (name, seconds) in
        [("Watched, with no reactions", events), ("Watched, and drawn on the same machine", drawn)]
    {
        println!("| {name} | {seconds:.3} | {:.1}% |", 100.0 * (seconds / alone - 1.0));
    }
    let files = FILES / args.shrink;
    fs::write(folder.join("files.ride"), "event File.n = written 'out/$f';")?;
    let writer = format!("for i in {{1..{files}}}; do echo $i > out/$i; done");
    let [alone, watched] = args.medians([None, Some("files.ride")], |file| time(folder, file, &writer))?;
    println!(
        "\nEach of {files} small files takes its writer {:.0} µs longer.",
        1e6 * (watched - alone) / files as f64
    );
    Ok(())
}

/// By the clock of a shell around the command, so that the job's start and end are left out.
fn time(folder: &Path, reactions: Option<&str>, command: &str) -> Result<Duration> {
    let _ = fs::remove_dir_all(folder.join("out"));
    fs::create_dir(folder.join("out"))?;
    let watch = reactions.map(|file| vec![RIDE, "watch", file, "--local", "--"]).unwrap_or_default();
    let script = format!("TIMEFORMAT=%R; {{ time {command}; }} 2>&1");
    let output = Command::new("env")
        .arg("LC_ALL=C")
        .args(watch)
        .args(["bash", "-c", &script])
        .current_dir(folder)
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(Duration::from_secs_f64(
        String::from_utf8(output.stdout)?.trim().parse().context("the shell tells no time")?,
    ))
}

type Sequence = fn(u64) -> u64;

pub fn fold(args: &Args) -> Result<()> {
    let (folder, many) = (tempfile::tempdir()?, EVENTS / args.shrink as usize);
    println!("\n| Events | {} | {many} | Ratio |\n|---|---|---|---|", many / 10);
    let sequences: [(&str, Sequence); 6] = [
        ("Loops in loops", |n| {
            [1001, 77, 7].iter().take_while(|&&period| n % 1001 % period != 0).count() as u64
        }),
        ("Loops whose counts vary", |n| if noise(n).is_multiple_of(10) { 2 } else { n % 2 }),
        ("Random, of two kinds", |n| noise(n) % 2),
        ("All different", |n| n),
        ("Three kinds, and no repeat", |n| u64::from(1 + (n + 1).count_ones() % 2 - n.count_ones() % 2)),
        ("Repeats of every size", |n| {
            ((n + 2) as f64 * 0.618_033_988_749_895) as u64 - ((n + 1) as f64 * 0.618_033_988_749_895) as u64
        }),
    ];
    for (name, sequence) in sequences {
        let [few, all] = args.medians([many / 10, many], |count| {
            let (input, folded) = (folder.path().join("input"), folder.path().join("folded"));
            let text =
                Vec::from_iter((0..count as u64).map(|n| format!("e{}", sequence(n)))).join(" ") + "\n";
            fs::write(&input, &text)?;
            let began = Instant::now();
            let status = Command::new(RIDE)
                .arg("fold")
                .stdin(File::open(&input)?)
                .stdout(File::create(&folded)?)
                .status()?;
            let time = began.elapsed();
            let unfolded =
                Command::new(RIDE).args(["fold", "--unfold"]).stdin(File::open(&folded)?).output()?;
            ensure!(status.success() && unfolded.stdout == text.as_bytes(), "the fold has lost something");
            Ok(time)
        })?;
        println!("| {name} | {few:.3} s | {all:.3} s | {:.1} |", all / few);
    }
    Ok(())
}

fn noise(n: u64) -> u64 {
    blake3::hash(&n.to_le_bytes()).as_bytes()[0].into()
}
