//! The arguments of `ride alloc`. The doc comments here are the `--help` text.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Subcommand, value_parser};

use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    pub(super) kind: Kind,
}

#[derive(Subcommand)]
pub enum Kind {
    /// Ask Slurm for allocations while closures wait, and run a node on each of their hosts
    Slurm {
        /// The most allocations at once, pending ones included
        #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=10_000))]
        max: u16,
        #[command(flatten)]
        node: NodeArgs,
        /// What one allocation is, such as: -- --partition short --time 4:00:00 --cpus-per-task 16
        #[arg(last = true, value_name = "SBATCH-ARGS")]
        sbatch: Vec<OsString>,
    },
    /// Start nodes over ssh while closures wait
    Ssh {
        /// As ssh takes it: a name from its configuration, or USER@HOST. Earlier ones are used first
        #[arg(required = true, value_name = "HOST", value_parser = host)]
        hosts: Vec<String>,
        /// The most hosts at once [default: all]
        #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
        max: Option<u16>,
        #[command(flatten)]
        node: NodeArgs,
        #[command(flatten)]
        ssh: SshArgs,
    },
}

#[derive(clap::Args)]
pub struct NodeArgs {
    /// Let an allocation go once it has had no work for this time
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = ride_node::parse_duration)]
    pub idle_exit: Duration,
    /// Where ride-node is on those hosts [default: where it is here, else on their PATH]
    #[arg(long, value_name = "PATH")]
    ride_node: Option<String>,
    /// More options for `ride-node join`, such as '--tag big --dir /scratch'
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    node_args: Option<String>,
}

#[derive(clap::Args)]
pub struct SshArgs {
    /// Another configuration file for ssh
    #[arg(short = 'F', long, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// An option for ssh, such as Port=2222; may be repeated
    #[arg(short = 'o', long, value_name = "OPTION")]
    pub ssh_option: Vec<String>,
}

impl NodeArgs {
    /// A line for any shell that starts a node there, with these arguments first.
    pub fn command(&self, first: &[&str]) -> Result<String> {
        let more = shell_words::split(self.node_args.as_deref().unwrap_or_default())
            .map_err(|error| Error::refused(format!("cannot split --node-args into words: {error}")))?;
        let mut options = more.iter().filter_map(|word| word.split('=').next());
        if let Some(option) =
            options.find(|option| ["--cluster", "--idle-exit", "--temporary"].contains(option))
        {
            return Err(Error::refused(format!("--node-args cannot have {option}, which `ride alloc` sets")));
        }
        let beside = || Some(std::env::current_exe().ok()?.with_file_name("ride-node").to_str()?.to_owned());
        let (script, program) = match &self.ride_node {
            Some(given) => match given.strip_prefix("~/") {
                Some(in_home) => (r#"exec "$HOME/$0" "$@""#, in_home.to_owned()),
                None => (r#"exec "$0" "$@""#, given.clone()),
            },
            None => (r#"test -x "$0" && exec "$0" "$@"; exec ride-node "$@""#, beside().unwrap_or_default()),
        };
        let idle = humantime::format_duration(self.idle_exit).to_string();
        let words = ["sh", "-c", script, &program, "join"].into_iter().chain(first.iter().copied());
        let words = words.chain(["--temporary", "--idle-exit", &idle]).chain(more.iter().map(String::as_str));
        Ok(shell_words::join(words))
    }
}

/// ssh would take a leading `-` for an option, and puts the name into the commands of its configuration.
fn host(text: &str) -> std::result::Result<String, &'static str> {
    let is_plain = |c: char| c.is_alphanumeric() || "@.-_:/[]%+".contains(c);
    match text.len() {
        _ if text.starts_with('-') || text.contains("@-") => Err("a host's name cannot begin with `-`"),
        1..=180 if text.chars().all(is_plain) => Ok(text.to_owned()),
        _ => Err("a host is a name or an address of up to 180 bytes, perhaps with USER@ before it"),
    }
}
