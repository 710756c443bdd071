//! Nodes that leave by themselves.

use std::time::Duration;

use ride_sim::{Cue, Harm, Report, Scenario};
use ride_site::JobState;

use crate::{ms, node, program, run, starts_at, status, with_job};

const LIFETIME: Duration = Duration::from_secs(20);

/// A founder without slots, and workers that live for 20 s each and join so far apart.
fn relay(seed: u64, text: &str, workers: usize, cluster: usize, apart: Duration) -> Scenario {
    let mut scenario = with_job(Scenario::new(seed, 1 + workers, 1, 1), program(text), 0);
    scenario.nodes[0].slots = 0;
    for (turn, worker) in (0..).zip(&mut scenario.nodes[1..]) {
        (worker.cluster, worker.lifetime, worker.joins_at) = (cluster, Some(LIFETIME), Some(apart * turn));
    }
    scenario
}

/// The final phase would start lasting nodes, so the job must be done before that.
#[track_caller]
fn finish(scenario: &Scenario) -> Report {
    let report = run(scenario);
    assert_eq!((status(&report, 0).state, report.jobs[0].reruns), (JobState::Done, 0));
    assert!(Some(report.simulated()) < report.nodes.iter().filter_map(|node| node.left_at).max());
    report
}

const SECONDS: &str =
    "Part.i : 'sim ms=1000 large=100' for i in 0..120; All = Part.* : 'sim'; () = All : home.'save all';";

#[test]
fn a_job_outlasts_nodes_that_come_one_after_another_with_gaps() {
    for cluster in [0, 1] {
        let report = finish(&relay(1, SECONDS, 9, cluster, ms(25_000)));
        // Measured times keep nearly all of them from being cut short.
        assert!(report.jobs[0].starts.len() <= 122 + 3, "{}", report.jobs[0].starts.len());
    }
}

#[test]
fn a_job_outlasts_every_voter() {
    for seed in 0..4 {
        let mut scenario = relay(seed, SECONDS, 12, 0, Duration::ZERO);
        (scenario.nodes[0].slots, scenario.nodes[0].lifetime) = (1, Some(LIFETIME));
        // They come and go in groups of one to four.
        for (turn, worker) in (0..).zip(&mut scenario.nodes[1..]) {
            worker.joins_at = Some(ms(12_000 * ((turn + 1) / (seed + 1))));
        }
        finish(&scenario);
    }
}

#[test]
fn work_that_outlasts_some_nodes_goes_to_one_that_has_the_time() {
    let text = "Long.i : 'sim ms=100' for i in 0..8 with time = '1h'; Short.i : 'sim ms=100' for i in 0..8;";
    let mut scenario = relay(1, text, 3, 1, Duration::ZERO);
    (scenario.nodes[3].lifetime, scenario.nodes[3].joins_at) = (None, Some(ms(5000)));
    let report = finish(&scenario);
    assert_eq!((starts_at(&report, 0, 1) + starts_at(&report, 0, 2), starts_at(&report, 0, 3)), (8, 8));
}

#[test]
fn work_that_no_longer_fits_rests_until_a_fresh_node_comes() {
    for with in ["with time = '9s'", ""] {
        let mut scenario = relay(1, &format!("Nap.i : 'sim ms=5000' for i in 0..9 {with};"), 5, 1, ms(0));
        scenario.nodes[3..].iter_mut().for_each(|worker| worker.joins_at = Some(ms(17_000)));
        let report = finish(&scenario);
        assert!(report.branches["a node has no time for some work"] >= 2);
        // It does not pass to and fro between the two.
        assert!(report.messages() < 3000, "{}", report.messages());
    }
}

#[test]
fn a_closure_that_is_cut_short_again_and_again_loses_no_try_and_is_not_blamed() {
    let mut scenario = relay(1, "Long : 'sim ms=60000';", 7, 1, ms(10_000));
    // After two losses, starts are noted.
    for extra in [1, 2] {
        scenario.nodes[extra].slots = 0;
        scenario.strike(Cue::Now, Harm::Crash, node(extra)).delay = ms(2000 + 9000 * (extra as u64 - 1));
    }
    (scenario.nodes[7].lifetime, scenario.nodes[7].joins_at) = (Some(ms(120_000)), Some(ms(85_000)));
    let report = finish(&scenario);
    assert!(report.jobs[0].starts.len() >= 5, "{:?}", report.jobs[0].starts);
}

#[test]
fn an_idle_node_leaves_its_blocks_behind_and_a_busy_one_stays() {
    let text = "Part.i : 'sim ms=100 large=100 vary=100' for i in 0..8; Wait = Part.* : 'sim ms=8000';
        All = Part.* Wait : r = 'sim' parts wait; () = All : home.'save all';";
    let mut scenario = relay(1, text, 3, 1, Duration::ZERO);
    scenario.nodes[1..].iter_mut().for_each(|worker| worker.idle_exit = Some(ms(2000)));
    let report = finish(&scenario);
    let left = |node: &&ride_sim::NodeReport| node.left_at.is_some_and(|at| at < report.simulated());
    assert_eq!(report.nodes.iter().filter(left).count(), 2);
}

#[test]
fn an_idle_founder_stays_while_others_work() {
    let mut scenario = relay(1, "Long : 'sim ms=8000';", 1, 1, Duration::ZERO);
    scenario.nodes[0].idle_exit = Some(ms(1000));
    let report = run(&scenario);
    assert!(report.nodes[0].left_at > Some(ms(4000)) && report.jobs[0].starts.len() == 1);
}

#[test]
#[ignore = "it is slow, and the soak has some of these worlds"]
fn generated_worlds_with_transient_nodes_hold_every_invariant() {
    let scenarios = (200..1200).map(|seed| crate::generated(seed, ride_sim::Faults::All));
    scenarios
        .filter(|scenario| scenario.nodes.iter().any(|node| node.lifetime.is_some()))
        .for_each(|s| _ = run(&s));
}
