//! What the machine has to be measured. It seldom changes.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use procfs::FromRead;
use procfs::net::InterfaceDeviceStatus;
use procfs::process::{MountInfo, MountInfos};

use crate::equipment::Cgroup;

#[derive(Default)]
pub struct Layout {
    /// Those that the node may use. None is all.
    pub cpus: Vec<usize>,
    pub cgroup: Option<Cgroup>,
    /// Whole devices. Partitions, RAID and mapped devices would count the same bytes again.
    pub disks: Vec<String>,
    /// Each with the bytes that it can carry in a second, if it tells.
    pub interfaces: Vec<(String, Option<f64>)>,
    pub nfs: Vec<PathBuf>,
}

impl Layout {
    pub fn survey(root: &Path) -> Self {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        let is_device = |class: &str, name: &str| root.join(class).join(name).join("device").exists();
        let blocks = fs::read_dir(root.join("sys/block")).into_iter().flatten().flatten();
        let mut disks = Vec::from_iter(blocks.filter_map(|entry| entry.file_name().into_string().ok()));
        disks.retain(|name| is_device("sys/block", name));
        disks.sort();

        let known = InterfaceDeviceStatus::from_file(root.join("proc/self/net/dev"));
        let mut names = Vec::from_iter(known.into_iter().flat_map(|known| known.0.into_keys()));
        // Bridges and tunnels carry the bytes of real interfaces again, but a container has only a virtual one.
        let has_real = names.iter().any(|name| is_device("sys/class/net", name));
        names.retain(|name| name != "lo" && (!has_real || is_device("sys/class/net", name)));
        names.sort();
        let speed = |name: &str| {
            let text = fs::read_to_string(root.join("sys/class/net").join(name).join("speed")).ok()?;
            text.trim()
                .parse::<f64>()
                .ok()
                .filter(|&megabits| megabits > 0.0)
                .map(|megabits| megabits * 1e6 / 8.0)
        };
        Self {
            cpus: (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect(),
            cgroup: Cgroup::limiting(root),
            disks,
            interfaces: names.iter().map(|name| (name.clone(), speed(name))).collect(),
            nfs: mounts(root, |mount| matches!(&*mount.fs_type, "nfs" | "nfs4")),
        }
    }
}

/// One mount point of each wanted filesystem.
pub fn mounts(root: &Path, wanted: impl Fn(&MountInfo) -> bool) -> Vec<PathBuf> {
    let all = MountInfos::from_file(root.join("proc/self/mountinfo")).into_iter().flatten();
    let mut seen = HashSet::new();
    all.filter(|mount| wanted(mount) && seen.insert(mount.majmin.clone()))
        .map(|mount| mount.mount_point)
        .collect()
}
