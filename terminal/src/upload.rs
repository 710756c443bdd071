//! The files that go to a node before the request that claims them.

use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt};
use ride_node::{Client, ClientError};
use ride_site::Block;

use crate::attach::TRANSFERS_MAX;
use crate::error::{Error, Result};
use crate::program::Program;

/// What a program brings with it.
pub struct Files {
    code_files: Vec<PathBuf>,
    loads: Vec<String>,
}

impl Files {
    pub fn of(Program { compiled, folder, .. }: &Program) -> Self {
        let code_files = compiled.plan.code_files.iter().map(|file| folder.join(&file.path)).collect();
        Self { code_files, loads: compiled.loads.clone() }
    }

    /// The code files, and the loads by path.
    pub async fn upload(&self, client: &Client) -> Result<(Vec<Block>, Vec<(String, Block)>)> {
        let code_files = upload_all(client, &self.code_files).await?;
        let blocks = upload_all(client, &self.loads).await?;
        Ok((code_files, self.loads.iter().cloned().zip(blocks).collect()))
    }
}

/// Nothing has run yet, so a file that cannot be read is a refusal.
pub async fn upload(client: &Client, path: &Path) -> Result<Block> {
    client.upload(path).await.map_err(|error| match error {
        ClientError::Failed(why) => Error::refused(why),
        other => other.into(),
    })
}

async fn upload_all(client: &Client, paths: &[impl AsRef<Path>]) -> Result<Vec<Block>> {
    let uploads = futures::stream::iter(paths).map(|path| upload(client, path.as_ref()));
    uploads.buffered(TRANSFERS_MAX).try_collect().await
}
