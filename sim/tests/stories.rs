//! Real sites in simulated worlds. Every world is held to every checker, besides what its story asserts.

use std::time::Duration;

use ride_closure::MemoryHost;
use ride_sim::{Checker, Choices, Loss, Manner, Program, Report, Scenario, describe, shrink, simulate};
use ride_site::{JobState, JobStatus, PlantedBug};

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn program(text: &str) -> Program {
    Program::in_memory(text, MemoryHost::default()).unwrap_or_else(|error| panic!("{error}"))
}

fn naps(count: u32) -> Program {
    program(&format!("Nap.i : 'sim ms=50' for i in 0..{count};"))
}

fn with_job(mut scenario: Scenario, program: Program, origin: usize) -> Scenario {
    scenario.submit(program, origin, Duration::ZERO);
    scenario
}

fn generated(seed: u64) -> Scenario {
    Scenario::of_seed(seed, Choices::default()).unwrap_or_else(|error| panic!("seed {seed}: {error}"))
}

#[track_caller]
fn run(scenario: &Scenario) -> Report {
    let report = simulate(scenario);
    assert!(report.violations.is_empty(), "{}", describe(scenario, &report));
    report
}

fn status(report: &Report, job: usize) -> &JobStatus {
    report.jobs[job].status.as_ref().expect("the job was admitted")
}

fn starts_at(report: &Report, job: usize, node: usize) -> usize {
    report.jobs[job].starts.iter().filter(|(_, at)| *at == node).count()
}

fn soak(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let scenario = generated(seed);
        let report = simulate(&scenario);
        assert!(
            report.violations.is_empty(),
            "{}Replay: ride-sim run --seed {seed}",
            describe(&scenario, &report)
        );
    }
}

#[test]
fn generated_programs_hold_every_invariant() {
    soak(0..150);
}

#[test]
fn more_generated_programs_hold_every_invariant() {
    soak(150..300);
}

#[test]
fn a_seed_has_one_history() {
    let digests = || (0..15).map(|seed| simulate(&generated(seed)).trace_digest).collect::<Vec<_>>();
    let mut first = digests();
    assert_eq!(first, digests());
    first.sort();
    first.dedup();
    assert_eq!(first.len(), 15);
}

#[test]
fn a_thousand_nodes_finish_a_job_over_few_links() {
    let text = "Part.i : 'sim ms=1000' for i in 0..3000; Twice.i = Part.i : system.'calc Part * 2';
        Total = Twice.* : system.sum; () = Total : home.'save total';";
    let report = run(&with_job(Scenario::new(1, 1024, 8, 1), program(text), 0));
    assert_eq!((status(&report, 0).state, report.closures()), (JobState::Done, 6002));
    // Seven edges of a cluster's cube, and one of the three between clusters for a gateway.
    assert!(report.max_links() <= 8, "{} links", report.max_links());
    let workers = status(&report, 0).nodes.iter().filter(|(_, ran)| *ran > 0).count();
    assert!(workers > 900, "{workers} nodes worked");
}

/// Two rules reach each `Out.i` at about one time, from blocks that are made all over three clusters.
fn race(seed: u64) -> Scenario {
    let text = "A.i : 'sim ms=20' for i in 0..8; B.i : 'sim ms=20' for i in 0..8;
        Out.i = A.i : 'sim ms=1'; Out.i = B.i : 'sim ms=2';";
    with_job(Scenario::new(seed, 6, 3, 3), program(text), seed as usize % 6)
}

#[test]
fn racing_claims_never_both_start() {
    for seed in 0..60 {
        let report = run(&race(seed));
        let status = status(&report, 0);
        assert_eq!(status.state, JobState::Failed);
        assert!(status.closures.ran <= 16 + 8 && status.closures.failed >= 8, "{:?}", status.closures);
    }
}

/// The first scenario in which the bug makes the checker fire. Without the bug, it must pass.
#[track_caller]
fn catch(bug: PlantedBug, checker: Checker, scenarios: impl Iterator<Item = Scenario>) -> Scenario {
    let mut planted = scenarios.map(|scenario| Scenario { planted_bug: Some(bug), ..scenario });
    let caught = planted.find(|scenario| simulate(scenario).broke(checker)).expect("the checker fires");
    run(&Scenario { planted_bug: None, ..caught.clone() });
    caught
}

#[test]
fn judging_claims_within_one_cluster_is_caught() {
    catch(PlantedBug::GreenWithinCluster, Checker::Unique, (0..20).map(race));
}

#[test]
fn starting_before_green_is_caught_and_shrunk() {
    let caught = catch(PlantedBug::StartBeforeGreen, Checker::Green, (0..200).map(generated));
    let lines =
        |scenario: &Scenario| scenario.jobs.iter().map(|job| job.program.text.lines().count()).sum::<usize>();
    let small = shrink(caught.clone(), Checker::Green);
    assert!(simulate(&small).broke(Checker::Green));
    assert!(lines(&small) < lines(&caught));
}

#[test]
fn never_asking_for_a_wave_is_caught() {
    catch(PlantedBug::NeverPoke, Checker::Ends, (0..200).map(generated));
}

#[test]
fn trusting_a_single_wave_is_caught() {
    catch(PlantedBug::SingleWave, Checker::Results, (0..2000).map(generated));
}

#[test]
fn large_blocks_that_are_reduced_at_once_need_room_by_the_slot() {
    let text = "Big.i : 'sim ms=20 large=100 bytes=10000000' for i in 0..1000;
        Small.i = Big.i : 'sim ms=10'; Total = Small.* : system.sum;";
    for (nodes, slots) in [(1, 2), (4, 2)] {
        let report = run(&with_job(Scenario::new(1, nodes, 1, slots), program(text), 0));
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
    let blocks = run(&with_job(Scenario::new(1, 1, 1, 2), program(text), 0)).stored_bytes_peak / 1_000_000;
    assert!(blocks <= 12, "{blocks} blocks at once");
}

#[test]
fn nodes_share_a_job_whichever_it_is_submitted_to() {
    for origin in 0..5 {
        let report = run(&with_job(Scenario::new(origin as u64, 5, 1, 1), naps(200), origin));
        let shares: Vec<_> = (0..5).map(|node| starts_at(&report, 0, node)).collect();
        assert!(shares.iter().all(|share| (30..=50).contains(share)), "from node {origin}: {shares:?}");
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
fn a_lost_node_fails_the_running_jobs_and_the_rest_carry_on() {
    let text = "Big.i : 'sim ms=100 large=100' for i in 0..100; Pair.i = Big.i Big.(99 - i) : r = 'sim' a b;";
    for manner in [Manner::Killed, Manner::Silent, Manner::Leaves] {
        for node in [0, 2, 4] {
            let mut scenario = with_job(Scenario::new(node as u64, 5, 2, 1), program(text), 1);
            scenario.submit(naps(100), 3, ms(100));
            scenario.losses.push(Loss { node, at: ms(1000), manner });
            scenario.submit(program(text), 3, Duration::from_secs(90));
            let report = run(&scenario);
            for job in [0, 1] {
                let JobStatus { state, remark, .. } = status(&report, job);
                let names_it =
                    remark.as_ref().is_some_and(|remark| remark.contains(&report.nodes[node].id.to_string()));
                assert!(
                    *state == JobState::Failed && names_it,
                    "{manner:?} node {node}: {state:?} {remark:?}"
                );
            }
            assert_eq!(status(&report, 2).state, JobState::Done);
        }
    }
}

#[test]
fn a_loss_at_any_moment_ends_every_job_and_frees_its_blocks() {
    for seed in 0..40 {
        let mut scenario = generated(seed);
        scenario.nodes.iter_mut().for_each(|node| (node.slots, node.joins_at) = (node.slots.max(1), None));
        let manner = [Manner::Killed, Manner::Leaves][seed as usize % 2];
        let (node, at) = (seed as usize % scenario.nodes.len(), ms(1 + seed * seed / 8));
        scenario.losses.push(Loss { node, at, manner });
        run(&scenario);
    }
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
