//! The lines that a command runs over.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use ride_closure::{SOURCE_BYTES_MAX, Value, Values, decode};

use crate::error::{Error, Result};
use crate::input;

/// The variable that tells lines apart, unless that is their `number`.
pub const KEY: &str = "ride_key";

const LINES_MAX: usize = 1_000_000;
/// Linux starts no program with a longer environment variable.
const LINE_BYTES_MAX: usize = (128 << 10) - "line=\0".len();
const KEY_BYTES_MAX: usize = 64;

/// For each line, its text and its key.
pub fn read(file: &Path, ends_in_nul: bool, by_number: bool) -> Result<Vec<Values>> {
    let (name, bytes) = input::read(file, SOURCE_BYTES_MAX, "a list of lines")?;
    let lines = split(&bytes, ends_in_nul).map_err(|why| Error::refused(format!("{name} {why}")))?;
    let mut keys = Keys::default();
    let row = |(line, number)| {
        Values::from_iter([Value::text(line), if by_number { Value::Int(number) } else { keys.next(line) }])
    };
    Ok(lines.into_iter().zip(1..).map(row).collect())
}

fn split(bytes: &[u8], ends_in_nul: bool) -> std::result::Result<Vec<&str>, String> {
    let lines: Vec<_> = if ends_in_nul {
        let text = str::from_utf8(bytes).map_err(|error| format!("is not UTF-8: it has an {error}"))?;
        text.split_terminator('\0').take(LINES_MAX + 1).collect()
    } else {
        // A list from `find -print0` that starts with a short name looks like UTF-16.
        let advice = if bytes.contains(&0) { "; if a NUL ends each line, add --null" } else { "" };
        let text = decode(bytes).map_err(|why| format!("{why}; save it as UTF-8{advice}"))?;
        if !advice.is_empty() {
            return Err(format!("holds a NUL character, which no variable can{advice}"));
        }
        match text.strip_prefix('\u{feff}').unwrap_or(text) {
            text if text.contains('\n') => text.lines().take(LINES_MAX + 1).collect(),
            text => text.split_terminator('\r').take(LINES_MAX + 1).collect(),
        }
    };
    if lines.len() > LINES_MAX {
        return Err(format!("has more than {LINES_MAX} lines"));
    }
    match lines.iter().position(|line| line.len() > LINE_BYTES_MAX) {
        Some(at) => Err(format!("has more in line {} than the 128 KiB that a variable can hold", at + 1)),
        None => Ok(lines),
    }
}

/// Gives each line a key of its own that can stand in a path. It does not depend on the line's place, so `--resume`
/// knows a line again after others were added or removed.
#[derive(Default)]
struct Keys<'a> {
    taken: HashSet<String>,
    tries: HashMap<&'a str, u64>,
}

impl<'a> Keys<'a> {
    fn next(&mut self, line: &'a str) -> Value {
        let mut key = line.to_owned();
        while !(1..=KEY_BYTES_MAX).contains(&key.len())
            || key.contains('/')
            || !self.taken.insert(key.clone())
        {
            let tries = self.tries.entry(line).or_default();
            *tries += 1;
            let digest =
                blake3::Hasher::new().update(&tries.to_le_bytes()).update(line.as_bytes()).finalize();
            key = digest.to_hex()[..12].to_owned();
        }
        Value::text(&key)
    }
}
