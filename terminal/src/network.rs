//! The nodes of one run: one embedded in this process, or several processes on loopback.
//!
//! A node process leaves when its standard input closes, so none outlives this one, even after SIGKILL.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use ride_node::{Client, Embedded, ticket_path};
use ride_site::{JobId, Reply, Request};
use tokio::process::{Child, Command};

const START_TIME_MAX: Duration = Duration::from_secs(120);
const LEAVE_TIME_MAX: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct Network {
    pub client: Client,
    nodes: Nodes,
}

enum Nodes {
    Embedded(Embedded),
    Processes(Vec<Child>),
}

/// What a run's nodes are started with.
pub struct Setup<'a> {
    pub folder: &'a Path,
    pub job: JobId,
    pub slots: u32,
    /// Node processes share this lock, so it is held until the last of them has gone.
    pub lock: &'a File,
}

/// Nodes count from 1. The terminal attaches to the first.
pub fn node_dir(run_folder: &Path, node: u32) -> PathBuf {
    run_folder.join(format!("node-{node}"))
}

impl Network {
    pub async fn embedded(setup: Setup<'_>) -> anyhow::Result<Self> {
        let node = Embedded::start(&node_dir(setup.folder, 1), setup.slots, setup.job).await?;
        Ok(Self { client: node.client(), nodes: Nodes::Embedded(node) })
    }

    /// Returns once all are members.
    pub async fn processes(setup: Setup<'_>, count: u32) -> anyhow::Result<Self> {
        let deadline = Instant::now() + START_TIME_MAX;
        let first = node_dir(setup.folder, 1);
        let ticket = ticket_path(&first);
        let mut children = vec![spawn(&setup, 1, None)?];
        while !ticket.exists() {
            pause(&mut children, deadline).await?;
        }
        for node in 2..=count {
            children.push(spawn(&setup, node, Some(&ticket))?);
        }
        while !(2..=count).all(|node| ticket_path(&node_dir(setup.folder, node)).exists()) {
            pause(&mut children, deadline).await?;
        }
        let client = Client::by_dir(&first).await?;
        while !matches!(client.request(Request::Nodes).await?, Reply::Nodes(all) if all.len() >= children.len())
        {
            pause(&mut children, deadline).await?;
        }
        Ok(Self { client, nodes: Nodes::Processes(children) })
    }

    pub async fn stop(self) {
        drop(self.client);
        match self.nodes {
            Nodes::Embedded(node) => node.shutdown().await,
            Nodes::Processes(children) => {
                futures::future::join_all(children.into_iter().map(dismiss)).await;
            }
        }
    }
}

fn spawn(setup: &Setup, node: u32, ticket: Option<&Path>) -> anyhow::Result<Child> {
    let program = std::env::current_exe().context("cannot find this program")?.with_file_name("ride-node");
    let dir = std::path::absolute(node_dir(setup.folder, node))?;
    // A node that was started here before has left a ticket, which would pass for the sign of membership.
    let _ = fs::remove_file(ticket_path(&dir));
    Command::new(&program)
        .arg("join")
        .args(ticket.map(std::path::absolute).transpose()?)
        .arg("--dir")
        .arg(dir)
        .args(["--listen", "127.0.0.1:0", "--exit-with-stdin"])
        .args(["--slots", &setup.slots.to_string(), "--first-job", &setup.job.to_string()])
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

async fn dismiss(mut child: Child) {
    drop(child.stdin.take());
    if tokio::time::timeout(LEAVE_TIME_MAX, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}
