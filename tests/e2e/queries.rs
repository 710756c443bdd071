//! Asking about jobs: those of a joined network, and those of `ride run`, during the run and after it.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Desk, until};

const MIXED: &str = "Big.i : 'echo making $i; seq $i 50000 > Big' for i in 0..6 with keep;
Tree : 'mkdir Tree; echo leaf > Tree/leaf' with keep;
Passing : 'seq 50000 > Passing';
Lines = Passing : 'wc -l < Passing > Lines';
Bad : 'echo melted >&2; exit 7';
Late = Bad Lines : system.cat;
() = Lines : home.'save lines.txt';";

/// What every way of reaching the job of `MIXED` must tell, once it has ended.
fn assert_answers(desk: &Desk, place: &str) {
    let ride = |args: &str| desk.ride(&format!("{args} {place}"));
    let jobs = ride("jobs --json").exits(0).json();
    assert_eq!(jobs.as_array().unwrap().len(), 1);
    let job = jobs[0]["job"].as_str().unwrap();
    assert_eq!((&jobs[0]["state"], &jobs[0]["file"]), (&json!("failed"), &json!("main.ride")));
    ride("jobs").exits(0).prints("failed").prints("main.ride");

    ride(&format!("status {job}")).exits(0).prints("Big.i").prints("Bad failed: exit status 7");
    assert_eq!(ride(&format!("status {job} --json")).exits(0).json()["rules"][0]["closures"]["ran"], 6);
    ride("status 999").exits(2).says("no job 999");
    ride("logs 999").exits(2).says("no job 999");

    let logs = ride(&format!("logs {job}")).exits(0);
    let mut lines: Vec<_> = logs.stdout.lines().collect();
    lines.sort();
    let making = (0..6).map(|i| format!("Big.{i} | making {i}"));
    assert_eq!(lines, ["Bad | melted".to_owned()].into_iter().chain(making).collect::<Vec<_>>());
    assert_eq!(ride(&format!("logs {job} Big.4 --follow")).exits(0).stdout, "making 4\n");
    assert_eq!(ride(&format!("logs {job} Bad --json")).exits(0).json()["line"], "melted");
    assert_eq!(ride(&format!("logs {job} Big.*")).exits(0).stdout.lines().count(), 6);
    ride(&format!("logs {job} Bgi.4")).exits(1).says("Bgi.4");

    for i in 0..6 {
        assert_eq!(ride(&format!("get {job} Big.{i}")).exits(0).stdout.lines().count(), 50_001 - i);
    }
    ride(&format!("get {job} Tree")).exits(2).says("--output");
    ride(&format!("get {job} Tree --output got")).exits(0);
    assert_eq!(desk.read("got/leaf"), "leaf\n");
    ride(&format!("get {job} Big.0 --output got")).exits(2).says("already exists");
    ride(&format!("get {job} Passing")).exits(1).says("keep");

    let why = ride(&format!("why {job} Lines --json")).exits(0).json();
    assert_eq!(
        (&why["state"], &why["inputs"], &why["size"]),
        (&json!("made"), &json!(["Passing"]), &json!(6))
    );
    ride(&format!("why {job} Bad")).exits(0).prints("main.ride:5").prints("exit status 7");
    assert_eq!(ride(&format!("why {job} Late --json")).exits(0).json()["waits_for"], json!(["Bad"]));
    ride(&format!("why {job} Late")).exits(0).prints("the job ended before");
    ride(&format!("why {job} Nothing")).exits(1).prints("no result of any rule");

    std::fs::remove_file(desk.path("lines.txt")).unwrap();
    ride(&format!("wait {job}")).exits(1).says("melted");
    assert_eq!(desk.read("lines.txt"), "50000\n");
    ride(&format!("cancel {job}")).exits(0).says("already ended");
}

#[test]
fn an_ended_run_still_answers() {
    let desk = Desk::with(MIXED);
    desk.ride("run main.ride").exits(1);
    assert_answers(&desk, "");
    desk.ride("nodes").exits(3);
}

#[test]
fn an_ended_run_on_three_nodes_still_answers() {
    let desk = Desk::with(&MIXED.replace("echo making", "meet 3; echo making"));
    desk.ride("run main.ride --nodes 3 --slots 1 --dir state").exits(1);
    assert_answers(&desk, "--dir state");
}

#[test]
fn any_member_answers_for_a_job() {
    let desk = Desk::with(&MIXED.replace("echo making", "meet 3; echo making"));
    let _nodes = desk.network(3, "--slots 1");
    desk.ride("submit main.ride --dir n1").exits(1);
    assert_answers(&desk, "--dir n2");
}

#[test]
fn a_terminal_needs_only_a_ticket() {
    let desk = Desk::with(MIXED);
    let _nodes = desk.network(2, "--slots 1");
    desk.ride("submit main.ride --ticket n0/ticket").exits(1);
    assert_answers(&desk, "--ticket n1/ticket");
    desk.ride(&format!("jobs --ticket {}", desk.read("n0/ticket"))).exits(0).prints("main.ride");
    desk.shell("RIDE_TICKET=$(cat n0/ticket) ride jobs").exits(0).prints("main.ride");
    desk.shell("RIDE_DIR=n1 ride jobs").exits(0).prints("main.ride");
}

#[test]
fn queries_at_once_share_an_ended_run() {
    let desk = Desk::with("X : 'seq 50000 > X' with keep;");
    desk.ride("run main.ride").exits(0);
    for get in [(); 6].map(|()| desk.start("get 1 X")) {
        assert_eq!(get.end().exits(0).stdout.lines().count(), 50_000);
    }
}

#[test]
fn a_run_answers_while_it_goes() {
    for options in ["", "--nodes 2"] {
        let desk = Desk::with("A : 'echo first; await go; echo last; touch A'; B = A : system.link;");
        let run = desk.start(&format!("run main.ride {options}"));
        until("the closure runs", || desk.ride("why 1 A").stdout.contains("is being made"));
        assert_eq!(desk.ride("jobs --json").exits(0).json()[0]["state"], "running");
        desk.ride("nodes").exits(0).prints("SLOTS");
        desk.ride("why 1 B").exits(0).prints("waits for  A");
        let logs = desk.start("logs 1 --follow");
        until("the first line is followed", || logs.stdout() == "A | first\n");
        desk.write("go", "");
        assert_eq!(logs.end().exits(0).stdout, "A | first\nA | last\n");
        run.end().exits(0);
    }
}

#[test]
fn logs_are_followed_from_another_node() {
    let desk = Desk::with("A.'x y' : 'echo first; await go; echo last; touch A'; B : 'await end; touch B';");
    let worker = desk.found("worker", "--slots 2");
    let _onlooker = desk.join("onlooker", &worker, "--slots 0");
    let job = desk.detach("main.ride", &worker);
    let mut command = desk.command(crate::support::RIDE);
    command.args(["logs", &job.to_string(), "A.x y", "--follow", "--dir", "onlooker"]);
    let logs = crate::support::Process::spawn(&mut command);
    until("the first line is followed", || logs.stdout() == "first\n");
    desk.write("go", "");
    assert_eq!(logs.end().exits(0).stdout, "first\nlast\n");
    assert_eq!(desk.status(job, &worker)["state"], "running");
}

#[test]
fn a_long_log_keeps_its_head_and_tail() {
    let desk =
        Desk::with("A : 'echo head; yes middle | head -c 200000000 || true; echo; echo tail; touch A';");
    desk.ride("run main.ride").exits(0);
    let log = desk.ride("logs 1 A").exits(0).stdout;
    assert!(
        log.starts_with("head\n") && log.ends_with("\ntail\n") && log.len() < 50_000_000,
        "{}",
        log.len()
    );
}

#[test]
fn wait_writes_a_detached_jobs_saves_where_it_stands() {
    let desk = Desk::with("X : 'await go; seq 50000 > X'; () = X : home.'save out/x.txt';");
    let nodes = desk.network(2, "--slots 1");
    let job = desk.detach("main.ride", &nodes[0]);
    assert_eq!(desk.status(job, &nodes[1])["state"], "running");
    desk.write("go", "");
    let ended =
        desk.shell(&format!("mkdir elsewhere; cd elsewhere; ride wait {job} --json --dir ../n1")).exits(0);
    assert_eq!((&ended.json()["job"], &ended.json()["state"]), (&json!(job.to_string()), &json!("done")));
    assert_eq!(desk.read("elsewhere/out/x.txt").lines().count(), 50_000);
    assert!(!desk.has("out"));
}

#[test]
fn a_detached_job_says_that_it_needs_a_terminal_to_load() {
    let desk = Desk::with(
        "Want.* : 'touch Want/a'; In.n = Want.n : home.'load $n.txt'; () = In.n : home.'save $n.copy';",
    );
    desk.write("a.txt", "late\n".repeat(5000));
    let node = desk.found("n", "");
    let job = desk.detach("main.ride", &node);
    until("the job says so", || {
        desk.status(job, &node)["remark"].as_str().is_some_and(|r| r.contains("terminal"))
    });
    desk.ride(&format!("wait {job} --dir n")).exits(0);
    assert!(desk.read("a.copy") == desk.read("a.txt"));
}

#[test]
fn why_tells_the_entries_that_a_scatter_left_from_those_that_it_did_not() {
    let desk = Desk::with("M.* : 'touch M/a';");
    desk.ride("run main.ride").exits(0);
    assert_eq!(desk.ride("why 1 M.a --json").exits(0).json()["state"], "made");
    assert_eq!(desk.ride("why 1 M.b --json").exits(0).json()["state"], "unwritten");
}

#[test]
fn nodes_tells_who_votes_and_who_leads() {
    let desk = Desk::new();
    let nodes = desk.network(4, "--slots 0");
    let count = |role: &str| desk.members(&nodes[3]).iter().filter(|member| member[role] == true).count();
    assert_eq!(["voter", "leader", "leaving", "dials_only"].map(count), [3, 1, 0, 0]);
    let table = desk.ride("nodes --dir n3").exits(0).prints("voter,leader").stdout;
    assert_eq!(table.matches("voter").count(), 3);
}

#[test]
fn followed_logs_move_to_another_node_and_repeat_no_line() {
    let desk = Desk::with("A : 'echo first; await go; echo last; touch A';");
    let worker = desk.found("worker", "--slots 1");
    let mut onlookers = ["b", "c"].map(|name| desk.join(name, &worker, "--slots 0"));
    let job = desk.detach("main.ride", &worker);
    let follows = ["", "A"].map(|name| desk.start(&format!("logs {job} {name} --follow --dir c")));
    until("the first line is followed", || follows.iter().all(|logs| logs.stdout().ends_with("first\n")));
    onlookers[1].process.kill();
    desk.await_recovery(job, &worker);
    desk.write("go", "");
    assert_eq!(follows.map(|logs| logs.end().exits(0).stdout), ["A | first\nA | last\n", "first\nlast\n"]);
}

#[test]
fn a_terminal_moves_to_a_node_that_joined_later_and_repeats_no_failure() {
    let desk = Desk::with(
        "Bad : 'exit 7'; Want.* : 'await go; touch Want/a'; In.n = Want.n : home.'load $n';
         () = In.n : home.'save $n.copy'; Worse = In.'a' : 'exit 8';",
    );
    desk.write("a", "late\n".repeat(5000));
    let mut first = desk.found("first", "--slots 2");
    let submit = desk.start("submit main.ride --ticket first/ticket");
    until("the failure is shown", || submit.stderr().contains("Bad failed"));
    let _later = ["b", "c"].map(|name| desk.join(name, &first, "--slots 2"));
    // The terminal asks for the members' addresses a few times a second.
    std::thread::sleep(std::time::Duration::from_secs(2));
    first.process.kill();
    until("the terminal tells of the recovery", || submit.stderr().contains("lost a node"));
    desk.write("go", "");
    let told = submit.end().exits(1).says("moved to another member").stderr;
    let times = ["Bad failed", "Worse failed", "lost a node"].map(|news| told.matches(news).count());
    assert_eq!(times, [1, 1, 1], "{told}");
    assert!(desk.read("a.copy") == desk.read("a"));
}

#[test]
fn a_submission_whose_node_dies_is_sent_again_and_is_one_job() {
    let desk = Desk::with("In : home.'load in'; N = In : 'wc -c < In > N'; () = N : home.'save n';");
    desk.write("in", vec![b'x'; 3 << 20]);
    let mut nodes = desk.network(3, "--slots 1");
    nodes[1..].iter().for_each(|node| node.process.signal(Signal::STOP));
    let submit = desk.start("submit main.ride --dir n0");
    until("the upload has come", || !desk.shell("find n0 -type f -size +2M").stdout.is_empty());
    nodes[0].process.kill();
    nodes[1..].iter().for_each(|node| node.process.signal(Signal::CONT));
    submit.end().exits(0);
    assert_eq!(desk.read("n"), format!("{}\n", 3 << 20));
    assert_eq!(desk.ride("jobs --json --dir n1").exits(0).json().as_array().unwrap().len(), 1);
}

#[test]
fn saves_of_a_history_that_was_lost_are_rewritten_or_removed() {
    // `Last` needs the bytes of `Noise`, which only the lost node had.
    let desk = Desk::with(
        "Noise : 'head -c 100000 /dev/urandom > Noise';
         Sum = Noise : 'cksum < Noise | cut -d\" \" -f1 > Sum';
         Named.* = Sum : 'touch Named/n$(cat Sum)';
         Gate = Sum : 'await go; touch Gate';
         Last = Noise Gate : 'cksum < Noise | cut -d\" \" -f1 > Last';
         () = Sum : home.'save sum'; () = Last : home.'save last'; () = Named.n : home.'save named/$n';",
    );
    let keeper = desk.found("keeper", "--slots 0");
    let mut lost = desk.join("lost", &keeper, "--slots 2 --cluster away");
    let submit = desk.start("submit main.ride --dir keeper");
    until("the first saves are written", || {
        desk.has("sum") && desk.list("named").iter().any(|n| n.starts_with('n'))
    });
    let first = desk.read("sum");
    lost.process.kill();
    let _other = desk.join("other", &keeper, "--slots 2 --cluster away");
    desk.write("go", "");
    submit.end().exits(0);
    let last = desk.read("last");
    assert_ne!(last, first);
    assert_eq!((desk.list("named"), desk.read("sum")), (vec![format!("n{}", last.trim())], last));
}
