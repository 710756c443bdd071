//! No closure's process outlives its closure, its job or its node.
//!
//! Every process of the tree inherits one lock, which is free only once the last of them has gone.

use crate::support::{Desk, is_locked, until};

/// A closure whose children leave its session and its family, and ignore polite signals.
fn tree(then: &str, clause: &str) -> Desk {
    Desk::with(&format!(
        r#"Tree : '''exec 9> $HERE/alive; flock 9; trap "" TERM INT HUP
            sleep 600 & (setsid sh -c 'sleep 600 & touch $HERE/grown; sleep 600' &)
            await grown; {then}''' {clause};"#
    ))
}

#[track_caller]
fn await_growth(desk: &Desk) {
    desk.await_file("grown");
    assert!(is_locked(&desk.path("alive")));
}

#[track_caller]
fn await_death(desk: &Desk) {
    assert!(desk.has("grown"));
    until("the whole tree has gone", || !is_locked(&desk.path("alive")));
}

#[test]
fn a_closures_end_ends_its_tree() {
    let desk = tree("touch Tree", "");
    let _node = desk.found("n", "");
    desk.ride("submit main.ride --dir n").exits(0);
    await_death(&desk);
}

#[test]
fn a_time_limit_ends_the_tree() {
    // On a busy machine a try may be over before its tree has grown, so there are more.
    let desk = tree("sleep 600", "with time = '1s', retries = 2");
    let _node = desk.found("n", "");
    desk.ride("submit main.ride --dir n").exits(1).says("time limit");
    await_death(&desk);
}

#[test]
fn cancel_from_another_node_ends_the_tree() {
    let desk = tree("sleep 600", "");
    let nodes = desk.network(2, "--slots 1");
    let job = desk.detach("main.ride", &nodes[0]);
    await_growth(&desk);
    assert_eq!(desk.ride(&format!("cancel {job} --json --dir n1")).exits(0).json()["state"], "cancelled");
    await_death(&desk);
    desk.ride(&format!("wait {job} --dir n0")).exits(1).says("cancelled");
}

#[test]
fn ctrl_c_cancels_a_submitted_job() {
    let desk = tree("sleep 600", "");
    let _node = desk.found("n", "");
    let submit = desk.start("submit main.ride --json --dir n");
    await_growth(&desk);
    submit.press_ctrl_c();
    assert_eq!(submit.end().exits(1).json()["state"], "cancelled");
    await_death(&desk);
}

#[test]
fn ctrl_c_or_cancel_ends_a_run() {
    for (options, by_ctrl_c) in [("", true), ("--nodes 2", true), ("", false)] {
        let desk = tree("sleep 600", "");
        let run = desk.start(&format!("run main.ride {options}"));
        await_growth(&desk);
        if by_ctrl_c {
            run.press_ctrl_c();
        } else {
            desk.ride("cancel 1").exits(0);
        }
        run.end().exits(1).says("job 1 cancelled");
        await_death(&desk);
        desk.ride("jobs").exits(0).prints("cancelled");
    }
}

#[test]
fn sigkill_of_a_node_ends_the_tree() {
    let desk = tree("sleep 600", "");
    let mut node = desk.found("n", "");
    desk.detach("main.ride", &node);
    await_growth(&desk);
    node.process.kill();
    await_death(&desk);
}

#[test]
fn sigkill_of_a_run_ends_its_nodes_and_the_tree() {
    for options in ["", "--nodes 3"] {
        let desk = tree("echo last words; sleep 600", "");
        let mut run = desk.start(&format!("run main.ride {options}"));
        await_growth(&desk);
        until("the output is logged", || desk.ride("logs 1").stdout == "Tree | last words\n");
        run.kill();
        await_death(&desk);
        until("the nodes have gone", || !is_locked(&desk.path(".ride/1/host")));
        desk.ride("status 1").exits(0).prints("job 1 failed").prints("killed");
        desk.ride("logs 1").exits(0).prints("last words");
    }
}
