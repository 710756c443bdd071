//! What code finds in its folder, and what becomes of what it leaves there.

use std::path::Path;
use std::sync::Arc;

use ride_closure::{BinaryOp, Code, CodeFile, Expr, Op, Piece, Role, Text};
use ride_site::{Block, Kind, Made};

use crate::bench::{Bench, Closure, assert_says, code, eventually, inline, shell};

#[test]
fn code_gets_its_variables_as_text_and_an_empty_folder() {
    let bench = Bench::new();
    bench.block(shell("mkdir -p a/b; touch a/b/c .hidden Out; chmod 0 a/b a; chmod 700 ."));
    bench.fault(shell("touch left; chmod 0 ."));
    bench.fault(shell(r#"rm -r "$PWD"; ln -s "$OUTSIDE" "$PWD"; false"#));
    let closure = shell(r#"seen=$(ls -A); echo "$s|$RIDE_JOB|$RIDE_NODE|$RIDE_CORES|$seen|$(cat)|$#" > Out"#);
    let text = bench.text(closure.variable("s", "a 'b' $(id)\n\\ é"));
    assert_eq!(text, "a 'b' $(id)\n\\ é|7|0000000000ab|1|||0\n");
}

#[test]
fn one_closure_leaves_nothing_to_the_next() {
    let bench = Bench::new();
    let state =
        "{ umask; ulimit -n; echo $-; shopt -p; trap; declare -F; env | sort; ls /proc/self/fd; } > Out";
    let before = bench.text(shell(state));
    bench.block(
        shell("touch Out; export X=1; f() { :; }; umask 077; ulimit -n 99; set +eu; cd /").variable("v", "1"),
    );
    assert_eq!(bench.text(shell(state)), before);
}

#[test]
fn the_shell_is_strict() {
    let bench = Bench::new();
    for text in
        ["false; touch Out", "false | cat > Out", "echo $unset > Out", "f() { false; :; }; f; touch Out"]
    {
        assert_eq!(bench.fault(shell(text)).cause, "exit status 1", "{text}");
    }
    assert_eq!(bench.fault(shell("touch Out; false && true")).cause, "exit status 1");
    assert_says(&bench.fault(shell("touch Out\nif")).output, &["syntax error"]);
}

#[test]
fn a_failure_gives_its_status_or_signal_and_the_end_of_the_output() {
    let bench = Bench::new();
    let fault = bench.fault(shell("seq 100000; echo oops >&2; exit 7"));
    assert_eq!(fault.cause, "exit status 7");
    assert!(fault.output.ends_with("99999\n100000\noops\n") && fault.output.len() <= 4096);
    assert_eq!(fault.output.lines().next().unwrap().len(), 5);
    assert_eq!(bench.fault(shell("kill -SEGV $$")).cause, "killed by SIGSEGV");
    assert_says(&bench.fault(shell("sh -c 'kill -KILL $$'; true")).cause, &["SIGKILL"]);
    assert_eq!(bench.fault(shell("exit 139")).cause, "exit status 139 (a shell's status for SIGSEGV)");
}

#[test]
fn a_failed_closures_folder_is_kept_until_the_job_is_forgotten() {
    let bench = Bench::new();
    let large = bench.block(shell("seq 700000 > Out"));
    let mut closure = shell("echo half > Out; false").input("In", &large);
    assert_eq!(bench.fault(closure.clone()).folder, None);
    closure.0.keep_folder = true;
    let folder = bench.fault(closure).folder.unwrap();
    let read = |name| std::fs::read_to_string(Path::new(&folder).join(name)).unwrap();
    assert_eq!((read("Out"), read("In")), ("half\n".into(), bench.read(&large)));
    assert_eq!(bench.text(shell("ls -A > Out")), "Out\n");
    bench.logs.forget(crate::bench::JOB);
    assert!(!Path::new(&folder).exists());
}

#[test]
fn results_appear_together_or_not_at_all() {
    let bench = Bench::new();
    let fault = bench.fault(shell("seq 5000 > A").results("A Lazy"));
    assert_eq!(fault.cause, "the code did not write Lazy");
    eventually("the first result is freed", || bench.stored_files().is_empty());
    let made = bench.made(shell("echo > A").results("A Lazy? None.*?"));
    assert!(matches!(made[..], [Made::One(_), Made::Unwritten, Made::Unwritten]), "{made:?}");
}

#[test]
fn small_files_are_inline_and_all_keep_their_executable_bit() {
    let bench = Bench::new();
    let sized = |size| bench.block(shell(&format!("head -c {size} /dev/zero > Out; chmod +x Out")));
    assert_eq!(sized(4096), Block::Inline { bytes: [0; 4096][..].into(), executable: true });
    let large = sized(4097);
    let stored = large.stored().unwrap();
    assert_eq!((stored.kind, stored.size), (Kind::Executable, 4097));
    assert_eq!(stored.digest, *blake3::hash(&[0; 4097]).as_bytes());
    let closure = shell("stat -c %A a b c | cut -c1-4 > Out").input("a", &sized(1)).input("b", &large);
    assert_eq!(bench.text(closure.input("c", &inline(""))), "-r-x\n-r-x\n-r--\n");
}

#[test]
fn a_scatter_gives_each_entry_of_its_folder() {
    let bench = Bench::new();
    let made = bench.made(shell("echo 1 > C/b; mkdir C/a; seq 9999 > C/.c").results("C.*"));
    let [Made::Many(entries)] = &made[..] else { panic!("{made:?}") };
    let entries: Vec<_> = entries.iter().map(|(name, block)| (name.as_str(), block.size())).collect();
    assert_eq!(entries, [(".c", 48888), ("a", 0), ("b", 2)]);
    assert!(matches!(&bench.made(shell("true").results("C.*"))[..], [Made::Many(none)] if none.is_empty()));
    assert_says(&bench.fault(shell(r"touch C/$'\xff'").results("C.*")).cause, &["not UTF-8"]);
}

#[test]
fn a_gather_is_a_folder_of_padded_entries_and_a_list() {
    let bench = Bench::new();
    let entries = ["8|x", "010|x", "11|10", "b|2"].map(|name| (name, inline(name)));
    let text = bench.text(shell("cat P.list P/* > Out").gather("P", &entries));
    assert_eq!(text, "P/008.x\nP/010.x\nP/011.10\nP/b.02\n8|x010|x11|10b|2");
    assert_eq!(bench.text(shell("ls P | cat - P.list > Out").gather("P", &[])), "");
}

#[test]
fn a_publishers_gather_keeps_all_its_segments_and_a_find_has_whole_names() {
    let bench = Bench::new();
    let list = |role, names: &[&str]| {
        let entries: Vec<_> = names.iter().map(|&name| (name, inline(""))).collect();
        shell("cp P.list Out").gather_as(role, "P", &entries)
    };
    assert_eq!(bench.text(list(Role::Input(0), &["9|10", "10|2"])), "P/09.10\nP/10.02\n");
    let find = || Role::Find("hot".into());
    let found = bench.text(list(find(), &["A|9", "A|10", "A|10|x", "Soup"]));
    assert_eq!(found, "P/A.9\nP/A.10\nP/A.10.x\nP/Soup\n");
    assert_says(&bench.fault(list(find(), &["A|x/y"])).cause, &["A.'x/y' cannot be an entry of P"]);
}

#[test]
fn a_local_with_a_star_names_the_entries_itself() {
    let bench = Bench::new();
    let entries = ["9", "10"].map(|name| (name, inline("")));
    let closure = shell("find . -mindepth 1 ! -name Out | LC_ALL=C sort > Out").gather("b/*.bam", &entries);
    let text = bench.text(closure.gather("b/*.bai", &entries[..1]).gather("none/*", &[]));
    assert_eq!(text, "./b\n./b/10.bam\n./b/9.bai\n./b/9.bam\n./none\n");

    let under = |text: &str, entries: &[(&str, Block)]| {
        let mut closure =
            shell("find . -mindepth 1 ! -name Out > Out").variable("s", text).gather("P", entries);
        closure.rule().input_locals[0] = Text(vec![Piece::Variable(0), Piece::Literal("/*.bam".into())]);
        closure
    };
    assert_eq!(bench.text(under("a*b", &entries[..1])), "./a*b\n./a*b/9.bam\n");
    assert_eq!(bench.text(under("a*b", &[])), "./a*b\n");
    for text in ["..", "/tmp", "a/../..", ""] {
        assert_says(&bench.fault(under(text, &entries)).cause, &["leads out"]);
    }
    let twins = [("a.b|c", inline("")), ("a|b.c", inline(""))];
    assert_says(&bench.fault(under("d", &twins)).cause, &["two entries", "d/a.b.c.bam"]);
}

#[test]
fn paths_that_clash_or_lead_out_fail_the_closure() {
    let bench = Bench::new();
    let gather = |names: &[&str]| {
        let entries: Vec<_> = names.iter().map(|&name| (name, inline(""))).collect();
        bench.fault(shell("touch Out").gather("P", &entries)).cause
    };
    assert_says(&gather(&["7", "007"]), &["two entries", "P/007", "Part.'007'"]);
    for name in ["..", "", "../x", "a/b", "a\0", &"n".repeat(256)] {
        assert_says(&gather(&[name]), &["cannot be an entry of P"]);
    }
    for local in ["Out", "./Out", "Out/x"] {
        assert_says(&bench.fault(shell("true").input(local, &inline(""))).cause, &["two entries", "Out"]);
    }
    let mut closure = shell("true").variable("s", "../x");
    closure.rule().results[0].local = Text(vec![Piece::Variable(0)]);
    assert_says(&bench.fault(closure).cause, &["leads out"]);
}

#[test]
fn links_inside_a_folder_stay_and_others_become_what_they_point_to() {
    let bench = Bench::new();
    let tree = bench.block(shell(
        r#"mkdir -p Out/d; echo a > Out/a; echo b > b; echo c > "$OUTSIDE/c"
           ln -s ./../a Out/d/a; ln -s nothing Out/dangling; ln -s ../b Out/b; ln -s "$OUTSIDE/c" Out/c"#,
    ));
    let text = bench
        .text(shell("find T -printf '%p %y %l\n' | sort > Out; cat T/d/a T/b T/c >> Out").input("T", &tree));
    assert_eq!(text, "T d \nT/a f \nT/b f \nT/c f \nT/d d \nT/d/a l ../a\nT/dangling l nothing\na\nb\nc\n");
}

#[test]
fn results_that_no_block_can_hold_fail_with_the_cause() {
    let bench = Bench::new();
    for (text, says) in [
        ("mkfifo Out", "is a pipe"),
        ("mkdir Out; mkfifo Out/f", "f is a pipe"),
        ("ln -s gone Out", "symbolic link to gone"),
        ("mkdir Out; ln -s ../gone Out/l", "l is a symbolic link to ../gone"),
        ("mkdir Out; ln -s .. Out/up", "circle"),
    ] {
        assert_says(&bench.fault(shell(text)).cause, &["cannot store the result Out", says]);
    }
    assert_eq!(bench.stored_files(), Vec::<&Path>::new());
}

#[test]
fn a_result_linked_to_a_file_outside_does_not_change_with_it() {
    let bench = Bench::new();
    for link in ["ln", "ln -s"] {
        let block = bench.block(shell(&format!(r#"seq 5000 > "$OUTSIDE/f"; {link} "$OUTSIDE/f" Out"#)));
        let outside = bench.outside.path().join("f");
        assert!(!outside.metadata().unwrap().permissions().readonly());
        std::fs::write(outside, "changed").unwrap();
        assert!(bench.read(&block).ends_with("5000\n"));
    }
}

fn shipping(mut closure: Closure, name: &str, text: &str) -> Closure {
    Arc::make_mut(&mut closure.0.plan).code_files.push(CodeFile {
        is_only_named: false,
        name: name.into(),
        path: name.into(),
        params: Vec::new(),
    });
    closure.0.code_files = Arc::new([inline(text)]);
    closure
}

#[test]
fn a_program_gets_the_locals_as_arguments() {
    let bench = Bench::new();
    let program = |name: &str, file| code(Code::Program { name: name.into(), file, files: Vec::new() });
    assert_eq!(bench.text(program("cp", None).input("-n", &inline("x"))), "x");
    let shipped =
        |text| shipping(program("tool", Some(0)), "tool", text).input("a b", &inline("")).gather("P", &[]);
    assert_eq!(bench.text(shipped("#!/bin/sh\nprintf '%s,' \"$@\" > Out")), "a b,P,Out,");
    assert_says(&bench.fault(shipped("#!/bin/sh\r\ntrue")).cause, &["cannot run tool", "line ending"]);
    assert_says(&bench.fault(shipped("true")).cause, &["cannot run tool", "#!"]);
    assert_says(&bench.fault(program("no-such-tool", None)).cause, &["cannot run no-such-tool", "PATH"]);
    let reader = code(Code::Shell { text: "cp data Out".into(), files: vec![0] });
    assert_eq!(bench.text(shipping(reader, "data", "shipped")), "shipped");
}

#[test]
fn system_closures_read_stored_blocks() {
    let bench = Bench::new();
    let five = bench.block(shell("printf '%5000s\n' 5 > Out"));
    let folder = bench.block(shell("mkdir Out; seq 3 > Out/f"));
    let parts = [("0", inline("1\n")), ("1", five.clone())];

    let joined = bench.text(code(Code::Cat).input("a", &inline("-")).gather("P", &parts));
    assert_eq!(joined, format!("-1\n{:>5000}\n", 5));
    assert_eq!(bench.text(code(Code::Sum).input("a", &five).gather("P", &parts)), "11\n");
    let product = Expr(vec![Op::Variable(0), Op::Variable(2), Op::Binary(BinaryOp::Multiply)]);
    let calc = code(Code::Calc(product)).variable("i", "3").input("unread", &folder).input("a", &five);
    assert_eq!(bench.text(calc), "15\n");

    assert_says(
        &bench.fault(code(Code::Cat).gather("P", &[("3", folder.clone())])).cause,
        &["Part.3 is a folder"],
    );
    assert_says(
        &bench.fault(code(Code::Sum).gather("P", &[("3", inline("x"))])).cause,
        &["Part.3", "integer"],
    );
    let overflow = code(Code::Sum).input("a", &five).input("b", &inline(&i64::MAX.to_string()));
    assert_says(&bench.fault(overflow).cause, &["64-bit"]);

    for block in [five, folder] {
        let (before, linked) = (bench.read(&block), bench.block(code(Code::Link).input("a", &block)));
        bench.store.free(block.stored().unwrap().id);
        assert_eq!(bench.read(&linked), before);
    }
}

#[test]
fn text_behaves_alike_in_a_resident_shell_and_in_its_own() {
    let bench = Bench::new();
    let awkward: String = (1..=255u8).map(char::from).chain("\\n$'\\x41'!!\n\n".chars()).collect();
    for text in [
        "env | grep -v '^OLDPWD=' | grep -v '^_=' | sort; echo $0 $# $- ${REPLY-none} $LINENO",
        r#"printf %s "$v" | od -An -tx1; sh -c 'printf %s "$v"' | cksum"#,
        "ls /proc/self/fd; readlink /proc/self/fd/0; grep -E 'Sig(Blk|Ign)' /proc/self/status; true",
        "echo one\nno-such-command",
        "echo $unset",
        "-x",
        "false && true; echo on; ! true; echo on; (false); echo off",
        "break; echo on; continue; echo on; return",
        "shopt -s extglob\necho !(x) é '\\'; cat <<END\n$v\nEND",
        "sleep 0.01 & wait; exec sh -c 'exit 9'",
        "echo a > /dev/stderr; echo b > /dev/stdout; echo c > f; cat f # comment",
        "",
    ] {
        let run = |text: &str| bench.fault(shell(text).variable("v", &awkward));
        assert_eq!(run(text), run(&format!("{text}\n# $$\n:")), "{text}");
    }
    let random = || bench.text(shell("echo $RANDOM $RANDOM $RANDOM > Out"));
    assert_ne!(random(), random());
    assert_eq!(bench.text(shell("printenv имя > Out").variable("имя", "x")), "x\n");
}

#[test]
fn plain_text_behaves_as_in_a_shell_of_its_own() {
    let bench = Bench::new();
    let awkward: String = (1..=255u8).map(char::from).collect();
    for text in [
        "env | grep -v '^OLDPWD=' | grep -v '^_=' | sort",
        r#"printf %s "$v" | od -An -tx1; printenv v | cksum; echo $((n * (2 + $n)))"#,
        "sh -c 'ls /proc/self/fd; readlink /proc/self/fd/0; grep -E Sig.[lg][kn] /proc/self/status'",
        "echo one\nno-such-command\necho two",
        "echo a > no/folder; echo b",
        "cat < missing || echo on; false && true; echo on; false | true; echo off",
        "echo lost 2> /dev/null > /dev/full || echo on >&2; echo clean",
        "sh -c 'exit 9'",
    ] {
        // The name is split, since text that holds it is not plain.
        let text = text.replace("/proc", "/pro''c");
        let run = |text: &str| bench.fault(shell(text).variable("v", &awkward).variable("n", "3"));
        assert_eq!(run(&text), run(&format!("{text}\n# $$\n:")), "{text}");
    }
}

#[test]
fn an_error_in_arithmetic_ends_the_closure_however_many_lines_it_has() {
    let bench = Bench::new();
    for rest in ["; echo on > Out", "\necho on > Out"] {
        let fault = bench.fault(shell(&format!("echo $((1 / n)){rest}")).variable("n", "0"));
        assert_eq!(fault.cause, "exit status 1", "{rest:?}");
    }
}

#[test]
fn plain_text_leaves_no_variable_process_or_remembered_program() {
    let bench = Bench::new();
    assert_eq!(bench.text(shell("printenv v > Out").variable("v", "1")), "1\n");
    assert_eq!(bench.text(shell("printenv v > Out || echo none > Out")), "none\n");

    let pid = bench.text(shell("sh -c 'setsid sleep 600 > /dev/null & echo $!' > Out"));
    assert!(!Path::new("/proc").join(pid.trim()).exists());

    let outside = bench.outside.path();
    let mut closure = shell("basename real > Out");
    closure.rule().params.push(("PATH".into(), format!("{}:/usr/bin:/bin", outside.display())));
    assert_eq!(bench.text(closure.clone()), "real\n");
    std::os::unix::fs::symlink("/bin/false", outside.join("basename")).unwrap();
    assert!(matches!(bench.run(closure), ride_site::Outcome::Failed(_)));
}

#[test]
fn rules_that_take_turns_each_see_their_own_params() {
    let bench = Bench::new();
    for n in (0..12).chain(0..12) {
        let mut closure = shell("echo $N > Out");
        closure.rule().params.push(("N".into(), n.to_string()));
        assert_eq!(bench.text(closure), format!("{n}\n"));
    }
}
