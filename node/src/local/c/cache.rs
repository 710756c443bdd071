//! Compiled programs on disk, shared by all the nodes and runs of one user. Each is a folder, which appears whole.
//!
//! An entry serves only while it has its digest and the headers that it was made with are unchanged.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use super::{HEADER, add};
use crate::local::files::{self, Scratch, invalid};

/// It is part of every key, and changes with the format and with the compiler's default arguments.
const VERSION: &[u8] = b"1";
const ENTRIES_MAX: usize = 512;
const BYTES_MAX: u64 = 256 << 20;
/// Those that the compiler and the linker read.
const VARIABLES: [&str; 5] = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"];
const PROGRAM: &str = "program";
const RECORD: &str = "record.json";

pub struct Cache(PathBuf);

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    digest: String,
    headers: Vec<(PathBuf, String)>,
}

/// All that decides what the compiler makes of a source with this digest, but the headers that it will find.
pub fn key(source: blake3::Hash, compiler: &Path, flags: &[String]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    // Machines may share a home folder, and `-march=native` means something else on each.
    let system = rustix::system::uname();
    let (host, processor) = (system.nodename().to_bytes(), system.machine().to_bytes());
    for part in [VERSION, source.as_bytes(), HEADER.as_bytes(), host, processor] {
        add(&mut hasher, part);
    }
    for variable in VARIABLES {
        add(&mut hasher, env::var_os(variable).unwrap_or_default().as_encoded_bytes());
    }
    for path in [compiler.to_owned()].into_iter().chain(libraries(flags)) {
        add(&mut hasher, path.as_os_str().as_encoded_bytes());
        add(&mut hasher, stamp(&path).as_bytes());
    }
    hasher.finalize()
}

/// The files outside the code files that the flags may link into a program.
fn libraries(flags: &[String]) -> Vec<PathBuf> {
    let values = |option: &'static str| {
        let value = move |(at, flag): (usize, &String)| match flag.strip_prefix(option)? {
            "" => flags.get(at + 1).cloned(),
            value => Some(value.to_owned()),
        };
        flags.iter().enumerate().filter_map(value)
    };
    let searched = env::var_os("LIBRARY_PATH").unwrap_or_default();
    let folders = values("-L").map(PathBuf::from).chain(env::split_paths(&searched));
    let archives =
        folders.flat_map(|folder| values("-l").map(move |name| folder.join(format!("lib{name}.a"))));
    flags
        .iter()
        .map(PathBuf::from)
        .chain(archives)
        .filter(|path| path.is_absolute() && path.is_file())
        .collect()
}

fn stamp(path: &Path) -> String {
    let stamp = |found: fs::Metadata| format!("{} {}.{}", found.len(), found.ctime(), found.ctime_nsec());
    fs::metadata(path).map(stamp).unwrap_or_default()
}

impl Cache {
    /// In the user's cache folder, or if that cannot be written in the node's own.
    pub fn open(node_dir: &Path) -> Self {
        let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let users = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
        let is_usable = |folder: &PathBuf| {
            files::make_private(folder).is_ok() && access(folder, Access::WRITE_OK).is_ok()
        };
        Self(
            users.map(|folder| folder.join("ride/c")).filter(is_usable).unwrap_or_else(|| node_dir.join("c")),
        )
    }

    /// Puts the program at `to`. After an error, what is there is of no use.
    pub fn fetch(&self, key: blake3::Hash, to: &Path) -> io::Result<()> {
        let entry = self.0.join(key.to_string());
        let record: Record = serde_json::from_slice(&fs::read(entry.join(RECORD))?)?;
        files::link_or_copy(&entry.join(PROGRAM), to)?;
        access(to, Access::EXEC_OK)?;
        if Record::of(to, record.headers.iter().map(|(path, _)| path.clone()))? != record {
            return Err(invalid("it is damaged or out of date"));
        }
        // Only the order of eviction depends on this.
        let _ = File::open(entry).and_then(|entry| entry.set_modified(SystemTime::now()));
        Ok(())
    }

    pub fn keep(&self, key: blake3::Hash, program: &Path, headers: BTreeSet<PathBuf>) -> io::Result<()> {
        let (scratch, entry) = (Scratch::within(&self.0), self.0.join(key.to_string()));
        files::make_private(scratch.path())?;
        files::link_or_copy(program, &scratch.path().join(PROGRAM))?;
        fs::write(scratch.path().join(RECORD), serde_json::to_vec(&Record::of(program, headers)?)?)?;
        // Either fails if another node is keeping the same program, which does as well.
        let _ = files::remove(&entry).and_then(|()| fs::rename(scratch.path(), &entry));
        self.evict(ENTRIES_MAX, BYTES_MAX)
    }

    /// Removes those that were used longest ago, and in time what a killed node left unfinished.
    fn evict(&self, entries_max: usize, bytes_max: u64) -> io::Result<()> {
        let used = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
        let mut entries: Vec<_> = fs::read_dir(&self.0)?.flatten().filter_map(used).collect();
        entries.sort();
        let mut bytes = 0;
        for (newer, (_, entry)) in entries.iter().rev().enumerate() {
            bytes += fs::metadata(entry.join(PROGRAM)).map_or(0, |program| program.len());
            if newer >= entries_max || (newer > 0 && bytes > bytes_max) {
                files::discard(entry);
            }
        }
        Ok(())
    }
}

impl Record {
    fn of(program: &Path, headers: impl IntoIterator<Item = PathBuf>) -> io::Result<Self> {
        let digest = blake3::Hasher::new().update_reader(File::open(program)?)?.finalize().to_string();
        Ok(Self { digest, headers: headers.into_iter().map(|path| (path.clone(), stamp(&path))).collect() })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_programs_that_were_used_longest_ago_are_evicted() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, program) = (Cache(folder.path().join("c")), folder.path().join("made"));
        fs::write(&program, [0; 100]).unwrap();
        files::set_mode(&program, 0o700).unwrap();
        let keys = [0, 1, 2, 3].map(|n| blake3::hash(&[n]));
        for (seconds, key) in (1..).zip(keys) {
            cache.keep(key, &program, BTreeSet::new()).unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::open(cache.0.join(key.to_string())).unwrap().set_modified(time).unwrap();
        }
        cache.fetch(keys[0], &folder.path().join("fetched")).unwrap();
        let held = || keys.map(|key| cache.0.join(key.to_string()).exists());

        cache.evict(3, 1000).unwrap();
        assert_eq!(held(), [true, false, true, true]);
        cache.evict(3, 250).unwrap();
        assert_eq!(held(), [true, false, false, true]);
    }
}
