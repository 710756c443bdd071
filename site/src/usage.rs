//! The books of usage at one node. A job's book has the pages of this node's chronicle, and copies of others'.
//!
//! Pages are appended as they come. A book that has doubled is read and written again with its pages joined, so it does
//! not grow with its job's age. Answers carry the books as they are, and the terminal makes sense of them.

use std::collections::BTreeMap;

use ride_monitor::usage::{Chronicle, Stay};
use ride_overlay::Time;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::desk::{Answer, Asker};
use crate::disk::Wait;
use crate::job::Job;
use crate::ledger::Docket;
use crate::site::Core;
use crate::{Book, Effect, JobId, Reply, Site};

/// The members' books of a job are left as they are up to about this size together, or this size each.
const LOOSE_BYTES_PER_JOB: u64 = 4 << 20;
const LOOSE_BYTES_MIN: u64 = 32 << 10;

#[derive(Default)]
pub(crate) struct Chronicles(BTreeMap<JobId, Volume>);

#[derive(Default)]
struct Volume {
    size: u64,
    /// Its size when its pages were last joined.
    joined_size: u64,
    /// While it is being read for that: what has been appended since.
    later: Option<Vec<u8>>,
}

/// What all members have of a job's chronicles.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsageBooks {
    books: Vec<ByteBuf>,
    /// The stays that go on.
    pub live: Vec<Stay>,
}

impl UsageBooks {
    /// The chronicles as [`Chronicle::assemble`] gives them, and whole sentences on what could not be read.
    pub fn open(&self, job: JobId) -> (Vec<Chronicle>, Vec<String>) {
        let (book, mut pages, mut faults) = (Book::Usage(job), Vec::new(), Vec::new());
        for bytes in &self.books {
            match book.read(bytes) {
                Ok(read) => {
                    faults.extend(read.complaint(book));
                    pages.extend(read.records);
                }
                Err(fault) => faults.push(fault),
            }
        }
        (Chronicle::assemble(pages), faults)
    }

    pub(crate) fn merge(mut self, mut other: Self) -> Self {
        self.books.append(&mut other.books);
        self.live.append(&mut other.live);
        self
    }
}

impl Chronicles {
    pub fn open(books: &[(Book, u64)]) -> Self {
        let volume = |&(book, size)| match book {
            Book::Usage(job) => Some((job, Volume { size, ..Volume::default() })),
            _ => None,
        };
        Self(books.iter().filter_map(volume).collect())
    }

    pub fn books(&self) -> impl Iterator<Item = Book> {
        self.0.keys().map(|&job| Book::Usage(job))
    }

    /// Removes the books of forgotten jobs.
    pub fn follow(&mut self, docket: &Docket, out: &mut Vec<Effect>) {
        let forgotten = self.0.extract_if(.., |&job, _| docket.is_forgotten(job));
        out.extend(forgotten.map(|(job, _)| Effect::Remove(Book::Usage(job))));
    }

    /// Takes a book that was read for its pages to be joined. One that cannot be read stays as it is.
    pub fn join_pages(&mut self, job: JobId, read: &[(Book, Vec<u8>)], out: &mut Vec<Effect>) {
        let (Some(volume), book) = (self.0.get_mut(&job), Book::Usage(job)) else { return };
        let later = volume.later.take().unwrap_or_default();
        if let Some(Ok(pages)) = read.first().map(|(_, bytes)| book.read(bytes)) {
            out.extend(pages.complaint(book).map(Effect::Warn));
            let mut bytes = Vec::new();
            Chronicle::assemble(pages.records).iter().for_each(|chronicle| book.write(chronicle, &mut bytes));
            bytes.extend(later);
            volume.size = bytes.len() as u64;
            out.push(Effect::Replace { book, bytes });
        }
        volume.joined_size = volume.size;
    }
}

impl Core {
    pub fn add_to_chronicles(&mut self, job: JobId, bytes: Vec<u8>, out: &mut Vec<Effect>) {
        if self.docket.is_forgotten(job) {
            return;
        }
        let (volume, book) = (self.chronicles.0.entry(job).or_default(), Book::Usage(job));
        volume.size += bytes.len() as u64;
        volume.later.iter_mut().for_each(|later| later.extend_from_slice(&bytes));
        out.push(Effect::Append { book, bytes });
        let loose_max = (LOOSE_BYTES_PER_JOB / self.view.members().len().max(1) as u64).max(LOOSE_BYTES_MIN);
        if volume.later.is_none() && volume.size > loose_max.max(2 * volume.joined_size) {
            volume.later = Some(Vec::new());
            self.chores.read(Wait::Pages(job), vec![book], false, out);
            self.note_branch("the pages of a chronicle are joined", out);
        }
    }
}

impl Site {
    /// Has the jobs write the pages that are due, and tells when the next one is.
    pub(crate) fn keep_chronicles(&mut self, now: Time, out: &mut Vec<Effect>) -> Option<Time> {
        let is_shared = self.jobs.len() > 1;
        let taken = |job: &Job| if is_shared { job.slots_taken() } else { 0 };
        let (all, mut due) = (self.jobs.values().map(taken).sum::<usize>(), None);
        self.each_job(now, out, |job, env| {
            due = job.keep_chronicle(env, all - taken(job)).into_iter().chain(due).min()
        });
        due
    }

    pub(crate) fn tell_usage(&mut self, now: Time, asker: Asker, id: JobId, out: &mut Vec<Effect>) {
        if let Some(job) = self.jobs.get_mut(&id) {
            self.core.run(now, job, out, |job, env| job.write_page(env));
        }
        match self.core.chronicles.0.contains_key(&id) {
            true => self.core.chores.read(Wait::Usage(asker, id), vec![Book::Usage(id)], false, out),
            false => self.answer_with_usage(asker, id, Vec::new()),
        }
    }

    pub(crate) fn answer_with_usage(&mut self, asker: Asker, job: JobId, read: Vec<(Book, Vec<u8>)>) {
        let books = read.into_iter().map(|(_, bytes)| bytes.into()).collect();
        let live = self.jobs.get(&job).and_then(Job::stay).into_iter().collect();
        self.reply(asker, Answer { rank: 1, reply: Reply::Usage(UsageBooks { books, live }) });
    }
}
