//! Views: the members of a network, placed on a hierarchy of hypercubes.
//!
//! A cluster's nodes take the corners `0..n` of a cube in the order of their joining, and the clusters take
//! the corners of a cube one level up. A route clears bits before it sets any, so every corner on it is no
//! higher than one of its ends, and exists.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Member, NodeId};

const VOTERS_MAX: usize = 5;

/// One version of the membership, as the voters agreed on it.
///
/// Within an era members are only added, so the first `n` members mean the same to everyone who knows them.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Roll")]
pub struct View {
    roll: Roll,
    places: FxHashMap<NodeId, Place>,
    clusters: Vec<Vec<NodeId>>,
}

/// What a view says, without the cubes that follow from it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roll {
    /// Its place in the voters' log.
    pub version: u64,
    /// The version that last lost a member.
    pub era: u64,
    /// In the order of their joining.
    pub members: Vec<Member>,
    /// The name of cluster-0.
    pub first_cluster: String,
    /// One that was lost a moment ago is no member, and still has its vote.
    pub voters: Vec<Member>,
    /// Those who hold the log without a vote: the next voters, or the second of two nodes.
    pub learners: Vec<NodeId>,
    /// The voter that orders the log, and the version since which it has.
    pub leader: (NodeId, u64),
    /// The members that are handing over what they have.
    pub leaving: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    rank: usize,
    cluster: usize,
    corner: usize,
}

impl View {
    /// The first view of a network. The first member's cluster is cluster-0, and the first voter leads.
    pub fn new(members: Vec<Member>) -> Self {
        let (first_cluster, leader) = (members[0].cluster.clone(), (members[0].id, 1));
        let (voters, learners, leaving) = (Vec::new(), Vec::new(), Vec::new());
        let mut view: Self =
            Roll { version: 1, era: 1, members, first_cluster, voters, learners, leader, leaving }.into();
        view.roll.voters = view.electable().take(view.voters_wanted()).cloned().collect();
        view.roll.leader.0 = view.voters().first().map_or(leader.0, |voter| voter.id);
        view
    }

    pub fn roll(&self) -> &Roll {
        &self.roll
    }

    /// The view as it was when it had `count` members, as far as routes and homes go.
    pub fn first(&self, count: usize) -> Self {
        let mut roll = self.roll.clone();
        roll.members.truncate(count);
        roll.into()
    }

    /// Grows when members are lost.
    pub fn era(&self) -> u64 {
        self.roll.era
    }

    /// Later views have greater versions.
    pub fn version(&self) -> u64 {
        self.roll.version
    }

    /// In the order of their joining.
    pub fn members(&self) -> &[Member] {
        &self.roll.members
    }

    pub fn voters(&self) -> &[Member] {
        &self.roll.voters
    }

    pub fn is_voter(&self, id: NodeId) -> bool {
        self.voters().iter().any(|voter| voter.id == id)
    }

    /// Whether it is a voter or a learner.
    pub fn holds_log(&self, id: NodeId) -> bool {
        self.is_voter(id) || self.roll.learners.contains(&id)
    }

    pub fn leader(&self) -> NodeId {
        self.roll.leader.0
    }

    pub fn is_leaving(&self, id: NodeId) -> bool {
        self.roll.leaving.contains(&id)
    }

    /// Whether this very stay of the node is in the view.
    pub fn has(&self, node: &Member) -> bool {
        self.member(node.id).is_some_and(|member| member.life() == node.life())
    }

    /// The members of cluster-0 that may vote, and keep what must not be lost.
    pub fn candidates(&self) -> impl Iterator<Item = &Member> {
        let fit =
            |m: &&Member| m.cluster == self.roll.first_cluster && !m.dials_only && !self.is_leaving(m.id);
        self.members().iter().filter(fit)
    }

    /// The candidates that get the seats. Transient ones do only while there is no other, since a batch system may end
    /// many of them at once.
    pub fn electable(&self) -> impl Iterator<Item = &Member> {
        let has_lasting = self.candidates().any(|member| !member.is_transient());
        self.candidates().filter(move |member| !(has_lasting && member.is_transient()))
    }

    /// One, three or five.
    pub fn voters_wanted(&self) -> usize {
        self.electable().take(VOTERS_MAX).count().saturating_sub(1) | 1
    }

    /// Whether cluster-0 has all the voters that it should.
    pub fn is_settled(&self) -> bool {
        self.voters().iter().filter(|voter| self.has(voter)).count() >= self.voters_wanted()
    }

    /// A member's position in [`View::members`].
    pub fn rank(&self, id: NodeId) -> Option<usize> {
        self.places.get(&id).map(|place| place.rank)
    }

    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.rank(id).map(|rank| &self.members()[rank])
    }

    /// The member that a hash belongs to.
    pub fn home(&self, hash: u64) -> NodeId {
        self.members()[pick(hash, self.members().len())].id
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

impl From<Roll> for View {
    fn from(roll: Roll) -> Self {
        let mut numbers = FxHashMap::default();
        let mut clusters: Vec<Vec<NodeId>> = Vec::new();
        let mut places = FxHashMap::default();
        for (rank, member) in roll.members.iter().enumerate() {
            let cluster = *numbers.entry(member.cluster.as_str()).or_insert(clusters.len());
            if cluster == clusters.len() {
                clusters.push(Vec::new());
            }
            places.insert(member.id, Place { rank, cluster, corner: clusters[cluster].len() });
            clusters[cluster].push(member.id);
        }
        Self { roll, places, clusters }
    }
}

impl Serialize for View {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.roll.serialize(serializer)
    }
}

fn pick(hash: u64, count: usize) -> usize {
    (hash % count as u64) as usize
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
    fn transient_members_vote_only_where_no_lasting_one_can() {
        let voters = |lasting: &[u64]| {
            let lifetime = |n| (!lasting.contains(&n)).then_some(crate::Time::from_secs(60));
            let view = View::new(
                (0..5).map(|n| Member { lifetime: lifetime(n), ..Member::example(n, "c") }).collect(),
            );
            assert!(view.is_voter(view.leader()));
            Vec::from_iter(view.voters().iter().map(|voter| voter.id.0))
        };
        assert_eq!(
            [voters(&[3]), voters(&[0, 2, 4]), voters(&[])],
            [vec![3], vec![0, 2, 4], vec![0, 1, 2, 3, 4]]
        );
    }

    #[test]
    fn links_grow_with_the_logarithm_of_the_members() {
        let view = View::new((0..1024).map(|n| Member::example(n, &format!("c{}", n % 8))).collect());
        assert_eq!(ids(&view).into_iter().map(|id| view.neighbours(id).len()).max(), Some(7 + 1));
    }
}
