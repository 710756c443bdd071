//! The dashboard's token. It has nothing to do with the network's secret, and only lets its holder look.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, ensure};

const RANDOM_BYTES: usize = 24;
const COOKIE_DIGITS: usize = 16;
const LENGTHS: RangeInclusive<usize> = 16..=256;

pub struct Token {
    text: String,
    digest: blake3::Hash,
}

impl Token {
    /// The file has the token alone, as Prometheus wants it. A user may have written it.
    pub fn read_or_make(file: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        match File::open(file).and_then(|file| file.take(4096).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Self::make(file).with_context(|| format!("cannot write {}", file.display()));
            }
            read => read.with_context(|| format!("cannot read {}", file.display()))?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            LENGTHS.contains(&text.len())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)),
            "{} must hold {} to {} letters, digits, `-` or `_`; remove it to get a new token",
            file.display(),
            LENGTHS.start(),
            LENGTHS.end(),
        );
        Ok(Self::new(text.to_owned()))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Digests are compared in constant time, and are all of one length.
    pub fn is(&self, offered: &str) -> bool {
        blake3::hash(offered.as_bytes()) == self.digest
    }

    /// Only a holder of the token can make this, and it does not lead back to the token.
    pub fn for_cookie(&self) -> Self {
        Self::new(self.digest.to_hex()[..COOKIE_DIGITS].to_owned())
    }

    pub fn random() -> anyhow::Result<Self> {
        let mut random = [0; RANDOM_BYTES];
        getrandom::fill(&mut random).map_err(|error| anyhow::anyhow!("there is no randomness: {error}"))?;
        Ok(Self::new(data_encoding::HEXLOWER.encode(&random)))
    }

    fn new(text: String) -> Self {
        Self { digest: blake3::hash(text.as_bytes()), text }
    }

    fn make(file: &Path) -> anyhow::Result<Self> {
        let token = Self::random()?;
        // Only its owner can read a temporary file.
        let mut draft = tempfile::NamedTempFile::new_in(file.parent().context("it is in no folder")?)?;
        writeln!(draft, "{}", token.text)?;
        draft.as_file().sync_data()?;
        draft.persist(file)?;
        Ok(token)
    }
}
