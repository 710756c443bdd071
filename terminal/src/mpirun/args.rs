//! The command line of `mpirun`. The doc comments here are the `--help` text.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, value_parser};
use ride_node::mpi::Mpi;
use ride_site::Gang;

use crate::args::{Cli, JobFlags, RunSize};
use crate::each::time_limit;
use crate::error::{Error, Result};

const EXAMPLES: &str = "\
As with mpirun, an option may have one dash or two, and all that follows PROGRAM is the program's. The ranks of each node run in a copy of the current folder, and the files that they write come back. They run on the joined network if a node answers, and otherwise on this machine.

Examples:
  ride mpirun -np 16 ./heat input.dat
  ride mpirun -np 8 -N 2 -x OMP_NUM_THREADS=1 --time 2h --detach python3 solve.py";

/// The terminal's variables that start so go to the ranks unasked.
const FORWARDED: [&str; 4] = ["OMPI_MCA_", "MPIR_CVAR_", "UCX_", "OMP_"];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[group(id = "mpirun")]
pub struct Args {
    /// A file here, which travels to the nodes, or a program that they have; and its arguments
    #[arg(required = true, value_name = "PROGRAM")]
    pub words: Vec<OsString>,
    /// How many ranks to run, each in a slot [default: the slots that --host or --hostfile counts]
    #[arg(long, short, visible_alias = "c", value_name = "N", value_parser = count())]
    np: Option<u32>,
    /// Run just so many ranks on each node
    #[arg(long, short = 'N', visible_alias = "ppn", value_name = "N", value_parser = count())]
    npernode: Option<u32>,
    /// Use only these hosts or nodes, such as a,b or a:4,b:2
    #[arg(long, short = 'H', visible_alias = "hosts", value_name = "LIST", value_delimiter = ',')]
    host: Vec<String>,
    /// The same from a file, with a line such as `a`, `a:4` or `a slots=4` for each
    #[arg(long, short = 'f', visible_alias = "machinefile", value_name = "FILE")]
    hostfile: Option<PathBuf>,
    /// If the network has fewer slots than there are ranks, share those that it has
    #[arg(long)]
    pub oversubscribe: bool,
    /// Give the ranks a variable, with this value or with the one that it has here
    #[arg(long = "export", short = 'x', visible_aliases = ["genvlist", "envlist"], value_name = "NAME[=VALUE]")]
    exports: Vec<String>,
    /// The same, in two words
    #[arg(long, visible_alias = "genv", num_args = 2, allow_hyphen_values = true, value_names = ["NAME", "VALUE"])]
    env: Vec<String>,
    /// Run in this folder of the copy; or with an absolute path in that folder of each node, with no files copied
    #[arg(long, visible_alias = "wd", value_name = "FOLDER")]
    pub wdir: Option<PathBuf>,
    /// Send this file or folder along, however large the current folder is; may be repeated
    #[arg(long = "use", value_name = "PATH")]
    pub uses: Vec<PathBuf>,
    /// Give rank 0 all of standard input, however long that takes to come, or none of it
    #[arg(long, value_parser = ["0", "none"])]
    pub stdin: Option<String>,
    /// Stop the ranks after this time, such as 90s or 2h; a job with a limit may start sooner
    #[arg(long, value_name = "LIMIT", value_parser = time_limit)]
    time: Option<Duration>,
    /// The same, in seconds
    #[arg(long, value_name = "SECONDS", conflicts_with = "time", value_parser = value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Whose launcher to use [default: that of the program's library, else the node's mpirun]
    #[arg(long)]
    pub mpi: Option<Mpi>,
    /// Begin each line of output with its rank
    #[arg(long, short = 'l', visible_alias = "prepend-rank")]
    tag_output: bool,
    /// Passed on to the launcher
    #[arg(long, value_name = "POLICY")]
    bind_to: Option<String>,
    /// Passed on to the launcher; ppr:N:node is --npernode N
    #[arg(long, value_name = "POLICY")]
    map_by: Option<String>,
    /// Passed on to Open MPI, like --rank-by, --report-bindings, --display-map, --timestamp-output and a few others
    #[arg(long, alias = "gmca", num_args = 2, allow_hyphen_values = true, value_names = ["KEY", "VALUE"])]
    mca: Vec<String>,
    #[arg(long, hide = true)]
    rank_by: Option<String>,
    #[arg(long, hide = true)]
    report_bindings: bool,
    #[arg(long, hide = true)]
    display_map: bool,
    #[arg(long, hide = true)]
    display_allocation: bool,
    #[arg(long, hide = true)]
    timestamp_output: bool,
    #[arg(long, hide = true)]
    merge_stderr_to_stdout: bool,
    #[arg(long, hide = true)]
    use_hwthread_cpus: bool,
    #[arg(long, short, hide = true)]
    quiet: bool,
    /// These ask for what holds anyway.
    #[arg(long, hide = true, aliases = ["nooversubscribe", "genvnone", "envnone"], action = clap::ArgAction::Count)]
    allow_run_as_root: u8,
    /// Print the job's id and return; `ride wait` prints its output and writes its files
    #[arg(long, conflicts_with_all = ["dry_run", "local", "nodes", "slots"])]
    pub detach: bool,
    #[command(flatten)]
    pub flags: JobFlags,
    /// Run on this machine even if a joined node answers, as --slots and --nodes also do
    #[arg(long)]
    pub local: bool,
    #[command(flatten)]
    pub size: RunSize,
}

fn count() -> impl clap::builder::TypedValueParser<Value = u32> {
    value_parser!(u32).range(1..=i64::from(Gang::SLOTS_MAX))
}

/// If the command is `mpirun`: the same with two dashes before each of its options, and with `--` before its program.
pub fn with_options_spelt_out(words: &[OsString]) -> Option<Vec<OsString>> {
    words.iter().find(|word| *word == "mpirun")?;
    let mut ride = Cli::command();
    ride.build();
    let options = ride.find_subcommand("mpirun")?;
    let (mut rest, mut is_within) = (words.iter().cloned(), false);
    let mut spelt = Vec::from_iter(rest.next());
    while let Some(word) = rest.next() {
        match word.to_str().and_then(|word| word.strip_prefix("--").or(word.strip_prefix('-'))) {
            None if word == "mpirun" && !std::mem::replace(&mut is_within, true) => spelt.push(word),
            None | Some("") => {
                spelt.extend(
                    ["--".into()].into_iter().chain(Some(word).filter(|word| word != "--")).chain(rest),
                );
                break;
            }
            Some(name) => {
                let known = options.get_arguments().find(|option| {
                    option.get_long() == Some(name)
                        || option.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
                        || option.get_short().is_some_and(|short| name.chars().eq([short]))
                });
                spelt
                    .push(format!("--{}", known.and_then(|option| option.get_long()).unwrap_or(name)).into());
                spelt.extend(
                    rest.by_ref()
                        .take(known.and_then(|it| it.get_num_args()).map_or(0, |it| it.min_values())),
                );
            }
        }
    }
    is_within.then_some(spelt)
}

impl Args {
    pub fn time(&self) -> Option<Duration> {
        self.time.or(self.timeout.map(|seconds| Duration::from_secs(seconds.into())))
    }

    pub fn check(&self) -> Result<()> {
        // Open MPI writes them into a command for a shell.
        let mut passed = self.mca.iter().chain(&self.bind_to).chain(&self.map_by).chain(&self.rank_by);
        if let Some(word) = passed.find(|word| word.contains(['"', '$', '`', '\\'])) {
            return Err(Error::refused(format!(
                "`{word}` has a character that the MPI would give to a shell"
            ))
            .advise("set it with -x OMPI_MCA_NAME=VALUE"));
        }
        if self.words.windows(2).any(|pair| pair[0] == ":" && (pair[1] == "-n" || pair[1] == "-np")) {
            return Err(Error::refused("one job runs one program")
                .advise("start a script that chooses among them by its rank"));
        }
        Ok(())
    }

    /// It has a slot for each rank.
    pub fn gang(&self) -> Result<Gang> {
        let mut named = self.host.clone();
        if let Some(file) = &self.hostfile {
            let (name, bytes) = crate::input::read(file, ride_closure::SOURCE_BYTES_MAX, "a list of hosts")?;
            let text = ride_closure::decode(&bytes).map_err(|why| Error::refused(format!("{name} {why}")))?;
            named.extend(text.lines().filter_map(host_of_line));
            if named.is_empty() {
                return Err(Error::refused(format!("{name} names no host")));
            }
        }
        let named: Vec<_> = named.iter().map(|host| host_with_count(host)).collect::<Result<_>>()?;
        let per_node = self.npernode.or_else(|| self.ranks_per_node_by_map());
        let counted =
            named.iter().map(|(_, slots)| slots.or(per_node).unwrap_or(1)).fold(0, u32::saturating_add);
        let Some(slots) = self.np.or(Some(counted).filter(|&counted| counted > 0)) else {
            return Err(Error::refused("the number of ranks is missing").advise("give it as in `-np 4`"));
        };
        // Those without a count share what the others leave.
        let given = named.iter().filter_map(|(_, most)| *most).fold(0, u32::saturating_add);
        let uncounted = named.iter().filter(|(_, most)| most.is_none()).count() as u32;
        let mut hosts = Vec::<(String, u32)>::new();
        for (host, most) in &named {
            let most =
                most.or(per_node).unwrap_or_else(|| slots.saturating_sub(given).div_ceil(uncounted).max(1));
            match hosts.iter_mut().find(|(other, _)| other == host) {
                Some((_, sum)) => *sum = sum.saturating_add(most),
                None => hosts.push((host.clone(), most)),
            }
        }
        Ok(Gang { slots, per_node, hosts })
    }

    pub fn environment(&self) -> Result<Vec<(String, OsString)>> {
        let own = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let is_forwarded =
            |name: &str| is_variable(name) && FORWARDED.iter().any(|start| name.starts_with(start));
        let mut variables = Vec::from_iter(own.filter(|(name, _)| is_forwarded(name)));
        for export in &self.exports {
            if let Some((name, value)) = export.split_once('=') {
                variables.push((name.to_owned(), value.into()));
                continue;
            }
            for name in export.split(',') {
                match std::env::var_os(name) {
                    Some(value) => variables.push((name.to_owned(), value)),
                    None => crate::output::warning(&format!(
                        "the variable {name} is not set here, so the ranks do not get it"
                    )),
                }
            }
        }
        variables.extend(self.env.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone().into())));
        match variables.iter().find(|(name, _)| !is_variable(name)) {
            Some((name, _)) => Err(Error::refused(format!("`{name}` cannot be the name of a variable"))),
            None => Ok(variables),
        }
    }

    pub fn options_for(&self, mpi: Mpi) -> Vec<String> {
        let is_open = mpi == Mpi::Openmpi;
        let flags = [
            (self.tag_output, if is_open { "tag-output" } else { "prepend-rank" }),
            (is_open && self.report_bindings, "report-bindings"),
            (is_open && self.display_map, "display-map"),
            (is_open && self.display_allocation, "display-allocation"),
            (is_open && self.timestamp_output, "timestamp-output"),
            (is_open && self.merge_stderr_to_stdout, "merge-stderr-to-stdout"),
            (is_open && self.use_hwthread_cpus, "use-hwthread-cpus"),
            (is_open && self.quiet, "quiet"),
        ];
        let policies = [
            (self.bind_to.as_ref(), "bind-to"),
            (self.map_by.as_ref().filter(|_| self.ranks_per_node_by_map().is_none()), "map-by"),
            (self.rank_by.as_ref().filter(|_| is_open), "rank-by"),
        ];
        let flags =
            flags.into_iter().filter(|(is_given, _)| *is_given).map(|(_, name)| vec![format!("-{name}")]);
        let policies =
            policies.into_iter().filter_map(|(policy, name)| Some(vec![format!("-{name}"), policy?.clone()]));
        let settings =
            self.mca.chunks_exact(2).filter(|_| is_open).map(|pair| [&["-mca".to_owned()], pair].concat());
        flags.chain(policies).chain(settings).flatten().collect()
    }

    fn ranks_per_node_by_map(&self) -> Option<u32> {
        self.map_by
            .as_ref()?
            .strip_prefix("ppr:")?
            .strip_suffix(":node")?
            .parse()
            .ok()
            .filter(|&ranks| ranks > 0)
    }
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// As --host spells it.
fn host_of_line(line: &str) -> Option<String> {
    let mut words = line.split('#').next()?.split_whitespace();
    let host = words.next()?;
    Some(
        words
            .find_map(|word| word.strip_prefix("slots="))
            .map_or(host.to_owned(), |slots| format!("{host}:{slots}")),
    )
}

fn host_with_count(text: &str) -> Result<(String, Option<u32>)> {
    let (host, slots) = text.split_once(':').map_or((text, None), |(host, slots)| (host, Some(slots)));
    let bad = || Error::refused(format!("`{text}` is no host")).advise("write one as NAME or NAME:SLOTS");
    let slots =
        slots.map(|slots| slots.parse().ok().filter(|&slots| slots > 0).ok_or_else(bad)).transpose()?;
    match host {
        "" => Err(bad()),
        "localhost" | "127.0.0.1" => {
            Ok((rustix::system::uname().nodename().to_string_lossy().into_owned(), slots))
        }
        _ => Ok((host.to_owned(), slots)),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::Command;

    fn parse(line: &str) -> std::result::Result<Box<Args>, String> {
        let words = with_options_spelt_out(&Vec::from_iter(line.split(' ').map(OsString::from))).unwrap();
        match Cli::try_parse_from(words).map_err(|error| error.to_string())?.command {
            Command::Mpirun(args) => Ok(args),
            _ => unreachable!(),
        }
    }

    #[test]
    fn options_have_one_dash_or_two_and_end_at_the_program() {
        let args =
            parse("ride --dir mpirun mpirun -c 4 -ppn 2 --mca a -b -genv V -1 -l ./p -np 9 -- : --help")
                .unwrap();
        assert_eq!(args.words, ["./p", "-np", "9", "--", ":", "--help"]);
        assert_eq!(args.gang().unwrap(), Gang { slots: 4, per_node: Some(2), hosts: Vec::new() });
        assert_eq!(args.options_for(Mpi::Openmpi), ["-tag-output", "-mca", "a", "-b"]);
        assert_eq!(args.environment().unwrap().last(), Some(&("V".to_owned(), "-1".into())));
        assert!(parse("ride mpirun -np 2 -rankfile ranks ./p").err().unwrap().contains("'--rankfile'"));
        assert_eq!(with_options_spelt_out(&["ride", "each", "mpirun"].map(OsString::from)), None);
    }

    #[test]
    fn hosts_give_their_counts_or_share_the_ranks() {
        let hosts = |line: &str| {
            parse(line).unwrap().gang().map(|gang| format!("{} {:?}", gang.slots, gang.hosts)).ok()
        };
        assert_eq!(hosts("ride mpirun -H a:4,b,b p").unwrap(), r#"6 [("a", 4), ("b", 2)]"#);
        assert_eq!(hosts("ride mpirun -np 3 -host a,b p").unwrap(), r#"3 [("a", 2), ("b", 2)]"#);
        assert_eq!([hosts("ride mpirun p"), hosts("ride mpirun -H a:0 p")], [None, None]);
        assert_eq!(["a slots=2 # two", " # none"].map(host_of_line), [Some("a:2".to_owned()), None]);
    }
}
