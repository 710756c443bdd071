//! A file that holds a little of the disk back, so that the books can still be written when closures have filled it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};

use crate::local::is_disk_full;

pub const FILE_NAME: &str = "ballast";
const BYTES: u64 = 1 << 20;
/// With less room than this, taking it back would undo its release.
const ROOM_BYTES_MIN: u64 = 4 * BYTES;

pub struct Ballast(PathBuf);

impl Ballast {
    pub fn of(dir: &Path) -> Self {
        Self(dir.join(FILE_NAME))
    }

    /// If `write` meets a full disk, releases the ballast and tries once more.
    pub fn spend_on(&self, mut write: impl FnMut() -> io::Result<()>) -> io::Result<()> {
        match write() {
            Err(error) if is_disk_full(&error) => {
                self.release();
                write()
            }
            written => written,
        }
    }

    pub fn release(&self) {
        fs::remove_file(&self.0).ok();
    }

    pub fn restore(&self, room_bytes: u64) {
        if room_bytes >= ROOM_BYTES_MIN
            && let Ok(mut file) = File::create_new(&self.0)
            && fallocate(&file, FallocateFlags::empty(), 0, BYTES).is_err()
            && file.write_all(&vec![0; BYTES as usize]).is_err()
        {
            self.release();
        }
    }
}
