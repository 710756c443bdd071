//! The block store: one read-only file or folder for each stored block, under `DIR/blocks`.
//!
//! A block gets its name by a rename once it is whole, so no partial block is ever seen. Its files never change,
//! and may be hard links to those of other blocks.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use ride_overlay::{Member, NodeId};
use ride_site::{Block, BlockId, INLINE_BYTES_MAX, Kind, Stored};

use super::archive::{self, Access};
use super::digest::Summary;
use super::files::{self, Context, Scratch};
use super::frames::FrameReader;
use super::lock;

/// A block's number is the node's boot number, followed by this many bits of a counter.
const COUNTER_BITS: u32 = 40;

/// Dropping it waits until the freed blocks are removed.
pub struct Store {
    shelf: Arc<Shelf>,
    holder: NodeId,
    /// The node as messages name it.
    node: String,
    next_number: AtomicU64,
    sweeper: Option<(Sender<BlockId>, JoinHandle<()>)>,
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
    /// Opens `dir/blocks`, and removes all blocks but `keep`. `me.boot` is a count of starts, below 2^24.
    pub fn open(dir: &Path, me: &Member, keep: &HashSet<BlockId>) -> io::Result<Arc<Self>> {
        let first_number = me.boot.checked_mul(1 << COUNTER_BITS);
        let first_number = first_number
            .ok_or_else(|| files::invalid(format!("the boot number {} is too large", me.boot)))?;
        let folder = Self::folder(dir)?;
        unlisted(&folder, keep)?.into_iter().for_each(|name| files::discard(&folder.join(name)));
        let shelf = Arc::new(Shelf { folder, freed: Mutex::default(), naming: Mutex::default() });
        let (sender, freed) = mpsc::channel();
        let theirs = shelf.clone();
        let sweep = move || freed.into_iter().for_each(|id| theirs.sweep(id));
        let thread = std::thread::Builder::new().name("sweeper".into()).spawn(sweep)?;
        Ok(Arc::new(Self {
            shelf,
            holder: me.id,
            node: me.to_string(),
            next_number: first_number.into(),
            sweeper: Some((sender, thread)),
        }))
    }

    /// Moves what [`Store::open`] would remove to the folder `aside`.
    pub fn set_aside(dir: &Path, keep: &HashSet<BlockId>, aside: &Path) -> io::Result<()> {
        let folder = Self::folder(dir)?;
        files::make_private(aside)?;
        unlisted(&folder, keep)?
            .into_iter()
            .try_for_each(|name| fs::rename(folder.join(&name), aside.join(&name)))
    }

    fn folder(dir: &Path) -> io::Result<PathBuf> {
        let folder = std::path::absolute(dir.join("blocks"))?;
        files::make_private(&folder).map(|()| folder)
    }

    /// Makes a new block of this node from a stream that [`pack`](super::pack) wrote.
    pub fn ingest(&self, reader: impl Read) -> io::Result<Block> {
        let stream = FrameReader::open(reader);
        stream.and_then(|(kind, frames)| self.make(kind, frames)).context(|| self.cannot_store())
    }

    /// Stores a copy of a block from a stream that [`Store::send`] wrote.
    pub fn receive(&self, stored: &Stored, reader: impl Read) -> io::Result<()> {
        let attempt = || {
            let copy = self.scratch();
            archive::extract_checked(stored, reader, copy.path(), Access::ReadOnly)?;
            let _naming = lock(&self.shelf.naming);
            lock(&self.shelf.freed).remove(&stored.id);
            let path = self.path(stored.id);
            if path.try_exists()? { Ok(()) } else { fs::rename(copy.path(), path) }
        };
        attempt().context(|| self.cannot_store())
    }

    /// Writes a block stream. The error is `NotFound`, with nothing written, if the block is not here.
    pub fn send(&self, id: BlockId, writer: impl Write) -> io::Result<()> {
        if !self.contains(id) {
            return Err(io::Error::new(
                ErrorKind::NotFound,
                format!("node {} no longer has the block", self.node),
            ));
        }
        let path = self.path(id);
        archive::write_stream(&path, writer)
            .context(|| format!("node {} cannot send {}", self.node, path.display()))
    }

    pub fn contains(&self, id: BlockId) -> bool {
        let freed = lock(&self.shelf.freed).contains(&id);
        !freed && self.path(id).exists()
    }

    /// Removes a block or a copy, if it is here. Returns at once.
    pub fn free(&self, id: BlockId) {
        lock(&self.shelf.freed).insert(id);
        if let Some((sweeper, _)) = &self.sweeper {
            let _ = sweeper.send(id);
        }
    }

    pub(super) fn path(&self, id: BlockId) -> PathBuf {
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
        let id = BlockId { holder: self.holder, number: self.next_number.fetch_add(1, Ordering::Relaxed) };
        fs::rename(block.path(), self.path(id))?;
        Ok(Block::Stored(Arc::new(Stored { id, kind, size, digest })))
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

fn unlisted(folder: &Path, keep: &HashSet<BlockId>) -> io::Result<Vec<OsString>> {
    let keep: HashSet<OsString> = keep.iter().map(|&id| file_name(id).into()).collect();
    let entries = fs::read_dir(folder).context(|| format!("cannot list {}", folder.display()))?;
    let names: Vec<_> = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    Ok(names.into_iter().filter(|name| !keep.contains(name)).collect())
}

fn file_name(id: BlockId) -> String {
    format!("{}-{:x}", id.holder, id.number)
}
