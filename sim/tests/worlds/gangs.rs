//! Gangs, and the short work that backfills beside them and beside wide closures.

use std::time::Duration;

use ride_sim::{Checker, Cue, Harm, Report, Rules, Scenario, Sharing, Target, Ways};
use ride_site::{Gang, JobState, PlantedBug};

use crate::planted::catch;
use crate::{ms, node, program, run, status, survive};

fn gang(scenario: &mut Scenario, slots: u32, code: &str, at: Duration) {
    let text = format!("Out : {code}; () = Out : home.'save out';");
    scenario.submit(program(&text), 0, at).gang = Some(Gang { slots, ..Gang::default() });
}

/// When the job's first closure started.
fn start(report: &Report, job: usize) -> Duration {
    report.jobs[job].starts.iter().map(|(at, _)| *at).min().unwrap()
}

fn all_done(report: &Report) -> bool {
    (0..report.jobs.len()).all(|job| status(report, job).state == JobState::Done)
}

/// A long closure keeps a wide one or a gang from its last slot, and then come closures with these options.
fn behind_a_long_closure(seed: u64, nodes: usize, long: &str, short: &str) -> Scenario {
    let mut scenario = Scenario::new(seed, nodes, 1, 4);
    scenario.submit(program(&format!("Long : 'sim ms=10000' {long};")), 0, ms(0));
    match nodes {
        1 => _ = scenario.submit(program("Wide : 'sim ms=100' with cores = 4;"), 0, ms(500)),
        _ => gang(&mut scenario, 4 * nodes as u32, "'sim ms=100'", ms(500)),
    }
    scenario.submit(
        program(&format!("Short.i : 'sim ms=1000' for i in 0..{} {short};", 40 * nodes)),
        0,
        ms(1000),
    );
    scenario
}

#[test]
fn short_work_backfills_and_the_reservation_is_kept() {
    for nodes in [1, 3] {
        let report = run(&behind_a_long_closure(1, nodes, "with time = '16s'", "with time = '2s'"));
        let before = report.jobs[2].starts.iter().filter(|(at, _)| *at < start(&report, 1));
        assert!(all_done(&report) && start(&report, 1) < ms(16_100), "{:?}", start(&report, 1));
        // All slots but one are in use for at least the five seconds of the long closure.
        assert!(before.count() >= (4 * nodes - 1) * 3);
    }
}

#[test]
fn nothing_backfills_if_it_may_take_too_long_or_a_length_is_unknown() {
    let (long, short) = ("with time = '16s'", "with time = '2s'");
    for (nodes, (long, short)) in
        [1, 2].into_iter().flat_map(|nodes| [(long, ""), ("", short), (long, long)].map(|it| (nodes, it)))
    {
        let report = run(&behind_a_long_closure(1, nodes, long, short));
        assert!(all_done(&report) && start(&report, 2) > start(&report, 1), "{nodes} {long} {short}");
    }
}

#[test]
fn backfill_that_would_delay_a_reservation_is_caught() {
    for nodes in [1, 2] {
        let scenario = behind_a_long_closure(1, nodes, "with time = '16s'", "with time = '20s'");
        catch(PlantedBug::BackfillAnyLimit, Checker::Backfill, [scenario].into_iter());
    }
}

#[test]
fn a_captain_that_starts_without_its_mates_slots_is_caught() {
    let scenarios = (0..6).map(|seed| behind_a_long_closure(seed, 3, "", ""));
    catch(PlantedBug::LoneCaptain, Checker::Gangs, scenarios);
}

#[test]
fn gangs_that_fit_beside_each_other_run_at_once() {
    let mut scenario = Scenario::new(1, 4, 1, 4);
    (0..3).for_each(|_| gang(&mut scenario, 5, "'sim ms=10000'", ms(0)));
    let report = run(&scenario);
    assert!(all_done(&report) && (0..3).all(|job| start(&report, job) < ms(2000)));
}

#[test]
fn gangs_that_need_most_slots_take_turns_and_do_not_wait_for_a_stream_to_end() {
    for seed in 0..4 {
        let mut scenario = Scenario::new(seed, 4, 2, 2);
        scenario.submit(program("Nap.i : 'sim ms=200' for i in 0..600;"), 0, ms(0));
        [8, 7, 5, 8].into_iter().for_each(|slots| gang(&mut scenario, slots, "'sim ms=300'", ms(500)));
        let report = run(&scenario);
        assert!(all_done(&report) && (1..5).all(|job| start(&report, job) < ms(6000)), "seed {seed}");
    }
}

#[test]
fn gangs_keep_to_a_quota_beside_their_users_other_work() {
    for seed in 0..3 {
        let rules = Rules { slots_per_user: Some(5), ..Rules::default() };
        let mut scenario = Scenario::new(seed, 4, 1, 3);
        scenario.sharing = Some(Sharing { rules, ..Sharing::default() });
        scenario.submit(program("Nap.i : 'sim ms=200' for i in 0..300;"), 0, ms(0));
        [5, 4].into_iter().for_each(|slots| gang(&mut scenario, slots, "'sim ms=1000'", ms(500)));
        let report = run(&scenario);
        let (first, second) =
            (start(&report, 1).min(start(&report, 2)), start(&report, 1).max(start(&report, 2)));
        assert!(all_done(&report) && second > first + ms(500) && second < ms(6000), "{first:?} {second:?}");
    }
}

#[test]
fn a_gang_waits_for_a_node_to_join_and_while_it_is_suspended() {
    let mut scenario = Scenario::new(1, 3, 1, 2);
    scenario.nodes[2].joins_at = Some(ms(2000));
    gang(&mut scenario, 5, "'sim ms=100'", ms(0));
    gang(&mut scenario, 6, "'sim ms=100'", ms(0));
    scenario.jobs[0].suspension = Some((ms(1000), ms(5000)));
    let report = run(&scenario);
    assert!(all_done(&report) && start(&report, 0) > ms(6000));
    assert!((ms(2000)..ms(3000)).contains(&start(&report, 1)));
}

#[test]
fn a_gang_starts_again_whole_only_if_it_has_lost_one_of_its_own_nodes() {
    // The voters have no slots, and the gang needs both of the others.
    for (lost, harm) in (0..5).flat_map(|lost| [(lost, Harm::Crash), (lost, Harm::Leave)]) {
        let mut scenario = Scenario::new(lost as u64, 5, 1, 0);
        scenario.nodes[3..].iter_mut().for_each(|node| (node.slots, node.cluster) = (2, 1));
        gang(&mut scenario, 4, "'sim ms=20000'", ms(0));
        let fault = scenario.strike(Cue::Starts(1), harm, node(lost));
        (fault.delay, fault.lasts) = (ms(1000), Some(ms(3000)));
        let report = survive(&scenario);
        // The save counts as a start.
        assert_eq!(report.jobs[0].starts.len(), if lost < 3 { 2 } else { 3 }, "node {lost}");
    }
}

#[test]
fn a_gang_that_keeps_losing_nodes_fails_in_the_end() {
    let mut scenario = Scenario::new(1, 3, 1, 1);
    scenario.nodes[0].slots = 2;
    gang(&mut scenario, 4, "'sim ms=60000'", ms(0));
    for _ in 0..5 {
        let fault = scenario.strike(Cue::Starts(1), Harm::Crash, node(2));
        (fault.delay, fault.lasts) = (ms(1000), Some(ms(2000)));
    }
    let report = ride_sim::simulate(&scenario);
    // The evaluator knows of no such failure.
    assert!(
        report.violations.iter().all(|violation| violation.checker == Checker::Results),
        "{:?}",
        report.violations
    );
    assert_eq!(
        status(&report, 0).failures[0].fault.cause,
        "it was started 5 times, and lost a node each time"
    );
}

/// `GANG_SEEDS` asks for more of these worlds.
#[test]
fn gangs_among_other_work_survive_faults_at_any_moment() {
    for seed in 0..std::env::var("GANG_SEEDS").map_or(12, |count| count.parse().unwrap()) {
        let (mut rng, nodes) = (fastrand::Rng::with_seed(seed), 3 + seed as usize % 3);
        let mut scenario = Scenario::new(seed, nodes, 1, 2);
        scenario.nodes.iter_mut().for_each(|node| node.slots = rng.u32(1..5));
        (scenario.wires.stalls, scenario.wires.stall) = (rng.u32(0..100), ms(20));
        let slots = scenario.nodes.iter().map(|node| node.slots).sum();
        scenario.submit(program("Nap.i : 'sim ms=300' for i in 0..30 with time = '3s';"), 0, ms(0));
        for _ in 0..3 {
            let code = if rng.bool() { "'sim ms=400' with time = '90s'" } else { "'sim ms=400 large=100'" };
            gang(&mut scenario, rng.u32(1..=slots), code, ms(rng.u64(0..600)));
        }
        scenario.jobs[1].cancel_after = (seed % 5 == 0).then(|| ms(rng.u64(0..800)));
        scenario.jobs[2].suspension = (seed % 3 == 0).then(|| (ms(rng.u64(0..800)), ms(500)));
        let cut = Harm::Partition { ways: Ways::Both, from: None };
        let harm = [Harm::Crash, Harm::Leave, Harm::Pause, cut][rng.usize(0..4)];
        let fault =
            scenario.strike(Cue::Starts(rng.u64(1..20)), harm, Target::Nodes(vec![rng.usize(0..nodes)]));
        (fault.delay, fault.lasts) =
            (Duration::from_micros(1 << rng.u32(0..19)), Some(ms(rng.u64(100..15_000))));
        run(&scenario);
    }
}

#[test]
fn a_newcomers_gang_does_not_wait_for_all_of_another_users() {
    let mut scenario = Scenario { sharing: Some(Sharing::default()), ..Scenario::new(1, 2, 1, 2) };
    (0..8).for_each(|_| gang(&mut scenario, 4, "'sim ms=1000'", ms(0)));
    gang(&mut scenario, 4, "'sim ms=1000'", ms(300));
    scenario.jobs[8].tenant.user = 1;
    let report = survive(&scenario);
    assert!(all_done(&report) && (0..8).filter(|&job| start(&report, job) < start(&report, 8)).count() <= 2);
}
