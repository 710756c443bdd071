//! Prints what the commands printed, in the order of the input, each as soon as those before it have ended.
//!
//! A command's two streams are saves with paths that no file can have. They are watched apart from the job's other
//! saves, so a slow reader holds up nothing else, and large output waits on the nodes and not in memory.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::future::{Fuse, FusedFuture, FutureExt};
use ride_closure::Values;
use ride_site::{Block, BlockState, Control, JobId, Reply, Request, Save, Seen, TypedName};

use super::outlet::{Outlet, Stream};
use crate::attach::{Attachment, Ending, Interrupts, RELIST_PAUSES, attach};
use crate::contact::Contact;
use crate::error::{Error, Exit, Result};
use crate::{output, text};

/// Under these lie the paths of the saves: `/_` and a segment, for each of a command's segments.
pub const STREAMS: [&str; 2] = ["/dev/stdout", "/dev/stderr"];

/// How often it asks whether the command that it waits for has failed, or tries a download again.
const LOOK_INTERVAL: Duration = Duration::from_millis(300);
/// A watch is answered at the first new save, and each answer carries a whole status.
const WATCH_PAUSE: Duration = Duration::from_millis(25);
/// After this many saves in one answer, more are likely to be waiting.
const MANY_SAVES: usize = 1000;

pub struct Printer {
    /// The segments of each command's names.
    keys: Vec<Values>,
    /// By the end of a save's path.
    positions: HashMap<String, usize>,
    /// Whether the job is worth running with nobody to read its output.
    has_saves: bool,
    /// Whether a line of ours follows on standard output.
    json: bool,
}

/// A *turn* is one stream of one command.
struct Printing<'a> {
    printer: &'a Printer,
    contact: &'a Contact,
    job: JobId,
    outlets: [Outlet; 2],
    turn: usize,
    /// It may hold a turn that was passed over, if a command that had failed succeeds after a recovery. That comes last.
    waiting: BTreeMap<usize, Block>,
    is_printed: Vec<bool>,
    /// How many commands have failed, and how many of those were passed over.
    failed: u64,
    passed: u64,
    next_look: Instant,
}

/// A position in [`STREAMS`], and the rest of the path.
pub fn stream_of(path: &str) -> Option<(usize, &str)> {
    let under = |stream| path.strip_prefix(stream).filter(|rest: &&str| rest.starts_with("/_"));
    STREAMS.into_iter().enumerate().find_map(|(position, stream)| Some((position, under(stream)?)))
}

impl Printer {
    pub fn new(keys: Vec<Values>, has_saves: bool, json: bool) -> Self {
        let path = |key: &Values| key.iter().flat_map(|value| ["/_".to_owned(), value.to_string()]).collect();
        Self { positions: keys.iter().map(path).zip(0..).collect(), keys, has_saves, json }
    }

    /// Follows the job like [`attach`], and also tells whether all was printed.
    pub async fn attach(
        &self,
        contact: &Contact,
        attachment: Attachment,
        interrupts: &mut Interrupts,
    ) -> Result<(Ending, Result<()>)> {
        let mut printing = pin!(self.print(contact, attachment.job));
        let ending = {
            let mut attached = pin!(attach(contact, attachment, interrupts));
            tokio::select! {
                ending = &mut attached => ending?,
                printed = &mut printing => return Ok((attached.await?, printed)),
            }
        };
        tokio::select! {
            printed = printing => Ok((ending, printed)),
            () = interrupts.next() => Err(Error::failed("interrupted; --resume prints the output again")),
        }
    }

    async fn print(&self, contact: &Contact, job: JobId) -> Result<()> {
        let mut printing = Printing {
            printer: self,
            contact,
            job,
            outlets: [Stream::Out, Stream::Err].map(Outlet::new),
            turn: 0,
            waiting: BTreeMap::new(),
            is_printed: vec![false; 2 * self.keys.len()],
            failed: 0,
            passed: 0,
            next_look: Instant::now(),
        };
        let printed = printing.follow().await;
        if !self.has_saves && printed.as_ref().is_err_and(|error| error.exit != Exit::NoNode) {
            // If this fails, the job only runs to its end.
            let _ = contact.request(Request::Control(job, Control::Cancel)).await;
        }
        let [out, err] = &printing.outlets;
        printed.and(err.end_line()).and(if self.json { out.end_line() } else { Ok(()) })
    }
}

impl Printing<'_> {
    async fn follow(&mut self) -> Result<()> {
        let (contact, job) = (self.contact, self.job);
        let (mut seen, mut pauses, mut lost) = (Seen::default(), RELIST_PAUSES.into_iter(), 0);
        let mut watch = pin!(Fuse::terminated());
        loop {
            if watch.is_terminated() {
                watch.set(contact.request(Request::Watch { job, seen }).fuse());
            }
            let (mut has_ended, mut is_behind) = (false, false);
            if let Ok(reply) = tokio::time::timeout(LOOK_INTERVAL, &mut watch).await {
                let progress = match reply? {
                    Reply::Progress(progress) => *progress,
                    other => return Err(Error::failed(Error::from_reply(other))),
                };
                (seen, self.failed) = (progress.seen, progress.status.closures.failed);
                (has_ended, is_behind) =
                    (progress.status.state.has_ended(), progress.saves.len() >= MANY_SAVES);
                progress.saves.into_iter().for_each(|save| self.take(save));
            }
            if !has_ended {
                // A block that cannot be fetched is listed again once its holder has been evicted.
                if self.next_look <= Instant::now() || self.outlets.iter().all(Outlet::is_sound) {
                    self.print_ready().await?;
                }
                if !is_behind {
                    tokio::time::sleep(WATCH_PAUSE).await;
                }
                continue;
            }
            while let Some((&turn, _)) = self.waiting.first_key_value() {
                self.turn = turn;
                let Err(why) = self.print_turn().await? else { continue };
                if let Some(pause) = pauses.next() {
                    tokio::time::sleep(pause).await;
                    seen = Seen::default();
                    break;
                }
                output::error(&format!("cannot fetch the output of {}: {why}", text::name(&self.name())));
                self.finish_turn()?;
                lost += 1;
            }
            if self.waiting.is_empty() {
                return if lost == 0 { Ok(()) } else { Err(Error::silent(Exit::Failed)) };
            }
        }
    }

    fn take(&mut self, Save { path, block }: Save) {
        let turn =
            stream_of(&path).and_then(|(stream, key)| Some(2 * self.printer.positions.get(key)? + stream));
        if let Some(turn) = turn.filter(|&turn| !self.is_printed[turn]) {
            self.waiting.insert(turn, block);
        }
    }

    async fn print_ready(&mut self) -> Result<()> {
        while let Some((&first, _)) = self.waiting.range(self.turn..).next() {
            if first == self.turn {
                if self.print_turn().await?.is_ok() {
                    continue;
                }
            } else if self.passed >= self.failed || Instant::now() < self.next_look {
                break;
            } else if self.turn + 2 <= first && self.has_failed().await? {
                (self.turn, self.passed) = (self.turn / 2 * 2 + 2, self.passed + 1);
                continue;
            }
            self.next_look = Instant::now() + LOOK_INTERVAL;
            break;
        }
        Ok(())
    }

    /// A status lists only the first few failures.
    async fn has_failed(&self) -> Result<bool> {
        let reply = self.contact.request(Request::Why { job: self.job, name: self.name() }).await?;
        Ok(matches!(reply, Reply::Why(explanation) if explanation.state == BlockState::Failed))
    }

    /// The inner error is one after which the turn may be tried again.
    async fn print_turn(&mut self) -> Result<std::result::Result<(), String>> {
        let (block, outlet) = (&self.waiting[&self.turn], &self.outlets[self.turn % 2]);
        let fetched = outlet.download(self.contact, block).await?;
        if fetched.is_ok() {
            self.finish_turn()?;
        }
        Ok(fetched)
    }

    fn finish_turn(&mut self) -> Result<()> {
        self.waiting.remove(&self.turn);
        self.is_printed[self.turn] = true;
        self.turn += 1;
        self.outlets[(self.turn - 1) % 2].end_block()
    }

    fn name(&self) -> TypedName {
        TypedName { family: "Command".to_owned(), segments: self.printer.keys[self.turn / 2].clone() }
    }
}
