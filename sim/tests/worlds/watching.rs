//! The events of a watched program, which reach an open job in batches.

use ride_sim::{Addition, Checker, Cue, Harm, Scenario, Target, Visit};
use ride_site::{JobState, PlantedBug};

use crate::planted::catch;
use crate::{ms, node, open, run, status, survive, trio};

/// A batch with an array for each of these steps comes every half second.
fn watch(seed: u64, reactions: &str, batches: &[&[u32]]) -> Scenario {
    let (mut scenario, mut numbers) = (trio(seed, open(reactions)), 0..);
    for (at, steps) in batches.iter().enumerate() {
        let array = |(step, k)| (format!("Array.{k}.{step}"), format!("large/{k}"));
        let addition = Addition::news(&Vec::from_iter(steps.iter().zip(&mut numbers).map(array)));
        scenario.jobs[0].visits.push(Visit { addition, node: 0, after: ms(500 * at as u64) });
    }
    scenario
}

#[test]
fn each_event_gets_its_reaction_whichever_nodes_lose_their_power() {
    let reactions = "Picture.k = Array.k.step : 'sim ms=200'; Film = Picture.* : system.cat;
        () = Film : home.'save film';";
    for seed in 0..8 {
        let mut scenario = watch(seed, reactions, &[&[10, 20, 30], &[40], &[50, 60]]);
        let victims = if seed % 4 == 3 { Target::All } else { node(seed as usize % 4) };
        let strike = scenario.strike(Cue::Addition, Harm::PowerCut, victims);
        (strike.delay, strike.lasts) = (ms(seed / 4 * 510), Some(ms(500)));
        let report = survive(&scenario);
        assert_eq!(report.jobs[0].taken, [true; 3]);
        assert_eq!((status(&report, 0).state, report.closures()), (JobState::Done, 6 + 2));
    }
}

/// The program writes step 10 twice.
fn repetition(seed: u64) -> Scenario {
    watch(seed, "Max.step = Array.k.step : 'sim';", &[&[10, 20], &[10, 30], &[40]])
}

#[test]
fn reactions_that_clash_fail_the_job_and_lose_no_event() {
    let report = run(&repetition(1));
    assert_eq!((&report.jobs[0].taken[..], status(&report, 0).state), (&[true; 3][..], JobState::Failed));
}

#[test]
fn refusing_events_for_what_reactions_make_of_them_is_caught() {
    catch(PlantedBug::RefuseNews, Checker::Results, (0..3).map(repetition));
}
