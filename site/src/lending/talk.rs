//! What a lender and a volunteer say to each other, over one ordered *line*.
//!
//! A volunteer cannot ask for anything. It is sent each loan with the blocks that it lacks, and answers each once.

use std::sync::Arc;
use std::time::Duration;

use ride_closure::{Binding, Plan};
use ride_overlay::{Gear, NodeId};
use ride_trust::{Host, Profile};
use serde::{Deserialize, Serialize};

use crate::{AttemptId, Berth, Block, BlockId, Bytes, Input, JobId, Made, Stored, Task};

/// Each end speaks at least this often, and gives the other up after this long a silence.
pub(crate) const BEAT: Duration = Duration::from_secs(5);
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(20);

/// The driver's number for a volunteer's connection. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LoanId(pub u64);

/// What a lender's driver tells of a line.
#[derive(Debug)]
pub enum LineEvent {
    Opened(Host, Box<Hello>),
    /// The stored blocks in it are in the store, under digests of the driver's own making, and the site owns them.
    Said(FromVolunteer),
    /// A long message is making progress.
    Heard,
    /// A block of a loan is not sound in this node's store, and was left out.
    Spoilt(BlockId),
    Closed,
}

/// A volunteer's first words.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hello {
    pub profile: Profile,
    pub tags: Vec<String>,
    pub gear: Gear,
    pub is_on_duty: bool,
    /// The members that it cannot reach, or that have sent it on.
    pub passed: Vec<NodeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromVolunteer {
    Beat,
    /// Whether it is within its hours.
    Duty(bool),
    /// `log` is the end of the closure's output.
    Done {
        loan: LoanId,
        ending: Ending,
        log: Bytes,
    },
    /// It hangs up in good order.
    Bye,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    /// The drivers carry the results after the message.
    Made(#[serde(skip)] Vec<Made>),
    /// Neither the text nor the results are wanted, since a member will run it again.
    Published,
    Failed(String),
    /// It did not run to its end, through no fault of its own.
    Returned,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToVolunteer {
    /// With whom to try if the line breaks.
    Welcome(Vec<Lender>),
    Beat,
    /// The drivers carry these blocks after the message. One that has been freed meanwhile is left out.
    Loan(Arc<Loan>, Vec<Arc<Stored>>),
    /// Its result is no longer wanted.
    Recall(LoanId),
    Free(Vec<BlockId>),
    Retire(JobId),
    /// It ends the line. The volunteer is to try these, and the sender only if it is among them.
    Move {
        from: NodeId,
        to: Vec<Lender>,
    },
    /// It ends the line for good, with a whole sentence.
    Dismiss(String),
}

/// A member that a volunteer may dial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lender {
    pub id: NodeId,
    pub addresses: Vec<String>,
}

/// One run of one closure. The fields that a [`Task`] has too mean the same.
#[derive(Debug, Serialize, Deserialize)]
pub struct Loan {
    pub id: LoanId,
    pub job: JobId,
    /// It has only the closure's rule, without its ranges and sheets, and the params that the code sees.
    pub plan: Arc<Plan>,
    pub binding: Binding,
    pub try_number: u32,
    pub code: usize,
    pub cores: u32,
    pub memory: Option<u64>,
    pub devices: Vec<usize>,
    pub time: Option<Duration>,
    pub alternative: usize,
    pub inputs: Vec<Input>,
    /// Those that the code does not name are empty.
    pub code_files: Arc<[Block]>,
}

impl ToVolunteer {
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Move { .. } | Self::Dismiss(_))
    }
}

impl Ending {
    pub fn stored(&self) -> impl Iterator<Item = &Arc<Stored>> {
        let made = if let Self::Made(made) = self { &made[..] } else { &[] };
        made.iter().flat_map(Made::blocks).filter_map(Block::stored)
    }
}

impl Loan {
    /// What it reads from a store.
    pub fn stored(&self) -> impl Iterator<Item = &Arc<Stored>> {
        self.inputs.iter().flat_map(Input::blocks).chain(&*self.code_files).filter_map(Block::stored)
    }

    pub fn task(&self, attempt: AttemptId) -> Task {
        let Self { cores, memory, .. } = *self;
        Task {
            limit: None,
            team: None,
            attempt,
            job: self.job,
            plan: self.plan.clone(),
            rule: 0,
            lineage: 0,
            binding: self.binding.clone(),
            try_number: self.try_number,
            code: self.code,
            berth: Arc::new(Berth { cores, memory, devices: self.devices.clone(), ..Berth::default() }),
            alternative: self.alternative,
            inputs: self.inputs.clone(),
            code_files: self.code_files.clone(),
            keep_folder: false,
            is_measured: false,
            is_confined: true,
        }
    }
}
