//! Members of a network.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Gear;

/// A reading of one node's monotonic clock. Readings of different nodes are never compared.
pub type Time = Duration;

/// A node's identity, which its folder keeps across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    /// Grows with every start, so that a restart is a loss and a join, however quick.
    pub boot: u64,
    /// The version of the view that let it in, which tells apart its stays in one start. Drivers give 0.
    pub joined: u64,
    pub cluster: String,
    pub slots: u32,
    pub tags: Vec<String>,
    #[serde(default)]
    pub gear: Arc<Gear>,
    pub host: String,
    /// Where it listens. Only the driver reads these.
    pub addresses: Vec<String>,
    /// No member can dial it. It keeps a link with every voter instead, and is never one.
    pub dials_only: bool,
    /// How long it had to live as it started.
    #[serde(default)]
    pub lifetime: Option<Duration>,
    /// It leaves once it has been idle for so long.
    #[serde(default)]
    pub idle_exit: Option<Duration>,
}

/// A node keeps this part of its lifetime for its hand-over, within these bounds, but never more than half.
const RESERVE_DIVISOR: u32 = 10;
/// A hand-over is several commits in a row, which take more than 2 s on a busy disk.
const RESERVES: (Duration, Duration) = (Duration::from_secs(4), Duration::from_secs(300));

/// One stay of a node in the network. Later ones are greater.
pub type Life = (u64, u64);

impl Member {
    /// The first start of a node with one slot, no tag and no address.
    pub fn new(id: NodeId, cluster: &str, host: &str) -> Self {
        Self {
            id,
            boot: 1,
            joined: 0,
            cluster: cluster.to_owned(),
            slots: 1,
            tags: Vec::new(),
            gear: Arc::default(),
            host: host.to_owned(),
            addresses: Vec::new(),
            dials_only: false,
            lifetime: None,
            idle_exit: None,
        }
    }

    pub fn life(&self) -> Life {
        (self.boot, self.joined)
    }

    /// Whether it will leave by itself.
    pub fn is_transient(&self) -> bool {
        self.lifetime.is_some() || self.idle_exit.is_some()
    }

    /// The part of its lifetime in which it runs closures.
    pub fn working_time(&self) -> Option<Duration> {
        let lifetime = self.lifetime?;
        Some(lifetime - (lifetime / RESERVE_DIVISOR).clamp(RESERVES.0, RESERVES.1).min(lifetime / 2))
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id, self.host)
    }
}

#[cfg(test)]
impl Member {
    pub(crate) fn example(number: u64, cluster: &str) -> Self {
        Self::new(NodeId(number), cluster, &format!("host{number}"))
    }
}
