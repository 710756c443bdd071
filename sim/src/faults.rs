//! Faults: what goes wrong in a world, to whom, and when.
//!
//! A scenario's faults form a chain. Each waits for its cue from the moment at which the one before it struck, so
//! later faults fall into the recovery from earlier ones, however long that takes.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::scenario::{VAST_WORLD_NODES_MIN, pick};

/// Each fault makes every node of a vast world go through a recovery. Its nodes times its faults stay within this.
const RECOVERIES_MAX: usize = 4096;
/// There a fault strikes at most so many nodes, or a cluster of at most so many.
const VICTIMS_MAX: usize = 3;
const CLUSTER_NODES_MAX: usize = 256;

/// Which faults a seed may pick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Faults {
    #[default]
    None,
    /// Crashes, power cuts and leaves.
    Crash,
    /// Partitions, lost connections and pauses.
    Partition,
    /// All of those, and disks that stall.
    All,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub cue: Cue,
    /// Counts from the cue.
    pub delay: Duration,
    pub harm: Harm,
    pub target: Target,
    /// How long until the harm is undone. Without it, only the final phase may do that.
    pub lasts: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    Now,
    /// So many closures have started.
    Starts(u64),
    /// A terminal hears that its job is admitted.
    Admission,
    /// A terminal hears that an open job has taken its addition.
    Addition,
    /// A site takes up a job's second or later generation.
    Recovery,
    /// A site gives its part of a checkpoint.
    Checkpoint,
    /// A site syncs blocks, as it does before a submission, a checkpoint or an end counts.
    Deposit,
    /// A site is the first to have a view.
    View,
    /// The voters' log has a job as ended.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// The process is killed. Its machine refuses dials, and keeps what was written.
    Crash,
    /// The machine falls silent, and keeps only what was synced for sure.
    PowerCut,
    Leave,
    /// The process stops, while its closures run on and its links stay up.
    Pause,
    DiskStall,
    /// Nothing passes between the target and the other nodes, or with `from` between it and that one.
    Partition {
        ways: Ways,
        from: Option<usize>,
    },
    /// The target's connections break, with what is in flight.
    Disconnect,
}

/// The directions that a partition blocks, as its target sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ways {
    Both,
    In,
    Out,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Positions in [`crate::Scenario::nodes`].
    Nodes(Vec<usize>),
    /// The voter that leads in the newest view.
    Leader,
    /// The node that gave the cue.
    Cued,
    Cluster(usize),
    All,
}

impl Faults {
    pub(crate) fn has_crashes(self) -> bool {
        matches!(self, Self::Crash | Self::All)
    }

    /// A chain of faults for a world whose programs have about so many closures.
    pub(crate) fn draw(self, rng: &mut Rng, nodes: usize, clusters: usize, closures: u64) -> Vec<Fault> {
        let count = if self == Self::None { 0 } else { pick(rng, &[1, 1, 2, 2, 3, 3, 4, 6]) };
        let is_vast = nodes >= VAST_WORLD_NODES_MIN;
        let count = if is_vast { count.min(RECOVERIES_MAX.div_ceil(nodes)) } else { count };
        let fault = |position| {
            let harm = self.harm(rng, nodes);
            let cue = match is_vast && position == 0 {
                true => Cue::Starts(rng.u64(1..=closures.max(1))),
                false => Cue::draw(rng, position == 0, closures.max(1)),
            };
            let most = if cue == Cue::Now { [0, 3000, 500_000, 12_000_000] } else { [0, 100, 2000, 30_000] };
            let most = pick(rng, &most);
            let delay = Duration::from_micros(rng.u64(0..=most));
            Fault { cue, delay, harm, target: harm.target(rng, nodes, clusters), lasts: harm.lasts(rng) }
        };
        (0..count).map(fault).collect()
    }

    fn harm(self, rng: &mut Rng, nodes: usize) -> Harm {
        let roll = match self {
            Self::Crash => rng.u32(0..50),
            Self::Partition => rng.u32(50..93),
            Self::All | Self::None => rng.u32(0..100),
        };
        let ways = pick(rng, &[Ways::Both, Ways::Both, Ways::In, Ways::Out]);
        match roll {
            0..25 => Harm::Crash,
            25..40 => Harm::PowerCut,
            40..50 => Harm::Leave,
            50..67 if nodes > 1 => Harm::Partition { ways, from: None },
            67..75 if nodes > 1 => Harm::Partition { ways, from: Some(rng.usize(0..nodes)) },
            75..83 if nodes > 1 => Harm::Disconnect,
            50..93 => Harm::Pause,
            _ => Harm::DiskStall,
        }
    }
}

impl Cue {
    fn draw(rng: &mut Rng, first: bool, closures: u64) -> Self {
        match rng.u32(if first { 0..65 } else { 25..110 }) {
            0..33 => Self::Starts(rng.u64(1..=closures)),
            33..38 if first => Self::Starts(closures.saturating_sub(rng.u64(0..3)).max(1)),
            33..38 => Self::Starts(rng.u64(1..10)),
            38..43 if first => Self::Admission,
            38..50 => Self::Checkpoint,
            50..57 => Self::Deposit,
            57..61 => Self::End,
            61..77 => Self::Now,
            77..98 => Self::Recovery,
            _ => Self::View,
        }
    }
}

impl Harm {
    fn target(self, rng: &mut Rng, nodes: usize, clusters: usize) -> Target {
        let single = matches!(self, Self::Partition { from: Some(_), .. });
        let is_vast = nodes >= VAST_WORLD_NODES_MIN;
        let spares_clusters = is_vast && (self == Self::Leave || nodes > clusters * CLUSTER_NODES_MAX);
        match rng.u32(0..if single { 70 } else { 100 }) {
            0..35 => Target::Nodes(vec![rng.usize(0..nodes)]),
            35..55 => Target::Leader,
            55..70 => Target::Cued,
            70..80 if clusters > 1 && !spares_clusters => Target::Cluster(rng.usize(0..clusters)),
            _ if is_vast => {
                let first = rng.usize(0..=nodes - VICTIMS_MAX);
                Target::Nodes((first..first + VICTIMS_MAX).collect())
            }
            80..92 if !matches!(self, Self::Partition { .. }) => Target::All,
            _ => {
                let mut some = Vec::from_iter(0..nodes);
                rng.shuffle(&mut some);
                some.truncate(rng.usize(1..nodes.max(2)));
                Target::Nodes(some)
            }
        }
    }

    /// The scales are those of a quick restart, a suspicion, an eviction and the loss of a vote.
    fn lasts(self, rng: &mut Rng) -> Option<Duration> {
        let most = match self {
            Self::Disconnect => return Some(Duration::ZERO),
            Self::DiskStall => pick(rng, &[300, 5000, 30_000]),
            _ => pick(rng, &[None, None, None, Some(30), Some(600), Some(4000), Some(16_000), Some(16_000)])?,
        };
        let most = if rng.u32(0..25) == 0 && self != Self::DiskStall { 45_000 } else { most };
        Some(Duration::from_millis(rng.u64(most / 3..=most)))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lasts = self.lasts.map_or("for good".to_owned(), |lasts| format!("for {lasts:?}"));
        write!(f, "{:?} after {:?}: {:?} of {:?}, {lasts}", self.delay, self.cue, self.harm, self.target)
    }
}
