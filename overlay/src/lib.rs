//! The overlay: who the members are, how messages travel between them, and the green protocol.
//!
//! Nothing here does I/O or reads a clock.

mod member;
mod view;

pub use member::{Member, NodeId, Time};
pub use view::View;
