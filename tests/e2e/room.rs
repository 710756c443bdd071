//! What jobs need of the disk.

use crate::support::{Desk, skip};

/// What a node keeps of a job's freed blocks, for recovery and `--resume`.
pub const CACHE_KIB: u64 = 64 << 10;

#[test]
fn blocks_that_are_reduced_at_once_need_room_for_the_slots_and_the_cache_only() {
    // Each reader measures the run's folder while its own 4 MB block is there. All blocks together take 480 MB.
    for (options, nodes) in [("--slots 2", 1), ("--nodes 3 --slots 1", 3)] {
        let desk = Desk::with(
            "Big.i : 'head -c 4000000 /dev/zero > Big' for i in 0..120;
         Used.i = Big.i : '(du -sk $HERE/.ride 2> /dev/null || true) | cut -f 1 > Used';
         All = Used.* : system.cat; () = All : home.'save used';",
        );
        desk.ride(&format!("run main.ride {options}")).exits(0);
        let used_kib: Vec<u64> = desk.read("used").lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(used_kib.len(), 120);
        let peak = used_kib.iter().max().unwrap();
        assert!((3_900..50_000 + nodes * CACHE_KIB).contains(peak), "{options}: {used_kib:?}");
    }
}

#[test]
fn a_full_disk_fails_the_closure_and_leaves_no_partial_block() {
    let desk = Desk::with(
        "Part : 'head -c 3000000 /dev/urandom > Part';
         Whole = Part Part Part Part : system.cat;
         () = Whole : home.'save whole';",
    );
    desk.write(
        "written.ride",
        "Flood : 'head -c 20000000 /dev/urandom > Flood'; () = Flood : home.'save whole';",
    );
    desk.write("small.ride", "Fits : 'head -c 6000000 /dev/urandom > Fits';");
    // The small disk exists only inside the namespace, so every step runs there.
    let on_small_disk = |script: &str| {
        let script = format!("mkdir -p small && mount -t tmpfs -o size=8m none small && {script}");
        desk.write("script", script);
        desk.shell("unshare --user --map-root-user --mount bash script")
    };
    let probe = on_small_disk("true");
    if probe.code != Some(0) {
        return skip(&format!("this user may not mount a small disk: {}", probe.stderr));
    }
    for (file, closure) in [("main.ride", "Whole failed"), ("written.ride", "Flood failed")] {
        let ended = on_small_disk(&format!(
            "ride run {file} --dir small --json; echo exit $? >&2; find small -type f -size +1000k >&2
             ride run small.ride --dir small"
        ));
        let node = ended.json()["nodes"][0]["id"].as_str().unwrap().to_owned();
        let ended =
            ended.exits(0).says(closure).says("exit 1\njob 2 done").says(&node).says("small/1/node-1");
        assert!(ended.stderr.contains("is full") || ended.stderr.contains("No space"), "{}", ended.stderr);
        assert!(!desk.has("whole"));
    }
}
