//! The `ride-node` program: its arguments, its signals, and what it prints.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::{Args, Parser, Subcommand, value_parser};
use ride_site::JobId;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use crate::daemon::{Daemon, Options};
use crate::folder::{default_dir, default_slots, ticket_path};
use crate::net::SeekError;
use crate::net::address::Listen;
use crate::ticket::Ticket;

const SLOTS_MAX: i64 = 4096;
const LABEL_BYTES_MAX: usize = 200;
/// These threads only move and encrypt bytes.
const NETWORK_THREADS_MAX: u32 = 4;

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
    /// Found a network, or join one with a ticket
    Join(Join),
}

#[derive(Args)]
struct Join {
    /// A ticket, or a file that holds one. Without it the node rejoins the network that its folder remembers,
    /// or founds one
    #[arg(env = "RIDE_TICKET", hide_env_values = true)]
    ticket: Option<String>,
    /// The node's folder [default: $RIDE_DIR, else ~/.local/state/ride/HOST]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Where to listen [default: every interface, on a free port that the folder remembers]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Listen>,
    /// How many closures to run at once; 0 only indexes and stores [default: the usable cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=SLOTS_MAX))]
    slots: Option<u32>,
    /// The cluster of nearby nodes to be in [default: the founder's]
    #[arg(long, value_name = "NAME", value_parser = label)]
    cluster: Option<String>,
    /// A tag for this node; may be repeated
    #[arg(long = "tag", value_name = "TAG", value_parser = label)]
    tags: Vec<String>,
    /// The lowest number to give a job
    #[arg(long, hide = true, default_value_t = 1, value_parser = value_parser!(u64).range(..1 << 62))]
    first_job: u64,
    /// Print only errors, and leave when standard input closes
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

/// The whole of `ride-node`.
pub fn main() -> ExitCode {
    crate::supervise_if_asked();
    let Command::Join(join) = Arguments::parse().command;
    let level = if join.exit_with_stdin { LevelFilter::ERROR } else { LevelFilter::WARN };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().with_default_directive(level.into()).from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .log_internal_errors(false)
        .init();

    let threads = default_slots().div_ceil(2).min(NETWORK_THREADS_MAX) as usize;
    let runtime =
        match tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => return fail(&error.into(), BROKE),
        };
    let status = runtime.block_on(run(join));
    // A transfer that a frozen peer holds up must not hold up the exit.
    runtime.shutdown_background();
    status
}

async fn run(join: Join) -> ExitCode {
    let quiet = join.exit_with_stdin;
    let started = async {
        let stop = watch_for_stop(join.exit_with_stdin)?;
        let daemon = stop.run_until_cancelled(Daemon::start(options(join)?)).await.transpose()?;
        anyhow::Ok((daemon, stop))
    };
    let (daemon, stop) = match started.await {
        Ok((Some(daemon), stop)) => (daemon, stop),
        Ok((None, _)) => return ExitCode::SUCCESS,
        Err(error) if matches!(error.downcast_ref(), Some(SeekError::NoAnswer(_))) => {
            return fail(&error, NO_ANSWER);
        }
        Err(error) => return fail(&error, REFUSED),
    };
    if !quiet {
        // Nobody may be reading, and that is no reason to stop.
        io::stdout().write_all(greeting(&daemon).as_bytes()).ok();
    }
    if stop.run_until_cancelled(daemon.node.stopped()).await.is_some() {
        return fail(&anyhow::anyhow!("the node stopped on an internal error"), BROKE);
    }
    if !quiet {
        writeln!(io::stderr(), "Leaving the network. Interrupt again to exit at once.").ok();
    }
    daemon.leave().await;
    ExitCode::SUCCESS
}

fn options(join: Join) -> anyhow::Result<Options> {
    let ticket = match join.ticket.as_deref() {
        // An empty argument is a script's `$(cat ticket)` gone wrong, and must not found a second network.
        Some("") if std::env::args_os().any(|argument| argument.is_empty()) => bail!("the ticket is empty"),
        None | Some("") => None,
        Some(ticket) => Some(Ticket::read(ticket)?),
    };
    Ok(Options {
        ticket,
        dir: join.dir.map_or_else(default_dir, Ok)?,
        listen: join.listen.unwrap_or_default(),
        slots: join.slots.unwrap_or_else(default_slots),
        cluster: join.cluster,
        tags: join.tags,
        first_job: JobId(join.first_job),
    })
}

/// The first signal cancels the token, and the second ends the process.
fn watch_for_stop(exit_with_stdin: bool) -> io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let by_signal = stop.clone();
    tokio::spawn(async move {
        let mut next = async || {
            tokio::select! {
                _ = terminate.recv() => SignalKind::terminate(),
                _ = interrupt.recv() => SignalKind::interrupt(),
            }
        };
        next().await;
        by_signal.cancel();
        std::process::exit(128 + next().await.as_raw_value());
    });
    if exit_with_stdin {
        let by_stdin = stop.clone();
        std::thread::Builder::new().name("stdin".into()).spawn(move || {
            io::copy(&mut io::stdin(), &mut io::sink()).ok();
            by_stdin.cancel();
        })?;
    }
    Ok(stop)
}

fn greeting(Daemon { me, ticket, dir, founded, .. }: &Daemon) -> String {
    format!(
        "Node {id} {did} the network, in {cluster} with {slots} slot{s}, at {addresses}.\n\
         To add a node, run:\n\n    ride-node join {ticket}\n\n\
         The ticket is also in {file}. Whoever has it can run code on every node.\n",
        id = me.id,
        did = if *founded { "founded" } else { "joined" },
        cluster = me.cluster,
        slots = me.slots,
        s = if me.slots == 1 { "" } else { "s" },
        addresses = me.addresses.join(", "),
        file = ticket_path(dir).display(),
    )
}

fn label(text: &str) -> Result<String, String> {
    if text.is_empty() || text.len() > LABEL_BYTES_MAX || text.contains(char::is_control) {
        return Err(format!("it must have 1 to {LABEL_BYTES_MAX} bytes, and no control character"));
    }
    Ok(text.into())
}

fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    writeln!(io::stderr(), "error: {error:#}").ok();
    status.into()
}
