//! The books of names at one node: what it has listed itself, and the copies that it keeps for others.
//!
//! Listing a block only adds a row to a page in memory. Pages go to the books in batches, and the driver indexes those.

mod heirloom;
mod inquiry;
mod search;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Family, Name, Plan, RuleId};
use ride_index::catalog::{Findings, Head, Lookup, Page, Row};
use ride_overlay::{NodeId, Outbox, Time};
use rustc_hash::FxHashMap;

pub(crate) use self::inquiry::Inquiries;
pub(crate) use self::search::{Catch, Quest};
use crate::ledger::Docket;
use crate::message::{Message, Tag};
use crate::{Book, Effect, JobId, codec};

/// How many blocks of one job a node lists that are neither kept nor labelled.
pub const PLAIN_NAMES_MAX: u64 = 2_000_000;
/// Damage to one record costs at most this many names.
const ROWS_PER_PAGE: usize = 1024;
const LABEL_BYTES_PER_PAGE: usize = 256 << 10;
/// How long a page that is not full waits for more rows.
const PAUSE: Duration = Duration::from_millis(100);

/// Which of a job's two books has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Tier {
    Plain,
    /// Kept or labelled. These are copied to a buddy, and handed over by a node that leaves.
    Prized,
}

/// A block that has come to its job's own level.
pub(crate) struct Listed<'a> {
    /// What the name's family and the maker's rule are positions in.
    pub plan: &'a Arc<Plan>,
    pub name: &'a Name,
    pub size: u64,
    pub maker: Maker,
    pub labels: &'a str,
    pub keep: bool,
    /// Greater for a later value of the name within a generation.
    pub version: u32,
    /// Counts only for a block that is kept or labelled.
    pub buddy: Option<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Maker {
    Rule(RuleId),
    Place(Arc<str>),
}

pub(crate) struct Catalog {
    me: NodeId,
    books: BTreeSet<(JobId, Tier)>,
    plain_names: BTreeMap<JobId, u64>,
    drafts: Vec<Draft>,
    /// Full pages as records, each with the buddy that gets a copy.
    finished: Vec<(JobId, Tier, Option<NodeId>, Vec<u8>)>,
    /// When the drafts must be written.
    pub due: Option<Time>,
    /// What leavers have handed over, until this node has read what it has already.
    bequests: BTreeMap<JobId, Vec<u8>>,
}

struct Draft {
    key: (Tag, Tier, Option<NodeId>),
    page: Page,
    label_bytes: usize,
    /// What the keys of `heads` are positions in.
    plan: Arc<Plan>,
    heads: FxHashMap<(Family, Maker), u32>,
}

impl Catalog {
    pub fn open(me: NodeId, books: impl Iterator<Item = Book>) -> Self {
        let names = |book| if let Book::Names(job, tier) = book { Some((job, tier)) } else { None };
        Self {
            me,
            books: books.filter_map(names).collect(),
            plain_names: BTreeMap::new(),
            drafts: Vec::new(),
            finished: Vec::new(),
            due: None,
            bequests: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, tag: Tag, listed: Listed<'_>) {
        let mut is_cut = false;
        let key = if listed.keep || !listed.labels.is_empty() {
            (tag, Tier::Prized, listed.buddy.filter(|&buddy| buddy != self.me))
        } else {
            let count = self.plain_names.entry(tag.job).or_default();
            if *count > PLAIN_NAMES_MAX {
                return;
            }
            *count += 1;
            is_cut = *count > PLAIN_NAMES_MAX;
            (tag, Tier::Plain, None)
        };
        let position = self.drafts.iter().position(|draft| draft.key == key).unwrap_or_else(|| {
            let page = Page { generation: tag.generation, node: self.me.to_string(), ..Page::default() };
            let plan = listed.plan.clone();
            self.drafts.push(Draft { key, page, label_bytes: 0, plan, heads: FxHashMap::default() });
            self.drafts.len() - 1
        });
        let draft = &mut self.drafts[position];
        match is_cut {
            true => draft.page.is_cut = true,
            false => draft.add(listed),
        }
        if draft.page.rows.len() == ROWS_PER_PAGE || draft.label_bytes >= LABEL_BYTES_PER_PAGE {
            self.finished.extend(draft.finish());
        }
    }

    /// Writes the full pages, and the others too if they are due or `hurry`.
    pub fn flush(&mut self, now: Time, hurry: bool, outbox: &mut Outbox<Message>, out: &mut Vec<Effect>) {
        if hurry || self.due.is_some_and(|due| due <= now) {
            self.finished.extend(self.drafts.drain(..).filter_map(|mut draft| draft.finish()));
        }
        self.due = (!self.drafts.is_empty()).then(|| self.due.unwrap_or(now + PAUSE));
        for (job, tier, buddy, bytes) in std::mem::take(&mut self.finished) {
            if let Some(buddy) = buddy {
                outbox.route(buddy, Message::Names { job, bytes: bytes.clone().into(), is_bequest: false });
            }
            self.append(job, tier, bytes, out);
        }
    }

    pub fn append(&mut self, job: JobId, tier: Tier, bytes: Vec<u8>, out: &mut Vec<Effect>) {
        self.books.insert((job, tier));
        out.push(Effect::Append { book: Book::Names(job, tier), bytes });
    }

    /// The books that `wanted` accepts, by job.
    pub fn books(&self, wanted: impl Fn(JobId, Tier) -> bool) -> Vec<Book> {
        let wanted = self.books.iter().filter(|&&(job, tier)| wanted(job, tier));
        wanted.map(|&(job, tier)| Book::Names(job, tier)).collect()
    }

    /// Removes all that is of forgotten jobs.
    pub fn follow(&mut self, docket: &Docket, out: &mut Vec<Effect>) {
        self.drafts.retain(|draft| !docket.is_forgotten(draft.key.0.job));
        self.finished.retain(|(job, ..)| !docket.is_forgotten(*job));
        self.bequests.retain(|&job, _| !docket.is_forgotten(job));
        self.plain_names.retain(|&job, _| docket.is_open(job));
        let forgotten = self.books.extract_if(.., |&(job, _)| docket.is_forgotten(job));
        out.extend(forgotten.map(|(job, tier)| Effect::Remove(Book::Names(job, tier))));
    }
}

impl Draft {
    fn add(&mut self, listed: Listed<'_>) {
        let Listed { plan, name, size, maker, labels, keep, version, .. } = listed;
        if !Arc::ptr_eq(plan, &self.plan) {
            self.plan = plan.clone();
            self.heads.clear();
        }
        let heads = &mut self.page.heads;
        let show = |maker: &Maker| match maker {
            Maker::Rule(rule) => format!("{}:{}", plan.file, plan.rules[*rule].line),
            Maker::Place(place) => place.as_ref().to_owned(),
        };
        let (head, segments) = match (name.family, name.segments.split_first()) {
            (Family::OTHER, Some((family, segments))) => {
                let head = Head { family: family.to_string(), maker: show(&maker) };
                if heads.last() != Some(&head) {
                    heads.push(head);
                }
                (heads.len() as u32 - 1, segments)
            }
            (family, _) => {
                let head = self.heads.entry((family, maker)).or_insert_with_key(|(_, maker)| {
                    let family = plan.families.get(family.0 as usize).cloned().unwrap_or_default();
                    heads.push(Head { family, maker: show(maker) });
                    heads.len() as u32 - 1
                });
                (*head, &name.segments[..])
            }
        };
        self.label_bytes += labels.len();
        let (segments, labels) = (segments.into(), labels.into());
        self.page.rows.push(Row { head, segments, size, version, is_kept: keep, labels });
    }

    /// Leaves the draft empty, with its allocations.
    fn finish(&mut self) -> Option<(JobId, Tier, Option<NodeId>, Vec<u8>)> {
        let (Tag { job, .. }, tier, buddy) = self.key;
        let has_news = self.page.is_cut || !self.page.rows.is_empty();
        let bytes = has_news.then(|| Book::Names(job, tier).page(&self.page))?;
        self.page.rows.clear();
        self.page.heads.clear();
        self.heads.clear();
        self.label_bytes = 0;
        Some((job, tier, buddy, bytes))
    }
}

/// The sound pages in any stretch of a book of names, each with where it lies in `bytes`.
pub fn pages(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, Page)> {
    let decode = |value| codec::decode(value).ok().filter(Page::is_sound);
    Book::records(bytes).filter_map(move |(span, value)| Some((span, decode(value)?)))
}

/// Answers an [`Effect::Search`] from the bytes of its books, without an index.
pub fn scan_books(lookup: &Lookup, books: &[(Book, Vec<u8>)]) -> Findings {
    let mut findings = Findings::default();
    for (book, bytes) in books {
        if let Book::Names(job, _) = book {
            findings.merge(Findings::scan(lookup, job.0, pages(bytes).map(|page| page.1)), lookup.limit());
        }
    }
    findings
}
