//! The ledger: what the voters agree on. Every holder of the log builds it by applying the same commands.
//!
//! Versions, eras, generations, deposits and members' stays are all numbered by the log's index, so none repeats.

mod additions;
mod alarms;
mod deposit;
mod entry;
mod library;
mod notifications;
mod ratings;
mod turns;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use ride_access::{Accounts, Change};
use ride_closure::RuleId;
use ride_monitor::config::Settings;
use ride_overlay::{Member, NodeId, Roll, View};
use ride_queue::{Lineup, Regime};
use ride_trust::Ratings;
use serde::{Deserialize, Serialize};

use self::alarms::Alarms;
pub(crate) use self::alarms::{Crossing, Signal};
pub(crate) use self::deposit::{Deposit, Results, Snapshot};
pub(crate) use self::entry::{Entry, Setback};
use self::library::Library;
pub(crate) use self::library::LibraryCommand;
pub use self::library::{LibraryReply, LibraryRequest, PACKAGE_BYTES_MAX, Upload};
pub(crate) use self::ratings::RatingChange;
pub(crate) use self::turns::{Decree, no_room};
use crate::{Addition, Block, BlockId, Control, JobId, Miss, Submission};

/// The voters forget ended jobs that have no result left to give, beyond the latest so many and so large.
const SPENT_JOBS_MAX: usize = 100;
const SPENT_BYTES_MAX: u64 = 10 << 30;
const SPENT_LOGGED_BYTES_MAX: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Ledger {
    pub head: Head,
    pub jobs: BTreeMap<JobId, Entry>,
}

/// All but the jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The index of the last command.
    pub version: u64,
    pub view: Arc<View>,
    pub docket: Arc<Docket>,
    /// The voters whose disks are full or stalled, so that their ledgers stand still.
    pub lagging: Vec<NodeId>,
    #[serde(default)]
    pub library: Arc<Library>,
    #[serde(default)]
    pub settings: Arc<Settings>,
    #[serde(default)]
    pub alarms: Arc<Alarms>,
    #[serde(default)]
    pub accounts: Arc<Accounts>,
    #[serde(default)]
    pub regime: Arc<Regime>,
    #[serde(default)]
    pub ratings: Arc<Ratings>,
}

/// What every member must know of the jobs. It is flooded with the view.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Docket {
    pub version: u64,
    /// A job that is not here, and has a number below `next_job`, is forgotten.
    pub jobs: BTreeMap<JobId, Listing>,
    pub next_job: u64,
    /// Jobs below this number may be missing only because the log was damaged, so their data stays.
    pub spared_below: u64,
    /// The version at which every cache was last emptied.
    pub cleaned: u64,
    /// The version at which the settings last changed.
    #[serde(default)]
    pub settings: u64,
    #[serde(default)]
    pub lineup: Arc<Lineup>,
    /// The version at which an invitation was last revoked, or a volunteer discredited.
    #[serde(default)]
    pub ratings: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Listing {
    /// `epoch` is that of its checkpoint: older receipts and checkpoints are not needed to recover it. It is `suspended`
    /// also while it has no place among the running jobs.
    Open {
        generation: Option<u64>,
        suspended: bool,
        epoch: u64,
    },
    Ended,
}

/// Each is safe to repeat, and does nothing if it has come too late.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Elected(NodeId),
    Join(Vec<Member>),
    /// Members, each with the version at which it joined.
    Evict(Vec<(NodeId, u64)>),
    Leaving(NodeId),
    /// Only as a change to raft's configuration.
    Seat(Box<Member>, Seat),
    Lagging(Vec<NodeId>),
    /// The job gets at least this number, so that later jobs keep theirs if damage takes a command away.
    Submit(JobId, Arc<Submission>),
    Load {
        job: JobId,
        path: String,
        block: Block,
    },
    Control(JobId, Control),
    Collected(JobId),
    Library(LibraryCommand),
    Clean {
        jobs: Vec<JobId>,
        caches: bool,
    },
    /// A deposit's blocks are on these nodes' disks.
    Kept {
        job: JobId,
        deposit: u64,
        keepers: Vec<NodeId>,
    },
    /// A deposit's blocks could not be had from, or stored at, any node that was tried.
    Unkept {
        job: JobId,
        deposit: u64,
        source: Option<NodeId>,
        block: Option<BlockId>,
        miss: Miss,
    },
    /// From within a generation.
    Job {
        job: JobId,
        generation: u64,
        news: JobNews,
    },
    Add(JobId, Arc<Addition>),
    Configure(Arc<Settings>),
    Signal(Signal),
    Accounts(Box<Change>),
    Queues(Decree),
    Ratings(RatingChange),
    /// For the job's owner. Each host has one say.
    Warn {
        job: JobId,
        host: String,
        text: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum JobNews {
    /// The receipts are at their homes, and closures are about to start.
    Begun,
    /// A block of this rule was made again, and came out different.
    Differed(RuleId),
    Setback(Setback),
    Checkpoint(Arc<Snapshot>),
    Finished(Arc<Results>),
    /// The addition of this deposit is taken, or why not.
    Judged(u64, Result<(), String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Seat {
    Voter,
    Learner,
    None,
}

impl Docket {
    pub fn is_forgotten(&self, job: JobId) -> bool {
        (self.spared_below..self.next_job).contains(&job.0) && !self.jobs.contains_key(&job)
    }

    pub fn runs(&self, job: JobId, number: u64) -> bool {
        matches!(self.jobs.get(&job), Some(Listing::Open { generation, .. }) if *generation == Some(number))
    }

    pub fn is_open(&self, job: JobId) -> bool {
        matches!(self.jobs.get(&job), Some(Listing::Open { .. }))
    }
}

impl Ledger {
    pub fn new(view: Arc<View>, first_job: JobId) -> Self {
        let docket = Arc::new(Docket { version: view.version(), next_job: first_job.0, ..Docket::default() });
        let (lagging, library, settings, alarms, accounts, regime, ratings) = Default::default();
        Self {
            head: Head {
                version: view.version(),
                view,
                docket,
                lagging,
                library,
                settings,
                alarms,
                accounts,
                regime,
                ratings,
            },
            jobs: BTreeMap::new(),
        }
    }

    pub fn view(&self) -> &Arc<View> {
        &self.head.view
    }

    /// About how large its snapshot is.
    pub fn bytes(&self) -> u64 {
        self.jobs.values().map(|entry| entry.logged_bytes).sum()
    }

    /// Each with its job, or the package that stands for one, and its number.
    pub fn deposits(&self) -> impl Iterator<Item = (JobId, u64, &Deposit)> {
        let jobs = self.jobs.iter().flat_map(|(&job, entry)| {
            entry.deposits.iter().map(move |(&number, deposit)| (job, number, deposit))
        });
        jobs.chain(self.head.library.deposits())
    }

    pub fn job_of(&self, token: u64) -> Option<(JobId, &Entry)> {
        self.jobs.iter().rev().find(|(_, entry)| entry.token == token).map(|(job, entry)| (*job, entry))
    }

    pub fn apply(&mut self, version: u64, command: Command) {
        self.head.version = version;
        let mut docket = Docket { jobs: BTreeMap::new(), lineup: Arc::default(), ..*self.head.docket };
        match command {
            Command::Elected(leader) => self.amend(|roll| roll.leader = (leader, version)),
            Command::Join(joiners) => self.admit(joiners),
            Command::Evict(stays) => {
                let is_there =
                    |(id, joined): &(_, _)| self.view().member(*id).is_some_and(|m| m.joined == *joined);
                self.replace(stays.into_iter().filter(is_there).map(|(id, _)| id).collect(), Vec::new());
            }
            Command::Leaving(id) => {
                let view = self.view();
                let others = view.candidates().any(|member| member.id != id);
                if others && view.rank(id).is_some() && !view.is_leaving(id) {
                    self.amend(|roll| roll.leaving.push(id));
                }
            }
            Command::Seat(member, seat) => {
                let member = self.view().member(member.id).cloned().unwrap_or(*member);
                self.amend(|roll| {
                    roll.voters.retain(|voter| voter.id != member.id);
                    roll.learners.retain(|&learner| learner != member.id);
                    match seat {
                        Seat::Voter => roll.voters.push(member),
                        Seat::Learner => roll.learners.push(member.id),
                        Seat::None => {}
                    }
                })
            }
            // The node that has the upload was lost meanwhile, so the terminal must send it again.
            Command::Submit(_, submission) if submission.blocks().any(|block| self.has_lost(block)) => {}
            Command::Load { block, .. } if self.has_lost(&block) => {}
            Command::Add(_, addition) if addition.blocks().into_iter().any(|block| self.has_lost(block)) => {}
            Command::Add(job, addition) => {
                let bytes = entry::size(&addition);
                self.change(job, |entry| entry.add(version, addition, bytes))
            }
            Command::Configure(settings) if settings == self.head.settings => {}
            Command::Configure(settings) => {
                docket.settings = version;
                self.head.configure(settings)
            }
            Command::Accounts(change) => Arc::make_mut(&mut self.head.accounts).apply(*change),
            Command::Ratings(change) => self.change_ratings(change, &mut docket),
            Command::Signal(signal) => self.take_signal(signal),
            Command::Warn { job, host, text } => self.change(job, |entry| entry.warn(host, text)),
            Command::Queues(decree) => self.decree(decree),
            Command::Lagging(voters) => self.head.lagging = voters,
            Command::Submit(at_least, submission) => {
                if self.job_of(submission.token).is_none() {
                    docket.next_job = docket.next_job.max(at_least.0);
                    self.note_recipients(JobId(docket.next_job), &submission);
                    self.jobs.insert(JobId(docket.next_job), Entry::new(version, submission));
                    docket.next_job += 1;
                }
            }
            Command::Clean { jobs, caches } => {
                self.jobs.retain(|job, entry| !(entry.ending.is_some() && jobs.contains(job)));
                if caches {
                    (docket.cleaned, docket.spared_below) = (version, 0);
                }
            }
            Command::Load { job, path, block } => self.change(job, |entry| {
                // An account's terminal could send any number of them.
                if entry.terms.owner.is_some() && entry.ending.is_none() {
                    entry.logged_bytes += entry::size(&(&path, &block));
                }
                entry.load(version, path, block)
            }),
            Command::Control(job, control) => self.change(job, |entry| entry.control(control)),
            Command::Collected(job) => self.change(job, |entry| entry.collected |= entry.ending.is_some()),
            Command::Library(command) => self.apply_to_library(&mut docket, command),
            Command::Kept { job, keepers, .. } if self.head.library.has(job) => {
                Arc::make_mut(&mut self.head.library).kept(job, keepers)
            }
            Command::Unkept { job, source, miss, .. } if self.head.library.has(job) => {
                Arc::make_mut(&mut self.head.library).unkept(job, source, miss)
            }
            Command::Kept { job, deposit, keepers } => self.change(job, |entry| entry.kept(deposit, keepers)),
            Command::Unkept { job, deposit, source, block, miss } => {
                self.change(job, |entry| entry.unkept(deposit, source, block, miss))
            }
            Command::Job { job, generation, news } => self.change(job, |entry| {
                if entry.generation.as_ref().is_some_and(|current| current.number == generation) {
                    entry.take_news(version, news);
                }
            }),
        }
        self.review(docket);
    }

    /// Makes `me` the only voter, at a version that nobody has seen. `spared_below` is as in [`Docket`].
    pub fn seize(&mut self, me: &Member, version: u64, next_job: u64, spared_below: u64) {
        self.head.version = version;
        let deposed =
            Vec::from_iter(self.view().voters().iter().map(|voter| voter.id).filter(|&id| id != me.id));
        self.replace(deposed, Vec::new());
        self.amend(|roll| {
            (roll.voters, roll.leader) = (vec![me.clone()], (me.id, version));
            roll.learners.clear();
        });
        self.admit(vec![me.clone()]);
        // Members may hold another view of a version that this log has had, so they get this one whole.
        self.head.view = Arc::new(self.view().roll().clone().into());
        let old = &self.head.docket;
        let (next_job, spared_below) = (next_job.max(old.next_job), spared_below.max(old.spared_below));
        // Members may hold a docket of any version before this one.
        self.head.docket = Arc::new(Docket { version, next_job, spared_below, ..(**old).clone() });
        self.review((*self.head.docket).clone());
    }

    fn has_lost(&self, block: &Block) -> bool {
        block.stored().is_some_and(|stored| self.view().rank(stored.holder).is_none())
    }

    fn change(&mut self, job: JobId, change: impl FnOnce(&mut Entry)) {
        if let Some(entry) = self.jobs.get_mut(&job) {
            change(entry);
        }
    }

    /// The roll has no members, since those stay as they are.
    fn amend(&mut self, amend: impl FnOnce(&mut Roll)) {
        let mut change = self.view().change_to(self.head.version);
        amend(&mut change.next);
        self.head.view = Arc::new(self.view().after(change.into()));
    }

    fn admit(&mut self, mut joiners: Vec<Member>) {
        joiners.retain(|joiner| self.view().member(joiner.id).is_none_or(|known| known.boot < joiner.boot));
        joiners.iter_mut().for_each(|joiner| joiner.joined = self.head.version);
        self.replace(joiners.iter().map(|joiner| joiner.id).collect(), joiners);
    }

    /// Removes those of the `lost` that are members, and then adds the joiners.
    fn replace(&mut self, mut lost: Vec<NodeId>, joiners: Vec<Member>) {
        let view = self.view().clone();
        lost.retain(|&id| view.rank(id).is_some());
        if lost.is_empty() && joiners.is_empty() {
            return;
        }
        self.head.notice(&lost, &joiners);
        let mut change = view.change_to(self.head.version);
        let next = &mut change.next;
        if !lost.is_empty() {
            let by_surprise = lost.iter().any(|&id| !view.is_leaving(id));
            self.jobs.values_mut().for_each(|entry| entry.lose(&lost, by_surprise));
            self.lose_packages(&lost);
            next.era = next.version;
            next.leaving.retain(|id| !lost.contains(id));
        }
        self.jobs.values_mut().for_each(|entry| entry.welcome(&joiners));
        for joiner in &joiners {
            next.voters
                .iter_mut()
                .filter(|voter| voter.id == joiner.id)
                .for_each(|voter| *voter = joiner.clone());
        }
        (next.members, change.gone) = (joiners, lost);
        self.head.view = Arc::new(view.after(change.into()));
    }

    /// Opens the generations that are due, forgets spent jobs, and brings the docket up to date.
    fn review(&mut self, mut docket: Docket) {
        self.head.dispatch();
        self.jobs.retain(|_, entry| !entry.is_void());
        self.review_in_turn(&mut docket);
        self.raise_notifications();
        let mut spent = Vec::from_iter(self.jobs.iter().filter(|(_, entry)| entry.is_spent()));
        spent.sort_by_key(|(_, entry)| Reverse(entry.ended_at));
        // Owners take turns, so that the many jobs of one do not push out the few of another.
        let mut later = BTreeMap::<_, usize>::new();
        let mut spent = Vec::from_iter(spent.into_iter().map(|(job, entry)| {
            let later = later.entry(entry.terms.user()).or_default();
            let turn = *later;
            *later += usize::from(!entry.is_dry);
            (turn, job, entry)
        }));
        spent.sort_by_key(|(turn, ..)| *turn);
        let (mut count, mut bytes, mut logged_bytes) = (0, 0u64, 0);
        let surplus = spent.into_iter().enumerate().filter(|&(place, (turn, _, entry))| {
            // A dry run must not push out the job that it has promised to reuse.
            if entry.is_dry {
                return place >= SPENT_JOBS_MAX;
            }
            (count, bytes, logged_bytes) =
                (count + 1, bytes.saturating_add(entry.bytes), logged_bytes + entry.logged_bytes);
            count > SPENT_JOBS_MAX
                || (turn > 0 && (bytes > SPENT_BYTES_MAX || logged_bytes > SPENT_LOGGED_BYTES_MAX))
        });
        Vec::from_iter(surplus.map(|(_, (_, job, _))| *job)).iter().for_each(|job| _ = self.jobs.remove(job));
        let listings = self.jobs.iter().map(|(&job, entry)| (job, entry.listing()));
        docket.jobs = listings.chain(self.head.library.listings()).collect();
        if docket != *self.head.docket {
            self.head.docket = Arc::new(Docket { version: self.head.version, ..docket });
        }
    }
}
