//! The `ride-node` program: its arguments, its signals, and what it prints.

use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Args, Parser, Subcommand, value_parser};
use futures::future::OptionFuture;
use ride_access::Grant;
use ride_site::volunteer::Miss;
use ride_site::{Event, JobId, Standing, Tuning};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use crate::daemon::{Daemon, Entry, Options};
use crate::equipment::slurm::{Allocation, UNLIMITED};
use crate::equipment::{Configuration, Equipment, parse_size};
use crate::folder::{default_node_dir, default_slots, ticket_path};
use crate::mailbox::STACK_BYTES;
use crate::net::SeekError;
use crate::net::address::Listen;
use crate::seeker::is_member;
use crate::stay::{TemporaryDir, parse_duration};
use crate::ticket::Ticket;
use crate::volunteer::{self, Hours, Pledge};
use crate::web_port::{Dashboard, WebAddress, WebPort};
use crate::web_tls::WebTls;
use crate::{Client, console, stay};

const SLOTS_MAX: i64 = 4096;
const LABEL_BYTES_MAX: usize = 200;
const TICKET_BYTES_MAX: u64 = 64 << 10;
/// These threads only move and encrypt bytes.
const NETWORK_THREADS_MAX: u32 = 4;
/// A shorter wait for the network is not worth a line.
const WAIT_TIME_QUIET: Duration = Duration::from_millis(1500);
/// How long the second signal allows for writing the books.
const HALT_TIME_MAX: Duration = Duration::from_secs(1);

const BROKE: u8 = 1;
const REFUSED: u8 = 2;
const NO_ANSWER: u8 = 3;

/// Runs a node of a RiDE network.
#[derive(Parser)]
#[command(name = "ride-node", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Found a network, or join one with a ticket. A volunteer's ticket makes it a volunteer
    Join(Join),
}

#[derive(Args)]
struct Join {
    /// A ticket, a file that holds one, or - for the first line of standard input. Without it the node rejoins the
    /// network that its folder remembers, or founds one
    #[arg(env = "RIDE_TICKET", hide_env_values = true)]
    ticket: Option<String>,
    /// The node's folder [default: $RIDE_DIR, else ~/.local/state/ride/HOST]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Use a new folder within --dir or $TMPDIR, and remove it in the end
    #[arg(long, conflicts_with = "take_over")]
    temporary: bool,
    /// Where to listen [default: every interface, on a free port that the folder remembers]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Listen>,
    /// Serve the dashboard, its API and /metrics, and print a link to them
    #[arg(long, value_name = "HOST:PORT")]
    web: Option<WebAddress>,
    #[command(flatten)]
    tls: WebTls,
    /// How many closures to run at once; 0 only indexes and stores [default: the usable cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=SLOTS_MAX))]
    slots: Option<u32>,
    /// The cluster of nearby nodes to be in [default: the Slurm allocation's, else the founder's]
    #[arg(long, value_name = "NAME", value_parser = label)]
    cluster: Option<String>,
    /// A tag for this node; may be repeated
    #[arg(long = "tag", value_name = "TAG", value_parser = label)]
    tags: Vec<String>,
    /// Leave before this time is over, such as 4h, and take no closure that would outlast it [default: the Slurm
    /// allocation's]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    lifetime: Option<Duration>,
    /// Leave once no closure has run for this time, such as 5m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    idle_exit: Option<Duration>,
    /// What its closures may reserve together, such as 64G [default: the machine's, within the cgroup's limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// A file that names plug-ins and devices [default: $RIDE_CONFIG, else ~/.config/ride/node.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// As a volunteer, work only in these local hours, such as 'mon-fri 18-8' or sat,sun; may be repeated
    #[arg(long, value_name = "HOURS")]
    hours: Vec<Hours>,
    /// As a volunteer, start all code through this command, such as that of a virtual machine
    #[arg(long, value_name = "COMMAND")]
    wrapper: Option<String>,
    /// As a volunteer, the platform that its wrapper gives code, such as windows-x86_64 [default: this machine's]
    #[arg(long, value_name = "NAME", value_parser = label)]
    platform: Option<String>,
    /// Become the only voter of a network that has lost most of its voters for good. If they are still running
    /// anywhere, this splits the network in two
    #[arg(long)]
    take_over: bool,
    /// Pass blocks through sockets even to nodes and terminals on this machine, which otherwise take them from the disk
    #[arg(long, env = "RIDE_SOCKETS_ONLY", value_parser = clap::builder::FalseyValueParser::new())]
    sockets_only: bool,
    /// The folder of an earlier run's node, whose results jobs may reuse; may be repeated
    #[arg(long, hide = true, value_name = "NODE_DIR")]
    inherit: Vec<PathBuf>,
    /// Do not look for GPUs and OpenCL devices
    #[arg(long, hide = true)]
    no_probe: bool,
    /// Leave GPUs and the like to another node on this machine
    #[arg(long, hide = true)]
    no_exclusive_devices: bool,
    /// Keep no receipts, to measure what they cost
    #[arg(long, hide = true)]
    no_receipts: bool,
    /// Measure nothing, to learn what that costs
    #[arg(long, hide = true)]
    no_monitoring: bool,
    /// The number of a new network's first job
    #[arg(long, hide = true, default_value_t = 1, value_parser = value_parser!(u64).range(..1 << 62))]
    first_job: u64,
    /// Print only errors, and halt when standard input closes
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
    /// Leave in good order when standard input closes
    #[arg(long, hide = true)]
    leave_with_stdin: bool,
}

/// Why the node is to stop.
enum Stop {
    /// SIGTERM or Ctrl-C, by its number.
    Leave(i32),
    Halt,
}

/// For completions and manual pages.
pub fn command_line() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

/// The whole of `ride-node`.
pub fn main(dashboard: Dashboard<Client>) -> ExitCode {
    crate::supervise_if_asked();
    crate::serve_opencl_if_asked();
    crate::serve_mpi_if_asked();
    let Command::Join(join) = Arguments::parse().command;
    let level = if join.exit_with_stdin { LevelFilter::ERROR } else { LevelFilter::WARN };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().with_default_directive(level.into()).from_env_lossy())
        .with_writer(|| console::Stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .log_internal_errors(false)
        .init();

    let status = start(join, dashboard).unwrap_or_else(|error| fail(&error, REFUSED));
    console::flush();
    status
}

/// Whether this process must print no secret. Slurm puts a job's output in a file, which others may be able to read.
pub fn prints_for_others() -> bool {
    Allocation::of_this_process().is_some()
}

fn start(mut join: Join, dashboard: Dashboard<Client>) -> anyhow::Result<ExitCode> {
    let ends = join.lifetime.map(|lifetime| Instant::now() + lifetime);
    // Before anything else reads standard input.
    let ticket = read_ticket(join.ticket.as_deref())?;
    ticket.iter().try_for_each(Ticket::check_for_node)?;
    let mut temporary = join.temporary.then(|| TemporaryDir::new(join.dir.as_deref())).transpose()?;
    join.dir = temporary.as_ref().and_then(TemporaryDir::path).or(join.dir);
    let threads = default_slots().div_ceil(2).min(NETWORK_THREADS_MAX) as usize;
    Ok(
        match tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
        {
            Ok(runtime) => {
                let status = runtime.block_on(run(join, ticket, ends, temporary.as_mut(), dashboard));
                // A transfer that a frozen peer holds up must not hold up the exit.
                runtime.shutdown_background();
                status
            }
            Err(error) => fail(&error.into(), BROKE),
        },
    )
}

async fn run(
    join: Join,
    ticket: Option<Ticket>,
    ends: Option<Instant>,
    mut temporary: Option<&mut TemporaryDir>,
    dashboard: Dashboard<Client>,
) -> ExitCode {
    let quiet = join.exit_with_stdin;
    // A launcher keeps what a temporary node prints in a file too.
    let hides_ticket = join.temporary || prints_for_others();
    let mut stops = match watch_for_stops(&join) {
        Ok(stops) => stops,
        Err(error) => return fail(&error.into(), BROKE),
    };
    match volunteering(&join, ticket.as_ref()) {
        Ok(None) => {}
        Ok(Some(options)) => return serve_as_volunteer(options, ends, stops).await,
        Err(error) => return fail(&error, REFUSED),
    }
    let web = match OptionFuture::from(join.web.as_ref().map(|web| WebPort::open(web, &join.tls)))
        .await
        .transpose()
    {
        Ok(web) => web,
        Err(error) => return fail(&error, REFUSED),
    };
    let mut daemon = tokio::select! {
        started = async { Daemon::start(spawn_blocking(move || options(join, ticket, ends)).await??).await } => match started {
            Ok(daemon) => daemon,
            Err(error) => return fail_to_start(&error),
        },
        _ = stops.recv() => return ExitCode::SUCCESS,
    };
    let began = Instant::now();
    let waits =
        (!quiet).then(|| AbortOnDropHandle::new(tokio::spawn(tell_of_waits(daemon.node.standing.clone()))));
    let serve = async {
        // It does not wait for the network, since it can show what the node waits for.
        if let Some(web) = web {
            console::print(web.serve(
                dashboard,
                daemon.folder.path(),
                Client::of(&daemon.node),
                hides_ticket,
            )?);
        }
        let ticket = daemon.admitted().await?;
        if !quiet {
            console::print(greeting(&daemon, (!hides_ticket).then_some(&ticket)));
        }
        anyhow::Ok(daemon.node.ended().await)
    };
    let (stop, failure) = tokio::select! {
        served = serve => (None, served.err()),
        stop = stops.recv() => (stop, None),
    };
    drop(waits);
    if let Some(temporary) = &mut temporary {
        temporary.note_leave(
            daemon.me.working_time().map_or(Duration::ZERO, |time| began.elapsed().saturating_sub(time)),
        );
    }
    if let Some(Stop::Leave(_)) = stop {
        if !quiet {
            console::tell("Handing over and leaving the network. Interrupt again to exit at once.");
        }
        daemon.node.tell(Event::Leave);
    } else {
        daemon.node.tell(Event::Halt);
    }
    let second_signal = loop {
        let stop = tokio::select! { stop = stops.recv() => stop, _ = daemon.node.ended() => None };
        let Some(stop) = stop else { break None };
        daemon.node.tell(Event::Halt);
        if let Stop::Leave(signal) = stop {
            break Some(signal);
        }
    };
    if let Some(dir) = temporary.filter(|_| is_needed(&daemon)).and_then(TemporaryDir::keep) {
        console::tell(format!("The network still needs this node's folder, so it stays: {}", dir.display()));
    }
    if let Some(signal) = second_signal {
        timeout(HALT_TIME_MAX, daemon.close()).await.ok();
        return ExitCode::from(128 + signal as u8);
    }
    match (daemon.close().await, failure) {
        (false, _) => fail(&anyhow!("the node stopped on an internal error"), BROKE),
        (true, Some(error)) => fail_to_start(&error),
        (true, None) => ExitCode::SUCCESS,
    }
}

/// `None` if the node is to be a member.
fn volunteering(join: &Join, ticket: Option<&Ticket>) -> anyhow::Result<Option<volunteer::Options>> {
    let dir =
        join.dir.clone().map_or_else(|| default_node_dir(Allocation::of_this_process().as_ref()), Ok)?;
    if !ticket
        .map_or(Pledge::path(&dir).exists(), |ticket| matches!(ticket.grant(), Some(Grant::Invitation(_))))
    {
        ensure!(
            join.hours.is_empty() && join.wrapper.is_none() && join.platform.is_none(),
            "--hours, --wrapper and --platform are for volunteers, whose ticket comes from `ride invite --volunteer`"
        );
        return Ok(None);
    }
    ensure!(
        !join.take_over && join.cluster.is_none() && join.web.is_none() && join.idle_exit.is_none(),
        "a volunteer's ticket cannot join as a member, and --cluster, --take-over, --web and --idle-exit are for members"
    );
    let wrapper =
        join.wrapper.as_deref().map(shell_words::split).transpose().context("cannot read --wrapper")?;
    ensure!(wrapper.as_ref().is_none_or(|words| !words.is_empty()), "--wrapper is empty");
    // A later start may be in another folder, and lack the variable.
    let settled = |(at, word): (usize, String)| match std::path::absolute(&word) {
        Ok(file) if file.is_file() && (at > 0 || word.contains('/')) => {
            file.to_str().map_or(word, str::to_owned)
        }
        _ => word,
    };
    let config =
        join.config.clone().or(std::env::var_os("RIDE_CONFIG").filter(|it| !it.is_empty()).map(Into::into));
    let pledge = Pledge {
        ticket: ticket.map(Ticket::to_string),
        slots: join.slots,
        memory: join.memory,
        hours: join.hours.clone(),
        wrapper: wrapper.into_iter().flatten().enumerate().map(settled).collect(),
        config: config.map(std::path::absolute).transpose()?,
        was_welcomed: false,
        platform: join.platform.clone(),
        tags: join.tags.clone(),
    };
    Ok(Some(volunteer::Options {
        pledge,
        dir,
        probes_devices: !join.no_probe,
        is_quiet: join.exit_with_stdin,
    }))
}

async fn serve_as_volunteer(
    options: volunteer::Options,
    ends: Option<Instant>,
    mut stops: mpsc::UnboundedReceiver<Stop>,
) -> ExitCode {
    let leave = async {
        tokio::select! { _ = stops.recv() => {}, Some(()) = OptionFuture::from(ends.map(|end| sleep_until(end.into()))) => {} }
    };
    match volunteer::serve(options, leave).await {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(Miss::NoAnswer(why))) => {
            fail(&anyhow!("cannot volunteer, since no member answers: {why}"), NO_ANSWER)
        }
        Ok(Err(Miss::Refused(why))) => fail(&anyhow!("the network refuses this volunteer: {why}"), REFUSED),
        Err(error) => fail(&error, REFUSED),
    }
}

/// Says what the node waits for whenever that changes, and when the wait is over.
async fn tell_of_waits(mut standing: watch::Receiver<Option<Standing>>) {
    let mut told = None;
    loop {
        if told.is_none() {
            if standing.wait_for(|now| matches!(now, Some(Standing::Waiting(_)))).await.is_err() {
                return;
            }
            let over = async { standing.wait_for(is_member).await.is_ok() };
            match timeout(WAIT_TIME_QUIET, over).await {
                Ok(true) => continue,
                Ok(false) => return,
                Err(_) => {}
            }
        }
        let now = standing.borrow_and_update().clone();
        match now {
            Some(Standing::Waiting(text)) if told.as_ref() != Some(&text) => {
                console::tell(format!("Waiting: {}", told.insert(text)));
                sleep(WAIT_TIME_QUIET).await;
            }
            Some(Standing::Member) if told.take().is_some() => console::tell("The wait is over."),
            _ if standing.changed().await.is_err() => return,
            _ => {}
        }
    }
}

/// Whether it has not been let go from cluster-0, and so may have a vote or the only copy of a result.
fn is_needed(Daemon { node, me, .. }: &Daemon) -> bool {
    let view = node.services.view.borrow();
    view.as_ref().is_some_and(|view| view.member(me.id).is_some() && view.roll().first_cluster == me.cluster)
}

fn read_ticket(argument: Option<&str>) -> anyhow::Result<Option<Ticket>> {
    Ok(match argument {
        // An empty argument is a script's `$(cat ticket)` gone wrong, and must not found a second network.
        Some("") if std::env::args_os().any(|argument| argument.is_empty()) => bail!("the ticket is empty"),
        None | Some("") => None,
        Some("-") => {
            let mut line = String::new();
            io::stdin().lock().take(TICKET_BYTES_MAX).read_line(&mut line).ok();
            ensure!(!line.trim().is_empty(), "the first line of standard input has no ticket");
            Some(line.parse()?)
        }
        Some(ticket) => Some(Ticket::read(ticket)?),
    })
}

fn options(join: Join, ticket: Option<Ticket>, ends: Option<Instant>) -> anyhow::Result<Options> {
    // The nodes of a `ride run` end with it, whatever it runs in.
    let allocation = Allocation::of_this_process().filter(|_| !join.exit_with_stdin);
    let configuration = Configuration::load(join.config.as_deref())?.with_memory(join.memory);
    let survey = if join.exit_with_stdin { Equipment::new } else { Equipment::for_daemon };
    let mut equipment = survey(&configuration, !join.no_probe);
    if join.no_exclusive_devices {
        equipment = equipment.without_exclusive_devices();
    }
    for (what, why) in equipment.gear.lacks.iter().filter(|_| !join.exit_with_stdin) {
        let comfort = if what == ride_overlay::ISOLATION { " Only accounts' jobs need it." } else { "" };
        console::tell(format!("This node lacks {what}: {why}.{comfort}"));
    }
    Ok(Options {
        ticket,
        dir: join.dir.map_or_else(|| default_node_dir(allocation.as_ref()), Ok)?,
        listen: join.listen.unwrap_or_default(),
        slots: join.slots.unwrap_or_else(default_slots),
        cluster: join.cluster,
        allocation_cluster: allocation.as_ref().map(Allocation::cluster),
        ends: ends.or_else(|| allocation.as_ref().map(stay::end_of)),
        idle_exit: join.idle_exit,
        tags: join.tags,
        equipment: equipment.into(),
        first_job: JobId(join.first_job),
        inherit: join.inherit,
        take_over: join.take_over,
        sockets_only: join.sockets_only,
        tuning: Tuning { receipts: !join.no_receipts, monitoring: !join.no_monitoring, ..Tuning::default() },
    })
}

fn watch_for_stops(join: &Join) -> io::Result<mpsc::UnboundedReceiver<Stop>> {
    let (sender, stops) = mpsc::unbounded_channel();
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit()] {
        let (mut signals, sender) = (signal(kind)?, sender.clone());
        let stop =
            move || if kind == SignalKind::quit() { Stop::Halt } else { Stop::Leave(kind.as_raw_value()) };
        tokio::spawn(async move { while signals.recv().await.is_some() && sender.send(stop()).is_ok() {} });
    }
    if join.exit_with_stdin || join.leave_with_stdin {
        let stop =
            if join.exit_with_stdin { Stop::Halt } else { Stop::Leave(SignalKind::hangup().as_raw_value()) };
        std::thread::Builder::new().name("stdin".into()).spawn(move || {
            io::copy(&mut io::stdin(), &mut io::sink()).ok();
            sender.send(stop).ok();
        })?;
    }
    Ok(stops)
}

fn greeting(Daemon { me, folder, entry, .. }: &Daemon, ticket: Option<&Ticket>) -> String {
    let file = ticket_path(folder.path()).display().to_string();
    let lives = me.lifetime.filter(|&lifetime| lifetime < UNLIMITED / 2).map_or(String::new(), |lifetime| {
        let seconds = Duration::from_secs(lifetime.as_secs_f64().round() as u64);
        format!(" It leaves within {}.", humantime::format_duration(seconds))
    });
    format!(
        "Node {id} {did} the network, in {cluster} with {slots} slot{s}, at {addresses}.{lives}\n\
         To add a node, run:\n\n    ride-node join {argument}\n\n\
         The ticket is {also}in {file}. Whoever has it can run code on every node.\n",
        id = me.id,
        did = match entry {
            Entry::Founded => "founded",
            Entry::Joined => "joined",
            Entry::Rejoined => "rejoined",
        },
        cluster = me.cluster,
        slots = me.slots,
        s = if me.slots == 1 { "" } else { "s" },
        addresses = me.addresses.join(", "),
        argument = ticket.map_or_else(|| shell_words::quote(&file).into_owned(), Ticket::to_string),
        also = if ticket.is_some() { "also " } else { "" },
    )
}

fn label(text: &str) -> Result<String, String> {
    if text.is_empty() || text.len() > LABEL_BYTES_MAX || text.contains(char::is_control) {
        return Err(format!("it must have 1 to {LABEL_BYTES_MAX} bytes, and no control character"));
    }
    Ok(text.into())
}

fn fail_to_start(error: &anyhow::Error) -> ExitCode {
    fail(
        error,
        if matches!(error.downcast_ref(), Some(SeekError::NoAnswer(_))) { NO_ANSWER } else { REFUSED },
    )
}

fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    console::tell(format!("error: {error:#}"));
    status.into()
}
