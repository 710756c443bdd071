//! Closures' output, while they run and after.

use ride_closure::Value;
use ride_node::local::{LogCursor, LogRequest, Logs};
use ride_site::TypedName;

use crate::bench::{Bench, JOB, eventually, list, shell};

/// All past the cursor, with a heading wherever the closure or the try changes.
fn read(logs: &Logs, name: Option<&str>, cursor: &mut LogCursor) -> String {
    let name = name.map(|name| {
        let mut words = name.split('.');
        TypedName { family: words.next().unwrap().into(), segments: words.map(Value::text).collect() }
    });
    let (mut text, mut heading) = (String::new(), String::new());
    for _ in 0..100 {
        let reply = logs.read(&LogRequest { job: JOB, name: name.clone(), cursor: cursor.clone() }).unwrap();
        for chunk in reply.chunks.into_iter().filter(|chunk| !chunk.bytes.is_empty()) {
            let next = format!("<{} {}>", chunk.closure, chunk.try_number);
            if next != heading {
                text += &next;
                heading = next;
            }
            text += str::from_utf8(&chunk.bytes).unwrap();
        }
        *cursor = reply.cursor;
        if !reply.more {
            return text;
        }
    }
    panic!("the logs do not end");
}

fn all(logs: &Logs, name: Option<&str>) -> String {
    read(logs, name, &mut LogCursor::default())
}

#[test]
fn a_log_is_found_by_any_result_with_all_its_tries_and_after_a_restart() {
    let bench = Bench::new();
    for try_number in 0..2 {
        let mut closure = shell("echo out; echo err >&2").results("A.1 B.x");
        closure.0.try_number = try_number;
        bench.run(closure);
    }
    bench.run(shell("echo split").results("C.2.*"));
    let tries = "<A.1 B.'x' 0>out\nerr\n<A.1 B.'x' 1>out\nerr\n";
    for logs in [bench.logs.clone(), Logs::open(&bench.dir).unwrap()] {
        assert_eq!([all(&logs, Some("A.1")), all(&logs, Some("B.x"))], [tries; 2]);
        assert_eq!(all(&logs, Some("C.2.any")), "<C.2.* 0>split\n");
        assert_eq!(["A", "A.2", "C.2", "C.3.any"].map(|name| all(&logs, Some(name))), [""; 4]);
        assert_eq!(all(&logs, None), format!("{tries}<C.2.* 0>split\n"));
    }
    bench.logs.forget(JOB);
    assert_eq!((all(&bench.logs, None).len(), list(&bench.dir.join("jobs")).len()), (0, 0));
}

#[test]
fn a_silent_closure_leaves_nothing() {
    let bench = Bench::new();
    bench.block(shell("touch Out"));
    assert_eq!(list(&bench.dir.join("jobs")).len(), 0);
}

#[test]
fn a_log_can_be_followed_while_its_closure_runs() {
    let bench = Bench::new();
    let mut cursor = LogCursor::default();
    bench.start(shell(r#"echo one; until [ -e "$OUTSIDE/go" ]; do sleep 0.02; done; echo two"#));
    eventually("the first line shows", || read(&bench.logs, None, &mut cursor) == "<Out 0>one\n");
    assert_eq!(read(&bench.logs, None, &mut cursor), "");
    std::fs::write(bench.outside.path().join("go"), "").unwrap();
    bench.next();
    assert_eq!(read(&bench.logs, None, &mut cursor), "<Out 0>two\n");
    assert_eq!(read(&bench.logs, None, &mut cursor), "");
}

#[test]
fn a_long_log_keeps_its_head_and_tail() {
    const MIB: usize = 1 << 20;
    let bench = Bench::new();
    bench.run(shell("seq 1000000"));
    let whole: String = (1..=1_000_000).map(|n| format!("{n}\n")).collect();
    let (head, tail, dropped) = (&whole[..MIB], &whole[whole.len() - MIB..], whole.len() - 2 * MIB);
    assert!(
        all(&bench.logs, None) == format!("<Out 0>{head}\n[ride: {dropped} bytes of output dropped]\n{tail}")
    );
    let on_disk: u64 =
        list(&bench.dir.join("jobs/7/logs")).iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(on_disk < 2 * MIB as u64 + 1000);
}

#[test]
fn past_the_jobs_cap_output_is_dropped_with_a_notice_but_failures_still_show_theirs() {
    let bench = Bench::with(None, 5000);
    for n in 0..5 {
        assert_eq!(bench.fault(shell("echo hi; false").results(&format!("A.{n}"))).output, "hi\n");
    }
    let notice =
        "<later closures 0>[ride: output dropped, since the job's logs on this node reached 5000 bytes]\n";
    assert_eq!(all(&bench.logs, None), format!("<A.0 0>hi\n<A.1 0>hi\n{notice}"));
    assert_eq!(all(&bench.logs, Some("A.4")), notice);
}

#[test]
fn a_cut_index_loses_only_the_log_that_was_cut() {
    let bench = Bench::new();
    let print = |name: &str| bench.run(shell("echo hi").results(name));
    print("A");
    print("B");
    let index =
        std::fs::File::options().write(true).open(bench.dir.join("jobs/7/logs/index-1.jsonl")).unwrap();
    index.set_len(index.metadata().unwrap().len() - 5).unwrap();
    print("C");
    assert_eq!(all(&bench.logs, None), "<A 0>hi\n<C 0>hi\n");
}
