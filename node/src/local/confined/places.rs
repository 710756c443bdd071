//! The list of what confined code sees of the machine's files.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use ride_executors::Showing;

use super::{programs, secrets};
use crate::local::machine::Machine;

/// `resolv.conf` is often a link into `/run`.
const SYSTEM: [&str; 13] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/etc/resolv.conf",
    "/opt",
    "/sys",
    "/nix/store",
    "/gnu/store",
];
/// As the kernel has it.
const LINKS_MAX: usize = 40;

/// Its paths pass through no symbolic link. The nearest one above a path decides what is there.
#[derive(Clone, Default)]
pub struct Places {
    showings: BTreeMap<PathBuf, Showing>,
    /// Each path of the `read` list, and where it leads.
    read: Vec<(PathBuf, PathBuf)>,
    /// Where those of the `write` list lead. Code may have made any link in them.
    written: Vec<PathBuf>,
}

impl Places {
    pub fn of_system() -> Self {
        let mut places = Self::default();
        SYSTEM.iter().for_each(|path| _ = places.show(path.as_ref(), Showing::Read));
        places
    }

    /// Those that all the node's confined code has.
    pub fn survey(machine: &Machine) -> Self {
        let (equipment, mut places) = (&machine.equipment, Self::of_system());
        let isolation = &equipment.isolation;
        places.written = isolation.write.iter().flat_map(fs::canonicalize).collect();
        let mut searched = programs::show_installed(&mut places, equipment);
        for path in &isolation.read {
            let Some(real) = places.show(path, Showing::Read) else { continue };
            places.read.push((path.clone(), real));
        }
        let written =
            Vec::from_iter(isolation.write.iter().filter_map(|path| places.show(path, Showing::Write)));
        let shared = Vec::from_iter(places.read.iter().map(|(_, real)| real.clone()).chain(written));

        // That of a service may lie in a system folder. Programs that are installed in it stay.
        let is_own = |home: &PathBuf| {
            home.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw())
                && home.parent().is_some()
                && !shared.iter().any(|folder| home.starts_with(folder))
        };
        if let Some(home) = env::home_dir().and_then(|home| home.canonicalize().ok()).filter(is_own)
            && places.nearest(&home).is_some()
        {
            places.offer(&home, Showing::Hidden);
        }
        searched.extend(shared);
        for secret in secrets::find(isolation, &searched).iter().chain([&machine.dir]) {
            places.showings.retain(|path, _| !path.starts_with(secret));
            places.set(secret, Showing::Hidden);
        }
        equipment.own_files().iter().for_each(|file| _ = places.show(file, Showing::Read));
        places
    }

    /// Shows what a path leads to, if anything, with the links on the way, and tells where that is.
    pub fn show(&mut self, path: &Path, showing: Showing) -> Option<PathBuf> {
        let steps = |path: &Path| Vec::from_iter(path.iter().rev().map(OsStr::to_owned));
        let (mut real, mut rest, mut links) = (PathBuf::new(), steps(path), Vec::new());
        while let Some(step) = rest.pop().filter(|_| path.is_absolute()) {
            match step.to_str() {
                Some(".") => {}
                Some("..") => _ = real.pop(),
                _ => real.push(step),
            }
            if real.symlink_metadata().ok()?.is_symlink() {
                if links.len() == LINKS_MAX || self.is_written(&real) {
                    return None;
                }
                let target = real.read_link().ok()?;
                rest.extend(steps(&target));
                links.push((real.clone(), Showing::Link(target.into())));
                real.pop();
            }
        }
        real.parent()?;
        self.showings.extend(links);
        self.set(&real, showing);
        Some(real)
    }

    pub fn set(&mut self, path: &Path, showing: Showing) {
        self.showings.insert(path.to_owned(), showing);
    }

    /// Sets it unless it is set.
    pub fn offer(&mut self, path: &Path, showing: Showing) {
        self.showings.entry(path.to_owned()).or_insert(showing);
    }

    /// Whether all that is at a path belongs to the `read` list, and no code can make it lead elsewhere.
    pub fn shares(&self, path: &Path) -> bool {
        let is_shown = |path: &Path| {
            let mut within = self.showings.iter().filter(|(other, _)| other.starts_with(path));
            self.read.iter().any(|(_, real)| path.starts_with(real))
                && !self.is_written(path)
                && self.nearest(path) == Some(&Showing::Read)
                && within.all(|(_, showing)| matches!(showing, Showing::Read | Showing::Link(_)))
        };
        let rebased =
            self.read.iter().find_map(|(given, real)| Some(real.join(path.strip_prefix(given).ok()?)));
        !path.components().any(|step| step == Component::ParentDir)
            && is_shown(rebased.as_deref().unwrap_or(path))
            && path.canonicalize().ok().is_none_or(|real| is_shown(&real))
    }

    /// As a supervisor takes them.
    pub fn listed(mut self) -> Vec<(OsString, Showing)> {
        // A mount point cannot be renamed. So none that lies within a folder of the `write` list can be moved away.
        let is_pinned = |path: &&Path| self.is_written(path) && self.nearest(path) == Some(&Showing::Write);
        let pins = self.showings.keys().flat_map(|path| path.ancestors().skip(1)).filter(is_pinned);
        Vec::from_iter(pins.map(Path::to_owned)).iter().for_each(|pin| self.offer(pin, Showing::Write));
        let is_needed = |(path, showing): &(&PathBuf, &Showing)| {
            let above = path.parent().and_then(|parent| self.nearest(parent));
            !matches!((above, showing), (Some(Showing::Read), Showing::Read | Showing::Link(_)))
        };
        self.showings.iter().filter(is_needed).map(|(path, showing)| (path.into(), showing.clone())).collect()
    }

    fn nearest(&self, path: &Path) -> Option<&Showing> {
        path.ancestors().find_map(|above| self.showings.get(above))
    }

    fn is_written(&self, path: &Path) -> bool {
        self.written.iter().any(|folder| path.starts_with(folder))
    }
}
