//! How much memory this process may use.

use std::fs;
use std::path::{Path, PathBuf};

/// Of this process's cgroups and those above them, the one with the least limit on memory.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cgroup {
    pub limit: u64,
    pub folder: PathBuf,
    usage_file: &'static str,
}

impl Cgroup {
    pub fn limiting(root: &Path) -> Option<Self> {
        let read = |path| fs::read_to_string(root.join(path)).unwrap_or_default();
        limiting(&read("proc/self/cgroup"), &read("proc/self/mountinfo"))
    }

    /// With its caches.
    pub fn usage(&self) -> Option<u64> {
        number(&self.folder.join(self.usage_file))
    }
}

/// The machine's, or its [`Cgroup`]'s limit.
pub fn usable() -> Option<u64> {
    let machine = rustix::system::sysinfo();
    let total = u128::from(machine.totalram) * u128::from(machine.mem_unit);
    let limit = Cgroup::limiting(Path::new("/")).map(|cgroup| cgroup.limit);
    limit.into_iter().chain(total.try_into().ok()).min()
}

fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn limiting(cgroups: &str, mounts: &str) -> Option<Cgroup> {
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let under_mount = |mount: &str| {
        let (place, system) = mount.split_once(" - ")?;
        let (mut place, mut system) = (place.split(' '), system.split(' '));
        let (root, point) = (place.nth(3)?, Path::new(place.next()?));
        let (file, usage_file, is_unified) = match (system.next()?, system.nth(1)?) {
            ("cgroup2", _) => ("memory.max", "memory.current", true),
            ("cgroup", options) if has_memory(options) => {
                ("memory.limit_in_bytes", "memory.usage_in_bytes", false)
            }
            _ => return None,
        };
        let mut groups = cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, group) =
            groups.find(|(names, _)| if is_unified { names.is_empty() } else { has_memory(names) })?;
        let own = point.join(Path::new(group).strip_prefix(root).ok()?);
        let folders = own.ancestors().take_while(|folder| folder.starts_with(point));
        let cgroup = |folder: &Path| {
            Some(Cgroup { limit: number(&folder.join(file))?, folder: folder.into(), usage_file })
        };
        folders.filter_map(cgroup).min()
    };
    mounts.lines().filter_map(under_mount).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_on_the_way_up_counts_in_either_version() {
        let point = tempfile::tempdir().unwrap();
        fs::create_dir_all(point.path().join("job/step")).unwrap();
        for (file, text) in [
            ("memory.max", "900\n"),
            ("job/memory.max", "700\n"),
            ("job/step/memory.max", "max\n"),
            ("job/memory.limit_in_bytes", "500\n"),
        ] {
            fs::write(point.path().join(file), text).unwrap();
        }
        let limit = |cgroups, mounts: &str| limiting(cgroups, mounts).map(|cgroup| cgroup.limit);
        let mount =
            |root, system| format!("35 24 0:30 {root} {} rw shared:9 - {system}\n", point.path().display());
        assert_eq!(limit("0::/job/step\n", &mount("/", "cgroup2 cgroup2 rw")), Some(700));
        let cgroups = "5:cpu:/\n4:memory:/box/job\n0::/\n";
        assert_eq!(limit(cgroups, &mount("/box", "cgroup cgroup rw,memory")), Some(500));
        assert_eq!(limit(cgroups, &mount("/box", "cgroup cgroup rw,cpu")), None);
    }
}
