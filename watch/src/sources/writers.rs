//! Telling files apart, whether one has changed, and whether a process here has it open for writing.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Inode(u64, u64);

/// In seconds and nanoseconds.
pub type Time = (i64, i64);

#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub inode: Inode,
    pub size: u64,
    modified: Time,
}

impl Inode {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }

    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        Some(Self::of(&fs::metadata(path).ok()?))
    }
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: Inode::of(metadata),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }
}

/// Opens a regular file for reading. Nothing else is opened, since that could wake a pipe's writer or move a tape.
pub fn open(path: &Path) -> io::Result<(File, Metadata)> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it is no regular file"));
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    Ok((file, metadata))
}

/// What a process has open for writing.
pub fn written_by(pid: i32) -> impl Iterator<Item = Inode> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let writable = links.filter(|link| link.metadata().is_ok_and(|link| link.mode() & libc::S_IWUSR != 0));
    writable.filter_map(|link| Inode::at(link.path()))
}

/// The same for all processes that this one may look into.
pub fn written_by_any() -> impl Iterator<Item = Inode> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).flat_map(written_by)
}
