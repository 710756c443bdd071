//! Pages: the records of a book of names. They are stored without the names of their fields.

use ride_closure::{Card, CardState, Values};
use serde::{Deserialize, Serialize};

use super::Hit;

/// Blocks that one node listed in one generation of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub generation: u64,
    pub node: String,
    /// Whether the node lists no more of the job's blocks that are neither kept nor labelled.
    pub is_cut: bool,
    pub heads: Vec<Head>,
    pub rows: Vec<Row>,
}

/// What many rows share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub family: String,
    pub maker: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// A position in [`Page::heads`].
    pub head: u32,
    pub segments: Values,
    pub size: u64,
    pub version: u32,
    pub is_kept: bool,
    pub labels: Box<str>,
}

/// Of the values that a name has had, the latest has the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub generation: u64,
    pub version: u32,
}

impl Page {
    /// The other methods may panic on a page that is not.
    pub fn is_sound(&self) -> bool {
        self.rows.iter().all(|row| (row.head as usize) < self.heads.len())
    }

    pub(super) fn family(&self, row: &Row) -> &str {
        &self.heads[row.head as usize].family
    }

    pub(super) fn stamp(&self, row: &Row) -> Stamp {
        Stamp { generation: self.generation, version: row.version }
    }

    pub(super) fn latest(&self) -> Stamp {
        self.rows.iter().map(|row| self.stamp(row)).max().unwrap_or_default()
    }

    pub(super) fn hit(&self, job: u64, row: &Row) -> Hit {
        let card = Card {
            job,
            family: self.family(row).to_owned(),
            segments: row.segments.clone(),
            labels: row.labels.as_ref().to_owned(),
            size: Some(row.size),
            maker: self.heads[row.head as usize].maker.clone(),
            node: self.node.clone(),
            state: if row.is_kept { CardState::Kept } else { CardState::Made },
            waits_for: Vec::new(),
        };
        Hit { card, stamp: self.stamp(row) }
    }
}
