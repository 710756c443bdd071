//! One node's brain, as a state machine: events and the time go in, effects come out.
//!
//! A site has no clock, thread, socket, file or randomness, and no effect depends on hash order. The node and
//! the simulator are its two drivers.

mod block;
pub mod codec;
mod desk;
mod driver;
mod job;
mod memory;
mod message;
mod record;
mod request;
mod site;
pub mod system;

pub use block::*;
pub use driver::*;
pub use message::Batch;
pub use record::JobRecord;
pub use request::*;
pub use site::Site;
