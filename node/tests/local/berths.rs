//! Code stays within its berth, in a resident shell, a process of its own and a worker.

use ride_site::Berth;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::bench::{Bench, Closure, assert_says, python, shell};

/// The word `trap` gets shell text a bash of its own.
fn in_each_way(command: &str) -> [Closure; 3] {
    let function = format!("def f(): return os.popen(r'''{command}''').read()");
    [shell(&format!("({command}) > Out")), shell(&format!("({command}) > Out # trap")), python(&function)]
}

#[test]
fn code_runs_on_the_cpus_of_its_berth() {
    let set = sched_getaffinity(None).unwrap();
    let all = Vec::from_iter((0..CpuSet::MAX_CPU as u32).filter(|&cpu| set.is_set(cpu as usize)));
    let listed = |text: &str| -> Vec<u32> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            first.parse().unwrap()..=last.parse().unwrap()
        };
        text.split_whitespace().nth(1).unwrap().split(',').flat_map(range).collect()
    };
    let bench = Bench::new();
    for closure in in_each_way("grep Cpus_allowed_list /proc/self/status") {
        for cpus in [&all[..1], &all[all.len() - 1..], &[], &all[..1]] {
            let berth = Berth { cores: 1, cpus: cpus.to_vec(), ..Berth::default() };
            let expected = if cpus.is_empty() { &all } else { cpus };
            assert_eq!(listed(&bench.text(closure.clone().berth(berth))), expected);
        }
    }
}

#[test]
fn thread_counts_default_to_the_cores() {
    let bench = Bench::new();
    for closure in in_each_way("echo $RIDE_CORES $OMP_NUM_THREADS") {
        for cores in [2, 1] {
            let threads = std::env::var("OMP_NUM_THREADS").unwrap_or(cores.to_string());
            let text = bench.text(closure.clone().berth(Berth { cores, ..Berth::default() }));
            assert_eq!(text, format!("{cores} {threads}\n"));
        }
    }
}

fn limited(closure: Closure, mebibytes: u64) -> Closure {
    closure.berth(Berth { cores: 1, memory: Some(mebibytes << 20), ..Berth::default() })
}

#[test]
fn processes_that_together_pass_the_memory_limit_are_stopped() {
    let bench = Bench::new();
    // Each `dd` fills its buffer, and then waits for a reader.
    let hog = "for n in 1 2 3; do dd if=/dev/zero bs=30M count=1 | sleep 600 & done; wait";
    for closure in in_each_way(hog) {
        assert_says(&bench.fault(limited(closure, 64)).cause, &["memory limit of 64M"]);
    }
    assert_eq!(bench.text(limited(shell("echo fine > Out"), 64)), "fine\n");
}

#[test]
fn mapped_inputs_reserved_space_and_pages_shared_after_a_fork_do_not_pass_the_limit() {
    let bench = Bench::new();
    let large = bench.block(shell("head -c 100000000 /dev/zero > Out"));
    let text = "import mmap
def f(a):
    reserved, shared = mmap.mmap(-1, 1 << 29, mmap.MAP_PRIVATE), b'x' * (30 << 20)
    total = sum(a[::4096])
    for _ in range(3):
        if os.fork() == 0: time.sleep(0.4); os._exit(0)
    for _ in range(3): os.wait()
    return total";
    assert_eq!(bench.text(limited(python(text).input("a", &large), 80)), "0\n");
}

const HOARDER: &str =
    "held = []\ndef f(): held.append(b'x' * (80 << 20)); time.sleep(1.5); return os.getpid()";

#[test]
fn a_closure_is_not_failed_for_what_earlier_ones_left_in_its_worker() {
    let bench = Bench::new();
    let [first, second] = [(); 2].map(|()| bench.text(limited(python(HOARDER), 130)));
    assert_ne!(first, second);
}

#[test]
fn an_idle_worker_gives_up_its_memory_to_other_code_that_has_reserved_some() {
    let bench = Bench::new();
    let pid = bench.text(limited(python(HOARDER), 130));
    bench.block(limited(shell(&format!("test ! -e /proc/{} > Out", pid.trim())), 130));
}
