//! The histories at one node: its own, and those that it keeps for others. All share one book.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ride_monitor::sensors::{Mark, Millis, Series};
use ride_overlay::{Member, NodeId, Time, View};
use serde::{Deserialize, Serialize};

use crate::{Book, Effect};

/// The samples of one history. Those kept for members share a budget, but each has room for a few.
const SAMPLES: (usize, usize) = (8, 1024);
const KEPT_SAMPLES_MAX: usize = 4096;
/// The nth last node that went has an nth of this, so that old ones take nothing from members, or from one just lost.
const GONE_SAMPLES: usize = 2048;
/// A node keeps the histories of so many that are gone, for so long.
const GONE_MAX: usize = 1024;
const GONE_MILLIS_MAX: u64 = 30 * 24 * 3600 * 1000;
/// A member that has sent nothing for this long has other keepers now.
const SILENCE_MAX: Duration = Duration::from_secs(1800);
/// How long samples wait for the disk, if closures ran in them and if none did.
const WRITE_PAUSES: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));
/// The book has samples in which no closure ran only this fine, so that an idle node writes little.
const IDLE_MILLIS: u64 = 20_000;
/// The book is written anew once it has grown by its own size, and by this.
const GROWTH_BYTES_MIN: usize = 256 << 10;

/// Samples of one node, on their way to a keeper or in the book.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub node: NodeId,
    host: String,
    cluster: String,
    has_left: bool,
    /// Whoever has all samples up to `after` has, with these, all up to `whole_to`.
    pub after: Mark,
    whole_to: Mark,
    pub series: Series,
}

#[derive(Default)]
pub(super) struct History {
    pub host: String,
    pub cluster: String,
    pub has_left: bool,
    pub series: Series,
    /// It has no gap up to here, as far as the node itself has none.
    pub whole_to: Mark,
    /// For a node that is gone: the starts of other nodes that have said that they have as much.
    pub holders: BTreeSet<(NodeId, u64)>,
    written: Mark,
    /// When a batch last came, unless that was before this start.
    heard: Option<Time>,
}

pub(super) struct Histories {
    me: NodeId,
    own: History,
    kept: BTreeMap<NodeId, History>,
    /// How many of those are of members.
    wards: usize,
    written_at: Option<Time>,
    /// The book's size, and what that was when it was last written anew.
    bytes: (usize, usize),
}

impl History {
    pub fn batch(&self, node: NodeId, after: Mark) -> Batch {
        let (host, cluster, series) = (self.host.clone(), self.cluster.clone(), self.series.after(after));
        Batch { node, host, cluster, has_left: self.has_left, after, whole_to: self.whole_to, series }
    }

    /// A batch without samples, which only one that has all of them can follow.
    pub fn offer(&self, node: NodeId) -> Batch {
        Batch { after: self.whole_to, ..self.batch(node, self.series.mark()) }
    }

    fn take(&mut self, batch: Batch) {
        let mark = if batch.series.samples.is_empty() { batch.whole_to } else { batch.series.mark() };
        if mark >= self.series.mark() {
            // Another copy of the same samples may have missed the farewell.
            self.has_left = batch.has_left || (self.has_left && mark == self.series.mark());
            (self.host, self.cluster) = (batch.host, batch.cluster);
        }
        if batch.after <= self.whole_to && self.whole_to < batch.whole_to {
            self.whole_to = batch.whole_to;
            self.holders.clear();
        }
        if !batch.series.samples.is_empty() {
            self.written = self.written.min(batch.after);
            self.series.merge(&batch.series);
            self.series.thin(SAMPLES.1);
        }
    }

    fn end(&self) -> Millis {
        self.series.samples.last().map_or(0, |sample| sample.end)
    }
}

impl Histories {
    pub fn open(me: &Member, book: &[u8], out: &mut Vec<Effect>) -> Result<Self, String> {
        let (own, kept, bytes) = (History::default(), BTreeMap::new(), (book.len(), 0));
        let mut histories = Self { me: me.id, own, kept, wards: 0, written_at: None, bytes };
        let pages = Book::Samples.read::<Batch>(book)?;
        out.extend(pages.complaint(Book::Samples).map(Effect::Warn));
        pages.records.into_iter().for_each(|batch| _ = histories.take(Time::ZERO, batch));
        for history in histories.kept.values_mut().chain([&mut histories.own]) {
            (history.written, history.heard) = (history.series.mark(), None);
        }
        let own = &mut histories.own;
        (own.host, own.cluster, own.has_left) = (me.host.clone(), me.cluster.clone(), false);
        if pages.damage.is_some() {
            histories.write_anew(out);
        }
        Ok(histories)
    }

    pub fn own(&self) -> &History {
        &self.own
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &History)> {
        self.kept.iter().map(|(&id, history)| (id, history)).chain([(self.me, &self.own)])
    }

    pub fn get_mut(&mut self, node: NodeId) -> Option<&mut History> {
        if node == self.me { Some(&mut self.own) } else { self.kept.get_mut(&node) }
    }

    /// For how many samples of each other member.
    pub fn room(&self) -> usize {
        (KEPT_SAMPLES_MAX / self.wards.max(1)).clamp(SAMPLES.0, SAMPLES.1)
    }

    pub fn measure(&mut self, push: impl FnOnce(&mut Series)) {
        push(&mut self.own.series);
        self.own.series.thin(SAMPLES.1);
        self.own.whole_to = self.own.series.mark();
    }

    pub fn say_farewell(&mut self) {
        self.own.has_left = true;
    }

    /// Gives the mark up to which that node's history is now whole.
    pub fn take(&mut self, now: Time, batch: Batch) -> Mark {
        if batch.node != self.me && !batch.series.samples.is_empty() {
            self.kept.entry(batch.node).or_default();
        }
        let Some(history) = self.get_mut(batch.node) else { return (0, 0) };
        history.take(batch);
        history.heard = Some(now);
        history.whole_to
    }

    /// Drops what is too old or too much.
    pub fn tidy(&mut self, now: Time, wall: Millis, view: &View) {
        self.kept.retain(|&id, history| match view.rank(id) {
            Some(_) => now < *history.heard.get_or_insert(now) + SILENCE_MAX,
            None => wall.saturating_sub(history.end()) < GONE_MILLIS_MAX,
        });
        let gone = self.kept.iter().filter(|(id, _)| view.rank(**id).is_none());
        let gone = BTreeSet::from_iter(gone.map(|(&id, history)| (history.end(), id)));
        self.wards = self.kept.len() - gone.len();
        for (place, (_, id)) in gone.into_iter().rev().enumerate() {
            if place >= GONE_MAX {
                self.kept.remove(&id);
            } else if let Some(history) = self.kept.get_mut(&id) {
                history.series.thin((GONE_SAMPLES / (place + 1)).max(SAMPLES.0));
            }
        }
        let (room, kept) = (self.room(), self.kept.iter_mut());
        kept.filter(|(id, _)| view.rank(**id).is_some()).for_each(|(_, history)| history.series.thin(room));
    }

    /// Adds to the book what has waited for long enough, or with `hurry` all that it lacks.
    pub fn write(&mut self, now: Time, hurry: bool, out: &mut Vec<Effect>) {
        let waited = now.saturating_sub(*self.written_at.get_or_insert(now));
        let is_busy = || self.iter().any(|(_, history)| history.series.is_busy_after(history.written));
        if !(hurry || waited >= WRITE_PAUSES.1 || (waited >= WRITE_PAUSES.0 && is_busy())) {
            return;
        }
        self.written_at = Some(now);
        // A node that is ending must not wait for a sync.
        if !hurry && self.bytes.0 > 2 * self.bytes.1 + GROWTH_BYTES_MIN {
            return self.write_anew(out);
        }
        let mut bytes = Vec::new();
        for (&id, history) in self.kept.iter_mut().chain([(&self.me, &mut self.own)]) {
            if history.written < history.series.mark() {
                let mut batch = history.batch(id, history.written);
                if !hurry && !history.series.is_busy_after(history.written) {
                    batch.series.coarsen(IDLE_MILLIS);
                }
                Book::Samples.write(&batch, &mut bytes);
                history.written = history.series.mark();
            }
        }
        self.bytes.0 += bytes.len();
        out.extend((!bytes.is_empty()).then_some(Effect::Append { book: Book::Samples, bytes }));
    }

    fn write_anew(&mut self, out: &mut Vec<Effect>) {
        let mut bytes = Vec::new();
        for (&id, history) in self.kept.iter_mut().chain([(&self.me, &mut self.own)]) {
            Book::Samples.write(&history.batch(id, (0, 0)), &mut bytes);
            history.written = history.series.mark();
        }
        self.bytes = (bytes.len(), bytes.len());
        out.push(Effect::Replace { book: Book::Samples, bytes });
    }
}
