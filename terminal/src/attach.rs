//! An attached terminal: it follows a job to its end, writes its saves and answers its loads.
//!
//! Transfers run beside the watch, so a large save delays neither a failure's report nor Ctrl-C. A save that
//! cannot be written stops nothing else.

use std::collections::VecDeque;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::{Fuse, FusedFuture, FutureExt};
use futures::stream::FuturesUnordered;
use ride_node::{Client, ClientError};
use ride_overlay::NodeId;
use ride_site::{JobId, JobState, JobStatus, Progress, Reply, Request, Save, Seen};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::MissedTickBehavior;

use crate::error::{Error, Exit, Result};
use crate::output::{self, error_line, note_line};
use crate::progress::Display;
use crate::report::{self, Outcome};
use crate::saves::{Places, save};
use crate::text;

/// How many files travel at once.
pub const TRANSFERS_MAX: usize = 16;
/// With more transfers than this in the queue, the terminal asks for no more.
const QUEUE_MAX: usize = 4096;
const SAVE_ERRORS_SHOWN_MAX: u64 = 10;
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// The signals that cancel the job. Once this exists, they no longer end the process.
pub struct Interrupts(Vec<Signal>);

/// How a job ended, for this terminal.
pub struct Ending {
    /// Its `elapsed` runs to the last save.
    pub status: JobStatus,
    unwritten_saves: u64,
}

impl Interrupts {
    pub fn on(kinds: &[SignalKind]) -> Result<Self> {
        let signals: std::io::Result<_> = kinds.iter().map(|&kind| signal(kind)).collect();
        signals.map(Self).map_err(|error| Error::failed(format!("cannot catch Ctrl-C: {error}")))
    }

    pub async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// Follows the job until it has ended and its saves are written. `submitted` is given if this terminal
/// submitted it.
pub async fn attach(
    client: &Client,
    (job, origin): (JobId, NodeId),
    submitted: Option<Instant>,
    mut interrupts: Interrupts,
) -> Result<Ending> {
    let mut view = View::new(submitted);
    let mut queue = VecDeque::new();
    let mut transfers = FuturesUnordered::new();
    let mut places = Places::default();
    let mut seen = Seen::default();
    let mut watch = pin!(Fuse::terminated());
    let mut cancel = pin!(Fuse::terminated());
    let mut cancelling = false;
    let mut redraw = tokio::time::interval(REDRAW_INTERVAL);
    redraw.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        while transfers.len() < TRANSFERS_MAX
            && let Some(transfer) = queue.pop_front()
        {
            match &transfer {
                Transfer::Save(Save { path, .. }) if !places.take(Path::new(path)) => {
                    view.save_failed(&format!(
                        "cannot write {path}: another save of this job is at that place, inside it or around it"
                    ));
                }
                _ => transfers.push(carry_out(client, job, origin, transfer)),
            }
        }
        if view.has_ended() && transfers.is_empty() {
            break;
        }
        if !view.has_ended() && watch.is_terminated() && queue.len() <= QUEUE_MAX {
            watch.set(client.request(Request::Watch { job, origin, seen }).fuse());
        }
        tokio::select! {
            reply = &mut watch => {
                let Progress { status, saves, loads, seen: now_seen } = match reply? {
                    Reply::Progress(progress) => *progress,
                    // The job was admitted, so this is no refusal "before anything ran".
                    other => return Err(Error::failed(Error::from_reply(other))),
                };
                seen = now_seen;
                view.answers_loads |= !loads.is_empty();
                queue.extend(loads.into_iter().map(|(load, path)| Transfer::Load { load, path }));
                queue.extend(saves.into_iter().map(Transfer::Save));
                view.update(status);
            }
            Some(outcome) = transfers.next() => {
                if let Some(why) = outcome? {
                    view.save_failed(&why);
                }
            }
            reply = &mut cancel => match reply? {
                Reply::Done => {}
                other => return Err(Error::failed(Error::from_reply(other))),
            },
            () = interrupts.next() => {
                if cancelling || view.has_ended() {
                    return Err(Error::failed(format!("interrupted; `ride wait {job}` writes what job {job} saved")));
                }
                cancelling = true;
                view.display.say(&note_line(&format!("cancelling job {job}; Ctrl-C again leaves at once")));
                cancel.set(client.request(Request::Cancel { job, origin }).fuse());
            }
            _ = redraw.tick() => view.redraw(queue.len() + transfers.len()),
        }
    }
    let status = view.status().expect("the loop ends only after a status");
    Ok(Ending { status, unwritten_saves: view.unwritten_saves })
}

impl Ending {
    /// Prints the last words, and gives the command's outcome.
    pub fn report(mut self, json: bool) -> Result<()> {
        output::say(&report::remainder(&self.status));
        if self.unwritten_saves > 0 {
            let (saves, job) = (text::count(self.unwritten_saves, "save"), self.status.job);
            let message =
                format!("{saves} could not be written; `ride wait {job}` writes the job's saves again");
            output::say(&error_line(&message));
            if self.status.state == JobState::Done {
                self.status.state = JobState::Failed;
            }
        }
        output::say(&(report::headline(&self.status) + "\n"));
        let printed = if json { output::print_json(&Outcome::of(&self.status)) } else { Ok(()) };
        if self.status.state == JobState::Done { printed } else { Err(Error::silent(Exit::Failed)) }
    }
}

enum Transfer {
    Save(Save),
    Load { load: u64, path: String },
}

/// Gives the reason if a save could not be written. A load that cannot be read fails its closure instead.
async fn carry_out(
    client: &Client,
    job: JobId,
    origin: NodeId,
    transfer: Transfer,
) -> Result<Option<String>> {
    match transfer {
        Transfer::Save(Save { path, block }) => match save(client, &block, Path::new(&path)).await {
            Err(ClientError::Failed(why)) if why.contains(&path) => Ok(Some(why)),
            Err(ClientError::Failed(why)) => Ok(Some(format!("cannot write {path}: {why}"))),
            saved => Ok(saved.map(|()| None)?),
        },
        Transfer::Load { load, path } => {
            let block = match client.upload(Path::new(&path)).await {
                Err(ClientError::Failed(why)) => Err(why),
                uploaded => Ok(uploaded?),
            };
            // It is refused if the job has ended meanwhile, which the watch tells of.
            client.request(Request::Loaded { job, origin, load, block }).await?;
            Ok(None)
        }
    }
}

/// What the user has been shown.
struct View {
    display: Display,
    submitted: Option<Instant>,
    /// The last status, and when it came.
    latest: Option<(JobStatus, Instant)>,
    unwritten_saves: u64,
    /// If so, what the job waits for from outside is this terminal, and that is no news to its user.
    answers_loads: bool,
}

impl View {
    fn new(submitted: Option<Instant>) -> Self {
        Self { display: Display::new(), submitted, latest: None, unwritten_saves: 0, answers_loads: false }
    }

    fn has_ended(&self) -> bool {
        self.latest.as_ref().is_some_and(|(status, _)| status.state != JobState::Running)
    }

    fn update(&mut self, status: JobStatus) {
        let before = self.latest.as_ref().map(|(status, _)| status);
        for failure in status.failures.iter().skip(before.map_or(0, |before| before.failures.len())) {
            self.display.say(&format!("{} {}", output::error_label(), report::failure(failure)));
        }
        if let Some(remark) = &status.remark {
            if status.state == JobState::Failed {
                self.display.say(&error_line(remark));
            } else if !self.answers_loads && before.is_none_or(|before| before.remark != status.remark) {
                self.display.say(&note_line(remark));
            }
        }
        self.latest = Some((status, Instant::now()));
    }

    fn save_failed(&mut self, why: &str) {
        self.unwritten_saves += 1;
        if self.unwritten_saves <= SAVE_ERRORS_SHOWN_MAX {
            self.display.say(&error_line(why));
        }
    }

    /// The last status, with its clock run on to now.
    fn status(&self) -> Option<JobStatus> {
        let (status, received) = self.latest.as_ref()?;
        let elapsed = self.submitted.map_or(status.elapsed + received.elapsed(), |at| at.elapsed());
        Some(JobStatus { elapsed, ..status.clone() })
    }

    fn redraw(&mut self, transfers: usize) {
        if let Some(status) = self.status() {
            self.display.show(&status, transfers);
        }
    }
}
