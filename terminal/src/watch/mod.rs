//! `watch`: what another program does, as the blocks of an open job.
//!
//! The job is submitted and attached like any other. Beside it runs the [`Vigil`], which has the program. Neither's end
//! or failure ends the other, but for a `Stop`.

mod args;
mod feed;
mod signals;
mod stop;
mod vigil;

use ride_closure::Plan;
use ride_site::JobId;
use ride_watch::Experiment;
use ride_watch::sources::{self, Sources};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

pub use self::args::Args;
use self::args::Format;
use self::signals::Signals;
pub use self::stop::{Stop, take_stops};
use self::vigil::{Outcome, Vigil};
use crate::args::Place;
use crate::attach::Interrupts;
use crate::contact::Contact;
use crate::error::{Error, Exit, Result};
use crate::program::{Openness, Program};
use crate::submit::{self, Order};
use crate::{each, output};

/// The reactions that run on this machine yield to the program by so much.
const NICENESS: i32 = 10;

/// How the attached terminal and the vigil reach each other.
pub struct Tap {
    pub news: UnboundedSender<News>,
    /// The vigil has the signals, since they are the program's while that runs.
    pub interrupts: Interrupts,
}

pub enum News {
    Admitted(Contact, JobId),
    Stop(Stop),
}

pub async fn watch(place: &Place, args: Args, json: bool) -> Result<()> {
    let source = &args.job.source;
    if args.net.is_some() || args.audit_rules {
        return describe(&experiment(&mut Program::sketch(source, Openness::Watched)?)?, &args);
    }
    if args.subject().is_none() {
        return Err(Error::refused("there is nothing to watch")
            .advise("give a command after `--`, or --folder, or --audit"));
    } else if args.job.flags.dry_run {
        return Err(Error::refused("a watch has no dry run").advise("`ride check` checks its file"));
    }
    ride_node::check_pid_namespace().map_err(|error| Error::refused(error.to_string()))?;
    let contact = each::network(place, args.local, &args.size).await?;
    let mut program = match contact {
        Some(_) => Program::read_for_network(source, Openness::Watched, place).await?,
        None => Program::read(source, Openness::Watched, source.executors()?)?,
    };
    let (experiment, plan) = (experiment(&mut program)?, Plan::clone(&program.compiled.plan));
    let ((tell, notes), (news, from_job), (interrupt, interrupts)) =
        (unbounded_channel(), unbounded_channel(), unbounded_channel());
    let sources =
        Sources::new(&experiment, &args.setup(), move |note| _ = tell.send(note)).map_err(Error::refused)?;
    // The program has its process by now, and inherits neither of these.
    let signals = Signals::catch()?;
    if !args.command.is_empty() {
        yield_to_program();
    }
    let tap = Tap { news, interrupts: Interrupts::Passed(interrupts) };
    let order = Order { program, flags: &args.job.flags, printer: None, tap: Some(tap) };
    let job = async {
        match contact {
            Some(contact) => submit::submit_to(contact, place, order, false, json).await,
            None => submit::run_here(place, order, &args.size, source.config.clone(), None, json).await,
        }
    };
    let vigil = Vigil {
        args: &args,
        experiment: &experiment,
        plan: &plan,
        sources,
        notes,
        from_job,
        signals,
        interrupt,
    };
    let (job, Outcome { status, is_faulty }) = tokio::join!(job, vigil.keep());
    match (status.filter(|status| !status.success()), job) {
        (Some(status), job) => {
            let _ = job.map_err(Error::report);
            signals::exit_as(status)
        }
        (None, Ok(())) if is_faulty => Err(Error::silent(Exit::Failed)),
        (None, job) => job,
    }
}

fn experiment(program: &mut Program) -> Result<Experiment> {
    program.experiment.take().filter(|experiment| experiment.event_count() > 0).ok_or_else(|| {
        Error::refused(format!("{} names no event", program.compiled.plan.file))
            .advise("add one, as in `event Array.n = written 'out/$f.bin';`")
    })
}

fn describe(experiment: &Experiment, args: &Args) -> Result<()> {
    let Some(format) = args.net else {
        let here = std::env::current_dir()
            .map_err(|error| Error::refused(format!("cannot find the current folder: {error}")))?;
        return output::print(sources::audit_rules(experiment, &here, rustix::process::getuid().as_raw()));
    };
    let net = experiment.net.as_ref().ok_or_else(|| {
        Error::refused(format!("{} has no model", args.job.source.file.display()))
            .advise("`ride fold --model JOB` drafts one")
    })?;
    output::print(match format {
        Format::Pnml => net.pnml(),
        Format::Dot => net.dot(),
    })
}

/// A priority is a thread's own.
fn yield_to_program() {
    use rustix::process::{Pid, getpriority_process, setpriority_process};
    let niceness = getpriority_process(None).unwrap_or(0) + NICENESS;
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    for thread in threads.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)) {
        let _ = setpriority_process(Some(thread), niceness);
    }
}
