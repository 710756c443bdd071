//! Data that stays in place, code that starts through `via`, and running a failed closure by hand.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use crate::support::{Desk, Node, Process, each, lines, skip, until};

const POCL: &str = "/etc/OpenCL/vendors/pocl.icd";

/// Joins a node to which the folder `data` is empty.
fn blind(desk: &Desk, name: &str, member: &Node, slots: u32) -> Option<Process> {
    if desk.shell("unshare -Urm mount -t tmpfs none data").code != Some(0) {
        skip("this user cannot make a mount namespace");
        return None;
    }
    let script = format!(
        "mount -t tmpfs none data && exec ride-node join {}/ticket --dir {name} --slots {slots} \
         --listen 127.0.0.1:0 --exit-with-stdin",
        member.dir
    );
    let process =
        Process::spawn(desk.command("unshare").args(["-Urm", "sh", "-c", &script]).stdin(Stdio::piped()));
    desk.await_file(&format!("{name}/ticket"));
    Some(process)
}

#[test]
fn a_huge_file_is_read_in_place_on_every_node() {
    each([("", 1), ("--nodes 3 --slots 1", 3)], |(options, nodes)| {
        let desk = Desk::with(&format!(
            "Big : home.'link big'; Same = Big : system.link;
             Seen.i = Same : 'meet {nodes}; stat -c \"%s %i\" Same > Seen' for i in 0..3;
             Seen.3 = Big : python.'look.py:f';
             All = Seen.* : system.cat; () = All : home.'save seen';"
        ));
        desk.write(
            "look.py",
            "from pathlib import Path\ndef f(a: Path): return f'{a.stat().st_size} {a.stat().st_ino}\\n'",
        );
        // No test could wait for this much to be hashed or copied.
        let (file, size) = (File::create(desk.path("big")).unwrap(), 4 << 40);
        file.set_len(size).unwrap();
        desk.ride(&format!("run main.ride {options}")).exits(0);
        assert_eq!(desk.read("seen"), format!("{size} {}\n", file.metadata().unwrap().ino()).repeat(4));
        desk.ride("clean --all").exits(0);
        assert_eq!(file.metadata().map(|file| (file.len(), file.nlink())).unwrap(), (size, 1));
    });
}

#[test]
fn links_pass_through_system_code_saves_and_get() {
    let desk = Desk::with(
        "N.f : home.'link n/$f' with keep; Tree : home.'link n';
         Sum = N.* : system.sum; Both = N.* : system.cat;
         Name.i : system.'calc i' for i in 1..3; Late.i = Name.i : home.'link n/$i';
         Inode = Late.2 : 'stat -c %i Late > Inode';
         () = Sum : home.'save sum'; () = Both : home.'save both'; () = Inode : home.'save inode';
         () = Tree : home.'save tree'; () = N.1 : home.'save one';",
    );
    desk.write("n/1", "10\n");
    desk.write("n/2", "20\n");
    desk.ride("run main.ride").exits(0);
    assert_eq!(
        ["sum", "both", "tree/2", "one"].map(|name| desk.read(name)),
        ["30\n", "10\n20\n", "20\n", "10\n"]
    );
    let [original, saved] = ["n/2", "tree/2"].map(|name| desk.path(name).metadata().unwrap().ino());
    assert!(desk.read("inode") == format!("{original}\n") && saved != original);
    desk.ride("get 1 N.2").exits(0).prints("20\n");
    desk.write("n/2", "2000\n");
    desk.ride("get 1 N.2").exits(1).says("n/2 has changed");

    desk.write("self.ride", "N : home.'link n/1'; () = N : home.'save n/1';");
    desk.ride("run self.ride").exits(2).says("it would replace n/1, which the job links");
}

#[test]
fn a_save_that_is_known_to_touch_a_link_is_refused_before_anything_runs() {
    let run = |link: &str, save: &str| {
        format!(
            "ride run - <<< \"F : home.'link {link}'; A = F : 'note A; mkdir A'; () = A : home.'save {save}';\""
        )
    };
    let commands = [
        run("data/s/raw", "data"),
        run("data", "data/s/new"),
        run("data/s/raw", "alias/s"),
        "ride each 'data/$s/raw' 'note A; mkdir out' --link --save 'data/$s'".to_owned(),
        "ride each 'data/s/$f' 'note A; echo > out' --link --save 'alias/s/$f'".to_owned(),
    ];
    each(commands, |command| {
        let desk = Desk::new();
        desk.write("data/s/raw", "precious");
        desk.write("script", format!("ln -s data alias; {command}"));
        desk.shell("bash script").exits(2).says("cannot save to").says("which the job links");
        assert_eq!((desk.read("data/s/raw").as_str(), desk.has("runs")), ("precious", false));
    });
}

#[test]
fn no_terminal_writes_a_save_over_a_link() {
    let desk = Desk::with(
        "In.'first' : home.'link data/first/raw';
         Name.'late' : system.'calc 1'; In.s = Name.s : home.'link data/$s/raw';
         Out.s = In.s : 'mkdir Out; wc In > Out/n';
         () = Out.s : home.'save data/$s'; () = Out.s : home.'save fine/$s';",
    );
    desk.write("more.ride", "In.'added' : home.'link data/added/raw';");
    let names = ["first", "late", "added"];
    names.iter().for_each(|name| desk.write(&format!("data/{name}/raw"), "precious"));
    let _node = desk.found("n0", "");
    desk.ride("submit --open --detach main.ride --dir n0").exits(0);
    let attached = desk.start("wait 1 --dir n0");
    desk.await_file("fine/late/n");
    for command in ["submit --into 1 more.ride", "close 1"] {
        desk.ride(&format!("{command} --dir n0")).exits(0);
    }
    for ended in [attached.end(), desk.ride("wait 1 --dir n0")] {
        ended.exits(1).says("3 saves could not be written").says("data/added/raw, which the job links");
        for name in names {
            assert_eq!(desk.read(&format!("data/{name}/raw")), "precious");
            assert!(desk.has(&format!("fine/{name}/n")));
        }
    }
}

#[test]
fn resume_knows_a_link_by_its_size_and_time() {
    let desk = Desk::with("In : home.'link in'; Out = In : 'cat In > Out'; () = Out : home.'save out';");
    let run = |text: &str, date: &str| {
        desk.write("in", text);
        desk.shell(&format!("touch -d {date} in && ride run main.ride --resume")).exits(0);
        desk.read("out")
    };
    assert_eq!(run("one", "2001-01-01"), "one");
    assert_eq!(run("two", "2001-01-01"), "one");
    assert_eq!(run("two", "2001-01-02"), "two");
    assert_eq!(run("three", "2001-01-02"), "three");
}

#[test]
fn a_change_fails_the_job_and_is_neither_retried_nor_tolerated() {
    let before =
        "Gate : 'echo >> $HERE/in; touch Gate'; Out = In Gate : 'note Out; touch Out' with tolerate;";
    let during = "Out = In : 'note Out; rm $HERE/in; touch Out' with retries = 2, tolerate;";
    let after = "Out = In : 'note Out; touch Out'; Last = Out : 'echo >> $HERE/in; touch Last';";
    each(
        [(before, 0, ""), (before, 0, "--nodes 2"), (during, 1, ""), (after, 1, "")],
        |(rules, runs, options)| {
            let desk = Desk::with(&format!("In : home.'link in'; {rules}"));
            desk.write("in", "text");
            desk.write("runs", "");
            desk.ride(&format!("run main.ride {options}")).exits(1).says("desk/in has changed");
            assert_eq!(desk.read("runs").lines().count(), runs);
        },
    );
}

#[test]
fn a_node_that_does_not_see_a_link_gets_one_copy_for_the_job() {
    let desk = Desk::with(
        "File : home.'link data/file'; Tree : home.'link data/tree';
         Out.i = File Tree : 'test ! -e $HERE/data/file; cat File Tree/f | wc -l > Out
                              echo $(ls $HERE/blind/blocks) >> $HERE/stored' for i in 0..4;
         All = Out.* : system.sum; () = All : home.'save all';",
    );
    desk.write("data/file", lines(700_000));
    desk.write("data/tree/f", lines(5));
    let seer = desk.found("seer", "--slots 0");
    let Some(_blind) = blind(&desk, "blind", &seer, 2) else { return };
    desk.ride("submit main.ride --ticket blind/ticket").exits(0);
    assert_eq!(desk.read("all"), "2800020\n");
    let stored = desk.read("stored");
    assert!(
        stored.starts_with(|c| c != '\n') && stored == stored.split_inclusive('\n').next().unwrap().repeat(4)
    );
    assert!(desk.list("seer/blocks").is_empty());
    until("the copies are freed", || desk.list("blind/blocks").is_empty());

    // A terminal that does not see it either has it sent.
    desk.write("kept.ride", "File : home.'link data/file' with keep;");
    desk.ride("submit kept.ride --dir seer").exits(0);
    desk.shell(
        "unshare -Urm sh -c 'mount -t tmpfs none data; ride get 2 File --dir blind' | cmp - data/file",
    )
    .exits(0);

    desk.write(
        "late.ride",
        "File : home.'link data/file'; Out = File : 'touch $HERE/begun; await go; touch Out';",
    );
    let job = desk.detach("late.ride", &seer);
    desk.await_file("begun");
    desk.write("data/file", "changed");
    desk.write("go", "");
    desk.ride(&format!("wait {job} --dir seer")).exits(1).says("data/file has changed");
}

#[test]
fn a_link_that_no_node_sees_is_loaded() {
    let desk = Desk::new();
    let _node = desk.found("n0", "");
    desk.write(
        "main.ride",
        "In : home.'link data/in'; Out = In : 'wc -l < In > Out'; () = Out : home.'save out';",
    );
    desk.write("data/other", "");
    if desk.shell("unshare -Urm true").code != Some(0) {
        return skip("this user cannot make a mount namespace");
    }
    desk.write("script", "mount -t tmpfs none data && seq 9000 > data/in && ride submit main.ride --dir n0");
    desk.shell("unshare -Urm sh script").exits(0);
    assert_eq!(desk.read("out"), "9000\n");
}

#[test]
fn a_program_that_is_added_to_an_open_job_links_too() {
    let desk = Desk::with("Inode.f = In.f : 'stat -c %i In > Inode'; () = Inode.f : home.'save $f.inode';");
    desk.write("more.ride", "In.f : home.'link data/$f';");
    desk.write("data/a", "");
    let _node = desk.found("n0", "");
    for command in ["submit --open --detach main.ride", "submit --into 1 more.ride", "close 1", "wait 1"] {
        desk.ride(&format!("{command} --dir n0")).exits(0);
    }
    assert_eq!(desk.read("a.inode"), format!("{}\n", desk.path("data/a").metadata().unwrap().ino()));
}

#[test]
fn every_executor_starts_through_via_and_reads_links() {
    let desk = Desk::with(
        "use 'wrap.sh'; In : home.'link in';
         Out.0 = In : 'echo shell $FLAVOUR $i $(cat In) > Out' for i in 5..6 with via = 'wrap.sh mint';
         Out.1 = In : inside with via = './wrap.sh lime';
         Out.2 = In : c.'main.c' with via = 'sh wrap.sh plum';
         Out.3 = In : python.'f.py:f' with via = 'wrap.sh pear';
         Out.4 = In Out.3 : python.'f.py:f' with via = 'nice sh wrap.sh \"sour cherry\"';
         Out.5 = In Out.4 : python.'f.py:f';
         All = Out.* : system.cat; () = All : home.'save all';",
    );
    // Like `conda run`, it has programs of its own, passes on no input, and holds the output back.
    let wrapper = "#!/bin/sh\necho entering; export FLAVOUR=$1 PATH=$HERE/within:$PATH; shift
        output=$(\"$@\" < /dev/null 2>&1); status=$?; echo \"$output\"; exit $status\n";
    fs::write(desk.path("wrap.sh"), format!("{wrapper}{}", "#\n".repeat(3000))).unwrap();
    desk.write("in", "linked");
    desk.write("within/inside", "#!/bin/sh\necho program $FLAVOUR $(cat $1) > $2");
    desk.write("within/python3", "#!/bin/sh\nPATH=${PATH#*:} FLAVOUR=\"own $FLAVOUR\" exec python3 \"$@\"");
    desk.write(
        "f.py",
        "import os\ndef f(a: str, *_): print('hello'); return f\"python {os.getenv('FLAVOUR')} {a}\\n\"",
    );
    desk.write(
        "main.c",
        r#"#include <stdio.h>
           #include <stdlib.h>
           #include "ride.h"
           int main(void) { fprintf(fopen("Out", "w"), "c %s %.6s\n", getenv("FLAVOUR"), (char *)rget("In")->data); }"#,
    );
    desk.ride("run main.ride").exits(0);
    let all = "shell mint 5 linked\nprogram lime linked\nc plum linked\n\
               python own pear linked\npython own sour cherry linked\npython None linked\n";
    assert_eq!(desk.read("all"), all);
    desk.ride("logs 1 Out.3").exits(0).prints("hello");
}

#[test]
fn a_kernel_starts_through_via_and_reads_a_link() {
    if fs::metadata(POCL).is_err() {
        return skip("PoCL is not installed");
    }
    let desk = Desk::with(
        "In : home.'link in'; () = Out : home.'save out';
         Out = In : r = opencl.'k.cl' a with size = 3, global = 3, via = 'through';",
    );
    desk.write("../tools/through", "#!/bin/sh\nnote through; \"$@\"");
    desk.write("k.cl", "kernel void k(global const uchar *a, global uchar *r) { int i = get_global_id(0); r[i] = a[i] + 1; }");
    desk.write("in", "HAL");
    desk.ride("run main.ride").exits(0);
    assert_eq!((desk.read("out").as_str(), desk.has("runs")), ("IBM", true));
}

#[test]
fn a_missing_command_of_via_is_named() {
    each(["'touch Out'", "python.'f.py:f'"], |code| {
        let desk = Desk::with(&format!("Out : {code} with via = 'no-such-wrapper -x';"));
        desk.write("f.py", "def f(): return 1");
        desk.ride("run main.ride")
            .exits(1)
            .says("cannot run no-such-wrapper, the command of `via`")
            .says("PATH");
    });
}

#[test]
fn failed_programs_run_again_by_hand_after_their_job() {
    let desk = Desk::with(
        "use 'tool' 'wrap.sh'; param GAIN = 'a b'; In : 'seq 9000 > In';
         Tool.i = In : tool for i in 4..5 with via = 'wrap.sh'; Compiled = In : c.'main.c';",
    );
    desk.write("wrap.sh", "#!/bin/sh\nFLAVOUR=mint exec \"$@\"");
    desk.write("tool", "#!/bin/sh\necho $i $GAIN $FLAVOUR $(wc -l < $1) $2; exit 3");
    desk.write(
        "main.c",
        "#include \"ride.h\"\nint main(void) { rput(\"Compiled\", rget(\"In\")->data, 4); return 4; }",
    );
    desk.shell("SECRET=hush-hush ride run main.ride").exits(1);
    let kept =
        "cd .ride; kept=$(dirname $(find $PWD -path '*/kept/*' -name .ride-rerun -prune | head -1))/..; cd /";
    desk.shell(&format!("{kept}; ! grep -r hush-hush $kept")).exits(0);
    desk.shell(&format!("{kept}; $kept/Tool*/rerun.sh")).exits(3).prints("4 a b mint 9000 Tool\n");
    desk.shell(&format!("{kept}; sed -i s/3/0/ $kept/Tool*/tool; $kept/Tool*/rerun.sh")).exits(0);
    let script = format!(
        "{kept}; rm $kept/Compiled*/Compiled; $kept/Compiled*/rerun.sh; echo $? $(cat $kept/Compiled*/Compiled)"
    );
    desk.shell(&script).prints("4 1 2\n");
}
