//! Nodes that leave by themselves: `--lifetime`, `--idle-exit`, and the end that Slurm's variables give.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::support::{Desk, Node, Process, each, shares, until};

const SECONDS: &str = "Part.i : 'sleep 1; seq 2000 > Part; echo $i >> $HERE/finished' for i in 0..120;
    All = Part.* : 'cat Part/* | wc -l > All'; () = All : home.'save all';";

#[track_caller]
fn assert_finished(desk: &Desk, submit: Process, nodes: usize) {
    let job = submit.end().exits(0).json();
    assert_eq!((desk.read("all").as_str(), &job["closures"]["failed"]), ("240000\n", &json!(0)));
    assert!(shares(&job).into_iter().filter(|&ran| ran > 0).count() >= nodes, "{job}");
    // What had finished was handed over. Only one that was stopped at its very end can have written twice.
    assert!(desk.read("finished").lines().count() <= 124);
}

#[track_caller]
fn await_leave(node: Node, why: &str) {
    let ended = node.process.end().exits(0).says(why);
    assert!(!ended.stderr.contains("warning"), "{}", ended.stderr);
}

fn one_after_another(cluster: &str) {
    let desk = Desk::with(SECONDS);
    let home = desk.found("home", "--slots 0");
    let mut submit = desk.start("submit main.ride --json --dir home");
    for n in 0..10 {
        let mut node =
            desk.join(&format!("n{n}"), &home, &format!("--slots 4 --lifetime 20s --cluster {cluster}"));
        assert_eq!(desk.members(&home).iter().filter(|member| member["voter"] == true).count(), 1);
        until("the node or the job ends", || !node.process.is_running() || !submit.is_running());
        if !submit.is_running() {
            break;
        }
        await_leave(node, "lifetime is nearly over");
        until("the job says what it waits for", || {
            desk.status(1, &home)["remark"].to_string().contains("with slots")
        });
    }
    assert_finished(&desk, submit, 2);
}

fn with_no_lasting_node() {
    let (desk, options) = (Desk::with(SECONDS), "--slots 3 --lifetime 20s");
    let mut nodes = vec![desk.found("n0", options)];
    let mut submit = desk.start("submit main.ride --json --dir n0");
    for n in 1..12 {
        let next = Instant::now() + Duration::from_secs(10);
        until("the next node is due", || Instant::now() > next || !submit.is_running());
        if !submit.is_running() {
            break;
        }
        nodes.push(desk.join(&format!("n{n}"), &nodes[n - 1], options));
    }
    assert_finished(&desk, submit, 3);
    await_leave(nodes.remove(0), "lifetime is nearly over");
}

#[test]
fn a_job_of_120_seconds_finishes_on_nodes_that_each_live_for_20() {
    each([Some("batch"), Some("cluster-0"), None], |cluster| {
        cluster.map_or_else(with_no_lasting_node, one_after_another)
    });
}

#[test]
fn a_closure_whose_time_does_not_fit_waits_for_a_node_that_has_it() {
    let desk = Desk::with(
        "Short : 'echo $NODE > Short' with time = '1m'; Long = Short : 'echo $NODE | cat Short - > Long' with time = '2h';
         () = Long : home.'save names';",
    );
    let home = desk.found("home", "--slots 0");
    let _brief = desk.join("brief", &home, "--slots 1 --lifetime 1h");
    let submit = desk.start("submit main.ride --dir home");
    until("the job says what it waits for", || {
        let remark = desk.ride("status 1 --json --dir home").stdout;
        remark.contains("waits for a node with 2h of its lifetime left")
            && remark.contains("has less time left")
    });
    let _long = desk.join("long", &home, "--slots 1 --lifetime 3h");
    submit.end().exits(0);
    assert_eq!(desk.read("names"), "brief\nlong\n");
}

#[test]
fn an_idle_node_leaves_its_blocks_behind() {
    let desk = Desk::with(
        "Big : 'note Big; sleep 2; head -c 100000 /dev/urandom > Big';
         Size = Big : 'wc -c < Big > Size' with on = 'late'; () = Size : home.'save size';",
    );
    let home = desk.found("home", "--slots 0");
    let submit = desk.start("submit main.ride --dir home");
    until("the job is there", || desk.ride("status 1 --dir home").code == Some(0));
    await_leave(desk.join("early", &home, "--slots 1 --idle-exit 1s --cluster away"), "has been idle for 1s");
    let _late = desk.join("late", &home, "--slots 1 --tag late");
    submit.end().exits(0);
    assert_eq!((desk.read("size"), desk.read("runs")), ("100000\n".to_owned(), "Big early\n".to_owned()));
}

#[test]
fn the_end_of_an_allocation_comes_from_its_variable_or_else_from_a_command() {
    let in_an_hour = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600;
    let cases = [
        (in_an_hour, "exit 1", "exit 1", 1),
        (1, "echo 2:00:00", "exit 1", 2),
        (1, "exit 1", "echo RunTime=1:00:00 TimeLimit=4:00:00", 3),
    ];
    each(cases, |(end, squeue, scontrol, hours)| {
        let desk = Desk::new();
        desk.write("../tools/squeue", format!("#!/bin/sh\n{squeue}"));
        desk.write("../tools/scontrol", format!("#!/bin/sh\n{scontrol}"));
        let mut command = desk.command("ride-node");
        command.env("SLURM_JOB_ID", "7").env("SLURM_JOB_END_TIME", end.to_string());
        let _node = Process::spawn(command.args(["join", "--dir", "node", "--listen", "127.0.0.1:0"]));
        desk.await_file("node/ticket");
        let lifetime = desk.ride("nodes --json --dir node").exits(0).json()[0]["lifetime"].as_f64().unwrap();
        assert_eq!((lifetime / 3600.0).ceil(), f64::from(hours));
    });
}

#[test]
fn a_time_without_a_unit_and_an_empty_input_are_refused() {
    let desk = Desk::new();
    let join = "ride-node join --dir node --listen 127.0.0.1:0";
    desk.shell(&format!("{join} --lifetime 20")).exits(2).says("write it with a unit");
    desk.shell(&format!("{join} --idle-exit 0s")).exits(2).says("more than zero");
    desk.shell(&format!("{join} -")).exits(2).says("standard input has no ticket");
}
