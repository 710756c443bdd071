//! Membership: views agree, no healthy node is evicted, and a side without a majority stops.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{Life, Member, View};

use super::Checker;
use crate::Harm;
use crate::world::World;

/// One pause of no more than this must not cost a node its membership.
const PAUSE_MAX: Duration = Duration::from_secs(5);

/// A node's lease is 6 s, and its leader may take about as long to notice that it has lost its majority.
const LEASE_MAX: Duration = Duration::from_secs(12);

pub struct Members {
    views: BTreeMap<u64, Arc<View>>,
    /// Each voter makes its own, and those are shared by all who hear of them from it.
    agreed: Vec<Arc<View>>,
    /// The stays that may rightly end in an eviction: by any leader, or by the one at this position.
    excused: BTreeSet<(usize, Life, Option<usize>)>,
    /// The nodes that are in a pause which may cost them their membership.
    sleepers: BTreeSet<usize>,
    /// For each node: since when it has been awake, and out of reach of a majority of the voters.
    cut_off_since: Vec<Option<Duration>>,
}

impl Members {
    pub fn new(first: Arc<View>, nodes: usize) -> Self {
        Self {
            views: [(first.version(), first)].into(),
            agreed: Vec::new(),
            excused: BTreeSet::new(),
            sleepers: BTreeSet::new(),
            cut_off_since: vec![None; nodes],
        }
    }

    pub fn first(&self) -> &Arc<View> {
        self.views.values().next().expect("a world begins with a view")
    }

    pub fn newest(&self) -> &Arc<View> {
        self.views.values().next_back().expect("a world begins with a view")
    }

    pub fn views(&self) -> impl Iterator<Item = &Arc<View>> {
        self.views.values()
    }

    /// The last view up to this place in the log.
    pub fn view_at(&self, version: u64) -> &Arc<View> {
        self.views.range(..=version).next_back().map_or(self.first(), |(_, view)| view)
    }

    /// How many keepers cluster-0 could offer in every view since this one: one or two.
    pub fn keepers_since(&self, version: u64) -> usize {
        let offers = self.views.range(version..).map(|(_, view)| view.candidates().take(2).count());
        offers.min().unwrap_or(1).max(1)
    }
}

impl World<'_> {
    /// Whether the node knows that it is a member, and the voters agree.
    pub fn is_in(&self, node: usize) -> bool {
        self.nodes[node].process.is_member && self.life(node).is_some()
    }

    /// The stay of the node's present process in the newest view.
    pub fn life(&self, node: usize) -> Option<Life> {
        let node = &self.nodes[node];
        let member = self.members.newest().member(node.member.id)?;
        (node.is_up() && member.boot == node.member.boot).then(|| member.life())
    }

    pub fn check_view(&mut self, node: usize, view: Arc<View>) {
        if view.is_excerpt() {
            return;
        }
        if let Some(known) = self.members.views.get(&view.version()) {
            if [known]
                .into_iter()
                .chain(self.members.agreed.iter().rev())
                .any(|other| Arc::ptr_eq(other, &view))
            {
                return;
            }
            if agree(known, &view) {
                self.members.agreed.extend(view.is_large().then_some(view));
            } else {
                let what = format!("has {:?}, where another node had {:?}", view.roll(), known.roll());
                self.complain(Checker::Views, node, &what);
            }
            return;
        }
        let before = self.members.newest().clone();
        if view.version() > before.version() {
            for member in before.members().iter().filter(|member| !view.has(member)) {
                self.check_eviction(member, [&before, &view].map(|view| self.positions[&view.leader()]));
            }
        }
        self.members.views.insert(view.version(), view);
        self.survey();
    }

    fn check_eviction(&mut self, member: &Member, leaders: [usize; 2]) {
        let node = self.positions[&member.id];
        let stays = self.life(node).is_some() && self.nodes[node].process.leaving.is_none();
        let excuses = [None, Some(leaders[0]), Some(leaders[1])].map(|leader| (node, member.life(), leader));
        if stays && !excuses.iter().any(|excuse| self.members.excused.contains(excuse)) {
            self.complain(Checker::Members, node, "is evicted, though it was healthy and within reach");
        }
    }

    pub fn excuse_pause(&mut self, node: usize, lasts: Option<Duration>) {
        let pauses =
            self.storm.blows.iter().filter(|blow| blow.harm == Harm::Pause && blow.nodes.contains(&node));
        if lasts.is_none_or(|lasts| lasts > PAUSE_MAX) || pauses.count() > 1 {
            self.members.sleepers.insert(node);
        }
    }

    /// Takes note of who can reach whom, after a change to the nodes, the partitions or the view.
    pub fn survey(&mut self) {
        if self.storm.blows.is_empty() {
            return;
        }
        self.members.sleepers.retain(|&node| self.nodes[node].process.paused_until.is_some());
        let view = self.members.newest().clone();
        let voters: Vec<_> = view.voters().iter().map(|voter| self.positions[&voter.id]).collect();
        let learners = view.roll().learners.iter().map(|id| self.positions[id]);
        let leaders: Vec<_> = voters.iter().copied().chain(learners).collect();
        let mut heard = vec![0; self.nodes.len()];
        for &voter in voters.iter().filter(|&&voter| self.nodes[voter].is_awake()) {
            self.hearers(voter).into_iter().for_each(|node| heard[node] += 1);
        }
        for (node, heard) in heard.into_iter().enumerate() {
            let cut_off = self.nodes[node].is_awake() && heard * 2 <= voters.len();
            let since = &mut self.members.cut_off_since[node];
            *since = cut_off.then(|| since.unwrap_or(self.now));
            let Some(life) = self.life(node) else { continue };
            self.members.excused.extend(self.members.sleepers.get(&node).map(|_| (node, life, None)));
            let far: Vec<_> = leaders.iter().filter(|&&leader| !self.has_route(leader, node)).collect();
            self.members.excused.extend(far.into_iter().map(|&leader| (node, life, Some(leader))));
        }
    }

    /// The nodes that word from a node can reach, over any number of hops.
    fn hearers(&self, node: usize) -> Vec<usize> {
        let awake = (0..self.nodes.len()).filter(|&other| other != node && self.nodes[other].is_awake());
        let (mut reached, mut rest, mut next) = (vec![node], Vec::from_iter(awake), 0);
        while let Some(&from) = reached.get(next) {
            reached.extend(rest.extract_if(.., |to| !self.storm.blocks(from, *to)));
            next += 1;
        }
        reached
    }

    pub fn check_lease(&mut self, node: usize, closure: impl Fn() -> String) {
        if let Some(since) = self.members.cut_off_since[node].filter(|&since| self.now > since + LEASE_MAX) {
            let what = format!("starts {}, though it has had no majority since {since:?}", closure());
            self.complain(Checker::Lease, node, &what);
        }
    }
}

fn agree(a: &View, b: &View) -> bool {
    let (a, b) = (a.roll(), b.roll());
    (a.era, &a.members, &a.voters, &a.learners, a.leader, &a.leaving)
        == (b.era, &b.members, &b.voters, &b.learners, b.leader, &b.leaving)
}
