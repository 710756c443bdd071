//! The CPUs that this process may use, by NUMA domain.

use std::fs;

use ride_overlay::Domain;
use rustix::thread::{CpuSet, sched_getaffinity};

#[derive(Debug, Default, PartialEq)]
pub struct Topology {
    /// Each NUMA node's number and usable CPUs. None is empty.
    nodes: Vec<(usize, Vec<u32>)>,
    /// Whether it is made up, and so has other CPUs than the machine.
    pub is_synthetic: bool,
}

impl Topology {
    pub fn of_this_process() -> Self {
        let set = sched_getaffinity(None).unwrap_or_default();
        let mut allowed: Vec<_> =
            (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect();
        #[cfg(feature = "hwloc")]
        if let Some(topology) = Self::from_hwloc(&allowed) {
            return topology;
        }
        allowed.sort_by_cached_key(|&cpu| first_thread_of_core(cpu));
        Self::within(vec![(0, allowed)], None)
    }

    #[cfg(feature = "hwloc")]
    fn from_hwloc(allowed: &[u32]) -> Option<Self> {
        use hwlocality::object::types::ObjectType;

        // Loading takes milliseconds, which a short run on a small machine would feel.
        let is_given =
            ["HWLOC_SYNTHETIC", "HWLOC_XMLFILE"].iter().any(|name| std::env::var_os(name).is_some());
        if !is_given
            && fs::read_to_string("/sys/devices/system/node/online").is_ok_and(|list| list.trim() == "0")
        {
            return None;
        }
        let topology = hwlocality::Topology::new().ok()?;
        // In hwloc's order, in which the threads of a core are neighbours.
        let cpus: Vec<_> =
            topology.objects_with_type(ObjectType::PU).filter_map(|cpu| cpu.os_index()).collect();
        let nodes = topology.objects_with_type(ObjectType::NUMANode).filter_map(|node| {
            let own: Vec<usize> = node.cpuset()?.iter_set().map(usize::from).collect();
            Some((
                node.os_index()?,
                cpus.iter().filter(|cpu| own.contains(cpu)).map(|&cpu| cpu as u32).collect(),
            ))
        });
        let is_synthetic = !topology.is_this_system();
        let within = Self::within(nodes.collect(), (!is_synthetic).then_some(allowed));
        (!within.nodes.is_empty()).then_some(Self { is_synthetic, ..within })
    }

    /// Where several kinds of memory are near the same CPUs, the first has them.
    fn within(mut nodes: Vec<(usize, Vec<u32>)>, allowed: Option<&[u32]>) -> Self {
        let mut taken = std::collections::HashSet::new();
        nodes.retain_mut(|(_, cpus)| {
            cpus.retain(|cpu| allowed.is_none_or(|allowed| allowed.contains(cpu)) && taken.insert(*cpu));
            !cpus.is_empty()
        });
        Self { nodes, is_synthetic: false }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn domains(&self) -> Vec<Domain> {
        self.nodes.iter().map(|(_, cpus)| Domain { cpus: cpus.clone() }).collect()
    }

    /// The position of the domain that the PCI device at this domain, bus and slot is attached to.
    pub fn near(&self, [domain, bus, slot]: [u32; 3]) -> Option<usize> {
        let file = format!("/sys/bus/pci/devices/{domain:04x}:{bus:02x}:{slot:02x}.0/numa_node");
        let number: usize = fs::read_to_string(file).ok()?.trim().parse().ok()?;
        self.nodes.iter().position(|(other, _)| *other == number)
    }
}

fn first_thread_of_core(cpu: u32) -> u32 {
    let siblings =
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
    siblings.ok().and_then(|list| list.split([',', '-', '\n']).next()?.parse().ok()).unwrap_or(cpu)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_has_only_allowed_cpus_and_no_cpu_is_in_two() {
        let nodes = vec![(0, vec![0, 4, 1, 5]), (2, vec![0, 4, 1, 5]), (1, vec![2, 6]), (3, vec![3, 7])];
        let topology = Topology::within(nodes, Some(&[0, 1, 3, 4]));
        assert_eq!(topology.nodes, [(0, vec![0, 4, 1]), (3, vec![3])]);
    }
}
