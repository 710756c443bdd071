//! An attached terminal: it follows a job to its end, writes its saves and answers its loads.
//!
//! Transfers run beside the watch, so a large save delays neither a failure's report nor Ctrl-C. A save that
//! cannot be written stops nothing else.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::{Fuse, FusedFuture, FutureExt};
use futures::stream::FuturesUnordered;
use ride_node::local::original;
use ride_site::{Control, JobId, JobState, JobStatus, Linked, Progress, Reply, Request, Seen};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::MissedTickBehavior;

use crate::commentary::Commentary;
use crate::contact::Contact;
use crate::disk::Sent;
use crate::error::{Error, Exit, Result};
use crate::fence::Fence;
use crate::saves::Saves;
use crate::summary::{self, Outcome};
use crate::watch::{News, take_stops};
use crate::{mpirun, output, text, upload};

/// How many files travel at once, in each direction.
pub const TRANSFERS_MAX: usize = 16;
/// With more transfers than this in the queue, the terminal asks for no more.
const QUEUE_MAX: usize = 4096;
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// Before each new try of the final saves. Together they outlast the eviction of a keeper that has gone silent.
pub const RELIST_PAUSES: [Duration; 5] = [ms(500), ms(1500), ms(3000), ms(5000), ms(6000)];
/// The saves are written by then, so it is not worth a long wait to say so.
const COLLECT_TIME_MAX: Duration = Duration::from_secs(5);

pub struct Attachment {
    pub job: JobId,
    /// When, if it was this terminal that submitted the job.
    pub submitted: Option<Instant>,
    /// Whether to write the saves.
    pub writes: bool,
    /// The `--dir` by which the user's other commands would find the job.
    pub dir: Option<PathBuf>,
    /// What this terminal has linked for the job.
    pub linked: Vec<Arc<Linked>>,
    /// If the program is not the user's own.
    pub fence: Option<Arc<Fence>>,
    pub sent: Arc<Sent>,
    /// If this terminal watches a program, which has the screen while the job is open.
    pub news: Option<UnboundedSender<News>>,
}

/// What cancels the job.
pub enum Interrupts {
    /// They no longer end the process.
    Signals(Vec<Signal>),
    Passed(UnboundedReceiver<()>),
}

/// How a job ended, for this terminal.
pub struct Ending {
    /// Its `elapsed` runs to the last save.
    pub status: JobStatus,
    unwritten_saves: u64,
}

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

impl Attachment {
    fn is_onlooker(&self) -> bool {
        self.fence.as_ref().is_some_and(|fence| fence.is_onlooker)
    }
}

impl Interrupts {
    pub fn on(kinds: &[SignalKind]) -> Result<Self> {
        let signals: std::io::Result<_> = kinds.iter().map(|&kind| signal(kind)).collect();
        signals.map(Self::Signals).map_err(|error| Error::failed(format!("cannot catch Ctrl-C: {error}")))
    }

    pub async fn next(&mut self) {
        match self {
            Self::Signals(signals) => {
                _ = futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())))
                    .await
            }
            Self::Passed(interrupts) => {
                if interrupts.recv().await.is_none() {
                    std::future::pending().await
                }
            }
        }
    }
}

/// Follows the job until it has ended and its saves are written.
pub async fn attach(
    contact: &Contact,
    attachment: Attachment,
    interrupts: &mut Interrupts,
) -> Result<Ending> {
    let job = attachment.job;
    let ending = follow(contact, &attachment, interrupts).await.map_err(|error| match error.exit {
        Exit::NoNode => error.advise(format!("`ride wait {job}` attaches again once a node is back")),
        _ => error,
    })?;
    if attachment.writes && ending.unwritten_saves == 0 && !attachment.is_onlooker() {
        // If this fails, the network only keeps the saves for longer.
        let _ = tokio::time::timeout(COLLECT_TIME_MAX, contact.request(Request::Collected(job))).await;
    }
    Ok(ending)
}

async fn follow(contact: &Contact, attachment: &Attachment, interrupts: &mut Interrupts) -> Result<Ending> {
    let job = attachment.job;
    let mut commentary = Commentary::new(attachment);
    let (mut saves, mut writing) = (Saves::default(), FuturesUnordered::new());
    saves.fence.clone_from(&attachment.fence);
    let (mut loads, mut loading) = (VecDeque::new(), FuturesUnordered::new());
    let (mut seen, mut linked) = (Seen::default(), attachment.linked.clone());
    // The job does not know that these are links if no node sees them.
    linked.iter().for_each(|linked| saves.originals.add(original::path(linked)));
    // Set once the final list is whole.
    let mut end = None;
    let (mut pause, mut relist_pauses) = (None, RELIST_PAUSES.into_iter());
    let mut watch = pin!(Fuse::terminated());
    let mut cancel = pin!(Fuse::terminated());
    let mut cancelling = false;
    // An MPI job's output takes the place of the bars.
    let (mut relay, mut relayed) = (pin!(Fuse::terminated()), None);
    let mut redraw = tokio::time::interval(REDRAW_INTERVAL);
    redraw.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        while writing.len() < TRANSFERS_MAX
            && let Some(write) = saves.next_write()
        {
            writing.push(write.carry_out(contact));
        }
        while loading.len() < TRANSFERS_MAX
            && let Some((path, in_place)) = loads.pop_front()
        {
            loading.push(upload::answer_load(contact, job, path, in_place, &attachment.fence));
        }
        if let Some(is_complete) = end.take_if(|_| writing.is_empty()) {
            if is_complete {
                saves.remove_unlisted();
            }
            pause = relist_pauses.next().filter(|_| saves.has_failed_downloads());
            if pause.is_none() {
                break;
            }
            seen = Seen::default();
            saves.begin_list();
        }
        if end.is_none() && watch.is_terminated() && saves.queued() + loads.len() <= QUEUE_MAX {
            watch.set(progress(contact, job, seen, pause.take()).fuse());
        }
        tokio::select! {
            progress = &mut watch => {
                let mut progress = mpirun::recast(crate::each::recast(progress?));
                for stop in take_stops(&mut progress.saves) {
                    attachment.news.as_ref().map(|news| news.send(News::Stop(stop)));
                }
                if progress.status.terms.gang.is_some() && relayed.is_none() {
                    relay.set(mpirun::relay(contact, job).fuse());
                    (relayed, saves.sent) = (Some(Ok(())), Some((job, attachment.sent.clone())));
                }
                if progress.status.state.has_ended() && !relay.is_terminated() {
                    tokio::select! {
                        ended = &mut relay => relayed = Some(ended),
                        () = interrupts.next() => return Err(Error::failed(format!("interrupted; `ride wait {job}` prints the output again"))),
                    }
                }
                if progress.seen.generation != seen.generation {
                    saves.begin_list();
                    loads.clear();
                }
                seen = progress.seen;
                progress.originals.iter().for_each(|path| saves.originals.add(OsStr::from_bytes(path)));
                progress.links.iter().for_each(|path| saves.originals.add(path));
                let links = HashSet::<_>::from_iter(progress.links);
                let wanted = progress.loads.into_iter().filter(|_| !attachment.is_onlooker());
                loads.extend(wanted.map(|path| (path.clone(), links.contains(&path))));
                if attachment.writes {
                    saves.list(progress.saves);
                }
                if progress.status.state.has_ended() {
                    end = Some(ran_to_its_end(&progress.status));
                    loads.clear();
                    loading.clear();
                }
                commentary.update(progress.status);
            }
            ended = &mut relay => relayed = Some(ended),
            Some(written) = writing.next() => saves.finish(written?),
            Some(loaded) = loading.next() => linked.extend(loaded?),
            reply = &mut cancel => match reply? {
                Reply::Done => {}
                other => return Err(Error::failed(Error::from_reply(other))),
            },
            () = interrupts.next() => {
                if cancelling || end.is_some() {
                    return Err(Error::failed(format!("interrupted; `ride wait {job}` writes what job {job} saved")));
                }
                cancelling = true;
                output::note(&format!("cancelling job {job}; Ctrl-C again leaves at once"));
                cancel.set(contact.request(Request::Control(job, Control::Cancel)).fuse());
            }
            _ = redraw.tick(), if relayed.is_none() => commentary.redraw(saves.queued() + writing.len() + loads.len() + loading.len()),
        }
    }
    relayed.transpose()?;
    let mut status = commentary.status().expect("the loop ends only after a status");
    upload::fail_if_changed(&mut status, linked).await;
    Ok(Ending { status, unwritten_saves: saves.conclude() })
}

pub async fn progress(
    contact: &Contact,
    job: JobId,
    seen: Seen,
    pause: Option<Duration>,
) -> Result<Progress> {
    if let Some(pause) = pause {
        tokio::time::sleep(pause).await;
    }
    match contact.request(Request::Watch { job, seen }).await? {
        Reply::Progress(progress) => Ok(*progress),
        // The job was admitted, so this is no refusal "before anything ran".
        other => Err(Error::failed(Error::from_reply(other))),
    }
}

impl Ending {
    /// Prints the last words, and gives the command's outcome.
    pub fn report(mut self, json: bool) -> Result<()> {
        output::say(&summary::remainder(&self.status));
        if self.unwritten_saves > 0 {
            let (saves, job) = (text::count(self.unwritten_saves, "save"), self.status.job);
            output::error(&format!(
                "{saves} could not be written; `ride wait {job}` writes the job's saves again"
            ));
            if self.status.state == JobState::Done {
                self.status.state = JobState::Failed;
            }
        }
        output::say(&(summary::headline(&self.status) + "\n"));
        let printed = if json { output::print_json(&Outcome::of(&self.status)) } else { Ok(()) };
        if self.status.state == JobState::Done { printed } else { Err(Error::silent(Exit::Failed)) }
    }
}

/// If not, its list of saves may be short only because its replay had not come far, or the list was lost.
fn ran_to_its_end(status: &JobStatus) -> bool {
    status.state != JobState::Cancelled && status.remark.is_none()
}
