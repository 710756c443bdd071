//! What a worker has written and the node has not yet taken: lines of answers, and output with marks between
//! the closures.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use memchr::{memchr, memmem};

const CHUNK_BYTES: usize = 64 << 10;
/// The most that a pipe can be made to hold. Reading no more at once keeps a flood from starving the rest.
const FILL_BYTES_MAX: usize = 1 << 20;

/// A pipe that does not block.
pub struct Stream {
    pipe: Option<File>,
    chunk: Box<[u8]>,
    bytes: Vec<u8>,
    taken: usize,
    /// So many of the bytes that are left hold no line break.
    searched: usize,
}

impl Stream {
    pub fn new(pipe: OwnedFd) -> Self {
        Self {
            pipe: Some(pipe.into()),
            chunk: vec![0; CHUNK_BYTES].into(),
            bytes: Vec::new(),
            taken: 0,
            searched: 0,
        }
    }

    /// `None` once it has closed.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Reads what is in the pipe, and tells how much that was.
    pub fn fill(&mut self) -> usize {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.shrink_to(FILL_BYTES_MAX.max(self.bytes.len() * 2));
        let mut total = 0;
        while let Some(pipe) = self.pipe.as_mut().filter(|_| total < FILL_BYTES_MAX) {
            match pipe.read(&mut self.chunk) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) | Err(_) => self.pipe = None,
                Ok(length) => {
                    self.bytes.extend_from_slice(&self.chunk[..length]);
                    total += length;
                    if length < CHUNK_BYTES {
                        break;
                    }
                }
            }
        }
        total
    }

    pub fn left(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    pub fn take_line(&mut self) -> Option<&[u8]> {
        let found = memchr(b'\n', &self.left()[self.searched..]).map(|at| self.searched + at);
        self.searched = if found.is_some() { 0 } else { self.left().len() };
        Some(self.take(found? + 1))
    }

    fn take(&mut self, length: usize) -> &[u8] {
        self.taken += length;
        &self.bytes[self.taken - length..self.taken]
    }
}

/// A worker's standard error.
pub struct Output {
    pub stream: Stream,
    /// Random, so that no output has it by chance.
    pub mark: String,
    /// How many of this request have been passed.
    pub marks: usize,
}

impl Output {
    pub fn new(pipe: OwnedFd) -> Self {
        let mark = format!("\u{1e}{:016x}", RandomState::new().hash_one(()));
        Self { stream: Stream::new(pipe), mark, marks: 0 }
    }

    /// Passes on the output of the closure at `position` in the request. If it `may_follow`, the start of a mark waits
    /// for its rest.
    pub fn release(&mut self, position: usize, may_follow: bool, mut sink: impl FnMut(&[u8])) {
        let mark = self.mark.as_bytes();
        loop {
            let left = self.stream.left();
            let found = if left.starts_with(mark) { Some(0) } else { memmem::find(left, mark) };
            let held = || (1..mark.len()).rev().find(|&length| may_follow && left.ends_with(&mark[..length]));
            let length = found.unwrap_or_else(|| left.len() - held().unwrap_or(0));
            if length > 0 {
                sink(self.stream.take(length));
            }
            if found.is_none() || self.marks >= position {
                return;
            }
            self.stream.take(mark.len());
            self.marks += 1;
            if self.stream.left().is_empty() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn output_is_cut_at_the_marks_however_it_arrives() {
        for piece in 1..60 {
            let (reader, mut writer) = std::io::pipe().unwrap();
            let mut output = Output::new(reader.into());
            let parts = ["first\u{1e}", "", "third\n"];
            let (mut logs, mut position) = (parts.map(|_| Vec::new()), 0);
            for bytes in parts.join(&output.mark).as_bytes().chunks(piece) {
                writer.write_all(bytes).unwrap();
                output.stream.fill();
                loop {
                    output.release(position, position < 2, |bytes| logs[position].extend_from_slice(bytes));
                    if !output.stream.left().starts_with(output.mark.as_bytes()) {
                        break;
                    }
                    position += 1;
                }
            }
            assert_eq!(logs, parts.map(str::as_bytes), "in pieces of {piece}");
        }
    }
}
