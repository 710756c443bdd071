//! Evictions. A report only makes the leader look for itself, directly and through third nodes.

use std::time::Duration;

use ride_overlay::{Life, NodeId, Time};

use super::Steward;
use crate::watch::BEAT;
use crate::{Effect, PlantedBug, Site};

/// How long a reported member may go on not answering the leader.
const SILENCE_MAX: Duration = Duration::from_secs(7);
/// The same, once its machine has said that it is not there.
const REFUSAL_MAX: Duration = Duration::from_secs(1);
/// If two members that both answer the leader cannot reach each other for this long, one has to go.
const QUARREL_MAX: Duration = Duration::from_secs(20);
/// When a whole network starts again, its nodes have this long to come back.
const RESTART_GRACE: Duration = Duration::from_secs(10);

/// In a large network, a cluster is suspected as a whole once so many of its members are.
const SUSPECTS_PER_CLUSTER_MAX: usize = 4;

pub(super) struct Suspicion {
    life: Life,
    since: Time,
    /// Who reported it, and when last. Nobody did if it is suspected only for its cluster.
    report: Option<(NodeId, Time)>,
}

impl Steward {
    pub fn suspects(&self) -> impl Iterator<Item = NodeId> {
        self.suspicions.keys().copied()
    }

    pub fn forgive(&mut self) {
        self.suspicions.clear();
    }
}

impl Site {
    pub(crate) fn take_suspicion(&mut self, now: Time, from: NodeId, life: Life, silent: &[NodeId]) {
        let (view, me) = (self.core.view.clone(), self.core.me());
        let reporter = view.member(from).filter(|reporter| reporter.life() == life);
        let Some((steward, reporter)) = self.steward.as_mut().zip(reporter) else { return };
        let mut fresh = Vec::new();
        for suspect in silent.iter().filter_map(|&id| view.member(id)).filter(|suspect| suspect.id != me) {
            // Behind a lost gateway a whole cluster may be gone, with no neighbour left to say so.
            let beyond = suspect.cluster != reporter.cluster && !steward.suspicions.contains_key(&suspect.id);
            let cluster = if beyond { view.cluster_of(suspect.id) } else { &[] };
            let suspects = cluster.iter().filter(|id| steward.suspicions.contains_key(id)).count() + 1;
            let is_gone =
                !view.is_large() || suspects >= view.cluster_of(from).len().min(SUSPECTS_PER_CLUSTER_MAX);
            let cluster = cluster.iter().filter(|_| is_gone).filter_map(|&id| view.member(id));
            for member in cluster.chain([suspect]).filter(|member| member.id != me) {
                steward.suspicions.entry(member.id).or_insert_with(|| {
                    fresh.push(member.id);
                    Suspicion { life: member.life(), since: now, report: None }
                });
            }
            steward.suspicions.entry(suspect.id).and_modify(|suspicion| suspicion.report = Some((from, now)));
        }
        if !fresh.is_empty() {
            self.choose_whom_to_watch(now);
            fresh.into_iter().for_each(|id| self.links.ping(now, &view, id));
        }
    }

    /// The members to evict now.
    pub(super) fn find_the_lost(&mut self, now: Time, out: &mut Vec<Effect>) -> Vec<(NodeId, u64)> {
        let (view, links, me) = (&self.core.view, &self.links, self.core.me());
        let Some(steward) = &mut self.steward else { return Vec::new() };
        steward.suspicions.retain(|&id, suspicion| {
            let is_reported = suspicion.report.is_some_and(|(_, at)| now < at + 2 * BEAT + BEAT / 2);
            let answered = links.answered(id).is_some_and(|at| at > suspicion.since);
            view.member(id).is_some_and(|m| m.life() == suspicion.life) && (is_reported || !answered)
        });
        let grace = self.watch.began.filter(|_| self.membership.restarted).map(|began| began + RESTART_GRACE);
        let mut lost = Vec::new();
        for (&id, suspicion) in &steward.suspicions {
            let answered = links.answered(id);
            let silent_until = answered.unwrap_or_default().max(suspicion.since) + SILENCE_MAX;
            let due = links.refused(id).map_or(silent_until, |at| silent_until.min(at + REFUSAL_MAX));
            let due = due.max(grace.filter(|_| answered.is_none()).unwrap_or_default());
            let quarrel = suspicion.report.filter(|&(by, _)| by != me && now > suspicion.since + QUARREL_MAX);
            if now >= due || (self.core.config.has_bug(PlantedBug::OneWitness) && suspicion.report.is_some())
            {
                self.core.note_branch(
                    if now < silent_until { "a dead node is evicted" } else { "a silent node is evicted" },
                    out,
                );
                lost.push(id);
            } else if let Some((reporter, _)) = quarrel.filter(|(by, _)| !lost.contains(by)) {
                self.core.note_branch("one end of a broken link is evicted", out);
                lost.push(if view.is_voter(id) { reporter } else { id });
            } else {
                steward.deadlines[1] = Some(steward.deadlines[1].map_or(due, |other| other.min(due)));
            }
        }
        lost.iter().for_each(|id| _ = steward.suspicions.remove(id));
        lost.into_iter().filter_map(|id| Some((id, view.member(id)?.joined))).collect()
    }
}
