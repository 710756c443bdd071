//! The terminal's disk, where a save must not cost the user a file of their own.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use ride_node::local::original;
use ride_site::{Block, Linked};
use walkdir::WalkDir;

/// Tells whether anything has touched a file or a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp(u64);

/// The files that an MPI job has copies of, by their places.
pub type Sent = HashMap<PathBuf, Stamp>;

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        for entry in WalkDir::new(path).follow_root_links(false).sort_by_file_name() {
            let entry = entry.ok()?;
            let file = entry.metadata().ok()?;
            (entry.path(), file.ino(), file.len(), file.modified().ok()).hash(&mut hasher);
            (file.ctime(), file.ctime_nsec()).hash(&mut hasher);
        }
        Some(Self(hasher.finish()))
    }
}

/// A save replaces what is at its path, but `save out` for `save out/total.txt` must not cost the user a folder.
pub fn danger(block: &Block, path: &Path) -> Option<&'static str> {
    let holds_us = |folder: PathBuf| std::env::current_dir().is_ok_and(|here| here.starts_with(folder));
    let overlaps = |linked: &Linked| {
        let (place, real) = (place_of(path), original::path(linked).canonicalize());
        real.is_ok_and(|real| real.starts_with(&place) || place.starts_with(&real))
    };
    match path.is_dir() {
        _ if block.linked().is_some_and(|linked| overlaps(linked)) => {
            Some("the block is linked from that place, from inside it or from around it")
        }
        true if !block.is_folder() => Some("a folder is there, and the block is a file"),
        true if path.canonicalize().is_ok_and(holds_us) => Some("it would replace the current folder"),
        false if !block.is_folder() && path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            Some("the path names a folder, and the block is a file")
        }
        _ => None,
    }
}

/// Gives the file at a place a free name that ends in this.
pub fn set_aside(place: &Path, ending: &str) -> std::io::Result<PathBuf> {
    let mut aside = place.with_added_extension(ending);
    while aside.symlink_metadata().is_ok() {
        aside.as_mut_os_string().push("~");
    }
    std::fs::rename(place, &aside).map(|()| aside)
}

pub fn has_same_bytes(one: &Path, other: &Path) -> bool {
    let digest =
        |path| Some(blake3::Hasher::new().update_reader(std::fs::File::open(path).ok()?).ok()?.finalize());
    digest(one).is_some_and(|one| Some(one) == digest(other))
}

/// Whether a file could be made at a place.
pub fn is_writable(place: &Path) -> bool {
    let is_sound = place.symlink_metadata().err().is_none_or(|error| error.kind() == ErrorKind::NotFound);
    let folder = place.ancestors().skip(1).find(|folder| folder.exists());
    is_sound && folder.is_some_and(|folder| tempfile::tempfile_in(folder).is_ok())
}

/// Where a save lands, once `..` and links to folders are followed. Only this disk can tell that two paths are one.
/// Its folders need not exist yet.
pub fn place_of(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for step in absolute.parent().iter().flat_map(|parent| parent.components()) {
        match step {
            Component::ParentDir => _ = real.pop(),
            step => real.push(step),
        }
        if real.is_symlink() {
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real.join(absolute.file_name().unwrap_or_default())
}
