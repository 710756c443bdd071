//! Carrying out a site's effects, and checking on the way that it keeps to its side of the driver's contract.

use std::sync::Arc;
use std::time::Duration;

use ride_overlay::NodeId;
use ride_site::{
    AttemptId, Batch, Block, BlockId, Effect, Event, Fault, JobId, Kind, Made, Note, Outcome, Stored, Task,
    codec,
};

use super::links::spread;
use super::{Action, World};
use crate::SMALL_WORLD_NODES_MAX;
use crate::check::Checker;
use crate::code::{self, Content, Written};

/// A site hears that its links are congested when a batch has to wait this long to leave.
const BACKLOG_MAX: Duration = Duration::from_millis(2);

/// The most that it takes to end a closure's processes.
const STOP_TIME: Duration = Duration::from_millis(2);

pub struct Running {
    job: JobId,
    reads: Vec<BlockId>,
    outcome: Result<Vec<Written>, String>,
}

impl World<'_> {
    pub(super) fn apply(&mut self, node: usize, effect: Effect) {
        match effect {
            Effect::Send { to, batch } => self.send(node, to, batch),
            Effect::View(view) => {
                self.stay_until(self.now);
                self.nodes[node].view = Some(view);
            }
            Effect::Start(task) => self.start(node, &task),
            Effect::Stop(attempt) => self.stop(node, attempt),
            Effect::Fetch(block) => self.fetch(node, block),
            Effect::Free(block) => self.free(node, block),
            Effect::Reply { id, reply } => self.reply(node, id, reply),
            Effect::Record(record) => self.nodes[node].recorded.extend(record.blocks()),
            Effect::Forget(_) => {}
            Effect::Note(note) => {
                if let Note::Started { job, rule, binding, .. } = &note {
                    self.record(&[
                        job.0,
                        binding.iter().flatten().fold(*rule as u64, |hash, value| value.mix_into(hash)),
                    ]);
                }
                self.stay_until(self.now);
                self.history.note(self.now, node, note);
            }
        }
    }

    pub(super) fn complain(&mut self, checker: Checker, node: usize, what: &str) {
        self.violations.add(checker, format!("at {:?}, node-{node} {what}", self.now));
    }

    fn send(&mut self, from: usize, to: NodeId, batch: Batch) {
        let known = self.nodes[from].view.as_ref().is_some_and(|view| view.member(to).is_some());
        let linked = |to: &usize| *to != from && (known || self.nodes[from].peers.contains(to));
        let Some(to) = self.positions.get(&to).copied().filter(linked) else {
            return self.complain(
                Checker::Driver,
                from,
                &format!("sends to {to}, with which it can have no link"),
            );
        };
        let messages = batch.message_count() as u64;
        let carried = if self.nodes.len() <= SMALL_WORLD_NODES_MAX {
            codec::encode(&batch).and_then(|bytes| {
                self.trace.update(&bytes);
                Ok((bytes.len(), codec::decode(&bytes)?))
            })
        } else {
            codec::encoded_len(&batch).map(|length| (length, batch))
        };
        let (length, batch) = match carried {
            Ok(carried) => carried,
            Err(error) => {
                return self.complain(Checker::Driver, from, &format!("sends a bad batch: {error}"));
            }
        };
        self.record(&[to as u64, length as u64]);
        self.nodes[from].messages_sent += messages;
        self.connect(from, to);
        if self.nodes[to].lost.is_some() {
            return self.break_link(to, from);
        }
        self.nodes[to].messages_received += messages;
        let passage = self.links.carry_batch(self.now, from, to, length as u64);
        let event = Event::Batch { from: self.nodes[from].member.id, batch };
        self.schedule(passage.arrives, Action::Deliver { node: to, event });
        let congested_until = self.nodes[from].congested_until;
        if passage.sent > congested_until.unwrap_or(self.now + BACKLOG_MAX) {
            if congested_until.is_none() {
                self.post(from, Event::Congested(true));
            }
            self.nodes[from].congested_until = Some(passage.sent);
            self.schedule(passage.sent, Action::Drain { node: from });
        }
    }

    pub(super) fn drain(&mut self, node: usize) {
        if self.nodes[node].congested_until.take_if(|until| *until <= self.now).is_some() {
            self.post(node, Event::Congested(false));
        }
    }

    fn start(&mut self, node: usize, task: &Task) {
        let rule = &task.plan.rules[task.rule];
        let files = match &rule.code {
            ride_closure::Code::Shell { files, .. } => &files[..],
            ride_closure::Code::Program { file, .. } => file.as_slice(),
            _ => &[],
        };
        let blocks = task.inputs.iter().flat_map(|input| input.blocks());
        let blocks = blocks.chain(files.iter().filter_map(|&file| task.code_files.get(file)));
        let reads: Vec<_> = blocks.filter_map(Block::stored).map(|block| block.id).collect();
        let closure = || task.plan.show_closure(task.rule, &task.binding);
        if let Some(absent) = reads.iter().find(|block| !self.nodes[node].store.contains_key(block)) {
            self.complain(
                Checker::Stores,
                node,
                &format!("starts {} without {absent:?} in its store", closure()),
            );
        }
        if self.nodes[node].running.len() >= self.nodes[node].member.slots as usize {
            self.complain(Checker::Slots, node, &format!("starts {} with no slot free", closure()));
        }
        self.history.task(task);
        let tried = code::run(rule, &task.binding, task.try_number, &code::contents(&task.inputs));
        let running = Running { job: task.job, reads, outcome: tried.outcome };
        if self.nodes[node].running.insert(task.attempt, running).is_some() {
            self.complain(
                Checker::Driver,
                node,
                &format!("gives {} the number of a running attempt", closure()),
            );
        }
        let launch = spread(&mut self.rng, self.scenario.wires.flush * 4);
        self.schedule(self.now + launch + tried.duration, Action::Finish { node, attempt: task.attempt });
    }

    /// A closure that ends by itself before its processes are killed keeps its own outcome.
    fn stop(&mut self, node: usize, attempt: AttemptId) {
        let at = self.now + spread(&mut self.rng, STOP_TIME);
        self.schedule(at, Action::Kill { node, attempt });
    }

    pub(super) fn kill(&mut self, node: usize, attempt: AttemptId) {
        if let Some(running) = self.nodes[node].running.get_mut(&attempt) {
            running.outcome = Err("killed by SIGKILL".to_owned());
            self.finish(node, attempt);
        }
    }

    pub(super) fn finish(&mut self, node: usize, attempt: AttemptId) {
        let Some(Running { job, outcome, .. }) = self.nodes[node].running.remove(&attempt) else { return };
        let mut hold = |content| {
            let block = self.hold(node, content);
            self.history.owners.extend(block.stored().map(|stored| (stored.id, job)));
            block
        };
        let made = |written| match written {
            Written::One(content) => Made::One(hold(content)),
            Written::Many(entries) => {
                Made::Many(entries.into_iter().map(|(name, content)| (name, hold(content))).collect())
            }
            Written::Nothing => Made::Unwritten,
        };
        let outcome = match outcome {
            Ok(written) => Outcome::Made(written.into_iter().map(made).collect()),
            Err(cause) => Outcome::Failed(Fault { cause, ..Fault::default() }),
        };
        self.stay_until(self.now);
        self.post(node, Event::Finished { attempt, outcome });
    }

    /// Makes a block at a node.
    pub(super) fn hold(&mut self, node: usize, content: Content) -> Block {
        match content {
            Content::Small(bytes) => Block::Inline { bytes, executable: false },
            Content::Large { size, digest } => {
                self.nodes[node].blocks_made += 1;
                let id = BlockId { holder: self.nodes[node].member.id, number: self.nodes[node].blocks_made };
                let block = Arc::new(Stored { id, kind: Kind::File, size, digest });
                self.put(node, block.clone());
                Block::Stored(block)
            }
        }
    }

    fn put(&mut self, node: usize, block: Arc<Stored>) {
        let size = block.size;
        if self.nodes[node].store.insert(block.id, block).is_none() {
            self.stored_bytes = self.stored_bytes.saturating_add(size);
            self.stored_bytes_peak = self.stored_bytes_peak.max(self.stored_bytes);
        }
    }

    fn fetch(&mut self, node: usize, block: Arc<Stored>) {
        match self.positions.get(&block.id.holder) {
            Some(&holder) if holder != node => {
                let at = self.links.carry_block(self.now, holder, node, block.size);
                self.expect(at, Action::Arrive { node, block });
            }
            _ => self.complain(
                Checker::Driver,
                node,
                &format!("fetches {:?}, which no other node made", block.id),
            ),
        }
    }

    /// The holder must have had the block until the last byte, as it must for a folder.
    pub(super) fn arrive(&mut self, node: usize, block: Arc<Stored>) {
        let (id, holder) = (block.id, &self.nodes[self.positions[&block.id.holder]]);
        let result = if self.nodes[node].lost.is_some() {
            return;
        } else if holder.lost.is_some() {
            Err(format!("The link with node {} broke.", holder.member))
        } else if holder.store.contains_key(&id) {
            self.put(node, block);
            Ok(())
        } else {
            let cause = format!("Node {} no longer has the block.", holder.member);
            self.history.late_fetches.push((self.now, node, id));
            Err(cause)
        };
        self.post(node, Event::Fetched { block: id, result });
    }

    fn free(&mut self, node: usize, block: BlockId) {
        if self.nodes[node].running.values().any(|running| running.reads.contains(&block)) {
            self.complain(Checker::Stores, node, &format!("frees {block:?} while a closure reads it"));
        }
        match self.nodes[node].store.remove(&block) {
            Some(stored) => self.stored_bytes = self.stored_bytes.saturating_sub(stored.size),
            None => self.complain(Checker::Stores, node, &format!("frees {block:?}, which it does not have")),
        }
    }
}
