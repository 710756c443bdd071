//! The books of receipts at one node: its own, and the copies that it keeps for others.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use ride_overlay::{NodeId, Outbox, Time};

use crate::ledger::{Docket, Listing};
use crate::message::Message;
use crate::receipt::Receipt;
use crate::{Book, Effect, JobId};

/// Receipts that only `--resume` can use are kept in whole books, the latest first, until they pass this size.
const OLD_BYTES_MAX: u64 = 256 << 20;

/// Damage to one record costs at most this many receipts.
const RECEIPTS_PER_RECORD: usize = 256;
pub(crate) const RECEIPTS_PER_MESSAGE: usize = 4096;

#[derive(Default)]
pub(crate) struct Journal {
    sizes: BTreeMap<(JobId, u64), u64>,
    /// By the node that is to store them, job and epoch.
    unwritten: BTreeMap<(NodeId, JobId, u64), Vec<Receipt>>,
    /// When the first of those must be written.
    pub due: Option<Time>,
}

impl Journal {
    pub fn open(books: &[(Book, u64)]) -> Self {
        let size = |&(book, size)| {
            if let Book::Receipts(job, epoch) = book { Some(((job, epoch), size)) } else { None }
        };
        Self { sizes: books.iter().filter_map(size).collect(), ..Self::default() }
    }

    pub fn write(&mut self, at: NodeId, epoch: u64, receipt: Receipt, due: Time) {
        self.due = Some(self.due.map_or(due, |first| first.min(due)));
        self.unwritten.entry((at, receipt.job, epoch)).or_default().push(receipt);
    }

    pub fn append(&mut self, job: JobId, epoch: u64, bytes: Vec<u8>, out: &mut Vec<Effect>) {
        *self.sizes.entry((job, epoch)).or_default() += bytes.len() as u64;
        out.push(Effect::Append { book: Book::Receipts(job, epoch), bytes });
    }

    /// The books that `wanted` accepts, by job and epoch.
    pub fn books(&self, wanted: impl Fn(JobId, u64) -> bool) -> Vec<Book> {
        let wanted = self.sizes.keys().filter(|&&(job, epoch)| wanted(job, epoch));
        wanted.map(|&(job, epoch)| Book::Receipts(job, epoch)).collect()
    }

    pub fn flush(&mut self, me: NodeId, outbox: &mut Outbox<Message>, out: &mut Vec<Effect>) {
        self.due = None;
        for ((at, job, epoch), receipts) in mem::take(&mut self.unwritten) {
            let bytes = encode(Book::Receipts(job, epoch), &receipts);
            match at == me {
                true => self.append(job, epoch, bytes, out),
                false => outbox.route(at, Message::Receipts { job, epoch, bytes: bytes.into() }),
            }
        }
    }

    /// Removes the books of forgotten jobs, and old ones beyond the bound. Gives those jobs.
    pub fn follow(&mut self, docket: &Docket, out: &mut Vec<Effect>) -> BTreeSet<JobId> {
        let forgotten =
            self.sizes.keys().map(|book| book.0).filter(|&job| docket.is_forgotten(job)).collect();
        let mut old_bytes = 0;
        let surplus = self.sizes.iter().rev().filter(|&(&(job, of), size)| match docket.jobs.get(&job) {
            Some(Listing::Open { epoch, .. }) if of >= *epoch => false,
            Some(_) => {
                old_bytes += size;
                old_bytes - size >= OLD_BYTES_MAX
            }
            None => docket.is_forgotten(job),
        });
        for (job, epoch) in Vec::from_iter(surplus.map(|(book, _)| *book)) {
            self.sizes.remove(&(job, epoch));
            out.push(Effect::Remove(Book::Receipts(job, epoch)));
        }
        forgotten
    }
}

pub(crate) fn encode(book: Book, receipts: &[Receipt]) -> Vec<u8> {
    let mut bytes = Vec::new();
    receipts.chunks(RECEIPTS_PER_RECORD).for_each(|chunk| book.write(&chunk, &mut bytes));
    bytes
}

/// The sound receipts of a book. The operator hears of the rest.
pub(crate) fn decode(book: Book, bytes: &[u8], out: &mut Vec<Effect>) -> Vec<Receipt> {
    match book.read::<Vec<Receipt>>(bytes) {
        Ok(pages) => {
            out.extend(pages.complaint(book).map(Effect::Warn));
            pages.records.into_iter().flatten().collect()
        }
        Err(cause) => {
            out.push(Effect::Warn(format!("{cause}; its closures may run again")));
            Vec::new()
        }
    }
}
