//! What passes between a site and its driver: events go in, effects come out.

use std::sync::Arc;

use ride_closure::{Binding, Name, Pattern, Plan, RuleId};
use ride_overlay::{Member, NodeId, View};

use crate::{Batch, Block, BlockId, JobId, JobRecord, Reply, Request, Stored};

#[derive(Clone, Debug)]
pub struct Config {
    pub me: Member,
    /// No job that this site numbers gets a lower number.
    pub first_job: JobId,
    /// Whether to emit [`Effect::Note`].
    pub notes: bool,
    pub planted_bug: Option<PlantedBug>,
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
}

#[derive(Debug)]
pub enum Event {
    /// Begin as a member of this view: alone in it to found a network.
    Found(Arc<View>),
    /// Join the network of a member that the driver has a link with. [`Effect::View`] tells of success.
    Join {
        contact: NodeId,
    },
    /// Tell the network that this node is going, and stop all closures. The driver then sends what is queued.
    Leave,
    /// A record that an earlier run of this node left through [`Effect::Record`].
    Restore(Box<JobRecord>),
    Batch {
        from: NodeId,
        batch: Batch,
    },
    /// The link with a peer broke or could not be made, so batches may be lost.
    LinkDown {
        peer: NodeId,
    },
    /// Whether batches are piling up unsent. While they are, the site expands no range.
    Congested(bool),
    /// The end of an [`Effect::Start`]. Exactly one follows each, even after [`Effect::Stop`].
    Finished {
        attempt: AttemptId,
        outcome: Outcome,
    },
    /// The end of an [`Effect::Fetch`]. An error is a whole sentence that names the cause.
    Fetched {
        block: BlockId,
        result: Result<(), String>,
    },
    /// A terminal's request. It gets one [`Effect::Reply`], perhaps much later.
    Request {
        id: RequestId,
        request: Request,
    },
}

#[derive(Debug)]
pub enum Effect {
    /// Send over the ordered link with a member, which the driver makes if there is none. A peer that is
    /// not in the view is only ever answered over the link that it made.
    Send {
        to: NodeId,
        batch: Batch,
    },
    /// The membership changed, and this node is in it. It comes before any send to a new member.
    View(Arc<View>),
    /// Run a closure. Its stored inputs and code files are in this node's store until it has finished.
    Start(Box<Task>),
    /// End an attempt's processes now.
    Stop(AttemptId),
    /// Copy a block from its holder into this node's store.
    Fetch(Arc<Stored>),
    /// Remove a block, or the copy of one, from this node's store.
    Free(BlockId),
    Reply {
        id: RequestId,
        reply: Reply,
    },
    /// A job has ended. The driver stores this, and with it the blocks that [`JobRecord::blocks`] lists.
    Record(Box<JobRecord>),
    /// Remove an old job's record, logs and kept folders.
    Forget(JobId),
    Note(Note),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AttemptId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(pub u64);

/// One try of one closure. Its code is never `home`, and is `system` only if it has a stored input or its
/// result is too large to be inline.
#[derive(Clone, Debug)]
pub struct Task {
    pub attempt: AttemptId,
    pub job: JobId,
    pub plan: Arc<Plan>,
    pub rule: RuleId,
    pub binding: Binding,
    /// Counts from 0.
    pub try_number: u32,
    /// Which of the rule's groups of inputs fired.
    pub alternative: usize,
    pub inputs: Vec<Input>,
    /// One for each of the plan's code files. Only those that the rule names are sure to be here.
    pub code_files: Arc<[Block]>,
    /// Whether to keep the closure's folder if it fails.
    pub keep_folder: bool,
}

/// What stands at one position of a closure's inputs. A gather's entries are in name order.
pub type Input = ride_index::Input<Block>;

#[derive(Clone, Debug)]
pub enum Outcome {
    /// One for each of the rule's results. The site now owns the stored blocks among them.
    Made(Vec<Made>),
    Failed(Fault),
}

#[derive(Clone, Debug)]
pub enum Made {
    One(Block),
    /// A scatter's entries, by file name.
    Many(Vec<(String, Block)>),
    /// Only for an optional result.
    Unwritten,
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

impl Made {
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        let (one, many) = match self {
            Self::One(block) => (Some(block), &[][..]),
            Self::Many(entries) => (None, &entries[..]),
            Self::Unwritten => (None, &[][..]),
        };
        one.into_iter().chain(many.iter().map(|(_, block)| block))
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
    /// This site recorded the job's pattern claims.
    Admitted {
        job: JobId,
    },
    /// This site, as a home, recorded a closure's claim to a name or to a scatter's pattern.
    Claimed {
        job: JobId,
        names: Pattern,
        rule: RuleId,
        binding: Binding,
    },
    /// A try of a closure starts here.
    Started {
        job: JobId,
        rule: RuleId,
        binding: Binding,
        inputs: Vec<Input>,
    },
    Made {
        job: JobId,
        name: Name,
        block: Block,
    },
}
