//! A node's slots, memory, CPUs and devices, and the berths that its site cuts from them.
//!
//! Work that needs more than is free *hoards* what it lacks: others may not take that until it has started, so wide
//! closures do not starve. Work that waits for one device hoards nothing, and holds up nothing.

use std::cmp::Reverse;
use std::sync::Arc;

use ride_overlay::{DeviceKind, Gear, Member};

use crate::job::Lane;
use crate::{Berth, JobId};

pub(crate) struct Berths {
    gear: Arc<Gear>,
    slots: u32,
    /// Nodes that share a machine begin at different CPUs.
    offset: usize,
    taken_slots: u32,
    taken_memory: u64,
    /// For each device, whose closure has it.
    devices: Vec<Option<Party>>,
    /// For each domain, its slots that are taken, and how many closures are pinned to each of its CPUs.
    domains: Vec<(u32, Vec<u32>)>,
    /// The oldest first.
    hoards: Vec<(Party, Order)>,
}

/// One queue of one job.
pub(crate) type Party = (JobId, Lane);

/// What one closure, or one batch, needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Order {
    pub cores: u32,
    pub memory: Option<u64>,
    /// How many it needs of these devices.
    pub devices: (usize, Vec<usize>),
}

pub(crate) struct Reservation {
    pub berth: Arc<Berth>,
    /// Each domain that it is in, with its slots there.
    domains: Vec<(usize, u32)>,
    /// The domains and places of the CPUs that are its alone.
    pins: Vec<(usize, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Room {
    Enough,
    /// It will come if others leave it alone.
    WorthHoarding,
    None,
}

impl Reservation {
    pub fn domain(&self) -> Option<usize> {
        self.domains.first().map(|(domain, _)| *domain)
    }
}

impl Berths {
    pub fn new(me: &Member) -> Self {
        Self {
            gear: me.gear.clone(),
            slots: me.slots,
            offset: me.id.0 as usize,
            taken_slots: 0,
            taken_memory: 0,
            devices: vec![None; me.gear.devices.len()],
            domains: me.gear.domains.iter().map(|domain| (0, vec![0; domain.cpus.len()])).collect(),
            hoards: Vec::new(),
        }
    }

    pub fn free_slots(&self) -> u32 {
        self.slots.saturating_sub(self.taken_slots)
    }

    pub fn room(&self, party: Party, order: &Order) -> Room {
        let own = self.hoards.iter().position(|hoard| hoard.0 == party);
        let is_hoarded = self.hoards[..own.unwrap_or(self.hoards.len())].iter().any(|(_, older)| {
            let is_rival = order.devices.0 > 0 && order.devices.1.iter().any(|d| older.devices.1.contains(d));
            match (self.has_devices(older), self.has_memory(older)) {
                (true, true) => true,
                (_, has_memory) => is_rival || (!has_memory && order.memory.is_some()),
            }
        });
        match self.has_devices(order) {
            _ if is_hoarded || self.free_slots() == 0 => Room::None,
            true if self.has_memory(order) && order.cores <= self.free_slots() => Room::Enough,
            has_devices if own.is_none() && (has_devices || order.devices.0 > 1) => Room::WorthHoarding,
            _ => Room::None,
        }
    }

    pub fn has_devices(&self, Order { devices: (count, candidates), .. }: &Order) -> bool {
        *count == 0 || candidates.iter().filter(|&&device| self.devices[device].is_none()).count() >= *count
    }

    /// How many such orders what is free would hold.
    pub fn capacity(&self, Order { cores, memory, devices: (count, candidates) }: &Order) -> u64 {
        let by_memory = memory.zip(self.gear.memory);
        let by_memory =
            by_memory.and_then(|(each, all)| all.saturating_sub(self.taken_memory).checked_div(each));
        let is_shared = candidates.iter().any(|&device| self.gear.devices[device].kind == DeviceKind::Cpu);
        let free = candidates.iter().filter(|&&device| self.devices[device].is_none()).count();
        let by_devices = free.checked_div(*count).filter(|_| !is_shared).map(|orders| orders as u64);
        by_memory.into_iter().chain(by_devices).fold((self.free_slots() / *cores.max(&1)).into(), u64::min)
    }

    /// Whether all the devices that it could use are this party's.
    pub fn has_all_devices(&self, party: Party, order: &Order) -> bool {
        order.devices.1.iter().all(|&device| self.devices[device] == Some(party))
    }

    pub fn hoard(&mut self, party: Party, order: Order) {
        self.hoards.push((party, order));
    }

    pub fn hoarders(&self, job: JobId) -> impl Iterator<Item = Lane> + '_ {
        self.hoards.iter().filter(move |hoard| hoard.0.0 == job).map(|hoard| hoard.0.1)
    }

    pub fn parties(&self) -> Vec<Party> {
        self.hoards.iter().map(|hoard| hoard.0).collect()
    }

    pub fn stop_hoarding(&mut self, party: Party) {
        self.hoards.retain(|hoard| hoard.0 != party);
    }

    /// There must be [`Room::Enough`]. With `exact` it gets one CPU for each core, and else all of a domain. `near` is
    /// the domain of its inputs.
    pub fn take(&mut self, party: Party, order: &Order, exact: bool, near: Option<usize>) -> Reservation {
        self.stop_hoarding(party);
        let mut devices =
            Vec::from_iter(order.devices.1.iter().copied().filter(|&d| self.devices[d].is_none()));
        devices.sort_by_key(|&device| self.gear.devices[device].domain != near);
        devices.truncate(order.devices.0);
        let own = devices.iter().filter(|&&device| self.gear.devices[device].kind != DeviceKind::Cpu);
        own.for_each(|&device| self.devices[device] = Some(party));
        self.taken_slots += order.cores;
        self.taken_memory += order.memory.unwrap_or(0);

        let near = devices.first().and_then(|&device| self.gear.devices[device].domain).or(near);
        let domains = self.choose_domains(order.cores, near);
        let (mut cpus, mut pins) = (Vec::new(), Vec::new());
        for &(domain, slots) in &domains {
            let (all, (taken, pinned)) = (&self.gear.domains[domain].cpus, &mut self.domains[domain]);
            *taken += slots;
            if !exact {
                cpus.extend(all);
                continue;
            }
            // Whole cores stay together, since their threads are neighbours.
            let first = (self.offset % all.len().max(1)) / slots as usize * slots as usize;
            let mut places = Vec::from_iter((first..all.len()).chain(0..first));
            places.sort_by_key(|&place| pinned[place]);
            for place in places.into_iter().take(slots as usize) {
                pinned[place] += 1;
                cpus.push(all[place]);
                pins.push((domain, place));
            }
        }
        cpus.sort_unstable();
        Reservation {
            berth: Arc::new(Berth { cores: order.cores, cpus, memory: order.memory, devices }),
            domains,
            pins,
        }
    }

    pub fn give_back(&mut self, Reservation { berth, domains, pins }: Reservation) {
        self.taken_slots -= berth.cores;
        self.taken_memory -= berth.memory.unwrap_or(0);
        berth.devices.iter().for_each(|&device| self.devices[device] = None);
        domains.into_iter().for_each(|(domain, slots)| self.domains[domain].0 -= slots);
        pins.into_iter().for_each(|(domain, place)| self.domains[domain].1[place] -= 1);
    }

    fn has_memory(&self, order: &Order) -> bool {
        order
            .memory
            .zip(self.gear.memory)
            .is_none_or(|(wanted, all)| wanted <= all.saturating_sub(self.taken_memory))
    }

    /// One domain if one has the room: the `near` one, or else the emptiest. A domain's share of the slots is that of
    /// the CPUs.
    fn choose_domains(&self, cores: u32, near: Option<usize>) -> Vec<(usize, u32)> {
        let cpus = self.domains.iter().map(|(_, cpus)| cpus.len()).sum::<usize>().max(1);
        let share =
            |domain: usize| (self.slots as usize * self.domains[domain].1.len()).div_ceil(cpus) as u32;
        // A node with fewer slots than CPUs has room for a wide closure beyond a domain's share.
        let room = |domain: usize| {
            share(domain).max(self.domains[domain].1.len() as u32).saturating_sub(self.domains[domain].0)
        };
        let mut order = Vec::from_iter(0..self.domains.len());
        order.sort_by_key(|&domain| (Some(domain) != near || room(domain) < cores, Reverse(room(domain))));
        let mut left = cores;
        let parts = order.into_iter().map(|domain| {
            let part = left.min(room(domain));
            left -= part;
            (domain, part)
        });
        parts.filter(|(_, part)| *part > 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use ride_overlay::{Device, Domain, NodeId};

    use super::*;

    /// Two sockets of four CPUs, with a GPU on each, and 100 bytes of memory.
    fn two_sockets(slots: u32) -> Berths {
        let gpu = |domain| Device {
            name: "gpu".to_owned(),
            kind: DeviceKind::Gpu,
            executors: Vec::new(),
            memory: None,
            domain: Some(domain),
        };
        let domains = vec![Domain { cpus: vec![0, 1, 2, 3] }, Domain { cpus: vec![4, 5, 6, 7] }];
        let gear = Gear { memory: Some(100), domains, devices: vec![gpu(0), gpu(1)], ..Gear::default() };
        Berths::new(&Member { slots, gear: gear.into(), ..Member::new(NodeId(0), "c", "host") })
    }

    fn party(rule: usize) -> Party {
        (JobId(1), Lane { demand: 0, level: 0, row: rule })
    }

    fn cores(cores: u32) -> Order {
        Order { cores, ..Order::default() }
    }

    fn gpus(count: usize) -> Order {
        Order { devices: (count, vec![0, 1]), ..cores(1) }
    }

    #[test]
    fn closures_get_cpus_of_their_own_in_one_domain() {
        let mut berths = two_sockets(8);
        let cpus =
            [3, 2, 1, 2].map(|count| berths.take(party(0), &cores(count), true, None).berth.cpus.clone());
        assert_eq!(cpus, [vec![0, 1, 2], vec![4, 5], vec![6], vec![3, 7]]);
    }

    #[test]
    fn a_closure_goes_to_its_inputs_while_their_domain_has_room() {
        let mut berths = two_sockets(8);
        let mut take = |count| berths.take(party(0), &cores(count), true, Some(1));
        assert_eq!([take(2), take(1), take(2)].map(|taken| taken.domain()), [Some(1), Some(1), Some(0)]);
    }

    #[test]
    fn a_closure_without_cores_gets_a_whole_domain_and_one_with_a_gpu_that_gpus() {
        let mut berths = two_sockets(8);
        let first = berths.take(party(0), &gpus(1), false, Some(1));
        assert_eq!((&first.berth.cpus, &first.berth.devices), (&vec![4, 5, 6, 7], &vec![1]));
        let second = berths.take(party(0), &gpus(1), false, Some(1));
        assert_eq!((&second.berth.cpus, &second.berth.devices), (&vec![0, 1, 2, 3], &vec![0]));
    }

    #[test]
    fn few_slots_do_not_tear_a_closure_apart_and_many_share_cpus() {
        assert_eq!(two_sockets(4).take(party(0), &cores(4), true, None).berth.cpus, [0, 1, 2, 3]);
        assert_eq!(two_sockets(16).take(party(0), &cores(6), true, None).berth.cpus, [0, 1, 2, 3]);
    }

    #[test]
    fn the_scarcest_of_slots_memory_and_devices_bounds_the_capacity() {
        let mut berths = two_sockets(8);
        let orders = [cores(3), Order { memory: Some(30), ..cores(1) }, gpus(1)];
        assert_eq!(orders.each_ref().map(|order| berths.capacity(order)), [2, 3, 2]);
        berths.take(party(0), &Order { cores: 3, memory: Some(50), ..gpus(2) }, false, None);
        assert_eq!(orders.each_ref().map(|order| berths.capacity(order)), [1, 1, 0]);
    }

    #[test]
    fn a_wide_closure_hoards_slots_until_it_has_started() {
        let mut berths = two_sockets(8);
        let narrow = berths.take(party(0), &cores(1), true, None);
        assert_eq!(berths.room(party(1), &cores(8)), Room::WorthHoarding);
        berths.hoard(party(1), cores(8));
        assert_eq!([berths.room(party(0), &cores(1)), berths.room(party(1), &cores(8))], [Room::None; 2]);
        berths.give_back(narrow);
        assert_eq!(
            [berths.room(party(0), &cores(1)), berths.room(party(1), &cores(8))],
            [Room::None, Room::Enough]
        );
        let wide = berths.take(party(1), &cores(8), true, None);
        berths.give_back(wide);
        assert_eq!(berths.room(party(0), &cores(1)), Room::Enough);
    }

    #[test]
    fn waiting_for_gpus_or_memory_holds_up_only_those_who_want_them() {
        let (mut berths, memory) = (two_sockets(8), |bytes| Order { memory: Some(bytes), ..cores(1) });
        berths.take(party(0), &Order { memory: Some(60), ..gpus(1) }, false, None);
        for (rule, order) in [(1, gpus(2)), (2, memory(50))] {
            assert_eq!(berths.room(party(rule), &order), Room::WorthHoarding);
            berths.hoard(party(rule), order);
        }
        let rooms = [gpus(1), memory(10), cores(2)].map(|order| berths.room(party(3), &order));
        assert_eq!(rooms, [Room::None, Room::None, Room::Enough]);
    }
}
