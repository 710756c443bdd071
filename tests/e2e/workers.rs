//! Resident workers, plug-ins and berths, through the real commands.

use std::path::Path;

use crate::support::{Desk, until};

#[test]
fn crashes_among_short_calls_fail_only_their_own_closures() {
    let desk = Desk::with(
        "N.i : python.'tasks.py:f' for i in 0..3000 with retries = 1;
         Sum = N.* : system.sum; () = Sum : home.'save sum';",
    );
    let tasks = "import os
runs = os.open(os.environ['HERE'] + '/calls', os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def f(i):
    os.write(runs, b'%d\\n' % i)
    mark = os.environ['HERE'] + f'/crashed-{i}'
    if i % 700 == 699 and not os.path.exists(mark):
        open(mark, 'w').close()
        os.abort()
    return i";
    desk.write("tasks.py", tasks);
    desk.ride("run main.ride --slots 2").exits(0);
    assert_eq!(desk.read("sum"), "4498500\n");
    assert_eq!(desk.read("calls").lines().count(), 3004);
}

#[test]
fn a_hang_is_ended_by_its_time_limit() {
    let desk = Desk::with(
        "N.i : python.'tasks.py:f' for i in 0..2 with time = ('1s', '120s'), retries = 1;
         All = N.* : system.cat; () = All : home.'save all';
         Hung : python.'tasks.py:hang' with time = '1s';",
    );
    desk.write("tasks.py", "import time\ndef f(i): return i\ndef hang(): time.sleep(600)");
    desk.ride("run main.ride").exits(1).says("Hung").says("time limit");
    assert_eq!(desk.read("all"), "0\n1\n");
}

#[test]
fn a_second_try_has_more_memory() {
    let tasks = "import os, time
def f():
    os.system('note try')
    held = b'x' * (150 << 20)
    time.sleep(2)
    return len(held) >> 20";
    let desk = Desk::with(
        "X : python.'tasks.py:f' with memory = ('50M', '400M'), retries = 1; () = X : home.'save x';",
    );
    desk.write("tasks.py", tasks);
    desk.ride("run main.ride").exits(0);
    assert_eq!((desk.read("x"), desk.read("runs").lines().count()), ("150\n".to_owned(), 2));

    desk.write("main.ride", "Y : python.'tasks.py:f' with memory = '50M';");
    desk.ride("run main.ride").exits(1).says("memory limit of 50M");
}

#[test]
fn a_closure_with_cores_is_pinned_and_the_nodes_thread_count_wins() {
    let desk = Desk::with(
        "A : 'env -u OMP_NUM_THREADS nproc > A' with cores = 1;
         B : python.'tasks.py:f' with cores = 1;
         All = A B : system.cat; () = All : home.'save all';",
    );
    let tasks = "import os
def f(): return f\"{len(os.sched_getaffinity(0))} {os.environ['OMP_NUM_THREADS']} {os.getenv('MKL_NUM_THREADS')}\"";
    desk.write("tasks.py", tasks);
    desk.shell("env -u MKL_NUM_THREADS OMP_NUM_THREADS=7 ride run main.ride").exits(0);
    assert_eq!(desk.read("all"), "1\n1 7 None");
}

#[test]
fn each_job_has_new_workers_and_each_closure_its_log() {
    let desk = Desk::with("N.i : python.'tasks.py:f' for i in 0..300;");
    let tasks = "import os
def f(i):
    with open(os.environ['HERE'] + '/round') as file: now = file.read()
    assert vars(os).setdefault('first_round', now) == now
    print('from', i)
    return i";
    desk.write("tasks.py", tasks);
    let node = desk.found("a", "--slots 2");
    for round in ["one", "two"] {
        desk.write("round", round);
        let job = desk.detach("main.ride", &node);
        desk.ride(&format!("wait {job} --dir a")).exits(0);
        let log = desk.ride(&format!("logs {job} N.250 --dir a")).exits(0).stdout;
        assert_eq!(log, "from 250\n");
    }
}

#[test]
fn c_code_finds_the_used_files_that_it_names() {
    let desk = Desk::with("use 'table.txt' 'other.txt' 'lib'; X : c.'read.c'; () = X : home.'save x';");
    desk.write("table.txt", "row\n");
    desk.write("other.txt", "");
    desk.write("lib/a.h", "#include <stdlib.h>\n");
    let source = r#"#include "lib/a.h"
        const char *opened = "table.txt";
        int main(void) { return system("cat t*.txt > X; ls >> X"); }"#;
    desk.write("read.c", source);
    desk.ride("run main.ride").exits(0);
    assert_eq!(desk.read("x"), "row\nX\ntable.txt\n");
}

#[test]
fn no_worker_outlives_a_killed_node() {
    let desk = Desk::with("X : python.'tasks.py:f';");
    let tasks = "import os, subprocess
def f():
    child = subprocess.Popen(['sleep', '600'], start_new_session=True)
    os.system(f'echo {os.getpid()} {child.pid} > \"$HERE/part\"; mv \"$HERE/part\" \"$HERE/pids\"')
    child.wait()";
    desk.write("tasks.py", tasks);
    let mut node = desk.found("a", "--slots 1");
    desk.detach("main.ride", &node);
    desk.await_file("pids");
    node.process.kill();
    for pid in desk.read("pids").split_whitespace() {
        until("the process is gone", || !Path::new("/proc").join(pid).exists());
    }
}

#[test]
fn the_example_plug_in_runs_sql() {
    let desk = Desk::new();
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"), desk.path("examples"))
        .unwrap();
    desk.ride("run examples/plug-in/main.ride --config examples/plug-in/node.toml").exits(0);
    assert_eq!(desk.read("out/plug-in.csv"), "fruit,years,best\npear,2,51\napple,3,42\n");
}

/// A desk whose `node.toml` has the plug-in `mock`, which is a shell script.
fn with_plug_in(program: &str, script: &str, more: &str) -> Desk {
    let desk = Desk::with(program);
    desk.write("mock", format!("#!/bin/bash\n{script}\n"));
    desk.write("node.toml", format!("[executor.mock]\ncommand = ['./mock']\n{more}"));
    desk
}

#[test]
fn a_plug_in_gets_its_device_and_its_request_and_may_publish() {
    let script = r#"echo '{"protocol": 1, "later": true}'
        while read -r request; do
            echo "$RIDE_DEVICE $request" > seen
            echo "{\"results\": [{\"path\": \"seen\"}, null], \"publish\": \"@B : system.'calc 5';\"}"
        done"#;
    let program = "A.i B.i : mock.'any text' for i in 3..4 with size = 2 * i, global = (i, 1), flags = '-x';
        All = A.3 B.3 : system.cat; () = All : home.'save all';";
    let desk = with_plug_in(program, script, "[[executor.mock.device]]\nname = 'card0'");
    desk.ride("run main.ride --config node.toml").exits(0);
    let all = desk.read("all");
    for part in
        ["card0 {", r#""text":"any text""#, r#""flags":"-x""#, r#""size":[6,6],"global":[3,1]"#, "}\n5\n"]
    {
        assert!(all.contains(part), "{all} lacks {part}");
    }
}

#[test]
fn an_idle_worker_lets_go_of_its_device_before_another_gets_it() {
    let script = r#"mkdir "$HERE/device-is-open" || exit
        note start; echo '{"protocol": 1}'
        while read -r; do echo '{"results": [""]}'; done
        rmdir "$HERE/device-is-open""#;
    let program = "A : mock.go; B = A : mock.go with memory = '100M';";
    let desk = with_plug_in(program, script, "[[executor.mock.device]]\nname = 'card0'");
    desk.ride("run main.ride --config node.toml").exits(0);
    assert_eq!(desk.read("runs").lines().count(), 2);
}

#[test]
fn a_plug_in_that_speaks_nonsense_fails_its_closure() {
    let after_hello = |rest: &str| format!("echo '{{\"protocol\":1}}'; read -r; {rest}; sleep 600");
    let answer = |line: &str| after_hello(&format!("echo '{line}'"));
    let cases = [
        ("echo no licence >&2; exit 4".to_owned(), "the `mock` worker did not start: exit status 4"),
        ("echo Welcome; sleep 600".to_owned(), "it wrote \"Welcome\" to its standard output"),
        ("echo '{\"protocol\":2}'; sleep 600".to_owned(), "it speaks version 2"),
        (after_hello("exec >&-"), "it closed its standard input or output"),
        (after_hello("printf '{\"resu'; exit 9"), "exit status 9"),
        (after_hello("printf '\\xff\\0\\n'"), "it is no JSON object"),
        (answer(r#"{"results":["*"]}"#), "a block is not base64"),
        (answer(r#"{"results":[7]}"#), "expected base64 text, null, or an object"),
        (answer("{}"), "the worker gave 0 results, and the rule has 1"),
        (answer(r#"{"late":true}"#), "it was `late` for a request's first closure"),
        (answer(r#"{"results":[{"entries":{}}]}"#), "it is one block, and the worker gave a scatter"),
        (answer(r#"{"results":[{"path":"/dev/null"}]}"#), "a pipe, a socket or a device"),
        (answer(r#"{"error":"the card is too hot"}"#), "the card is too hot"),
    ];
    for (script, message) in cases {
        with_plug_in("X : mock.go;", &script, "")
            .ride("run main.ride --config node.toml")
            .exits(1)
            .says(message);
    }
}
