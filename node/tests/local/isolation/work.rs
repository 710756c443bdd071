//! Confined code does what other code does, within the same limits.

use std::fs;

use ride_site::{Berth, Made};

use super::{bench, bench_with, in_each_way, set_mode, write};
use crate::bench::{assert_says, failure, inline, python, shell};

#[test]
fn ordinary_tools_and_places_work() {
    let bench = bench();
    let script = r#"set -e
        echo a > /dev/null; echo log > /dev/stderr; head -c 1 /dev/urandom > "$(mktemp)"; cat <(echo b) > /dev/stdout
        for folder in /tmp /var/tmp /dev/shm "$HOME" "$OUTSIDE/shared"; do echo c > "$folder/f$$"; chmod +x "$folder/f$$"; done
        cat "$OUTSIDE/shown/data"; id -un > /dev/null; script -qc true /dev/null"#;
    let outside = bench.outside.path();
    write(&outside.join("shown/data"), "data\n");
    write(&outside.join("shown/tools"), &format!("OUTSIDE={}\n{script}", outside.display()));
    for (way, closure) in in_each_way(&format!("bash {}/shown/tools | cat", outside.display())) {
        assert_eq!(bench.text(closure.confined()), "b\ndata\n", "{way}");
    }
    let pool = "import multiprocessing\ndef f():\n  with multiprocessing.Pool(2) as pool: return sum(pool.map(abs, [-1, -2]))";
    assert_eq!(bench.text(python(pool).confined()), "3\n");
    let compiled = "echo 'int main(void) { return 0; }' > a.c; cc a.c; ./a.out; echo ran > Out";
    assert_eq!(bench.text(shell(compiled).confined()), "ran\n");
}

#[test]
fn inputs_results_and_side_files_pass_as_ever() {
    let bench = bench();
    let large = bench.block(shell("seq 700000 > Out").confined());
    let folder = bench.block(shell("mkdir -p Out/d; echo deep > Out/d/f; ln -s d/f Out/l").confined());
    for (input, lines) in [(&large, "700000"), (&inline("1\n"), "1")] {
        let text = "rm Parts/a; cat Parts/b/l > Part/0; wc -l < In > Part/1; mv In Part/2; echo hot >> \"$RIDE_LABELS\"";
        let closure = shell(text).results("Part.*").input("In", input);
        let made =
            bench.made(closure.gather("Parts", &[("a", inline("")), ("b", folder.clone())]).confined());
        let [Made::Many(parts), Made::Labels(labels)] = &made[..] else { panic!("{made:?}") };
        let texts = Vec::from_iter(parts.iter().map(|(_, block)| bench.read(block)));
        assert!(texts == ["deep\n".to_owned(), format!("{lines}\n"), bench.read(input)] && labels == "hot\n");
    }
    let reader = python("def f(a, b: Path): return bytes(a[-7:]) + (b / 'l').read_bytes() * 9000");
    let text = bench.text(reader.input("a", &large).input("b", &folder).confined());
    assert_eq!(text, format!("700000\n{}", "deep\n".repeat(9000)));
}

#[test]
fn shells_and_workers_stay_for_their_job() {
    let bench = bench();
    let namespace = "readlink /proc/self/ns/pid";
    for (way, closure) in in_each_way(namespace).into_iter().filter(|(way, _)| way.starts_with("python")) {
        let [first, second] = [(); 2].map(|()| bench.text(closure.clone().confined()));
        assert_eq!(first, second, "{way}");
    }
    // Each of the runner's threads has a shell of its own, which ends after half a second without work.
    let counter = shell("echo >> /tmp/runs; wc -l < /tmp/runs > Out").confined();
    assert!((0..100).any(|_| bench.text(counter.clone()) == "2\n"));
}

#[test]
fn a_wrapper_goes_around_all_confined_code_and_is_confined_itself() {
    let bench = bench_with("", |configuration, outside| {
        let wrapper = outside.join("elsewhere/wrap");
        let text = format!(
            "#!/bin/sh\nexport WRAPPED=$1$(ls {}/plug-in* | wc -l); shift; exec \"$@\"\n",
            outside.display()
        );
        write(&wrapper, &text);
        set_mode(&wrapper, 0o700);
        write(&outside.join("plug-in.private"), "");
        configuration.for_volunteer(&[wrapper.display().to_string(), "sees ".into()]).unwrap()
    });
    for (way, closure) in in_each_way("printenv WRAPPED") {
        assert_eq!(bench.text(closure.confined()), "sees 1\n", "{way}");
    }
    assert_eq!(bench.text(shell("echo ${WRAPPED-bare} > Out")), "bare\n");
}

#[test]
fn processes_end_with_their_closure() {
    let bench = bench();
    let lock = bench.outside.path().join("shared/lock");
    write(&lock, "");
    let is_free = || fs::File::open(&lock).unwrap().try_lock().is_ok();
    let sprawl = r#"exec 9< "$OUTSIDE/shared/lock"; flock 9; sleep 600 & (setsid sleep 600 &)"#;
    for closure in [
        shell(&format!("{sprawl}; touch Out")),
        shell(&format!("{sprawl}; touch Out # trap")),
        shell(&format!("({sprawl}); touch Out")),
    ] {
        bench.block(closure.confined());
        assert!(is_free());
    }
    let attempt =
        bench.start(shell(&format!("{sprawl}; echo > \"$OUTSIDE/shared/up\"; kill -STOP -1 $$")).confined());
    bench.await_line("shared/up");
    assert!(!is_free());
    bench.runner.stop(attempt);
    assert_eq!(failure(bench.next().1).cause, "stopped");
    assert!(is_free());
    assert_eq!(
        bench.text(shell("kill -KILL -1 || :; kill -KILL 1 || :; echo next > Out").confined()),
        "next\n"
    );
}

#[test]
fn berths_hold_and_usage_is_measured() {
    let bench = bench();
    let cpu = rustix::thread::sched_getcpu() as u32;
    let berth = Berth { cores: 1, cpus: vec![cpu], memory: Some(64 << 20), ..Berth::default() };
    let ways = |command| {
        in_each_way(command)
            .into_iter()
            .filter(|(way, _)| ["a subshell", "its own shell", "python"].contains(way))
    };
    for (way, closure) in ways("grep Cpus_allowed_list /proc/self/status") {
        assert_eq!(
            bench.text(closure.berth(berth.clone()).confined()),
            format!("Cpus_allowed_list:\t{cpu}\n"),
            "{way}"
        );
    }
    for (_, closure) in ways("(dd if=/dev/zero bs=90M count=1 | sleep 600 &); sleep 600") {
        assert_says(&bench.fault(closure.berth(berth.clone()).confined()).cause, &["memory limit of 64M"]);
    }
    for (way, closure) in ways("perl -e 1while\\(times\\)[0]\\<0.2") {
        let usage = bench.usage(closure.confined());
        assert!(usage.cpu >= 180_000 && usage.peak_memory > 0, "{way}: {usage:?}");
    }
}
