//! `ride each`: one command for each file or line.

use serde_json::json;

use crate::support::{Desk, Ended, Process, RIDE, lines, shares, until};

const ODD: [&str; 14] = [
    "a b",
    "it's",
    "\"q\"",
    "'''\"",
    "two\nlines",
    "-rf",
    "--",
    "$HOME",
    "$(touch x)",
    "*",
    "é 日",
    "\\",
    "a\r\nb",
    "0",
];

fn start(desk: &Desk, args: &[&str]) -> Process {
    Process::spawn(desk.command(RIDE).arg("each").args(args))
}

fn each(desk: &Desk, args: &[&str]) -> Ended {
    start(desk, args).end()
}

/// A desk whose file `list` has the numbers from 1.
fn numbers(last: u32) -> Desk {
    let desk = Desk::new();
    desk.write("list", lines(last));
    desk
}

fn odd_names_give_the_right_outputs(count: usize, options: &[&str]) {
    let desk = Desk::new();
    let names = Vec::from_iter((0..count).map(|n| format!("{}{n}", ODD[n % ODD.len()])));
    names.iter().enumerate().for_each(|(n, name)| desk.write(&format!("in/{name}.txt"), format!("{n}\n")));
    let command = r#"read -r n < in; printf '%s:%s' "$n" "$f" > out; echo "$n""#;
    let ended = each(&desk, &[&["in/$f.txt", command, "--save", "out/$f"], options].concat()).exits(0);

    assert_eq!(desk.list("out").len(), count);
    for (n, name) in names.iter().enumerate() {
        assert_eq!(desk.read(&format!("out/{name}")), format!("{n}:{name}"));
    }
    // Names of digits alone come first, by value.
    let mut order = Vec::from_iter(0..count);
    order.sort_by_key(|&n| names[n].parse::<u64>().map_err(|_| &names[n]));
    assert!(ended.stdout == String::from_iter(order.iter().map(|n| format!("{n}\n"))));
}

#[test]
fn file_names_may_hold_anything() {
    odd_names_give_the_right_outputs(300, &["--nodes", "2"]);
}

#[test]
#[ignore = "takes minutes of CPU"]
fn fifty_thousand_files_give_the_right_outputs() {
    odd_names_give_the_right_outputs(50_000, &[]);
}

#[test]
fn pattern_command_and_save_path_may_hold_anything() {
    let desk = Desk::new();
    let folder = " '''\"#; \r\n$x ";
    desk.write(&format!("{folder}/007_..txt "), "seven\n");
    let spelt = folder.replace('$', "$$");
    let command = "# '''\"\ncat in; printf %s \"$n $dot\" '\r\n$n\\'";
    each(&desk, &[&format!("{spelt}/${{n}}_$dot.txt "), command, "--save", &format!("-{spelt}$n ")]).exits(0);
    assert_eq!(desk.read(&format!("-{folder}007 ")), "seven\n007 .\r\n$n\\");
}

#[test]
fn every_line_is_run_as_it_stands() {
    let desk = Desk::new();
    let long = "x".repeat(5000);
    let list =
        ["007", "7", "same", "", "same", " a/b ", "..", "-n", "'\"", "$(touch x)", "", &long, "?", "same"];
    let expected = String::from_iter(list.map(|line| format!("[{line}]\n")));
    for text in [list.join("\n"), format!("\u{feff}{}\r\n", list.join("\r\n")), list.join("\r")] {
        desk.write("list", text);
        assert_eq!(each(&desk, &["--lines", "list", "echo \"[$line]\""]).exits(0).stdout, expected);
    }
    let ended = desk.shell(r#"printf 'a\nb\0c\0' | ride each --lines - -0 'echo "$number [$line]"'"#);
    assert_eq!(ended.exits(0).stdout, "1 [a\nb]\n2 [c]\n");
    assert_eq!(desk.shell("ride each --lines - false < /dev/null").exits(0).stdout, "");
}

#[test]
fn output_comes_whole_and_in_order_as_soon_as_it_can() {
    let desk = numbers(4);
    let command = "echo $line a; echo $line >&2
        case $line in 1) await two;; 2) touch $HERE/two;; 4) await go;; esac; echo $line b";
    let run = start(&desk, &["--lines", "list", "-j", "4", command]);
    until("three are printed", || run.stdout() == "1 a\n1 b\n2 a\n2 b\n3 a\n3 b\n");
    desk.write("go", "");
    let ended = run.end().exits(0).prints("3 b\n4 a\n4 b\n");
    assert_eq!(Vec::from_iter(ended.stderr.lines().filter(|line| line.len() == 1)), ["1", "2", "3", "4"]);
}

#[test]
fn failures_hold_up_nothing_and_lose_nothing() {
    let desk = numbers(60);
    let command = "echo said $line; case $line in 59) ;; 60) await go;; *) false; echo not reached;; esac";
    let run = start(&desk, &["--lines", "list", "-j", "2", "--json", command]);
    until("the output behind the failures is printed", || run.stdout() == "said 59\n");
    desk.write("go", "");
    let ended = run.end().exits(1).says("Command.1 failed: exit status 1").says("| said 1\n");
    let job: serde_json::Value =
        serde_json::from_str(ended.stdout.strip_prefix("said 59\nsaid 60\n").unwrap()).unwrap();
    assert_eq!(job["closures"], json!({"ran": 2, "reused": 0, "failed": 58, "skipped": 0}));
    assert_eq!(desk.ride("logs 1 Command.40").exits(0).stdout, "said 40\n");
}

#[test]
fn resume_runs_only_what_is_left_and_prints_everything_however_large() {
    let desk = numbers(3);
    let command = "note $line; [ $line != 2 -o -e $HERE/mended ]; seq $((line * 200000))";
    let all = |counts: &[u32]| String::from_iter(counts.iter().map(|count| lines(count * 200_000)));
    assert!(each(&desk, &["--lines", "list", command]).exits(1).stdout == all(&[1, 3]));
    desk.write("mended", "");
    desk.write("runs", "");
    desk.write("list", "3\n2\n1\n");
    each(&desk, &["--lines", "list", command, "--resume", "--dry-run"]).exits(0).prints("Command.2 ");
    assert!(each(&desk, &["--lines", "list", command, "--resume"]).exits(0).stdout == all(&[3, 2, 1]));
    assert_eq!(desk.read("runs").trim(), "2");
}

#[test]
fn out_is_printed_without_save_and_what_is_printed_is_saved_without_out() {
    let desk = Desk::new();
    desk.write("in/a", "text\n");
    assert_eq!(each(&desk, &["in/$f", "echo said; rev in > out"]).exits(0).stdout, "said\ntxet\n");
    assert_eq!(each(&desk, &["in/$f", "rev in", "--save", "out/$f"]).exits(0).stdout, "");
    each(&desk, &["in/$f", "rev in > typo", "--save", "out/$f"]).exits(1).says("did not write out");
    assert_eq!(desk.read("out/a"), "txet\n");
    each(&desk, &["in/$f", "mkdir out"]).exits(1).says("needs --save");
    each(&desk, &["in/$f", "mkdir out; cp in out", "--save", "folders/$f"]).exits(0);
    assert_eq!(desk.read("folders/a/in"), "text\n");
    desk.shell(r#"printf 'x/y\nx/y\n' | ride each --lines - 'echo $line' --save 'by/$number'"#).exits(0);
    assert_eq!(desk.read("by/1") + &desk.read("by/2"), "x/y\nx/y\n");
    assert_eq!(desk.ride("wait 2").exits(0).stdout, "");
}

#[test]
fn fail_fast_ends_the_running_commands_and_starts_no_more() {
    let desk = numbers(1000);
    let command = "note $line; case $line in 1) echo done;; 2) await never;; 3) await printed; exit 3;; *) await never;; esac";
    let run = start(&desk, &["--lines", "list", "-j", "2", "--fail-fast", command]);
    until("the first is printed", || run.stdout() == "done\n");
    desk.write("printed", "");
    run.end().exits(1).says("exit status 3").says("first failure");
    assert!(desk.read("runs").lines().count() <= 4);

    desk.write("main.ride", "X.i : 'if ((i)); then await never; fi; exit 3' for i in 0..1000;");
    let job = desk.shell("ride run - -j 2 --fail-fast --json < main.ride").exits(1).says("<stdin>:1").json();
    assert_eq!((&job["state"], &job["closures"]["failed"]), (&json!("failed"), &json!(1)));
}

#[test]
fn options_reach_the_commands() {
    let desk = numbers(1);
    desk.write("my tools/it's", "#!/bin/sh\necho $RIDE_CORES cores\n");
    let options = ["--use", "my tools/it's", "--cores", "2", "-j", "2", "--retries", "1"];
    let command = r"[ -e $HERE/tried ] || { touch $HERE/tried; echo first; exit 1; }; ./it\'s; it\'s";
    let ended = each(&desk, &[&["--lines", "list", command], &options[..]].concat()).exits(0);
    assert_eq!(ended.stdout, "2 cores\n2 cores\n");
    each(&desk, &["--lines", "list", "await never", "--time", "100ms"]).exits(1).says("100ms");
    each(&desk, &["--lines", "list", "tail /dev/zero", "--memory", "32M", "--time", "10s"])
        .exits(1)
        .says("32M");
    each(&desk, &["--lines", "list", "--here", "cp list copy$line"]).exits(0);
    assert_eq!(each(&desk, &["copy$n", "cat in", "--link"]).exits(0).stdout, "1\n");
}

#[test]
fn it_runs_on_a_joined_network_if_a_node_answers() {
    let desk = numbers(6);
    let mut nodes = desk.network(2, "--slots 1");
    let ended =
        each(&desk, &["--lines", "list", "meet 2; seq 2000; printf $line", "--dir", "n1", "--json"]).exits(0);
    let (printed, job) = ended.stdout.trim_end().rsplit_once('\n').unwrap();
    assert!(printed == String::from_iter((1..=6).map(|line| format!("{}{line}", lines(2000)))));
    let shares = shares(&serde_json::from_str(job).unwrap());
    assert_eq!((shares.len(), shares.iter().sum()), (2, 6));
    assert!(!desk.has(".ride"));

    each(&desk, &["--lines", "list", "true", "--dir", "n1", "-j", "2"]).exits(2).says("this machine");
    nodes[1].process.kill();
    each(&desk, &["--lines", "list", "true", "--dir", "n1"]).exits(3);
}

#[test]
fn all_is_printed_once_though_the_terminals_node_is_killed() {
    let desk = numbers(12);
    let mut nodes = desk.network(3, "--slots 1");
    let command = "((line != 2)) || await go; seq $((line * 1000)); touch $HERE/done$line";
    let run = start(&desk, &["--lines", "list", command, "--dir", "n0"]);
    desk.await_file("done12");
    until("the first is printed", || run.stdout() == lines(1000));
    nodes[0].process.kill();
    desk.write("go", "");
    assert!(run.end().exits(0).stdout == String::from_iter((1..=12).map(|line| lines(line * 1000))));
}

#[test]
fn ctrl_c_cancels_the_commands() {
    let desk = numbers(2);
    let run = start(&desk, &["--lines", "list", "echo $line; ((line == 1)) || await never"]);
    until("the first is printed", || run.stdout() == "1\n");
    run.press_ctrl_c();
    assert_eq!(run.end().exits(1).says("cancelled").stdout, "1\n");
}

#[test]
fn a_reader_that_has_had_enough_ends_the_commands_unless_they_save() {
    let desk = numbers(3);
    let ended =
        desk.shell("ride each --lines list 'seq 100000; ((line == 1)) || await never' | head -1").exits(0);
    assert_eq!(ended.stdout, "1\n");
    assert!(!ended.stderr.contains("error"), "{}", ended.stderr);
    desk.shell("ride each --lines list 'seq 100000 | tee out' --save 'out/$line' | head -1").exits(0);
    assert_eq!(desk.list("out"), ["1", "2", "3"]);
    desk.shell("ride each --lines list 'echo $line' > /dev/full").exits(1).says("No space left");
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let desk = Desk::new();
    desk.write("in/a_1", "");
    desk.write("in/a_2", "");
    desk.write("twins", "a\na\n");
    desk.write("paths", "../a\n");
    desk.write("nul", "one\0two\0");
    desk.write("utf16", b"\xff\xfea\0\n\0");
    desk.write("long", "x".repeat(200_000));
    for (args, cause) in [
        (&["in/*"][..], "has no variable"),
        (&["in/a_1", "in/a_2"], "one pattern and one command"),
        (&["nowhere/$f"], "matches `nowhere/${f}`"),
        (&["in/$F"], "capital letter"),
        (&["in/$f", "--save", "out/$g"], "`$g`, which nothing binds"),
        (&["in/${s}_$n", "--save", "out/$s"], "both save to `out/a`"),
        (&["in/$f", "--use", "absent"], "cannot use absent"),
        (&["in/$f", "--time", "90"], "unit"),
        (&["--lines", "twins", "--save", "out/$line"], "`$number`"),
        (&["--lines", "paths", "--save", "out/$line"], "another folder"),
        (&["--lines", "absent"], "cannot read absent"),
        (&["--lines", "nul"], "--null"),
        (&["--lines", "utf16"], "UTF-16"),
        (&["--lines", "long"], "128 KiB"),
    ] {
        each(&desk, &[args, &["note ran"]].concat()).exits(2).says(cause);
    }
    assert!(!desk.has("runs") && !desk.has(".ride"));
}

#[test]
fn output_is_kept_when_a_command_opens_its_streams_again() {
    let desk = numbers(1);
    let command =
        "echo header; echo body > /dev/stdout; echo one >&2; echo two | tee /dev/stderr; echo end >&2";
    each(&desk, &["--lines", "list", command, "--save", "sv/$line"]).exits(0).says("one\ntwo\nend\n");
    assert_eq!(desk.read("sv/1"), "header\nbody\ntwo\n");
}

#[test]
fn output_may_begin_with_any_byte() {
    let desk = numbers(256);
    let command = r#"printf "\\$(printf %o $((line - 1)))\\251\\0""#;
    each(&desk, &["--lines", "list", command, "--save", "sv/$line"]).exits(0);
    for byte in 0..=255 {
        let saved = std::fs::read(desk.path(&format!("sv/{}", u32::from(byte) + 1))).unwrap();
        assert_eq!(saved, [byte, 0o251, 0]);
    }
}

#[test]
fn a_process_that_is_left_behind_does_not_hold_up_the_output() {
    let desk = numbers(1);
    let command = "sleep 1000 & seq 100000; printf end";
    let ended = each(&desk, &["--lines", "list", command]).exits(0);
    assert!(ended.stdout == lines(100_000) + "end" && !ended.stderr.contains("ride-end"));
}
