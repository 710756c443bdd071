//! Graphs that grow: publications, loops and open jobs, with faults and without.

use ride_sim::{Addition, Cue, Harm, Target, Visit};
use ride_site::JobState;

use crate::{
    contest, ms, node, open, program, recursion, relaxation, run, status, store, survive, trio, uncached,
    with_job,
};

#[test]
fn of_rivals_that_are_published_in_three_clusters_at_most_one_starts() {
    for seed in 0..20 {
        let report = run(&contest(seed, "sim for=$i"));
        let status = status(&report, 0);
        assert_eq!(status.state, JobState::Failed);
        // The publishers, one rival, and the save of its result.
        assert!(
            report.jobs[0].starts.len() <= 12 + 2 && status.closures.failed >= 11,
            "{:?}",
            status.closures
        );
    }
}

#[test]
fn equal_closures_from_three_clusters_start_as_one() {
    for seed in 0..20 {
        assert_eq!(survive(&contest(seed, "sim")).jobs[0].starts.len(), 12 + 2);
    }
}

#[test]
fn equal_closures_stay_one_through_a_kill() {
    for seed in 0..12 {
        let mut scenario = contest(seed, "sim ms=200 vary=100");
        scenario.strike(Cue::Starts(13), Harm::Crash, node(1 + seed as usize % 5)).delay = ms(seed * 20);
        scenario.faults[0].lasts = Some(ms(500));
        assert_eq!(survive(&scenario).closures(), 12 + 2);
    }
}

#[test]
fn a_kill_near_the_end_of_a_long_loop_replays_from_a_checkpoint() {
    for victim in 0..3 {
        let mut scenario = trio(victim as u64, relaxation(1000));
        scenario.tuning.checkpoint_closures = 100;
        scenario.strike(Cue::Starts(4900), Harm::Crash, node(victim));
        let job = &survive(&scenario).jobs[0];
        assert!(
            job.replayed <= 500 && job.reruns <= job.replayed,
            "{} replayed, {} reruns",
            job.replayed,
            job.reruns
        );
    }
}

#[test]
fn a_loop_takes_no_more_room_for_ten_times_the_rounds() {
    let peaks = |rounds| {
        let mut scenario = with_job(uncached(3, 2), relaxation(rounds), 0);
        (scenario.tuning.checkpoint_closures, scenario.tuning.log_bytes) = (100, 4000);
        let report = survive(&scenario);
        [report.stored_bytes_peak, report.log_bytes_peak as u64]
    };
    let (short, long) = (peaks(150), peaks(1500));
    assert!((0..2).all(|at| long[at] * 2 <= short[at] * 3), "blocks and logs: {short:?}, then {long:?}");
}

#[test]
fn a_kill_in_a_recursion_runs_little_again() {
    for victim in 0..3 {
        let text = recursion(6).text.replace(" large=100", "");
        let mut scenario = trio(victim as u64, program(&text));
        scenario.strike(Cue::Starts(250), Harm::Crash, node(victim));
        let report = survive(&scenario);
        assert_eq!(report.closures(), 2 + 127 + 63 * 3);
        assert!(report.jobs[0].reruns <= 5, "{} reruns", report.jobs[0].reruns);
    }
}

#[test]
fn a_recursion_whose_lost_blocks_come_out_different_has_one_history() {
    for (seed, checkpoint_closures) in (0..6).zip([10, 100_000].into_iter().cycle()) {
        let mut scenario = trio(seed, recursion(4));
        scenario.tuning.checkpoint_closures = checkpoint_closures;
        scenario.strike(Cue::Starts(30 + seed * 7), Harm::Crash, node(seed as usize % 3));
        survive(&scenario);
    }
}

#[test]
fn a_kill_in_a_long_chain_of_publications_replays_from_a_checkpoint() {
    let text = "First : r = '''sim ms=5 depth=1000 publish _next = @r : r = $self a'''";
    let mut scenario = trio(1, program(text));
    scenario.tuning.checkpoint_closures = 50;
    scenario.strike(Cue::Starts(980), Harm::Crash, Target::Cued);
    let replayed = survive(&scenario).jobs[0].replayed;
    assert!(replayed <= 200, "{replayed} replayed");
}

#[test]
fn an_acknowledged_put_outlasts_any_one_disk() {
    for victim in 0..3 {
        let mut scenario = store(victim as u64);
        scenario.strike(Cue::Addition, Harm::PowerCut, node(victim));
        let report = survive(&scenario);
        assert_eq!((&report.jobs[0].taken[..], report.closures()), (&[true; 6][..], 6 + 2));
        assert_eq!(report.nodes[victim].boots, 1);
    }
}

#[test]
fn an_acknowledged_put_outlasts_a_power_cut_of_all() {
    let mut scenario = store(1);
    scenario.strike(Cue::Addition, Harm::PowerCut, Target::All).lasts = Some(ms(500));
    assert_eq!(survive(&scenario).closures(), 6 + 2);
}

#[test]
fn a_clash_refuses_one_addition_alone() {
    let mut scenario = trio(1, open("Own : 'sim'; Seen.i = Event.i : 'sim';"));
    let twice = || Addition::Program(open("Event.1 : 'sim';"));
    let additions = [
        Addition::put("Event.0", "large/first"),
        Addition::put("Event.0", "large/second"),
        Addition::put("Own", "large/third"),
        twice(),
        twice(),
        Addition::Program(open("Event.i : 'sim other' for i in 1..3;")),
    ];
    let visit = |(n, addition): (u64, _)| Visit { addition, node: n as usize % 3, after: ms(200 * n) };
    scenario.jobs[0].visits = (0..).zip(additions).map(visit).collect();
    let report = survive(&scenario);
    assert_eq!(
        (&report.jobs[0].taken[..], report.closures()),
        (&[true, false, false, true, true, false][..], 4)
    );
}

#[test]
fn an_absent_open_block_may_be_unlinked_while_it_is_made_again() {
    let text = "open Gone; Gone : 'sim ms=20 large=100'; Used = Gone : 'sim';
        () = Gone Used : system.'unlink Gone';";
    let mut scenario = with_job(uncached(1, 1), program(text), 0);
    scenario.submit(program(text), 0, ms(100)).resumes = Some(0);
    assert_eq!(status(&run(&scenario), 1).state, JobState::Done);
}

#[test]
fn an_equal_addition_does_not_make_a_query_answer_twice() {
    let mut scenario = trio(1, open("_own.i Seen.i = Event.i : 'sim';"));
    let visit = |node| Visit { addition: Addition::Program(open("Event.1 : 'sim';")), node, after: ms(0) };
    scenario.jobs[0].visits = vec![visit(0), visit(1)];
    assert_eq!(survive(&scenario).jobs[0].taken, [true, true]);
}

#[test]
fn an_addition_is_refused_if_a_query_would_make_it_clash_with_what_a_published_block_led_to() {
    let text = "Out.i = Brought.i : 'sim' where i < 2; Out.i = Table.i : 'sim ms=1' where i % 2 == 1;
        Ask : '''sim publish Table.1 : 'sim' ''';";
    let mut scenario = trio(1, open(text));
    let addition = Addition::Program(open("Brought.i : 'sim' for i in 0..3;"));
    scenario.jobs[0].visits = vec![Visit { addition, node: 1, after: ms(500) }];
    assert_eq!(survive(&scenario).jobs[0].taken, [false]);
}
