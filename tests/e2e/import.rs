//! `ride import`: records in WfFormat, and the programs that replay them.

use serde_json::{Value, json};

use crate::support::Desk;

fn record(tasks: Value, files: Value, timings: Value) -> Value {
    let workflow =
        json!({"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": timings}});
    json!({"name": "test", "schemaVersion": "1.5", "workflow": workflow})
}

fn desk(record: &Value) -> Desk {
    let desk = Desk::new();
    desk.write("record.json", record.to_string());
    desk
}

#[test]
fn the_replay_has_the_records_graph_with_scaled_times_and_sizes() {
    let desk = desk(&record(
        json!([
            {"id": "last", "name": "same", "parents": ["first"], "inputFiles": ["mid", "mid"]},
            {"id": "first", "name": "same", "children": ["bare"], "inputFiles": ["raw"], "outputFiles": ["mid"]},
            {"id": "bare", "name": "for"},
            {"id": "waiter", "name": "File", "parents": ["bare", "last"]},
        ]),
        json!([{"id": "raw", "sizeInBytes": 5_000_000_000_000u64}, {"id": "mid", "sizeInBytes": 7e9}]),
        json!([{"id": "first", "runtimeInSeconds": 86_400.5}]),
    ));
    let program =
        desk.ride("import record.json").exits(0).prints("SPEEDUP = 10000;").prints("SHRINK = 100000;").stdout;
    for rule in
        ["Same.0 = File.1\n", "Same.1 File.1 = File.0\n", "For.2 = Same.1\n", "FileTask.3 = Same.0 For.2\n"]
    {
        assert!(program.contains(rule), "{rule} in {program}");
    }

    desk.write("../tools/sleep", "#!/bin/sh\necho $1 > $HERE/slept\n");
    let run = "(ride import record.json --speedup 100; echo \"() = File.1 : home.'save mid';\") | ride run - --json";
    let job = desk.shell(&format!("{run} --set SHRINK=1000000000")).exits(0).json();
    assert_eq!(job["closures"]["ran"], 6);
    assert_eq!((desk.read("slept").trim().parse(), desk.read("mid").len()), (Ok(864.005), 7));
    for value in ["0", "-1", "0.5"] {
        desk.shell(&format!("{run} --set SHRINK={value}")).exits(2).says("whole numbers above zero");
    }
}

#[test]
fn ids_are_only_labels_and_commands_are_never_run() {
    let desk = Desk::new();
    let escape = desk.path("escaped").display().to_string();
    let ids = [
        escape.clone(),
        "../escaped".to_owned(),
        format!("'''\"'; touch {escape}; '$(touch {escape})"),
        format!("a\nX : 'touch {escape} X';\rY : 'touch {escape} Y';\0\x1b"),
        "日本".repeat(1000),
        String::new(),
    ];
    let command = json!({"program": "touch", "arguments": [escape]});
    let record = record(
        ids.iter().map(|id| json!({"id": id, "name": id, "outputFiles": [id], "command": command})).collect(),
        ids.iter().map(|id| json!({"id": id, "sizeInBytes": 1})).collect(),
        ids.iter().map(|id| json!({"id": id, "runtimeInSeconds": 0, "command": command})).collect(),
    );
    desk.write("record.json", format!("\u{feff}{record:#}").replace('\n', "\r\n"));
    let job = desk.shell("ride import - < record.json | ride run - --json").exits(0).json();
    assert_eq!(job["closures"]["ran"], ids.len());
    assert_eq!(desk.list(""), [".ride", "record.json"]);
    assert!(!desk.has("../escaped"));
}

fn wide(count: usize) -> Desk {
    let ids = Vec::from_iter((0..count).map(|n| n.to_string()));
    desk(&record(
        json!([{"id": "split", "outputFiles": ids}, {"id": "merge", "inputFiles": ids}]),
        ids.iter().map(|id| json!({"id": id, "sizeInBytes": 0})).collect(),
        json!([]),
    ))
}

#[test]
fn a_task_may_have_very_many_inputs_and_outputs() {
    let job = wide(1001).shell("ride import record.json | ride run - --json").exits(0).json();
    assert_eq!(job["closures"]["ran"], 2 + 2 * 1001);
}

#[test]
#[ignore = "takes long unoptimised"]
fn a_task_may_have_more_inputs_than_a_rule() {
    wide(100_001).shell("ride import record.json | ride check -").exits(0);
}

#[test]
fn a_bad_record_is_refused_with_its_fault() {
    let files = json!([{"id": "f", "sizeInBytes": 1}]);
    let with_tasks = |tasks| record(tasks, files.clone(), json!([])).to_string();
    let one = json!([{"id": "a"}]);
    let desk = Desk::new();
    for (text, cause) in [
        (
            with_tasks(
                json!([{"id": "a", "parents": ["b"], "outputFiles": ["f"]}, {"id": "b", "inputFiles": ["f"]}]),
            ),
            r#"cycle: "a" waits for "b" waits for "a""#,
        ),
        (with_tasks(json!([{"id": "a", "inputFiles": ["f"], "outputFiles": ["f"]}])), "cycle"),
        (
            with_tasks(json!([{"id": "a", "outputFiles": ["f"]}, {"id": "b", "outputFiles": ["f"]}])),
            "made by two tasks",
        ),
        (with_tasks(json!([{"id": "a"}, {"id": "a"}])), "two tasks have the id"),
        (with_tasks(json!([{"id": "a", "children": ["ghost"]}])), r#"the child "ghost""#),
        (with_tasks(json!([{"id": "a", "inputFiles": ["ghost"]}])), r#"the file "ghost""#),
        (with_tasks(json!([{"name": "a"}])), "missing field `id`"),
        (with_tasks(json!([])), "no task"),
        (record(one.clone(), json!([]), json!([{"id": "ghost"}])).to_string(), "ghost"),
        (
            record(one.clone(), json!([]), json!([{"id": "a", "runtimeInSeconds": -1}])).to_string(),
            "runtimeInSeconds",
        ),
        (record(one, json!([{"id": "f", "sizeInBytes": 1e30}]), json!([])).to_string(), "sizeInBytes"),
        (
            r#"{"schemaVersion": "1.4", "workflow": {"tasks": []}}"#.to_owned(),
            "is 1.4, and only WfFormat 1.5",
        ),
        ("{}".to_owned(), "no `schemaVersion`"),
        ("<dax/>".to_owned(), "not JSON"),
        (format!(r#"{{"deep": {}"#, "[".repeat(100_000)), "not JSON"),
    ] {
        desk.write("record.json", text);
        assert_eq!(desk.ride("import record.json").exits(2).says("record.json").says(cause).stdout, "");
    }
}
