//! No needless rerun: a closure does not start again while an earlier run of it surely still counts.

use std::time::Duration;

use ride_site::{JobId, Step, Task};

use super::Checker;
use super::history::Run;
use crate::Harm;
use crate::identity::Closure;
use crate::world::World;

/// Within this time a receipt is on its maker's disk and with a neighbour.
const RECEIPT_TIME: Duration = Duration::from_millis(1500);

/// Only so many closures of one likeness are looked at, as an inner loop has one in each outer round.
const ALIKE_MAX: usize = 200;

impl World<'_> {
    /// Records a run that starts now, and gives its place among those of its closure.
    pub fn note_run(&mut self, node: usize, task: &Task, inputs: u64, choice: u64, deadly: bool) -> usize {
        let closure = Closure::of(task);
        // A member runs a closure twice before it blames a volunteer, and that costs no try.
        let is_lent = self.crowd.witnesses.has_run(task.job, &closure);
        if is_lent {
            self.history.note_false_start(task.job, closure.clone());
        }
        let jobs = self.reusable_by(task.job).into_iter().chain([task.job]);
        // Closures that are alike and have the same inputs may swap their receipts.
        let alike = jobs.flat_map(|job| self.history.job(job).alike(&closure).take(ALIKE_MAX));
        let earlier = alike.flat_map(|(other, runs)| {
            let is_same = other.lineage == closure.lineage;
            runs.iter().filter(move |run| is_same || run.inputs == inputs).map(move |run| (is_same, run))
        });
        let mut hopeful = earlier.filter(|(_, run)| run.made.is_some() || run.ended_at.is_none());
        let first_two = (hopeful.next(), hopeful.next());
        drop(hopeful);
        // Of several runs, the checker cannot tell which one's receipt has superseded the others.
        if let (Some((true, run)), None) = first_two
            && run.inputs == inputs
            && !is_lent
            && task.plan.rules[task.rule].alternatives.len() < 2
            // Copies of one block may swap places, and then the closure of the one that is freed runs again.
            && (task.code().executor().is_some() || run.made.as_ref().is_none_or(Vec::is_empty))
            && self.is_current(node)
            && self.still_counts(run)
        {
            let job = task.job;
            let fate = run.ended_at.map_or("is running it".to_owned(), |at| format!("finished it at {at:?}"));
            let what = format!("starts {closure} of job {job} again, though node-{} {fate}", run.node);
            self.complain(Checker::Reruns, node, &what);
        }
        let is_steady = self.storm.blows.is_empty() && self.is_settled;
        let mut own = self.history.job(task.job).runs.get(&closure).into_iter().flatten();
        // A publisher whose text is refused may be tried again.
        if is_steady && task.try_number == 0 && own.any(|run| run.made.is_some()) {
            self.complain(Checker::Reruns, node, &format!("starts {closure} again, though nothing was lost"));
        }
        let life = self.life(node).filter(|_| self.is_current(node));
        let run = Run { node, life, inputs, choice, deadly, stopped: false, ended_at: None, made: None };
        self.history.job_mut(task.job).add_run(closure, run)
    }

    /// Whether the node is a member that has heard of every loss. Otherwise it may work for an old generation.
    fn is_current(&self, node: usize) -> bool {
        let era = self.nodes[node].view.as_ref().map(|view| view.era());
        self.life(node).is_some() && era == Some(self.members.newest().era())
    }

    /// The job that this one resumes, if that has all its receipts: a checkpoint lets older ones go.
    fn reusable_by(&self, job: JobId) -> Option<JobId> {
        let terminal = self.terminals.iter().position(|terminal| terminal.job == Some(job))?;
        let earlier = &self.terminals[self.scenario.jobs[terminal].resumes?];
        // A publisher whose text was refused has failed, though its driver saw it succeed.
        let mut failures = earlier.status.iter().flat_map(|status| &status.failures);
        if failures.any(|failure| failure.fault.cause.contains("published")) {
            return None;
        }
        let mut steps = self.history.job(earlier.job?).steps();
        earlier
            .job
            .filter(|_| !earlier.cancelled && !steps.any(|(.., step)| matches!(step, Step::Captured { .. })))
    }

    fn still_counts(&self, run: &Run) -> bool {
        let maker = &self.nodes[run.node];
        let stays = run.life.is_some() && self.life(run.node) == run.life && maker.process.leaving.is_none();
        let (Some(blocks), Some(ended_at)) = (&run.made, run.ended_at) else { return stays && !run.stopped };
        let outlasts_its_maker = || {
            let blow = &self.storm.blows[0];
            matches!(blow.harm, Harm::Crash | Harm::Leave) && ended_at + RECEIPT_TIME < blow.at
        };
        // A checkpoint hands the receipts that are still wanted to two other nodes, and two losses may take both.
        let has_receipt = ended_at > self.history.captured_at
            || self.storm.blows.is_empty()
            || self.storm.is_one_node_only();
        let held = stays && has_receipt && blocks.iter().all(|block| maker.disk.sound(block.id).is_some());
        !run.stopped && (held || blocks.is_empty() && self.storm.is_one_node_only() && outlasts_its_maker())
    }
}
