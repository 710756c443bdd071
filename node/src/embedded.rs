//! A node inside the terminal's own process: the same site, store and runner, with no port and no link.

use std::path::Path;

use ride_site::JobId;

use crate::Client;
use crate::folder::Folder;
use crate::node::{Channels, FIRST_CLUSTER, Node, Parts};

const PIPE_BYTES: usize = 256 << 10;

/// Dropping it stops its closures too, but does not wait for the records.
pub struct Embedded {
    node: Node,
}

impl Embedded {
    /// Locks `dir`, and restores the records in it. No job gets a number below `first_job`.
    pub async fn start(dir: &Path, slots: u32, first_job: JobId) -> anyhow::Result<Self> {
        let dir = dir.to_owned();
        let folder = tokio::task::spawn_blocking(move || Folder::open(&dir)).await??;
        let me = folder.member(FIRST_CLUSTER.into(), slots)?;
        let parts = Parts { folder, me, first_job, channels: Channels::new(), network: None, contact: None };
        Ok(Self { node: Node::start(parts).await? })
    }

    pub fn client(&self) -> Client {
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        tokio::spawn(self.node.services.clone().serve(far));
        Client::over(near)
    }

    /// Stops all closures, and returns once the records are stored and the folder is unlocked.
    pub async fn shutdown(self) {
        self.node.leave().await;
    }
}
