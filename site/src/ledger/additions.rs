//! What terminals add to an open job. An addition is a deposit first. Once that is safe the job's origin judges it, and
//! only a logged verdict lets it take effect, so every generation takes the same additions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Entry;
use super::deposit::{Content, Deposit};
use super::entry::links;
use crate::{Addition, Block, Reply};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Additions {
    pub is_open: bool,
    /// The deposit of each, by token. They outlast the job, for the terminals that ask again.
    numbers: BTreeMap<u64, u64>,
    unjudged: BTreeSet<u64>,
    /// In the order of their verdicts.
    pub accepted: Vec<u64>,
    verdicts: BTreeMap<u64, Result<(), String>>,
}

impl Entry {
    pub fn addition(&self, number: u64) -> Option<(&Deposit, &Arc<Addition>)> {
        let deposit = self.deposits.get(&number)?;
        if let Content::Addition(addition) = &deposit.content { Some((deposit, addition)) } else { None }
    }

    /// The additions that are safe and have no verdict.
    pub fn unjudged(&self) -> impl Iterator<Item = u64> {
        let is_safe = |number: &u64| self.deposits.get(number).is_some_and(|deposit| deposit.safe);
        self.additions.unjudged.iter().copied().filter(is_safe)
    }

    /// Whether an addition may yet be accepted.
    pub fn may_grow(&self) -> bool {
        self.additions.is_open
            || self.additions.unjudged.iter().any(|number| self.deposits.contains_key(number))
    }

    /// The answer to an addition's terminal, once there is one. It is `lost` if the upload has to be repeated.
    pub fn verdict(&self, token: u64, lost: impl FnOnce() -> Reply) -> Option<Reply> {
        let number = self.additions.numbers.get(&token);
        let refusal = match number.and_then(|number| self.additions.verdicts.get(number)) {
            Some(Ok(())) => return Some(Reply::Done),
            Some(Err(cause)) => cause,
            None if number.is_some_and(|number| self.deposits.contains_key(number)) => return None,
            None if self.ending.is_some() => "the job has ended",
            None if self.additions.is_open => return Some(lost()),
            None if self.submission.as_ref().is_some_and(|job| job.plan.is_open) => "the job has been closed",
            None => "the job is not open; `ride submit --open` starts one that is",
        };
        Some(Reply::Refused(refusal.to_owned()))
    }

    pub(super) fn add(&mut self, version: u64, addition: Arc<Addition>, bytes: u64) {
        let Additions { is_open, numbers, unjudged, verdicts, .. } = &mut self.additions;
        let is_known = |number: &u64| verdicts.contains_key(number) || self.deposits.contains_key(number);
        if *is_open && !numbers.get(&addition.token).is_some_and(is_known) {
            numbers.insert(addition.token, version);
            unjudged.insert(version);
            // It may start, and save, before its verdict is logged.
            self.links.extend(links(version, addition.blocks()));
            let blocks = addition.blocks().into_iter().filter_map(Block::stored);
            self.deposits.insert(version, Deposit::new(Content::Addition(addition.clone()), blocks));
            self.logged_bytes += bytes;
        }
    }

    pub(super) fn judge(&mut self, number: u64, verdict: Result<(), String>) {
        if self.additions.unjudged.remove(&number) {
            match verdict {
                Ok(()) => self.additions.accepted.push(number),
                Err(_) => {
                    self.deposits.remove(&number);
                    self.links.remove(&number);
                }
            }
            self.additions.verdicts.insert(number, verdict);
        }
    }
}
