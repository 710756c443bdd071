//! The command line of `watch`. The doc comments here are the `--help` text.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use ride_watch::sources::Setup;

use crate::args::{JobArgs, RunSize};

const EXAMPLE: &str = "\
Example, with this in watch.ride:
  event Array.k.step = written 'out/h$step.bin';
  Max.k.step = Array.k.step : 'od -An -tf8 -w8 -v Array | sort -g | tail -1 > Max';
  () = Max.k.step : home.'save max/$step-$k';

  ride watch watch.ride -- ./solver

Exit status: the command's, or if that is 0, the job's.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    #[command(flatten)]
    pub job: JobArgs,
    /// The program to run, with its arguments
    #[arg(last = true)]
    pub command: Vec<OsString>,
    /// See written files and logs in this folder, for a writer that is not traced. The patterns' paths are relative to it
    #[arg(long, value_name = "DIR", help_heading = SOURCES)]
    pub folder: Option<PathBuf>,
    /// See printed lines in this file, such as a batch job's output
    #[arg(long, value_name = "FILE", help_heading = SOURCES)]
    pub printed: Option<PathBuf>,
    /// How long a file in the folder must stay unchanged, unless it is seen to be closed
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = time, requires = "folder", help_heading = SOURCES)]
    pub settle: Duration,
    /// Only poll the folder, and take no notifications
    #[arg(long, requires = "folder", help_heading = SOURCES)]
    pub poll: bool,
    /// See events in Linux Audit records: a file, a pipe, or - for standard input
    #[arg(long, value_name = "FILE", help_heading = SOURCES)]
    pub audit: Option<PathBuf>,
    /// Wait for more records at the end of that file, also when it is rotated
    #[arg(long, requires = "audit", help_heading = SOURCES)]
    pub follow: bool,
    /// Leave out what the folder and the records hold at the start, as with a command
    #[arg(long, help_heading = SOURCES)]
    pub new: bool,
    /// Stop the program with this shell command, and not with signals
    #[arg(long, value_name = "COMMAND")]
    pub stop_with: Option<OsString>,
    /// How long a program that a reaction stops has between SIGTERM and SIGKILL
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time)]
    pub grace: Duration,
    /// Print the model's Petri net, and run nothing
    #[arg(long, value_name = "FORMAT", conflicts_with_all = ["command", "audit_rules"])]
    pub net: Option<Format>,
    /// Print the audit rules that the events need, for this user's processes, and run nothing
    #[arg(long, conflicts_with = "command")]
    pub audit_rules: bool,
    /// Run the reactions on this machine, even if it has a joined node
    #[arg(long)]
    pub local: bool,
    #[command(flatten)]
    pub size: RunSize,
}

const SOURCES: &str = "Other sources";

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Pnml,
    Dot,
}

impl Args {
    pub fn setup(&self) -> Setup {
        let has_command = !self.command.is_empty();
        Setup {
            command: self.command.clone(),
            grace: self.grace,
            folder: self.folder.clone(),
            printed: self.printed.clone(),
            settle: self.settle,
            only_polls: self.poll,
            only_new: self.new || has_command,
            audit: self.audit.clone(),
            follows: self.follow || has_command,
        }
    }

    /// What is watched, for the user. Nothing if no source is named.
    pub fn subject(&self) -> Option<String> {
        let command = self.command.first().map(|program| program.display().to_string());
        let folder = self.folder.as_ref().map(|folder| format!("the folder {}", folder.display()));
        let records = self.audit.as_ref().map(|_| "audit records".to_owned());
        command.or(folder).or(records).or(self.printed.as_ref().map(|file| file.display().to_string()))
    }
}

fn time(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or(humantime::parse_duration(text).ok())
        .ok_or_else(|| "write a time such as 500ms, 30s or 2m".to_owned())
}
