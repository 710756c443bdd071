//! Blocks' sizes and digests.
//!
//! A file's digest is the BLAKE3 hash of its bytes. A folder's covers the names, bytes, executable bits and link
//! targets of its entries in the order of [`walk`], and neither times nor owners.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ride_site::{Kind, Stored};

use super::files::{Content, Context, is_executable, walk};

/// Large enough for the hash to use its widest instructions, and small enough to stay in the cache.
pub const BUFFER_BYTES: usize = 128 << 10;
/// A small file is not worth clearing the whole buffer for.
const FIRST_BUFFER_BYTES: usize = 16 << 10;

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

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn finish(self) -> Summary {
        Summary { kind: self.kind, size: self.size, digest: self.hasher.finalize().into() }
    }
}

pub fn kind_of(path: &Path) -> io::Result<Kind> {
    let metadata = path.metadata()?;
    Ok(if metadata.is_dir() { Kind::Folder } else { file_kind(is_executable(&metadata)) })
}

pub fn summarise(path: &Path) -> io::Result<Summary> {
    let mut digest = Digest::new(kind_of(path)?);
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
