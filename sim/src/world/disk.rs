//! Disks. Each book has a queue of its own, so writes to different books overtake each other.
//!
//! A crash loses the queues and may tear the write at the head of each. A power cut also takes back any part of
//! what was not synced.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use ride_site::{BlockId, Book, DiskId, Event, Lookup, Miss, Stored, scan_books};
use tracing::{debug, trace};

use super::{Act, World};

/// So many replacements of a book that were not synced can be taken back.
const VERSIONS_MAX: usize = 3;

#[derive(Default)]
pub struct Disk {
    pub blocks: BTreeMap<BlockId, Held>,
    pub stalled_until: Duration,
    /// The blocks that a power cut has ever spoilt here.
    pub once_spoilt: BTreeSet<BlockId>,
    /// What a power cut could leave of each book. The last is what a reader sees.
    books: BTreeMap<Book, Vec<Version>>,
}

pub struct Held {
    pub block: Arc<Stored>,
    pub synced: bool,
    spoilt: bool,
}

#[derive(Default)]
struct Version {
    /// `None` if the book does not exist.
    bytes: Option<Vec<u8>>,
    /// So many of the bytes are safe, if this version is.
    synced: usize,
}

pub enum Write {
    Append(Vec<u8>),
    /// With `None` it removes the book.
    Replace(Option<Vec<u8>>),
    Sync {
        id: DiskId,
        blocks: Vec<Arc<Stored>>,
    },
    Read(DiskId),
}

#[derive(Default)]
pub struct Queues {
    writes: BTreeMap<Book, VecDeque<Write>>,
    reads: BTreeMap<DiskId, Reading>,
}

struct Reading {
    books_left: usize,
    books: Vec<(Book, Vec<u8>)>,
    /// If the books are read for a search.
    lookup: Option<Arc<Lookup>>,
}

impl Queues {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }
}

impl Disk {
    pub fn books(&self) -> impl Iterator<Item = (Book, &Vec<u8>)> {
        self.books.keys().filter_map(|&book| Some((book, self.book(book)?)))
    }

    fn book(&self, book: Book) -> Option<&Vec<u8>> {
        self.books.get(&book)?.last()?.bytes.as_ref()
    }

    /// Whether some of a book would outlast a power cut.
    pub fn is_safe(&self, book: Book) -> bool {
        self.books.get(&book).is_some_and(|versions| versions.iter().all(|version| version.synced > 0))
    }

    pub fn sound(&self, block: BlockId) -> Option<&Stored> {
        self.blocks.get(&block).filter(|held| !held.spoilt).map(|held| &*held.block)
    }

    pub(super) fn contents(&self) -> ride_site::Disk {
        let mut disk =
            ride_site::Disk { blocks: self.blocks.keys().copied().collect(), ..Default::default() };
        for (book, bytes) in self.books() {
            match book {
                Book::Receipts(..) | Book::Names(..) | Book::Usage(_) => {
                    disk.receipts.push((book, bytes.len() as u64))
                }
                _ => disk.books.push((book, bytes.clone())),
            }
        }
        disk
    }

    /// Gives the bytes that it adds.
    pub(super) fn put(&mut self, block: Arc<Stored>) -> u64 {
        if self.sound(block.id).is_some() {
            return 0;
        }
        let size = block.size;
        self.blocks.insert(block.id, Held { block, synced: false, spoilt: false }).map_or(size, |_| 0)
    }

    fn versions(&mut self, book: Book) -> &mut Vec<Version> {
        self.books.entry(book).or_insert_with(|| vec![Version::default()])
    }

    fn append(&mut self, book: Book, bytes: &[u8]) {
        if self.book(book).is_none() {
            self.replace(book, Some(Vec::new()));
        }
        let last = self.versions(book).last_mut().and_then(|version| version.bytes.as_mut());
        last.expect("the book was just made").extend_from_slice(bytes);
    }

    fn replace(&mut self, book: Book, bytes: Option<Vec<u8>>) {
        let versions = self.versions(book);
        versions.push(Version { synced: bytes.as_ref().map_or(0, Vec::len), bytes });
        if versions.len() > VERSIONS_MAX {
            versions.remove(1);
        }
    }

    fn sync(&mut self, book: Book, blocks: &[Arc<Stored>]) -> Result<(), Miss> {
        let versions = self.versions(book);
        let bytes = versions.pop().and_then(|version| version.bytes);
        *versions = vec![Version { synced: bytes.as_ref().map_or(0, Vec::len), bytes }];
        for block in blocks {
            match self.blocks.get_mut(&block.id).filter(|held| !held.spoilt) {
                Some(held) => held.synced = true,
                None => return Err(Miss::Spoilt(block.id, "The block is missing or damaged.".to_owned())),
            }
        }
        Ok(())
    }

    /// Gives the bytes of the blocks that vanish.
    pub(super) fn lose_power(&mut self, rng: &mut Rng) -> u64 {
        for versions in self.books.values_mut() {
            let position = if rng.bool() { versions.len() - 1 } else { rng.usize(0..versions.len()) };
            let Version { mut bytes, synced } = versions.swap_remove(position);
            if let Some(bytes) = bytes.as_mut().filter(|bytes| bytes.len() > synced) {
                let length = [synced, bytes.len(), rng.usize(synced..=bytes.len())][rng.usize(0..3)];
                bytes.truncate(length);
                let tail = &mut bytes[length.saturating_sub(rng.usize(1..40)).max(synced)..];
                match rng.u32(0..6) {
                    0 => tail.fill(0),
                    1 => rng.fill(tail),
                    _ => {}
                }
            }
            *versions = vec![Version { synced: bytes.as_ref().map_or(0, Vec::len), bytes }];
        }
        let mut lost = 0_u64;
        self.blocks.retain(|_, held| {
            let fate = if held.synced { 0 } else { rng.u32(0..3) };
            held.spoilt |= fate == 1;
            self.once_spoilt.extend(held.spoilt.then_some(held.block.id));
            lost = lost.saturating_add(if fate == 2 { held.block.size } else { 0 });
            fate != 2
        });
        self.stalled_until = Duration::ZERO;
        lost
    }
}

impl World<'_> {
    pub(super) fn queue(&mut self, node: usize, book: Book, write: Write) {
        let queue = self.nodes[node].process.queues.writes.entry(book).or_default();
        queue.push_back(write);
        if queue.len() == 1 {
            self.begin_write(node, book);
        }
    }

    pub(super) fn read(&mut self, node: usize, id: DiskId, books: Vec<Book>, lookup: Option<Arc<Lookup>>) {
        if books.is_empty() {
            return self.post(node, Event::Read { id, books: Vec::new() });
        }
        self.nodes[node]
            .process
            .queues
            .reads
            .insert(id, Reading { books_left: books.len(), books: Vec::new(), lookup });
        books.into_iter().for_each(|book| self.queue(node, book, Write::Read(id)));
    }

    fn begin_write(&mut self, node: usize, book: Book) {
        let disks = &self.scenario.disks;
        let latency = match self.nodes[node].process.queues.writes[&book].front() {
            Some(Write::Sync { .. } | Write::Replace(Some(_))) => disks.sync,
            _ => disks.write,
        };
        let at = self.within(latency) + latency;
        self.plan(at, node, Act::Disk(book));
    }

    /// Completes the write at the head of a book's queue. Appends right behind it go along, as a driver joins them.
    pub(super) fn work_disk(&mut self, position: usize, book: Book) {
        let node = &mut self.nodes[position];
        if node.disk.stalled_until > self.now {
            let at = node.disk.stalled_until;
            return self.plan(at, position, Act::Disk(book));
        }
        let Some(mut queue) = node.process.queues.writes.remove(&book) else { return };
        let mut event = None;
        match queue.pop_front() {
            Some(Write::Append(bytes)) => node.disk.append(book, &bytes),
            Some(Write::Replace(bytes)) => node.disk.replace(book, bytes),
            Some(Write::Sync { id, blocks }) => {
                let result = node.disk.sync(book, &blocks);
                if !blocks.is_empty() {
                    debug!(
                        "has synced {:?}: {result:?}",
                        Vec::from_iter(blocks.iter().map(|block| block.id))
                    );
                }
                event = Some(Event::Synced { id, result });
            }
            Some(Write::Read(id)) => {
                if let Some(mut reading) = node.process.queues.reads.remove(&id) {
                    reading.books.extend(node.disk.book(book).map(|bytes| (book, bytes.clone())));
                    reading.books_left -= 1;
                    if reading.books_left == 0 {
                        event = Some(match reading.lookup {
                            Some(lookup) => {
                                Event::Searched { id, findings: scan_books(&lookup, &reading.books) }
                            }
                            None => Event::Read { id, books: reading.books },
                        });
                    } else {
                        node.process.queues.reads.insert(id, reading);
                    }
                }
            }
            None => {}
        }
        while let Some(Write::Append(bytes)) = queue.pop_front_if(|write| matches!(write, Write::Append(_))) {
            node.disk.append(book, &bytes);
        }
        trace!("has {:?} bytes in the book {book}", node.disk.book(book).map(Vec::len));
        if !queue.is_empty() {
            node.process.queues.writes.insert(book, queue);
            self.begin_write(position, book);
        }
        event.into_iter().for_each(|event| self.post(position, event));
    }

    pub(super) fn tear_writes(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        for (book, queue) in std::mem::take(&mut node.process.queues.writes) {
            if let Some(Write::Append(bytes)) = queue.front() {
                node.disk.append(book, &bytes[..self.rng.usize(0..=bytes.len())]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All that power cuts leave of a book after these writes.
    fn remains(write: impl Fn(&mut Disk)) -> BTreeSet<Option<Vec<u8>>> {
        let cut = |seed| {
            let mut disk = Disk::default();
            write(&mut disk);
            disk.lose_power(&mut Rng::with_seed(seed));
            disk.book(Book::Council).cloned()
        };
        (0..200).map(cut).collect()
    }

    #[test]
    fn a_power_cut_keeps_what_was_synced_and_tears_the_rest() {
        let remains = remains(|disk| {
            disk.append(Book::Council, b"safe");
            disk.sync(Book::Council, &[]).unwrap();
            disk.append(Book::Council, b"torn");
        });
        assert!(remains.iter().all(|bytes| bytes.as_ref().is_some_and(|bytes| bytes.starts_with(b"safe"))));
        for bytes in [&b"safe"[..], b"safeto", b"safetorn", b"safe\0\0\0\0"] {
            assert!(remains.contains(&Some(bytes.to_vec())), "{bytes:?}");
        }
    }

    #[test]
    fn a_replaced_book_is_the_old_one_or_all_of_the_new_one() {
        let remains = remains(|disk| {
            disk.append(Book::Council, b"old");
            disk.sync(Book::Council, &[]).unwrap();
            disk.replace(Book::Council, Some(b"new".to_vec()));
        });
        assert_eq!(remains, [Some(b"new".to_vec()), Some(b"old".to_vec())].into());
    }
}
