//! The command line. The doc comments here are the `--help` text.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};
use ride_monitor::notifications::Recipient;
use ride_node::equipment::Configuration;
use ride_site::{JobId, Reuse, Terms, TypedName};

use crate::error::Error;
use crate::submit::Wishes;

const NODES_MAX: i64 = 256;
const SLOTS_MAX: i64 = 4096;

/// Runs dataflow programs, on this machine or on a network of nodes.
#[derive(Parser)]
#[command(name = "ride", version, after_help = EXIT_STATUSES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub place: Place,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

const EXIT_STATUSES: &str = "Exit status: 0 done; 1 the job failed or is stuck; 2 refused before anything ran; 3 no node answers, or it has no majority.";

#[derive(Args)]
pub struct Place {
    /// A node's folder [default: $RIDE_DIR], or where `run` keeps its runs [default: .ride]
    #[arg(long, global = true, display_order = 101)]
    pub dir: Option<PathBuf>,
    /// Reach a node over the network: a ticket or a token, or a file that holds one
    #[arg(long, global = true, conflicts_with = "dir", display_order = 102)]
    pub ticket: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program on this machine, with no set-up
    Run {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        size: RunSize,
        #[command(flatten)]
        web: crate::dashboard::Args,
    },
    /// Run a program on a joined network
    Submit {
        #[command(flatten)]
        job: JobArgs,
        /// Print the job's id and return; `ride wait` writes what it saves
        #[arg(long, conflicts_with = "dry_run")]
        detach: bool,
        /// Start an open job, which takes closures and blocks from any terminal until `ride close`
        #[arg(long, conflicts_with = "dry_run")]
        open: bool,
        /// Add the program to this open job, and return once the job has taken it
        #[arg(long, value_name = "JOB", value_parser = job_id)]
        #[arg(conflicts_with_all = ["open", "fail_fast", "resume", "dry_run", "mail", "webhook", "queue", "priority"])]
        #[arg(conflicts_with = "volunteers")]
        into: Option<JobId>,
    },
    /// Run one command for each matching file, or for each line, with no program
    Each(Box<crate::each::Args>),
    /// Run an MPI program on slots that are reserved together, across nodes
    Mpirun(Box<crate::mpirun::Args>),
    /// Run another program unchanged, and react to the files, lines, programs and connections that it makes
    Watch(Box<crate::watch::Args>),
    /// Print a sequence of events with its repeats folded
    Fold(crate::fold::Args),
    /// Upload, list and run applications: programs with their code, under a name
    #[command(subcommand)]
    App(crate::applications::command::Command),
    /// Add a block to an open job
    Put {
        #[arg(value_parser = job_id)]
        job: JobId,
        #[arg(value_parser = block_name)]
        name: TypedName,
        /// A file, a folder, or - for standard input
        path: PathBuf,
    },
    /// Let an open job end, once nothing more can run
    Close {
        #[arg(value_parser = job_id)]
        job: JobId,
    },
    /// Check a program, and run nothing
    Check {
        #[command(flatten)]
        source: Source,
        /// Check it as `submit --open` and `submit --into` do, with every family open
        #[arg(long)]
        open: bool,
    },
    /// Print a program's rules as a graph in Graphviz's DOT language
    #[command(after_help = "Example:\n  ride graph main.ride | dot -Tsvg > rules.svg")]
    Graph {
        #[command(flatten)]
        source: Source,
        /// Read it as `submit --open` and `submit --into` do, with every family open
        #[arg(long)]
        open: bool,
    },
    /// Print a program that replays a WfFormat workflow, with scaled run times and sizes
    #[command(after_help = "Example:\n  ride import montage.json | ride run -")]
    Import(crate::import::Args),
    /// Print ride.h, for C and C++ programs that you compile yourself
    Header,
    /// Attach to a job, and write what it saves relative to the current folder
    Wait {
        #[arg(value_parser = job_id)]
        job: JobId,
    },
    /// List the jobs
    Jobs,
    #[command(flatten)]
    Queues(crate::queues::Command),
    /// Show a job's progress by rule, its failures, and what is stuck
    Status {
        #[arg(value_parser = job_id)]
        job: JobId,
    },
    /// Tell where a job's time and resources went, and what held it up
    Report(crate::report::Args),
    /// List the network's members
    Nodes,
    /// Make, list or revoke invitations for volunteers' machines
    Invite(crate::volunteers::InviteArgs),
    /// List the volunteers, with their ratings
    Volunteers,
    /// Show every node's load and the jobs that run, live on a terminal
    Top(crate::top::Args),
    /// Show the recent history of a node's sensors, or of the whole network's
    Sensors(crate::sensors::Args),
    /// List the recent alerts, and whether each was delivered
    Alerts,
    /// Set or show the network's settings: its queues, sensors, their plug-ins, and alerts
    #[command(subcommand)]
    Config(crate::settings::Command),
    /// Add, list, change and remove accounts
    #[command(subcommand)]
    User(crate::accounts::users::Command),
    /// Make, list and revoke the tokens that give a terminal an account's rights
    #[command(subcommand)]
    Token(crate::accounts::tokens::Command),
    /// Sign in with a password, from a prompt or standard input, and keep a token for later commands
    Login(crate::accounts::login::Args),
    /// Revoke and remove the token of `ride login`
    Logout,
    /// Tell whom the network takes this terminal for
    Whoami,
    /// Add nodes from Slurm or over ssh while there is work for them
    Alloc(crate::alloc::Args),
    /// Print the output of a job's closures
    Logs {
        #[arg(value_parser = job_id)]
        job: JobId,
        /// Only that of the closure which makes this block, such as Part.2, or of those which make Part.*
        #[arg(value_parser = selection)]
        name: Option<Selection>,
        /// Keep printing until the closure or the job ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Print a block that is kept, saved or of an open family
    Get {
        #[arg(value_parser = job_id)]
        job: JobId,
        #[arg(value_parser = block_name)]
        name: TypedName,
        /// Write it here instead, which a folder needs
        #[arg(short, long, value_name = "PATH")]
        output: Option<PathBuf>,
        /// Wait until the block exists, or never can
        #[arg(short, long)]
        wait: bool,
    },
    /// Tell how a block was made and what holds it, or what it waits for
    Why {
        #[arg(value_parser = job_id)]
        job: JobId,
        #[arg(value_parser = block_name)]
        name: TypedName,
    },
    /// Search the names and labels of blocks, and the closures that wait
    #[command(after_help = QUERIES)]
    Find(FindArgs),
    /// End a job and all its processes
    Cancel {
        #[arg(value_parser = job_id)]
        job: JobId,
    },
    /// Start no more of a job's closures, and let the running ones finish
    Suspend {
        #[arg(value_parser = job_id)]
        job: JobId,
    },
    /// Let a suspended job go on
    Resume {
        #[arg(value_parser = job_id)]
        job: JobId,
    },
    /// Remove the data of jobs that have ended, and what --resume could reuse of them
    Clean {
        /// Only these, even if they have kept results
        #[arg(value_name = "JOB", value_parser = job_id)]
        jobs: Vec<JobId>,
        /// Also those with kept results, or with saves that no terminal has written
        #[arg(long, conflicts_with = "jobs")]
        all: bool,
    },
    /// Print a script that teaches a shell to complete commands and options
    #[command(
        after_help = "Example:\n  ride completions bash > ~/.local/share/bash-completion/completions/ride"
    )]
    Completions {
        shell: clap_complete::Shell,
        /// For ride, ride-node or ride-sim
        #[arg(default_value = "ride")]
        program: String,
    },
    /// Write the manual pages of ride, ride-node and ride-sim
    #[command(after_help = "Example:\n  ride manual ~/.local/share/man/man1")]
    Manual {
        /// Where to write them
        folder: PathBuf,
    },
}

const QUERIES: &str = "\
Queries:
  frame hot                    both words, in the name or the labels
  '\"frame hot\"'  'fra*'        a phrase; the beginning of a word
  'hot OR cold'  frame -hot    also AND, NOT and parentheses
  'Tile.3.*'  Tile.3.4         a name pattern; a whole name
  'family:Tile size:>1000000'  the fields are name, family, label, size, state, maker, node and job
  state:waiting                the closures that lack inputs
  '*'                          everything";

#[derive(Args)]
pub struct FindArgs {
    /// Words, name patterns and fields, all of which must match
    #[arg(required = true)]
    pub query: Vec<String>,
    /// Only in this job
    #[arg(long, value_parser = job_id)]
    pub job: Option<JobId>,
    /// List at most so many, by job and in name order
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    pub limit: u64,
}

/// Moves the words of `find`'s query behind a `--`, so that one may start with a minus and options may follow it.
pub fn with_queries_last(args: Vec<OsString>) -> Vec<OsString> {
    const WITH_VALUE: [&str; 4] = ["--dir", "--ticket", "--job", "--limit"];
    let (mut options, mut words, mut rest) = (Vec::new(), Vec::new(), args.iter().skip(1));
    while let Some(arg) = rest.next() {
        if arg == "--" {
            words.extend(rest.by_ref());
        } else if arg.as_encoded_bytes().starts_with(b"--") || arg == "-h" {
            options.push(arg);
            options.extend(WITH_VALUE.iter().any(|option| arg == option).then(|| rest.next()).flatten());
        } else {
            words.push(arg);
        }
    }
    match words.split_first() {
        Some((&command, query)) if command == "find" => {
            let head = args.first().into_iter().chain([command]).chain(options).cloned();
            head.chain(["--".into()]).chain(query.iter().copied().cloned()).collect()
        }
        _ => args,
    }
}

#[derive(Args)]
pub struct Source {
    /// The program, or - for standard input
    pub file: PathBuf,
    /// Override a param
    #[arg(long = "set", value_name = "ID=VALUE", value_parser = setting)]
    pub sets: Vec<(String, String)>,
    /// A node's configuration, which names plug-ins [default: $RIDE_CONFIG, else ~/.config/ride/node.toml]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl Source {
    /// The names of the plug-ins in the configuration.
    pub fn executors(&self) -> crate::error::Result<Vec<String>> {
        let configuration = Configuration::load(self.config.as_deref());
        Ok(configuration.map_err(|error| Error::refused(format!("{error:#}")))?.executors())
    }
}

#[derive(Args)]
pub struct JobArgs {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub flags: JobFlags,
}

#[derive(Args)]
pub struct JobFlags {
    /// End the job at its first failure
    #[arg(long)]
    pub fail_fast: bool,
    /// Reuse the results of earlier jobs' closures whose code and inputs are unchanged
    #[arg(long)]
    pub resume: bool,
    /// With --resume: list what would run first and why, and run nothing
    #[arg(long, requires = "resume")]
    pub dry_run: bool,
    /// Submit to this queue [default: the network's default one]
    #[arg(long, value_name = "NAME")]
    pub queue: Option<String>,
    /// A higher one goes first; above 0 it counts only among your own jobs, unless you operate the queue
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub priority: i32,
    /// Let volunteers run its closures. Every result is made twice, or with =spot-check only some of a trusted host's
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    #[arg(value_parser = crate::volunteers::checking)]
    pub volunteers: Option<ride_trust::Checking>,
    /// Send mail to this address when the job starts and ends; may be repeated
    #[arg(long, value_name = "ADDRESS")]
    pub mail: Vec<String>,
    /// Post to this URL when the job starts and ends; may be repeated
    #[arg(long, value_name = "URL")]
    pub webhook: Vec<String>,
}

/// The nodes of a run on this machine.
#[derive(Args)]
pub struct RunSize {
    /// Start this many node processes on loopback, instead of an embedded node
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=NODES_MAX))]
    pub nodes: Option<u32>,
    /// How many closures each node runs at once [default: the number of cores]
    #[arg(short = 'j', long, value_name = "N", value_parser = value_parser!(u32).range(1..=SLOTS_MAX))]
    pub slots: Option<u32>,
}

impl RunSize {
    pub fn is_allowed(&self) -> bool {
        self.nodes.is_none_or(|nodes| i64::from(nodes) <= NODES_MAX)
            && self.slots.is_none_or(|slots| i64::from(slots) <= SLOTS_MAX)
    }
}

impl JobFlags {
    pub fn terms(&self) -> Terms {
        Terms {
            queue: self.queue.clone(),
            priority: self.priority,
            volunteers: self.volunteers,
            ..Terms::default()
        }
    }

    pub fn wishes(&self) -> Wishes {
        let mail = self.mail.iter().cloned().map(Recipient::Mail);
        let recipients = mail.chain(self.webhook.iter().cloned().map(Recipient::Webhook)).collect();
        Wishes { terms: self.terms(), recipients, fail_fast: self.fail_fast, reuse: self.reuse() }
    }

    pub fn reuse(&self) -> Reuse {
        match (self.resume, self.dry_run) {
            (false, _) => Reuse::Nothing,
            (true, false) => Reuse::Resume,
            (true, true) => Reuse::DryRun,
        }
    }
}

/// Whose logs to show.
#[derive(Clone)]
pub enum Selection {
    /// The closure that makes this block.
    One(TypedName),
    /// Those with a result whose name has more segments after these. A scatter is one of them.
    Under(TypedName),
}

pub fn selection(text: &str) -> Result<Selection, String> {
    // To a published closure, its publisher's result is a family of its own.
    let name = |text: &str| match text.starts_with('@') {
        true => Ok(TypedName { family: text.to_owned(), segments: Default::default() }),
        false => block_name(text),
    };
    match text.strip_suffix(".*") {
        Some(start) => name(start).map(Selection::Under),
        None => name(text).map(Selection::One),
    }
}

pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (id, value) = text.split_once('=').ok_or("write it as ID=VALUE, such as N=100")?;
    Ok((id.to_owned(), value.to_owned()))
}

pub fn job_id(text: &str) -> Result<JobId, &'static str> {
    text.parse().map(JobId).map_err(|_| "a job's id is a number; `ride jobs` lists them")
}

fn block_name(text: &str) -> Result<TypedName, String> {
    ride_closure::parse_name(text).map(|(family, segments)| TypedName { family, segments })
}
