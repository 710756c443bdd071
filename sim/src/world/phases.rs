//! The course of a world: faults strike, then just enough is healed, and the survivors must finish.
//!
//! Healing everything would hide a site that waits for a node which never comes back.

use std::collections::BTreeMap;
use std::time::Duration;

use ride_site::{BlockId, Book};
use tracing::info;

use super::{Action, Errand, Terminal, World};
use crate::check::Checker;

const REVIEW_INTERVAL: Duration = Duration::from_millis(50);

/// A fault strikes without its cue when no job has moved for this long.
const CUE_PATIENCE: Duration = Duration::from_secs(14);

/// Survivors hang if no job has moved for this long. It covers an eviction and the wait for a lost voter.
const PATIENCE: Duration = Duration::from_secs(75);

const GENERATIONS_MAX: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Faults strike.
    Storm,
    /// The survivors finish the jobs, and all become members.
    Calm,
    /// Terminals read the kept blocks.
    Audit,
    /// A terminal has all jobs removed, and the survivors' disks empty.
    Clean,
    Over,
    /// The world hung, or would have gone on for ever.
    Abandoned,
}

impl Phase {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Over | Self::Abandoned)
    }

    pub(super) fn counts_traffic(self) -> bool {
        matches!(self, Self::Storm | Self::Calm)
    }
}

impl World<'_> {
    pub fn survivors(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| !self.is_broken(node))
    }

    pub(super) fn review(&mut self) {
        self.schedule(self.now + REVIEW_INTERVAL, Action::Review);
        let logs =
            self.nodes.iter().flat_map(|node| node.disk.books()).filter(|(book, _)| *book == Book::Council);
        self.log_bytes_peak = self.log_bytes_peak.max(logs.map(|(_, bytes)| bytes.len()).sum());
        let running = self.survivors().any(|node| !self.nodes[node].process.running.is_empty());
        if running {
            self.stay_until(self.now);
        }
        if let Some(excess) = self.excess() {
            self.violations.add(Checker::Ends, format!("at {:?}, {excess}", self.now));
            return self.enter(Phase::Abandoned);
        }
        let served = self.terminals.iter().all(Terminal::is_served);
        let is_observed = self.operate() & self.keep_office() & self.invite_hosts() & self.tend_library();
        self.give_orders();
        if self.phase == Phase::Storm {
            return self.review_storm(served);
        }
        self.heal_voters();
        self.heal_named_keepers();
        self.heal_fitting();
        let stays = |node: usize| self.is_in(node) && self.nodes[node].process.leaving.is_none();
        let settled = served && !running && self.survivors().all(stays);
        match self.phase {
            Phase::Calm if settled => {
                self.enter(Phase::Audit);
                (0..self.scenario.jobs.len()).for_each(|terminal| self.audit(terminal));
            }
            Phase::Audit if settled && is_observed => {
                self.enter(Phase::Clean);
                (0..self.terminals.len().min(1)).for_each(|terminal| self.ask(terminal, Errand::Clean));
            }
            Phase::Clean if settled && self.leftovers().chain(self.unanswered()).next().is_none() => {
                self.enter(Phase::Over);
            }
            _ if self.now > self.busy_until + PATIENCE => {
                self.explain_hang();
                self.enter(Phase::Abandoned);
            }
            _ => {}
        }
    }

    fn enter(&mut self, phase: Phase) {
        info!("enters the phase {phase:?}");
        self.phase = phase;
        self.stay_until(self.now);
    }

    /// What shows that the world will never come to rest.
    fn excess(&self) -> Option<&'static str> {
        let closures = self.scenario.jobs.iter().map(|job| job.program.closures as u64).sum::<u64>();
        if self.history.len() > closures * 200 + 1_000_000 {
            Some("closures go on starting, far beyond those of the programs")
        } else if self.history.generations_max() > GENERATIONS_MAX {
            Some("a job goes on opening generations")
        } else if self.idle_turns > 400_000 + 20_000 * self.nodes.len() as u64 {
            Some("the sites go on talking, and no job moves")
        } else {
            None
        }
    }

    fn review_storm(&mut self, served: bool) {
        if self.storm.awaited.is_some() {
            // With the jobs over, only the first fault is still worth its time.
            if served && self.storm.next > 0 {
                (self.storm.awaited, self.storm.next) = (None, self.scenario.faults.len());
            } else if served || self.now > self.busy_until + CUE_PATIENCE {
                self.release(None);
            }
            return;
        }
        let held = self.storm.blows.last().is_none_or(|blow| self.now >= blow.at + self.scenario.heals_after);
        // One that is paused for good goes on leaving only if the final phase heals it.
        let processes = self.nodes.iter().map(|node| &node.process);
        let leaving =
            processes.filter(|p| p.paused_until != Some(Duration::MAX)).any(|p| p.leaving.is_some());
        let spent = self.storm.next >= self.scenario.faults.len() && self.now >= self.storm.until;
        if spent && !leaving && (held || served) {
            self.enter(Phase::Calm);
            self.heal_voters();
            self.heal_keepers();
            let workers = (0..self.nodes.len()).filter(|&node| self.nodes[node].member.slots > 0);
            self.heal_some(workers.collect(), 1);
        }
    }

    /// While the voters change, both sets are current: the survivors may not know the newest view, and a change that
    /// was under way may take effect later. So this is done again at every review.
    fn heal_voters(&mut self) {
        let known = self.survivors().filter_map(|node| self.nodes[node].view.as_ref());
        let known = known.max_by_key(|view| view.version()).cloned();
        for view in [self.members.newest().clone()].into_iter().chain(known) {
            let voters = view.voters().iter().map(|voter| self.positions[&voter.id]).collect();
            self.heal_some(voters, view.voters().len() / 2 + 1);
        }
    }

    /// A block may have been acknowledged if it is synced on as many keepers as cluster-0 could offer.
    fn heal_keepers(&mut self) {
        let mut keepers: BTreeMap<BlockId, Vec<usize>> = BTreeMap::new();
        for (node, held) in self.synced_blocks() {
            keepers.entry(held.id).or_default().push(node);
        }
        let first = self.terminals.iter().filter_map(|terminal| terminal.first_view.as_ref());
        let wanted = self.members.keepers_since(first.map(|view| view.version()).min().unwrap_or(0));
        for keepers in keepers.into_values().filter(|keepers| keepers.len() >= wanted) {
            self.heal_some(keepers, 1);
        }
    }

    /// A copy that was synced and never logged is unknown to the voters. An operator then starts a keeper that the job
    /// names.
    fn heal_named_keepers(&mut self) {
        let remarks = self.terminals.iter().filter_map(|terminal| terminal.status.as_ref()?.remark.clone());
        for remark in Vec::from_iter(remarks.filter(|remark| remark.ends_with("its loaded data"))) {
            self.heal_named(&remark);
        }
    }

    /// Heals one of the nodes that a message names.
    pub(super) fn heal_named(&mut self, text: &str) {
        let named =
            self.nodes.iter().enumerate().filter(|(_, node)| text.contains(&node.member.id.to_string()));
        self.heal_some(named.map(|(position, _)| position).collect(), 1);
    }

    /// An operator starts a node that can run anything when a job says that it waits for one. It does so too if a host
    /// sits on a closure, which without such a node nobody else may be able to run.
    fn heal_fitting(&mut self) {
        let mut remarks =
            self.terminals.iter().filter_map(|terminal| terminal.status.as_ref()?.remark.as_ref());
        if remarks.any(|remark| remark.contains("waits for a node with"))
            || self.now > self.busy_until + PATIENCE / 2
                && self.phase == Phase::Calm
                && self.crowd.has_wanted_runs()
        {
            self.heal_some(
                (0..self.nodes.len()).filter(|&node| self.scenario.nodes[node].fits_all).collect(),
                1,
            );
        }
    }

    /// Heals nodes among these until `wanted` of them are not broken.
    fn heal_some(&mut self, nodes: Vec<usize>, wanted: usize) {
        let (mut broken, sound): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|&node| self.is_broken(node));
        if sound.len() < wanted {
            self.rng.shuffle(&mut broken);
            broken.into_iter().take(wanted - sound.len()).for_each(|node| self.heal(node));
        }
    }
}
