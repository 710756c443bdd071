//! The volunteers of a scenario, and what came of them.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use ride_overlay::Gear;
use ride_trust::{Checking, Record};

use crate::scenario::pick;
use crate::{Program, Scenario};

/// Further hosts share these.
const INVITATIONS_MAX: usize = 1000;
/// By then a calm network has welcomed a small crowd.
const ARRIVAL_TIME: Duration = Duration::from_millis(150);

#[derive(Clone, Debug)]
pub struct HostSpec {
    pub invitation: u64,
    pub slots: u32,
    pub gear: Gear,
    pub conduct: Conduct,
    /// The loans in which its conduct shows, counting from 1. In the others it is honest.
    pub shows_in: Range<u32>,
    /// It goes for good in the middle of this loan.
    pub vanishes_in: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conduct {
    Honest,
    /// Its results are wrong. Those with the same number make the same wrong bytes.
    Wrong(u64),
    /// Every closure fails there.
    Failing,
    /// It keeps its line alive, and never ends a closure.
    Stalling,
}

/// A crowd of equal machines. The shares are in per cent.
#[derive(Clone, Debug)]
pub struct CrowdChoice {
    pub hosts: usize,
    pub vanish: usize,
    pub wrong: usize,
    pub checking: Checking,
    /// How many closures a job has that goes before the others, so that the hosts are known.
    pub warm_up: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct HostReport {
    pub loans: u32,
    pub has_vanished: bool,
    /// As the network has it in the end.
    pub record: Option<Record>,
    /// The position of its last lender.
    pub lender: Option<usize>,
}

/// How often the code of a job's closures was started, on members and on volunteers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effort {
    pub closures: usize,
    pub runs: usize,
    /// Those in which a host vanished.
    pub lost: usize,
}

impl HostSpec {
    pub fn new(invitation: u64, conduct: Conduct) -> Self {
        Self {
            invitation,
            slots: 1,
            gear: Gear::default(),
            conduct,
            shows_in: 1..u32::MAX,
            vanishes_in: None,
        }
    }
}

impl Effort {
    /// The runs beyond one for each closure, as a part of the closures.
    pub fn extra(&self) -> f64 {
        (self.runs - self.closures) as f64 / self.closures.max(1) as f64
    }
}

impl Scenario {
    /// Opens all its jobs to such a crowd. The wrong hosts all make the same bytes, whatever their invitations.
    pub fn gather(&mut self, choice: &CrowdChoice) {
        if let Some(closures) = choice.warm_up {
            let text = format!("Warm.i : 'sim ms=2000' for i in 0..{closures};");
            let program = Program::in_memory(&text, <_>::default()).expect("the program is sound");
            let warm_up = self.jobs.len();
            self.jobs
                .iter_mut()
                .filter(|job| job.resumes.is_none())
                .for_each(|job| job.follows = Some(warm_up));
            self.submit(program, 0, Duration::ZERO);
        }
        self.open_to_volunteers(|| choice.checking);
        let mut rng = Rng::with_seed(self.seed ^ 0xc20d);
        let loans = self.jobs.iter().map(|job| job.program.closures).sum::<usize>() / choice.hosts;
        let (wrong, vanish) = (choice.hosts * choice.wrong / 100, choice.hosts * choice.vanish / 100);
        let mut places = Vec::from_iter(0..choice.hosts);
        rng.shuffle(&mut places);
        let host = |(number, place): (usize, usize)| HostSpec {
            vanishes_in: (place >= choice.hosts - vanish).then(|| rng.u32(1..=loans.max(1) as u32)),
            ..HostSpec::new(
                (number % INVITATIONS_MAX) as u64,
                if place < wrong { Conduct::Wrong(0) } else { Conduct::Honest },
            )
        };
        self.volunteers = places.into_iter().enumerate().map(host).collect();
    }

    /// Gives some seeds a few hosts of all kinds. It leaves the rest of a seed's world as it was.
    pub(crate) fn draw_volunteers(&mut self) {
        let rng = &mut Rng::with_seed(self.seed ^ 0xc20d);
        if rng.u32(0..100) >= 20 {
            return;
        }
        self.open_to_volunteers(|| pick(rng, &[Checking::All, Checking::SpotCheck]));
        // While no member can run a closure, two hosts that make the same wrong bytes are believed.
        let has_members = self.faults.is_empty() && self.nodes.iter().all(|node| node.joins_at.is_none());
        for number in 0..pick(rng, &[1, 2, 3, 5, 12]) {
            let wrong = Conduct::Wrong(if has_members { 0 } else { number });
            let conduct = pick(rng, &[Conduct::Honest, wrong, Conduct::Failing, Conduct::Stalling]);
            self.volunteers.push(HostSpec {
                slots: pick(rng, &[1, 1, 2, 4]),
                gear: self.nodes[rng.usize(0..self.nodes.len())].gear.clone(),
                vanishes_in: (rng.u32(0..100) < 25).then(|| rng.u32(1..10)),
                ..HostSpec::new(rng.u64(0..=number), if rng.bool() { Conduct::Honest } else { conduct })
            });
        }
    }

    fn open_to_volunteers(&mut self, mut checking: impl FnMut() -> Checking) {
        for job in &mut self.jobs {
            (job.volunteers, job.submit_at) = (Some(checking()), job.submit_at + ARRIVAL_TIME);
        }
    }
}
