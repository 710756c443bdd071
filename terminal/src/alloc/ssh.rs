//! Nodes on other machines, each under an `ssh` of its own.
//!
//! The ticket goes through standard input, and the node leaves when that closes. So none outlives this process for
//! long, even after SIGKILL.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Stdio;

use ride_node::Ticket;
use ride_overlay::Member;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::args::{NodeArgs, SshArgs};
use super::policy::{Source, State};
use super::{Provider, last_words};
use crate::error::Result;

pub struct Ssh {
    /// Each with the command that starts its node.
    hosts: Vec<(String, String)>,
    args: SshArgs,
    /// By host.
    sessions: BTreeMap<String, Session>,
}

struct Session {
    ssh: Child,
    /// Not a pipe, which a master connection of ssh would hold open.
    errors: File,
}

impl Ssh {
    pub fn new(names: Vec<String>, node: &NodeArgs, args: SshArgs) -> Result<Self> {
        let mut hosts: Vec<(String, String)> = Vec::new();
        for host in names {
            if hosts.iter().all(|(known, _)| *known != host) {
                let command = node.command(&["-", "--leave-with-stdin", "--cluster", &cluster(&host)])?;
                hosts.push((host, command));
            }
        }
        Ok(Self { hosts, args, sessions: BTreeMap::new() })
    }

    async fn connect(&self, host: &str, command: &str, ticket: &Ticket) -> std::io::Result<Session> {
        let (mut ssh, errors) = (Command::new("ssh"), tempfile::tempfile()?);
        if let Some(file) = &self.args.ssh_config {
            ssh.arg("-F").arg(file);
        }
        ssh.args(self.args.ssh_option.iter().flat_map(|option| ["-o", option]));
        // A terminal at the other end would echo the ticket, and nobody is here to answer a question.
        ssh.args(["-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none", "--", host, command]);
        ssh.env_remove("RIDE_TICKET").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(errors.try_clone()?);
        // Ctrl-C must not end ssh before its node has handed over.
        let mut ssh = ssh.process_group(0).kill_on_drop(true).spawn()?;
        if let Some(stdin) = &mut ssh.stdin {
            // If ssh has ended already, its own words say why.
            stdin.write_all(format!("{ticket}\n").as_bytes()).await.ok();
        }
        Ok(Session { ssh, errors })
    }
}

impl Provider for Ssh {
    fn sources(&self) -> Vec<Source> {
        self.hosts.iter().map(|(host, _)| Source { name: host.clone(), max: 1 }).collect()
    }

    fn name(&self, host: &str) -> String {
        format!("host {host}")
    }

    fn owns(&self, host: &str, member: &Member) -> bool {
        member.cluster == cluster(host)
    }

    async fn ask(&mut self, source: usize, ticket: &Ticket) -> std::result::Result<String, String> {
        let (host, command) = &self.hosts[source];
        let session =
            self.connect(host, command, ticket).await.map_err(|error| format!("cannot run ssh: {error}"))?;
        self.sessions.insert(host.clone(), session);
        Ok(host.clone())
    }

    async fn survey(&mut self, _: Option<&Ticket>, _: bool) -> Vec<(String, State)> {
        let mut states = Vec::new();
        self.sessions.retain(|host, Session { ssh, errors }| {
            let state = match ssh.try_wait() {
                Ok(None) => State::Running { cpus: None, said: last_words(errors) },
                Ok(Some(status)) if status.success() => State::Ended(None),
                Ok(Some(status)) => {
                    State::Ended(Some(last_words(errors).unwrap_or(format!("ssh ended with {status}"))))
                }
                Err(error) => State::Ended(Some(format!("ssh is lost: {error}"))),
            };
            let stays = !matches!(state, State::Ended(_));
            states.push((host.clone(), state));
            stays
        });
        states
    }

    /// The second time, ssh is killed.
    async fn cancel(&mut self, hosts: &[String]) {
        for (_, Session { ssh, .. }) in self.sessions.iter_mut().filter(|(host, _)| hosts.contains(host)) {
            if ssh.stdin.take().is_none() {
                ssh.start_kill().ok();
            }
        }
    }
}

/// A cluster of its own keeps the node, whose folder is temporary, from holding what must last.
fn cluster(host: &str) -> String {
    format!("ssh-{host}")
}
