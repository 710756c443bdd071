//! Who keeps whose samples.
//!
//! A member's batches go to the next corner of its cluster, and to an *anchor* among the lasting nodes of cluster-0,
//! which outlives the cluster. Those nodes themselves use the next two corners. Whoever has the history of a node that
//! is gone sees to it that two anchors have it.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::time::Duration;

use ride_monitor::sensors::Mark;
use ride_overlay::{Member, NodeId, Time, View};
use rustc_hash::FxBuildHasher;

use super::SensorMessage;
use crate::message::Message;
use crate::{PlantedBug, Site};

const KEEPERS: usize = 2;
/// Between two batches, in a small and in a large network.
const PAUSES: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(5));
/// An anchor with more wards than these gets each batch as one sample, and at a pace that bounds its traffic.
const WARDS_AT_EASE_MAX: usize = 16;
const PAUSE_PER_WARD: Duration = Duration::from_millis(50);
/// A node with more sensors than these counts as several wards.
const NAMES_PER_WARD: usize = 64;

/// What follows from one view for this node.
#[derive(Default)]
pub(super) struct Placement {
    version: u64,
    /// The members on its host, and those of them with its CPUs. It is one of both.
    pub on_host: usize,
    pub on_cpus: usize,
}

/// The stream of batches to one keeper.
pub(super) struct Feed {
    keeper: NodeId,
    sent: Mark,
    due: Time,
    /// About how many nodes feed that keeper.
    wards: usize,
}

impl Placement {
    /// Returns whether the view is new.
    pub fn follow(&mut self, view: &View, me: &Member) -> bool {
        let is_new = self.version != view.version();
        if is_new {
            let near = Vec::from_iter(view.members().iter().filter(|member| member.host == me.host));
            let on_cpus = near.iter().filter(|member| member.gear.domains == me.gear.domains).count();
            *self = Self { version: view.version(), on_host: near.len(), on_cpus };
        }
        is_new
    }
}

impl Feed {
    fn pause(&self, view: &View, names: usize) -> Duration {
        let wards = self.wards.saturating_mul(names.div_ceil(NAMES_PER_WARD));
        let least = if view.is_large() { PAUSES.1 } else { PAUSES.0 };
        least.max(PAUSE_PER_WARD * u32::try_from(wards).unwrap_or(u32::MAX))
    }
}

impl Site {
    /// After a change of the view.
    pub(super) fn choose_keepers(&mut self, now: Time) {
        let (view, me, sensing) = (&self.core.view, self.core.me(), &mut self.sensing);
        let lasting = Vec::from_iter(view.electable().map(|member| member.id));
        let mut wanted = Vec::new();
        if !lasting.contains(&me) && !self.core.config.has_bug(PlantedBug::KeepersWithinCluster) {
            let wards = (view.members().len() - lasting.len()).div_ceil(lasting.len().max(1));
            wanted.extend(anchors(&lasting, me).first().map(|&anchor| (anchor, wards)));
        }
        let near = others(view, me).filter(|&id| wanted.iter().all(|(anchor, _)| *anchor != id));
        wanted.extend(Vec::from_iter(near.take(KEEPERS - wanted.len()).map(|id| (id, KEEPERS))));

        let own = &sensing.histories.own().series;
        let feed = |(keeper, wards)| {
            if let Some(known) = sensing.feeds.iter().find(|feed| feed.keeper == keeper) {
                return Feed { wards, ..*known };
            }
            // It gets the last sample, and asks for the rest if it lacks that.
            let sent = own.samples.iter().nth_back(1).map_or((0, 0), |sample| sample.mark());
            let feed = Feed { keeper, sent, due: now, wards };
            let spread = if view.is_large() { feed.pause(view, own.names.len()) } else { Duration::ZERO };
            Feed { due: now + spread * (score(me, keeper) % 1024) as u32 / 1024, ..feed }
        };
        sensing.feeds = wanted.into_iter().map(feed).collect();

        for (node, history) in sensing.histories.iter().filter(|&(id, _)| view.rank(id).is_none()) {
            let mut keepers = anchors(&lasting, node);
            let spare = others(view, me).filter(|id| !lasting.contains(id));
            keepers.extend(spare.take(usize::from(keepers == [me])));
            let lacks =
                |keeper: &&Member| keeper.id != me && !history.holders.contains(&(keeper.id, keeper.boot));
            for keeper in keepers.into_iter().filter_map(|id| view.member(id)).filter(lacks) {
                let offer = SensorMessage::Batch { from: me, batch: history.offer(node) };
                self.core.outbox.route(keeper.id, Message::Sensors(Box::new(offer)));
            }
        }
    }

    /// Sends the batches that are due, or with `hurry` all.
    pub(super) fn feed_keepers(&mut self, now: Time, hurry: bool) {
        let (me, own) = (self.core.me(), self.sensing.histories.own());
        for feed in self.sensing.feeds.iter_mut().filter(|feed| hurry || feed.due <= now) {
            let mut batch = own.batch(me, feed.sent);
            if feed.wards > WARDS_AT_EASE_MAX {
                batch.series.coarsen(u64::MAX);
            }
            // Samples come a little early or late.
            let pause = feed.pause(&self.core.view, batch.series.names.len());
            (feed.sent, feed.due) = (own.whole_to, now + pause - pause / 16);
            let message = SensorMessage::Batch { from: me, batch };
            self.core.outbox.route(feed.keeper, Message::Sensors(Box::new(message)));
        }
    }
}

/// The members that stay: those of a node's cluster from its next corner on, and then its neighbours in others.
fn others(view: &View, me: NodeId) -> impl Iterator<Item = NodeId> {
    let cluster = view.cluster_of(me);
    let (before, after) = cluster.split_at(cluster.iter().position(|&id| id == me).unwrap_or(0));
    let afar = view.neighbours(me).into_iter().filter(|id| !cluster.contains(id));
    after.iter().chain(before).copied().chain(afar).filter(move |&id| id != me && !view.is_leaving(id))
}

/// By rendezvous hashing, so that a change of cluster-0 moves few histories.
fn anchors(lasting: &[NodeId], node: NodeId) -> Vec<NodeId> {
    let mut anchors = lasting.to_vec();
    anchors.sort_by_cached_key(|&anchor| Reverse(score(node, anchor)));
    anchors.truncate(KEEPERS);
    anchors
}

fn score(node: NodeId, keeper: NodeId) -> u64 {
    FxBuildHasher.hash_one(FxBuildHasher.hash_one((node, keeper)))
}
