//! What blocks hold.

use fastrand::Rng;
use ride_closure::Value;
use ride_site::{Block, Bytes, INLINE_BYTES_MAX, Stored};

/// What a block holds, wherever it lies. A large block has no bytes, so a world can hold terabytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Small(Bytes),
    Large { size: u64, digest: [u8; 32] },
}

impl Content {
    pub fn of(stored: &Stored) -> Self {
        Self::Large { size: stored.size, digest: stored.digest }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Small(bytes) => bytes.len() as u64,
            Self::Large { size, .. } => *size,
        }
    }

    pub(super) fn number(number: i64) -> Self {
        Self::Small(format!("{number}\n").as_bytes().into())
    }

    pub(super) fn large(size: u64, rng: &mut Rng) -> Self {
        Self::Large { size, digest: blake3::hash(&rng.u64(..).to_le_bytes()).into() }
    }

    pub(super) fn as_int(&self) -> Option<i64> {
        match self {
            Self::Small(bytes) => str::from_utf8(bytes).ok()?.trim().parse().ok(),
            Self::Large { .. } => None,
        }
    }

    /// What it means as a loop's condition.
    pub fn as_truth(&self) -> Option<bool> {
        let word = || str::from_utf8(self.essence()).ok()?.trim().parse().ok();
        self.as_int().map(|number| number != 0).or_else(word)
    }

    /// The bytes of a small block, or the digest that stands for those of a large one.
    fn essence(&self) -> &[u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Large { digest, .. } => digest,
        }
    }

    pub(super) fn mix_into(&self, hash: u64) -> u64 {
        self.essence().iter().fold(hash, |hash, &byte| Value::Int(byte.into()).mix_into(hash))
    }

    pub(super) fn joined<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let parts: Vec<_> = parts.filter(|part| part.size() > 0).collect();
        if let [only] = parts[..] {
            return only.clone();
        }
        let size = parts.iter().fold(0_u64, |size, part| size.saturating_add(part.size()));
        let bytes = parts.iter().map(|part| part.essence()).collect::<Vec<_>>().concat();
        if size <= INLINE_BYTES_MAX as u64 {
            Self::Small(bytes[..].into())
        } else {
            Self::Large { size, digest: blake3::hash(&bytes).into() }
        }
    }
}

impl From<&Block> for Content {
    fn from(block: &Block) -> Self {
        match block {
            Block::Inline { bytes, .. } => Self::Small(bytes.clone()),
            Block::Stored(stored) => Self::of(stored),
            Block::Linked(_) => unreachable!("simulated terminals load what a program links"),
        }
    }
}

impl std::fmt::Display for Content {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Small(bytes) => write!(f, "{:?}", String::from_utf8_lossy(bytes)),
            Self::Large { size, digest } => {
                write!(f, "{size} bytes {:.8}", blake3::Hash::from(*digest).to_hex())
            }
        }
    }
}
