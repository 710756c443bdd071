//! No process of a closure outlives it.

use std::collections::HashSet;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::bench::{Bench, await_line, eventually, failure, shell};
use crate::restricted::only;

/// Leaves a child, a child in its own session and an orphan, and lists them in
/// `$OUTSIDE/pids` after the code's own process.
const SPRAWL: &str = r#"
    sleep 600 & child=$!
    detached=$(setsid sh -c 'echo $$; exec sleep 600 > /dev/null' &)
    orphan=$(setsid sh -c '(sleep 600 > /dev/null & echo $!) &')
    read -r me _ < /proc/self/stat
    echo $me $child $detached $orphan > "$OUTSIDE/pids"
"#;

fn alive(pids: &str) -> usize {
    let is_alive = |pid: &&str| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    };
    pids.split_whitespace().filter(is_alive).count()
}

/// Runs a story with code that a resident shell may run, and with code that needs its own.
fn with_either_shell(story: impl Fn(&Bench, &str)) {
    for prefix in ["", "trap '' HUP INT TERM"] {
        story(&Bench::new(), &format!("{prefix}{SPRAWL}"));
    }
}

#[test]
fn the_codes_exit_ends_all_that_it_started() {
    with_either_shell(|bench, sprawl| {
        bench.block(shell(&format!("{sprawl} test -d /proc/$detached -a -d /proc/$orphan; touch Out")));
        assert_eq!(alive(&bench.await_line("pids")), 0);
    });
}

#[test]
fn a_stop_ends_the_whole_tree_and_spares_other_closures() {
    with_either_shell(|bench, sprawl| {
        let other = bench.start(shell(r#"until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done; touch Out"#));
        let attempt = bench.start(shell(&format!("echo begun; {sprawl} wait")));
        let pids = bench.await_line("pids");
        assert_eq!(alive(&pids), 4);
        bench.runner.stop(attempt);
        let (finished, outcome) = bench.next();
        let fault = failure(outcome);
        assert_eq!(
            (finished, &*fault.cause, &*fault.output, alive(&pids)),
            (attempt, "stopped", "begun\n", 0)
        );
        std::fs::write(bench.outside.path().join("go"), "").unwrap();
        assert!(matches!(bench.next(), (finished, ride_site::Outcome::Made(_)) if finished == other));
        assert_eq!(bench.text(shell("echo next > Out")), "next\n");
    });
}

#[test]
fn a_stop_ends_code_that_floods_its_output_or_keeps_forking() {
    let bench = Bench::new();
    let hopper = r#"hop() { [ $1 = 0 ] || { echo >> "$OUTSIDE/hops"; hop $(($1 - 1)) & }; }; hop 5000; yes"#;
    let attempt = bench.start(shell(hopper));
    bench.await_line("hops");
    bench.runner.stop(attempt);
    assert_eq!(failure(bench.next().1).cause, "stopped");
    let hops = bench.await_line("hops");
    bench.block(shell("sleep 0.1; touch Out"));
    assert_eq!(bench.await_line("hops"), hops);
}

#[test]
fn every_start_gets_one_outcome_however_soon_it_is_stopped() {
    let bench = Bench::new();
    let mut open = HashSet::new();
    for round in 0..60 {
        let attempt = bench.start(shell("sleep 600"));
        std::thread::sleep(std::time::Duration::from_micros(round * 100));
        bench.runner.stop(attempt);
        bench.runner.stop(attempt);
        open.insert(attempt);
    }
    while !open.is_empty() {
        let (attempt, outcome) = bench.next();
        assert!(open.remove(&attempt));
        assert_eq!(failure(outcome).cause, "stopped");
    }
    assert_eq!(bench.text(shell("echo next > Out")), "next\n");
}

#[test]
fn a_supervisors_death_fails_only_its_closure() {
    let bench = Bench::new();
    let fault = bench.fault(shell(&format!("{SPRAWL} kill -KILL $PPID; wait")));
    assert_eq!(fault.cause, "the closure's supervisor process died");
    assert_eq!(alive(&bench.await_line("pids")), 0);
    assert_eq!(bench.fault(shell("kill 0; sleep 600")).cause, "killed by SIGTERM");
    assert_eq!(bench.text(shell("echo next > Out")), "next\n");
}

#[test]
fn dropping_the_runner_ends_its_closures() {
    let bench = Bench::new();
    bench.start(shell(&format!("{SPRAWL} wait")));
    let pids = bench.await_line("pids");
    drop(bench.runner);
    assert_eq!(alive(&pids), 0);
}

#[test]
fn the_nodes_death_ends_its_closures() {
    const TEST: &str = "processes::the_nodes_death_ends_its_closures";
    if let Some(folder) = std::env::var_os("DOOMED") {
        let bench = Bench::with(Some(&Path::new(&folder).join("node")), 0);
        bench.run(shell(&format!("OUTSIDE=$DOOMED; test -z \"${{RIDE_TICKET-}}\"; {SPRAWL} wait")));
        return;
    }
    type Kill = fn(Pid, Signal) -> rustix::io::Result<()>;
    let deaths: [(Kill, _); 3] = [
        (kill_process, Signal::KILL),
        (kill_process_group, Signal::KILL),
        (kill_process_group, Signal::TERM),
    ];
    for (kill, signal) in deaths {
        let folder = TempDir::new().unwrap();
        let mut node = Command::new("/proc/self/exe");
        node.args(only(TEST))
            .env("DOOMED", folder.path())
            .env("TMPDIR", folder.path())
            .env("RIDE_TICKET", "secret");
        let mut node = node.process_group(0).stdout(Stdio::null()).spawn().unwrap();
        let pids = await_line(&folder.path().join("pids"));
        assert_eq!(alive(&pids), 4);
        kill(Pid::from_child(&node), signal).unwrap();
        node.wait().unwrap();
        eventually("the closure's processes end", || alive(&pids) == 0);
    }
}
