//! Large programs are accepted, and those past a limit are refused by name.

use ride_closure::{Claim, SOURCE_BYTES_MAX};

use crate::{Terminal, plan};

fn repeat(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

#[test]
fn ranges_of_any_size_are_not_expanded() {
    let plan = plan(
        "param N = 1000000000000;
         X.i : system.'calc i' for i in 0..N;
         Y.(t * N + i) = X.(i - 1) : '$i.out' = 'x' '$i.in' for t in 0..1000, i in 0..N where i > 0;
         S = Y.* : system.sum",
    );
    assert!(plan.rules.iter().all(|rule| rule.claim == Claim::Pattern));
}

#[test]
fn a_long_chain_of_statements_needs_no_deep_stack() {
    let plan = plan(&(repeat(20_000, |n| format!("X.{n} = X.{} : system.link;", n + 1)) + "X.20000 : 'x'"));
    assert_eq!(plan.rules[0].stratum, 20_000);
}

#[test]
fn a_closure_may_have_thousands_of_inputs() {
    let (inputs, locals) = (repeat(5000, |n| format!("X.{n} ")), repeat(5000, |n| format!("in{n} ")));
    assert_eq!(plan(&format!("X.* : 'x'; Y = {inputs} : 'x' {locals}")).rules[1].input_locals.len(), 5000);
}

#[test]
fn each_limit_is_named() {
    for (program, message) in [
        (" ".repeat(SOURCE_BYTES_MAX + 1), "main.ride is larger than 64 MiB"),
        (format!("A.{} : 'x'", "(".repeat(9999)), "this expression is nested more than 64 deep"),
        (format!("A.({}1) : 'x'", "!-".repeat(9999)), "this expression is nested more than 64 deep"),
        (format!("A.({}1) : 'x'", "1+".repeat(9999)), "this expression has more than 10000 terms"),
        ("while (".repeat(9999), "loops are nested more than 64 deep"),
        (format!("A{} : 'x'", ".0".repeat(33)), "this name has more than 32 segments"),
        (
            format!("A = {} : 'x'", "B ".repeat(100_001)),
            "this closure has more than 100000 inputs or results",
        ),
        (
            format!("() : 'x' {}", repeat(70, |n| format!("for v{n} in 0..1 "))),
            "this rule has more than 64 variables",
        ),
    ] {
        let diagnostics = Terminal::default().compile(&program).unwrap_err();
        assert_eq!(
            diagnostics.list().iter().map(|diagnostic| &diagnostic.message).collect::<Vec<_>>(),
            [message]
        );
    }
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let diagnostics = Terminal::default().compile(&"A;\n".repeat(150)).unwrap_err();
    assert_eq!(diagnostics.list().len(), 101);
    assert_eq!(diagnostics.list()[100].message, "and 50 more errors");
}

#[test]
fn a_time_whose_parts_overflow_is_an_error() {
    assert!(ride_closure::parse_duration("18446744073709551615s 1000ms").is_err());
    assert_eq!(ride_closure::parse_duration("90000000000ns").unwrap().as_secs(), 90);
}
