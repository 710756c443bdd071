//! A plain sequential evaluation of a job: the oracle that its history is compared with.
//!
//! It follows the language's contract, and shares no matching or scheduling code with the site. The program, each
//! publication and each added program is a [`Level`], which runs whatever it can. When none can run any more, one
//! thing that waited for just that goes ahead, and so on until every level is complete.
//!
//! The contract leaves some choices to a run: which complete alternative fires, which rival wins a clash, what
//! code that is not deterministic writes, and whether a `*` fires beside a failure. Given a [`Witness`], the
//! evaluator makes the same choices: a ready closure that the run never started is *passed over*, and
//! [`PassedOver::excused`] tells whether the contract gives a reason for that.

mod bindings;
mod ending;
mod facts;
mod job;
mod level;
mod loops;
mod names;
mod news;
mod sights;
#[cfg(test)]
mod tests;
mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ride_closure::{Name, Plan, RuleId};
use ride_site::JobState;

use crate::Addition;
use crate::code::{Content, Input};
use crate::identity::Closure;
use job::Job;
pub use job::equality;
use level::Level;
pub use names::{answers, listed, save_path};
pub use witness::{Choices, Start, Witness};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Waiting,
    /// By `where`.
    Dropped,
    Skipped,
    /// An equal closure stands for it.
    Merged,
    PassedOver,
    /// A fault in a name, a clash or an unlinked input failed it before its first try.
    Refused,
    Ran {
        /// Unknown if its text was refused, or it was blamed for the loss of its nodes.
        tries: Option<u32>,
        succeeded: bool,
    },
    /// Its last try failed, and its results are skipped.
    Tolerated {
        tries: Option<u32>,
    },
}

pub struct PassedOver {
    pub closure: Closure,
    pub inputs: Vec<Input>,
    pub excused: bool,
}

/// Names are as [`canonical`](crate::identity::canonical) gives them, but in `kept` and `labelled` all are spelt.
pub struct Evaluation {
    /// Those that were decided, but for dropped and hidden ones. One that the witness started has its lineage.
    pub closures: Vec<(Closure, Fate)>,
    /// The blocks of the job's own level and of open families, each with the loop that it is read below.
    pub blocks: BTreeMap<(Name, Option<RuleId>), Content>,
    pub kept: BTreeMap<Name, Content>,
    pub labelled: BTreeMap<Name, Content>,
    pub saves: BTreeMap<String, Content>,
    /// Paths that several closures save to. Any of them may write it, or none.
    pub disputed: BTreeSet<String>,
    /// The states in which the job may end.
    pub states: Vec<JobState>,
    /// Whether the contract leaves its counts open: names clashed, or a condition was no truth.
    pub uncounted: bool,
    /// Whether a block came after a `*` or a standing query was done with its family, which fails the job there.
    pub late: bool,
    pub passed_over: Vec<PassedOver>,
    /// Closures that should succeed, and whose outcome no run of their code on their inputs gave.
    pub unfounded: Vec<Closure>,
}

#[derive(Debug, thiserror::Error)]
#[error("the program has more than {0} closures, or never ends with simulated code")]
pub struct TooLarge(usize);

/// Evaluates a job of at most `limit` closures, with the choices of a run if it has a witness.
pub fn evaluate(
    plan: &Arc<Plan>,
    additions: &[&Addition],
    witness: Option<&Witness>,
    limit: usize,
) -> Result<Evaluation, TooLarge> {
    let mut job = Job::new(plan, witness, limit);
    let mut levels = vec![Level::of_job(plan)];
    additions.iter().for_each(|addition| job.add(addition));
    let mut live = vec![0];
    settle(&mut levels, &mut live, &mut job)?;
    job.barred = job.has_failed();
    while !live.is_empty() {
        give_way(&mut levels, &live, &mut job)?;
        settle(&mut levels, &mut live, &mut job)?;
    }
    levels[0].hear(&job);
    Ok(job.finish(levels))
}

/// Runs all that can run. `live` lists the levels that are not complete.
fn settle(levels: &mut Vec<Level>, live: &mut Vec<usize>, job: &mut Job) -> Result<(), TooLarge> {
    let mut moved = true;
    while std::mem::take(&mut moved) {
        // Publications grow forwards, and hand their results backwards.
        let mut next = 0;
        loop {
            live.extend(levels.len()..levels.len() + job.born.len());
            levels.append(&mut job.born);
            let Some(&level) = live.get(next) else { break };
            moved |= levels[level].advance(job)?;
            next += 1;
        }
        for &level in live.iter().rev() {
            moved |= levels[level].advance(job)?;
        }
        live.retain(|&level| !levels[level].is_complete());
    }
    Ok(())
}

/// Takes one step of those that wait until nothing else can run. The job's own level is the first.
fn give_way(levels: &mut [Level], live: &[usize], job: &mut Job) -> Result<(), TooLarge> {
    let (own, scopes) = live.split_at(usize::from(live[0] == 0));
    for (part, at_first) in [(scopes, true), (own, true), (scopes, false), (own, false)] {
        if part.iter().filter(|&&level| levels[level].seal(job, at_first)).count() > 0 {
            return Ok(());
        }
    }
    let awaited = |among: &[usize], loops| {
        among.iter().find_map(|&level| Some((level, levels[level].first_awaited(loops)?)))
    };
    // The last level has no publication left that could hand it a result.
    let last = live[live.len() - 1];
    let self_fed = || own.iter().find_map(|&level| Some((level, levels[level].first_self_fed()?)));
    let (level, stratum) = awaited(live, false)
        .or_else(|| awaited(own, true))
        .or_else(self_fed)
        .unwrap_or_else(|| (last, levels[last].first_incomplete()));
    levels[level].force(stratum, job)
}
