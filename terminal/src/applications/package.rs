//! Packages: an application's files as one archive, and unpacking one that anybody may have made.
//!
//! Unpacking makes nothing but folders and plain files. A link becomes its target's file, so no later path can lead out.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use ride_site::PACKAGE_BYTES_MAX;
use tar::EntryType;
use tempfile::{NamedTempFile, TempDir};
use walkdir::WalkDir;

use crate::fence::is_secret;

const UNPACKED_BYTES_MAX: u64 = 1 << 30;
const ENTRIES_MAX: usize = 50_000;
const STEPS_MAX: usize = 32;
const PATH_BYTES_MAX: usize = 4096;
/// A larger file that begins like a script keeps its line ends.
const SCRIPT_BYTES_MAX: u64 = 16 << 20;
/// Between two files of a tar archive. The library holds a long name in memory.
const HEADERS_BYTES_MAX: u64 = 1 << 20;
/// A link may lead through so many others.
const LINKS_IN_A_ROW_MAX: usize = 8;
/// What desktops add to an archive.
const LITTER: [&str; 3] = ["__MACOSX", ".DS_Store", "Thumbs.db"];

/// Its files go with it.
pub struct Unpacked {
    _folder: TempDir,
    /// Inside the one folder that the archive has at its top, if that is all.
    pub root: PathBuf,
}

struct Unpacker<'a> {
    folder: &'a Path,
    bytes: u64,
    entries: usize,
    /// Those that paths lead through count as entries too.
    folders: HashSet<PathBuf>,
    /// Each with its target, from the archive's top.
    links: Vec<(PathBuf, PathBuf)>,
}

/// Reads no more than it is allowed.
struct Rationed<'a, R>(R, &'a Cell<u64>);

/// Takes zip, tar and tar.gz.
pub fn unpack(archive: &Path) -> io::Result<Unpacked> {
    let mut file = BufReader::new(File::open(archive)?);
    if file.get_ref().metadata()?.len() > PACKAGE_BYTES_MAX {
        return Err(flaw(format!("it has more than {} MiB", PACKAGE_BYTES_MAX >> 20)));
    }
    let folder = tempfile::Builder::new()
        .prefix("ride-application-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let mut unpacker =
        Unpacker { folder: folder.path(), bytes: 0, entries: 0, folders: HashSet::new(), links: Vec::new() };
    match file.fill_buf()? {
        [b'P', b'K', ..] => unpacker.take_zip(file)?,
        [0x1f, 0x8b, ..] => unpacker.take_tar(MultiGzDecoder::new(file))?,
        head if head.get(257..262) == Some(b"ustar") => unpacker.take_tar(file)?,
        _ => return Err(flaw("it is no zip, tar or tar.gz archive")),
    }
    unpacker.follow_links()?;
    let top: Vec<_> =
        fs::read_dir(folder.path())?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    let root = match &top[..] {
        [only] if only.is_dir() => only.clone(),
        _ => folder.path().to_owned(),
    };
    Ok(Unpacked { _folder: folder, root })
}

/// These files and folders within `folder`, without what is hidden inside them. The same files give the same bytes.
pub fn pack(folder: &Path, paths: &[PathBuf]) -> io::Result<NamedTempFile> {
    let (mut files, mut bytes) = (BTreeMap::new(), 0u64);
    for path in paths {
        let path = inside(path).ok_or_else(|| leads_out(path))?;
        let is_shown = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let root = folder.join(".").join(&path);
        for entry in WalkDir::new(&root).follow_links(true).into_iter().filter_entry(is_shown) {
            let entry = entry?;
            bytes = bytes.saturating_add(entry.metadata()?.len());
            check_size(bytes, files.len())?;
            let within = entry.path().strip_prefix(&root).unwrap_or(entry.path());
            files.insert(
                PathBuf::from_iter(Path::new("package").join(&path).join(within).components()),
                entry,
            );
        }
    }
    let mut archive = tar::Builder::new(GzEncoder::new(NamedTempFile::new()?, Compression::fast()));
    archive.mode(tar::HeaderMode::Deterministic);
    for (name, entry) in files {
        let path = entry.path();
        if !entry.file_type().is_dir() && !entry.file_type().is_file() {
            return Err(flaw(format!("{} is neither a file nor a folder", path.display())));
        }
        archive.append_path_with_name(path, name)?;
    }
    archive.into_inner()?.finish()
}

impl Unpacked {
    /// Whoever may run an application can download it.
    pub fn check_for_tickets(&self) -> io::Result<()> {
        let secret = WalkDir::new(&self.root).into_iter().flatten().find(|entry| is_secret(entry.path()));
        let Some(secret) = secret else { return Ok(()) };
        let path = secret.path().strip_prefix(&self.root).unwrap_or(secret.path()).display();
        Err(flaw(format!("{path} has a ticket or a token in it, which others must not get")))
    }
}

impl Unpacker<'_> {
    fn take_tar(&mut self, reader: impl Read) -> io::Result<()> {
        let ration = Cell::new(HEADERS_BYTES_MAX);
        let mut archive = tar::Archive::new(Rationed(reader, &ration));
        let damaged = |error| flaw(format!("it is damaged, or holds no tar archive: {error}"));
        for entry in archive.entries()? {
            let mut entry = entry.map_err(damaged)?;
            let (path, target) =
                (entry.path()?.into_owned(), entry.link_name()?.unwrap_or_default().into_owned());
            let (kind, size, mode) = (entry.header().entry_type(), entry.size(), entry.header().mode()?);
            let path = self.admit(&path, size)?;
            ration.set(size.min(entry.header().entry_size()?) + HEADERS_BYTES_MAX);
            let Some(path) = path else { continue };
            match kind {
                EntryType::Directory => fs::create_dir_all(self.folder.join(path))?,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.write(&path, mode, &mut entry)?
                }
                EntryType::Symlink => self.link(path.with_file_name(target), path)?,
                // That is how tar stores a file that it was given twice.
                EntryType::Link if inside(&target).as_ref() == Some(&path) => {}
                EntryType::Link => self.link(target, path)?,
                EntryType::XGlobalHeader => {}
                _ => return Err(flaw(format!("{} is neither a file, a folder nor a link", path.display()))),
            }
        }
        // The checksum of gzip comes last.
        ration.set(HEADERS_BYTES_MAX);
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(damaged)
    }

    fn take_zip(&mut self, reader: impl Read + Seek) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(reader)?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            let (name, size, mode) = (entry.name()?.replace('\\', "/"), entry.size(), entry.unix_mode());
            let Some(path) = self.admit(Path::new(&name), size)? else { continue };
            if name.ends_with('/') {
                fs::create_dir_all(self.folder.join(path))?;
            } else if entry.is_symlink() {
                let target = io::read_to_string(entry.by_ref().take(HEADERS_BYTES_MAX.min(size)))?;
                self.link(path.with_file_name(target), path)?;
            } else {
                self.write(&path, mode.unwrap_or(0), &mut entry.by_ref().take(size))?;
                // The checksum is compared at the end.
                if entry.read(&mut [0])? > 0 {
                    return Err(flaw(format!("{} is longer than the archive says", path.display())));
                }
            }
        }
        Ok(())
    }

    /// Counts an entry, and gives its path unless it is litter.
    fn admit(&mut self, path: &Path, size: u64) -> io::Result<Option<PathBuf>> {
        (self.bytes, self.entries) = (self.bytes.saturating_add(size), self.entries + 1);
        check_length(path)?;
        let path = inside(path).ok_or_else(|| leads_out(path))?;
        if path.iter().count() > STEPS_MAX {
            return Err(flaw(format!("its folders nest more than {STEPS_MAX} deep")));
        }
        self.folders.extend(path.ancestors().skip(1).map(Path::to_owned));
        check_size(self.bytes, self.entries.max(self.folders.len()))?;
        let is_litter = |name: &OsStr| {
            LITTER.iter().any(|litter| name == *litter) || name.as_encoded_bytes().starts_with(b"._")
        };
        Ok(Some(path).filter(|path| !path.iter().any(is_litter)))
    }

    fn link(&mut self, target: PathBuf, path: PathBuf) -> io::Result<()> {
        check_length(&target).map(|()| self.links.push((path, target)))
    }

    /// An archive from Windows has no modes, so a program is also told by its first bytes. No script can start with
    /// its line ends.
    fn write(&self, path: &Path, mode: u32, content: &mut impl Read) -> io::Result<()> {
        let mut head = Vec::new();
        content.take(4).read_to_end(&mut head)?;
        if head.starts_with(b"#!")
            && (content.take(SCRIPT_BYTES_MAX).read_to_end(&mut head)? as u64) < SCRIPT_BYTES_MAX
        {
            let lines = || head.split_inclusive(|&byte| byte == b'\n');
            if lines().next().is_some_and(|first| first.ends_with(b"\r\n")) {
                let unix = |line: &[u8]| {
                    line.strip_suffix(b"\r\n").map_or(line.to_vec(), |text| [text, b"\n"].concat())
                };
                head = lines().flat_map(unix).collect();
            }
        }
        let is_program = mode & 0o100 != 0 || head.starts_with(b"#!") || head == b"\x7fELF";
        let mut options = File::options();
        options.write(true).create_new(true).mode(if is_program { 0o755 } else { 0o644 });
        let mut file = options.open(self.place(path)?).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => flaw(format!("it has {} twice", path.display())),
            _ => error,
        })?;
        io::copy(&mut head.chain(content), &mut file).map(drop)
    }

    fn follow_links(&mut self) -> io::Result<()> {
        for _ in 0..LINKS_IN_A_ROW_MAX {
            for (path, target) in std::mem::take(&mut self.links) {
                let source = self.folder.join(resolve(&target).ok_or_else(|| leads_out(&path))?);
                match source.metadata().ok().filter(fs::Metadata::is_file) {
                    Some(file) => {
                        self.bytes = self.bytes.saturating_add(file.len());
                        check_size(self.bytes, self.entries)?;
                        fs::hard_link(source, self.place(&path)?)?
                    }
                    None => self.links.push((path, target)),
                }
            }
        }
        let loose = self.links.first().map(|(path, _)| path.display());
        loose.map_or(Ok(()), |path| Err(flaw(format!("the link {path} leads to no file of the archive"))))
    }

    fn place(&self, path: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(self.folder.join(path.parent().unwrap_or(path)))?;
        Ok(self.folder.join(path))
    }
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length as u64);
        self.1.set(left.ok_or_else(|| flaw("it has a header of more than 1 MiB"))?);
        Ok(length)
    }
}

/// The path without `.`, if it has only names.
fn inside(path: &Path) -> Option<PathBuf> {
    let steps = path.components().filter(|step| *step != Component::CurDir);
    steps.map(|step| matches!(step, Component::Normal(_)).then_some(step)).collect()
}

/// The same for a link's target, which may climb as long as it stays inside.
pub fn resolve(target: &Path) -> Option<PathBuf> {
    target.components().try_fold(PathBuf::new(), |mut path, step| match step {
        Component::ParentDir => path.pop().then_some(path),
        step => Some(path.join(inside(step.as_ref())?)),
    })
}

fn check_size(bytes: u64, entries: usize) -> io::Result<()> {
    if bytes > UNPACKED_BYTES_MAX {
        Err(flaw(format!(
            "its files have more than {} MiB; load large data instead",
            UNPACKED_BYTES_MAX >> 20
        )))
    } else if entries > ENTRIES_MAX {
        Err(flaw(format!("it has more than {ENTRIES_MAX} files and folders")))
    } else {
        Ok(())
    }
}

fn check_length(path: &Path) -> io::Result<()> {
    match path.as_os_str().len() {
        ..=PATH_BYTES_MAX => Ok(()),
        _ => Err(flaw(format!("it has a path of more than {PATH_BYTES_MAX} bytes"))),
    }
}

fn leads_out(path: &Path) -> io::Error {
    flaw(format!("{} leads out of the application's folder", path.display()))
}

fn flaw(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.into())
}
