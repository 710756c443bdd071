//! Accounts, as people use them through `ride`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Desk, Ended, lines, until};

/// Adds an account with no password, and leaves a token of it in a file of the same name. Gives the token's id.
pub fn enrol(desk: &Desk, name: &str, options: &str) -> String {
    desk.ride(&format!("user add {name} --no-password {options} --dir n0")).exits(0);
    let made = desk.ride(&format!("token new --user {name} --json --dir n0")).exits(0).json();
    desk.write(name, made["token"].as_str().unwrap());
    made["id"].as_str().unwrap().to_owned()
}

fn column(listing: Ended, key: &str) -> Value {
    listing.exits(0).json().as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn a_user_signs_in_changes_the_password_and_signs_out() {
    let desk = Desk::with("A : system.'calc 6 * 7'; () = A : home.'save a';");
    let _node = desk.found("n0", "--slots 1");
    desk.ride("submit main.ride --dir n0").exits(0);
    assert!(!desk.ride("jobs --dir n0").exits(0).stdout.contains("OWNER"));
    desk.shell("echo short | ride user add analyst --dir n0").exits(2).says("at least 8 characters");
    desk.shell(r"printf '\xef\xbb\xbffirst secret\r\n' | ride user add analyst --org lab --dir n0").exits(0);
    desk.shell("ride user ticket --dir n0 > public").exits(0);
    desk.ride("jobs --ticket public").exits(2).says("ride login");
    for name in ["analyst", "nobody"] {
        let login = format!("echo not the secret | ride login {name} --ticket public");
        desk.shell(&login).exits(2).says("the name or the password is wrong");
    }
    desk.shell("echo first secret | ride login analyst --ticket public").exits(0);
    let stored = "../state/ride/login_token";
    assert_eq!(desk.path(stored).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    desk.ride("whoami").exits(0).prints("analyst (user of lab)");
    desk.ride("submit main.ride --ticket public").exits(0);
    assert_eq!(column(desk.ride("jobs --json"), "job"), json!(["2"]));
    desk.ride("jobs --dir n0").exits(0).prints("OWNER").prints("analyst");
    desk.ride("status 1").exits(2).says("no job 1");
    desk.ride("user add another --no-password").exits(2).says("only an administrator");

    desk.shell("ride token new --label script > script").exits(0);
    desk.shell("RIDE_TICKET=$(cat script) ride token list").exits(0).prints("script").prints("login on");
    desk.shell("ride-node join script --dir n1 --listen 127.0.0.1:0").exits(2).says("is for `ride` alone");
    desk.shell(r"printf 'guessed\nsecond secret\n' | ride user passwd").exits(2).says("password is wrong");
    desk.shell(r"printf 'first secret\nsecond secret\n' | ride user passwd").exits(0);
    desk.ride("jobs --ticket script").exits(2).says("revoked");
    desk.shell("echo second secret | ride login analyst --ticket script").exits(0);
    desk.write("copy", desk.read(stored));
    desk.ride("logout").exits(0);
    assert!(!desk.has(stored));
    desk.ride("whoami --ticket copy").exits(2).says("revoked");
    desk.shell("grep -rl 'first secret' n0").exits(1);
}

#[test]
fn a_wait_and_a_followed_log_end_when_their_token_no_longer_shows_the_job() {
    let desk = Desk::with("A : 'echo begun; sleep 600';");
    let _node = desk.found("n0", "--slots 1");
    let [id, ..] = ["owner", "colleague"].map(|name| enrol(&desk, name, "--org lab"));
    desk.ride("submit main.ride --detach --ticket owner").exits(0);
    desk.ride("cancel 1 --ticket colleague").exits(2).says("only its owner");
    desk.shell("ride token new --user owner --expires 1s --dir n0 > brief").exits(0);
    let brief = desk.start("wait 1 --ticket brief");
    let changes = [
        ("colleague", "user set colleague --org works".to_owned(), "no job 1"),
        ("owner", format!("token revoke {id}"), "revoked"),
    ];
    for (name, change, cause) in changes {
        let [wait, log] =
            ["wait", "logs -f"].map(|command| desk.start(&format!("{command} 1 --ticket {name}")));
        until("the log is followed", || log.stdout().contains("begun"));
        desk.ride(&format!("{change} --dir n0")).exits(0);
        assert_eq!(desk.ride(&format!("logs 1 --ticket {name}")).exits(2).says(cause).stdout, "");
        [wait, log].into_iter().for_each(|process| assert_ne!(process.end().says(cause).code, Some(0)));
    }
    brief.end().exits(2).says("expired");
    assert_eq!(desk.ride("status 1 --json --dir n0").exits(0).json()["state"], "running");
}

#[test]
fn resume_reuses_only_its_owners_results_and_a_link_is_loaded() {
    let desk = Desk::with("In : home.'link in'; Out = In : 'tac In > Out'; () = Out : home.'save out';");
    desk.write("in", lines(5000));
    let _node = desk.found("n0", "--slots 1");
    ["first", "second"].into_iter().for_each(|name| drop(enrol(&desk, name, "--org lab")));
    let reused = |who: &str| {
        desk.ride(&format!("submit main.ride --resume --json {who}")).exits(0).json()["closures"]["reused"]
            .clone()
    };
    assert_eq!([reused("--ticket first"), reused("--ticket first")], [0, 1]);
    desk.ride("submit main.ride --resume --dry-run --ticket second")
        .exits(0)
        .prints("no earlier job has run it");
    assert_eq!(reused("--ticket second"), 0);
    desk.ride("why 4 Out --ticket second").exits(0).prints("no earlier job that is still on record");
    desk.write("main.ride", desk.read("main.ride").replace("link", "load"));
    assert_eq!([reused("--dir n0"), reused("--dir n0"), reused("--ticket second")], [0, 1, 1]);
    assert!(desk.read("out").starts_with("5000\n4999\n"));
}

#[test]
fn one_users_many_jobs_do_not_push_out_anothers() {
    let desk = Desk::with("A : system.'calc 1';");
    let _node = desk.found("n0", "--slots 1");
    enrol(&desk, "analyst", "");
    desk.ride("submit main.ride --ticket analyst").exits(0);
    desk.shell("for _ in $(seq 101); do ride submit main.ride --dir n0 || exit; done").exits(0);
    let owners = column(desk.ride("jobs --json --dir n0"), "owner");
    assert_eq!((owners.as_array().unwrap().len(), &owners[0]), (100, &json!("analyst")));
}

#[test]
fn accounts_and_a_tokens_terminal_outlive_the_leader_and_a_restart_of_all() {
    let desk = Desk::with("Out = In : system.cat; () = Out : home.'save out';");
    let mut nodes = desk.network(3, "--slots 1");
    let [_, id] = ["analyst", "leaver"].map(|name| enrol(&desk, name, ""));
    let attached = desk.start("submit --open main.ride --ticket analyst");
    until("the job runs", || attached.stderr().contains("job 1 runs"));
    desk.ride(&format!("token revoke {id} --dir n1")).exits(0);
    nodes[0].process.kill();
    desk.await_members(&nodes[1], 2);
    desk.ride("user set analyst --role administrator --dir n2").exits(0);
    desk.write("in", lines(5000));
    desk.ride("put 1 In in --ticket analyst").exits(0);
    desk.ride("close 1 --ticket analyst").exits(0);
    attached.end().exits(0);
    assert_eq!(desk.read("out"), lines(5000));

    nodes[1..].iter_mut().for_each(|node| node.process.kill());
    desk.restart(&mut nodes);
    assert_eq!(
        column(desk.ride("user list --json --ticket analyst"), "role"),
        json!(["administrator", "user"])
    );
    desk.ride("whoami --ticket leaver").exits(2).says("revoked");
}
