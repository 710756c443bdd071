//! The fourth promise: what is acknowledged is synced on two disks of cluster-0, where it has two.

use std::collections::BTreeMap;

use ride_site::{JobId, JobState, Stored};

use super::results::Trial;
use super::{Checker, Violations};
use crate::code::{self, Content};
use crate::world::{Terminal, World};

/// How things stood when the voters' log first had a job as ended.
pub struct Ending {
    pub generation: u64,
    copies: Copies,
}

/// On how many disks of cluster-0 the blocks of each digest are synced, and on how many they should be.
struct Copies {
    disks: BTreeMap<[u8; 32], usize>,
    wanted: usize,
}

impl Copies {
    fn shortfall(&self, content: &Content) -> Option<String> {
        let Content::Large { digest, .. } = content else { return None };
        let disks = self.disks.get(digest).copied().unwrap_or(0);
        (disks < self.wanted).then(|| format!("is synced on {disks} disks of cluster-0, not {}", self.wanted))
    }
}

impl World<'_> {
    /// What would outlast a power cut in cluster-0, by node.
    pub fn synced_blocks(&self) -> impl Iterator<Item = (usize, &Stored)> {
        let first = self.scenario.nodes[0].cluster;
        let keepers = (0..self.nodes.len()).filter(move |&node| self.scenario.nodes[node].cluster == first);
        keepers.flat_map(|node| {
            self.nodes[node]
                .disk
                .blocks
                .values()
                .filter(|held| held.synced)
                .map(move |held| (node, &*held.block))
        })
    }

    /// The keepers may have been chosen in any view since the one of this version.
    fn copies(&self, version: u64) -> Copies {
        let mut synced: Vec<_> = self.synced_blocks().map(|(node, block)| (block.digest, node)).collect();
        synced.sort_unstable();
        synced.dedup();
        let disks = synced.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.len())).collect();
        Copies { disks, wanted: self.members.keepers_since(version) }
    }

    /// A node has just told a terminal that these files are safe.
    pub fn check_loads(&mut self, terminal: usize, node: usize, paths: impl IntoIterator<Item = String>) {
        let Terminal { job: Some(job), first_view: Some(view), .. } = &self.terminals[terminal] else {
            return;
        };
        if self.history.job(*job).ending.is_some() {
            return;
        }
        let copies = self.copies(view.version());
        for path in paths {
            if let Some(shortfall) = code::load(&path).ok().and_then(|content| copies.shortfall(&content)) {
                self.complain(Checker::Durable, node, &format!("acknowledges {path}, which {shortfall}"));
            }
        }
    }

    /// A node has just said that a package is safe, which was first sent in the view of this version.
    pub fn check_package(&mut self, node: usize, version: u64, package: &Content) {
        if let Some(shortfall) = self.copies(version).shortfall(package) {
            self.complain(Checker::Durable, node, &format!("acknowledges a package which {shortfall}"));
        }
    }

    /// Tells whether the end is news.
    pub fn note_end(&mut self, node: usize, job: JobId, generation: u64) -> bool {
        if let Some(known) = self.history.job(job).ending.as_ref().map(|ending| ending.generation) {
            if known != generation {
                let what = format!("ends job {job} with generation {generation}, after another with {known}");
                self.complain(Checker::History, node, &what);
            }
            return false;
        }
        // A block that was loaded or checkpointed may have had its keepers since the job began.
        let first = self.terminals.iter().find(|terminal| terminal.job == Some(job));
        let version =
            first.and_then(|terminal| terminal.first_view.as_ref()).map_or(0, |view| view.version());
        self.history.job_mut(job).ending = Some(Ending { generation, copies: self.copies(version) });
        true
    }
}

pub fn check_outputs(world: &World, terminal: &Terminal, trial: &Trial, found: &mut Violations) {
    let Trial { spec, status, expected, .. } = trial;
    if status.state != JobState::Done {
        return;
    }
    let job = status.job;
    let Some(ending) = &world.history.job(job).ending else {
        return found.add(Checker::Durable, format!("job {job} is called done, and no voter's log has that"));
    };
    let saves = terminal.saves.iter().map(|save| (format!("the file {}", save.path), (&save.block).into()));
    let kept = expected.kept.iter().map(|(name, content)| (spec.program.plan.show(name), content.clone()));
    for (what, content) in saves.chain(kept) {
        if let Some(shortfall) = ending.copies.shortfall(&content) {
            found.add(Checker::Durable, format!("job {job} is done while {what} {shortfall}"));
        }
    }
}
