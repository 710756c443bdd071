//! The files that go to a node before the request that claims them, and those that are linked instead.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use ride_node::local::original::{self, Sight};
use ride_node::{Client, ClientError};
use ride_site::{Block, JobId, JobState, JobStatus, Linked, Request, Submission};

use crate::attach::TRANSFERS_MAX;
use crate::contact::{Contact, ask};
use crate::error::{Error, Result};
use crate::fence::Fence;
use crate::output;
use crate::program::Program;

/// What a program brings with it.
pub struct Files {
    code_files: Vec<PathBuf>,
    loads: Vec<String>,
    /// Those of the loads that stay in place.
    links: Vec<String>,
    fence: Option<Arc<Fence>>,
    /// What the last upload found at their paths.
    linked: RefCell<Vec<Arc<Linked>>>,
}

impl Files {
    pub fn of(Program { compiled, folder, fence, .. }: &Program) -> Self {
        let code_files = compiled.plan.code_files.iter().map(|file| folder.join(&file.path)).collect();
        Self {
            code_files,
            loads: compiled.loads.clone(),
            // Only a load passes the fence.
            links: if fence.is_some() { Vec::new() } else { compiled.links.clone() },
            fence: fence.clone(),
            linked: <_>::default(),
        }
    }

    /// The code files, and the loads by path. A link that no node sees is loaded.
    pub async fn upload(&self, client: &Client) -> Result<(Vec<Block>, Vec<(String, Block)>)> {
        let code_files = self.code_files.iter().map(|path| upload(client, path));
        let code_files = futures::stream::iter(code_files).buffered(TRANSFERS_MAX).try_collect().await?;
        let links = client.link(self.links.iter().map(PathBuf::from).collect()).await.map_err(refusal)?;
        self.linked.replace(links.iter().map(|(linked, _)| linked.clone()).collect());
        let seen = self.links.iter().zip(links).filter(|(_, (_, is_seen))| *is_seen);
        let seen: &HashMap<_, _> = &seen.map(|(path, (linked, _))| (path, linked)).collect();
        let loads = futures::stream::iter(&self.loads).map(|path| async move {
            let block = match seen.get(path) {
                Some(linked) => Block::Linked(linked.clone()),
                None => upload(client, &source(&self.fence, path).map_err(Error::refused)?).await?,
            };
            Result::Ok((path.clone(), block))
        });
        Ok((code_files, loads.buffered(TRANSFERS_MAX).try_collect().await?))
    }

    /// Uploads them for a submission that has none yet.
    pub async fn complete(&self, client: &Client, blank: &Submission) -> Result<Submission> {
        let (code_files, loads) = self.upload(client).await?;
        Ok(Submission { code_files, loads, ..blank.clone() })
    }

    pub fn linked(&self) -> Vec<Arc<Linked>> {
        self.linked.borrow().clone()
    }
}

pub async fn upload(client: &Client, path: &Path) -> Result<Block> {
    client.upload(path).await.map_err(refusal)
}

/// By which an open file that has no name is uploaded.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Sends a running job a path that it has asked for, and gives what it has linked. A file that cannot be read fails its
/// closure.
pub async fn answer_load(
    contact: &Contact,
    job: JobId,
    path: String,
    in_place: bool,
    fence: &Option<Arc<Fence>>,
) -> Result<Option<Arc<Linked>>> {
    let answer = contact.call(async |client| {
        let (block, linked) = match load(client, &path, in_place, fence).await {
            Ok((block, linked)) => (Ok(block), linked),
            Err(ClientError::Failed(why)) => (Err(why), None),
            Err(error) => return Err(error.into()),
        };
        // It is refused if the job has ended meanwhile, which the watch tells of.
        ask(client, Request::Loaded { job, path: path.clone(), block }).await.map(|_| linked)
    });
    answer.await
}

/// Nodes notice a change only as far as the last reader's end, and not at all in a link that had to be loaded.
pub async fn fail_if_changed(status: &mut JobStatus, mut linked: Vec<Arc<Linked>>) {
    if status.state != JobState::Done || linked.is_empty() {
        return;
    }
    let search = move || linked.drain(..).find(|linked| original::look(linked) != Sight::Same);
    if let Ok(Some(changed)) = tokio::task::spawn_blocking(search).await {
        let cause = original::has_changed(&changed);
        output::error(&cause);
        (status.state, status.remark) = (JobState::Failed, Some(cause));
    }
}

async fn load(
    client: &Client,
    path: &str,
    in_place: bool,
    fence: &Option<Arc<Fence>>,
) -> std::result::Result<(Block, Option<Arc<Linked>>), ClientError> {
    let path = &source(fence, path).map_err(ClientError::Failed)?;
    let link =
        if in_place && fence.is_none() { client.link(vec![path.to_owned()]).await?.pop() } else { None };
    match link {
        Some((linked, true)) => Ok((Block::Linked(linked.clone()), Some(linked))),
        unseen => Ok((client.upload(path).await?, unseen.map(|(linked, _)| linked))),
    }
}

fn source(fence: &Option<Arc<Fence>>, path: &str) -> std::result::Result<PathBuf, String> {
    let source = fence.as_ref().map_or_else(|| Ok(path.into()), |fence| fence.load(path));
    source.map_err(|error| format!("cannot load {path}: {error}"))
}

/// Nothing has run yet, so a file that cannot be read is a refusal.
fn refusal(error: ClientError) -> Error {
    match error {
        ClientError::Failed(why) => Error::refused(why),
        other => other.into(),
    }
}
