//! The sensors that every node has.
//!
//! Where a machine has several disks, mounts, interfaces or GPUs, `disk.busy:sdb` is the sensor of one such *part*.

use serde::Serialize;

#[derive(Clone, Copy, Debug)]
pub struct Sensor {
    pub name: &'static str,
    pub unit: Unit,
    pub scope: Scope,
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// From 0 to 1.
    Share,
    Count,
    Cores,
    Bytes,
    BytesPerSecond,
    PerSecond,
    Seconds,
}

/// Whose doing a sensor shows, so that nodes on one host are not summed twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Node,
    /// That of all nodes on the host that have the same CPUs.
    Cpus,
    Host,
}

macro_rules! sensors {
    ($($constant:ident $name:literal $unit:ident $scope:ident $help:literal)*) => {
        $(#[doc = $help] pub const $constant: &str = $name;)*
        pub const SENSORS: &[Sensor] =
            &[$(Sensor { name: $name, unit: Unit::$unit, scope: Scope::$scope, help: $help }),*];
    };
}

sensors! {
    CPU_COUNT "cpu.count" Cores Cpus "The CPUs that the node may use."
    CPU_USED "cpu.used" Cores Cpus "How many of those CPUs were at work, for any process."
    CPU_BUSY "cpu.busy" Share Cpus "The share of their time that those CPUs were at work."
    CPU_IOWAIT "cpu.iowait" Share Cpus "The share of their time that those CPUs were idle while a process waited for I/O."
    CPU_STEAL "cpu.steal" Share Cpus "The share of those CPUs' time that a hypervisor gave to others."
    CPU_RUNNABLE "cpu.runnable" Count Host "The machine's threads that were running or waiting for a CPU."
    MEMORY_TOTAL "memory.total" Bytes Cpus "The machine's memory, or the limit of the node's cgroup if that is less."
    MEMORY_USED "memory.used" Bytes Cpus "The memory in use, without caches that can be dropped."
    MEMORY_FULL "memory.full" Share Cpus "The share of the memory that is in use."
    MEMORY_SWAPPED "memory.swapped" Bytes Host "The swap space in use."
    SWAP_IN "paging.swap_in" BytesPerSecond Cpus "Memory read back from swap."
    SWAP_OUT "paging.swap_out" BytesPerSecond Cpus "Memory written to swap."
    MAJOR_FAULTS "paging.major_faults" PerSecond Cpus "Page faults that waited for a disk."
    REFAULTS "paging.refaults" BytesPerSecond Cpus "Pages that were read again after they had been evicted."
    OWN_FAULTS "paging.own_faults" PerSecond Node "While the machine pages: the major faults of the node's own processes."
    PRESSURE_CPU "pressure.cpu" Share Host "The share of the time in which some thread waited for a CPU."
    PRESSURE_MEMORY "pressure.memory" Share Host "The share of the time in which some thread waited for memory."
    PRESSURE_IO "pressure.io" Share Host "The share of the time in which some thread waited for I/O."
    DISK_READ "disk.read" BytesPerSecond Host "Read from local disks."
    DISK_WRITTEN "disk.written" BytesPerSecond Host "Written to local disks."
    DISK_OPERATIONS "disk.operations" PerSecond Host "Reads and writes of local disks."
    DISK_BUSY "disk.busy" Share Host "The share of the time in which the busiest local disk had requests."
    DISK_FREE "disk.free" Bytes Host "The free space on the filesystem of the node's folder."
    DISK_SIZE "disk.size" Bytes Host "The size of the filesystem of the node's folder."
    NFS_READ "nfs.read" BytesPerSecond Host "Read from NFS servers."
    NFS_WRITTEN "nfs.written" BytesPerSecond Host "Written to NFS servers."
    NFS_OPERATIONS "nfs.operations" PerSecond Host "Calls to NFS servers."
    NFS_ROUND_TRIP "nfs.round_trip" Seconds Host "How long a call to an NFS server took to be answered."
    NFS_WAITING "nfs.waiting" Count Host "How many calls to NFS servers were under way at a time."
    NET_RECEIVED "net.received" BytesPerSecond Host "Received on the machine's network interfaces, loopback aside."
    NET_SENT "net.sent" BytesPerSecond Host "Sent on the machine's network interfaces, loopback aside."
    NET_SPEED "net.speed" BytesPerSecond Host "What those interfaces that tell their speed can carry each way."
    NET_BUSY "net.busy" Share Host "The share of its speed that the busiest interface used in its busier direction."
    GPU_BUSY "gpu.busy" Share Cpus "The share of the time in which the node's GPUs ran kernels."
    GPU_MEMORY_USED "gpu.memory_used" Bytes Cpus "The memory in use on the node's GPUs."
    GPU_MEMORY_TOTAL "gpu.memory_total" Bytes Cpus "The memory of the node's GPUs."
    SLOTS_TOTAL "slots.total" Count Node "The node's slots."
    SLOTS_USED "slots.used" Count Node "The slots that closures held."
    RIDE_SENT "ride.sent" BytesPerSecond Node "The node's messages to other nodes, without blocks."
    RIDE_RECEIVED "ride.received" BytesPerSecond Node "Messages from other nodes, without blocks."
    RIDE_FETCHED "ride.fetched" BytesPerSecond Node "Blocks that arrived from other nodes, also from those on the same host."
    RIDE_CPU "ride.cpu" Cores Node "The CPU time of the node's own process."
    RIDE_MEMORY "ride.memory" Bytes Node "The resident memory of the node's own process."
    HOST_SHARE "share.host" Share Node "One over the number of nodes on the node's host."
    CPUS_SHARE "share.cpus" Share Node "One over the number of nodes on the node's host that have the same CPUs."
}

/// `None` for a plug-in's.
pub fn sensor(name: &str) -> Option<&'static Sensor> {
    let (whole, _) = split(name);
    SENSORS.iter().find(|sensor| sensor.name == whole)
}

/// The sensor, and its part if it has one.
pub fn split(name: &str) -> (&str, Option<&str>) {
    name.split_once(':').map_or((name, None), |(whole, part)| (whole, Some(part)))
}

impl Unit {
    /// A value for people, such as `87%` or `1.5 MiB/s`.
    pub fn show(self, value: f32) -> String {
        match self {
            Self::Share => format!("{:.0}%", value * 100.0),
            Self::Count | Self::Cores => digits(value),
            Self::Bytes => bytes(value),
            Self::BytesPerSecond => bytes(value) + "/s",
            Self::PerSecond => digits(value) + "/s",
            Self::Seconds => digits(value * 1000.0) + " ms",
        }
    }
}

/// A sensor's value for people. That of a plug-in is shown as it was given.
pub fn show(name: &str, value: f32) -> String {
    sensor(name).map_or_else(|| value.to_string(), |sensor| sensor.unit.show(value))
}

fn digits(value: f32) -> String {
    let text = format!("{value:.*}", usize::from(value.abs() < 9.95));
    text.strip_suffix(".0").unwrap_or(&text).to_owned()
}

fn bytes(mut value: f32) -> String {
    let mut unit = "B";
    for larger in ["KiB", "MiB", "GiB", "TiB", "PiB"] {
        if value >= 1000.0 {
            (value, unit) = (value / 1024.0, larger);
        }
    }
    format!("{} {unit}", digits(value))
}
