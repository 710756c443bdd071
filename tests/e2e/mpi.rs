//! `ride mpirun` with Debian's two MPIs, and backfill.

use std::collections::BTreeSet;

use crate::accounts::enrol;
use crate::support::{Desk, Ended, Node, Process, RIDE, is_locked, lines, skip, until};

pub const MPIS: [&str; 2] = ["openmpi", "mpich"];

/// Builds the program `sum` for each MPI, under that one's name. Says so on a machine that cannot.
pub fn build(desk: &Desk) -> bool {
    desk.write("sum.c", include_str!("../mpi/sum.c"));
    if desk.shell("command -v mpicc.openmpi && command -v mpicc.mpich").code != Some(0) {
        skip("Open MPI or MPICH is not installed");
        return false;
    }
    desk.shell("mpicc.openmpi sum.c -o openmpi && mpicc.mpich sum.c -o mpich").exits(0);
    true
}

fn desk() -> Option<Desk> {
    Some(Desk::new()).filter(build)
}

/// Each rank runs `command` before the collective.
fn start(desk: &Desk, options: &str, command: &str) -> Process {
    Process::spawn(desk.command(RIDE).arg("mpirun").args(options.split_whitespace()).arg(command))
}

/// Checks that so many ranks were one world, and gives the number of their nodes.
#[track_caller]
pub fn nodes_of_world(ended: &Ended, size: usize) -> usize {
    let mut lines = Vec::from_iter(ended.stdout.lines().filter_map(|line| line.split_once(" on ")));
    lines.sort();
    let expected = (0..size).map(|rank| format!("{rank} of {size}: sum {}", size * (size - 1) / 2));
    assert!(lines.iter().map(|(line, _)| line.to_string()).eq(expected), "{ended:?}");
    BTreeSet::from_iter(lines.iter().map(|(_, node)| node)).len()
}

/// A rank that holds a lock for as long as it lives, and waits.
const LINGER: &str = r#"exec 9> "$HERE/lock$rank"; flock 9; touch "$HERE/up$rank"; await go"#;

#[track_caller]
fn await_remark(desk: &Desk, job: u64, node: &Node, text: &str) {
    until(&format!("job {job} remarks {text:?}"), || {
        desk.status(job, node)["remark"].as_str().is_some_and(|remark| remark.contains(text))
    });
}

#[test]
fn both_mpis_make_one_world_of_three_nodes_with_its_files_and_streams() {
    let Some(desk) = desk() else { return };
    let _nodes = desk.network(3, "--slots 2");
    desk.write("data/input", "given\n");
    for mpi in MPIS {
        let command = r#"echo "$(cat data/input) $A $B" > data/out$rank; echo warning$rank >&2; echo same > both
            if [ $rank = 0 ]; then read line; echo "$line" > log; elif [ $rank = 4 ]; then echo other > log; fi"#;
        desk.write("command", command);
        let ended = desk
            .shell(&format!("echo {mpi} | A=\"it's\" ride --dir n1 mpirun -np 5 -x A -genv B 'b  b' ./{mpi} \"$(cat command)\""))
            .exits(0)
            .says("warning4\n");
        assert_eq!((nodes_of_world(&ended, 5), ended.stdout.lines().count()), (3, 5));
        assert!((0..5).all(|rank| desk.read(&format!("data/out{rank}")) == "given it's b  b\n"));
        assert_eq!(desk.read("log") + &desk.read("log.node-2"), format!("{mpi}\nother\n"));
        assert!(desk.has("both") && !desk.has("both.node-1"));
        desk.shell("rm data/out* log* both").exits(0);
    }
}

#[test]
fn a_failing_rank_ends_all_and_its_files_and_status_come_back() {
    let Some(desk) = desk() else { return };
    let _nodes = desk.network(2, "--slots 1");
    for mpi in MPIS {
        let command = format!("if [ $rank = 1 ]; then await up0; echo why > {mpi}.log; exit 7; fi; {LINGER}");
        start(&desk, &format!("--dir n0 -n 2 ./{mpi}"), &command).end().exits(1).says("exit status 7");
        assert!(desk.read(&format!("{mpi}.log")) == "why\n" && !is_locked(&desk.path("lock0")));
        desk.shell("rm up0").exits(0);
    }
}

#[test]
fn a_gang_that_loses_a_node_waits_for_another_and_starts_again_whole() {
    let Some(desk) = desk() else { return };
    let founder = desk.found("n0", "--slots 1");
    let mut lost = desk.join("n1", &founder, "--slots 1");
    let gang = start(&desk, "--dir n0 -np 2 ./openmpi", &format!("note rank; {LINGER}"));
    ["up0", "up1"].into_iter().for_each(|file| desk.await_file(file));
    lost.process.kill();
    await_remark(&desk, 1, &founder, "it waits for 2 slots at once, and the network has only 1");
    until("no rank is left", || !is_locked(&desk.path("lock0")) && !is_locked(&desk.path("lock1")));
    desk.write("go", "");
    let _heir = desk.join("n2", &founder, "--slots 1");
    assert_eq!((nodes_of_world(&gang.end().exits(0), 2), desk.read("runs").lines().count()), (2, 4));
}

#[test]
fn gangs_take_turns_print_live_and_end_at_ctrl_c_or_their_limit() {
    let Some(desk) = desk() else { return };
    let nodes = desk.network(2, "--slots 2");
    let first = start(&desk, "--dir n0 -np 3 ./openmpi", &format!("echo live; {LINGER}"));
    until("the output is live", || first.stdout() == "live\n".repeat(3));
    (0..3).for_each(|rank| desk.await_file(&format!("up{rank}")));
    desk.ride("mpirun --dir n1 -np 2 -ppn 1 --detach ./mpich").exits(0).prints("2\n");
    await_remark(&desk, 2, &nodes[0], "it waits for 2 slots at once on 2 nodes, and other work has 1");
    first.press_ctrl_c();
    first.end().exits(1).says("cancelled");
    assert!((0..3).all(|rank| !is_locked(&desk.path(&format!("lock{rank}")))));
    assert_eq!(nodes_of_world(&desk.ride("wait 2 --dir n0").exits(0), 2), 2);
    desk.ride("mpirun --dir n0 -np 4 --timeout 1 await never").exits(1).says("time limit of 1s");
}

#[test]
fn with_no_node_it_runs_here_and_long_output_is_whole() {
    let Some(desk) = desk() else { return };
    desk.write("count", "#!/bin/sh\nseq \"$1\"; echo \"$@\" >&2");
    let ended = desk.ride("mpirun -np 1 count 500000 -np : --").exits(0).says("500000 -np : --\n");
    assert!(ended.stdout == lines(500_000));
    assert_eq!(nodes_of_world(&desk.ride("mpirun -np 2 ./mpich").exits(0), 2), 1);
    desk.ride("mpirun -np 2 ./absent").exits(2).says("cannot run ./absent");
    desk.ride("mpirun -np 2 --rankfile ranks ./mpich").exits(2).says("--rankfile");
    desk.ride("mpirun -np 2 --detach ./mpich").exits(3);
    desk.ride("mpirun -np 1 ./mpich : -np 1 ./mpich").exits(2).says("one program");
}

#[test]
fn a_file_that_the_ranks_never_saw_is_kept_and_a_failure_is_not_reused() {
    let Some(desk) = desk() else { return };
    desk.write(".history", "old\n");
    desk.write("log", "old\n");
    desk.write("append", "#!/bin/sh\ntee -a log .history > /dev/null; [ -e $HERE/.go ]");
    let run = || desk.shell("seq 100000 | ride mpirun --mpi mpich --resume -np 1 ./append");
    run().exits(1).says("is kept as .history.before-1");
    assert_eq!(desk.read(".history.before-1"), "old\n");
    assert!(desk.read("log") == format!("old\n{}", lines(100_000)) && !desk.path("log.before-1").exists());
    desk.shell("printf 'old\\n' > log; touch -d @0 log").exits(0);
    run().exits(1);
    desk.shell("printf 'old\\n' > log; touch -d @0 log; touch .go").exits(0);
    run().exits(0);
}

#[test]
fn an_accounts_gang_is_confined_and_keeps_to_its_quota() {
    let Some(desk) = desk() else { return };
    if desk.shell("unshare --user --map-root-user --mount --pid --fork true").code != Some(0) {
        return skip("the kernel gives no namespaces");
    }
    let nodes = desk.network(2, "--slots 2");
    enrol(&desk, "analyst", "");
    desk.configure(&nodes[0], "[queue.default]\nslots_per_user = 3");
    for mpi in MPIS {
        let pry = format!(
            "[ ! -r {} -a ! -e analyst ] && echo $rank > {mpi}$rank",
            desk.path("n0/ticket").display()
        );
        let ended = start(&desk, &format!("--ticket analyst -np 3 ./{mpi}"), &pry).end().exits(0);
        assert_eq!((nodes_of_world(&ended, 3), desk.read(&format!("{mpi}2")).as_str()), (2, "2\n"));
    }
    desk.ride("mpirun --ticket analyst -np 4 ./mpich").exits(2).says("needs 4 slots at once");
    let holder = start(&desk, "--ticket analyst -np 2 sh -c", "echo up; sleep 600");
    until("the first gang runs", || holder.stdout().contains("up"));
    desk.ride("mpirun --ticket analyst -np 2 --detach ./mpich").exits(0).prints("4\n");
    await_remark(&desk, 4, &nodes[0], "has a quota of 3 slots for each user");
    holder.press_ctrl_c();
    assert_eq!(nodes_of_world(&desk.ride("wait 4 --ticket analyst").exits(0), 2), 1);
}

#[test]
fn only_short_work_backfills_before_a_wide_closure() {
    let desk = Desk::new();
    let node = desk.found("n0", "--slots 2");
    desk.write("long.ride", r#"() : 'touch "$HERE/up"; await go' with time = '1h';"#);
    desk.write("wide.ride", "() : 'note wide' with cores = 2;");
    desk.write("unknown.ride", "() : 'note unknown';");
    desk.write("longer.ride", "() : 'note longer' with time = '2h';");
    desk.write("short.ride", "() : 'note short' for i in 0..2 with time = '10m';");
    desk.detach("long.ride", &node);
    desk.await_file("up");
    let wide = desk.detach("wide.ride", &node);
    until("the wide closure waits", || desk.status(wide, &node)["closures"]["ready"] == 1);
    let others = ["unknown.ride", "longer.ride"].map(|file| desk.detach(file, &node));
    desk.ride("submit short.ride --dir n0").exits(0);
    desk.write("go", "");
    others.into_iter().for_each(|job| _ = desk.ride(&format!("wait {job} --dir n0")).exits(0));
    assert!(desk.read("runs").starts_with("short n0\nshort n0\nwide n0\n"), "{}", desk.read("runs"));
}
