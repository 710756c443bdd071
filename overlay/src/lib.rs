//! The overlay: who the members are, how messages travel between them, and the green protocol.
//!
//! Nothing here does I/O or reads a clock.

mod change;
mod convoy;
mod gear;
pub mod green;
pub mod links;
mod member;
mod outbox;
mod tree;
mod view;

pub use change::Change;
pub use convoy::Convoys;
pub use gear::{Device, DeviceKind, Domain, Gear, ISOLATION};
pub use member::{Life, Member, NodeId, Time};
pub use outbox::{Batch, Bulk, Outbox};
pub use tree::Tree;
pub use view::{LINKS_MAX, Roll, View};
