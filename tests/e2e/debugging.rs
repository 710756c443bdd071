//! `ride why`, and how failures are told.

use serde_json::{Value, json};

use crate::support::{Desk, until};

/// `ride why ARGS --json`.
#[track_caller]
fn why(desk: &Desk, args: &str) -> Value {
    desk.ride(&format!("why {args} --json")).exits(0).json()
}

/// Two fields of each element of an array, as `a b`.
fn pairs(array: &Value, a: &str, b: &str) -> Vec<String> {
    let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    array
        .as_array()
        .into_iter()
        .flatten()
        .map(|each| format!("{} {}", show(&each[a]), show(&each[b])))
        .collect()
}

fn roots(desk: &Desk, args: &str) -> Vec<String> {
    pairs(&why(desk, args)["root_causes"], "kind", "name")
}

#[track_caller]
fn await_root(desk: &Desk, args: &str, root: &str) {
    until(&format!("the root cause of {args} is {root}"), || {
        let ended = desk.ride(&format!("why {args} --json"));
        ended.code == Some(0) && pairs(&ended.json()["root_causes"], "kind", "name") == [root]
    });
}

fn reasons(desk: &Desk, args: &str) -> Vec<String> {
    pairs(&why(desk, args)["resume"]["reasons"], "kind", "name")
}

#[test]
fn a_wait_is_followed_through_gathers_to_the_failure_behind_it() {
    for options in ["", "--nodes 3"] {
        let desk = Desk::with(
            "Raw.i : '[ $i != 17 ] || { echo melted; exit 7; }; touch Raw' for i in 0..20;
             Clean.i = Raw.i : system.link;
             All = Clean.* : system.cat;
             Report = All : system.link;
             Some = Clean.(0..19) : system.cat;",
        );
        desk.ride(&format!("run main.ride {options}")).exits(1);
        assert_eq!(roots(&desk, "1 Report"), ["failed Raw.17"]);
        assert_eq!(roots(&desk, "1 Some"), ["failed Raw.17"]);
        let told = desk.ride("why 1 Report").exits(0).prints("Clean.* was never sealed");
        told.prints("root cause: Raw.17").prints("main.ride:1 with i = 17").prints("| melted");
    }
}

#[test]
fn a_missing_file_is_named_as_the_root_cause_of_a_stuck_job() {
    let desk = Desk::with(
        "Left.s : home.'load left/$s'; Raw.s : home.'load right/$s';
         Right.s = Raw.s : system.link;
         Pair.s = Left.s Right.s : system.cat;
         All = Pair.* : system.cat;",
    );
    ["left/a", "left/b", "right/a"].iter().for_each(|path| desk.write(path, ""));
    desk.ride("run main.ride").exits(1);
    assert_eq!(roots(&desk, "1 All"), ["missing Raw.'b'"]);
    desk.ride("why 1 All").exits(0).prints("from right/$s, and has no file for it");
}

#[test]
fn a_result_that_was_handed_on_leads_to_the_published_closure_that_failed() {
    let desk = Desk::with(
        r#"F : r = '''echo "_a : r = 'echo melted; exit 4'; @r = _a : system.link;" >> $RIDE_PUBLISH''';
           G = F : system.link;"#,
    );
    desk.ride("run main.ride").exits(1);
    desk.ride("why 1 G").exits(0).prints("_a failed: exit status 4").prints("| melted");
}

#[test]
fn skips_and_cycles_are_followed_too() {
    let desk = Desk::with(
        "Maybe? : 'true'; Then = Maybe : system.link; Last = Then : system.link;
         Hen = Egg : system.link; Egg = Hen : system.link;",
    );
    desk.ride("run main.ride").exits(1);
    assert_eq!(roots(&desk, "1 Last"), ["unwritten Maybe"]);
    assert_eq!(roots(&desk, "1 Hen"), ["cycle Hen"]);
}

#[test]
fn the_root_of_a_long_recurrence_is_found_in_a_few_steps() {
    let desk = Desk::with(
        "Term.k : system.'calc 6 / (k - 3)' for k in 0..3000;
         Sum.0 = Term.0 : system.link;
         Sum.(k+1) = Sum.k Term.(k+1) : system.sum;",
    );
    desk.ride("run main.ride").exits(1);
    assert_eq!(roots(&desk, "1 Sum.2999"), ["failed Term.3"]);
    assert!(desk.ride("why 1 Sum.2999").exits(0).stdout.lines().count() < 50);
}

#[test]
fn a_live_wait_ends_at_a_running_closure_a_slot_or_a_node() {
    let desk = Desk::with(
        "Slow.i : 'note Slow.$i; await go; touch Slow' for i in 0..500;
         Last = Slow.499 : system.link;
         All = Slow.* : system.cat;
         Big : 'touch Big' with on = 'bigmem';
         After = Big : system.link;",
    );
    let node = desk.found("n", "--slots 1");
    desk.detach("main.ride", &node);
    desk.await_runs("Slow", 1);
    await_root(&desk, "1 Last --dir n", "slot Slow.499");
    await_root(&desk, "1 All --dir n", "running Slow.0");
    await_root(&desk, "1 After --dir n", "node Big");
    desk.ride("why 1 After --dir n").exits(0).prints("bigmem");
    desk.ride("why 1 All --dir n").exits(0).prints("Slow.* is not sealed");
    desk.ride("suspend 1 --dir n").exits(0);
    desk.ride("why 1 Last --dir n").exits(0).prints("ride resume 1");
}

#[test]
fn a_star_tells_what_keeps_it_from_being_sealed() {
    let desk = Desk::with(
        "Hit.s.0 : '[ $s = a ] || await go; touch Hit' for s in ('a', 'b');
         Sum.s = Hit.s.* : system.cat;",
    );
    desk.write("open.ride", "All = Given.* : system.cat;");
    let node = desk.found("n", "--slots 2");
    desk.detach("main.ride", &node);
    await_root(&desk, "1 Sum.a --dir n", "running Hit.'b'.0");
    desk.detach("open.ride --open", &node);
    await_root(&desk, "2 All --dir n", "unsealed Given.*");
    desk.ride("why 2 All --dir n").exits(0).prints("ride close 2");
}

#[test]
fn a_lineage_goes_back_to_the_loads_and_is_bounded() {
    let desk = Desk::with(
        "Text.f : home.'load in/$f';
         Lines.f = Text.f : 'wc -l < Text > Lines';
         Total = Lines.* : system.sum;
         Twice = Total Total : system.sum;
         Step.0 = Twice : system.link;
         Step.(k+1) = Step.k : system.link where k < 2000;
         N.i : system.'calc i' for i in 0..1000; Wide = N.* : system.sum;",
    );
    ["in/a", "in/b"].iter().for_each(|path| desk.write(path, "x\n"));
    desk.ride("run main.ride --nodes 2").exits(0);
    let expected = "lineage:
  Twice  main.ride:4
    Total  main.ride:3
      Lines.*  2 blocks
        Lines.'a'  main.ride:2 with f = 'a'
          Text.'a'  main.ride:1 with f = 'a'; from in/a
        Lines.'b'  main.ride:2 with f = 'b'
          Text.'b'  main.ride:1 with f = 'b'; from in/b
    Total  see above
";
    desk.ride("why 1 Twice").exits(0).prints(expected);
    assert_eq!(why(&desk, "1 Lines.b")["lineage"][1]["path"], "in/b");
    assert!(desk.ride("why 1 Step.2000").exits(0).prints("1 more not shown").stdout.lines().count() < 120);
    desk.ride("why 1 Wide").exits(0).prints("1000 blocks; 992 more not shown");
}

#[test]
fn a_missed_reuse_is_explained_by_what_changed() {
    let program = "param N = 1; use 'tool' 'other';
        In.f : home.'load in/$f';
        Same : 'touch Same'; Code : 'echo one > Code'; Param : 'echo $N > Param';
        File : './tool > File; ./other';
        Pair = In.'a' In.'b' : 'cat a b > Pair' a b;
        All = In.* : 'cat In/* > All';
        Flaky : '[ -e $HERE/mended ]; touch Flaky';";
    for (verb, place) in [("run", ""), ("submit", "--dir n1")] {
        let desk = Desk::with(program);
        let _nodes = (verb == "submit").then(|| desk.network(2, "--slots 1"));
        ["tool", "other", "in/a", "in/b", "in/c"].iter().for_each(|path| desk.write(path, "#!/bin/sh\n"));
        desk.ride(&format!("{verb} main.ride {place}")).exits(1);
        assert_eq!(why(&desk, &format!("1 Code {place}"))["resume"], Value::Null);

        desk.write("main.ride", program.replace("one", "two") + "New : 'touch New';");
        ["tool", "in/b", "in/d", "mended"].iter().for_each(|path| desk.write(path, "#!/bin/sh\n:\n"));
        std::fs::remove_file(desk.path("in/c")).unwrap();
        desk.ride(&format!("{verb} main.ride --resume --set N=2 {place}")).exits(0);

        let of = |name: &str| reasons(&desk, &format!("2 {name} {place}"));
        assert_eq!(why(&desk, &format!("2 Same {place}"))["resume"]["reused"], true);
        assert_eq!(of("Code"), ["code null"]);
        assert_eq!(of("Param"), ["param N"]);
        assert_eq!(of("File"), ["code_file tool"]);
        assert_eq!(of("Pair"), ["input In.'b'"]);
        assert_eq!(of("All"), ["input In.'b'", "input In.'c'", "input In.'d'"]);
        assert_eq!(of("Flaky"), ["failed null"]);
        assert_eq!(of("New"), ["new null"]);
        let told = desk.ride(&format!("why 2 Param {place}")).exits(0).prints("compared with job 1");
        told.prints("the param N has changed from 1 to 2");
    }
}

#[test]
fn a_result_that_has_left_the_cache_is_told_from_one_that_changed() {
    let program = "Big : 'seq 50000 > Big'; Lines = Big : 'wc -l < Big > Lines' with keep;";
    let desk = Desk::with(program);
    let _node = desk.found("n", "");
    desk.ride("submit main.ride --dir n").exits(0);
    desk.ride("clean --dir n").exits(0);
    desk.write("main.ride", program.replace("-l", "-c"));
    desk.ride("submit main.ride --resume --dir n").exits(0);
    assert_eq!(reasons(&desk, "2 Big --dir n"), ["not_cached null"]);
    assert_eq!(reasons(&desk, "2 Lines --dir n"), ["code null"]);
}

#[test]
fn a_thousand_different_failures_give_a_few_in_full_and_counts_by_cause() {
    let desk = Desk::with(
        "Bad.i : 'echo trouble $i; exit $(( i % 10 ? 1 : 2 ))' for i in 0..1000;
         Gate : 'await go; touch Gate';
         Late = Gate : 'echo lonely; exit 9';",
    );
    let run = desk.start("run main.ride --nodes 2 --slots 2");
    until("all have failed", || desk.ride("status 1").stdout.contains("1000 failed"));
    until("the user hears of the counting", || run.stderr().contains("only counted"));
    desk.open("go");
    for told in [run.end().exits(1).stderr, desk.ride("status 1").exits(0).stdout] {
        assert!((3..=4).contains(&told.matches("| trouble").count()), "{told}");
        for part in ["900  exit status 1", "100  exit status 2", "| lonely", "All 1001", "ride logs 1"] {
            assert!(told.contains(part), "{part}: {told}");
        }
    }
    assert_eq!(desk.ride("logs 1 Bad.*").exits(0).stdout.lines().count(), 1000);
    desk.ride("why 1 Bad.777").exits(0).prints("| trouble 777");
    let mut causes =
        pairs(&desk.ride("status 1 --json").exits(0).json()["rules"][0]["causes"], "count", "cause");
    causes.sort();
    assert_eq!(causes, ["100 exit status 2", "900 exit status 1"]);
}

#[test]
fn a_tolerated_failure_is_reported_as_such_and_explains_what_it_skips() {
    let desk = Desk::with(
        "Run.i : '[ $i != 1 ] || { echo diverged; exit 3; }; touch Run' for i in 0..3 with tolerate;
         Plot.i = Run.i : system.link;",
    );
    let run = desk.ride("run main.ride --json --fail-fast").exits(0);
    let run = run.says("warning: Run.1 failed, and is tolerated: exit status 3").says("| diverged");
    assert!(!run.stderr.contains("error"), "{}", run.stderr);
    assert_eq!(
        run.json()["closures"],
        json!({ "ran": 4, "reused": 0, "failed": 0, "skipped": 2, "tolerated": 1 })
    );
    desk.ride("status 1").exits(0).prints("1 tolerated").prints("| diverged");
    assert_eq!(roots(&desk, "1 Plot.1"), ["tolerated Run.1"]);
}

#[test]
fn a_failure_names_the_script_that_repeats_it() {
    let desk = Desk::with("In : 'echo 5 > In'; Bad.i = In : 'echo got $(cat In) and $i; exit 7' for i in 2;");
    let told = desk.ride("run main.ride").exits(1).stderr;
    let script = told.lines().find_map(|line| line.trim().strip_prefix("rerun")).unwrap().trim();
    assert_eq!(why(&desk, "1 Bad.2")["script"], script);
    desk.shell(script).exits(7).prints("got 5 and 2");
}
