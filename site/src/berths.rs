//! A node's slots, memory, CPUs and devices, and the berths that its site cuts from them.
//!
//! Work that needs more than is free *hoards* what it lacks: others may not take that until it has started, so wide
//! closures do not starve. Work that waits for one device hoards nothing, and holds up nothing.
//!
//! Other work *backfills*: it may have what is hoarded if its time limit ends before the hoarder could start anyway, by the
//! limits of what runs. If that start depends on work without a limit, it might come at any moment, and nothing backfills.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{DeviceKind, Gear, Member, Time};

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
    /// By priority, and then the oldest first, but gangs among themselves by seniority.
    hoards: Vec<Hoard>,
    /// The berths that are sure to be free by some time, the earliest first.
    ends: Vec<(Time, Arc<Berth>)>,
    pub now: Time,
}

struct Hoard {
    petition: Petition,
    order: Order,
    /// For a gang: when its other nodes will have their slots, by the limits there.
    start: Option<Time>,
}

/// Who asks for room.
#[derive(Clone, Copy)]
pub(crate) struct Petition {
    pub party: Party,
    pub limit: Option<Duration>,
    pub priority: i32,
    /// Only a gang has one, which is the same on all nodes. The least goes first.
    pub seniority: Option<(u64, u64)>,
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

impl Order {
    pub fn of(cores: u32) -> Self {
        Self { cores, ..Self::default() }
    }
}

impl From<Party> for Petition {
    fn from(party: Party) -> Self {
        Self { party, limit: None, priority: 0, seniority: None }
    }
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
            ends: Vec::new(),
            now: Time::ZERO,
        }
    }

    pub fn free_slots(&self) -> u32 {
        self.slots.saturating_sub(self.taken_slots)
    }

    pub fn room(&self, petition: impl Into<Petition>, order: &Order) -> Room {
        let petition = petition.into();
        let is_hoarded = self.is_hoarded(petition, order);
        match self.has_devices(order) {
            _ if self.free_slots() == 0 => Room::None,
            true if self.has_memory(order) && order.cores <= self.free_slots() => {
                if is_hoarded && self.latest_start(petition).is_none() { Room::None } else { Room::Enough }
            }
            _ if is_hoarded || self.is_hoarding(petition.party) => Room::None,
            has_devices if has_devices || order.devices.0 > 1 => Room::WorthHoarding,
            _ => Room::None,
        }
    }

    /// The most slots for which there is [`Room::Enough`].
    pub fn slots_for(&self, petition: Petition) -> u32 {
        let has_room = |slots: &u32| self.room(petition, &Order::of(*slots)) == Room::Enough;
        [self.free_slots(), self.unhoarded_slots(petition)].into_iter().find(has_room).unwrap_or(0)
    }

    /// Whether others have hoarded some of what it needs.
    pub fn is_hoarded(&self, petition: Petition, order: &Order) -> bool {
        self.ahead_of(petition).iter().any(|Hoard { petition: theirs, order: older, .. }| {
            let is_rival = order.devices.0 > 0 && order.devices.1.iter().any(|d| older.devices.1.contains(d));
            match (self.has_devices(older), self.has_memory(older)) {
                // A gang may have all of its portion, and wait for other nodes.
                (true, true) => theirs.seniority.is_none() || order.cores > self.unhoarded_slots(petition),
                (_, has_memory) => is_rival || (!has_memory && order.memory.is_some()),
            }
        })
    }

    /// Until when its work could start and delay no hoard, unless that has passed.
    pub fn latest_start(&self, petition: Petition) -> Option<Time> {
        let limit = petition.limit?;
        // A start that is not known counts as the earliest.
        let starts = self.ahead_of(petition).iter().map(|hoard| self.start_of(hoard));
        starts.min()??.checked_sub(limit).filter(|&latest| latest >= self.now)
    }

    /// When there will be room, if all that runs takes as long as it may. `None` if that depends on work without a limit.
    pub fn start_by_limits(&self, petition: Petition, order: &Order) -> Option<Time> {
        let (mut slots, mut taken_memory, mut at) = (self.free_slots(), self.taken_memory, self.now);
        let mut devices = order.devices.1.iter().filter(|&&device| self.devices[device].is_none()).count();
        let mut ends = self.ends.iter();
        while slots < order.cores || devices < order.devices.0 || !self.has_memory_beside(order, taken_memory)
        {
            let (end, berth) = ends.next()?;
            let is_freed =
                |device: &&usize| order.devices.1.contains(device) && self.devices[**device].is_some();
            devices += berth.devices.iter().filter(is_freed).count();
            (slots, taken_memory, at) =
                (slots + berth.cores, taken_memory - berth.memory.unwrap_or(0), at.max(*end));
        }
        let first = self.ahead_of(petition).first().filter(|first| {
            first.order.memory.is_none()
                && first.order.devices.0 == 0
                && first.order.cores + order.cores > self.slots
        });
        first.map_or(Some(at), |first| Some(self.start_of(first)?.max(at)))
    }

    /// The berth will be free by then, if that is known.
    pub fn set_end(&mut self, Reservation { berth, .. }: &Reservation, end: Option<Time>) {
        self.ends.retain(|(_, other)| !Arc::ptr_eq(other, berth));
        if let Some(end) = end {
            self.ends.insert(self.ends.partition_point(|(other, _)| *other <= end), (end, berth.clone()));
        }
    }

    /// The job and the slots of the first hoard, if that is ahead of the petition and wants nothing else.
    pub fn first_hoard(&self, petition: Petition) -> Option<(JobId, u32)> {
        let Hoard { petition, order, .. } = self.ahead_of(petition).first()?;
        (*order == Order::of(order.cores)).then_some((petition.party.0, order.cores))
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

    pub fn hoard(&mut self, petition: impl Into<Petition>, order: Order) {
        self.hoard_for(petition.into(), order, None);
    }

    /// A hoard that the party has keeps its place, unless its priority or its seniority has changed.
    pub fn hoard_for(&mut self, petition: Petition, order: Order, start: Option<Time>) {
        let is_own = |hoard: &Hoard| hoard.petition.party == petition.party;
        let standing = |petition: Petition| (petition.priority, petition.seniority);
        self.hoards.retain(|hoard| !is_own(hoard) || standing(hoard.petition) == standing(petition));
        let at = self.ahead_of(petition).len();
        let end = at + usize::from(self.hoards.get(at).is_some_and(is_own));
        self.hoards.splice(at..end, [Hoard { petition, order, start }]);
    }

    pub fn is_hoarding(&self, party: Party) -> bool {
        self.parties().any(|other| other == party)
    }

    pub fn hoarders(&self, job: JobId) -> impl Iterator<Item = Lane> + '_ {
        self.parties().filter(move |party| party.0 == job).map(|party| party.1)
    }

    pub fn parties(&self) -> impl Iterator<Item = Party> + '_ {
        self.hoards.iter().map(|hoard| hoard.petition.party)
    }

    pub fn stop_hoarding(&mut self, party: Party) {
        self.hoards.retain(|hoard| hoard.petition.party != party);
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

    pub fn give_back(&mut self, reservation: Reservation) {
        self.set_end(&reservation, None);
        let Reservation { berth, domains, pins } = reservation;
        self.taken_slots -= berth.cores;
        self.taken_memory -= berth.memory.unwrap_or(0);
        berth.devices.iter().for_each(|&device| self.devices[device] = None);
        domains.into_iter().for_each(|(domain, slots)| self.domains[domain].0 -= slots);
        pins.into_iter().for_each(|(domain, place)| self.domains[domain].1[place] -= 1);
    }

    fn ahead_of(&self, Petition { party, priority, seniority, .. }: Petition) -> &[Hoard] {
        let is_junior = |other: &Petition| match other.priority == priority {
            true => seniority.zip(other.seniority).is_some_and(|(own, theirs)| own < theirs),
            false => other.priority < priority,
        };
        let own =
            self.hoards.iter().position(|hoard| hoard.petition.party == party || is_junior(&hoard.petition));
        &self.hoards[..own.unwrap_or(self.hoards.len())]
    }

    fn unhoarded_slots(&self, petition: Petition) -> u32 {
        self.ahead_of(petition)
            .iter()
            .fold(self.free_slots(), |free, hoard| free.saturating_sub(hoard.order.cores))
    }

    fn start_of(&self, Hoard { petition, order, start }: &Hoard) -> Option<Time> {
        let here = self.start_by_limits(*petition, order)?;
        if petition.seniority.is_some() { Some(here.max((*start)?)) } else { Some(here) }
    }

    fn has_memory(&self, order: &Order) -> bool {
        self.has_memory_beside(order, self.taken_memory)
    }

    fn has_memory_beside(&self, order: &Order, taken: u64) -> bool {
        order.memory.zip(self.gear.memory).is_none_or(|(wanted, all)| wanted <= all.saturating_sub(taken))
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
        Order::of(cores)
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
    fn a_higher_priority_passes_a_hoard() {
        let mut berths = two_sockets(8);
        berths.take(party(0), &cores(1), true, None);
        berths.hoard(party(1), cores(8));
        let room = |priority| berths.room(Petition { priority, ..party(2).into() }, &cores(1));
        assert_eq!([-1, 0, 1].map(room), [Room::None, Room::None, Room::Enough]);
    }

    fn timed(rule: usize, seconds: u64) -> Petition {
        Petition { limit: Some(Duration::from_secs(seconds)), ..party(rule).into() }
    }

    fn gang(number: u64) -> Petition {
        Petition { seniority: Some((0, number)), ..party(100 + number as usize).into() }
    }

    fn run_until(berths: &mut Berths, order: &Order, end: Option<u64>) {
        let reservation = berths.take(party(0), order, false, None);
        berths.set_end(&reservation, end.map(Time::from_secs));
    }

    #[test]
    fn only_work_that_ends_before_the_hoarder_could_start_backfills() {
        let mut berths = two_sockets(8);
        [Some(10), None, Some(30), Some(20)]
            .into_iter()
            .for_each(|end| run_until(&mut berths, &cores(1), end));
        berths.hoard(party(1), cores(6));
        berths.now = Time::from_secs(5);
        let rooms = |berths: &Berths| {
            [timed(2, 15), timed(2, 16), party(2).into()].map(|it| berths.room(it, &cores(2)))
        };
        assert_eq!(rooms(&berths), [Room::Enough, Room::None, Room::None]);
        // The closure without a limit may end at any moment.
        berths.hoard(party(1), cores(8));
        assert_eq!(rooms(&berths), [Room::None; 3]);
    }

    #[test]
    fn a_hoarder_that_waits_for_memory_could_start_when_that_is_free() {
        let (mut berths, memory) = (two_sockets(8), |bytes| Order { memory: Some(bytes), ..cores(1) });
        run_until(&mut berths, &memory(10), Some(10));
        run_until(&mut berths, &memory(60), Some(20));
        berths.hoard(party(1), memory(50));
        assert_eq!(
            [20, 21].map(|limit| berths.room(timed(2, limit), &memory(30))),
            [Room::Enough, Room::None]
        );
    }

    #[test]
    fn a_gang_holds_only_its_portion_until_its_last_node_is_ready_and_yields_to_a_senior() {
        let mut berths = two_sockets(8);
        berths.hoard_for(gang(2), cores(5), Some(Time::from_secs(60)));
        let petitions = [party(1).into(), timed(1, 60), timed(1, 61), gang(3), gang(1)];
        assert_eq!(petitions.map(|petition| berths.slots_for(petition)), [3, 8, 3, 3, 8]);
        berths.hoard_for(gang(1), cores(4), None);
        assert_eq!([gang(1), gang(2), timed(1, 1)].map(|petition| berths.slots_for(petition)), [8, 4, 0]);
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
