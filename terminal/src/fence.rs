//! What somebody else's program may load and save on this disk: an application, or another user's job.
//!
//! It stays within one folder and away from what is hidden there, since that folder may be a home. A path that the user
//! has given as a param is the user's own choice.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use walkdir::{DirEntry, WalkDir};

use crate::applications::{Unpacked, resolve};
use crate::disk;

const WHY: &str =
    "a program that is not your own stays within the current folder, and away from hidden files";
const SECRET: &str = "a program that is not your own gets no ticket, and stays out of nodes' folders";
const HIDDEN: &str = "it has hidden files, which a program that is not your own neither gets nor replaces";
/// So much of a file is searched for a ticket.
const HEAD_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct Fence {
    /// What the program's paths are relative to.
    pub folder: PathBuf,
    /// The paths that the user has given.
    pub given: Vec<PathBuf>,
    /// Where a load looks for what the folder lacks.
    pub package: Option<Unpacked>,
    /// Whether the user has only come by to look. The job then loads nothing here, and replaces nothing.
    pub is_onlooker: bool,
    /// The paths that have been asked of [`Self::load`].
    pub asked: Mutex<BTreeSet<String>>,
}

impl Fence {
    /// Where a path that the program reads leads.
    pub fn source(&self, path: &str) -> io::Result<PathBuf> {
        if !self.is_given(path.as_ref()) && !is_plain(path.as_ref()) {
            return Err(io::Error::new(ErrorKind::PermissionDenied, WHY));
        }
        let shipped = self.package.as_ref().filter(|_| self.is_shipped(path));
        Ok(shipped.map_or(&self.folder, |package| &package.root).join(path))
    }

    /// The same for what leaves this machine.
    pub fn load(&self, path: &str) -> io::Result<PathBuf> {
        let source = self.source(path)?;
        self.asked.lock().unwrap_or_else(PoisonError::into_inner).insert(path.to_owned());
        let may_hide = self.is_given(path.as_ref()) || self.is_shipped(path);
        match danger_within(WalkDir::new(&source).follow_links(true), may_hide) {
            _ if is_within_a_node(&source) => Err(io::Error::new(ErrorKind::PermissionDenied, SECRET)),
            Some(danger) => Err(io::Error::new(ErrorKind::PermissionDenied, danger)),
            None => Ok(source),
        }
    }

    /// While a program has only been compiled, these are its sheets.
    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    /// Whether a path that the program reads leads into its package.
    pub fn is_shipped(&self, path: &str) -> bool {
        self.package.is_some() && is_plain(path.as_ref()) && !self.folder.join(path).exists()
    }

    /// The same for a folder that it lists, which may be the whole one.
    pub fn listed(&self, path: &str) -> io::Result<PathBuf> {
        if Path::new(path).components().any(|step| step != Component::CurDir) {
            return self.source(path);
        }
        let own = self.folder.join(".");
        let is_empty = own.read_dir()?.next().is_none();
        Ok(self.package.as_ref().filter(|_| is_empty).map_or(own, |package| package.root.clone()))
    }

    /// Where a path within the package leads.
    pub fn shipped(&self, path: &Path) -> io::Result<PathBuf> {
        let file = self.package.as_ref().map(|package| package.root.join(path)).unwrap_or_default();
        self.check_code(&file).map(|()| file)
    }

    /// A package has no links, so the steps of the path tell where it leads.
    pub fn check_code(&self, file: &Path) -> io::Result<()> {
        let within = self.package.as_ref().and_then(|package| file.strip_prefix(&package.root).ok());
        let refusal =
            || io::Error::new(ErrorKind::PermissionDenied, "an application's code lies in its package");
        within.and_then(resolve).map(drop).ok_or_else(refusal)
    }

    /// An earlier save may have planted a link, so those are followed.
    pub fn danger_of_save(&self, path: &str, replaces: bool) -> Option<&'static str> {
        if replaces && self.is_onlooker {
            return Some("another user's job replaces none of your files");
        }
        let path = Path::new(path);
        let is_inside = |folder: PathBuf| disk::place_of(path).strip_prefix(folder).is_ok_and(is_plain);
        let is_safe = is_plain(path) && self.folder.join(".").canonicalize().is_ok_and(is_inside);
        let is_astray = !is_safe && !self.is_given(path);
        let place = self.folder.join(path);
        let replaced = || danger_within(WalkDir::new(&place).follow_root_links(false), self.is_given(path));
        let danger = is_astray.then_some(WHY).or_else(|| is_within_a_node(&place).then_some(SECRET));
        danger.or_else(|| replaces.then(replaced)?)
    }

    fn is_given(&self, path: &Path) -> bool {
        let rests = self.given.iter().filter(|given| !given.as_os_str().is_empty());
        rests
            .filter_map(|given| path.strip_prefix(given).ok())
            .any(|rest| rest.as_os_str().is_empty() || is_plain(rest))
    }
}

fn danger_within(walk: WalkDir, may_hide: bool) -> Option<&'static str> {
    let is_hidden = |entry: &DirEntry| entry.depth() > 0 && !is_plain(entry.file_name().as_ref());
    walk.into_iter().flatten().find_map(|entry| match is_secret(entry.path()) {
        true => Some(SECRET),
        false => (!may_hide && is_hidden(&entry)).then_some(HIDDEN),
    })
}

/// Whether a file has a ticket of any kind near its start, or is a node's state.
pub fn is_secret(file: &Path) -> bool {
    let mut head = Vec::new();
    let is_read = file.is_file()
        && File::open(file).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).is_ok();
    is_read
        && (head.starts_with(b"ride state ") || ride_node::Ticket::is_within(&String::from_utf8_lossy(&head)))
}

pub fn is_within_a_node(path: &Path) -> bool {
    let real = path.canonicalize().unwrap_or_else(|_| disk::place_of(path));
    real.ancestors().any(|folder| is_secret(&folder.join("state")))
}

/// Whether it names something inside the folder that it is relative to, through nothing that is hidden.
fn is_plain(path: &Path) -> bool {
    let mut steps = path.components().filter(|step| *step != Component::CurDir).peekable();
    let is_seen =
        |step| matches!(step, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    steps.peek().is_some() && steps.all(is_seen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_with_hidden_files_is_neither_loaded_nor_replaced() {
        let here = tempfile::tempdir().unwrap();
        for folder in ["plain/sub", "project/.git", "linking"] {
            std::fs::create_dir_all(here.path().join(folder)).unwrap();
        }
        std::os::unix::fs::symlink("../project", here.path().join("linking/to")).unwrap();
        let fence = Fence { folder: here.path().to_owned(), ..Fence::default() };
        assert_eq!(
            ["plain", "project", "linking"].map(|path| fence.load(path).is_ok()),
            [true, false, false]
        );
        let replaced = |path| danger_within(WalkDir::new(here.path().join(path)), false);
        assert_eq!(["plain", "project"].map(replaced), [None, Some(HIDDEN)]);
    }

    #[test]
    fn only_what_the_user_has_given_leads_outside() {
        let fence = Fence { given: vec!["/data/reads".into(), "".into()], ..Fence::default() };
        for path in ["in/a.txt", "./a", "/data/reads", "/data/reads/a.fq"] {
            assert_eq!(fence.source(path).unwrap(), Path::new(path));
            assert_eq!(fence.danger_of_save(path, false), None);
        }
        for path in [
            "/etc/passwd",
            "../a",
            "in/../../a",
            ".ssh/id",
            "in/.git",
            ".",
            "",
            "/data/reads2",
            "/data/reads/../b",
        ] {
            assert!(fence.source(path).is_err() && fence.danger_of_save(path, false).is_some(), "{path}");
        }
    }
}
