//! The first seeds of `ride-sim soak`.

use std::ops::Range;

use ride_sim::{Faults, describe, simulate};

use crate::generated;

fn soak(seeds: Range<u64>, faults: Faults) {
    for seed in seeds {
        let scenario = generated(seed, faults);
        let report = simulate(&scenario);
        let replay = format!("Replay: ride-sim run --seed {seed} --faults {faults:?}");
        assert!(report.violations.is_empty(), "{}{}", describe(&scenario, &report), replay.to_lowercase());
    }
}

#[test]
fn generated_programs_hold_every_invariant() {
    soak(200..260, Faults::None);
}

#[test]
fn a_hundred_seeds_survive_their_faults() {
    soak(0..100, Faults::All);
}

#[test]
fn another_hundred_seeds_survive_their_faults() {
    soak(100..200, Faults::All);
}

#[test]
fn a_seed_has_one_history() {
    let digest = |seed| simulate(&generated(seed, Faults::All)).trace_digest;
    let mut first: Vec<_> = (0..6).map(digest).collect();
    assert_eq!(first, (0..6).map(digest).collect::<Vec<_>>());
    first.sort();
    first.dedup();
    assert_eq!(first.len(), 6);
}
