//! How much of the waiting work one more allocation would take.

use std::time::Duration;

use ride_overlay::Member;
use ride_site::{Backlog, Demand, Pile};

/// A partition may have several kinds of host.
const SAMPLES_MAX: usize = 8;
/// A node has used up some of its lifetime when it gets its first closure.
const JOIN_TIME: Duration = Duration::from_secs(1);

/// What a source's allocations are like, as far as is known.
#[derive(Default)]
pub struct Shape {
    /// What the source says before any has joined.
    cpus: Option<u32>,
    /// The latest that have, by id.
    samples: Vec<(String, Vec<Member>)>,
}

/// By pile, the closures that no member has room for.
pub struct Need(Vec<(Pile, u64)>);

impl Shape {
    pub fn is_known(&self) -> bool {
        self.cpus.is_some() || !self.samples.is_empty()
    }

    pub fn guess(&mut self, cpus: Option<u32>) {
        self.cpus = cpus.or(self.cpus);
    }

    pub fn learn(&mut self, id: &str, members: &[Member]) {
        self.samples.retain(|(known, _)| known != id);
        self.samples.insert(0, (id.to_owned(), members.to_vec()));
        self.samples.truncate(SAMPLES_MAX);
    }

    /// How many such closures an allocation runs at once. Until one has joined, any may fit.
    pub fn at_once(&self, Pile { demand, nodes, .. }: &Pile) -> u64 {
        let later = Demand { time: demand.time.map(|time| time.saturating_add(JOIN_TIME)), ..demand.clone() };
        let is_in_queue = |member: &&Member| nodes.iter().all(|set| set.has(member));
        let on = |members: &[Member]| {
            members.iter().filter(is_in_queue).map(|member| later.at_once_on(member)).sum()
        };
        let guess = || (self.cpus.unwrap_or(1) / demand.cores.max(1)).max(1).into();
        self.samples.iter().map(|(_, members)| on(members)).max().unwrap_or_else(guess)
    }
}

impl Need {
    pub fn new(backlog: &Backlog) -> Self {
        let waiting = backlog.values().filter(|pile| pile.ready > pile.room);
        Self(waiting.map(|pile| (pile.clone(), pile.ready - pile.room)).collect())
    }

    /// Takes away what one allocation would start. Returns whether that is anything.
    pub fn give_to(&mut self, shape: &Shape) -> bool {
        let mut free = 1.0;
        for (pile, waiting) in self.0.iter_mut().filter(|(_, waiting)| *waiting > 0) {
            let at_once = shape.at_once(pile) as f64;
            // Rounding must not lose a closure that just fits.
            let taken = ((free * at_once + 1e-6) as u64).min(*waiting);
            if taken > 0 {
                *waiting -= taken;
                free -= taken as f64 / at_once;
            }
        }
        free < 1.0
    }
}
