//! The originals of linked blocks: users' files and folders, which are only ever read.
//!
//! One is known by its path, and by the name, size, time and executable bit of each file. No original is ever hard
//! linked, so nothing that is done to the store or to a closure's folder can reach it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use ride_site::Linked;
use rustix::fs::{Access, StatVfsMountFlags, access, statvfs};
use serde::{Deserialize, Serialize};

use super::digest::kind_of;
use super::files::{self, Content, Context, invalid, is_executable};
use super::{archive, lock};

/// A folder that takes longer than this to list is not listed for every reader.
const SLOW_LOOK: Duration = Duration::from_millis(100);
/// Such a listing is trusted for this many times as long as it took.
const TRUST_PER_LOOK: u32 = 10;

/// What a machine has at a linked block's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sight {
    Same,
    /// It has changed, or this machine has another file there.
    Other,
    /// Nothing that can be read.
    Nothing,
}

/// Looks at originals, and spends at most a tenth of its time on any large folder.
#[derive(Default)]
pub struct Lookout {
    trusted_until: Mutex<HashMap<[u8; 32], Instant>>,
}

impl Lookout {
    pub fn look(&self, linked: &Linked) -> Sight {
        let began = Instant::now();
        if lock(&self.trusted_until).get(&linked.digest).is_some_and(|&until| began < until) {
            return Sight::Same;
        }
        let (sight, took) = (look(linked), began.elapsed());
        if sight == Sight::Same && took > SLOW_LOOK && linked.kind == ride_site::Kind::Folder {
            let mut trusted = lock(&self.trusted_until);
            trusted.retain(|_, until| *until > began);
            trusted.insert(linked.digest, began + took * TRUST_PER_LOOK);
        }
        sight
    }
}

/// The file or folder at `path` as a linked block.
pub fn describe(path: &Path) -> io::Result<Linked> {
    std::path::absolute(path)
        .and_then(|path| survey(&path))
        .context(|| format!("cannot link {}", path.display()))
}

pub fn path(linked: &Linked) -> &Path {
    OsStr::from_bytes(&linked.path).as_ref()
}

pub fn look(linked: &Linked) -> Sight {
    match survey(path(linked)) {
        Ok(found) if found == *linked => Sight::Same,
        Ok(_) => Sight::Other,
        Err(_) => Sight::Nothing,
    }
}

/// The sentence for an original that is no longer the same.
pub fn has_changed(linked: &Linked) -> String {
    format!("{} has changed since it was linked", path(linked).display())
}

/// Writes it as a block stream, which ends only if it has not changed.
pub fn send(linked: &Linked, writer: impl Write) -> io::Result<()> {
    let approve = || if look(linked) == Sight::Same { Ok(()) } else { Err(invalid(has_changed(linked))) };
    archive::write_stream(path(linked), writer, approve)
}

/// Gives `take` the stream that [`send`] writes.
pub fn read(linked: &Linked, take: impl FnOnce(&mut dyn Read) -> io::Result<()>) -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    std::thread::scope(|scope| {
        let sender = std::thread::Builder::new().spawn_scoped(scope, || send(linked, writer))?;
        let taken = take(&mut reader);
        drop(reader);
        match sender.join() {
            Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => taken,
        }
    })
}

/// Puts it at `to` for code that no mount keeps from writing: as copies, or as symbolic links to the files that this
/// user could not harm anyway.
pub(super) fn place(linked: &Linked, to: &Path) -> io::Result<()> {
    let me = rustix::process::geteuid();
    files::replicate(path(linked), to, |file, metadata, to| {
        let is_safe = statvfs(file.source).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY))
            || (!me.is_root()
                && metadata.uid() != me.as_raw()
                && access(file.source, Access::WRITE_OK).is_err());
        if is_safe {
            return std::os::unix::fs::symlink(file.source, to);
        }
        files::copy(file.source, to)?;
        files::set_mode(to, files::read_only(is_executable(metadata)))
    })
}

pub(super) fn warn_of_copies(reason: &str) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!("linked inputs that code could write to are copied, since mounting fails: {reason}")
    });
}

fn survey(path: &Path) -> io::Result<Linked> {
    let mut hasher = blake3::Hasher::new_derive_key("RiDE linked digest, version 1");
    let (kind, mut size, mut leads_out) = (kind_of(path)?, 0u64, false);
    hasher.update(path.as_os_str().as_bytes());
    files::walk(path, &mut |entry| {
        leads_out |= entry.followed;
        hasher.update(&[0]).update(entry.name.as_os_str().as_bytes()).update(&[0]);
        match &entry.content {
            Content::Folder => hasher.update(b"d"),
            Content::Link(target) => hasher.update(b"l").update(target.as_os_str().as_bytes()),
            Content::File(file) => {
                let readable = access(entry.source, Access::READ_OK).map_err(io::Error::from);
                if entry.is_root() { readable } else { readable.context(|| entry.name.display()) }?;
                size = size.saturating_add(file.len());
                hasher
                    .update(if is_executable(file) { b"x" } else { b"f" })
                    .update(&file.len().to_le_bytes());
                hasher.update(&file.mtime().to_le_bytes()).update(&file.mtime_nsec().to_le_bytes())
            }
        };
        Ok(())
    })?;
    Ok(Linked {
        path: path.as_os_str().as_bytes().into(),
        kind,
        size,
        digest: hasher.finalize().into(),
        leads_out,
    })
}
