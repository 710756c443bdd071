//! Networks whose nodes all stop at once, and start again.

use rustix::process::Signal;

use crate::support::{Desk, each, until};

#[test]
fn a_network_whose_nodes_were_all_killed_carries_on_and_any_node_gives_the_result() {
    each([1, 2, 3], |count| {
        let desk = Desk::with_gated_program();
        let mut nodes = desk.network(count, "--slots 1");
        desk.run_to_gate(count, &nodes[count - 1]);
        desk.status(1, &nodes[0]);
        nodes.iter().for_each(|node| node.process.signal(Signal::STOP));
        nodes.iter_mut().for_each(|node| node.process.kill());
        desk.restart(&mut nodes);
        nodes.iter().for_each(|node| desk.finish_gated(node));
        desk.assert_only_the_gate_ran_again();
    });
}

#[test]
fn a_network_carries_on_without_a_node_that_stays_down() {
    let desk = Desk::with_gated_program();
    let mut nodes = desk.network(3, "--slots 1");
    desk.run_to_gate(3, &nodes[0]);
    nodes.iter_mut().for_each(|node| node.process.kill());
    desk.restart(&mut nodes[1..]);
    desk.finish_gated(&nodes[2]);
    desk.await_members(&nodes[1], 2);
}

#[test]
fn a_suspended_job_stays_suspended_across_a_halt_and_resumes_where_it_was() {
    let desk = Desk::with_gated_program();
    let mut nodes = desk.network(3, "--slots 1");
    desk.run_to_gate(3, &nodes[0]);
    desk.ride("suspend 1 --dir n1").exits(0);
    desk.open("go");
    until("the running closure has finished", || desk.status(1, &nodes[0])["closures"]["running"] == 0);
    nodes.iter_mut().for_each(|node| node.process.stop(Signal::QUIT));
    desk.restart(&mut nodes);
    assert_eq!(desk.status(1, &nodes[2])["state"], "suspended");
    assert_eq!(desk.runs("After").count(), 0);

    desk.ride("resume 1 --dir n2").exits(0);
    desk.finish_gated(&nodes[0]);
    desk.assert_only_the_gate_ran_again();
}

#[test]
fn a_submission_counts_from_the_moment_that_it_is_acknowledged() {
    each([1, 3], |count| {
        let desk = Desk::with_gated_program();
        let mut nodes = desk.network(count, "--slots 1");
        desk.detach("main.ride", &nodes[0]);
        nodes.iter_mut().for_each(|node| node.process.kill());
        std::fs::remove_file(desk.path("seed")).unwrap();
        desk.restart(&mut nodes);
        desk.finish_gated(&nodes[count - 1]);
        assert_eq!(desk.detach("-", &nodes[0]), 2);
    });
}

#[test]
fn a_long_job_carries_on_from_its_checkpoint() {
    let desk = Desk::with_gated_program();
    let history = "Tick.0 = Before.* : system.cat; Tick.(k+1) = Tick.k : system.link where k < 130000;
                   Ticked = Tick.130000 : 'note Ticked; await go; touch Ticked';";
    desk.write("main.ride", desk.read("main.ride") + history);
    let mut nodes = desk.network(3, "--slots 2");
    desk.run_to_gate(1, &nodes[0]);
    desk.await_runs("Ticked", 1);
    nodes.iter_mut().for_each(|node| node.process.kill());
    desk.restart(&mut nodes);
    desk.finish_gated(&nodes[1]);
    desk.assert_only_the_gate_ran_again();
    assert_eq!(desk.status(1, &nodes[2])["closures"]["ran"], 130_042);
    let books: Vec<_> = nodes.iter().flat_map(|node| desk.list(&format!("{}/books", node.dir))).collect();
    let is_later = |book: &String| book.strip_prefix("receipts-1-").is_some_and(|epoch| epoch != "0");
    assert!(books.iter().any(is_later), "no checkpoint was taken: {books:?}");
}
