//! Reads a job's logs from every member, with one cursor for each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ride_overlay::NodeId;
use ride_site::{JobId, Reply, Request, TypedName};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::client::{Client, ClientError};
use crate::local::{LogChunk, LogCursor, LogRequest};

const FOLLOW_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
pub enum LogEvent {
    /// A piece of one closure's output. `closure` is its results' names.
    Output { node: NodeId, closure: String, bytes: Vec<u8> },
    /// A member's logs could not be read. A whole sentence.
    Missing(String),
}

pub struct LogReader {
    events: mpsc::Receiver<Result<LogEvent, ClientError>>,
    follow: watch::Sender<bool>,
    client: watch::Sender<Client>,
    _task: AbortOnDropHandle<()>,
}

/// What is read, and how far.
struct Reading {
    job: JobId,
    name: Option<TypedName>,
    following: watch::Receiver<bool>,
    events: mpsc::Sender<Result<LogEvent, ClientError>>,
    cursors: BTreeMap<NodeId, LogCursor>,
    reported: BTreeSet<NodeId>,
    has_shown: bool,
}

impl LogReader {
    pub(crate) fn start(client: Client, job: JobId, name: Option<TypedName>, follow: bool) -> Self {
        let (sender, events) = mpsc::channel(64);
        let ((follow, following), (client, mut clients)) = (watch::channel(follow), watch::channel(client));
        let (cursors, reported) = Default::default();
        let mut reading =
            Reading { job, name, following, events: sender, cursors, reported, has_shown: false };
        let task = tokio::spawn(async move {
            loop {
                let client = clients.borrow_and_update().clone();
                let Err(error) = reading.read(&client).await else { return };
                let may_move = matches!(error, ClientError::NoNode(_));
                reading.events.send(Err(error)).await.ok();
                if !may_move || clients.changed().await.is_err() {
                    return;
                }
            }
        });
        Self { events, follow, client, _task: AbortOnDropHandle::new(task) }
    }

    /// After [`ClientError::NoNode`], goes on through another node from where it was. Until then `next` waits.
    pub fn move_to(&mut self, client: Client) {
        self.client.send_replace(client);
    }

    /// `None` at the end. Safe to cancel, as in `select!`.
    pub async fn next(&mut self) -> Result<Option<LogEvent>, ClientError> {
        self.events.recv().await.transpose()
    }

    /// Ends a follow: `next` gives what has been written so far, then `None`.
    pub async fn stop_following(&mut self) {
        self.follow.send_replace(false);
    }
}

impl Reading {
    async fn read(&mut self, client: &Client) -> Result<(), ClientError> {
        loop {
            // Read before the round, so that the last round begins after the follow has ended.
            let follow = *self.following.borrow_and_update();
            let mut more = false;
            for node in client.members().await? {
                // In a follow, one talkative node must not keep the others from their turn.
                while self.read_piece(client, node).await? {
                    more = true;
                    if follow {
                        break;
                    }
                }
            }
            if !follow {
                break;
            }
            if !more {
                tokio::time::timeout(FOLLOW_PAUSE, self.following.changed()).await.ok();
            }
        }
        // One closure's output that was found leaves nothing to explain.
        if self.name.is_none() || !self.has_shown {
            for node in workers(client, self.job).await {
                if !self.cursors.contains_key(&node) {
                    self.report(node, "it is no longer a member of the network").await;
                }
            }
        }
        Ok(())
    }

    /// Returns whether the node has more at once.
    async fn read_piece(&mut self, client: &Client, node: NodeId) -> Result<bool, ClientError> {
        let cursor = self.cursors.entry(node).or_default().clone();
        let reply =
            match client.logs_of(node, LogRequest { job: self.job, name: self.name.clone(), cursor }).await {
                Ok(reply) => reply,
                Err(ClientError::Failed(cause)) => {
                    self.report(node, &cause).await;
                    return Ok(false);
                }
                Err(error) => return Err(error),
            };
        self.cursors.insert(node, reply.cursor);
        for LogChunk { closure, bytes, .. } in reply.chunks {
            self.has_shown = true;
            self.events.send(Ok(LogEvent::Output { node, closure, bytes })).await.ok();
        }
        Ok(reply.more)
    }

    async fn report(&mut self, node: NodeId, cause: &str) {
        if self.reported.insert(node) {
            let missing = format!("cannot read the logs on node {node}: {cause}");
            self.events.send(Ok(LogEvent::Missing(missing))).await.ok();
        }
    }
}

/// The nodes that ran closures of the job, as far as the asked node can tell.
async fn workers(client: &Client, job: JobId) -> Vec<NodeId> {
    let Ok(Reply::Jobs(jobs)) = client.request(Request::Jobs(Some(job))).await else { return Vec::new() };
    jobs.iter().flat_map(|job| &job.nodes).filter(|(_, ran)| *ran > 0).map(|(node, _)| *node).collect()
}
