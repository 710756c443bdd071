//! One node's copy of the user's folder, and the files that its ranks have written there.
//!
//! Each such file becomes an entry of the scatter. An entry's name cannot hold a `/`, so that is spelt `%2F`, and `%` is `%25`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::Context;
use walkdir::WalkDir;

use super::{ARCHIVE, FOLDER, KIT};

/// With room for the number of a node.
const NAME_BYTES_MAX: usize = 240;

/// A file's size, time of writing and inode. The archive's times are whole seconds, so any write changes them.
type Stamp = (u64, i64, i64, u64);

pub struct Folder(HashMap<PathBuf, Stamp>);

impl Folder {
    pub fn unpack() -> anyhow::Result<Self> {
        let archive = File::open(Path::new(KIT).join(ARCHIVE))?;
        fs::create_dir(FOLDER)?;
        tar::Archive::new(io::BufReader::new(archive))
            .unpack(FOLDER)
            .context("cannot unpack the job's files")?;
        Ok(Self(files()?))
    }

    /// Each with the name of its entry.
    pub fn changed(&self) -> io::Result<Vec<(PathBuf, String)>> {
        let changed = files()?.into_iter().filter(|(path, stamp)| self.0.get(path) != Some(stamp));
        Ok(changed
            .map(|(path, _)| (path.clone(), entry_name(path.strip_prefix(FOLDER).unwrap_or(&path))))
            .collect())
    }
}

fn files() -> io::Result<HashMap<PathBuf, Stamp>> {
    let mut files = HashMap::new();
    for entry in WalkDir::new(FOLDER) {
        let entry = entry?;
        let found = entry.metadata()?;
        if found.is_file() {
            files.insert(entry.into_path(), (found.len(), found.mtime(), found.mtime_nsec(), found.ino()));
        }
    }
    Ok(files)
}

/// A path that no name can spell gets its digest and its end for one, so that the file still comes back.
fn entry_name(path: &Path) -> String {
    let name = path.to_string_lossy().replace('%', "%25").replace('/', "%2F");
    if name.len() <= NAME_BYTES_MAX && path.to_str().is_some() {
        return name;
    }
    let (digest, last) = (blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex(), path.file_name());
    let last = last.unwrap_or_default().to_string_lossy().replace('%', "_");
    format!("{}-{}", &digest[..16], &last[last.ceil_char_boundary(last.len().saturating_sub(200))..])
}

/// The path within the user's folder that an entry stands for. A name that would lead elsewhere stays as it is.
pub fn path_of_entry(name: &str) -> String {
    let path = name.replace("%2F", "/").replace("%25", "%");
    let stays = Path::new(&path).components().all(|step| matches!(step, Component::Normal(_)));
    if stays { path } else { name.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_path_back_and_never_leads_out() {
        for path in ["plain.txt", "out/100%/a%2Fb", "%25/.hidden"] {
            assert_eq!(path_of_entry(&entry_name(path.as_ref())), path);
        }
        for name in ["..%2Fup", "%2Fetc%2Fmotd", "a%2F..%2F..%2Fup"] {
            assert_eq!(path_of_entry(name), name);
        }
        let long = entry_name(&Path::new(&"deep/".repeat(60)).join("last.txt"));
        assert!(long.len() <= NAME_BYTES_MAX && long.ends_with("-last.txt"), "{long}");
    }
}
