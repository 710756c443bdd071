//! What a node finds on its machine, what it is told of it, and what closures then see.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Desk, Process, each, skip, until};

/// A node that talks, unlike those of [`Desk::found`]. `prefix` is shell text that goes before its command.
pub fn start_node(desk: &Desk, prefix: &str, options: &str) -> (Process, Value) {
    let script = format!("exec env {prefix} ride-node join --dir node --listen 127.0.0.1:0 {options}");
    let mut node = Process::spawn(desk.command("bash").args(["-c", &script]).stdin(Stdio::null()));
    until("the node has started", || {
        assert!(node.is_running(), "{}", node.stderr());
        node.stdout().contains("founded the network")
    });
    let member = desk.ride("nodes --json --dir node").exits(0).json()[0].clone();
    (node, member)
}

/// Why a member lacks something.
pub fn lack<'a>(member: &'a Value, what: &str) -> Option<&'a str> {
    member["lacks"].as_array().unwrap().iter().find(|lack| lack["what"] == what)?["why"].as_str()
}

fn own_cpus() -> Vec<usize> {
    let set = rustix::thread::sched_getaffinity(None).unwrap();
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

const AFFINITIES: &str = "
    Seen.i : 'grep Cpus_allowed_list /proc/self/status | cut -f2 > Seen' for i in 0..8 with cores = 1;
    All = Seen.* : 'sort -u Seen/* > All';
    () = All : home.'save seen';";

#[test]
fn a_node_keeps_to_the_cpus_that_it_was_given() {
    let (desk, cpu) = (Desk::with(AFFINITIES), own_cpus().pop().unwrap());
    let (_node, member) = start_node(&desk, &format!("taskset -c {cpu}"), "");
    assert_eq!([&member["slots"], &member["cores"]], [1, 1]);
    assert_eq!(member["domains"], json!([{ "cpus": [cpu] }]));
    desk.ride("submit main.ride --dir node").exits(0);
    assert_eq!(desk.read("seen"), format!("{cpu}\n"));
}

#[test]
fn a_synthetic_machine_with_two_sockets_is_seen_and_pins_nothing() {
    if !cfg!(feature = "hwloc") {
        return skip("it was built without the feature hwloc");
    }
    let (desk, cpu) = (Desk::with(AFFINITIES), own_cpus().pop().unwrap());
    let prefix =
        format!("HWLOC_SYNTHETIC='pack:2 numa:1 core:2 pu:2(indexes=0,4,1,5,2,6,3,7)' taskset -c {cpu}");
    desk.write("node.toml", "[[gpu]]\ndomain = 1");
    let (_node, member) = start_node(&desk, &prefix, "--slots 8 --config node.toml");
    assert_eq!(member["domains"], json!([{ "cpus": [0, 4, 1, 5] }, { "cpus": [2, 6, 3, 7] }]));
    assert_eq!([&member["cores"], &member["devices"][0]["domain"]], [8, 1]);
    desk.ride("submit main.ride --dir node").exits(0);
    assert_eq!(desk.read("seen"), format!("{cpu}\n"));
}

#[test]
fn nodes_shows_what_a_node_has_and_lacks() {
    let desk = Desk::new();
    desk.write("../config/ride/worker", "#!/bin/sh\n");
    desk.write(
        "../config/ride/node.toml",
        "memory = '1G'
         opencl = false
         gpu = [{ name = 'Paper 9000', memory = '80G' }]
         [executor.fpga]
         command = ['./worker']
         device = [{ name = 'Board A', domain = 0 }]",
    );
    let (node, member) = start_node(&desk, "RIDE_PYTHON=/no/python CC='cc -m64'", "--memory 1.5G --tag big");
    assert_eq!(member["memory"], 3_u64 << 29);
    assert_eq!([&member["executors"], &member["tags"]], [&json!(["c", "fpga", "linux"]), &json!(["big"])]);
    let gpu = json!({ "name": "Paper 9000", "kind": "gpu", "memory": 80_u64 << 30, "domain": null, "executors": [] });
    assert_eq!(member["devices"][0], gpu);
    let why = "$RIDE_PYTHON is `/no/python`, and there is no such program";
    assert_eq!(lack(&member, "python"), Some(why));
    assert!(node.stderr().contains(why));

    let text = desk.ride("nodes --dir node").exits(0).stdout;
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in
        ["1.5G c,fpga,linux voter,leader big", "gpu 80G - - Paper 9000", "other - 0 fpga Board A", why]
    {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

#[test]
fn a_bad_configuration_is_refused_by_name_and_stops_no_query() {
    let desk = Desk::with("A : system.'calc 1' with keep;");
    desk.write("bad.toml", "opencl = true\nmemroy = '1G'");
    let join = "ride-node join --dir node --listen 127.0.0.1:0";
    for command in [join, "ride run main.ride", "ride run main.ride --nodes 2", "ride check main.ride"] {
        desk.shell(&format!("{command} --config bad.toml"))
            .exits(2)
            .says("bad.toml: line 2: unknown field `memroy`");
        desk.shell(&format!("RIDE_CONFIG=gone.toml {command}")).exits(2).says("gone.toml: No such file");
    }
    desk.shell(&format!("{join} --memory 512")).exits(2).says("such as 8G");
    assert!(!desk.has("node"));
    desk.ride("run main.ride").exits(0);
    desk.shell("RIDE_CONFIG=bad.toml ride get 1 A").exits(0).prints("1\n");
}

#[test]
fn each_closure_sees_only_its_own_gpus() {
    each(["", "--nodes 1"], |nodes| {
        let desk = Desk::with(
            r#"One.i : 'touch "$HERE/on$i"; await on$((1 - i)); echo "$CUDA_VISIBLE_DEVICES" > One'
                   for i in 0..2 with gpus = 1;
               Both = One.* : 'sort One/* > Both; echo "$CUDA_VISIBLE_DEVICES" >> Both' with gpus = 2;
               All = Both : 'cat Both > All; echo "[$CUDA_VISIBLE_DEVICES]" >> All';
               () = All : home.'save seen';"#,
        );
        desk.write("node.toml", "opencl = false\ngpu = [{ id = '3' }, { id = 'GPU-b' }]");
        desk.ride(&format!("run main.ride --slots 2 --config node.toml {nodes}")).exits(0);
        assert_eq!(desk.read("seen"), "3\nGPU-b\n3,GPU-b\n[]\n");
    });
}

#[test]
fn the_nodes_of_a_run_do_not_share_a_gpu() {
    let desk = Desk::with(
        r#"Gpu.i : 'mkdir "$HERE/busy"; sleep 0.2; rmdir "$HERE/busy"; echo $RIDE_NODE > Gpu'
               for i in 0..6 with gpus = 1;
           Cpu.i : 'meet 3; echo "[${CUDA_VISIBLE_DEVICES-unset}]" > Cpu' for i in 0..6;
           All = Gpu.* Cpu.* : 'sort -u Gpu/* | wc -l > All; sort -u Cpu/* >> All';
           () = All : home.'save seen';"#,
    );
    desk.write("node.toml", "opencl = false\n[[gpu]]");
    desk.ride("run main.ride --nodes 3 --slots 1 --config node.toml").exits(0);
    assert_eq!(desk.read("seen"), "1\n[]\n");
}

#[test]
fn closures_that_wait_for_a_gpu_hold_up_no_other() {
    let desk = Desk::with(
        r#"Gpu.i : 'mkdir "$HERE/busy"; touch "$HERE/held"; await free; rmdir "$HERE/busy"; touch Gpu'
               for i in 0..5 with gpus = 1;
           Go : 'await held; touch Go';
           Cpu.i = Go : 'touch Cpu' for i in 0..5;
           Free = Cpu.* : 'touch "$HERE/free" Free';"#,
    );
    desk.write("node.toml", "opencl = false\n[[gpu]]");
    desk.ride("run main.ride --slots 2 --config node.toml").exits(0);
}

#[test]
fn a_node_uses_the_nvidia_gpus_that_it_may_see() {
    let desk = Desk::with("A : 'echo $CUDA_VISIBLE_DEVICES > A' with gpus = 1; () = A : home.'save seen';");
    desk.write("node.toml", "opencl = false");
    let rows = "GPU-aaa, 00000000:01:00.0, 1024, Paper A\nGPU-bbb, 00000000:02:00.0, 2048, Paper B";
    desk.write("../tools/nvidia-smi", format!("#!/bin/sh\necho '{rows}'\n"));
    desk.shell("CUDA_VISIBLE_DEVICES=1 ride run main.ride --config node.toml").exits(0);
    assert_eq!(desk.read("seen"), "GPU-bbb\n");
    desk.shell("CUDA_VISIBLE_DEVICES= ride run main.ride --config node.toml").exits(1).says("GPU");

    desk.write("../tools/nvidia-smi", "#!/bin/sh\necho 'Driver/library version mismatch'; exit 18\n");
    desk.ride("run main.ride --config node.toml")
        .exits(1)
        .says("(exit status 18): Driver/library version mismatch");
}

#[test]
fn a_run_looks_for_devices_only_if_its_program_or_code_mentions_them() {
    let desk = Desk::with("use 'tool'; A : 'cat tool > A';");
    desk.write("../tools/nvidia-smi", "#!/bin/sh\ntouch \"$HERE/asked\"\n");
    for (tool, asked) in [("plain", false), ("with gpus = 1", true)] {
        desk.write("tool", tool);
        desk.ride("run main.ride").exits(0);
        desk.ride("run main.ride --nodes 1").exits(0);
        assert_eq!(desk.has("asked"), asked);
    }
}
