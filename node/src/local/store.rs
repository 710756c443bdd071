//! The block store: one read-only file or folder for each stored block, under `DIR/blocks`.
//!
//! A block gets its name by a rename once it is whole, so no partial block is ever seen. Its files never change,
//! and may be hard links to those of other blocks, or until they are synced to those of another store.
//!
//! A crash may have torn the blocks that were there at the start. They are in doubt until their first use has
//! checked them against their digests.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use ride_overlay::{Member, NodeId};
use ride_site::{Block, BlockId, INLINE_BYTES_MAX, Kind, Miss, Stored};

use super::archive::{self, Access};
use super::digest::{Summary, summarise};
use super::files::{self, Context, Scratch};
use super::frames::FrameReader;
use super::{durable, lock};

/// A block's number is the node's boot number, followed by this many bits of a counter.
const COUNTER_BITS: u32 = 40;
const UNREMOVED_MAX: usize = 2;
/// A smaller file of another store is copied in a moment, and then cannot be damaged together with it.
const SHARED_BYTES_MIN: u64 = 8 << 20;
const FOLDER: &str = "blocks";

/// Dropping it waits until the freed blocks are removed.
pub struct Store {
    shelf: Arc<Shelf>,
    maker: NodeId,
    /// The node as messages name it.
    node: String,
    next_number: AtomicU64,
    /// Whether each block in doubt has proved sound. Never locked across a disk operation.
    doubted: Mutex<HashMap<BlockId, Arc<OnceLock<bool>>>>,
    /// The blocks that may be one file with another store's. Never locked across a disk operation.
    shared: Mutex<HashSet<BlockId>>,
    was_full: AtomicBool,
    sweeper: Option<(Sender<Sweep>, JoinHandle<()>)>,
}

enum Sweep {
    Block(BlockId),
    /// Is dropped when its turn comes.
    Mark(Sender<()>),
}

/// What the store shares with the thread that removes blocks.
struct Shelf {
    folder: PathBuf,
    /// Freed blocks that are still on the disk. Never locked across a disk operation.
    freed: Mutex<HashSet<BlockId>>,
    /// Held while a block's name is given or taken away, so that a late removal cannot hit a newer copy.
    naming: Mutex<()>,
}

impl Store {
    /// Opens `dir/blocks`, links in the blocks of the node folders in `inherit`, and lists all that it has.
    /// `me.boot` is a count of starts, below 2^23.
    pub fn open(dir: &Path, me: &Member, inherit: &[PathBuf]) -> io::Result<(Arc<Self>, Vec<BlockId>)> {
        if me.boot >= 1 << (63 - COUNTER_BITS) {
            return Err(files::invalid(format!("the boot number {} is too large", me.boot)));
        }
        let folder = std::path::absolute(dir.join(FOLDER))?;
        files::make_private(&folder)?;
        inherit.iter().for_each(|other| link_in(&other.join(FOLDER), &folder));
        let blocks = list(&folder).context(|| format!("cannot list {}", folder.display()))?;
        // Links to the blocks of earlier runs are meant to last.
        let is_shared = |id: &BlockId| {
            let has_twin = |file: fs::Metadata| file.is_file() && file.nlink() > 1;
            inherit.is_empty()
                && id.maker != me.id
                && fs::metadata(folder.join(file_name(*id))).is_ok_and(has_twin)
        };
        let shared = blocks.iter().copied().filter(is_shared).collect();
        let shelf = Arc::new(Shelf { folder, freed: Mutex::default(), naming: Mutex::default() });
        let (sender, sweeps) = mpsc::channel();
        let theirs = shelf.clone();
        let sweep = move |sweep| match sweep {
            Sweep::Block(id) => theirs.sweep(id),
            Sweep::Mark(passed) => drop(passed),
        };
        let thread = std::thread::Builder::new()
            .name("sweeper".into())
            .spawn(move || sweeps.into_iter().for_each(sweep))?;
        let store = Self {
            shelf,
            maker: me.id,
            node: me.to_string(),
            next_number: (me.boot << COUNTER_BITS).into(),
            doubted: Mutex::new(blocks.iter().map(|&id| (id, Arc::default())).collect()),
            shared: Mutex::new(shared),
            was_full: AtomicBool::new(false),
            sweeper: Some((sender, thread)),
        };
        Ok((Arc::new(store), blocks))
    }

    /// Makes a new block of this node from a stream that [`pack`](super::pack) wrote.
    pub fn ingest(&self, reader: impl Read) -> io::Result<Block> {
        let stream = FrameReader::open(reader);
        stream.and_then(|(kind, frames)| self.make(kind, frames)).context(|| self.cannot_store())
    }

    /// Stores a copy of a block from a stream that [`Store::send`] wrote, in place of one that is in doubt.
    pub fn receive(&self, stored: &Stored, reader: impl Read) -> io::Result<()> {
        self.install(stored, |copy| archive::extract_checked(stored, reader, copy, Access::ReadOnly))
    }

    /// Like [`Store::receive`], from the block's path in another store on this machine.
    pub fn take_from(&self, stored: &Stored, source: &Path) -> io::Result<()> {
        let me = rustix::process::geteuid().as_raw();
        self.install(stored, |copy| {
            files::replicate(source, copy, |file, metadata, to| {
                let may_link = file.is_root() && metadata.len() >= SHARED_BYTES_MIN && metadata.uid() == me;
                if may_link && fs::hard_link(file.source, to).is_ok() {
                    lock(&self.shared).insert(stored.id);
                    return Ok(());
                }
                files::copy(file.source, to)
            })?;
            archive::check(&summarise(copy)?, stored)
        })
    }

    /// Has `write` make a sound copy at a scratch path, and gives that the block's name.
    fn install(&self, stored: &Stored, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let attempt = || {
            self.make_room();
            let (copy, rubbish) = (self.scratch(), self.scratch());
            write(copy.path())?;
            let _naming = lock(&self.shelf.naming);
            if self.seems_whole(stored) && !lock(&self.doubted).contains_key(&stored.id) {
                return Ok(());
            }
            let path = self.path(stored.id);
            if path.try_exists()? {
                fs::rename(&path, rubbish.path())?;
            }
            fs::rename(copy.path(), path)?;
            lock(&self.shelf.freed).remove(&stored.id);
            lock(&self.doubted).remove(&stored.id);
            Ok(())
        };
        let received = attempt().context(|| self.cannot_store());
        if received.as_ref().is_err_and(files::is_disk_full) {
            self.note_full_disk();
        }
        received
    }

    /// Writes a block stream. The error is `NotFound`, with nothing written, if the block is not here.
    pub fn send(&self, id: BlockId, writer: impl Write) -> io::Result<()> {
        if !self.contains(id) {
            return Err(io::Error::new(ErrorKind::NotFound, self.lacks()));
        }
        let path = self.path(id);
        archive::write_stream(&path, writer, || Ok(()))
            .context(|| format!("node {} cannot send {}", self.node, path.display()))
    }

    pub fn contains(&self, id: BlockId) -> bool {
        let freed = lock(&self.shelf.freed).contains(&id);
        !freed && self.path(id).exists()
    }

    /// Whether the block is here and sound. Only one that is in doubt is read, and only once.
    pub fn check(&self, stored: &Stored) -> Result<(), Miss> {
        let doubt = lock(&self.doubted).get(&stored.id).cloned();
        let path = self.path(stored.id);
        let matches = || summarise(&path).is_ok_and(|found| found.describes(stored));
        if !self.seems_whole(stored) || doubt.as_ref().is_some_and(|verdict| !verdict.get_or_init(matches)) {
            let damaged = || format!("on node {}, {} does not match its digest", self.node, path.display());
            return Err(Miss::Spoilt(
                stored.id,
                if self.contains(stored.id) { damaged() } else { self.lacks() },
            ));
        }
        if doubt.is_some() {
            lock(&self.doubted).remove(&stored.id);
        }
        Ok(())
    }

    /// Has the next check read the block.
    pub fn doubt(&self, id: BlockId) {
        if self.contains(id) {
            lock(&self.doubted).insert(id, Arc::default());
        }
    }

    /// Makes those of the blocks that are here durable, with their names.
    pub fn sync(&self, blocks: &[BlockId]) -> io::Result<()> {
        let own = blocks.iter().try_for_each(|&id| self.unshare(id));
        own.and_then(|()| durable::sync(&self.shelf.folder, blocks.iter().map(|&id| self.path(id))))
            .context(|| self.cannot_store())
    }

    /// Two keepers must not have one file between them.
    fn unshare(&self, id: BlockId) -> io::Result<()> {
        if !lock(&self.shared).contains(&id) {
            return Ok(());
        }
        let copy = self.scratch();
        let copied = files::copy(&self.path(id), copy.path());
        let _naming = lock(&self.shelf.naming);
        if self.contains(id) {
            copied.and_then(|()| fs::rename(copy.path(), self.path(id)))?;
        }
        lock(&self.shared).remove(&id);
        Ok(())
    }

    /// Removes a block or a copy, if it is here. Returns at once.
    pub fn free(&self, id: BlockId) {
        lock(&self.shelf.freed).insert(id);
        lock(&self.doubted).remove(&id);
        lock(&self.shared).remove(&id);
        self.sweep(Sweep::Block(id));
    }

    /// Waits until the blocks freed so far are gone from the disk.
    pub fn await_removals(&self) {
        let (mark, passed) = mpsc::channel();
        self.sweep(Sweep::Mark(mark));
        let _ = passed.recv();
    }

    /// From now on the room of freed blocks is needed at once.
    pub(super) fn note_full_disk(&self) {
        self.was_full.store(true, Ordering::Relaxed);
    }

    /// Comes before anything that needs room. On a busy disk, blocks can be made faster than they are removed.
    pub(super) fn make_room(&self) {
        let is_behind = lock(&self.shelf.freed).len() > UNREMOVED_MAX;
        if is_behind || self.was_full.load(Ordering::Relaxed) {
            self.await_removals();
        }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.shelf.folder
    }

    pub(crate) fn path(&self, id: BlockId) -> PathBuf {
        self.shelf.folder.join(file_name(id))
    }

    pub(super) fn scratch(&self) -> Scratch {
        Scratch::within(&self.shelf.folder)
    }

    /// Makes a new block from a file's bytes or a folder's archive.
    pub(super) fn make(&self, kind: Kind, mut content: impl Read) -> io::Result<Block> {
        let mut head = Vec::new();
        if kind != Kind::Folder
            && content.by_ref().take(INLINE_BYTES_MAX as u64 + 1).read_to_end(&mut head)? <= INLINE_BYTES_MAX
        {
            return Ok(Block::Inline { bytes: head[..].into(), executable: kind == Kind::Executable });
        }
        let block = self.scratch();
        let summary = archive::extract(kind, head.chain(content), block.path(), Access::ReadOnly, u64::MAX)?;
        self.adopt(block, summary)
    }

    /// Makes a new block that shares the files of another.
    pub(super) fn link(&self, stored: &Stored) -> io::Result<Block> {
        let block = self.scratch();
        files::replicate(&self.path(stored.id), block.path(), |file, _, to| {
            files::link_or_copy(file.source, to)
        })?;
        self.adopt(block, Summary { kind: stored.kind, size: stored.size, digest: stored.digest })
    }

    /// Makes a new block of what lies at a scratch path.
    pub(super) fn adopt(&self, block: Scratch, Summary { kind, size, digest }: Summary) -> io::Result<Block> {
        let id = BlockId { maker: self.maker, number: self.next_number.fetch_add(1, Ordering::Relaxed) };
        fs::rename(block.path(), self.path(id))?;
        Ok(Block::Stored(Arc::new(Stored::new(id, kind, size, digest))))
    }

    fn seems_whole(&self, stored: &Stored) -> bool {
        let freed = lock(&self.shelf.freed).contains(&stored.id);
        let fits = |found: fs::Metadata| stored.kind == Kind::Folder || found.len() == stored.size;
        !freed && self.path(stored.id).metadata().is_ok_and(fits)
    }

    fn sweep(&self, sweep: Sweep) {
        if let Some((sweeper, _)) = &self.sweeper {
            let _ = sweeper.send(sweep);
        }
    }

    fn lacks(&self) -> String {
        format!("node {} no longer has the block", self.node)
    }

    fn cannot_store(&self) -> String {
        format!("node {} cannot store a block in {}", self.node, self.shelf.folder.display())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.sweeper.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

impl Shelf {
    fn sweep(&self, id: BlockId) {
        // Declared first, so that the slow removal happens after the lock is released.
        let rubbish = Scratch::within(&self.folder);
        let _naming = lock(&self.naming);
        if lock(&self.freed).contains(&id) {
            let path = self.folder.join(file_name(id));
            // Even a rename can need room that a full disk lacks.
            if fs::rename(&path, rubbish.path()).is_err() {
                files::discard(&path);
            }
            lock(&self.freed).remove(&id);
        }
    }
}

/// Also removes what a crash left unfinished.
fn list(folder: &Path) -> io::Result<Vec<BlockId>> {
    let mut blocks = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        match name.to_str() {
            Some(name) if name.starts_with(files::SCRATCH_PREFIX) => files::discard(&folder.join(name)),
            name => blocks.extend(name.and_then(block_named)),
        }
    }
    blocks.sort();
    Ok(blocks)
}

/// The other store may be in use or be removed meanwhile. A block that is missed is made again, and one that is
/// caught in part fails its check.
fn link_in(other: &Path, folder: &Path) {
    for entry in fs::read_dir(other).into_iter().flatten().flatten() {
        let Some(id) = entry.file_name().to_str().and_then(block_named) else { continue };
        let (from, to) = (entry.path(), folder.join(file_name(id)));
        if fs::hard_link(&from, &to).is_ok() || to.exists() {
            continue;
        }
        let block = Scratch::within(folder);
        let linked =
            files::replicate(&from, block.path(), |file, _, to| files::link_or_copy(file.source, to));
        if let Err(error) = linked.and_then(|()| fs::rename(block.path(), to)) {
            tracing::info!("cannot inherit {}: {error}", from.display());
        }
    }
}

fn file_name(id: BlockId) -> String {
    format!("{}-{:x}", id.maker, id.number)
}

fn block_named(name: &str) -> Option<BlockId> {
    let (maker, number) = name.split_once('-')?;
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    Some(BlockId { maker: NodeId(hex(maker)?), number: hex(number)? }).filter(|&id| file_name(id) == name)
}
