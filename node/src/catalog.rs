//! The thread that answers the site's searches from the index in `DIR/catalog`.
//!
//! A search first indexes what it needs. A daemon also indexes ahead, once no name has been listed for a moment. That
//! is done by a thread of the lowest priority, for which a search never waits: on a busy machine it hardly runs.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};

use ride_index::catalog::shelf::{Bound, Shelf, Source, Task};
use ride_site::{Book, DiskId, Event, Findings, Lookup};

use crate::books;
use crate::driver::Report;

const FOLDER: &str = "catalog";
/// How long nothing must have happened before indexing begins.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// How long volumes stay open after the last search.
const OPEN_TIME: Duration = Duration::from_secs(30);
const LOWEST_PRIORITY: i32 = 19;

/// Every call returns at once. Dropping it gives up what is being indexed.
pub struct Catalog {
    orders: mpsc::Sender<Order>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

enum Order {
    Grown(Book),
    Removed(Book),
    Search(DiskId, Vec<Book>, Arc<Lookup>),
    /// From the thread that indexes ahead, with the flag that would have stopped it.
    Built(Task, io::Result<Option<Bound>>, Arc<AtomicBool>),
    End,
}

struct Librarian {
    shelf: Shelf,
    books: PathBuf,
    report: Report,
    orders: mpsc::Sender<Order>,
    stop: Arc<AtomicBool>,
    indexes_ahead: bool,
    /// The books that may have names that the index lacks.
    behind: BTreeSet<Source>,
    /// Stops the volume that is being built ahead.
    building: Option<Arc<AtomicBool>>,
}

impl Catalog {
    pub fn start(dir: &Path, indexes_ahead: bool, report: Report) -> io::Result<Self> {
        let ((orders, inbox), stop) = (mpsc::channel(), Arc::<AtomicBool>::default());
        let librarian = Librarian {
            shelf: Shelf::new(dir.join(FOLDER), |bytes| Box::new(ride_site::pages(bytes))),
            books: dir.join(books::FOLDER),
            report,
            orders: orders.clone(),
            stop: stop.clone(),
            indexes_ahead,
            behind: BTreeSet::new(),
            building: None,
        };
        let thread = thread::Builder::new().name("catalog".into()).spawn(move || librarian.run(&inbox))?;
        Ok(Self { orders, stop, thread: Some(thread) })
    }

    /// It ignores any book but one of names.
    pub fn grown(&self, book: Book) {
        if let Book::Names(..) = book {
            self.orders.send(Order::Grown(book)).ok();
        }
    }

    /// Likewise.
    pub fn removed(&self, book: Book) {
        if let Book::Names(..) = book {
            self.orders.send(Order::Removed(book)).ok();
        }
    }

    /// Gives what starts the search, for when the books are written.
    pub fn search(&self, id: DiskId, books: Vec<Book>, lookup: Arc<Lookup>) -> impl FnOnce() + Send + use<> {
        let orders = self.orders.clone();
        move || drop(orders.send(Order::Search(id, books, lookup)))
    }
}

impl Drop for Catalog {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.orders.send(Order::End).ok();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Librarian {
    fn run(mut self, inbox: &mpsc::Receiver<Order>) {
        let names = fs::read_dir(&self.books).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let books = Vec::from_iter(names.filter_map(|name| self.source(name.to_str()?.parse().ok()?)));
        self.shelf.keep_only(&books);
        self.behind.extend(books.into_iter().filter(|_| self.indexes_ahead));
        let (mut is_open, mut is_quiet) = (false, false);
        loop {
            let has_work = self.building.is_none() && !self.behind.is_empty();
            let order = match (has_work, is_open) {
                (true, _) => inbox.recv_timeout(if is_quiet { Duration::ZERO } else { QUIET_TIME }),
                (false, true) => inbox.recv_timeout(OPEN_TIME),
                (false, false) => inbox.recv().map_err(RecvTimeoutError::from),
            };
            match order {
                Ok(Order::End) | Err(RecvTimeoutError::Disconnected) => return self.stop_building(),
                Ok(Order::Grown(book)) => {
                    is_quiet = false;
                    self.behind.extend(self.source(book).filter(|_| self.indexes_ahead));
                }
                Ok(Order::Removed(book)) => self.forget(book),
                Ok(Order::Search(id, books, lookup)) => {
                    (is_open, is_quiet) = (true, false);
                    self.search(id, books, &lookup);
                }
                Ok(Order::Built(task, bound, stop)) if !stop.load(Ordering::Relaxed) => {
                    self.building = None;
                    if let Err(error) = bound.and_then(|bound| self.shelf.take(&task, bound)) {
                        self.give_up(task.book(), &error);
                    }
                }
                Ok(Order::Built(..)) => {}
                Err(RecvTimeoutError::Timeout) if has_work => {
                    is_quiet = true;
                    self.build_ahead();
                }
                Err(RecvTimeoutError::Timeout) => {
                    is_open = false;
                    self.shelf.close();
                }
            }
        }
    }

    fn source(&self, book: Book) -> Option<Source> {
        let Book::Names(job, _) = book else { return None };
        Some(Source { job: job.0, path: self.books.join(book.to_string()) })
    }

    fn forget(&mut self, book: Book) {
        self.stop_building();
        if let Some(book) = self.source(book) {
            self.behind.remove(&book);
            self.shelf.forget(&book);
        }
    }

    fn search(&mut self, id: DiskId, books: Vec<Book>, lookup: &Lookup) {
        self.stop_building();
        let books = Vec::from_iter(books.into_iter().filter_map(|book| self.source(book)));
        let warn = |error: &io::Error| {
            tracing::warn!("searching the books, since the index cannot be used: {error}")
        };
        // The terminal must get an answer, whatever the library makes of files that change under it.
        let findings = catch_unwind(AssertUnwindSafe(|| self.shelf.search(&books, lookup, &self.stop, warn)));
        let findings = findings.unwrap_or_else(|_| {
            books.iter().for_each(|book| self.shelf.forget(book));
            let fault = "the index of a node met an internal error, so its names are missing".to_owned();
            Findings { faults: [fault].into(), ..Findings::default() }
        });
        if !self.stop.load(Ordering::Relaxed) {
            (self.report)(Event::Searched { id, findings });
        }
    }

    /// The latest job is the likeliest to be searched.
    fn build_ahead(&mut self) {
        let Some(book) = self.behind.last().cloned() else { return };
        let task = match self.shelf.next_task(&book) {
            Ok(Some(task)) => task,
            Ok(None) => {
                self.behind.remove(&book);
                return;
            }
            Err(error) => return self.give_up(&book, &error),
        };
        let (orders, stop) = (self.orders.clone(), Arc::<AtomicBool>::default());
        self.building = Some(stop.clone());
        let build = move || {
            // On Linux a priority is a thread's own.
            rustix::process::setpriority_process(Some(rustix::thread::gettid()), LOWEST_PRIORITY).ok();
            let bound = task.run(&stop);
            orders.send(Order::Built(task, bound, stop)).ok();
        };
        if let Err(error) = thread::Builder::new().name("indexer".into()).spawn(build) {
            self.building = None;
            self.give_up(&book, &error);
        }
    }

    fn stop_building(&mut self) {
        self.building.take().inspect(|stop| stop.store(true, Ordering::Relaxed));
    }

    /// Until the book grows, or is searched.
    fn give_up(&mut self, book: &Source, error: &io::Error) {
        tracing::warn!("cannot index {}: {error}", book.path.display());
        self.behind.remove(book);
        self.shelf.forget(book);
    }
}
