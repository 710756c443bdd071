//! Handing kept and labelled names over, from a node that leaves to its heir.
//!
//! The leaver keeps its books, for it may come back. The heir takes only the pages that it lacks, since nodes that
//! leave and return in turn would otherwise double each other's books.

use std::collections::BTreeSet;

use ride_overlay::{NodeId, Outbox};

use super::{Catalog, Tier};
use crate::disk::{Chores, Wait};
use crate::message::Message;
use crate::{Book, Effect, JobId};

const BYTES_PER_MESSAGE: usize = 16 << 20;

impl Catalog {
    pub fn bequeath(job: JobId, book: &[u8], heir: NodeId, outbox: &mut Outbox<Message>) {
        let mut records = Book::records(book).map(|(span, _)| &book[span]).peekable();
        let mut bytes = Vec::new();
        while let Some(record) = records.next() {
            bytes.extend_from_slice(record);
            if bytes.len() >= BYTES_PER_MESSAGE || records.peek().is_none() {
                let bytes = std::mem::take(&mut bytes).into();
                outbox.route(heir, Message::Names { job, bytes, is_bequest: true });
            }
        }
    }

    pub fn inherit(&mut self, job: JobId, bytes: &[u8], chores: &mut Chores, out: &mut Vec<Effect>) {
        let waiting = self.bequests.entry(job).or_insert_with(|| {
            chores.read(Wait::Names(job), vec![Book::Names(job, Tier::Prized)], false, out);
            Vec::new()
        });
        waiting.extend_from_slice(bytes);
    }

    /// `own` is this node's book, if it has one.
    pub fn take_bequest(&mut self, job: JobId, own: &[(Book, Vec<u8>)], out: &mut Vec<Effect>) {
        let Some(bequest) = self.bequests.remove(&job) else { return };
        let own = own.iter().flat_map(|(_, bytes)| Book::records(bytes));
        let (mut known, mut lacking) = (BTreeSet::from_iter(own.map(|(_, value)| value)), Vec::new());
        for (span, _) in Book::records(&bequest).filter(|(_, value)| known.insert(value)) {
            lacking.extend_from_slice(&bequest[span]);
        }
        if !lacking.is_empty() {
            self.append(job, Tier::Prized, lacking, out);
        }
    }
}
