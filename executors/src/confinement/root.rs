//! Builds the tree of files that confined code sees.
//!
//! Other code may be changing a folder that both can write to, so no path is followed through a symbolic link, and
//! each mount is made on a descriptor.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, openat, openat2, symlinkat};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};
use rustix::process::umask;

use super::{Showing, cannot};
use crate::mount::set_attributes;

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
const PLACE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

struct Root {
    top: OwnedFd,
    /// The file systems that hold only mount points. They become read-only in the end.
    frames: Vec<OwnedFd>,
}

/// Gives its top. It lacks only `/proc`, which a process inside must mount.
pub fn build(places: &[(OsString, Showing)]) -> io::Result<OwnedFd> {
    let mask = umask(Mode::empty());
    let mut root = Root::new().map_err(cannot("mount a root for the code"))?;
    for (at, (path, showing)) in places.iter().enumerate() {
        let (path, next) = (Path::new(path), places.get(at + 1));
        let holds_more = next.is_some_and(|(next, _)| Path::new(next).starts_with(path));
        match root.show(path, showing, holds_more) {
            Err(error)
                if matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::NOENT | Errno::LOOP | Errno::NOTDIR)
                ) => {}
            shown => shown.map_err(cannot(format_args!("mount {}", path.display())))?,
        }
    }
    umask(mask);
    for frame in root.frames.iter().chain([&root.top]) {
        set_attributes(frame.as_fd(), c"", libc::MOUNT_ATTR_RDONLY, libc::AT_EMPTY_PATH)
            .map_err(cannot("make a mount read-only"))?;
    }
    Ok(root.top)
}

/// It shows the processes of the caller's namespace, and of those only the ones that the reader may trace.
pub fn mount_proc(root: BorrowedFd) -> io::Result<()> {
    attach(&new_mount("proc", &[("hidepid", "2")])?, &openat(root, "proc", PLACE, Mode::empty())?)
}

impl Root {
    /// The tree lies in a folder of a file system that covers the machine's root. So nothing is above it, even for a
    /// descriptor that is passed to other confined code. And the kernel gives no user namespace to a process whose root
    /// is not the topmost. This process keeps the root that it had.
    fn new() -> io::Result<Self> {
        let (cover, top) = (new_mount("tmpfs", &[("mode", "111")])?, new_mount("tmpfs", &[("mode", "755")])?);
        attach(&cover, &find(CWD, "/".as_ref())?)?;
        attach(&top, &make(cover.as_fd(), "root".as_ref(), FileType::Directory)?)?;
        let root = Self { top, frames: vec![cover] };
        root.make("/proc".as_ref(), FileType::Directory)?;
        for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
            root.bind(device, device, libc::MOUNT_ATTR_RDONLY)?;
        }
        LINKS.iter().try_for_each(|(path, target)| root.link(path.as_ref(), target.as_ref()))?;
        for (path, kind, option) in
            [("/dev/shm", "tmpfs", ("mode", "1777")), ("/dev/pts", "devpts", ("ptmxmode", "666"))]
        {
            attach(&new_mount(kind, &[option])?, &root.make(path.as_ref(), FileType::Directory)?)?;
        }
        Ok(root)
    }

    /// `holds_more` tells whether further places lie within it.
    fn show(&mut self, path: &Path, showing: &Showing, holds_more: bool) -> io::Result<()> {
        match showing {
            Showing::Read => self.bind(path, path, libc::MOUNT_ATTR_RDONLY),
            Showing::Write => self.bind(path, path, 0),
            Showing::Instead(source) => self.bind(source.as_ref(), path, 0),
            Showing::Link(target) => self.link(path, target),
            Showing::Hidden => {
                let point = match holds_more {
                    true => self.make(path, FileType::Directory)?,
                    false => find(self.top.as_fd(), path.strip_prefix("/").unwrap_or(path))?,
                };
                if kind_of(&point)? != FileType::Directory {
                    return self.bind(DEVICES[0].as_ref(), path, libc::MOUNT_ATTR_RDONLY);
                }
                let mask = new_mount("tmpfs", &[("mode", "111")])?;
                attach(&mask, &point)?;
                self.frames.push(mask);
                Ok(())
            }
        }
    }

    fn bind(&self, source: &Path, path: &Path, attributes: u64) -> io::Result<()> {
        let source = find(CWD, source)?;
        let whole = OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
        let copy = open_tree(
            &source,
            "",
            whole | OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
        )?;
        let attributes = attributes | libc::MOUNT_ATTR_NOSUID;
        set_attributes(copy.as_fd(), c"", attributes, libc::AT_EMPTY_PATH | libc::AT_RECURSIVE)?;
        attach(&copy, &self.make(path, kind_of(&source)?)?)
    }

    fn link(&self, path: &Path, target: &OsStr) -> io::Result<()> {
        let folder = self.make(path.parent().unwrap_or(path), FileType::Directory)?;
        match symlinkat(target, folder, path.file_name().unwrap_or_default()) {
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made?),
        }
    }

    /// What is at a path, or else a new mount point of that kind.
    fn make(&self, path: &Path, kind: FileType) -> io::Result<OwnedFd> {
        let (mut found, mut names) = (self.top.try_clone()?, path.iter().skip(1).peekable());
        while let Some(name) = names.next() {
            found =
                make(found.as_fd(), name, if names.peek().is_some() { FileType::Directory } else { kind })?;
        }
        Ok(found)
    }
}

fn make(folder: BorrowedFd, name: &OsStr, kind: FileType) -> io::Result<OwnedFd> {
    match find(folder, name.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        found => return found,
    }
    match kind {
        FileType::Directory => mkdirat(folder, name, Mode::from_raw_mode(0o555))?,
        _ => drop(openat(folder, name, OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::empty())?),
    }
    find(folder, name.as_ref())
}

fn find(folder: BorrowedFd, path: &Path) -> io::Result<OwnedFd> {
    Ok(openat2(folder, path, PLACE, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn kind_of(found: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(found)?.st_mode))
}

fn new_mount(kind: &str, options: &[(&str, &str)]) -> io::Result<OwnedFd> {
    let system = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&system, "source", kind)?;
    options.iter().try_for_each(|(name, value)| fsconfig_set_string(&system, *name, *value))?;
    fsconfig_create(&system)?;
    Ok(fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)?)
}

fn attach(mount: &OwnedFd, point: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, "", point, "", flags)?)
}
