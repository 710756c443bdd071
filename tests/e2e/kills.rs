//! SIGKILL of a node in the middle of a job. The founder `n0` leads until it is lost.

use std::collections::BTreeSet;

use crate::support::{Desk, each, until};

#[test]
fn a_job_survives_any_one_of_three_nodes_and_repeats_only_what_was_running_there() {
    each([(0, 0), (1, 0), (1, 1), (0, 2)], |(submitter, victim)| {
        let desk = Desk::with(
            "Early.i : 'note Early.$i; meet 3; echo $i > Early' for i in 0..12;
             Sum = Early.* : system.sum;
             Slow.j = Sum : 'note Slow.$j; await go go-$NODE; echo $(( $(< Sum) + j )) > Slow' for j in 0..3;
             Total = Slow.* : system.sum; () = Total : home.'save total';",
        );
        let mut nodes = desk.network(3, "--slots 1");
        let submit = desk.start(&format!("submit main.ride --json --dir n{submitter}"));
        desk.await_runs("Slow", 3);
        nodes[victim].process.kill();
        // One survivor takes the lost closure, while the other's is still running.
        desk.await_recovery(1, &nodes[(victim + 1) % 3]);
        desk.open(&format!("go-n{}", (victim + 1) % 3));
        desk.await_runs("Slow", 4);
        desk.open("go");

        let job = submit.end().exits(0).json();
        assert_eq!(desk.read("total"), "201\n");
        assert_eq!(
            (job["closures"]["ran"].as_u64(), job["closures"]["failed"].as_u64()),
            (Some(18), Some(0))
        );
        desk.runs("Early").assert_once_each(12);
        let slow = desk.runs("Slow");
        assert_eq!((slow.repeated(), slow.count()), (slow.on(&nodes[victim]), 4));
    });
}

#[test]
fn only_large_blocks_that_are_lost_and_still_needed_are_made_again() {
    let desk = Desk::with(
        "Spent.i : 'note Spent.$i; meet 3 spent; seq $i 20000 > Spent' for i in 0..12;
         Lines.i = Spent.i : 'note Lines.$i; wc -l < Spent > Lines';
         Needed.i : 'note Needed.$i; meet 3 needed; seq $i 30000 > Needed' for i in 0..12;
         Made.i = Needed.i : 'note Made.$i; touch Made';
         Sum = Lines.* : system.sum;
         Gate = Sum Made.* : 'note Gate; await go; cp Sum Gate';
         Late.i = Needed.i Gate : 'note Late.$i; echo $(( $(wc -l < Needed) + $(< Gate) )) > Late';
         Total = Late.* : system.sum; () = Total : home.'save total';",
    );
    let mut nodes = desk.network(3, "--slots 1");
    let submit = desk.start("submit main.ride --dir n0");
    desk.await_runs("Gate", 1);
    let needed = desk.runs("Needed");
    let victim = (0..3).max_by_key(|&n| needed.on(&nodes[n]).len()).unwrap();
    nodes[victim].process.kill();
    desk.await_recovery(1, &nodes[(victim + 1) % 3]);
    desk.open("go");

    submit.end().exits(0);
    let lines = |last: u64| (0..12).map(|i| last + 1 - i).sum::<u64>();
    assert_eq!(desk.read("total"), format!("{}\n", lines(30000) + 12 * lines(20000)));
    for family in ["Spent", "Lines", "Made", "Late"] {
        desk.runs(family).assert_once_each(12);
    }
    // A block that was read elsewhere, or took long to make, has a copy.
    let needed = desk.runs("Needed");
    assert!(!needed.repeated().is_empty(), "{needed:?}");
    assert!(needed.repeated().is_subset(&needed.on(&nodes[victim])), "{needed:?}");
    assert_eq!(needed.count(), 12 + needed.repeated().len(), "{needed:?}");
}

#[test]
fn one_job_outlives_each_node_in_turn_as_they_are_killed_and_started_again() {
    let desk = Desk::with(
        "Sum.0 : '(echo 1; seq 3000) > Sum';
         Part.r.i = Sum.r : '''note Part.$r.$i; await go-$r
             (echo $(( $(head -n 1 Sum) + i )); seq 3000) > Part''' for r in 0..3, i in 0..6;
         Sum.(r+1) = Part.r.(0..6) : '(echo $(( $(head -qn 1 Part/* | paste -sd +) )); seq 3000) > Sum';
         Last = Sum.3 : 'head -n 1 Sum > Last'; () = Last : home.'save last';",
    );
    let mut nodes = desk.network(3, "--slots 1");
    let submit = desk.start("submit main.ride --dir n0");
    for round in 0..3 {
        desk.await_runs(&format!("Part.{round}"), 3);
        nodes[round].process.kill();
        desk.restart(&mut nodes[round..=round]);
        desk.open(&format!("go-{round}"));
    }
    submit.end().exits(0);
    assert_eq!(desk.read("last"), "861\n");
    nodes.iter().for_each(|node| desk.await_members(node, 3));
}

#[test]
fn readers_before_and_after_a_kill_see_the_same_random_bytes() {
    each([100, 100_000], |size| {
        let desk = Desk::with(
            "param SIZE = 0;
             Noise.i : 'note $i.Noise; meet 3; head -c $SIZE /dev/urandom > Noise' for i in 0..12;
             Before.i = Noise.i : 'note $i.Before; sha256sum < Noise > Before';
             Gate = Before.* : 'note Gate; await go; touch Gate';
             After.i = Noise.i Gate : 'sha256sum < Noise > After';
             () = Before.i : home.'save before/$i'; () = After.i : home.'save after/$i';",
        );
        let hashes = |folder: &str| (0..12).map(|i| desk.read(&format!("{folder}/{i}"))).collect::<Vec<_>>();
        let mut nodes = desk.network(3, "--slots 1");
        let submit = desk.start(&format!("submit main.ride --set SIZE={size} --dir n0"));
        desk.await_runs("Gate", 1);
        until("the first hashes are saved", || (0..12).all(|i| desk.has(&format!("before/{i}"))));
        let provisional = hashes("before");

        let runs = desk.runs("");
        let only_at = |n: usize| {
            let there = runs.on(&nodes[n]);
            (0..12)
                .filter(|i| ["Noise", "Before"].iter().all(|f| there.contains(&*format!("{i}.{f}"))))
                .count()
        };
        let victim = (0..3).max_by_key(|&n| only_at(n)).unwrap();
        nodes[victim].process.kill();
        desk.await_recovery(1, &nodes[(victim + 1) % 3]);
        desk.open("go");

        submit.end().exits(0);
        assert_eq!(hashes("before"), hashes("after"));
        assert_eq!(hashes("after").iter().collect::<BTreeSet<_>>().len(), 12);
        // Small blocks are in their receipts. Large ones were lost, so their saves had to be written again.
        assert_eq!(hashes("before") == provisional, size == 100, "{:?}", desk.runs(""));
    });
}

#[test]
fn a_job_survives_nine_of_ten_nodes_outside_cluster_0() {
    let desk = Desk::with(
        "Big.i : 'meet 10; seq $i 5000 > Big' for i in 0..20;
         Lines.i = Big.i Big.((i+7)%20) : r = 'note Lines.$i; await go; cat a b | wc -l > r' a b;
         Total = Lines.* : system.sum; () = Total : home.'save total';",
    );
    let home = desk.found("home", "--slots 1");
    let join = |n| desk.join(&format!("away{n}"), &home, &format!("--slots 1 --cluster away{}", n % 2));
    let mut away: Vec<_> = (0..9).map(join).collect();
    let submit = desk.start("submit main.ride --dir home");
    desk.await_runs("Lines", 5);
    away.iter_mut().for_each(|node| node.process.kill());
    desk.open("go");
    submit.end().exits(0);
    assert_eq!(desk.read("total"), format!("{}\n", 2 * (0..20).map(|i| 5001 - i).sum::<u32>()));
    desk.await_members(&home, 1);
}

#[test]
fn a_closure_that_kills_its_nodes_fails_and_the_rest_finishes() {
    each([1, 3], |count| {
        let desk = Desk::with(
            "Bomb : 'note Bomb; kill -KILL $NODE_PID; await never';
             Good.i : 'echo $i > Good' for i in 0..30;
             Total = Good.* : system.sum; () = Total : home.'save total';",
        );
        let mut nodes = desk.network(count, "--slots 2");
        // Its node may die before it has answered.
        let _submit = desk.start("submit main.ride --detach --dir n0");
        until("the job has failed", || {
            for node in &mut nodes {
                if !node.process.is_running() {
                    desk.relaunch(node, "");
                }
            }
            desk.ride("status 1 --dir n0").stdout.contains("job 1 failed")
        });
        desk.ride("wait 1 --dir n0").exits(1).says("Bomb failed").says("lost");
        assert_eq!(desk.read("total"), "435\n");
        assert!((2..=5).contains(&desk.runs("Bomb").count()), "{:?}", desk.runs("Bomb"));
    });
}
