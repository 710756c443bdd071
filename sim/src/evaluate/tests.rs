//! The oracle against results that follow from the language's contract.

use ride_closure::MemoryHost;
use ride_site::JobState::{self, Done, Failed, Stuck};

use super::*;
use crate::Program;
use crate::identity::Statement;

fn plan(text: &str) -> Arc<Plan> {
    Program::in_memory(text, MemoryHost::default()).unwrap_or_else(|error| panic!("{error}")).plan
}

/// Checks the job's state, and the words of `Out`, if it is made. Gives how many closures succeeded.
#[track_caller]
fn gives(text: &str, state: JobState, out: Option<&str>) -> usize {
    let plan = plan(text);
    let evaluation = evaluate(&plan, &[], None, 10_000).unwrap();
    let words = |content: &Content| match content {
        Content::Small(bytes) => Vec::from_iter(String::from_utf8_lossy(bytes).split_whitespace()).join(" "),
        Content::Large { .. } => content.to_string(),
    };
    let found =
        evaluation.blocks.iter().find(|((name, _), _)| plan.show(name) == "Out").map(|(_, out)| words(out));
    assert_eq!((&evaluation.states[..], found.as_deref()), (&[state][..], out));
    evaluation.closures.iter().filter(|(_, fate)| fate.is_success()).count()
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
    let starts =
        [(Statement::new(&plan, 0).with(&Default::default(), 0), Start::default())].into_iter().collect();
    let witness = Witness { starts, ..Witness::default() };
    let passed_over = evaluate(&plan, &[], Some(&witness), 10).unwrap().passed_over;
    assert_eq!(
        Vec::from_iter(passed_over.iter().map(|passed| (passed.closure.statement.id, passed.excused))),
        [(1, false)]
    );
}

#[test]
fn a_program_without_an_end_is_too_large() {
    for text in [
        "X.0 : system.'calc 1'; X.(k+1) = X.k : system.link;",
        "while (Go : system.'calc 1') ()",
        "A : '''sim publish _a : $self'''",
    ] {
        let compiled = ride_closure::compile("main.ride", text, &[], &mut MemoryHost::default()).unwrap();
        assert!(evaluate(&compiled.plan.into(), &[], None, 100).is_err(), "{text}");
    }
}

#[test]
fn a_body_reads_the_values_of_the_start_of_its_round() {
    let text = "V.1 : system.'calc 1071'; V.2 : system.'calc 462'; First = V.1 : system.link;
        while (B = V.2 : system.'calc V != 0') (
          V.1 = V.2 : system.link;
          V.2 = V.1 V.2 : system.'calc a % b' a b;
        )
        Out = First V.* : system.cat;";
    gives(text, Done, Some("1071 21 0"));
}

#[test]
fn an_inner_loop_begins_with_what_is_above_it_and_the_last_value_goes_on() {
    let text = |below| {
        format!(
            "T : system.'calc 1'; Log : system.'calc 0';
             while (More : system.'calc round < 2') (
               Old = T : system.link;
               while (Inner : system.'calc round < 3') ( T = T : system.'calc t + 1' t; )
               Log = Log Old T : system.cat;
               {below}
             )
             Out = Log T : system.cat;"
        )
    };
    gives(&text(""), Done, Some("0 1 4 4 7 7"));
    gives(&text("T = T : system.'calc t * 10' t;"), Done, Some("0 1 4 40 43 430"));
    gives(
        &text("").replace("Old = T :", "T = T : system.'calc t * 2' t; Old = T :"),
        Done,
        Some("0 2 5 10 13 13"),
    );
}

#[test]
fn a_carried_name_keeps_its_value_unless_it_is_made() {
    let text = |condition: &str, step: &str| {
        format!("X : system.'calc 1'; while ({condition}) ( {step} ) Out = X : system.link;")
    };
    let (thrice, double) = ("Go : system.'calc round < 3'", "X = X : system.'calc x * 2' x");
    gives(&text("Go : system.'calc 0'", double), Done, Some("1"));
    gives(&text(thrice, &format!("{double} where round != 1")), Done, Some("4"));
    gives(&text(thrice, "X? : 'sim skip=100'"), Done, Some("1"));
    gives(&text("Go? : 'sim skip=100'", double), Done, None);
    gives(&text("Go : 'sim large=100'", double), Failed, None);
}

#[test]
fn a_failure_in_a_round_loses_only_what_depends_on_it() {
    let text = |step, out| {
        format!(
            "U.i : system.'calc i' for i in 0..2; Row.i : system.'calc 5' for i in 0..2;
             while (Go : system.'calc round < 3') ( U.1 = {step}; ) Out = {out} : system.cat;"
        )
    };
    let (stuck, failing) = ("Row.round : system.link", "U.1 : system.'calc 1 / (1 - round)'");
    gives(&text(stuck, "U.0"), Stuck, Some("0"));
    gives(&text(stuck, "U.*"), Stuck, None);
    gives(&text(failing, "U.1"), Failed, None);
    gives(&text("U.0 : system.'calc 6 / (1 - round)'", "U.1"), Failed, Some("-6"));
}

#[test]
fn statements_after_an_unlink_see_new_blocks_and_the_others_old_ones() {
    let text = "S.i : system.'calc i' for i in 0..3;
        () = S.1 : system.'''unlink S.1; S.1 : system.'calc 7'; New = S.* : system.cat''';
        Out = New S.* : system.cat;";
    assert_eq!(gives(text, Done, Some("0 7 2 0 1 2")), 7);
}

#[test]
fn a_closure_that_is_published_after_an_unlink_cannot_have_its_block() {
    let text = |before, after| {
        format!(
            "open Gone; Gone : system.'calc 1';
             () = Gone {before} : system.'''unlink Gone; After : system.'calc 2' ''';
             Out {after} : r = 'sim hands=1 publish @r = Gone : system.link';"
        )
    };
    gives(&text("Out", ""), Done, Some("1"));
    gives(&text("", "= After"), Failed, None);
}

#[test]
fn a_recursion_hands_its_results_back() {
    let text = "One : system.'calc 1';
        Leaves = One : r = '''sim depth=3 hands=1 zero=100 publish
          _f.d = @n : r = $self n for d in 0..2; @r = @n _f.* : system.sum''' n;
        Out = Leaves : system.link;";
    assert_eq!(gives(text, Done, Some("7")), 1 + 15 + 7 + 1);
}

#[test]
fn a_result_is_handed_on_as_a_scatter_a_skip_or_a_failure() {
    let text =
        |result, text| format!("{result} : r = '''sim hands=1 publish {text} '''; Out = R.* : system.sum;");
    gives(&text("R.*", "@r : 'sim entries=9 zero=100'"), Done, Some("0"));
    gives(&text("R.0", "_a? : 'sim skip=100'; @r = _a : system.link"), Done, Some("0"));
    gives(&text("R.0", "@r : 'sim fail=100'"), Failed, None);
    gives(&text("R.0", "@r = Never : system.link"), Stuck, None);
    gives(&text("R.0", "_a : 'sim'"), Failed, None);
    gives(&text("R.0", "@r : 'sim'; R.1 : 'sim'"), Failed, None);
}

#[test]
fn equal_closures_are_one_and_others_clash() {
    let text = |value| {
        format!(
            "open T; Ask.i : '''sim publish T : system.'calc {value}' ''' for i in 0..4; Out = T : system.link;"
        )
    };
    assert_eq!(gives(&text("42"), Done, Some("42")), 4 + 1 + 1);
    gives(&text("$i"), Failed, Some("0"));
}

#[test]
fn a_star_over_an_open_family_waits_for_all_else_and_a_later_block_fails_the_job() {
    let text = |more| {
        format!(
            "open P; Out = Twice.* : system.cat; Twice.i = P.i : system.'calc P * 2';
             Ask.i : '''sim publish P.$i : system.'calc $i' ''' for i in 1..4; {more}"
        )
    };
    gives(&text(""), Done, Some("2 4 6"));
    gives(&text("() = Out : '''sim publish P.9 : system.'calc 9' '''"), Failed, Some("2 4 6"));
    gives("open P; Bad : 'sim fail=100'; Out = P.* : system.sum;", Failed, None);
}

#[test]
fn a_find_gathers_labelled_blocks_in_name_order() {
    let text = "B.t : system.'calc t' for t in 8..11 with label = 'frame $t';
        A : 'sim zero=100 hot=100' with label = 'frame'; Soup : 'sim hot=100';
        Out = find.'frame -9' : system.cat;";
    gives(text, Done, Some("0 8 10"));
}

#[test]
fn an_open_job_reacts_to_what_is_added() {
    let open = |text| Program::open("main.ride", text, MemoryHost::default()).unwrap();
    let job =
        open("Seen.i = Event.i : system.'calc i'; Out = Seen.* : system.cat; () = Out : home.'save out';");
    let added = Addition::Program(open("Event.i : system.'calc 0' for i in 5..7"));
    let evaluation = evaluate(&job.plan, &[&added, &Addition::put("Event.2", "large/x")], None, 100).unwrap();
    assert_eq!(evaluation.saves["out"], Content::Small(b"2\n5\n6\n"[..].into()));
}
