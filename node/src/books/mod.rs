//! The site's books, as files in `DIR/books`. Nothing here knows what a book holds.
//!
//! Books are dealt out to three desks, so that the council's votes wait for no receipts or blocks, and receipts for
//! no replaced book. Each desk has a [`Writer`] thread, which keeps the order, and a [`Syncer`] thread, so that an
//! append reaches the operating system while an earlier fsync is still under way.

mod syncer;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::{fs, io};

use anyhow::Context;
use ride_site::{Book, Disk, DiskId, Stored};

use self::syncer::Syncer;
use self::writer::Writer;
use crate::ballast::Ballast;
use crate::driver::Report;
use crate::local::{Store, lock};

pub const FOLDER: &str = "books";
/// Ends the name of a book's replacement until it is whole.
const UNFINISHED: &str = "new";
const DESKS: [&str; 3] = ["council", "receipts", "books"];
const RECEIPTS_DESK: usize = 1;

/// Every call returns at once. Dropping it waits until all is done.
pub struct Books {
    shared: Arc<Shared>,
    desks: Vec<mpsc::Sender<Order>>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    folder: PathBuf,
    /// The books folders of earlier runs' nodes.
    inherited: Vec<PathBuf>,
    store: Arc<Store>,
    ballast: Ballast,
    report: Report,
    /// Why a book lacks some of what was written to it. Never locked across a disk operation.
    faults: Mutex<HashMap<Book, String>>,
}

enum Order {
    Append(Book, Vec<u8>),
    Replace(Book, Vec<u8>),
    Sync(DiskId, Book, Vec<Arc<Stored>>),
    Read { books: Vec<Book>, inherited: bool, reading: Arc<Reading> },
    Remove(Book),
    SetAside(Book),
    Then(Box<dyn FnOnce() + Send>),
}

/// Gathers what the desks read, and reports when the last of them lets go.
struct Reading {
    id: DiskId,
    books: Mutex<Vec<(Book, Vec<u8>)>>,
    report: Report,
}

/// The books in a node's folder, and the stock books of the `inherit`ed folders. It lists no blocks.
pub fn load(dir: &Path, inherit: &[PathBuf]) -> anyhow::Result<Disk> {
    let folder = dir.join(FOLDER);
    let unlistable = || format!("cannot list {}", folder.display());
    fs::create_dir_all(&folder).with_context(unlistable)?;
    let mut disk = Disk::default();
    for entry in fs::read_dir(&folder).with_context(unlistable)? {
        let path = entry.with_context(unlistable)?.path();
        // Starting without a book would drop the votes and results in it.
        let unreadable = || format!("cannot read {}", path.display());
        match book_at(&path) {
            Some(book @ (Book::Receipts(..) | Book::Names(..) | Book::Usage(_))) => {
                disk.receipts.push((book, path.metadata().with_context(unreadable)?.len()));
            }
            Some(book) => disk.books.push((book, fs::read(&path).with_context(unreadable)?)),
            None if path.extension().is_some_and(|end| end == UNFINISHED) => drop(fs::remove_file(&path)),
            None => {}
        }
    }
    disk.books.sort_by_key(|(book, _)| *book);
    disk.receipts.sort();
    let stock = |dir: &PathBuf| fs::read(dir.join(FOLDER).join(Book::Stock.to_string())).ok();
    disk.inherited = inherit.iter().filter_map(stock).collect();
    Ok(disk)
}

impl Books {
    pub fn start(dir: &Path, inherit: &[PathBuf], store: Arc<Store>, report: Report) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            folder: dir.join(FOLDER),
            inherited: inherit.iter().map(|dir| dir.join(FOLDER)).collect(),
            store,
            ballast: Ballast::of(dir),
            report,
            faults: Mutex::default(),
        });
        let mut books = Self { shared, desks: Vec::new(), threads: Vec::new() };
        for name in DESKS {
            let ((desk, orders), (to_syncer, syncs)) = (mpsc::channel(), mpsc::channel());
            let (writer, syncer) =
                (Writer::new(books.shared.clone(), to_syncer), Syncer(books.shared.clone()));
            books.desks.push(desk);
            books.threads.push(thread::Builder::new().name(name.into()).spawn(move || writer.run(&orders))?);
            books
                .threads
                .push(thread::Builder::new().name(format!("{name}-sync")).spawn(move || syncer.run(&syncs))?);
        }
        Ok(books)
    }

    pub fn append(&self, book: Book, bytes: Vec<u8>) {
        self.order(desk_of(book), Order::Append(book, bytes));
    }

    pub fn replace(&self, book: Book, bytes: Vec<u8>) {
        self.order(desk_of(book), Order::Replace(book, bytes));
    }

    pub fn sync(&self, id: DiskId, book: Book, blocks: Vec<Arc<Stored>>) {
        self.order(desk_of(book), Order::Sync(id, book, blocks));
    }

    pub fn read(&self, id: DiskId, books: &[Book], inherited: bool) {
        let reading = Arc::new(Reading { id, books: Mutex::default(), report: self.shared.report.clone() });
        for desk in 0..DESKS.len() {
            let books: Vec<_> = books.iter().copied().filter(|&book| desk_of(book) == desk).collect();
            let inherited = inherited && desk == RECEIPTS_DESK;
            if inherited || !books.is_empty() {
                self.order(desk, Order::Read { books, inherited, reading: reading.clone() });
            }
        }
    }

    pub fn remove(&self, book: Book) {
        self.order(desk_of(book), Order::Remove(book));
    }

    pub fn set_aside(&self, book: Book) {
        self.order(desk_of(book), Order::SetAside(book));
    }

    /// Calls `then` on a desk's thread, once the files of names have all that was appended to them.
    pub fn after_names(&self, then: impl FnOnce() + Send + 'static) {
        self.order(RECEIPTS_DESK, Order::Then(Box::new(then)));
    }

    fn order(&self, desk: usize, order: Order) {
        self.desks[desk].send(order).ok();
    }
}

impl Drop for Books {
    fn drop(&mut self) {
        self.desks.clear();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Shared {
    fn path(&self, book: Book) -> PathBuf {
        self.folder.join(book.to_string())
    }

    fn fault(&self, book: Book) -> Option<String> {
        lock(&self.faults).get(&book).cloned()
    }

    /// Fails the book's syncs until it is replaced.
    fn fail(&self, book: Book, error: &io::Error) {
        let cause = format!("cannot write {}: {error}", self.path(book).display());
        if lock(&self.faults).insert(book, cause.clone()).is_none() {
            tracing::warn!("{cause}");
        }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let books = std::mem::take(&mut *lock(&self.books));
        (self.report)(ride_site::Event::Read { id: self.id, books });
    }
}

fn desk_of(book: Book) -> usize {
    match book {
        Book::Council => 0,
        Book::Receipts(..) | Book::Names(..) => RECEIPTS_DESK,
        Book::View | Book::Stock | Book::Record(_) | Book::Samples | Book::Usage(_) => 2,
    }
}

fn book_at(path: &Path) -> Option<Book> {
    path.file_name()?.to_str()?.parse().ok()
}
