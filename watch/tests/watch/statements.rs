use expect_test::expect;

use crate::{experiment, read};

#[test]
fn the_new_words_are_still_families_in_a_closure() {
    let text = "event : 'true'; model = event : system.link; stage.i = model : system.link for i in 0..2;";
    assert!(ride_watch::Statements::find("main.ride", text).is_none());
    assert_eq!(experiment(&format!("{text} event A.n = line 'x'")).event_count(), 1);
}

#[test]
fn a_statement_may_follow_a_loop_that_has_no_semicolon() {
    for end in [")", ";)", ");", "; event C.n = line 'z')"] {
        let text = format!(
            "X : system.'calc 1'; while (Go = X : system.'calc X < 9') (X = X : system.'calc X * 2'{end}
             event A.n = line 'x'; model = (A)+; () = X : home.'save x'; event B.n = line 'y'"
        );
        assert_eq!(experiment(&text).event_count(), text.matches("event").count(), "{text}");
    }
}

#[test]
fn each_mistake_is_named_at_its_word() {
    let mistakes = [
        "event A = line 'x';",
        "event A.n = writen 'x';",
        "event A.n = written 'out/*.bin';",
        "event A.step = written 'out/$step.bin';",
        "event A.n.stp = line 'step $step';",
        "event A.n = line '$HOME';",
        "event A.n = line 'x'\nB.n = A.n : system.link;",
        "event Stop.n = line 'x';",
        "event A.n = line 'x'; event A.k = line 'y';",
        "event A.n = line 'x'; event P.n = previous B on A;",
        "event A.n = line 'x'; event P.n = every 0 A;",
        "event A.n = line 'x'; model = A B;",
        "event A.n = line 'x'; model = A.n;",
        "event A.n = line 'x'; stage S = B; model = A;",
        "event A.n = line 'x'; model = A\nB.n = A.n : system.link;",
        "event A.n = line 'x'; stage S = A S; model = S;",
        "event A.n = line 'x'; model = (A;",
        "event A.n = line 'x'; model = (A)+);",
        "event A.n.x = line '$x'; B.n = A.n : system.link;",
        "event A.n = line 'x'; A.7 : 'true';",
        "event Array.n = line 'größe'; B.n = Aray.n : system.link;",
    ];
    let show = |text: &str| {
        let diagnostics = read(text).map_or_else(|errors| errors, |(_, warnings)| warnings);
        assert!(diagnostics.render(false).contains("watch.ride:1:"), "{text}");
        let [diagnostic] = diagnostics.list() else { panic!("{text}: {diagnostics}") };
        let (place, help) = (diagnostic.place.as_ref().unwrap(), diagnostic.help.as_deref().unwrap_or("-"));
        format!("{text:?}\n  {}: {} [{help}]\n", place.column, diagnostic.message)
    };
    expect![[r#"
        "event A = line 'x';"
          7: an event's name needs a segment that counts [write `A.n`; the first one is then `A.0`]
        "event A.n = writen 'x';"
          13: `writen` is no kind of event [did you mean `written`?]
        "event A.n = written 'out/*.bin';"
          21: a path has no `*` [write a variable in its place, as in 'out/$f.bin']
        "event A.step = written 'out/$step.bin';"
          9: an event's first segment counts, so no pattern binds it [write `A.n.step`]
        "event A.n.stp = line 'step $step';"
          11: nothing binds `stp` [did you mean `step`?]
        "event A.n = line '$HOME';"
          18: `HOME` is no param; a variable has no capital letter, and the environment is not read [-]
        "event A.n = line 'x'\nB.n = A.n : system.link;"
          21: expected `;` here [-]
        "event Stop.n = line 'x';"
          7: `Stop` is a family of `ride watch` itself [give the event another name]
        "event A.n = line 'x'; event A.k = line 'y';"
          29: line 1 has an event `A` already [-]
        "event A.n = line 'x'; event P.n = previous B on A;"
          44: no event `B` stands above this one [-]
        "event A.n = line 'x'; event P.n = every 0 A;"
          41: `every` needs a count above 0 [-]
        "event A.n = line 'x'; model = A B;"
          33: `B` is neither an event nor a stage [-]
        "event A.n = line 'x'; model = A.n;"
          32: a model names an event without its segments [to tell two apart, give each an `event` with a pattern of its own]
        "event A.n = line 'x'; stage S = B; model = A;"
          33: `B` is neither an event nor a stage [-]
        "event A.n = line 'x'; model = A\nB.n = A.n : system.link;"
          32: expected `;` here [-]
        "event A.n = line 'x'; stage S = A S; model = S;"
          35: the stage `S` contains itself [write a loop with `*` or `+`]
        "event A.n = line 'x'; model = (A;"
          33: expected `)` here [-]
        "event A.n = line 'x'; model = (A)+);"
          35: expected `;` here [-]
        "event A.n.x = line '$x'; B.n = A.n : system.link;"
          32: this never matches `A.n.x` [names with different numbers of segments never match]
        "event A.n = line 'x'; A.7 : 'true';"
          23: `ride watch` makes the family `A`, so no rule can [give the result another name]
        "event Array.n = line 'größe'; B.n = Aray.n : system.link;"
          37: `Aray` is no event, and no rule makes it [did you mean `Array`?]
    "#]].assert_eq(&mistakes.map(show).concat());
}

#[test]
fn a_model_that_is_too_large_or_too_deep_is_refused() {
    let doubling = String::from_iter((0..60).map(|n| format!("stage S{} = S{n} S{n};", n + 1)));
    for model in
        [format!("stage S0 = A; {doubling} model = S60;"), format!("model = {}A;", "(".repeat(100_000))]
    {
        assert!(read(&format!("event A.n = line 'x'; {model}")).is_err());
    }
}
