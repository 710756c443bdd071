//! Volunteers of every conduct. The checkers hold each world to the right result, so the stories tell the rest.

use std::collections::BTreeSet;

use ride_closure::MemoryHost;
use ride_sim::{Checker, Conduct, CrowdChoice, Cue, Harm, HostSpec, Program, Report, Scenario, simulate};
use ride_site::PlantedBug;
use ride_trust::Checking::{self, All, SpotCheck};
use ride_trust::{Deed, Record};

use crate::planted::catch;
use crate::{ms, naps, node, program, recursion, run, status, survive};

/// Three members with so many slots, and a host of each conduct, each under an invitation of its own.
fn world(seed: u64, slots: u32, conducts: &[Conduct], program: Program, checking: Checking) -> Scenario {
    let mut scenario = Scenario::new(seed, 3, 1, slots);
    scenario.volunteers =
        conducts.iter().zip(0..).map(|(conduct, number)| HostSpec::new(number, *conduct)).collect();
    scenario.submit(program, 0, ms(200)).volunteers = Some(checking);
    scenario
}

/// Large results, each with a reader, a save and a part in a gather.
fn stages(count: u32) -> Program {
    program(&format!(
        "A.i : 'sim ms=50 large=50' for i in 0..{count}; B.i = A.i : 'sim ms=50';
         () = B.i : home.'save b$i'; All = B.* : system.cat; () = All : home.'save all';"
    ))
}

/// The first host is trusted by the time that it goes wrong.
fn betrayal(seed: u64) -> Scenario {
    let mut scenario = world(seed, 1, &[Conduct::Wrong(0), Conduct::Honest], stages(250), SpotCheck);
    scenario.volunteers[0].shows_in.start = 30;
    scenario
}

fn record(report: &Report, host: usize) -> Record {
    report.volunteers[host].record.expect("the network knows the host")
}

fn took(report: &Report, branch: &str) -> bool {
    report.branches.contains_key(branch)
}

#[test]
fn hosts_that_make_the_same_wrong_bytes_are_found_out_and_get_almost_nothing() {
    let conducts = [Conduct::Honest, Conduct::Wrong(0), Conduct::Wrong(0)];
    let report = survive(&world(1, 1, &conducts, naps(300), All));
    let loans = [0, 1, 2].map(|host| report.volunteers[host].loans);
    assert!(loans[0] > 40 && loans[1] <= 4 && loans[2] <= 4, "{loans:?}");
    assert!(record(&report, 0).rating() > 0.7 && record(&report, 1).probe_interval().is_some());
}

#[test]
fn volunteers_at_different_members_check_each_other_while_no_member_has_a_slot() {
    let mut apart = 0;
    for seed in 0..4 {
        let report = survive(&world(seed, 0, &[Conduct::Honest; 2], stages(30), All));
        let status = status(&report, 0);
        assert!(status.volunteers.ran >= 60 && status.volunteers.unchecked == 0, "{status:?}");
        apart += usize::from(report.volunteers[0].lender != report.volunteers[1].lender);
    }
    assert!(apart > 0);
}

#[test]
fn a_job_says_that_it_waits_for_a_second_invitation() {
    let mut scenario = world(1, 0, &[Conduct::Honest; 2], naps(10), All);
    scenario.volunteers[1].invitation = 0;
    let report = simulate(&scenario);
    let status = status(&report, 0);
    assert!(
        status.remark.as_ref().is_some_and(|it| it.contains("a volunteer of another invitation")),
        "{status:?}"
    );
    assert_eq!(status.closures.ran, 0);
}

#[test]
fn a_third_host_outvotes_a_wrong_one_while_no_member_has_a_slot() {
    let report =
        survive(&world(1, 0, &[Conduct::Wrong(0), Conduct::Honest, Conduct::Honest], naps(100), All));
    assert!(record(&report, 0).probe_interval().is_some() && report.volunteers[0].loans < 20);
    assert_eq!(record(&report, 0).rating(), Record::default().rating());
}

#[test]
fn a_rule_that_is_not_deterministic_stays_on_members_and_lowers_no_rating() {
    let draws = program("Draw.i : 'sim ms=50 large=100 vary=100' for i in 0..200;");
    let report = survive(&world(1, 1, &[Conduct::Honest; 3], draws, All));
    assert_eq!(status(&report, 0).volunteers.ran, 0);
    for host in 0..3 {
        assert!((1..=4).contains(&report.volunteers[host].loans));
        assert_eq!(record(&report, host).rating(), Record::default().rating());
    }
}

#[test]
fn a_failure_counts_against_a_host_only_if_the_closure_succeeds_elsewhere() {
    let report = survive(&world(1, 1, &[Conduct::Failing], naps(100), All));
    assert!(record(&report, 0).deeds.count(Deed::Failed) > 0 && report.volunteers[0].loans < 8);
    let doomed = program("Try.i : 'sim ms=50 fail=100' for i in 0..50 with tolerate;");
    let report = survive(&world(1, 1, &[Conduct::Honest], doomed, All));
    assert!(report.volunteers[0].loans > 0);
    assert_eq!(record(&report, 0), Record::default());
}

#[test]
fn what_a_volunteer_publishes_is_run_again_on_a_member() {
    let mut scenario = world(1, 1, &[Conduct::Honest; 4], recursion(4), SpotCheck);
    scenario.nodes[1..].iter_mut().for_each(|node| node.slots = 0);
    assert!(survive(&scenario).volunteers.iter().any(|host| host.loans > 0));
}

#[test]
fn a_straggler_is_duplicated_and_a_host_that_never_ends_a_closure_loses_its_loans() {
    let slow = program("Nap.i : 'sim ms=50' for i in 0..30; Last = Nap.* : 'sim ms=60000';");
    let report = survive(&world(1, 1, &[Conduct::Stalling], slow, All));
    assert!(took(&report, "a straggler is duplicated"));
    assert_eq!((report.volunteers[0].loans, record(&report, 0).deeds.count(Deed::Lost)), (1, 1));
}

#[test]
fn heavy_closures_go_to_reliable_hosts() {
    let work = program(
        "Light.i : 'sim ms=50' for i in 0..3; Heavy.i = Light.* : 'sim ms=8000' for i in 0..9 with time = '10m';",
    );
    let mut scenario = world(1, 0, &[Conduct::Honest, Conduct::Failing], work, All);
    (scenario.nodes[0].slots, scenario.volunteers[1].shows_in) = (1, 1..3);
    scenario.jobs[0].cancel_after = Some(ms(25_000));
    let report = run(&scenario);
    let shaky = record(&report, 1);
    assert!(!shaky.is_reliable() && shaky.probe_interval().is_none(), "{shaky:?}");
    assert_eq!(report.volunteers[1].loans, shaky.deeds.count(Deed::Failed));
    assert!(report.volunteers[0].loans > 2);
}

#[test]
fn a_suspended_job_lends_nothing() {
    let mut scenario = world(1, 0, &[Conduct::Honest; 2], naps(1000), All);
    (scenario.jobs[0].suspension, scenario.jobs[0].cancel_after) =
        (Some((ms(500), ms(20_000))), Some(ms(10_000)));
    let loans: u32 = run(&scenario).volunteers.iter().map(|host| host.loans).sum();
    assert!((1..40).contains(&loans), "{loans}");
}

#[test]
fn a_failed_spot_check_has_all_that_came_of_a_hosts_unchecked_results_made_again() {
    for (seed, checkpoint_closures) in [(1, 100_000), (2, 40), (3, 100)] {
        let mut scenario = betrayal(seed);
        scenario.tuning.checkpoint_closures = checkpoint_closures;
        let report = survive(&scenario);
        assert!(took(&report, "a trusted volunteer fails a check"));
        assert!(record(&report, 0).deeds.count(Deed::Unchecked) > 0 && !record(&report, 0).is_trusted());
    }
}

#[test]
fn unchecked_results_are_made_again_though_their_lender_is_lost_and_loans_outlive_a_generation() {
    let mut is_adopted = false;
    for lost in 0..3 {
        let mut scenario = betrayal(1);
        scenario.jobs[0].program = program("A.i : 'sim ms=500' for i in 0..300; B.i = A.i : 'sim ms=500';");
        scenario.strike(Cue::Admission, Harm::Crash, node(lost)).delay = ms(18_000);
        let report = survive(&scenario);
        assert!(took(&report, "a trusted volunteer fails a check"));
        is_adopted |= took(&report, "a loan is adopted");
    }
    assert!(is_adopted);
}

#[test]
fn an_unchecked_result_does_not_pass_into_a_stricter_job() {
    let reused = |checking| {
        let mut scenario = world(1, 1, &[Conduct::Honest; 2], naps(200), SpotCheck);
        let again = scenario.submit(naps(200), 0, ms(0));
        (again.resumes, again.volunteers) = (Some(0), checking);
        let report = survive(&scenario);
        (status(&report, 1).closures.reused, status(&report, 0).volunteers.unchecked)
    };
    assert_eq!(reused(Some(SpotCheck)).0, 200);
    for (reused, unchecked) in [Some(All), None].map(reused) {
        assert!(unchecked > 0 && reused + unchecked == 200, "{reused} {unchecked}");
    }
}

#[test]
fn a_crowd_that_vanishes_and_errs_gives_the_right_result_and_spot_checks_cost_little() {
    let extra = |checking, closures: u64| {
        let mut scenario = Scenario::new(1, 2, 1, 4);
        scenario.submit(program(&format!("Part.i : 'sim ms=500' for i in 0..{closures};")), 0, ms(0));
        let warm_up = (checking == SpotCheck).then_some(400);
        scenario.gather(&CrowdChoice { hosts: 60, vanish: 30, wrong: 5, checking, warm_up });
        let report = survive(&scenario);
        assert!(report.volunteers.iter().filter(|host| host.has_vanished).count() > 12);
        assert!(status(&report, 0).volunteers.ran > closures * 3 / 4);
        assert_eq!(BTreeSet::from_iter(report.volunteers.iter().filter_map(|host| host.lender)).len(), 2);
        report.jobs[0].effort.extra()
    };
    let (all, spot) = (extra(All, 400), extra(SpotCheck, 2000));
    assert!(all > 0.75 && spot < 0.1, "{all} {spot}");
}

#[test]
fn taking_one_hosts_word_is_caught() {
    let worlds = (0..3).map(|seed| world(seed, 1, &[Conduct::Honest], naps(30), All));
    catch(PlantedBug::TrustOneHost, Checker::Volunteers, worlds);
}

#[test]
fn believing_two_strangers_is_caught() {
    let worlds = (0..3).map(|seed| world(seed, 1, &[Conduct::Wrong(0); 4], naps(30), All));
    catch(PlantedBug::TrustStrangers, Checker::History, worlds);
}

#[test]
fn keeping_a_discredited_hosts_results_is_caught() {
    catch(PlantedBug::BelieveAllReceipts, Checker::History, (1..4).map(betrayal));
}

#[test]
fn sending_another_codes_file_is_caught() {
    let mut disk = MemoryHost::default();
    ["open.sh", "secret.sh"].into_iter().for_each(|file| disk.insert(file, ""));
    let text = "use 'open.sh'; use 'secret.sh'; A.i : 'sh open.sh' for i in 0..30; B = A.* : 'sh secret.sh';";
    let program = Program::in_memory(text, disk).unwrap_or_else(|error| panic!("{error}"));
    let worlds = (0..3).map(|seed| world(seed, 1, &[Conduct::Honest], program.clone(), All));
    catch(PlantedBug::LendAllCodeFiles, Checker::Volunteers, worlds);
}

#[test]
fn a_straggler_is_duplicated_though_it_is_all_that_a_new_generation_has_left() {
    let mut is_adopted = false;
    for lost in 0..3 {
        let mut scenario = world(
            1,
            1,
            &[Conduct::Stalling],
            program("X.i : system.'calc i' for i in 0..30; A.i = X.i : 'sim ms=50' with time = '1h';"),
            All,
        );
        let crash = scenario.strike(Cue::Admission, Harm::Crash, node(lost));
        (crash.delay, crash.lasts) = (ms(800), Some(ms(20)));
        is_adopted |= took(&survive(&scenario), "a loan is adopted");
    }
    assert!(is_adopted);
}

#[test]
fn a_closure_that_kills_members_fails_though_a_host_sits_on_a_loan_of_it() {
    let mut is_duplicated = false;
    for seed in 0..6 {
        let work = program("Deadly.i : 'sim ms=500 kills=100' for i in 0..2;");
        let mut scenario = world(seed, 0, &[Conduct::Stalling], work, All);
        scenario.nodes[2].slots = 1;
        let report = run(&scenario);
        assert_eq!(status(&report, 0).closures.failed, 2);
        is_duplicated |= took(&report, "a straggler is duplicated");
    }
    assert!(is_duplicated);
}
