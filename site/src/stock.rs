//! The stock: every block in this node's store, and what keeps it there.
//!
//! A block stays while a job uses it, a deposit pins it or an attempt reads it. A result then goes to the cache, from
//! which a recovery or `--resume` can take it up again. A job's share of the cache is no more than it needed while it
//! ran, unless its blocks were costly to make. An application's code is cached too, by digest, so that its next job need
//! not fetch it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::ledger::{Docket, Listing};
use crate::{BlockId, Book, Config, Disk, Effect, JobId, Stored};

/// The cache takes at most this part of the room that the disk would have without it.
const ROOM_DIVISOR: u64 = 4;
/// From this size on, writing a quick block back to the disk costs about what making it again would.
pub(crate) const BULKY_BYTES_MIN: u64 = 128 << 20;
pub(crate) const QUICK_TIME_MAX: Duration = Duration::from_secs(5);
const CACHED_BLOCKS_MAX: usize = 100_000;
/// The book is written anew when it has this many more records than twice the blocks.
const BOOK_SLACK: usize = 4096;
/// Stands for the job of a block that is only lent so far, and that the book does not know.
const NO_JOB: JobId = JobId(0);

#[derive(Default)]
pub(crate) struct Stock {
    items: BTreeMap<BlockId, Item>,
    /// Blocks that the book does not tell of. One may belong to a job, if the book was damaged.
    strays: BTreeSet<BlockId>,
    /// The jobs that may own strays are below this number.
    strays_below: Option<u64>,
    /// Whether the book was damaged or missing.
    is_doubtful: bool,
    fetching: BTreeMap<BlockId, Arc<Stored>>,
    shelves: BTreeMap<JobId, Shelf>,
    /// The cached blocks, oldest first.
    cache: BTreeMap<u64, BlockId>,
    /// The latest block of code with each digest.
    code: BTreeMap<[u8; 32], BlockId>,
    cached_bytes: u64,
    clock: u64,
    cache_bytes: u64,
    /// The most that the cache may hold, by the room on the disk.
    cache_bytes_max: Option<u64>,
    unwritten: Vec<u8>,
    /// How many records the book has. `None` if it must be written anew.
    records: Option<usize>,
    freed: BTreeSet<BlockId>,
}

/// What it would take to have a block again.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) enum Worth {
    /// It is a copy, or came from a terminal.
    Nothing,
    /// It is cheap, and could be made again in a few seconds.
    Quick,
    Cheap,
    Costly,
    /// It is an application's code, which later jobs bring again under other ids.
    Code,
}

/// How long a deposit's block stays.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Term {
    /// Until the job has ended.
    Job,
    /// Until the job has a checkpoint of a later epoch.
    Checkpoint(u64),
    /// Until the job is forgotten.
    Results,
}

struct Item {
    stored: Arc<Stored>,
    worth: Worth,
    /// The job that used it last, on whose shelf it counts.
    job: JobId,
    users: SmallVec<[JobId; 1]>,
    pins: SmallVec<[(JobId, Term); 1]>,
    lent: u32,
    /// Its place in the cache.
    cached: Option<u64>,
    /// The NUMA domain of the closure that made it, where its pages are likely to be.
    domain: Option<usize>,
}

/// One job's cheap results.
#[derive(Default)]
struct Shelf {
    live_bytes: u64,
    peak_bytes: u64,
    cached_bytes: u64,
    cached: BTreeSet<u64>,
}

#[derive(Serialize, Deserialize)]
enum Page {
    Has(Arc<Stored>, JobId, Worth),
    Pin(BlockId, JobId, Term),
}

impl Worth {
    fn is_cheap(self) -> bool {
        matches!(self, Self::Quick | Self::Cheap)
    }
}

impl Stock {
    /// Each block is in use by its job until the docket says otherwise, and an inherited one by the first job.
    pub fn open(config: &Config, book: &[u8], disk: &Disk, out: &mut Vec<Effect>) -> Result<Self, String> {
        let strays = disk.blocks.iter().copied().collect();
        let mut stock = Self { strays, cache_bytes: config.tuning.cache_bytes, ..Self::default() };
        let pages = Book::Stock.read::<Page>(book)?;
        out.extend(pages.complaint(Book::Stock).map(Effect::Warn));
        // The last word on a block counts.
        for page in pages.records.iter().rev() {
            match page {
                Page::Has(stored, job, worth) if stock.strays.contains(&stored.id) => {
                    stock.add(stored, *job, *worth)
                }
                _ => {}
            }
        }
        // The damage may have taken any pin.
        stock.is_doubtful = pages.damage.is_some() || book.is_empty();
        let doubtful =
            stock.items.values().filter(|_| stock.is_doubtful).map(|item| (item.stored.id, item.job));
        Vec::from_iter(doubtful).into_iter().for_each(|(block, job)| stock.pin(block, job, Term::Results));
        for page in pages.records {
            if let Page::Pin(block, job, term) = page {
                stock.pin(block, job, term);
            }
        }
        for page in
            disk.inherited.iter().filter_map(|book| Book::Stock.read(book).ok()).flat_map(|p| p.records)
        {
            match page {
                Page::Has(stored, ..) if stock.strays.contains(&stored.id) => {
                    stock.add(&stored, config.first_job, Worth::Nothing)
                }
                _ => {}
            }
        }
        stock.records = book.is_empty().then_some(stock.items.len());
        Ok(stock)
    }

    /// Enters a block that has come into the store, or that is there, as used by a job.
    pub fn add(&mut self, stored: &Arc<Stored>, job: JobId, worth: Worth) {
        self.enter(stored);
        self.take_up(stored.id, job, worth);
        self.code.extend((worth == Worth::Code).then_some((stored.digest, stored.id)));
    }

    /// A job of an application has ended. If this code file is here, it takes the place of an earlier job's.
    pub fn cache_code(&mut self, stored: &Arc<Stored>, job: JobId) {
        if self.holds(stored.id) {
            let earlier = self.code.remove(&stored.digest).filter(|&earlier| earlier != stored.id);
            earlier.into_iter().for_each(|earlier| self.change(earlier, |item| item.worth = Worth::Nothing));
            self.add(stored, job, Worth::Code);
        }
    }

    /// Has a job use a block. Returns whether it is here.
    pub fn take_up(&mut self, block: BlockId, job: JobId, worth: Worth) -> bool {
        let mut news = None;
        self.change(block, |item| {
            // A mere reader leaves a result on its maker's shelf.
            if (worth > Worth::Nothing || item.worth == Worth::Nothing)
                && (item.job, item.worth) != (job, worth)
            {
                (item.job, item.worth) = (job, worth);
                news = Some(Page::Has(item.stored.clone(), job, worth));
            }
            item.users.extend((!item.users.contains(&job)).then_some(job));
        });
        news.into_iter().for_each(|page| self.write(&page));
        self.items.contains_key(&block)
    }

    pub fn has(&mut self, stored: &Arc<Stored>) -> bool {
        if self.strays.contains(&stored.id) {
            self.enter(stored);
        }
        self.items.contains_key(&stored.id)
    }

    pub fn holds(&self, block: BlockId) -> bool {
        self.items.contains_key(&block)
    }

    pub fn domain(&self, block: BlockId) -> Option<usize> {
        self.items.get(&block)?.domain
    }

    pub fn set_domain(&mut self, block: BlockId, domain: Option<usize>) {
        self.items.entry(block).and_modify(|item| item.domain = domain);
    }

    pub fn release(&mut self, block: BlockId, job: JobId) {
        self.change(block, |item| item.users.retain(|user| *user != job));
    }

    /// Keeps a block in the store until it is given back, entering it if it is new there.
    pub fn lend(&mut self, stored: &Arc<Stored>) {
        self.enter(stored);
        self.change(stored.id, |item| item.lent += 1);
    }

    pub fn give_back(&mut self, block: BlockId) {
        self.change(block, |item| item.lent = item.lent.saturating_sub(1));
    }

    pub fn pin(&mut self, block: BlockId, job: JobId, term: Term) {
        if self.items.get(&block).is_some_and(|item| !item.pins.contains(&(job, term))) {
            let mut news = None;
            self.change(block, |item| {
                item.pins.push((job, term));
                if item.job == NO_JOB {
                    item.job = job;
                    news = Some(Page::Has(item.stored.clone(), job, item.worth));
                }
            });
            news.into_iter().for_each(|page| self.write(&page));
            self.write(&Page::Pin(block, job, term));
        }
    }

    pub fn is_pinned(&self, block: BlockId, job: JobId, term: Term) -> bool {
        self.items.get(&block).is_some_and(|item| item.pins.contains(&(job, term)))
    }

    /// Removes a block whose bytes are wrong, whatever wants it.
    pub fn discard(&mut self, block: BlockId) {
        self.change(block, |item| {
            (item.users, item.pins, item.lent, item.worth) =
                (SmallVec::new(), SmallVec::new(), 0, Worth::Nothing)
        });
    }

    /// Begins to copy a block from its holder, unless it is on its way.
    pub fn fetch(&mut self, stored: &Arc<Stored>, out: &mut Vec<Effect>) {
        self.give_up(out);
        self.fetching.entry(stored.id).or_insert_with(|| {
            out.push(match self.code.get(&stored.digest) {
                Some(&twin) if twin != stored.id => Effect::Duplicate(stored.clone(), twin),
                _ => Effect::Fetch(stored.clone()),
            });
            stored.clone()
        });
    }

    pub fn fetched(&mut self, block: BlockId) -> Option<Arc<Stored>> {
        self.fetching.remove(&block)
    }

    /// The blocks that a job has made, read or cached here, or all blocks. Each says whether it is still in use.
    pub fn blocks(&self, of: Option<JobId>) -> impl Iterator<Item = (&Arc<Stored>, bool)> {
        let uses = move |item: &Item| of.is_some_and(|job| item.users.contains(&job));
        let wanted =
            self.items.values().filter(move |item| of.is_none_or(|job| item.job == job) || uses(item));
        wanted.map(move |item| (&item.stored, uses(item)))
    }

    /// Has a job use what is pinned for its checkpoints, since a generation outlasts the one that it starts from.
    pub fn take_up_checkpoints(&mut self, job: JobId) {
        let pinned =
            |item: &&Item| item.pins.iter().any(|pin| matches!(*pin, (of, Term::Checkpoint(_)) if of == job));
        let blocks = Vec::from_iter(self.items.values().filter(pinned).map(|item| item.stored.id));
        blocks.into_iter().for_each(|block| _ = self.take_up(block, job, Worth::Nothing));
    }

    /// Lets go of what the jobs no longer need. The `busy` ones still have closures here.
    pub fn follow(&mut self, docket: &Docket, busy: impl Fn(JobId) -> bool) {
        let unknown = |job: JobId| !docket.jobs.contains_key(&job) && !docket.is_forgotten(job);
        let in_use = |job: JobId| docket.is_open(job) || busy(job) || unknown(job);
        let holds = |&(job, term): &(JobId, Term)| match (docket.jobs.get(&job), term) {
            (Some(Listing::Open { epoch, .. }), Term::Checkpoint(of)) => of >= *epoch,
            (Some(Listing::Ended), term) => term == Term::Results,
            _ => !docket.is_forgotten(job),
        };
        let stale = |item: &&Item| {
            !item.users.iter().all(|&job| in_use(job))
                || !item.pins.iter().all(holds)
                || (item.worth > Worth::Nothing && docket.is_forgotten(item.job))
        };
        for block in Vec::from_iter(self.items.values().filter(stale).map(|item| item.stored.id)) {
            self.change(block, |item| {
                item.users.retain(|job| in_use(*job));
                item.pins.retain(|pin| holds(pin));
                if docket.is_forgotten(item.job) {
                    item.worth = Worth::Nothing;
                }
            });
        }
        self.shelves.retain(|&job, _| !docket.is_forgotten(job));
        let below = *self.strays_below.get_or_insert(docket.next_job);
        if docket.spared_below == 0 && docket.jobs.keys().all(|job| job.0 >= below) {
            self.freed.extend(mem::take(&mut self.strays));
        }
    }

    /// Removes all that nothing is known to need.
    pub fn clean(&mut self) {
        self.empty_cache();
        if !self.is_doubtful {
            self.freed.append(&mut self.strays);
        }
    }

    /// Returns whether there was anything in it.
    pub fn empty_cache(&mut self) -> bool {
        let blocks = Vec::from_iter(self.cache.values().copied());
        blocks.iter().for_each(|&block| self.discard(block));
        !blocks.is_empty()
    }

    /// A job begins that reuses nothing. It gets the memory and the disk's time that ended jobs' bulky, quick blocks take.
    pub fn make_way(&mut self, docket: &Docket) {
        if self.cached_bytes < BULKY_BYTES_MIN {
            return;
        }
        let is_in_the_way = |item: &&Item| {
            item.worth == Worth::Quick && item.stored.size >= BULKY_BYTES_MIN && !docket.is_open(item.job)
        };
        let cached = self.cache.values().map(|block| &self.items[block]);
        let blocks = Vec::from_iter(cached.filter(is_in_the_way).map(|item| item.stored.id));
        blocks.into_iter().for_each(|block| self.discard(block));
    }

    pub fn set_room(&mut self, free_bytes: u64) {
        self.cache_bytes_max = Some(free_bytes.saturating_add(self.cached_bytes) / ROOM_DIVISOR);
    }

    /// Has the book written anew, after a write failed.
    pub fn spoil_book(&mut self) {
        self.records = None;
    }

    pub fn flush(&mut self, out: &mut Vec<Effect>) {
        while self.cached_bytes > self.cache_bytes_max.unwrap_or(self.cache_bytes)
            || self.cache.len() > CACHED_BLOCKS_MAX
        {
            let Some(&oldest) = self.cache.values().next() else { break };
            self.discard(oldest);
        }
        self.give_up(out);
        let mut bytes = mem::take(&mut self.unwritten);
        if self.records.is_none_or(|records| records > 2 * self.items.len() + BOOK_SLACK) {
            bytes.clear();
            self.records = Some(self.items.len());
            for Item { stored, job, worth, pins, .. } in self.items.values() {
                Book::Stock.write(&Page::Has(stored.clone(), *job, *worth), &mut bytes);
                pins.iter()
                    .for_each(|pin| Book::Stock.write(&Page::Pin(stored.id, pin.0, pin.1), &mut bytes));
            }
            out.push(Effect::Replace { book: Book::Stock, bytes });
        } else if !bytes.is_empty() {
            out.push(Effect::Append { book: Book::Stock, bytes });
        }
    }

    /// A block that has come back meanwhile stays.
    fn give_up(&mut self, out: &mut Vec<Effect>) {
        let freed = mem::take(&mut self.freed).into_iter();
        out.extend(freed.filter(|block| !self.items.contains_key(block)).map(Effect::Free));
    }

    fn enter(&mut self, stored: &Arc<Stored>) {
        self.strays.remove(&stored.id);
        self.items.entry(stored.id).or_insert_with(|| {
            let (stored, users, pins) = (stored.clone(), SmallVec::new(), SmallVec::new());
            Item {
                stored,
                worth: Worth::Nothing,
                job: NO_JOB,
                users,
                pins,
                lent: 0,
                cached: None,
                domain: None,
            }
        });
    }

    fn write(&mut self, page: &Page) {
        Book::Stock.write(page, &mut self.unwritten);
        self.records = self.records.map(|records| records + 1);
    }

    /// Changes an item, and then puts it where it belongs: in use, in the cache, or out of the store.
    fn change(&mut self, block: BlockId, change: impl FnOnce(&mut Item)) {
        let Some(item) = self.items.get_mut(&block) else { return };
        let size = item.stored.size;
        let mut none = Shelf::default();
        let shelf = self.shelves.get_mut(&item.job).filter(|_| item.worth.is_cheap()).unwrap_or(&mut none);
        match item.cached.take() {
            Some(place) => {
                self.cache.remove(&place);
                shelf.cached.remove(&place);
                self.cached_bytes = self.cached_bytes.saturating_sub(size);
                shelf.cached_bytes = shelf.cached_bytes.saturating_sub(size);
            }
            None => shelf.live_bytes = shelf.live_bytes.saturating_sub(size),
        }
        change(item);
        let shelf = if item.worth.is_cheap() { self.shelves.entry(item.job).or_default() } else { &mut none };
        if !item.users.is_empty() || !item.pins.is_empty() || item.lent > 0 {
            shelf.live_bytes = shelf.live_bytes.saturating_add(size);
            shelf.peak_bytes = shelf.peak_bytes.max(shelf.live_bytes);
        } else if item.worth == Worth::Nothing {
            self.code
                .extract_if(item.stored.digest..=item.stored.digest, |_, id| *id == block)
                .for_each(drop);
            self.items.remove(&block);
            self.freed.insert(block);
        } else {
            self.clock += 1;
            item.cached = Some(self.clock);
            self.cache.insert(self.clock, block);
            shelf.cached.insert(self.clock);
            self.cached_bytes = self.cached_bytes.saturating_add(size);
            shelf.cached_bytes = shelf.cached_bytes.saturating_add(size);
            let (mut excess, mut oldest) = (shelf.cached_bytes, Vec::new());
            for block in shelf.cached.iter().map(|place| self.cache[place]) {
                if excess <= shelf.peak_bytes.max(self.cache_bytes) {
                    break;
                }
                excess = excess.saturating_sub(self.items[&block].stored.size);
                oldest.push(block);
            }
            oldest.into_iter().for_each(|block| self.discard(block));
        }
    }
}
