//! Files that the command line names, which may be pipes or `-`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::error::{Error, Result};

/// The file's name for messages, and its bytes. `what` is the subject of a sentence on the limit.
pub fn read(file: &Path, bytes_max: usize, what: &str) -> Result<(String, Vec<u8>)> {
    let (mut bytes, limit) = (Vec::new(), bytes_max as u64 + 1);
    let (name, read) = if file == Path::new("-") {
        ("<stdin>".to_owned(), io::stdin().take(limit).read_to_end(&mut bytes))
    } else {
        (
            file.display().to_string(),
            File::open(file).and_then(|file| file.take(limit).read_to_end(&mut bytes)),
        )
    };
    let why = match read {
        Ok(length) if length <= bytes_max => return Ok((name, bytes)),
        Ok(_) => format!("{what} may have at most {} MiB", bytes_max >> 20),
        Err(error) => error.to_string(),
    };
    Err(Error::refused(format!("cannot read {name}: {why}")))
}
