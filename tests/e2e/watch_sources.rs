//! `ride watch` on a folder, on audit records, and under Slurm.

use rustix::process::Signal;

use crate::lab::Lab;
use crate::support::{Desk, Process, each, until};
use crate::watch::{LIST, events};

fn start(desk: &Desk, options: &str) -> Process {
    let watch = desk.start(&format!("watch main.ride {options}"));
    until("it watches", || watch.stderr().contains(" watches "));
    watch
}

#[test]
fn a_folder_gives_each_file_once_when_the_watch_starts_halfway() {
    each(["", "--poll"], |options| {
        let desk = Desk::with("event File.n.f = written 'd$d/$f.dat'; () = File.n.f : home.'save got/$f';");
        // One file is half written when the watch starts, and stays so for longer than it takes to settle.
        desk.write(
            "writer",
            "#!/bin/bash\nmkdir -p far/d{0..4}; cd far; exec 3> d0/slow.dat; printf 'sl' >&3
             for i in {1..999}; do
                 ((i != 500)) || { touch ../halfway; await go; }; ((i % 100)) || mkdir -p d$((i / 100))
                 if ((i % 50)); then echo $i; else printf $i; sleep 0.05; echo; fi > d$((i / 100))/$i.dat
             done
             sleep 1; echo ow >&3",
        );
        let writer = Process::spawn(desk.command("bash").arg("writer"));
        desk.await_file("halfway");
        let watch = start(&desk, &format!("--folder far --settle 300ms {options}"));
        desk.write("go", "");
        writer.end().exits(0);
        desk.await_file("got/slow");
        watch.press_ctrl_c();
        // A second event for a file would have clashed at its save.
        watch.end().exits(0);
        assert_eq!(desk.list("got").len(), 1000);
        for name in desk.list("got") {
            assert_eq!(desk.read(&format!("got/{name}")), format!("{name}\n"));
        }
    });
}

#[test]
fn a_folder_keeps_lines_behind_the_files_before_them_and_follows_a_rotated_log() {
    each(["", "--poll"], |options| {
        let desk = Desk::with(&format!(
            "event _Array.k = written '$k2.bin'; event Log.n.s = line 'step $s' in 'run.log';
             event Latest.n = previous _Array on Log; () = Latest.n : home.'save got/$n'; {LIST}"
        ));
        desk.write("far/old.bin", "");
        desk.write("far/run.log", "step old\n");
        let watch = start(&desk, &format!("--folder far --new --settle 200ms {options}"));
        for (n, rotation) in ["", "mv run.log run.log.1;", ": > run.log;"].into_iter().enumerate() {
            desk.shell(&format!("cd far; {rotation} echo {n} > {n}.bin; echo step {n} >> run.log")).exits(0);
            desk.await_file(&format!("got/{n}"));
            assert_eq!(desk.read(&format!("got/{n}")), format!("{n}\n"));
        }
        watch.signal(Signal::TERM);
        watch.end().exits(0);
        assert_eq!(events(&desk), "_Array.0 Log.0.0 _Array.1 Log.1.1 _Array.2 Log.2.2");
    });
}

#[test]
fn a_folder_is_watched_until_a_command_or_a_stop_ends_it() {
    let desk = Desk::with(&format!(
        "event F.n = written '$f.x'; event Bad.n = line 'nan' in 'log'; Stop.n = Bad.n : system.link; {LIST}"
    ));
    desk.write("far/old.x", "");
    desk.shell("ride watch main.ride --folder far --poll --settle 1h -- sh -c 'echo > far/a.x; exit 3'")
        .exits(3);
    assert_eq!(events(&desk), "F.0");
    desk.write("far/log", "nan\n");
    desk.shell("ride watch main.ride --folder far --settle 0 --stop-with 'touch stopped'")
        .exits(0)
        .says("Stop.0 stops the program");
    assert!(desk.has("stopped"));
}

const AUDITED: &str =
    "event Out.n.f = written 'out/$f.dat'; event In.n = read 'input'; event Began.n.a = started 'tool $a';
    event Over.n = ended 'tool'; event Dialled.n.h = connected '$h:$port';
    () = Out.n.f : home.'save got/$f'; () = Over.n : home.'save status';";

/// The records of a run on another machine, as if that had been in this desk.
fn recorded(desk: &Desk) -> String {
    for (name, text) in [("input", "in"), ("out/a.dat", "a"), ("out/b c.dat", "b"), ("out/moved.dat", "m")] {
        desk.write(name, text);
    }
    include_str!("../watch/audit.log")
        .replace("/data/run", desk.path("").to_str().unwrap().trim_end_matches('/'))
}

const RECORDED: &str = "In.0 Out.0.'a' Began.0.'x y' Over.0 Out.1.'b c' Out.2.'moved' Dialled.0.'127.0.0.1'";

#[test]
fn audit_records_give_events_from_a_file_and_from_a_stream() {
    let desk = Desk::with(&format!("{AUDITED} {LIST}"));
    let records = recorded(&desk);
    desk.write("audit.log", &records);
    // As a server has them, with another machine's records between.
    let remote =
        |line: &str| format!("node=one {line}\r\nnode=two {}\n", line.replace("syscall=", "syscall=9"));
    desk.write("remote.log", String::from_iter(records.lines().map(remote)));
    for command in
        ["ride watch main.ride --audit audit.log", "cat remote.log | ride watch main.ride --audit -"]
    {
        desk.shell(&format!("rm -rf events got; {command}")).exits(0);
        assert_eq!(events(&desk), RECORDED);
        assert_eq!(
            ["got/a", "got/b c", "got/moved", "status"].map(|name| desk.read(name)),
            ["a", "b", "m", "7\n"]
        );
    }
    desk.shell("rm out/a.dat; ride watch main.ride --audit audit.log")
        .exits(1)
        .says("out/a.dat was written, but it cannot be read here");
    desk.ride("watch main.ride --audit main.ride").exits(1).says("holds no audit record");
    desk.shell("cut -c -150 audit.log | ride watch main.ride --audit -").exits(0);
}

#[test]
fn an_audit_log_is_followed_across_its_rotation() {
    let desk = Desk::with(&format!("{AUDITED} {LIST}"));
    let records = recorded(&desk);
    let (first, second) = records.split_at(records[..records.len() / 2].rfind('\n').unwrap() + 1);
    desk.write("audit.log", first);
    desk.write("next.log", second);
    let watch = start(&desk, "--audit audit.log --follow");
    desk.shell("mv audit.log audit.log.1; mv next.log audit.log").exits(0);
    desk.await_file("got/moved");
    watch.signal(Signal::TERM);
    watch.end().exits(0);
    assert_eq!(events(&desk), RECORDED);
}

#[test]
fn audit_rules_ask_only_for_the_calls_of_the_events() {
    let desk = Desk::with(AUDITED);
    desk.write("out/x", "");
    let rules = desk
        .ride("watch main.ride --audit-rules")
        .exits(0)
        .prints(",renameat2,")
        .prints("-S connect")
        .prints("-S exit_group");
    assert_eq!(rules.stdout.matches("-F dir=").count(), 1, "{}", rules.stdout);
    desk.write("main.ride", "event A.n = started 'x';");
    let rule = format!(
        "-a always,exit -F arch=b64 -S execve,execveat -F success=1 -F uid={} -k ride\n",
        rustix::process::getuid().as_raw()
    );
    assert_eq!(desk.ride("watch main.ride --audit-rules").exits(0).stdout, rule);
}

#[test]
fn slurm_watches_a_job_by_its_line_or_by_its_folder_and_leaves_others_alone() {
    let Some(lab) = Lab::new("slurm", "munged slurmctld slurmd sbatch", "") else { return };
    let (desk, scripts) = (&lab.desk, concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/slurm"));
    let install = format!(
        "sed \"s|^ride=.*|ride=$(which ride)|; s|^state=.*|state=$HERE/state|\" '{scripts}'/$s > lab/hooks/$s"
    );
    lab.shell(&format!("for s in prolog epilog; do {install}; done")).exits(0);
    let program = "event F.n = written '$f.dat'; event Bad.n = line 'nan'; Stop.n = Bad.n : system.link;
                   All = F.* : system.cat; () = All : home.'save all';";
    let (line, work) = (
        r#"[ "${WATCHED-}" = "$SLURM_JOB_ID" ] || exec env WATCHED="$SLURM_JOB_ID" ride watch watch.ride -- "$0" "$@""#,
        "echo $1 > a.dat; sleep 0.1; echo 2 > b.dat",
    );
    let jobs = [
        ("line", line, ""),
        ("folder", "", ""),
        ("stopped", "", "echo nan; sleep 100"),
        ("plain", "", ""),
        ("foreign", "", ""),
    ];
    for (folder, first, last) in jobs {
        desk.write(&format!("{folder}/job"), format!("#!/bin/sh\n{first}\n{work}\n{last}\n"));
        (folder != "plain").then(|| desk.write(&format!("{folder}/watch.ride"), program));
    }
    lab.shell("chown 65534 foreign/watch.ride; for f in line folder stopped plain foreign; do (cd $f; sbatch -N 2 job 1); done").exits(0);
    until("all jobs have ended", || lab.shell("squeue --noheader").exits(0).stdout.is_empty());
    for folder in ["line", "folder", "stopped"] {
        assert_eq!(desk.read(&format!("{folder}/all")), "1\n2\n", "{folder}");
    }
    assert!(!desk.has("line/ride-watch-1.log") && desk.read("stopped/slurm-3.out").contains("CANCELLED"));
    assert_eq!(desk.list("plain"), ["a.dat", "b.dat", "job", "slurm-4.out"]);
    assert_eq!(desk.list("foreign"), ["a.dat", "b.dat", "job", "slurm-5.out", "watch.ride"]);
    assert_eq!(desk.list("state"), [""; 0]);
    lab.shell("sinfo --noheader --partition main --format %D,%t").prints("2,idle");
}

const PICKED: &str = "event A.k.s = written 'a$s'; event Log.n.s = line 'step $s' in 'log';
    event Latest.n = previous A on Log; event Paired.n = previous A.k.s on Log.n.s; model = (A Log)+;
    () = Latest.n : home.'save latest/$n'; () = Paired.n : home.'save paired/$n';";

#[test]
fn a_commands_lines_keep_their_place_among_a_folders_files() {
    each(["", "--poll"], |options| {
        let desk = Desk::with(&PICKED.replace(" in 'log'", ""));
        let script =
            "for i in 0 1 2; do echo $i > a$i; printf \"\\033[1mstep $i\\033[0m\\n\"; sleep 0.05; done";
        let ended =
            desk.shell(&format!("ride watch main.ride --folder . {options} -- sh -c '{script}'")).exits(0);
        assert!(!ended.stderr.contains("warning"), "{}", ended.stderr);
        (0..3).for_each(|n| {
            assert_eq!(
                ["latest", "paired"].map(|it| desk.read(&format!("{it}/{n}"))),
                [0; 2].map(|_| format!("{n}\n"))
            )
        });
    });
}

#[test]
fn nothing_is_concluded_from_an_order_that_nobody_saw() {
    let desk = Desk::with(PICKED);
    desk.shell("for i in 0 1 2; do echo $i > a$i; echo step $i >> log; sleep 0.02; done").exits(0);
    let watch = start(&desk, "--folder . --settle 0");
    watch.signal(Signal::USR1);
    let ended = watch.end().exits(0).says("picks among them are skipped").says("followed no further");
    assert!(!ended.stderr.contains("departs"));
    assert_eq!((desk.list("latest"), desk.read("latest/2")), (vec!["2".to_owned()], "2\n".to_owned()));
    (0..3).for_each(|n| assert_eq!(desk.read(&format!("paired/{n}")), format!("{n}\n")));
}

#[test]
fn many_logs_and_one_that_is_replaced_give_each_line_once() {
    let desk = Desk::with(&format!(
        "event L.n.f.s = line 'step $s' in '$f.log'; () = L.n.f.s : home.'save got/$f-$s'; {LIST}"
    ));
    let script = "for i in $(seq 400); do echo step 0 > $i.log; done
                  for i in 1 2 3; do echo step $i >> all; cp all .new; mv .new copy.log; await got/copy-$i; done";
    desk.shell(&format!("ulimit -n 350; ride watch main.ride --folder . -- sh -c '{script}'")).exits(0);
    assert_eq!(desk.read("events").lines().count(), 403);
}

#[test]
fn a_recorded_file_that_later_records_overwrite_gets_no_wrong_bytes() {
    let desk =
        Desk::with(&format!("event Out.n = written 'out/a.dat'; () = Out.n : home.'save got/$n'; {LIST}"));
    desk.write("audit.log", recorded(&desk) + &recorded(&desk).replace("audit(1", "audit(2"));
    desk.ride("watch main.ride --audit audit.log").exits(1).says("it has been written again since");
    assert_eq!((events(&desk), desk.list("got")), ("Out.0 Out.1".to_owned(), vec!["1".to_owned()]));
    desk.shell("sed s/c000003e/c0000015/ audit.log | ride watch main.ride --audit -")
        .exits(1)
        .says("neither x86-64");
}

#[test]
fn a_new_logs_first_line_comes_before_later_files_and_an_old_one_is_no_departure() {
    let desk = Desk::with(&format!(
        "event B.n = line 'begin' in 'log'; event A.n = written 'a'; event D.n = line 'done' in 'log'; model = B A D; {LIST}"
    ));
    desk.write(
        "run",
        "#!/bin/sh\necho begin >> log; sleep 0.03; echo > a; await go; echo done >> log; touch end",
    );
    let watch = start(&desk, "--folder . -- ./run");
    until("both are events", || desk.ride("fold 1").stdout.len() == 4);
    desk.write("go", "");
    watch.end().exits(0);
    assert_eq!(events(&desk), "B.0 A.0 D.0");

    let watch = start(&desk, "--folder . --settle 0");
    watch.signal(Signal::USR1);
    assert!(!watch.end().exits(0).says("in an order that is not known").stderr.contains("departs"));
}

#[test]
fn a_recorded_file_is_written_when_its_last_writer_closes_it() {
    let desk = Desk::with(&format!("event F.n = written 'f'; event Mark.n = connected '$a'; {LIST}"));
    let (open, close, fork, mark) = ("2 exit=3 a1=1", "3 exit=0 a0=3", "56 exit=11 a0=1200011", "42 exit=0");
    let runs = [
        [(10, open), (10, fork), (10, close), (10, mark), (11, close)],
        [(10, open), (11, open), (10, close), (10, mark), (11, close)],
    ];
    for calls in runs {
        let record = |(n, (pid, call))| {
            let fields = [
                format!("SYSCALL msg=audit(1.000:{n}): arch=c000003e pid={pid} ppid=1 syscall={call}"),
                format!("PATH msg=audit(1.000:{n}): item=0 name=\"{}\"", desk.path("f").display()),
                format!("SOCKADDR msg=audit(1.000:{n}): saddr=020000507F000001"),
                format!("EOE msg=audit(1.000:{n}):"),
            ];
            fields.map(|record| format!("type={record}\n")).concat()
        };
        desk.write("f", "");
        desk.write("audit.log", String::from_iter(calls.into_iter().enumerate().map(record)));
        desk.ride("watch main.ride --audit audit.log").exits(0);
        assert_eq!(events(&desk), "Mark.0 F.0");
    }
}
