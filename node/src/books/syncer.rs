//! The thread that makes one desk's writes durable. Syncs that have piled up share their fsyncs, and are answered
//! in order.

use std::fs::File;
use std::sync::{Arc, mpsc};

use ride_site::{Book, DiskId, Event, Miss, Stored};

use super::Shared;

pub struct Syncer(pub(super) Arc<Shared>);

/// A sync whose earlier writes have reached the operating system.
pub struct Pending {
    pub id: DiskId,
    pub book: Book,
    /// A book that was never written has none.
    pub file: Option<Arc<File>>,
    /// Why one of those writes failed.
    pub fault: Option<String>,
    /// Whether the books' folder has changed.
    pub renamed: bool,
    pub blocks: Vec<Arc<Stored>>,
}

impl Syncer {
    pub fn run(self, syncs: &mpsc::Receiver<Pending>) {
        let mut renamed = false;
        while let Ok(first) = syncs.recv() {
            let round: Vec<_> = [first].into_iter().chain(syncs.try_iter()).collect();
            renamed |= round.iter().any(|sync| sync.renamed);
            self.sync(&round, &mut renamed);
        }
    }

    fn sync(&self, round: &[Pending], renamed: &mut bool) {
        let Shared { store, folder, report, .. } = &*self.0;
        let checks: Vec<_> =
            round.iter().map(|sync| sync.blocks.iter().try_for_each(|block| store.check(block))).collect();
        let blocks: Vec<_> = round.iter().flat_map(|sync| &sync.blocks).map(|block| block.id).collect();
        let stored = store.sync(&blocks).map_err(|error| error.to_string());

        let mut failed = Vec::new();
        let mut files: Vec<_> =
            round.iter().filter_map(|sync| Some((sync.book, sync.file.as_ref()?))).collect();
        files.sort_by_key(|(_, file)| Arc::as_ptr(file));
        files.dedup_by_key(|(_, file)| Arc::as_ptr(file));
        for (book, file) in files {
            failed.extend(file.sync_data().err().map(|error| (book, error)));
        }
        let named = if *renamed { File::open(folder).and_then(|folder| folder.sync_all()) } else { Ok(()) };
        let named = named.map_err(|error| format!("cannot write {}: {error}", folder.display()));
        *renamed = named.is_err();
        // The kernel reports a lost write only once, so a later fsync would pass.
        failed.iter().for_each(|(book, error)| self.0.fail(*book, error));

        for (sync, check) in round.iter().zip(checks) {
            let fault = (sync.fault.clone().or_else(|| self.0.fault(sync.book)))
                .or_else(|| named.clone().err())
                .or_else(|| stored.clone().err().filter(|_| !sync.blocks.is_empty()));
            report(Event::Synced {
                id: sync.id,
                result: fault.map_or(check, |cause| Err(Miss::Local(cause))),
            });
        }
    }
}
