//! What sites say to each other.

use std::sync::Arc;

use ride_closure::{Binding, Name, Pattern, Plan, RuleId};
use ride_index::{Port, Wiring};
use ride_overlay::green::Colour;
use ride_overlay::{NodeId, membership};
use serde::{Deserialize, Serialize};

use crate::desk::{Answer, Asker};
use crate::job::{BoardMessage, Need, News, Range, Report, Weight, Work};
use crate::{Block, BlockId, JobId, JobStatus, Request};

/// Everything for one neighbour. Drivers only encode, carry and decode it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch(pub(crate) ride_overlay::Batch<Message>);

impl Batch {
    pub fn message_count(&self) -> usize {
        self.0.message_count()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    Membership(membership::Message),
    /// Asks the keeper for a job number.
    Number {
        asker: Asker,
        at_least: JobId,
    },
    Numbered {
        ask: u64,
        job: JobId,
    },
    /// Goes down the job's tree. It is the claim to the job's number and to its plan's patterns.
    Admit(Arc<Admission>),
    Job(JobId, JobMessage),
    Ask(Asker, Box<Request>),
    Answer {
        ask: u64,
        answer: Box<Answer>,
    },
    /// The job's origin no longer needs anyone to remember it.
    Forget {
        job: JobId,
        origin: NodeId,
    },
}

/// All that a site needs to take part in a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Admission {
    pub job: JobId,
    pub origin: NodeId,
    /// The version of the view whose members are the job's homes.
    pub roster: (u64, usize),
    pub plan: Arc<Plan>,
    pub code_files: Arc<[Block]>,
    pub submitted_at: u64,
}

/// A closure, as the owner of a claim.
pub(crate) type Owner = (RuleId, Binding);

/// A block of `None` is a skipped one. `maker` is the rule that the message counts as work of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum JobMessage {
    Deliver {
        maker: RuleId,
        port: Port,
        binding: Binding,
        name: Option<Name>,
        block: Option<Block>,
    },
    Share {
        maker: RuleId,
        port: Port,
        name: Name,
        block: Option<Block>,
        flood: bool,
    },
    Seed {
        rule: RuleId,
        binding: Binding,
    },
    Claim {
        claimant: NodeId,
        number: u64,
        names: Pattern,
        owner: Owner,
    },
    Colour {
        number: u64,
        colour: Colour<Box<(Pattern, Owner)>>,
    },
    /// Work for the addressee, which may have asked for it.
    Give {
        work: Vec<Work>,
        asked: Option<Need>,
    },
    /// Along the tree: the part of a range for the addressee and all beyond it.
    Deal(Box<Range>),
    Board(Need, BoardMessage),
    /// To a block's holder: some of its reads are over.
    Release {
        block: BlockId,
        weight: Weight,
    },
    /// To a block's holder: keep it after the job.
    Pin {
        maker: RuleId,
        block: BlockId,
    },
    /// To a block's holder: `at` has a copy.
    Copied {
        block: BlockId,
        at: NodeId,
    },
    /// From a block's holder: no closure will read it again.
    Freed(BlockId),
    /// Up the tree: the sum of the answers to [`Message::Admit`]. Red gives a number that is free there.
    Admitted {
        colour: Colour<JobId>,
        slots: u64,
    },
    /// Down the tree: the admission was red.
    Withdraw {
        origin: NodeId,
    },
    Wave(Arc<News>),
    Report(Box<Report>),
    /// Up the tree: there is something to report.
    Poke,
    End(Arc<JobStatus>),
    /// Up the tree: no closure runs here or below, and the records are with the drivers.
    Ended,
}

impl JobMessage {
    /// Whether every position in the message exists in the plan, so that handling it cannot panic.
    pub fn fits(&self, wiring: &Wiring) -> bool {
        let rules = &wiring.plan.rules;
        let binds = |rule: RuleId, binding: &Binding| {
            rules.get(rule).is_some_and(|r| r.variables.len() == binding.len())
        };
        let reads = |port: &Port, direct| {
            wiring.has(*port) && wiring.queries[port.rule].is_direct(port.input) == direct
        };
        match self {
            Self::Deliver { maker, port, binding, .. } => {
                *maker < rules.len() && reads(port, true) && binds(port.rule, binding)
            }
            Self::Share { maker, port, .. } => *maker < rules.len() && reads(port, false),
            Self::Seed { rule, binding } => binds(*rule, binding),
            Self::Colour { colour: Colour::Red(rival), .. } => rival.1.0 < rules.len(),
            Self::Give { work, .. } => work.iter().all(|work| work.fits(&wiring.plan)),
            Self::Deal(range) => Work::Range(range.clone()).fits(&wiring.plan),
            Self::Pin { maker, .. } => *maker < rules.len(),
            Self::Wave(news) => news.fits(wiring),
            Self::Report(report) => report.fits(&wiring.plan),
            _ => true,
        }
    }
}
