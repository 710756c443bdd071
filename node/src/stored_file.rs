//! The files that a node keeps for itself: a line with the kind and version, a checksum, and one value.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use ride_site::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy)]
pub struct Format {
    pub kind: &'static str,
    pub version: u32,
}

/// Each message continues "the file".
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("has format version {found}, and this program reads version {wanted}")]
    Version { found: u32, wanted: u32 },
    #[error("is damaged")]
    Damaged,
}

impl Format {
    pub fn write(self, path: &Path, value: &impl Serialize) -> io::Result<()> {
        let payload = codec::encode(value).map_err(io::Error::other)?;
        let heading = format!("ride {} {}\n", self.kind, self.version);
        replace(path, &[heading.as_bytes(), blake3::hash(&payload).as_bytes(), &payload])
    }

    pub fn read<T: DeserializeOwned>(self, path: &Path) -> Result<T, ReadError> {
        let bytes = fs::read(path)?;
        let (found, rest) = self.split_heading(&bytes).ok_or(ReadError::Damaged)?;
        if found != self.version {
            return Err(ReadError::Version { found, wanted: self.version });
        }
        match rest.split_first_chunk::<{ blake3::OUT_LEN }>() {
            Some((sum, payload)) if blake3::hash(payload) == *sum => {
                codec::decode(payload).map_err(|_| ReadError::Damaged)
            }
            _ => Err(ReadError::Damaged),
        }
    }

    fn split_heading(self, bytes: &[u8]) -> Option<(u32, &[u8])> {
        let rest = bytes.strip_prefix(format!("ride {} ", self.kind).as_bytes())?;
        let end = rest.iter().position(|&byte| byte == b'\n')?;
        Some((str::from_utf8(&rest[..end]).ok()?.parse().ok()?, &rest[end + 1..]))
    }
}

/// After a crash the file is the old one or the new one. Only its owner can read it.
pub fn replace(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { kind: "test", version: 1 };

    #[test]
    fn a_file_that_is_cut_or_has_a_flipped_bit_never_gives_a_value() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        FORMAT.write(&path, &"value").unwrap();
        assert_eq!(FORMAT.read::<String>(&path).unwrap(), "value");
        let sound = fs::read(&path).unwrap();
        for at in 0..sound.len() {
            fs::write(&path, &sound[..at]).unwrap();
            assert!(FORMAT.read::<String>(&path).is_err(), "cut at {at}");
            let mut flipped = sound.clone();
            flipped[at] ^= 1;
            fs::write(&path, flipped).unwrap();
            assert!(FORMAT.read::<String>(&path).is_err(), "flip at {at}");
        }
    }

    #[test]
    fn another_version_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        Format { version: 2, ..FORMAT }.write(&path, &"value").unwrap();
        let error = FORMAT.read::<String>(&path).unwrap_err();
        assert_eq!(error.to_string(), "has format version 2, and this program reads version 1");
    }
}
