//! `--resume`, `--dry-run`, `suspend`, `resume` and `clean`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Desk, Node, is_locked, until};

/// Three steps. `SIZE` is how many lines each `Part` has.
const STEPS: &str = "param SIZE = 10; param UNSEEN = 1; use 'last';
In : home.'load in';
Part.i = In : 'note Part.$i; { cat In; seq $i $SIZE; } > Part' for i in 0..3;
All = Part.* : 'note All; cat Part/* > All';
Out = All : last;
() = Out : home.'save out';";
const EVERY_STEP: [&str; 5] = ["All", "Out", "Part.0", "Part.1", "Part.2"];
const NOTHING: [&str; 0] = [];

/// `Slow` waits for the file `go`, after `Big` and `Small` have finished.
const HALFWAY: &str = "Big : 'note Big; seq 300000 > Big';
Small = Big : 'note Small; wc -l < Big > Small';
Slow = Big Small : 'exec 9> $HERE/alive; flock 9; touch $HERE/started; await go
    test ! -e $HERE/fail; note Slow; cat Small Big > Slow';
() = Slow : home.'save out';";

fn steps() -> Desk {
    let desk = Desk::with(STEPS);
    desk.write("in", "one\n");
    desk.write("last", "#!/bin/sh\nnote Out; head -n 1 $1 > $2\n");
    desk
}

/// Makes the last step print the last line, and leaves its script's size and time as they were.
fn edit_last_step(desk: &Desk) {
    let stat = "stat -c '%s %y' last";
    let before = desk.shell(stat).exits(0).stdout;
    desk.shell("cp -p last old; sed -i s/head/tail/ last; touch -r old last; rm old").exits(0);
    assert_eq!(desk.shell(stat).stdout, before);
}

/// The closures whose code has run since the last call, in order of their names.
fn ran(desk: &Desk) -> Vec<String> {
    let runs = desk.runs("").0;
    desk.write("runs", "");
    runs.into_iter().flat_map(|(closure, nodes)| vec![closure; nodes.len()]).collect()
}

/// Runs `ride` to a good end, and gives what really ran.
#[track_caller]
pub fn runs(desk: &Desk, args: &str) -> Vec<String> {
    desk.ride(args).exits(0);
    ran(desk)
}

fn jobs(desk: &Desk, place: &str) -> Vec<String> {
    let jobs = desk.ride(&format!("jobs --json {place}")).exits(0).json();
    jobs.as_array().unwrap().iter().map(|job| job["job"].as_str().unwrap().to_owned()).collect()
}

/// Tells a story with `run` and with `submit`, on so many nodes. It gets the command, and where to ask.
pub fn each_way(nodes: usize, make_desk: impl Fn() -> Desk, story: impl Fn(&Desk, &str, &str)) {
    let option = if nodes > 1 { format!("--nodes {nodes}") } else { String::new() };
    story(&make_desk(), &format!("run main.ride --slots 1 {option}"), "");
    let desk = make_desk();
    let network: Vec<Node> = desk.network(nodes, "--slots 1");
    let place = format!("--dir {}", network[nodes - 1].dir);
    story(&desk, &format!("submit main.ride {place}"), &place);
}

fn an_edit_to_the_last_step_runs_it_alone(nodes: usize, size: u32) {
    each_way(nodes, steps, |desk, command, place| {
        let command = format!("{command} --set SIZE={size}");
        assert_eq!(runs(desk, &command), EVERY_STEP);
        assert_eq!(desk.read("out"), "one\n");
        edit_last_step(desk);
        let job = desk.ride(&format!("{command} --resume --json")).exits(0).says("4 reused").json();
        assert_eq!(ran(desk), ["Out"], "{command}");
        assert_eq!(desk.read("out"), format!("{size}\n"));
        assert_eq!(job["closures"]["reused"], 4);
        let status = format!("status {} {place}", job["job"].as_str().unwrap());
        desk.ride(&status).exits(0).prints("4 reused").prints("REUSED");
        assert_eq!(desk.ride(&format!("{status} --json")).json()["rules"][1]["closures"]["reused"], 3);

        fs::remove_file(desk.path("out")).unwrap();
        assert_eq!(runs(desk, &format!("{command} --resume")), NOTHING, "{command}");
        assert_eq!(desk.read("out"), format!("{size}\n"));
    });
}

#[test]
fn an_edit_to_the_last_step_runs_it_alone_on_one_node() {
    an_edit_to_the_last_step_runs_it_alone(1, 10);
}

#[test]
fn an_edit_to_the_last_step_runs_it_alone_on_three_nodes() {
    an_edit_to_the_last_step_runs_it_alone(3, 10);
}

#[test]
fn an_edit_after_large_blocks_runs_alone_on_one_node() {
    an_edit_to_the_last_step_runs_it_alone(1, 500_000);
}

#[test]
fn an_edit_after_large_blocks_runs_alone_on_three_nodes() {
    an_edit_to_the_last_step_runs_it_alone(3, 500_000);
}

#[test]
fn nothing_is_reused_without_the_flag() {
    each_way(1, steps, |desk, command, _| {
        assert_eq!(runs(desk, &format!("{command} --resume")), EVERY_STEP);
        assert_eq!(desk.ride(&format!("{command} --json")).exits(0).json()["closures"]["reused"], 0);
        assert_eq!(ran(desk), EVERY_STEP);
    });
}

#[test]
fn limits_and_layout_rerun_nothing() {
    each_way(1, steps, |desk, command, _| {
        assert_eq!(runs(desk, command), EVERY_STEP);
        for clause in ["time = '1h'", "retries = 3", "cores = 2", "keep"] {
            let program = STEPS.replace("0..3", &format!("0..3 with {clause}"));
            desk.write("main.ride", format!("# A new first line.\nExtra : system.'calc 1';\n{program}"));
            assert_eq!(runs(desk, &format!("{command} --resume")), NOTHING, "{clause}");
        }
    });
}

#[test]
fn what_code_can_see_reruns_it() {
    each_way(1, steps, |desk, command, _| {
        assert_eq!(runs(desk, command), EVERY_STEP);
        assert_eq!(runs(desk, &format!("{command} --resume --set UNSEEN=2")), NOTHING);
        assert_eq!(runs(desk, &format!("{command} --resume --set SIZE=11")), EVERY_STEP);
        desk.shell("cp -p in old; echo two > in; touch -r old in").exits(0);
        assert_eq!(runs(desk, &format!("{command} --resume")), EVERY_STEP);
        assert_eq!(desk.read("out"), "two\n");
    });
}

#[test]
fn a_rerun_that_gives_the_same_bytes_goes_no_further() {
    each_way(1, steps, |desk, command, _| {
        assert_eq!(runs(desk, command), EVERY_STEP);
        desk.write("main.ride", STEPS.replace("cat Part/*", "cat -- Part/*"));
        assert_eq!(runs(desk, &format!("{command} --resume")), ["All"]);
    });
}

#[test]
fn closures_with_the_same_random_code_stay_distinct() {
    let draw = "x = 'note Draw; od -An -N16 -tx8 /dev/urandom > x'";
    let program = format!(
        "A : {draw}; B : {draw}; C.i : {draw} for i in 0..2; All = A B C.* : system.cat; () = All : home.'save out';"
    );
    each_way(
        1,
        || Desk::with(&program),
        |desk, command, _| {
            assert_eq!(runs(desk, &format!("{command} --resume")).len(), 4);
            let first = desk.read("out");
            assert_eq!(first.lines().collect::<std::collections::BTreeSet<_>>().len(), 4);
            fs::remove_file(desk.path("out")).unwrap();
            assert_eq!(runs(desk, &format!("{command} --resume")), NOTHING);
            assert_eq!(desk.read("out"), first);
        },
    );
}

#[test]
fn a_renamed_rule_keeps_its_result_and_shares_it_with_no_other() {
    let desk = Desk::with("");
    let draws = |families: &[&str]| {
        let rule = |family| format!("{family} : x = 'note Draw; od -An -N16 -tx8 /dev/urandom > x';");
        let (rules, inputs) = (String::from_iter(families.iter().map(rule)), families.join(" "));
        desk.write("main.ride", format!("{rules} All = {inputs} : system.cat; () = All : home.'save out';"));
        (runs(&desk, "run main.ride --resume").len(), desk.read("out"))
    };
    let (_, first) = draws(&["A"]);
    assert_eq!(draws(&["B"]), (0, first.clone()));
    let (count, both) = draws(&["B", "C"]);
    assert_eq!((count, both.matches(&first).count()), (1, 1));
}

#[test]
fn the_number_of_nodes_may_differ_from_run_to_run() {
    let desk = steps();
    let command = "run main.ride --set SIZE=100000 --slots 1 --resume";
    assert_eq!(runs(&desk, &format!("{command} --nodes 3")), EVERY_STEP);
    for (lines, nodes) in (2..).zip(["--nodes 2", "", "--nodes 4"]) {
        desk.write("last", format!("#!/bin/sh\nnote Out; head -n {lines} $1 > $2\n"));
        assert_eq!(runs(&desk, &format!("{command} {nodes}")), ["Out"], "{nodes}");
        assert_eq!(desk.read("out").lines().count(), lines);
    }
}

#[test]
fn results_outlive_the_run_that_made_them() {
    let desk = steps();
    let command = "run main.ride --set SIZE=100000 --resume";
    assert_eq!(runs(&desk, command), EVERY_STEP);
    for _ in 0..12 {
        assert_eq!(runs(&desk, command), NOTHING);
    }
    assert_eq!(jobs(&desk, "").len(), 10);
    edit_last_step(&desk);
    assert_eq!(runs(&desk, command), ["Out"]);
}

#[track_caller]
fn assert_only_the_rest_runs(desk: &Desk, command: &str) {
    until("the first `Slow` has gone", || !is_locked(&desk.path("alive")));
    assert_eq!(ran(desk), ["Big", "Small"]);
    desk.write("go", "");
    assert_eq!(runs(desk, &format!("{command} --resume")), ["Slow"], "{command}");
    assert_eq!(desk.read("out").lines().count(), 300_001);
}

#[test]
fn a_failed_job_is_resumed_at_its_failure() {
    for nodes in [1, 3] {
        each_way(
            nodes,
            || Desk::with(HALFWAY),
            |desk, command, _| {
                desk.shell("touch go fail").exits(0);
                desk.ride(command).exits(1).says("Slow failed");
                fs::remove_file(desk.path("fail")).unwrap();
                assert_only_the_rest_runs(desk, command);
            },
        );
    }
}

#[test]
fn a_cancelled_job_is_resumed_where_it_was() {
    each_way(
        1,
        || Desk::with(HALFWAY),
        |desk, command, _| {
            let job = desk.start(command);
            desk.await_file("started");
            job.press_ctrl_c();
            job.end().exits(1).says("cancelled");
            assert_only_the_rest_runs(desk, command);
        },
    );
}

#[test]
fn a_killed_run_is_resumed_where_it_was_even_after_a_query() {
    for (options, is_asked) in [("", false), ("", true), ("--nodes 3", false), ("--nodes 3", true)] {
        let desk = Desk::with(HALFWAY);
        let command = format!("run main.ride {options}");
        let mut run = desk.start(&command);
        desk.await_file("started");
        // Receipts reach the disk in the background.
        std::thread::sleep(std::time::Duration::from_secs(1));
        run.kill();
        fs::remove_file(desk.path("started")).unwrap();
        if is_asked {
            desk.ride("logs 1 --follow").exits(0);
            desk.ride("wait 1").exits(1);
            desk.ride("status 1").exits(0).prints("killed");
            desk.ride("resume 1").exits(2).says("--resume");
            assert!(!desk.has("started"));
        }
        assert_only_the_rest_runs(&desk, &command);
    }
}

#[test]
fn a_run_resumes_beside_another_and_holds_on_to_what_it_reuses() {
    let desk = Desk::with(HALFWAY);
    desk.write("other.ride", "X : 'touch $HERE/other; await end; touch X';");
    desk.write("quick.ride", "X : system.'calc 1';");
    desk.shell("touch go fail; ride run main.ride; rm go fail started").exits(0);
    let other = desk.start("run other.ride");
    desk.await_file("other");
    let resumed = desk.start("run main.ride --resume");
    desk.await_file("started");
    for _ in 0..11 {
        desk.ride("run quick.ride").exits(0);
    }
    desk.ride("clean --all")
        .exits(0)
        .prints("spared job 1 as still being reused")
        .prints("jobs 2, 3 as still in use");
    desk.shell("touch go end").exits(0);
    resumed.end().exits(0);
    other.end().exits(0);
    assert_eq!(ran(&desk), ["Big", "Slow", "Small"]);
}

#[test]
fn a_damaged_record_costs_no_result() {
    let desk = steps();
    assert_eq!(runs(&desk, "run main.ride"), EVERY_STEP);
    desk.write(".ride/1/run.json", "");
    assert_eq!(runs(&desk, "run main.ride --resume"), NOTHING);
    desk.ride("clean").exits(0).prints("removed job 2").prints("job 1 for a damaged record");
    desk.ride("clean 1").exits(0).prints("removed job 1");
}

#[test]
fn a_dry_run_tells_what_would_run_first_and_leaves_no_trace() {
    for nodes in [1, 3] {
        each_way(nodes, steps, |desk, command, place| {
            let command = format!("{command} --set SIZE=100000 --resume");
            let dry = format!("{command} --dry-run");
            let foreseen = |job: &Value| -> Vec<_> {
                job["would_run"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|closure| closure["results"].clone())
                    .collect()
            };
            let files = desk.list("");
            desk.ride(&dry).exits(0).prints("Part.2").prints("3 closures would run first");
            assert_eq!(desk.list(""), files);
            assert_eq!(runs(desk, &command), EVERY_STEP);

            fs::remove_file(desk.path("out")).unwrap();
            let before = (jobs(desk, place), desk.list(".ride"));
            desk.ride(&dry).exits(0).prints("no code would run; 5 closures would be reused");
            edit_last_step(desk);
            desk.ride(&dry).exits(0).prints("main.ride:5").prints("code");
            let job = desk.ride(&format!("{dry} --json")).exits(0).json();
            assert_eq!((foreseen(&job), &job["closures"]["reused"]), (vec![json!("Out")], &json!(4)));
            desk.write("in", "two\n");
            let job = desk.ride(&format!("{dry} --json")).exits(0).json();
            assert_eq!(job["closures"]["would_run"], 3);
            assert!(job["would_run"][0]["why"].as_str().unwrap().contains("input"), "{job}");
            assert_eq!((jobs(desk, place), desk.list(".ride")), before);
            assert!(ran(desk).is_empty() && !desk.has("out"));

            desk.write("in", "one\n");
            assert_eq!(runs(desk, &command), ["Out"]);
        });
    }
}

#[test]
fn a_dry_run_needs_resume_and_a_terminal() {
    let desk = steps();
    desk.ride("run main.ride --dry-run").exits(2).says("--resume");
    desk.ride("submit main.ride --resume --dry-run --detach").exits(2).says("--detach");
}

#[test]
fn a_suspended_job_starts_nothing_until_it_is_resumed() {
    let program = "A : 'touch $HERE/started; await go; touch A; note A';
        B.i = A : 'note B.$i; echo $i > B' for i in 1..3;
        Sum = B.* : system.sum; () = Sum : home.'save out';";
    for nodes in [1, 3] {
        each_way(
            nodes,
            || Desk::with(program),
            |desk, command, place| {
                let mut attached = desk.start(command);
                desk.await_file("started");
                let job = jobs(desk, place).remove(0);
                let ride =
                    |command: &str| desk.ride(&format!("{command} {job} --json {place}")).exits(0).json();
                assert_eq!(ride("resume")["state"], "running");
                for _ in 0..2 {
                    assert_eq!(ride("suspend")["state"], "suspended");
                }
                until("the terminal says how to resume", || {
                    attached.stderr().contains(&format!("ride resume {job}"))
                });
                desk.write("go", "");
                desk.await_runs("A", 1);
                // Time enough for a wrong start.
                std::thread::sleep(std::time::Duration::from_millis(500));
                desk.ride(&format!("jobs {place}")).exits(0).prints("suspended");
                assert_eq!(ran(desk), ["A"]);
                assert!(attached.is_running());

                assert_ne!(ride("resume")["state"], "suspended");
                attached.end().exits(0);
                assert_eq!(ran(desk), ["B.1", "B.2"]);
                assert_eq!(desk.read("out"), "3\n");
                desk.ride(&format!("suspend {job} {place}")).exits(0).says("already ended");
            },
        );
    }
}

#[test]
fn a_suspended_job_can_be_cancelled() {
    each_way(
        1,
        || Desk::with(HALFWAY),
        |desk, command, place| {
            let attached = desk.start(command);
            desk.await_file("started");
            desk.ride(&format!("suspend 1 {place}")).exits(0);
            attached.press_ctrl_c();
            attached.end().exits(1).says("cancelled");
            desk.ride(&format!("resume 1 {place}")).exits(2).says("has ended");
        },
    );
}

#[test]
fn clean_spares_kept_results_and_live_jobs() {
    for nodes in [1, 3] {
        each_way(nodes, steps, |desk, command, place| {
            desk.write("kept.ride", "X : 'seq 500000 > X' with keep;");
            desk.write("live.ride", "X : 'touch $HERE/started; await go; touch X';");
            let clean = |args: &str| desk.ride(&format!("clean {args} {place}"));
            let command = format!("{command} --set SIZE=500000");
            let other = |file: &str| command.replace("main.ride", file).replace("--set SIZE=500000", "");
            assert_eq!(runs(desk, &command), EVERY_STEP);
            for _ in 2..=3 {
                desk.ride(&other("kept.ride")).exits(0);
            }
            let live = desk.start(&other("live.ride"));
            desk.await_file("started");

            clean("").exits(0).prints("removed job 1\n").prints("spared jobs 2, 3 for kept results");
            assert_eq!(desk.ride(&format!("get 2 X {place}")).exits(0).stdout.lines().count(), 500_000);
            clean("99").exits(2).says("no job 99");
            clean("4").exits(2).says("job 4");
            assert_eq!(clean("2 --json").exits(0).json()["removed"], json!(["2"]));
            assert_eq!(clean("--all --json").exits(0).json()["removed"], json!(["3"]));
            assert_eq!(jobs(desk, place), ["4"]);
            until("the large blocks have gone", || desk.shell("find . -type f -size +2M").stdout.is_empty());
            desk.write("go", "");
            live.end().exits(0);

            clean("").exits(0).prints("removed job 4\n");
            clean("").exits(0).prints("removed no job");
            assert_eq!(runs(desk, &format!("{command} --resume")), EVERY_STEP);
        });
    }
}

#[test]
fn clean_spares_saves_until_a_terminal_has_written_them() {
    let desk = Desk::with("X : 'seq 50000 > X'; () = X : home.'save x';");
    let node = desk.found("n", "");
    let job = desk.detach("main.ride", &node);
    until("the job is done", || desk.status(job, &node)["state"] == "done");
    assert_eq!(desk.ride("clean --json --dir n").exits(0).json(), json!({"removed": [], "spared": ["1"]}));
    desk.ride("wait 1 --dir n").exits(0);
    assert_eq!(desk.ride("clean --json --dir n").exits(0).json(), json!({"removed": ["1"], "spared": []}));
}

#[test]
fn clean_never_takes_the_runs_for_a_node_that_is_down() {
    let desk = Desk::with("X : system.'calc 1';");
    desk.ride("run main.ride").exits(0);
    desk.shell("RIDE_DIR=down ride clean --all").exits(3);
    assert_eq!(jobs(&desk, ""), ["1"]);
}
