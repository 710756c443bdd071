//! The lineup: all that sites must know of the queues. It travels in the docket, so it reaches a site with the jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_overlay::{Member, NodeId};
use serde::{Deserialize, Serialize};

use crate::{Limit, NodeSet, Rank, Reason, Times};

/// It is the default while no queue, owner, priority or blocked node sets any job apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineup {
    /// Those that have begun, or are about to.
    pub jobs: BTreeMap<u64, Arc<Allotment>>,
    /// For the queues of those: the sets that each of its nodes is in.
    pub nodes: BTreeMap<String, Vec<NodeSet>>,
    pub blocked: BTreeMap<NodeId, Blocking>,
    /// Grows when a job may have come under other quotas. That voids all permits.
    pub epoch: u64,
    /// Grows when any job's reason to wait changes, so that its terminal hears of that.
    pub revision: u64,
}

/// What its queue gives one job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allotment {
    pub queue: Option<String>,
    pub rank: Rank,
    /// With any of these, its closures need permits.
    pub slot_limits: Vec<Limit>,
    pub times: Times,
    /// Why it has no place among the running jobs, unless it is only suspended.
    pub reason: Option<Reason>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocking {
    /// The node may be away.
    pub host: String,
    /// Whether its running closures may finish.
    pub drains: bool,
}

impl Lineup {
    pub fn node_sets(&self, allotment: &Allotment) -> &[NodeSet] {
        allotment.queue.as_ref().and_then(|queue| self.nodes.get(queue)).map_or(&[], Vec::as_slice)
    }

    pub fn is_in_queue(&self, allotment: &Allotment, member: &Member) -> bool {
        self.node_sets(allotment).iter().all(|set| set.has(member))
    }

    /// Whether the job's closures may start there.
    pub fn admits(&self, allotment: &Allotment, member: &Member) -> bool {
        !self.blocked.contains_key(&member.id) && self.is_in_queue(allotment, member)
    }
}

impl Allotment {
    /// The lowest quota that has no room for so many slots at once.
    pub fn too_narrow_for(&self, slots: u32) -> Option<&Limit> {
        self.slot_limits.iter().filter(|limit| limit.most < slots).min()
    }
}
