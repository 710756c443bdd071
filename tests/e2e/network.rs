//! Joined nodes, each a process with its own folder.

use serde_json::json;

use crate::support::{Desk, shares, until};

#[test]
fn five_nodes_each_run_a_fair_part_whichever_gets_the_job() {
    let desk = Desk::with("Nap.i : 'sleep 0.05; touch Nap' for i in 0..200;");
    for node in &desk.network(5, "--slots 1") {
        let shares =
            shares(&desk.ride(&format!("submit main.ride --json --dir {}", node.dir)).exits(0).json());
        assert_eq!((shares.len(), shares.iter().sum()), (5, 200));
        assert!(shares.iter().all(|&ran| ran >= 20), "submitted to {}: {shares:?}", node.dir);
    }
}

#[test]
fn a_node_that_joins_mid_job_takes_work() {
    let desk = Desk::with(
        "N.i : 'meet 2; echo $i > N' for i in 0..10; Total = N.* : system.sum; () = Total : home.'save total';",
    );
    let first = desk.found("first", "--slots 1");
    let submit = desk.start("submit main.ride --json --dir first");
    desk.await_file("met");
    let _second = desk.join("second", &first, "--slots 1");
    let shares = shares(&submit.end().exits(0).json());
    assert!(shares.len() == 2 && !shares.contains(&0), "{shares:?}");
    assert_eq!(desk.read("total"), "45\n");
}

#[test]
fn a_short_job_gets_slots_beside_an_endless_one() {
    let desk = Desk::with("N.i : 'touch N' for i in 0..20;");
    desk.write("endless.ride", "N.i : 'touch $HERE/started N; sleep 0.02' for i in 0..10000000;");
    let nodes = desk.network(2, "--slots 1");
    let endless = desk.detach("endless.ride", &nodes[0]);
    desk.await_file("started");
    desk.ride("submit main.ride --dir n1").exits(0);
    let ran = || desk.status(endless, &nodes[0])["closures"]["ran"].as_u64().unwrap();
    let before = ran();
    until("the endless job goes on", || ran() > before);
}

#[test]
fn a_job_spans_two_clusters() {
    let desk = Desk::with(
        "A.i : 'meet 4; seq $i 5000 > A' for i in 0..8;
         Pair.i.j = A.i A.j : r = 'cat a b | wc -l > r' a b where i < j;
         Total = Pair.*.* : system.sum; () = Total : home.'save total';",
    );
    desk.write("clash.ride", "A.* : 'touch A/1'; B.* : 'touch B/1'; C.i = A.i : cp; C.i = B.i : cp;");
    let home = desk.network(2, "--slots 1");
    let away = ["away0", "away1"].map(|name| desk.join(name, &home[0], "--slots 1 --cluster away"));
    desk.await_members(&home[1], 4);
    let members = desk.ride("nodes --json --dir n1").exits(0).json();
    let members = members.as_array().unwrap();
    assert_eq!(members.iter().filter(|member| member["cluster"] == "away").count(), away.len());
    assert!(members.iter().all(|member| member["slots"] == 1 && member["id"].is_string()));

    desk.ride("submit main.ride --dir n1").exits(0);
    let lines: u32 = (0..8).map(|i| 7 * (5001 - i)).sum();
    assert_eq!(desk.read("total"), format!("{lines}\n"));
    desk.ride("submit clash.ride --dir n1").exits(1).says("C.1");
}

#[test]
fn a_node_with_no_slots_takes_jobs_and_runs_no_code() {
    let desk = Desk::with(
        "N.i : 'echo $RIDE_NODE > N' for i in 0..20; All = N.* : 'sort -u N/* > All'; () = All : home.'save all';",
    );
    let index = desk.found("index", "--slots 0");
    let submit = desk.start("submit main.ride --dir index");
    until("the job says that it waits for a slot", || submit.stderr().contains("slot"));
    let _worker = desk.join("worker", &index, "--slots 1");
    submit.end().exits(0);
    let members = desk.ride("nodes --json --dir index").exits(0).json();
    let worker = members.as_array().unwrap().iter().find(|member| member["slots"] == 1).unwrap();
    assert_eq!(json!(desk.read("all").trim()), worker["id"]);
}

#[test]
fn large_files_and_folders_cross_nodes_whole() {
    // Each `Tree` is made on its own node, so two of the three must travel.
    let desk = Desk::with(
        "Noise : home.'load noise';
         Tree.i = Noise : '''meet 3; mkdir -p Tree/empty 'Tree/a b'; cp Noise 'Tree/a b/noise'
             printf '#!/bin/sh\\necho %s\\n' $i > Tree/tool; chmod +x Tree/tool''' for i in 0..3;
         All = Tree.* : 'cp -rL Tree All';
         () = All : home.'save all';",
    );
    desk.shell("head -c 20000000 /dev/urandom > noise").exits(0);
    let _nodes = desk.network(3, "--slots 1");
    desk.ride("submit main.ride --ticket n1/ticket").exits(0);
    let check =
        "for tree in all/*; do cmp noise \"$tree/a b/noise\" && test -d $tree/empty && $tree/tool; done";
    assert_eq!(desk.shell(check).exits(0).stdout, "0\n1\n2\n");
}

#[test]
fn a_terminal_whose_only_node_dies_exits_with_3() {
    let desk = Desk::with("X : 'touch $HERE/started; await never';");
    let mut node = desk.found("n", "");
    let submit = desk.start("submit main.ride --dir n");
    desk.await_file("started");
    node.process.kill();
    submit.end().exits(3).says("node");
}

#[test]
fn a_killed_terminal_leaves_its_job_running() {
    let desk = Desk::with(
        "X : 'echo $RIDE_JOB > $HERE/job; touch $HERE/started; await go; echo made > X';
                           () = X : home.'save x';",
    );
    let _node = desk.found("n", "");
    let mut submit = desk.start("submit main.ride --dir n");
    desk.await_file("started");
    submit.kill();
    desk.write("go", "");
    desk.ride(&format!("wait {} --dir n", desk.read("job"))).exits(0);
    assert_eq!(desk.read("x"), "made\n");
}

#[test]
fn code_sees_its_job_and_cores_and_never_the_ticket() {
    let desk =
        Desk::with("X : 'echo $RIDE_JOB $RIDE_CORES ${RIDE_TICKET-none} > X'; () = X : home.'save x';");
    desk.shell("RIDE_TICKET=secret ride run main.ride").exits(0);
    assert_eq!(desk.read("x"), "1 1 none\n");
}
