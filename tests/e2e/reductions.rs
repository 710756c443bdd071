//! `with fanin`, `with tolerate` and values per try, through lost nodes and `--resume`.

use crate::resume::runs;
use crate::support::Desk;

/// Each call is noted by its first entry and the lines that it has joined.
const TREE: &str = "param N = 9; param ODD = 0;
Part.i : 'echo $(( i == 4 ? i + ODD : i )) > Part' for i in 0..N;
All = Part.* : 'cat Part/* > All; note All.$(head -n 1 All).$(wc -l < All)' with fanin = 3;
() = All : home.'save all';";

#[test]
fn a_resumed_tree_runs_only_the_calls_whose_entries_have_changed() {
    let desk = Desk::with(TREE);
    assert_eq!(runs(&desk, "run main.ride"), ["All.0.3", "All.0.9", "All.3.3", "All.6.3"]);
    assert_eq!(runs(&desk, "run main.ride --resume"), [""; 0]);
    assert_eq!(runs(&desk, "run main.ride --resume --set ODD=40"), ["All.0.9", "All.3.3"]);
    assert_eq!(desk.read("all"), "0\n1\n2\n3\n44\n5\n6\n7\n8\n");
    assert_eq!(runs(&desk, "run main.ride --resume --set N=10"), ["All.0.10", "All.9.1", "All.9.1"]);
}

#[test]
fn why_tells_of_a_tree_as_of_one_closure() {
    let desk = Desk::with(TREE);
    desk.ride("run main.ride").exits(0);
    let why = desk.ride("why 1 All --json").exits(0).json();
    assert_eq!((why["state"].as_str(), why["size"].as_u64()), (Some("made"), Some(18)), "{why}");
    desk.ride("why 1 All").exits(0).prints("main.ride:3");
}

#[test]
fn a_tree_and_tolerated_failures_outlast_a_node() {
    let desk = Desk::with(
        "Part.i : 'note Part.$i; meet 3; seq $(( i * 3000 + 1 )) $(( i * 3000 + 3000 )) > Part; (( i < 12 ))'
           for i in 0..15 with tolerate;
         All = Part.* : 'note All; meet 3 calls; await go; cat Part/* > All' with fanin = 2;
         () = All : home.'save all';",
    );
    let mut nodes = desk.network(3, "--slots 1");
    let submit = desk.start("submit main.ride --json --dir n0");
    desk.await_runs("All", 3);
    nodes[1].process.kill();
    desk.await_recovery(1, &nodes[0]);
    desk.open("go");
    let job = submit.end().exits(0).says("exit status 1").json();
    assert!(desk.read("all") == crate::support::lines(36000));
    let counts = ["ran", "failed", "skipped"].map(|key| job["closures"][key].as_u64());
    assert_eq!(counts, [Some(12 + 6 + 3 + 2 + 1 + 1), Some(0), Some(3)]);
    assert!((12..15).all(|i| desk.runs("Part").0[&format!("Part.{i}")].len() == 1));
}

#[test]
fn a_tolerated_failure_is_tried_again_by_a_resumed_job() {
    let desk = Desk::with(
        "Run.i : 'note Run.$i; [ $i != 1 -o -e $HERE/mended ]; echo $i > Run' for i in 0..3 with tolerate;
         All = Run.* : system.cat; () = All : home.'save all';",
    );
    assert_eq!(runs(&desk, "run main.ride"), ["Run.0", "Run.1", "Run.2"]);
    assert_eq!(desk.read("all"), "0\n2\n");
    desk.open("mended");
    assert_eq!(runs(&desk, "run main.ride --resume"), ["Run.1"]);
    assert_eq!(desk.read("all"), "0\n1\n2\n");
}

#[test]
fn a_retry_moves_to_a_node_that_has_what_it_asks_for() {
    let desk = Desk::with(
        "Out.i : 'note Try$RIDE_CORES.$i; [ $RIDE_CORES = 3 ] || { meet 2; exit 1; }; touch Out' for i in 0..8
           with cores = (1, 3), retries = 1;",
    );
    let small = desk.found("n0", "--slots 1");
    let large = desk.join("n1", &small, "--slots 3");
    desk.ride("submit main.ride --dir n0").exits(0);
    assert!(!desk.runs("Try1").on(&small).is_empty());
    assert_eq!(desk.runs("Try3").on(&large).len(), 8);
}

#[test]
#[ignore = "it is slow without optimisation"]
fn a_tree_takes_a_hundred_thousand_entries() {
    let desk = Desk::with(
        "Part.i : system.'calc i' for i in 0..100000;
         Sum = Part.* : system.sum with fanin = 2;
         Last = Part.* : 'xargs cat < Part.list | tail -n 1 > Last' with fanin = 500;
         All = Sum Last : system.cat; () = All : home.'save all';",
    );
    desk.ride("run main.ride --nodes 3").exits(0);
    assert_eq!(desk.read("all"), "4999950000\n99999\n");
}
