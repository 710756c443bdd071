//! Where on this disk a job's links have their originals. There is no copy of those, so no save may touch one.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use walkdir::WalkDir;

use crate::disk::place_of;

/// As many symbolic links as the kernel follows in one path.
const HOPS_MAX: u32 = 40;

#[derive(Default)]
pub struct Originals {
    /// The disk is asked about a link only once there is a save.
    unplaced: Vec<PathBuf>,
    /// The real path of each original, and of each symbolic link on the way to one; with the link's own path.
    places: BTreeMap<PathBuf, Arc<Path>>,
    /// The real paths of the folders that the links in hand pass through.
    folders: HashMap<PathBuf, PathBuf>,
}

impl Originals {
    pub fn of(links: &[String]) -> Self {
        Self { unplaced: links.iter().map(PathBuf::from).collect(), ..Self::default() }
    }

    pub fn add(&mut self, link: impl Into<PathBuf>) {
        self.unplaced.push(link.into());
    }

    /// Why nothing may be written or removed at a path.
    pub fn danger(&mut self, path: &Path) -> Option<String> {
        std::mem::take(&mut self.unplaced).into_iter().for_each(|link| self.place(&link.into()));
        self.folders = HashMap::new();
        if self.places.is_empty() {
            return None;
        }
        // With a `/` at its end, a path leads through a symbolic link instead of naming it.
        let beyond = path.as_os_str().as_encoded_bytes().ends_with(b"/").then(|| path.canonicalize().ok());
        let (harm, link) =
            [place_of(path)].into_iter().chain(beyond.flatten()).find_map(|place| self.harm_at(&place))?;
        Some(format!("it would {harm} {}, which the job links and has no copy of", link.display()))
    }

    fn harm_at(&self, place: &Path) -> Option<(&'static str, &Path)> {
        let next = self.places.range::<Path, _>((Bound::Included(place), Bound::Unbounded)).next();
        match next.filter(|(other, _)| other.starts_with(place)) {
            Some((other, link)) => Some((if other == place { "replace" } else { "remove" }, link)),
            None => place.ancestors().find_map(|around| Some(("change", &**self.places.get(around)?))),
        }
    }

    /// What a symbolic link in a linked folder leads to is a part of the original.
    fn place(&mut self, link: &Arc<Path>) {
        let mut open = Vec::from_iter(std::path::absolute(link));
        while let Some(path) = open.pop() {
            let real = self.follow(&path, link, &mut 0);
            if real.ancestors().any(|around| self.places.contains_key(around)) {
                continue;
            }
            // It may be on another machine.
            let Ok(found) = real.metadata() else { continue };
            if found.is_dir() {
                let entries = WalkDir::new(&real).into_iter().flatten();
                let symbolic = entries.filter(|entry| entry.path_is_symlink()).map(|entry| entry.into_path());
                // A folder with a circle cannot be linked, and the circle may take in the whole disk.
                open.extend(
                    symbolic.filter(|path| path.canonicalize().is_ok_and(|to| !path.starts_with(to))),
                );
            }
            self.places.insert(real, link.clone());
        }
    }

    /// Gives the real path of an absolute one, and enters the symbolic links on the way.
    fn follow(&mut self, path: &Path, link: &Arc<Path>, hops: &mut u32) -> PathBuf {
        let (Some(parent), Some(last)) = (path.parent(), path.components().next_back()) else {
            return path.to_owned();
        };
        let mut folder = self.folders.get(parent).cloned().unwrap_or_else(|| {
            let folder = self.follow(parent, link, hops);
            self.folders.insert(parent.to_owned(), folder.clone());
            folder
        });
        if last == Component::ParentDir {
            folder.pop();
            return folder;
        }
        let place = folder.join(last);
        match fs::read_link(&place) {
            Ok(target) if *hops < HOPS_MAX => {
                *hops += 1;
                self.places.entry(place).or_insert_with(|| link.clone());
                self.follow(&folder.join(target), link, hops)
            }
            _ => place,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_save_may_touch_no_original_by_any_way() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        for file in ["data/s/raw", "tree/leaf", "far/part", "far/other", "store/big"] {
            fs::create_dir_all(path(file).parent().unwrap()).unwrap();
            fs::write(path(file), "").unwrap();
        }
        let symbolic = [
            ("alias", "data"),
            ("tree/out", "../far/part"),
            ("way", "store"),
            ("big", "way/big"),
            ("o", "o"),
        ];
        for (name, target) in symbolic {
            std::os::unix::fs::symlink(target, path(name)).unwrap();
        }
        let mut originals = Originals::default();
        for link in ["data/s/raw", "tree", "big", "o/x", "elsewhere/x"] {
            originals.add(path(link));
        }
        let refused = "data/s/raw data alias/s alias/ new/../data/s tree/new/deep far far/part big way store";
        for save in refused.split(' ') {
            assert!(originals.danger(&path(save)).is_some(), "{save}");
        }
        for save in "data/s/raw2 data/t alias tree2 far/other way/small elsewhere".split(' ') {
            assert_eq!(originals.danger(&path(save)), None, "{save}");
        }
    }
}
