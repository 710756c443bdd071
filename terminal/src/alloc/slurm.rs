//! Nodes in Slurm's batch jobs.
//!
//! Slurm stores a job's script and environment, and shows its arguments to everyone. So the ticket is in none of them,
//! but in a private folder in the user's home, beside the jobs' output.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, io};

use ride_node::Ticket;
use ride_node::equipment::slurm::Allocation;
use ride_overlay::Member;
use tokio::process::Command;

use super::args::NodeArgs;
use super::policy::{Source, State};
use super::{Provider, last_words, tell};
use crate::error::{Error, Result};

const ANSWER_TIME_MAX: Duration = Duration::from_secs(120);
/// A busy controller is not to be asked every second. The pause is a quarter of the time since the last change.
const SURVEY_PAUSE_MAX: Duration = Duration::from_secs(30);

/// With these, one call would not be one job that runs the script.
const REFUSED_OPTIONS: [&str; 6] = ["--array", "-a", "--wrap", "--wait", "-W", "--test-only"];
/// Of the variables that begin with `SLURM`, these are the user's. The others may tell of an allocation around this process.
const USERS_VARIABLES: [&str; 4] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS"];
const GPU_VARIABLES: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

pub struct Slurm {
    max: usize,
    arguments: Vec<OsString>,
    folder: Folder,
    /// What the file `ticket` has.
    ticket: Option<Ticket>,
    jobs: BTreeMap<String, State>,
    /// The one that `sbatch` named, if it was given several.
    clusters: BTreeMap<String, String>,
    cancelled: BTreeSet<String>,
    changed: Instant,
    surveyed: Instant,
    /// Why `squeue` last failed, until it answers again.
    trouble: Option<String>,
}

/// Dropping it removes all but the output of jobs that failed.
struct Folder(PathBuf);

impl Slurm {
    pub fn new(max: usize, node: &NodeArgs, arguments: Vec<OsString>) -> Result<Self> {
        for argument in arguments.iter().map(|argument| argument.to_string_lossy()) {
            if let Some(option) = argument.split('=').next().filter(|option| REFUSED_OPTIONS.contains(option))
            {
                return Err(Error::refused(format!("{option} cannot be among the arguments for sbatch")));
            }
        }
        let paths = env::var_os("PATH").unwrap_or_default();
        if !env::split_paths(&paths).any(|folder| folder.join("sbatch").is_file()) {
            return Err(Error::refused(
                "there is no `sbatch` on the PATH; run this on a login host of the cluster",
            ));
        }
        let state = ride_node::state_dir().ok_or_else(|| Error::refused("set HOME or XDG_STATE_HOME"))?;
        let unusable =
            |error: io::Error| Error::refused(format!("cannot write in {}: {error}", state.display()));
        fs::create_dir_all(&state).map_err(unusable)?;
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("alloc-").permissions(private).tempdir_in(&state);
        let folder = Folder(folder.map_err(unusable)?.keep());
        let ticket = folder.0.join("ticket");
        let ticket =
            ticket.to_str().ok_or_else(|| Error::refused(format!("{} is not UTF-8", state.display())))?;
        fs::write(folder.0.join("node.sh"), script(&node.command(&[ticket])?)).map_err(unusable)?;
        let (now, jobs, clusters) = (Instant::now(), BTreeMap::new(), BTreeMap::new());
        Ok(Self {
            max,
            arguments,
            folder,
            ticket: None,
            jobs,
            clusters,
            cancelled: BTreeSet::new(),
            changed: now,
            surveyed: now,
            trouble: None,
        })
    }

    /// A job may start hours later, when other members answer.
    fn write_ticket(&mut self, ticket: &Ticket) -> io::Result<()> {
        if self.ticket.as_ref() != Some(ticket) {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder.0)?;
            writeln!(file, "{ticket}")?;
            file.persist(self.folder.0.join("ticket"))?;
            self.ticket = Some(ticket.clone());
        }
        Ok(())
    }

    fn output_of(&self, id: &str) -> PathBuf {
        self.folder.0.join(format!("{id}.out"))
    }

    /// These jobs, with the option that each group needs to be found.
    fn by_cluster<'a>(&self, ids: impl Iterator<Item = &'a String>) -> BTreeMap<Option<String>, Vec<String>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for id in ids {
            groups
                .entry(self.clusters.get(id).map(|name| format!("--clusters={name}")))
                .or_default()
                .push(id.clone());
        }
        groups
    }

    async fn ask_squeue(&mut self) -> std::result::Result<(), String> {
        for (cluster, ids) in self.by_cluster(self.jobs.keys()) {
            let mut squeue = command("squeue");
            squeue.args(cluster).args(["--noheader", "--states=all", "--format=%A|%T|%C|%r"]);
            let table = match run(squeue.arg(format!("--jobs={}", ids.join(",")))).await {
                // That is its answer for a single job that it has forgotten.
                Err(why) if why.contains("Invalid job id") => String::new(),
                table => table?,
            };
            for id in ids {
                let said = File::open(self.output_of(&id)).ok().and_then(|output| last_words(&output));
                let state = match state_in(&table, &id, said) {
                    State::Ended(Some(why)) if self.output_of(&id).exists() => {
                        State::Ended(Some(format!("{why} (in {})", self.output_of(&id).display())))
                    }
                    state => state,
                };
                if self.jobs.insert(id, state.clone()) != Some(state) {
                    self.changed = Instant::now();
                }
            }
        }
        Ok(())
    }
}

impl Provider for Slurm {
    fn sources(&self) -> Vec<Source> {
        vec![Source { name: "Slurm".to_owned(), max: self.max }]
    }

    fn name(&self, id: &str) -> String {
        format!("Slurm job {id}")
    }

    fn owns(&self, id: &str, member: &Member) -> bool {
        Allocation::is_cluster_of(&member.cluster, id)
    }

    async fn ask(&mut self, _: usize, ticket: &Ticket) -> std::result::Result<String, String> {
        self.write_ticket(ticket)
            .map_err(|error| format!("cannot write in {}: {error}", self.folder.0.display()))?;
        let output = format!("--output={}/%j.out", self.folder.0.to_string_lossy().replace('%', "%%"));
        let mut sbatch = command("sbatch");
        // The user's arguments come later, and so win.
        sbatch.args(["--parsable", "--job-name=ride", "--no-requeue", &output]).args(&self.arguments);
        let answer = run(sbatch.arg(self.folder.0.join("node.sh"))).await?;
        let (id, cluster) =
            job_in(&answer).ok_or_else(|| format!("sbatch named no job: {:.200}", answer.trim()))?;
        self.clusters.extend(cluster.map(|cluster| (id.to_owned(), cluster.to_owned())));
        self.jobs.insert(id.to_owned(), State::Pending { cpus: None, reason: None });
        self.changed = Instant::now();
        Ok(id.to_owned())
    }

    async fn survey(&mut self, ticket: Option<&Ticket>, hurry: bool) -> Vec<(String, State)> {
        if hurry {
            self.changed = Instant::now();
        }
        if self.surveyed.elapsed() >= (self.changed.elapsed() / 4).min(SURVEY_PAUSE_MAX) {
            // The last one still has the secret, and most likely a member's address.
            ticket.into_iter().for_each(|ticket| _ = self.write_ticket(ticket));
            let trouble = self.ask_squeue().await.err();
            if let Some(why) = trouble.as_ref().filter(|_| trouble != self.trouble) {
                tell(&format!("the jobs' states are unknown: {why}"));
            }
            (self.trouble, self.surveyed) = (trouble, Instant::now());
        }
        let states = Vec::from_iter(self.jobs.clone());
        for (id, state) in states.iter().filter(|(_, state)| matches!(state, State::Ended(_))) {
            self.jobs.remove(id);
            self.clusters.remove(id);
            // Its output has nothing to add unless it failed by itself.
            if self.cancelled.remove(id) || *state == State::Ended(None) {
                fs::remove_file(self.output_of(id)).ok();
            }
        }
        states
    }

    async fn cancel(&mut self, ids: &[String]) {
        self.cancelled.extend(ids.iter().cloned());
        for (cluster, ids) in self.by_cluster(ids.iter()) {
            if let Err(why) = run(command("scancel").args(cluster).args(&ids)).await {
                tell(&format!("cannot cancel {}: {why}", ids.join(", ")));
            }
        }
        self.changed = Instant::now();
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        ["ticket", "node.sh"].into_iter().for_each(|name| _ = fs::remove_file(self.0.join(name)));
        fs::remove_dir(&self.0).ok();
    }
}

/// On one host there is no step, so that closures can start their own with `srun`.
fn script(node: &str) -> String {
    format!(
        r#"#!/bin/sh
hosts=${{SLURM_JOB_NUM_NODES:-1}}
[ "$hosts" -gt 1 ] || exec {node}
# srun would answer SIGTERM by killing the nodes, which get that signal themselves.
trap : TERM
srun --nodes="$hosts" --ntasks="$hosts" --ntasks-per-node=1 --whole --cpu-bind=none --export=ALL \
    --kill-on-bad-exit=0 --no-kill --wait=0 {node}
"#
    )
}

/// Without the variables that would hide a job from it, or would travel to the job.
fn command(program: &str) -> Command {
    let (mut command, is_inside) = (Command::new(program), env::var_os("SLURM_JOB_ID").is_some());
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let is_allocations = is_inside && name.starts_with("SLURM") && !USERS_VARIABLES.contains(&&*name);
        let is_filter = name.starts_with("SQUEUE_") || name.starts_with("SCANCEL_");
        let is_option = ["SBATCH_ARRAY_INX", "SBATCH_WAIT"].contains(&&*name);
        if is_allocations
            || is_filter
            || is_option
            || name == "RIDE_TICKET"
            || GPU_VARIABLES.contains(&&*name)
        {
            command.env_remove(name);
        }
    }
    // Ctrl-C must not end `sbatch` between a job's submission and its id.
    command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    command
}

/// Its standard output, or its complaints.
async fn run(command: &mut Command) -> std::result::Result<String, String> {
    let program = command.as_std().get_program().display().to_string();
    let output = tokio::time::timeout(ANSWER_TIME_MAX, command.output()).await;
    let output =
        output.map_err(|_| format!("{program} did not answer in {} s", ANSWER_TIME_MAX.as_secs()))?;
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    match Vec::from_iter(errors.lines().map(str::trim).filter(|line| !line.is_empty())).join("; ") {
        _ if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        errors if errors.is_empty() => Err(format!("{program} ended with {}", output.status)),
        errors => Err(format!("{errors:.600}")),
    }
}

/// `ID` or `ID;CLUSTER`. A site's wrapper may print more, or the usual sentence.
fn job_in(answer: &str) -> Option<(&str, Option<&str>)> {
    answer.lines().rev().find_map(|line| {
        let line = line.trim().trim_start_matches("Submitted batch job ");
        let parts = line.split_once(';').or_else(|| line.split_once(" on cluster "));
        let (id, cluster) = parts.map_or((line, None), |(id, cluster)| (id, Some(cluster)));
        id.parse::<u64>().is_ok().then_some((id, cluster))
    })
}

/// `said` is from the job's output. A job that is not listed has ended, and Slurm has forgotten how.
fn state_in(table: &str, id: &str, said: Option<String>) -> State {
    let mut rows = table.lines().map(|line| Vec::from_iter(line.splitn(4, '|').map(str::trim)));
    let row = rows.find(|row| row[0] == id).unwrap_or_default();
    let [_, state, cpus, reason] = row[..] else {
        return State::Ended(said.filter(|said| said.starts_with("error:")));
    };
    let cpus = cpus.parse().ok();
    match state {
        "COMPLETED" => State::Ended(None),
        "BOOT_FAIL" | "CANCELLED" | "DEADLINE" | "FAILED" | "NODE_FAIL" | "OUT_OF_MEMORY" | "PREEMPTED"
        | "REVOKED" | "SPECIAL_EXIT" | "TIMEOUT" => {
            let said = said.map_or("; it left no output here".to_owned(), |said| format!(": {said}"));
            State::Ended(Some(format!("its state is {state}{said}")))
        }
        "RUNNING" | "COMPLETING" | "SIGNALING" | "STAGE_OUT" | "SUSPENDED" | "STOPPED" | "RESIZING" => {
            State::Running { cpus, said }
        }
        _ => State::Pending { cpus, reason: Some(reason.to_owned()).filter(|reason| reason != "None") },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_found_in_each_answer_of_sbatch() {
        assert_eq!(
            ["12\n", "Your account is low\nSubmitted batch job 12\n"].map(job_in),
            [Some(("12", None)); 2]
        );
        assert_eq!(
            ["12;big", "Submitted batch job 12 on cluster big"].map(job_in),
            [Some(("12", Some("big"))); 2]
        );
        assert_eq!(["", "--all"].map(job_in), [None; 2]);
    }

    #[test]
    fn each_row_of_squeue_gives_a_state() {
        let table = "CLUSTER: big\n1|PENDING|8|Priority\n2|RUNNING|4|None\n3|COMPLETED|4|None\n4|TIMEOUT|4|TimeLimit\n";
        let expected = [
            State::Pending { cpus: Some(8), reason: Some("Priority".to_owned()) },
            State::Running { cpus: Some(4), said: None },
            State::Ended(None),
            State::Ended(Some("its state is TIMEOUT; it left no output here".to_owned())),
            State::Ended(None),
        ];
        assert_eq!(["1", "2", "3", "4", "5"].map(|id| state_in(table, id, None)), expected);
    }
}
