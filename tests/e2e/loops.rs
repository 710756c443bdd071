//! `while` on real nodes: its room, its logs, and what a kill or a `--resume` repeats.

use crate::resume::{each_way, runs};
use crate::room::CACHE_KIB;
use crate::support::{Desk, each, until};

/// Counts to `N` in a block with `PAD` more lines, and stops in round `STOP` until the test lets it go.
const COUNT: &str = "param N = 10; param STOP = 1000000; param PAD = 0;
    X : '(echo 0; seq $PAD) > X';
    while (Go = X : 'echo $(( $(head -n 1 X) < N )) > Go') (
      X = X : r = '''note X.$round; echo round $round
          if (( round == STOP )); then touch $HERE/stopped; await go; fi
          (echo $(( $(head -n 1 a) + 1 )); seq $PAD) > r''' a;
    )
    Out = X : 'note Out; head -n 1 X > Out'; () = Out : home.'save out';";

#[test]
fn a_loop_over_large_blocks_needs_room_for_a_round_and_the_cache_only() {
    // All rounds' blocks together take 800 MB.
    for (options, nodes) in [("--slots 2", 1), ("--nodes 3 --slots 1", 3)] {
        let desk = Desk::with(
            "Big : 'head -c 4000000 /dev/zero > Big';
             while (Go : system.'calc round < 100') (
               Half = Big : '(echo $round; cat Big) | head -c 4000000 > Half || true';
               Big = Half : 'cp Half Big; (du -sk $HERE/.ride 2> /dev/null || true) | cut -f 1 >> $HERE/used';
             )
             Top = Big : 'head -n 2 Big > Top'; () = Top : home.'save top';",
        );
        desk.ride(&format!("run main.ride {options}")).exits(0);
        assert_eq!(desk.read("top"), "99\n98\n");
        let used_kib: Vec<u64> = desk.read("used").lines().map(|line| line.parse().unwrap()).collect();
        let peak = used_kib.iter().max().unwrap();
        assert!((3_900..50_000 + nodes * CACHE_KIB).contains(peak), "{options}: {used_kib:?}");
    }
}

#[test]
fn a_kill_late_in_a_loop_repeats_only_its_last_rounds() {
    each([(0, 0), (1, 0), (2, 0), (0, 3000), (1, 3000), (2, 3000)], |(victim, pad)| {
        let desk = Desk::with(COUNT);
        let mut nodes = desk.network(3, "--slots 1");
        let submit =
            desk.start(&format!("submit main.ride --set N=120 --set STOP=110 --set PAD={pad} --dir n0"));
        desk.await_file("stopped");
        nodes[victim].process.kill();
        desk.await_recovery(1, &nodes[(victim + 1) % 3]);
        desk.open("go");
        submit.end().exits(0);
        assert_eq!(desk.read("out"), "120\n");
        let runs = desk.runs("X");
        assert_eq!(runs.0.len(), 120);
        // A stored block may have been on the lost node alone, and so may those of the rounds just before it.
        assert!(runs.repeated().len() <= if pad == 0 { 1 } else { 55 }, "{:?}", runs.repeated());
    });
}

#[test]
fn a_kill_late_in_a_loop_of_system_closures_does_not_start_it_again() {
    each(0..3, |victim| {
        let desk = Desk::with(
            "X : system.'calc 0';
             while (Go = X : system.'calc X < 200000') (
               X = X : system.'calc a + 1' a;
               () : 'note Mark.$round; [ $round != 190000 ] || await go' where round % 10000 == 0;
             )
             () = X : home.'save out';",
        );
        let mut nodes = desk.network(3, "--slots 1");
        let submit = desk.start("submit main.ride --dir n0");
        desk.await_runs("Mark.190000", 1);
        nodes[victim].process.kill();
        let survivor = &nodes[(victim + 1) % 3];
        desk.await_recovery(1, survivor);
        // The count of a job that is taken up again begins at its checkpoint.
        let ran = || desk.status(1, survivor)["closures"]["ran"].as_u64().unwrap();
        let mut first = 0;
        until("the job counts again", || {
            first = ran();
            first > 0
        });
        assert!(first > 200_000, "it went on from {first} closures");
        desk.open("go");
        submit.end().exits(0);
        assert_eq!(desk.read("out"), "200000\n");
        assert!(desk.runs("Mark").count() <= 21, "{:?}", desk.runs("Mark"));
    });
}

#[test]
fn resume_reuses_the_rounds_of_a_loop() {
    for (nodes, pad) in [(1, 0), (3, 3000)] {
        each_way(
            nodes,
            || Desk::with(COUNT),
            |desk, command, _| {
                let command = format!("{command} --set PAD={pad}");
                assert_eq!(runs(desk, &format!("{command} --set N=3")), ["Out", "X.0", "X.1", "X.2"]);
                assert_eq!(runs(desk, &format!("{command} --set N=3 --resume")), [""; 0], "{command}");
                assert_eq!(
                    runs(desk, &format!("{command} --set N=5 --resume")),
                    ["Out", "X.3", "X.4"],
                    "{command}"
                );
                assert_eq!(desk.read("out"), "5\n");
            },
        );
    }
}

#[test]
fn logs_show_the_rounds_in_order_wherever_they_ran() {
    // The three closures of a round wait for each other, so each takes a node.
    let desk = Desk::with(
        "U.i : system.'calc 0' for i in 0..3;
         while (Go : system.'calc round < 8') (
           U.i = U.i : r = 'await go; meet 3 met$round; printf \"$round \"; cp a r' a for i in 0..3;
         )",
    );
    let nodes = desk.network(3, "--slots 1");
    desk.detach("main.ride", &nodes[0]);
    let followed = desk.start("logs 1 U.1 --follow --dir n1");
    desk.open("go");
    desk.ride("wait 1 --dir n0").exits(0);
    assert_eq!(followed.end().exits(0).stdout, "0 1 2 3 4 5 6 7 ");
    assert_eq!(desk.ride("logs 1 U.2 --dir n2").exits(0).stdout, "0 1 2 3 4 5 6 7 ");
    let all = desk.ride("logs 1 --dir n2").exits(0).prints("U.0 in round 7 | 7 \n").stdout;
    let rounds: Vec<_> = all.lines().map(|line| line.split_once("| ").unwrap().1).collect();
    assert!(rounds.len() == 24 && rounds.is_sorted(), "{all}");
}

#[test]
fn get_waits_for_the_last_value_of_a_kept_name_and_a_failed_round_is_named() {
    let desk = Desk::with(
        "param LAST = 9; X : system.'calc 0';
         while (Go = X : system.'calc X < 5') (
           X = X : r = 'await go; (( round != LAST )); echo $(( $(< a) + 1 )) > r' a with keep;
         )
         Out = X : system.link with keep;",
    );
    let node = desk.found("n", "");
    desk.detach("main.ride", &node);
    let get = desk.start("get 1 Out --wait --dir n");
    desk.open("go");
    assert_eq!(get.end().exits(0).stdout, "5\n");
    desk.ride("wait 1 --dir n").exits(0);
    assert_eq!(desk.ride("get 1 X --dir n").exits(0).stdout, "5\n");
    desk.ride("submit main.ride --set LAST=3 --dir n")
        .exits(1)
        .says("X failed")
        .says("main.ride:3 with round = 3");
    desk.ride("get 2 Out --wait --dir n").exits(1).says("has ended without Out");
}
