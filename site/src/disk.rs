//! What the site has asked of the disk, and awaits the answer to.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::desk::Asker;
use crate::message::Tag;
use crate::poll::Ticket;
use crate::{AttemptId, Book, DiskId, Effect, JobId, Lookup, Stored};

#[derive(Default)]
pub(crate) struct Chores {
    last: u64,
    open: BTreeMap<DiskId, Wait>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Wait {
    /// A round of the log's writes.
    Council(u64),
    /// The blocks of a [`Keeping`](crate::keeper::Keeping).
    Keeping(u64),
    /// The receipts for a new generation.
    Receipts(Tag),
    /// The note of an attempt's start.
    Start(AttemptId),
    /// The receipts that a leaver hands over.
    Bequest,
    /// This node's kept and labelled names, to which a leaver's are to be added.
    Names(JobId),
    Search(Ticket),
    /// A job's book of usage, for an answer, and for its pages to be joined.
    Usage(Asker, JobId),
    Pages(JobId),
}

impl Chores {
    pub fn sync(&mut self, wait: Wait, book: Book, blocks: Vec<Arc<Stored>>, out: &mut Vec<Effect>) {
        out.push(Effect::Sync { id: self.open(wait), book, blocks });
    }

    pub fn read(&mut self, wait: Wait, books: Vec<Book>, inherited: bool, out: &mut Vec<Effect>) {
        out.push(Effect::Read { id: self.open(wait), books, inherited });
    }

    pub fn search(&mut self, wait: Wait, books: Vec<Book>, lookup: Arc<Lookup>, out: &mut Vec<Effect>) {
        out.push(Effect::Search { id: self.open(wait), books, lookup });
    }

    pub fn close(&mut self, id: DiskId) -> Option<Wait> {
        self.open.remove(&id)
    }

    /// The rounds of a log that has been dropped must not pass for those of the next.
    pub fn forget_council(&mut self) {
        self.open.retain(|_, wait| !matches!(wait, Wait::Council(_)));
    }

    fn open(&mut self, wait: Wait) -> DiskId {
        self.last += 1;
        self.open.insert(DiskId(self.last), wait);
        DiskId(self.last)
    }
}
