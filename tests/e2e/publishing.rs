//! Closures that code publishes, on real nodes, and what holds their blocks.

use serde_json::json;

use crate::resume::{each_way, runs};
use crate::support::{Desk, each, until};

/// Sums the numbers from `a` up to `b` by halves. A call for `STOP` waits until the test lets it go.
const SUM: &str = r#"#!/bin/sh
note $a-$b; echo call $a $b
if [ $a-$b = "$(cat $HERE/stop)" ]; then touch $HERE/stopped; await go; fi
if [ $((b - a)) = 1 ]; then { echo $a; seq $PAD; } > r; exit; fi
m=$(( (a + b) / 2 ))
cat >> "$RIDE_PUBLISH" <<END
_half.0 : r = sum for a in $a..$a+1, b in $m..$m+1;
_half.1 : r = sum for a in $m..$m+1, b in $b..$b+1;
@r = _half.0 _half.1 : r = 'echo adding; { echo \$(( \$(head -n 1 x) + \$(head -n 1 y) )); seq \$PAD; } > r' x y;
END
"#;

fn recursion() -> Desk {
    let desk = Desk::with(
        "param N = 4; param PAD = 0; use 'sum';
         Sum : r = sum for a in 0..1, b in N..N+1;
         Out = Sum : 'note Out; head -n 1 Sum > Out'; () = Out : home.'save out';",
    );
    desk.write("sum", SUM);
    desk.write("stop", "");
    desk
}

#[test]
fn a_recursion_survives_any_one_of_three_nodes_and_repeats_little() {
    each([(0, 0), (1, 0), (2, 0), (0, 3000), (1, 3000), (2, 3000)], |(victim, pad)| {
        let desk = recursion();
        desk.write("stop", "16-24");
        let mut nodes = desk.network(3, "--slots 1");
        let submit = desk.start(&format!("submit main.ride --set N=32 --set PAD={pad} --dir n0"));
        // All but the 14 calls below the one that waits.
        desk.await_runs("", 49);
        nodes[victim].process.kill();
        desk.await_recovery(1, &nodes[(victim + 1) % 3]);
        desk.open("go");
        submit.end().exits(0);
        assert_eq!(desk.read("out"), "496\n");
        let runs = desk.runs("");
        assert_eq!(runs.0.len(), 64);
        // Only the leaves make blocks that can be lost.
        assert!(runs.repeated().len() <= if pad == 0 { 2 } else { 26 }, "{runs:?}");
        assert!(pad > 0 || runs.repeated().is_subset(&runs.on(&nodes[victim])), "{runs:?}");
    });
}

#[test]
fn resume_reuses_a_recursion() {
    for (nodes, pad) in [(1, 0), (3, 3000)] {
        each_way(nodes, recursion, |desk, command, _| {
            let command = format!("{command} --set PAD={pad}");
            assert_eq!(runs(desk, &command), ["0-1", "0-2", "0-4", "1-2", "2-3", "2-4", "3-4", "Out"]);
            std::fs::remove_file(desk.path("out")).unwrap();
            assert_eq!(runs(desk, &format!("{command} --resume")), [""; 0], "{command}");
            assert_eq!(desk.read("out"), "6\n");
        });
    }
}

#[test]
fn published_closures_have_logs_and_a_row_of_their_own() {
    let desk = recursion();
    let nodes = desk.network(3, "--slots 1");
    desk.ride("submit main.ride --dir n0").exits(0);
    let logs = |name: &str| {
        let stdout = desk.ride(&format!("logs 1 {name} --dir n1")).exits(0).stdout;
        let mut lines: Vec<_> = stdout.lines().map(str::to_owned).collect();
        lines.sort();
        lines
    };
    assert_eq!(logs("Sum"), ["call 0 4"]);
    assert_eq!(logs("_half.1"), ["call 1 2", "call 2 4", "call 3 4"]);
    assert_eq!(logs("@r"), ["adding"; 3]);
    assert_eq!(logs("_half.*").len(), 6);
    desk.ride("logs 1 _half.2 --dir n1").exits(0).says("no closure that makes _half.2");

    let status = desk.status(1, &nodes[2]);
    let ran =
        status["rules"].as_array().unwrap().iter().map(|rule| rule["closures"]["ran"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(ran), [1, 1, 1, 9]);
    desk.ride("status 1 --dir n2").exits(0).prints("published");
}

#[test]
fn a_publication_that_is_refused_fails_its_publisher_with_the_cause() {
    let cases = [
        ("head -c 5000000 /dev/zero | tr '\\0' '#'", "may have at most 4194304"),
        ("printf '_x : system.\\377;'", "not UTF-8"),
        ("echo '_x : = ;'", "_x : = ;"),
        ("echo \"_x = @nobody : system.link;\"", "nobody"),
        ("echo \"_x : system.'calc 1';\"", "did not write P"),
        ("echo \"@P : system.'calc 1'; _x = find.'hot' : system.cat;\"", "find"),
    ];
    for (code, cause) in cases {
        let desk = Desk::with(&format!(
            "P : '''{code} >> \"$RIDE_PUBLISH\" '''; Ok : system.'calc 1'; () = Ok : home.'save ok';"
        ));
        desk.ride("run main.ride").exits(1).says("P failed").says(cause);
        assert!(desk.has("ok"));
    }
}

#[test]
fn why_names_what_holds_a_block() {
    let desk = Desk::with(
        "Big : 'seq 50000 > Big';
         Gate : 'touch $HERE/started; await go; touch Gate';
         Late = Big Gate : 'note Late; await on; wc -l < Big > Late';
         Last = Late : 'note Last; await end; cp Late Last' with keep;",
    );
    let nodes = desk.network(3, "--slots 1");
    desk.detach("main.ride", &nodes[0]);
    let holders =
        |name: &str| desk.ride(&format!("why 1 {name} --json --dir n1")).exits(0).json()["held_by"].clone();
    until("the waiting reader holds it", || holders("Big").to_string().contains("main.ride:3"));
    desk.ride("why 1 Big --dir n2").exits(0).prints("held by").prints("main.ride:3");
    desk.open("go");
    desk.await_runs("Late", 1);
    assert!(holders("Big").to_string().contains("running"), "{}", holders("Big"));
    desk.open("on");
    desk.await_runs("Last", 1);
    until("nothing holds it", || holders("Big") == json!([]));
    desk.open("end");
    desk.ride("wait 1 --dir n0").exits(0);
    assert!(holders("Last").to_string().contains("keep"), "{}", holders("Last"));
}
