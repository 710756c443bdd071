//! One volume on the disk: telling whether it is sound, and reading it.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use ride_closure::{Card, Search};
use serde::{Deserialize, Serialize};
use tantivy::query::{EnableScoring, Scorer};
use tantivy::store::StoreReader;
use tantivy::{DocId, DocSet, Index, SegmentReader, TERMINATED};

use super::binder::Bound;
use super::{entries, query, remove, schema};
use crate::catalog::{Hit, Stamp};

/// Has the [`Seal`], and then a CRC-32 of [`VERSION`], the seal and all the other files.
const SEAL_FILE: &str = "seal";
/// A volume of any other version is built again.
const VERSION: u32 = 1;
const ENDING_BYTES: u64 = 4096;
const CACHED_BLOCKS: usize = 16;

pub struct Volume {
    pub folder: PathBuf,
    pub seal: Seal,
    /// What its files were like when they were known to be sound.
    marks: Vec<Mark>,
    reader: Option<Reader>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Seal {
    /// The bytes of the book that it covers.
    pub span: Range<u64>,
    /// A checksum of the last of those, which shows whether the book is still the same.
    pub ending: u32,
    pub is_full: bool,
    pub is_damaged: bool,
    pub is_cut: bool,
    pub latest: Stamp,
}

/// Documents are in name order, and each name has one.
pub struct Reader {
    segment: SegmentReader,
    store: StoreReader,
    latest: Stamp,
}

/// A file's name, inode, length and time of change.
type Mark = (OsString, u64, u64, i64, i64);

impl Volume {
    pub fn store(parent: &Path, Bound { seal, files }: Bound) -> io::Result<Self> {
        let folder = parent.join(format!("{}-{}", seal.span.start, seal.span.end));
        remove(&folder);
        fs::create_dir(&folder)?;
        let sealed = schema::encode(&seal)?;
        let sum = checksum(&sealed, files.iter().map(|(_, bytes)| bytes));
        files.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes))?;
        fs::write(folder.join(SEAL_FILE), [&sealed[..], &sum].concat())?;
        Ok(Self { marks: marks(&folder), folder, seal, reader: None })
    }

    /// `None` unless it is whole, and was built from this book.
    pub fn load(folder: &Path, book: &Path) -> Option<Self> {
        let marks = marks(folder);
        let read = |name: &OsString| {
            Some(folder.join(name)).filter(|path| path.is_file()).and_then(|p| fs::read(p).ok())
        };
        let sealed = read(&SEAL_FILE.into())?;
        let (sealed, sum) = sealed.split_last_chunk()?;
        let files = marks.iter().filter(|mark| mark.0 != SEAL_FILE).filter_map(|mark| read(&mark.0));
        let seal: Seal = (checksum(sealed, files) == *sum).then(|| schema::decode(sealed).ok())??;
        let is_of_the_book = ending(&File::open(book).ok()?, seal.span.end).ok()? == seal.ending;
        is_of_the_book.then(|| Self { folder: folder.to_owned(), seal, marks, reader: None })
    }

    /// To be asked before each use, since reading a mapped file that has been cut short kills the process.
    pub fn is_unchanged(&self) -> bool {
        !self.marks.is_empty() && marks(&self.folder) == self.marks
    }

    pub fn is_open(&self) -> bool {
        self.reader.is_some()
    }

    pub fn open(&mut self) -> io::Result<&Reader> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                let segments = Index::open_in_dir(&self.folder).and_then(|index| index.searchable_segments());
                let segment = segments.map_err(io::Error::other)?.pop().ok_or(io::ErrorKind::InvalidData)?;
                let segment = SegmentReader::open(&segment).map_err(io::Error::other)?;
                Reader { store: segment.get_store_reader(CACHED_BLOCKS)?, segment, latest: self.seal.latest }
            }
        };
        Ok(self.reader.insert(reader))
    }

    pub fn close(&mut self) {
        self.reader = None;
    }
}

impl Reader {
    /// The values here that are later than those of `known`, which are in order.
    pub fn later_values(&self, known: &[&Hit]) -> io::Result<Vec<Hit>> {
        let (mut later, mut at, mut next) = (Vec::new(), 0, None::<Hit>);
        for known in known.iter().filter(|known| known.stamp < self.latest) {
            if next.as_ref().is_none_or(|next| next.card.order(&known.card).is_lt()) {
                at = self.first(at, |card| card.order(&known.card).is_ge())?;
                if at == self.segment.max_doc() {
                    break;
                }
                next = Some(self.hit(at)?);
            }
            let is_later = |next: &&Hit| next.card.order(&known.card).is_eq() && next.stamp > known.stamp;
            later.extend(next.as_ref().filter(is_later).cloned());
        }
        Ok(later)
    }

    fn hit(&self, document: DocId) -> io::Result<Hit> {
        schema::hit(&self.store.get(document).map_err(io::Error::other)?)
    }

    /// The first document from `low` on that `is_far_enough`, or else their number. It is quick if that is near.
    fn first(&self, mut low: DocId, is_far_enough: impl Fn(&Card) -> bool) -> io::Result<DocId> {
        let (mut high, mut step) = (self.segment.max_doc(), 1);
        while low < high {
            let probe = low + (step - 1).min((high - low) / 2);
            match is_far_enough(&self.hit(probe)?.card) {
                true => high = probe,
                false => (low, step) = (probe + 1, step.saturating_mul(4)),
            }
        }
        Ok(low)
    }
}

/// The first matches of one job's volumes after a card, in order and with each name once.
pub fn first_matches(
    readers: &[&Reader],
    job: u64,
    search: &Search,
    after: Option<&Card>,
    limit: usize,
) -> io::Result<Vec<Hit>> {
    let schema = schema::schema();
    let weight = query::query(search.clause(), job).weight(EnableScoring::disabled_from_schema(&schema));
    let (weight, mut heads) = (weight.map_err(io::Error::other)?, BinaryHeap::new());
    for &reader in readers {
        let mut matches = weight.scorer(&reader.segment, 1.0).map_err(io::Error::other)?;
        let start = after.map_or(Ok(0), |after| reader.first(0, |card| card.order(after).is_gt()))?;
        if start < reader.segment.max_doc() {
            if matches.doc() < start {
                matches.seek(start);
            }
            heads.extend(Head::of(reader, matches)?);
        }
    }
    let mut hits = Vec::<Hit>::new();
    while let Some(Head { hit, reader, mut matches }) = heads.pop().filter(|_| hits.len() < limit) {
        if hits.last().is_none_or(|last| last.card.order(&hit.card).is_ne()) {
            hits.push(hit);
        }
        matches.advance();
        heads.extend(Head::of(reader, matches)?);
    }
    Ok(hits)
}

/// A volume's next match. The first in order is the greatest.
struct Head<'a> {
    hit: Hit,
    reader: &'a Reader,
    matches: Box<dyn Scorer>,
}

impl<'a> Head<'a> {
    fn of(reader: &'a Reader, matches: Box<dyn Scorer>) -> io::Result<Option<Self>> {
        let document = Some(matches.doc()).filter(|&document| document != TERMINATED);
        document.map(|document| Ok(Self { hit: reader.hit(document)?, reader, matches })).transpose()
    }
}

impl Ord for Head<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.hit.order(&self.hit)
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head<'_> {}

pub fn ending(book: &File, end: u64) -> io::Result<u32> {
    let mut bytes = vec![0; end.min(ENDING_BYTES) as usize];
    book.read_exact_at(&mut bytes, end.saturating_sub(ENDING_BYTES))?;
    Ok(crc32fast::hash(&bytes))
}

fn checksum(sealed: &[u8], files: impl Iterator<Item = impl AsRef<[u8]>>) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&VERSION.to_le_bytes());
    hasher.update(sealed);
    files.for_each(|bytes| hasher.update(bytes.as_ref()));
    hasher.finalize().to_le_bytes()
}

/// In the order of the files' names.
fn marks(folder: &Path) -> Vec<Mark> {
    let mark = |entry: &fs::DirEntry| {
        let file = entry.metadata().ok()?;
        Some((entry.file_name(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    };
    let mut marks = Vec::from_iter(entries(folder).iter().filter_map(mark));
    marks.sort();
    marks
}
