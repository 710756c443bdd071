//! What `ride watch` costs the program that it watches, and how `ride fold` grows.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::Args;

const RIDE: &str = env!("CARGO_BIN_EXE_ride");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tsunami");
const STEPS: u64 = 4500;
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
    let cases = [
        ("Alone", None),
        ("Watched, with no reactions", Some("events.ride")),
        ("Watched, and drawn on the same machine", Some(&*reactions)),
    ];
    let mut idle = cases.map(|_| Vec::new());
    let walls = args.medians([0, 1, 2], |case| {
        let (wall, user) = time(folder, cases[case].1, &solver)?;
        ensure!(folder.join("out/tsunami.png").exists() == (case == 2), "the animation is missing");
        idle[case].push(wall.saturating_sub(user));
        Ok(wall)
    })?;
    // The speed of a shared machine varies by more than watching costs, and that shows in the user time alone.
    let idle = idle.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64()
    });
    println!("\n| The solver | Time | Slower by | Not user time | Slower by that |\n|---|---|---|---|---|");
    for (case, (name, _)) in cases.into_iter().enumerate() {
        let [slower, held] =
            [walls[case] - walls[0], idle[case] - idle[0]].map(|more| 100.0 * more / walls[0]);
        println!("| {name} | {:.3} s | {slower:.1}% | {:.3} s | {held:.1}% |", walls[case], idle[case]);
    }
    let files = FILES / args.shrink;
    fs::write(folder.join("files.ride"), "event File.n = written 'out/$f';")?;
    let writer = format!("for i in {{1..{files}}}; do echo $i > out/$i; done");
    let [alone, watched] =
        args.medians([None, Some("files.ride")], |file| Ok(time(folder, file, &writer)?.0))?;
    println!(
        "\nEach of {files} small files takes its writer {:.0} µs longer.",
        1e6 * (watched - alone) / files as f64
    );
    Ok(())
}

/// The elapsed and the user time, by the clock of a shell around the command, so that the job's start and end are left out.
fn time(folder: &Path, reactions: Option<&str>, command: &str) -> Result<(Duration, Duration)> {
    let _ = fs::remove_dir_all(folder.join("out"));
    fs::create_dir(folder.join("out"))?;
    let watch = reactions.map(|file| vec![RIDE, "watch", file, "--local", "--"]).unwrap_or_default();
    let script = format!("TIMEFORMAT='%R %U'; {{ time {command}; }} 2>&1");
    let output = Command::new("env")
        .arg("LC_ALL=C")
        .args(watch)
        .args(["bash", "-c", &script])
        .current_dir(folder)
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let times = String::from_utf8(output.stdout)?;
    let (wall, user) = times.trim().split_once(' ').context("the shell tells no time")?;
    Ok((Duration::from_secs_f64(wall.parse()?), Duration::from_secs_f64(user.parse()?)))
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
