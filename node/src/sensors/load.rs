//! CPUs, memory, paging and pressure.

use std::fs;
use std::path::Path;
use std::time::Instant;

use procfs::process::{Process, Stat};
use procfs::{CpuTime, FromRead, FromReadSI, KernelStats, Meminfo, VmStat};
use ride_monitor::sensors::names;

use super::layout::Layout;
use super::sheet::Sheet;

/// What cannot be read is left out.
pub fn read(root: &Path, layout: &Layout, sheet: &mut Sheet) {
    cpus(root, layout, sheet);
    let machine = Meminfo::from_file(root.join("proc/meminfo")).ok();
    let cgroup = (layout.cgroup.as_ref())
        .filter(|cgroup| machine.as_ref().is_none_or(|machine| cgroup.limit < machine.mem_total))
        .and_then(|cgroup| Some((cgroup, VmStat::from_file(cgroup.folder.join("memory.stat")).ok()?)));
    let memory = match (&cgroup, &machine) {
        (Some((cgroup, stat)), _) => {
            let caches = sum(stat, &["active_file", "inactive_file"]).unwrap_or(0);
            cgroup.usage().map(|usage| (cgroup.limit, usage.saturating_sub(caches)))
        }
        (_, Some(machine)) => {
            machine.mem_available.map(|free| (machine.mem_total, machine.mem_total.saturating_sub(free)))
        }
        _ => None,
    };
    if let Some((total, used)) = memory {
        sheet.set(names::MEMORY_TOTAL, total as f64);
        sheet.set(names::MEMORY_USED, used as f64);
        sheet.set(names::MEMORY_FULL, used as f64 / total as f64);
    }
    sheet.set(names::MEMORY_SWAPPED, machine.map(|m| m.swap_total.saturating_sub(m.swap_free) as f64));
    paging(root, cgroup.map(|(_, stat)| stat).as_ref(), sheet);
    pressure(root, sheet);
    if let Ok(own) = Stat::from_file(root.join("proc/self/stat")) {
        sheet.rate(names::RIDE_CPU, own.utime + own.stime, 1.0 / procfs::ticks_per_second() as f64);
        sheet.set(names::RIDE_MEMORY, own.rss as f64 * procfs::page_size() as f64);
    }
}

fn cpus(root: &Path, layout: &Layout, sheet: &mut Sheet) -> Option<()> {
    let text = fs::read_to_string(root.join("proc/stat")).ok()?;
    let stats = KernelStats::from_read(text.as_bytes(), procfs::current_system_info()).ok()?;
    // The library gives no numbers, and CPUs that are offline have no line.
    let numbers = text.lines().filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok());
    let is_own =
        |(number, _): &(usize, _)| layout.cpus.is_empty() || layout.cpus.binary_search(number).is_ok();
    let own = Vec::from_iter(numbers.zip(&stats.cpu_time).filter(is_own).map(|(_, time)| time));
    let count = own.len() as f64;
    sheet.set(names::CPU_COUNT, count);
    // The sampler itself is running.
    sheet.set(names::CPU_RUNNABLE, stats.procs_running.map(|running| f64::from(running.saturating_sub(1))));

    // Sums over another set of CPUs are other counters.
    let mut ticks = |what: &str, of: fn(&CpuTime) -> u64| {
        sheet.growth(format!("{what} of {count}"), own.iter().map(|time| of(time)).sum())
    };
    let busy = ticks("busy", |t| t.user + t.nice + t.system + t.irq.unwrap_or(0) + t.softirq.unwrap_or(0));
    let rest = ticks("rest", |t| t.idle + t.iowait.unwrap_or(0));
    let (iowait, steal) =
        (ticks("iowait", |t| t.iowait.unwrap_or(0)), ticks("steal", |t| t.steal.unwrap_or(0)));
    let all = busy? + rest? + steal?;
    sheet.set(names::CPU_USED, busy? / all * count);
    sheet.set(names::CPU_BUSY, busy? / all);
    sheet.set(names::CPU_IOWAIT, iowait.map(|iowait| (iowait / all).min(1.0)));
    sheet.set(names::CPU_STEAL, steal? / all);
    Some(())
}

/// Under a cgroup's limit the machine's paging may be that of others, so the cgroup's counters come first.
fn paging(root: &Path, cgroup: Option<&VmStat>, sheet: &mut Sheet) {
    let (machine, page) = (VmStat::from_file(root.join("proc/vmstat")).ok(), procfs::page_size() as f64);
    let refaults = ["workingset_refault", "workingset_refault_anon", "workingset_refault_file"];
    for (name, counters, scale) in [
        (names::SWAP_IN, &["pswpin"][..], page),
        (names::SWAP_OUT, &["pswpout"], page),
        (names::MAJOR_FAULTS, &["pgmajfault"], 1.0),
        (names::REFAULTS, &refaults, page),
    ] {
        let mut sources = [("cgroup", cgroup), ("machine", machine.as_ref())].into_iter();
        if let Some((source, total)) =
            sources.find_map(|(source, stat)| Some((source, sum(stat?, counters)?)))
        {
            let growth = sheet.growth(format!("{name} of the {source}"), total);
            sheet.set(name, growth.map(|growth| growth * scale));
        }
    }
}

/// Of those counters that it has. In version 1 of cgroups, the `total_` ones have the groups below too.
fn sum(stat: &VmStat, counters: &[&str]) -> Option<u64> {
    let read = |name: &&str| stat.0.get(&format!("total_{name}")).or(stat.0.get(*name));
    counters.iter().filter_map(read).map(|count| count.unsigned_abs()).reduce(u64::saturating_add)
}

/// Reads the major faults in a second of all processes below this one, since it was last called.
pub fn own_faults() -> impl FnMut() -> Result<Option<f32>, String> {
    let mut last: Option<(u64, Instant)> = None;
    move || {
        let (mut open, mut faults) = (Vec::from_iter(Process::myself()), 0u64);
        while let Some(process) = open.pop() {
            faults += process.stat().map_or(0, |stat| stat.majflt + stat.cmajflt);
            let children = process.tasks().into_iter().flatten().flatten().flat_map(|task| task.children());
            open.extend(children.flatten().flat_map(|pid| Process::new(pid as i32)));
        }
        let before = last.replace((faults, Instant::now()));
        Ok(before
            .and_then(|(before, at)| Some(faults.checked_sub(before)? as f32 / at.elapsed().as_secs_f32())))
    }
}

fn pressure(root: &Path, sheet: &mut Sheet) {
    for (name, file) in
        [(names::PRESSURE_CPU, "cpu"), (names::PRESSURE_MEMORY, "memory"), (names::PRESSURE_IO, "io")]
    {
        let text = fs::read_to_string(root.join("proc/pressure").join(file)).unwrap_or_default();
        // Only the first line is there on every kernel.
        if let Some(Ok(some)) = text.lines().next().map(procfs::parse_pressure_record) {
            let micros = sheet.growth(name, some.total);
            sheet.set(name, micros.map(|micros| (micros / 1e6).min(1.0)));
        }
    }
}
