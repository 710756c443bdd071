//! The output of one try on disk: a header, the head of the output, and a ring that holds its tail.
//!
//! The header has the format's version and the count of all bytes written, so the file is sound at any moment
//! and never grows past its cap.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::files::invalid;

pub const HEAD_BYTES: u64 = 1 << 20;
pub const TAIL_BYTES: u64 = 1 << 20;
const MAGIC: [u8; 8] = *b"RiDElog1";
/// That of a log which is all head. Its writer sets the cap.
const WHOLE_MAGIC: [u8; 8] = *b"RiDEall1";
const HEADER_BYTES: u64 = 16;

pub struct LogFile {
    file: File,
    /// The length of the whole output, dropped bytes included.
    total: u64,
    is_whole: bool,
}

impl LogFile {
    pub fn create(path: &Path, is_whole: bool) -> io::Result<Self> {
        Ok(Self { file: File::create(path)?, total: 0, is_whole })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut header = [[0; 8]; 2];
        file.read_exact_at(header.as_flattened_mut(), 0)?;
        let is_whole = header[0] == WHOLE_MAGIC;
        if header[0] != MAGIC && !is_whole {
            return Err(invalid("it is damaged, or of another version of RiDE"));
        }
        Ok(Self { file, total: u64::from_le_bytes(header[1]), is_whole })
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// How much of the output is held.
    pub fn held(&self) -> u64 {
        self.total.min(self.head_bytes() + TAIL_BYTES)
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (position, room) = self.locate(self.total);
            let (now, later) = bytes.split_at(bytes.len().min(room as usize));
            self.file.write_all_at(now, position)?;
            self.total += now.len() as u64;
            bytes = later;
        }
        let magic = if self.is_whole { WHOLE_MAGIC } else { MAGIC };
        self.file.write_all_at([magic, self.total.to_le_bytes()].as_flattened(), 0)
    }

    /// Reads about `limit` bytes of the output from `offset`, and moves that on. A line stands for dropped ones.
    pub fn read(&self, offset: &mut u64, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let tail_start = self.total.saturating_sub(TAIL_BYTES);
        while *offset < self.total && bytes.len() < limit {
            if (self.head_bytes()..tail_start).contains(offset) {
                bytes.extend(format!("\n[ride: {} bytes of output dropped]\n", tail_start - *offset).bytes());
                *offset = tail_start;
                continue;
            }
            let (position, room) = self.locate(*offset);
            let start = bytes.len();
            let length = room.min(self.total - *offset).min((limit - start) as u64);
            bytes.resize(start + length as usize, 0);
            self.file.read_exact_at(&mut bytes[start..], position)?;
            *offset += length;
        }
        Ok(bytes)
    }

    fn head_bytes(&self) -> u64 {
        if self.is_whole { u32::MAX.into() } else { HEAD_BYTES }
    }

    /// Where in the file a byte of the output lies, and how many bytes may follow it there.
    fn locate(&self, offset: u64) -> (u64, u64) {
        let head = self.head_bytes();
        match offset.checked_sub(head).map(|past| past % TAIL_BYTES) {
            None => (HEADER_BYTES + offset, head - offset),
            Some(turn) => (HEADER_BYTES + head + turn, TAIL_BYTES - turn),
        }
    }
}
