//! Copies of files as they were at their events, until the job has them.

use std::ffi::OsString;
use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Content, Sighting};

/// So much travels in a note, as it does in a block.
const INLINE_BYTES_MAX: u64 = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub struct Spool(OsString);

pub fn private() -> Permissions {
    Permissions::from_mode(0o700)
}

impl Spool {
    pub fn new(folder: &Path) -> Self {
        Self(folder.into())
    }

    pub fn folder(&self) -> &Path {
        Path::new(&self.0)
    }

    /// Whether [`copy`](Self::copy) writes no file.
    pub fn is_quick(sighting: &Sighting, metadata: &Metadata) -> bool {
        !sighting.needs_bytes || metadata.len() <= INLINE_BYTES_MAX && !is_executable(metadata)
    }

    /// As many bytes as `metadata` says.
    pub fn copy(&self, sighting: &Sighting, mut file: &File, metadata: &Metadata) -> Content {
        let mut copy = || -> io::Result<Content> {
            if Self::is_quick(sighting, metadata) {
                let mut bytes = vec![0; if sighting.needs_bytes { metadata.len() as usize } else { 0 }];
                return file.read_exact_at(&mut bytes, 0).map(|()| Content::Bytes(bytes));
            }
            let mode = Permissions::from_mode(if is_executable(metadata) { 0o700 } else { 0o600 });
            // The program may have cleared its temporary folder.
            let _ = DirBuilder::new().mode(private().mode()).create(self.folder());
            let mut copy = tempfile::Builder::new().permissions(mode).tempfile_in(self.folder())?;
            file.rewind()?;
            if io::copy(&mut file.take(metadata.len()), copy.as_file_mut())? < metadata.len() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            Ok(Content::Spooled(copy.keep()?.1.into()))
        };
        copy().unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Content::Lost("another writer has cut it short".to_owned()),
            _ => Content::Lost(format!("it cannot be copied to {}: {error}", self.folder().display())),
        })
    }
}

impl Content {
    /// For one that will not be told of.
    pub(super) fn discard(self) {
        if let Self::Spooled(path) = self {
            let _ = std::fs::remove_file(path);
        }
    }
}

fn is_executable(metadata: &Metadata) -> bool {
    metadata.permissions().mode() & 0o100 != 0
}
