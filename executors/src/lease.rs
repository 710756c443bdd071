//! Asks the kernel whether a file can still change.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

/// The same on every architecture that Rust runs Linux on.
const F_SETSIG: libc::c_int = 10;

/// False only if no process has the file open or mapped for writing, which is when the kernel grants a read lease.
pub fn may_be_open_for_writing(path: &Path) -> bool {
    let Ok(file) = File::open(path) else { return true };
    let fd = file.as_raw_fd();
    // SAFETY: these calls take only integers. Should the lease be broken before the file is closed, the signal is
    // one that is ignored by default, and not SIGIO, which would end the node.
    unsafe {
        libc::fcntl(fd, F_SETSIG, libc::SIGURG) < 0
            || libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK) < 0
            || libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK) < 0
    }
}
