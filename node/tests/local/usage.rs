//! What closures are measured to use. Bounds are wide, and hold on a machine that is busy with other work.

use crate::bench::{Bench, python, shell};

const MIB: u64 = 1 << 20;
/// Takes 0.3 s of CPU time and 200 MiB, and ends as soon as it has them.
const GREEDY: &str = "import time\nwhile time.process_time() < 0.3: pass\nheld = b\"x\" * (200 << 20)";

#[test]
fn shell_text_is_measured_with_all_its_processes_however_it_is_run() {
    let bench = Bench::new();
    let plain = format!("python3 -c '{GREEDY}' > Out");
    let (subshell, own_shell) = (format!("( {plain} )"), format!("echo $$; {plain} & wait"));
    for text in [&plain, &subshell, &own_shell, &format!("{plain}; sleep 100 &")] {
        let usage = bench.usage(shell(text));
        assert!(usage.cpu >= 280_000 && usage.peak_memory >= 200 * MIB, "{text}: {usage:?}");
        let next = bench.usage(shell("sleep 0.1; echo > Out"));
        assert!(next.cpu < 100_000 && next.peak_memory < 50 * MIB, "after {text}: {next:?}");
    }
}

#[test]
fn a_workers_closure_is_not_charged_for_the_one_before() {
    let bench = Bench::new();
    let code = "def f(size):\n  end = time.process_time() + size / 1000\n  while time.process_time() < end: pass\n  time.sleep(0.1)\n  return len(b'x' * (size << 20))";
    let [large, small] = ["300", "1"].map(|size| bench.usage(python(code).variable("size", size)));
    assert!(large.cpu >= 280_000 && large.peak_memory >= 300 * MIB, "{large:?}");
    assert!(small.cpu < 100_000 && (1..100 * MIB).contains(&small.peak_memory), "{small:?}");
}

#[test]
fn threads_that_want_a_cpu_are_counted_whether_or_not_they_get_one() {
    let bench = Bench::new();
    let busy = bench
        .usage(shell("for i in 1 2 3 4 5 6; do timeout 1 sh -c 'while :; do :; done' & done; wait; : > Out"));
    let idle = bench.usage(shell("for i in 1 2 3 4 5 6; do sleep 1 & done; wait; : > Out"));
    assert!(busy.runnable > 3_000_000 && idle.runnable < busy.runnable / 3, "{busy:?} {idle:?}");
}

#[test]
fn nothing_is_measured_while_monitoring_is_off() {
    let bench = Bench::new();
    for mut closure in [shell("sleep 0.1; echo > Out"), python("def f(): return time.sleep(0.1) or 1")] {
        closure.0.is_measured = false;
        assert_eq!(bench.usage(closure), Default::default());
    }
}
