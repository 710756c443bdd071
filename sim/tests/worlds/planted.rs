//! Checkers against bugs that are planted in the sites. Those that only a driver can fake are in the crate's own tests.

use ride_sim::{Checker, Cue, Faults, Harm, Program, Scenario, Target, Ways, print_trace, shrink, simulate};
use ride_site::PlantedBug;

use crate::{
    archive, contest, generated, lottery, ms, naps, program, race, recursion, relaxation, run, store, trio,
    uncached, with_job,
};

/// The first scenario in which the bug makes the checker fire. Without the bug, it must pass.
#[track_caller]
pub fn catch(bug: PlantedBug, checker: Checker, scenarios: impl Iterator<Item = Scenario>) -> Scenario {
    print_trace(0);
    let mut planted = scenarios.map(|scenario| Scenario { planted_bug: Some(bug), ..scenario });
    let caught = planted.find(|scenario| simulate(scenario).broke(checker)).expect("the checker fires");
    run(&Scenario { planted_bug: None, ..caught.clone() });
    caught
}

fn calm(seeds: u64) -> impl Iterator<Item = Scenario> {
    (0..seeds).map(|seed| generated(seed, Faults::None))
}

/// Each of three nodes in turn is killed for good, once so many closures have started.
fn killings(program: fn() -> Program, starts: u64) -> impl Iterator<Item = Scenario> {
    (0..9).map(move |seed| {
        let mut scenario = trio(seed, program());
        scenario.strike(Cue::Starts(starts), Harm::Crash, Target::Nodes(vec![seed as usize % 3])).delay =
            ms(100);
        scenario
    })
}

#[test]
fn judging_claims_within_one_cluster_is_caught() {
    catch(PlantedBug::GreenWithinCluster, Checker::Unique, (0..20).map(race));
}

#[test]
fn starting_before_green_is_caught_and_shrunk() {
    let caught = catch(PlantedBug::StartBeforeGreen, Checker::Green, calm(200));
    let lines =
        |scenario: &Scenario| scenario.jobs.iter().map(|job| job.program.text.lines().count()).sum::<usize>();
    let small = shrink(caught.clone(), Checker::Green);
    assert!(simulate(&small).broke(Checker::Green));
    assert!(lines(&small) < lines(&caught));
}

#[test]
fn never_asking_for_a_wave_is_caught() {
    catch(PlantedBug::NeverPoke, Checker::Ends, calm(200));
}

#[test]
fn trusting_a_single_wave_is_caught() {
    catch(PlantedBug::SingleWave, Checker::Results, calm(2000));
}

#[test]
fn trusting_a_block_that_is_made_again_is_caught() {
    catch(PlantedBug::TrustRemakes, Checker::History, killings(lottery, 25));
}

#[test]
fn recalling_a_closure_with_other_inputs_is_caught() {
    catch(PlantedBug::IgnoreInputs, Checker::History, killings(lottery, 25));
}

#[test]
fn running_finished_closures_again_is_caught() {
    catch(PlantedBug::IgnoreReceipts, Checker::Reruns, killings(|| naps(60), 30));
}

#[test]
fn a_chronicle_that_dies_with_its_node_is_caught() {
    let naps = || program("Nap.i : 'sim ms=500' for i in 0..120;");
    catch(PlantedBug::LoneChronicle, Checker::Usage, killings(naps, 80));
}

#[test]
fn acknowledging_a_block_on_one_disk_is_caught() {
    catch(PlantedBug::OneKeeper, Checker::Durable, (0..3).map(|seed| trio(seed, archive())));
}

#[test]
fn admitting_a_job_that_no_disk_has_is_caught() {
    let blackout = |seed| {
        let mut scenario = Scenario::new(seed, 3, 1, 1);
        scenario.disks.sync = ms(20);
        scenario.submit(naps(10), 0, ms(500));
        scenario.strike(Cue::Admission, Harm::PowerCut, Target::All).lasts = Some(ms(100));
        scenario
    };
    catch(PlantedBug::VoteBeforeSync, Checker::Durable, (0..40).map(blackout));
}

#[test]
fn a_job_that_dies_with_its_origin_is_caught() {
    catch(PlantedBug::OriginForEver, Checker::Survives, killings(|| naps(60), 30));
}

#[test]
fn working_on_without_a_majority_is_caught() {
    let mut scenario =
        with_job(Scenario::new(1, 6, 2, 1), program("Nap.i : 'sim ms=500' for i in 0..200;"), 0);
    let cut = Harm::Partition { ways: Ways::Both, from: None };
    scenario.strike(Cue::Starts(10), cut, Target::Cluster(1)).lasts = Some(ms(20_000));
    catch(PlantedBug::NoLease, Checker::Lease, [scenario].into_iter());
}

#[test]
fn evicting_on_one_suspicion_is_caught() {
    let cut_link = |seed: u64| {
        let mut scenario = with_job(Scenario::new(seed, 4, 1, 1), naps(20), 0);
        let cut = Harm::Partition { ways: Ways::Both, from: Some(seed as usize % 3) };
        scenario.strike(Cue::Starts(5), cut, Target::Nodes(vec![3])).lasts = Some(ms(20_000));
        scenario
    };
    catch(PlantedBug::OneWitness, Checker::Members, (0..6).map(cut_link));
}

#[test]
fn starting_a_closure_that_outlasts_its_node_is_caught() {
    let mut scenario = trio(1, program("Nap.i : 'sim ms=500' for i in 0..100 with time = '8s';"));
    scenario.nodes[2].lifetime = Some(ms(12_000));
    catch(PlantedBug::Overstay, Checker::Lifetime, [scenario].into_iter());
}

#[test]
fn equal_closures_that_clash_are_caught() {
    catch(PlantedBug::NoMerging, Checker::Results, (0..3).map(|seed| contest(seed, "sim")));
}

#[test]
fn a_lease_that_the_holder_never_hears_of_is_caught() {
    let lingering = program(&format!("{} () : 'sim ms=20000';", recursion(2).text));
    catch(PlantedBug::FreeWithoutLease, Checker::Freed, [with_job(uncached(1, 2), lingering, 0)].into_iter());
}

#[test]
fn blocks_that_a_loop_or_a_publication_never_lets_go_are_caught() {
    let lingering = program(&format!("{} () : 'sim ms=20000';", recursion(2).text));
    for program in [relaxation(300), lingering] {
        // A checkpoint holds blocks, and a short loop takes one more often than the checker's grace of 2 s.
        let mut scenario = with_job(uncached(3, 2), program, 0);
        scenario.tuning.receipts = false;
        catch(PlantedBug::NeverRelease, Checker::Freed, [scenario].into_iter());
    }
}

#[test]
fn forgetting_an_acknowledged_put_is_caught() {
    let kill = |seed| {
        let mut scenario = store(seed);
        scenario.strike(Cue::Addition, Harm::Crash, Target::Nodes(vec![seed as usize % 3])).delay = ms(500);
        scenario
    };
    catch(PlantedBug::ForgetAdditions, Checker::Results, (0..3).map(kill));
}
