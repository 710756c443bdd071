//! Accounts that change while their tokens ask about others' jobs, and while nodes fail.

use ride_sim::{Checker, Cue, Faults, Harm, Scenario, Target, Ways};
use ride_site::PlantedBug;

use crate::planted::catch;
use crate::{generated, ms, program, run, survive};

/// Five owners each have a job that has no news for as long as the accounts change.
fn department(seed: u64) -> Scenario {
    let mut scenario = Scenario { has_accounts: true, ..Scenario::new(seed, 5, 1, 2) };
    (0..5).for_each(|node| _ = scenario.submit(program("A : 'sim'; Nap = A : 'sim ms=9000';"), node, ms(0)));
    scenario
}

#[test]
fn changes_to_accounts_hold_whenever_the_leader_or_every_node_goes() {
    let cut = Harm::Partition { ways: Ways::Both, from: None };
    let leader = [Harm::Crash, Harm::Leave, Harm::Pause, cut].map(|harm| (harm, Target::Leader));
    for (seed, (harm, target)) in (0..5).zip(leader.into_iter().chain([(Harm::PowerCut, Target::All)])) {
        let mut scenario = department(seed);
        let fault = scenario.strike(Cue::Now, harm, target);
        (fault.delay, fault.lasts) = (ms(200 + 700 * seed), Some(ms(15_000)));
        survive(&scenario);
    }
}

#[test]
fn generated_worlds_keep_their_promises_with_accounts() {
    (0..5).for_each(|seed| _ = run(&Scenario { has_accounts: true, ..generated(seed, Faults::All) }));
}

#[test]
fn a_list_with_the_jobs_of_others_is_caught() {
    catch(PlantedBug::ShowAllJobs, Checker::Rights, (0..3).map(department));
}

#[test]
fn news_for_a_revoked_token_is_caught() {
    catch(PlantedBug::WatchOnAfterRevocation, Checker::Rights, (0..5).map(department));
}
