//! Absent blocks: results that a receipt tells of, and whose bytes are gone.
//!
//! One is announced like any other, so its readers can match their own receipts. Meanwhile its closure lies *dormant*
//! at the site that recalled it, holding its inputs, until the block's last read is over. If a reader has to run, the
//! dormant closure runs again first, which may wake others in turn. If it then makes something else, what was
//! announced is wrong, and the job needs a new generation.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_closure::RuleId;
use ride_overlay::NodeId;

use super::archive::Why;
use super::work::{Action, Closure, WHOLE, Weight, Work};
use super::{Env, Job};
use crate::block::Custody;
use crate::memory::Stage;
use crate::message::JobMessage;
use crate::{Block, BlockId, Input, Made, PlantedBug, Stored};

/// No driver gives a block a number this high.
const FIRST_NUMBER: u64 = 1 << 63;

#[derive(Default)]
pub(super) struct Absences {
    numbers: u64,
    dormant: BTreeMap<u64, Dormant>,
    /// For each absent block that this site holds, its dormant closure.
    makers: BTreeMap<BlockId, u64>,
    /// The blocks that stand in for absent ones.
    present: BTreeMap<BlockId, Arc<Stored>>,
    /// The closures here that wait for those, each with how many it lacks.
    waiting: BTreeMap<u64, (Closure, usize)>,
    wanted: BTreeMap<BlockId, Vec<u64>>,
    /// The absent blocks that users may ask for, each with the rows whose work it is to have them.
    required: BTreeMap<BlockId, Vec<RuleId>>,
}

struct Dormant {
    rule: RuleId,
    /// Until it runs again.
    closure: Option<Closure>,
    announced: Vec<Made>,
    /// How many of its absent results may still be read.
    unread: usize,
    askers: Vec<(NodeId, BlockId)>,
}

impl Absences {
    pub fn pending(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_busy(&self) -> bool {
        !self.waiting.is_empty() || !self.required.is_empty()
    }

    /// Puts the block that stands in for an absent one in its place.
    pub fn fill(&self, block: &mut Block) {
        if let Some(present) = block.stored().and_then(|stored| self.present.get(&stored.id)) {
            *block = Block::Stored(present.clone());
        }
    }

    /// The inputs of a closure as its code gets them.
    pub fn filled(&self, action: &Action) -> Vec<Input> {
        let mut inputs = action.inputs().to_vec();
        if !self.present.is_empty() && action.absent_blocks().next().is_some() {
            inputs.iter_mut().flat_map(|input| input.blocks_mut()).for_each(|block| self.fill(block));
        }
        inputs
    }
}

impl Job {
    /// Becomes the holder of a recalled closure's absent results, if it has any, and takes over its reads.
    pub(super) fn leave_dormant(&mut self, env: &mut Env<'_>, closure: &mut Closure, made: &mut [Made]) {
        let (number, mut unread) = (self.absences.numbers, 0);
        for block in made.iter_mut().flat_map(Made::blocks_mut) {
            match block {
                Block::Stored(stored) if stored.custody == Custody::Absent => {
                    let id = BlockId { maker: env.me, number: FIRST_NUMBER + self.absences.numbers };
                    *stored = Arc::new(Stored { id, holder: env.me, ..(**stored).clone() });
                    self.absences.makers.insert(id, number);
                    self.absences.numbers += 1;
                    unread += 1;
                }
                // A dry run leaves every block as it is.
                Block::Stored(stored) if self.is_dry() => *stored = stored.at(stored.holder, Custody::Pinned),
                _ => {}
            }
        }
        if unread > 0 {
            let (rule, action) = (closure.rule, closure.action.share(Weight::MAX));
            let closure = Some(Closure {
                tie: closure.tie.clone(),
                binding: closure.binding.clone(),
                action,
                remake: None,
                hearing: None,
                tries: 0,
                ..*closure
            });
            self.absences.dormant.insert(
                number,
                Dormant { rule, closure, announced: made.to_vec(), unread, askers: Vec::new() },
            );
            self.tally.of(rule).dormant += 1;
        }
    }

    /// The last read of an absent block is over.
    pub(super) fn fade(&mut self, env: &mut Env<'_>, block: BlockId) {
        if let Some(present) = self.absences.present.remove(&block) {
            self.release_later(env, &present, WHOLE);
        }
        let Some(number) = self.absences.makers.remove(&block) else { return };
        let Some(dormant) = self.absences.dormant.get_mut(&number) else { return };
        dormant.unread -= 1;
        // One that is running again stays, to take what it makes.
        if dormant.unread == 0
            && dormant.closure.is_some()
            && let Some(Dormant { rule, closure: Some(closure), .. }) = self.absences.dormant.remove(&number)
        {
            self.tally.of(rule).dormant -= 1;
            if let Action::Run { weight, .. } = closure.action {
                // A long chain of these must not unwind on the stack.
                let wiring = self.wiring.clone();
                let reads = closure.action.reads(closure.form(&wiring).query, closure.tie.as_deref());
                reads.for_each(|stored| self.release_later(env, stored, weight));
            }
        }
    }

    /// Gives the closure back if all its inputs' bytes exist. If not, it is queued when they do.
    pub(super) fn await_absent(&mut self, env: &mut Env<'_>, closure: Closure) -> Option<Closure> {
        if self.is_dry() {
            self.need_inputs(env, closure.rule, &closure.action);
            return Some(closure);
        }
        let lacking =
            closure.action.absent_blocks().filter(|stored| !self.absences.present.contains_key(&stored.id));
        let lacking = BTreeMap::from_iter(lacking.map(|stored| (stored.id, stored.holder)));
        if lacking.is_empty() {
            return Some(closure);
        }
        self.absences.numbers += 1;
        for (&block, &holder) in &lacking {
            let waiters = self.absences.wanted.entry(block).or_default();
            waiters.push(self.absences.numbers);
            if waiters.len() == 1 {
                self.need(env, closure.rule, holder, block);
            }
        }
        self.absences.waiting.insert(self.absences.numbers, (closure, lacking.len()));
        None
    }

    /// Has a block made again if it is absent, though no closure reads it.
    pub(super) fn require(&mut self, env: &mut Env<'_>, row: RuleId, block: &Block) {
        let is_absent = |stored: &&Arc<Stored>| stored.custody == Custody::Absent && !self.is_dry();
        if let Some(stored) =
            block.stored().filter(is_absent).filter(|s| !self.absences.present.contains_key(&s.id))
        {
            self.tally.of(row).opened += 1;
            self.absences.required.entry(stored.id).or_default().push(row);
            self.need(env, row, stored.holder, stored.id);
        }
    }

    pub(super) fn need_inputs(&mut self, env: &mut Env<'_>, reader: RuleId, action: &Action) {
        action.absent_blocks().for_each(|stored| self.need(env, reader, stored.holder, stored.id));
    }

    pub(super) fn take_need(&mut self, env: &mut Env<'_>, reader: RuleId, asker: NodeId, block: BlockId) {
        if let Some(present) = self.absences.present.get(&block) {
            return env.route(self.id, asker, JobMessage::Here(block, present.clone()));
        }
        let Some(&number) = self.absences.makers.get(&block) else {
            return env.route(self.id, asker, JobMessage::Faded(block));
        };
        let Some(dormant) = self.absences.dormant.get_mut(&number) else { return };
        dormant.askers.push((asker, block));
        let Some(closure) = dormant.closure.take() else { return };
        if self.is_dry() {
            self.tally.of(closure.rule).reused -= 1;
            return self.foresee(env, reader, &closure, Why::NotStored.text());
        }
        env.branch("an absent block is made again");
        self.tally.of(closure.rule).opened += 1;
        self.place(env, Work::Closure(Closure { remake: Some(Box::new((env.me, number))), ..closure }));
    }

    /// Ends a closure that ran again. Its results are held for the site that asked for it.
    pub(super) fn end_remake(&mut self, env: &mut Env<'_>, closure: Closure, made: Option<Vec<Made>>) {
        let Some((site, number)) = closure.remake.as_deref().copied() else { return };
        for stored in made.iter().flatten().flat_map(Made::blocks).filter_map(Block::stored) {
            self.holdings.hold_one_read(stored);
        }
        let is_made = made.is_some();
        env.route(self.id, site, JobMessage::Remade(number, made));
        self.retire_work(env, closure.rule, closure.tie.as_deref(), &closure.action);
        if is_made && self.memory.resumes {
            self.memory.note(closure.into_fate(&self.wiring, Stage::Remade));
        }
    }

    pub(super) fn take_remade(&mut self, env: &mut Env<'_>, number: u64, made: Option<Vec<Made>>) {
        let Some(Dormant { rule, announced, askers, .. }) = self.absences.dormant.remove(&number) else {
            return;
        };
        let Some(made) =
            made.filter(|made| env.has_bug(PlantedBug::TrustRemakes) || is_same(made, &announced))
        else {
            env.branch("a block comes out different");
            return self.tally.of(rule).differed += 1;
        };
        self.tally.of(rule).dormant -= 1;
        for (old, new) in announced.iter().flat_map(Made::blocks).zip(made.iter().flat_map(Made::blocks)) {
            match (old.stored(), new.stored()) {
                (Some(old), Some(new)) if self.absences.makers.contains_key(&old.id) => {
                    self.absences.present.insert(old.id, new.clone());
                }
                (_, Some(new)) => self.release_later(env, new, WHOLE),
                _ => {}
            }
        }
        for (asker, block) in askers {
            let present = self.absences.present.get(&block).cloned();
            env.route(
                self.id,
                asker,
                present.map_or(JobMessage::Faded(block), |p| JobMessage::Here(block, p)),
            );
        }
    }

    pub(super) fn take_present(&mut self, env: &mut Env<'_>, block: BlockId, present: Arc<Stored>) {
        self.absences.present.insert(block, present);
        self.end_requirement(block);
        for number in self.absences.wanted.remove(&block).into_iter().flatten() {
            match self.absences.waiting.remove(&number) {
                Some((closure, 1)) => self.enqueue(env, Work::Closure(closure)),
                Some((closure, lacking)) => _ = self.absences.waiting.insert(number, (closure, lacking - 1)),
                None => {}
            }
        }
    }

    pub(super) fn end_requirement(&mut self, block: BlockId) {
        for row in self.absences.required.remove(&block).into_iter().flatten() {
            self.tally.of(row).closed += 1;
        }
    }

    fn need(&mut self, env: &mut Env<'_>, reader: RuleId, holder: NodeId, block: BlockId) {
        self.tally.of(reader).opened += 1;
        env.route(self.id, holder, JobMessage::Need { reader, asker: env.me, block });
    }
}

fn is_same(a: &[Made], b: &[Made]) -> bool {
    a.len() == b.len()
        && a.iter().zip(b).all(|pair| match pair {
            (Made::One(a), Made::One(b)) => a.is_same(b),
            (Made::Many(a), Made::Many(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && a.1.is_same(&b.1))
            }
            (Made::Published(a), Made::Published(b)) | (Made::Labels(a), Made::Labels(b)) => a == b,
            (a, b) => matches!((a, b), (Made::Unwritten, Made::Unwritten)),
        })
}
