//! Runs closures' code in supervised processes.
//!
//! A [`Supervisor`] is a small resident process that runs one [`Launch`] at a time. No process of a launch
//! outlives it: the code's exit, a stop, the node's death and the supervisor's own death each end the whole
//! tree. A [`Worker`] is a launch that stays, and takes closures by the [`protocol`]. A [`Confinement`] keeps all of a
//! supervisor's launches from the machine. The crate knows nothing of plans or the store, and uses neither tokio nor libp2p.

mod confinement;
mod guard;
mod heap;
mod launch;
mod lease;
mod memory;
mod meter;
mod mount;
pub mod opencl;
mod pin;
mod plain;
pub mod protocol;
pub mod python;
mod server;
mod shell;
mod spawn;
mod supervisor;
mod tree;
mod via;
mod wire;
mod worker;

pub use confinement::{Confinement, Interior, Showing, confined_user};
pub use guard::supervise_if_asked;
pub use heap::HeapTrimmer;
pub use launch::{End, Launch, MemoryLimit, Mount, Overlay, Program};
pub use lease::may_be_open_for_writing;
pub use meter::thread_usage;
pub use supervisor::{Stopper, Supervisor};
pub use via::Via;
pub use worker::{Bell, Heard, Listener, Worker};
