//! Blocks as sites pass them around: the bytes of a small one, or where to find a large or a linked one.

use std::sync::Arc;

use ride_overlay::NodeId;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A file of at most this size travels inside messages. Larger files and all folders are stored.
pub const INLINE_BYTES_MAX: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Block {
    Inline { bytes: Bytes, executable: bool },
    Stored(Arc<Stored>),
    Linked(Arc<Linked>),
}

/// A user's file or folder that `home.link` leaves in place, which is its *original*. It is in no store, so sites
/// neither fetch, keep nor free it. The driver finds its bytes for each reader.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Linked {
    /// Absolute.
    pub path: Bytes,
    pub kind: Kind,
    /// For a folder, the sum over its files.
    pub size: u64,
    /// Of the path, and of the name, size and time of each file. It covers no content.
    pub digest: [u8; 32],
    /// Whether it is a folder with a symbolic link that leads out of it.
    pub leads_out: bool,
}

/// A block in a node's store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub id: BlockId,
    /// Where to fetch it: its maker, or after a loss a node that has a copy.
    pub holder: NodeId,
    pub kind: Kind,
    /// For a folder, the sum over its files.
    pub size: u64,
    pub digest: [u8; 32],
    /// Picks the home of its maker's receipt, to which whoever has the bytes offers them after a loss.
    pub(crate) lineage: u64,
    pub(crate) custody: Custody,
}

/// What its holder does for a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Custody {
    /// It counts the reads, and frees the block after the last.
    Counted,
    /// It keeps the block for as long as the job runs.
    Pinned,
    /// It counts the reads of a block whose bytes are gone, and has it made again if one needs them.
    Absent,
}

/// Names a stored block, and every copy of it, across the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlockId {
    pub maker: NodeId,
    /// Never used twice by one maker, even across restarts. Drivers use only those below 2^63.
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Executable,
    Folder,
}

/// Immutable bytes that are cheap to clone. A number in decimal needs no allocation.
#[derive(Clone, Debug, PartialEq)]
pub struct Bytes(Repr);

#[derive(Clone, Debug, PartialEq)]
enum Repr {
    Short(u8, [u8; SHORT_MAX]),
    Long(Arc<[u8]>),
}

const SHORT_MAX: usize = 22;

impl Stored {
    /// A block that its maker holds.
    pub fn new(id: BlockId, kind: Kind, size: u64, digest: [u8; 32]) -> Self {
        Self { id, holder: id.maker, kind, size, digest, lineage: 0, custody: Custody::Counted }
    }

    /// The same block, in other hands.
    pub(crate) fn at(&self, holder: NodeId, custody: Custody) -> Arc<Self> {
        Arc::new(Self { holder, custody, ..self.clone() })
    }
}

impl Block {
    /// A plain file of at most [`INLINE_BYTES_MAX`] bytes.
    pub fn inline(bytes: &[u8]) -> Self {
        Self::Inline { bytes: bytes.into(), executable: false }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Inline { bytes, .. } => bytes.len() as u64,
            Self::Stored(stored) => stored.size,
            Self::Linked(linked) => linked.size,
        }
    }

    /// About how many of its bytes travel in a message.
    pub(crate) fn carried_bytes(&self) -> u64 {
        match self {
            Self::Inline { bytes, .. } => bytes.len() as u64,
            Self::Stored(_) => 0,
            Self::Linked(linked) => linked.path.len() as u64,
        }
    }

    pub fn is_folder(&self) -> bool {
        match self {
            Self::Inline { .. } => false,
            Self::Stored(stored) => stored.kind == Kind::Folder,
            Self::Linked(linked) => linked.kind == Kind::Folder,
        }
    }

    pub fn stored(&self) -> Option<&Arc<Stored>> {
        if let Self::Stored(stored) = self { Some(stored) } else { None }
    }

    pub fn linked(&self) -> Option<&Arc<Linked>> {
        if let Self::Linked(linked) = self { Some(linked) } else { None }
    }

    /// Whether the two have the same content, wherever they are.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stored(a), Self::Stored(b)) => (a.kind, a.digest) == (b.kind, b.digest),
            _ => self == other,
        }
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        let mut short = [0; SHORT_MAX];
        Self(match short.get_mut(..bytes.len()) {
            Some(room) => {
                room.copy_from_slice(bytes);
                Repr::Short(bytes.len() as u8, short)
            }
            None => Repr::Long(bytes.into()),
        })
    }
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Short(length, bytes) => &bytes[..usize::from(*length)],
            Repr::Long(bytes) => bytes,
        }
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(<&[u8]>::deserialize(deserializer)?.into())
    }
}
