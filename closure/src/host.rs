//! What the compiler needs to know of the terminal's disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;

use crate::normal_path;

/// The terminal's disk. Paths come as the program spells them, and may be absolute.
pub trait Host {
    /// The names in a folder, hidden ones too, in any order. The path is relative to the terminal's folder,
    /// which is `.` itself. Errors of kind `NotFound` and `NotADirectory` count as an empty folder.
    fn list(&mut self, folder: &str) -> io::Result<Vec<OsString>>;

    /// Whether a file or folder is at this path, relative to the terminal's folder. Links are followed.
    /// An error of kind `NotADirectory` counts as `false`.
    fn exists(&mut self, path: &str) -> io::Result<bool>;

    /// The bytes of the file at this path, relative to the terminal's folder. It need not read further than one byte
    /// past [`SOURCE_BYTES_MAX`](crate::SOURCE_BYTES_MAX).
    fn read_sheet(&mut self, path: &str) -> io::Result<Vec<u8>>;

    /// Shows `visit` the bytes of a `use`d file, or of each file under a `use`d folder. The path is relative
    /// to the program's folder. If nothing is there, that is an error.
    fn read_code(&mut self, path: &str, visit: &mut dyn FnMut(&[u8])) -> io::Result<()>;

    /// Whether a regular file is at this path, relative to the program's folder. Links are followed.
    fn is_code_file(&mut self, path: &str) -> bool;

    /// Whether the plan will only be looked at. A load that matches nothing and a sheet that is absent then have no rows.
    fn may_lack_data(&self) -> bool {
        false
    }

    /// The executors that the nodes have beyond those built in.
    fn plug_ins(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether the job would wait for a node with another plug-in to join.
    fn waits_for_nodes(&self) -> bool {
        false
    }

    /// Whether blocks come from a watched program. Their names have a counter beside what a pattern binds, and either
    /// may be enough to tell them apart.
    fn has_events(&self) -> bool {
        false
    }

    /// What tells why a save to a path would harm the original of one of these links. Only the disk knows where
    /// paths lead.
    fn guard_links(&self, _links: &[String]) -> Guard {
        Box::new(|_| None)
    }
}

pub type Guard = Box<dyn FnMut(&str) -> Option<String>>;

/// A disk in memory, where the program lies in the terminal's folder. A folder exists if a file is under it.
#[derive(Clone, Debug, Default)]
pub struct MemoryHost {
    /// The bytes of each file, by its [`normal_path`].
    pub files: BTreeMap<String, Vec<u8>>,
    pub plug_ins: Vec<String>,
    pub waits_for_nodes: bool,
}

impl MemoryHost {
    pub fn insert(&mut self, path: &str, bytes: impl Into<Vec<u8>>) {
        self.files.insert(normal_path(path), bytes.into());
    }

    /// The files under a folder, each with its path from there.
    fn under(&self, folder: &str) -> impl Iterator<Item = (&str, &[u8])> {
        let prefix = match normal_path(folder).as_str() {
            "." => String::new(),
            folder => format!("{}/", folder.trim_end_matches('/')),
        };
        let files = self.files.range(prefix.clone()..);
        files.map_while(move |(path, bytes)| Some((path.strip_prefix(&prefix)?, &bytes[..])))
    }
}

impl Host for MemoryHost {
    fn list(&mut self, folder: &str) -> io::Result<Vec<OsString>> {
        let names: BTreeSet<_> = self.under(folder).filter_map(|(path, _)| path.split('/').next()).collect();
        Ok(names.into_iter().filter(|name| !name.is_empty()).map(OsString::from).collect())
    }

    fn exists(&mut self, path: &str) -> io::Result<bool> {
        Ok(self.is_code_file(path) || self.under(path).next().is_some())
    }

    fn read_sheet(&mut self, path: &str) -> io::Result<Vec<u8>> {
        self.files.get(&normal_path(path)).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn read_code(&mut self, path: &str, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        if !self.exists(path)? {
            return Err(io::ErrorKind::NotFound.into());
        }
        let file = self.files.get(&normal_path(path)).map(Vec::as_slice);
        file.into_iter().chain(self.under(path).map(|(_, bytes)| bytes)).for_each(visit);
        Ok(())
    }

    fn is_code_file(&mut self, path: &str) -> bool {
        !path.ends_with('/') && self.files.contains_key(&normal_path(path))
    }

    fn plug_ins(&self) -> Vec<String> {
        self.plug_ins.clone()
    }

    fn waits_for_nodes(&self) -> bool {
        self.waits_for_nodes
    }
}
