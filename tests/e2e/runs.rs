//! What really ran, by the closures' own word. They call `note NAME` when they start.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{Desk, Node, until};

/// For each closure, the folders of the nodes that started it, in order.
#[derive(Debug, PartialEq)]
pub struct Runs(pub BTreeMap<String, Vec<String>>);

impl Desk {
    /// The runs so far of the closures whose names begin with `prefix`.
    pub fn runs(&self, prefix: &str) -> Runs {
        let text = std::fs::read_to_string(self.path("runs")).unwrap_or_default();
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
        for (closure, node) in lines.filter(|(closure, _)| closure.starts_with(prefix)) {
            runs.entry(closure.to_owned()).or_default().push(node.to_owned());
        }
        Runs(runs)
    }

    #[track_caller]
    pub fn await_runs(&self, prefix: &str, count: usize) {
        until(&format!("{prefix} has had {count} runs"), || self.runs(prefix).count() >= count);
    }

    #[track_caller]
    pub fn await_recovery(&self, job: u64, node: &Node) {
        until("the job has been taken up again", || {
            let status = self.ride(&format!("status {job} --json --dir {}", node.dir));
            status.code != Some(3) && status.exits(0).json()["recoveries"].as_u64().unwrap() > 0
        });
    }

    /// Makes the file that `await` waits for.
    pub fn open(&self, gate: &str) {
        self.write(gate, "");
    }
}

impl Runs {
    pub fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// The closures that first ran on this node.
    pub fn on(&self, node: &Node) -> BTreeSet<&str> {
        self.names(|nodes| nodes[0] == node.dir)
    }

    /// The closures that ran more than once.
    pub fn repeated(&self) -> BTreeSet<&str> {
        self.names(|nodes| nodes.len() > 1)
    }

    #[track_caller]
    pub fn assert_once_each(&self, closures: usize) {
        assert_eq!((self.0.len(), self.count()), (closures, closures), "{self:?}");
    }

    fn names(&self, chosen: impl Fn(&[String]) -> bool) -> BTreeSet<&str> {
        self.0.iter().filter(|(_, nodes)| chosen(nodes)).map(|(closure, _)| closure.as_str()).collect()
    }
}
