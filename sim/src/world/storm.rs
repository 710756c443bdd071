//! Injecting the scenario's faults, one after another.

use std::collections::BTreeSet;
use std::time::Duration;

use ride_site::Book;
use tracing::info;

use super::{Action, Phase, World};
use crate::{Cue, Harm, Target, Ways};

/// The first voters have this long to write the network down. Before that, there is none that could survive.
const FOUNDING_MAX: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Storm {
    /// The faults that struck, closures that killed their nodes included.
    pub blows: Vec<Blow>,
    /// The position of the next fault in the scenario.
    pub(super) next: usize,
    /// What that fault still waits for.
    pub(super) awaited: Option<Cue>,
    /// When the last harm that ends by itself does.
    pub(super) until: Duration,
    partitions: Vec<Partition>,
}

#[derive(Clone, Debug)]
pub struct Blow {
    pub at: Duration,
    pub harm: Harm,
    pub nodes: Vec<usize>,
}

struct Partition {
    side: BTreeSet<usize>,
    ways: Ways,
    from: Option<usize>,
    until: Option<Duration>,
}

impl Storm {
    pub fn blocks(&self, from: usize, to: usize) -> bool {
        self.partitions.iter().any(|partition| {
            let (outward, other) = match (partition.side.contains(&from), partition.side.contains(&to)) {
                (true, false) => (true, to),
                (false, true) => (false, from),
                _ => return false,
            };
            partition.from.is_none_or(|only| only == other)
                && partition.ways != if outward { Ways::In } else { Ways::Out }
        })
    }

    /// Whether there has been just one fault, at one node.
    pub fn is_one_node_only(&self) -> bool {
        matches!(&self.blows[..], [blow] if blow.nodes.len() == 1)
    }

    pub(super) fn lasts_until(&mut self, at: Duration) {
        self.until = self.until.max(at);
    }
}

impl World<'_> {
    /// Whether the node stays down, paused or behind a partition unless the final phase heals it.
    pub fn is_broken(&self, node: usize) -> bool {
        let parts = |partition: &Partition| partition.until.is_none() && partition.side.contains(&node);
        self.nodes[node].given_up
            || self.nodes[node].process.paused_until == Some(Duration::MAX)
            || self.storm.partitions.iter().any(parts)
    }

    pub(super) fn heal(&mut self, node: usize) {
        info!("heals node-{node}");
        self.storm.partitions.iter_mut().for_each(|partition| _ = partition.side.remove(&node));
        if let Some(until) = &mut self.nodes[node].process.paused_until {
            *until = self.now;
            self.unpause(node);
        }
        if std::mem::take(&mut self.nodes[node].given_up) {
            self.start_at(self.now, node);
        }
        self.stay_until(self.now);
        self.mend();
    }

    pub(super) fn mend(&mut self) {
        let stays = |partition: &Partition| partition.until.is_none_or(|until| until > self.now);
        self.storm.partitions.retain(|partition| stays(partition) && !partition.side.is_empty());
        info!("has {} partitions left", self.storm.partitions.len());
        self.release_packets();
        self.survey();
    }

    /// Lets the next fault wait for its cue.
    pub(super) fn arm(&mut self) {
        self.storm.awaited = self.scenario.faults.get(self.storm.next).map(|fault| fault.cue);
        if self.storm.awaited == Some(Cue::Now) {
            self.release(None);
        }
    }

    pub(super) fn cue(&mut self, cue: Cue, node: usize) {
        match self.storm.awaited {
            Some(Cue::Starts(left)) if cue == Cue::Starts(1) && left > 1 => {
                self.storm.awaited = Some(Cue::Starts(left - 1));
            }
            Some(awaited) if awaited == cue => self.release(Some(node)),
            _ => {}
        }
    }

    /// Ends the next fault's wait.
    pub(super) fn release(&mut self, cued: Option<usize>) {
        self.storm.awaited = None;
        self.expect(self.now + self.scenario.faults[self.storm.next].delay, Action::Strike { cued });
    }

    pub(super) fn strike(&mut self, cued: Option<usize>) {
        let is_written =
            |voter: &ride_overlay::Member| self.nodes[self.positions[&voter.id]].disk.is_safe(Book::Council);
        if self.now < FOUNDING_MAX && !self.members.first().voters().iter().all(is_written) {
            return self.schedule(self.now + Duration::from_millis(1), Action::Strike { cued });
        }
        if let Some(fault) = self.scenario.faults.get(self.storm.next).filter(|_| self.phase == Phase::Storm)
        {
            self.inflict(fault.harm, &fault.target, cued, fault.lasts);
            self.storm.next += 1;
            self.arm();
        }
    }

    pub(super) fn inflict(
        &mut self,
        harm: Harm,
        target: &Target,
        cued: Option<usize>,
        lasts: Option<Duration>,
    ) {
        let leader = self.positions[&self.members.newest().leader()];
        let all = 0..self.nodes.len();
        let mut nodes = match target {
            Target::Nodes(nodes) => nodes.clone(),
            Target::Leader => vec![leader],
            Target::Cued => vec![cued.unwrap_or(leader)],
            Target::Cluster(cluster) => {
                all.filter(|&node| self.scenario.nodes[node].cluster == *cluster).collect()
            }
            Target::All => all.collect(),
        };
        nodes.retain(|&position| {
            self.nodes.get(position).is_some_and(|node| match harm {
                Harm::Partition { .. } | Harm::DiskStall => true,
                Harm::PowerCut => node.powered && node.member.boot > 0,
                Harm::Crash | Harm::Disconnect => node.is_up(),
                Harm::Leave | Harm::Pause => node.is_awake(),
            })
        });
        if nodes.is_empty() {
            return;
        }
        info!("FAULT: {harm:?} of nodes {nodes:?}, for {lasts:?}");
        self.storm.blows.push(Blow { at: self.now, harm, nodes: nodes.clone() });
        let until = lasts.map(|lasts| self.now + lasts);
        self.storm.lasts_until(until.unwrap_or(self.now));
        self.stay_until(until.unwrap_or(self.now));
        if let Harm::Partition { ways, from } = harm {
            // A link needs two nodes.
            let from = from.map(|from| (from + usize::from(nodes.contains(&from))) % self.nodes.len());
            self.storm.partitions.push(Partition {
                side: nodes.iter().copied().collect(),
                ways,
                from,
                until,
            });
            until.into_iter().for_each(|at| self.schedule(at, Action::Mend));
        }
        for &node in &nodes {
            // Machines that went down together do not come back at the same moment.
            let apart = if nodes.len() > 1 { lasts.unwrap_or_default() / 4 } else { Duration::ZERO };
            let away = lasts.map(|lasts| lasts + self.within(apart) - self.now);
            match harm {
                Harm::Crash => self.crash(node, away),
                Harm::PowerCut => self.cut_power(node, away),
                Harm::Leave => self.leave(node, away),
                Harm::Pause => self.pause(node, lasts),
                Harm::DiskStall => {
                    let disk = &mut self.nodes[node].disk;
                    disk.stalled_until = disk.stalled_until.max(until.unwrap_or_default());
                }
                Harm::Disconnect => self.disconnect(node),
                Harm::Partition { .. } => {}
            }
        }
        self.survey();
    }
}
