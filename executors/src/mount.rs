//! Keeps code from changing stored blocks, by a mount in a namespace that only the code lives in. The mount goes away
//! with the code's last process.
//!
//! Under an overlay, writing to a shown file, even as root, changes a private copy, and the file can still be
//! renamed, linked or removed. The files below an overlay may not come and go, so a worker has a read-only mount.

use std::ffi::CString;
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change, mount_remount};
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
pub fn arrange(command: &mut Command, folder: &Path, wanted: &Mount) -> io::Result<Refusal> {
    let (reader, mut writer) = io::pipe()?;
    let (folder, wanted) = (PathBuf::from(folder), wanted.clone());
    let before_exec = move || {
        enter(&folder, &wanted).inspect_err(|error| {
            let _ = write!(writer, "{error}");
        })
    };
    // SAFETY: the process that forks has one thread, so the child finds no lock held and may allocate.
    unsafe { command.pre_exec(before_exec) };
    Ok(Refusal(reader))
}

fn enter(folder: &Path, wanted: &Mount) -> io::Result<()> {
    // SAFETY: neither call unshares the table of file descriptors.
    let privileged = unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.is_ok();
    if !privileged {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        // SAFETY: as above.
        unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // Mounts that the host makes later, as an automounter does, still arrive; ours never leaves.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    match wanted {
        Mount::Overlay(overlay) => lay_over(folder, overlay, privileged),
        Mount::ReadOnly(path) => protect(path.as_ref()),
    }
}

fn protect(folder: &Path) -> io::Result<()> {
    // In a user namespace a mount may not lose these.
    let locked = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let kept = MountFlags::from_bits_retain(rustix::fs::statvfs(folder)?.f_flag.bits() as u32) & locked;
    mount_bind(folder, folder)?;
    Ok(mount_remount(folder, MountFlags::BIND | MountFlags::RDONLY | kept, "")?)
}

fn lay_over(folder: &Path, overlay: &Overlay, privileged: bool) -> io::Result<()> {
    // Relative names keep the node's folder, which may hold a comma, out of the options.
    std::env::set_current_dir(folder)?;
    let Overlay { shown, scratch } = overlay;
    let attributes = if privileged { "" } else { ",userxattr" };
    let options =
        CString::new(format!("lowerdir=../{shown},upperdir=.,workdir=../{scratch},{OPTIONS}{attributes}"))?;
    mount("overlay", folder, "overlay", MountFlags::empty(), options.as_c_str())?;
    std::env::set_current_dir(folder)
}
