//! Claims and faults, compared with trying every binding.

use fastrand::Rng;
use ride_closure::{Binder, Binding, Claim, Cursor, Expr, Pattern, Rule, Value};

use crate::{Terminal, pick, plan};

/// A letter for the claim of each rule after the first, which scatters `In.*` and `Two.0.*`.
fn claims(rules: &str) -> String {
    let plan = plan(&format!("param W = 1000; In.* Two.0.* : 'x'; {rules}"));
    plan.rules[1..].iter().map(|rule| if rule.claim == Claim::Pattern { 'P' } else { 'N' }).collect()
}

#[test]
fn standing_queries_claim_patterns_where_that_can_be_proved() {
    for (rules, expected) in [
        ("X.0 : 'x'; X.(k+1) = X.k : system.link", "PP"),
        ("S.i.0 = In.i : 'x'; S.i.(k+1) = S.i.k : system.link", "PP"),
        ("X.(t*W+i) = In.t : 'x' for i in 0..W", "P"),
        ("X.(t*W+i) = Two.t.i : 'x' where i < W", "P"),
        ("X.(2*i) = In.i : 'x'; X.(2*i+1) = In.i : 'x'; X.'all' : 'x'", "PPP"),
        ("X.i = In.i : 'x' where i < 5; X.(i+0) = In.i : 'x' where 5 <= i", "PP"),
        ("X.i.(i*i+j) = Two.i.j : 'x'", "P"),
        ("X.(i/W).(i%W) = In.i : 'x'", "P"),
        ("X.i.* = In.i : 'x'; X.i = In.i : 'x'", "PP"),
        ("X.i.s = In.i : 'x' for s in ('a', 'b')", "P"),
    ] {
        assert_eq!(claims(rules), expected, "{rules}");
    }
}

#[test]
fn rules_that_may_clash_all_claim_names() {
    for (rules, expected) in [
        ("X.i = In.i : 'x'; X.5 : 'x'; X.5.5 : 'x'", "NNP"),
        ("X.(k+1) = In.k : 'x'; X.0 : 'x'; X.1 : 'x'", "NPN"),
        ("X.(i/2) = In.i : 'x'", "N"),
        ("X.(i/W).(i%2) = In.i : 'x'", "N"),
        ("X.(i+j) = Two.i.j : 'x'", "N"),
        ("X.(t*W+i) = In.t : 'x' for i in 0..W+1", "N"),
        ("X.i X.(i+1) = In.i : a b = 'x'", "N"),
        ("X.i.* = In.i : 'x'; X.0.'a' : 'x'", "NN"),
    ] {
        assert_eq!(claims(rules), expected, "{rules}");
    }
}

#[test]
fn rules_with_ranges_are_cleared_by_listing_their_names() {
    assert_eq!(claims("X.(i*i) : 'x' for i in 0..99; X.i : 'x' for i in 2..9 where i != 4"), "PP");
}

fn expression(random: &mut Rng, variables: &[&str], depth: u32) -> String {
    match random.u32(..if depth == 0 { 4 } else { 9 }) {
        0 => pick(random, &["0", "1", "2", "3", "4", "7"]).to_owned(),
        1..4 => pick(random, variables).to_owned(),
        4 => format!("{} * {}", random.i32(-1..6), expression(random, variables, depth - 1)),
        _ => {
            let op = pick(random, &["+", "+", "+", "+", "-", "*", "/", "%", "<", "&&"]);
            format!(
                "({} {op} {})",
                expression(random, variables, depth - 1),
                expression(random, variables, depth - 1)
            )
        }
    }
}

/// A rule that makes names of the family `X`. Its first binder, over `once`, has `ROUNDS` values.
fn rule(random: &mut Rng, segments: usize, in_loop: bool) -> String {
    let mut variables = vec![if in_loop && random.bool() { "round" } else { "1" }];
    let (mut clauses, mut inputs) = (String::new(), String::new());
    for variable in ["i", "j"].into_iter().take(random.usize(..3)) {
        match random.u32(..6) {
            0 | 1 if !in_loop => inputs += &format!(" In.{variable}"),
            2 => {
                clauses += &format!(
                    " for {variable} in {}",
                    pick(random, &["(0, 2, 4)", "(1, 'a')", "(7, 1)", "'03'"])
                )
            }
            3 => clauses += &format!(" for {variable} in {}..4", expression(random, &variables, 1)),
            _ => clauses += &format!(" for {variable} in {}..{}", random.i32(-1..3), random.i32(2..6)),
        }
        variables.retain(|variable| *variable != "1");
        variables.push(variable);
    }
    for _ in 0..random.u32(..4).saturating_sub(1) {
        let sides = [pick(random, &variables).to_owned(), expression(random, &variables, 1)];
        let (first, op) = (random.usize(..2), pick(random, &["<", "<=", ">", ">=", "==", "!="]));
        clauses += &format!(" where {} {op} {}", sides[first], sides[1 - first]);
    }
    let mut results = String::new();
    for _ in 0..1 + random.u32(..6) / 5 {
        results += " X";
        for position in 1..=segments {
            results += &match random.u32(..12) {
                0 => ".'a'".to_owned(),
                1 if position == segments && !in_loop => ".*".to_owned(),
                2..6 => {
                    let terms =
                        variables.iter().map(|variable| format!("{} * {variable} + ", random.i32(-1..6)));
                    format!(".({}5)", terms.collect::<String>())
                }
                _ => format!(".({})", expression(random, &variables, 2)),
            };
        }
    }
    let locals = if results.matches('X').count() == 2 { "a b" } else { "a" };
    let input_locals = ["", "p", "p q"][inputs.matches("In").count()];
    let equals = if inputs.is_empty() { "" } else { "=" };
    format!("{results} {equals}{inputs} : {locals} = 'x' {input_locals} for once in 0..ROUNDS {clauses};\n")
}

/// What a rule makes if `In` has a few small numbers and texts, and whether any binding meets a fault.
fn names(rule: &Rule, round: i64) -> (Vec<Pattern>, bool) {
    let mut starts: Vec<Binding> = vec![rule.in_round(round)];
    for variable in (0..rule.variables.len()).filter(|&variable| rule.is_standing_variable(variable)) {
        let bind = |start: &Binding, value: &str| {
            let mut start = start.clone();
            start[variable] = Some(Value::text(value));
            start
        };
        let values = ["0", "1", "2", "3", "4", "5", "8", "03", "a"];
        starts = starts.iter().flat_map(|start| values.map(|value| bind(start, value))).collect();
    }
    let (mut names, mut fault) = (Vec::new(), false);
    for step in starts.into_iter().flat_map(|start| Cursor::new(start, 0..rule.binders.len()).walk(rule)) {
        match step.ok().and_then(|binding| Some((rule.keeps(&binding).ok()?, binding))) {
            None => fault = true,
            Some((false, _)) => {}
            Some((true, binding)) => {
                match rule.results.iter().map(|result| result.template.pattern(&binding)).collect() {
                    Ok::<Vec<_>, _>(made) => names.extend(made),
                    Err(_) => fault = true,
                }
            }
        }
    }
    (names, fault)
}

/// The rules of a program whether or not the checks would pass them: with no rounds they have no closure, and
/// so no fault and no clash. Gives nothing if a constant is at fault.
fn unchecked(program: &str, first: usize) -> Option<Vec<Rule>> {
    let mut rules = Terminal::default().set("ROUNDS", "0").compile(program).ok()?.plan.rules.split_off(first);
    for rule in &mut rules {
        let Binder::Range { end, .. } = &mut rule.binders[0] else { panic!("`once` comes first") };
        *end = Expr::constant(Value::Int(1));
    }
    Some(rules)
}

#[test]
fn the_compiler_never_disagrees_with_trying_every_binding() {
    let (mut refused, mut proved, mut left) = (0, 0, 0);
    for seed in 0..4000 {
        let random = &mut Rng::with_seed(seed);
        let segments = random.usize(1..4);
        let rules: String = (0..random.u32(1..4)).map(|_| rule(random, segments, false)).collect();
        let program = format!("param ROUNDS = 1; In.* : 'x';\n{rules}");
        let Some(rules) = unchecked(&program, 1) else { continue };

        let (made, faults): (Vec<_>, Vec<_>) = rules.iter().map(|rule| names(rule, 0)).unzip();
        let clash = |a: usize, b: usize| {
            let rivals = |name: &Pattern| made[b].iter().filter(|other| other.overlaps(name)).count();
            made[a].iter().any(|name| rivals(name) > usize::from(a == b))
        };
        let listed: Vec<_> = (0..rules.len()).filter(|&id| !rules[id].is_standing()).collect();
        let wrong = listed.iter().any(|&a| faults[a] || listed.iter().any(|&b| clash(a, b)));
        let compiled = Terminal::default().compile(&program);
        assert_eq!(compiled.is_err(), wrong, "seed {seed}:\n{program}{:?}", compiled.err());

        let Ok(compiled) = compiled else {
            refused += 1;
            continue;
        };
        for (id, rule) in compiled.plan.rules[1..].iter().enumerate() {
            if rule.claim == Claim::Pattern {
                assert!(
                    (0..rules.len()).all(|other| !clash(id, other)),
                    "seed {seed}, rule {id}:\n{program}"
                );
                proved += usize::from(rule.is_standing() && made[id].len() > 1);
            } else {
                left += 1;
            }
        }
    }
    assert!(refused > 100 && proved > 100 && left > 100, "{refused} refused, {proved} proved, {left} left");
}

#[test]
fn in_a_loop_it_refuses_what_round_0_shows_and_proves_only_what_holds_in_every_round() {
    let (mut refused, mut proved, mut left) = (0, 0, 0);
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let segments = random.usize(1..4);
        let rules: String = (0..random.u32(1..4)).map(|_| rule(random, segments, true)).collect();
        let below = format!("X{} : 'x'", ".5".repeat(segments));
        let program = format!("param ROUNDS = 1; while (Go : 'x') (\n{rules}) {below} for once in 0..ROUNDS");
        let Some(mut rules) = unchecked(&program, 2) else { continue };
        rules.pop();

        let clashes = |id: usize, round: i64| {
            let all: Vec<_> = rules.iter().flat_map(|rule| names(rule, round).0).collect();
            names(&rules[id], round)
                .0
                .iter()
                .any(|name| all.iter().filter(|other| *other == name).count() > 1)
        };
        let wrong = (0..rules.len()).any(|id| names(&rules[id], 0).1 || clashes(id, 0));
        let compiled = Terminal::default().compile(&program);
        assert_eq!(compiled.is_err(), wrong, "seed {seed}:\n{program}{:?}", compiled.err());
        let Ok(compiled) = compiled else {
            refused += 1;
            continue;
        };
        for (id, rule) in compiled.plan.rules[2..][..rules.len()].iter().enumerate() {
            if rule.claim == Claim::Pattern {
                assert!((1..8).all(|round| !clashes(id, round)), "seed {seed}, rule {id}:\n{program}");
                proved += 1;
            } else {
                left += 1;
            }
        }
    }
    assert!(refused > 100 && proved > 100 && left > 100, "{refused} refused, {proved} proved, {left} left");
}
