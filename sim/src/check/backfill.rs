//! Work that passes a hoard never delays it: it leaves the hoarder's slots alone, or its time limit ends by the time at
//! which the limits of what runs promise the hoarder its start.

use std::collections::BTreeMap;
use std::time::Duration;

use ride_site::{AttemptId, JobId, Portion, Task};

use super::Checker;
use crate::identity::Closure;
use crate::world::World;

#[derive(Default)]
pub struct Promises {
    /// By node and attempt: the job that it has passed, and that job's start if that is known.
    passings: BTreeMap<(usize, AttemptId), Passing>,
    /// Each waiting gang's nodes with their slots, and the latest start that it has been promised.
    teams: BTreeMap<JobId, (Team, Option<Duration>)>,
}

type Team = Vec<(usize, u32)>;

struct Passing {
    boot: u64,
    hoarder: JobId,
    start: Option<Duration>,
    /// The free slots that the hoarder does not need.
    spare: u32,
}

impl World<'_> {
    pub fn note_team(&mut self, job: JobId, team: &[Portion]) {
        let team = Vec::from_iter(team.iter().map(|portion| (self.positions[&portion.node], portion.slots)));
        self.promises.teams.entry(job).or_default().0 = team;
        self.renew_promises();
    }

    pub fn note_passing(&mut self, node: usize, attempt: AttemptId, free: u32, hoarder: JobId, slots: u32) {
        // The site has berths whose code has not started, or whose end it has yet to hear of. Their limits are not known here.
        if free != self.free_slots(node) {
            return;
        }
        self.renew_promises();
        let gang = self.promises.teams.get(&hoarder).map(|(_, start)| *start);
        let start = gang.unwrap_or_else(|| self.start_by_limits(node, slots));
        let (boot, spare) = (self.nodes[node].member.boot, free.saturating_sub(slots));
        self.promises.passings.insert((node, attempt), Passing { boot, hoarder, start, spare });
    }

    /// The node is about to start this task.
    pub fn check_backfill(&mut self, node: usize, task: &Task) {
        self.promises.teams.remove(&task.job);
        self.renew_promises();
        let passing = self.promises.passings.remove(&(node, task.attempt));
        let Some(Passing { hoarder, start, spare, .. }) =
            passing.filter(|it| it.boot == self.nodes[node].member.boot)
        else {
            return;
        };
        // Nodes' clocks differ in their rates.
        let is_in_time = |(limit, start): (Duration, Duration)| self.now + limit <= start + start / 200;
        if task.berth.cores > spare && !task.limit.zip(start).is_some_and(is_in_time) {
            let (closure, limit) = (Closure::of(task), task.limit);
            let what = format!(
                "starts {closure} with the limit {limit:?}, though job {hoarder} could start at {start:?}"
            );
            self.complain(Checker::Backfill, node, &what);
        }
    }

    /// A node hears of an earlier start only after a while, and may go by the later one until then.
    pub fn renew_promises(&mut self) {
        let mut teams = std::mem::take(&mut self.promises.teams);
        // By node: the start of the earlier gangs, which a later one has to wait for.
        let mut ahead = BTreeMap::<usize, Option<Duration>>::new();
        for (team, promised) in teams.values_mut() {
            let start = |&(node, slots): &(usize, u32)| {
                self.start_by_limits(node, slots).max(ahead.get(&node).copied().flatten())
            };
            let starts = Option::<Vec<_>>::from_iter(team.iter().map(start));
            *promised = starts.into_iter().flatten().max().max(*promised);
            ahead.extend(team.iter().map(|&(node, _)| (node, *promised)));
        }
        self.promises.teams = teams;
    }

    fn start_by_limits(&self, node: usize, slots: u32) -> Option<Duration> {
        let mut ends =
            Vec::from_iter(self.berths(node).filter_map(|(berth, _, until)| Some((until?, berth.cores))));
        ends.sort();
        let mut free = 0;
        let moments = [(self.now, self.free_slots(node))].into_iter().chain(ends);
        moments.into_iter().find_map(|(at, cores)| {
            free += cores;
            (free >= slots).then_some(at)
        })
    }

    fn free_slots(&self, node: usize) -> u32 {
        self.berths(node)
            .fold(self.nodes[node].member.slots, |free, (berth, ..)| free.saturating_sub(berth.cores))
    }
}
