//! What a node does on its own machine: it stores blocks, runs closures and keeps their logs.
//!
//! Calls block on the disk unless they say that they return at once. Every error is a whole sentence.
//! A block stream marks its own end, so several can follow each other on one connection and a reader never
//! takes a byte too many. After an error the connection is out of step and must be dropped.

mod archive;
mod batch;
mod brake;
mod c;
mod collect;
mod confined;
mod digest;
mod durable;
mod files;
mod frames;
mod launcher;
mod layout;
mod log_file;
mod logs;
mod machine;
pub mod original;
mod reading;
mod removal;
mod rerun;
mod resident;
mod runner;
mod side_file;
mod stand_ins;
mod store;
mod system;
mod team;
mod tree_hash;
mod turn;
mod untrusted;
mod vantage;
mod via;
mod vigil;
mod workspace;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use archive::{
    pack, unpack, unpack_file, unpack_inline, unpack_linked, unpack_linked_to_writer, unpack_to_writer,
};
pub use batch::Finished;
pub use c::HEADER as C_HEADER;
pub(crate) use confined::probe as probe_isolation;
pub(crate) use files::is_disk_full;
pub use files::remove;
pub use logs::{LogChunk, LogCursor, LogReply, LogRequest, LogRest, Logs};
pub use reading::{Copier, Lack};
pub use ride_executors::supervise_if_asked;
pub use runner::Runner;
pub use store::Store;
pub use turn::Turn;

/// A panic fails one closure. What it had locked stays sound, so the others carry on.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
