//! The consensus log in memory, which raft reads, and its form in the council book.
//!
//! The book is a head, one record for each job, and then the log's entries and votes as they came. So damage costs
//! a sole voter only the records that it touches.

use std::collections::BTreeMap;

use protobuf::Message as _;
use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::book::Pages;
use crate::ledger::{self, Command, Head, Ledger};
use crate::{Book, JobId, codec};

#[derive(Default)]
pub(super) struct Log {
    /// As of the last entry that was applied. `None` until a new learner has had a snapshot.
    pub ledger: Option<Ledger>,
    /// The index and term of the entry before the first.
    pub base: (u64, u64),
    pub entries: Vec<Entry>,
    pub vote: HardState,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Page {
    Head { head: Head, term: u64, jobs: usize },
    Job(JobId, Box<ledger::Entry>),
    Entry(ByteBuf),
    Vote { term: u64, vote: u64, commit: u64 },
}

impl Page {
    pub fn entry(entry: &Entry) -> Self {
        Self::Entry(entry.write_to_bytes().unwrap_or_default().into())
    }

    pub fn vote(state: &HardState) -> Self {
        Self::Vote { term: state.term, vote: state.vote, commit: state.commit }
    }
}

impl Log {
    pub fn at(ledger: Ledger, term: u64) -> Self {
        let vote = HardState { term, commit: ledger.head.version, ..HardState::default() };
        Self { base: (ledger.head.version, term), ledger: Some(ledger), entries: Vec::new(), vote }
    }

    /// What the records before any damage give, if they hold a whole snapshot.
    pub fn sound(pages: &Pages<Page>) -> Option<Self> {
        let mut pages =
            pages.records[..pages.damage.map_or(pages.records.len(), |(before, _)| before)].iter();
        let Some(Page::Head { head, term, jobs: count }) = pages.next() else { return None };
        let jobs = jobs_of(pages.by_ref().take(*count));
        let mut log = Self::at(Ledger { head: head.clone(), jobs }, *term);
        for page in pages {
            match *page {
                Page::Vote { term, vote, commit } => log.vote = HardState { term, vote, commit, ..log.vote },
                Page::Entry(ref bytes) => log.append(Entry::parse_from_bytes(bytes).ok()?),
                _ => return None,
            }
        }
        log.vote.commit = log.vote.commit.clamp(log.base.0, log.last());
        log.vote.term = log.vote.term.max(log.entries.last().map_or(*term, |entry| entry.term));
        log.ledger.as_ref().is_some_and(|ledger| ledger.jobs.len() == *count).then_some(log)
    }

    /// What all sound records give, committed or not. `blank` stands in for a lost head.
    pub fn salvage(pages: &Pages<Page>, blank: Option<Ledger>) -> Option<Ledger> {
        let head = match pages.records.first() {
            Some(Page::Head { head, .. }) => head.clone(),
            _ => Head { version: 0, ..blank?.head },
        };
        let mut ledger = Ledger { head, jobs: jobs_of(pages.records.iter()) };
        let mut entries = BTreeMap::new();
        for page in &pages.records {
            if let Page::Entry(bytes) = page
                && let Ok(entry) = Entry::parse_from_bytes(bytes)
            {
                entries.split_off(&entry.index);
                entries.insert(entry.index, entry);
            }
        }
        entries.values().for_each(|entry| apply(&mut ledger, entry));
        Some(ledger)
    }

    /// The whole book, once the applied entries have been dropped.
    pub fn compact(&mut self) -> Vec<u8> {
        let applied = self.ledger.as_ref().map_or(0, |ledger| ledger.head.version);
        let term = self.term(applied).unwrap_or(self.base.1);
        self.entries.drain(..(applied - self.base.0) as usize);
        self.base = (applied, term);
        let mut bytes = self.image(term);
        let rest = self.entries.iter().map(Page::entry).chain([Page::vote(&self.vote)]);
        rest.for_each(|page| Book::Council.write(&page, &mut bytes));
        bytes
    }

    /// Takes the place of any entries from its index on.
    pub fn append(&mut self, entry: Entry) {
        if (self.base.0 + 1..=self.last() + 1).contains(&entry.index) {
            self.entries.truncate((entry.index - self.base.0 - 1) as usize);
            self.entries.push(entry);
        }
    }

    pub fn last(&self) -> u64 {
        self.base.0 + self.entries.len() as u64
    }

    fn image(&self, term: u64) -> Vec<u8> {
        let Some(Ledger { head, jobs }) = &self.ledger else { return Vec::new() };
        let mut bytes = Book::Council.page(&Page::Head { head: head.clone(), term, jobs: jobs.len() });
        let pages = jobs.iter().map(|(&job, entry)| Page::Job(job, Box::new(entry.clone())));
        pages.for_each(|page| Book::Council.write(&page, &mut bytes));
        bytes
    }

    fn seats(&self) -> ConfState {
        let Some(roll) = self.ledger.as_ref().map(|ledger| ledger.view().roll()) else {
            return ConfState::default();
        };
        ConfState::from((roll.voters.iter().map(|voter| voter.id.0), roll.learners.iter().map(|id| id.0)))
    }
}

/// An entry's command is its context, since a change of configuration needs the data for itself.
pub(super) fn apply(ledger: &mut Ledger, entry: &Entry) {
    match codec::decode_named::<Command>(&entry.context) {
        Ok(command) => ledger.apply(entry.index, command),
        Err(_) => ledger.head.version = entry.index,
    }
}

fn jobs_of<'a>(pages: impl Iterator<Item = &'a Page>) -> BTreeMap<JobId, ledger::Entry> {
    pages
        .filter_map(
            |page| if let Page::Job(job, entry) = page { Some((*job, (**entry).clone())) } else { None },
        )
        .collect()
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.vote.clone(), self.seats()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let start = low.checked_sub(self.base.0 + 1).ok_or(StorageError::Compacted)? as usize;
        let range = start..start + high.saturating_sub(low) as usize;
        let mut entries = self.entries.get(range).ok_or(StorageError::Unavailable)?.to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.base.0).ok_or(StorageError::Compacted)? {
            0 => Ok(self.base.1),
            place => Ok(self.entries.get(place as usize - 1).ok_or(StorageError::Unavailable)?.term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let index = self.ledger.as_ref().ok_or(StorageError::SnapshotTemporarilyUnavailable)?.head.version;
        let term = self.term(index)?;
        let mut snapshot = Snapshot { data: self.image(term).into(), ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (index, term);
        metadata.set_conf_state(self.seats());
        Ok(snapshot)
    }
}
