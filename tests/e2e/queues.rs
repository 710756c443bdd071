//! Queues, quotas and fair share on real nodes. They are judged by counts and order, never by times.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::accounts::enrol;
use crate::support::{Desk, until};

/// Each closure writes `+ JOB NODE` to the desk's log as it begins, and `- JOB NODE` as it ends.
fn logging(count: u32, code: &str) -> String {
    let line = |sign| format!("echo {sign} $RIDE_JOB $NODE >> $HERE/log");
    format!("A.i : '{}; {code}; {}; touch A' for i in 0..{count};", line('+'), line('-'))
}

/// What the log shows.
#[derive(Default)]
struct Log {
    /// The job and node of each start, and of each closure that runs now.
    starts: Vec<(u64, String)>,
    running: Vec<(u64, String)>,
    /// The most closures that ran at once: in all, and of one job.
    peaks: (usize, usize),
}

impl Desk {
    fn logging(count: u32, code: &str) -> Self {
        let desk = Self::with(&logging(count, code));
        desk.share_with_confined_code();
        desk
    }

    /// A line `x 0 NODE` ends all the closures of that node.
    fn log(&self) -> Log {
        let mut log = Log::default();
        for line in std::fs::read_to_string(self.path("log")).unwrap_or_default().lines() {
            let [sign, job, node] = Vec::from_iter(line.split(' '))[..] else { continue };
            let closure = (job.parse().unwrap(), node.to_owned());
            match (sign, log.running.iter().position(|other| *other == closure)) {
                ("+", _) => log.starts.push(log.running.push_mut(closure.clone()).clone()),
                ("-", Some(at)) => drop(log.running.remove(at)),
                ("x", _) => log.running.retain(|(_, other)| other != node),
                _ => {}
            }
            let of_job = log.running.iter().filter(|(job, _)| *job == closure.0).count();
            log.peaks = (log.peaks.0.max(log.running.len()), log.peaks.1.max(of_job));
        }
        log
    }

    #[track_caller]
    fn await_running(&self, count: usize) {
        until(&format!("{count} closures run"), || self.log().running.len() >= count);
    }

    #[track_caller]
    fn await_remark(&self, job: u64, dir: &str, remark: &str) {
        until(&format!("job {job} says that {remark}"), || {
            self.ride(&format!("status {job} --dir {dir}")).stdout.contains(remark)
        });
    }

    /// One field of each job in `ride queue`.
    #[track_caller]
    fn queued(&self, key: &str, who: &str) -> Value {
        let rows = self.ride(&format!("queue --json {who}")).exits(0).json();
        rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
    }
}

#[test]
fn ten_closures_start_soon_behind_another_users_ten_thousand() {
    let desk = Desk::logging(1000, "sleep 0.3");
    desk.write("few.ride", logging(10, "sleep 0.3"));
    let _nodes = desk.network(3, "--slots 2");
    ["hog", "newcomer"].into_iter().for_each(|name| drop(enrol(&desk, name, "")));
    desk.shell("for _ in $(seq 10); do ride submit main.ride --detach --ticket hog || exit; done").exits(0);
    desk.await_running(6);
    desk.ride("submit few.ride --detach --ticket newcomer").exits(0);
    let before = desk.log().starts.len();
    desk.ride("wait 11 --ticket newcomer").exits(0);

    // Equal shares let about ten of the hog's start meanwhile. Sharing by job would let a hundred.
    let starts = desk.log().starts;
    let last = starts.iter().rposition(|(job, _)| *job == 11).unwrap();
    let passed = starts[before.min(last)..last].iter().filter(|(job, _)| *job != 11).count();
    assert!(passed <= 5 * 6, "{passed} of the hog's closures started first");
    assert_eq!(desk.queued("job", "--ticket newcomer"), json!(vec![Value::Null; 10]));
}

#[test]
fn quotas_are_used_in_full_and_hold_across_nodes_and_through_the_leaders_loss() {
    let desk = Desk::logging(16, "await go; sleep 0.05");
    let mut nodes = desk.network(3, "--slots 3");
    enrol(&desk, "analyst", "");
    let quotas =
        "slots_per_job = 3\nslots_per_user = 4\nrunning_jobs_per_user = 2\nwaiting_jobs_per_user = 1";
    desk.configure(&nodes[0], &format!("[queue.batch]\n{quotas}"));
    let submit = || desk.ride("submit main.ride --detach --ticket analyst");
    (0..3).for_each(|_| drop(submit().exits(0)));
    submit().exits(2).says("quota of 1 waiting job for each user");
    desk.await_running(4);
    desk.await_remark(2, "n1", "quota of 4 slots for each user");
    desk.ride("jobs --dir n1").exits(0).prints("waiting").prints("quota of 2 running jobs for each user");
    desk.ride("why 3 A.0 --dir n1").exits(0).prints("quota of 2 running jobs");

    assert_eq!(desk.members(&nodes[0])[0]["leader"], true);
    nodes[0].process.kill();
    desk.shell("echo x 0 n0 >> log").exits(0);
    desk.await_recovery(1, &nodes[1]);
    desk.await_running(4);
    assert_eq!(desk.queued("state", "--dir n1"), json!(["running", "running", "waiting"]));
    desk.open("go");
    (1..=3).for_each(|job| drop(desk.ride(&format!("wait {job} --dir n1")).exits(0)));

    let Log { starts, peaks, .. } = desk.log();
    assert_eq!(peaks, (4, 3));
    let last_of = |job| starts.iter().rposition(|start| start.0 == job).unwrap();
    assert!(starts.iter().position(|start| start.0 == 3).unwrap() > last_of(1).min(last_of(2)));
}

#[test]
fn a_job_keeps_to_the_nodes_of_its_queue_that_are_not_blocked() {
    let desk = Desk::logging(3, "await go");
    let first = desk.found("n0", "--slots 1");
    let mut tagged = ["n1", "n2"].map(|name| desk.join(name, &first, "--slots 1 --tag big"));
    let members = desk.members(&first);
    let ids = BTreeMap::from_iter(
        ["n0", "n1", "n2"].into_iter().zip(members.iter().map(|m| m["id"].as_str().unwrap())),
    );
    let operate =
        |command: &str, node| drop(desk.ride(&format!("{command} {} --dir n0", ids[node])).exits(0));
    let state = |position: usize| desk.members(&first)[position]["blocked"].clone();
    desk.configure(&first, "[queue.default]\n[queue.big]\nnodes = { tags = ['big'] }");
    desk.ride("submit main.ride --queue huge --dir n0").exits(2).says("no queue `huge`").says("big, default");
    desk.ride("block nowhere --dir n0").exits(2).says("no node has");
    let submit = desk.start("submit main.ride --queue big --json --dir n0");
    desk.await_running(2);

    operate("block --drain", "n1");
    operate("block", "n2");
    until("n2 is blocked", || state(2) == "blocked");
    assert_eq!(state(1), "draining");
    desk.open("go");
    until("n1 has drained", || state(1) == "blocked");
    until("the terminal says why", || submit.stderr().contains("the nodes that could run it are blocked"));
    tagged[1].process.kill();
    desk.restart(&mut tagged[1..]);
    desk.await_recovery(1, &first);
    assert_eq!((state(2), desk.log().starts.len()), (json!("blocked"), 2));

    operate("unblock", "n1");
    assert_eq!(submit.end().exits(0).json()["closures"]["failed"], 0);
    let mut nodes = Vec::from_iter(desk.log().starts.into_iter().map(|(_, node)| node));
    nodes.sort();
    assert_eq!(nodes, ["n1", "n1", "n1", "n2"]);
}

#[test]
fn neither_suspending_nor_moving_a_job_escapes_a_quota() {
    let desk = Desk::logging(1, "await go");
    let node = desk.found("n0", "--slots 2");
    desk.configure(&node, "[queue.default]\nrunning_jobs = 1\n[queue.empty]\nnodes = { tags = ['none'] }");
    desk.ride("submit main.ride --detach --dir n0").exits(0);
    desk.await_running(1);
    desk.ride("suspend 1 --dir n0").exits(0);
    desk.ride("submit main.ride --detach --dir n0").exits(0);
    desk.await_remark(2, "n0", "quota of 1 running job");
    desk.ride("move 1 --queue empty --dir n0").exits(0);
    until("the moved job has no slot", || desk.queued("slots", "--dir n0") == json!([1, 0]));

    desk.ride("suspend 2 --dir n0").exits(0);
    desk.ride("submit main.ride --detach --dir n0").exits(0);
    desk.await_remark(3, "n0", "quota of 1 running job");
    desk.open("go");
    desk.ride("wait 3 --dir n0").exits(0);
}

#[test]
fn operators_hold_and_reorder_jobs_and_users_only_their_own() {
    let desk = Desk::logging(1, "true");
    let node = desk.found("n0", "--slots 2");
    for (name, options) in [("first", "--org lab"), ("second", "--org lab"), ("keeper", ""), ("stranger", "")]
    {
        enrol(&desk, name, options);
    }
    let settings = |running| {
        let people = "submit = { organisations = ['lab'] }\noperate = { users = ['keeper'] }";
        format!("[queue.lab]\n{people}\npolicy = 'first-come'\nrunning_jobs = {running}")
    };
    desk.configure(&node, &settings(0));
    desk.ride("submit main.ride --ticket stranger").exits(2).says("closed to you");
    for (user, priority) in [("first", 0), ("second", 0), ("first", 9), ("second", -1), ("second", 0)] {
        desk.ride(&format!("submit main.ride --detach --priority {priority} --ticket {user}")).exits(0);
    }
    assert_eq!(desk.queued("job", "--ticket keeper"), json!(["2", "3", "1", "5", "4"]));
    desk.ride("move 5 --first --ticket second").exits(0).says("only an operator");
    assert_eq!(desk.queued("job", "--ticket keeper"), json!(["3", "1", "5", "2", "4"]));
    desk.ride("priority 1 5 --ticket second").exits(2).says("only its owner");
    desk.ride("priority 1 5 --ticket stranger").exits(2).says("no job 1");
    desk.ride("hold first --ticket second").exits(2).says("only an administrator or an operator");
    desk.ride("hold nobody --ticket keeper").exits(2).says("no account `nobody`");
    desk.ride("move 4 --first --ticket keeper").exits(0);
    desk.ride("hold first --ticket keeper").exits(0);

    desk.configure(&node, &settings(1));
    desk.ride("wait 2 --dir n0").exits(0);
    desk.ride("queue --ticket first").exits(0).prints("jobs are held");
    desk.configure(&node, "[queue.other]");
    desk.ride("status 1 --dir n0").exits(0).prints("`lab` has been removed");
    desk.ride("move 1 --queue other --ticket first").exits(0);
    desk.ride("wait 1 --dir n0").exits(0);
    desk.configure(&node, &settings(1));
    let wait = desk.start("wait 3 --ticket first");
    until("the terminal says why", || wait.stderr().contains("jobs are held"));
    desk.ride("release first --ticket keeper").exits(0);
    wait.end().exits(0);
    assert_eq!(Vec::from_iter(desk.log().starts.iter().map(|start| start.0)), [4, 5, 2, 1, 3]);
}

#[test]
fn limits_of_time_and_width_end_or_refuse_a_job_and_say_so() {
    let desk = Desk::with("A : 'sleep 600';");
    desk.write("long.ride", "A : 'sleep 600' with time = '1h';");
    desk.write("wide.ride", "A : 'touch A' with cores = 2;");
    let node = desk.found("n0", "--slots 4");
    let settings =
        "[queue.brief]\njob_time = '1s'\n[queue.quick]\nclosure_time = '1s'\nclosure_time_max = '2s'
        [queue.narrow]\nslots_per_job = 1\n[queue.default]\nrunning_jobs = 0";
    desk.configure(&node, settings);
    let cases = [
        ("main.ride --queue brief", "run time of 1s that the queue `brief` allows"),
        ("main.ride --queue quick", "time limit of 1s"),
        ("long.ride --queue quick", "time limit of 2s"),
    ];
    let jobs = cases.map(|(job, cause)| (desk.start(&format!("submit {job} --dir n0")), cause));
    jobs.into_iter().for_each(|(job, cause)| drop(job.end().exits(1).says(cause)));
    desk.ride("submit wide.ride --queue narrow --dir n0")
        .exits(2)
        .says("needs 2 cores")
        .says("1 slot for each job");

    desk.ride("submit wide.ride --detach --dir n0").exits(0);
    desk.configure(&node, "[queue.default]\nslots_per_user = 1");
    desk.await_remark(4, "n0", "a closure needs 2 cores");
    desk.configure(&node, "");
    desk.ride("wait 4 --dir n0").exits(0);
    let states = desk.ride("jobs --json --dir n0").exits(0).json();
    let queues = states.as_array().unwrap().iter().map(|job| job["queue"].as_str().unwrap());
    assert_eq!(BTreeSet::from_iter(queues), ["brief", "default", "quick"].into());
}
