//! Corners of the language's contract, each as the smallest program that shows it, on one node and on several.

use ride_sim::Scenario;
use ride_site::JobState::{self, Done, Failed, Stuck};

use crate::{program, run, status, with_job};

#[track_caller]
fn ends(state: JobState, text: &str) {
    for (nodes, clusters) in [(1, 1), (5, 2)] {
        let report = run(&with_job(Scenario::new(1, nodes, clusters, 1), program(text), 0));
        assert_eq!(status(&report, 0).state, state);
    }
}

#[test]
fn a_made_input_under_an_ended_recurrence_excuses_nothing() {
    ends(
        Stuck,
        "X.0 : 'sim';
         X.(k+1)? = X.k : r = 'sim until=2' a;
         T.i.j : 'sim' for i in 0..0, j in 0..1;
         J.i.j = X.i X.1 T.j.i : 'sim' a b c;",
    );
}

#[test]
fn a_star_waits_for_every_place_of_a_stuck_block_in_a_self_join() {
    ends(
        Stuck,
        "E.i.j : system.'calc 1' for i in 0..5, j in i + 1..5 where j % 3 != 0;
         T.i.j.m = E.i.j E.j.m E.i.m : system.sum;
         All.i = T.*.i.* : system.sum for i in 0..4;",
    );
}

#[test]
fn a_failure_in_a_standing_stencil_is_followed_in_few_steps() {
    ends(
        Failed,
        "C.0.i : 'sim' for i in 0..4;
         C.(k + 1).i = C.k.(i - 1) C.k.i C.k.(i + 1) : 'sim fail=100' a b c where k < 3;",
    );
}

#[test]
fn a_block_outside_a_range_does_not_belong_to_its_binding() {
    ends(
        Stuck,
        "X.i : 'sim' for i in 0..3 where i != 1;
         All.i = X.(0..i + 1) X.i : 'sim' a b;",
    );
}

#[test]
fn a_block_that_a_computed_index_never_reaches_is_stuck() {
    ends(
        Stuck,
        "P.i : 'sim' for i in 0..1;
         R.j.k : 'sim' for j in 0..2, k in 0..2;
         J.i.j = P.i R.j.1 R.(i / 2).* : 'sim' a b c;",
    );
}

#[test]
fn either_of_two_stars_may_bind_a_variable() {
    ends(
        Done,
        "A.s.i : 'sim' for s in 0..1, i in 0..2;
         B.s.t.i : 'sim' for s in 0..2, t in 0..1, i in 0..2;
         C.t.u : 'sim' for t in 0..1, u in 0..1;
         G.s.t.u = A.s.* B.s.t.* C.t.u : 'sim' with partial;",
    );
}

#[test]
fn a_star_that_alone_binds_a_variable_needs_a_match() {
    ends(
        Done,
        "A.n.i : 'sim' for n in 0..1, i in 0..1;
         B.n : 'sim' for n in 0..1;
         J.n = A.n.* B.(n - 1) : 'sim' with partial;",
    );
}

#[test]
fn an_input_without_variables_gives_a_block_no_binding() {
    ends(
        Stuck,
        "L.i : 'sim' for i in 0..2;
         R.i : 'sim' for i in 0..1;
         P.i = L.i R.i L.* : 'sim' a b c;",
    );
}

#[test]
fn a_skipped_input_without_variables_skips_closures_that_lack_another() {
    ends(
        Done,
        "Flag? : 'sim skip=100';
         A.i : 'sim' for i in 0..1;
         R.i = Flag A.i : 'sim' for i in 0..2;",
    );
}

#[test]
fn a_binding_with_a_negative_index_is_not_even_skipped() {
    ends(
        Done,
        "X.0? : 'sim skip=100';
         X.1 : 'sim';
         N.0 : 'sim';
         N.i = X.(i - 1) X.i : 'sim' a b;",
    );
}

#[test]
fn a_block_in_no_bindings_range_beside_a_star_is_stuck() {
    ends(
        Stuck,
        "J.n.m : 'sim' for n in 0..4, m in 0..2;
         G.i : 'sim' for i in 1..3;
         All.i = J.(0..i).* G.i : 'sim';",
    );
}

#[test]
fn a_star_whose_matches_all_lie_past_a_recurrences_end_is_skipped() {
    ends(
        Done,
        "X.0 : 'sim';
         X.(k+1)? = X.k : r = 'sim until=1' a;
         T.j.0 = X.5 : 'sim' for j in 0..2;
         F.i : 'sim' for i in 0..2;
         J.i.j = F.i T.j.* : 'sim';",
    );
}

#[test]
fn a_skipped_input_without_variables_may_skip_names_beyond_its_rules_range() {
    ends(
        Done,
        "X.0 : 'sim';
         X.(k+1)? = X.k : r = 'sim until=3' a;
         Last = X.6 : 'sim';
         R.i = Last Last : r = 'sim' a b for i in 0..2;
         Beyond.i = R.(i + 1) : system.link for i in 0..2;",
    );
}

#[test]
fn a_skip_keeps_the_value_that_took_the_place_of_a_lost_one() {
    ends(
        Failed,
        "X : 'sim fail=100';
         while (Go : system.'calc round < 3') (
           () = X : home.'save x$round';
           while (Once : system.'calc round < 1') ( X : 'sim'; )
           X? : 'sim skip=100';
         )",
    );
}

#[test]
fn a_skipped_carried_name_waits_for_its_first_value() {
    ends(
        Done,
        "X : 'sim ms=500';
         while (Go : system.'calc round < 2') (
           X? : 'sim ms=0 skip=100';
           while (Once : system.'calc round < 1') ( X = X : r = 'sim' x; )
         )
         () = X : home.'save x';",
    );
}

#[test]
fn a_loop_that_is_skipped_early_leaves_nothing_of_what_the_loop_above_keeps_later() {
    ends(
        Done,
        "Ask : '''sim publish '''; S = Ask : system.link;
         while (Go = S : 'sim rounds=2') (S : r0 = '''sim hands=1 publish @r0 : r0 = 'sim'; ''' with keep)
         while (Again? : 'sim skip=100') (S? : 'sim')",
    );
}
