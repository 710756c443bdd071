//! Plans that no compiler made, as a token's terminal may send them. One that passes the check may give any result, but
//! must not bring a site down.

use std::sync::Arc;

use fastrand::Rng;
use ride_closure::{Claim, Expr, Family, Plan, Role, Segment, Template};
use ride_sim::{Checker, Faults, Scenario, describe, simulate};

use crate::{generated, ms, with_job};

const KINDS: u64 = 17;

/// Tells one lie of a kind that only the compiler could see through.
fn tamper(plan: &mut Plan, rng: &mut Rng, kind: u64) -> Option<()> {
    let (at, family) = (rng.choice(0..plan.rules.len())?, Family(rng.choice(0..plan.families.len())? as _));
    let other = rng.choice(&plan.rules)?.clone();
    let rule = &mut plan.rules[at];
    let results = rule.results.iter_mut().map(|result| &mut result.template);
    let name: Option<&mut Template> =
        rng.choice(Vec::from_iter(rule.alternatives.iter_mut().flatten().chain(results)));
    match kind {
        0 => plan.rules.iter_mut().for_each(|rule| rule.claim = Claim::Pattern),
        1 => rule.claim = Claim::Names,
        2 => rng.choice(&mut rule.feeders)?.clear(),
        3 => plan.rules.iter_mut().for_each(|rule| {
            rule.feeders.iter_mut().for_each(Vec::clear);
            (rule.stratum, rule.recursive) = (0, false);
        }),
        4 => *rng.choice(&mut rule.feeders)? = rng.choice(other.feeders)?,
        5 => name?.family = family,
        6 => drop(name?.segments.pop()),
        7 => name?
            .segments
            .push(rng.choice([Segment::Star, Segment::Range(Expr::variable(0), Expr::variable(0))])?),
        8 => {
            let roles =
                [Role::Input(rng.usize(0..3)), Role::Result(rng.usize(0..3)), Role::Find("((".into())];
            plan.roles.insert(family, rng.choice(roles)?);
        }
        9 => drop(plan.roles.insert(family, rng.choice([Role::Open, Role::Hidden, Role::Closed])?)),
        10 => plan.roles.clear(),
        11 => plan.is_open ^= true,
        12 => rule.hidden ^= true,
        13 => rule.code = other.code,
        14 => rule.options = other.options,
        15 => plan.families[family.0 as usize] = rng.choice(["", "_", "@", &plan.families[0]])?.to_owned(),
        _ => (rule.results, rule.alternatives) = (other.results, other.alternatives),
    }
    Some(())
}

/// A generated program with up to two lies in its plan.
fn forged(seed: u64) -> Scenario {
    let (program, mut rng) =
        (generated(seed, Faults::None).jobs.swap_remove(0).program, Rng::with_seed(seed));
    let mut scenario = with_job(Scenario::new(seed, 2, 1, 4), program, 0);
    let job = &mut scenario.jobs[0];
    // A lie may make it endless, as an honest program may be.
    job.cancel_after = Some(ms(500));
    for kind in [seed % KINDS, seed / KINDS % KINDS] {
        let forge = |_| {
            let mut plan = (*job.program.plan).clone();
            tamper(&mut plan, &mut rng, kind)?;
            (plan != *job.program.plan && plan.validate().is_ok()).then_some(plan)
        };
        if let Some(plan) = (0..30).find_map(forge) {
            job.program.plan = Arc::new(plan);
        }
    }
    scenario
}

/// The evaluator takes long to give up on a plan that is endless, and these seeds have none.
#[test]
fn no_forged_plan_makes_a_site_panic_or_spin() {
    for scenario in (57..57 + KINDS).map(forged) {
        let report = simulate(&scenario);
        assert!(!report.broke(Checker::Driver), "{}", describe(&scenario, &report));
    }
}
