//! Writing saves without costing the user a file: one of their own, or another save.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use ride_node::{Client, ClientError};
use ride_site::{Block, Kind};

/// The places that one job's saves have taken. Only this disk can tell that two paths are one.
#[derive(Default)]
pub struct Places(BTreeSet<PathBuf>);

impl Places {
    /// Returns whether the place is free: no other save is at it, inside it or around it.
    pub fn take(&mut self, path: &Path) -> bool {
        let path = real_path(path);
        let inside = self.0.range(path.clone()..).next().is_some_and(|next| next.starts_with(&path));
        !inside && !path.ancestors().any(|around| self.0.contains(around)) && self.0.insert(path)
    }
}

pub fn is_folder(block: &Block) -> bool {
    block.stored().is_some_and(|stored| stored.kind == Kind::Folder)
}

/// A save replaces what is at its path, but `save out` for `save out/total.txt` must not cost the user a folder.
pub async fn save(client: &Client, block: &Block, path: &Path) -> Result<(), ClientError> {
    let holds_us = |folder: PathBuf| std::env::current_dir().is_ok_and(|here| here.starts_with(folder));
    let danger = match path.is_dir() {
        true if !is_folder(block) => Some("a folder is there, and the block is a file"),
        true if path.canonicalize().is_ok_and(holds_us) => Some("it would replace the current folder"),
        false if !is_folder(block) && path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
            Some("the path names a folder, and the block is a file")
        }
        _ => None,
    };
    if let Some(danger) = danger {
        return Err(ClientError::Failed(format!("cannot write {}: {danger}", path.display())));
    }
    client.save(block, path).await
}

/// Where a save lands, once `..` and links to folders are followed. Its folders need not exist yet.
fn real_path(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for step in absolute.parent().iter().flat_map(|parent| parent.components()) {
        match step {
            Component::ParentDir => _ = real.pop(),
            step => real.push(step),
        }
        if real.is_symlink() {
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real.join(absolute.file_name().unwrap_or_default())
}
