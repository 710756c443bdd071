//! Views: the members of a network, placed on a hierarchy of hypercubes.
//!
//! A cluster's nodes take the corners `0..n` of a cube in the order of their joining, and the clusters take
//! the corners of a cube one level up. A route clears bits before it sets any, so every corner on it is no
//! higher than one of its ends, and exists.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Member, NodeId};

/// One version of the membership.
///
/// Within an era members are only added, so the first `n` members mean the same to everyone who knows them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Record", into = "Record")]
pub struct View {
    era: u64,
    members: Vec<Member>,
    departed: Vec<Member>,
    places: FxHashMap<NodeId, Place>,
    clusters: Vec<Vec<NodeId>>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    era: u64,
    members: Vec<Member>,
    departed: Vec<Member>,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    rank: usize,
    cluster: usize,
    corner: usize,
}

impl View {
    /// The first view of a network. The first member's cluster is cluster-0.
    pub fn new(members: Vec<Member>) -> Self {
        Record { era: 0, members, departed: Vec::new() }.into()
    }

    /// This view, with `joiners` after its members.
    pub fn with(&self, joiners: impl IntoIterator<Item = Member>) -> Self {
        let mut record = Record::from(self.clone());
        record.members.extend(joiners);
        record.into()
    }

    /// The first view of the next era, which lacks the `lost`.
    pub fn without(&self, lost: impl Fn(NodeId) -> bool) -> Self {
        let (departed, members) = self.members.iter().cloned().partition(|member| lost(member.id));
        Record { era: self.era + 1, members, departed }.into()
    }

    /// The view as it was when it had `count` members.
    pub fn first(&self, count: usize) -> Self {
        let members = self.members.iter().take(count).cloned().collect();
        Record { era: self.era, members, departed: self.departed.clone() }.into()
    }

    /// Grows when members are lost.
    pub fn era(&self) -> u64 {
        self.era
    }

    /// Later views have greater versions.
    pub fn version(&self) -> (u64, usize) {
        (self.era, self.members.len())
    }

    /// In the order of their joining.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The members whose loss opened this era.
    pub fn departed(&self) -> &[Member] {
        &self.departed
    }

    /// A member's position in [`View::members`].
    pub fn rank(&self, id: NodeId) -> Option<usize> {
        self.places.get(&id).map(|place| place.rank)
    }

    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.rank(id).map(|rank| &self.members[rank])
    }

    /// The member that a hash belongs to.
    pub fn home(&self, hash: u64) -> NodeId {
        self.members[pick(hash, self.members.len())].id
    }

    /// The member of `near`'s own cluster that a hash belongs to.
    pub fn home_near(&self, near: NodeId, hash: u64) -> Option<NodeId> {
        let cluster = &self.clusters[self.places.get(&near)?.cluster];
        Some(cluster[pick(hash, cluster.len())])
    }

    /// The neighbour of `from` on the route to `to`, if both are members and they differ.
    pub fn next_hop(&self, from: NodeId, to: NodeId) -> Option<NodeId> {
        let (from, to) = (self.places.get(&from)?, self.places.get(&to)?);
        let cluster = &self.clusters[from.cluster];
        let Some(edge) = first_edge(from.cluster, to.cluster) else {
            return Some(cluster[from.corner ^ (1 << first_edge(from.corner, to.corner)?)]);
        };
        Some(match first_edge(from.corner, self.gateway(from.cluster, edge)) {
            Some(step) => cluster[from.corner ^ (1 << step)],
            None => self.gateway_across(from.cluster, edge),
        })
    }

    /// The members that `id` keeps standing links with: at most one for each edge of the two cubes.
    pub fn neighbours(&self, id: NodeId) -> Vec<NodeId> {
        let Some(place) = self.places.get(&id) else { return Vec::new() };
        let cluster = &self.clusters[place.cluster];
        let near = edges(place.corner, cluster.len()).map(|edge| cluster[place.corner ^ (1 << edge)]);
        let far = edges(place.cluster, self.clusters.len())
            .filter(|&edge| self.gateway(place.cluster, edge) == place.corner)
            .map(|edge| self.gateway_across(place.cluster, edge));
        near.chain(far).collect()
    }

    /// The members below `id` in the tree that the routes to `root` form. Its parent is its next hop.
    pub fn children(&self, id: NodeId, root: NodeId) -> Vec<NodeId> {
        let mut neighbours = self.neighbours(id);
        neighbours.retain(|&neighbour| self.next_hop(neighbour, root) == Some(id));
        neighbours
    }

    /// The members that `id` brings into running jobs. All but the first member have one sponsor, which is
    /// older, and which no later join changes.
    pub fn sponsored(&self, id: NodeId) -> Vec<NodeId> {
        let Some(place) = self.places.get(&id) else { return Vec::new() };
        let above = |corner: usize, count| {
            edges(corner, count).filter(move |&edge| 1 << edge > corner).map(move |edge| corner | (1 << edge))
        };
        let cluster = &self.clusters[place.cluster];
        let mut sponsored: Vec<_> =
            above(place.corner, cluster.len()).map(|corner| cluster[corner]).collect();
        if place.corner == 0 {
            sponsored.extend(above(place.cluster, self.clusters.len()).map(|other| self.clusters[other][0]));
        }
        sponsored
    }

    /// Each edge of the upper cube has its own gateway where the cluster is large enough.
    fn gateway(&self, cluster: usize, edge: usize) -> usize {
        edge % self.clusters[cluster].len()
    }

    fn gateway_across(&self, cluster: usize, edge: usize) -> NodeId {
        let other = cluster ^ (1 << edge);
        self.clusters[other][self.gateway(other, edge)]
    }
}

impl From<Record> for View {
    fn from(Record { era, members, departed }: Record) -> Self {
        let mut numbers = FxHashMap::default();
        let mut clusters: Vec<Vec<NodeId>> = Vec::new();
        let mut places = FxHashMap::default();
        for (rank, member) in members.iter().enumerate() {
            let cluster = *numbers.entry(member.cluster.as_str()).or_insert(clusters.len());
            if cluster == clusters.len() {
                clusters.push(Vec::new());
            }
            places.insert(member.id, Place { rank, cluster, corner: clusters[cluster].len() });
            clusters[cluster].push(member.id);
        }
        Self { era, members, departed, places, clusters }
    }
}

impl From<View> for Record {
    fn from(View { era, members, departed, .. }: View) -> Self {
        Self { era, members, departed }
    }
}

fn pick(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}

/// The first dimension that the route from one corner to another crosses.
fn first_edge(from: usize, to: usize) -> Option<usize> {
    let to_clear = from & !to;
    let bit = if to_clear != 0 { to_clear.ilog2() } else { (to ^ from).trailing_zeros() };
    (from != to).then_some(bit as usize)
}

/// The dimensions in which `corner` has a neighbour, in a cube of `count` corners.
fn edges(corner: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..count.next_power_of_two().ilog2() as usize).filter(move |edge| corner ^ (1 << edge) < count)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Deals the members out to the clusters unevenly.
    fn view(nodes: u64, clusters: u64) -> View {
        View::new(
            (0..nodes).map(|n| Member::example(n, &format!("c{}", n * (n + 1) / 2 % clusters))).collect(),
        )
    }

    fn shapes() -> impl Iterator<Item = View> {
        (1..=24).chain([45]).flat_map(|nodes| [1, 2, 3, 7].map(|clusters| view(nodes, clusters)))
    }

    fn ids(view: &View) -> Vec<NodeId> {
        view.members().iter().map(|member| member.id).collect()
    }

    #[test]
    fn every_route_arrives_over_standing_links() {
        for view in shapes() {
            for (from, to) in ids(&view).into_iter().flat_map(|a| ids(&view).into_iter().map(move |b| (a, b)))
            {
                let route: Vec<_> =
                    std::iter::successors(Some(from), |&at| view.next_hop(at, to)).take(30).collect();
                assert_eq!(route.last(), Some(&to));
                for hop in route.windows(2) {
                    assert!(
                        view.neighbours(hop[0]).contains(&hop[1])
                            && view.neighbours(hop[1]).contains(&hop[0])
                    );
                }
            }
        }
    }

    #[test]
    fn the_tree_from_any_root_has_every_other_member_once() {
        for view in shapes() {
            for root in ids(&view) {
                let mut reached: Vec<_> =
                    ids(&view).into_iter().flat_map(|id| view.children(id, root)).collect();
                reached.push(root);
                reached.sort();
                assert_eq!(reached, ids(&view));
            }
        }
    }

    #[test]
    fn every_joiner_has_one_older_sponsor() {
        for view in shapes() {
            let pairs =
                ids(&view).into_iter().flat_map(|id| view.sponsored(id).into_iter().map(move |j| (j, id)));
            let mut joiners: Vec<_> =
                pairs.inspect(|(joiner, sponsor)| assert!(sponsor < joiner)).map(|p| p.0).collect();
            joiners.sort();
            assert_eq!(joiners, ids(&view)[1..]);
        }
    }

    #[test]
    fn links_grow_with_the_logarithm_of_the_members() {
        let view = View::new((0..1024).map(|n| Member::example(n, &format!("c{}", n % 8))).collect());
        assert_eq!(ids(&view).into_iter().map(|id| view.neighbours(id).len()).max(), Some(7 + 1));
    }
}
