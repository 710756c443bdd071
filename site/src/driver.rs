//! What passes between a site and its driver: events go in, effects come out.

use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Binding, Code, Name, Pattern, Plan, RuleId};
use ride_monitor::config::PlugIn;
use ride_monitor::usage::Usage;
use ride_overlay::{Member, NodeId, View};

use crate::lending::{LineEvent, LineId, Loan, LoanId, ToVolunteer};
use crate::{
    Block, BlockId, Book, Bytes, Findings, JobId, Lookup, Measurement, Packet, Parcel, Portion, Rendezvous,
    Reply, Request, Stored, Team, Undelivered,
};

#[derive(Clone, Debug)]
pub struct Config {
    pub me: Member,
    /// If this site founds a network, its first job gets this number.
    pub first_job: JobId,
    /// The operator's word that the other voters are gone for good, so that this node is to be the only one.
    pub take_over: bool,
    /// Such as `linux-x86_64`. A volunteer of another gets only the rules that ask for it.
    pub platform: String,
    /// Random, so that no volunteer can tell which of its results will be checked.
    pub secret: [u8; 32],
    /// Whether to emit [`Effect::Note`].
    pub notes: bool,
    pub tuning: Tuning,
    pub planted_bug: Option<PlantedBug>,
}

/// What the simulator shrinks, so that small worlds reach what real ones reach after hours.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// Off only to measure what receipts and checkpoints cost.
    pub receipts: bool,
    /// Off only to measure what sensors and the records of closures cost.
    pub monitoring: bool,
    /// A job has done at least this many closures since its last checkpoint before it takes another.
    pub checkpoint_closures: u64,
    /// A closure that ran this long has its receipt sent to cluster-0, and its results copied.
    pub costly: Duration,
    /// How much a node always caches of one job's freed blocks.
    pub cache_bytes: u64,
    /// The consensus log is cut short when it has this many more bytes than its snapshot.
    pub log_bytes: usize,
    /// Short closures of resident workers start in batches that are expected to take this long.
    pub batch: Duration,
}

/// A fault that the simulator plants, to show that a checker fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlantedBug {
    /// Name claims are judged only within the claimant's cluster.
    GreenWithinCluster,
    /// Closures start without waiting for the answer to their name claims.
    StartBeforeGreen,
    /// Sites other than the job's origin never ask for a wave.
    NeverPoke,
    /// One balanced wave counts as proof that rules are complete.
    SingleWave,
    /// A block that is made again is taken to be the same as before.
    TrustRemakes,
    /// A receipt matches whatever its closure's inputs are.
    IgnoreInputs,
    /// Receipts are never read.
    IgnoreReceipts,
    /// Loaded and kept blocks are acknowledged on one disk.
    OneKeeper,
    /// Voters acknowledge what is not yet on their disks.
    VoteBeforeSync,
    /// A job whose origin is lost gets no other.
    OriginForEver,
    /// A site without a majority goes on starting closures.
    NoLease,
    /// One node's suspicion evicts another.
    OneWitness,
    /// Equal closures clash.
    NoMerging,
    /// A publication reads its publisher's blocks without holding them.
    FreeWithoutLease,
    /// Leases are never given back.
    NeverRelease,
    /// A generation leaves out the additions that an earlier one accepted.
    ForgetAdditions,
    /// A watch's events are refused if the reactions to them would clash.
    RefuseNews,
    /// A node starts closures whose `time` is more than it has left.
    Overstay,
    /// Work with any time limit backfills, however long that is.
    BackfillAnyLimit,
    /// A gang's captain starts without waiting for its mates' slots.
    LoneCaptain,
    /// A keeper never asks for the samples that it has missed.
    IgnoreGaps,
    /// Samples are kept only within their node's cluster.
    KeepersWithinCluster,
    /// Every holder of the ledger delivers every alert.
    EveryVoterAlerts,
    /// The pages of a chronicle go to no second node.
    LoneChronicle,
    /// Confined closures go to any node.
    IgnoreIsolation,
    /// Closures start on nodes that are blocked, or outside their queue.
    AnyNode,
    /// Permits that have been taken back are given again while their closures still run.
    CountOnlyPermits,
    /// Slots are shared by job, whoever owns it.
    ShareByJob,
    /// A volunteer's result stands without a second.
    TrustOneHost,
    /// Any two invitations' agreement counts, even where a member could check it.
    TrustStrangers,
    /// The receipts of unchecked results count in any job, whatever has become of their hosts.
    BelieveAllReceipts,
    /// A volunteer is sent all of a job's code files.
    LendAllCodeFiles,
    /// The news of a job goes to a watcher whose token was revoked while it waited.
    WatchOnAfterRevocation,
    /// A list of jobs has those that its asker may not see.
    ShowAllJobs,
}

/// What a node finds in its folder when it starts.
#[derive(Debug, Default)]
pub struct Disk {
    /// The bytes of every book but those of receipts, names and usage.
    pub books: Vec<(Book, Vec<u8>)>,
    /// Those others, with their sizes.
    pub receipts: Vec<(Book, u64)>,
    /// What is in the store. The site frees what it has no use for.
    pub blocks: Vec<BlockId>,
    /// The [`Book::Stock`] of earlier runs' nodes, whose blocks the driver has linked into the store.
    pub inherited: Vec<Vec<u8>>,
}

#[derive(Debug)]
pub enum Event {
    /// Found a network with these members, who all get this event. Only a site that remembers none may.
    Found(Arc<View>),
    /// Join the network of a node that the driver has a link with. A site that remembers its network needs no
    /// such event, but takes it as one more node to ask.
    Join { contact: NodeId },
    /// Hand over the vote, receipts and blocks, and leave. [`Standing::Gone`] follows.
    Leave,
    /// Stop all closures and write down what is known, since the process ends after the next flush.
    Halt,
    /// `from` is the other end of the link.
    Packet { from: NodeId, packet: Packet },
    /// The link with a peer broke or could not be made, so packets may be lost. `refused` means that its machine
    /// answered a dial, and the peer was not there.
    LinkDown { peer: NodeId, refused: bool },
    /// Whether packets are piling up unsent. While they are, the site expands no range.
    Congested(bool),
    /// How many bytes are free on the store's disk. Until it is told, the site caches little.
    Room(u64),
    /// How long after the Unix epoch the site's clock read zero. It comes first, and whenever the wall clock is set.
    Epoch(Duration),
    /// What the sensors have shown since the last such event.
    Measured(Box<Measurement>),
    /// The end of an [`Effect::Notify`].
    Notified { number: u64, result: Result<(), Undelivered> },
    /// The end of a task. Exactly one follows each, even after [`Effect::Stop`]. `ran` is how long it took, without
    /// its wait in a batch and without what only a first closure needs, such as compiling.
    Finished { attempt: AttemptId, outcome: Outcome, ran: Duration, usage: Usage },
    /// What a task that still runs has used so far.
    Using { attempt: AttemptId, usage: Usage },
    /// The code of a gang's captain waits for its mates.
    Listening { attempt: AttemptId, rendezvous: Rendezvous },
    /// The end of an [`Effect::Fetch`]. Exactly one follows each, at the latest when the holder is out of the view.
    Fetched { block: BlockId, result: Result<(), Miss> },
    /// The end of an [`Effect::Sync`].
    Synced { id: DiskId, result: Result<(), Miss> },
    /// The end of an [`Effect::Read`]: the bytes of each book that could be read.
    Read { id: DiskId, books: Vec<(Book, Vec<u8>)> },
    /// The end of an [`Effect::Search`].
    Searched { id: DiskId, findings: Findings },
    /// News of a volunteer's connection.
    Line(LineId, LineEvent),
    /// A terminal's request. It gets one [`Effect::Reply`], perhaps much later.
    Request { id: RequestId, request: Request },
    /// The same from a terminal that has proved only this token.
    RequestBy { id: RequestId, token: u64, request: Request },
}

/// Why a block could not be had or stored. Each text is a whole sentence that names the cause.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Miss {
    /// Its holder lacks the block, or has other bytes than its digest says.
    Spoilt(BlockId, String),
    /// Its holder does not answer, directly or through another node.
    Unreachable(String),
    /// This node's disk is at fault.
    Local(String),
}

/// Effects on one book take place in their order. Nothing else waits for the disk.
#[derive(Debug)]
pub enum Effect {
    /// Send over the ordered link with a node. If there is none, the driver dials the addresses that the node had
    /// in the latest view that named it, as a member or a voter. If that fails or cannot be done, it says
    /// [`Event::LinkDown`]. The site repeats what is lost.
    Send {
        to: NodeId,
        packet: Packet,
    },
    /// The latest view that this site knows, which need not have this node in it.
    View(Arc<View>),
    Standing(Standing),
    /// The site has begun to leave by itself, as if after [`Event::Leave`]. The sentences say why.
    Leaving(String),
    /// Run these closures one after another. They are of one job, rule and code, and share a berth; there are several
    /// only if they are expected to be short. Their stored inputs and code files are in this node's store until they
    /// have finished.
    Start(Vec<Task>),
    /// End an attempt's processes now.
    Stop(AttemptId),
    /// Copy a block from [`Stored::holder`] into this node's store.
    Fetch(Arc<Stored>),
    /// The same, but from this block of the store if that proves to have the same content.
    Duplicate(Arc<Stored>, BlockId),
    /// Remove a block, or the copy of one, from this node's store.
    Free(BlockId),
    /// Add to a book, which is made if need be. A crash may keep any first part of what was not synced. If the
    /// write fails, so does every [`Effect::Sync`] of that book until it has been replaced.
    Append {
        book: Book,
        bytes: Vec<u8>,
    },
    /// After a crash the book is the old one, or all of the new one.
    Replace {
        book: Book,
        bytes: Vec<u8>,
    },
    /// Make the earlier writes to a book durable, and these blocks of the store too. Blocks that were there when
    /// the node started are checked against their digests.
    Sync {
        id: DiskId,
        book: Book,
        blocks: Vec<Arc<Stored>>,
    },
    /// With `inherited`, the receipts of earlier runs' nodes are read as well.
    Read {
        id: DiskId,
        books: Vec<Book>,
        inherited: bool,
    },
    /// Answer from these books of names, with all that has been appended to them. They are in the order of their
    /// jobs. [`scan_books`](crate::scan_books) does that without an index.
    Search {
        id: DiskId,
        books: Vec<Book>,
        lookup: Arc<Lookup>,
    },
    Remove(Book),
    /// Keep a copy of a damaged book for the operator, before the site replaces it.
    SetAside(Book),
    /// A job has ended, and no closure of it runs here. Its workers are free.
    Retire(JobId),
    /// Remove an old job's logs and kept folders.
    Forget(JobId),
    Reply {
        id: RequestId,
        reply: Reply,
    },
    /// A job has come or gone, so a sample should end now, unless it has only just begun.
    Measure,
    /// From now on sample this often, and run just these plug-ins. Until told, a driver goes by the default settings.
    Sense {
        interval: Duration,
        plug_ins: Vec<PlugIn>,
    },
    /// Try once to deliver an alert or a notification.
    Notify(Arc<Parcel>),
    /// Send a volunteer a message, after those before it, unless its line has ended.
    Tell(LineId, ToVolunteer),
    /// Keep the output of a volunteer's run with its job's logs.
    Log(Arc<Loan>, Bytes),
    /// A whole sentence for the node's operator.
    Warn(String),
    Note(Note),
}

/// Where a node stands with its network. A site tells of each change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is no member, or has no majority of the voters. The text says what it waits for.
    Waiting(String),
    /// It is a member, and cluster-0 has all the voters that it should.
    Member,
    /// It has left. The driver finishes its writes and sends, and ends.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AttemptId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DiskId(pub u64);

/// One try of one closure. Its code is never `home`, and is `system` only if it has a stored or linked input or its
/// result is too large to be inline.
#[derive(Clone, Debug)]
pub struct Task {
    pub attempt: AttemptId,
    pub job: JobId,
    /// The job's, or for a published closure one that has only its rule.
    pub plan: Arc<Plan>,
    pub rule: RuleId,
    /// [`Lineage::digest`], or 0 at the job's own level.
    pub lineage: u64,
    pub binding: Binding,
    /// Counts from 0.
    pub try_number: u32,
    /// Which of [`ride_closure::Rule::codes`] is to run.
    pub code: usize,
    pub berth: Arc<Berth>,
    /// Which of the rule's groups of inputs fired.
    pub alternative: usize,
    /// One for each input local.
    pub inputs: Vec<Input>,
    /// One for each of the plan's code files. Only those that the rule names are sure to be here.
    pub code_files: Arc<[Block]>,
    /// Whether to keep the closure's folder if it fails.
    pub keep_folder: bool,
    /// Whether its outcome is to come with its usage.
    pub is_measured: bool,
    /// Whether its code must be kept from the node's folder and process, and from other jobs.
    pub is_confined: bool,
    /// The site stops it after so long.
    pub limit: Option<Duration>,
    /// If it is one node's part of a gang.
    pub team: Option<Arc<Team>>,
}

/// What a site has reserved on its node for a batch of tasks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Berth {
    /// How many slots it takes.
    pub cores: u32,
    /// The CPUs to pin the code to, as in the node's gear. Empty for no pinning.
    pub cpus: Vec<u32>,
    /// The code is stopped if it uses more bytes than these.
    pub memory: Option<u64>,
    /// Positions in the node's gear. Code whose executor runs on a device runs on the first. No other GPU is visible.
    pub devices: Vec<usize>,
}

impl Task {
    pub fn code(&self) -> &Code {
        let rule = &self.plan.rules[self.rule];
        rule.codes().nth(self.code).unwrap_or(&rule.code)
    }
}

/// What stands at one position of a closure's inputs. A gather's entries are in name order.
pub type Input = ride_index::Input<Block>;

#[derive(Clone, Debug)]
pub enum Outcome {
    /// One for each of the rule's results, and then what the code published and its labels, if it wrote those. The
    /// site now owns the stored blocks among them.
    Made(Vec<Made>),
    Failed(Fault),
    /// A failure that is neither tried again nor tolerated: the original of a linked input has changed, or is gone.
    Fatal(Fault),
    /// It failed, and the disk was full. The site empties its cache, and if that frees anything tries again.
    NoRoom(Fault),
    /// Its code did not start: this input or code file is missing from the store, or was there when the node
    /// started and does not match its digest.
    Spoilt(BlockId),
    /// Its code did not start, because one before it in its batch took long, or took the worker with it.
    Returned,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Made {
    One(Block),
    /// A scatter's entries, by file name.
    Many(Vec<(String, Block)>),
    /// Only for an optional result, or if the code has published closures.
    Unwritten,
    /// The text of `$RIDE_PUBLISH`.
    Published(String),
    /// The text of `$RIDE_LABELS`.
    Labels(String),
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Fault {
    /// Such as `exit status 7`, `killed by SIGSEGV` or `the code did not write Lazy`.
    pub cause: String,
    /// The end of the closure's output.
    pub output: String,
    /// Where its folder is kept, on its node.
    pub folder: Option<String>,
}

impl Config {
    pub fn new(me: Member) -> Self {
        let (platform, secret, tuning) = Default::default();
        Self {
            me,
            first_job: JobId(1),
            take_over: false,
            platform,
            secret,
            notes: false,
            tuning,
            planted_bug: None,
        }
    }

    pub(crate) fn has_bug(&self, bug: PlantedBug) -> bool {
        self.planted_bug == Some(bug)
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            receipts: true,
            monitoring: true,
            checkpoint_closures: 100_000,
            costly: Duration::from_secs(1),
            cache_bytes: 64 << 20,
            log_bytes: 1 << 20,
            batch: Duration::from_millis(4),
        }
    }
}

impl Miss {
    pub fn cause(&self) -> &str {
        let (Self::Spoilt(_, cause) | Self::Unreachable(cause) | Self::Local(cause)) = self;
        cause
    }
}

impl Made {
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        let (one, many) = match self {
            Self::One(block) => (Some(block), &[][..]),
            Self::Many(entries) => (None, &entries[..]),
            _ => (None, &[][..]),
        };
        one.into_iter().chain(many.iter().map(|(_, block)| block))
    }

    pub(crate) fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        let (one, many) = match self {
            Self::One(block) => (Some(block), &mut [][..]),
            Self::Many(entries) => (None, &mut entries[..]),
            _ => (None, &mut [][..]),
        };
        one.into_iter().chain(many.iter_mut().map(|(_, block)| block))
    }
}

impl Fault {
    /// A fault with no output and no folder.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), ..Self::default() }
    }
}

/// What the simulator's checkers watch. `system` and `home` closures are noted like any other.
#[derive(Clone, Debug)]
pub enum Note {
    /// Something happened in one generation of a job. Later generations have greater numbers.
    Job { job: JobId, generation: u64, step: Step },
    /// This loan is of this closure.
    Lent { job: JobId, loan: LoanId, rule: RuleId, lineage: Option<Lineage>, binding: Binding },
    /// This site took a rare path, which the simulator counts.
    Branch(&'static str),
    /// The attempt takes its berth from so many `free` slots, although a job hoards `slots` here, and nothing else.
    Passing { attempt: AttemptId, free: u32, hoarder: JobId, slots: u32 },
    /// The origin has chosen these nodes to hoard for a gang.
    Team(JobId, Vec<Portion>),
}

/// Tells apart the closures of one rule and binding, in loops and publications.
#[derive(Clone, Debug)]
pub struct Lineage {
    /// The same in every generation. It is 0 for a published closure that is one with its equals.
    pub digest: u64,
    /// For a published closure, the plan that has its rule.
    pub plan: Option<Arc<Plan>>,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// This site recorded the job's pattern claims. `base` is the checkpoint that the generation starts from: the
    /// generation that took it, and its number there.
    Admitted { base: Option<(u64, u64)> },
    /// This site, as a home, recorded a closure's claim to a name or to a scatter's pattern. For a published closure
    /// the rule is one past the plan's last. Claims to private names and within a round are not noted.
    Claimed { names: Pattern, rule: RuleId, binding: Binding },
    /// A try of a closure starts here. A `remake` only restores the bytes of results that are already announced.
    Started { rule: RuleId, lineage: Option<Lineage>, binding: Binding, inputs: Vec<Input>, remake: bool },
    /// A closure takes its outcome from a receipt, or from an attempt that an earlier generation started.
    Recalled { rule: RuleId, lineage: Option<Lineage>, binding: Binding, inputs: Vec<Input> },
    /// A closure that needed a slot has succeeded, by a run or a receipt. Its results are announced next.
    Finished { rule: RuleId, lineage: Option<Lineage>, binding: Binding, made: Vec<Made> },
    /// A block comes to the job's own level. Private names and those of one round do not. A carried name comes with
    /// its first value, and again `by` each loop that ends.
    Made { by: Option<RuleId>, name: Name, block: Block },
    /// This site gave its part of a checkpoint, which covers all its earlier steps in this generation.
    Captured { number: u64 },
    /// The voters' log has the job as ended, with this generation's results. Each voter may say so often.
    Ended,
}
