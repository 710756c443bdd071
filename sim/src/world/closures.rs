//! Running closures. Code reads what the store really holds, whatever its site believes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use ride_monitor::usage::{Usage, micros};
use ride_overlay::Life;
use ride_site::{AttemptId, Berth, Block, BlockId, Event, Fault, JobId, Kind, Outcome, Stored, Task};
use tracing::{debug, info};

use super::{Act, World};
use crate::check::Checker;
use crate::code::{self, Content, Output};
use crate::identity::Closure;
use crate::{Harm, Target};

/// The most that it takes to end a closure's processes.
const STOP_TIME: Duration = Duration::from_millis(2);

/// The most that it takes to start a node again that a closure has killed.
const REVIVAL_TIME: Duration = Duration::from_secs(2);

/// A worker starts no more of a batch that has lasted this long.
const BATCH_TIME_MAX: Duration = Duration::from_millis(30);

/// Code is this much faster on a device.
const DEVICE_SPEED: u32 = 4;

struct Batch {
    tasks: VecDeque<Task>,
    since: Duration,
}

pub struct Running {
    pub berth: Arc<Berth>,
    /// Whether its CPUs are its alone.
    pub is_pinned: bool,
    /// When its time limit ends.
    pub until: Option<Duration>,
    rest: Batch,
    since: Duration,
    pub job: JobId,
    /// Those that it asks for, and the stay of its node in which it started.
    pub cores: u32,
    pub life: Option<Life>,
    closure: Closure,
    /// Its place among the closure's runs in the history.
    run: usize,
    reads: Vec<BlockId>,
    outcome: Result<Output, String>,
    deadly: bool,
    /// A stalled disk holds a closure up, unless a time limit would then make it fail by chance.
    waits_for_disk: bool,
}

impl World<'_> {
    pub(super) fn start(&mut self, node: usize, tasks: Vec<Task>) {
        let Some(first) = tasks.first() else {
            return self.complain(Checker::Driver, node, "starts an empty batch");
        };
        self.check_berth(node, first, &tasks);
        self.check_queue(node, first);
        self.check_time_left(node, first);
        self.check_backfill(node, first);
        self.check_lease(node, || Closure::of(first).to_string());
        if self.start_in_team(node, first) {
            self.go_on(node, Batch { tasks: tasks.into(), since: self.now });
        }
    }

    /// Starts the next task of a batch.
    fn go_on(&mut self, node: usize, mut rest: Batch) {
        let Some(task) = &rest.tasks.pop_front() else { return };
        let rule = &task.plan.rules[task.rule];
        let closure = || Closure::of(task).to_string();
        let blocks = task.inputs.iter().flat_map(|input| input.blocks());
        let blocks = blocks.chain(task.code().files().iter().filter_map(|&file| task.code_files.get(file)));
        let reads: Vec<_> = blocks.filter_map(Block::stored).map(|block| block.id).collect();
        if let Some(&bad) = reads.iter().find(|&&block| self.nodes[node].disk.sound(block).is_none()) {
            // A site removes a spoilt block at once, and its other readers then find it missing.
            if !self.nodes[node].disk.once_spoilt.contains(&bad) {
                self.complain(Checker::Stores, node, &format!("starts {} without {bad:?}", closure()));
            }
            info!("finds that {bad:?}, an input of {}, is spoilt", closure());
            self.decline(node, task, Outcome::Spoilt(bad));
            return self.go_on(node, rest);
        }
        let disk = &self.nodes[node].disk;
        let inputs = code::contents(rule, &task.inputs, |block| {
            block.stored().and_then(|stored| disk.sound(stored.id)).map_or(block.into(), Content::of)
        });
        let choice = self.rng.u64(..);
        let tried = code::run(rule, &task.binding, task.try_number, &inputs, choice);
        debug!("runs {} of job {} as {:?}, try {}", closure(), task.job, task.attempt, task.try_number);
        // With a time limit, that would decide whether it fails.
        let is_faster = task.code().executor() == Some("opencl") && rule.options.time.is_empty();
        let launch = self.within(self.scenario.wires.launch) - self.now;
        let takes = launch + tried.duration / if is_faster { DEVICE_SPEED } else { 1 };
        let cut_at = (!rest.tasks.is_empty()).then_some(rest.since + BATCH_TIME_MAX);
        let running = Running {
            job: task.job,
            cores: rule.options.cores_for(task.try_number),
            life: self.life(node),
            closure: Closure::of(task),
            run: self.note_run(node, task, code::fingerprint(&inputs), choice, tried.deadly),
            berth: task.berth.clone(),
            is_pinned: !rule.options.cores.is_empty(),
            until: task.limit.map(|limit| self.now + limit),
            rest,
            since: self.now,
            reads,
            outcome: tried.outcome,
            deadly: tried.deadly,
            waits_for_disk: rule.options.time.is_empty(),
        };
        if self.nodes[node].process.running.insert(task.attempt, running).is_some() {
            self.complain(
                Checker::Driver,
                node,
                &format!("gives {} the number of a running attempt", closure()),
            );
        }
        self.plan(self.now + takes, node, Act::Finish(task.attempt));
        if let Some(at) = cut_at.filter(|at| *at < self.now + takes) {
            self.plan(at.max(self.now), node, Act::Return(task.attempt));
        }
    }

    /// Answers a task whose code never started.
    fn decline(&mut self, node: usize, task: &Task, outcome: Outcome) {
        self.history.note_false_start(task.job, Closure::of(task));
        self.post(
            node,
            Event::Finished { attempt: task.attempt, outcome, ran: Duration::ZERO, usage: Usage::default() },
        );
    }

    /// Returns the tasks that wait behind this attempt.
    pub(super) fn return_rest(&mut self, node: usize, attempt: AttemptId) {
        let running = self.nodes[node].process.running.get_mut(&attempt);
        for task in running.map(|running| std::mem::take(&mut running.rest.tasks)).unwrap_or_default() {
            *self.history.branches.entry("a driver returns a task").or_default() += 1;
            self.decline(node, &task, Outcome::Returned);
        }
    }

    /// A closure that ends by itself before its processes are killed keeps its own outcome.
    pub(super) fn stop(&mut self, node: usize, attempt: AttemptId) {
        debug!("stops {attempt:?}");
        self.stop_in_team(node, attempt);
        let is_free = self.nodes[node].process.leaving.is_some() || self.may_be_blocked(node);
        if let Some(running) = self.nodes[node].process.running.get(&attempt) {
            self.history.run_mut(running.job, &running.closure, running.run).stopped = true;
            if is_free {
                self.history.note_false_start(running.job, running.closure.clone());
            }
        }
        let process = &mut self.nodes[node].process;
        if let Some((job, closure, run)) = process.failed.remove(&attempt) {
            self.history.run_mut(job, &closure, run).stopped = true;
            if is_free {
                self.history.note_false_start(job, closure);
            }
        }
        let waiting = self.nodes[node].process.running.values_mut().find_map(|Running { rest, .. }| {
            rest.tasks.remove(rest.tasks.iter().position(|task| task.attempt == attempt)?)
        });
        if let Some(task) = waiting {
            return self.decline(node, &task, Outcome::Returned);
        }
        let at = self.within(STOP_TIME);
        self.plan(at, node, Act::Kill(attempt));
    }

    pub(super) fn kill(&mut self, node: usize, attempt: AttemptId) {
        self.end_mate(node, attempt, Outcome::Failed(Fault::new("killed by SIGKILL")));
        if let Some(running) = self.nodes[node].process.running.get_mut(&attempt) {
            running.outcome = Err("killed by SIGKILL".to_owned());
            (running.deadly, running.waits_for_disk) = (false, false);
            self.return_rest(node, attempt);
            self.finish(node, attempt);
        }
    }

    pub(super) fn finish(&mut self, node: usize, attempt: AttemptId) {
        if !self.finish_in_team(node, attempt) {
            return;
        }
        let stalled_until = self.nodes[node].disk.stalled_until;
        let running = &self.nodes[node].process.running;
        if stalled_until > self.now && running.get(&attempt).is_some_and(|running| running.waits_for_disk) {
            return self.plan(stalled_until, node, Act::Finish(attempt));
        }
        // A closure that fails may take its worker with it.
        if running
            .get(&attempt)
            .is_some_and(|running| running.outcome.is_err() && !running.rest.tasks.is_empty())
            && self.rng.bool()
        {
            self.return_rest(node, attempt);
        }
        let Some(Running { job, closure, run, outcome, deadly, rest, since, .. }) =
            self.nodes[node].process.running.remove(&attempt)
        else {
            return;
        };
        if deadly {
            info!("is killed by its closure");
            let away = self.within(REVIVAL_TIME) - self.now;
            return self.inflict(Harm::Crash, &Target::Nodes(vec![node]), None, Some(away));
        }
        let made = outcome.map(|output| output.into_made(|content| self.hold(node, content)));
        debug!("finishes {attempt:?}: {}", made.as_ref().err().map_or("success", String::as_str));
        self.history.run_mut(job, &closure, run).end(self.now, made.as_deref().ok());
        self.stay_until(self.now);
        self.nodes[node].process.worked_at = self.now;
        if made.is_err() && self.nodes[node].member.is_transient() {
            self.nodes[node].process.failed.insert(attempt, (job, closure, run));
        }
        let outcome = made.map_or_else(|cause| Outcome::Failed(Fault::new(cause)), Outcome::Made);
        let usage = Usage { cpu: micros(self.now - since), ..Usage::default() };
        self.post(node, Event::Finished { attempt, outcome, ran: self.now - since, usage });
        self.go_on(node, rest);
    }

    /// Makes a block at a node.
    pub(super) fn hold(&mut self, node: usize, content: Content) -> Block {
        match content {
            Content::Small(bytes) => Block::Inline { bytes, executable: false },
            Content::Large { size, digest } => {
                self.nodes[node].blocks_made += 1;
                let id = BlockId { maker: self.nodes[node].member.id, number: self.nodes[node].blocks_made };
                let block = Arc::new(Stored::new(id, Kind::File, size, digest));
                self.put(node, block.clone());
                Block::Stored(block)
            }
        }
    }

    pub(super) fn put(&mut self, node: usize, block: Arc<Stored>) {
        let added = self.nodes[node].disk.put(block);
        self.stored_bytes = self.stored_bytes.saturating_add(added);
        self.stored_bytes_peak = self.stored_bytes_peak.max(self.stored_bytes);
    }

    pub(super) fn free(&mut self, node: usize, block: BlockId) {
        debug!("frees {block:?}");
        if self.nodes[node].process.running.values().any(|running| running.reads.contains(&block)) {
            self.complain(Checker::Stores, node, &format!("frees {block:?} while a closure reads it"));
        }
        if block.maker == self.nodes[node].member.id {
            self.history.freed.entry(block).or_insert(self.now);
        }
        if let Some(held) = self.nodes[node].disk.blocks.remove(&block) {
            self.stored_bytes = self.stored_bytes.saturating_sub(held.block.size);
        }
    }
}
