//! `$RIDE_PUBLISH` and `$RIDE_LABELS`: files beside a closure's folder, in which code tells the job more than its
//! results. One that the code leaves alone serves the next closure as it is.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ride_closure::PUBLISHED_BYTES_MAX;

use super::files::{self, Context, invalid};
use super::vantage::Vantage;

const LABELS_BYTES_MAX: usize = 64 << 10;
const MODE: u32 = 0o600;

pub struct SideFile {
    /// The environment variable that holds its path.
    variable: &'static str,
    path: PathBuf,
    bytes_max: usize,
}

impl SideFile {
    pub fn publish(folder: &Path) -> Self {
        Self { variable: "RIDE_PUBLISH", path: folder.join("publish"), bytes_max: PUBLISHED_BYTES_MAX }
    }

    pub fn labels(folder: &Path) -> Self {
        Self { variable: "RIDE_LABELS", path: folder.join("labels"), bytes_max: LABELS_BYTES_MAX }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn setting(&self) -> (String, OsString) {
        (self.variable.to_owned(), self.path.clone().into())
    }

    /// Leaves an empty file, whatever is there.
    pub fn clear(&self) -> io::Result<()> {
        let is_untouched = |found: fs::Metadata| {
            found.is_file() && found.len() == 0 && found.nlink() == 1 && found.mode() & 0o7777 == MODE
        };
        if fs::symlink_metadata(&self.path).is_ok_and(is_untouched) {
            return Ok(());
        }
        files::remove(&self.path)?;
        let made = File::options().write(true).create_new(true).mode(MODE).open(&self.path);
        made.map(drop).context(|| format!("cannot make {}", self.path.display()))
    }

    /// Its text, unless that is only white space.
    pub fn read(&self, vantage: Vantage) -> io::Result<Option<String>> {
        let variable = self.variable;
        let unreadable = || format!("cannot read ${variable}");
        let found = match vantage.metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.path.is_symlink() => return Ok(None),
            found => found.context(unreadable)?,
        };
        // Opening a pipe would wait for ever.
        if !found.is_file() {
            return Err(invalid(format!("${variable} is no longer a regular file")));
        }
        if found.len() == 0 {
            return Ok(None);
        }
        let (mut bytes, limit) = (Vec::new(), self.bytes_max as u64);
        let file = vantage.open(&self.path).context(unreadable)?;
        if file.take(limit + 1).read_to_end(&mut bytes).context(unreadable)? > self.bytes_max {
            let size = found.len();
            return Err(invalid(format!("${variable} has {size} bytes, and may have at most {limit}")));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let (before, rest) = bytes.split_at(error.valid_up_to());
            let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
            invalid(format!("${variable} is not UTF-8: line {line} has the byte {:#04x}", rest[0]))
        })?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Ok((!text.trim().is_empty()).then(|| text.to_owned()))
    }

    /// What was read from it, and then what a worker's answer adds.
    pub fn join(&self, read: Option<String>, said: Option<String>) -> io::Result<Option<String>> {
        let Some(said) = said.filter(|said| !said.trim().is_empty()) else { return Ok(read) };
        let text = read.map_or_else(String::new, |read| read + "\n") + &said;
        let (variable, size, limit) = (self.variable, text.len(), self.bytes_max);
        match size > limit {
            true => Err(invalid(format!(
                "the text for ${variable} has {size} bytes, and may have at most {limit}"
            ))),
            false => Ok(Some(text)),
        }
    }
}
