//! Walking, copying and removing files and folders, by the rules for what a block may hold.
//!
//! A block holds files, folders, and relative symbolic links that stay inside it. Any other link stands for what
//! it points to. A pipe, a socket or a device is an error.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::{self, File, Metadata, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Dir, SeekFrom, seek};
use rustix::io::Errno;

pub use super::removal::remove;
use super::vantage::Vantage;

/// How deep the folders of a block may nest.
pub const DEPTH_MAX: usize = 256;
/// A file with less than this in holes is copied whole.
const HOLE_BYTES_MIN: u64 = 1 << 20;
pub const SCRATCH_PREFIX: &str = ".ride-";

pub trait Context<T> {
    /// Puts what was being done before an error's message, and keeps its kind.
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> io::Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Self {
        self.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", doing())))
    }
}

pub fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message.into())
}

pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

/// The permissions of a block's file in the store and in a closure's folder.
pub fn read_only(executable: bool) -> u32 {
    if executable { 0o555 } else { 0o444 }
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Makes a folder and its missing parents, for their owner alone.
pub fn make_private(path: &Path) -> io::Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.context(|| format!("cannot make the folder {}", path.display()))
}

/// A path for something unfinished. Whatever still lies there is removed when this is dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn within(folder: &Path) -> Self {
        Self(folder.join(scratch_name()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        discard(&self.0);
    }
}

pub fn scratch_name() -> String {
    format!("{SCRATCH_PREFIX}{:016x}", RandomState::new().hash_one(()))
}

/// A path that leads to an open file for as long as that is open, whatever happens to its name.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Those of the entries of a folder that has just been opened.
pub fn names(folder: OwnedFd) -> io::Result<Vec<OsString>> {
    let names =
        Dir::new(folder)?.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    names.filter(|name| !matches!(name, Ok(name) if name == "." || name == "..")).collect()
}

/// [`remove`], where a failure costs only room.
pub fn discard(path: &Path) {
    if let Err(error) = remove(path) {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
}

/// Copies if the file system has no hard links, or the file has as many as it may.
pub fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    match fs::hard_link(from, to) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => copy(from, to),
        other => other,
    }
}

/// Shares the file's extents where the file system can, and keeps its holes.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::metadata(from)?;
    if metadata.blocks().saturating_mul(512).saturating_add(HOLE_BYTES_MIN) > metadata.len() {
        return fs::copy(from, to).map(drop);
    }
    let (mut source, mut target, mut end) = (File::open(from)?, File::create(to)?, 0);
    loop {
        let start = match seek(&source, SeekFrom::Data(end)) {
            Ok(start) => start,
            Err(Errno::NXIO) => break,
            Err(_) => return fs::copy(from, to).map(drop),
        };
        end = seek(&source, SeekFrom::Hole(start))?.max(start + 1);
        source.seek(io::SeekFrom::Start(start))?;
        target.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut (&source).take(end - start), &mut target)?;
    }
    target.set_len(metadata.len())?;
    target.set_permissions(metadata.permissions())
}

/// Repeats the file or folder `from` at `to`, leaving each file to `place`.
pub fn replicate(
    from: &Path,
    to: &Path,
    place: impl FnMut(&Entry, &Metadata, &Path) -> io::Result<()>,
) -> io::Result<()> {
    replicate_from(Vantage::Node, from, to, place)
}

pub fn replicate_from(
    vantage: Vantage,
    from: &Path,
    to: &Path,
    mut place: impl FnMut(&Entry, &Metadata, &Path) -> io::Result<()>,
) -> io::Result<()> {
    walk_from(vantage, from, &mut |entry| {
        let to = if entry.is_root() { to.to_owned() } else { to.join(entry.name) };
        match &entry.content {
            Content::File(metadata) => place(entry, metadata, &to),
            Content::Folder => fs::create_dir(to),
            Content::Link(target) => std::os::unix::fs::symlink(target, to),
        }
    })
}

pub struct Entry<'a> {
    /// Its path within the block, empty for the block itself.
    pub name: &'a Path,
    pub source: &'a Path,
    pub content: Content,
    /// Whether a link below the root led here.
    pub followed: bool,
}

pub enum Content {
    File(Metadata),
    Folder,
    Link(PathBuf),
}

impl Entry<'_> {
    pub fn is_root(&self) -> bool {
        self.name.as_os_str().is_empty()
    }
}

/// Visits `root` and all below it: a folder before its entries, and those by the bytes of their names.
pub fn walk(root: &Path, visit: &mut dyn FnMut(&Entry) -> io::Result<()>) -> io::Result<()> {
    walk_from(Vantage::Node, root, visit)
}

fn walk_from(
    vantage: Vantage,
    root: &Path,
    visit: &mut dyn FnMut(&Entry) -> io::Result<()>,
) -> io::Result<()> {
    let metadata = vantage.metadata(root)?;
    Walk { vantage, visit, ancestors: Vec::new() }.enter(root, Path::new(""), metadata, 0, false)
}

struct Walk<'a> {
    vantage: Vantage<'a>,
    visit: &'a mut dyn FnMut(&Entry) -> io::Result<()>,
    ancestors: Vec<(u64, u64)>,
}

impl Walk<'_> {
    /// `depth` counts from the last link that was followed, since `..` means something else beyond it.
    fn enter(
        &mut self,
        source: &Path,
        name: &Path,
        metadata: Metadata,
        depth: usize,
        followed: bool,
    ) -> io::Result<()> {
        let shown = if name.as_os_str().is_empty() { Path::new("it") } else { name }.display();
        if metadata.is_file() {
            return (self.visit)(&Entry { name, source, content: Content::File(metadata), followed });
        }
        if !metadata.is_dir() {
            return Err(invalid(format!(
                "{shown} is a pipe, a socket or a device, which a block cannot hold"
            )));
        }
        let identity = (metadata.dev(), metadata.ino());
        if self.ancestors.contains(&identity) {
            return Err(invalid(format!("symbolic links lead in a circle to {shown}")));
        }
        if self.ancestors.len() > DEPTH_MAX {
            return Err(invalid(format!("its folders nest more than {DEPTH_MAX} deep")));
        }
        (self.visit)(&Entry { name, source, content: Content::Folder, followed })?;
        let mut children = self.vantage.names(source).context(|| format!("cannot list {shown}"))?;
        children.sort_unstable();

        self.ancestors.push(identity);
        for child in children {
            let (source, name) = (&source.join(&child), &name.join(&child));
            let metadata = self.vantage.symlink_metadata(source).context(|| name.display())?;
            if !metadata.is_symlink() {
                self.enter(source, name, metadata, depth + 1, followed)?;
                continue;
            }
            let target = self.vantage.read_link(source)?;
            match inner_link(&target, depth) {
                Some(target) => {
                    (self.visit)(&Entry { name, source, content: Content::Link(target), followed })?
                }
                None => {
                    let broken = || format!("{} is a symbolic link to {}", name.display(), target.display());
                    self.enter(source, name, self.vantage.metadata(source).context(broken)?, 0, true)?;
                }
            }
        }
        self.ancestors.pop();
        Ok(())
    }
}

/// The plain form of a link's target, if it cannot lead out of a block from a folder `depth` below the root.
///
/// A `..` may only come first: after a name, which may itself be a link, there is no telling where it leads.
pub fn inner_link(target: &Path, depth: usize) -> Option<PathBuf> {
    let steps: Vec<_> = target.components().filter(|step| *step != Component::CurDir).collect();
    let ups = steps.iter().take_while(|step| **step == Component::ParentDir).count();
    let inside = ups <= depth && steps[ups..].iter().all(|step| matches!(step, Component::Normal(_)));
    inside.then(|| if steps.is_empty() { ".".into() } else { steps.iter().collect() })
}
