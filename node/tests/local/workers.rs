//! How long a worker lives, and what it cannot harm.

use std::path::Path;

use ride_site::{Berth, JobId, Outcome};

use crate::bench::{Bench, assert_says, eventually, list, python, shell};

const COUNTER: &str = "calls = []\ndef f(): calls.append(0); return len(calls)";
const PID: &str = "def f(): return os.getpid()";

fn is_alive(pid: &str) -> bool {
    Path::new("/proc").join(pid.trim()).exists()
}

#[test]
fn no_state_passes_between_jobs() {
    let bench = Bench::new();
    let count = |job| {
        let mut closure = python(COUNTER);
        closure.0.job = JobId(job);
        bench.text(closure)
    };
    assert_eq!([1, 1, 2].map(count), ["1\n", "2\n", "1\n"]);
}

#[test]
fn two_code_files_of_one_name_get_a_worker_each() {
    let bench = Bench::new();
    assert_eq!(bench.text(python("def f(): return 'a'")), "a");
    assert_eq!(bench.text(python("def f(): return 'b'")), "b");
}

#[test]
fn an_idle_worker_ends_and_leaves_no_folder() {
    let bench = Bench::new();
    // One with a memory limit leaves no spare, which would keep the folder for a minute.
    let berth = Berth { cores: 1, memory: Some(1 << 30), ..Berth::default() };
    let pid = bench.text(python(PID).berth(berth));
    eventually("the worker is gone", || !is_alive(&pid) && list(&bench.dir.join("work")).is_empty());
}

#[test]
fn an_idle_worker_leaves_a_spare_that_has_none_of_its_state() {
    const TELLER: &str =
        "calls = []\ndef f(): calls.append(0); return f'{os.getpid()} {os.getppid()} {len(calls)}'";
    let bench = Bench::new();
    let tell = || Vec::from_iter(bench.text(python(TELLER)).split(' ').map(str::to_owned));
    let first = tell();
    eventually("the worker is gone", || !is_alive(&first[0]));
    assert_eq!(tell()[1..], first[1..]);
}

#[test]
fn a_worker_that_died_while_idle_fails_no_closure() {
    let bench = Bench::new();
    let pid = bench.text(python(PID));
    bench.block(shell(&format!("kill -9 {} || true; : > Out", pid.trim())));
    eventually("the worker is gone", || !is_alive(&pid));
    assert!(matches!(bench.run(python(PID)), Outcome::Returned | Outcome::Made(_)));
    assert_ne!(bench.text(python(PID)), pid);
}

#[test]
fn processes_that_a_function_leaves_are_ended() {
    let bench = Bench::new();
    let child = "import subprocess\ndef f(): return subprocess.Popen(['sleep', '600']).pid";
    let orphan = "def f(): return os.popen('setsid sleep 600 > /dev/null & echo $!').read()";
    for text in [child, orphan] {
        assert!(!is_alive(&bench.text(python(text))));
    }
}

#[test]
fn a_forked_child_that_returns_does_not_answer() {
    let bench = Bench::new();
    let text = "def f():\n    if os.fork() == 0: return 'child'\n    os.wait()\n    return 'parent'";
    assert_eq!([(); 2].map(|()| bench.text(python(text))), ["parent"; 2]);
}

#[test]
fn a_function_cannot_change_its_input() {
    let bench = Bench::new();
    let large = bench.block(shell("seq 100000 > Out"));
    for harm in ["a.chmod(0o600); a.write_text('x')", "a.unlink()", "os.link(a, 'b'); open('b', 'w')"] {
        bench.run(python(&format!("def f(a: Path): {harm}")).input("a", &large));
        assert!(bench.read(&large).ends_with("100000\n"), "{harm}");
    }
    let fault = bench.fault(python("def f(a): a[0] = 0").input("a", &large));
    assert_says(&fault.cause, &["read-only"]);
}

#[test]
fn a_file_that_stays_open_cannot_change_the_block_made_of_it() {
    let bench = Bench::new();
    let text = "kept = []
def f():
    if not kept: kept.append(open('out', 'wb', 0))
    kept[0].write(b'x' * 5000)
    return Path('out') if kept[0].tell() == 5000 else kept[0].tell()";
    let block = bench.block(python(text));
    assert_eq!(bench.text(python(text)), "10000\n");
    assert_eq!(bench.read(&block), "x".repeat(5000));
}

#[test]
fn a_failed_function_keeps_its_files_and_stores_no_result() {
    let bench = Bench::new();
    let mut closure =
        python("def f(): Path('clue').touch(); return bytes(9000), Path('missing')").results("A B");
    closure.0.keep_folder = true;
    let fault = bench.fault(closure);
    assert_says(&fault.cause, &["cannot store the result B: missing: No such file"]);
    assert!(Path::new(&fault.folder.unwrap()).join("clue").exists());
    bench.store.await_removals();
    assert!(bench.stored_files().is_empty());
}

#[test]
fn only_imports_change_the_environment_for_good() {
    let bench = Bench::new();
    let text = "os.environ['KEPT'] = 'kept'
def f():
    seen = os.popen('echo $KEPT $MODE $RIDE_CORES').read() + str(os.getenv('MODE'))
    os.environ.update(MODE='fast', KEPT='lost')
    del os.environb[b'RIDE_CORES']
    return seen";
    assert_eq!([(); 2].map(|()| bench.text(python(text))), ["kept 1\nNone"; 2]);
}

#[test]
fn a_thread_that_is_left_running_ends_with_its_worker_but_a_pool_stays() {
    let bench = Bench::new();
    let stray = "import threading
def f(): threading.Thread(target=time.sleep, args=[600]).start(); return os.getpid()";
    assert!(!is_alive(&bench.text(python(stray))));
    let pool = "import concurrent.futures
pool = concurrent.futures.ThreadPoolExecutor()
def f(): return pool.submit(os.getpid).result()";
    assert_eq!(bench.text(python(pool)), bench.text(python(pool)));
}
