//! Running a scenario, and what came of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use ride_overlay::NodeId;
use ride_site::{JobStatus, Note};

use crate::Scenario;
use crate::check::{self, Checker, Violation, Violations};
use crate::world::World;

#[derive(Clone, Debug)]
pub struct Report {
    pub violations: Vec<Violation>,
    /// In the scenario's order, like `nodes`.
    pub jobs: Vec<JobReport>,
    pub nodes: Vec<NodeReport>,
    /// The most bytes that all stores held at once.
    pub stored_bytes_peak: u64,
    /// A hash of the time, place and size of every flush and batch, and of every closure that started.
    pub trace_digest: String,
}

#[derive(Clone, Debug)]
pub struct JobReport {
    /// The last that its terminal saw.
    pub status: Option<JobStatus>,
    pub ended_at: Option<Duration>,
    /// When and at which node each try of a closure started.
    pub starts: Vec<(Duration, usize)>,
}

#[derive(Clone, Debug)]
pub struct NodeReport {
    pub id: NodeId,
    /// How many peers it exchanged batches with.
    pub links: usize,
    /// Each hop of a message counts.
    pub messages_sent: u64,
    pub messages_received: u64,
}

pub fn simulate(scenario: &Scenario) -> Report {
    let mut world = World::new(scenario);
    let mut judged = Violations::default();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        world.run();
        check::judge(&world, &mut judged);
    }));
    let mut found = std::mem::take(&mut world.violations);
    found.0.extend(judged.0);
    if let Err(panic) = outcome {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        found.add(Checker::Driver, format!("at {:?}, a panic: {}", world.now, text.unwrap_or("no message")));
    }
    let jobs = world.terminals.iter().map(|terminal| {
        let notes = terminal.job.iter().flat_map(|&job| world.history.notes(job));
        let starts = notes
            .filter(|(_, _, note)| matches!(note, Note::Started { .. }))
            .map(|&(at, node, _)| (at, node));
        JobReport { status: terminal.status.clone(), ended_at: terminal.ended_at, starts: starts.collect() }
    });
    let nodes = world.nodes.iter().map(|node| NodeReport {
        id: node.member.id,
        links: node.peers.len(),
        messages_sent: node.messages_sent,
        messages_received: node.messages_received,
    });
    Report {
        violations: found.0,
        jobs: jobs.collect(),
        nodes: nodes.collect(),
        stored_bytes_peak: world.stored_bytes_peak,
        trace_digest: world.trace.finalize().to_hex()[..32].to_owned(),
    }
}

impl Report {
    /// How many closures succeeded.
    pub fn closures(&self) -> u64 {
        self.jobs.iter().filter_map(|job| job.status.as_ref()).map(|status| status.closures.ran).sum()
    }

    /// When the last job ended.
    pub fn simulated(&self) -> Duration {
        self.jobs.iter().filter_map(|job| job.ended_at).max().unwrap_or_default()
    }

    pub fn messages(&self) -> u64 {
        self.nodes.iter().map(|node| node.messages_sent).sum()
    }

    pub fn max_links(&self) -> usize {
        self.nodes.iter().map(|node| node.links).max().unwrap_or(0)
    }

    /// The most messages that one node sent and received.
    pub fn busiest_node_messages(&self) -> u64 {
        self.nodes.iter().map(|node| node.messages_sent + node.messages_received).max().unwrap_or(0)
    }

    pub fn broke(&self, checker: Checker) -> bool {
        self.violations.iter().any(|violation| violation.checker == checker)
    }
}
