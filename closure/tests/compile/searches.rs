//! Labels and `find` inputs.

use expect_test::expect;
use ride_closure::{Role, Value};

use crate::outline::outline;
use crate::{Terminal, plan};

#[test]
fn a_label_holds_variables_and_params() {
    for (label, expected) in
        [("'frame $t of $N'", "frame 3 of 9"), ("t", "3"), ("TAGS", "a b"), ("('hot', t, N + 1)", "hot 3 10")]
    {
        let plan = plan(&format!(
            "param N = 9; param TAGS = ('a', 'b'); F.t : 'x' for t in 0..N with label = {label}"
        ));
        assert_eq!(
            plan.rules[0].options.label.as_ref().unwrap().render(&[Some(Value::Int(3))]).unwrap(),
            expected
        );
    }
}

#[test]
fn a_search_waits_for_the_labelled_rules_that_do_not_wait_for_it() {
    let plan = plan(
        "A : 'x' with label = 'hot';
         Plain : 'x';
         while (Go : 'x') ( B : 'x' with label = 'hot' )
         Hot = find.'hot' : 'x' with label = 'summary';
         C = Hot : 'x' with label = 'hot';
         All = find.'hot' find.'summary' : 'x' a b with label = 'all'",
    );
    expect![[r#"
        0  A @0
        1  Plain @1
        2  while ..5 <- [] @2
        3    Go @0
        4    B @1
        5  Hot = find.'hot'.* <- [0, 2] @3
        6  C = Hot <- [5] @4
        7  All = find.'hot'.* find.'summary'.* <- [0, 2, 5, 6][0, 2, 5, 6] @5
    "#]]
    .assert_eq(&outline(&plan));
    assert_eq!(
        plan.roles.values().collect::<Vec<_>>(),
        [&Role::Find("hot".into()), &Role::Find("summary".into())]
    );
    assert_eq!(plan.rules[5].input_locals[0].render(&[]).unwrap(), "find");
}

#[test]
fn a_fault_in_a_query_is_pointed_at() {
    Terminal::default().refuses(
        "A = find.'hot AND (size:big' : 'x'",
        expect![[r#"
        error: in this query, `big` is not a size; write whole bytes, such as 1000, 5MB or 2GiB
         --> main.ride:1:25
          |
        1 | A = find.'hot AND (size:big' : 'x'
          |                         ^
    "#]],
    );
}

#[test]
fn other_forms_are_refused() {
    Terminal::default().refuses_each(
        &[
            "find.'a' : 'x'",
            "A = find.hot : 'x'",
            "A = find.'a'.1 : 'x'",
            "A = find.'a' : system.link",
            "A : 'x' with label",
            "A : 'x' with label = 'a $t'",
            "A.t : 'x' for t in 0..2 with label = t + 1",
        ],
        expect![[r#"
            find.'a' : 'x'
              1:1 `find` is an input, and cannot be a result
                give a result words to be found by, as in `with label = 'hot'`
            A = find.hot : 'x'
              1:5 `find` takes one query in quotes
                write it like `find.'frame AND hot'`
            A = find.'a'.1 : 'x'
              1:5 `find` takes one query in quotes
                write it like `find.'frame AND hot'`
            A = find.'a' : system.link
              1:5 `link` takes one block, not a gather
                a variable gives one closure for each block, and `system.cat` joins them
            A : 'x' with label
              1:14 `label` takes words in quotes
                write `with label = 'frame step $t'`
            A : 'x' with label = 'a $t'
              1:25 nothing binds the variable `t`
                bind it with `for t in …`, or bare in an input
            A.t : 'x' for t in 0..2 with label = t + 1
              1:38 `label` takes words in quotes
                write `with label = 'frame step $t'`
        "#]],
    );
}
