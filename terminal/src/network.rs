//! The nodes of one run: one embedded in this process, or several processes on loopback.
//!
//! A node process halts when its standard input closes, so none outlives this one, even after SIGKILL.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use ride_node::equipment::{Configuration, Equipment};
use ride_node::{Client, Embedded, ticket_path};
use ride_site::{JobId, Reply, Request};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use crate::contact::{Contact, Way};

const NODE_PREFIX: &str = "node-";
const START_TIME_MAX: Duration = Duration::from_secs(120);
const HALT_TIME_MAX: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct Network {
    pub contact: Contact,
    nodes: Nodes,
}

enum Nodes {
    Embedded(Box<Embedded>),
    Processes(Vec<Child>),
}

/// What a run's nodes are started with.
pub struct Setup<'a> {
    pub folder: &'a Path,
    pub job: JobId,
    pub outfit: &'a Outfit,
    /// The folders of earlier runs' nodes, whose results are to be reused.
    pub inherit: &'a [PathBuf],
    /// Node processes share this lock, so it is held until the last of them has gone.
    pub lock: &'a File,
}

/// What each of a run's nodes has.
#[derive(Clone)]
pub struct Outfit {
    pub slots: u32,
    /// None for the usual one.
    pub config: Option<PathBuf>,
    /// Whether to look for GPUs and OpenCL devices, which takes longer than many a run.
    pub probe: bool,
}

impl Outfit {
    /// For nodes that only answer queries, whatever has become of the configuration.
    pub fn idle() -> Self {
        Self { slots: 0, config: Some("/dev/null".into()), probe: false }
    }
}

/// Nodes count from 1.
fn node_dir(run_folder: &Path, node: u32) -> PathBuf {
    run_folder.join(format!("{NODE_PREFIX}{node}"))
}

/// Those that exist, in order.
pub fn node_dirs(run_folder: &Path) -> Vec<PathBuf> {
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(NODE_PREFIX)?.parse().ok();
    let mut nodes: Vec<u32> =
        fs::read_dir(run_folder).into_iter().flatten().flatten().filter_map(number).collect();
    nodes.sort();
    nodes.into_iter().map(|node| node_dir(run_folder, node)).collect()
}

pub fn ways(run_folder: &Path) -> Vec<Way> {
    node_dirs(run_folder).into_iter().map(Way::Dir).collect()
}

impl Network {
    pub async fn embedded(setup: Setup<'_>) -> anyhow::Result<Self> {
        let Outfit { slots, config, probe } = setup.outfit.clone();
        let survey = move || anyhow::Ok(Equipment::new(&Configuration::load(config.as_deref())?, probe));
        let equipment = tokio::task::spawn_blocking(survey).await??;
        let node =
            Embedded::start(&node_dir(setup.folder, 1), slots, equipment, setup.job, setup.inherit).await?;
        Ok(Self {
            contact: Contact::new(node.client(), ways(setup.folder)),
            nodes: Nodes::Embedded(node.into()),
        })
    }

    /// Returns once all are members. Nodes that have `joined` before find each other by themselves.
    pub async fn processes(setup: Setup<'_>, count: u32, joined: bool) -> anyhow::Result<Self> {
        let deadline = Instant::now() + START_TIME_MAX;
        let first = node_dir(setup.folder, 1);
        let ticket = (!joined).then(|| ticket_path(&first));
        let mut children = vec![spawn(&setup, (1, count), None)?];
        while ticket.as_ref().is_some_and(|ticket| !ticket.exists()) {
            pause(&mut children, deadline).await?;
        }
        for node in 2..=count {
            children.push(spawn(&setup, (node, count), ticket.as_deref())?);
        }
        while !(1..=count).all(|node| ticket_path(&node_dir(setup.folder, node)).exists()) {
            pause(&mut children, deadline).await?;
        }
        let client = Client::by_dir(&first).await?;
        let is_whole = |reply| matches!(reply, Reply::Nodes(view) if view.members().len() >= count as usize && view.is_settled());
        while !is_whole(client.request(Request::Nodes).await?) {
            pause(&mut children, deadline).await?;
        }
        Ok(Self { contact: Contact::new(client, ways(setup.folder)), nodes: Nodes::Processes(children) })
    }

    /// How many of the node processes have ended.
    pub fn losses(&mut self) -> usize {
        match &mut self.nodes {
            Nodes::Embedded(_) => 0,
            Nodes::Processes(children) => {
                children.iter_mut().filter_map(|child| child.try_wait().ok()?).count()
            }
        }
    }

    pub async fn stop(self) {
        drop(self.contact);
        match self.nodes {
            Nodes::Embedded(node) => node.shutdown().await,
            Nodes::Processes(children) => {
                futures::future::join_all(children.into_iter().map(halt)).await;
            }
        }
    }
}

fn spawn(setup: &Setup, (node, count): (u32, u32), ticket: Option<&Path>) -> anyhow::Result<Child> {
    let program = std::env::current_exe().context("cannot find this program")?.with_file_name("ride-node");
    let dir = std::path::absolute(node_dir(setup.folder, node))?;
    // A node that was started here before has left a ticket, which would pass for the sign of membership.
    let _ = fs::remove_file(ticket_path(&dir));
    let inherited = setup.inherit.iter().skip(node as usize - 1).step_by(count as usize);
    Command::new(&program)
        .arg("join")
        .args(ticket.map(std::path::absolute).transpose()?)
        .arg("--dir")
        .arg(dir)
        .args(["--listen", "127.0.0.1:0", "--exit-with-stdin"])
        .args(["--slots", &setup.outfit.slots.to_string(), "--first-job", &setup.job.to_string()])
        .args(inherited.flat_map(|dir| [Path::new("--inherit"), dir]))
        .args(setup.outfit.config.iter().flat_map(|file| [Path::new("--config"), file]))
        .args((!setup.outfit.probe).then_some("--no-probe"))
        // Nodes do not share reservations. If these were dealt out, a closure that needs several might fit nowhere.
        .args((node > 1).then_some("--no-exclusive-devices"))
        .env_remove("RIDE_TICKET")
        .stdin(Stdio::piped())
        .stdout(setup.lock.try_clone()?)
        // Ctrl-C is for the terminal, which cancels the job. Nodes that got it too would leave the job first.
        .process_group(0)
        .spawn()
        .with_context(|| format!("cannot start {}, which `--nodes` needs beside `ride`", program.display()))
}

async fn pause(children: &mut [Child], deadline: Instant) -> anyhow::Result<()> {
    for (node, child) in (1..).zip(children) {
        if let Some(status) = child.try_wait()? {
            bail!("node {node} ended before the network was ready ({status})");
        }
    }
    if Instant::now() > deadline {
        bail!("the nodes did not all join within {} s", START_TIME_MAX.as_secs());
    }
    tokio::time::sleep(POLL_INTERVAL).await;
    Ok(())
}

/// There is nobody to hand over to, since all the nodes stop.
async fn halt(mut child: Child) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        // One that is frozen could not halt.
        for signal in [Signal::QUIT, Signal::CONT] {
            let _ = kill_process(pid, signal);
        }
    }
    if tokio::time::timeout(HALT_TIME_MAX, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}
