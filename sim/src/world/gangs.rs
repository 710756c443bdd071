//! A gang's code, and the checks on it. A captain is a closure like any other, but ends only beside all its mates. A mate
//! runs until its captain's code has ended, or its site stops it.

use std::collections::BTreeMap;
use std::time::Duration;

use ride_monitor::usage::Usage;
use ride_site::{AttemptId, Berth, Event, JobId, Made, Outcome, Rendezvous, Task};

use super::{Act, World};
use crate::check::Checker;
use crate::identity::Closure;

/// As long as the real code waits for its site to hear of a lost node.
const PATIENCE: Duration = Duration::from_secs(60);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Gangs {
    /// By node, boot and attempt.
    parts: BTreeMap<(usize, u64, AttemptId), Part>,
    captains: u64,
    mates: Vec<(JobId, usize)>,
}

/// One node's running code.
struct Part {
    task: Task,
    /// That of its captain's rendezvous.
    secret: [u8; 32],
    since: Duration,
    /// Since when it has lacked its captain, or has waited to end beside its mates.
    alone_since: Option<Duration>,
    is_stopped: bool,
}

impl Gangs {
    /// The node of each mate that has run.
    pub fn mates_of(&self, job: JobId) -> impl Iterator<Item = usize> {
        self.mates.iter().filter(move |mate| mate.0 == job).map(|mate| mate.1)
    }
}

impl Part {
    fn is_mate(&self) -> bool {
        self.task.team.as_ref().is_some_and(|team| team.position > 0)
    }
}

impl World<'_> {
    /// The berths in which code runs, each with whether its CPUs are its alone, and when its limit ends.
    pub fn berths(&self, node: usize) -> impl Iterator<Item = (&Berth, bool, Option<Duration>)> {
        let closures =
            self.nodes[node].process.running.values().map(|it| (&*it.berth, it.is_pinned, it.until));
        let mates = self.parts().filter(move |(at, _, part)| *at == node && part.is_mate());
        closures.chain(
            mates
                .map(|(.., part)| (&*part.task.berth, true, part.task.limit.map(|limit| part.since + limit))),
        )
    }

    /// Returns whether the task runs as a closure.
    pub(super) fn start_in_team(&mut self, node: usize, task: &Task) -> bool {
        let Some(team) = &task.team else { return true };
        let (attempt, mut secret) = (task.attempt, [0; 32]);
        match team.rendezvous {
            Some(rendezvous) => {
                secret = rendezvous.secret;
                self.gangs.mates.push((task.job, node));
                self.plan(self.now + LOOK_INTERVAL, node, Act::Finish(attempt));
            }
            None => {
                self.check_team(node, task);
                self.gangs.captains += 1;
                secret[..8].copy_from_slice(&self.gangs.captains.to_le_bytes());
                let (at, rendezvous) =
                    (self.within(self.scenario.wires.launch), Rendezvous { port: 1, secret });
                self.plan(at, node, Act::Post(Box::new(Event::Listening { attempt, rendezvous })));
            }
        }
        let part = Part { task: task.clone(), secret, since: self.now, alone_since: None, is_stopped: false };
        self.gangs.parts.insert(self.key_of(node, attempt), part);
        team.position == 0
    }

    pub(super) fn stop_in_team(&mut self, node: usize, attempt: AttemptId) {
        let key = self.key_of(node, attempt);
        if let Some(part) = self.gangs.parts.get_mut(&key).filter(|part| !part.is_mate()) {
            part.is_stopped = true;
            self.history.note_false_start(part.task.job, Closure::of(&part.task));
        }
    }

    /// Returns whether the attempt is a closure that ends now.
    pub(super) fn finish_in_team(&mut self, node: usize, attempt: AttemptId) -> bool {
        self.renew_promises();
        let key = self.key_of(node, attempt);
        let Some(part) = self.gangs.parts.get(&key) else { return true };
        let (is_mate, job, size) =
            (part.is_mate(), part.task.job, part.task.team.as_ref().map_or(0, |team| team.portions.len()));
        let others = self.parts().filter(|(at, _, other)| other.secret == part.secret && *at != node);
        let others = Vec::from_iter(others.map(|(at, attempt, other)| (at, attempt, other.is_mate())));
        let is_whole =
            if is_mate { others.iter().any(|(.., is_mate)| !is_mate) } else { others.len() + 1 == size };
        let alone_since = (!is_whole).then(|| part.alone_since.unwrap_or(self.now));
        // A site that is frozen, or cut off from the voters, does not hear of the loss.
        let has_overstayed = alone_since.is_some_and(|since| self.now > since + PATIENCE);
        let ends = has_overstayed || (!is_mate && (is_whole || part.is_stopped));
        if has_overstayed && self.is_in(node) && !self.is_broken(node) {
            self.complain(
                Checker::Gangs,
                node,
                &format!("keeps a part of job {job} running without the rest"),
            );
        }
        if !ends {
            self.gangs.parts.entry(key).and_modify(|part| part.alone_since = alone_since);
            self.plan(self.now + LOOK_INTERVAL, node, Act::Finish(attempt));
        } else if is_mate {
            self.end_mate(node, attempt, Outcome::Returned);
        } else if let Some(Part { task, .. }) = self.gangs.parts.remove(&key) {
            let unwritten = Outcome::Made(vec![Made::Unwritten; task.plan.rules[task.rule].results.len()]);
            others.into_iter().for_each(|(mate, attempt, _)| self.end_mate(mate, attempt, unwritten.clone()));
        }
        ends && !is_mate
    }

    pub(super) fn end_mate(&mut self, node: usize, attempt: AttemptId, outcome: Outcome) {
        let key = self.key_of(node, attempt);
        if let Some((_, part)) = self.gangs.parts.extract_if(key..=key, |_, part| part.is_mate()).next() {
            self.post(
                node,
                Event::Finished { attempt, outcome, ran: self.now - part.since, usage: Usage::default() },
            );
        }
    }

    /// The slots of the mates are held only in their sites, so all that can be seen is that nothing runs in them.
    fn check_team(&mut self, node: usize, task: &Task) {
        let portions = task.team.as_ref().map_or(&[][..], |team| &team.portions);
        let terminal = self.terminals.iter().find(|terminal| terminal.job == Some(task.job));
        let gang = terminal.and_then(|terminal| self.scenario.jobs[terminal.spec].gang.as_ref());
        let is_short =
            gang.is_some_and(|gang| gang.slots != portions.iter().map(|portion| portion.slots).sum::<u32>());
        let is_taken = portions.iter().any(|portion| {
            let at = self.positions[&portion.node];
            let taken: u32 = self.berths(at).map(|(berth, ..)| berth.cores).sum();
            self.nodes[at].member.boot == portion.life.0
                && taken + portion.slots > self.nodes[at].member.slots
        });
        if is_short || is_taken {
            self.complain(
                Checker::Gangs,
                node,
                &format!("starts job {} without all its slots: {portions:?}", task.job),
            );
        }
    }

    /// Those whose nodes' processes are still there.
    fn parts(&self) -> impl Iterator<Item = (usize, AttemptId, &Part)> {
        let is_there = |node: usize, boot| self.nodes[node].is_up() && self.nodes[node].member.boot == boot;
        self.gangs.parts.iter().filter_map(move |(&(node, boot, attempt), part)| {
            is_there(node, boot).then_some((node, attempt, part))
        })
    }

    fn key_of(&self, node: usize, attempt: AttemptId) -> (usize, u64, AttemptId) {
        (node, self.nodes[node].member.boot, attempt)
    }
}
