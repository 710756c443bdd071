//! Trees of calls `with fanin`, and failures `with tolerate`.

use ride_sim::{Cue, Harm, Program};
use ride_site::JobState;

use crate::{ms, node, program, run, status, survive, trio, uncached, with_job};

/// 60 parts, the 20 + 7 + 3 + 1 calls of their tree, and a save.
fn reduction(words: &str) -> Program {
    program(&format!(
        "Part.i : 'sim ms=1 {words}' for i in 0..60;
         All = Part.* : 'sim ms=100 {words}' with fanin = 3;
         () = All : home.'save all';"
    ))
}

#[test]
fn the_calls_of_a_tree_spread_over_the_nodes() {
    let report = survive(&trio(1, reduction("")));
    assert_eq!(report.closures(), 60 + 31 + 1);
    let calls = &report.jobs[0].starts[60..60 + 31];
    assert!((0..3).all(|node| calls.iter().filter(|(_, at)| *at == node).count() >= 5), "{calls:?}");
}

#[test]
fn a_kill_in_a_tree_runs_little_again() {
    for victim in 0..3 {
        let mut scenario = trio(victim as u64, reduction(""));
        scenario.strike(Cue::Starts(60 + 22), Harm::Crash, node(victim));
        let report = survive(&scenario);
        assert_eq!(report.closures(), 60 + 31 + 1);
        assert!(report.jobs[0].reruns <= 2, "{} reruns", report.jobs[0].reruns);
    }
}

#[test]
fn a_tree_whose_lost_blocks_come_out_different_has_one_history() {
    for (seed, checkpoint_closures) in (0..6).zip([10, 100_000].into_iter().cycle()) {
        let mut scenario = trio(seed, reduction("large=100 vary=100"));
        scenario.tuning.checkpoint_closures = checkpoint_closures;
        scenario.strike(Cue::Starts(60 + 4 + seed * 5), Harm::Crash, node(seed as usize % 3));
        assert_eq!(survive(&scenario).closures(), 60 + 31 + 1);
    }
}

#[test]
fn a_resumed_tree_needs_none_of_its_freed_blocks() {
    let mut scenario = with_job(uncached(3, 1), reduction("large=100"), 0);
    scenario.submit(reduction("large=100"), 1, ms(100)).resumes = Some(0);
    let report = run(&scenario);
    let again = status(&report, 1);
    assert_eq!((again.state, again.closures.ran, again.closures.reused), (JobState::Done, 1, 60 + 31));
}

#[test]
fn tolerated_failures_count_once_through_a_kill() {
    let text = "Run.i : 'sim ms=50 fail=40' for i in 0..30 with tolerate, retries = 1;
        Score.i = Run.i : 'sim ms=5'; All = Score.* : system.cat; () = All : home.'save all';";
    let counts = |scenario| status(&survive(&scenario), 0).closures;
    let calm = counts(trio(0, program(text)));
    assert!(calm.tolerated > 0 && calm.failed == 0 && calm.skipped == 2 * calm.tolerated, "{calm:?}");
    for victim in 0..3 {
        let mut scenario = trio(victim as u64, program(text));
        scenario.jobs[0].fail_fast = true;
        scenario.strike(Cue::Starts(45), Harm::Crash, node(victim));
        assert_eq!(counts(scenario), calm);
    }
}
