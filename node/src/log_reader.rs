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
    _task: AbortOnDropHandle<()>,
}

impl LogReader {
    pub(crate) fn start(client: Client, job: JobId, name: Option<TypedName>, follow: bool) -> Self {
        let (sender, events) = mpsc::channel(64);
        let (follow, following) = watch::channel(follow);
        let task = tokio::spawn(async move {
            if let Err(error) = read(client, job, name, following, &sender).await {
                sender.send(Err(error)).await.ok();
            }
        });
        Self { events, follow, _task: AbortOnDropHandle::new(task) }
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

async fn read(
    client: Client,
    job: JobId,
    name: Option<TypedName>,
    mut following: watch::Receiver<bool>,
    events: &mpsc::Sender<Result<LogEvent, ClientError>>,
) -> Result<(), ClientError> {
    let mut cursors = BTreeMap::<NodeId, LogCursor>::new();
    let mut reported = BTreeSet::new();
    loop {
        // Read before the round, so that the last round begins after the follow has ended.
        let follow = *following.borrow_and_update();
        let mut more = false;
        for node in members(&client).await? {
            let cursor = cursors.entry(node).or_default();
            loop {
                let request = LogRequest { job, name: name.clone(), cursor: cursor.clone() };
                let reply = match client.logs_of(node, request).await {
                    Ok(reply) => reply,
                    Err(ClientError::Failed(cause)) => {
                        if reported.insert(node) {
                            let missing = format!("cannot read the logs on node {node}: {cause}");
                            events.send(Ok(LogEvent::Missing(missing))).await.ok();
                        }
                        break;
                    }
                    Err(error) => return Err(error),
                };
                *cursor = reply.cursor;
                for LogChunk { closure, bytes, .. } in reply.chunks {
                    events.send(Ok(LogEvent::Output { node, closure, bytes })).await.ok();
                }
                more |= reply.more;
                // In a follow, one talkative node must not keep the others from their turn.
                if follow || !reply.more {
                    break;
                }
            }
        }
        if !follow {
            return Ok(());
        }
        if !more {
            tokio::time::timeout(FOLLOW_PAUSE, following.changed()).await.ok();
        }
    }
}

async fn members(client: &Client) -> Result<Vec<NodeId>, ClientError> {
    match client.request(Request::Nodes).await? {
        Reply::Nodes(members) => Ok(members.iter().map(|member| member.id).collect()),
        Reply::Refused(cause) => Err(ClientError::Failed(cause)),
        _ => Err(ClientError::Failed("the node did not list the members".into())),
    }
}
