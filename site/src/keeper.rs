//! Keeping blocks for others: a deposit's for the leader, or a leaver's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{NodeId, Time};
use serde::{Deserialize, Serialize};

use crate::disk::Wait;
use crate::message::Message;
use crate::stock::{Term, Worth};
use crate::{BlockId, Book, Effect, JobId, Miss, Site, Stored};

/// A holder that stays a member while nobody can fetch from it is given up after this long. A lost one is evicted
/// well before.
pub(crate) const UNREACHABLE_MAX: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Keeper {
    last: u64,
    open: BTreeMap<u64, Open>,
}

/// Gets [`Message::Kept`] once the blocks are on the addressee's disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Keeping {
    pub from: NodeId,
    pub errand: Errand,
    pub blocks: Vec<(Arc<Stored>, JobId)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Errand {
    Deposit {
        number: u64,
        round: u64,
        term: Term,
    },
    /// The blocks are for their jobs' next generations to find.
    Bequest {
        round: u64,
    },
}

struct Open {
    keeping: Keeping,
    /// By block: its place in the keeping.
    missing: BTreeMap<BlockId, usize>,
    lent: BTreeSet<BlockId>,
    /// Whether the stock's book has been written anew for it.
    rewrote: bool,
}

/// Why blocks could not be kept, with the one that could not be had from its holder.
pub(crate) type Lack = (Option<BlockId>, Miss);

impl Keeper {
    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }
}

impl Site {
    pub(crate) fn keep(&mut self, keeping: Keeping, out: &mut Vec<Effect>) {
        let (me, stock) = (self.core.me(), &mut self.core.stock);
        let mut open = Open { keeping, missing: BTreeMap::new(), lent: BTreeSet::new(), rewrote: false };
        // The last node of cluster-0 keeps everything, even while it leaves.
        let has_heir = self.core.view.is_leaving(me) && self.core.view.candidates().next().is_some();
        let mut refusal = has_heir.then(|| Miss::Unreachable(format!("node {me} is leaving")));
        for (place, (stored, _)) in open.keeping.blocks.iter().enumerate() {
            if refusal.is_some() || open.lent.contains(&stored.id) {
                continue;
            } else if stock.has(stored) {
                stock.lend(stored);
                open.lent.insert(stored.id);
            } else if stored.holder == me {
                refusal = Some(Miss::Spoilt(stored.id, format!("node {me} no longer has the block")));
            } else {
                stock.fetch(stored, out);
                open.missing.insert(stored.id, place);
            }
        }
        self.keeper.last += 1;
        self.keeper.open.insert(self.keeper.last, open);
        match refusal {
            Some(miss) => self.end_keeping(self.keeper.last, Err(miss), None),
            None => self.sync_if_whole(self.keeper.last, out),
        }
    }

    pub(crate) fn keep_fetched(
        &mut self,
        fetched: &Arc<Stored>,
        result: &Result<(), Miss>,
        out: &mut Vec<Effect>,
    ) {
        for number in Vec::from_iter(self.keeper.open.keys().copied()) {
            let Some(open) = self.keeper.open.get_mut(&number) else { continue };
            let Some(&place) = open.missing.get(&fetched.id) else { continue };
            let wanted = &open.keeping.blocks[place].0;
            match result {
                Ok(()) => {
                    self.core.stock.lend(fetched);
                    open.lent.insert(fetched.id);
                }
                // That was another's fetch, from another holder.
                Err(_) if wanted.holder != fetched.holder => {
                    self.core.stock.fetch(wanted, out);
                    continue;
                }
                Err(Miss::Local(_)) if self.core.stock.empty_cache() => {
                    self.core.stock.fetch(wanted, out);
                    continue;
                }
                Err(Miss::Spoilt(..)) if matches!(open.keeping.errand, Errand::Bequest { .. }) => {}
                Err(miss) => {
                    self.end_keeping(number, Err(miss.clone()), Some(fetched.id));
                    continue;
                }
            }
            open.missing.remove(&fetched.id);
            self.sync_if_whole(number, out);
        }
    }

    pub(crate) fn keep_synced(&mut self, number: u64, result: Result<(), Miss>, out: &mut Vec<Effect>) {
        match &result {
            Ok(()) if self.keep_again(number, out) => return,
            Ok(()) => {}
            Err(Miss::Spoilt(block, _)) => {
                self.core.stock.discard(*block);
                // An old copy has gone bad, which says nothing of the holder's.
                let me = self.core.me();
                if let Some(open) = self.keeper.open.get_mut(&number)
                    && let Some(place) =
                        open.keeping.blocks.iter().position(|(b, _)| b.id == *block && b.holder != me)
                {
                    open.lent.remove(block);
                    open.missing.insert(*block, place);
                    return self.core.stock.fetch(&open.keeping.blocks[place].0, out);
                }
            }
            // It may be a write that failed long ago, on a disk that has room again.
            Err(_) => {
                self.core.stock.spoil_book();
                if self
                    .keeper
                    .open
                    .get_mut(&number)
                    .is_some_and(|open| !std::mem::replace(&mut open.rewrote, true))
                {
                    return self.sync_if_whole(number, out);
                }
            }
        }
        self.end_keeping(number, result, None);
    }

    pub(crate) fn kept(
        &mut self,
        now: Time,
        errand: Errand,
        at: NodeId,
        result: Result<(), Lack>,
        out: &mut Vec<Effect>,
    ) {
        match (errand, &mut self.steward, &mut self.leave) {
            (Errand::Deposit { number, round, .. }, Some(steward), _) => {
                steward.take_kept(now, number, round, at, result)
            }
            (Errand::Bequest { round }, _, Some(leave)) => {
                leave.take_kept(now, round, result.map_err(|lack| lack.1), out)
            }
            _ => {}
        }
    }

    /// Begins a deposit anew if one of its blocks has lost its pin while it was synced: another reader found the copy
    /// spoilt, and what took its place is not pinned. Returns whether it did.
    fn keep_again(&mut self, number: u64, out: &mut Vec<Effect>) -> bool {
        let Some(Open { keeping, .. }) = self.keeper.open.get(&number) else { return false };
        let Errand::Deposit { term, .. } = keeping.errand else { return false };
        let (stock, docket) = (&self.core.stock, &self.core.docket);
        let is_wanted = |job: JobId| match term {
            Term::Results => !docket.is_forgotten(job),
            Term::Job => docket.is_open(job),
            Term::Checkpoint(_) => false,
        };
        let lost =
            keeping.blocks.iter().filter(|(b, job)| is_wanted(*job) && !stock.is_pinned(b.id, *job, term));
        let lost = BTreeSet::from_iter(lost.map(|(stored, _)| stored.id));
        let Some(open) = (!lost.is_empty()).then(|| self.keeper.open.remove(&number)).flatten() else {
            return false;
        };
        self.keep(open.keeping, out);
        open.lent.difference(&lost).for_each(|&block| self.core.stock.give_back(block));
        true
    }

    fn sync_if_whole(&mut self, number: u64, out: &mut Vec<Effect>) {
        let Some(open) = self.keeper.open.get(&number).filter(|open| open.missing.is_empty()) else { return };
        let (stock, docket) = (&mut self.core.stock, &self.core.docket);
        let here =
            Vec::from_iter(open.keeping.blocks.iter().filter(|(stored, _)| open.lent.contains(&stored.id)));
        for (stored, job) in &here {
            match open.keeping.errand {
                Errand::Deposit { term: Term::Results, .. } if !docket.is_forgotten(*job) => {
                    stock.pin(stored.id, *job, Term::Results)
                }
                _ if !docket.is_open(*job) => {}
                Errand::Deposit { term, .. } => stock.pin(stored.id, *job, term),
                Errand::Bequest { .. } => _ = stock.take_up(stored.id, *job, Worth::Nothing),
            }
        }
        stock.flush(out);
        let blocks = here.into_iter().map(|(stored, _)| stored.clone()).collect();
        self.core.chores.sync(Wait::Keeping(number), Book::Stock, blocks, out);
    }

    /// `fetched` is the block that it failed on, if any.
    fn end_keeping(&mut self, number: u64, result: Result<(), Miss>, fetched: Option<BlockId>) {
        let Some(Open { keeping, lent, .. }) = self.keeper.open.remove(&number) else { return };
        // It will be asked again, and need not fetch these twice.
        if let Err(Miss::Unreachable(_)) = result {
            let docket = &self.core.docket;
            let here =
                keeping.blocks.iter().filter(|(b, job)| lent.contains(&b.id) && !docket.is_forgotten(*job));
            here.for_each(|(stored, job)| _ = self.core.stock.take_up(stored.id, *job, Worth::Nothing));
        }
        lent.into_iter().for_each(|block| self.core.stock.give_back(block));
        let result = result.map_err(|miss| match miss {
            Miss::Spoilt(block, _) => (Some(block), miss),
            Miss::Unreachable(_) => (fetched, miss),
            Miss::Local(_) => (None, miss),
        });
        let kept =
            Message::Kept { errand: keeping.errand, at: self.core.me(), result: result.map_err(Box::new) };
        self.core.outbox.route(keeping.from, kept);
    }
}
