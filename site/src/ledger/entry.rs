//! One job in the ledger: its generation, its deposits and how it ended.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::RuleId;
use ride_overlay::{Member, NodeId, View};
use serde::{Deserialize, Serialize};

use super::additions::Additions;
use super::deposit::{Content, Deposit, Results, Snapshot};
use super::turns::Turn;
use super::{Head, JobNews, Listing};
use crate::stock::Term;
use crate::{
    Block, BlockId, Bytes, Control, JobId, JobState, JobStatus, Miss, Reuse, Stored, Submission, Terms, codec,
};

/// A job fails if the results of one closure, or one file, cannot be had this often.
const SETBACKS_MAX: u32 = 5;

const WARNINGS_MAX: usize = 5;

/// A smaller network gains too little from new homes to pay for a generation.
const DOUBLING_MEMBERS_MIN: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub token: u64,
    pub file: String,
    pub submitted_at: u64,
    #[serde(default)]
    pub terms: Arc<Terms>,
    #[serde(default)]
    pub turn: Turn,
    /// Until the job has ended.
    pub submission: Option<Arc<Submission>>,
    pub deposits: BTreeMap<u64, Deposit>,
    /// The deposit of each path that a terminal loaded later.
    pub loads: BTreeMap<String, u64>,
    /// The paths of the originals that each deposit links. They outlast the job, so that no save is written over one.
    #[serde(default)]
    pub links: BTreeMap<u64, Vec<Bytes>>,
    #[serde(default)]
    pub additions: Additions,
    pub generation: Option<Generation>,
    /// Whether it has had a generation.
    pub opened: bool,
    pub suspended: bool,
    pub cancelled: bool,
    /// How often a node vanished while it ran closures.
    pub losses: u32,
    pub recoveries: u32,
    /// Whether a generation has begun since the last loss. Losses with none between them count as one.
    has_worked: bool,
    /// The members that it has lost, whose return brings receipts.
    lost: BTreeSet<NodeId>,
    /// How often each rule's results came out different, since the last loss.
    pub differed: BTreeMap<RuleId, u32>,
    /// The blocks that the next generation is to do without.
    pub setbacks: Vec<Setback>,
    /// How many there have been since the last loss or checkpoint, by lineage.
    setback_counts: BTreeMap<u64, u32>,
    /// The numbers of the deposits that are checkpoints, and of some that were.
    checkpoints: BTreeSet<u64>,
    pub is_dry: bool,
    /// The version at which it ended.
    pub ended_at: Option<u64>,
    pub ending: Option<Arc<Results>>,
    /// Whether a terminal has written its saves.
    pub collected: bool,
    /// The size of its results' stored blocks.
    pub bytes: u64,
    /// The size of its submission, or once it has ended of its results, in the log.
    pub logged_bytes: u64,
    /// For its owner, each with the host that it is about.
    #[serde(default)]
    pub warnings: Vec<(String, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Generation {
    pub number: u64,
    pub origin: NodeId,
    /// The first so many members are its homes.
    pub homes: usize,
    /// Whether there was no generation before it.
    pub first: bool,
    pub begun: bool,
    /// The epoch of the last checkpoint that it logged, whatever became of that.
    pub logged: u64,
}

/// A block that could not be had from its holder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Setback {
    /// It names the holder.
    pub block: Arc<Stored>,
    pub miss: Miss,
}

impl Setback {
    pub fn is_spoilt(&self) -> bool {
        matches!(self.miss, Miss::Spoilt(..))
    }
}

impl Entry {
    pub(super) fn new(version: u64, submission: Arc<Submission>) -> Self {
        let deposit = Deposit::new(Content::Submission, submission.blocks().filter_map(Block::stored));
        let mut additions = Additions::default();
        additions.is_open = submission.plan.is_open;
        Self {
            additions,
            links: links(version, submission.blocks()).into_iter().collect(),
            token: submission.token,
            file: submission.plan.file.clone(),
            submitted_at: submission.submitted_at,
            terms: submission.terms.clone(),
            turn: Turn { is_new: true, ..Turn::default() },
            is_dry: submission.reuse == Reuse::DryRun,
            logged_bytes: size(&submission),
            submission: Some(submission),
            deposits: [(version, deposit)].into(),
            loads: BTreeMap::new(),
            generation: None,
            opened: false,
            suspended: false,
            cancelled: false,
            losses: 0,
            recoveries: 0,
            has_worked: false,
            lost: BTreeSet::new(),
            differed: BTreeMap::new(),
            setbacks: Vec::new(),
            setback_counts: BTreeMap::new(),
            checkpoints: BTreeSet::new(),
            ended_at: None,
            ending: None,
            collected: false,
            bytes: 0,
            warnings: Vec::new(),
        }
    }

    /// The deposit of its submission, until it has ended.
    pub fn submitted(&self) -> Option<&Deposit> {
        self.deposits.values().next().filter(|deposit| matches!(deposit.content, Content::Submission))
    }

    /// The deposit of a path that a terminal loaded, with the block, once it is safe.
    pub fn loaded(&self, path: &str) -> Option<(&Deposit, &Block)> {
        match self.deposits.get(self.loads.get(path)?)? {
            deposit @ Deposit { content: Content::Load(block), safe: true, .. } => Some((deposit, block)),
            _ => None,
        }
    }

    pub fn checkpoint(&self) -> Option<(&Deposit, &Arc<Snapshot>)> {
        self.checkpoints().rev().find_map(|deposit| match &deposit.content {
            Content::Checkpoint(snapshot) if deposit.safe => Some((deposit, snapshot)),
            _ => None,
        })
    }

    /// Whether a checkpoint's blocks are still being copied.
    pub fn is_checkpointing(&self) -> bool {
        self.checkpoints().any(|deposit| !deposit.safe)
    }

    /// A block of its results, as readers are to know it.
    pub fn locate(&self, view: &View, block: &Block, turn: u64) -> Block {
        let results = self.deposits.values().next_back();
        results.map_or_else(|| block.clone(), |results| results.locate(view, block, turn))
    }

    /// The absent nodes that hold what it cannot run without.
    pub fn awaited_keepers(&self, view: &View) -> Option<&[NodeId]> {
        let mut inputs = self.deposits.values().filter(|deposit| deposit.is_input() && deposit.safe);
        inputs.find(|deposit| !deposit.is_at_hand(view)).map(|deposit| &deposit.keepers[..])
    }

    /// Until it has ended.
    pub fn state(&self) -> JobState {
        match self.turn.reason {
            _ if self.suspended => JobState::Suspended,
            Some(_) => JobState::Waiting,
            None => JobState::Running,
        }
    }

    /// What can be said of it without its origin.
    pub fn bare_status(&self, job: JobId) -> JobStatus {
        JobStatus {
            job,
            file: self.file.clone(),
            submitted_at: self.submitted_at,
            state: self.state(),
            elapsed: Duration::ZERO,
            recoveries: self.recoveries,
            is_open: self.additions.is_open,
            closures: Default::default(),
            rules: Vec::new(),
            nodes: Vec::new(),
            volunteers: Default::default(),
            failures: Vec::new(),
            stuck: Vec::new(),
            foreseen: Vec::new(),
            remark: None,
            warnings: self.warnings.iter().map(|(_, text)| text.clone()).collect(),
            terms: self.terms.clone(),
        }
    }

    /// Whether forgetting it loses no result.
    pub fn is_spent(&self) -> bool {
        let given =
            |results: &Arc<Results>| results.kept.is_empty() && (self.collected || results.saves.is_empty());
        self.ending.as_ref().is_some_and(given)
    }

    pub(super) fn listing(&self) -> Listing {
        let (generation, suspended) =
            (self.generation.as_ref().map(|g| g.number), self.state() != JobState::Running);
        let epoch = self.checkpoint().map_or(0, |(_, snapshot)| snapshot.epoch);
        if self.ending.is_some() { Listing::Ended } else { Listing::Open { generation, suspended, epoch } }
    }

    pub(super) fn load(&mut self, version: u64, path: String, block: Block) {
        let known = self.loads.get(&path).is_some_and(|deposit| self.deposits.contains_key(deposit));
        if self.ending.is_none() && !known {
            self.loads.insert(path, version);
            self.links.extend(links(version, [&block]));
            self.deposits.insert(version, Deposit::new(Content::Load(block.clone()), block.stored()));
        }
    }

    pub(super) fn warn(&mut self, host: String, text: String) {
        if self.warnings.len() < WARNINGS_MAX && self.warnings.iter().all(|(known, _)| *known != host) {
            self.warnings.push((host, text));
        }
    }

    pub(super) fn control(&mut self, control: Control) {
        if control == Control::Close {
            return self.additions.is_open = false;
        }
        self.cancelled |= control == Control::Cancel;
        self.suspended = control == Control::Suspend && !self.cancelled;
    }

    pub(super) fn take_news(&mut self, version: u64, news: JobNews) {
        let Some(generation) = &mut self.generation else { return };
        match news {
            JobNews::Begun => {
                (generation.begun, self.has_worked) = (true, true);
                // Their holders have removed these, and a sound copy may take the place of one.
                self.setbacks.retain(|setback| !setback.is_spoilt());
            }
            JobNews::Differed(rule) => {
                *self.differed.entry(rule).or_default() += 1;
                self.close_generation();
            }
            JobNews::Judged(number, verdict) => self.judge(number, verdict),
            JobNews::Setback(setback) => self.suffer(setback),
            JobNews::Checkpoint(snapshot) if snapshot.epoch > generation.logged => {
                generation.logged = snapshot.epoch;
                self.checkpoints.insert(version);
                self.deposits
                    .insert(version, Deposit::new(Content::Checkpoint(snapshot.clone()), &snapshot.blocks));
                self.kept(version, Vec::new());
            }
            JobNews::Finished(results) if !self.deposits.values().any(|d| d.term() == Term::Results) => {
                let saved = results.saves.iter().map(|(_, save)| &save.block);
                let blocks =
                    saved.chain(results.kept.iter().map(|(_, block)| block)).filter_map(Block::stored);
                self.deposits.insert(version, Deposit::new(Content::Results(results.clone()), blocks));
                self.kept(version, Vec::new());
            }
            JobNews::Checkpoint(_) | JobNews::Finished(_) => {}
        }
    }

    pub(super) fn kept(&mut self, number: u64, keepers: Vec<NodeId>) {
        let Some(deposit) = self.deposits.get_mut(&number) else { return };
        deposit.add_keepers(keepers);
        match deposit.content.clone() {
            Content::Checkpoint(_) if deposit.safe => {
                self.checkpoints
                    .extract_if(..number, |_| true)
                    .for_each(|older| _ = self.deposits.remove(&older));
                (self.setbacks, self.setback_counts) = Default::default();
            }
            Content::Results(results) if deposit.safe && self.ending.is_none() => self.end(results),
            _ => {}
        }
    }

    pub(super) fn unkept(&mut self, number: u64, source: Option<NodeId>, block: Option<BlockId>, miss: Miss) {
        let Some(deposit) = self.deposits.get_mut(&number) else { return };
        let lost = deposit.blocks.iter().find(|stored| Some(stored.id) == block).cloned();
        let is_spoilt = matches!(miss, Miss::Spoilt(..));
        match (deposit.content.clone(), lost) {
            // The other results are as good as ever.
            (Content::Results(_), _) if deposit.safe && is_spoilt => {
                deposit.blocks.retain(|stored| Some(stored.id) != block)
            }
            _ if deposit.safe && is_spoilt => deposit.keepers.retain(|&keeper| Some(keeper) != source),
            _ if deposit.safe || self.ending.is_some() => {}
            (Content::Checkpoint(_), _) => _ = self.deposits.remove(&number),
            // A node lets go of an upload when it gives up on its request, and the terminal then repeats both.
            (Content::Submission | Content::Load(_) | Content::Addition(_), _) if is_spoilt => {
                _ = self.deposits.remove(&number)
            }
            (Content::Addition(_), _) => {
                self.judge(number, Err(format!("it cannot be stored: {}", miss.cause())))
            }
            (Content::Results(_), Some(block)) => self.suffer(Setback { block, miss }),
            // The saves are still where they were made, and worth writing.
            (Content::Results(results), None) => {
                let remark = Some(format!("its results cannot be made safe: {}", miss.cause()));
                let status = JobStatus { state: JobState::Failed, remark, ..results.status.clone() };
                self.end(Arc::new(Results { status, ..(*results).clone() }))
            }
            (Content::Submission | Content::Load(_) | Content::Package(_), _) => {
                self.abort(JobState::Failed, Some(format!("its files cannot be stored: {}", miss.cause())))
            }
        }
    }

    /// Whether its files were lost before it was acknowledged. It is submitted again.
    pub(super) fn is_void(&self) -> bool {
        self.ending.is_none() && self.submitted().is_none()
    }

    pub(super) fn lose(&mut self, lost: &[NodeId], by_surprise: bool) {
        if self.ending.is_some() {
            return;
        }
        if mem::take(&mut self.has_worked) {
            self.losses += u32::from(by_surprise);
            self.recoveries += 1;
        }
        self.close_generation();
        self.lost.extend(lost);
        self.differed.clear();
        self.setback_counts.clear();
        self.setbacks.retain(Setback::is_spoilt);
        self.deposits.retain(|_, d| d.safe || !d.blocks.iter().any(|stored| lost.contains(&stored.holder)));
    }

    pub(super) fn welcome(&mut self, joiners: &[Member]) {
        let returned = joiners.iter().filter(|joiner| self.lost.remove(&joiner.id)).count();
        // One that is only making its results safe has no use for more receipts.
        if returned > 0 && !self.is_finishing() {
            self.close_generation();
        }
    }

    pub(super) fn review(&mut self, job: JobId, head: &Head) {
        let (version, view) = (head.version, &head.view);
        if let Some(ending) = &mut self.ending {
            if *self.ended_at.get_or_insert(version) == version && ending.status.job != job {
                Arc::make_mut(ending).status.job = job;
            }
            return;
        }
        let origins = || {
            let voters =
                Vec::from_iter(view.voters().iter().filter(|voter| view.has(voter)).map(|voter| voter.id));
            let drawback = |id: &NodeId| (head.lagging.contains(id), view.is_leaving(*id));
            let least = voters.iter().map(drawback).min();
            Vec::from_iter(voters.into_iter().filter(|id| Some(drawback(id)) == least))
        };
        if let Some(Generation { origin, homes, .. }) = self.generation {
            let doubled =
                view.members().len() >= (2 * homes).max(DOUBLING_MEMBERS_MIN) && !self.is_finishing();
            let lags = head.lagging.contains(&origin) && !self.is_finishing() && !origins().contains(&origin);
            if view.holds_log(origin) && !doubled && !lags {
                return;
            }
            self.close_generation();
        }
        if let Some(excess) = self.turn.excess.clone().filter(|_| !self.cancelled) {
            self.abort(JobState::Failed, Some(excess));
            return self.review(job, head);
        }
        if self.cancelled || self.awaited_keepers(view).is_some_and(<[_]>::is_empty) {
            let cause = self.setbacks.last().map_or("", |setback| setback.miss.cause());
            match self.cancelled {
                true => self.abort(JobState::Cancelled, None),
                false => {
                    self.abort(JobState::Failed, Some(format!("no sound copy of a file is left: {cause}")))
                }
            }
            return self.review(job, head);
        }
        let origins = origins();
        if let Some(&origin) = origins.get(job.0 as usize % origins.len().max(1))
            && (self.opened || self.turn.has_place)
            && self.submitted().is_some_and(|deposit| deposit.safe)
            && self.awaited_keepers(view).is_none()
        {
            self.deposits.retain(|_, deposit| deposit.is_input() || deposit.is_at_hand(view));
            let (first, homes) = (!mem::replace(&mut self.opened, true), view.members().len());
            self.has_worked |= first;
            self.generation =
                Some(Generation { number: version, origin, homes, first, begun: first, logged: 0 });
        }
    }

    /// Has the next generation start from the receipts alone, since a checkpoint may hold what came of a wrong result.
    pub(super) fn begin_anew(&mut self) {
        if self.ending.is_none() {
            mem::take(&mut self.checkpoints).iter().for_each(|number| _ = self.deposits.remove(number));
            self.close_generation();
        }
    }

    fn checkpoints(&self) -> impl DoubleEndedIterator<Item = &Deposit> {
        self.checkpoints.iter().filter_map(|number| self.deposits.get(number))
    }

    fn is_finishing(&self) -> bool {
        self.deposits.values().next_back().is_some_and(|deposit| deposit.term() == Term::Results)
    }

    fn close_generation(&mut self) {
        if self.ending.is_none() {
            self.generation = None;
            self.deposits.retain(|_, deposit| deposit.safe || deposit.is_input());
        }
    }

    fn suffer(&mut self, setback: Setback) {
        let Stored { id, holder, lineage, .. } = *setback.block;
        let holding = |deposit: &&mut Deposit| {
            setback.is_spoilt() && deposit.blocks.iter().any(|stored| stored.id == id)
        };
        self.deposits
            .values_mut()
            .filter(holding)
            .for_each(|deposit| deposit.keepers.retain(|&keeper| keeper != holder));
        self.close_generation();
        let count = self.setback_counts.entry(if lineage == 0 { id.number } else { lineage }).or_default();
        *count += 1;
        if *count >= SETBACKS_MAX {
            let remark = format!("a block keeps getting lost: {}", setback.miss.cause());
            return self.abort(JobState::Failed, Some(remark));
        }
        self.setbacks.push(setback);
    }

    /// Ends the job without a word from its origin. The review fills in its number.
    pub(super) fn abort(&mut self, state: JobState, remark: Option<String>) {
        let status = JobStatus { state, remark, is_open: false, ..self.bare_status(JobId(0)) };
        self.deposits.clear();
        let (families, saves, kept) = (Vec::new(), Vec::new(), Vec::new());
        self.end(Arc::new(Results { generation: 0, status, families, saves, kept }));
    }

    fn end(&mut self, results: Arc<Results>) {
        self.deposits.retain(|_, deposit| deposit.term() == Term::Results);
        for deposit in self.deposits.values_mut() {
            self.bytes = deposit.blocks.iter().map(|stored| stored.size).fold(0, u64::saturating_add);
        }
        if results.saves.is_empty() {
            self.links.clear();
        }
        (self.logged_bytes, self.additions.is_open) = (size(&results) + size(&self.links), false);
        (self.submission, self.generation, self.ending) = (None, None, Some(results));
        (self.loads, self.lost, self.differed, self.setbacks, self.setback_counts) = Default::default();
    }
}

/// What [`Entry::links`] has of a deposit with these blocks.
pub(super) fn links<'a>(
    number: u64,
    blocks: impl IntoIterator<Item = &'a Block>,
) -> Option<(u64, Vec<Bytes>)> {
    let paths =
        Vec::from_iter(blocks.into_iter().filter_map(Block::linked).map(|linked| linked.path.clone()));
    (!paths.is_empty()).then_some((number, paths))
}

pub(super) fn size(value: &impl Serialize) -> u64 {
    codec::encoded_len(value).unwrap_or(codec::MESSAGE_BYTES_MAX) as u64
}
