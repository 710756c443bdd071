//! A gang: one closure whose slots lie on several nodes, and are reserved together.
//!
//! It is the first rule of a job whose terms say so. The nodes that it has are its *team*. The first is the *captain*,
//! whose attempt is the closure's own. The others are *mates*, whose attempts make nothing and leave no receipt. So a
//! gang has ended as a whole or not at all, and recovery needs to know no more of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ride_closure::{Code, Options, Plan};
use ride_overlay::{Life, Member, NodeId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gang {
    pub slots: u32,
    /// Each node but the last gives just so many.
    pub per_node: Option<u32>,
    /// If there are any: the hosts or ids of the nodes that it may have, each with the most that such a node gives.
    pub hosts: Vec<(String, u32)>,
}

/// What the code of one of a gang's nodes is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Team {
    /// The captain's comes first.
    pub portions: Vec<Portion>,
    pub position: usize,
    /// The captain's node's.
    pub addresses: Vec<String>,
    /// Only a mate has it.
    pub rendezvous: Option<Rendezvous>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Portion {
    pub node: NodeId,
    pub life: Life,
    pub slots: u32,
}

/// Where the captain's code waits for that of its mates, and the secret by which they know each other.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Rendezvous {
    pub port: u16,
    pub secret: [u8; 32],
}

impl std::fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "port {}", self.port)
    }
}

impl Gang {
    pub const SLOTS_MAX: u32 = 1 << 20;
    pub const HOSTS_MAX: usize = 4096;

    /// If the closure writes a result of this family, it has failed for the cause in that. Its other results count all
    /// the same, since users want the output and the files of a run that failed.
    pub const FAILURE: &str = "Failure";

    pub(crate) fn check(&self, plan: &Plan) -> Result<(), &'static str> {
        let is_one_closure = plan.rules.first().is_some_and(|rule| {
            let only_time =
                Options { time: rule.options.time.clone(), on: rule.options.on.clone(), ..<_>::default() };
            matches!(rule.code, Code::Shell { .. })
                && rule.variables.is_empty()
                && rule.alternatives.is_empty()
                && rule.options == only_time
        });
        let mut counts = self.hosts.iter().map(|(_, most)| *most).chain(self.per_node).chain([self.slots]);
        if !is_one_closure || plan.is_open {
            Err(
                "a gang is a closed job whose first rule is one command, with no input and no option but `time` and `on`",
            )
        } else if self.hosts.len() > Self::HOSTS_MAX
            || !counts.all(|count| (1..=Self::SLOTS_MAX).contains(&count))
        {
            Err("a gang has 1 to 1,048,576 slots, and names at most 4,096 hosts")
        } else {
            Ok(())
        }
    }

    pub fn is_named(member: &Member, name: &str) -> bool {
        name == member.host || name == member.id.to_string()
    }

    /// The position of the first of its hosts that this member is.
    fn host_of(&self, member: &Member) -> Option<usize> {
        self.hosts.iter().position(|(name, _)| Self::is_named(member, name))
    }

    /// How many of so many slots of a member it could use.
    pub fn usable(&self, member: &Member, slots: u32) -> u32 {
        let named = self.host_of(member).map(|host| self.hosts[host].1);
        let most =
            named.unwrap_or(if self.hosts.is_empty() { u32::MAX } else { 0 }).min(slots).min(self.slots);
        let usable = match self.per_node.map(|each| each.min(self.slots)) {
            Some(each) if most < each => 0,
            each => each.unwrap_or(most),
        };
        // Ranks dial each other.
        if member.dials_only && usable < self.slots { 0 } else { usable }
    }

    /// Its slots on as few as possible of these members, which each have so many, and in one cluster if one has them.
    /// Among equals the earlier go first.
    pub(crate) fn spread(&self, members: &[(&Member, u32)]) -> Option<Vec<Portion>> {
        let usable = members.iter().map(|&(member, slots)| (member, self.usable(member, slots)));
        let mut usable = Vec::from_iter(usable.filter(|(_, slots)| *slots > 0));
        usable.sort_by_key(|(_, slots)| Reverse(*slots));
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        usable.iter().for_each(|&each| clusters.entry(&each.0.cluster).or_default().push(each));
        let near = clusters.into_values().filter_map(|cluster| self.fill(cluster)).min_by_key(Vec::len);
        let mut team = near.or_else(|| self.fill(usable))?;
        team.sort_by_key(|(member, _)| self.host_of(member));
        Some(
            team.into_iter()
                .map(|(member, slots)| Portion { node: member.id, life: member.life(), slots })
                .collect(),
        )
    }

    /// The largest come first. The last part goes to the smallest that holds it, which leaves larger ones whole.
    fn fill<'a>(&self, members: Vec<(&'a Member, u32)>) -> Option<Vec<(&'a Member, u32)>> {
        let (mut team, mut left) = (Vec::new(), self.slots);
        for (at, &(member, slots)) in members.iter().enumerate() {
            let holding = members[at..].iter().take_while(|(_, slots)| *slots >= left);
            if let Some(&(last, _)) = holding.min_by_key(|(_, slots)| *slots) {
                team.push((last, left));
                return Some(team);
            }
            team.push((member, slots));
            left -= slots;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The nodes have their positions for ids, and those from the fourth on are in another cluster.
    fn spread(gang: Gang, slots: &[u32]) -> Option<Vec<(u64, u32)>> {
        let member = |id| Member::new(NodeId(id), if id < 3 { "near" } else { "far" }, &format!("host{id}"));
        let members = Vec::from_iter((0..slots.len() as u64).map(member));
        let team = gang.spread(&Vec::from_iter(members.iter().zip(slots.iter().copied())))?;
        Some(team.iter().map(|portion| (portion.node.0, portion.slots)).collect())
    }

    fn of(slots: u32) -> Gang {
        Gang { slots, ..Gang::default() }
    }

    #[test]
    fn a_gang_takes_few_nodes_and_leaves_large_ones_whole() {
        assert_eq!(spread(of(3), &[2, 4, 8]), Some(vec![(1, 3)]));
        assert_eq!(spread(of(9), &[2, 4, 8]), Some(vec![(2, 8), (0, 1)]));
        assert_eq!(spread(of(15), &[2, 4, 8]), None);
    }

    #[test]
    fn a_gang_spans_clusters_only_if_it_must() {
        assert_eq!(spread(of(6), &[2, 2, 2, 4]), Some(vec![(0, 2), (1, 2), (2, 2)]));
        assert_eq!(spread(of(7), &[2, 2, 2, 4]), Some(vec![(3, 4), (0, 2), (1, 1)]));
    }

    #[test]
    fn a_gang_keeps_to_its_count_for_each_node_and_to_its_hosts() {
        assert_eq!(spread(Gang { per_node: Some(2), ..of(4) }, &[1, 8, 2]), Some(vec![(1, 2), (2, 2)]));
        let hosts = vec![("host2".to_owned(), 1), ("host0".to_owned(), 2)];
        assert_eq!(spread(Gang { hosts, ..of(3) }, &[8, 8, 8]), Some(vec![(2, 1), (0, 2)]));
    }
}
