//! Alerts. A node's *lookout* tells the voters when a threshold is crossed, and the ledger itself notices a loss or a
//! return. It raises each alert once, and gives it to one *courier*, which delivers it and has the outcome logged.

mod courier;
mod lookout;

pub(crate) use self::courier::Courier;
pub use self::courier::{Matter, Parcel, Undelivered};
pub(crate) use self::lookout::Lookout;
