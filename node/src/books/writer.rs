//! The thread that carries out one desk's orders. What has piled up for a book becomes one write.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};

use ride_site::Book;

use super::syncer::Pending;
use super::{Order, Reading, Shared, UNFINISHED, book_at};
use crate::local::lock;

const OPEN_MAX: usize = 32;
/// A flood of orders must not put off the writing.
const ORDERS_PER_ROUND_MAX: usize = 4096;
/// Copies of one book's damaged versions. The last is overwritten.
const SET_ASIDE_MAX: u32 = 9;

pub struct Writer {
    shared: Arc<Shared>,
    syncer: mpsc::Sender<Pending>,
    drafts: BTreeMap<Book, Draft>,
    open: HashMap<Book, Page>,
    /// Whether a book may have got its name since the last sync.
    renamed: bool,
}

/// What is still to be written to a book.
#[derive(Default)]
struct Draft {
    replaces: bool,
    bytes: Vec<u8>,
}

struct Page {
    file: Arc<File>,
    length: u64,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, syncer: mpsc::Sender<Pending>) -> Self {
        Self { shared, syncer, drafts: BTreeMap::new(), open: HashMap::new(), renamed: true }
    }

    pub fn run(mut self, orders: &mpsc::Receiver<Order>) {
        while let Ok(first) = orders.recv() {
            [first]
                .into_iter()
                .chain(orders.try_iter())
                .take(ORDERS_PER_ROUND_MAX)
                .for_each(|o| self.take(o));
            self.write_all();
        }
    }

    fn write_all(&mut self) {
        // Appends go first, since a replacement waits for the disk.
        let mut books: Vec<_> = self.drafts.iter().map(|(&book, draft)| (draft.replaces, book)).collect();
        books.sort();
        books.into_iter().for_each(|(_, book)| self.write(book));
    }

    fn take(&mut self, order: Order) {
        match order {
            Order::Append(book, bytes) => self.drafts.entry(book).or_default().bytes.extend(bytes),
            Order::Replace(book, bytes) => drop(self.drafts.insert(book, Draft { replaces: true, bytes })),
            Order::Sync(id, book, blocks) => {
                self.write(book);
                let file = match self.page(book, false).map(|page| page.file.clone()) {
                    Err(error) if error.kind() == ErrorKind::NotFound => None,
                    file => file.inspect_err(|error| self.shared.fail(book, error)).ok(),
                };
                let (fault, renamed) = (self.shared.fault(book), std::mem::take(&mut self.renamed));
                self.syncer.send(Pending { id, book, file, fault, renamed, blocks }).ok();
            }
            Order::Read { books, inherited, reading } => {
                books.into_iter().for_each(|book| self.read(book, &reading));
                if inherited {
                    self.read_inherited(&reading);
                }
            }
            Order::Remove(book) => self.remove(book),
            Order::SetAside(book) => self.set_aside(book),
            Order::Then(then) => {
                self.write_all();
                then();
            }
        }
    }

    fn write(&mut self, book: Book) {
        let Some(Draft { replaces, bytes }) = self.drafts.remove(&book) else { return };
        // Receipts, names, samples and pages stand alone. In any other book, what follows a gap would be misread.
        if !replaces && !book.is_compact() && self.shared.fault(book).is_some() {
            return;
        }
        let shared = self.shared.clone();
        let write = || if replaces { self.replace(book, &bytes) } else { self.append(book, &bytes) };
        if let Err(error) = shared.ballast.spend_on(write) {
            shared.fail(book, &error);
        }
    }

    /// After a failure, the next write covers what this one left.
    fn append(&mut self, book: Book, bytes: &[u8]) -> io::Result<()> {
        let page = self.page(book, true)?;
        page.file.write_all_at(bytes, page.length)?;
        page.length += bytes.len() as u64;
        Ok(())
    }

    fn replace(&mut self, book: Book, bytes: &[u8]) -> io::Result<()> {
        let path = self.shared.path(book);
        let new = path.with_extension(UNFINISHED);
        let written = File::create(&new).and_then(|file| {
            file.write_all_at(bytes, 0)?;
            file.sync_data()?;
            fs::rename(&new, path)
        });
        written.inspect_err(|_| drop(fs::remove_file(&new)))?;
        self.forget(book);
        Ok(())
    }

    fn remove(&mut self, book: Book) {
        self.drafts.remove(&book);
        self.forget(book);
        let path = self.shared.path(book);
        if let Err(error) = crate::local::remove(&path) {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
    }

    /// The book's name no longer leads to the file that it did.
    fn forget(&mut self, book: Book) {
        self.open.remove(&book);
        lock(&self.shared.faults).remove(&book);
        self.renamed = true;
    }

    fn set_aside(&mut self, book: Book) {
        self.write(book);
        let path = self.shared.path(book);
        let copy = |number| path.with_extension(format!("damaged-{number}"));
        let copy = (1..SET_ASIDE_MAX).map(copy).find(|copy| !copy.exists()).unwrap_or(copy(SET_ASIDE_MAX));
        if let Err(error) = fs::copy(&path, &copy) {
            tracing::warn!("cannot copy a damaged file to {}: {error}", copy.display());
        }
    }

    fn read(&mut self, book: Book, reading: &Reading) {
        self.write(book);
        let path = self.shared.path(book);
        match fs::read(&path) {
            Ok(bytes) => lock(&reading.books).push((book, bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("cannot read {}: {error}", path.display()),
        }
    }

    /// An inherited folder may be cleaned away at any moment, so what cannot be read is no error.
    fn read_inherited(&self, reading: &Reading) {
        for folder in &self.shared.inherited {
            let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
            let mut books: Vec<_> = paths.filter_map(|path| Some((book_at(&path)?, path))).collect();
            books.retain(|(book, _)| matches!(book, Book::Receipts(..)));
            books.sort();
            let read: Vec<_> =
                books.into_iter().filter_map(|(book, path)| Some((book, fs::read(path).ok()?))).collect();
            lock(&reading.books).extend(read);
        }
    }

    fn page(&mut self, book: Book, create: bool) -> io::Result<&mut Page> {
        let page = match self.open.remove(&book) {
            Some(page) => page,
            None => {
                let file = File::options().write(true).create(create).open(self.shared.path(book))?;
                let length = file.metadata()?.len();
                self.renamed |= length == 0;
                if self.open.len() >= OPEN_MAX {
                    self.open.clear();
                }
                Page { file: Arc::new(file), length }
            }
        };
        Ok(self.open.entry(book).or_insert(page))
    }
}
