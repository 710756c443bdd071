//! Node folders that earlier versions wrote must open whole. Each folder in `tests/fixtures` is one.
//!
//! Before a change to a stored format, add one with `scripts/fixture NAME`. Never rewrite an old one.

use std::fs;

use rustix::process::Signal;

use crate::support::{Desk, Process, lines, until};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const BEFORE_ACCOUNTS: [&str; 2] = ["version-1", "version-1-monitored"];

const DONE: &str = "
    Text : home.'load text';
    Kept = Text : 'note Kept; tac Text > Kept' with keep;
    Count = Kept : 'note Count; wc -l < Kept > Count';
    () = Count : home.'save count';";

const FAILED: &str = "Bad : 'echo reactor melted; exit 7';";

const SUSPENDED: &str = "
    Text : home.'load text';
    Part.i : 'note Part.$i; seq $(( 2000 ** i )) > Part' for i in 0..2;
    Gate = Part.* : 'note Gate; await go; touch Gate';
    Out = Gate Part.* Text : 'note Out; cat Part/* Text > Out';
    () = Out : home.'save out';";

const QUEUES: &str = "[queues]\ndefault = 'batch'\n[queue.batch]\nslots_per_user = 7\n";

/// It is run as the operator, and leaves jobs 4 and 5: an upload and a run.
const SHARE: &str = "set -e; export RIDE_DIR=n
    echo first secret | ride user add analyst --org lab --role moderator
    ride user add leaver --no-password; ride user remove leaver; ride user add guest --no-password
    ride config set queues.toml; ride hold guest; ride invite --volunteer --label library
    ride token new --user analyst --label script > token; unset RIDE_DIR
    sed 's/note [A-Za-z]*; //' done.ride > counter.ride
    ride app upload counter 1.0 counter.ride --description 'Counts lines' --ticket token
    ride app run counter --ticket token";

fn desk() -> Desk {
    let desk = Desk::new();
    for (file, text) in [("done.ride", DONE), ("failed.ride", FAILED), ("suspended.ride", SUSPENDED)] {
        desk.write(file, text);
    }
    desk.write("text", lines(1500));
    desk
}

#[test]
fn every_stored_folder_opens_whole() {
    let fixtures: Vec<_> = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        let desk = desk();
        desk.shell(&format!("cp -r '{}' n", fixture.display())).exits(0);
        let node = desk.found("n", "--slots 2");
        assert_eq!(
            [1, 2, 3].map(|job| desk.status(job, &node)["state"].clone()),
            ["done", "failed", "suspended"]
        );
        assert_eq!(desk.status(1, &node)["closures"]["ran"], 4);
        let has_chronicles = desk.has("n/books/usage-1");
        let report = desk.ride("report 1 --json --dir n").exits(0).json();
        assert_eq!(report["totals"]["done"], 4);
        assert_eq!(report["timeline"].as_array().unwrap().is_empty(), !has_chronicles);
        desk.shell("ride get 1 Kept --dir n | tac | cmp - text").exits(0);
        desk.ride("wait 1 --dir n").exits(0);
        assert_eq!(desk.read("count"), "1500\n");
        desk.ride("wait 2 --dir n").exits(1).says("Bad failed: exit status 7");
        desk.ride("logs 2 Bad --dir n").exits(0).prints("reactor melted");

        desk.ride("resume 3 --dir n").exits(0);
        desk.ride("wait 3 --dir n").exits(0);
        assert!(desk.read("out") == lines(1) + &lines(2000) + &lines(1500));
        let is_shared = !BEFORE_ACCOUNTS.iter().any(|name| fixture.ends_with(name));
        let again = desk.ride("submit done.ride --resume --json --dir n").exits(0).json();
        assert_eq!(again["job"], if is_shared { "6" } else { "4" });
        assert_eq!(again["closures"]["reused"], 2);
        if is_shared {
            check_sharing(&desk);
        }
        assert_eq!(desk.read("runs"), "Out n\n");
        assert!(!node.process.stderr().contains("damaged"), "{}", node.process.stderr());
    }
}

fn check_sharing(desk: &Desk) {
    desk.ride("user add leaver --no-password --dir n").exits(2);
    desk.ride("queues --dir n").exits(0).prints("batch").prints("7").prints("guest");
    desk.ride("invite --list --dir n").exits(0).prints("library");
    desk.shell("ride user ticket --dir n > public; echo first secret | ride login analyst --ticket public")
        .exits(0);
    desk.ride("whoami").exits(0).prints("analyst (moderator of lab)");
    desk.ride("token list").exits(0).prints("script");
    desk.ride("status 1").exits(2).says("no job 1");
    desk.shell("ride get 5 Kept | tac | cmp - text").exits(0);
    desk.ride("app list").exits(0).prints("Counts lines");
    assert_eq!(desk.ride("app run counter --resume --json").exits(0).json()["closures"]["reused"], 2);
}

#[test]
#[ignore = "it writes to the repository; scripts/fixture runs it"]
fn write_a_fixture() {
    let name = std::env::var("RIDE_FIXTURE").expect("the new fixture's name");
    let desk = desk();
    let mut node = desk.found("n", "--slots 2");
    desk.ride("submit done.ride --dir n").exits(0);
    desk.ride("submit failed.ride --dir n").exits(1);
    let job = desk.detach("suspended.ride", &node);
    desk.await_runs("Gate", 1);
    desk.ride(&format!("suspend {job} --dir n")).exits(0);
    desk.open("go");
    until("the gate has finished", || desk.ride("why 3 Gate --json --dir n").stdout.contains("\"made\""));
    desk.write("queues.toml", QUEUES);
    desk.shell(SHARE).exits(0);
    node.process.stop(Signal::QUIT);
    let script = "chmod -R u+w n; rm -rf n/ticket n/socket n/work n/include n/jobs/*/kept; mkdir \"$0\" && cp -r n/. \"$0\"";
    fs::create_dir_all(FIXTURES).unwrap();
    let mut command = desk.command("sh");
    Process::spawn(command.args(["-c", script, &format!("{FIXTURES}/{name}")])).end().exits(0);
}
