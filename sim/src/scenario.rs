//! Scenarios: everything that is decided before a world starts. Times count from that start.

use std::time::Duration;

use fastrand::Rng;
use ride_site::PlantedBug;

use crate::generate::generate;
use crate::program::{Program, ProgramError};

/// Larger worlds begin as one view, and measure their batches without really encoding them.
pub const SMALL_WORLD_NODES_MAX: usize = 16;

#[derive(Clone, Debug)]
pub struct Scenario {
    /// Decides identities, clocks and delays.
    pub seed: u64,
    /// The first founds the network.
    pub nodes: Vec<NodeSpec>,
    pub jobs: Vec<JobSpec>,
    pub losses: Vec<Loss>,
    pub wires: Wires,
    pub planted_bug: Option<PlantedBug>,
}

#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub cluster: usize,
    pub slots: u32,
    /// When it asks a member to let it join. Otherwise it is in the first view.
    pub joins_at: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct JobSpec {
    pub program: Program,
    /// A position in [`Scenario::nodes`]. The submission waits until that node is a member.
    pub origin: usize,
    pub submit_at: Duration,
    /// Counts from the job's admission.
    pub cancel_after: Option<Duration>,
    pub fail_fast: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub node: usize,
    pub at: Duration,
    pub manner: Manner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// Its links break.
    Killed,
    /// It stops, and its links stay up.
    Silent,
    /// It says that it is going.
    Leaves,
}

/// What links and processors are like.
#[derive(Clone, Debug)]
pub struct Wires {
    /// The least delay within a cluster, and between clusters.
    pub near: Duration,
    pub far: Duration,
    /// Within a cluster. Between clusters it is a quarter of this.
    pub bytes_per_second: u64,
    /// How many in a thousand batches are held up, and for how long at most.
    pub stalls: u32,
    pub stall: Duration,
    /// The least time that a flush takes.
    pub flush: Duration,
}

/// What a caller fixes. The seed decides the rest.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub program: Option<Program>,
    pub nodes: Option<usize>,
    pub clusters: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error("the generated program was refused:\n{text}\n{error}")]
pub struct BadProgram {
    text: String,
    error: ProgramError,
}

impl Scenario {
    /// A calm world: equal nodes that are dealt to the clusters in turn, steady links, and no job yet.
    pub fn new(seed: u64, nodes: usize, clusters: usize, slots: u32) -> Self {
        let wires = Wires {
            near: Duration::from_micros(50),
            far: Duration::from_millis(2),
            bytes_per_second: 1_000_000_000,
            stalls: 0,
            stall: Duration::ZERO,
            flush: Duration::from_micros(5),
        };
        let nodes =
            (0..nodes).map(|node| NodeSpec { cluster: node % clusters, slots, joins_at: None }).collect();
        Self { seed, nodes, jobs: Vec::new(), losses: Vec::new(), wires, planted_bug: None }
    }

    pub fn submit(&mut self, program: Program, origin: usize, submit_at: Duration) -> &mut JobSpec {
        self.jobs.push_mut(JobSpec { program, origin, submit_at, cancel_after: None, fail_fast: false })
    }

    /// The scenario of a seed. Its programs do not depend on the sizes that are chosen.
    pub fn of_seed(seed: u64, choices: Choices) -> Result<Self, BadProgram> {
        let mut rng = Rng::with_seed(seed);
        let mut programs = rng.fork();
        let most = pick(&mut rng, &[1, 2, 3, 3, 5, 5, 8, 8, 12, 40]);
        let drawn = rng.usize(most / 2 + 1..=most);
        let count = choices.nodes.unwrap_or(drawn.max(choices.clusters.unwrap_or(1))).max(1);
        let drawn = pick(&mut rng, &[1, 1, 2, 2, 3, 5]);
        let clusters = choices.clusters.unwrap_or(drawn).clamp(1, count);
        let mut scenario = Self::new(seed, count, clusters, 1);
        scenario.vary_nodes(&mut rng, clusters);
        scenario.wires = Wires::draw(&mut rng);
        if let Some(program) = choices.program {
            scenario.submit(program, rng.usize(0..count), Duration::ZERO);
            return Ok(scenario);
        }
        for _ in 0..pick(&mut programs, &[1, 1, 1, 1, 2, 3]) {
            let (text, disk) = generate(&mut programs);
            let program = Program::in_memory(&text, disk).map_err(|error| BadProgram { text, error })?;
            let job = scenario.submit(program, rng.usize(0..count), moment(&mut rng));
            job.cancel_after = (rng.u32(0..100) < 4).then(|| moment(&mut rng));
            job.fail_fast = rng.u32(0..100) < 6;
        }
        Ok(scenario)
    }

    fn vary_nodes(&mut self, rng: &mut Rng, clusters: usize) {
        let count = self.nodes.len();
        let small = count <= SMALL_WORLD_NODES_MAX;
        let joining = if small { pick(rng, &[0, 0, 30, 100]) } else { 0 };
        for (position, node) in self.nodes.iter_mut().enumerate() {
            node.slots = pick(rng, &[0, 1, 1, 2, 2, 4]);
            if small && position >= clusters {
                node.cluster = rng.usize(0..clusters);
            }
            node.joins_at = (position > 0 && rng.u32(0..100) < joining).then(|| moment(rng));
        }
        if !small && rng.bool() {
            self.nodes[count - 1].joins_at = Some(moment(rng));
        }
        if self.nodes.iter().all(|node| node.slots == 0) {
            self.nodes[rng.usize(0..count)].slots = 2;
        }
    }
}

impl Wires {
    fn draw(rng: &mut Rng) -> Self {
        Self {
            near: Duration::from_micros(pick(rng, &[10, 50, 50, 400])),
            far: Duration::from_micros(pick(rng, &[500, 2000, 20_000])),
            bytes_per_second: pick(rng, &[2_000_000, 100_000_000, 1_000_000_000]),
            stalls: pick(rng, &[0, 0, 10, 100]),
            stall: Duration::from_millis(pick(rng, &[2, 20, 150])),
            flush: Duration::from_micros(pick(rng, &[2, 10, 100])),
        }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(0..choices.len())]
}

/// A time on any scale from that of a message to that of a job.
fn moment(rng: &mut Rng) -> Duration {
    let most = pick(rng, &[0, 1000, 10_000, 100_000, 300_000]);
    Duration::from_micros(rng.u64(0..=most))
}
