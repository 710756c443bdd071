//! `run` and `check`: what they read, what they print, and what they leave behind.

use serde_json::json;

use crate::support::{Desk, shares, until};

const ONE: &str = "X : system.'calc 1'; () = X : home.'save x.txt';";

#[test]
fn json_is_one_line_that_counts_the_closures() {
    let desk = Desk::with(
        "N.i? : 'case $i in 0) exit 1;; 1) ;; *) echo $i > N;; esac' for i in 0..5;
         M.i = N.i : system.link;",
    );
    let job = desk.ride("run main.ride --json --nodes 2").exits(1).json();
    assert_eq!(job.as_object().unwrap().len(), 5, "{job}");
    assert_eq!((&job["job"], &job["state"]), (&json!("1"), &json!("failed")));
    assert_eq!(job["closures"], json!({"ran": 7, "reused": 0, "failed": 1, "skipped": 1}));
    assert!(job["seconds"].as_f64().unwrap() > 0.0);
    assert_eq!((shares(&job).len(), shares(&job).iter().sum()), (2, 7));
}

#[test]
fn a_program_may_come_from_standard_input() {
    let desk = Desk::with("use 'tool'; X : tool; () = X : home.'save x.txt';");
    desk.write("tool", "#!/bin/sh\necho made > $1\n");
    assert_eq!(desk.shell("ride run - < main.ride").exits(0).stdout, "");
    assert_eq!(desk.read("x.txt"), "made\n");
    desk.shell("echo 'A = B : cp' | ride check -").exits(2).says("<stdin>:1:5");
}

#[test]
fn code_files_are_beside_the_program_and_data_is_at_the_terminal() {
    let desk = Desk::new();
    desk.write(
        "src/main.ride",
        "use 'tool'; In : home.'load in'; Out = In : tool; () = Out : home.'save out';",
    );
    desk.write("src/tool", "#!/bin/sh\ntac $1 > $2\n");
    desk.write("in", "a\nb\n");
    desk.ride("run src/main.ride").exits(0);
    assert_eq!(desk.read("out"), "b\na\n");
}

#[test]
fn check_runs_nothing() {
    let desk = Desk::with("param N = 1; X : 'touch $HERE/ran X'; Y.(N - 1) : 'touch Y';");
    desk.ride("check main.ride").exits(0).prints("2 rules, no errors");
    assert_eq!(desk.ride("check main.ride --json").exits(0).json(), json!([]));
    desk.ride("check main.ride --set N=0").exits(2).says("main.ride:1:");
    assert_eq!(desk.ride("check main.ride --set N=0 --json").exits(2).json().as_array().unwrap().len(), 1);
    assert_eq!(desk.list(""), ["main.ride"]);
}

#[test]
fn a_program_as_windows_saves_it_gives_the_same_result() {
    let desk = Desk::with("\u{feff}X : 'echo a > X\r\necho b >> X';\r\n() = X : home.'save x.txt';\r\n");
    desk.ride("run main.ride").exits(0);
    assert_eq!(desk.read("x.txt"), "a\nb\n");
}

#[test]
fn another_encoding_is_named() {
    let desk = Desk::new();
    for text in [ONE.to_owned(), format!("\u{feff}{ONE}")] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            desk.write("main.ride", text.encode_utf16().flat_map(order).collect::<Vec<_>>());
            desk.ride("run main.ride").exits(2).says("main.ride looks like UTF-16");
        }
    }
    desk.write("main.ride", b"# One\n# caf\xe9\n");
    desk.ride("run main.ride").exits(2).says("main.ride is not UTF-8: line 2");
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    let desk = Desk::with(ONE);
    desk.ride("run absent.ride").exits(2).says("absent.ride");
    desk.ride("run .").exits(2).says("directory");
    desk.ride("check /dev/zero").exits(2).says("at most");
    desk.ride("run main.ride --set N").exits(2).says("ID=VALUE");
    desk.ride("run main.ride --slots 0").exits(2).says("--slots");
    desk.ride("run main.ride --dir main.ride/state").exits(2).says("main.ride/state");
    desk.ride("status seven").exits(2).says("a number");
    desk.ride("jobs --ticket nonsense").exits(2).says("ticket");
    assert_eq!(desk.list(""), ["main.ride"]);
}

#[test]
fn a_failure_is_shown_in_full_while_the_job_goes_on() {
    let desk = Desk::with(
        "Slow : 'await go; touch Slow';
         Bad.i : 'echo $RIDE_NODE > $HERE/node; echo half > Bad; seq 5000; exit 7' for i in 4..5;",
    );
    let run = desk.start("run main.ride --slots 2");
    until("the failure is shown", || run.stderr().contains("| 5000\n"));
    desk.write("go", "");
    let ended = run.end().exits(1).says("Bad.4 failed: exit status 7").says("main.ride:2 with i = 4");
    let ended = ended.says(desk.read("node").trim());
    assert_eq!(ended.stderr.matches("Bad.4 failed").count(), 1);
    assert!(ended.stderr.lines().count() < 40);
    let folder = ended.stderr.lines().find_map(|line| line.trim().strip_prefix("folder")).unwrap();
    assert_eq!(desk.read(&format!("{}/Bad", folder.trim())), "half\n");
}

#[test]
fn many_failures_are_summed_up() {
    let desk = Desk::with("Bad.i : system.'calc 1 / (i - i)' for i in 0..1000;");
    let ended = desk.ride("run main.ride").exits(1).says("more failed").says("1000 failed");
    assert!(ended.stderr.lines().count() < 200);
}

#[test]
fn control_characters_in_names_and_output_reach_no_message() {
    let desk = Desk::with("In.f : home.'load in/$f'; Out.f = In.f : 'cat In; exit 1';");
    desk.write("in/a\x1b[2J\nb", "\x1b]0;title\x07\x08seen\n");
    let run = desk.ride("run main.ride").exits(1).says(r"Out.'a\u{1b}[2J\nb'").says("seen");
    let status = desk.ride("status 1").exits(0).prints(r"Out.'a\u{1b}[2J\nb'");
    desk.write("bad.ride", "A = B : 'x'; # \x1b[2J\x07");
    let check = desk.ride("check bad.ride").exits(2).says("bad.ride:1:5");
    for text in [run.stderr, status.stdout, check.stderr] {
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
}

#[test]
fn a_save_that_cannot_be_written_stops_no_other_and_can_be_written_later() {
    let desk = Desk::with(
        "Big : 'seq 100000 > Big'; () = Big : home.'save blocked/big.txt'; () = Big : home.'save free.txt';",
    );
    desk.write("blocked", "a file, where a folder is needed");
    let ended = desk.ride("run main.ride --json").exits(1).says("blocked/big.txt").says("`ride wait 1`");
    assert_eq!(ended.json()["state"], "failed");
    std::fs::remove_file(desk.path("blocked")).unwrap();
    desk.ride("wait 1").exits(0);
    assert_eq!(desk.read("blocked/big.txt").lines().count(), 100_000);
    assert!(desk.read("blocked/big.txt") == desk.read("free.txt"));
}

#[test]
fn thousands_of_files_are_loaded_and_saved() {
    let desk = Desk::with("In.f : home.'load in/$f'; () = In.f : home.'save out/$f';");
    for n in 0..3000 {
        desk.write(&format!("in/{n}"), format!("{n}\n").repeat(if n % 10 == 0 { 3000 } else { 1 }));
    }
    desk.ride("run main.ride").exits(0);
    desk.shell("diff -r in out").exits(0);
}

#[test]
fn a_closed_pipe_is_quiet() {
    let desk = Desk::with("Big : 'seq 300000 | tee Big' with keep; () = Big : home.'save big';");
    // The fifo's only reader has gone before `ride` writes to it.
    desk.shell("mkfifo f; exec 3<>f 4>f 3<&-; ride run main.ride --json >&4 2>&4").exits(0);
    assert!(desk.has("big"));
    for command in ["get 1 Big", "logs 1", "logs 1 Big", "jobs", "status 1 --json", "why 1 Big"] {
        let ended = desk.shell(&format!("exec 3<>f 4>f 3<&-; ride {command} >&4")).exits(0);
        assert_eq!(ended.stderr, "", "{command}");
    }
    desk.shell("ride get 1 Big > /dev/full").exits(1).says("No space left");
}

#[test]
fn runs_at_once_in_one_folder_do_not_collide() {
    let desk = Desk::with("X : 'touch $HERE/job$RIDE_JOB; await go; echo $RIDE_JOB > X' with keep;");
    let runs = [(); 4].map(|()| desk.start("run main.ride"));
    (1..=4).for_each(|job| desk.await_file(&format!("job{job}")));
    desk.write("go", "");
    for run in runs {
        run.end().exits(0);
    }
    assert_eq!(desk.ride("get 3 X").exits(0).stdout, "3\n");
    assert_eq!(desk.read(".ride/.gitignore"), "*\n");
}

#[test]
fn old_runs_go_unless_they_are_live_or_have_kept_results() {
    let desk = Desk::with(ONE);
    desk.write("live.ride", "X : 'touch $HERE/started; await go; touch X';");
    desk.write("kept.ride", "X : system.'calc 42' with keep;");
    desk.write("failed.ride", "D : 'mkdir -p D/a; touch D/a/f'; X = D : 'mkdir -p a/b; chmod 0 a; false';");
    let live = desk.start("run live.ride");
    desk.await_file("started");
    desk.ride("run kept.ride").exits(0);
    desk.ride("run failed.ride").exits(1);
    for _ in 4..=14 {
        desk.ride("run main.ride").exits(0);
    }
    let stays = |job: &u32| desk.has(&format!(".ride/{job}"));
    assert_eq!((1..=14).filter(|job| !stays(job)).collect::<Vec<_>>(), [3, 4]);
    assert_eq!(desk.ride("get 2 X").exits(0).stdout, "42\n");
    desk.write("go", "");
    live.end().exits(0);
}

#[test]
fn a_users_own_folders_under_dir_are_left_alone() {
    let desk = Desk::with(ONE);
    desk.write("1/notes", "mine");
    for _ in 0..12 {
        desk.ride("run main.ride --dir .").exits(0);
    }
    assert_eq!(desk.read("1/notes"), "mine");
    assert!(!desk.has("2") && !desk.has(".gitignore"));
}

#[test]
fn with_no_node_the_exit_status_is_3() {
    let desk = Desk::with(ONE);
    let of_a_job = ["status 1", "wait 1", "cancel 1", "suspend 1", "resume 1", "logs 1", "get 1 X"];
    for command in ["submit main.ride", "jobs", "nodes", "clean"].into_iter().chain(of_a_job) {
        desk.ride(command).exits(3).says("no node");
    }
    desk.found("gone", "").process.kill();
    desk.ride("submit main.ride --dir gone").exits(3).says("gone");
    desk.ride("nodes --ticket gone/ticket").exits(3);
}

#[test]
fn a_save_over_a_private_file_leaves_it_private() {
    let desk = Desk::with("X : system.'calc 1'; () = X : home.'save x';");
    desk.shell("echo old > x; chmod 600 x").exits(0);
    desk.ride("run main.ride").exits(0);
    desk.shell("stat -c %a x; cat x").prints("600\n1\n");
}

#[test]
fn lines_that_end_in_cr_alone_read_like_any_others() {
    let desk = Desk::with("# a comment\rX : 'echo a > X\recho b >> X';\r() = X : home.'save x';\r");
    desk.ride("run main.ride").exits(0);
    assert_eq!(desk.read("x"), "a\nb\n");
}
