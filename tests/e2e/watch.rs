//! `ride watch` with a command, and `ride fold`.

use rustix::process::Signal;

use crate::support::{Desk, Ended, Process, each, skip, until};

/// Saves the names of all events, in order, as `events`.
pub const LIST: &str = "() = Events : home.'save events';";

fn start(desk: &Desk, options: &str, script: &str) -> Process {
    desk.write("script", format!("#!/bin/bash\n{script}\n"));
    desk.start(&format!("watch main.ride {options} -- ./script"))
}

#[track_caller]
fn watch(program: &str, script: &str) -> (Desk, Ended) {
    let desk = Desk::with(&format!("{program}\n{LIST}"));
    let ended = start(&desk, "", script).end();
    (desk, ended)
}

pub fn events(desk: &Desk) -> String {
    Vec::from_iter(desk.read("events").lines()).join(" ")
}

#[test]
fn a_static_program_that_writes_a_thousand_files_gives_a_thousand_events_with_their_bytes() {
    let desk = Desk::with("event File.n.f = written 'out/$f.dat'; () = File.n.f : home.'save got/$n-$f';");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/watch/writer.c");
    desk.shell(&format!("mkdir out; cc -O1 -static -pthread '{source}' -o writer")).exits(0);
    desk.ride("watch main.ride -- ./writer").exits(0);
    assert_eq!(desk.list("got").len(), 1000);
    for n in 0..1000 {
        let name = if n % 3 == 0 { format!("got/{n}-same") } else { format!("got/{n}-f{n}") };
        assert!(desk.read(&name) == format!("{n}\n").repeat(if n % 7 == 0 { 30_000 } else { 1 }), "{name}");
    }
}

#[test]
fn every_kind_of_event_is_seen_once_in_order_for_a_user_without_root() {
    let desk = Desk::with(&format!(
        "event Input.n.f   = read 'in/$f';
         event Output.n.f  = written 'out/$f';
         event Logged.n.s  = line 'step $s' in 'run.log';
         event Printed.n.s = line 'said $s';
         event Began.n.a   = started 'tool $a';
         event Over.n      = ended 'tool';
         event Dialled.n   = connected '127.0.0.1:$port';
         () = Input.n.f : home.'save got/input'; () = Over.n : home.'save got/status';
         () = Logged.n.s : home.'save got/line$s'; () = Began.n.a : home.'save got/command'; {LIST}"
    ));
    desk.write("in/mesh", "old mesh");
    desk.write("tool", "#!/bin/sh\necho said $1 >&2; exit 7");
    let dial = "import socket\nlistener = socket.create_server(('127.0.0.1', 0))\naddress = listener.getsockname()
socket.create_connection(address).close()\nsocket.create_connection(address, timeout=9).close()\nlistener.close()
socket.socket().connect_ex(address)\nsocket.socket(type=socket.SOCK_DGRAM).connect(address)";
    desk.write("dial.py", dial);
    desk.write(
        "script",
        "#!/bin/bash\nmkdir out; exec 9> run.log; cat in/mesh > /dev/null; echo new > in/mesh
         echo step 1 >&9; (echo a > out/a); printf 'step' >&9; printf ' 2\\r\\n' >&9; echo said nothing > /dev/null
         ./tool 'x y'; /usr/bin/python3 dial.py; echo said $(echo inner) > other; echo said last | cat
         mkdir new; echo b > new/b; rm -r out; mv new out; printf 'step 3' >> run.log",
    );
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let user = if rustix::process::getuid().is_root() { as_nobody } else { "" };
    let copies = "cp $(which ride) ride; chmod -R a+rwX ..";
    desk.shell(&format!("{copies}; {user} ./ride watch main.ride -- ./script")).exits(0).says("said x y");
    assert_eq!(
        events(&desk),
        "Input.0.'mesh' Logged.0.1 Output.0.'a' Logged.1.2 Began.0.'x y' Printed.0.'x' Over.0 Dialled.0 Dialled.1 \
         Printed.1.'last' Output.1.'b' Logged.2.3"
    );
    let got = ["input", "status", "line2", "command"].map(|name| desk.read(&format!("got/{name}")));
    assert_eq!(got, ["old mesh", "7\n", "step 2\n", "./tool 'x y'\n"]);
}

#[test]
fn files_and_lines_keep_their_order_at_full_speed() {
    let program =
        "event _F.n = written 'f'; event _L.n = line 'a' in 'a.log'; event _M.n = line 'b' in 'b.log';";
    let (desk, ended) = watch(
        program,
        "exec 8> a.log 9> b.log; for i in {1..500}; do echo $i > f; echo a >&8; echo b >&9; done",
    );
    ended.exits(0);
    desk.ride("fold 1").exits(0).prints("(_F _L _M)^500\n");
    desk.ride("fold 1 --model").exits(0).prints("model = (_F _L _M)+;\n");
}

#[test]
fn the_three_patterns_pick_their_blocks_on_three_nodes() {
    let desk = Desk::with(
        "event _Array.k = written 'array'; event Log.n = line 'log';
         event Before.n = previous _Array on Log; event After.n = next _Array on Log; event Third.k = every 3 _Array;
         Met.n = Log.n : 'meet 2; touch Met';
         B = Before.* : system.cat; A = After.* : system.cat; T = Third.* : system.cat;
         All = B A T : 'cat B <(echo) A <(echo) T > All'; () = All : home.'save all';",
    );
    let _nodes = desk.network(3, "--slots 1");
    start(
        &desk,
        "--dir n1",
        "echo log; for i in {1..7}; do printf $i > array; ((i % 3 != 1)) || echo log; done",
    )
    .end()
    .exits(0);
    assert_eq!(desk.read("all"), "147\n125\n36");
    desk.ride("fold 1 --dir n2").exits(0).prints("_Array^3");
}

#[test]
fn reactions_run_beside_the_program_and_never_hold_it_up() {
    let desk = Desk::with(
        "event A.n = written 'a'; Slow.n = A.n : 'touch $HERE/began; await done; cp A Slow';
         All = Slow.* : system.cat; () = All : home.'save all';",
    );
    let script =
        "echo 0 > a; await began; ride fold $RIDE_WATCH; for i in {1..30}; do echo $i > a; done; touch done";
    start(&desk, "--slots 1", script).end().exits(0).prints("A\n");
    assert_eq!(desk.read("all"), "0\n".to_owned() + &crate::support::lines(30));
}

#[test]
fn streams_and_the_exit_status_are_the_programs() {
    let desk = Desk::with(
        "event A.n = line 'x'; event F.n = written 'f'; Count = A.* : 'ls A | wc -l > Count'; () = Count : home.'save count';",
    );
    let ended = desk.shell("printf 'x\\0\\nx' | ride watch main.ride -- sh -c 'cat; echo x >&2; echo 3 >&3; exit 42' 3> three").exits(42);
    assert_eq!(ended.says("\nx\n").stdout, "x\0\nx");
    assert_eq!((desk.read("count"), desk.read("three")), ("3\n".to_owned(), "3\n".to_owned()));
    desk.shell("ride watch main.ride -- sh -c 'kill -SEGV $$'; echo $?").prints("139\n");
    desk.shell("ride watch main.ride -- yes | head -1; echo ${PIPESTATUS[0]}").prints("y\n141\n");
    desk.shell("nohup ride watch main.ride -- sh -c 'kill -HUP $$; echo alive'").exits(0).prints("alive");

    desk.write("count", "as it was");
    desk.ride("watch main.ride -- ./missing").exits(127).says("cannot run ./missing: No such file");
    assert_eq!(desk.read("count"), "as it was");
    desk.write("main.ride", "event A.n = line 'x'; B.n = A.n : 'false';");
    desk.ride("watch main.ride -- echo x").exits(1).says("B.0");
}

#[test]
fn a_signal_reaches_the_program_once_whether_the_watch_or_its_group_gets_it() {
    let desk = Desk::with(&format!("event Got.n.s = line 'got $s'; {LIST}"));
    let script =
        "for s in INT USR1; do trap \"echo got $s; touch $s\" $s; done; trap 'echo got TERM; exit 5' TERM
                  touch ready; for i in {1..2000}; do sleep 0.05; done";
    let watch = start(&desk, "", script);
    desk.await_file("ready");
    watch.press_ctrl_c();
    desk.await_file("INT");
    watch.signal(Signal::USR1);
    desk.await_file("USR1");
    watch.signal(Signal::TERM);
    watch.end().exits(5);
    assert_eq!(events(&desk), "Got.0.'INT' Got.1.'USR1' Got.2.'TERM'");
}

#[test]
fn a_reaction_stops_the_whole_tree_and_a_half_written_file_is_no_event() {
    let desk = Desk::with(&format!(
        "event Bad.n = line 'nan'; event F.n = written 'out.$x'; Stop.n = Bad.n : system.link; {LIST}"
    ));
    let script =
        "echo > out.whole; flock lock setsid sh -c 'trap \"\" TERM; touch ready; sleep 100' & await ready
                  exec 3> out.half; echo half >&3; echo energy nan; sleep 100";
    let ended = start(&desk, "--grace 300ms", script).end();
    assert_eq!(
        ended.says("Stop.0 stops the program: energy nan").says("out.half was written only in part").code,
        None
    );
    assert!(!crate::support::is_locked(&desk.path("lock")));
    assert_eq!(events(&desk), "F.0 Bad.0");
}

#[test]
fn a_stop_may_have_any_text_for_a_segment() {
    let program = "event Bad.n.f = line 'bad $f'; Stop.n.f.'' = Bad.n.f : system.link;";
    let (_, ended) = watch(program, "echo bad ../out/%2F; await never");
    assert_eq!(ended.says("Stop.0.../out/%2F. stops the program").says("done in").code, None);
}

#[test]
fn a_run_that_skips_a_stage_is_reported_at_that_stage() {
    let program = "event Mesh.n = written 'mesh'; event Step.n = line 'step'; event Done.n = line 'done';
stage Prepare = Mesh;
stage Solve = Step+;
model = Prepare Solve Done;
() = Departure.n : home.'save departure$n';";
    let (desk, ended) = watch(program, "echo > mesh; echo done; echo done");
    let report = "the run departs from its model after Mesh.0\n  expected: Step in stage Solve (main.ride:3:15)\n      \
                  came: Done.0, the line `done` in the output\n";
    assert_eq!(ended.exits(0).says(report).stderr.matches("departs").count(), 1);
    assert_eq!(desk.read("departure0"), report);
    desk.shell("ride watch main.ride --net dot | dot -Tsvg").exits(0).prints("(Solve)");

    let (desk, ended) = watch(program, "echo > mesh; echo step; echo step; echo done");
    assert!(!ended.exits(0).stderr.contains("departs") && !desk.has("departure0"));
}

#[test]
fn the_program_outlives_its_job_and_its_terminal() {
    each(["cancel", "kill"], |how| {
        let desk = Desk::with("event A.n = written 'a';");
        let mut watch = start(
            &desk,
            "",
            "echo > a; await go; for i in 1 2; do echo $i > a; done; cat a > end; touch ended",
        );
        desk.await_file("a");
        if how == "kill" {
            watch.kill();
        } else {
            desk.ride("cancel 1").exits(0);
            until("the watch says so", || watch.stderr().contains("the program goes on without reactions"));
        }
        desk.write("go", "");
        desk.await_file("ended");
        assert_eq!(desk.read("end"), "2\n");
        assert_eq!(watch.end().code, (how == "cancel").then_some(1));
    });
}

#[test]
fn the_watch_lasts_for_what_the_command_leaves_running_but_not_for_a_daemon() {
    let script = "(sleep 0.3; echo > a) & setsid sh -c 'await go; echo > a; touch daemon' &> /dev/null &";
    let (desk, ended) = watch("event A.n = written 'a';", script);
    ended.exits(0);
    assert_eq!(events(&desk), "A.0");
    desk.write("go", "");
    desk.await_file("daemon");
}

#[test]
fn a_watch_works_where_its_session_and_group_began_outside_its_container() {
    let desk = Desk::with(&format!("event A.n = written 'a'; B.n = A.n : 'sleep 100 & cp A B'; {LIST}"));
    let contain = "unshare --user --map-root-user --pid --fork --mount-proc";
    if desk.shell(&format!("{contain} true")).code != Some(0) {
        return skip("this machine gives no user namespace");
    }
    desk.write(
        "script",
        "#!/bin/bash\ntrap 'touch got' USR1; echo > a; touch ready; await got & wait; wait\n(sleep 0.3; echo > a) &",
    );
    let inside = "ride watch main.ride -- ./script & await ready; kill -USR1 $!; wait $!";
    desk.shell(&format!("{contain} bash -c '{inside}'")).exits(0).says("done in");
    assert_eq!(events(&desk), "A.0 A.1");

    desk.write("plain.ride", "A : 'true';");
    for command in
        ["ride watch main.ride -- true", "ride run plain.ride", "ride-node join --dir n --listen 127.0.0.1:0"]
    {
        let ended = desk.shell(&format!("{} {command}", contain.replace("--mount-proc", "")));
        ended.exits(2).says("/proc does not show this pid namespace's processes");
    }
}

#[test]
fn a_watch_whose_observer_is_killed_ends_and_says_so() {
    each([("", "with it"), ("--folder .", "may be running on")], |(options, fate)| {
        let desk = Desk::with("event A.n = written 'a';");
        let ended = start(&desk, options, "kill -KILL $PPID; sleep 0.5").end().exits(1);
        assert!(!ended.says("the observer has been killed").says(fate).stderr.contains("goes on"));
    });
}

#[test]
fn only_the_calls_that_the_events_need_stop_the_program() {
    // Each stop is a switch that the program did not ask for, and counts as a voluntary one.
    let script = "exec 3> f; for i in {1..3000}; do echo $i >&3; read -r _ < script; done; grep ^voluntary /proc/$$/status";
    let switches = |event: &str| {
        let (_, ended) = watch(&format!("event _A.n = {event};"), script);
        ended.exits(0).stdout.split_whitespace().last().unwrap().parse::<u32>().unwrap()
    };
    if switches("read 'none'") < 3000 {
        return skip("this kernel does not count switches");
    }
    for event in ["written 'f'", "line 'x' in 'f'", "started 'x'", "connected 'x'"] {
        assert!(switches(event) < 300, "{event}");
    }
}

#[test]
fn what_cannot_be_watched_is_refused_before_the_program_runs() {
    let desk = Desk::with("event A.n = started 'x';");
    desk.write("plain.ride", "A : 'true';");
    desk.write("bad.ride", "event A.n = written 'out/*';");
    desk.ride("watch plain.ride -- touch ran").exits(2).says("names no event");
    desk.ride("watch bad.ride -- touch ran").exits(2).says("bad.ride:1:21");
    desk.ride("watch main.ride --queue none -- touch ran").exits(2);
    desk.ride("watch main.ride").exits(2).says("nothing to watch");
    desk.ride("watch main.ride --folder .").exits(2).says("nothing would see the event `A` of line 1");
    desk.ride("watch main.ride -- ride watch main.ride -- touch ran").exits(2).says("cannot be traced here");
    desk.ride("run main.ride").exits(2).says("only `ride watch` runs a program with events");
    desk.ride("check main.ride").exits(0).prints("1 event, 0 rules, no errors");
    assert!(!desk.has("ran"));
}

#[test]
fn fold_reads_standard_input_and_unfold_gives_it_back() {
    let desk = Desk::new();
    let input = "printf '\\357\\273\\277a b\\tc b c b c d\\r\\nb c b c b c d\\r\\n'";
    assert_eq!(desk.shell(&format!("{input} | ride fold")).exits(0).stdout, "a ((b c)^3 d)^2\n");
    assert_eq!(
        desk.shell(&format!("{input} | ride fold | ride fold --unfold")).exits(0).stdout,
        "a b c b c b c d b c b c b c d\n"
    );
    desk.shell("echo 'a^2' | ride fold --unfold --json").exits(0).prints(r#"["a","a"]"#);
    desk.shell("echo 'a^99999999999999' | ride fold --unfold | head -c 5").exits(0).prints("a a a");
    desk.shell("echo '(a' | ride fold --unfold").exits(2).says("a `)` is missing");
    desk.write("main.ride", "A : 'touch A';");
    desk.ride("run main.ride").exits(0);
    desk.ride("fold 1").exits(2).says("job 1 has no list of events");
}

#[test]
fn the_tsunami_is_drawn_as_it_runs_and_stopped_when_it_is_unstable() {
    let (desk, example) = (Desk::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tsunami"));
    desk.shell(&format!("cc -O2 -Wall -Werror '{example}/solver.c' -o solver -lm")).exits(0);
    let ended = desk.shell(&format!("ride watch '{example}/watch.ride' -- ./solver 460")).exits(0);
    assert!(!ended.stderr.contains("warning"), "{}", ended.stderr);
    assert_eq!(desk.list("out/pictures"), ["0.png", "150.png", "300.png", "450.png"]);
    let draw = "import reactions as r; read = lambda path: open(path, 'rb').read(); \
                pictures = [r.draw(*(memoryview(read(f'out/{name}.bin')) for name in (f'height-{step}', 'depth'))) for step in (0, 150, 300, 450)]; \
                assert len(set(pictures)) == 4 and pictures[2] == read('out/pictures/300.png'); \
                assert r.animate('', pictures) == read('out/tsunami.png')";
    desk.shell(&format!("PYTHONPATH='{example}' python3 -B -c \"{draw}\"")).exits(0);

    let ended = desk.shell(&format!("ride watch '{example}/watch.ride' -- ./solver 10000000 2.4; echo $?"));
    ended.says("stops the program: the highest wave is").prints("143\n");
    assert!(!desk.read("solver.log").contains("finished"));
}

#[test]
fn a_descriptor_that_lingers_neither_adds_an_event_nor_loses_one() {
    let writers = [
        // A child that closes it late.
        "f = open('a', 'w'); f.write(text); f.flush(); os.fork() or os._exit(0); f.close()",
        // One that never does, and a file that is not emptied first.
        "f = open('a', 'r+'); f.write(text); f.flush(); os.fork() or (os.close(w), os.read(r, 1), os._exit(0)); f.close()",
        "f = open('a', 'w'); f.write(text); f.flush(); os.fork() or (os.close(w), os.read(r, 1), os._exit(0)); f.close(); os.rename('a', 'old')",
        "_, path = tempfile.mkstemp(dir='.'); open(path, 'w').write(text); os.replace(path, 'a')",
    ];
    each(writers, |writer| {
        let desk = Desk::with("event A.n = written 'a'; All = A.* : system.cat; () = All : home.'save all';");
        desk.write("a", "");
        desk.write(
            "w.py",
            format!(
                "import os, tempfile\nr, w = os.pipe()\nfor n in range(1, 101): text = f'{{n}}\\n'; {writer}"
            ),
        );
        desk.ride("watch main.ride -- /usr/bin/python3 w.py").exits(0);
        assert_eq!(desk.read("all"), crate::support::lines(100));
    });
}

#[test]
fn a_call_that_only_seems_to_replace_an_open_file_adds_no_event() {
    let calls = [
        "ln -sf a latest; ln -sf a latest",
        "echo new > b; mv -n b a",
        "/usr/bin/python3 -c 'import os; os.rename(\"missing\", \"a\")' 2> /dev/null",
        "for fd in {4..20}; do eval \"exec $fd> /dev/null\"; echo > /dev/fd/$fd; echo > /proc/self/fd/$fd; done",
    ];
    let script = format!("exec 3> a; echo half >&3; {}; echo rest >&3", calls.join("; "));
    let (desk, ended) = watch("event A.n = written 'a'; () = A.n : home.'save got$n';", &script);
    ended.exits(0);
    assert_eq!((events(&desk).as_str(), desk.read("got0").as_str()), ("A.0", "half\nrest\n"));
}

#[test]
fn a_clash_among_reactions_leaves_the_others_and_the_stop_alone() {
    let program = "event A.k.s = written 'h$s'; event Bad.n = line 'nan'; Stop.n = Bad.n : system.link;
                   Copy.s = A.k.s : 'cp A Copy'; () = Copy.s : home.'save got/$s';";
    let (desk, ended) = watch(
        program,
        "echo a > h1; echo b > h2; echo c >> h2; echo d > h3; await got/3; echo nan; await never",
    );
    assert_eq!(ended.says("Copy.2").says("stops the program").code, None);
    assert_eq!([desk.read("got/1"), desk.read("got/3")], ["a\n", "d\n"]);
}

#[test]
fn a_program_may_clear_the_temporary_folder() {
    let desk = Desk::with(&format!("event A.n = written 'a'; () = A.n : home.'save got/$n'; {LIST}"));
    desk.shell(
        "mkdir tmp; TMPDIR=$PWD/tmp ride watch main.ride -- sh -c 'rm -r tmp/ride-watch-*; seq 9999 > a'",
    )
    .exits(0);
    assert_eq!((desk.read("got/0"), events(&desk)), (crate::support::lines(9999), "A.0".to_owned()));
}
