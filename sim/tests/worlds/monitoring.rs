//! Sensors and alerts: what outlives a node, what is delivered once, and what it all costs.

use ride_overlay::LINKS_MAX;
use ride_sim::{Checker, Cue, Faults, Harm, Monitoring, Scenario, Target, Ways};
use ride_site::PlantedBug;

use crate::planted::catch;
use crate::{generated, ms, naps, node, program, run, survive, with_job};

/// A hundredth of 100 Mbit/s.
const BYTES_PER_SECOND_MAX: u64 = 125_000;

/// Its job lasts for so many seconds, and its faults are far enough apart for every history to survive.
fn watched(seed: u64, nodes: usize, clusters: usize, seconds: u64) -> Scenario {
    let mut scenario = with_job(Scenario::new(seed, nodes, clusters, 1), naps(4), 0);
    scenario.monitoring = Some(Monitoring { lasts: ms(1000 * seconds), spares_keepers: true });
    scenario.heals_after = ms(20_000);
    scenario
}

fn strike_in_turn(mut scenario: Scenario, blows: impl IntoIterator<Item = (Harm, Target)>) -> Scenario {
    blows.into_iter().for_each(|(harm, target)| scenario.strike(Cue::Now, harm, target).delay = ms(25_000));
    scenario
}

/// Node 1 loses both its keepers before it is lost itself, and then the two that came after them.
fn chain_of_losses(seed: u64) -> Scenario {
    strike_in_turn(watched(seed, 9, 1, 0), [2, 3, 1, 4, 5].map(|victim| (Harm::PowerCut, node(victim))))
}

fn lost_cluster(seed: u64, nodes: usize) -> Scenario {
    strike_in_turn(watched(seed, nodes, 3, 0), [(Harm::PowerCut, Target::Cluster(1)), (Harm::Crash, node(0))])
}

#[test]
fn a_history_outlives_its_node_and_one_keeper_after_another() {
    (0..3).for_each(|seed| _ = survive(&chain_of_losses(seed)));
}

#[test]
fn histories_outlive_their_whole_cluster() {
    [9, 54].into_iter().for_each(|nodes| _ = survive(&lost_cluster(1, nodes)));
}

#[test]
fn a_node_that_starts_again_gets_no_gap_and_a_leave_is_no_loss() {
    let blows = [(Harm::PowerCut, node(3)), (Harm::Crash, Target::Leader), (Harm::Leave, Target::Leader)];
    let mut scenario = strike_in_turn(watched(1, 5, 1, 0), blows);
    scenario
        .faults
        .iter_mut()
        .zip([15_000, 300, 3000])
        .for_each(|(fault, away)| fault.lasts = Some(ms(away)));
    assert_eq!(survive(&scenario).alerts_delivered("returned"), 2);
}

#[test]
fn a_loss_is_told_whenever_the_leader_goes_after_it() {
    let cut = Harm::Partition { ways: Ways::Both, from: None };
    for (seed, harm) in (0..16).zip([Harm::Crash, Harm::Leave, Harm::Pause, cut].into_iter().cycle()) {
        let mut scenario = with_job(Scenario::new(seed, 6, 1, 1), program("Nap : 'sim ms=8000';"), 0);
        scenario.monitoring = Some(Monitoring { lasts: ms(25_000), spares_keepers: false });
        scenario.strike(Cue::Now, Harm::Crash, node(5)).delay = ms(3000);
        scenario.strike(Cue::View, harm, Target::Leader).delay = ms(seed / 4 * 100);
        let report = run(&scenario);
        assert!(report.faults.len() == 2 && report.alerts_delivered("lost") >= 1, "seed {seed}");
    }
}

#[test]
fn generated_worlds_keep_their_promises_with_sensors() {
    for seed in 0..16 {
        run(&Scenario { monitoring: Some(Monitoring::default()), ..generated(seed, Faults::All) });
    }
}

#[test]
fn no_node_carries_many_samples_even_if_cluster_0_is_one_node() {
    let mut scenario = watched(1, 256, 1, 20);
    scenario.nodes.iter_mut().skip(1).for_each(|node| node.cluster = 1);
    let report = run(&scenario);
    let busiest = report.sensor_traffic();
    assert!((1000..BYTES_PER_SECOND_MAX).contains(&busiest.peak), "{busiest:?}");
    assert!(report.max_links() <= LINKS_MAX / 2);
}

#[test]
fn a_keeper_that_ignores_gaps_is_caught() {
    catch(PlantedBug::IgnoreGaps, Checker::Sensors, (0..3).map(chain_of_losses));
}

#[test]
fn keeping_samples_only_within_their_cluster_is_caught() {
    catch(PlantedBug::KeepersWithinCluster, Checker::Sensors, (0..3).map(|seed| lost_cluster(seed, 9)));
}

#[test]
fn alerts_from_every_voter_are_caught() {
    catch(PlantedBug::EveryVoterAlerts, Checker::Alerts, (0..3).map(|seed| watched(seed, 3, 1, 20)));
}
