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
    size: u64,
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

/// When the inode last changed, by its file system's clock.
pub fn time(metadata: &Metadata) -> Time {
    (metadata.ctime(), metadata.ctime_nsec())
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

/// The file behind a process's descriptor, if that can write.
pub fn written_through(pid: i32, fd: i32) -> Option<Inode> {
    let link = format!("/proc/{pid}/fd/{fd}");
    (fs::symlink_metadata(&link).ok()?.mode() & libc::S_IWUSR != 0).then(|| Inode::at(link))?
}

/// What a process has open for writing, with the descriptors.
pub fn written_by(pid: i32) -> impl Iterator<Item = (i32, Inode)> {
    numbers_in(format!("/proc/{pid}/fd")).filter_map(move |fd| Some((fd, written_through(pid, fd)?)))
}

/// The same for all processes that this one may look into.
pub fn written_by_any() -> impl Iterator<Item = Inode> {
    numbers_in("/proc".to_owned()).flat_map(written_by).map(|(_, inode)| inode)
}

pub fn is_at_start(pid: i32, fd: i32) -> bool {
    let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).unwrap_or_default();
    info.split_whitespace().take(2).eq(["pos:", "0"])
}

fn numbers_in(folder: String) -> impl Iterator<Item = i32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
