//! Books: the files that a site keeps through its driver, each a row of records with a version and a checksum.
//!
//! A record is `Ri`, its version (2 bytes), its length and its CRC-32 (4 bytes each, little-endian), and a value.
//! Damage costs only the records that it touches.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{JobId, Tier, codec};

const MARK: [u8; 2] = *b"Ri";
const HEAD_BYTES: usize = 12;

/// Its file's name is its `Display` form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Book {
    /// A voter's snapshot and consensus log.
    Council,
    /// The latest view, which tells whom to ask after a restart.
    View,
    /// What the blocks in the store are, and which of them must stay.
    Stock,
    /// What this site remembers of a job that has ended.
    Record(JobId),
    /// A job's receipts since the checkpoint of this epoch.
    Receipts(JobId, u64),
    /// The blocks of a job that were listed for the catalog.
    Names(JobId, Tier),
    /// What this node has measured, and what it keeps of others' samples.
    Samples,
    /// This node's chronicle of a job, and the pages that it keeps of others'.
    Usage(JobId),
}

/// The sound part of a book.
pub(crate) struct Pages<T> {
    pub records: Vec<T>,
    /// How many records came before the first damage, and at which byte that is.
    pub damage: Option<(usize, usize)>,
}

impl Book {
    /// A change to a type in a book, other than a new variant or a field with a default, needs a new version and
    /// a migration.
    const VERSION: u16 = 1;

    /// Receipts, names, samples and spans are many, so they are compact. The rest name their fields, so that they can gain some.
    pub fn is_compact(self) -> bool {
        matches!(self, Self::Receipts(..) | Self::Names(..) | Self::Samples | Self::Usage(_))
    }

    pub(crate) fn job(self) -> Option<JobId> {
        match self {
            Self::Record(job) | Self::Receipts(job, _) | Self::Names(job, _) | Self::Usage(job) => Some(job),
            Self::Council | Self::View | Self::Stock | Self::Samples => None,
        }
    }

    /// Adds one record to `bytes`. A value too large for one is left out.
    pub(crate) fn write(self, value: &impl Serialize, bytes: &mut Vec<u8>) {
        let value = if self.is_compact() { codec::encode(value) } else { codec::encode_named(value) };
        let Some((length, value)) = value.ok().and_then(|v| Some((u32::try_from(v.len()).ok()?, v))) else {
            return tracing::error!("a record is too large for the book {self}");
        };
        let head = [&MARK[..], &Self::VERSION.to_le_bytes(), &length.to_le_bytes()].concat();
        bytes.extend_from_slice(&head);
        bytes.extend_from_slice(&checksum(&head, &value));
        bytes.extend_from_slice(&value);
    }

    pub(crate) fn page(self, value: &impl Serialize) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(value, &mut bytes);
        bytes
    }

    /// The values of the sound records of this version, each with where its record lies.
    pub(crate) fn records(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, &[u8])> {
        let mut from = 0;
        let all = std::iter::from_fn(move || {
            let (at, (version, value)) =
                (from..bytes.len()).find_map(|at| Some((at, record(&bytes[at..])?)))?;
            from = at + HEAD_BYTES + value.len();
            Some((version == Self::VERSION).then_some((at..from, value)))
        });
        all.flatten()
    }

    /// Fails only if a later version of the program wrote the book.
    pub(crate) fn read<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<Pages<T>, String> {
        let mut pages = Pages { records: Vec::new(), damage: None };
        let mut at = 0;
        while at < bytes.len() {
            let Some((version, value)) = record(&bytes[at..]) else {
                pages.damage.get_or_insert((pages.records.len(), at));
                at += 1;
                continue;
            };
            if version != Self::VERSION {
                let known = Self::VERSION;
                return Err(format!(
                    "the file {self} has format version {version}, and this program reads version {known}"
                ));
            }
            let decoded = if self.is_compact() { codec::decode(value) } else { codec::decode_named(value) };
            pages.records.push(decoded.map_err(|error| format!("the file {self} cannot be read: {error}"))?);
            at += HEAD_BYTES + value.len();
        }
        Ok(pages)
    }
}

impl<T> Pages<T> {
    /// What to tell the operator, if the book is damaged.
    pub fn complaint(&self, book: Book) -> Option<String> {
        let (_, at) = self.damage?;
        Some(format!("the file {book} is cut short or damaged at byte {at}; its sound part is used"))
    }
}

fn record(bytes: &[u8]) -> Option<(u16, &[u8])> {
    let (head, rest) = bytes.split_first_chunk::<HEAD_BYTES>().filter(|(head, _)| head[..2] == MARK)?;
    let value = rest.get(..u32::from_le_bytes([head[4], head[5], head[6], head[7]]) as usize)?;
    (checksum(&head[..8], value) == head[8..]).then(|| (u16::from_le_bytes([head[2], head[3]]), value))
}

fn checksum(head: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(head);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

impl fmt::Display for Book {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Council => f.write_str("council"),
            Self::View => f.write_str("view"),
            Self::Stock => f.write_str("stock"),
            Self::Samples => f.write_str("samples"),
            Self::Usage(job) => write!(f, "usage-{job}"),
            Self::Record(job) => write!(f, "record-{job}"),
            Self::Receipts(job, epoch) => write!(f, "receipts-{job}-{epoch}"),
            Self::Names(job, Tier::Plain) => write!(f, "names-{job}"),
            Self::Names(job, Tier::Prized) => write!(f, "names-{job}-prized"),
        }
    }
}

impl FromStr for Book {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let number = |text: &str| text.parse().map_err(drop);
        match name.split('-').collect::<Vec<_>>()[..] {
            ["council"] => Ok(Self::Council),
            ["view"] => Ok(Self::View),
            ["stock"] => Ok(Self::Stock),
            ["samples"] => Ok(Self::Samples),
            ["usage", job] => Ok(Self::Usage(JobId(number(job)?))),
            ["record", job] => Ok(Self::Record(JobId(number(job)?))),
            ["receipts", job, epoch] => Ok(Self::Receipts(JobId(number(job)?), number(epoch)?)),
            ["names", job] => Ok(Self::Names(JobId(number(job)?), Tier::Plain)),
            ["names", job, "prized"] => Ok(Self::Names(JobId(number(job)?), Tier::Prized)),
            _ => Err(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORDS: [&str; 3] = ["first", "second", "third"];

    /// The bytes, and where each record ends.
    fn written(book: Book) -> (Vec<u8>, [usize; 3]) {
        let mut bytes = Vec::new();
        let ends = WORDS.map(|word| {
            book.write(&word, &mut bytes);
            bytes.len()
        });
        (bytes, ends)
    }

    #[test]
    fn a_book_that_is_cut_at_any_byte_gives_its_whole_records() {
        for book in [Book::Council, Book::Receipts(JobId(1), 0)] {
            let (bytes, ends) = written(book);
            for cut in 1..=bytes.len() {
                let pages = book.read::<String>(&bytes[..cut]).unwrap();
                assert_eq!(pages.records, WORDS[..ends.iter().filter(|&&end| end <= cut).count()]);
                assert_eq!(pages.complaint(book).is_some(), !ends.contains(&cut), "cut at {cut}");
            }
        }
    }

    #[test]
    fn a_flipped_bit_costs_one_record_and_is_reported() {
        let (sound, ends) = written(Book::Stock);
        for bit in 0..sound.len() * 8 {
            let mut bytes = sound.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let pages = Book::Stock.read::<String>(&bytes).unwrap();
            let hit = ends.iter().filter(|&&end| end <= bit / 8).count();
            assert_eq!(pages.records, [&WORDS[..hit], &WORDS[hit + 1..]].concat());
            assert_eq!(pages.damage.map(|(before, _)| before), Some(hit));
        }
    }

    #[test]
    fn a_later_version_is_named() {
        let mut bytes = Book::View.page(&"value");
        bytes[2] = 2;
        let sum = checksum(&bytes[..8], &bytes[HEAD_BYTES..]);
        bytes[8..HEAD_BYTES].copy_from_slice(&sum);
        let error = Book::View.read::<String>(&bytes).err().unwrap();
        assert_eq!(error, "the file view has format version 2, and this program reads version 1");
    }

    #[test]
    fn names_are_read_back() {
        let names = [Tier::Plain, Tier::Prized].map(|tier| Book::Names(JobId(7), tier));
        let others =
            [Book::Council, Book::View, Book::Stock, Book::Record(JobId(7)), Book::Receipts(JobId(7), 9)];
        for book in others.into_iter().chain(names).chain([Book::Samples, Book::Usage(JobId(7))]) {
            assert_eq!(book.to_string().parse(), Ok(book));
        }
        assert_eq!("council.damaged".parse::<Book>(), Err(()));
    }
}
