//! Keeping watch: from the sources' notes to the job's blocks, and from the job and the user to the program.

use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{Fuse, FusedFuture, FutureExt};
use ride_closure::{Plan, Value};
use ride_site::{Added, Control, JobId, Request};
use ride_watch::sources::{Content, Finish, Note, Sighting, Sources};
use ride_watch::{Course, DEPARTURE, Experiment, Made};
use tempfile::TempPath;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::feed::{self, Bytes, Feed};
use super::signals::{Signals, is_interrupt};
use super::{Args, News, Stop, stop};
use crate::additions::add;
use crate::contact::Contact;
use crate::error::{Error, Result};
use crate::{output, text};

/// `timeout` and others signal a process and then its group, and the second is no wish to cancel the job.
const ECHO_TIME: Duration = Duration::from_millis(200);
const LOSSES_SHOWN_MAX: u64 = 10;
const NOTES_MAX: usize = 1024;

pub struct Vigil<'a> {
    pub args: &'a Args,
    pub experiment: &'a Experiment,
    pub plan: &'a Plan,
    pub sources: Sources,
    pub notes: UnboundedReceiver<Note>,
    /// It closes when the job has ended.
    pub from_job: UnboundedReceiver<News>,
    pub signals: Signals,
    pub interrupt: UnboundedSender<()>,
}

#[derive(Default)]
pub struct Outcome {
    /// The command's.
    pub status: Option<ExitStatus>,
    /// Whether a rule lacks an event's bytes.
    pub is_faulty: bool,
}

/// The vigil once the job is admitted.
struct Run<'a> {
    vigil: Vigil<'a>,
    job: JobId,
    course: Course<'a, Bytes>,
    /// Gone if the job takes no more.
    feed: Option<Feed>,
    /// Whether the job would miss events, so that it must not end as if it had all.
    is_broken: bool,
    sources_left: usize,
    /// When the program ended, or the user asked for the end of a watch that has none.
    ended_at: Option<Instant>,
    /// Whether a reaction has stopped the program, or the user the watch.
    is_cut_short: bool,
    losses: u64,
    outcome: Outcome,
}

impl Vigil<'_> {
    /// Returns once the program and the job have both ended.
    pub async fn keep(mut self) -> Outcome {
        let mut is_wanted = true;
        let (contact, job) = loop {
            tokio::select! {
                news = self.from_job.recv() => match news {
                    Some(News::Admitted(contact, job)) if is_wanted => break (contact, job),
                    Some(_) => {}
                    None => return Outcome::default(),
                },
                signal = self.signals.next() => if is_interrupt(signal) {
                    is_wanted = false;
                    let _ = self.interrupt.send(());
                },
            }
        };
        output::say(&format!(
            "job {job} watches {}\n",
            text::harmless(&self.args.subject().unwrap_or_default())
        ));
        self.sources.start(job.to_string());
        let feed = Feed::new();
        let mut run = Run {
            job,
            course: Course::new(self.experiment),
            feed: None,
            is_broken: false,
            sources_left: self.sources.count(),
            ended_at: None,
            is_cut_short: false,
            losses: 0,
            outcome: Outcome::default(),
            vigil: self,
        };
        run.feed = feed.map_err(|error| run.fail(&error)).ok();
        run.follow(&contact).await;
        run.outcome
    }
}

impl Run<'_> {
    async fn follow(&mut self, contact: &Contact) {
        let (job, plan) = (self.job, self.vigil.plan);
        // One request at a time, so that the blocks keep their order and the close comes last.
        let mut request = pin!(Fuse::terminated());
        request.set(listen_for_stops(contact, job, plan).boxed_local().fuse());
        let (mut pause, mut stopping) = (pin!(Fuse::terminated()), pin!(Fuse::terminated()));
        let (mut has_job, mut is_concluded, mut notes) = (true, false, Vec::new());
        while has_job || self.sources_left > 0 || !stopping.is_terminated() {
            if has_job
                && !is_concluded
                && request.is_terminated()
                && (pause.is_terminated() || self.sources_left == 0)
            {
                if let Some((batch, time)) =
                    self.feed.as_mut().map(Feed::batch).and_then(|batch| self.check(batch)).flatten()
                {
                    pause.set(tokio::time::sleep(time).fuse());
                    request.set(async move { feed::send(contact, job, &batch).await }.boxed_local().fuse());
                } else if self.is_broken || self.sources_left == 0 {
                    let control = if self.is_broken { Control::Cancel } else { Control::Close };
                    is_concluded = true;
                    request.set(
                        contact
                            .request(Request::Control(job, control))
                            .map(|reply| reply.map(drop))
                            .boxed_local()
                            .fuse(),
                    );
                }
            }
            tokio::select! {
                _ = self.vigil.notes.recv_many(&mut notes, NOTES_MAX), if self.sources_left > 0 => {
                    notes.drain(..).for_each(|note| self.take(note));
                }
                outcome = &mut request => self.check(outcome).unwrap_or_default(),
                () = &mut pause => {}
                signal = self.vigil.signals.next() => self.signal(signal),
                () = &mut stopping => if self.vigil.args.command.is_empty() {
                    self.finish(Finish::WriterMayGoOn);
                },
                news = self.vigil.from_job.recv(), if has_job => match news {
                    Some(News::Stop(stop)) if !self.is_cut_short && self.ended_at.is_none() && self.sources_left > 0 => {
                        self.stop(&stop);
                        stopping.set(stop_with(self.vigil.args).fuse());
                    }
                    Some(_) => {}
                    None => {
                        has_job = false;
                        request.set(Fuse::terminated());
                        self.lose_job();
                    }
                },
            }
        }
        if self.losses > LOSSES_SHOWN_MAX {
            output::warning(&format!("{} in all lack their bytes", text::count(self.losses, "event")));
        }
    }

    fn take(&mut self, note: Note) {
        match note {
            Note::Seen(sighting, content) => self.see(sighting, content),
            Note::Trouble(trouble) => output::warning(&trouble),
            Note::Broken(why) => self.fail(&Error::failed(why)),
            Note::Unstarted(errno) => {
                let error = std::io::Error::from_raw_os_error(errno);
                self.fail(&Error::failed(format!(
                    "cannot run {}: {error}",
                    self.vigil.args.command[0].display()
                )));
                // As a shell has it.
                self.outcome.status =
                    Some(ExitStatus::from_raw(if errno == libc::ENOENT { 127 << 8 } else { 126 << 8 }));
            }
            Note::Exited(status) => {
                self.outcome.status = Some(ExitStatus::from_raw(status));
                self.finish(Finish::WriterHasEnded);
            }
            Note::Done => self.sources_left -= 1,
        }
        if self.sources_left == 0 && !self.is_broken {
            self.ended_at.get_or_insert_with(Instant::now);
            self.course.end(self.is_cut_short);
        }
        self.course.troubles.drain(..).for_each(|trouble| output::warning(&trouble));
        if let Some(departure) = self.course.departure.take() {
            let mut lines = departure.lines();
            output::warning(lines.next().unwrap_or_default());
            output::say(&String::from_iter(lines.map(|line| text::harmless(line) + "\n")));
            let (segments, content) =
                ([Value::Int(0)].into_iter().collect(), Bytes::Few((departure + "\n").as_bytes().into()));
            self.course.blocks.push(Made { family: DEPARTURE.to_owned(), segments, content: Some(content) });
        }
        let Course { blocks, names, .. } = &mut self.course;
        let fed = self.feed.as_mut().map_or(Ok(()), |feed| {
            feed.take(blocks, names)?;
            if self.sources_left == 0 { feed.end() } else { Ok(()) }
        });
        blocks.clear();
        names.clear();
        self.check(fed);
    }

    fn see(&mut self, Sighting { events, what, order, .. }: Sighting, content: Content) {
        let content = match content {
            Content::Bytes(bytes) => Ok(Bytes::Few(bytes.into())),
            Content::Spooled(path) => TempPath::try_from_path(path)
                .map(|path| Bytes::Spooled(path.into()))
                .map_err(|error| error.to_string()),
            Content::Lost(why) => Err(why),
        };
        if let Err(why) = &content {
            self.losses += 1;
            self.outcome.is_faulty |=
                events.iter().any(|&(event, _)| self.vigil.experiment.is_read(event, self.vigil.plan));
            if self.losses <= LOSSES_SHOWN_MAX {
                output::warning(&format!("{what}, but {why}; its block is skipped"));
            }
        }
        events
            .iter()
            .for_each(|(event, bound)| self.course.see(*event, bound, &what, content.clone().ok(), order));
    }

    fn signal(&mut self, signal: i32) {
        match self.ended_at {
            Some(at) if is_interrupt(signal) && at.elapsed() > ECHO_TIME => _ = self.vigil.interrupt.send(()),
            Some(_) => {}
            None if !self.vigil.args.command.is_empty() => self.vigil.sources.signal(signal),
            None if signal == libc::SIGUSR1 => self.finish(Finish::WriterHasEnded),
            None if is_interrupt(signal) || signal == libc::SIGHUP => {
                output::note(&format!(
                    "the watch ends, and job {} finishes its reactions; Ctrl-C again cancels it",
                    self.job
                ));
                self.finish(Finish::WriterMayGoOn);
            }
            None => {}
        }
    }

    fn stop(&mut self, Stop { name, reason }: &Stop) {
        let (args, reason) =
            (self.vigil.args, reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default());
        self.is_cut_short = true;
        if args.stop_with.is_none() && args.command.is_empty() {
            return output::warning(&format!(
                "{name} ends the watch, but only --stop-with could stop the program{reason}"
            ));
        }
        output::note(&format!("{name} stops the program{reason}"));
        if args.stop_with.is_none() {
            self.vigil.sources.stop();
        }
    }

    fn finish(&mut self, finish: Finish) {
        self.is_cut_short |= finish == Finish::WriterMayGoOn;
        self.ended_at.get_or_insert_with(Instant::now);
        self.vigil.sources.finish(finish);
    }

    fn lose_job(&mut self) {
        self.feed = None;
        if self.vigil.args.command.is_empty() || self.is_broken && self.outcome.status.is_some() {
            self.is_broken |= self.sources_left > 0;
            self.finish(Finish::WriterHasEnded);
        } else if self.ended_at.is_none() {
            output::note("the program goes on without reactions");
        }
    }

    fn check<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.fail(&error)).ok()
    }

    fn fail(&mut self, error: &Error) {
        output::error(&error.to_string());
        (self.feed, self.is_broken, self.outcome.is_faulty) = (None, true, true);
    }
}

async fn listen_for_stops(contact: &Contact, job: JobId, plan: &Plan) -> Result<()> {
    let Some(plan) = stop::rules(plan)?.map(Arc::new) else { return Ok(()) };
    let rules = Added::Program { plan, code_files: Vec::new(), loads: Vec::new() };
    add(contact, job, "the rules that wait for a stop", async |_| Ok(rules.clone())).await
}

async fn stop_with(args: &Args) {
    let Some(command) = &args.stop_with else { return };
    match tokio::process::Command::new("sh").arg("-c").arg(command).stdin(Stdio::null()).status().await {
        Ok(status) if status.success() => {}
        Ok(status) => output::warning(&format!("the command of --stop-with has failed, with {status}")),
        Err(error) => output::warning(&format!("cannot run the command of --stop-with: {error}")),
    }
}
