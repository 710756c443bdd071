use std::collections::BTreeMap;
use std::fs;

use super::*;

/// A machine with CPUs 0 and 2 online, two disks, a bridge, and one NFS export mounted twice. Counters grow with `n`.
fn write_machine(root: &Path, n: u64) {
    let nfs = |point| {
        format!(
            "device server:/data mounted on {point} with fstype nfs4 statvers=1.1\n\topts:\trw\n\tage:\t9\n\
             \tcaps:\tcaps=0x1\n\tsec:\tflavor=1\n\tevents:\t{}\n\tbytes:\t0 0 0 0 {} 0 0 0\n\tper-op statistics\n\
             \t        READ: {} 0 0 0 0 0 {} {} 0\n\n",
            "0 ".repeat(27),
            8000 * n,
            10 * n,
            200 * n,
            500 * n
        )
    };
    let interface = |name, bytes| format!("{name}: {bytes} 0 0 0 0 0 0 0 1 0 0 0 0 0 0 0\n");
    let disk = |name, millis| format!("8 0 {name} {n} 0 {} 0 0 0 0 0 0 {millis} 0\n", 4 * n);
    let mount = |point| format!("30 1 0:50 / {point} rw - nfs4 server:/data rw\n");
    let cpu = |name, busy, idle| format!("{name} {busy} 0 0 {idle} 0 0 0 0 0 0\n");
    let cpus =
        [cpu("cpu ", 250 * n, 150 * n), cpu("cpu0", 200 * n, 0), cpu("cpu2", 50 * n, 150 * n)].concat();
    let cgroups = root.join("sys/fs/cgroup");
    for (path, text) in [
        ("proc/stat", cpus + "ctxt 1\nbtime 1\nprocesses 1\nprocs_running 4\n"),
        ("proc/vmstat", format!("pswpin 0\npgmajfault {}\n", 999 * n)),
        ("proc/diskstats", [disk("sda", 500 * n), disk("sda1", 500 * n), disk("sdb", 1500 * n)].concat()),
        (
            "proc/self/net/dev",
            "\n\n".to_owned() + &["lo", "eth0", "br0"].map(|name| interface(name, 12_500_000 * n)).concat(),
        ),
        ("proc/self/mountstats", nfs("/data") + &nfs("/again")),
        ("proc/self/cgroup", "0::/\n".to_owned()),
        (
            "proc/self/mountinfo",
            mount("/data")
                + &mount("/again")
                + &format!("35 1 0:30 / {} rw - cgroup2 cgroup2 rw\n", cgroups.display()),
        ),
        ("sys/fs/cgroup/memory.max", "1000\n".to_owned()),
        ("sys/fs/cgroup/memory.current", "900\n".to_owned()),
        ("sys/fs/cgroup/memory.stat", format!("inactive_file 400\npgmajfault {}\n", 6 * n)),
        ("sys/block/sda/device", String::new()),
        ("sys/block/sdb/device", String::new()),
        ("sys/class/net/eth0/device", String::new()),
        ("sys/class/net/eth0/speed", "100\n".to_owned()),
    ] {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
    }
}

fn by_name(values: Values) -> BTreeMap<String, f32> {
    values.into_iter().map(|(name, value)| (name.to_string(), value)).collect()
}

#[test]
fn counters_become_rates_and_what_is_missing_or_reset_is_absent() {
    let (root, mut sheet) = (tempfile::tempdir().unwrap(), Sheet::default());
    let mut sample = |n| {
        write_machine(root.path(), n);
        let layout = Layout { cpus: vec![2], ..Layout::survey(root.path()) };
        sheet.begin(Duration::from_secs(2));
        load::read(root.path(), &layout, &mut sheet);
        io::read(root.path(), &layout, &mut sheet);
        by_name(sheet.take())
    };
    assert!(!sample(5).contains_key(names::CPU_BUSY));
    let values = sample(6);
    for (name, value) in [
        (names::CPU_COUNT, 1.0),
        (names::CPU_BUSY, 0.25),
        (names::CPU_RUNNABLE, 3.0),
        (names::MEMORY_FULL, 0.5),
        (names::MAJOR_FAULTS, 3.0),
        (names::SWAP_IN, 0.0),
        (names::DISK_READ, 2048.0),
        (names::DISK_BUSY, 0.75),
        ("disk.busy:sda", 0.25),
        (names::NET_RECEIVED, 6_250_000.0),
        (names::NET_BUSY, 0.5),
        (names::NFS_READ, 4000.0),
        (names::NFS_ROUND_TRIP, 0.02),
        (names::NFS_WAITING, 0.25),
    ] {
        assert_eq!(values.get(name), Some(&value), "{name} in {values:?}");
    }
    assert!(!values.contains_key(names::PRESSURE_IO) && !values.contains_key(names::SWAP_OUT));
    assert!(!sample(1).contains_key(names::DISK_READ));
}

#[test]
fn amd_gpus_are_read_from_their_folders() {
    let folders = [20, 80].map(|busy| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("gpu_busy_percent"), format!("{busy}\n")).unwrap();
        folder
    });
    let values = gpus::reader(folders.iter().map(|folder| Gpu::Amd(folder.path().to_owned())).collect())();
    let expected = [("gpu.busy", 0.5), ("gpu.busy:0", 0.2), ("gpu.busy:1", 0.8)];
    assert_eq!(by_name(values.unwrap()), expected.map(|(name, value)| (name.to_owned(), value)).into());
}

#[test]
fn a_reading_that_hangs_holds_nothing_up_and_counts_when_it_comes() {
    let (release, released) = mpsc::channel();
    let mut aside =
        Aside::new("test", Duration::from_secs(3600), move || released.recv().map_err(|e| e.to_string()));
    (0..3).for_each(|_| aside.refresh());
    assert_eq!(aside.last(), None);
    release.send(7).unwrap();
    let has_come = |_| {
        thread::sleep(Duration::from_millis(10));
        aside.refresh();
        aside.last() == Some(&7)
    };
    assert!((0..6000).any(has_come));
}
