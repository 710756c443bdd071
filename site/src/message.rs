//! What sites say to each other.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use ride_closure::{Binding, Name, Pattern, Plan, RuleId};
use ride_index::{Port, Wiring};
use ride_monitor::usage::{Micros, Trail};
use ride_overlay::green::Colour;
use ride_overlay::{Bulk, Change, LINKS_MAX, Member, NodeId, View, links};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::council::Ballot;
use crate::desk::{Answer, Ask, Asker};
use crate::job::{
    Ack, BoardMessage, Call, Claim, Closure, CommonsErrand, Demand, GangMessage, Gather, Hold,
    LendingMessage, News, Range, Recollection, Report, Restored, Rival, ScopeId, Shortage, Spread, Sum,
    Tiding, Topic, Weight, Word, Work,
};
use crate::keeper::{Errand, Keeping, Lack};
use crate::ledger::{Docket, Setback};
use crate::lending::CrowdMessage;
use crate::poll::{Poll, Returns, Ticket};
use crate::receipt::{Receipt, Subject};
use crate::sensing::SensorMessage;
use crate::settings::SettingsMessage;
use crate::{Block, BlockId, JobId, Made, Reuse, Stored, Terms};

/// What one link carries at a time. Drivers only encode, carry and decode it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packet(pub(crate) links::Packet<Message, Loose>);

impl Packet {
    pub fn message_count(&self) -> usize {
        self.0.message_count()
    }

    /// Whether it brings samples or the records of closures to their keepers.
    pub fn has_samples(&self) -> bool {
        self.0.batch().is_some_and(|batch| {
            batch.messages().any(|message| matches!(message, Message::Sensors(_) | Message::Usage { .. }))
        })
    }

    /// How many of them bring names to the closures that read them, or closures to a node with their inputs.
    pub fn echo_count(&self) -> usize {
        use JobMessage::{Deal, Deliver, Entries, Give, Seed, Share};
        let is_echo = |message: &&Message| {
            matches!(
                message,
                Message::Job(
                    _,
                    _,
                    Deliver { .. } | Entries(..) | Share { .. } | Seed { .. } | Give { .. } | Deal(_)
                )
            )
        };
        self.0.batch().map_or(0, |batch| batch.messages().filter(is_echo).count())
    }
}

/// What may be lost, and may pass between nodes that are not members.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Loose {
    Join(Box<Member>),
    Charter(Charter),
    Ballot(Ballot),
    /// To the leader: these members do not answer.
    Silent(Vec<NodeId>),
}

/// What the voters have decided. It goes ahead of every other message, so no site hears of a member or a job that it
/// does not know, or passes a message on by an older view than its sender's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Charter {
    pub view: Option<Arc<View>>,
    pub docket: Option<Arc<Docket>>,
}

/// Stands for the view in a [`Charter`], where that is large and the addressee has an earlier one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Amendment {
    pub changes: Vec<Arc<Change>>,
    /// What they lead to. Sites in one process share it, and any other works it out.
    #[serde(skip)]
    pub view: Option<Arc<View>>,
    pub docket: Option<Arc<Docket>>,
}

/// What passes between members. It is lost only with a member, which opens a new era.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    Charter(Charter),
    Amendment(Amendment),
    /// Goes down the job's tree. It is the claim to its plan's patterns.
    Admit(Arc<Admission>),
    Job(Tag, Trail, JobMessage),
    /// Records for a book of receipts.
    Receipts {
        job: JobId,
        epoch: u64,
        bytes: ByteBuf,
    },
    /// The same from many nodes, on its way to one of cluster-0. Each hop adds its own.
    Tribute {
        to: NodeId,
        job: JobId,
        epoch: u64,
        bytes: ByteBuf,
    },
    Keep(Box<Keeping>),
    Kept {
        errand: Errand,
        at: NodeId,
        result: Result<(), Box<Lack>>,
    },
    Ask(Asker, Box<Ask>),
    Answer {
        ask: u64,
        answer: Box<Answer>,
    },
    /// Records for a book of kept and labelled names.
    Names {
        job: JobId,
        bytes: ByteBuf,
        is_bequest: bool,
    },
    /// Goes down its tree, and [`Message::Returns`] comes up.
    Poll(Arc<Poll>),
    Returns(Ticket, Box<Returns>),
    Sensors(Box<SensorMessage>),
    Settings(SettingsMessage),
    /// To the leader: a site wants permits, or has some to spare.
    Canvass,
    Crowd(Box<CrowdMessage>),
    /// Pages for a book of usage.
    Usage {
        job: JobId,
        bytes: ByteBuf,
    },
}

/// One generation of one job. The messages of any other are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tag {
    pub job: JobId,
    pub generation: u64,
}

/// All that a site needs to take part in a generation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Admission {
    pub tag: Tag,
    pub origin: NodeId,
    /// The first so many members are its homes.
    pub homes: usize,
    pub plan: Arc<Plan>,
    pub code_files: Arc<[Block]>,
    pub reuse: Reuse,
    pub terms: Arc<Terms>,
    /// Whether a closure that fits no node fails.
    pub is_alone: bool,
    /// The generation and the epoch of the checkpoint that it starts from.
    pub base: Option<(u64, u64)>,
    /// Whether starts are noted, to find a closure that kills its node.
    pub guarded: bool,
    /// The rules whose receipts count only while their results' bytes are held.
    pub strict: BTreeSet<RuleId>,
    pub setbacks: Vec<Setback>,
    /// The volunteers whose unchecked results are void.
    pub discredited: Arc<BTreeSet<NodeId>>,
    /// The epoch that receipts are written to, and the rules whose closures may have one. Both change as the
    /// generation goes on, and a joiner gets the latest.
    pub epoch: u64,
    pub recalled: Vec<RuleId>,
    /// The job's clock as it was sent.
    pub clock: Micros,
    /// Sites in one process share it.
    #[serde(skip)]
    pub wiring: OnceLock<Arc<Wiring>>,
}

/// A block of `None` is a skipped one. `maker` is the row that the message counts as work of: a rule, or one past
/// the last for published closures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum JobMessage {
    Deliver {
        maker: RuleId,
        port: Port,
        binding: Binding,
        name: Option<Name>,
        block: Option<Block>,
    },
    /// Entries of one wide gather, on their way to its decider. Each hop adds its own.
    Entries(Box<Gather>, Vec<(Name, Option<Block>)>),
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
    Claim(Box<Claim>),
    Colour {
        number: u64,
        colour: Colour<Rival>,
    },
    /// From the origin, to a home: would these claims of an addition be refused? Each has its closure's identity.
    Probe(u64, Vec<(Pattern, u64)>),
    Probed(u64, Option<Rival>),
    /// To the host of a scope, and to the home of open names.
    Tell(RuleId, ScopeId, Box<Tiding>),
    Commons(RuleId, Box<CommonsErrand>),
    /// To a block's holder, which acknowledges it.
    Lease {
        block: BlockId,
        token: Weight,
        ack: Ack,
    },
    Acknowledged(u64),
    /// Work for the addressee, which may have asked for it.
    Give {
        work: Vec<Work>,
        asked: Option<Topic>,
    },
    /// Along the tree: the part of a range for the addressee and all beyond it.
    Deal(Box<Range>),
    Board(Topic, BoardMessage),
    /// Along the tree: some work has this demand, which boards know by this digest.
    Demand(u64, Box<Demand>),
    /// To the origin: all that this node has too little time left for.
    Short(NodeId, Shortage),
    Gang(Box<GangMessage>),
    Word(Word),
    /// Those of many readers, on their way to this holder. Each hop adds its own.
    Words(NodeId, Vec<Word>),
    /// To a block's holder: it has been announced from a receipt.
    Hold(RuleId, Box<Hold>),
    /// To a block's holder: keep it until the job has ended.
    Pin {
        maker: RuleId,
        block: BlockId,
    },
    /// From a block's holder: take a copy.
    Copy(Arc<Stored>),
    /// From a block's holder, on its way to these nodes: no closure will read it again.
    Freed(BlockId, Vec<NodeId>),
    Spread(Spread),
    Lending(Box<LendingMessage>),
    /// To their home: receipts, and blocks that the sender has.
    File {
        receipts: Vec<Receipt>,
        offers: Vec<Arc<Stored>>,
    },
    /// From the origin: a home's part of a checkpoint.
    Restore(Box<Restored>),
    /// To the home of a closure's receipts. With `whole`, one counts only if all its bytes are held.
    Recall {
        asker: NodeId,
        number: u64,
        subject: Subject,
        whole: bool,
        /// Whether the asker has many more to ask about.
        can_wait: bool,
    },
    Recalled {
        number: u64,
        found: Box<Recollection>,
        can_wait: bool,
    },
    /// To the site where an earlier generation started this closure.
    Adopt(Box<Closure>),
    /// To the holder of an absent block: a closure of `reader` needs its bytes.
    Need {
        reader: RuleId,
        asker: NodeId,
        block: BlockId,
    },
    /// To that holder: what came of running the block's closure again, unless it failed.
    Remade(u64, Option<Vec<Made>>),
    /// From that holder: the block that stands in for the absent one.
    Here(BlockId, Arc<Stored>),
    /// From that holder: the block's last read is over, so nobody can ask for it any more.
    Faded(BlockId),
    /// To the node that has the note of an attempt's start, and back.
    Witness(NodeId, u64),
    Witnessed(u64),
    /// Up the tree: the slots here and below, once all there have recorded the job's pattern claims.
    Admitted(u64),
    Wave(Arc<News>),
    Report(Box<Report>),
    /// Up the tree: there is something to report.
    Poke,
    Call(Call),
    Sum(Box<Sum>),
    End,
    /// Up the tree: no closure runs here or below, and these are the results that were kept there.
    Ended(Vec<(Name, Block)>),
}

impl Bulk for Message {
    fn bulk(&self) -> usize {
        let items = match self {
            Self::Job(_, _, JobMessage::Entries(_, entries)) => entries.len(),
            Self::Job(_, _, JobMessage::Words(_, words)) => words.len(),
            Self::Job(_, _, JobMessage::File { receipts, offers }) => receipts.len() + offers.len(),
            Self::Job(_, _, JobMessage::Give { work, .. }) => work.iter().map(Work::bulk).sum(),
            Self::Job(_, _, JobMessage::Tell(_, _, tiding)) => tiding.bulk(),
            _ => 1,
        };
        items.max(1)
    }
}

impl Message {
    /// Whether taking it gives a site nothing more to do. A charter that is news says so when it is adopted.
    pub fn is_inert(&self) -> bool {
        matches!(
            self,
            Self::Receipts { .. }
                | Self::Sensors(_)
                | Self::Usage { .. }
                | Self::Charter(_)
                | Self::Amendment(_)
        )
    }

    /// Whether it is part of a recovery's bulk, where each site has a little for very many others.
    pub fn can_wait(&self) -> bool {
        use JobMessage::{File, Recall, Recalled};
        matches!(
            self,
            Self::Job(_, _, File { .. } | Recall { can_wait: true, .. } | Recalled { can_wait: true, .. })
        )
    }
}

impl JobMessage {
    /// Whether a checkpoint must wait for it to arrive.
    pub fn is_traffic(&self) -> bool {
        !matches!(
            self,
            Self::Board(..) | Self::Wave(_) | Self::Report(_) | Self::Poke | Self::Call(_) | Self::Sum(_)
        )
    }

    /// Whether every position in the message exists in the plan, so that handling it cannot panic.
    pub fn fits(&self, wiring: &Wiring, code_files: &[Block]) -> bool {
        let rules = &wiring.plan.rules;
        let binds = |rule: RuleId, binding: &Binding| {
            rules.get(rule).is_some_and(|r| r.variables.len() == binding.len())
        };
        let reads = |port: &Port, direct| {
            wiring.has(*port) && wiring.queries[port.rule].is_direct(port.input) == direct
        };
        match self {
            Self::Deliver { maker, port, binding, .. } => {
                *maker <= rules.len() && reads(port, true) && binds(port.rule, binding)
            }
            Self::Entries(gather, _) => {
                gather.maker <= rules.len()
                    && reads(&gather.port, true)
                    && binds(gather.port.rule, &gather.binding)
            }
            Self::Share { maker, port, .. } => *maker <= rules.len() && reads(port, false),
            Self::Seed { rule, binding } => binds(*rule, binding),
            Self::Give { work, .. } => work.iter().all(|work| work.fits(wiring, code_files)),
            Self::Deal(range) => Work::Range(range.clone()).fits(wiring, code_files),
            Self::Adopt(closure) => Work::Closure((**closure).clone()).fits(wiring, code_files),
            Self::Gang(message) => message
                .closure()
                .is_none_or(|closure| Work::Closure(closure.clone()).fits(wiring, code_files)),
            Self::Pin { maker: row, .. }
            | Self::Hold(row, _)
            | Self::Need { reader: row, .. }
            | Self::Commons(row, _) => *row <= rules.len(),
            Self::Tell(row, _, tiding) => *row <= rules.len() && tiding.fits(&wiring.plan),
            Self::Restore(restored) => restored.fits(wiring),
            Self::Sum(sum) => sum.fits(&wiring.plan),
            Self::Wave(news) => news.fits(wiring),
            Self::Report(report) => report.fits(&wiring.plan),
            _ => true,
        }
    }
}

impl Admission {
    /// `before` is that of the job's last generation at a site.
    pub fn wiring(&self, before: Option<Arc<Wiring>>) -> Arc<Wiring> {
        let tiles = (self.homes > LINKS_MAX).then_some(self.homes as u64);
        let wiring = || Arc::new(Wiring::new(self.plan.clone()).with_tiles(tiles));
        self.wiring
            .get_or_init(|| before.filter(|before| before.tiles() == tiles).unwrap_or_else(wiring))
            .clone()
    }

    pub fn validate(&self) -> Result<(), String> {
        if self.code_files.len() != self.plan.code_files.len() || self.homes == 0 {
            return Err("it lacks code files or nodes".to_owned());
        }
        self.plan.validate()
    }
}
