//! The tantivy index of a node's books of names. It is the only part of the crate that touches the disk.
//!
//! ```text
//! catalog/names-7/0-786432/    a volume: a tantivy index of those bytes of the book, with one segment
//! ```
//!
//! A volume never changes, and has its names in order, so the first matches cost no more than their number. Nothing
//! here is trusted after its files have changed, or needs to outlast a crash: what is amiss is built again.

mod binder;
mod query;
mod schema;
#[cfg(test)]
mod tests;
mod volume;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{fs, io};

pub use self::binder::{Bound, Task};
use self::volume::{Volume, first_matches};
use super::{Findings, Lookup, Page};

/// How many names a volume has at most. Building one takes memory in proportion.
const ROWS_PER_VOLUME: usize = 1 << 16;
/// Each has a few mapped files.
const OPEN_VOLUMES_MAX: usize = 256;
/// A book that ends within a page after this long is not just being written.
const WRITE_TIME_MAX: Duration = Duration::from_secs(2);

/// Gives the sound pages in any stretch of a book, each with where it lies.
pub type Decode = for<'a> fn(&'a [u8]) -> Box<dyn Iterator<Item = (Range<usize>, Page)> + 'a>;

/// A book of names. Books only grow.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub job: u64,
    pub path: PathBuf,
}

pub struct Shelf {
    folder: PathBuf,
    decode: Decode,
    rows_per_volume: usize,
    series: BTreeMap<Source, Series>,
}

/// The volumes of one book, which follow each other from its first byte.
#[derive(Default)]
struct Series {
    volumes: Vec<Volume>,
    /// The length of the book when it was last found to have no page past the volumes.
    spent_at: u64,
}

impl Shelf {
    pub fn new(folder: PathBuf, decode: Decode) -> Self {
        Self { folder, decode, rows_per_volume: ROWS_PER_VOLUME, series: BTreeMap::new() }
    }

    /// Indexes what it must, and answers. `books` are in the order of their jobs. If the index cannot be built or
    /// read, as on a full disk, `warn` hears why and the books are scanned. After `stop`, the answer is worthless.
    pub fn search(
        &mut self,
        books: &[Source],
        lookup: &Lookup,
        stop: &AtomicBool,
        mut warn: impl FnMut(&io::Error),
    ) -> Findings {
        let mut findings = Findings::default();
        for books in books.chunk_by(|a, b| a.job == b.job) {
            if findings.hits.len() >= lookup.limit() {
                break;
            }
            let found = self.search_job(books, lookup, stop).unwrap_or_else(|error| {
                warn(&error);
                books.iter().for_each(|book| self.forget(book));
                self.scan(books, lookup, stop)
            });
            findings.merge(found, lookup.limit());
            let volumes = self.series.values().flat_map(|series| &series.volumes);
            if volumes.filter(|volume| volume.is_open()).count() > OPEN_VOLUMES_MAX {
                self.close();
            }
        }
        findings
    }

    /// The next volume that a book needs, if any. Another thread may build it, for [`Shelf::take`].
    pub fn next_task(&mut self, book: &Source) -> io::Result<Option<Task>> {
        let length = match fs::metadata(&book.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            metadata => metadata?.len(),
        };
        let folder = self.folder_of(book);
        let series = self.series.entry(book.clone()).or_default();
        if series.volumes.is_empty()
            || series.end() > length
            || !series.volumes.iter().all(Volume::is_unchanged)
        {
            *series = Series::load(&folder, &book.path);
        }
        let mut from = series.end();
        if length <= from || length == series.spent_at {
            return Ok(None);
        }
        // Small volumes go into the next, so that there are few and each name is indexed only a few times.
        for volume in series.volumes.iter().rev() {
            let span = &volume.seal.span;
            if volume.seal.is_full || span.end - span.start > 2 * (length - from) {
                break;
            }
            from = span.start;
        }
        Ok(Some(Task {
            book: book.clone(),
            from,
            length,
            rows_max: self.rows_per_volume,
            decode: self.decode,
        }))
    }

    /// Stores what a task has built. Nothing else may have been asked of its book since the task was given.
    pub fn take(&mut self, task: &Task, bound: Option<Bound>) -> io::Result<()> {
        let folder = self.folder_of(&task.book);
        let series = self.series.entry(task.book.clone()).or_default();
        if bound.as_ref().is_none_or(|bound| !bound.seal.is_full) {
            series.spent_at = task.length;
        }
        let Some(bound) = bound else { return Ok(()) };
        series
            .volumes
            .extract_if(.., |volume| volume.seal.span.start >= task.from)
            .for_each(|old| remove(&old.folder));
        for folder in [&self.folder, &folder].into_iter().filter(|folder| !folder.is_dir()) {
            remove(folder);
            fs::create_dir(folder)?;
        }
        series.volumes.push(Volume::store(&folder, bound)?);
        Ok(())
    }

    /// Removes a book's index.
    pub fn forget(&mut self, book: &Source) {
        self.series.remove(book);
        remove(&self.folder_of(book));
    }

    /// Removes the index of every other book.
    pub fn keep_only(&mut self, books: &[Source]) {
        let names = BTreeSet::from_iter(books.iter().map(Source::name));
        let others = entries(&self.folder).into_iter().filter(|entry| !names.contains(&entry.file_name()));
        others.for_each(|entry| remove(&entry.path()));
    }

    /// Gives back the memory of the volumes that are open.
    pub fn close(&mut self) {
        self.series.values_mut().flat_map(|series| &mut series.volumes).for_each(Volume::close);
    }

    fn folder_of(&self, book: &Source) -> PathBuf {
        self.folder.join(book.name())
    }

    fn search_job(&mut self, books: &[Source], lookup: &Lookup, stop: &AtomicBool) -> io::Result<Findings> {
        let mut findings = Findings::default();
        for book in books {
            self.catch_up(book, stop)?;
        }
        let mut readers = Vec::new();
        for (book, series) in self.series.iter_mut().filter(|(book, _)| books.contains(book)) {
            if series.volumes.iter().any(|volume| volume.seal.is_damaged) || series.is_torn(book) {
                findings.faults.insert(book.damage());
            }
            for volume in &mut series.volumes {
                findings.note(book.job, volume.seal.latest, volume.seal.is_cut);
                readers.push(volume.open()?);
            }
        }
        match lookup {
            Lookup::Matches { search, after, limit } => {
                findings.hits = first_matches(&readers, books[0].job, search, after.as_deref(), *limit)?
            }
            Lookup::Later(hits) => {
                let hits = Vec::from_iter(hits.iter().filter(|hit| hit.card.job == books[0].job));
                for reader in readers {
                    findings.hits.extend(reader.later_values(&hits)?);
                }
            }
        }
        Ok(findings)
    }

    /// A book that grows all the while is indexed at least as far as it went at first.
    fn catch_up(&mut self, book: &Source, stop: &AtomicBool) -> io::Result<()> {
        let (mut goal, mut reached) = (None, None);
        while let Some(task) = self.next_task(book)? {
            let end = self.series[book].end();
            let goal = *goal.get_or_insert(task.length);
            if end >= goal || self.series[book].spent_at >= goal {
                break;
            }
            // A task may end earlier than the small volumes that it replaces, but the next then starts there.
            if reached.replace(task.from).is_some_and(|from| from >= task.from) {
                return Err(io::Error::other("its files change while it is built"));
            }
            let bound = task.run(stop)?;
            self.take(&task, bound)?;
        }
        Ok(())
    }

    fn scan(&self, books: &[Source], lookup: &Lookup, stop: &AtomicBool) -> Findings {
        let mut findings = Findings::default();
        for book in books {
            let (rows_max, decode) = (self.rows_per_volume, self.decode);
            let length = fs::metadata(&book.path).map_or(u64::MAX, |metadata| metadata.len());
            let mut task = Task { book: book.clone(), from: 0, length, rows_max, decode };
            while task.from < length && !stop.load(Ordering::Relaxed) {
                match task.read() {
                    Ok(Some((seal, pages))) => {
                        findings.faults.extend(seal.is_damaged.then(|| book.damage()));
                        findings.merge(Findings::scan(lookup, book.job, pages), lookup.limit());
                        task.from = seal.span.end;
                    }
                    Ok(None) => break,
                    Err(error) => {
                        findings.faults.insert(format!("cannot read {}: {error}", book.path.display()));
                        break;
                    }
                }
            }
        }
        findings
    }
}

impl Source {
    fn name(&self) -> OsString {
        self.path.file_name().unwrap_or("book".as_ref()).to_owned()
    }

    fn damage(&self) -> String {
        format!("{} is damaged, so some names of job {} may be missing", self.path.display(), self.job)
    }
}

impl Series {
    /// Takes the volumes that are sound and follow each other, and removes all else.
    fn load(folder: &Path, book: &Path) -> Self {
        let mut found = Vec::new();
        for path in entries(folder).iter().map(fs::DirEntry::path) {
            match Volume::load(&path, book) {
                Some(volume) => found.push(volume),
                None => remove(&path),
            }
        }
        found.sort_by_key(|volume| volume.seal.span.start);
        let mut series = Self::default();
        for volume in found {
            match volume.seal.span.start == series.end() {
                true => series.volumes.push(volume),
                false => remove(&volume.folder),
            }
        }
        series
    }

    fn end(&self) -> u64 {
        self.volumes.last().map_or(0, |volume| volume.seal.span.end)
    }

    fn is_torn(&self, book: &Source) -> bool {
        let age = || SystemTime::now().duration_since(fs::metadata(&book.path).ok()?.modified().ok()?).ok();
        self.spent_at > self.end() && age().is_some_and(|age| age > WRITE_TIME_MAX)
    }
}

fn entries(folder: &Path) -> Vec<fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten().collect()
}

/// What stays is in the way of a later write, which then tells why.
fn remove(path: &Path) {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).ok();
}
