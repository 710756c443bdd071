//! Local disks, NFS mounts and network interfaces.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use procfs::net::InterfaceDeviceStatus;
use procfs::process::{MountInfo, MountStats, NFSOperationStat};
use procfs::{DiskStats, FromRead};
use ride_monitor::sensors::names;

use super::layout::{self, Layout};
use super::sheet::{PARTS_MAX, Sheet, Values, Whole};

/// Whatever the device's own are.
const SECTOR_BYTES: u64 = 512;

/// A part's name, and a value for each of some sensors.
type Row<'a, const N: usize> = (&'a str, [Option<f64>; N]);

/// What cannot be read is left out.
pub fn read(root: &Path, layout: &Layout, sheet: &mut Sheet) {
    disks(root, layout, sheet);
    interfaces(root, layout, sheet);
    if !layout.nfs.is_empty() {
        nfs(root, layout, sheet);
    }
}

fn growths<const N: usize>(sheet: &mut Sheet, kind: &str, part: &str, totals: [u64; N]) -> [Option<f64>; N] {
    std::array::from_fn(|at| sheet.growth(format!("{kind} {part} {at}"), totals[at]))
}

fn enter<const N: usize>(sheet: &mut Sheet, sensors: [(&str, Whole); N], rows: &[Row<'_, N>]) {
    for (at, (name, whole)) in sensors.into_iter().enumerate() {
        sheet.parts(name, whole, rows.iter().map(|(part, values)| (*part, values[at])));
    }
}

fn disks(root: &Path, layout: &Layout, sheet: &mut Sheet) {
    let Ok(DiskStats(all)) = DiskStats::from_file(root.join("proc/diskstats")) else { return };
    let rows = Vec::from_iter(all.iter().filter(|disk| layout.disks.contains(&disk.name)).map(|disk| {
        let [read, written] =
            [disk.sectors_read, disk.sectors_written].map(|count| count.wrapping_mul(SECTOR_BYTES));
        let totals = [read, written, disk.reads.wrapping_add(disk.writes), disk.time_in_progress];
        let [read, written, operations, millis] = growths(sheet, "disk", &disk.name, totals);
        (&*disk.name, [read, written, operations, millis.map(|millis| (millis / 1000.0).min(1.0))])
    }));
    let sensors = [
        (names::DISK_READ, Whole::Sum),
        (names::DISK_WRITTEN, Whole::Sum),
        (names::DISK_OPERATIONS, Whole::Sum),
        (names::DISK_BUSY, Whole::Most),
    ];
    enter(sheet, sensors, &rows);
}

fn interfaces(root: &Path, layout: &Layout, sheet: &mut Sheet) {
    let Ok(InterfaceDeviceStatus(all)) = InterfaceDeviceStatus::from_file(root.join("proc/self/net/dev"))
    else {
        return;
    };
    let rows = Vec::from_iter(layout.interfaces.iter().filter_map(|(name, speed)| {
        let status = all.get(name).filter(|status| status.recv_bytes > 0 || status.sent_bytes > 0)?;
        let [received, sent] = growths(sheet, "interface", name, [status.recv_bytes, status.sent_bytes]);
        let busy = received.zip(sent).zip(*speed).map(|((a, b), speed)| (a.max(b) / speed).min(1.0));
        Some((&**name, [received, sent, *speed, busy]))
    }));
    let sensors = [
        (names::NET_RECEIVED, Whole::Sum),
        (names::NET_SENT, Whole::Sum),
        (names::NET_SPEED, Whole::Sum),
        (names::NET_BUSY, Whole::Most),
    ];
    enter(sheet, sensors, &rows);
}

/// These counters are the client's, so a server that hangs does not hold them up.
fn nfs(root: &Path, layout: &Layout, sheet: &mut Sheet) {
    let Ok(MountStats(all)) = MountStats::from_file(root.join("proc/self/mountstats")) else { return };
    let rows = Vec::from_iter(all.iter().filter(|mount| layout.nfs.contains(&mount.mount_point)).filter_map(
        |mount| {
            let (stats, point) = (mount.statistics.as_ref()?, mount.mount_point.to_str()?);
            let sum = |of: fn(&NFSOperationStat) -> u64| {
                stats.per_op_stats.values().map(of).fold(0, u64::wrapping_add)
            };
            let totals = [
                stats.bytes.server_read,
                stats.bytes.server_write,
                sum(|calls| calls.operations),
                sum(|calls| calls.cum_resp_time.as_millis() as u64),
                sum(|calls| calls.cum_total_req_time.as_millis() as u64),
            ];
            let [read, written, calls, answered, waited] = growths(sheet, "nfs", point, totals);
            let round_trip =
                answered.zip(calls.filter(|&calls| calls > 0.0)).map(|(ms, calls)| ms / 1000.0 / calls);
            Some((point, [read, written, calls, round_trip, waited.map(|millis| millis / 1000.0)]))
        },
    ));
    let sensors = [
        (names::NFS_READ, Whole::Sum),
        (names::NFS_WRITTEN, Whole::Sum),
        (names::NFS_OPERATIONS, Whole::Sum),
        (names::NFS_ROUND_TRIP, Whole::Most),
        (names::NFS_WAITING, Whole::Sum),
    ];
    enter(sheet, sensors, &rows);
}

/// Reads the free space of the node's folder and of other local filesystems, which it lists anew after each `pause`.
pub fn room(dir: PathBuf, pause: Duration) -> impl FnMut() -> Result<Values, String> {
    let mut listed: Option<(Instant, Vec<PathBuf>)> = None;
    move || {
        listed.take_if(|(at, _)| at.elapsed() > pause);
        let (_, others) = listed.get_or_insert_with(|| (Instant::now(), other_filesystems(&dir)));
        let mut sheet = Sheet::default();
        let mut enter = |folder: &Path, part: &str| {
            let disk = rustix::fs::statvfs(folder)?;
            for (name, blocks) in [(names::DISK_FREE, disk.f_bavail), (names::DISK_SIZE, disk.f_blocks)] {
                sheet.set(&format!("{name}{part}"), blocks as f64 * disk.f_frsize as f64);
            }
            rustix::io::Result::Ok(())
        };
        enter(&dir, "").map_err(|error| error.to_string())?;
        others.iter().for_each(|point| _ = enter(point, &format!(":{}", point.display())));
        Ok(sheet.take())
    }
}

fn other_filesystems(dir: &Path) -> Vec<PathBuf> {
    let device =
        |path: &Path| fs::metadata(path).ok().filter(fs::Metadata::is_dir).map(|folder| folder.dev());
    let is_local = |mount: &MountInfo| {
        mount.mount_source.as_ref().is_some_and(|source| source.starts_with("/dev/"))
            && mount.mount_options.contains_key("rw")
    };
    let mut points = layout::mounts(Path::new("/"), is_local);
    points.retain(|point| device(point).is_some());
    // A machine whose only filesystem has the folder needs no parts.
    points.truncate(if matches!(&points[..], [only] if device(only) == device(dir)) { 0 } else { PARTS_MAX });
    points
}
