//! What a volunteer's owner has offered, which its folder remembers.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::Hours;
use crate::stored_file::{Format, ReadError};

const FORMAT: Format = Format { kind: "volunteer", version: 1 };

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pledge {
    /// Its text.
    pub ticket: Option<String>,
    pub slots: Option<u32>,
    pub memory: Option<u64>,
    pub hours: Vec<Hours>,
    /// The words of a command.
    pub wrapper: Vec<String>,
    pub platform: Option<String>,
    pub tags: Vec<String>,
    /// An absolute path.
    pub config: Option<PathBuf>,
    /// Whether the network has ever taken it.
    pub was_welcomed: bool,
}

impl Pledge {
    /// The folder is a volunteer's if it has this file.
    pub fn path(dir: &Path) -> PathBuf {
        dir.join("volunteer")
    }

    /// A start without a ticket keeps what is not given anew. It must not run code outside a wrapper that its owner has set.
    pub(super) fn or_remembered(self, dir: &Path) -> anyhow::Result<Self> {
        let path = Self::path(dir);
        let old: Self = match FORMAT.read(&path) {
            old if self.ticket.is_some() => {
                return Ok(Self { was_welcomed: old.is_ok_and(|old: Self| old.was_welcomed), ..self });
            }
            Ok(old) => old,
            Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::NotFound => Self::default(),
            Err(error) => bail!("the file {} {error}; give the ticket and the options again", path.display()),
        };
        fn either<T>(new: Vec<T>, old: Vec<T>) -> Vec<T> {
            if new.is_empty() { old } else { new }
        }
        Ok(Self {
            ticket: old.ticket,
            slots: self.slots.or(old.slots),
            memory: self.memory.or(old.memory),
            hours: either(self.hours, old.hours),
            wrapper: either(self.wrapper, old.wrapper),
            platform: self.platform.or(old.platform),
            tags: either(self.tags, old.tags),
            config: self.config.or(old.config),
            was_welcomed: old.was_welcomed,
        })
    }

    pub(super) fn save(&self, dir: &Path) -> anyhow::Result<()> {
        let path = Self::path(dir);
        FORMAT.write(&path, self).with_context(|| format!("cannot write {}", path.display()))
    }
}
