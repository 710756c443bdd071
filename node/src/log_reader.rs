//! Reads a job's logs from every member, with one cursor for each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use ride_overlay::NodeId;
use ride_site::{JobId, Reply, Request, TypedName};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::client::{Client, ClientError};
use crate::local::{LogChunk, LogCursor, LogReply, LogRequest, LogRest};
use crate::log_merge::Merge;

const FOLLOW_PAUSE: Duration = Duration::from_millis(100);
const MEMBERS_AT_ONCE: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum LogEvent {
    /// A piece of one closure's output.
    Output { node: NodeId, chunk: LogChunk },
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
    merge: Merge,
    reported: BTreeSet<NodeId>,
    has_shown: bool,
}

impl LogReader {
    pub(crate) fn start(client: Client, job: JobId, name: Option<TypedName>, follow: bool) -> Self {
        let (sender, events) = mpsc::channel(64);
        let ((follow, following), (client, mut clients)) = (watch::channel(follow), watch::channel(client));
        let (cursors, merge, reported) = Default::default();
        let mut reading =
            Reading { job, name, following, events: sender, cursors, merge, reported, has_shown: false };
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
            // Read before the pass, so that the last pass begins after the follow has ended.
            let follow = *self.following.borrow_and_update();
            self.pass(client, follow).await?;
            if !follow {
                break;
            }
            if self.merge.is_empty() {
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

    /// Reads every member to its end, and shows what is known to be next.
    async fn pass(&mut self, client: &Client, follow: bool) -> Result<(), ClientError> {
        let mut due = client.members().await?;
        self.merge.begin_pass(&due);
        while !due.is_empty() {
            self.read_pieces(client, due, follow).await?;
            while let Some((node, chunk)) = self.merge.next(follow) {
                self.has_shown = true;
                self.events.send(Ok(LogEvent::Output { node, chunk })).await.ok();
            }
            due = self.merge.drained();
        }
        Ok(())
    }

    async fn read_pieces(
        &mut self,
        client: &Client,
        due: Vec<NodeId>,
        follow: bool,
    ) -> Result<(), ClientError> {
        let first = if follow { LogCursor::default() } else { LogCursor::sparing() };
        let mut calls = Vec::new();
        for node in due {
            if !self.merge.holds(node) {
                let cursor = self.cursors.entry(node).or_insert_with(|| first.clone()).clone();
                let request = LogRequest { job: self.job, name: self.name.clone(), cursor };
                calls.push(async move { (node, client.logs_of(node, request).await) });
            }
        }
        // In a follow the merge relies on each member being read after the one before.
        let mut replies = stream::iter(calls).buffered(if follow { 1 } else { MEMBERS_AT_ONCE });
        while let Some((node, reply)) = replies.next().await {
            match reply {
                Ok(LogReply { chunks, cursor, more }) => {
                    self.cursors.insert(node, cursor);
                    // In a follow, one talkative closure must not keep the others from their turn.
                    let talks = follow && chunks.last().is_some_and(|chunk| chunk.rest == LogRest::Unknown);
                    self.merge.add(node, chunks, more && !talks);
                }
                Err(ClientError::Failed(cause)) => {
                    self.merge.add(node, Vec::new(), false);
                    self.report(node, &cause).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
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
