//! Several closures in one request to a worker.

use std::collections::BTreeMap;

use ride_node::local::{LogCursor, LogRequest};
use ride_site::{AttemptId, Made, Outcome};

use crate::bench::{Bench, Closure, JOB, assert_says, failure, python};

fn batch(text: &str, values: impl IntoIterator<Item = usize>) -> Vec<Closure> {
    let closure = |i: usize| python(text).results("Out?").variable("i", &i.to_string());
    values.into_iter().map(closure).collect()
}

/// Runs a batch as a site does: what is returned starts again. Also tells how many starts that took.
fn run_all(bench: &Bench, text: &str, count: usize) -> (Vec<Outcome>, usize) {
    let (mut outcomes, mut left, mut starts) = (BTreeMap::new(), Vec::from_iter(0..count), 0);
    while !left.is_empty() {
        starts += 1;
        assert!(starts <= count, "a batch made no progress");
        let attempts = bench.start_batch(batch(text, left.iter().copied()));
        let ended = BTreeMap::from_iter(attempts.iter().map(|_| bench.next()));
        assert!(ended.keys().eq(&attempts));
        for (i, outcome) in std::mem::take(&mut left).into_iter().zip(ended.into_values()) {
            match outcome {
                Outcome::Returned => left.push(i),
                outcome => drop(outcomes.insert(i, outcome)),
            }
        }
    }
    (outcomes.into_values().collect(), starts)
}

fn shown(bench: &Bench, outcome: &Outcome) -> String {
    let show = |made: &Made| match made {
        Made::One(block) => bench.read(block).trim().to_owned(),
        other => format!("{other:?}"),
    };
    match outcome {
        Outcome::Made(made) => made.iter().map(show).collect::<Vec<_>>().join(" "),
        Outcome::Failed(fault) => fault.cause.clone(),
        other => format!("{other:?}"),
    }
}

fn all_shown(bench: &Bench, text: &str, count: usize) -> Vec<String> {
    run_all(bench, text, count).0.iter().map(|outcome| shown(bench, outcome)).collect()
}

#[test]
fn a_batch_shares_one_interpreter_and_runs_each_closure_once() {
    let bench = Bench::new();
    let text = "calls = []\ndef f(i): calls.append(i); return f'{len(calls)} {i} {os.environ[\"i\"]}'";
    let (outcomes, starts) = run_all(&bench, text, 256);
    assert!(starts < 256);
    for (i, outcome) in outcomes.iter().enumerate() {
        assert_eq!(shown(&bench, outcome), format!("{} {i} {i}", i + 1));
    }
}

#[test]
fn a_crash_an_exit_or_an_exception_fails_only_its_own_closure() {
    let bench = Bench::new();
    let text = "def f(i):
    with open(os.environ['OUTSIDE'] + '/runs', 'a') as runs: runs.write(str(i))
    print('this is', i)
    if i == 1: os.kill(os.getpid(), 11)
    if i == 3: os._exit(3)
    if i == 4: os._exit(0)
    if i == 6: sys.exit(5)
    return 8 // (i - 7)";
    let (outcomes, _) = run_all(&bench, text, 9);
    let expected = [
        "-2",
        "killed by SIGSEGV",
        "-2",
        "exit status 3",
        "exit status 0, before the closure had ended",
        "-4",
        "exit status 5",
        "ZeroDivisionError: integer division or modulo by zero",
        "8",
    ];
    for (outcome, expected) in outcomes.iter().zip(expected) {
        let shown = shown(&bench, outcome);
        assert_eq!(shown.split(':').next(), expected.split(':').next());
    }
    assert_eq!(failure(outcomes[1].clone()).output, "this is 1\n");
    assert_eq!(std::fs::read_to_string(bench.outside.path().join("runs")).unwrap(), "012345678");
}

#[test]
fn each_closure_has_its_own_log() {
    let bench = Bench::new();
    let text = "import ctypes
def f(i):
    if i % 2: return
    print(f'python {i}')
    ctypes.CDLL(None).printf(b'c %d;', i)
    os.write(1, b'{\"results\":[]}\\n' * (10000 if i == 4 else 1))
    if i == 6: os.system('cat; echo child $i > /dev/stderr')
    if i == 8: sys.stdout = None";
    assert_eq!(all_shown(&bench, text, 12), ["Unwritten"; 12]);
    let reply = bench.logs.read(&LogRequest { job: JOB, name: None, cursor: LogCursor::default() }).unwrap();
    let logs = reply.chunks.into_iter().map(|chunk| String::from_utf8(chunk.bytes).unwrap());
    let expected = (0..12).step_by(2).map(|i| {
        let noise = "{\"results\":[]}\n".repeat(if i == 4 { 10000 } else { 1 });
        format!("python {i}\nc {i};{noise}{}", if i == 6 { "child 6\n" } else { "" })
    });
    assert!(logs.eq(expected));
}

#[test]
fn files_and_side_files_stay_with_their_closure() {
    let bench = Bench::new();
    let text = "def f(i):
    assert os.listdir() == [] and not os.path.exists(os.environ['RIDE_LABELS'])
    if i == 1: Path('litter').mkdir()
    if i == 3: Path(os.environ['RIDE_LABELS']).write_text('hot')
    if i == 5: os.chdir('/')
    if i == 7: os.rmdir(os.getcwd())
    if i == 9: Path('out').write_text('mine'); return Path('out')
    return i";
    let expected = ["0", "1", "2", "3 Labels(\"hot\")", "4", "5", "6", "7", "8", "mine", "10"];
    assert_eq!(all_shown(&bench, text, 11), expected);
}

const WAITER: &str = "def f(i):
    if i != 1: return i
    Path(os.environ['OUTSIDE'], 'begun').write_text('\\n')
    for _ in range(12000):
        if Path(os.environ['OUTSIDE'], 'go').exists(): return 'waited'
        time.sleep(0.01)";

/// Starts closures of which the first waits. The other two are returned meanwhile.
fn start_waiter(bench: &Bench) -> AttemptId {
    let attempts = bench.start_batch(batch(WAITER, 1..4));
    for &attempt in &attempts[1..] {
        assert!(matches!(bench.next(), (returned, Outcome::Returned) if returned == attempt));
    }
    bench.await_line("begun");
    attempts[0]
}

#[test]
fn a_long_closure_gives_back_the_rest_of_its_batch_while_it_runs() {
    let bench = Bench::new();
    let waiter = start_waiter(&bench);
    std::fs::write(bench.outside.path().join("go"), "").unwrap();
    let (attempt, outcome) = bench.next();
    assert_eq!((attempt, shown(&bench, &outcome)), (waiter, "waited".to_owned()));
    assert_eq!(all_shown(&bench, WAITER, 1), ["0"]);
}

#[test]
fn a_stop_ends_its_own_closure_and_no_other() {
    let bench = Bench::new();
    let waiter = start_waiter(&bench);
    assert_eq!(all_shown(&bench, WAITER, 1), ["0"]);
    bench.runner.stop(waiter);
    let (attempt, outcome) = bench.next();
    assert_eq!(attempt, waiter);
    assert_says(&failure(outcome).cause, &["stopped"]);
}
