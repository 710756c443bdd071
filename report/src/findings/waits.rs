//! Closures that held their slots and waited: for inputs from other nodes, a disk, pages or a file server.

use std::collections::BTreeMap;

use ride_monitor::sensors::{is_paging, names};
use ride_monitor::usage::{Micros, Sums, Usage};

use super::{Finding, Kind, culprits, sensed};
use crate::grid::Grid;
use crate::path::Link;
use crate::records::{Node, Piece, Records, ratio, seconds};
use crate::show;

/// A wait matters from this share of the job's time, and this many seconds.
const SHARE_MIN: f64 = 0.15;
const SECONDS_MIN: f64 = 0.15;
/// With less, a transfer's time is that of the messages around it.
const FETCHED_BYTES_MIN: u64 = 256 << 10;
/// Any closure may wait for a disk that others keep busy, only to make its result's file.
const STORAGE_BYTES_PER_CLOSURE_MIN: u64 = 16 << 10;
/// The kernel's time counts as the storage's if it moved so much, and that also blocked it for this part of the time.
const KERNEL_BYTES_PER_SECOND_MIN: f64 = 100e6;
const BLOCKED_PER_KERNEL_MIN: f64 = 0.03;
/// Or if it served so many major faults: swap in compressed memory blocks nothing.
const KERNEL_FAULTS_PER_SECOND_MIN: f64 = 2000.0;
/// Starting a program that is not in the cache takes some major faults.
const FAULTS_MIN: u64 = 100;
const FAULTS_PER_BLOCKED_SECOND_MIN: f64 = 50.0;
/// Without faults, it is paging to read so much again while the machine waits for memory this share of the time.
const CYCLED_BYTES_MIN: u64 = 64 << 20;
const PRESSURE_MIN: f32 = 0.03;

/// A position in [`Records::nodes`], and a rule.
type Group = (usize, u32);

struct Wait<'a> {
    records: &'a Records,
    kind: Kind,
    groups: BTreeMap<Group, Sums>,
}

pub(super) fn find(records: &Records, path: &[Link]) -> Vec<Finding> {
    let groups = records.sums_by(|piece| (piece.node, piece.span.rule));
    let causes =
        Vec::from_iter(groups.iter().map(|(group, sums)| cause(records, &records.nodes[group.0], sums)));
    let has_fetched =
        groups.values().map(|sums| sums.fetched).fold(0, u64::saturating_add) >= FETCHED_BYTES_MIN;
    let wait = |kind| {
        let is_hit =
            |cause: Option<Kind>| if kind == Kind::Network { has_fetched } else { cause == Some(kind) };
        let groups = groups.iter().zip(&causes).filter(|(_, cause)| is_hit(**cause));
        Wait { records, kind, groups: groups.map(|((group, sums), _)| (*group, *sums)).collect() }
    };
    let kinds = [Kind::Network, Kind::Disk, Kind::Paging, Kind::NetworkFilesystem];
    kinds.into_iter().filter_map(|kind| wait(kind).judge(path)).collect()
}

/// What a rule's closures on a node were blocked by, if that is their own doing.
fn cause(records: &Records, node: &Node, sums: &Sums) -> Option<Kind> {
    let (usage, blocked) = (sums.usage, seconds(sums.usage.blocked));
    let mean = |name: &str| node.sensed(records, name);
    let window = node.window(records);
    let sum = |name| f64::from(mean(name).unwrap_or(0.0)) * seconds(window.end.saturating_sub(window.start));
    let is_faulting = usage.major_faults >= FAULTS_MIN
        && usage.major_faults as f64 >= blocked * FAULTS_PER_BLOCKED_SECOND_MIN;
    let remote = sum(names::NFS_WAITING);
    let bytes = usage.read.saturating_add(usage.written);
    let has_io = bytes >= STORAGE_BYTES_PER_CLOSURE_MIN.saturating_mul(sums.tries().max(1));
    // The calls may be other programs'. So they must have carried the closures' bytes, or those did little but wait.
    let is_remote = match has_io {
        true => sum(names::NFS_READ) + sum(names::NFS_WRITTEN) >= bytes as f64 / 2.0,
        false => usage.blocked >= sums.run / 2,
    };
    // The first reading of a mapped file faults too, and only the machine knows whether a page had been there before.
    let is_again = sum(names::REFAULTS) > usage.read as f64 / 2.0;
    // Pages that are read in order come ahead of their faults.
    let is_cycling =
        is_again && usage.read >= CYCLED_BYTES_MIN && mean(names::PRESSURE_MEMORY) >= Some(PRESSURE_MIN);
    if is_cycling || (is_faulting && (is_again || mean(names::REFAULTS).is_none() || is_paging(mean))) {
        Some(Kind::Paging)
    } else if blocked == 0.0 {
        None
    } else if is_remote && remote >= blocked / 4.0 && remote > sum(names::DISK_BUSY) {
        Some(Kind::NetworkFilesystem)
    } else {
        has_io.then_some(Kind::Disk)
    }
}

impl Wait<'_> {
    fn waited(&self, sums: &Sums) -> Micros {
        let Usage { blocked, kernel, read, written, major_faults, .. } = sums.usage;
        // A quick disk leaves little to wait for, and the time goes to the kernel's copying and reclaiming instead.
        let is_heavy = read.saturating_add(written) as f64 >= seconds(kernel) * KERNEL_BYTES_PER_SECOND_MIN
            && blocked as f64 >= kernel as f64 * BLOCKED_PER_KERNEL_MIN;
        let is_heavy = is_heavy || major_faults as f64 >= seconds(kernel) * KERNEL_FAULTS_PER_SECOND_MIN;
        match self.kind {
            Kind::Network => sums.transfer,
            _ => blocked.saturating_add(if is_heavy { kernel } else { 0 }).min(sums.run),
        }
    }

    /// It costs its share of all slot time, or what it added to the critical path.
    fn judge(&self, path: &[Link]) -> Option<Finding> {
        let records = self.records;
        let waited = |Piece { node, span, .. }: &Piece| match self.groups.contains_key(&(*node, span.rule)) {
            true => seconds(self.waited(&span.sums)),
            false => 0.0,
        };
        let in_slots = self.groups.values().map(|sums| seconds(self.waited(sums))).sum::<f64>();
        // A machine that others keep busy stretches the rest of a closure, and not its wait.
        let own_time = |Piece { span, .. }: &Piece| {
            let (held, usage) = (seconds(span.sums.held) / f64::from(span.cores.max(1)), span.sums.usage);
            held - seconds(usage.demand() - usage.cpu)
                .min(held - seconds(usage.cpu.saturating_add(usage.blocked)))
                .max(0.0)
        };
        let share = ratio(in_slots, records.pieces.iter().map(own_time).sum()).min(1.0);
        let grid = Grid::of(records);
        let active =
            grid.loads(&records.pieces, |sums| sums.held).iter().map(|held| held.min(1.0)).sum::<f64>();
        let on_path = path
            .iter()
            .filter_map(|link| link.piece)
            .map(|piece| waited(&records.pieces[piece]))
            .sum::<f64>();
        let cost = (share * active * grid.step_seconds()).min(in_slots).max(on_path);
        let share = share.max(ratio(on_path, records.seconds()));
        (share >= SHARE_MIN && cost >= SECONDS_MIN).then(|| self.describe(share, cost))
    }

    fn describe(&self, share: f64, cost: f64) -> Finding {
        let (what, remedy, sensors): (_, _, &[_]) = match self.kind {
            Kind::Network => (
                "inputs from other nodes",
                "Move fewer bytes: compress or filter a block in the closure that makes it, and let a block's reader run on the node that made it, without an `on` that parts them. Or give the nodes a faster link.",
                &[(names::NET_RECEIVED, "received"), (names::NET_BUSY, "of its busiest interface in use")],
            ),
            Kind::Paging => (
                "memory to be paged in",
                "Tell RiDE what each closure needs, as in `with memory = '8G'`, so that fewer share a node. Or work on smaller pieces, or use nodes with more memory.",
                &[
                    (names::SWAP_IN, "swapped in"),
                    (names::REFAULTS, "read again after eviction"),
                    (names::PRESSURE_MEMORY, "memory pressure"),
                ],
            ),
            Kind::NetworkFilesystem => (
                "a network filesystem",
                "Keep the nodes' `--dir` on a local disk, and `load` what is read more than once instead of using `link` or a shared path. Pack many small files into a few large ones.",
                &[
                    (names::NFS_OPERATIONS, "calls to NFS servers"),
                    (names::NFS_ROUND_TRIP, "for each"),
                    (names::NFS_READ, "read"),
                    (names::NFS_WRITTEN, "written"),
                ],
            ),
            _ => (
                "the disk",
                "Read and write less, join steps with a pipe, and leave out fsync and direct I/O: a closure's results need neither. Or put the nodes' `--dir` on a faster disk, or use more machines.",
                &[
                    (names::DISK_BUSY, "of its busiest disk's time taken"),
                    (names::DISK_READ, "read"),
                    (names::DISK_WRITTEN, "written"),
                ],
            ),
        };
        let waits = || self.groups.iter().map(|(group, sums)| (*group, seconds(self.waited(sums))));
        let rules = culprits(waits().map(|((_, rule), time)| (rule, time)));
        let nodes = culprits(waits().map(|((node, _), time)| (node, time)));
        let evidence = rules.iter().map(|&(rule, time)| self.describe_rule(rule, time));
        Finding {
            kind: self.kind,
            summary: format!("Closures spent {} of their time waiting for {what}.", show::share(share)),
            evidence: evidence
                .chain(nodes.first().and_then(|&(node, _)| sensed(self.records, node, sensors)))
                .collect(),
            remedy: remedy.to_owned(),
            seconds: cost,
        }
    }

    fn describe_rule(&self, rule: u32, waited: f64) -> String {
        let mut sums = Sums::default();
        self.groups.iter().filter(|(group, _)| group.1 == rule).for_each(|(_, more)| sums.add(more));
        let Sums { fetched, usage, run, .. } = sums;
        let (rule, time, run) = (self.records.show_rule(rule), show::time(waited), show::time(seconds(run)));
        match self.kind {
            Kind::Network => {
                let (bytes, rate) = (show::bytes(fetched), show::bytes(ratio(fetched as f64, waited) as u64));
                format!("{rule} waited {time} for {bytes}, at {rate}/s, and ran for {run}.")
            }
            Kind::Paging => {
                let (faults, read, peak) =
                    (usage.major_faults, show::bytes(usage.read), show::bytes(usage.peak_memory));
                format!(
                    "{rule} spent {time} of its {run} on that: it read {read}, with {faults} major page faults and up to {peak} resident."
                )
            }
            _ => {
                let (read, written) = (show::bytes(usage.read), show::bytes(usage.written));
                format!("{rule} read {read} and wrote {written}, which took {time} of its {run}.")
            }
        }
    }
}
