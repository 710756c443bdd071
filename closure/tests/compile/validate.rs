//! Plans that a peer got wrong.

use fastrand::Rng;
use ride_closure::{Binder, Code, Cursor, Expr, Family, Op, Piece, Plan, Segment, Value};
use serde_json::Value as Json;

use crate::mutations::{PROGRAMS, terminal};
use crate::plan;

#[test]
fn each_broken_promise_is_refused() {
    let sound =
        plan("A.i.s : 'x' for i in 0..2, s in (1, 2); B.i = A.i.* : system.cat; C.i = B.i : system.link");
    let faults: [fn(&mut Plan); 16] = [
        |plan| plan.rules[0].results[0].template.family = Family(9),
        |plan| plan.rules[0].results[0].template.segments[0] = Segment::Star,
        |plan| plan.rules[0].results[0].local.0.push(Piece::Variable(2)),
        |plan| plan.rules[0].filter = Some(Expr(vec![Op::Not])),
        |plan| plan.rules[0].filter = Some(Expr::variable(2)),
        |plan| plan.rules[0].code = Code::Program { name: "x".to_owned(), file: Some(0) },
        |plan| plan.rules[0].binders.truncate(1),
        |plan| {
            plan.rules[0].binders[0] =
                Binder::Range { variable: 0, start: Expr::variable(1), end: Expr::variable(1) }
        },
        |plan| plan.rules[0].binders[1] = Binder::Rows { variables: vec![1], rows: vec![Default::default()] },
        |plan| plan.rules[1].code = Code::Link,
        |plan| plan.rules[1].code = Code::Calc(Expr::variable(1)),
        |plan| plan.rules[1].input_locals.clear(),
        |plan| plan.rules[1].feeders[0] = vec![3],
        |plan| plan.rules[1].feeders[0] = vec![0, 1],
        |plan| plan.rules[2].stratum = 3,
        |plan| plan.rules[2].recursive = true,
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let mut plan = sound.clone();
        fault(&mut plan);
        assert!(plan.validate().is_err(), "fault {number}");
    }
}

/// Changes a number or the length of a list somewhere in a plan.
fn damage(json: &mut Json, random: &mut Rng) {
    match json {
        Json::Number(_) => *json = random.u32(..5).into(),
        Json::Array(items) if !items.is_empty() => match (random.usize(..items.len()), random.u32(..8)) {
            (at, 0) => drop(items.remove(at)),
            (at, 1) => items.push(items[at].clone()),
            (at, _) => damage(&mut items[at], random),
        },
        Json::Object(fields) => {
            let at = random.usize(..fields.len());
            damage(fields.values_mut().nth(at).unwrap(), random);
        }
        _ => {}
    }
}

#[test]
fn a_damaged_plan_that_passes_can_be_indexed_with() {
    let plans: Vec<_> =
        PROGRAMS[..4].iter().map(|text| serde_json::to_value(terminal().plan(text)).unwrap()).collect();
    let mut refused = 0;
    for seed in 0..2000 {
        let random = &mut Rng::with_seed(seed);
        let mut json = plans[random.usize(..plans.len())].clone();
        damage(&mut json["rules"], random);
        let plan: Plan = serde_json::from_value(json.clone()).unwrap_or_else(|_| plan(""));
        if plan.validate().is_err() {
            refused += 1;
            continue;
        }
        for rule in &plan.rules {
            assert!(rule.feeders.iter().flatten().all(|&feeder| plan.rules[feeder].stratum <= rule.stratum));
            assert!(rule.inputs().all(|input| !plan.families[input.family.0 as usize].is_empty()));
            let standing = |variable| rule.is_standing_variable(variable).then_some(Value::Int(1));
            let start = (0..rule.variables.len()).map(standing).collect();
            for binding in Cursor::new(start, 0..rule.binders.len()).walk(rule).flatten() {
                assert!(
                    rule.input_locals.iter().all(|local| local.render(&binding).is_some()),
                    "seed {seed}"
                );
            }
        }
    }
    assert!(refused > 200, "only {refused} were refused");
}
