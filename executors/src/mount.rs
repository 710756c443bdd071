//! Keeps code from changing stored blocks and linked files, by mounts in a namespace that only the code lives in. They
//! go away with the code's last process.
//!
//! Under an overlay, writing to a shown file, even as root, changes a private copy, and the file can still be
//! renamed, linked or removed. The files below an overlay may not come and go, so a worker has a read-only mount.

use std::ffi::{CStr, CString, OsString};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind, mount_bind_recursive, mount_change, mount_remount,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::{Mount, Overlay};

/// Without `volatile`, unmounting flushes the whole disk. The others make what the code renames a whole file or
/// folder in its own folder, not a reference that only the overlay can read.
const OPTIONS: &str = "volatile,redirect_dir=nofollow,metacopy=off,index=off";

/// Tells a refused mount from a program that could not be started.
pub struct Refusal(PipeReader);

impl Refusal {
    /// Why the mount failed, if it did. The command must have been dropped.
    pub fn reason(mut self) -> Option<String> {
        let mut reason = String::new();
        self.0.read_to_string(&mut reason).ok()?;
        Some(reason).filter(|reason| !reason.is_empty())
    }
}

/// Makes `command` mount before it starts in `folder`. This process must have one thread.
pub fn arrange(command: &mut Command, folder: &Path, wanted: &[Mount]) -> io::Result<Refusal> {
    let (reader, mut writer) = io::pipe()?;
    let (folder, wanted) = (PathBuf::from(folder), wanted.to_vec());
    let before_exec = move || {
        enter(&folder, &wanted).inspect_err(|error| {
            let _ = write!(writer, "{error}");
        })
    };
    // SAFETY: the process that forks has one thread, so the child finds no lock held and may allocate.
    unsafe { command.pre_exec(before_exec) };
    Ok(Refusal(reader))
}

fn enter(folder: &Path, wanted: &[Mount]) -> io::Result<()> {
    // SAFETY: it does not unshare the table of file descriptors.
    let privileged = unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.is_ok();
    if !privileged {
        unshare_as_user(UnshareFlags::NEWNS)?;
    }
    // Mounts that the host makes later, as an automounter does, still arrive; ours never leaves.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    wanted.iter().try_for_each(|wanted| match wanted {
        Mount::Overlay(overlay) => lay_over(folder, overlay, privileged),
        Mount::ReadOnly(path) => {
            mount_bind(path.as_os_str(), path.as_os_str())?;
            protect(path.as_ref())
        }
        Mount::Inputs(inputs) => show_inputs(folder, inputs),
        Mount::View(path) => show_all(path.as_ref()),
    })
}

/// Makes namespaces within a new one for users, in which this user is the only one.
pub fn unshare_as_user(kinds: UnshareFlags) -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: no kind of namespace has the table of file descriptors.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER | kinds) }?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn show_inputs(folder: &Path, inputs: &[(OsString, OsString)]) -> io::Result<()> {
    // Each bind passes over all that is mounted on its source's mount, so these get a parent of their own.
    mount_bind(folder, folder)?;
    std::env::set_current_dir(folder)?;
    inputs.iter().try_for_each(|(source, target)| {
        mount_bind_recursive(source.as_os_str(), target.as_os_str())?;
        protect_all(target.as_ref()).or_else(|_| protect(target.as_ref()))
    })
}

fn show_all(path: &Path) -> io::Result<()> {
    mount("tmpfs", path.parent().unwrap_or(path), "tmpfs", MountFlags::empty(), c"mode=700")?;
    std::fs::create_dir(path)?;
    mount_bind_recursive("/", path)?;
    protect_all(path)
}

/// Makes a mount and all below it read-only.
fn protect_all(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    set_attributes(rustix::fs::CWD, &path, libc::MOUNT_ATTR_RDONLY, libc::AT_RECURSIVE)
}

/// It needs Linux 5.12.
pub fn set_attributes(folder: BorrowedFd, path: &CStr, attr_set: u64, flags: i32) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let size = size_of_val(&attributes);
    // SAFETY: the call only reads the path and the attributes, which outlive it.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            folder.as_raw_fd(),
            path.as_ptr(),
            flags,
            &raw const attributes,
            size,
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn protect(folder: &Path) -> io::Result<()> {
    // In a user namespace a mount may not lose these.
    let locked = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let kept = MountFlags::from_bits_retain(rustix::fs::statvfs(folder)?.f_flag.bits() as u32) & locked;
    Ok(mount_remount(folder, MountFlags::BIND | MountFlags::RDONLY | kept, "")?)
}

pub fn lay_over(folder: &Path, overlay: &Overlay, privileged: bool) -> io::Result<()> {
    // Relative names keep the node's folder, which may hold a comma, out of the options.
    std::env::set_current_dir(folder)?;
    let Overlay { shown, scratch } = overlay;
    let attributes = if privileged { "" } else { ",userxattr" };
    let options =
        CString::new(format!("lowerdir=../{shown},upperdir=.,workdir=../{scratch},{OPTIONS}{attributes}"))?;
    mount("overlay", folder, "overlay", MountFlags::empty(), options.as_c_str())?;
    std::env::set_current_dir(folder)
}
