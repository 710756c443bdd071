//! Keeping what a volunteer has sent.

use std::io::{self, Read};

use ride_site::{Block, Kind, Task};

use super::frames::FrameReader;
use super::{Logs, Store};

impl Store {
    /// Like [`Store::ingest`], but it reads at most `folder_bytes_max` of a folder. The archive's reader holds its names
    /// in memory.
    pub(crate) fn ingest_untrusted(&self, reader: impl Read, folder_bytes_max: u64) -> io::Result<Block> {
        let (kind, frames) = FrameReader::open(reader)?;
        self.make(kind, frames.take(if kind == Kind::Folder { folder_bytes_max } else { u64::MAX }))
    }

    /// How many bytes are free on its disk, if the file system tells.
    pub(crate) fn room(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(self.folder()).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

impl Logs {
    /// Keeps the output of a task that ran elsewhere.
    pub(crate) fn record(&self, task: &Task, output: &[u8]) {
        self.begin(task).write(output);
    }
}
