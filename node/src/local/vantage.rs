//! Whose view of the files the node takes as it reads what code has left.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ride_executors::Interior;
use rustix::fs::{OFlags, readlinkat};

use super::files::{self, invalid};

#[derive(Clone, Copy)]
pub enum Vantage<'a> {
    Node,
    /// Each call reaches only what the confined code could read itself.
    Code(&'a Interior),
}

impl Vantage<'_> {
    pub fn metadata(self, path: &Path) -> io::Result<Metadata> {
        match self {
            Self::Node => fs::metadata(path),
            Self::Code(interior) => interior.open(path, OFlags::PATH)?.metadata(),
        }
    }

    pub fn symlink_metadata(self, path: &Path) -> io::Result<Metadata> {
        match self {
            Self::Node => fs::symlink_metadata(path),
            Self::Code(interior) => interior.open(path, OFlags::PATH | OFlags::NOFOLLOW)?.metadata(),
        }
    }

    pub fn read_link(self, path: &Path) -> io::Result<PathBuf> {
        let Self::Code(interior) = self else { return fs::read_link(path) };
        let target = readlinkat(interior.open(path, OFlags::PATH | OFlags::NOFOLLOW)?, "", Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// Those of a folder's entries, in no order.
    pub fn names(self, path: &Path) -> io::Result<Vec<OsString>> {
        match self {
            Self::Node => fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect(),
            Self::Code(interior) => files::names(interior.open(path, OFlags::DIRECTORY)?.into()),
        }
    }

    /// Opens what has been found to be a regular file.
    pub fn open(self, path: &Path) -> io::Result<File> {
        let Self::Code(interior) = self else { return File::open(path) };
        // A pipe may have taken its place since.
        let file = interior.open(path, OFlags::NONBLOCK | OFlags::NOCTTY)?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(invalid("it is not a regular file")) }
    }

    /// Makes a read-only copy of a file, which nothing that is done to the file can reach.
    pub fn copy(self, from: &Path, to: &Path, executable: bool) -> io::Result<()> {
        files::copy(&files::path_of(&self.open(from)?), to)?;
        files::set_mode(to, files::read_only(executable))
    }
}
