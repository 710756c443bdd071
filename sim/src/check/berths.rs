//! A berth has what its closures ask for, and a node's berths together take no more than the node has.

use ride_overlay::{DeviceKind, Member};
use ride_site::{Berth, Task};

use super::Checker;
use crate::identity::Closure;
use crate::world::World;

impl World<'_> {
    /// The node is about to start this batch.
    pub fn check_berth(&mut self, node: usize, first: &Task, batch: &[Task]) {
        let member = &self.nodes[node].member;
        let others = Vec::from_iter(self.berths(node).map(|(berth, is_pinned, _)| (berth, is_pinned)));
        let is_alike = |task: &Task| {
            (task.job, task.code, &task.berth) == (first.job, first.code, &first.berth)
                && Closure::of(task).statement == Closure::of(first).statement
        };
        let is_timed = !first.plan.rules[first.rule].options.time.is_empty();
        let mixed = (batch.len() > 1 && (is_timed || !batch.iter().all(is_alike)))
            .then_some("in a batch that cannot be");
        let fault = mixed.or_else(|| batch.iter().find_map(|task| shortfall(member, task)));
        if let Some(fault) = fault.or_else(|| excess(member, first, &others)) {
            self.complain(
                Checker::Slots,
                node,
                &format!("starts {} {fault}: {:?}", Closure::of(first), first.berth),
            );
        }
    }
}

fn shortfall(Member { gear, tags, .. }: &Member, task: &Task) -> Option<&'static str> {
    let (rule, berth) = (&task.plan.rules[task.rule], &task.berth);
    let (options, executor) = (&rule.options, task.code().executor().unwrap_or("linux"));
    let devices = Vec::from_iter(berth.devices.iter().filter_map(|&device| gear.devices.get(device)));
    let gpus = devices.iter().filter(|device| device.kind == DeviceKind::Gpu).count();
    let has_executor = executor == "linux"
        || gear
            .executors
            .iter()
            .chain(devices.iter().take(1).flat_map(|device| &device.executors))
            .any(|has| has == executor);
    // Where a rule has code for a device, `gpus` is for that code alone.
    let wants_gpus = executor == "opencl" || rule.codes().all(|code| code.executor() != Some("opencl"));
    let is_own = |cpu: &u32| gear.domains.iter().any(|domain| domain.cpus.contains(cpu));
    let faults = [
        (berth.cores < options.cores_for(task.try_number), "with too few cores"),
        (berth.memory != options.memory_for(task.try_number), "with other memory than it asks for"),
        (options.on.as_ref().is_some_and(|tag| !tags.contains(tag)), "without its tag"),
        (task.is_confined && gear.cannot_confine().is_some(), "where it cannot be confined"),
        (!has_executor, "without its executor"),
        (wants_gpus && gpus < options.gpus_for(task.try_number) as usize, "with too few GPUs"),
        (!gear.domains.is_empty() && berth.cpus.len() < berth.cores as usize, "on too few CPUs"),
        (!berth.cpus.iter().all(is_own) || devices.len() < berth.devices.len(), "on what the node lacks"),
    ];
    faults.into_iter().find_map(|(is_so, fault)| is_so.then_some(fault))
}

/// Each of the `others` comes with whether its CPUs are its alone.
fn excess(
    Member { gear, slots, .. }: &Member,
    task: &Task,
    others: &[(&Berth, bool)],
) -> Option<&'static str> {
    let (berth, is_pinned) = (&*task.berth, !task.plan.rules[task.rule].options.cores.is_empty());
    let all = || others.iter().map(|(other, _)| *other).chain([berth]);
    let memory: u64 = all().filter_map(|berth| berth.memory).sum();
    let is_taken = |device: &usize| {
        gear.devices[*device].kind != DeviceKind::Cpu
            && others.iter().any(|(other, _)| other.devices.contains(device))
    };
    let is_shared = |cpu: &u32| {
        is_pinned && others.iter().any(|(other, is_pinned)| *is_pinned && other.cpus.contains(cpu))
    };
    let faults = [
        (all().map(|berth| berth.cores.max(1)).sum::<u32>() > *slots, "with no slot free"),
        (gear.memory.is_some_and(|has| memory > has), "with no memory free"),
        (berth.devices.iter().any(is_taken), "on a device that is taken"),
        (berth.cpus.iter().any(is_shared), "on a CPU that is taken"),
    ];
    faults.into_iter().find_map(|(is_so, fault)| is_so.then_some(fault))
}
