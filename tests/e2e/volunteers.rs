//! Volunteers as real processes: honest ones, ones with a broken wrapper, and what their tickets are good for.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Desk, Node, each, until};

const SQUARES: &str = "param N = 300;
    Square.i : r = 'echo $((i * i)) > r' for i in 0..N;
    Sum = Square.* : system.sum;
    () = Sum : home.'save sum';";

fn sum_of_squares(count: u64) -> String {
    format!("{}\n", (0..count).map(|i| i * i).sum::<u64>())
}

impl Desk {
    /// Starts a volunteer under a new invitation, whose ticket is in `NAME.ticket`, and waits until it is listed.
    #[track_caller]
    fn volunteer(&self, name: &str, options: &str) -> (Node, String) {
        let known = self.volunteers();
        let ticket = self.ride(&format!("invite --volunteer --label {name} --dir n0")).exits(0).stdout;
        assert!(ticket.starts_with("ride1-volunteer-") && ticket.lines().count() == 1, "{ticket}");
        self.write(&format!("{name}.ticket"), ticket);
        let mut node = self.launch(name, "--no-probe", &format!("{name}.ticket --slots 1 {options}"), None);
        let mut id = None;
        until(&format!("{name} is listed"), || {
            assert!(node.process.is_running(), "{}", node.process.stderr());
            let is_new =
                |host: &&Value| host["state"] != "gone" && known.iter().all(|it| it["id"] != host["id"]);
            id = self.volunteers().iter().find(is_new).map(|host| host["id"].as_str().unwrap().to_owned());
            id.is_some()
        });
        (node, id.unwrap())
    }

    fn volunteers(&self) -> Vec<Value> {
        self.ride("volunteers --json --dir n0").exits(0).json().as_array().unwrap().clone()
    }

    fn host(&self, id: &str) -> Value {
        self.volunteers().into_iter().find(|host| host["id"] == id).unwrap()
    }
}

#[test]
fn two_hosts_with_wrong_bytes_spoil_nothing_and_are_soon_given_almost_nothing() {
    each([["1", "2"], ["1", "1"]], |wrong| {
        let desk = Desk::with(SQUARES);
        let _member = desk.found("n0", "--slots 1");
        let (_honest, honest) = desk.volunteer("honest", "");
        let faulty = [0, 1].map(|number| {
            desk.write(
                &format!("wrap{number}"),
                format!("#!/bin/sh\n\"$@\" && echo 7{} > r\n", wrong[number]),
            );
            desk.volunteer(&format!("faulty{number}"), &format!("--wrapper ./wrap{number}"))
        });
        let job = desk.ride("submit main.ride --volunteers --json --dir n0").exits(0).json();
        assert_eq!(desk.read("sum"), sum_of_squares(300));
        assert!(job["volunteers"]["ran"].as_u64() > Some(0) && job["volunteers"]["unchecked"] == 0, "{job}");
        let honest = desk.host(&honest);
        assert!(honest["rating"].as_f64() > Some(0.5) && honest["wrong"] == 0, "{honest}");
        for host in faulty.iter().map(|(_, id)| desk.host(id)) {
            assert!((1..=6).contains(&host["wrong"].as_u64().unwrap()), "{host}");
            assert!(host["standing"] == "failing" && host["agreed"] == 0, "{host}");
        }
    });
}

#[test]
fn a_volunteers_ticket_is_good_for_nothing_else_and_can_be_revoked() {
    let desk = Desk::with("Secret : 'seq 5000 > Secret' with keep;");
    let member = desk.found("n0", "--slots 1");
    let (volunteer, id) = desk.volunteer("v", "");
    let job = desk.ride("submit main.ride --json --dir n0").exits(0).json();
    assert_eq!((&job["volunteers"], &desk.host(&id)["agreed"]), (&Value::Null, &0.into()));
    assert_eq!(desk.members(&member).len(), 1);
    for command in
        ["submit main.ride", "find Secret", "get 1 Secret", "logs 1", "nodes", "invite --volunteer"]
    {
        desk.ride(&format!("{command} --ticket v.ticket")).exits(2).says("a volunteer's ticket only lets");
    }
    desk.shell("ride-node join v.ticket --dir w --cluster cluster-0")
        .exits(2)
        .says("cannot join as a member");
    desk.shell("ride-node join n0/ticket --dir w --hours 9-17").exits(2).says("are for volunteers");
    desk.ride("run main.ride --volunteers").exits(2).says("needs a joined network");

    desk.ride("invite --revoke v.ticket --dir n0").exits(0);
    volunteer.process.end().exits(2).says("its invitation has been revoked");
    assert_eq!(desk.host(&id)["state"], "revoked");
    desk.shell("ride-node join v.ticket --dir w --no-probe").exits(2).says("its invitation has been revoked");
    let invitations = desk.ride("invite --list --json --dir n0").exits(0).json();
    assert_eq!((&invitations[0]["label"], &invitations[0]["revoked"]), (&"v".into(), &true.into()));
}

#[test]
fn members_without_slots_get_all_kinds_of_blocks_from_two_volunteers_and_say_when_one_is_not_enough() {
    let desk = Desk::with(
        "use 'double'; param WORD = 'hello'; param SECRET = 'hidden';
         In : home.'load in';
         Parts.* = In : out = 'split -l 2000 in out/p; : > out/empty' in;
         Big.p = Parts.p : r = 'mkdir r; sh double < part > r/twice; echo $WORD; env | grep -c hidden > r/leaks || :' part;
         () = Big.p : home.'save big/$p';
         Again = Parts.* : system.cat; () = Again : home.'save again';",
    );
    desk.write("double", "awk '{ print; print }'");
    desk.write("in", crate::support::lines(3000));
    let members = desk.network(2, "--slots 0");
    let _first = desk.volunteer("first", "");
    let job =
        desk.ride("submit main.ride --volunteers --detach --dir n1").exits(0).stdout.trim().parse().unwrap();
    until("the job says what it waits for", || {
        desk.status(job, &members[0])["remark"]
            .as_str()
            .is_some_and(|it| it.contains("of another invitation"))
    });
    let _second = desk.volunteer("second", "");
    desk.ride(&format!("wait {job} --dir n0")).exits(0).says("5 of them on volunteers");
    assert_eq!(desk.read("again"), desk.read("in"));
    assert_eq!(
        (desk.read("big/paa/twice").lines().count(), desk.read("big/paa/leaks")),
        (4000, "0\n".into())
    );
    until("a volunteer's output is in the logs", || {
        desk.ride(&format!("logs {job} --dir n0")).stdout.contains("hello")
    });
    desk.ride(&format!("why {job} Again --dir n0")).exits(0).prints("a volunteer");
    until("the volunteers have freed their blocks", || {
        desk.list("first/blocks").is_empty() && desk.list("second/blocks").is_empty()
    });
}

#[test]
fn a_volunteer_keeps_its_identity_rating_and_wrapper_and_outlives_its_lender() {
    let desk = Desk::with(SQUARES);
    desk.write("broken", "#!/bin/sh\nexit 1\n");
    let mut members = desk.network(3, "--slots 1");
    let (mut node, id) = desk.volunteer("v", "--wrapper ./broken");
    let failures_after_a_job = |dir: &str| {
        desk.write("slow.ride", "Nap.i : 'sleep 0.2; touch Nap' for i in 0..9;");
        desk.ride(&format!("submit slow.ride --volunteers --dir {dir}")).exits(0);
        desk.ride(&format!("volunteers --json --dir {dir}")).json()[0].clone()
    };
    node.process.stop(Signal::TERM);
    until("it is gone", || desk.host(&id)["state"] == "gone");
    desk.relaunch(&mut node, "");
    until("it is back", || desk.host(&id)["state"] == "idle");
    let before = failures_after_a_job("n0");
    assert!(before["failed"].as_u64() > Some(0) && before["rating"].as_f64() < Some(0.5), "{before}");

    let lender =
        desk.members(&members[0]).iter().position(|member| member["id"] == before["lender"]).unwrap();
    members.remove(lender).process.stop(Signal::TERM);
    until("it has another lender", || {
        let after = &desk.ride(&format!("volunteers --json --dir {}", members[0].dir)).json()[0];
        after["state"] == "idle" && after["lender"] != before["lender"] && after["rating"] == before["rating"]
    });
}

#[test]
fn a_volunteer_outside_its_hours_or_of_another_platform_is_lent_nothing() {
    let desk = Desk::with(SQUARES);
    let _member = desk.found("n0", "--slots 1");
    let day = desk.shell("LC_ALL=C date -d '+3 days' +%a").stdout;
    let (_resting, resting) = desk.volunteer("resting", &format!("--hours {day}"));
    let (_foreign, foreign) = desk.volunteer("foreign", "--platform plan9-mips");
    let job =
        desk.ride("submit main.ride --set N=20 --volunteers=spot-check --json --dir n0").exits(0).json();
    assert_eq!((&job["volunteers"]["ran"], &desk.host(&resting)["state"]), (&0.into(), &"off-hours".into()));
    assert_eq!(desk.host(&foreign)["platform"], "plan9-mips");
}

#[test]
fn a_rule_that_writes_the_time_lowers_no_rating() {
    let desk = Desk::with("A.i : 'sleep 0.1; date +%s > A' for i in 0..6;");
    let _member = desk.found("n0", "--slots 1");
    // A host that is a second late differs from two runs in a row on the member.
    desk.write("late", "#!/bin/sh\n\"$@\" && sleep 1\n");
    let (_host, id) = desk.volunteer("honest", "--wrapper ./late");
    desk.ride("submit main.ride --volunteers --dir n0").exits(0);
    let host = desk.host(&id);
    assert!(host["wrong"] == 0 && host["rating"].as_f64() >= Some(0.5), "{host}");
    desk.ride("submit main.ride --volunteers=spot-check --fail-fast --dir n0").exits(2).says("first failure");
}

#[test]
fn a_block_that_is_damaged_at_the_lender_is_made_again_and_blames_no_host() {
    let desk = Desk::with(
        "Big : 'seq 100000 > Big'; Sum = Big Go : 'cksum < Big > Sum'; () = Sum : home.'save sum';",
    );
    let _member = desk.found("n0", "--slots 0");
    let hosts = ["first", "second"].map(|name| desk.volunteer(name, ""));
    desk.ride("submit main.ride --open --volunteers --detach --dir n0").exits(0);
    desk.ride("get 1 Big --wait --dir n0").exits(0);
    desk.shell("for f in n0/blocks/*; do chmod u+w $f; printf x | dd of=$f conv=notrunc; done").exits(0);
    desk.shell("echo | ride put 1 Go - --dir n0 && ride close 1 --dir n0 && ride wait 1 --dir n0").exits(0);
    assert_eq!(desk.read("sum"), desk.shell("seq 100000 | cksum").stdout);
    assert!(hosts.iter().all(|(_, id)| desk.host(id)["lost"] == 0));
}
