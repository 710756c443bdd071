//! A block that every node reads.

use ride_sim::{Cue, Harm, Report, Scenario, Ways};

use crate::{ms, node, program, starts_at, survive, with_job};

/// The block takes long enough to send that a fault can strike on its way.
fn broadcast(seed: u64, nodes: usize, clusters: usize) -> Scenario {
    let text = format!(
        "Model : 'sim ms=1 large=100 bytes=50000000';
         Score.i = Model : 'sim ms=6000' for i in 0..{};",
        2 * nodes
    );
    with_job(Scenario::new(seed, nodes, clusters, 1), program(&text), 0)
}

fn most_sent(report: &Report) -> u64 {
    report.nodes.iter().map(|node| node.blocks_sent).max().unwrap_or(0)
}

#[test]
fn no_node_sends_a_block_more_than_a_few_times() {
    for (nodes, clusters) in [(8, 1), (48, 1), (64, 4)] {
        let report = survive(&broadcast(nodes as u64, nodes, clusters));
        assert!((0..nodes).all(|node| starts_at(&report, 0, node) > 0));
        assert_eq!(report.nodes.iter().map(|node| node.blocks_sent).sum::<u64>(), nodes as u64 - 1);
        assert!(most_sent(&report) <= u64::from(nodes.ilog2()) + 2, "{} of {nodes}", most_sent(&report));
    }
}

#[test]
fn a_block_spreads_on_when_a_reader_that_passes_it_on_is_lost_or_cut_off() {
    let calm = survive(&broadcast(1, 24, 1));
    let holder = calm.jobs[0].starts[0].1;
    let relays = (0..24).filter(|&at| at != holder && calm.nodes[at].blocks_sent > 1);
    let relays = Vec::from_iter(relays.take(3));
    assert_eq!(relays.len(), 3);
    for (relay, delay) in relays.into_iter().zip([20, 100, 300]) {
        for harm in [Harm::Crash, Harm::Partition { ways: Ways::Both, from: None }] {
            let mut scenario = broadcast(1, 24, 1);
            scenario.strike(Cue::Starts(1), harm, node(relay)).delay = ms(delay);
            let report = survive(&scenario);
            assert!(most_sent(&report) <= 10, "{} without node {relay}", most_sent(&report));
        }
    }
}

#[test]
fn the_holder_of_a_block_that_all_read_hears_little_more_from_four_times_the_readers_and_frees_it() {
    let [few, many] = [64, 256].map(|nodes| {
        let text = format!(
            "Model : 'sim ms=1 large=100 bytes=5000'; Score.i = Model : 'sim' for i in 0..{};
             () : 'sim ms=4000';",
            4 * nodes
        );
        let mut scenario = with_job(Scenario::new(1, nodes, 4, 1), program(&text), 0);
        scenario.disks.room = 0;
        survive(&scenario).busiest_node_messages()
    });
    assert!(many <= 2 * few, "{few} and {many} messages");
}
