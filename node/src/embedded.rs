//! A node inside the terminal's own process: the same site, store and runner, with no port and no link.

use std::path::{Path, PathBuf};

use ride_site::{Config, Event, JobId};
use tokio::task::JoinSet;

use crate::equipment::Equipment;
use crate::folder::Folder;
use crate::node::{Channels, FIRST_CLUSTER, Node, Opened};
use crate::{Client, socket};

/// Dropping it stops its closures too, but does not wait for the books.
pub struct Embedded {
    node: Node,
    folder: Folder,
    /// Serves other terminals on the folder's socket.
    tasks: JoinSet<()>,
}

impl Embedded {
    /// Locks `dir`, and takes up what is in it. In a new folder the first job gets the number `first_job`.
    /// Jobs can reuse the results in `inherit`, the folders of earlier runs' nodes.
    pub async fn start(
        dir: &Path,
        slots: u32,
        equipment: Equipment,
        first_job: JobId,
        inherit: &[PathBuf],
    ) -> anyhow::Result<Self> {
        let dir = dir.to_owned();
        let folder = tokio::task::spawn_blocking(move || Folder::open(&dir)).await??;
        let listener = socket::listen(folder.path());
        let config = Config { first_job, ..Config::new(folder.member(FIRST_CLUSTER, slots)?) };
        let opened = Opened::new(&folder, config, equipment.into(), inherit).await?;
        let first = opened.founding();
        let (node, mut tasks) = (opened.start(&folder, Channels::new(), None, first).await?, JoinSet::new());
        match listener {
            Ok(listener) => _ = tasks.spawn(socket::serve(listener, node.services.clone())),
            // Some file systems have no sockets, and the run itself needs none.
            Err(error) => {
                tracing::warn!(
                    "other terminals cannot reach this run in {}: {error}",
                    folder.path().display()
                )
            }
        }
        Ok(Self { node, folder, tasks })
    }

    pub fn client(&self) -> Client {
        Client::of(&self.node)
    }

    /// Stops all closures, and returns once the books are written and the folder is unlocked.
    pub async fn shutdown(mut self) {
        socket::remove(self.folder.path());
        self.node.tell(Event::Halt);
        self.node.ended().await;
        self.tasks.shutdown().await;
    }
}
