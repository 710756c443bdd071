//! The envelope of a block stream: `RiDE`, a version, the block's kind, and frames that each begin with their
//! length. An empty frame ends it, so a stream that is cut is never taken for a short block.

use std::io::{self, ErrorKind, Read, Write};

use ride_site::Kind;

use super::digest::BUFFER_BYTES;
use super::files::invalid;

const MAGIC: [u8; 4] = *b"RiDE";
const VERSION: u8 = 1;
const LENGTH_BYTES: usize = size_of::<u32>();

/// Dropping it without [`FrameWriter::finish`] leaves the stream cut.
pub struct FrameWriter<W> {
    writer: W,
    /// What is not yet written. It ends with the open frame.
    pending: Vec<u8>,
    /// Where the open frame's bytes begin, after the room for its length.
    start: usize,
}

impl<W: Write> FrameWriter<W> {
    pub fn new(writer: W, kind: Kind) -> Self {
        let kind = match kind {
            Kind::File => b'f',
            Kind::Executable => b'x',
            Kind::Folder => b'd',
        };
        let pending = [&MAGIC[..], &[VERSION, kind], &[0; LENGTH_BYTES]].concat();
        Self { writer, start: pending.len(), pending }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.close_frame() > 0 {
            self.pending.extend([0; LENGTH_BYTES]);
        }
        self.writer.write_all(&self.pending)?;
        self.writer.flush()
    }

    fn close_frame(&mut self) -> usize {
        let length = self.pending.len() - self.start;
        self.pending[self.start - LENGTH_BYTES..self.start].copy_from_slice(&(length as u32).to_le_bytes());
        length
    }
}

impl<W: Write> Write for FrameWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.pending.len() - self.start == BUFFER_BYTES {
            self.close_frame();
            self.writer.write_all(&self.pending)?;
            self.start = LENGTH_BYTES;
            self.pending.truncate(LENGTH_BYTES);
        }
        let length = bytes.len().min(BUFFER_BYTES - (self.pending.len() - self.start));
        self.pending.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives the bytes in the frames, and reads nothing past the stream's end.
pub struct FrameReader<R> {
    reader: R,
    /// What is left of the current frame, or `None` after the last.
    left: Option<usize>,
}

impl<R: Read> FrameReader<R> {
    pub fn open(mut reader: R) -> io::Result<(Kind, Self)> {
        let [magic @ .., version, kind] = read_array::<6>(&mut reader)?;
        let kind = match kind {
            _ if magic != MAGIC => return Err(invalid("the stream holds no block")),
            _ if version != VERSION => {
                return Err(invalid(format!("the block stream has version {version}, not {VERSION}")));
            }
            b'f' => Kind::File,
            b'x' => Kind::Executable,
            b'd' => Kind::Folder,
            _ => return Err(invalid("the stream holds an unknown kind of block")),
        };
        Ok((kind, Self { reader, left: Some(0) }))
    }
}

impl<R: Read> Read for FrameReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == Some(0) {
            let length = u32::from_le_bytes(read_array(&mut self.reader)?) as usize;
            self.left = Some(length).filter(|&length| length > 0);
        }
        let Some(left) = &mut self.left else { return Ok(0) };
        let length = buffer.len().min(*left);
        self.reader.read_exact(&mut buffer[..length]).map_err(name_the_cut)?;
        *left -= length;
        Ok(length)
    }
}

fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map_err(name_the_cut)?;
    Ok(bytes)
}

fn name_the_cut(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "the stream ended before the block did"),
        _ => error,
    }
}
