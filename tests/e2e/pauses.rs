//! Nodes that are slow or frozen, and not dead.

use rustix::process::Signal;

use crate::support::{Desk, EVICTION_TIME, each};

#[test]
fn a_frozen_node_is_evicted_and_rejoins_and_its_late_results_do_no_harm() {
    each([0, 2], |frozen| {
        let desk = Desk::with(
            "Noise.i : 'note Noise.$i; await made; head -c $(( 50 * 1000 ** (i % 2) )) /dev/urandom > Noise'
                 for i in 0..6;
             Before.i = Noise.i : 'cksum < Noise > Before';
             Gate = Before.* : 'note Gate; await go; cat Before/* > Gate';
             Same.j = Gate Noise.* : 'meet 3; for f in Noise/*; do cksum < $f; done | cmp Gate; echo 1 > Same'
                 for j in 0..6;
             Total = Same.* : system.sum; () = Total : home.'save total';",
        );
        let nodes = desk.network(3, "--slots 2");
        let submit = desk.start("submit main.ride --json --dir n1");
        desk.await_runs("Noise", 6);
        // Its closures are not frozen, so their results lie ready when it wakes.
        nodes[frozen].process.signal(Signal::STOP);
        desk.open("made");
        desk.await_runs("Gate", 1);
        desk.await_members(&nodes[1], 2);
        nodes[frozen].process.signal(Signal::CONT);
        nodes.iter().for_each(|node| desk.await_members(node, 3));
        desk.open("go");

        assert_eq!(submit.end().exits(0).json()["closures"]["ran"], 21);
        assert_eq!(desk.read("total"), "6\n");
        let noise = desk.runs("Noise");
        assert_eq!((noise.repeated(), noise.count()), (noise.on(&nodes[frozen]), 8));
    });
}

#[test]
fn a_terminal_whose_node_freezes_moves_to_another() {
    let desk = Desk::with("X : 'note X; await go; echo made > X'; () = X : home.'save x';");
    let nodes = desk.network(3, "--slots 1");
    let submit = desk.start("submit main.ride --dir n1");
    desk.await_runs("X", 1);
    nodes[1].process.signal(Signal::STOP);
    desk.open("go");
    submit.end().exits(0);
    assert_eq!(desk.read("x"), "made\n");
}

#[test]
fn full_cores_evict_nobody() {
    let desk = Desk::with(
        "Hot.i : '''note Hot.$i; for _ in $(seq $(nproc)); do while :; do :; done & done; await go; touch Hot'''
             for i in 0..3;",
    );
    let nodes = desk.network(3, "--slots 1");
    let submit = desk.start("submit main.ride --dir n0");
    desk.await_runs("Hot", 3);
    std::thread::sleep(EVICTION_TIME);
    desk.open("go");
    submit.end().exits(0);
    desk.runs("Hot").assert_once_each(3);
    assert_eq!(desk.status(1, &nodes[0])["recoveries"], 0);
}
