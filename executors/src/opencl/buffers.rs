//! Blocks on a device. Large ones stay there by their digests, and the least recently used go first.
//!
//! A kernel can cast `const` away, so it never sees a cached buffer: it gets a copy that is made on the device.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::memory::{CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE};
use opencl3::types::CL_BLOCKING;

use super::{cannot, die};
use crate::protocol::{Made, Stored};

pub type Buffer = opencl3::memory::Buffer<u8>;
type Digest = [u8; 32];

/// Larger results are written to files.
const INLINE_BYTES_MAX: usize = 4096;
const CHUNK_BYTES: usize = 4 << 20;
/// These follow each result, to catch a grid that is too large for it.
const FENCE: [u8; 512] = [0xa5; 512];

pub struct Memory {
    cache: Cache<Buffer>,
    pub queue: CommandQueue,
    pub context: Context,
    buffer_bytes_max: u64,
}

struct Cache<T> {
    /// Each with its size and the time of its last use.
    entries: HashMap<Digest, (T, u64, u64)>,
    by_use: BTreeMap<u64, Digest>,
    time: u64,
    bytes: u64,
    bytes_max: u64,
}

impl Memory {
    pub fn open(device: &Device, cache_bytes: u64) -> Result<Self, String> {
        let context = Context::from_device(device).map_err(cannot("open the device"))?;
        let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE);
        Ok(Self {
            cache: Cache::new(cache_bytes),
            queue: queue.map_err(cannot("make a queue"))?,
            context,
            buffer_bytes_max: device.max_mem_alloc_size().map_err(cannot("ask the device"))?,
        })
    }

    /// Empties the cache, and tells whether that freed anything.
    pub fn make_room(&mut self) -> bool {
        let empty = Cache::new(self.cache.bytes_max);
        std::mem::replace(&mut self.cache, empty).bytes > 0
    }

    pub fn inline(&self, bytes: &[u8]) -> Result<Buffer, String> {
        // No buffer can be empty.
        let bytes = if bytes.is_empty() { &[0] } else { bytes };
        let (flags, source) = (CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes.as_ptr().cast_mut().cast());
        // SAFETY: the call only reads the slice, and is done with it when it returns.
        unsafe { Buffer::create(&self.context, flags, bytes.len(), source) }.map_err(cannot("make a buffer"))
    }

    pub fn stored(&mut self, local: &str, block: &Stored) -> Result<Buffer, String> {
        let mut buffer = self.allocate(local, block.size.max(1))?;
        let size = block.size as usize;
        let copy = |queue: &CommandQueue, from: &Buffer, to: &mut Buffer| {
            // SAFETY: both have `size` bytes, and the driver keeps them until the copy is done.
            unsafe { queue.enqueue_copy_buffer(from, to, 0, 0, size, &[]) }.map_err(cannot("copy a buffer"))
        };
        if let Some(cached) = self.cache.get(&block.digest) {
            return copy(&self.queue, cached, &mut buffer).map(|_| buffer);
        }
        let unreadable = |error: io::Error| format!("cannot read the input `{local}`: {error}");
        let (mut file, mut chunk) =
            (File::open(&block.path).map_err(unreadable)?, vec![0; size.min(CHUNK_BYTES)]);
        for offset in (0..size).step_by(CHUNK_BYTES) {
            let chunk = &mut chunk[..CHUNK_BYTES.min(size - offset)];
            file.read_exact(chunk).map_err(unreadable)?;
            // SAFETY: the write blocks, and ends within the buffer.
            unsafe { self.queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, offset, chunk, &[]) }
                .map_err(cannot("write to the device"))?;
        }
        // The kernel does not depend on the cache.
        if (1..=self.cache.bytes_max).contains(&block.size)
            && let Ok(mut kept) = self.allocate(local, block.size)
            && copy(&self.queue, &buffer, &mut kept).is_ok()
        {
            self.cache.insert(block.digest, kept, block.size);
        }
        Ok(buffer)
    }

    /// `size` zeros, and then the fence.
    pub fn result(&self, local: &str, size: u64) -> Result<Buffer, String> {
        if size <= INLINE_BYTES_MAX as u64 {
            return self.inline(&[&[0; INLINE_BYTES_MAX][..size as usize], &FENCE].concat());
        }
        let mut buffer = self.allocate(local, size.saturating_add(FENCE.len() as u64))?;
        for (byte, offset, length) in [(0, 0, size as usize), (FENCE[0], size as usize, FENCE.len())] {
            // SAFETY: the range is within the buffer, and the pattern is copied before the call returns.
            unsafe { self.queue.enqueue_fill_buffer(&mut buffer, &[byte], offset, length, &[]) }
                .map_err(cannot("clear a buffer"))?;
        }
        Ok(buffer)
    }

    /// Waits for the kernel. A large result is written to a file, and stays on the device.
    pub fn collect(
        &mut self,
        local: &str,
        buffer: Buffer,
        size: usize,
        position: usize,
    ) -> Result<Made, String> {
        let read = |offset, bytes: &mut [u8]| {
            // SAFETY: the read blocks, and ends within the buffer.
            unsafe { self.queue.enqueue_read_buffer(&buffer, CL_BLOCKING, offset, bytes, &[]) }
                .map_err(cannot("finish the kernel"))
        };
        let inline = if size <= INLINE_BYTES_MAX { size } else { 0 };
        let mut bytes = vec![0; inline + FENCE.len()];
        read(size - inline, &mut bytes)?;
        if bytes[inline..] != FENCE {
            let why =
                format!("the kernel wrote past the {size} bytes of `{local}`; check `size` and `global`");
            if bytes.ends_with(&FENCE[FENCE.len() / 2..]) {
                return Err(why);
            }
            // It may have gone on into whatever lies behind, which no later closure should depend on.
            die(&why);
        }
        if inline == size {
            bytes.truncate(size);
            return Ok(Made::Inline(bytes));
        }
        let (path, mut hasher) = (PathBuf::from(format!("result-{position}")), blake3::Hasher::new());
        let unwritable = |error: io::Error| format!("cannot write the result `{local}`: {error}");
        let (mut file, mut chunk) =
            (File::create(&path).map_err(unwritable)?, vec![0; size.min(CHUNK_BYTES)]);
        let stays = size as u64 <= self.cache.bytes_max;
        for offset in (0..size).step_by(CHUNK_BYTES) {
            let chunk = &mut chunk[..CHUNK_BYTES.min(size - offset)];
            read(offset, chunk)?;
            file.write_all(chunk).map_err(unwritable)?;
            if stays {
                hasher.update(chunk);
            }
        }
        if stays {
            self.cache.insert(hasher.finalize().into(), buffer, size as u64);
        }
        Ok(Made::File { path })
    }

    fn allocate(&self, local: &str, size: u64) -> Result<Buffer, String> {
        if size > self.buffer_bytes_max {
            let most = self.buffer_bytes_max;
            return Err(format!(
                "`{local}` is too large for the device, whose buffers have at most {most} bytes"
            ));
        }
        // SAFETY: no flag asks for the null pointer.
        unsafe { Buffer::create(&self.context, CL_MEM_READ_WRITE, size as usize, std::ptr::null_mut()) }
            .map_err(cannot("make a buffer"))
    }
}

impl<T> Cache<T> {
    fn new(bytes_max: u64) -> Self {
        Self { entries: HashMap::new(), by_use: BTreeMap::new(), time: 0, bytes: 0, bytes_max }
    }

    fn get(&mut self, digest: &Digest) -> Option<&T> {
        let (value, _, used) = self.entries.get_mut(digest)?;
        self.time += 1;
        self.by_use.remove(&std::mem::replace(used, self.time));
        self.by_use.insert(self.time, *digest);
        Some(value)
    }

    fn insert(&mut self, digest: Digest, value: T, size: u64) {
        if self.get(&digest).is_some() {
            return;
        }
        self.time += 1;
        self.bytes += size;
        self.entries.insert(digest, (value, size, self.time));
        self.by_use.insert(self.time, digest);
        while self.bytes > self.bytes_max
            && let Some((_, oldest)) = self.by_use.pop_first()
        {
            self.bytes -= self.entries.remove(&oldest).map_or(0, |(_, size, _)| size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_blocks_make_room() {
        let mut cache = Cache::new(30);
        for n in [1, 2, 3, 3] {
            cache.insert([n; 32], n, 10);
        }
        assert_eq!(cache.get(&[1; 32]), Some(&1));
        cache.insert([4; 32], 4, 15);
        let left: Vec<_> = (1..=4).filter(|&n| cache.get(&[n; 32]).is_some()).collect();
        assert_eq!((left, cache.bytes), (vec![1, 4], 25));
    }
}
