//! `ride report`, on real jobs. Each finding that this machine can provoke is here; `report/src/tests.rs` has the others.

use std::fs;

use serde_json::Value;

use crate::support::{Desk, each, skip, until};

const SPIN: &str = "sh -c \"while :; do :; done\"";

/// Runs the program, and gives its report.
#[track_caller]
fn report_of(desk: &Desk, options: &str) -> Value {
    desk.ride(&format!("run main.ride {options}")).exits(0);
    desk.ride("report 1 --json").exits(0).json()
}

fn all<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[key]).collect()
}

#[track_caller]
fn finding(report: &Value, kind: &str) -> String {
    let findings = report["findings"].as_array().unwrap();
    let found = findings.iter().find(|finding| finding["kind"] == kind);
    let found = found.unwrap_or_else(|| panic!("no {kind} in {findings:#?}, with {}", report["rules"]));
    assert!(found["remedy"].as_str().unwrap().ends_with('.') && found["evidence"][0].is_string());
    found.to_string()
}

fn path(report: &Value) -> Vec<&str> {
    all(&report["critical_path"]["steps"], "title").into_iter().map(|title| title.as_str().unwrap()).collect()
}

fn cpus() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

#[test]
fn a_job_that_fills_its_slots_has_no_finding() {
    let cases = [
        ("sleep 0.$((3 + i % 3))", "--nodes 3 --slots 2", 48),
        (&*format!("timeout 0.3 {SPIN} || :"), "--slots 2", 24),
    ];
    each(cases, |(code, options, count)| {
        let desk = Desk::with(&format!(
            "P.i : '{code}; echo $i > P' for i in 0..{count}; All = P.* : 'cat P/* > All';"
        ));
        let report = report_of(&desk, options);
        assert_eq!(report["findings"], serde_json::json!([]));
        assert_eq!(
            (&report["totals"]["done"], report["timeline"].as_array().unwrap().len()),
            (&(count + 1).into(), count + 1)
        );
        assert!(matches!(path(&report)[..], [part, "All"] if part.starts_with("P.")), "{:?}", path(&report));
        desk.ride("report").exits(0).prints("No findings.").prints("critical path: 2 closures");
    });
}

#[test]
fn a_chain_is_serial() {
    let desk = Desk::with("X.0 : system.'calc 0'; X.(i+1) = X.i : b = 'sleep 0.3; cp a b' a where i < 5;");
    let report = report_of(&desk, "--nodes 2 --slots 2");
    assert!(finding(&report, "serial").contains("X.(i+1) (line 1)"));
    assert_eq!(path(&report), ["X.0", "X.1", "X.2", "X.3", "X.4", "X.5"]);
}

#[test]
fn a_straggler_is_an_imbalance() {
    let desk = Desk::with("P.i : 'if [ $i = 5 ]; then sleep 4; else sleep 0.1; fi; : > P' for i in 0..12;");
    assert!(finding(&report_of(&desk, "--slots 4"), "imbalance").contains("P.5 ran for"));
}

#[test]
fn work_that_one_node_must_do_is_an_imbalance_and_large_inputs_from_it_blame_the_network() {
    let desk = Desk::with("P.i : 'sleep 0.3; : > P' for i in 0..8 with on = 'near';");
    let near = desk.found("n0", "--slots 1 --tag near --sockets-only");
    let _far = desk.join("n1", &near, "--slots 1 --tag far --sockets-only");
    desk.await_members(&near, 2);
    desk.ride("submit main.ride --dir n0").exits(0);
    assert!(finding(&desk.ride("report 1 --json --dir n1").exits(0).json(), "imbalance").contains("for 0%."));

    desk.write(
        "move.ride",
        "Big.i : 'truncate -s 200M Big' for i in 0..3 with on = 'near';
                             Size.i = Big.i : 'wc -c < Big > Size' with on = 'far';",
    );
    desk.ride("submit move.ride --dir n0").exits(0);
    let report = desk.ride("report 2 --json --dir n0").exits(0).json();
    assert!(finding(&report, "network").contains("for 600 MiB"));
}

#[test]
fn thousands_of_trivial_closures_are_tiny_and_all_are_counted() {
    each(["'echo $i > P'", "python.'tasks.py:same'", "system.'calc i'"], |code| {
        let desk = Desk::with(&format!("P.i : {code} for i in 0..1500; All = P.* : system.sum;"));
        desk.write("tasks.py", "def same(i): return i");
        let report = report_of(&desk, "--slots 2");
        assert!(finding(&report, "tiny-closures").contains("had 1500 closures"));
        let counts = all(&report["timeline"], "count").into_iter().map(|count| count.as_u64().unwrap());
        assert_eq!((counts.sum::<u64>(), &report["totals"]["done"]), (1501, &1501.into()));
        assert_eq!(report["critical_path"]["closures"], 2);
    });
}

#[test]
fn more_busy_threads_than_cpus_are_oversubscribed() {
    let many = 3 * cpus();
    let threads = format!("for k in $(seq {}); do timeout 1.5 {SPIN} & done; wait", many.max(4));
    let cases = [(threads, 1, "with cores"), (format!("timeout 1.5 {SPIN} || :"), many, "--slots")];
    for (code, slots, remedy) in cases {
        let desk = Desk::with(&format!("P.i : '{code}; : > P' for i in 0..{slots};"));
        assert!(finding(&report_of(&desk, &format!("--slots {slots}")), "oversubscribed").contains(remedy));
    }
}

#[test]
fn synchronous_writes_blame_the_disk() {
    let desk =
        Desk::with("P : 'timeout 2 dd if=/dev/zero of=file bs=64k count=8000 oflag=dsync || :; : > P';");
    let report = report_of(&desk, "");
    if report["totals"]["written"] == 0 {
        return skip("the folder for temporary files is on no disk");
    }
    finding(&report, "disk");
}

#[test]
fn faults_on_evicted_pages_are_paging() {
    let desk = Desk::with("P : python.'tasks.py:wander';");
    desk.write(
        "tasks.py",
        "import mmap, os, time
PAGEOUT = 21
def wander():
    with open('file', 'w+b') as file:
        for _ in range(2048):
            os.write(file.fileno(), bytes(4096))
        os.fsync(file.fileno())
        pages = mmap.mmap(file.fileno(), 0)
        pages.madvise(mmap.MADV_RANDOM)
        end = time.time() + 4
        while time.time() < end:
            pages[::4096]
            pages.madvise(PAGEOUT)
    return 0
",
    );
    let report = report_of(&desk, "");
    if report["totals"]["written"] == 0 {
        return skip("the folder for temporary files is on no disk");
    }
    assert!(finding(&report, "paging").contains("major page faults"));
}

#[test]
fn the_critical_path_follows_last_inputs_through_trees_loops_and_publications() {
    let desk = Desk::with(
        "Part.i : 'if [ $i = 2 ]; then await go; fi; note part; echo $i > Part' for i in 0..4;
         X = Part.(0..4) : r = 'cat a/* | tail -1 > r' a with fanin = 2;
         while (Go = X : system.'calc X < 5') (
           X = X : system.'calc a + 1' a;
         )
         Last = X : '''echo \"_A = @X : system.cat; @Last = _A : system.cat;\" > $RIDE_PUBLISH''';
         Beside : 'note beside; : > Beside';
         () = Last : home.'save last';",
    );
    let run = desk.start("run main.ride --nodes 3 --slots 2");
    until("all but one part have run", || desk.has("runs") && desk.read("runs").lines().count() == 4);
    desk.write("go", "");
    run.end().exits(0);
    let report = desk.ride("report 1 --json").exits(0).json();
    let expected = ["Part.2", "X", "X", "Go", "X", "Go", "X", "Go", "Last", "_A", "@Last", "save last"];
    assert_eq!(path(&report), expected);
}

#[test]
fn a_report_is_given_during_a_job_after_a_nodes_death_and_after_a_restart_until_the_job_is_cleaned() {
    let desk = Desk::with(
        "First.i : 'meet 3; : > First' for i in 0..3;
         Second.i = First.(0..3) : 'meet 3 again; await go; : > Second' for i in 0..3;",
    );
    let mut nodes = desk.network(3, "--slots 1");
    let job = desk.detach("main.ride", &nodes[0]);
    let report = |node: &str| desk.ride(&format!("report {job} --json --dir {node}")).exits(0).json();
    until("long closures tell what they use", || {
        let timeline = report("n1")["timeline"].take();
        let is_told =
            |span: &&Value| span["state"] == "running" && span["rule"] == 1 && span["peak_memory"].is_u64();
        timeline.as_array().unwrap().iter().filter(is_told).count() == 3
    });
    nodes[0].process.kill();
    desk.write("go", "");
    desk.ride(&format!("wait {job} --dir n1")).exits(0);
    let check = |report: Value| {
        let (totals, lost) = (&report["totals"], all(&report["nodes"], "is_lost"));
        assert_eq!((&totals["done"], &totals["lost"]), (&6.into(), &1.into()), "{}", report["timeline"]);
        assert_eq!((lost.len(), lost.iter().filter(|lost| ***lost == true).count()), (3, 1));
    };
    check(report("n2"));
    nodes[1..].iter_mut().for_each(|node| node.process.kill());
    desk.restart(&mut nodes);
    check(report("n0"));

    desk.ride(&format!("clean {job} --dir n0")).exits(0);
    desk.ride(&format!("report {job} --dir n1")).exits(2).says("no job 1");
    until("the books are gone", || {
        nodes.iter().all(|node| !desk.has(&format!("{}/books/usage-1", node.dir)))
    });
}

#[test]
fn the_page_and_the_trace_have_every_try_and_keep_names_as_text() {
    let desk = Desk::with(
        "P.s : 'if [ ! -e $HERE/tried ]; then : > $HERE/tried; exit 1; fi; : > P' for s in ('</script><b>', 'b') with retries = 1;",
    );
    let report = report_of(&desk, "--slots 1");
    assert_eq!(all(&report["timeline"], "state"), ["failed", "done", "done"]);
    assert!(all(&report["timeline"], "try").contains(&&2.into()));

    desk.ride("report 1 -o page.html --trace trace.json").exits(0).prints("wrote page.html");
    let page = desk.read("page.html");
    assert_eq!(
        (page.matches("</script>").count(), page.contains("<b>"), page.contains("\nimport ")),
        (2, false, false)
    );
    let trace: Value = serde_json::from_str(&desk.read("trace.json")).unwrap();
    let is_try = |event: &&Value| event["ph"] == "X" && event["cat"] == "P.s";
    assert_eq!(trace["traceEvents"].as_array().unwrap().iter().filter(is_try).count(), 3);
    for (args, file) in [("1 --trace", "job-1.trace.json"), ("--trace 1 -o named.json", "named.json")] {
        desk.ride(&format!("report {args}")).exits(0);
        assert!(desk.read(file).contains("traceEvents"));
    }
    desk.ride("report 1 -o page.html --trace")
        .exits(0)
        .prints("wrote page.html")
        .prints("wrote job-1.trace.json");
    desk.ride("report 1 -o no/such/folder.html").exits(1).says("cannot write no/such/folder.html");
    desk.ride("report 2").exits(2).says("holds no job 2");
}

#[test]
fn a_browser_draws_the_page_by_itself() {
    let desk = Desk::with("P.s : ': > P' for s in ('<b>bold</b>', 'b');");
    if desk.shell("command -v chromium").code != Some(0) {
        return skip("chromium is not installed");
    }
    desk.ride("run main.ride").exits(0);
    desk.ride("report -o page.html").exits(0);
    let drawn = desk.shell(
        "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --user-data-dir=profile $([ $EUID = 0 ] && echo --no-sandbox) \
         --dump-dom file://$PWD/page.html",
    );
    let drawn = drawn.exits(0).prints("<h2>Critical path</h2>").prints("<h2>Time by rule</h2>");
    assert!(!drawn.stdout.contains("<b>bold"));
}

#[test]
fn a_job_without_records_has_its_counts_and_says_so() {
    let desk = Desk::with("P.i : 'echo > P' for i in 0..3;");
    desk.ride("run main.ride").exits(0);
    let book = ".ride/1/node-1/books/usage-1";
    desk.write(book, "damaged");
    desk.ride("report").exits(0).prints("damaged at byte 0");
    fs::remove_file(desk.path(book)).unwrap();
    let report = desk.ride("report --json").exits(0).json();
    assert!(report["notes"][0].as_str().unwrap().contains("earlier release"));
    assert_eq!((&report["rules"][0]["done"], all(&report["findings"], "kind").len()), (&3.into(), 0));
}
