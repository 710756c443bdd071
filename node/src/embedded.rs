//! A node inside the terminal's own process: the same site, store and runner, with no port and no link.

use std::path::{Path, PathBuf};

use ride_site::JobId;
use tokio::task::JoinSet;

use crate::folder::Folder;
use crate::node::{Channels, FIRST_CLUSTER, Node, Parts};
use crate::{Client, socket};

const PIPE_BYTES: usize = 256 << 10;

/// Dropping it stops its closures too, but does not wait for the records.
pub struct Embedded {
    node: Node,
    dir: PathBuf,
    /// Serves other terminals on the folder's socket.
    tasks: JoinSet<()>,
}

impl Embedded {
    /// Locks `dir`, and restores the records in it. No job gets a number below `first_job`.
    pub async fn start(dir: &Path, slots: u32, first_job: JobId) -> anyhow::Result<Self> {
        let dir = dir.to_owned();
        let folder = tokio::task::spawn_blocking(move || Folder::open(&dir)).await??;
        let me = folder.member(FIRST_CLUSTER.into(), slots)?;
        let dir = folder.path().to_owned();
        let listener = socket::listen(&dir);
        let parts = Parts { folder, me, first_job, channels: Channels::new(), network: None, contact: None };
        let (node, mut tasks) = (Node::start(parts).await?, JoinSet::new());
        match listener {
            Ok(listener) => _ = tasks.spawn(socket::serve(listener, node.services.clone())),
            // Some file systems have no sockets, and the run itself needs none.
            Err(error) => {
                tracing::warn!("other terminals cannot reach this run in {}: {error}", dir.display())
            }
        }
        Ok(Self { node, dir, tasks })
    }

    pub fn client(&self) -> Client {
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        tokio::spawn(self.node.services.clone().serve(far));
        Client::over(near)
    }

    /// Stops all closures, and returns once the records are stored and the folder is unlocked.
    pub async fn shutdown(mut self) {
        socket::remove(&self.dir);
        self.node.leave().await;
        self.tasks.shutdown().await;
    }
}
