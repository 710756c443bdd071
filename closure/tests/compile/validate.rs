//! Plans that a peer got wrong.

use fastrand::Rng;
use ride_closure::{
    Binder, Binding, Code, Cursor, Expr, Family, Op, Piece, Plan, Role, Segment, Text, Value,
};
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
        |plan| plan.rules[0].code = Code::Program { name: "x".to_owned(), file: Some(0), files: Vec::new() },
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

#[test]
fn each_broken_promise_of_loops_gates_and_roles_is_refused() {
    let sound = plan(
        "X : 'x';
         while (Go = X : 'x') ( while (In : 'x') ( Y.i : 'x' for i in 0..2 ) X = Go : 'x' )
         () = X : system.'unlink X; Z = find.\"hot\" : x'",
    );
    let faults: [fn(&mut Plan); 20] = [
        |plan| plan.rules[1].code = Code::Loop { end: 99 },
        |plan| plan.rules[1].code = Code::Loop { end: 6 },
        |plan| plan.rules[3].code = Code::Loop { end: 4 },
        |plan| plan.rules[3].code = Code::Loop { end: 8 },
        |plan| plan.rules[1].feeders.clear(),
        |plan| plan.rules[1].feeders[0] = vec![2],
        |plan| plan.rules[0].within = Some(1),
        |plan| plan.rules[5].within = Some(1),
        |plan| plan.rules[2].results.clear(),
        |plan| plan.rules[2].variables.clear(),
        |plan| plan.rules[2].alternatives[0][0].segments.push(Segment::Star),
        |plan| plan.rules[5].binders.clear(),
        |plan| plan.rules[5].stratum = 2,
        |plan| plan.rules[5].options.label = Some(Text(vec![Piece::Variable(2)])),
        |plan| plan.rules[7].code = Code::Unlink(vec![1]),
        |plan| plan.rules[8].gate = false,
        |plan| plan.rules[8].alternatives[0].reverse(),
        |plan| plan.rules[8].alternatives[0][0].segments.clear(),
        |plan| drop(plan.roles.insert(Family(0), Role::Input(0))),
        |plan| drop(plan.roles.insert(Family(99), Role::Open)),
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let mut plan = sound.clone();
        fault(&mut plan);
        assert!(plan.validate().is_err(), "fault {number}");
    }
}

#[test]
fn a_rule_is_cut_out_with_only_its_families() {
    let whole = plan("open B; A : 'x'; B : 'x'; while (Go : 'x') ( C.round = B : 'x' )");
    let (cut, originals) = whole.extract(4);
    assert_eq!(cut.families, ["C", "B"]);
    assert_eq!(
        originals.iter().map(|family| &whole.families[family.0 as usize]).collect::<Vec<_>>(),
        ["C", "B"]
    );
    assert_eq!(*cut.role(Family(1)), Role::Open);
    assert_eq!(cut.show_results(0, &cut.rules[0].in_round(7)), "C.7");
    assert!(whole.validate_extract().is_err() && cut.validate().is_err());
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
        PROGRAMS[..7].iter().map(|text| serde_json::to_value(terminal().plan(text)).unwrap()).collect();
    let mut refused = 0;
    for seed in 0..6000 {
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
            let mut start: Binding = (0..rule.variables.len()).map(standing).collect();
            rule.round().into_iter().for_each(|round| start[round] = Some(Value::Int(0)));
            match &rule.code {
                Code::Loop { end } => {
                    assert!(plan.rules[..*end].last().unwrap().within.is_some(), "seed {seed}")
                }
                Code::Unlink(positions) => assert!(positions.iter().all(|&at| at < rule.input_locals.len())),
                _ => {}
            }
            assert!(rule.within.is_none_or(|level| matches!(plan.rules[level].code, Code::Loop { .. })));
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
