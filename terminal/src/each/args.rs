//! The command line of `each`. The doc comments here are the `--help` text.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use ride_closure::Options;
use ride_node::equipment::parse_size;

use crate::args::{JobFlags, RunSize};
use crate::error::{Error, Result};

const TIME_MAX: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

const USAGE: &str = "\
ride each [OPTIONS] <PATTERN> <COMMAND>
       ride each [OPTIONS] --lines <FILE> <COMMAND>";

const EXAMPLES: &str = r#"Each command runs under `bash -euo pipefail`, in a folder of its own. What it prints is shown whole, in the order of the input. The commands run on the joined network if a node answers, and otherwise on this machine.

Examples:
  ride each 'logs/$day.txt' 'sort in > out' --save 'sorted/$day.txt'
  ride each 'reads/${s}_$n.fq' 'echo "$s $n $(wc -l < in)"'
  ride each --lines hosts.txt -j 20 'ping -c 1 "$line"'
  find . -name '*.log' | ride each --lines - --here 'gzip "$line"'"#;

#[derive(clap::Args)]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
#[group(id = "each")]
pub struct Args {
    /// A path with variables, such as 'in/$f.txt', and the command, which finds the file as `in`. With --lines, only
    /// the command
    #[arg(required = true, value_name = "PATTERN|COMMAND")]
    words: Vec<String>,
    /// Run the command for each line of this file, or of standard input for -, as $line and $number
    #[arg(long, value_name = "FILE")]
    pub lines: Option<PathBuf>,
    /// With --lines: a NUL ends each line, as `find -print0` writes them
    #[arg(short = '0', long, requires = "lines")]
    pub null: bool,
    /// With --lines: run the commands in the current folder
    #[arg(long, requires = "lines", conflicts_with_all = ["save", "uses"])]
    pub here: bool,
    /// Save each command's `out`, or else what it prints, to a path with variables, such as 'out/$f.txt'
    #[arg(long, value_name = "PATH", allow_hyphen_values = true)]
    pub save: Option<String>,
    /// Put this script, file or folder in each command's folder; may be repeated
    #[arg(long = "use", value_name = "PATH")]
    pub uses: Vec<String>,
    /// Read the matching files in place, and know them by size and time, instead of copying them
    #[arg(long, conflicts_with = "lines")]
    pub link: bool,
    /// Try a command again after a failure, this many times
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..i64::from(u32::MAX)))]
    retries: u32,
    /// Stop a try that takes longer, such as 90s or 2h
    #[arg(long, value_name = "LIMIT", value_parser = time_limit)]
    time: Option<Duration>,
    /// Reserve this many cores for each command
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    cores: Option<u32>,
    /// Reserve this much memory for each command, such as 8G, and stop one that uses more
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Reserve this many GPUs for each command
    #[arg(long, value_name = "N")]
    pub gpus: Option<u32>,
    #[command(flatten)]
    pub flags: JobFlags,
    /// Run on this machine even if a joined node answers, as --slots and --nodes also do
    #[arg(long)]
    pub local: bool,
    #[command(flatten)]
    pub size: RunSize,
}

pub enum Over<'a> {
    Files(&'a str),
    Lines(&'a std::path::Path),
}

impl Args {
    /// What the command runs over, and the command.
    pub fn work(&self) -> Result<(Over<'_>, &str)> {
        let (why, advice) = match (&self.lines, &self.words[..]) {
            (_, [.., command]) if command.trim().is_empty() => (
                "the command is empty",
                "put it in single quotes, so that your shell leaves its variables alone",
            ),
            (Some(file), [command]) => return Ok((Over::Lines(file), command)),
            (None, [pattern, command]) => return Ok((Over::Files(pattern), command)),
            (Some(_), _) => ("--lines takes one command and no pattern", "put the command in single quotes"),
            (None, _) => (
                "`ride each` takes one pattern and one command",
                "put each in single quotes, as in `ride each 'in/$f.txt' 'wc -l < in'`",
            ),
        };
        Err(Error::refused(why).advise(advice))
    }

    pub fn options(&self) -> Options {
        Options {
            retries: self.retries,
            time: Vec::from_iter(self.time),
            cores: Vec::from_iter(self.cores),
            memory: Vec::from_iter(self.memory),
            gpus: Vec::from_iter(self.gpus),
            ..Options::default()
        }
    }
}

pub fn time_limit(text: &str) -> std::result::Result<Duration, &'static str> {
    let limit =
        ride_closure::parse_duration(text).ok().filter(|limit| !limit.is_zero() && *limit <= TIME_MAX);
    limit.ok_or("give a time above zero and up to 100 years, with its unit, such as 90s or 2h")
}
