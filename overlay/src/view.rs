//! Views: the members of a network, placed on a hierarchy of hypercubes.
//!
//! A cluster's nodes take the corners `0..n` of a cube in the order of their joining, and the clusters take
//! the corners of a cube one level up. Two clusters that are neighbours there have a link for each corner that both have.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Change, Member, NodeId};

const VOTERS_MAX: usize = 5;

/// The links that a node should make do with. A network with more members than this is *large*.
pub const LINKS_MAX: usize = 48;

/// One version of the membership, as the voters agreed on it.
///
/// Within an era members are only added, so the first `n` members mean the same to everyone who knows them.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Roll")]
pub struct View {
    roll: Roll,
    places: FxHashMap<NodeId, Place>,
    clusters: Vec<Vec<NodeId>>,
    /// Cluster by cluster in a large view, so that neighbouring keys have near homes.
    homes: Vec<NodeId>,
    /// The ranks of [`View::candidates`].
    candidates: Vec<usize>,
    slots: u64,
    /// The latest of those that led to it, if it is large.
    pub(crate) changes: Vec<Arc<Change>>,
    /// The first answer of [`View::first`], since all that share a view mostly want the same.
    earlier: OnceLock<Arc<View>>,
}

/// What a view says, without the cubes that follow from it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roll {
    /// Its place in the voters' log.
    pub version: u64,
    /// The version that last lost a member.
    pub era: u64,
    /// In the order of their joining, until a large network loses one.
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
    pub fn first(&self, count: usize) -> Arc<Self> {
        let count = count.min(self.members().len());
        let cut = || Arc::new(Self::from(self.with_members(self.members()[..count].to_vec())));
        Some(self.earlier.get_or_init(cut))
            .filter(|view| view.members().len() == count)
            .cloned()
            .unwrap_or_else(cut)
    }

    pub(crate) fn with_members(&self, members: Vec<Member>) -> Roll {
        let Roll { version, era, leader, .. } = self.roll;
        let (first_cluster, voters) = (self.roll.first_cluster.clone(), self.roll.voters.clone());
        let (learners, leaving) = (self.roll.learners.clone(), self.roll.leaving.clone());
        Roll { version, era, members, first_cluster, voters, learners, leader, leaving }
    }

    pub(crate) fn clusters(&self) -> &[Vec<NodeId>] {
        &self.clusters
    }

    /// Whether no node can afford a link with every other, or a message from each.
    pub fn is_large(&self) -> bool {
        self.members().len() > LINKS_MAX
    }

    /// Those of all members.
    pub fn slots(&self) -> u64 {
        self.slots
    }

    /// Grows when members are lost.
    pub fn era(&self) -> u64 {
        self.roll.era
    }

    /// Later views have greater versions.
    pub fn version(&self) -> u64 {
        self.roll.version
    }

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
        self.candidates.iter().map(|&rank| &self.members()[rank])
    }

    pub fn is_candidate(&self, id: NodeId) -> bool {
        self.rank(id).is_some_and(|rank| self.candidates.binary_search(&rank).is_ok())
    }

    /// A candidate that all the members at one corner share, whichever their clusters.
    pub fn candidate_for(&self, id: NodeId) -> Option<NodeId> {
        let turn = self.places.get(&id)?.corner.checked_rem(self.candidates.len())?;
        Some(self.members()[self.candidates[turn]].id)
    }

    /// The members of a node's cluster.
    pub fn cluster_of(&self, id: NodeId) -> &[NodeId] {
        self.places.get(&id).map_or(&[], |place| &self.clusters[place.cluster])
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
        self.homes[pick(hash, self.homes.len())]
    }

    /// The member of `near`'s own cluster that a hash belongs to.
    pub fn home_near(&self, near: NodeId, hash: u64) -> Option<NodeId> {
        let cluster = &self.clusters[self.places.get(&near)?.cluster];
        Some(cluster[pick(hash, cluster.len())])
    }

    /// The neighbour of `from` on the route to `to`, if both are members and they differ. A route first goes to the
    /// addressee's corner in its own cluster, so that a tree crosses to each other cluster once.
    pub fn next_hop(&self, from: NodeId, to: NodeId) -> Option<NodeId> {
        let (from, to) = (self.places.get(&from)?, self.places.get(&to)?);
        let cluster = &self.clusters[from.cluster];
        let Some(next) = step(from.cluster, to.cluster, self.clusters.len()) else {
            return Some(cluster[step(from.corner, to.corner, cluster.len())?]);
        };
        let (next, mut gateway) = (&self.clusters[next], to.corner);
        while gateway >= cluster.len().min(next.len()) {
            gateway ^= 1 << gateway.ilog2();
        }
        Some(step(from.corner, gateway, cluster.len()).map_or(next[gateway], |corner| cluster[corner]))
    }

    /// The members that `id` keeps standing links with: at most one for each edge of the two cubes.
    pub fn neighbours(&self, id: NodeId) -> Vec<NodeId> {
        self.places.get(&id).map_or(Vec::new(), |place| self.across(place, usize::MAX, usize::MAX))
    }

    /// The neighbours of `from` that are fewer edges away from `to`.
    pub fn nearer(&self, from: NodeId, to: NodeId) -> Vec<NodeId> {
        let ends = self.places.get(&from).zip(self.places.get(&to));
        ends.map_or(Vec::new(), |(from, to)| {
            self.across(from, from.corner ^ to.corner, from.cluster ^ to.cluster)
        })
    }

    /// The neighbours over these dimensions of the cluster's cube, and of the upper one.
    fn across(&self, place: &Place, near: usize, far: usize) -> Vec<NodeId> {
        let cluster = &self.clusters[place.cluster];
        let near = edges(place.corner, cluster.len()).filter(|edge| (near >> edge) & 1 == 1);
        let far = edges(place.cluster, self.clusters.len()).filter(|edge| (far >> edge) & 1 == 1);
        let far =
            far.filter_map(|edge| self.clusters[place.cluster ^ (1 << edge)].get(place.corner).copied());
        near.map(|edge| cluster[place.corner ^ (1 << edge)]).chain(far).collect()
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
        let is_fit =
            |m: &Member| m.cluster == roll.first_cluster && !m.dials_only && !roll.leaving.contains(&m.id);
        let candidates = (0..roll.members.len()).filter(|&rank| is_fit(&roll.members[rank])).collect();
        let slots = roll.members.iter().map(|member| u64::from(member.slots)).sum();
        let homes = match roll.members.len() > LINKS_MAX {
            true => clusters.concat(),
            false => roll.members.iter().map(|member| member.id).collect(),
        };
        Self {
            roll,
            places,
            clusters,
            homes,
            candidates,
            slots,
            changes: Vec::new(),
            earlier: OnceLock::new(),
        }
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

/// The next corner on the route, in a cube of `count`: over the highest dimension in which the two differ and that leads
/// to a corner. That loads all corners of a whole cube alike. There always is one, since clearing a bit leads lower, and
/// with none to clear, setting one leads no higher than `to`.
fn step(from: usize, to: usize, count: usize) -> Option<usize> {
    let mut differences = from ^ to;
    loop {
        let bit = 1 << differences.checked_ilog2()?;
        if from ^ bit < count {
            return Some(from ^ bit);
        }
        differences ^= bit;
    }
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
        assert_eq!(ids(&view).into_iter().map(|id| view.neighbours(id).len()).max(), Some(7 + 3));
    }

    #[test]
    fn no_member_carries_much_more_than_its_share_of_the_routes() {
        for (nodes, clusters) in [(128, 1), (128, 4), (128, 128), (100, 3)] {
            let view =
                View::new((0..nodes).map(|n| Member::example(n, &format!("c{}", n % clusters))).collect());
            let mut loads = vec![0; nodes as usize];
            for (from, to) in (0..nodes).flat_map(|from| (0..nodes).map(move |to| (NodeId(from), NodeId(to))))
            {
                std::iter::successors(Some(from), |&at| view.next_hop(at, to))
                    .for_each(|at| loads[at.0 as usize] += 1);
            }
            let (most, all) = (loads.iter().max().unwrap(), loads.iter().sum::<u64>());
            assert!(most * nodes <= 2 * all, "{most} of {all} on {nodes} nodes in {clusters} clusters");
        }
    }
}
