//! `unlink`, and the statements that follow it.

use std::collections::BTreeMap;

use expect_test::expect;
use fastrand::Rng;
use ride_closure::{Binding, Code, Compiled, Cursor, Expr, Name, Rule, Segment, Value};

use crate::outline::outline;
use crate::{Terminal, closures, pick, plan};

#[test]
fn statements_wait_for_the_gate_and_make_new_names() {
    let plan = plan(
        "S.i : 'x' for i in 0..3;
         () = S.0 S.1 S.2 : system.'''unlink S.0 S.1;
           S.0 S.1 = S.2 : a b = 'x';
           Out = (S.0 S.2) (S.1 S.2) : system.'calc a + b' a b;
           Note : 'x' ''';
         Old = S.0 Out : 'x'",
    );
    expect![[r#"
        0  S.i @0
        1  ~gate = S.0 S.1 S.2 <- [0][0][0] @1 unlink[0, 1]
        2  S'.0 S'.1 = S.2 ~gate <- [0][1] @2
        3  Out = S'.0 S.2 ~gate S'.1 S.2 ~gate <- [2][0][1][2][0][1] @3
        4  Note = ~gate <- [1] @4
        5  Old = S.0 Out <- [0][3] @5
    "#]]
    .assert_eq(&outline(&plan));
    assert_eq!(plan.rules.iter().map(|rule| rule.line).collect::<Vec<_>>(), [1, 2, 3, 4, 5, 6]);
    assert_eq!(
        (plan.rules[1].title.as_str(), plan.show_results(1, &[]).as_str()),
        ("unlink S.0 S.1", "unlink S.0 S.1")
    );
}

#[test]
fn inputs_are_listed_as_written_or_by_local_name() {
    for (listed, expected) in [
        ("A.i", &[0][..]),
        ("B.( i + 1 )  A.\"x\"", &[1, 2]),
        ("C.* last", &[3, 4]),
        ("\"in 1\" a a", &[0, 1]),
    ] {
        let plan = plan(&format!(
            "A.* B.* C.* D : 'x'; () = A.i A.'x' B.(i+1) C.* D : system.'unlink {listed}' a 'in 1' b c last"
        ));
        assert_eq!(plan.rules[1].code, Code::Unlink(expected.to_vec()), "{listed}");
        assert!(plan.rules[1].results.is_empty());
    }
}

#[test]
fn statements_run_over_the_variables_of_their_unlink() {
    let plan = plan(
        "T.i : 'x' for i in 0..9; In.* : 'x';
         () = T.(i+1) : system.'''unlink T; T.(i+1) : 'x'; U.(i+1).j = T.(i+2) : 'x' for j in 0..2 '''
           for i in -1..2 where i != 0;
         () = In.s : system.'''unlink In.s; In.s : 'x'; V.s.t = In.s T.t : 'x' '''",
    );
    expect![[r#"
        0  T.i @0
        1  In.* @1
        2  ~gate.(…) = T.(…) <- [0] @2 unlink[0]
        3  T'.(…) = ~gate.(…) <- [2] @3
        4  U.(…).j = T.(…) ~gate.(…) <- [0][2] @4
        5  ~gate.s = In.s <- [1] @5 unlink[0] standing
        6  In'.s = ~gate.s <- [5] @6 standing
        7  V.s.t = In'.s T.t ~gate.s <- [6][0][5] @7 standing
    "#]]
    .assert_eq(&outline(&plan));
    assert_eq!(closures(&plan, 4), ["U.0.0", "U.0.1", "U.2.0", "U.2.1"]);
    assert_eq!(plan.rules[7].variables, ["s", "t"]);
}

#[test]
fn a_name_that_is_only_in_part_unlinked_is_relayed() {
    let plan = plan(
        "S.i : 'x' for i in 0..3;
         () = S.0 S.1 : system.'''unlink S;
           S.j : 'x' for j in (0, 1, 3) with keep;
           Range = S.(0..4) : 'x';
           New = S.(0..2) : 'x';
           Star = S.* : 'x' '''",
    );
    expect![[r#"
        0  S.i @0
        1  ~gate = S.0 S.1 <- [0, 4][0, 4] @1 unlink[0, 1] recursive
        2  ~S.j = ~gate <- [1] @1 recursive
        3  S'.j = ~S.j <- [2] @2 hidden
        4  S.j = ~S.j <- [2] @1 recursive hidden
        5  ~S.segment1 = S'.segment1 ~gate <- [3][1] @3 hidden
        6  ~S.segment1 = S.segment1 ~gate <- [0, 4][1] @4 hidden
        7  Range = ~S.(0..4) ~gate <- [5, 6][1] @5
        8  New = S'.(0..2) ~gate <- [3][1] @6
        9  ~S.segment1 = S'.segment1 ~gate <- [3][1] @7 standing hidden
        10 ~S.segment1 = S.segment1 ~gate <- [0, 4][1] @8 standing hidden
        11 Star = ~S.* ~gate <- [9, 10][1] @9
    "#]]
    .assert_eq(&outline(&plan));
    let made = [3, 4, 5, 6].map(|id| closures(&plan, id).join(" "));
    assert_eq!(made, ["S.0 S.1", "S.3", "S.0 S.1", "S.2 S.3"]);
    assert!(plan.rules[3].options.keep && plan.rules[4].options.keep);
}

#[test]
fn unlinks_nest_and_may_hold_or_stand_in_a_loop() {
    let plan = plan(
        r#"A B : 'x';
           () = A : system.'''unlink A; A : 'x';
             () = A B : system."unlink A B; A B : 'x'; C = A B : 'x'";
             while (Go = A : 'x') ( A = A B : a = 'x'; T : 'x'; () = T : system."unlink T; T : 'x'; U = T A : 'x'" )
             D = A : 'x' '''"#,
    );
    expect![[r#"
        0  A B @0
        1  ~gate = A <- [0] @1 unlink[0]
        2  A' = ~gate <- [1] @2
        3  ~gate = A' B ~gate <- [2][0][1] @3 unlink[0, 1]
        4  A'' B' = ~gate <- [3] @4
        5  C = A'' B' ~gate <- [4][4][3] @5
        6  while ..13 <- [0, 1, 2] @6
        7    Go = A' ~gate <- [][] @0
        8    A' = A' B <- [][] @1
        9    T @2
        10   ~gate = T <- [9] @3 unlink[0]
        11   T' = ~gate <- [10] @4
        12   U = T' A' ~gate <- [11][][10] @5
        13 D = A' ~gate <- [2, 6][1] @7
    "#]]
    .assert_eq(&outline(&plan));
}

#[test]
fn an_error_among_the_statements_is_shown_where_it_stands() {
    Terminal::default().refuses(
        "A : 'x';\n() = A : system.'''unlink A;\n  B = A : 'x' ''';",
        expect![[r#"
        error: `A` is unlinked, and these statements do not make it again
         --> main.ride:3:7
          |
        2 | () = A : system.'''unlink A;
          |                    ------ among its statements the name is new
        3 |   B = A : 'x' ''';
          |       ^
          |
          = help: to read the old block, link it to another name outside the string, or do not unlink it
    "#]],
    );
}

#[test]
fn what_an_unlink_cannot_do_is_refused() {
    let above = "A B S.0 S.1 : a b c d = 'x';";
    let programs = [
        "() = A : system.unlink",
        "() = A : system.'unlink B'",
        "() = A B : system.'unlink A, B'",
        "C = A : system.'unlink A'",
        "() = A : (system.'unlink A' 'x')",
        "() = find.'x' : system.'unlink find'",
        "() = (A) (B) : system.'unlink A; C : x'",
        "() = A : system.'unlink A; C = ; D = C : x'",
        "() = A : system.'unlink A; B : x'",
        "() = A : system.'unlink A; A : x; A : x'",
        "() = S.0 : system.'unlink S; S.* : x'",
        "() = S.i : system.'unlink S; C.i : x for i in 0..2'",
        "() = S.i : system.'unlink S; while (Go : x) ()'",
        "() = S.(i-1) : system.'unlink S; C.(i-1) : x' for i in 0..2",
        "() = A : system.'unlink A'; () = A B : system.'unlink A'",
        "() = A S.i : system.'unlink A S' for i in 0..2",
        "() = S.(0..2) : system.'unlink S'; () = S.1 : system.'unlink S'",
        "() = S.* : system.'unlink S'; () = S.1 : system.'unlink S'",
    ];
    let shown = programs.map(|program| {
        let refusal = Terminal::default().compile(&format!("{above}\n{program}")).expect_err(program);
        format!("{program}\n{}", crate::brief(&refusal))
    });
    expect![[r#"
        () = A : system.unlink
        2:17 `unlink` lists no input
          name those to free, as in `() = A B Done : system.'unlink A B'`
        () = A : system.'unlink B'
        2:25 `B` is no input of this `unlink`
          it frees only its own inputs, which are `A`
        () = A B : system.'unlink A, B'
        2:27 `A,` is no input of this `unlink`
          only spaces stand between names
        C = A : system.'unlink A'
        2:1 `unlink` makes no result
          write `()` for its results; the statements after its `;` can make blocks
        () = A : (system.'unlink A' 'x')
        2:11 no other code is equivalent to `unlink`
        () = find.'x' : system.'unlink find'
        2:6 a `find` input cannot be unlinked
          its blocks are freed by themselves, once it has been read
        () = (A) (B) : system.'unlink A; C : x'
        2:11 an input that is unlinked before statements must be the same in every alternative
          the statements must know which names are new; write one `unlink` for each
        () = A : system.'unlink A; C = ; D = C : x'
        2:31 expected an input, found the end of the statement
        () = A : system.'unlink A; B : x'
        2:28 two closures make `B`: main.ride:1, and main.ride:2
          a name has one maker: rename one, or keep their ranges apart
        () = A : system.'unlink A; A : x; A : x'
        2:35 two closures make `A`: main.ride:2, and main.ride:2
          a name has one maker: rename one, or keep their ranges apart
        () = S.0 : system.'unlink S; S.* : x'
        2:30 this scatter covers names that are unlinked, and others that may not be
          unlink all that its `*` covers, or scatter into another family
        () = S.i : system.'unlink S; C.i : x for i in 0..2'
        2:42 the variable `i` is bound twice
          the statements of an `unlink` have its variables; choose another name
        () = S.i : system.'unlink S; while (Go : x) ()'
        2:30 this version does not support a loop after an `unlink` that has variables
          move the loop out of the string
        () = S.(i-1) : system.'unlink S; C.(i-1) : x' for i in 0..2
        2:6 `S` gets the negative index -1, with i = 0
          indices start at 0; change the bounds, or drop the binding with `where`
        () = A : system.'unlink A'; () = A B : system.'unlink A'
        2:34 two closures unlink `A`: main.ride:2, and main.ride:2
          a name is unlinked once, and that waits for all its readers
        () = A S.i : system.'unlink A S' for i in 0..2
        2:6 two closures unlink `A`: main.ride:2 with i = 0, and main.ride:2 with i = 1
          a name is unlinked once, and that waits for all its readers
        () = S.(0..2) : system.'unlink S'; () = S.1 : system.'unlink S'
        2:41 two closures unlink `S.1`: main.ride:2, and main.ride:2
          a name is unlinked once, and that waits for all its readers
        () = S.* : system.'unlink S'; () = S.1 : system.'unlink S'
        2:36 two closures unlink `S.1`: main.ride:2, and main.ride:2
          a name is unlinked once, and that waits for all its readers
    "#]]
    .assert_eq(&shown.concat());
}

#[test]
fn unlinks_of_different_names_or_values_are_accepted() {
    plan(
        "S.i : 'x' for i in 0..9; () = S.(0..4) : system.'unlink S'; () = S.i : system.'unlink S' for i in 4..9",
    );
    plan("X : 'x'; () = X : system.'unlink X'; while (Go : 'x') ( X : 'x' ) () = X : system.'unlink X'");
}

/// The numbers of `S` that a segment stands for.
fn numbers(segment: &Segment, binding: &[Option<Value>]) -> Vec<i64> {
    let number = |expr: &Expr| expr.eval_int(binding).unwrap();
    match segment {
        Segment::One(expr) => vec![number(expr)],
        Segment::Range(start, end) => (number(start)..number(end)).collect(),
        Segment::Star => unreachable!("no program here has a `*`"),
    }
}

fn bindings(rule: &Rule) -> impl Iterator<Item = Binding> {
    Cursor::over(rule).walk(rule).map(Result::unwrap).filter(|binding| rule.keeps(binding).unwrap())
}

#[test]
fn a_statement_reads_the_new_name_exactly_where_its_own_closure_unlinked_it() {
    let (mut direct, mut relayed) = (0, 0);
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let listed = pick(
            random,
            &["S.i", "S.(i+1)", "S.(2*i) S.9", "S.(i..i+2)", "S.(0..3)", "S.1 S.(4..6)", "S.(4-i)"],
        );
        let read = pick(
            random,
            &["S.i", "S.(i+1)", "S.j", "S.(i+j)", "S.(j..4)", "S.(0..3)", "S.1", "S.(i..i+2)", "S.(2*j)"],
        );
        let ranges = ["0..1", "1..2", "0..3", "2..4", "(0, 4)"];
        let (outer, inner) = (pick(random, &ranges), pick(random, &ranges));
        let remade =
            listed.split(' ').map(|name| match name.strip_prefix("S.(").filter(|rest| rest.contains("..")) {
                Some(range) => format!("S.k : x for k in {};", range.trim_end_matches(')')),
                None => format!("{name} : x;"),
            });
        let remade: String = remade.collect();
        let text = format!(
            "S.n : x for n in 0..20;
             () = {listed} : system.'unlink {listed}; Out.i.j = {read} : x for j in {inner}; {remade}' for i in {outer}"
        );
        let Ok(Compiled { plan, .. }) = Terminal::default().compile(&text) else { continue };

        let (unlink, old) = (&plan.rules[1], plan.rules[0].results[0].template.family);
        let reader = plan.rules.iter().find(|rule| rule.title == "Out.i.j" && !rule.hidden).unwrap();
        let mut sources = BTreeMap::new();
        for relay in plan.rules.iter().filter(|rule| rule.hidden && rule.title == "Out.i.j") {
            for binding in bindings(relay) {
                let (from, to) = (&relay.alternatives[0][0], &relay.results[0].template);
                assert!(
                    sources.insert(to.name(&binding).unwrap(), from.name(&binding).unwrap()).is_none(),
                    "{text}"
                );
            }
        }
        *if sources.is_empty() { &mut direct } else { &mut relayed } += 1;
        let input = &reader.alternatives[0][0];
        for binding in bindings(reader) {
            let unlinked: Vec<_> =
                unlink.inputs().flat_map(|name| numbers(&name.segments[0], &binding)).collect();
            let (last, key) = input.segments.split_last().unwrap();
            for number in numbers(last, &binding) {
                let segments = key.iter().flat_map(|segment| numbers(segment, &binding)).chain([number]);
                let name = Name { family: input.family, segments: segments.map(Value::Int).collect() };
                let real = if sources.is_empty() { &name } else { &sources[&name] };
                assert_eq!(real.segments[..], [Value::Int(number)], "{text}");
                assert_eq!(real.family != old, unlinked.contains(&number), "S.{number} in {text}");
            }
        }
    }
    assert!(direct > 100 && relayed > 100, "{direct} direct, {relayed} relayed");
}
