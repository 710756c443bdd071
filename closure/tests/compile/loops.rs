//! `while`.

use expect_test::expect;
use ride_closure::Claim;

use crate::outline::outline;
use crate::{Terminal, plan, warnings};

/// A program with `X` and `U.0` to `U.3` above a loop that has this body.
fn around(body: &str) -> String {
    format!("X : 'x'; U.i : 'x' for i in 0..4; while (Go = X : 'x') (\n{body}\n)")
}

#[test]
fn a_loop_lies_flat_with_feeders_and_strata_for_each_level() {
    let plan = plan(
        "U.i : 'x' for i in 0..4;
         First = U.0 : 'x';
         while (Go = U.3 : 'x') (
           New.i = U.(i-1) U.i Step Go : 'x' a b s g for i in 1..4;
           U.i = New.i : system.link for i in 1..4;
           Step = Rate : 'x';
         )
         Rate : 'x';
         Last = U.* : 'x';
         New.0 Step = Last : 'x'",
    );
    expect![[r#"
        0  U.i @0
        1  First = U.0 <- [0] @1
        2  while ..7 <- [0, 7] @3
        3    Go = U.3 <- [] @0
        4    New.i = U.(…) U.i Step Go <- [][][6][3] @2
        5    U.i = New.i <- [4] @3
        6    Step = Rate <- [] @1
        7  Rate @2
        8  Last = U.* <- [0, 2] @4
        9  New.0 Step = Last <- [8] @5
    "#]]
    .assert_eq(&outline(&plan));
    assert_eq!(plan.rules[2].title, "while");
    assert_eq!(plan.rules[4].variables, ["round", "i"]);
}

#[test]
fn an_inner_loop_feeds_what_is_below_it_and_takes_its_first_value_from_above() {
    let plan = plan(
        "I T : 'x';
         while (More = I : 'x') (
           Before = T : 'x';
           T = T : t = 'x';
           Between = T : 'x';
           J : 'x';
           while (Inner = I J : 'x') ( J = J : j = 'x'; T = T : t = 'x'; )
           After = T J : 'x';
           I = I : i = 'x';
         )
         while (Again : 'x') ( T = Before : 'x'; Before : 'x' );
         () = T I : 'x'",
    );
    expect![[r#"
        0  I T @0
        1  while ..13 <- [0] @1
        2    More = I <- [] @0
        3    Before = T <- [] @1
        4    T = T <- [] @2
        5    Between = T <- [4] @3
        6    J @4
        7    while ..11 <- [4, 6] @5
        8      Inner = I J <- [][] @0
        9      J = J <- [] @1
        10     T = T <- [] @2
        11   After = T J <- [4, 7][6, 7] @6
        12   I = I <- [] @7
        13 while ..17 <- [0, 1] @2
        14   Again @0
        15   T = Before <- [16] @2
        16   Before @1
        17 () = T I <- [0, 1, 13][0, 1] @3
    "#]]
    .assert_eq(&outline(&plan));
}

#[test]
fn statements_that_are_no_closures_count_for_the_whole_program() {
    let plan = Terminal::with_files(&["tool"])
        .set("L", "a,b")
        .plan(&(around("param L = 'a'; use 'tool'; open F; Y.s = F : tool for s in L") + "Z : '$L'"));
    assert_eq!(plan.rules[5].params, [("L".to_owned(), "a,b".to_owned())]);
}

#[test]
fn what_a_loop_cannot_have_is_refused() {
    let bodies = [
        "Y.i = U.i : 'x'",
        "Y.f : home.'load $f'",
        "Y = U.* : 'x'",
        "Y.* : 'x'",
        "Y = find.'hot' : 'x'",
        "Y.round : 'x' for round in 0..2",
        "Y.j : 'x' for j in (round, 1 / round)",
        "U.(round+4) = X : 'x'",
        "Y = U.(round % 4) : 'x'; U.0 = Y : 'x'",
        "Y = Y : y = 'x'",
        "Y : 'x'; Y : 'x'",
        "Go : 'x'",
        "Y.round : 'x'; Y.0 : 'x'",
        "Y = U.(round-1) : 'x'",
        "Y.i = U.i : 'x' for i in 0..10000001",
    ];
    let programs = bodies.map(around);
    let shown = programs.iter().zip(bodies).map(|(program, body)| {
        format!("{body}\n{}", crate::brief(&Terminal::default().compile(program).expect_err(body)))
    });
    expect![[r#"
        Y.i = U.i : 'x'
        2:9 nothing binds the variable `i`
          in a loop every variable but `round` needs a `for`, as in `for i in 0..N`
        Y.f : home.'load $f'
        2:3 nothing binds the variable `f`
          in a loop every variable but `round` needs a `for`, as in `for f in 0..N`
        Y = U.* : 'x'
        2:5 `*` is not allowed inside a loop
          gather a range, as in `Part.(0..N)`, or gather above the loop
        Y.* : 'x'
        2:1 a scatter is not allowed inside a loop
          make each name with a `for`, or one block that is a folder
        Y = find.'hot' : 'x'
        2:5 `find` is not allowed inside a loop
          search above or below the loop
        Y.round : 'x' for round in 0..2
        2:19 the variable `round` is bound twice
          inside a loop it counts the rounds; choose another name
        Y.j : 'x' for j in (round, 1 / round)
        2:15 division by zero, with round = 0
          keep the divisor from being 0, with other bounds or a `where`
        U.(round+4) = X : 'x'
        2:1 `round` cannot stand in a carried name
          a carried name gets a new value in each round, so leave `round` out; or use another family
        Y = U.(round % 4) : 'x'; U.0 = Y : 'x'
        2:5 `round` cannot stand in a carried name
          a carried name gets a new value in each round, so leave `round` out; or use another family
        Y = Y : y = 'x'
        2:5 `Y` has no value at the start of the first round
          make it above the loop too, so that it is carried
        Y : 'x'; Y : 'x'
        2:10 two closures make `Y`: main.ride:2 with round = 0, and main.ride:2 with round = 0
          a name has one maker: rename one, or keep their ranges apart
        Go : 'x'
        2:1 two closures make `Go`: main.ride:1 with round = 0, and main.ride:2 with round = 0
          a name has one maker: rename one, or keep their ranges apart
        Y.round : 'x'; Y.0 : 'x'
        2:16 two closures make `Y.0`: main.ride:2 with round = 0, and main.ride:2 with round = 0
          a name has one maker: rename one, or keep their ranges apart
        Y = U.(round-1) : 'x'
        2:5 `U` gets the negative index -1, with round = 0
          indices start at 0; change the bounds, or drop the binding with `where`
        Y.i = U.i : 'x' for i in 0..10000001
        2:21 the `for` variables in these inputs have over 10000000 bindings
          one site matches a rule of a loop, a publication or an open job; use fewer and larger blocks
    "#]]
    .assert_eq(&shown.collect::<String>());
}

#[test]
fn a_condition_is_one_closure_that_can_run_first() {
    Terminal::default().refuses_each(
        &[
            "while () ( A : 'x' )",
            "while (A : 'x'; B : 'x') ( C = A B : 'x' )",
            "while (() : 'x') ()",
            "while (A B : 'x') ()",
            "while (A.i : 'x' for i in 0..2) ()",
            "while (A : 'x' where round < 3) ()",
            "while (Go = Y : 'x') ( Y : 'x' )",
            "open Y; while (Go = Y : 'x') ( Y : 'x' )",
            "while (Go = Y : 'x') ( Y : 'x' ) Y : 'x'",
            "while (Go = : 'x') ( Y = Go : 'x' )",
        ],
        expect![[r#"
            while () ( A : 'x' )
              1:7 a loop's condition is one closure
                write it like `while (Go = X : system.'calc X < 9') ( … )`
            while (A : 'x'; B : 'x') ( C = A B : 'x' )
              1:7 a loop's condition is one closure
                write it like `while (Go = X : system.'calc X < 9') ( … )`
            while (() : 'x') ()
              1:8 a loop's condition makes one result, but this has 0
                the loop ends when that block reads `0` or `false`, as in `Go = X : system.'calc X < 9'`
            while (A B : 'x') ()
              1:8 a loop's condition makes one result, but this has 2
                the loop ends when that block reads `0` or `false`, as in `Go = X : system.'calc X < 9'`
            while (A.i : 'x' for i in 0..2) ()
              1:22 a loop's condition is one closure, so it has no `for`
                let it gather a range, as in `Part.(0..N)`
            while (A : 'x' where round < 3) ()
              1:22 a loop's condition runs in every round, so it has no `where`
                let its code decide, as in `Go : system.'calc round < 10'`
            while (Go = Y : 'x') ( Y : 'x' )
              1:13 `Y` has no value at the start of the first round
                make it above the loop too, so that it is carried
            open Y; while (Go = Y : 'x') ( Y : 'x' )
              1:21 `Y` has no value at the start of the first round
                make it above the loop too, so that it is carried
            while (Go = Y : 'x') ( Y : 'x' ) Y : 'x'
              1:13 `Y` has no value at the start of the first round
                make it above the loop too, so that it is carried
            while (Go = : 'x') ( Y = Go : 'x' )
              1:13 expected an input, found `:`
                a closure without inputs is written `Name : code`
        "#]],
    );
}

#[test]
fn a_name_that_lasts_one_round_cannot_be_read_outside() {
    Terminal::default().refuses(
        "while (Go : 'x') (\n  Y : 'x';\n)\nZ = Y : 'x';",
        expect![[r#"
        error: `Y` lasts one round of its loop, so it cannot be read here
         --> main.ride:4:5
          |
        2 |   Y : 'x';
          |   - made only inside the loop
        3 | )
        4 | Z = Y : 'x';
          |     ^
          |
          = help: give it a first value above the loop; it is then carried, and has its last value below
    "#]],
    );
    Terminal::default().refuses_each(
        &[
            "while (Go : 'x') (); Z = Go : 'x'",
            "while (Go : 'x') ( J : 'x'; while (In : 'x') ( J : 'x'; K : 'x' ) L = K : 'x' ) Z = J : 'x'",
            "Z.round : 'x'",
        ],
        expect![[r#"
            while (Go : 'x') (); Z = Go : 'x'
              1:26 `Go` lasts one round of its loop, so it cannot be read here
                give it a first value above the loop; it is then carried, and has its last value below
            while (Go : 'x') ( J : 'x'; while (In : 'x') ( J : 'x'; K : 'x' ) L = K : 'x' ) Z = J : 'x'
              1:71 `K` lasts one round of its loop, so it cannot be read here
                give it a first value above the loop; it is then carried, and has its last value below
              1:85 `J` lasts one round of its loop, so it cannot be read here
                give it a first value above the loop; it is then carried, and has its last value below
            Z.round : 'x'
              1:3 nothing binds the variable `round`
                `round` counts the rounds only inside a `while`
        "#]],
    );
}

#[test]
fn names_clash_only_within_one_level_and_one_round() {
    let claims = |body: &str| -> String {
        let plan = plan(&around(body));
        plan.rules[4..].iter().map(|rule| if rule.claim == Claim::Pattern { 'P' } else { 'N' }).collect()
    };
    for (body, expected) in [
        ("X : 'x'; U.i : 'x' for i in 0..4; while (Go : 'x') ( X : 'x' )", "PPPPP"),
        ("Y.round.i : 'x' for i in 0..round", "P"),
        ("Y.(round*4+i) : 'x' for i in 0..4", "P"),
        ("Y.(i*i) : 'x' for i in 0..4", "P"),
        ("Y.(i*i) : 'x' for i in 0..round", "N"),
        ("Y.round : 'x'; Y.3 : 'x'", "NN"),
        ("X : 'x' where round % 2; X : 'x' where round % 2 == 0", "NN"),
        ("Y = U.(round-1) : 'x' where round > 0", "P"),
        ("Y = U.(3-round) : 'x'", "P"),
        ("open F; F : 'x'", "P"),
    ] {
        assert_eq!(claims(body), expected, "{body}");
    }
}

#[test]
fn reading_a_carried_name_below_its_maker_gets_a_warning() {
    let compiled = Terminal::default().compile(&around("X = X : y = 'x';\nY = X : 'x';")).unwrap();
    expect![[r#"
        warning: `X` is carried, so this reads its old value, from the start of the round
         --> main.ride:3:5
          |
        2 | X = X : y = 'x';
          | - this sets it for the next round
        3 | Y = X : 'x';
          |     ^
          |
          = help: for the new value, make it under another name and link it to this one; for the old, read it above that line
    "#]].assert_eq(&compiled.warnings.render(false));
    for (body, count) in [
        ("Y = X : 'x'; X = X Y : y = 'x'", 0),
        ("Y : 'x'; Z = Y Go : 'x'", 0),
        ("U.i : 'x' for i in 1..4; Y = U.0 : 'x'", 0),
        ("U.i : 'x' for i in 1..9; Y = U.8 : 'x'", 0),
        ("U.i : 'x' for i in 1..4; Y = U.(0..2) : 'x'", 1),
        ("X : 'x'; while (In = X : 'x') ( Y : 'x' )", 1),
        ("X : 'x'; Y = X : 'x'; while (In = X : 'x') ( X = X : y = 'x' ) Z = X : 'x'", 0),
        ("while (In : 'x') ( X : 'x' ) Y = X : 'x'", 0),
        ("while (In : 'x') ( X : 'x' ) X : 'x'; Y = X : 'x'", 1),
        ("while (In : 'x') ( X : 'x'; Y = X : 'x' )", 1),
    ] {
        assert_eq!(warnings(&around(body)).matches("reads its old value").count(), count, "{body}");
    }
}

#[test]
fn a_save_that_every_round_would_repeat_gets_a_warning() {
    let bodies = [
        "() = X : home.'save x'",
        "while (In : 'x') ( () = X : home.'save x$round' )",
        "() = X : home.'save x$round'",
        "() = X : home.'save x' where round == 3",
    ];
    expect![[r#"
        2:10 this path is the same in every round, so two saves would clash
          put `${round}` in it, or save the last value below the loop
        2:29 this path is the same in every round of the outer loop, so two saves would clash
          `round` is that of the innermost loop; save below this one
    "#]]
    .assert_eq(&bodies.map(|body| warnings(&around(body))).concat());
}

#[test]
fn only_loads_that_are_the_same_in_every_round_are_made_at_submission() {
    let body = "A : home.'load a' where round > 0;
                B.i : home.'load b$i' for i in 0..3 where i < 2;
                C : home.'load c$round';
                D.i : home.'load d$i' for i in 0..round;
                E.i : home.'load e' for i in 0..round";
    let mut terminal = Terminal::with_files(&["a", "b0", "b1", "e"]);
    assert_eq!(terminal.compile(&around(body)).unwrap().loads, ["a", "b0", "b1", "e"]);
    assert!(terminal.compile(&around("A : home.'load missing'")).is_err());
}
