//! The empty files and folders on which the originals of linked inputs are mounted.
//!
//! Only the code sees those mounts. Afterwards each stand-in becomes a symbolic link to its original, so that a result
//! which leads to it has the original's bytes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use ride_site::{Kind, Linked};

use super::files::{self, invalid};
use super::original;

/// By inode: the original, and the stand-in's path within its folder.
#[derive(Default)]
pub struct StandIns(BTreeMap<u64, (PathBuf, PathBuf)>);

impl StandIns {
    /// Makes what stands in for a block at the path `name` of `folder`.
    pub fn add(&mut self, linked: &Linked, folder: &Path, name: &Path) -> io::Result<()> {
        let (source, target) = (original::path(linked), folder.join(name));
        if linked.kind == Kind::Folder && !linked.leads_out {
            fs::create_dir(&target)?;
            self.0.insert(target.metadata()?.ino(), (source.to_owned(), name.to_owned()));
            return Ok(());
        }
        // In a folder that is mounted whole, a symbolic link that leads out would break, or reach a file that can be
        // written. So such a folder has a mount for each file.
        files::replicate(source, &target, |file, _, to| {
            let name = to.strip_prefix(folder).unwrap_or(to).to_owned();
            self.0.insert(File::create_new(to)?.metadata()?.ino(), (file.source.to_owned(), name));
            Ok(())
        })
    }

    /// Each original, with its stand-in's path.
    pub fn mounts(&self) -> Vec<(OsString, OsString)> {
        self.0.values().map(|(source, name)| (source.into(), name.into())).collect()
    }

    /// Replaces them with symbolic links. No process of the code may be left.
    pub fn resolve(mut self, folder: &Path) -> io::Result<()> {
        // The code cannot move a mount, but it can move a folder that holds one.
        let mut folders = vec![folder.to_owned()];
        while let Some(folder) = folders.pop().filter(|_| !self.0.is_empty()) {
            let Ok(entries) = fs::read_dir(folder) else { continue };
            for entry in entries.collect::<io::Result<Vec<_>>>()? {
                let found = entry.metadata()?;
                match self.0.remove(&found.ino()) {
                    Some((source, _)) => {
                        files::remove(&entry.path())?;
                        symlink(source, entry.path())?;
                    }
                    None => folders.extend(found.is_dir().then(|| entry.path())),
                }
            }
        }
        match self.0.values().next() {
            Some((_, name)) => Err(invalid(format!("the code moved {} out of it", name.display()))),
            None => Ok(()),
        }
    }
}
