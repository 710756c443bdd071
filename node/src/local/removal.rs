//! Removes folders that code has made, and may still be changing: however deep they nest, whatever their modes, and
//! through no symbolic link.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, fstat, openat, renameat, unlinkat};
use rustix::io::Errno;

use super::files::{invalid, names, path_of, scratch_name, set_mode};

/// A folder that lies deeper is moved to the top, for the next round.
const DEPTH_MAX: usize = 64;
const ROUNDS_MAX: usize = 100_000;

/// Removes a file or a folder, even one that denies its owner access. It follows no link.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound && fs::symlink_metadata(path)?.is_dir() => {
            empty(path).and_then(|()| fs::remove_dir(path))
        }
        other => other,
    };
    unless_gone(removed)
}

/// Removes all that is in a folder.
pub fn empty(folder: &Path) -> io::Result<()> {
    for _ in 0..ROUNDS_MAX {
        let (top, mut has_moved) = (enter(CWD, folder.as_ref())?, false);
        clear(top.as_fd(), top.as_fd(), 0, &mut has_moved)?;
        if !has_moved {
            return Ok(());
        }
    }
    Err(invalid("its folders nest too deep"))
}

fn clear(folder: BorrowedFd, top: BorrowedFd, depth: usize, has_moved: &mut bool) -> io::Result<()> {
    let mut take = |name: &OsStr| -> io::Result<()> {
        match unlinkat(folder, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            unlinked => return Ok(unlinked?),
        }
        let inner = enter(folder, name)?;
        if depth == DEPTH_MAX {
            *has_moved = true;
            return Ok(renameat(folder, name, top, scratch_name())?);
        }
        clear(inner.as_fd(), top, depth + 1, has_moved)?;
        Ok(unlinkat(folder, name, AtFlags::REMOVEDIR)?)
    };
    names(folder.try_clone_to_owned()?)?.iter().try_for_each(|name| unless_gone(take(name)))
}

/// Opens a folder, and lets its owner do anything in it.
fn enter(parent: BorrowedFd, name: &OsStr) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let found = openat(parent, name, flags | OFlags::PATH, Mode::empty())?;
    if fstat(&found)?.st_mode & 0o700 != 0o700 {
        // If this fails and matters, what comes next says so.
        let _ = set_mode(&path_of(&found), 0o700);
    }
    Ok(openat(found, ".", flags, Mode::empty())?)
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
