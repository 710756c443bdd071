//! One site's part in one generation of a job.
//!
//! A closure's life: its inputs meet in a shard (`echo`), its names turn green (`claims`), it waits in a queue
//! (`queue`) from which an idle site that meets its `demand` may take it (`stealing`), it gets a berth (`dispatch`) within its job's `ration`, it runs (`instant`, `running`, `home`) and ends
//! (`ending`), and its results are announced (`announce`) and held for their readers (`holdings`). Meanwhile waves over
//! the job's tree (`waves`) carry counts (`tally`) to the origin, which tells when rules are complete (`conductor`).
//! Each try is recorded with its cause (`usage`). A volunteer may run it instead (`lending`).
//!
//! The closures of a loop, of a publication (`publishing`) or of an addition (`intake`) meet their inputs in a `scope`
//! instead, and carry a `tie` to it. They reach the blocks of open families through the `commons`.
//!
//! The closure of a `gang` waits in no queue, and takes berths on several nodes.
//!
//! Every closure, range and announcement in flight is counted as open work of one rule, from before its cause
//! is closed until after its effects are opened.
//!
//! All this is the soft state of one generation. The next one (`origin`, `rounds`) gathers receipts (`recall`,
//! `archive`), starts from the last `checkpoint`, and has lost blocks made again only if they are needed (`absence`).

mod absence;
mod announce;
mod archive;
mod backlog;
mod board;
mod checkpoint;
mod claims;
mod commons;
mod conductor;
mod convoy;
mod demand;
mod dispatch;
mod echo;
mod ending;
mod failures;
mod gang;
mod holders;
mod holdings;
mod home;
mod idle;
mod instant;
mod intake;
mod lease;
mod lending;
mod lexicon;
mod life;
mod listing;
mod origin;
mod publishing;
mod queue;
mod ration;
mod readers;
mod recall;
mod rounds;
mod running;
mod scope;
mod shortage;
mod spreading;
mod status;
mod stealing;
mod supply;
mod tally;
mod tie;
mod usage;
mod waiting;
mod waves;
mod work;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ride_index::{Matches, Shard, Wiring};
use ride_monitor::usage::Trail;
use ride_overlay::{NodeId, Time, Tree, View};

pub(crate) use self::archive::Recollection;
pub(crate) use self::backlog::add_backlogs;
pub use self::backlog::{Backlog, Pile};
pub(crate) use self::board::BoardMessage;
pub(crate) use self::checkpoint::Restored;
pub(crate) use self::claims::{Claim, Rival};
pub(crate) use self::commons::Errand as CommonsErrand;
pub(crate) use self::convoy::Gather;
pub use self::demand::Demand;
pub(crate) use self::gang::GangMessage;
pub(crate) use self::holdings::Hold;
pub(crate) use self::intake::put;
pub(crate) use self::lending::{Delivery, LendingMessage};
pub(crate) use self::publishing::Ack;
pub(crate) use self::queue::Lane;
pub(crate) use self::readers::Word;
pub(crate) use self::rounds::{Call, Sum};
pub(crate) use self::scope::Tiding;
pub(crate) use self::shortage::Shortage;
pub(crate) use self::spreading::Spread;
pub(crate) use self::stealing::Topic;
pub(crate) use self::tally::{News, Report};
pub(crate) use self::tie::ScopeId;
pub(crate) use self::waiting::WaitingPart;
pub(crate) use self::work::{Closure, Range, Weight, Work};
use crate::ledger::{Command, JobNews};
use crate::memory::Memory;
use crate::message::{Admission, JobMessage, Message, Tag};
use crate::receipt::Signatures;
use crate::site::Core;
use crate::{AttemptId, Block, Effect, Note, PlantedBug, Step};

pub(crate) struct Job {
    id: Tag,
    admission: Arc<Admission>,
    wiring: Arc<Wiring>,
    signatures: OnceCell<Signatures>,
    /// The members at admission, which are the homes of the job's keys.
    roster: Arc<View>,
    is_home: bool,
    tree: Tree,
    /// The slots at and below each child that is a home.
    slots_below: BTreeMap<NodeId, u64>,
    phase: life::Phase,
    suspended: bool,
    /// For a checkpoint.
    frozen: bool,
    /// That of the last checkpoint, which names the book that receipts go to.
    epoch: u64,
    began: Time,
    shard: Shard<Block>,
    /// Kept between uses only for its allocations.
    matches: Matches<Block>,
    /// For each rule, whether the origin has said that it is complete.
    complete: Vec<bool>,
    lexicon: Arc<lexicon::Lexicon>,
    convoys: convoy::Entries,
    homeward: convoy::Homeward,
    commons: commons::Commons,
    scopes: scope::Scopes,
    pending: publishing::Pending,
    /// How many numbers it has drawn.
    draws: u64,
    claims: claims::Claims,
    queue: queue::Queue,
    running: BTreeMap<AttemptId, Box<running::Attempt>>,
    lending: lending::Lending,
    holdings: holdings::Holdings,
    recalls: recall::Recalls,
    absences: absence::Absences,
    demands: demand::Demands,
    dispatch: dispatch::Dispatch,
    ration: ration::Ration,
    boards: BTreeMap<Topic, board::Board>,
    tally: tally::Tally,
    wave: waves::Wave,
    /// The round that is here, with its sum so far.
    round: Option<Box<(Call, Sum)>>,
    /// The messages that a checkpoint waits for.
    pub sent: u64,
    received: u64,
    pub memory: Memory,
    recording: usage::Recording,
    /// Only at the origin.
    origin: Option<Box<origin::Origin>>,
    /// How long this job's closures have held slots here.
    pub slot_time: Duration,
    span: tracing::Span,
}

/// What a job needs of its site.
pub(crate) struct Env<'a> {
    pub now: Time,
    pub me: NodeId,
    pub core: &'a mut Core,
    pub out: &'a mut Vec<Effect>,
    /// Stands for [`Job::sent`] while the job acts.
    pub sent: u64,
    /// What has led to this moment. Messages and the work that becomes ready take it along.
    pub trail: Trail,
}

/// How busy the site is, once it has started what it can.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub free_slots: usize,
    pub jobs: usize,
}

impl Env<'_> {
    fn route(&mut self, tag: Tag, to: NodeId, message: JobMessage) {
        self.sent += u64::from(message.is_traffic());
        self.core.outbox.route(to, Message::Job(tag, self.trail, message));
    }

    /// For the edges of the job's tree.
    fn send(&mut self, tag: Tag, to: NodeId, message: JobMessage) {
        self.sent += u64::from(message.is_traffic());
        self.core.outbox.send(to, Message::Job(tag, self.trail, message));
    }

    fn propose(&mut self, Tag { job, generation }: Tag, news: JobNews) {
        self.core.proposals.push(Command::Job { job, generation, news });
    }

    fn note(&mut self, Tag { job, generation }: Tag, step: impl FnOnce() -> Step) {
        if self.core.config.notes {
            self.out.push(Effect::Note(Note::Job { job, generation, step: step() }));
        }
    }

    fn branch(&mut self, branch: &'static str) {
        self.core.note_branch(branch, self.out);
    }

    fn has_bug(&self, bug: PlantedBug) -> bool {
        self.core.config.has_bug(bug)
    }

    fn slots(&self) -> usize {
        self.core.slots()
    }
}

impl Job {
    pub fn tag(&self) -> Tag {
        self.id
    }

    pub fn receive(&mut self, env: &mut Env<'_>, from: NodeId, trail: Trail, message: JobMessage) {
        self.recording.catch_up(env.now, trail.at);
        env.trail = trail;
        self.received += u64::from(message.is_traffic());
        if !message.fits(&self.wiring, &self.admission.code_files) {
            return tracing::error!(parent: &self.span, %from, "ignoring a message that does not fit the plan");
        }
        match message {
            JobMessage::Ended(kept) => self.ended(from, kept),
            _ if !self.is_live() => {}
            JobMessage::Admitted(slots) => self.admitted(from, slots),
            JobMessage::End => self.end(env, None),
            JobMessage::Deliver { maker, port, binding, name, block } => {
                self.deliver(env, port, binding, name, block);
                self.tally.of(maker).closed += 1;
            }
            JobMessage::Entries(gather, entries) => self.take_entries(env, *gather, entries),
            JobMessage::Share { maker, port, name, block, flood } => {
                self.share(env, maker, port, name, block, flood.then_some(from));
                self.tally.of(maker).closed += 1;
            }
            JobMessage::Seed { rule, binding } => {
                self.shard.seed(&self.wiring, rule, binding, &mut self.matches);
                self.take_matches(env);
                self.tally.of(rule).closed += 1;
            }
            JobMessage::Claim(claim) => self.judge_claim(env, *claim),
            JobMessage::Probe(number, names) => self.answer_probe(env, number, names),
            JobMessage::Probed(number, rival) => self.take_probed(env, number, rival),
            JobMessage::Tell(row, scope, tiding) => self.take_tiding(row, scope, *tiding),
            JobMessage::Commons(row, errand) => {
                self.take_errand(env, row, *errand);
                self.tally.of(row).closed += 1;
            }
            JobMessage::Lease { block, token, ack } => {
                self.holdings.add_token(block, token);
                self.acknowledge(env, ack);
            }
            JobMessage::Acknowledged(number) => self.take_acknowledgement(env, number),
            JobMessage::Colour { number, colour } => self.take_colour(env, number, colour),
            JobMessage::Give { work, asked } => self.take_work(env, work, asked),
            JobMessage::Deal(range) => self.deal(env, range, from),
            JobMessage::Board(topic, message) => self.boards.entry(topic).or_default().receive(from, message),
            JobMessage::Demand(digest, demand) => self.hear_of_demand(env, from, digest, *demand),
            JobMessage::Short(node, shortage) => self.take_shortage(node, shortage),
            JobMessage::Gang(message) => self.take_gang_message(env, *message),
            JobMessage::Hold(maker, hold) => {
                self.hold(env, *hold);
                self.tally.of(maker).closed += 1;
            }
            JobMessage::Pin { maker, block } => {
                self.holdings.pin(block);
                self.tally.of(maker).closed += 1;
            }
            JobMessage::Word(word) => self.take_word(env, word),
            JobMessage::Copy(stored) => _ = self.obtain(env, &stored),
            JobMessage::Words(holder, words) => self.take_words(env, holder, words),
            JobMessage::Freed(block, copies) => self.take_freed(env, block, copies),
            JobMessage::Lending(message) => self.take_lending_message(env, from, *message),
            JobMessage::Spread(message) => self.take_spread(env, message),
            JobMessage::File { receipts, offers } => self.take_file(receipts, offers),
            JobMessage::Restore(restored) => self.take_restored(*restored),
            JobMessage::Recall { asker, number, subject, whole, can_wait } => {
                let found = Box::new(self.recalls.archive.recall(self.id.job, subject, whole));
                env.route(self.id, asker, JobMessage::Recalled { number, found, can_wait });
            }
            JobMessage::Recalled { number, found, .. } => self.take_recollection(env, number, *found),
            JobMessage::Adopt(closure) => self.adopt(env, *closure),
            JobMessage::Need { reader, asker, block } => {
                self.take_need(env, reader, asker, block);
                self.tally.of(reader).closed += 1;
            }
            JobMessage::Remade(number, made) => self.take_remade(env, number, made),
            JobMessage::Here(block, present) => self.take_present(env, block, present),
            JobMessage::Faded(block) => self.end_requirement(block),
            JobMessage::Witness(node, attempt) => env.route(self.id, node, JobMessage::Witnessed(attempt)),
            JobMessage::Witnessed(attempt) => self.witnessed(env, AttemptId(attempt)),
            JobMessage::Call(call) => self.take_call(env, call),
            JobMessage::Sum(sum) => self.take_sum(from, *sum),
            JobMessage::Wave(news) => self.take_wave(env, news),
            JobMessage::Report(report) => self.take_report(from, *report),
            JobMessage::Poke => self.wave.poked_from_below = true,
        }
    }

    /// Does up to `steps` of the work that needs no slot.
    pub fn advance(&mut self, env: &mut Env<'_>, steps: usize) {
        self.pass_life_news(env);
        self.stop_overdue(env);
        self.tend_gang(env);
        if self.is_live() {
            self.conduct(env);
            self.serve_scopes(env);
            self.fetch_again(env);
            self.hear_answers(env);
            self.run_instant(env, steps);
        }
    }

    /// Tells the boards and the origin what has changed.
    pub fn converse(&mut self, env: &mut Env<'_>, load: Load) {
        if self.is_live() {
            self.converse_for_gang(env);
            self.trade(env, load);
            self.pass_entries(env);
            self.pass_homeward(env);
            self.pass_words(env);
            self.pass_rounds(env);
            self.pass_waves(env);
        }
        self.pass_life_news(env);
    }

    pub fn next_deadline(&self, env: &Env<'_>, load: Load) -> Option<Time> {
        if self.has_life_news() {
            return Some(env.now);
        }
        if !self.is_live() {
            return self.time_limit().into_iter().chain(self.ration.deadline()).min();
        }
        let can_start = load.free_slots > 0 && self.can_start(env.core);
        if can_start
            || self.has_instant_work(env)
            || self.has_step()
            || self.has_intake()
            || self.round_is_done()
        {
            return Some(env.now);
        }
        let deadlines =
            [self.time_limit(), self.trade_deadline(env), self.wave_deadline(env), self.holdings.next_fetch];
        let convoys =
            [self.entries_deadline(), self.homeward.next_deadline(), self.holdings.words.next_deadline()];
        deadlines
            .into_iter()
            .chain(convoys)
            .chain([self.ration.deadline(), self.lending_deadline(env), self.gang_deadline(env.now)])
            .flatten()
            .min()
    }

    /// Whether it is to begin no closure now.
    fn is_resting(&self, core: &Core) -> bool {
        self.suspended || self.frozen || !core.has_lease
    }
}
