//! Users who share a world: their shares, their quotas, and the nodes of their queues.

use ride_closure::MemoryHost;
use ride_sim::{Checker, Choices, Cue, Faults, Harm, Order, Program, Rules, Scenario, Sharing, Target};
use ride_site::{JobState, PlantedBug};

use crate::planted::catch;
use crate::{ms, naps, program, run, starts_at, status, survive};

fn shared(seed: u64, nodes: usize, slots: u32, rules: Rules) -> Scenario {
    Scenario {
        sharing: Some(Sharing { rules, ..Sharing::default() }),
        ..Scenario::new(seed, nodes, 1, slots)
    }
}

fn quota(slots: u32) -> Rules {
    Rules { slots_per_user: Some(slots), ..Rules::default() }
}

fn order(scenario: &mut Scenario, after: u64, order: Order) {
    scenario.sharing.iter_mut().for_each(|sharing| sharing.orders.push((ms(after), order.clone())));
}

/// One user has so many jobs queued when another comes with ten closures. The first user's are cancelled later.
fn crowded(seed: u64, slots: u32, jobs: usize, backlog: Program) -> Scenario {
    let mut scenario = shared(seed, 5, slots, Rules::default());
    scenario.sharing.iter_mut().for_each(|sharing| sharing.is_saturated = true);
    scenario.submit(naps(10), 4, ms(400)).tenant.user = 1;
    for job in 0..jobs {
        scenario.submit(backlog.clone(), job % 5, ms(0)).cancel_after = Some(ms(800));
    }
    scenario
}

#[test]
fn ten_closures_start_within_a_few_lengths_behind_another_users_ten_thousand() {
    for (slots, jobs) in [(2, 1), (1, 10)] {
        let report = survive(&crowded(1, slots, jobs, naps(10_000 / jobs as u32)));
        let last = report.jobs[0].starts.iter().map(|(at, _)| *at).max().unwrap();
        assert!(last < ms(400 + 6 * 50), "the last starts at {last:?}, behind {jobs} jobs");
    }
}

#[test]
fn wide_closures_of_another_user_hold_a_newcomer_up_no_longer() {
    let mut scenario = crowded(1, 2, 1, program("Wide.i : 'sim ms=200' for i in 0..10000 with cores = 2;"));
    scenario.sharing.iter_mut().for_each(|sharing| sharing.is_saturated = false);
    scenario.nodes.truncate(1);
    scenario.jobs[1].cancel_after = Some(ms(3000));
    scenario.jobs[0].node = 0;
    let last = survive(&scenario).jobs[0].starts.iter().map(|(at, _)| *at).max().unwrap();
    assert!(last < ms(400 + 5 * 200), "{last:?}");
}

#[test]
fn batches_of_another_user_hold_a_newcomer_up_no_longer() {
    let mut disk = MemoryHost::default();
    disk.insert("tasks.py", "");
    let backlog =
        Program::in_memory("Quick.i : python.'tasks.py:sim__ms_1' for i in 0..10000;", disk).unwrap();
    let mut scenario = crowded(1, 1, 1, backlog);
    scenario.sharing.iter_mut().for_each(|sharing| sharing.is_saturated = false);
    scenario.nodes.iter_mut().for_each(|node| node.gear.executors.push("python".to_owned()));
    let report = survive(&scenario);
    let last = report.jobs[0].starts.iter().map(|(at, _)| *at).max().unwrap();
    assert!(last < ms(400 + 6 * 50) && report.jobs[1].starts.iter().any(|(at, _)| *at > last), "{last:?}");
}

#[test]
fn a_quota_on_many_nodes_is_as_fast_as_one_node_with_that_many_slots() {
    for (nodes, slots, jobs, most) in [(8, 1, 1, 3), (8, 1, 3, 2), (3, 4, 2, 7), (50, 1, 1, 5)] {
        let [rationed, alone] =
            [shared(1, nodes, slots, quota(most)), Scenario::new(1, 1, 1, most)].map(|mut scenario| {
                (0..jobs).for_each(|_| _ = scenario.submit(naps(30 * most / jobs), 0, ms(0)));
                survive(&scenario).jobs.iter().filter_map(|job| job.ended_at).max().unwrap()
            });
        assert!(
            rationed < alone + ms(150),
            "{rationed:?} against {alone:?} for {jobs} jobs on {nodes} nodes"
        );
    }
}

#[test]
fn permits_stay_put_while_there_is_work_so_the_leader_hears_of_few_closures() {
    let chain = "S.0 : 'sim ms=2'; S.(i+1) = S.i : r = 'sim ms=2' s for i in 0..300;";
    for (text, most) in [("A.i : 'sim ms=2' for i in 0..1000;", 3), (chain, 1)] {
        let mut scenario = shared(1, 8, 1, quota(most));
        scenario.submit(program(text), 0, ms(0));
        let report = survive(&scenario);
        let moves = report.branches["permits are moved"];
        assert!(moves < 30, "{moves} times for {text}");
    }
}

#[test]
fn a_wide_closure_gets_its_permits_while_narrow_ones_stream() {
    let mut scenario = shared(1, 3, 4, quota(4));
    scenario.submit(program("Wide : 'sim ms=50' with cores = 4;"), 1, ms(1000));
    scenario.submit(naps(400), 0, ms(0));
    assert!(survive(&scenario).jobs[0].starts[0].0 < ms(1300));
}

/// Two jobs of long closures, which are running when the leader is lost and when the quota is lowered.
fn tight(seed: u64) -> Scenario {
    let mut scenario = shared(seed, 5, 2, quota(4));
    for (node, at) in [(3, 0), (4, 1500)] {
        scenario.submit(program("Slow.i : 'sim ms=4000' for i in 0..24;"), node, ms(at));
    }
    scenario.strike(
        Cue::Starts(6),
        [Harm::Crash, Harm::PowerCut, Harm::Leave][seed as usize % 3],
        Target::Leader,
    );
    order(&mut scenario, 15_000, Order::Configure(quota(2)));
    scenario
}

#[test]
fn quotas_hold_through_the_leaders_loss() {
    (0..3).for_each(|seed| _ = survive(&tight(seed)));
}

#[test]
fn losses_and_restarts_do_not_reset_a_jobs_clock() {
    let mut scenario = shared(1, 3, 1, Rules { job_time: Some(ms(20_000)), ..Rules::default() });
    scenario.submit(program("Slow.i : 'sim ms=500' for i in 0..1000;"), 0, ms(0));
    for target in [Target::Leader, Target::All] {
        let fault = scenario.strike(Cue::Now, Harm::Crash, target);
        (fault.delay, fault.lasts) = (ms(8000), Some(ms(500)));
    }
    let report = run(&scenario);
    let (end, status) = (report.jobs[0].ended_at.unwrap(), status(&report, 0));
    assert_eq!((status.state, report.faults.len()), (JobState::Failed, 2));
    assert!(
        status.remark.as_ref().unwrap().contains("run time of 20s")
            && (ms(20_000)..ms(28_000)).contains(&end),
        "{end:?}"
    );
}

/// A job in a queue of three nodes, of which one is blocked and one drains.
fn fenced(seed: u64) -> Scenario {
    let mut scenario = shared(seed, 5, 1, Rules { part: Some(vec![2, 3, 4]), ..Rules::default() });
    scenario.submit(program("Slow.i : 'sim ms=1000' for i in 0..12;"), 0, ms(0)).tenant.is_in_part = true;
    order(&mut scenario, 900, Order::Block { node: 2, drains: false });
    order(&mut scenario, 0, Order::Block { node: 3, drains: true });
    scenario
}

#[test]
fn work_leaves_a_blocked_node_at_no_cost_of_a_try() {
    let report = survive(&fenced(1));
    assert_eq!([0, 1].map(|node| starts_at(&report, 0, node)), [0, 0]);
    assert_eq!(report.jobs[0].starts.len(), 13);
}

#[test]
fn generated_worlds_keep_their_promises_when_they_are_shared() {
    for seed in 0..3 {
        let choices = Choices { faults: Faults::All, has_queues: true, ..Choices::default() };
        run(&Scenario::of_seed(seed, choices).unwrap());
    }
}

#[test]
fn starting_on_any_node_is_caught() {
    catch(PlantedBug::AnyNode, Checker::Queues, (0..3).map(fenced));
}

#[test]
fn giving_permits_again_while_their_closures_run_is_caught() {
    catch(PlantedBug::CountOnlyPermits, Checker::Queues, (0..3).map(tight));
}

#[test]
fn sharing_by_job_is_caught() {
    catch(PlantedBug::ShareByJob, Checker::Shares, (0..3).map(|seed| crowded(seed, 1, 8, naps(100))));
}
