//! What somebody else's program may load and save on this disk: an application, or another user's job.
//!
//! It stays within one folder and away from what is hidden there, since that folder may be a home. A path that the user
//! has given as a param is the user's own choice.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::applications::Unpacked;
use crate::disk;

const WHY: &str = "a program that is not your own stays within the current folder, and away from hidden files";

#[derive(Default)]
pub struct Fence {
    /// What the program's paths are relative to.
    pub folder: PathBuf,
    /// The paths that the user has given.
    pub given: Vec<PathBuf>,
    /// Where a load looks for what the folder lacks.
    pub package: Option<Unpacked>,
}

impl Fence {
    /// Where a path that the program reads leads.
    pub fn source(&self, path: &str) -> io::Result<PathBuf> {
        let (path, own) = (Path::new(path), self.folder.join(path));
        if !self.is_given(path) && !is_plain(path) {
            return Err(io::Error::new(ErrorKind::PermissionDenied, WHY));
        }
        let shipped = self.package.as_ref().filter(|_| is_plain(path) && !own.exists());
        Ok(shipped.map_or(own, |package| package.root.join(path)))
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

    /// An earlier save may have planted a link, so those are followed.
    pub fn danger_of_save(&self, path: &str) -> Option<&'static str> {
        let path = Path::new(path);
        let is_inside = |folder: PathBuf| disk::place_of(path).strip_prefix(folder).is_ok_and(is_plain);
        let is_safe = is_plain(path) && self.folder.join(".").canonicalize().is_ok_and(is_inside);
        (!is_safe && !self.is_given(path)).then_some(WHY)
    }

    fn is_given(&self, path: &Path) -> bool {
        let rests = self.given.iter().filter(|given| !given.as_os_str().is_empty());
        rests.filter_map(|given| path.strip_prefix(given).ok()).any(|rest| rest.as_os_str().is_empty() || is_plain(rest))
    }
}

/// For a user's own program, where there is no fence, it is the path itself.
pub fn source(fence: &Option<Arc<Fence>>, path: &str) -> io::Result<PathBuf> {
    fence.as_ref().map_or_else(|| Ok(path.into()), |fence| fence.source(path))
}

/// Whether it names something inside the folder that it is relative to, through nothing that is hidden.
fn is_plain(path: &Path) -> bool {
    let mut steps = path.components().filter(|step| *step != Component::CurDir).peekable();
    let is_seen = |step| matches!(step, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    steps.peek().is_some() && steps.all(is_seen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_user_has_given_leads_outside() {
        let fence = Fence { given: vec!["/data/reads".into(), "".into()], ..Fence::default() };
        for path in ["in/a.txt", "./a", "/data/reads", "/data/reads/a.fq"] {
            assert_eq!(fence.source(path).unwrap(), Path::new(path));
            assert_eq!(fence.danger_of_save(path), None);
        }
        for path in ["/etc/passwd", "../a", "in/../../a", ".ssh/id", "in/.git", ".", "", "/data/reads2", "/data/reads/../b"] {
            assert!(fence.source(path).is_err() && fence.danger_of_save(path).is_some(), "{path}");
        }
    }
}
