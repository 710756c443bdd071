//! SIGTERM: a node hands over what it has, and leaves.

use rustix::process::Signal;

use crate::support::{Desk, each, until};

#[test]
fn nodes_leave_one_by_one_and_the_last_finishes_with_all_their_work() {
    each([[0, 1, 2], [2, 1, 0]], |[first, second, last]| {
        let desk = Desk::with_gated_program();
        let mut nodes = desk.network(3, "--slots 1");
        desk.run_to_gate(3, &nodes[first]);
        let wait = desk.start(&format!("wait 1 --dir n{first}"));
        until("the terminal is attached", || !wait.stderr().is_empty());
        for leaver in [first, second] {
            nodes[leaver].process.stop(Signal::TERM);
        }
        desk.await_members(&nodes[last], 1);
        desk.open("go");
        wait.end().exits(0);
        desk.finish_gated(&nodes[last]);
        desk.assert_only_the_gate_ran_again();
    });
}

#[test]
fn the_last_node_to_leave_keeps_everything_and_the_others_find_it_again() {
    let desk = Desk::with_gated_program();
    let mut nodes = desk.network(3, "--slots 1");
    desk.run_to_gate(3, &nodes[0]);
    nodes.iter_mut().for_each(|node| node.process.stop(Signal::TERM));
    desk.restart(&mut nodes[2..]);
    desk.finish_gated(&nodes[2]);
    desk.assert_only_the_gate_ran_again();

    desk.restart(&mut nodes[..2]);
    desk.await_members(&nodes[0], 3);
    desk.finish_gated(&nodes[0]);
}

#[test]
fn nodes_that_all_leave_at_once_lose_nothing() {
    let desk = Desk::with_gated_program();
    let mut nodes = desk.network(3, "--slots 1");
    desk.run_to_gate(3, &nodes[0]);
    each(nodes.iter_mut().map(|node| &mut node.process), |process| process.stop(Signal::TERM));
    desk.restart(&mut nodes);
    desk.finish_gated(&nodes[1]);
    desk.assert_only_the_gate_ran_again();
}

#[test]
fn a_whole_cluster_leaves_and_its_work_stays() {
    let desk = Desk::with_gated_program();
    let home = desk.found("home", "--slots 1");
    let mut away = ["away0", "away1"].map(|name| desk.join(name, &home, "--slots 1 --cluster away"));
    desk.run_to_gate(3, &home);
    each(away.iter_mut().map(|node| &mut node.process), |process| process.stop(Signal::TERM));
    desk.finish_gated(&home);
    desk.assert_only_the_gate_ran_again();
}

#[test]
fn a_voter_that_leaves_just_as_another_goes_silent_keeps_its_vote_until_it_can_be_spared() {
    each([0, 1], |leaver| {
        let desk = Desk::with_gated_program();
        let mut nodes = desk.network(3, "--slots 1");
        desk.run_to_gate(3, &nodes[0]);
        nodes[2].process.signal(Signal::STOP);
        nodes[leaver].process.stop(Signal::TERM);
        desk.await_members(&nodes[1 - leaver], 1);
        desk.finish_gated(&nodes[1 - leaver]);
    });
}
