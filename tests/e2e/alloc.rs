//! Nodes in the allocations of a real Slurm, and `ride alloc` with that and with a real ssh server.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::Lab;
use crate::support::{Desk, Process, until};

/// Six closures that note their runs, and wait for the file `go`.
const GATED: &str = "Part.i : 'echo $i >> $HERE/runs; until [ -e $HERE/go ]; do sleep 0.1; done; seq 5000 > Part' for i in 0..6;
    All = Part.* : 'cat Part/* | wc -l > All'; () = All : home.'save all';";

fn slurm() -> Option<Lab> {
    Lab::new("slurm", "slurmctld slurmd sbatch munged ip", GATED)
}

#[track_caller]
fn await_line(process: &Process, text: &str) {
    let mut shown = 0;
    until(text, || {
        let said = process.stderr();
        // The harness shows this only if the test fails.
        eprint!("{}", &said[std::mem::replace(&mut shown, said.len())..]);
        said.contains(text)
    });
}

fn await_runs(desk: &Desk, count: usize) {
    until(&format!("{count} closures have started"), || {
        desk.has("runs") && desk.read("runs").lines().count() >= count
    });
}

/// The start of the ticket, which all tickets of its network share.
fn secret(desk: &Desk) -> String {
    desk.read("home/ticket")[..50].to_owned()
}

/// A member's cluster, host, slots, memory in MiB, and GPUs.
fn share(member: &Value) -> Value {
    let gpus = member["devices"].as_array().unwrap().iter().filter(|device| device["kind"] == "gpu").count();
    json!([
        member["cluster"],
        member["host"],
        member["slots"],
        member["memory"].as_u64().unwrap() >> 20,
        gpus
    ])
}

#[test]
fn nodes_take_their_shares_and_their_ends_from_slurm() {
    let Some(lab) = slurm() else { return };
    let _founder = lab.found();
    for (options, node) in [
        ("-w h1 -c 2 --mem 1G --gres gpu:1 -t 5", ""),
        ("-w h1 -c 1 --mem-per-cpu 300 -t 30", ""),
        ("-w h2 -c 2 -t 5", "--cluster mine --slots 7 --memory 2G --lifetime 3m"),
    ] {
        lab.shell(&format!("sbatch {options} --wrap 'exec ride-node join home/ticket {node}'")).exits(0);
    }
    until("all three have joined", || lab.workers().len() == 3);
    let mut workers = lab.workers();
    workers.sort_by_key(|member| member["cluster"].to_string());
    let expected = json!([
        ["mine", "h2", 7, 2048, 0],
        ["slurm-lab-1", "h1", 2, 1024, 1],
        ["slurm-lab-2", "h1", 1, 300, 0]
    ]);
    assert_eq!(Value::from_iter(workers.iter().map(share)), expected);
    let minutes = workers.iter().map(|member| (member["lifetime"].as_f64().unwrap() / 60.0).ceil());
    assert_eq!(Vec::from_iter(minutes), [3.0, 5.0, 30.0]);
    assert_eq!(lab.desk.list("../state/ride"), ["h1-slurm-1", "h1-slurm-2", "h2-slurm-3"]);
    until("the node has greeted", || lab.desk.read("slurm-1.out").contains("joined the network"));
    assert!(!lab.desk.read("slurm-1.out").contains(&secret(&lab.desk)));
}

#[test]
fn a_founder_in_an_allocation_runs_a_closure_that_starts_a_node_of_its_own() {
    let Some(lab) = slurm() else { return };
    let start = "ride-node join --listen 127.0.0.1:0";
    lab.desk.write(
        "inner",
        format!("#!/bin/sh\n{start} --dir in >&2 & until [ -e in/ticket ]; do sleep 0.1; done; ride nodes --json --dir in"),
    );
    lab.desk.write("main.ride", "Seen : '$HERE/inner > Seen'; () = Seen : home.'save inner.json';");
    let script = format!(
        "#!/bin/sh\n{start} & until ride nodes --json > outer.json; do sleep 0.1; done; ride submit main.ride; touch over"
    );
    lab.desk.write("job", script);
    lab.shell("sbatch -w h1 -c 3 --mem 500 -t 5 job").exits(0);
    lab.desk.await_file("over");
    let [outer, inner] = ["outer.json", "inner.json"]
        .map(|file| serde_json::from_str::<Value>(&lab.desk.read(file)).unwrap()[0].take());
    assert_eq!((share(&outer), &outer["voter"]), (json!(["slurm-lab-1", "h1", 3, 500, 0]), &json!(true)));
    assert_eq!((&inner["cluster"], &inner["lifetime"]), (&json!("cluster-0"), &Value::Null));
}

#[test]
fn allocations_come_for_a_range_go_when_idle_and_never_show_the_ticket() {
    let Some(lab) = slurm() else { return };
    let _founder = lab.found();
    lab.desk.write("alloc", "#!/bin/sh\nRIDE_TICKET=$(cat home/ticket) exec ride alloc slurm \"$@\"");
    let mut alloc = lab.start("./alloc --max 5 --idle-exit 2s -- -c 2 -t 10");
    let submit = lab.desk.start("submit main.ride --dir home");
    await_runs(&lab.desk, 6);
    // Work that is on its way to a new node may pass for a need of one more, which is cancelled later.
    let states = lab.shell("squeue --noheader --states all --format %T").exits(0).stdout;
    assert!(states.matches("RUNNING").count() == 3 && states.lines().count() <= 4, "{states}");

    // Only `ride alloc` itself has it, in its environment.
    let (secret, processes) = (secret(&lab.desk), lab.processes());
    assert!(processes.contains("--temporary") && processes.matches(&secret).count() == 1);
    let shown = lab
        .shell("scontrol show job --details; scontrol write batch_script 1 -")
        .exits(0)
        .prints("--temporary");
    assert!(!shown.stdout.contains(&secret));
    let holders =
        lab.shell(&format!("grep -rlF {secret} lab/state lab/h? lab/*.log ../state | xargs stat -c %a,%n"));
    assert!(holders.stdout.starts_with("600,") && holders.stdout.lines().count() == 1, "{holders:?}");

    lab.desk.write("go", "");
    submit.end().exits(0);
    assert_eq!(lab.desk.read("all"), "30000\n");
    (1..=3).for_each(|job| await_line(&alloc, &format!("Slurm job {job} has ended")));
    alloc.stop(Signal::TERM);
    assert_eq!(
        [lab.desk.list("../state/ride"), lab.desk.list("lab/tmp")],
        [[""; 0]; 2],
        "{}",
        alloc.stderr()
    );
}

#[test]
fn an_allocation_has_a_node_on_each_host_and_its_cancelling_costs_no_try() {
    let Some(lab) = slurm() else { return };
    let _founder = lab.found();
    let submit = lab.desk.start("submit main.ride --dir home");
    let mut runs = 0;
    for (options, expected) in [
        ("-N 2 -n 3", json!([["slurm-lab-1", "h1", 2, 200, 0], ["slurm-lab-1", "h2", 1, 100, 0]])),
        ("-c 3 -w h1", json!([["slurm-lab-2", "h1", 3, 300, 0]])),
    ] {
        let alloc = lab.start(&format!("ride alloc slurm --dir home --max 1 -- {options}"));
        runs += 3;
        await_runs(&lab.desk, runs);
        let mut workers = lab.workers();
        workers.sort_by_key(|member| member["host"].to_string());
        assert_eq!(Value::from_iter(workers.iter().map(share)), expected);
        alloc.press_ctrl_c();
        alloc.end().exits(0).says("letting 1 allocation go");
        // Only a node that leaves in good order removes its folder.
        assert_eq!((lab.workers().len(), lab.desk.list("lab/tmp").len()), (0, 0));
        assert_eq!(lab.shell("squeue --noheader").exits(0).stdout, "");
    }
    lab.desk.write("go", "");
    let _worker = lab.start("ride-node join home/ticket --dir worker --listen 127.0.0.1:0");
    submit.end().exits(0);
}

#[test]
fn failures_are_told_and_a_pending_job_is_cancelled_when_its_work_is_gone() {
    let Some(lab) = slurm() else { return };
    let _founder = lab.found();
    lab.desk.ride("submit main.ride --detach --dir home").exits(0);
    let alloc = |options| lab.start(&format!("ride alloc slurm --dir home --max 1 --idle-exit 1s {options}"));
    let mut all = ["-- -p nowhere", "--ride-node /no/such/ride-node", "-- -p closed"].map(alloc);
    await_line(&all[0], "Invalid partition name specified; asking again in 4s");
    await_line(&all[1], "/no/such/ride-node: not found");
    await_line(&all[2], "is pending: PartitionDown");
    lab.desk.ride("cancel 1 --dir home").exits(0);
    await_line(&all[2], "is no longer needed");
    until("Slurm's queue is empty", || lab.shell("squeue --noheader").exits(0).stdout.is_empty());
    all.iter_mut().for_each(|alloc| alloc.stop(Signal::TERM));
    assert_eq!(lab.shell("find ../state -name ticket").exits(0).stdout, "");
}

#[test]
fn hosts_get_nodes_over_ssh_which_end_with_the_command() {
    let Some(lab) = Lab::new("sshd", "sshd ssh ssh-keygen ip", GATED) else { return };
    let _founder = lab.found();
    let submit = lab.desk.start("submit main.ride --dir home");
    let command = "ride alloc ssh --dir home -F lab/config --node-args \"--slots 2 --tag 'a \\$b'\"";
    let mut alloc = lab.start(&format!("{command} dead one two"));
    await_runs(&lab.desk, 4);
    await_line(&alloc, "host dead failed: ssh: connect to host 127.0.0.1 port 2223: Connection refused");
    assert!(lab.workers().iter().all(|member| member["tags"] == json!(["a $b"])));
    let processes = lab.processes();
    assert!(processes.contains("ssh-two") && !processes.contains(&secret(&lab.desk)));
    alloc.kill();
    until("the nodes have left", || lab.workers().is_empty() && lab.desk.list("lab/tmp").is_empty());

    lab.desk.write("go", "");
    lab.shell("ln -s \"$(command -v ride-node)\" 'lab/home/my node'").exits(0);
    let mut alloc = lab.start(&format!("{command} --ride-node '~/my node' --idle-exit 2s one"));
    submit.end().exits(0);
    await_line(&alloc, "host one has ended");
    alloc.stop(Signal::INT);
}

#[test]
fn arguments_that_would_be_taken_for_something_else_are_refused() {
    let desk = Desk::new();
    desk.ride("alloc ssh -- -oProxyCommand=true").exits(2).says("cannot begin with `-`");
    desk.ride("alloc ssh a;b").exits(2).says("a host is a name or an address");
    desk.ride("alloc ssh one --node-args --cluster=x").exits(2).says("cannot have --cluster");
    desk.ride("alloc slurm --max 2 -- --array=1-9").exits(2).says("--array cannot be among");
    desk.ride("alloc slurm --max 0").exits(2);
    desk.ride("alloc ssh one").exits(3).says("no node answers");
}
