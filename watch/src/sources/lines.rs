//! Cutting what a program writes into lines.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// The rest of a longer line is left out.
const LINE_BYTES_MAX: usize = 64 << 10;
/// So many bytes before a log's offset tell whether it has been written anew.
const MARK_BYTES: u64 = 256;
const READ_BYTES: u64 = 64 << 10;

/// A line ends with LF, CR, or both.
#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
    is_after_return: bool,
}

/// The lines that are added to a file.
#[derive(Default)]
pub struct Tail {
    offset: u64,
    mark: Vec<u8>,
    pub lines: Lines,
}

impl Lines {
    pub fn add(&mut self, bytes: &[u8], give: &mut impl FnMut(&[u8])) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            if std::mem::replace(&mut self.is_after_return, piece.ends_with(b"\r")) && piece == b"\n" {
                continue;
            }
            let text = piece.strip_suffix(b"\n").or(piece.strip_suffix(b"\r"));
            self.partial.extend(text.unwrap_or(piece).iter().take(LINE_BYTES_MAX - self.partial.len()));
            if text.is_some() {
                give(&self.partial);
                self.partial.clear();
            }
        }
    }

    pub fn has_partial(&self) -> bool {
        !self.partial.is_empty()
    }

    /// Gives a last line that has no end.
    pub fn end(&mut self, give: &mut impl FnMut(&[u8])) {
        if self.has_partial() {
            give(&std::mem::take(&mut self.partial));
        }
    }
}

impl Tail {
    /// Passes over the first `size` bytes.
    pub fn after(file: &File, size: u64) -> Self {
        Self { offset: size, mark: mark(file, size).unwrap_or_default(), lines: Lines::default() }
    }

    /// Reads on as far as `size`. A file that was cut or written anew is read from its start.
    pub fn read(&mut self, file: &File, size: u64, give: &mut impl FnMut(&[u8])) -> io::Result<()> {
        if mark(file, self.offset).is_none_or(|mark| mark != self.mark) {
            self.lines.end(give);
            *self = Self::default();
        }
        while self.offset < size {
            let mut bytes = vec![0; READ_BYTES.min(size - self.offset) as usize];
            let length @ 1.. = file.read_at(&mut bytes, self.offset)? else { break };
            self.offset += length as u64;
            self.lines.add(&bytes[..length], give);
            self.mark.extend(&bytes[..length]);
            self.mark.drain(..self.mark.len().saturating_sub(MARK_BYTES as usize));
        }
        Ok(())
    }
}

fn mark(file: &File, offset: u64) -> Option<Vec<u8>> {
    let mut mark = vec![0; MARK_BYTES.min(offset) as usize];
    file.read_exact_at(&mut mark, offset.saturating_sub(MARK_BYTES)).ok().map(|()| mark)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_the_writes_cut_them() {
        let text = b"one\r\ntwo\n\nthree\rfour";
        for size in 1..=text.len() {
            let (mut lines, mut given) = (Lines::default(), Vec::new());
            let mut give = |line: &[u8]| given.push(String::from_utf8_lossy(line).into_owned());
            text.chunks(size).for_each(|bytes| lines.add(bytes, &mut give));
            lines.end(&mut give);
            assert_eq!(given, ["one", "two", "", "three", "four"], "in writes of {size}");
        }
    }

    #[test]
    fn a_log_that_is_written_anew_is_read_from_its_start() {
        let (log, mut tail) = (tempfile::NamedTempFile::new().unwrap(), Tail::default());
        let mut given = Vec::new();
        for text in ["a\n", "a\nb\n", "c\nd\ne\n", "f\n"] {
            std::fs::write(&log, text).unwrap();
            tail.read(log.as_file(), text.len() as u64, &mut |line| given.extend_from_slice(line)).unwrap();
        }
        assert_eq!(given, b"abcdef");
    }
}
