//! One site's part in a search: what its books have, and what waits there.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_closure::{Card, CardState, Search};
use ride_index::catalog::{Findings, Lookup};
use ride_overlay::Time;
use serde::{Deserialize, Serialize};

use crate::disk::Wait;
use crate::job::WaitingPart;
use crate::poll::{Returns, Ticket};
use crate::site::Core;
use crate::{Effect, JobId, Sight, Site};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Quest {
    pub job: Option<JobId>,
    pub sight: Sight,
    pub lookup: Arc<Lookup>,
    /// How many closures that wait to consider, counted from the first in name order. It may be none.
    pub waiting: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catch {
    pub findings: Findings,
    /// What waited when its job ended, in name order.
    pub waiting: Vec<Card>,
    /// What waits in the jobs that run, by job and generation.
    pub parts: BTreeMap<(JobId, u64), WaitingPart>,
}

impl Quest {
    fn has_job(&self, job: JobId, core: &Core) -> bool {
        self.job.is_none_or(|only| only == job) && self.sight.has(job) && core.docket.jobs.contains_key(&job)
    }
}

impl Catch {
    pub fn merge(&mut self, other: Self, quest: &Quest) {
        let limit = quest.lookup.limit();
        self.findings.merge(other.findings, limit);
        self.waiting.extend(other.waiting);
        keep_first(&mut self.waiting, limit);
        for (job, part) in other.parts {
            match self.parts.get_mut(&job) {
                Some(known) => known.merge(part),
                None => _ = self.parts.insert(job, part),
            }
        }
    }
}

impl Site {
    /// What waits here, and whether the disk is to answer too.
    pub(crate) fn search_here(
        &mut self,
        now: Time,
        ticket: Ticket,
        quest: &Quest,
        out: &mut Vec<Effect>,
    ) -> (Returns, usize) {
        let core = &mut self.core;
        core.catalog.flush(now, true, &mut core.outbox, out);
        let books = core.catalog.books(|job, _| quest.has_job(job, core) && quest.lookup.concerns(job.0));
        let has_books = !books.is_empty();
        if has_books {
            core.chores.search(Wait::Search(ticket), books, quest.lookup.clone(), out);
        }
        let mut catch = Catch::default();
        if let (Lookup::Matches { search, after, .. }, 1..) = (&*quest.lookup, quest.waiting) {
            catch.merge(self.waiting_here(quest, search, after.as_deref()), quest);
        }
        (Returns::Catalog(catch), usize::from(has_books))
    }

    fn waiting_here(&self, quest: &Quest, search: &Search, after: Option<&Card>) -> Catch {
        let wanted = |job: JobId| {
            quest.has_job(job, &self.core)
                && after.is_none_or(|after| after.job <= job.0)
                && search.may_match(job.0, CardState::Waiting)
        };
        let mut catch = Catch::default();
        for (&id, job) in self.jobs.iter().filter(|(id, _)| wanted(**id)) {
            catch.parts.insert((id, job.tag().generation), job.waiting_part(search, quest.waiting));
        }
        for (&id, record) in self.records.iter().filter(|(id, _)| wanted(**id) && !self.jobs.contains_key(id))
        {
            if catch.waiting.len() < quest.lookup.limit() {
                let cards = record.waiting_cards(id, search, quest.waiting).into_iter();
                catch
                    .waiting
                    .extend(cards.filter(|card| after.is_none_or(|after| after.order(card).is_lt())));
            }
        }
        catch
    }
}

/// Of the cards of one name, the one that came first stays.
pub(super) fn keep_first(cards: &mut Vec<Card>, limit: usize) {
    cards.sort_by(Card::order);
    cards.dedup_by(|later, first| later.order(first).is_eq());
    cards.truncate(limit);
}
