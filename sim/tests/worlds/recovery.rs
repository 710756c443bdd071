//! What survives what. A fault without a duration lasts for good.

use std::time::Duration;

use ride_sim::{Cue, Harm, Report, Scenario, Target, Ways};
use ride_site::JobState;

use crate::{archive, lottery, ms, naps, node, program, run, status, survive, trio, with_job};

const CUT: Harm = Harm::Partition { ways: Ways::Both, from: None };

/// Whether every node has stayed a member since the first view.
fn nobody_was_evicted(report: &Report) -> bool {
    report.nodes.iter().all(|node| node.joined.is_some_and(|version| version <= 1))
}

#[test]
fn a_job_survives_any_one_of_three_nodes_and_goes_on_within_three_seconds() {
    for victim in 0..3 {
        let mut scenario = trio(victim as u64, naps(600));
        scenario.strike(Cue::Starts(300), Harm::Crash, node(victim));
        let report = survive(&scenario);
        let pause = report.jobs[0].starts.windows(2).map(|pair| pair[1].0 - pair[0].0).max();
        assert!(pause < Some(ms(3000)), "without node {victim}, nothing started for {pause:?}");
        assert!(report.jobs[0].reruns <= 5, "{} reruns", report.jobs[0].reruns);
        assert_eq!((report.nodes[victim].boots, status(&report, 0).recoveries), (1, 1));
    }
}

#[test]
fn a_block_that_comes_out_different_takes_its_readers_along() {
    let mut reruns = 0;
    for victim in 0..3 {
        let mut scenario = trio(victim as u64, lottery());
        scenario.strike(Cue::Starts(25), Harm::Crash, node(victim)).delay = ms(100);
        reruns += survive(&scenario).jobs[0].reruns;
    }
    assert!(reruns >= 12, "only {reruns} closures ran again");
}

#[test]
fn a_rule_whose_blocks_keep_coming_out_different_turns_strict() {
    // The chain needs the lost draws one at a time, so each would cost a generation.
    let text = "Draw.i : 'sim ms=5 vary=100 large=100 bytes=5000' for i in 0..60;
        Tick.i : 'sim ms=5' for i in 0..60;
        Step.0 = Tick.* : 'sim ms=500';
        Step.(i+1) = Step.i Draw.i : r = 'sim ms=5' a b for i in 0..60;";
    let mut scenario = trio(1, program(text));
    scenario.strike(Cue::Starts(121), Harm::Crash, node(2)).delay = ms(20);
    let report = survive(&scenario);
    assert_eq!(report.branches["a block comes out different"], 4);
    assert_eq!(report.branches["a generation is strict"], 1);
}

#[test]
fn a_running_closure_is_adopted() {
    let mut scenario = trio(1, program("Long.i : 'sim ms=20000' for i in 0..2;"));
    scenario.nodes[0].slots = 0;
    scenario.strike(Cue::Starts(2), Harm::Crash, node(0));
    assert_eq!(survive(&scenario).jobs[0].starts.len(), 2);
}

#[test]
fn a_quick_restart_is_a_loss_and_a_join() {
    for victim in 0..3 {
        let mut scenario = trio(1, naps(200));
        scenario.strike(Cue::Starts(50), Harm::Crash, node(victim)).lasts = Some(ms(10));
        let report = survive(&scenario);
        let late = |(at, node): &(_, usize)| *node == victim && *at > report.faults[0];
        assert!(report.jobs[0].starts.iter().any(late), "node {victim} never worked again");
    }
}

#[test]
fn a_network_carries_on_after_a_power_cut_at_any_stage() {
    for nodes in [1, 2, 3, 5] {
        for cue in [Cue::Deposit, Cue::Admission, Cue::Starts(6), Cue::End] {
            let mut scenario = with_job(Scenario::new(nodes as u64, nodes, 1, 1), archive(), 0);
            scenario.strike(cue, Harm::PowerCut, Target::All).lasts = Some(ms(500));
            assert!(survive(&scenario).nodes.iter().all(|node| node.boots == 2));
        }
    }
}

#[test]
fn loads_and_kept_blocks_outlast_any_one_disk() {
    for victim in 0..3 {
        for cue in [Cue::Admission, Cue::End] {
            let mut scenario = trio(1, archive());
            scenario.strike(cue, Harm::PowerCut, node(victim));
            assert_eq!(survive(&scenario).nodes[victim].boots, 1);
        }
    }
}

#[test]
fn a_second_loss_during_a_recovery_is_survived() {
    let mut scenario = with_job(Scenario::new(1, 5, 1, 1), lottery(), 0);
    scenario.strike(Cue::Starts(25), Harm::Crash, Target::Leader);
    scenario.strike(Cue::Recovery, Harm::Crash, Target::Cued);
    assert!(survive(&scenario).nodes.iter().all(|node| node.boots == 1));
}

#[test]
fn a_cluster_that_is_cut_off_stops_and_rejoins() {
    for ways in [Ways::Both, Ways::In, Ways::Out] {
        let mut scenario =
            with_job(Scenario::new(1, 6, 2, 1), program("Nap.i : 'sim ms=500' for i in 0..240;"), 1);
        let cut = Harm::Partition { ways, from: None };
        scenario.strike(Cue::Starts(10), cut, Target::Cluster(1)).lasts = Some(ms(25_000));
        let report = survive(&scenario);
        let worked = |from, to| {
            report.jobs[0].starts.iter().any(|&(at, node)| node % 2 == 1 && (ms(from)..ms(to)).contains(&at))
        };
        assert!(!worked(19_000, 25_000) && worked(25_000, 60_000), "{ways:?}");
    }
}

#[test]
fn nine_of_ten_nodes_may_vanish_if_the_tenth_is_cluster_0() {
    let mut scenario = with_job(Scenario::new(1, 10, 1, 1), lottery(), 4);
    scenario.nodes[1..].iter_mut().for_each(|node| node.cluster = 1);
    scenario.strike(Cue::Starts(25), Harm::PowerCut, Target::Cluster(1));
    assert!(survive(&scenario).nodes.iter().all(|node| node.boots == 1));
}

#[test]
fn the_majority_goes_on_without_a_leader_that_is_cut_off() {
    let mut scenario = trio(1, naps(200));
    scenario.strike(Cue::Starts(50), CUT, Target::Leader);
    assert_eq!(survive(&scenario).nodes.iter().filter(|node| node.joined.is_none()).count(), 1);
}

#[test]
fn a_node_that_was_paused_and_evicted_rejoins_and_does_no_harm() {
    for victim in 0..3 {
        let mut scenario = trio(1, lottery());
        scenario.strike(Cue::Starts(8), Harm::Pause, node(victim)).lasts = Some(ms(20_000));
        let sleeper = &survive(&scenario).nodes[victim];
        assert!(sleeper.boots == 1 && sleeper.joined > Some(1), "{sleeper:?}");
    }
}

#[test]
fn stalled_disks_lost_connections_and_a_cut_link_evict_nobody() {
    let link = Harm::Partition { ways: Ways::Both, from: Some(1) };
    for (harm, target) in [(Harm::DiskStall, Target::All), (Harm::Disconnect, Target::All), (link, node(0))] {
        let mut scenario = trio(1, lottery());
        scenario.strike(Cue::Starts(8), harm, target).lasts = Some(ms(30_000));
        let report = survive(&scenario);
        assert!(nobody_was_evicted(&report) && report.jobs[0].reruns == 0, "{harm:?}");
    }
}

#[test]
fn a_leave_loses_no_finished_work() {
    for leaver in 0..3 {
        let mut scenario = trio(1, lottery());
        scenario.strike(Cue::Starts(25), Harm::Leave, node(leaver)).delay = ms(100);
        assert_eq!(survive(&scenario).jobs[0].reruns, 0, "node {leaver}");
    }
}

#[test]
fn nodes_that_only_dial_out_work_and_outlast_the_leader() {
    let mut scenario = with_job(Scenario::new(1, 6, 1, 1), lottery(), 0);
    for (position, node) in scenario.nodes.iter_mut().enumerate() {
        (node.dials_only, node.slots) = (position >= 3, u32::from(position >= 3));
    }
    scenario.strike(Cue::Starts(10), Harm::Crash, Target::Leader);
    survive(&scenario);
}

#[test]
fn a_closure_that_kills_nodes_fails_and_the_others_finish() {
    for nodes in [1, 3] {
        let text = "Deadly : 'sim kills=100'; Nap.i : 'sim ms=50' for i in 0..20;";
        let report = run(&with_job(Scenario::new(1, nodes, 1, 2), program(text), 0));
        let status = status(&report, 0);
        assert_eq!((status.state, status.closures.ran, status.closures.failed), (JobState::Failed, 20, 1));
        assert!(report.faults.len() <= 5, "it killed {} nodes", report.faults.len());
    }
}

#[test]
fn a_suspended_job_starts_nothing_and_reruns_nothing() {
    let mut scenario = trio(1, naps(100));
    scenario.jobs[0].suspension = Some((ms(500), ms(5000)));
    let report = survive(&scenario);
    assert!(!report.jobs[0].starts.iter().any(|(at, _)| (ms(1000)..ms(5000)).contains(at)));
    assert_eq!(report.jobs[0].starts.len(), 100);
}

#[test]
fn a_resumed_job_reuses_what_its_nodes_remember() {
    let mut scenario = trio(1, naps(30));
    scenario.submit(naps(30), 2, ms(2000)).resumes = Some(0);
    scenario.strike(Cue::End, Harm::Crash, Target::All).delay = ms(500);
    scenario.faults[0].lasts = Some(ms(100));
    let closures = status(&survive(&scenario), 1).closures;
    assert_eq!((closures.ran, closures.reused), (0, 30));
}

#[test]
fn the_replay_after_ten_times_the_history_is_at_most_twice_as_long() {
    // A loss may fall anywhere between two checkpoints, so the longest of several replays counts.
    let replay = |steps: u64| {
        let text = format!(
            "X.i.0 : 'sim ms=5' for i in 0..3; X.i.(k+1) = X.i.k : r = 'sim ms=5' a where k < {steps};"
        );
        let replayed = |late: u64| {
            let mut scenario = trio(late, program(&text));
            scenario.tuning.checkpoint_closures = 60;
            scenario.strike(Cue::Starts(steps * 3 - 20 - late * 20), Harm::Crash, node(late as usize % 3));
            survive(&scenario).jobs[0].replayed
        };
        (0..4).map(replayed).max().unwrap_or(0)
    };
    let (short, long) = (replay(100), replay(1000));
    assert!(short > 0 && long <= 2 * short, "{short} closures, then {long}");
}

#[test]
fn a_leader_whose_usual_relays_are_all_dead_asks_the_peers_that_answer() {
    // Every other neighbour of the leader and of node 1 dies, which leaves the nodes 6 and 7.
    let mut scenario = with_job(Scenario::new(1, 8, 8, 1), naps(2000), 0);
    let cut = Harm::Partition { ways: Ways::Both, from: Some(0) };
    scenario.strike(Cue::Starts(10), cut, node(1)).lasts = Some(ms(40_000));
    scenario.strike(Cue::Now, Harm::Crash, Target::Nodes(vec![2, 3, 4, 5]));
    scenario.strike(Cue::Now, Harm::Crash, node(0)).lasts = Some(ms(13_000));
    assert_eq!(survive(&scenario).nodes[1].joined, Some(0));
}

/// Blocks cannot pass through a node that only dials, so packets must not either.
#[test]
fn a_cut_that_only_a_dialler_could_bridge_costs_a_member_and_not_the_job() {
    let mut scenario = with_job(Scenario::new(1, 3, 1, 1), archive(), 2);
    scenario.nodes[1].dials_only = true;
    let cut = Harm::Partition { ways: Ways::Both, from: Some(0) };
    scenario.strike(Cue::Deposit, cut, node(2));
    let report = survive(&scenario);
    assert!(report.branches.contains_key("a silent node is evicted") && report.simulated() < ms(30_000));
}

#[test]
fn the_last_voter_finishes_fetching_a_jobs_saves_before_it_leaves() {
    let text = "Part.i : 'sim large=100 bytes=5000000' for i in 0..8; () = Part.i : home.'save part-$i';";
    let mut scenario = with_job(Scenario::new(1, 2, 2, 1), program(text), 0);
    (scenario.nodes[0].slots, scenario.wires.bytes_per_second) = (0, 2_000_000);
    scenario.strike(Cue::Starts(16), Harm::Leave, node(0)).delay = ms(2000);
    let report = survive(&scenario);
    assert!(report.simulated() > ms(60_000) && report.nodes[1].blocks_sent == 8);
}

#[test]
fn a_voter_that_crashes_as_it_becomes_the_only_one_learns_of_that_from_another_node() {
    let mut has_learnt = false;
    for seed in 0..4 {
        let mut scenario = trio(seed, program("Nap : 'sim ms=3000';"));
        scenario.disks.sync = ms(15);
        scenario.strike(Cue::Admission, Harm::Leave, node(2)).lasts = Some(ms(500));
        scenario.strike(Cue::Recovery, Harm::Crash, node(1)).delay = Duration::from_micros(200);
        scenario.strike(Cue::Now, Harm::Crash, node(0)).lasts = Some(ms(1300));
        has_learnt |= survive(&scenario).branches.contains_key("a voter learns that it is the only one");
    }
    assert!(has_learnt);
}
