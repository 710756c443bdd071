//! The oracle against results that follow from the language's contract.

use ride_closure::MemoryHost;
use ride_site::JobState::{self, Done, Failed, Stuck};

use super::*;
use crate::Program;

fn plan(text: &str) -> Plan {
    let program = Program::in_memory(text, MemoryHost::default()).unwrap_or_else(|error| panic!("{error}"));
    (*program.plan).clone()
}

/// Checks the job's state, and the words of `Out`, if it is made.
#[track_caller]
fn gives(text: &str, state: JobState, out: Option<&str>) {
    let plan = plan(text);
    let evaluation = evaluate(&plan, None, 10_000).unwrap();
    let found =
        evaluation.blocks.iter().find(|(name, _)| plan.show(name) == "Out").map(
            |(_, content)| match content {
                Content::Small(bytes) => {
                    String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>().join(" ")
                }
                Content::Large { .. } => content.to_string(),
            },
        );
    assert_eq!((&evaluation.states[..], found.as_deref()), (&[state][..], out));
}

#[test]
fn a_join_and_a_recurrence_multiply_matrices() {
    let text = "
        A.i.k : system.'calc i * 3 + k + 1' for i in 0..2, k in 0..3;
        B.k.j : system.'calc k * 2 + j + 1' for k in 0..3, j in 0..2;
        P.i.j.k = A.i.k B.k.j : system.'calc A * B';
        S.i.j.0 = P.i.j.0 : system.link;
        S.i.j.(k+1) = S.i.j.k P.i.j.(k+1) : system.sum;
        Out = S.(0..2).(0..2).2 : system.cat;";
    gives(text, Done, Some("22 28 49 64"));
}

#[test]
fn a_stencil_gives_the_trinomial_triangle() {
    let text = "
        U.0.i : system.'calc i == 4' for i in 0..9;
        U.t.0 : system.'calc 0' for t in 1..4;
        U.t.8 : system.'calc 0' for t in 1..4;
        U.(t+1).i = U.t.(i-1) U.t.i U.t.(i+1) : system.sum for t in 0..3, i in 1..8;
        Out = U.3.* : system.cat;";
    gives(text, Done, Some("0 1 3 6 7 6 3 1 0"));
}

#[test]
fn a_block_without_its_mate_is_stuck_and_holds_back_a_star() {
    let text = |clause| {
        format!(
            "L.s : system.'calc s' for s in 0..3; R.s : system.'calc 10' for s in 0..2;
             P.s = L.s R.s : system.sum {clause}; Out = P.* : system.cat;"
        )
    };
    gives(&text(""), Stuck, None);
    gives(&text("with partial"), Done, Some("10 11"));
    gives(&text("where s < 2"), Done, Some("10 11"));
}

#[test]
fn a_block_needs_a_binding_for_each_value_that_its_input_leaves_out() {
    let text =
        |end| format!("A.0 : 'a'; B.0.k : 'b' for k in 0..2; R.s.k = A.s B.s.k : 'r' for k in 0..{end};");
    gives(&text(2), Done, None);
    gives(&text(3), Stuck, None);
}

#[test]
fn a_block_may_belong_to_a_binding_through_any_input() {
    let text = "X.i : system.'calc i * i' for i in 0..4;
        D.i = X.i X.(i-1) : system.'calc a - b' a b; Out = D.* : system.cat;";
    gives(text, Done, Some("1 3 5"));
}

#[test]
fn a_failure_holds_back_a_star_through_a_standing_query() {
    let text = "P.i : system.'calc 6 / (2 - i)' for i in 0..4; N.i = P.i : system.link;";
    gives(&format!("{text} Out = N.* : system.cat;"), Failed, None);
    gives(&format!("{text} Out = N.(0..2) : system.cat;"), Failed, Some("3 6"));
}

#[test]
fn a_star_leaves_skipped_blocks_out_and_a_range_is_skipped_with_them() {
    let text = "G.k? : 'sim until=2' for k in 0..4; N.k = G.k : system.'calc k';";
    gives(&format!("{text} Out = N.* : system.cat;"), Done, Some("0 1"));
    gives(&format!("{text} Out = N.(0..4) : system.cat;"), Done, None);
    gives(
        &format!(
            "{text} M.k : system.'calc 9' for k in 2..4; E.k = (N.k) (M.k) : system.link; Out = E.* : system.cat;"
        ),
        Done,
        Some("0 1 9 9"),
    );
}

#[test]
fn only_a_skip_excuses_what_waits_beyond_the_end_of_a_recurrence() {
    let text = |step| format!("X.0 : 'x'; {step}; Y.k = X.k : system.'calc k'; Out = Y.9 : system.link;");
    gives(&text("X.(k+1)? = X.k : r = 'sim until=3' a"), Done, None);
    gives(&text("X.(k+1) = X.k : r = 'x' a where k < 3"), Stuck, None);
    gives(&text("X.(k+1) = X.k : r = 'x' a where k < 9"), Done, Some("9"));
}

#[test]
fn a_star_over_nothing_fires_unless_it_binds_a_variable() {
    gives("I.i : 'x' for i in 0..0; Out = I.* : system.sum;", Done, Some("0"));
    gives(
        "I.s.i : 'x' for s in 0..2, i in 0..s; G.s = I.s.* : system.sum; N.s = G.s : system.'calc s'; Out = N.* : system.cat;",
        Done,
        Some("1"),
    );
}

#[test]
fn two_closures_with_one_name_fail_the_job() {
    gives("A.i : 'a' for i in 0..2; B.(i / 2) = A.i : 'b';", Failed, None);
}

#[test]
fn a_ready_closure_that_a_run_never_started_needs_an_excuse() {
    let plan = plan("A : system.'calc 1'; B : system.'calc 2';");
    let starts = Starts::from([((0, Binding::new()), Vec::new())]);
    let witness = Witness { starts, ..Witness::default() };
    assert_eq!(evaluate(&plan, Some(&witness), 10).unwrap().unexcused, [(1, Binding::new())]);
}

#[test]
fn a_recurrence_without_an_end_is_too_large() {
    let text = "X.0 : system.'calc 1'; X.(k+1) = X.k : system.link;";
    let compiled = ride_closure::compile("main.ride", text, &[], &mut MemoryHost::default()).unwrap();
    assert!(evaluate(&compiled.plan, None, 100).is_err());
}
