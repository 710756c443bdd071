//! Applications' packages under faults.

use ride_sim::{Checker, Cue, Faults, Harm, Scenario, Target};
use ride_site::PlantedBug;

use crate::planted::catch;
use crate::{generated, ms, naps, run, survive, trio};

fn uploading(seed: u64) -> Scenario {
    Scenario { uploads: 4, ..trio(seed, naps(20)) }
}

#[test]
fn a_package_outlives_a_keeper_that_is_lost_while_it_is_copied() {
    for (seed, harm) in (0..6).zip([Harm::Crash, Harm::PowerCut, Harm::Leave].into_iter().cycle()) {
        let mut scenario = uploading(seed);
        scenario.strike(Cue::Deposit, harm, Target::Cued).delay = ms(seed / 3 * 60);
        survive(&scenario);
    }
}

#[test]
fn generated_worlds_keep_what_is_uploaded_and_free_what_is_purged() {
    (0..12).for_each(|seed| _ = run(&Scenario { uploads: 3, ..generated(seed, Faults::All) }));
}

#[test]
fn a_package_on_one_disk_is_caught() {
    catch(PlantedBug::OneKeeper, Checker::Durable, (0..2).map(uploading));
}
