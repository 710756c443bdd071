//! A report in Chrome's trace event format, which Perfetto opens.
//!
//! A node is a process and a slot is a thread. Slices of one thread may not cross, so those that would get one more.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Closure, Report, Step};

/// The process of the critical path and the counters. Those of the nodes follow.
const JOB: usize = 1;

/// Each with where its last slice ends.
type Threads = Vec<(usize, i64)>;

#[derive(Default)]
struct Trace {
    events: Vec<Value>,
    /// Those of each process and slot.
    threads: BTreeMap<(usize, Option<u32>), Threads>,
    last_thread: usize,
}

pub fn trace(report: &Report) -> String {
    // To Perfetto, a thread with the number of a process is that process's main thread.
    let mut trace = Trace { last_thread: JOB + report.nodes.len(), ..Trace::default() };
    trace.name("process", JOB, JOB, &format!("job {}: {}", report.job, report.file), 0);
    trace.name("thread", JOB, JOB, "critical path", 0);
    report.critical_path.steps.iter().for_each(|step| trace.add_step(step));
    let processes = BTreeMap::from_iter(report.nodes.iter().map(|node| &node.id).zip(JOB + 1..));
    for node in &report.nodes {
        let process = processes[&node.id];
        trace.name("process", process, process, &format!("node {} ({})", node.id, node.host), process);
    }
    let rules = BTreeMap::from_iter(report.rules.iter().map(|rule| (rule.rule, &rule.title)));
    for closure in &report.timeline {
        trace.add_closure(processes[&closure.node], rules[&closure.rule], closure);
    }
    for resource in &report.resources {
        for line in &resource.series {
            for &(moment, value) in line.points.iter().flatten() {
                let (name, args) = (&resource.title, json!({ &line.label: value }));
                trace
                    .events
                    .push(json!({ "ph": "C", "pid": JOB, "name": name, "ts": micros(moment), "args": args }));
            }
        }
    }
    json!({ "displayTimeUnit": "ms", "traceEvents": trace.events }).to_string() + "\n"
}

impl Trace {
    fn name(&mut self, what: &str, pid: usize, tid: usize, name: &str, place: usize) {
        for (key, value) in [("name", json!(name)), ("sort_index", json!(place))] {
            let name = format!("{what}_{key}");
            self.events.push(
                json!({ "ph": "M", "pid": pid, "tid": tid, "ts": 0, "name": name, "args": { key: value } }),
            );
        }
    }

    fn slice(
        &mut self,
        (pid, tid): (usize, usize),
        category: &str,
        name: &str,
        (from, to): (f64, f64),
        args: Value,
    ) {
        let (ts, dur) = (micros(from), micros(to) - micros(from));
        self.events.push(json!({ "ph": "X", "pid": pid, "tid": tid, "cat": category, "name": name, "ts": ts, "dur": dur, "args": args }));
    }

    fn add_step(&mut self, step: &Step) {
        let mut from = step.ready;
        for (name, length) in [("wait", step.wait), ("transfer", step.transfer), (&step.title, step.run)] {
            if length > 0.0 {
                self.slice(
                    (JOB, JOB),
                    "critical path",
                    name,
                    (from, from + length),
                    json!({ "closure": step.title }),
                );
                from += length;
            }
        }
    }

    fn add_closure(&mut self, pid: usize, rule: &str, closure: &Closure) {
        let Closure { slot, start, seconds, transfer, .. } = *closure;
        let threads = self.threads.entry((pid, slot)).or_default();
        let free = threads.iter().position(|&(_, end)| end <= micros(start));
        let position = free.unwrap_or_else(|| {
            self.last_thread += 1;
            threads.push((self.last_thread, 0));
            threads.len() - 1
        });
        threads[position].1 = micros(start + seconds);
        let tid = threads[position].0;
        if free.is_none() {
            let name = slot.map_or("no slot".to_owned(), |slot| format!("slot {slot}"));
            self.name("thread", pid, tid, &name, slot.unwrap_or(u32::MAX / 2) as usize);
        }
        self.slice((pid, tid), rule, &closure.title, (start, start + seconds), json!(closure));
        if closure.count == 1 && transfer > 0.0 {
            let args = json!({ "bytes": closure.fetched });
            self.slice((pid, tid), "transfer", "transfer", (start, start + transfer.min(seconds)), args);
        }
    }
}

fn micros(seconds: f64) -> i64 {
    (seconds * 1e6).round() as i64
}
