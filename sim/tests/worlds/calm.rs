//! Worlds without faults: claims, room, links and the sharing of slots.

use ride_sim::Scenario;
use ride_site::JobState;

use crate::{ms, naps, program, race, run, starts_at, status, uncached, with_job};

#[test]
fn a_thousand_nodes_finish_a_job_over_few_links() {
    let text = "Part.i : 'sim ms=1000' for i in 0..3000; Twice.i = Part.i : system.'calc Part * 2';
        Total = Twice.* : system.sum; () = Total : home.'save total';";
    let report = run(&with_job(Scenario::new(1, 1024, 8, 1), program(text), 0));
    assert_eq!((status(&report, 0).state, report.closures()), (JobState::Done, 6002));
    // Seven edges of a cluster's cube, three between clusters, and up to four more for a voter.
    assert!(report.max_links() <= 14, "{} links", report.max_links());
    let workers = status(&report, 0).nodes.iter().filter(|(_, ran)| *ran > 0).count();
    assert!(workers > 900, "{workers} nodes worked");
}

#[test]
fn racing_claims_never_both_start() {
    for seed in 0..30 {
        let report = run(&race(seed));
        let status = status(&report, 0);
        assert_eq!(status.state, JobState::Failed);
        assert!(status.closures.ran <= 16 + 8 && status.closures.failed >= 8, "{:?}", status.closures);
    }
}

#[test]
fn large_blocks_that_are_reduced_at_once_need_room_by_the_slot() {
    let text = "Big.i : 'sim ms=20 large=100 bytes=10000000' for i in 0..1000;
        Small.i = Big.i : 'sim ms=10'; Total = Small.* : system.sum;";
    for (nodes, slots) in [(1, 2), (4, 2)] {
        let report = run(&with_job(uncached(nodes, slots), program(text), 0));
        let blocks = report.stored_bytes_peak / 10_000_000;
        assert_eq!(report.closures(), 2001);
        assert!(blocks <= 3 * nodes as u64 * u64::from(slots), "{blocks} blocks at once on {nodes} nodes");
    }
}

#[test]
fn the_branches_of_a_join_advance_together() {
    let text = "S.i : system.'calc i' for i in 0..200;
        A.i = S.i : 'sim ms=20 large=100 bytes=1000000';
        Longer.i = A.i : 'sim ms=20 large=100 bytes=1000000';
        B.i = S.i : 'sim ms=20 large=100 bytes=1000000';
        C.i : 'sim ms=20 large=100 bytes=1000000' for i in 0..200;
        Joined.i = Longer.i B.i C.i : 'sim ms=10';";
    let blocks = run(&with_job(uncached(1, 2), program(text), 0)).stored_bytes_peak / 1_000_000;
    assert!(blocks <= 12, "{blocks} blocks at once");
}

#[test]
fn nodes_share_a_job_whichever_it_is_submitted_to() {
    for first in 0..5 {
        let report = run(&with_job(Scenario::new(first as u64, 5, 1, 1), naps(200), first));
        let shares: Vec<_> = (0..5).map(|node| starts_at(&report, 0, node)).collect();
        assert!(shares.iter().all(|share| (30..=50).contains(share)), "from node {first}: {shares:?}");
    }
}

#[test]
fn a_later_job_gets_its_share_of_the_slots() {
    let mut scenario = with_job(Scenario::new(1, 3, 1, 2), naps(600), 0);
    scenario.submit(naps(600), 1, ms(500));
    let report = run(&scenario);
    let share = |job: usize| {
        report.jobs[job].starts.iter().filter(|(at, _)| (ms(1000)..ms(4000)).contains(at)).count()
    };
    assert!(share(0).min(share(1)) * 3 > share(0).max(share(1)) * 2, "{} against {}", share(0), share(1));
}

#[test]
fn a_node_that_joins_mid_job_takes_work() {
    for clusters in [1, 3] {
        let mut scenario = with_job(Scenario::new(1, 3, clusters, 1), naps(200), 0);
        scenario.nodes[2].joins_at = Some(ms(500));
        let taken = starts_at(&run(&scenario), 0, 2);
        assert!(taken > 40, "it took {taken}");
    }
}

#[test]
fn a_job_waits_for_the_first_node_with_slots() {
    let mut scenario = with_job(Scenario::new(1, 3, 1, 0), naps(5), 1);
    (scenario.nodes[2].slots, scenario.nodes[2].joins_at) = (1, Some(ms(2000)));
    assert_eq!(starts_at(&run(&scenario), 0, 2), 5);
}

#[test]
fn a_cancel_stops_one_job_and_frees_its_slots_and_blocks() {
    let text = "Big.i : 'sim large=100' for i in 0..20; Slow.i = Big.i : 'sim hang=100';";
    let mut scenario = with_job(Scenario::new(1, 4, 2, 2), program(text), 1);
    scenario.jobs[0].cancel_after = Some(ms(500));
    scenario.submit(naps(16), 2, ms(400));
    let report = run(&scenario);
    assert_eq!([0, 1].map(|job| status(&report, job).state), [JobState::Cancelled, JobState::Done]);
    assert!(report.simulated() < ms(1500), "{:?}", report.simulated());
}
