//! The archive: the receipts that one home holds for a generation, and the blocks that were offered for them.
//!
//! Each receipt serves one closure, and each block one result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::NodeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::block::Custody;
use crate::receipt::{Receipt, Subject, Verdict};
use crate::{Block, BlockId, JobId, Made, Reuse, Stored};

#[derive(Default)]
pub(super) struct Archive {
    /// The best receipt by key, whether the plan has its rule, and that rule; with whether only one node had it.
    receipts: BTreeMap<([u8; 16], bool, u64), (Receipt, bool)>,
    /// The last job to have used each run. It may have done so under another rule's name than earlier ones.
    heirs: FxHashMap<Run, (bool, JobId)>,
    /// By lineage and digest: the blocks, each with the nodes that have it.
    offers: FxHashMap<(u64, [u8; 32]), BTreeMap<BlockId, Vec<NodeId>>>,
    /// The noted attempts of each closure, by node, generation and number.
    starts: FxHashMap<Subject, BTreeMap<(NodeId, u64, u64), Start>>,
    /// For a dry run: the latest job that had a closure of this rule and binding, its code, and whether it failed.
    earlier: FxHashMap<(u64, u64), (JobId, u64, bool)>,
}

/// One run of a closure: its key, its node and how long it took.
type Run = ([u8; 16], NodeId, Duration);

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Start {
    InCompany,
    Alone,
    Stopped,
}

/// What a home knows of a closure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Recollection {
    /// Its stored results name their holders, or are absent.
    pub receipt: Option<Receipt>,
    /// Whether the receipt is on fewer than two disks, for this job.
    pub is_lone: bool,
    /// The other nodes that have its results.
    pub copies: BTreeMap<BlockId, Vec<NodeId>>,
    /// A node that was lost while it ran, and whether it ran alone there.
    pub strike: Option<(NodeId, bool)>,
    /// For a dry run: why there is no receipt.
    pub why: Option<Why>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Why {
    New,
    Failed,
    Code,
    Inputs,
    NotStored,
}

impl Why {
    pub fn text(self) -> &'static str {
        match self {
            Self::New => "no earlier job has run it",
            Self::Failed => "it failed last time",
            Self::Code => "its code, code files, locals or params have changed",
            Self::Inputs => "its inputs have changed",
            Self::NotStored => "its result is needed, and is no longer stored",
        }
    }
}

impl Archive {
    /// `is_known` if the plan has the receipt's rule.
    pub fn file(&mut self, job: JobId, receipt: Receipt, is_known: bool, reuse: Reuse) {
        let Subject { key, rule, code, .. } = receipt.subject;
        let (attempt, start) = match receipt.verdict {
            Verdict::Started { attempt, alone } => {
                (attempt, if alone { Start::Alone } else { Start::InCompany })
            }
            Verdict::Stopped { attempt } => (attempt, Start::Stopped),
            ref verdict => {
                let failed = matches!(verdict, Verdict::Failed(..));
                if reuse == Reuse::DryRun {
                    let earlier =
                        self.earlier.entry(receipt.subject.place()).or_insert((receipt.job, code, failed));
                    *earlier = (receipt.job, code, failed).max(*earlier);
                }
                if failed && receipt.job != job {
                    return;
                }
                // This job's own come first, so that a recovery repeats what it chose before.
                let rank =
                    |r: &Receipt| (r.job == job, r.job, r.generation, !matches!(r.verdict, Verdict::Running));
                if reuse != Reuse::Nothing {
                    let heir = self
                        .heirs
                        .entry((key, receipt.node, receipt.elapsed))
                        .or_insert((false, receipt.job));
                    *heir = (receipt.job == job, receipt.job).max(*heir);
                }
                match self.receipts.get_mut(&(key, is_known, rule)) {
                    Some((best, is_lone)) if rank(best) == rank(&receipt) => *is_lone = false,
                    Some((best, _)) if rank(best) > rank(&receipt) => {}
                    _ => _ = self.receipts.insert((key, is_known, rule), (receipt, true)),
                }
                return;
            }
        };
        let known = self.starts.entry(receipt.subject).or_default().entry((
            receipt.node,
            receipt.generation,
            attempt,
        ));
        known.and_modify(|known| *known = start.max(*known)).or_insert(start);
    }

    pub fn offer(&mut self, stored: &Stored) {
        let holders =
            self.offers.entry((stored.lineage, stored.digest)).or_default().entry(stored.id).or_default();
        holders.insert(if stored.holder == stored.id.maker { 0 } else { holders.len() }, stored.holder);
    }

    /// The receipt of a rule that the plan lacks serves any closure with its key: the rule was
    /// renamed. With `whole`, none counts whose results are not all held.
    pub fn recall(&mut self, job: JobId, subject: Subject, whole: bool) -> Recollection {
        let starts =
            self.starts.remove(&subject).into_iter().flatten().filter(|(_, start)| *start != Start::Stopped);
        let strike =
            starts.max_by_key(|(_, start)| *start).map(|((node, ..), start)| (node, start == Start::Alone));
        let why = match self.earlier.get(&subject.place()) {
            None => Why::New,
            Some(&(_, code, _)) if code != subject.code => Why::Code,
            Some((.., true)) => Why::Failed,
            Some(_) => Why::Inputs,
        };
        let mut found =
            Recollection { receipt: None, is_lone: false, copies: BTreeMap::new(), strike, why: Some(why) };
        let (key, heirs) = (subject.key, &self.heirs);
        let own =
            [true, false].into_iter().find_map(|known| self.receipts.remove(&(key, known, subject.rule)));
        // Within a job no rule is renamed, and such a receipt is that of another round or publication.
        let renamed =
            self.receipts.extract_if((key, false, 0)..=(key, false, u64::MAX), |_, (r, _)| r.job != job);
        let is_free = |(r, _): &(Receipt, bool)| {
            heirs.get(&(key, r.node, r.elapsed)).is_none_or(|heir| heir.1 == r.job)
        };
        let Some((mut receipt, is_lone)) =
            own.into_iter().chain(renamed.map(|(_, filed)| filed)).find(is_free)
        else {
            return found;
        };
        if let Verdict::Made(made) = &mut receipt.verdict {
            let ids = BTreeSet::from_iter(
                made.iter().flat_map(Made::blocks).filter_map(Block::stored).map(|s| s.id),
            );
            let mut is_whole = true;
            for block in made.iter_mut().flat_map(Made::blocks_mut) {
                let Block::Stored(stored) = block else { continue };
                *stored = self.take_offer(stored, &ids, &mut found.copies).unwrap_or_else(|| {
                    is_whole = false;
                    stored.at(stored.holder, Custody::Absent)
                });
            }
            if !is_whole && (whole || strike.is_some_and(|(_, alone)| alone)) {
                return Recollection { why: Some(Why::NotStored), copies: BTreeMap::new(), ..found };
            }
        }
        Recollection { is_lone: is_lone || receipt.job != job, receipt: Some(receipt), why: None, ..found }
    }

    /// The receipts that no closure has asked for yet.
    pub fn unused(&self) -> impl Iterator<Item = &Receipt> {
        self.receipts.values().map(|(receipt, _)| receipt)
    }

    /// The block itself if it is offered, else one of the same content that is none of the receipt's `others`.
    fn take_offer(
        &mut self,
        wanted: &Stored,
        others: &BTreeSet<BlockId>,
        copies: &mut BTreeMap<BlockId, Vec<NodeId>>,
    ) -> Option<Arc<Stored>> {
        let offers = self.offers.get_mut(&(wanted.lineage, wanted.digest))?;
        let is_there = offers.contains_key(&wanted.id).then_some(wanted.id);
        let id = is_there.or_else(|| offers.keys().copied().find(|id| !others.contains(id)))?;
        let mut holders = offers.remove(&id)?;
        let stored = Stored { id, holder: holders.remove(0), custody: Custody::Counted, ..wanted.clone() };
        copies.insert(id, holders);
        Some(Arc::new(stored))
    }
}
