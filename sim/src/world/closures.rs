//! Running closures. Code reads what the store really holds, whatever its site believes.

use std::sync::Arc;
use std::time::Duration;

use ride_site::{AttemptId, Block, BlockId, Event, Fault, JobId, Kind, Outcome, Stored, Task};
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

pub struct Running {
    job: JobId,
    closure: Closure,
    /// Its place among the closure's runs in the history.
    run: usize,
    cores: u32,
    reads: Vec<BlockId>,
    outcome: Result<Output, String>,
    deadly: bool,
    /// A stalled disk holds a closure up, unless a time limit would then make it fail by chance.
    waits_for_disk: bool,
}

impl World<'_> {
    pub(super) fn start(&mut self, node: usize, task: &Task) {
        let rule = &task.plan.rules[task.rule];
        let closure = || Closure::of(task).to_string();
        let files = rule.code.files();
        let blocks = task.inputs.iter().flat_map(|input| input.blocks());
        let blocks = blocks.chain(files.iter().filter_map(|&file| task.code_files.get(file)));
        let reads: Vec<_> = blocks.filter_map(Block::stored).map(|block| block.id).collect();
        let taken: u32 = self.nodes[node].process.running.values().map(|running| running.cores).sum();
        if taken + task.berth.cores.max(1) > self.nodes[node].member.slots {
            self.complain(Checker::Slots, node, &format!("starts {} with no slot free", closure()));
        }
        self.check_lease(node, closure);
        if let Some(&bad) = reads.iter().find(|&&block| self.nodes[node].disk.sound(block).is_none()) {
            // A site removes a spoilt block at once, and its other readers then find it missing.
            if !self.nodes[node].disk.once_spoilt.contains(&bad) {
                self.complain(Checker::Stores, node, &format!("starts {} without {bad:?}", closure()));
            }
            info!("finds that {bad:?}, an input of {}, is spoilt", closure());
            self.history.note_false_start(task.job, Closure::of(task));
            return self.post(
                node,
                Event::Finished { attempt: task.attempt, outcome: Outcome::Spoilt(bad), ran: Duration::ZERO },
            );
        }
        let disk = &self.nodes[node].disk;
        let inputs = code::contents(rule, &task.inputs, |block| {
            block.stored().and_then(|stored| disk.sound(stored.id)).map_or(block.into(), Content::of)
        });
        let choice = self.rng.u64(..);
        let tried = code::run(rule, &task.binding, task.try_number, &inputs, choice);
        debug!("runs {} of job {} as {:?}, try {}", closure(), task.job, task.attempt, task.try_number);
        let running = Running {
            job: task.job,
            closure: Closure::of(task),
            run: self.note_run(node, task, code::fingerprint(&inputs), choice, tried.deadly),
            cores: task.berth.cores,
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
        let launched = self.within(self.scenario.wires.flush * 4);
        self.plan(launched + tried.duration, node, Act::Finish(task.attempt));
    }

    /// A closure that ends by itself before its processes are killed keeps its own outcome.
    pub(super) fn stop(&mut self, node: usize, attempt: AttemptId) {
        debug!("stops {attempt:?}");
        if let Some(running) = self.nodes[node].process.running.get(&attempt) {
            self.history.run_mut(running.job, &running.closure, running.run).stopped = true;
            if self.nodes[node].process.leaving.is_some() {
                self.history.note_false_start(running.job, running.closure.clone());
            }
        }
        let at = self.within(STOP_TIME);
        self.plan(at, node, Act::Kill(attempt));
    }

    pub(super) fn kill(&mut self, node: usize, attempt: AttemptId) {
        if let Some(running) = self.nodes[node].process.running.get_mut(&attempt) {
            running.outcome = Err("killed by SIGKILL".to_owned());
            (running.deadly, running.waits_for_disk) = (false, false);
            self.finish(node, attempt);
        }
    }

    pub(super) fn finish(&mut self, node: usize, attempt: AttemptId) {
        let stalled_until = self.nodes[node].disk.stalled_until;
        let running = &mut self.nodes[node].process.running;
        if stalled_until > self.now && running.get(&attempt).is_some_and(|running| running.waits_for_disk) {
            return self.plan(stalled_until, node, Act::Finish(attempt));
        }
        let Some(Running { job, closure, run, outcome, deadly, .. }) = running.remove(&attempt) else {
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
        let outcome = made.map_or_else(|cause| Outcome::Failed(Fault::new(cause)), Outcome::Made);
        self.post(node, Event::Finished { attempt, outcome, ran: Duration::ZERO });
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
