//! Large worlds: what a node carries must not grow with the network, whatever is lost.

use ride_overlay::LINKS_MAX;
use ride_sim::{Cue, Harm, Report, Scenario, Target, Ways};

use crate::{ms, node, program, run, status, survive, with_job};

/// Each has `K` closures or more for a node.
const MAP: &str = "Part.i : 'sim' for i in 0..K*N; Sum = Part.* : system.sum;";
const COSTLY: &str = "Part.i : 'sim ms=2100' for i in 0..N;";
const ROWS: &str =
    "Part.j.i : 'sim' for j in 0..2*N, i in 0..K/2; Row.j = Part.j.* : system.sum for j in 0..2*N;";
const TREE: &str = "Part.i : 'sim' for i in 0..K*N; Sum = Part.* : 'sim' with fanin = 4;";
const SAVES: &str = "Part.i : 'sim' for i in 0..K*N/2; () = Part.i : home.'save part-$i';";
const STENCIL: &str = "U.0.i : system.'calc i' for i in 0..2*N;
    U.(t+1).i = U.t.i U.t.((i+1) % (2*N)) : r = 'sim' a b for t in 0..K/2, i in 0..2*N;";

fn world(text: &str, nodes: usize, clusters: usize) -> Scenario {
    let program = program(&format!("param N = {nodes}; param K = 8; {text}"));
    with_job(Scenario::new(1, nodes, clusters, 1), program, nodes / 2)
}

#[track_caller]
fn keeps_few_links(scenario: &Scenario) -> Report {
    let report = survive(scenario);
    assert!(report.max_links() <= LINKS_MAX * 2 / 3, "{} links", report.max_links());
    report
}

#[test]
fn eight_times_the_nodes_do_not_give_the_busiest_three_times_the_messages() {
    for (text, clusters) in [(MAP, 4), (COSTLY, 64), (ROWS, 1), (STENCIL, 4), (TREE, 4)] {
        let [few, many] =
            [64, 512].map(|nodes| keeps_few_links(&world(text, nodes, clusters)).busiest_node_messages());
        assert!(2 * many <= 5 * few, "{few} and {many} messages for {text}");
    }
}

#[test]
fn saves_reach_the_origin_in_convoys_even_across_a_checkpoint_and_a_crash() {
    let [few, many] = [64, 256].map(|nodes| survive(&world(SAVES, nodes, 4)).busiest_node_messages());
    assert!(many <= 2 * few, "{few} and {many} messages");
    let mut scenario = world(SAVES, 56, 2);
    scenario.tuning.checkpoint_closures = 20;
    scenario.strike(Cue::Checkpoint, Harm::Crash, node(30)).delay = ms(30);
    survive(&scenario);
}

#[test]
fn a_loss_or_a_restart_gives_no_node_many_links() {
    let faults = [
        (Harm::Crash, node(77), None),
        (Harm::Crash, Target::Leader, Some(ms(3000))),
        (Harm::PowerCut, node(9), Some(ms(300))),
        (Harm::Leave, node(1), None),
        (Harm::Crash, Target::Cluster(2), Some(ms(8000))),
    ];
    for (harm, target, lasts) in faults {
        let mut scenario = world(MAP, 128, 4);
        scenario.strike(Cue::Starts(600), harm, target.clone()).lasts = lasts;
        let lost = if matches!(target, Target::Cluster(_)) { 32 } else { 1 };
        assert!(keeps_few_links(&scenario).jobs[0].reruns <= 8 * lost, "{harm:?} of {target:?}");
    }
}

#[test]
fn subtrees_at_other_hosts_outlast_a_crash_with_or_without_a_checkpoint() {
    let text = "Part.i : 'sim large=30 bytes=5000' for i in 0..301;
        Sum = Part.* : 'sim ms=200 large=30 bytes=5000' with fanin = 3; () = Sum : home.'save sum';";
    for checkpoint_closures in [320, 100_000] {
        let mut scenario = world(text, 56, 2);
        scenario.tuning.checkpoint_closures = checkpoint_closures;
        scenario.strike(Cue::Starts(440), Harm::Crash, node(30));
        let report = survive(&scenario);
        assert!(report.branches["a subtree goes to another host"] >= 12);
        let is_restored = report.branches.contains_key("a generation starts from a checkpoint");
        assert_eq!(is_restored, checkpoint_closures == 320);
    }
}

#[test]
fn a_long_map_costs_few_packets_for_each_closure_even_with_a_recovery() {
    let packets = |closures: u64| {
        let mut scenario = world(&MAP.replace("K*N", &closures.to_string()), 64, 2);
        scenario.strike(Cue::Starts(closures * 3 / 4), Harm::Crash, node(30));
        survive(&scenario).packets()
    };
    let [few, many] = [4000, 12_000].map(packets);
    // One is the copy of its receipt.
    assert!(many < few + 8000 * 5 / 2, "{few} and {many} packets");
}

#[test]
fn a_cut_link_of_a_large_network_is_relayed_and_costs_no_member() {
    let mut scenario = world(MAP, 64, 2);
    let cut = Harm::Partition { ways: Ways::Both, from: Some(23) };
    scenario.strike(Cue::Starts(100), cut, node(22)).lasts = Some(ms(25_000));
    assert_eq!(status(&keeps_few_links(&scenario), 0).recoveries, 0);
}

#[test]
fn a_large_network_comes_back_after_a_power_cut_of_all() {
    let mut scenario = world(MAP, 56, 3);
    scenario.strike(Cue::Starts(200), Harm::PowerCut, Target::All).lasts = Some(ms(1000));
    assert!(survive(&scenario).nodes.iter().all(|node| node.boots == 2 && node.joined.is_some()));
}

#[test]
fn costly_receipts_reach_cluster_0_and_outlast_their_own_cluster() {
    let mut scenario = world(&format!("{COSTLY} Wait = Part.* : 'sim ms=4000';"), 64, 2);
    scenario.tuning.costly = ms(100);
    scenario.strike(Cue::Starts(65), Harm::Crash, Target::Cluster(1)).delay = ms(500);
    assert_eq!(survive(&scenario).jobs[0].reruns, 0);
}

#[test]
fn echo_sends_fewer_packets_than_a_table_would_send_messages() {
    let report = run(&Scenario { counts_per_name: true, ..world(&STENCIL.replace("K/2", "32"), 64, 1) });
    let per_name = report.per_name.unwrap();
    // 4,224 names are put, and 8,192 are fetched. One in 64 has its home where it is, and any other is three hops away.
    assert!((20_000..=4224 + 2 * 8192).contains(&per_name.direct), "{per_name:?}");
    assert!((2 * per_name.direct..4 * per_name.direct).contains(&per_name.routed), "{per_name:?}");
    assert!((1..per_name.direct).contains(&per_name.echo_batches), "{per_name:?}");
    assert!(
        (per_name.echo_batches..per_name.routed).contains(&report.packets()),
        "{} packets",
        report.packets()
    );
}
