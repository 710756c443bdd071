//! Leaving in good order. The node stops its closures, gives its receipts, names, chronicles and blocks to an heir, and asks the leader
//! to let it go, which the leader does once its vote and deposits are with others. The last node of cluster-0 keeps
//! everything, and stays in the view.

use std::collections::BTreeMap;
use std::time::Duration;

use ride_overlay::Time;

use crate::block::Custody;
use crate::catalog::Catalog;
use crate::desk::Ask;
use crate::disk::Wait;
use crate::keeper::{Errand, Keeping};
use crate::ledger::{Command, Listing};
use crate::message::Message;
use crate::receipt::Verdict;
use crate::{Book, Effect, Miss, Site, Tier, journal};

/// An heir that cannot be reached is tried so many times, this far apart.
const TRIES_MAX: u32 = 30;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Leave {
    stage: Stage,
    tries: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// From this time on, the node is to hand over when it can.
    Preparing(Time),
    Reading,
    /// The heir is to answer this round.
    Bequeathing(u64),
    Bequeathed,
    Asked,
}

impl Leave {
    /// In a new era the heir may be gone.
    pub fn begin_again(&mut self) {
        if matches!(self.stage, Stage::Bequeathing(_)) {
            self.stage = Stage::Preparing(Time::ZERO);
        }
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        match self.stage {
            Stage::Preparing(from) if from > now => Some(from),
            _ => None,
        }
    }

    pub fn take_kept(&mut self, now: Time, round: u64, result: Result<(), Miss>, out: &mut Vec<Effect>) {
        if self.stage != Stage::Bequeathing(round) {
            return;
        }
        self.tries += 1;
        self.stage = match result {
            Err(Miss::Unreachable(_)) if self.tries < TRIES_MAX => Stage::Preparing(now + RETRY_PAUSE),
            Err(miss) => {
                out.push(Effect::Warn(format!(
                    "blocks cannot be handed over, and may be made again: {}",
                    miss.cause()
                )));
                Stage::Bequeathed
            }
            Ok(()) => Stage::Bequeathed,
        };
    }
}

impl Site {
    pub(crate) fn begin_to_leave(&mut self, now: Time, out: &mut Vec<Effect>) {
        if self.leave.is_none() {
            (self.leave, self.core.is_leaving) =
                (Some(Leave { stage: Stage::Preparing(now), tries: 0 }), true);
            self.each_job(now, out, |job, env| job.interrupt(env));
            self.core.proposals.push(Command::Leaving(self.core.me()));
        }
    }

    pub(crate) fn go_on_leaving(&mut self, now: Time, out: &mut Vec<Effect>) {
        let Some(leave) = &mut self.leave else { return };
        let (view, me) = (&self.core.view, self.core.me());
        let is_quiet = self.keeper.is_idle()
            && self.courier.is_idle()
            && self.jobs.values().all(|job| job.slots_taken() == 0);
        let is_last =
            view.candidates().all(|member| member.id == me) && view.roll().leaving.iter().all(|&id| id == me);
        match leave.stage {
            _ if !self.core.has_lease => self.halt(now, out),
            _ if is_last && is_quiet && !view.voters().iter().any(|voter| voter.id != me) => {
                self.halt(now, out)
            }
            Stage::Preparing(from) if now >= from && is_quiet && view.is_leaving(me) => {
                leave.stage = Stage::Reading;
                self.core.journal.flush(me, &mut self.core.outbox, out);
                let listed = |job| self.core.docket.jobs.get(&job);
                let mut books = self.core.journal.books(
                    |job, of| matches!(listed(job), Some(Listing::Open { epoch, .. }) if of >= *epoch),
                );
                self.core.catalog.flush(now, true, &mut self.core.outbox, out);
                books.extend(self.core.catalog.books(|_, tier| tier == Tier::Prized));
                books.extend(self.core.chronicles.books());
                self.core.chores.read(Wait::Bequest, books, false, out);
            }
            // It was the last when it asked, and another has joined since.
            Stage::Preparing(_)
                if !view.is_leaving(me)
                    && view.candidates().any(|m| m.id != me)
                    && !self.desk.awaits_the_log() =>
            {
                self.core.proposals.push(Command::Leaving(me))
            }
            Stage::Bequeathed => {
                leave.stage = Stage::Asked;
                self.core.note_branch("a leaver has handed over", out);
                self.ask(now, None, Ask::Leave);
            }
            _ => {}
        }
    }

    pub(crate) fn bequeath(&mut self, books: Vec<(Book, Vec<u8>)>, out: &mut Vec<Effect>) {
        let (view, me) = (&self.core.view, self.core.me());
        let heirs = Vec::from_iter(view.electable().map(|member| member.id));
        let Some(leave) = &mut self.leave else { return };
        let Some(&heir) = heirs.get(me.0 as usize % heirs.len().max(1)) else {
            return leave.stage = Stage::Bequeathed;
        };
        for (book, bytes) in books {
            if let Book::Names(job, _) = book {
                Catalog::bequeath(job, &bytes, heir, &mut self.core.outbox);
            }
            if let Book::Usage(job) = book {
                self.core.outbox.route(heir, Message::Usage { job, bytes: bytes.into() });
                continue;
            }
            let Book::Receipts(job, epoch) = book else { continue };
            // Nodes that leave and return in turn would otherwise double each other's books.
            let ended = journal::decode(book, &bytes, out).into_iter().filter_map(|receipt| {
                let stop = match receipt.verdict {
                    Verdict::Made(_) | Verdict::Failed(..) => None,
                    // Another node may have only the note of its start, and would blame the closure for this node's end.
                    Verdict::Stopped { attempt } => Some((receipt.node, attempt)),
                    Verdict::Running | Verdict::Started { .. } => return None,
                };
                Some(((receipt.subject, receipt.generation, stop), receipt))
            });
            let distinct = BTreeMap::from_iter(ended);
            for receipts in Vec::from_iter(distinct.into_values()).chunks(journal::RECEIPTS_PER_MESSAGE) {
                let bytes = journal::encode(book, receipts).into();
                self.core.outbox.route(heir, Message::Receipts { job, epoch, bytes });
            }
        }
        let mut blocks = Vec::new();
        for &job in self.core.docket.jobs.keys().filter(|&&job| self.core.docket.is_open(job)) {
            let used =
                self.core.stock.blocks(Some(job)).filter(|(stored, used)| *used && stored.lineage != 0);
            blocks.extend(used.map(|(stored, _)| (stored.at(me, Custody::Counted), job)));
        }
        let round = self.desk.number();
        leave.stage = Stage::Bequeathing(round);
        let keeping = Keeping { from: me, errand: Errand::Bequest { round }, blocks };
        self.core.outbox.route(heir, Message::Keep(Box::new(keeping)));
    }

    pub(crate) fn halt(&mut self, now: Time, out: &mut Vec<Effect>) {
        self.each_job(now, out, |job, env| {
            job.abandon(env);
            job.write_page(env);
        });
        for (&job, memory) in
            self.jobs.iter().map(|(id, job)| (id, &job.memory)).filter(|_| !self.membership.is_gone())
        {
            out.push(Effect::Replace { book: Book::Record(job), bytes: Book::Record(job).page(memory) });
        }
        self.membership.go(out);
    }
}
