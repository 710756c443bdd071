//! What is asked of one node's catalog, and its answer, which merges with those of others.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use ride_closure::{Card, CardState, Search};
use serde::{Deserialize, Serialize};

use super::{Page, Stamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Lookup {
    /// The first matches that follow `after` in name order. Some may have a later value that does not match.
    Matches { search: Search, after: Option<Box<Card>>, limit: usize },
    /// The later values of these names, which are in order.
    Later(Vec<Hit>),
}

/// One value of a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hit {
    pub card: Card,
    pub stamp: Stamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// In name order, with each name once.
    pub hits: Vec<Hit>,
    /// For the job of each hit, the greatest stamp of any name. A hit that has it can have no later value.
    pub latest: BTreeMap<u64, Stamp>,
    /// The jobs that have more blocks than were listed.
    pub cut: BTreeSet<u64>,
    /// Whole sentences, on books that could not be read in full.
    pub faults: BTreeSet<String>,
}

impl Lookup {
    /// How many hits answer it at most.
    pub fn limit(&self) -> usize {
        match self {
            Self::Matches { limit, .. } => *limit,
            Self::Later(hits) => hits.len(),
        }
    }

    /// Whether the books of a job could have a hit.
    pub fn concerns(&self, job: u64) -> bool {
        match self {
            Self::Matches { search, after, .. } => {
                after.as_ref().is_none_or(|after| after.job <= job)
                    && [CardState::Made, CardState::Kept].iter().any(|&state| search.may_match(job, state))
            }
            Self::Later(hits) => hits.binary_search_by_key(&job, |hit| hit.card.job).is_ok(),
        }
    }

    fn takes(&self, hit: &Hit) -> bool {
        match self {
            Self::Matches { search, after, .. } => {
                after.as_ref().is_none_or(|after| after.order(&hit.card).is_lt()) && search.matches(&hit.card)
            }
            Self::Later(hits) => {
                let known = hits.binary_search_by(|known| known.card.order(&hit.card));
                known.is_ok_and(|known| hits[known].stamp < hit.stamp)
            }
        }
    }
}

impl Hit {
    /// By name, and for one name the value that counts first.
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let rank = |hit: &Self| (hit.stamp, hit.card.state == CardState::Kept);
        self.card.order(&other.card).then_with(|| rank(other).cmp(&rank(self)))
    }
}

impl Findings {
    /// Answers without an index, from pages of one job.
    pub fn scan(lookup: &Lookup, job: u64, pages: impl IntoIterator<Item = Page>) -> Self {
        let mut findings = Self::default();
        for page in pages {
            findings.note(job, page.latest(), page.is_cut);
            findings
                .hits
                .extend(page.rows.iter().map(|row| page.hit(job, row)).filter(|hit| lookup.takes(hit)));
            if findings.hits.len() / 2 > lookup.limit() {
                findings.keep_first(lookup.limit());
            }
        }
        findings.keep_first(lookup.limit());
        findings
    }

    pub fn merge(&mut self, other: Self, limit: usize) {
        other.latest.into_iter().for_each(|(job, stamp)| self.note(job, stamp, false));
        self.cut.extend(other.cut);
        self.faults.extend(other.faults);
        self.hits.extend(other.hits);
        self.keep_first(limit);
    }

    /// Whether some node may know a later value of the hit's name.
    pub fn doubts(&self, hit: &Hit) -> bool {
        self.latest.get(&hit.card.job).is_some_and(|latest| hit.stamp < *latest)
    }

    pub(super) fn note(&mut self, job: u64, stamp: Stamp, is_cut: bool) {
        let latest = self.latest.entry(job).or_default();
        *latest = stamp.max(*latest);
        self.cut.extend(is_cut.then_some(job));
    }

    fn keep_first(&mut self, limit: usize) {
        self.hits.sort_by(Hit::order);
        self.hits.dedup_by(|later, first| later.card.order(&first.card).is_eq());
        self.hits.truncate(limit);
    }
}
