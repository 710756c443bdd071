//! A task's linked inputs, from before its start to after its end.
//!
//! Those that this node does not see are replaced by copies in its store, so the rest of the runner meets only
//! originals that are here. A result counts only if no original has changed by the time that it has been stored.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ride_site::{Block, Fault, Input, JobId, Linked, Made, Outcome, Task};

use super::brake::Brake;
use super::machine::{Machine, stopped};
use super::original::{self, Lookout, Sight};

/// A node's way to the originals that only other members see. Both calls block, until `stopped` is set at the latest.
pub trait Copier: Send + Sync {
    /// A block for each, which is in the store until the job has ended.
    fn copies(&self, job: JobId, links: &[Arc<Linked>], stopped: &AtomicBool) -> Result<Vec<Block>, Lack>;

    /// One whose original has changed since it was copied, as far as can be found out.
    fn changed(&self, job: JobId, links: &[Arc<Linked>], stopped: &AtomicBool) -> Option<Arc<Linked>>;
}

/// Why there is no copy.
pub enum Lack {
    /// No member has the original as it was. A whole sentence.
    Original(String),
    Transfer(io::Error),
    Stopped,
}

pub struct Readings {
    lookout: Lookout,
    copier: Option<Box<dyn Copier>>,
}

pub struct Reading {
    /// With the copies among its inputs.
    pub task: Task,
    here: Vec<Arc<Linked>>,
    copied: Vec<Arc<Linked>>,
}

pub fn is_needed(task: &Task) -> bool {
    links(task).next().is_some()
}

impl Readings {
    pub fn new(copier: Option<Box<dyn Copier>>) -> Self {
        Self { lookout: Lookout::default(), copier }
    }

    pub fn begin(&self, task: &Task, machine: &Machine, brake: &Brake) -> Result<Reading, Outcome> {
        let (here, copied): (Vec<_>, Vec<_>) = links(task).cloned().partition(|linked| self.sees(linked));
        let mut task = task.clone();
        if let Some(first) = copied.first() {
            let copies = match &self.copier {
                Some(copier) => copier.copies(task.job, &copied, &brake.pulled),
                None => Err(Lack::Original(original::has_changed(first))),
            };
            let copies = copies.map_err(|lack| match lack {
                Lack::Original(cause) => Outcome::Fatal(Fault::new(cause)),
                Lack::Transfer(error) => machine.failure(&error),
                Lack::Stopped => stopped(),
            })?;
            replace(&mut task, &copied.iter().map(|linked| linked.digest).zip(copies).collect());
        }
        Ok(Reading { task, here, copied })
    }

    /// The outcome that stands.
    pub fn end(&self, reading: &Reading, outcome: Outcome, machine: &Machine, brake: &Brake) -> Outcome {
        let Reading { task, here, copied } = reading;
        let elsewhere = || {
            let copier = self.copier.as_ref().filter(|_| !copied.is_empty())?;
            copier.changed(task.job, copied, &brake.pulled)
        };
        let Some(changed) = here.iter().find(|linked| !self.sees(linked)).cloned().or_else(elsewhere) else {
            return outcome;
        };
        let cause = original::has_changed(&changed);
        match outcome {
            Outcome::Made(made) => {
                let stored = made.iter().flat_map(Made::blocks).filter_map(Block::stored);
                stored.for_each(|stored| machine.store.free(stored.id));
                Outcome::Fatal(Fault::new(cause))
            }
            Outcome::Failed(fault) => Outcome::Fatal(Fault { cause, ..fault }),
            _ => Outcome::Fatal(Fault::new(cause)),
        }
    }

    fn sees(&self, linked: &Linked) -> bool {
        self.lookout.look(linked) == Sight::Same
    }
}

fn links(task: &Task) -> impl Iterator<Item = &Arc<Linked>> {
    task.inputs.iter().flat_map(Input::blocks).filter_map(Block::linked)
}

fn replace(task: &mut Task, copies: &HashMap<[u8; 32], Block>) {
    let local =
        |block: &Block| block.linked().and_then(|linked| copies.get(&linked.digest)).unwrap_or(block).clone();
    for input in &mut task.inputs {
        *input = match &*input {
            Input::One(block) => Input::One(local(block)),
            Input::Many(entries) => {
                Input::Many(Arc::new(entries.iter().map(|(name, block)| (name, local(block))).collect()))
            }
        };
    }
}
