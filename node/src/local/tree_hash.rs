//! The BLAKE3 hash of a large file, on several threads. Each takes whole subtrees, so the hash is the usual one.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use blake3::hazmat::{
    ChainingValue, HasherExt, Mode, left_subtree_len, merge_subtrees_non_root, merge_subtrees_root,
};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::digest::BUFFER_BYTES;

/// A power of two, as a subtree's size must be.
const PIECE_BYTES: u64 = 4 << 20;
pub const BYTES_MIN: u64 = 2 * PIECE_BYTES;
/// More would only wait for the memory.
const THREADS_MAX: usize = 8;

/// `size` is the file's, and at least [`BYTES_MIN`].
pub fn hash(file: &File, size: u64) -> io::Result<[u8; 32]> {
    let (count, next) = (size.div_ceil(PIECE_BYTES), AtomicU64::new(0));
    let has_holes = file.metadata()?.blocks().saturating_mul(512) < size;
    let work = || {
        let mut buffer = vec![0; BUFFER_BYTES];
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let piece = |number| Ok((number, hash_piece(file, number, size, has_holes, &mut buffer)?));
        numbers.take_while(|&number| number < count).map(piece).collect::<io::Result<Vec<_>>>()
    };
    let threads =
        thread::available_parallelism().map_or(1, NonZero::get).min(THREADS_MAX).min(count as usize);
    let mut pieces = thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        let start = |_| thread::Builder::new().name("hasher".into()).spawn_scoped(scope, work).ok();
        let helpers = Vec::from_iter((1..threads).filter_map(start));
        let mut pieces = work()?;
        for helper in helpers {
            pieces.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        io::Result::Ok(pieces)
    })?;
    pieces.sort_unstable();
    let [left, right] = halves(&pieces, size);
    Ok(merge_subtrees_root(&left, &right, Mode::Hash).into())
}

fn hash_piece(
    file: &File,
    number: u64,
    size: u64,
    has_holes: bool,
    buffer: &mut [u8],
) -> io::Result<ChainingValue> {
    let (start, end) = (number * PIECE_BYTES, size.min((number + 1) * PIECE_BYTES));
    // Reading a hole would fill the page cache with zeros.
    let is_hole = has_holes
        && seek(file, SeekFrom::Data(start)).map_or_else(|error| error == Errno::NXIO, |data| data >= end);
    if is_hole {
        buffer.fill(0);
    }
    let mut hasher = blake3::Hasher::new();
    hasher.set_input_offset(start);
    for at in (start..end).step_by(BUFFER_BYTES) {
        let bytes = &mut buffer[..BUFFER_BYTES.min((end - at) as usize)];
        if !is_hole {
            file.read_exact_at(bytes, at)?;
        }
        hasher.update(bytes);
    }
    Ok(hasher.finalize_non_root())
}

/// The two subtrees of several pieces, which have `size` bytes together.
fn halves(pieces: &[(u64, ChainingValue)], size: u64) -> [ChainingValue; 2] {
    let left_size = left_subtree_len(size);
    let (left, right) = pieces.split_at((left_size / PIECE_BYTES) as usize);
    [(left, left_size), (right, size - left_size)].map(|(pieces, size)| match pieces {
        [(_, only)] => *only,
        _ => {
            let [left, right] = halves(pieces, size);
            merge_subtrees_non_root(&left, &right, Mode::Hash)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_usual_hash_at_any_size_and_with_holes() {
        for size in [BYTES_MIN, BYTES_MIN + 1, 3 * PIECE_BYTES - 1, 4 * PIECE_BYTES, 7 * PIECE_BYTES + 1025] {
            let (file, mut bytes) = (tempfile::tempfile().unwrap(), vec![0; size as usize]);
            file.set_len(size).unwrap();
            for at in [PIECE_BYTES + 7, 2 * PIECE_BYTES - 1, 2 * PIECE_BYTES, 5 * PIECE_BYTES] {
                if let Some(byte) = bytes.get_mut(at as usize) {
                    *byte = 1;
                    file.write_all_at(&[1], at).unwrap();
                }
            }
            assert_eq!(blake3::hash(&bytes), hash(&file, size).unwrap(), "{size} bytes");
        }
    }
}
