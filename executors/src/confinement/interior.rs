//! The node's way to what confined code has written.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FsWord, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, openat2};
use rustix::io::Errno;
use rustix::process::{Gid, getgroups};
use rustix::thread::set_thread_groups;

use super::confined_user;

const SYSFS_MAGIC: FsWord = 0x6265_6572;
/// The kernel asks for another try of a path with `..` whenever anything on the machine is renamed meanwhile.
const TRIES_MAX: usize = 1000;

/// The files as confined code sees them. It outlasts the code.
pub struct Interior {
    root: OwnedFd,
    /// The mounts last as long as this is open.
    _namespace: OwnedFd,
}

/// While this lasts, the thread opens files as another user.
pub(super) struct Guise {
    user: i32,
    group: i32,
    groups: Vec<Gid>,
}

impl Interior {
    pub(crate) fn new([root, namespace]: [OwnedFd; 2]) -> Self {
        Self { root, _namespace: namespace }
    }

    /// Opens only what the code could open itself, wherever its links lead and whatever it does meanwhile.
    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let file = open(self.root.as_fd(), path, flags)?;
        // What these tell depends on who reads them.
        if [PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&fstatfs(&file)?.f_type) {
            return Err(io::Error::other("it lies in /proc or /sys"));
        }
        Ok(file)
    }
}

pub(super) fn open(root: BorrowedFd, path: &Path, flags: OFlags) -> io::Result<File> {
    let _guise = confined_user().map(Guise::of).transpose()?;
    let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let mut tries =
        (0..TRIES_MAX).map(|_| openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), within));
    Ok(tries.find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))?.into())
}

impl Guise {
    pub(super) fn of(user: u32) -> io::Result<Self> {
        let groups = getgroups()?;
        if !groups.is_empty() {
            set_thread_groups(&[])?;
        }
        // SAFETY: these take only integers, and act on this thread alone. Each gives the id that it found.
        let (guise, has_changed) = unsafe {
            let guise = Self { group: libc::setfsgid(user), user: libc::setfsuid(user), groups };
            (guise, libc::setfsuid(user) == user as i32)
        };
        if has_changed { Ok(guise) } else { Err(Errno::PERM.into()) }
    }
}

impl Drop for Guise {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe {
            libc::setfsuid(self.user as u32);
            libc::setfsgid(self.group as u32);
        }
        if !self.groups.is_empty() {
            let _ = set_thread_groups(&self.groups);
        }
    }
}
