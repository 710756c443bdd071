//! `run` and `submit`: from a program to a job.

use std::cell::Cell;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use ride_monitor::notifications::Recipient;
use ride_node::Client;
use ride_site::{Control, JobId, JobState, Reply, Request, Reuse, Submission, Terms};
use tokio::signal::unix::SignalKind;
use tokio::sync::mpsc::UnboundedSender;

use crate::args::{JobArgs, JobFlags, Place, RunSize};
use crate::attach::{Attachment, Ending, Interrupts, attach};
use crate::contact::{Contact, Patience, ask};
use crate::dashboard::Web;
use crate::disk::Sent;
use crate::each::Printer;
use crate::error::{Error, Exit, Result};
use crate::fence::Fence;
use crate::host::Host;
use crate::network::Outfit;
use crate::program::{Openness, Program};
use crate::runs::{HALT_TIME_MAX, Inheritance, Record, Run, Runs};
use crate::target::slowly;
use crate::upload::Files;
use crate::watch::{News, Tap};
use crate::{dry_run, gear, output, target, text};

/// A job as the user has asked for it.
pub struct Order<'a> {
    pub program: Program,
    pub flags: &'a JobFlags,
    /// For `each`.
    pub printer: Option<Printer>,
    /// For `watch`.
    pub tap: Option<Tap>,
}

/// What a user may ask of any job, beside its program.
#[derive(Default)]
pub struct Wishes {
    pub terms: Terms,
    pub recipients: Vec<Recipient>,
    pub fail_fast: bool,
    pub reuse: Reuse,
}

/// A job that is about to be submitted.
struct Draft<'a> {
    args: &'a JobFlags,
    /// It lacks its files.
    blank: Submission,
    fence: Option<Arc<Fence>>,
    sent: Arc<Sent>,
    files: Files,
    interrupts: Interrupts,
    printer: Option<Printer>,
    /// How the printer has fared.
    printed: Result<()>,
    news: Option<UnboundedSender<News>>,
}

pub async fn run(place: &Place, args: &JobArgs, size: &RunSize, web: Option<Web>, json: bool) -> Result<()> {
    if place.ticket.is_some() {
        return Err(Error::refused("`ride run` starts its own nodes; `ride submit` takes a ticket"));
    }
    let program = Program::read(&args.source, Openness::Closed, args.source.executors()?)?;
    let order = Order { program, flags: &args.flags, printer: None, tap: None };
    run_here(place, order, size, args.source.config.clone(), web, json).await
}

pub async fn run_here(
    place: &Place,
    order: Order<'_>,
    &RunSize { nodes, slots }: &RunSize,
    config: Option<PathBuf>,
    web: Option<Web>,
    json: bool,
) -> Result<()> {
    ride_node::check_pid_namespace().map_err(|error| Error::refused(error.to_string()))?;
    if order.flags.volunteers.is_some() {
        return Err(Error::refused("--volunteers needs a joined network, which volunteers can reach"));
    }
    if !order.flags.wishes().recipients.is_empty() {
        return Err(Error::refused(
            "--mail and --webhook need a joined network, whose nodes outlast the job",
        ));
    }
    let (args, slots) = (order.flags, slots.unwrap_or_else(ride_node::default_slots));
    let outfit = &Outfit { slots, config, probe: order.program.mentions_devices };
    // The nodes end with this process, so a polite kill had better leave a record of the job.
    let mut draft = Draft::new(order, &[SignalKind::interrupt(), SignalKind::terminate()])?;
    let runs = Runs::at(place);
    if args.dry_run {
        return run_dry(&runs, draft, outfit, json).await;
    }
    let (mut run, lock) = runs.claim(Record::new(&draft.blank.plan, nodes, now()))?;
    let prune = || {
        let runs = runs.clone();
        tokio::task::spawn_blocking(move || runs.prune())
    };
    // A run that resumes reads the old ones for as long as it lasts.
    let pruning = (!args.resume).then(prune);
    let mut host =
        draft.start(&runs, &mut run, lock, outfit).await.inspect_err(|error| run.record_end(Err(error)))?;
    let linger = web.as_ref().map(|web| web.linger);
    let ending = match web.map_or(Ok(()), |web| web.start(run.folder.path(), host.contact())) {
        Ok(()) => draft.run_on(&mut host, &runs).await,
        Err(error) => Err(error),
    };
    run.record_end(ending.as_ref().map(|ending| &ending.status));
    // Whoever has cancelled the job wants the run gone.
    let linger = linger.filter(|_| ending.as_ref().is_ok_and(|end| end.status.state != JobState::Cancelled));
    let outcome = ending.and_then(|ending| draft.report(ending, json));
    if let Some(linger) = linger {
        linger.wait(&mut draft.interrupts).await;
    }
    host.stop().await;
    pruning.unwrap_or_else(prune).await.iter().flatten().for_each(|note| output::note(note));
    outcome
}

/// No code runs, so an embedded node does for any number.
async fn run_dry(runs: &Runs, mut draft: Draft<'_>, outfit: &Outfit, json: bool) -> Result<()> {
    let (mut run, lock) = runs.claim_dry(Record::new(&draft.blank.plan, None, now()))?;
    let ending = async {
        let mut host = draft.start(runs, &mut run, lock, outfit).await?;
        let ending = draft.run_on(&mut host, runs).await;
        host.stop().await;
        ending
    }
    .await;
    run.folder.await_halt(Instant::now() + HALT_TIME_MAX).await;
    if let Err(error) = run.folder.remove() {
        output::note(&error.to_string());
    }
    dry_run::report(&ending?.status, json)
}

pub async fn submit(
    place: &Place,
    args: &JobArgs,
    openness: Openness,
    detach: bool,
    json: bool,
) -> Result<()> {
    let program = Program::read_for_network(&args.source, openness, place).await?;
    let order = Order { program, flags: &args.flags, printer: None, tap: None };
    submit_to(target::node(place).await?, place, order, detach, json).await
}

pub async fn submit_to(
    contact: Contact,
    place: &Place,
    order: Order<'_>,
    detach: bool,
    json: bool,
) -> Result<()> {
    let (args, contact) = (order.flags, contact.with(Patience::ForNode).await);
    let mut draft = Draft::new(order, &[SignalKind::interrupt()])?;
    let submitted = Some(Instant::now());
    let job = draft.admit(&contact, false).await?;
    if detach {
        return print_id(job, json);
    }
    if !args.dry_run && draft.news.is_none() {
        output::say(&format!("job {job} runs {}\n", text::harmless(&draft.blank.plan.file)));
    }
    let attachment = Attachment {
        job,
        submitted,
        writes: !args.dry_run,
        dir: place.dir.clone(),
        linked: draft.files.linked(),
        fence: draft.fence.clone(),
        sent: draft.sent.clone(),
        news: draft.news.clone(),
    };
    let ending = draft.attach(&contact.with(Patience::ForMajority).await, attachment).await?;
    if !args.dry_run {
        return draft.report(ending, json);
    }
    let cleaned = tokio::select! {
        reply = contact.request(Request::Clean { jobs: vec![job], all: false }) => reply,
        () = draft.interrupts.next() => Err(Error::failed("interrupted")),
    };
    if !matches!(cleaned, Ok(Reply::Cleaned { .. })) {
        let cause = cleaned.map_or_else(|error| error, Error::from_reply);
        output::note(&format!("the dry run stays in the network as job {job}: {cause}"));
    }
    dry_run::report(&ending.status, json)
}

impl<'a> Draft<'a> {
    fn new(Order { program, flags, printer, tap }: Order<'a>, signals: &[SignalKind]) -> Result<Self> {
        let (interrupts, news) = match tap {
            Some(Tap { interrupts, news }) => (interrupts, Some(news)),
            None => (Interrupts::on(signals)?, None),
        };
        let (files, fence) = (Files::of(&program), program.fence.clone());
        let (sent, blank) = (program.sent.clone(), flags.wishes().submission(program));
        Ok(Self { args: flags, blank, fence, sent, files, interrupts, printer, printed: Ok(()), news })
    }

    async fn start(&mut self, runs: &Runs, run: &mut Run, lock: File, outfit: &Outfit) -> Result<Host> {
        let start = async {
            let inheritance =
                if self.args.resume { runs.bequeath(run.job).await } else { Inheritance::default() };
            let host = run.host(lock, outfit, inheritance).await?;
            let optional = gear::optional_executors(&self.blank.plan);
            if (outfit.probe || !optional.is_empty())
                && let Ok(view) = host.contact().view().await
            {
                let lacks = gear::lacks(view.members(), |executor| optional.contains(&executor));
                lacks.iter().for_each(|line| output::note(line));
            }
            Ok(host)
        };
        tokio::select! {
            host = start => host,
            () = self.interrupts.next() => Err(Error::failed("interrupted before the job started")),
        }
    }

    async fn run_on(&mut self, host: &mut Host, runs: &Runs) -> Result<Ending> {
        let contact = host.contact().with(Patience::ForMajority).await;
        let ending = async {
            let submitted = Some(Instant::now());
            let job = self.admit(&contact, true).await?;
            let attachment = Attachment {
                job,
                submitted,
                writes: !self.args.dry_run,
                dir: Some(runs.dir.clone()),
                linked: self.files.linked(),
                fence: None,
                sent: self.sent.clone(),
                news: self.news.clone(),
            };
            self.attach(&contact, attachment).await
        };
        tokio::select! {
            ending = ending => ending,
            error = host.wrecked() => Err(error),
        }
    }

    async fn attach(&mut self, contact: &Contact, attachment: Attachment) -> Result<Ending> {
        self.news.iter().for_each(|news| _ = news.send(News::Admitted(contact.clone(), attachment.job)));
        let Some(printer) = &self.printer else {
            return attach(contact, attachment, &mut self.interrupts).await;
        };
        let (ending, printed) = printer.attach(contact, attachment, &mut self.interrupts).await?;
        self.printed = printed;
        Ok(ending)
    }

    fn report(&mut self, ending: Ending, json: bool) -> Result<()> {
        match std::mem::replace(&mut self.printed, Ok(())) {
            // The printer has cancelled it.
            Err(error) if ending.status.state == JobState::Cancelled => Err(error),
            Err(error) if error.exit != Exit::PipeClosed => {
                let _ = ending.report(false);
                Err(error)
            }
            _ => ending.report(json),
        }
    }

    /// An interrupt during admission cancels the job as soon as it has an id.
    async fn admit(&mut self, contact: &Contact, is_alone: bool) -> Result<JobId> {
        let Self { blank, files, interrupts, .. } = self;
        (blank.is_alone, blank.submitted_at) = (is_alone, now());
        let is_sent = Cell::new(false);
        let submit = async |client: &Client| {
            let submission = files.complete(client, blank).await?;
            is_sent.set(true);
            slowly(send(client, submission)).await
        };
        let mut admission = pin!(async {
            contact.call(submit).await.map_err(|error| match error.exit {
                Exit::NoNode if is_sent.get() => {
                    error.advise("`ride jobs` will show whether the job started")
                }
                _ => error,
            })
        });
        tokio::select! {
            admitted = &mut admission => return admitted,
            () = interrupts.next() => {}
        }
        if !is_sent.get() {
            return Err(Error::failed("interrupted before the job started"));
        }
        let cancellation = async {
            let job = admission.await?;
            contact.request(Request::Control(job, Control::Cancel)).await?;
            Ok(job)
        };
        tokio::select! {
            cancelled = cancellation => cancelled,
            () = interrupts.next() => Err(Error::failed("interrupted; `ride jobs` shows whether the job started")),
        }
    }
}

impl Wishes {
    /// It has no files yet.
    pub(crate) fn submission(self, program: Program) -> Submission {
        let Self { terms, recipients, fail_fast, reuse } = self;
        Submission {
            token: token(),
            plan: program.compiled.plan.into(),
            code_files: Vec::new(),
            loads: Vec::new(),
            fail_fast,
            is_alone: false,
            reuse,
            submitted_at: now(),
            recipients,
            terms: Terms { application: program.application, gang: program.gang, ..terms }.into(),
        }
    }
}

pub async fn send(client: &Client, submission: Submission) -> Result<JobId> {
    if submission.fail_fast && submission.terms.volunteers == Some(ride_trust::Checking::SpotCheck) {
        return Err(Error::refused(
            "a job with spot checks cannot end at its first failure, which a wrong unchecked result may cause",
        ));
    }
    match ask(client, Request::Submit(Box::new(submission))).await? {
        Reply::Admitted(job) => Ok(job),
        other => Err(Error::from_reply(other)),
    }
}

pub fn print_id(job: JobId, json: bool) -> Result<()> {
    match json {
        true => output::print_json(&serde_json::json!({ "job": job.to_string() })),
        false => output::print(format!("{job}\n")),
    }
}

/// A random number, by which the voters know a request that is repeated.
pub fn token() -> u64 {
    RandomState::new().hash_one(())
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}
