//! Keeps code from all but a list of places, and from every process that is not its own.
//!
//! A confined supervisor makes namespaces once, and stays outside the one for processes. All that it starts lives in
//! them, without capabilities, and as `nobody` if the node is root. Landlock alone would not do: it leaves the modes and
//! times of files open to change, and processes to `renice`, and gives no `/tmp` of one's own.

mod init;
mod interior;
mod root;
mod shared;

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::fs::{FileType, fchown, fstat};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{DumpableBehavior, Gid, Uid, chroot, fchdir, geteuid, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags, unshare_unsafe};
use serde::{Deserialize, Serialize};

pub use self::init::Init;
pub use self::interior::Interior;
use crate::{End, Overlay, mount};

/// The user, and the group, of confined code on a node that is root.
const NOBODY: u32 = 65534;

/// All that confined code has, beside its own `/proc`, `/dev/shm` and a few harmless devices.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    /// Absolute paths through no symbolic link, each before those within it. One that is not there is left out.
    pub places: Vec<(OsString, Showing)>,
    /// It is laid over that folder before the places are shown.
    pub overlay: Option<(OsString, Overlay)>,
    /// If not, it has only a loopback of its own.
    pub has_network: bool,
}

/// What confined code finds at a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Showing {
    Read,
    Write,
    /// This other file or folder, to write to.
    Instead(OsString),
    /// A symbolic link with this target.
    Link(OsString),
    /// A folder that cannot be listed, or an empty file.
    Hidden,
}

/// A supervisor's hold on its confinement.
pub struct Enclosure {
    pub init: Init,
    root: Arc<OwnedFd>,
    namespace: File,
    /// Those of the devices that it shows.
    groups: Vec<Gid>,
}

/// The user and group that confined code runs as, unless those are the node's own.
pub fn confined_user() -> Option<u32> {
    geteuid().is_root().then_some(NOBODY)
}

impl Enclosure {
    /// This process must have one thread. The code ends once `node` is closed for writing at its other end.
    pub fn raise(confinement: &Confinement, node: BorrowedFd) -> Result<Self, End> {
        let refused = |error: io::Error| End::NotStarted(error.to_string());
        let guise = confined_user().map(interior::Guise::of).transpose();
        guise.map(drop).map_err(cannot("run code as the user `nobody`")).map_err(refused)?;
        enter_namespaces(confinement.has_network).map_err(refused)?;
        if let Some((folder, overlay)) = &confinement.overlay {
            mount::lay_over(folder.as_ref(), overlay, confined_user().is_some())
                .map_err(|error| End::NoMount(error.to_string()))?;
        }
        Self::furnish(confinement, node).map_err(refused)
    }

    fn furnish(confinement: &Confinement, node: BorrowedFd) -> io::Result<Self> {
        let root = root::build(&confinement.places)?;
        let namespace = File::open("/proc/self/ns/mnt").map_err(cannot("open the mount namespace"))?;
        give_up_inheritance().map_err(cannot("give up privileges"))?;
        shared::close_keyrings().map_err(cannot("filter system calls"))?;
        shared::close_abstract_sockets().map_err(cannot("apply Landlock"))?;
        let init = Init::start(root.as_fd(), node)?;
        let written = confinement.places.iter().filter(|(_, showing)| *showing == Showing::Write);
        let devices = written.flat_map(|(path, _)| fs::metadata(path));
        let devices = devices.filter(|found| found.file_type().is_char_device() && found.gid() != 0);
        let groups = devices.map(|device| Gid::from_raw(device.gid())).collect();
        Ok(Self { init, root: Arc::new(root), namespace, groups })
    }

    /// What an [`Interior`] is made of.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.root.as_fd(), self.namespace.as_fd()]
    }

    /// Whether the code has anything at this path.
    pub fn shows(&self, path: &Path) -> bool {
        interior::open(self.root.as_fd(), path, rustix::fs::OFlags::PATH).is_ok()
    }

    /// Makes `command` start inside, in `folder`.
    pub fn admit(&self, command: &mut Command, folder: &Path) {
        let (root, groups, folder) = (self.root.clone(), self.groups.clone(), PathBuf::from(folder));
        let before_exec = move || {
            step_inside(root.as_fd())?;
            if let Some(user) = confined_user() {
                for stream in 0..3 {
                    // SAFETY: the standard streams have just been set.
                    hand_over_pipe(unsafe { BorrowedFd::borrow_raw(stream) })?;
                }
                let (user, group) = (Uid::from_raw(user), Gid::from_raw(user));
                thread::set_thread_groups(&groups)?;
                thread::set_thread_res_gid(group, group, group)?;
                thread::set_thread_res_uid(user, user, user)?;
            }
            let none = CapabilitySet::empty();
            thread::set_capabilities(
                None,
                CapabilitySets { effective: none, permitted: none, inheritable: none },
            )?;
            std::env::set_current_dir(&folder)
        };
        // SAFETY: the process that forks has one thread, so the child finds no lock held and may allocate.
        unsafe { command.pre_exec(before_exec) };
    }
}

/// Lets confined code open a pipe by a path, such as `/dev/stdout`.
pub fn hand_over_pipe(pipe: BorrowedFd) -> io::Result<()> {
    match confined_user() {
        Some(user) if FileType::from_raw_mode(fstat(pipe)?.st_mode) == FileType::Fifo => {
            Ok(fchown(pipe, Some(Uid::from_raw(user)), None)?)
        }
        _ => Ok(()),
    }
}

fn enter_namespaces(has_network: bool) -> io::Result<()> {
    let mut kinds = UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    kinds.set(UnshareFlags::NEWNET, !has_network);
    match confined_user() {
        // SAFETY: it does not unshare the table of file descriptors.
        Some(_) => unsafe { unshare_unsafe(kinds) }.map_err(cannot("make namespaces"))?,
        None => mount::unshare_as_user(kinds).map_err(cannot("make a user namespace"))?,
    }
    // What the host mounted later would arrive writable.
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .map_err(cannot("mount in a namespace"))?;
    if has_network { Ok(()) } else { shared::start_loopback().map_err(cannot("start a loopback")) }
}

/// No program that is started from now on gains a right, or gets a descriptor that the node was started with.
fn give_up_inheritance() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    for number in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            Err(rustix::io::Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    // SAFETY: the call takes only integers, and closes nothing in this process.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })
}

/// Until it runs a program, the process has the supervisor's memory and descriptors, so it lets nobody look at those.
fn step_inside(root: BorrowedFd) -> io::Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    fchdir(root)?;
    Ok(chroot(".")?)
}

fn checked(status: libc::c_long) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn cannot<E: Into<io::Error>>(action: impl Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        // Only a limit on namespaces or mounts gives this, and its usual text would be taken for a full disk.
        match error.raw_os_error() {
            Some(libc::ENOSPC) => {
                io::Error::other(format!("cannot {action}: the kernel's limit allows no more"))
            }
            _ => io::Error::other(format!("cannot {action}: {error}")),
        }
    }
}
