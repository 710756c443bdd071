//! Blocks' sizes and digests.
//!
//! A file's digest is the BLAKE3 hash of its bytes. A folder's covers the names, bytes, executable bits and link
//! targets of its entries in the order of [`walk`], and neither times nor owners.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use ride_site::{Kind, Stored};

use super::files::{Content, Context, is_executable, walk};
use super::tree_hash;

/// Large enough for the hash to use its widest instructions, and small enough to stay in the cache.
pub const BUFFER_BYTES: usize = 128 << 10;
/// A small file is not worth clearing the whole buffer for.
const FIRST_BUFFER_BYTES: usize = 16 << 10;
/// What one thread hands to another at a time, and how many of those there are.
const LOAD_BYTES: usize = 2 << 20;
const LOADS: usize = 3;

/// What is known of a block before it has an id.
#[derive(Debug, PartialEq)]
pub struct Summary {
    pub kind: Kind,
    pub size: u64,
    pub digest: [u8; 32],
}

impl Summary {
    pub fn describes(&self, stored: &Stored) -> bool {
        (self.kind, self.size, self.digest) == (stored.kind, stored.size, stored.digest)
    }
}

pub fn file_kind(executable: bool) -> Kind {
    if executable { Kind::Executable } else { Kind::File }
}

pub struct Digest {
    kind: Kind,
    hasher: blake3::Hasher,
    size: u64,
    buffer: Vec<u8>,
}

impl Digest {
    pub fn new(kind: Kind) -> Self {
        let hasher = match kind {
            Kind::Folder => blake3::Hasher::new_derive_key("RiDE folder digest, version 1"),
            Kind::File | Kind::Executable => blake3::Hasher::new(),
        };
        Self { kind, hasher, size: 0, buffer: vec![0; FIRST_BUFFER_BYTES] }
    }

    pub fn add_folder(&mut self, name: &Path) {
        self.add_entry(b'd', name, 0);
    }

    /// The file's `size` bytes must be poured next.
    pub fn add_file(&mut self, name: &Path, executable: bool, size: u64) {
        self.add_entry(if executable { b'x' } else { b'f' }, name, size);
    }

    pub fn add_link(&mut self, name: &Path, target: &Path) {
        let target = target.as_os_str().as_bytes();
        self.add_entry(b'l', name, target.len() as u64);
        self.hasher.update(target);
    }

    fn add_entry(&mut self, tag: u8, name: &Path, length: u64) {
        self.hasher
            .update(&[tag])
            .update(name.as_os_str().as_bytes())
            .update(&[0])
            .update(&length.to_le_bytes());
    }

    /// Copies a file's bytes, and counts and hashes them on the way.
    pub fn pour(&mut self, mut reader: impl Read, mut writer: impl Write) -> io::Result<()> {
        loop {
            let bytes = match reader.read(&mut self.buffer) {
                Ok(0) => return Ok(()),
                Ok(length) => &self.buffer[..length],
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            self.hasher.update(bytes);
            self.size += bytes.len() as u64;
            writer.write_all(bytes)?;
            if bytes.len() == self.buffer.len() {
                self.buffer.resize(BUFFER_BYTES, 0);
            }
        }
    }

    /// Like [`Digest::pour`], while another thread writes.
    pub fn pour_on_two_threads(
        &mut self,
        mut reader: impl Read,
        mut writer: impl Write + Send,
    ) -> io::Result<()> {
        thread::scope(|scope| {
            let ((fill, filled), (empty, emptied)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
            (0..LOADS).for_each(|_| _ = empty.send(vec![0; LOAD_BYTES]));
            let write = move || {
                filled.into_iter().try_for_each(|load| writer.write_all(&load).map(|()| _ = empty.send(load)))
            };
            let writing = thread::Builder::new().name("writer".into()).spawn_scoped(scope, write)?;
            // No load comes back once a write has failed.
            for mut load in emptied {
                let length = self.fill(&mut reader, &mut load)?;
                load.truncate(length);
                if fill.send(load).is_err() || length < LOAD_BYTES {
                    break;
                }
            }
            drop(fill);
            writing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Hashes each part while it is still in the cache. Gives less than all only at the reader's end.
    fn fill(&mut self, reader: &mut impl Read, load: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < load.len() {
            let room = &mut load[filled..LOAD_BYTES.min(filled + BUFFER_BYTES)];
            match reader.read(room) {
                Ok(0) => break,
                Ok(length) => {
                    self.hasher.update(&room[..length]);
                    filled += length;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.size += filled as u64;
        Ok(filled)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn finish(self) -> Summary {
        Summary { kind: self.kind, size: self.size, digest: self.hasher.finalize().into() }
    }
}

pub fn kind_of(path: &Path) -> io::Result<Kind> {
    path.metadata().map(|metadata| kind_by(&metadata))
}

fn kind_by(metadata: &Metadata) -> Kind {
    if metadata.is_dir() { Kind::Folder } else { file_kind(is_executable(metadata)) }
}

pub fn summarise(path: &Path) -> io::Result<Summary> {
    let metadata = path.metadata()?;
    let (kind, size) = (kind_by(&metadata), metadata.len());
    if metadata.is_file() && size >= tree_hash::BYTES_MIN {
        let digest = File::open(path).and_then(|file| tree_hash::hash(&file, size));
        return Ok(Summary { kind, size, digest: digest.context(|| path.display())? });
    }
    let mut digest = Digest::new(kind);
    walk(path, &mut |entry| {
        match &entry.content {
            Content::Folder if entry.is_root() => {}
            Content::Folder => digest.add_folder(entry.name),
            Content::Link(target) => digest.add_link(entry.name, target),
            Content::File(metadata) => {
                if !entry.is_root() {
                    digest.add_file(entry.name, is_executable(metadata), metadata.len());
                }
                digest.pour(File::open(entry.source).context(|| entry.source.display())?, io::sink())?;
            }
        }
        Ok(())
    })?;
    Ok(digest.finish())
}
