//! Open jobs: `submit --open`, `submit --into`, `put`, `close` and `get --wait`.

use rustix::process::Signal;

use crate::support::{Desk, Node, each, lines, until};

const COUNTER: &str = "Lines.k = Text.k : 'note Lines.$k; wc -l < Text > Lines';";

/// Three nodes, on which the program is the open job 1.
fn open_job(program: &str) -> (Desk, Vec<Node>) {
    let desk = Desk::with(program);
    let nodes = desk.network(3, "--slots 1");
    assert_eq!(desk.ride("submit --open main.ride --detach --dir n0").exits(0).stdout, "1\n");
    (desk, nodes)
}

#[track_caller]
fn await_block(desk: &Desk, name: &str, node: &Node) -> String {
    desk.ride(&format!("get 1 {name} --wait --dir {}", node.dir)).exits(0).stdout
}

#[test]
fn a_standing_query_reacts_to_each_block_that_any_terminal_puts() {
    let desk =
        Desk::with(&format!("{COUNTER} Total = Lines.* : system.sum; () = Total : home.'save total';"));
    let nodes = desk.network(3, "--slots 1");
    let mut submit = desk.start("submit --open main.ride --dir n0");
    until("the terminal tells the job's id", || submit.stderr().contains("`ride close 1 --dir n0`"));
    let early = desk.start("get 1 Lines.0 --wait --dir n2");
    // Odd blocks are stored, and even ones inline.
    let length = |k: usize| k as u32 + if k % 2 == 1 { 20_000 } else { 0 };
    let put = |k: usize| {
        desk.write(&format!("text{k}"), lines(length(k)));
        desk.start(&format!("put 1 Text.{k} text{k} --dir n{}", k % 3))
    };
    for put in Vec::from_iter((0..12).map(put)) {
        assert_eq!(put.end().exits(0).stdout, "");
    }
    assert_eq!(early.end().exits(0).stdout, "0\n");
    for k in 0..12 {
        assert_eq!(
            await_block(&desk, &format!("Lines.{k}"), &nodes[(k + 1) % 3]),
            format!("{}\n", length(k))
        );
        assert!(desk.ride(&format!("get 1 Text.{k} --dir n1")).exits(0).stdout == lines(length(k)));
    }

    let status = desk.status(1, &nodes[1]);
    assert_eq!((status["state"].as_str(), status["open"].as_bool()), (Some("running"), Some(true)));
    desk.ride("jobs --dir n2").exits(0).prints("running,open");
    desk.ride("status 1 --dir n2").exits(0).prints("running and open");
    assert!(submit.is_running() && !desk.has("total"));
    desk.ride("close 1 --dir n1").exits(0);
    submit.end().exits(0).says("job 1 done");
    assert_eq!(desk.read("total"), format!("{}\n", (0..12).map(length).sum::<u32>()));
    desk.runs("Lines").assert_once_each(12);
    assert_eq!(desk.status(1, &nodes[2])["open"], false);
}

#[test]
fn put_takes_a_folder_standard_input_and_a_pipe() {
    let (desk, nodes) = open_job(COUNTER);
    desk.write("tree/a/tool", "#!/bin/sh\necho works\n");
    let script = r#"set -e; export RIDE_DIR=n1
        seq 3 | ride put 1 Text.small -
        seq 50000 | ride put 1 "Text.'v1.2'" -
        ride put 1 Text.pipe <(seq 7)
        ride put 1 Text.empty - < /dev/null
        ride put 1 Tree tree
        ride get 1 Tree --output copy --dir n2; copy/a/tool"#;
    assert_eq!(desk.shell(script).exits(0).stdout, "works\n");
    for (k, count) in [("small", "3\n"), ("'v1.2'", "50000\n"), ("pipe", "7\n"), ("empty", "0\n")] {
        assert_eq!(await_block(&desk, &format!("Lines.{k}"), &nodes[0]), count);
    }
    desk.ride("put 1 Text.9 missing --dir n0").exits(2).says("missing");
    desk.ride("put 1 _mine main.ride --dir n0").exits(2).says("private");
    desk.ride("put 9 Text.9 main.ride --dir n0").exits(2).says("no job 9");
}

#[test]
fn an_added_program_reads_what_was_there_and_what_comes_later() {
    let (desk, nodes) = open_job("Base : system.'calc 100';");
    desk.write("more/add", "#!/bin/sh\necho $(( $(cat a) + $(cat b) + STEP )) > r\n");
    desk.write(
        "more/sums.ride",
        "param STEP = 0; use 'add';
         _one : home.'load one'; _base = Base _one : system.sum;
         Sum.k = In.k _base : r = add a b;
         () = Sum.k : home.'save sum$k';",
    );
    desk.write("one", "1");
    desk.shell("echo 10 | ride put 1 In.1 - --dir n2").exits(0);
    desk.ride("check more/sums.ride").exits(2).says("Base");
    desk.ride("check more/sums.ride --open").exits(0);
    desk.ride("submit --into 1 more/sums.ride --set STEP=1000 --dir n1")
        .exits(0)
        .says("`ride wait 1` writes its saves");
    desk.shell("echo 20 | ride put 1 In.2 - --dir n0").exits(0);
    assert_eq!(["Sum.1", "Sum.2"].map(|name| await_block(&desk, name, &nodes[2])), ["1111\n", "1121\n"]);
    desk.ride("close 1 --dir n0").exits(0);
    desk.ride("wait 1 --dir n2").exits(0);
    assert_eq!([desk.read("sum1"), desk.read("sum2")], ["1111\n", "1121\n"]);
}

#[test]
fn what_was_put_or_added_survives_the_node_that_took_it_and_the_one_that_took_the_job() {
    each([(0, 0), (1, 1), (1, 0), (2, 1)], |(given, victim)| {
        let (desk, mut nodes) = open_job(COUNTER);
        desk.write("large", lines(50_000));
        desk.write("small", lines(5));
        desk.write("late.ride", "Late = Text.1 Text.2 Text.3 : r = 'cat a b c | wc -l > r' a b c;");
        for command in ["put 1 Text.1 large", "submit --into 1 late.ride", "put 1 Text.2 small"] {
            desk.ride(&format!("{command} --dir n{given}")).exits(0);
        }
        nodes[victim].process.kill();
        let survivor = &nodes[(victim + 1) % 3];
        desk.ride(&format!("put 1 Text.3 large --dir {}", survivor.dir)).exits(0);
        assert_eq!(await_block(&desk, "Late", survivor), "100005\n");
        assert_eq!(await_block(&desk, "Lines.1", survivor), "50000\n");
        assert!(await_block(&desk, "Text.1", survivor) == lines(50_000));
        desk.ride(&format!("put 1 Text.2 large --dir {}", survivor.dir)).exits(2).says("Text.2");
        desk.ride(&format!("close 1 --dir {}", survivor.dir)).exits(0);
        desk.ride(&format!("wait 1 --dir {}", survivor.dir)).exits(0);
    });
}

#[test]
fn an_open_job_outlives_all_its_nodes() {
    let (desk, mut nodes) = open_job(COUNTER);
    desk.write("text", lines(50_000));
    desk.ride("put 1 Text.1 text --dir n1").exits(0);
    nodes.iter_mut().for_each(|node| node.process.kill());
    desk.restart(&mut nodes);
    desk.ride("put 1 Text.2 text --dir n2").exits(0);
    assert_eq!(["Lines.1", "Lines.2"].map(|name| await_block(&desk, name, &nodes[0])), ["50000\n"; 2]);
}

#[test]
fn a_put_and_a_waiting_get_move_on_when_their_node_dies() {
    let (desk, mut nodes) = open_job(COUNTER);
    let get = desk.start("get 1 Lines.1 --wait --dir n0");
    desk.ride("status 1 --dir n0").exits(0);
    nodes[1..].iter().for_each(|node| node.process.signal(Signal::STOP));
    std::thread::scope(|scope| {
        let put = scope.spawn(|| desk.shell("seq 500000 | ride put 1 Text.1 - --dir n0"));
        until("the upload has come", || !desk.shell("find n0 -type f -size +2M").stdout.is_empty());
        nodes[0].process.kill();
        nodes[1..].iter().for_each(|node| node.process.signal(Signal::CONT));
        put.join().unwrap().exits(0);
    });
    assert_eq!(get.end().exits(0).stdout, "500000\n");
}

#[test]
fn a_clash_refuses_that_submission_alone() {
    let (desk, nodes) = open_job("Given : system.'calc 1';");
    desk.write("one", "1");
    desk.write("two", "2");
    desk.write("clash.ride", "Other : 'note Other; touch Other'; Given : system.'calc 2';");
    desk.ride("submit --into 1 clash.ride --dir n1").exits(2).says("Given").says("main.ride:1");
    desk.ride("put 1 Given two --dir n2").exits(2).says("Given");
    desk.ride("put 1 Mine one --dir n2").exits(0);
    desk.ride("put 1 Mine two --dir n1").exits(2).says("Mine");

    let rivals = [0, 1, 2].map(|n| {
        desk.write(&format!("rival{n}.ride"), format!("Prize : 'note Prize; echo {n} > Prize';"));
        desk.start(&format!("submit --into 1 rival{n}.ride --dir n{n}"))
    });
    let codes = rivals.map(|rival| rival.end().code.unwrap());
    let winner = codes.iter().position(|&code| code == 0).unwrap();
    assert_eq!(codes.iter().sum::<i32>(), 4, "{codes:?}");
    assert_eq!(await_block(&desk, "Prize", &nodes[0]), format!("{winner}\n"));
    assert_eq!(["Given", "Mine"].map(|name| await_block(&desk, name, &nodes[1])), ["1\n", "1"]);
    desk.ride("close 1 --dir n0").exits(0);
    desk.ride("wait 1 --dir n0").exits(0);
    desk.runs("").assert_once_each(1);
}

#[test]
fn equal_submissions_are_one() {
    let table = "Table.i : 'note Table.$i; echo $i > Table' for i in 0..4;";
    let (desk, nodes) = open_job(table);
    desk.write("more.ride", format!("{table} Sum = Table.(0..4) : 'note Sum; cat Table/* > Sum';"));
    for submit in [0, 1, 2].map(|n| desk.start(&format!("submit --into 1 more.ride --dir n{n}"))) {
        submit.end().exits(0);
    }
    assert_eq!(await_block(&desk, "Sum", &nodes[1]), "0\n1\n2\n3\n");
    desk.ride("close 1 --dir n2").exits(0);
    desk.ride("wait 1 --dir n2").exits(0);
    desk.runs("").assert_once_each(5);
}

#[test]
fn a_closed_job_takes_nothing_more_and_may_be_closed_again() {
    let (desk, nodes) = open_job("Slow : 'await go; touch Slow';");
    desk.ride("close 1 --dir n1").exits(0);
    desk.ride("close 1 --dir n2").exits(0).says("was not open");
    desk.ride("put 1 Late main.ride --dir n0").exits(2).says("has been closed");
    desk.ride("submit --into 1 main.ride --dir n0").exits(2).says("has been closed");
    assert_eq!(desk.detach("main.ride", &nodes[0]), 2);
    desk.ride("put 2 Late main.ride --dir n1").exits(2).says("is not open");
    desk.ride("close 2 --dir n1").exits(2).says("is not open");
    desk.open("go");
    desk.ride("wait 1 --dir n0").exits(0);
    desk.ride("close 1 --dir n0").exits(0).says("had already ended");
    desk.ride("put 1 Late main.ride --dir n0").exits(2).says("has ended");
}

#[test]
fn what_makes_no_sense_for_an_addition_is_refused_before_a_node_is_asked() {
    let desk = Desk::with("X : system.'calc 1';\nHot = find.'hot' : system.cat;");
    for flags in ["--open", "--resume", "--fail-fast"] {
        desk.ride(&format!("submit --into 1 main.ride {flags}")).exits(2).says("cannot be used with");
    }
    desk.ride("submit --open main.ride --resume --dry-run").exits(2).says("cannot be used with");
    desk.ride("submit --into 1 main.ride").exits(2).says("main.ride:2").says("`find`");
}

#[test]
fn get_stops_waiting_for_a_block_that_cannot_come() {
    let (desk, _nodes) = open_job("Bad = Go : 'echo melted; exit 7'; Maybe? = Go : 'true';");
    let [bad, maybe, mut never] =
        ["Bad", "Maybe", "Never"].map(|name| desk.start(&format!("get 1 {name} --wait --dir n1")));
    desk.ride("put 1 Go main.ride --dir n2").exits(0);
    bad.end().exits(1).says("will never have Bad").says("exit status 7").says("melted");
    maybe.end().exits(1).says("Maybe was skipped");
    assert!(never.is_running());
    desk.ride("close 1 --dir n0").exits(0);
    never.end().exits(1).says("has ended").says("Never");
}

#[test]
fn get_waits_for_a_kept_result_of_a_run() {
    let desk = Desk::with("X : 'touch $HERE/started; await go; echo made > X' with keep;");
    let run = desk.start("run main.ride");
    desk.await_file("started");
    desk.ride("get 1 X").exits(1);
    let get = desk.start("get 1 X --wait");
    let typo = desk.start("get 1 Y --wait");
    until("the typo is noted", || typo.stderr().contains("no rule of job 1 makes Y"));
    desk.open("go");
    assert_eq!(get.end().exits(0).stdout, "made\n");
    typo.end().exits(1).says("has ended without Y");
    run.end().exits(0);
}
