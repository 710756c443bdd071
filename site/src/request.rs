//! What terminals ask of a site, and what it answers. Any member answers for the whole network.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ride_access::Denial;
use ride_closure::{Card, Plan, Search, Values};
use ride_monitor::alerts::Alert;
use ride_monitor::notifications::Recipient;
use ride_monitor::sensors::{Query, Readings};
use ride_overlay::{NodeId, View};
use serde::{Deserialize, Serialize};

use crate::lending::{VolunteerList, VolunteerRequest};
use crate::{
    AccountReply, AccountRequest, Backlog, Block, Bytes, Explanation, Fabric, Fault, LibraryReply,
    LibraryRequest, Outlook, Terms, UsageBooks,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub u64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Each is safe to repeat, at the same node or another. Any may get [`Reply::NoMajority`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Gets [`Reply::Admitted`] once the job is in the voters' log and its blocks are on their keepers' disks.
    Submit(Box<Submission>),
    /// Gets [`Reply::Nodes`].
    Nodes,
    /// Gets [`Reply::Jobs`]: every job, or just the given one.
    Jobs(Option<JobId>),
    /// Gets [`Reply::Progress`], as soon as there is something that `seen` does not cover or the job has ended.
    Watch {
        job: JobId,
        seen: Seen,
    },
    /// Answers an entry of [`Progress::loads`], and gets [`Reply::Done`] once the block is safe. A stored block
    /// must be in the asked node's store, and the site owns it from now on.
    Loaded {
        job: JobId,
        path: String,
        block: Result<Block, String>,
    },
    /// Adds to an open job, and gets [`Reply::Done`] once the addition is safe and the job has taken it. Stored blocks
    /// in it must be in the asked node's store, and the site owns them from now on.
    Add(JobId, Arc<Addition>),
    /// Says that a terminal has written all the saves of a job that has ended. Gets [`Reply::Done`].
    Collected(JobId),
    /// Gets [`Reply::Done`] once it has taken effect, or if it already had.
    Control(JobId, Control),
    /// Forgets jobs that have ended. With no job named, it empties every node's cache and takes those that have
    /// neither kept results nor saves that no terminal has written, or with `all` those too. For an account that is
    /// no administrator's it takes only its own, and leaves the caches. Gets [`Reply::Cleaned`].
    Clean {
        jobs: Vec<JobId>,
        all: bool,
    },
    /// Gets [`Reply::Block`] if the block is kept, saved or still held for a reader.
    Get {
        job: JobId,
        name: TypedName,
    },
    Library(LibraryRequest),
    /// Gets [`Reply::Kept`], for a job that has ended.
    Kept {
        job: JobId,
        limit: usize,
    },
    /// Gets [`Reply::Plan`].
    Plan(JobId),
    /// Gets [`Reply::Outlook`] from the asked node itself, at once and even without a majority.
    Outlook,
    /// Gets [`Reply::Fabric`], of all sites.
    Fabric,
    /// Gets [`Reply::Why`]. A name with [`Card::UNKNOWN`] among its segments is a pattern.
    Why {
        job: JobId,
        name: TypedName,
    },
    /// Gets [`Reply::Found`], which covers all that had finished when it was asked.
    Find(Find),
    /// Gets [`Reply::Backlog`], of the work that could start if there were nodes for it.
    Backlog,
    /// Gets [`Reply::Readings`].
    Sensors(Query),
    /// Gets [`Reply::Alerts`].
    Alerts,
    /// Replaces the network's settings with this text. Gets [`Reply::Done`] once the voters have it.
    Configure(String),
    /// Gets [`Reply::Configuration`].
    Configuration,
    /// Gets [`Reply::Usage`], which covers all that had happened when it was asked.
    Usage(JobId),
    Volunteers(VolunteerRequest),
    Accounts(AccountRequest),
    /// Gets [`Reply::Queues`].
    Queues,
    ChangeQueues(crate::QueueChange),
}

/// A longer list takes several requests, so that no site is held up by it.
pub const CARDS_PER_REPLY_MAX: usize = 20_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Find {
    pub search: Search,
    pub job: Option<JobId>,
    /// More than [`CARDS_PER_REPLY_MAX`] counts as that.
    pub limit: usize,
    /// To go on with a list: its last card, and how many cards it has had.
    pub after: Option<Box<Card>>,
    pub passed: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// By job and in name order. Each name comes once, with its latest value.
    pub cards: Vec<Card>,
    /// Whether the limit has left some out.
    pub more: bool,
    /// The jobs of which a node made more blocks than it lists.
    pub cut: Vec<JobId>,
    /// Whole sentences, on books that could not be read in full.
    pub faults: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    /// Ends the job and its running closures.
    Cancel,
    /// Starts no more closures. Those that are running finish, and count when the job is resumed.
    Suspend,
    Resume,
    /// An open job takes no more additions, and ends when nothing more can run.
    Close,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Admitted(JobId),
    Nodes(Arc<View>),
    /// By number.
    Jobs(Vec<JobStatus>),
    Progress(Box<Progress>),
    Block(Block),
    Library(LibraryReply),
    /// The first kept results by name, each with its size.
    Kept(Vec<(TypedName, u64)>),
    Plan(Arc<Plan>),
    Outlook(Box<Outlook>),
    Fabric(Fabric),
    Why(Box<Explanation>),
    Found(Found),
    Cleaned {
        removed: Vec<JobId>,
        /// The jobs that have ended and stay, for their results.
        spared: Vec<JobId>,
    },
    Done,
    /// A whole sentence that names the cause.
    Refused(String),
    /// For who the caller is, or is not.
    Denied(Denial),
    /// The asked node cannot act for the network now. The sentence names the missing voters. The request may still
    /// take effect when they are back.
    NoMajority(String),
    Backlog(Backlog),
    Readings(Box<Readings>),
    /// Those that wait, and the last few others. The latest is last.
    Alerts(Vec<Alert>),
    /// The text of the settings, which may hold secrets.
    Configuration(String),
    Usage(UsageBooks),
    Volunteers(VolunteerList),
    Accounts(AccountReply),
    Queues(Box<crate::Overview>),
}

/// Stored blocks in it must be in the asked node's store. The site owns them from now on, even if it refuses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    /// A random number. A submission that is repeated with it is one job.
    pub token: u64,
    pub plan: Arc<Plan>,
    /// One for each of the plan's code files.
    pub code_files: Vec<Block>,
    /// What the rules that are no standing queries load, by path.
    pub loads: Vec<(String, Block)>,
    /// Whether the first failure ends the job.
    pub fail_fast: bool,
    /// Whether no node can join, so that a closure which fits none fails instead of waiting.
    #[serde(default)]
    pub is_alone: bool,
    pub reuse: Reuse,
    /// Seconds since the Unix epoch, by the terminal's clock. It is only shown.
    pub submitted_at: u64,
    /// Those who are told of its start and end.
    #[serde(default)]
    pub recipients: Vec<Recipient>,
    #[serde(default)]
    pub terms: Arc<Terms>,
}

/// What a terminal brings to an open job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Addition {
    /// A random number. An addition that is repeated with it is taken once.
    pub token: u64,
    pub content: Added,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Added {
    Block(TypedName, Block),
    /// Its fields are those of a [`Submission`], and its plan is that of an open job.
    Program {
        plan: Arc<Plan>,
        code_files: Vec<Block>,
        loads: Vec<(String, Block)>,
    },
}

impl Addition {
    pub fn blocks(&self) -> Vec<&Block> {
        match &self.content {
            Added::Block(_, block) => vec![block],
            Added::Program { code_files, loads, .. } => {
                code_files.iter().chain(loads.iter().map(|(_, block)| block)).collect()
            }
        }
    }
}

/// What a job does with the receipts of other jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reuse {
    #[default]
    Nothing,
    Resume,
    /// Like `Resume`, but it runs no code, saves nothing, and lists in [`JobStatus::foreseen`] what would run first.
    DryRun,
}

/// A name as a user gives it, before the job's plan has resolved its family.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypedName {
    pub family: String,
    pub segments: Values,
}

/// How much of a job's progress a terminal has had. Begin with the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// When this changes, saves and loads are listed again from the first. A save may then have another block, or
    /// be missing. The list of a job that has ended is final, and has a generation of its own.
    pub generation: u64,
    pub version: u64,
    pub saves: usize,
    /// Loads up to this number were handed out.
    pub loads: u64,
    /// The originals of the deposits up to this number were told.
    pub originals: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    /// Its state stays `Running` until the terminal has had every save.
    pub status: JobStatus,
    pub saves: Vec<Save>,
    /// Paths that standing queries want loaded now, through [`Request::Loaded`].
    pub loads: Vec<String>,
    /// Those of them that are to be linked.
    pub links: Vec<String>,
    /// The absolute paths that the job links. Each comes no later than the first save that follows its linking.
    pub originals: Vec<Bytes>,
    /// To send with the next request.
    pub seen: Seen,
}

/// A block for the terminal to write. Until the job has ended it is provisional, and its holder may vanish.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Save {
    pub path: String,
    pub block: Block,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub job: JobId,
    pub file: String,
    pub submitted_at: u64,
    pub state: JobState,
    pub elapsed: Duration,
    /// How often it has been taken up again after the loss of a node.
    pub recoveries: u32,
    /// Whether it takes additions.
    #[serde(default)]
    pub is_open: bool,
    pub closures: Counts,
    /// In the order of the text. Past [`RULES_SHOWN_MAX`] rules, the last row sums up the rest.
    pub rules: Vec<RuleStatus>,
    /// How many closures each node of the job ran.
    pub nodes: Vec<(NodeId, u64)>,
    #[serde(default)]
    pub volunteers: Volunteered,
    /// A few of each rule and cause; [`RuleStatus::causes`] counts all. Within a generation the list only grows.
    pub failures: Vec<Failure>,
    /// The first few; `closures.stuck` counts all.
    pub stuck: Vec<Stuck>,
    /// For a dry run: the first thousand; `closures.foreseen` counts all.
    pub foreseen: Vec<Foreseen>,
    /// Why the job ended early, or what it waits for from outside: a slot, or a terminal to load a file.
    pub remark: Option<String>,
    /// Whole sentences for its owner, on nodes that paged while it ran there.
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(default)]
    pub terms: Arc<Terms>,
}

/// How many of a job's closures volunteers ran, whoever confirmed them, and how many of those nobody did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volunteered {
    pub ran: u64,
    pub unchecked: u64,
}

pub const RULES_SHOWN_MAX: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Running,
    Suspended,
    Done,
    /// A closure failed, or names clashed.
    Failed,
    /// Nothing failed, but something is stuck.
    Stuck,
    Cancelled,
    /// It has no place among the running jobs of its queue. Its remark says why.
    Waiting,
}

impl JobState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Suspended => "suspended",
            Self::Waiting => "waiting",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Stuck => "stuck",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Suspended | Self::Waiting)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Closures that succeeded in this job. Each counts once, however often it ran.
    pub ran: u64,
    /// Closures whose results an earlier job made.
    pub reused: u64,
    /// In a dry run: closures that have their inputs, and would run.
    pub foreseen: u64,
    /// Closures whose last try failed, or whose claim was refused.
    pub failed: u64,
    pub skipped: u64,
    /// Those of the skipped closures whose last try failed, `with tolerate`.
    #[serde(default)]
    pub tolerated: u64,
    pub stuck: u64,
    pub running: u64,
    /// Closures that have all their inputs and have not started, unexpanded ranges aside.
    pub ready: u64,
    /// Closures that have some of their inputs.
    pub waiting: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleStatus {
    pub line: u32,
    pub title: String,
    pub closures: Counts,
    /// How many closures it has, once that is known.
    pub total: Option<u64>,
    pub complete: bool,
    /// Its failures, tolerated or not.
    #[serde(default)]
    pub causes: Vec<Toll>,
}

/// How many closures of a rule failed for one cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Toll {
    /// `None` stands for all causes past the rule's first few.
    pub cause: Option<String>,
    pub tolerated: bool,
    pub count: u64,
    /// The results of one of them.
    pub example: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// Its results' names: `Part.2`.
    pub results: String,
    /// Its line and binding: `main.ride:1 with i = 2`.
    pub closure: String,
    pub node: String,
    /// How many tries started: none for a clash or a fault in a name.
    pub tries: u32,
    pub fault: Fault,
    /// The same for all the failures of one rule.
    #[serde(default)]
    pub rule: usize,
    /// Whether it was `with tolerate`, and only skipped its results.
    #[serde(default)]
    pub tolerated: bool,
    /// What runs it again by hand, on its node.
    #[serde(default)]
    pub script: Option<String>,
}

/// A closure that `--resume` would run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Foreseen {
    pub results: String,
    pub closure: String,
    /// Such as `its code has changed`.
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stuck {
    pub results: String,
    pub closure: String,
    /// Some of the inputs that came.
    pub has: Vec<String>,
    /// Some of the inputs that never did.
    pub waits_for: Vec<String>,
}
