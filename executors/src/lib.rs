//! Runs closures' code in supervised processes.
//!
//! A [`Supervisor`] is a small resident process that runs one [`Launch`] at a time. No process of a launch
//! outlives it: the code's exit, a stop, the node's death and the supervisor's own death each end the whole
//! tree. The crate knows nothing of blocks or plans, and uses neither tokio nor libp2p.

mod guard;
mod launch;
mod overlay;
pub mod protocol;
mod server;
mod shell;
mod spawn;
mod supervisor;
mod tree;
mod wire;

pub use guard::supervise_if_asked;
pub use launch::{End, Launch, Overlay, Program};
pub use supervisor::{Stopper, Supervisor};
