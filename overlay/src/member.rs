//! Members of a network.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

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
    pub cluster: String,
    pub slots: u32,
    pub tags: Vec<String>,
    pub host: String,
    /// Where it listens. Only the driver reads these.
    pub addresses: Vec<String>,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id, self.host)
    }
}

#[cfg(test)]
impl Member {
    pub(crate) fn example(number: u64, cluster: &str) -> Self {
        let (cluster, host) = (cluster.to_owned(), format!("host{number}"));
        Self { id: NodeId(number), boot: 1, cluster, slots: 1, tags: Vec::new(), host, addresses: Vec::new() }
    }
}
