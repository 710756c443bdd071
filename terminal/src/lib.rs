//! The `ride` command: compiles programs, submits them, writes what they save, and asks nodes about jobs.
//!
//! Results go to standard output; progress and errors go to standard error. Nothing here prints with
//! `println!` or `eprintln!`, which panic on a closed pipe: see [`output`].

mod accounts;
mod additions;
mod alloc;
pub mod answers;
mod applications;
mod args;
mod attach;
mod clean;
mod commentary;
mod contact;
mod control;
mod dashboard;
mod disk;
mod dry_run;
mod each;
mod error;
mod failures;
mod fence;
mod find;
mod fold;
mod gear;
mod get;
mod graph;
mod host;
mod import;
mod input;
mod listings;
mod logs;
mod manual;
mod mpirun;
mod network;
mod originals;
mod output;
mod program;
mod program_disk;
mod progress;
mod queues;
pub mod report;
mod runs;
mod saves;
mod sensors;
mod settings;
mod submit;
mod summary;
mod target;
mod text;
mod top;
mod transcripts;
mod upload;
mod volunteers;
mod watch;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use ride_node::Dashboard;
use ride_site::Control;
use tokio::runtime::{Builder, Runtime};
use tracing_subscriber::EnvFilter;

use args::{Cli, Command};
use contact::Contact;
use error::{Error, Result};
use program::Openness;

/// The command lines of the programs that are installed beside this one, for completions and manual pages.
pub type Siblings = [fn() -> clap::Command; 2];

pub fn main(siblings: Siblings, serve: Dashboard<Contact>) -> ExitCode {
    output::heed_no_color();
    let words = Vec::from_iter(std::env::args_os());
    let words = mpirun::with_options_spelt_out(&words)
        .unwrap_or_else(|| dashboard::with_address_spelt_out(args::with_queries_last(words)));
    let cli = Cli::parse_from(words);
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("off")))
        .with_ansi(console::colors_enabled_stderr())
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
    let outcome = runtime_for(&cli.command).map_err(Error::failed).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli, siblings, serve));
        // Dropping it would wait for a transfer that was abandoned while it blocked on a disk.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(Error::report, |()| ExitCode::SUCCESS)
}

/// `submit` mostly waits for its node, and handing each answer to another thread would take longer than the answer.
fn runtime_for(command: &Command) -> std::io::Result<Runtime> {
    match command {
        Command::Submit { into: None, .. } => Builder::new_current_thread().enable_all().build(),
        _ => Runtime::new(),
    }
}

async fn dispatch(
    Cli { command, place, json }: Cli,
    siblings: Siblings,
    serve: Dashboard<Contact>,
) -> Result<()> {
    let programs = || [Cli::command()].into_iter().chain(siblings.map(|command| command())).collect();
    match command {
        Command::Run { job, size, web } => {
            submit::run(&place, &job, &size, web.open(serve, json).await?, json).await
        }
        Command::Each(args) => each::each(&place, *args, json).await,
        Command::Watch(args) => watch::watch(&place, *args, json).await,
        Command::Fold(args) => fold::fold(&place, args, json).await,
        Command::Mpirun(args) => mpirun::mpirun(&place, *args, json).await,
        Command::Submit { job: args, into: Some(job), detach, .. } => {
            additions::submit_into(&place, job, &args.source, detach, json).await
        }
        Command::Submit { job, open, detach, .. } => {
            submit::submit(&place, &job, open.into(), detach, json).await
        }
        Command::App(command) => applications::command::app(&place, command, json).await,
        Command::Put { job, name, path } => additions::put(&place, job, name, &path, json).await,
        Command::Close { job } => control::control(&place, job, Control::Close, json).await,
        Command::Check { source, open } => {
            program::check(&source, Openness::AsWritten { is_open: open }, source.executors()?, json)
        }
        Command::Graph { source, open } => graph::graph(&source, Openness::AsWritten { is_open: open }),
        Command::Import(args) => import::import(&args),
        Command::Completions { shell, program } => manual::completions(programs(), shell, &program),
        Command::Manual { folder } => manual::write_pages(programs(), &folder),
        Command::Header => output::print(ride_node::local::C_HEADER),
        Command::Wait { job } => control::wait(&place, job, json).await,
        Command::Cancel { job } => control::control(&place, job, Control::Cancel, json).await,
        Command::Suspend { job } => control::control(&place, job, Control::Suspend, json).await,
        Command::Resume { job } => control::control(&place, job, Control::Resume, json).await,
        Command::Clean { jobs, all } => clean::clean(&place, jobs, all, json).await,
        Command::Get { job, name, output, wait } => {
            get::get(&place, job, name, output.as_deref(), wait).await
        }
        Command::Find(args) => find::find(&place, args, json).await,
        Command::Jobs => listings::jobs(&place, json).await,
        Command::Status { job } => listings::status(&place, job, json).await,
        Command::Report(args) => report::report(&place, args, json).await,
        Command::Nodes => listings::nodes(&place, json).await,
        Command::Invite(args) => volunteers::invite(&place, args, json).await,
        Command::Volunteers => volunteers::volunteers(&place, json).await,
        Command::Top(args) => top::top(&place, args, json).await,
        Command::Sensors(args) => sensors::sensors(&place, args, json).await,
        Command::User(command) => accounts::users::user(&place, command, json).await,
        Command::Token(command) => accounts::tokens::token(&place, command, json).await,
        Command::Login(args) => accounts::login::login(&place, args, json).await,
        Command::Logout => accounts::login::logout().await,
        Command::Whoami => accounts::login::whoami(&place, json).await,
        Command::Queues(command) => queues::run(&place, command, json).await,
        Command::Alerts => settings::alerts(&place, json).await,
        Command::Config(command) => settings::config(&place, command, json).await,
        Command::Alloc(args) => alloc::alloc(&place, args, json).await,
        Command::Why { job, name } => why::why(&place, job, name, json).await,
        Command::Logs { job, name, follow } => logs::logs(&place, job, name, follow, json).await,
    }
}
