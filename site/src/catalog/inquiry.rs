//! A terminal's search, at the site that it asked.
//!
//! Most take one question over the tree. But a loop, an `unlink` or a recovery may have given a name a later value
//! at another node, which the search does not match. Where the stamps allow that, a second question asks for the
//! later values of the hits; and if those leave too few, a further one asks for the next matches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ride_closure::Card;
use ride_index::catalog::{Hit, Lookup};
use ride_overlay::Time;

use super::search::keep_first;
use super::{Catch, Quest};
use crate::desk::{Answer, Asker};
use crate::poll::{Poll, Question};
use crate::{CARDS_PER_REPLY_MAX, Effect, Find, Found, JobId, Reply, Site};

/// Nodes may go on joining for longer than a user would wait.
const RESTARTS_MAX: u32 = 2;

/// By the number of the question that each awaits.
#[derive(Default)]
pub(crate) struct Inquiries(BTreeMap<u64, Inquiry>);

struct Inquiry {
    asker: Asker,
    find: Find,
    /// The blocks that match and have their latest value, in order.
    cards: Vec<Card>,
    waiting: Vec<Card>,
    /// The hits of the last question for matches.
    hits: Vec<Hit>,
    /// How many it asked for.
    asked: usize,
    cut: BTreeSet<u64>,
    faults: BTreeSet<String>,
    restarts: u32,
}

impl Inquiries {
    /// The desk asks again.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Site {
    pub(crate) fn inquire(&mut self, now: Time, asker: Asker, find: Find, out: &mut Vec<Effect>) {
        self.begin_inquiry(now, asker, find, 0, out);
    }

    fn begin_inquiry(
        &mut self,
        now: Time,
        asker: Asker,
        mut find: Find,
        restarts: u32,
        out: &mut Vec<Effect>,
    ) {
        find.limit = find.limit.min(CARDS_PER_REPLY_MAX);
        // One more shows whether there are more.
        let (asked, after) = (find.limit + 1, find.after.clone());
        let waiting = find.passed.saturating_add(asked);
        let lookup = Lookup::Matches { search: find.search.clone(), after, limit: asked };
        let (cards, hits, cut, faults) = Default::default();
        let inquiry = Inquiry { asker, find, cards, waiting: Vec::new(), hits, asked, cut, faults, restarts };
        self.put_question(now, inquiry, lookup, waiting, out);
    }

    pub(crate) fn go_on_inquiring(
        &mut self,
        now: Time,
        poll: &Poll,
        quest: &Quest,
        catch: Catch,
        out: &mut Vec<Effect>,
    ) {
        let Some(mut inquiry) = self.inquiries.0.remove(&poll.ticket.1) else { return };
        // A node that has joined meanwhile may have made a block before this one heard of it.
        if poll.members < self.core.view.members().len() && inquiry.restarts < RESTARTS_MAX {
            return self.begin_inquiry(now, inquiry.asker, inquiry.find, inquiry.restarts + 1, out);
        }
        let Catch { mut findings, waiting, parts } = catch;
        inquiry.waiting.extend(waiting);
        for ((id, generation), part) in parts {
            if let Some(job) = self.jobs.get(&id).filter(|job| job.tag().generation == generation) {
                inquiry.waiting.extend(job.waiting_cards(part, &inquiry.find.search, quest.waiting));
            }
        }
        inquiry.cut.append(&mut findings.cut);
        inquiry.faults.append(&mut findings.faults);
        let later = match *quest.lookup {
            Lookup::Later(_) => findings.hits,
            Lookup::Matches { .. } => {
                let doubted =
                    Vec::from_iter(findings.hits.iter().filter(|hit| findings.doubts(hit)).cloned());
                inquiry.hits = findings.hits;
                if !doubted.is_empty() {
                    return self.put_question(now, inquiry, Lookup::Later(doubted), 0, out);
                }
                Vec::new()
            }
        };
        match inquiry.sift(&later) {
            Some(lookup) => self.put_question(now, inquiry, lookup, 0, out),
            None => self.reply(inquiry.asker, Answer { rank: 1, reply: Reply::Found(inquiry.conclude()) }),
        }
    }

    fn put_question(
        &mut self,
        now: Time,
        inquiry: Inquiry,
        lookup: Lookup,
        waiting: usize,
        out: &mut Vec<Effect>,
    ) {
        let (number, asker) = (self.desk.number(), inquiry.asker);
        let Some(sight) = self.desk.sight(asker) else { return };
        let quest = Quest { job: inquiry.find.job, sight, lookup: Arc::new(lookup), waiting };
        self.inquiries.0.insert(number, inquiry);
        self.begin_poll(now, number, asker, Question::Catalog(quest), out);
    }
}

impl Inquiry {
    /// Takes the hits, each with its latest value if that matches. Gives what to ask next, if they are too few.
    fn sift(&mut self, later: &[Hit]) -> Option<Lookup> {
        let last = self.hits.last().filter(|_| self.hits.len() >= self.asked).map(|hit| hit.card.clone());
        for hit in self.hits.drain(..) {
            self.cards.extend(match later.binary_search_by(|later| later.card.order(&hit.card)) {
                Ok(at) => self.find.search.matches(&later[at].card).then(|| later[at].card.clone()),
                Err(_) => Some(hit.card),
            });
        }
        let last = last.filter(|_| self.cards.len() <= self.find.limit)?;
        self.asked = (self.asked * 4).min(CARDS_PER_REPLY_MAX + 1);
        Some(Lookup::Matches {
            search: self.find.search.clone(),
            after: Some(last.into()),
            limit: self.asked,
        })
    }

    fn conclude(self) -> Found {
        let Self { find, mut cards, waiting, cut, faults, .. } = self;
        let is_new = |card: &Card| find.after.as_ref().is_none_or(|after| after.order(card).is_lt());
        cards.extend(waiting.into_iter().filter(is_new));
        keep_first(&mut cards, find.limit + 1);
        let more = cards.len() > find.limit;
        cards.truncate(find.limit);
        Found { cards, more, cut: cut.into_iter().map(JobId).collect(), faults: faults.into_iter().collect() }
    }
}
