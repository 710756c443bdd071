//! Large jobs: their memory, and how time and memory grow with their size. Each figure is of one `ride run` or `ride check`.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::Args;
use crate::peers::{Figure, Unit, alone};

const CLOSURES: u64 = 10_000_000;
const BLOCKS: u64 = 100_000;
const STATEMENTS: u64 = 100_000;
const TASKS: &str = "def same(i): return i\ndef total(parts: list[int]): return sum(parts)\n";

/// For a size: a program whose last result is `Out`, and what that holds.
type Shape = fn(u64) -> (String, String);

struct Cost {
    seconds: f64,
    /// The peak of the largest process.
    mebibytes: f64,
}

/// Ten million closures.
pub fn closures(args: &Args) -> Result<()> {
    let shapes: [(&str, Shape); 5] = [
        ("a `system` map and its sum", |n| (map(n) + "Out = I.* : system.sum;", sum(n))),
        ("a `system` map", |n| (map(n) + &format!("Out = I.{} : system.link;", n - 1), line(n - 1))),
        ("a map of a map, and its sum", |n| {
            (map(n / 2) + "J.i = I.i : system.'calc I'; Out = J.* : system.sum;", sum(n / 2))
        }),
        ("a chain", |n| {
            let step = format!("X.(i+1) = X.i : system.'calc X + 1' for i in 0..{n};");
            (format!("X.0 : system.'calc 0'; {step} Out = X.{n} : system.link;"), line(n))
        }),
        ("a Python map and its sum", |n| {
            (format!("I.i : python.'tasks.py:same' for i in 0..{n}; Out = I.* : system.sum;"), sum(n))
        }),
    ];
    let count = CLOSURES / args.shrink;
    for (name, shape) in shapes {
        let cost = measure("run", shape(count))?;
        let name = format!("Memory for {count} closures in {}: {name}", Figure(cost.seconds, Unit::Seconds));
        alone(&name, Figure(cost.mebibytes, Unit::Mebibytes));
    }
    Ok(())
}

/// Wide gathers and long programs, each beside one of a tenth the size.
pub fn growth(args: &Args) -> Result<()> {
    let gathers: [(&str, Shape); 3] = [
        ("shell", |n| (map(n) + "Out = I.* : 'xargs cat < I.list > Out';", (0..n).map(line).collect())),
        ("Python", |n| (map(n) + "Out = I.* : python.'tasks.py:total';", sum(n))),
        ("`system.cat`", |n| (map(n) + "Out = I.* : system.cat;", (0..n).map(line).collect())),
    ];
    for (name, shape) in gathers {
        tenfold(&format!("blocks gathered by {name}"), "run", shape, BLOCKS / args.shrink)?;
    }
    let programs: [(&str, Shape); 3] = [
        ("independent statements", |n| (constants(n) + "Out = A1 : system.link;", line(1))),
        ("statements in a chain", |n| {
            let steps: String =
                (0..n).map(|i| format!("A{} = A{i} : system.'calc A{i} + 1';\n", i + 1)).collect();
            (format!("{}{steps}Out = A{n} : system.link;", constants(1)), line(n))
        }),
        ("statements that one reads", |n| {
            let inputs: String = (0..n).map(|i| format!("A{i} ")).collect();
            (format!("{}Out = {inputs}: system.sum;", constants(n)), sum(n))
        }),
    ];
    for (name, shape) in programs {
        for command in ["check", "run"] {
            tenfold(&format!("{name}, `{command}`"), command, shape, STATEMENTS / args.shrink)?;
        }
    }
    Ok(())
}

fn tenfold(name: &str, command: &str, shape: Shape, size: u64) -> Result<()> {
    let (small, large) = (measure(command, shape(size / 10))?, measure(command, shape(size))?);
    println!(
        "| {size} {name} | {}, {} | A tenth: {}, {} | {:.1} times the time, {:.1} the memory | 12 times | |",
        Figure(large.seconds, Unit::Seconds),
        Figure(large.mebibytes, Unit::Mebibytes),
        Figure(small.seconds, Unit::Seconds),
        Figure(small.mebibytes, Unit::Mebibytes),
        large.seconds / small.seconds,
        large.mebibytes / small.mebibytes,
    );
    Ok(())
}

fn measure(command: &str, (program, expected): (String, String)) -> Result<Cost> {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    fs::write(path("main.ride"), program + "() = Out : home.'save out';")?;
    fs::write(path("tasks.py"), TASKS)?;
    let mut ride = Command::new(env!("CARGO_BIN_EXE_ride"));
    ride.args([command, "main.ride"]).args(["--slots", "2"].into_iter().filter(|_| command == "run"));
    ride.current_dir(&folder).stdout(Stdio::null()).stderr(File::create(path("errors"))?);
    // A child's peak starts from its parent's, which this resets.
    fs::write("/proc/self/clear_refs", "5")?;
    let (began, mut status) = (Instant::now(), -1);
    let pid = ride.spawn()?.id() as libc::pid_t;
    // SAFETY: zeros are a valid `rusage`, and the call only writes to the two variables.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::wait4(pid, &raw mut status, 0, &raw mut usage);
        usage
    };
    let seconds = began.elapsed().as_secs_f64();
    ensure!(status == 0, "ride {command} failed: {}", fs::read_to_string(path("errors"))?);
    ensure!(command == "check" || fs::read_to_string(path("out"))? == expected, "a wrong result");
    Ok(Cost { seconds, mebibytes: usage.ru_maxrss as f64 / 1024.0 })
}

fn map(count: u64) -> String {
    format!("I.i : system.'calc i' for i in 0..{count};")
}

fn constants(count: u64) -> String {
    (0..count).map(|i| format!("A{i} : system.'calc {i}';\n")).collect()
}

fn sum(count: u64) -> String {
    line(count * (count - 1) / 2)
}

fn line(number: u64) -> String {
    format!("{number}\n")
}
