//! A launcher's private folders, which it reuses from one closure to the next.
//!
//! The code runs in `run`. Large inputs are hard links in `inputs`, and the code sees them through an overlay on
//! `run`, so that none of its writes reach them.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use ride_executors::Overlay;

use super::files::{self, Scratch};
use super::side_file::SideFile;

const INPUTS: &str = "inputs";
const OVERLAY_SCRATCH: &str = "overlay";

/// Dropping it removes the folders.
pub struct Workspace {
    root: Scratch,
    run: PathBuf,
    has_overlay: bool,
    pub publish: SideFile,
    pub labels: SideFile,
}

impl Workspace {
    pub fn within(work: &Path) -> io::Result<Self> {
        Self::with_side_folder(work, "")
    }

    /// With the side files in a folder of this name.
    pub fn with_side_folder(work: &Path, name: &str) -> io::Result<Self> {
        let root = Scratch::within(work);
        let (run, side) = (root.path().join("run"), root.path().join(name));
        [&run, &side].into_iter().try_for_each(|folder| files::make_private(folder))?;
        let (publish, labels) = (SideFile::publish(&side), SideFile::labels(&side));
        publish.clear()?;
        labels.clear()?;
        Ok(Self { root, run, has_overlay: false, publish, labels })
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// Where the code runs.
    pub fn folder(&self) -> &Path {
        &self.run
    }

    /// Makes the folders for an overlay, and gives the one that the inputs go in.
    pub fn prepare_overlay(&mut self) -> io::Result<(PathBuf, Overlay)> {
        self.has_overlay = true;
        let inputs = self.root.path().join(INPUTS);
        fs::create_dir(&inputs)?;
        fs::create_dir(self.root.path().join(OVERLAY_SCRATCH))?;
        Ok((inputs, Overlay { shown: INPUTS.to_owned(), scratch: OVERLAY_SCRATCH.to_owned() }))
    }

    /// Makes the folder what the code last saw through the overlay.
    pub fn flatten_overlay(&self) -> io::Result<()> {
        merge(&self.root.path().join(INPUTS), &self.run)
    }

    /// Moves the code's folder into `work`, if it can. [`Workspace::clear`] makes another.
    pub fn set_aside(&self, work: &Path) -> Option<Scratch> {
        let aside = Scratch::within(work);
        fs::rename(&self.run, aside.path()).ok().map(|()| aside)
    }

    /// Leaves an empty folder and empty side files for the next closure, whatever the last one did to them.
    pub fn clear(&mut self) -> io::Result<()> {
        self.publish.clear()?;
        self.labels.clear()?;
        if std::mem::take(&mut self.has_overlay) {
            files::remove(&self.root.path().join(INPUTS))?;
            files::remove(&self.root.path().join(OVERLAY_SCRATCH))?;
            // An overlay leaves attributes on its folder, so that one is not used again.
            files::remove(&self.run)?;
        }
        empty_folder(&self.run)
    }
}

/// Leaves a private, empty folder, whatever is there.
pub fn empty_folder(folder: &Path) -> io::Result<()> {
    if fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir() && found.mode() & 0o7777 == 0o700) {
        return fs::read_dir(folder)?.try_for_each(|entry| files::remove(&entry?.path()));
    }
    files::remove(folder)?;
    files::make_private(folder)
}

/// Moves into `upper` what showed through from `lower`.
fn merge(lower: &Path, upper: &Path) -> io::Result<()> {
    for entry in fs::read_dir(lower)? {
        let entry = entry?;
        let above = upper.join(entry.file_name());
        match fs::symlink_metadata(&above) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => fs::rename(entry.path(), above)?,
            Err(error) => return Err(error),
            // The mark of an entry that the code removed.
            Ok(found) if found.file_type().is_char_device() => fs::remove_file(above)?,
            Ok(found) if found.is_dir() && entry.file_type()?.is_dir() && !is_opaque(&above) => {
                files::set_mode(&above, 0o700)?;
                merge(&entry.path(), &above)?;
            }
            Ok(_) => {}
        }
    }
    Ok(())
}

/// Whether the code removed the folder and made another of the same name.
fn is_opaque(folder: &Path) -> bool {
    ["trusted.overlay.opaque", "user.overlay.opaque"].into_iter().any(|attribute| {
        let mut value = [0];
        rustix::fs::lgetxattr(folder, attribute, &mut value).is_ok() && value == *b"y"
    })
}
