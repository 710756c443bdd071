//! Turns files and folders into block streams and back. A file travels as its bytes, a folder as a tar archive
//! without times or owners.
//!
//! Whatever a stream holds, nothing is written outside the path that it is unpacked to.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use ride_site::{Kind, Linked, Stored};
use rustix::fs::{CWD, FallocateFlags, RenameFlags, fallocate, renameat_with};
use tar::{EntryType, Header};

use super::digest::{BUFFER_BYTES, Digest, Summary, kind_of};
use super::files::{Content, Context, DEPTH_MAX, Entry, Scratch, inner_link, invalid, is_executable, walk};
use super::frames::{FrameReader, FrameWriter};

const LARGE_BYTES_MIN: u64 = 8 << 20;
/// What an archive may have between two files' bytes. Long names are read into memory whole.
const HEADER_BYTES_MAX: u64 = 1 << 20;

/// Writes the file or folder at `path` as a block stream.
pub fn pack(path: &Path, writer: impl Write) -> io::Result<()> {
    write_stream(path, writer, || Ok(())).context(|| format!("cannot load {}", path.display()))
}

/// Reads a block stream, checks it against `stored`, and puts it at `path` atomically.
///
/// It makes the parent folders, and replaces the file, folder or link at `path`. After an error that is untouched.
pub fn unpack(stored: &Stored, reader: impl Read, path: &Path) -> io::Result<()> {
    replace(path, |scratch| extract_checked(stored, reader, scratch, Access::Writable))
}

/// Like [`unpack`], for a block that is no folder, and lies at `source`.
pub fn unpack_file(stored: &Stored, source: &Path, path: &Path) -> io::Result<()> {
    let file = File::open(source)?;
    replace(path, |scratch| {
        check(&extract(stored.kind, file, scratch, Access::Writable, stored.size)?, stored)
    })
}

/// Like [`unpack`], for an inline block.
pub fn unpack_inline(bytes: &[u8], executable: bool, path: &Path) -> io::Result<()> {
    replace(path, |scratch| create(scratch, executable, Access::Writable)?.write_all(bytes))
}

/// Reads a block stream, and copies the file's bytes, or the folder's tar archive, to `writer`. A mismatch with
/// `stored` shows only after they are written.
pub fn unpack_to_writer(stored: &Stored, reader: impl Read, mut writer: impl Write) -> io::Result<()> {
    let (kind, frames) = FrameReader::open(reader)?;
    let mut digest = Digest::new(kind);
    if kind == Kind::Folder {
        read_archive(Tee(frames, &mut writer), &mut digest, None, stored.size)?;
    } else {
        digest.pour(frames, &mut writer)?;
    }
    writer.flush()?;
    check(&digest.finish(), stored)
}

/// Like [`unpack`], for a linked block. It has no digest of its bytes, so its sender ends the stream only if it is sound.
pub fn unpack_linked(linked: &Linked, reader: impl Read, path: &Path) -> io::Result<()> {
    replace(path, |scratch| {
        let (kind, frames) = FrameReader::open(reader)?;
        let summary = extract(kind, frames, scratch, Access::Writable, linked.size)?;
        if (summary.kind, summary.size) == (linked.kind, linked.size) { Ok(()) } else { Err(mismatch()) }
    })
}

/// Like [`unpack_to_writer`], for a linked block.
pub fn unpack_linked_to_writer(reader: impl Read, mut writer: impl Write) -> io::Result<()> {
    let (_, frames) = FrameReader::open(reader)?;
    io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, frames), &mut writer)?;
    writer.flush()
}

#[derive(Clone, Copy)]
pub(super) enum Access {
    ReadOnly,
    /// As far as the umask allows.
    Writable,
}

/// Makes a file where nothing is, not even a link.
pub(super) fn create(path: &Path, executable: bool, access: Access) -> io::Result<File> {
    let write = match access {
        Access::ReadOnly => 0,
        Access::Writable => 0o222,
    };
    File::options().write(true).create_new(true).mode(super::files::read_only(executable) | write).open(path)
}

/// `approve` is asked once all has been read. If it fails, the stream stays cut.
pub(super) fn write_stream(
    path: &Path,
    writer: impl Write,
    approve: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let kind = kind_of(path)?;
    let mut frames = FrameWriter::new(writer, kind);
    if kind == Kind::Folder {
        let mut archive = tar::Builder::new(&mut frames);
        walk(path, &mut |entry| if entry.is_root() { Ok(()) } else { append(&mut archive, entry) })?;
        archive.finish()?;
    } else {
        walk(path, &mut |entry| {
            io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, File::open(entry.source)?), &mut frames)
                .map(drop)
        })?;
    }
    approve()?;
    frames.finish()
}

fn append(archive: &mut tar::Builder<impl Write>, entry: &Entry) -> io::Result<()> {
    let header = |entry_type, mode, size| {
        let mut header = Header::new_gnu();
        header.set_entry_type(entry_type);
        header.set_mode(mode);
        header.set_size(size);
        header.set_uid(0);
        header.set_gid(0);
        header
    };
    let name = entry.name;
    match &entry.content {
        Content::Folder => {
            archive.append_data(&mut header(EntryType::Directory, 0o755, 0), name, io::empty())
        }
        Content::Link(target) => archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), name, target),
        Content::File(metadata) => {
            let (mode, size) = (if is_executable(metadata) { 0o755 } else { 0o644 }, metadata.len());
            let file = File::open(entry.source).context(|| name.display())?;
            let mut bytes = BufReader::with_capacity(BUFFER_BYTES, file).take(size);
            archive.append_data(&mut header(EntryType::Regular, mode, size), name, &mut bytes)?;
            if bytes.limit() > 0 {
                return Err(invalid(format!("{} became shorter while it was read", name.display())));
            }
            Ok(())
        }
    }
}

/// Writes the block in a stream to `path`, where nothing is yet. After an error, part of it may lie there.
/// `size_max` is the size that it should have, or `u64::MAX` if that is not known.
pub(super) fn extract(
    kind: Kind,
    frames: impl Read,
    path: &Path,
    access: Access,
    size_max: u64,
) -> io::Result<Summary> {
    let mut digest = Digest::new(kind);
    if kind == Kind::Folder {
        fs::create_dir(path)?;
        read_archive(frames, &mut digest, Some((path, access)), size_max)?;
    } else {
        let (bytes, file) =
            (frames.take(size_max.saturating_add(1)), create(path, kind == Kind::Executable, access)?);
        if (LARGE_BYTES_MIN..u64::MAX).contains(&size_max) {
            // It spares the file system its reckoning for each page. Where it fails, the writes tell if that matters.
            fallocate(&file, FallocateFlags::KEEP_SIZE, 0, size_max).ok();
            digest.pour_on_two_threads(bytes, file)?;
        } else {
            digest.pour(bytes, file)?;
        }
    }
    Ok(digest.finish())
}

pub(super) fn extract_checked(
    stored: &Stored,
    reader: impl Read,
    path: &Path,
    access: Access,
) -> io::Result<()> {
    let (kind, frames) = FrameReader::open(reader)?;
    check(&extract(kind, frames, path, access, stored.size)?, stored)
}

pub(super) fn check(summary: &Summary, stored: &Stored) -> io::Result<()> {
    if summary.describes(stored) { Ok(()) } else { Err(mismatch()) }
}

fn mismatch() -> io::Error {
    invalid(
        "the block's bytes do not match its size and digest, so they were damaged on a disk or on the way",
    )
}

/// Reads an archive to the end of its stream, into the digest and, if one is given, an empty folder.
fn read_archive(
    reader: impl Read,
    digest: &mut Digest,
    target: Option<(&Path, Access)>,
    size_max: u64,
) -> io::Result<()> {
    let allowance = Cell::new(HEADER_BYTES_MAX);
    let mut archive = tar::Archive::new(Rationed(BufReader::with_capacity(BUFFER_BYTES, reader), &allowance));
    // An entry may lie only in a folder that this archive made, so none is written through a link.
    let mut folders = HashSet::from([PathBuf::new()]);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let refuse = |why| invalid(format!("the archive's entry {name:?} {why}"));
        let plain = name.components().all(|step| matches!(step, Component::Normal(_)));
        if !plain || !name.parent().is_some_and(|parent| folders.contains(parent)) {
            return Err(refuse("lies outside its folders"));
        }
        if name.components().count() > DEPTH_MAX + 1 {
            return Err(refuse("lies too deep"));
        }
        allowance.set(HEADER_BYTES_MAX);
        let target = target.map(|(root, access)| (root.join(&name), access));
        match entry.header().entry_type() {
            EntryType::Directory => {
                digest.add_folder(&name);
                target.map_or(Ok(()), |(path, _)| fs::create_dir(path))?;
                folders.insert(name);
            }
            EntryType::Symlink => {
                let link =
                    entry.link_name()?.and_then(|link| inner_link(&link, name.components().count() - 1));
                let link = link.ok_or_else(|| refuse("is a link that leads outside"))?;
                digest.add_link(&name, &link);
                target.map_or(Ok(()), |(path, _)| std::os::unix::fs::symlink(link, path))?;
            }
            EntryType::Regular => {
                let executable = entry.header().mode()? & 0o100 != 0;
                let size = digest.size().checked_add(entry.size()).filter(|&size| size <= size_max);
                let size = size.ok_or_else(mismatch)?;
                allowance.set(entry.size().saturating_add(HEADER_BYTES_MAX));
                digest.add_file(&name, executable, entry.size());
                match target {
                    Some((path, access)) => digest.pour(&mut entry, create(&path, executable, access)?)?,
                    None => digest.pour(&mut entry, io::sink())?,
                }
                if digest.size() != size {
                    return Err(refuse("is cut short"));
                }
            }
            _ => return Err(refuse("is no file, folder or symbolic link")),
        }
    }
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// Has `write` make something beside `path`, and then moves it there.
fn replace(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let attempt = || {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(invalid("the path does not end in a name"));
        };
        let path = &parent.join(name);
        // `/dev/stdout` is a link, and may lead to a plain file.
        if parent == Path::new("/dev") || path.metadata().is_ok_and(|old| !old.is_file() && !old.is_dir()) {
            return Err(invalid("it is a pipe, a socket or a device"));
        }
        fs::create_dir_all(parent)?;
        let new = Scratch::within(parent);
        write(new.path())?;
        // What the user had closed to others stays closed.
        if let (Ok(old), Ok(made)) = (path.metadata(), new.path().metadata()) {
            let closed = [0o070, 0o007].into_iter().filter(|class| old.mode() & class == 0).sum::<u32>();
            if made.mode() & closed != 0 {
                super::files::set_mode(new.path(), made.mode() & 0o7777 & !closed)?;
            }
        }
        match fs::rename(new.path(), path) {
            Err(error) if is_in_the_way(&error) => swap(new.path(), path, parent),
            other => other,
        }
    };
    attempt().context(|| format!("cannot write {}", path.display()))
}

fn is_in_the_way(error: &io::Error) -> bool {
    use ErrorKind::{AlreadyExists, DirectoryNotEmpty, IsADirectory, NotADirectory};
    matches!(error.kind(), AlreadyExists | DirectoryNotEmpty | IsADirectory | NotADirectory)
}

fn swap(new: &Path, path: &Path, parent: &Path) -> io::Result<()> {
    if renameat_with(CWD, new, CWD, path, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    // NFS cannot exchange two names, so there the path is absent for a moment.
    let old = Scratch::within(parent);
    fs::rename(path, old.path())?;
    fs::rename(new, path).inspect_err(|_| {
        let _ = fs::rename(old.path(), path);
    })
}

/// Reads no more than it is allowed.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length as u64);
        self.1.set(left.ok_or_else(|| invalid("the archive has a header or an end that is too long"))?);
        Ok(length)
    }
}

/// Writes all that is read.
struct Tee<R, W>(R, W);

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.write_all(&buffer[..length])?;
        Ok(length)
    }
}
