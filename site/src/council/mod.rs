//! One node's seat among the voters. Only this module and `log` know the raft crate.
//!
//! Raft's own clock is never ticked. The site knows better whether a leader can be reached, so it calls for
//! heartbeats and elections, and a lone node has no timer at all.

mod log;
mod restart;

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use protobuf::Message as _;
use raft::eraftpb::{ConfChange, ConfChangeType, Entry, EntryType, Message, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};
use ride_overlay::{NodeId, View};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use self::log::{Log, Page};
use crate::disk::{Chores, Wait};
use crate::ledger::{Command, Ledger, Seat};
use crate::{Book, Config, Effect, PlantedBug, codec};

/// A voter that goes on alone raises the log's index to the next multiple of 2 to this power. The quotient is the
/// *reign*, and the logs of earlier reigns no longer count.
const REIGN_BITS: u32 = 40;
const APPEND_BYTES_MAX: u64 = 4 << 20;

pub(crate) struct Council {
    node: RawNode<Log>,
    pub reign: u64,
    /// What may be sent once each round of writes is on the disk.
    unsynced: VecDeque<(u64, Vec<Message>)>,
    /// The book's size when it was last written whole, and what has been added. `None` if it must be again.
    written: Option<(usize, usize)>,
    /// Whether the book has been synced since this node started. Until then its ledger is not to be told of.
    pub is_durable: bool,
    /// Why the book cannot be written.
    pub fault: Option<String>,
    /// Whether a leader has matched this log with its own since this node started. Until then the log may be
    /// shorter than the leader thinks, if the book was damaged.
    matched: bool,
    /// The start of each peer that it last heard.
    boots: BTreeMap<u64, u64>,
    /// The term in which this node last logged that it leads.
    announced: u64,
    outgoing: Vec<Message>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ballot {
    pub reign: u64,
    message: ByteBuf,
}

pub(crate) fn reign(version: u64) -> u64 {
    version >> REIGN_BITS
}

impl Council {
    pub fn found(me: NodeId, ledger: Ledger) -> Self {
        Self::new(me, reign(ledger.head.version), Log::at(ledger, 1))
    }

    /// A seat that waits for the leader's snapshot.
    pub fn blank(me: NodeId, reign: u64) -> Self {
        Self::new(me, reign, Log::default())
    }

    fn new(me: NodeId, reign: u64, log: Log) -> Self {
        let mut config = raft::Config::new(me.0);
        (config.pre_vote, config.applied, config.max_size_per_msg) = (true, log.base.0, APPEND_BYTES_MAX);
        // This leaves raft's random time-out one value.
        (config.min_election_tick, config.max_election_tick) =
            (config.election_tick, config.election_tick + 1);
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        Self {
            node: RawNode::new(&config, log, &logger).expect("the configuration is sound"),
            reign,
            unsynced: VecDeque::new(),
            written: None,
            is_durable: false,
            fault: None,
            matched: false,
            boots: BTreeMap::new(),
            announced: 0,
            outgoing: Vec::new(),
        }
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.node.store().ledger.as_ref()
    }

    pub fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    pub fn leader(&self) -> Option<NodeId> {
        Some(NodeId(self.node.raft.leader_id)).filter(|id| id.0 != raft::INVALID_ID)
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    /// Whether a flush would do anything.
    pub fn has_news(&self) -> bool {
        self.node.has_ready()
    }

    pub fn has_vote(&self) -> bool {
        self.node.raft.promotable()
    }

    /// The ledger, if this node leads and has applied all that earlier leaders logged.
    pub fn led_ledger(&self) -> Option<&Ledger> {
        let raft = &self.node.raft;
        let current = |ledger: &&Ledger| {
            let (leader, since) = ledger.view().roll().leader;
            let term = raft.raft_log.term(since.max(self.node.store().base.0)).ok();
            leader.0 == raft.id && term == Some(raft.term)
        };
        self.ledger().filter(|ledger| raft.state == StateRole::Leader && current(ledger))
    }

    /// Gives the command's index, unless this node cannot log it.
    pub fn propose(&mut self, command: &Command) -> Option<u64> {
        let context =
            codec::encode_named(command).ok().filter(|_| self.node.raft.state == StateRole::Leader)?;
        let proposed = match command {
            Command::Seat(member, seat) => {
                let change_type = match seat {
                    Seat::Voter => ConfChangeType::AddNode,
                    Seat::Learner => ConfChangeType::AddLearnerNode,
                    Seat::None => ConfChangeType::RemoveNode,
                };
                let change = ConfChange { change_type, node_id: member.id.0, ..ConfChange::default() };
                self.node.propose_conf_change(context, change)
            }
            _ => self.node.propose(context, Vec::new()),
        };
        proposed.ok().map(|()| self.last_index())
    }

    /// Whether a change of seats or of the leader is under way.
    pub fn is_changing(&self) -> bool {
        self.node.raft.has_pending_conf() || self.is_handing_over()
    }

    /// A leader that is handing over logs nothing.
    pub fn is_handing_over(&self) -> bool {
        self.node.raft.lead_transferee.is_some()
    }

    /// Whether a node has the log on its disk up to this index, as far as the leader knows.
    pub fn has_stored(&self, id: NodeId, index: u64) -> bool {
        self.node.raft.prs().get(id.0).is_some_and(|progress| progress.matched >= index)
    }

    pub fn hand_over(&mut self, to: NodeId) {
        self.node.transfer_leader(to.0);
    }

    pub fn campaign(&mut self) {
        if self.has_vote() && self.unsynced.is_empty() {
            self.node.campaign().ok();
        }
    }

    /// Takes a view's word that the log is committed up to its version. Gives whether that is news.
    ///
    /// A crash may have lost the note that the last other voter's seat was taken, and then no leader would ever say so.
    /// Nothing is committed without the only voter, so this log has those very entries, unless it was damaged.
    pub fn learn_of_sole_vote(&mut self, view: &View) -> bool {
        let (raft, log) = (&self.node.raft, self.node.store());
        let leads_to_it = |mut ledger: Ledger| {
            let unapplied = ledger.head.version + 1..=view.version();
            let entries = log.entries.iter().filter(|entry| unapplied.contains(&entry.index));
            entries.for_each(|entry| log::apply(&mut ledger, entry));
            ledger.view().version() == view.version() && ledger.view().voters() == view.voters()
        };
        let is_news = view.voters().iter().map(|voter| voter.id.0).eq([raft.id])
            && self.reign == reign(view.version())
            && (raft.raft_log.committed + 1..=raft.raft_log.last_index()).contains(&view.version())
            && log.ledger.clone().is_some_and(leads_to_it);
        if is_news {
            self.node.raft.raft_log.commit_to(view.version());
        }
        is_news
    }

    pub fn beat(&mut self) {
        self.node.raft.abort_leader_transfer();
        self.node.ping();
        if self.fault.is_some() && self.written.is_some() {
            self.written = None;
        }
    }

    /// Returns whether it came from a leader.
    pub fn receive(&mut self, from: NodeId, boot: u64, ballot: &Ballot) -> bool {
        let Ok(mut message) = Message::parse_from_bytes(&ballot.message) else { return false };
        let kind = message.msg_type;
        // Without a log it cannot tell whether a candidate has all that it once acknowledged.
        if self.ledger().is_none()
            && matches!(kind, MessageType::MsgRequestPreVote | MessageType::MsgRequestVote)
        {
            return false;
        }
        if kind == MessageType::MsgHeartbeat && !self.matched {
            message.commit = 0;
        }
        let (last, leads) = (self.last_index(), self.node.raft.state == StateRole::Leader);
        if self.boots.insert(from.0, boot).is_some_and(|known| known != boot)
            && let Some(progress) = self.node.raft.mut_prs().get_mut(from.0).filter(|_| leads)
        {
            progress.become_probe();
            (progress.matched, progress.next_idx) = (0, last + 1);
        }
        let (from_leader, term) =
            (matches!(kind, MessageType::MsgHeartbeat | MessageType::MsgAppend), message.term);
        self.node.step(message).ok();
        from_leader && term == self.node.raft.term
    }

    pub fn synced(&mut self, round: u64, result: Result<(), String>) {
        self.fault = result.err();
        if self.fault.is_none() {
            self.is_durable = true;
            while let Some((number, messages)) = self.unsynced.pop_front_if(|(number, _)| *number <= round) {
                self.node.on_persist_ready(number);
                self.outgoing.extend(messages);
            }
            self.advance();
        }
    }

    /// Writes, applies and gives the messages to send.
    pub fn flush(
        &mut self,
        config: &Config,
        chores: &mut Chores,
        out: &mut Vec<Effect>,
    ) -> Vec<(NodeId, Ballot)> {
        loop {
            let raft = &self.node.raft;
            if raft.state == StateRole::Leader && mem::replace(&mut self.announced, raft.term) != raft.term {
                self.propose(&Command::Elected(config.me.id));
            }
            if !self.node.has_ready() {
                break;
            }
            self.take_ready(config, chores, out);
        }
        let grown = |(whole, added): (usize, usize)| added > whole + config.tuning.log_bytes;
        if self.ledger().is_some() && self.written.is_none_or(grown) {
            self.rewrite(out);
            let round = self.unsynced.back().map_or(0, |(round, _)| *round);
            chores.sync(Wait::Council(round), Book::Council, Vec::new(), out);
        }
        let mut ballots = Vec::new();
        for message in mem::take(&mut self.outgoing) {
            match message.msg_type {
                MessageType::MsgAppendResponse => self.matched |= !message.reject,
                // If it was lost, the next append is refused and brings another.
                MessageType::MsgSnapshot => self.node.report_snapshot(message.to, SnapshotStatus::Finish),
                _ => {}
            }
            let bytes = message.write_to_bytes().unwrap_or_default();
            ballots.push((NodeId(message.to), Ballot { reign: self.reign, message: bytes.into() }));
        }
        ballots
    }

    fn take_ready(&mut self, config: &Config, chores: &mut Chores, out: &mut Vec<Effect>) {
        let mut ready = self.node.ready();
        self.outgoing.extend(ready.take_messages());
        let log = self.node.mut_store();
        if !ready.snapshot().is_empty()
            && let Some(restored) =
                Book::Council.read(&ready.snapshot().data).ok().as_ref().and_then(Log::sound)
        {
            *log = Log { vote: mem::take(&mut log.vote), ..restored };
            self.written = None;
        }
        let mut bytes = Vec::new();
        for entry in ready.take_entries() {
            Book::Council.write(&Page::entry(&entry), &mut bytes);
            log.append(entry);
        }
        if let Some(vote) = ready.hs() {
            Book::Council.write(&Page::vote(vote), &mut bytes);
            log.vote = vote.clone();
        }
        match &mut self.written {
            Some(_) if bytes.is_empty() => {}
            Some((_, added)) => {
                *added += bytes.len();
                out.push(Effect::Append { book: Book::Council, bytes });
            }
            None => self.rewrite(out),
        }
        let (round, committed) = (ready.number(), ready.take_committed_entries());
        let must_sync =
            !self.is_durable || (ready.must_sync() && !config.has_bug(PlantedBug::VoteBeforeSync));
        let messages = ready.take_persisted_messages();
        self.node.advance_append_async(ready);
        match self.unsynced.back_mut() {
            _ if must_sync => {
                self.unsynced.push_back((round, messages));
                chores.sync(Wait::Council(round), Book::Council, Vec::new(), out);
            }
            Some((_, waiting)) => waiting.extend(messages),
            None => {
                self.node.on_persist_ready(round);
                self.outgoing.extend(messages);
            }
        }
        committed.iter().for_each(|entry| self.apply(entry));
        self.advance();
    }

    /// Raft takes a snapshot for applied only once it is on the disk.
    fn advance(&mut self) {
        let version = self.ledger().map_or(0, |ledger| ledger.head.version);
        if version <= self.node.raft.raft_log.persisted {
            self.node.advance_apply_to(version);
        }
    }

    fn apply(&mut self, entry: &Entry) {
        if let Some(ledger) = &mut self.node.mut_store().ledger {
            log::apply(ledger, entry);
        }
        if entry.entry_type == EntryType::EntryConfChange
            && let Ok(change) = ConfChange::parse_from_bytes(&entry.data)
            && let Err(error) = self.node.apply_conf_change(&change)
        {
            tracing::error!("cannot change the voters: {error}");
        }
        // The seats go in the book's head at once, so that neither a crash nor damage brings back older ones.
        self.written.take_if(|_| entry.entry_type == EntryType::EntryConfChange);
        // A voter can win with its own removal in its log, and raft would go on counting on it.
        let raft = &mut self.node.raft;
        if !raft.promotable() && raft.state != StateRole::Follower {
            raft.become_follower(raft.term, raft::INVALID_ID);
        }
    }

    fn rewrite(&mut self, out: &mut Vec<Effect>) {
        let bytes = self.node.mut_store().compact();
        self.written = Some((bytes.len(), 0));
        out.push(Effect::Replace { book: Book::Council, bytes });
    }
}
