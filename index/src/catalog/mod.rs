//! The catalog: the names, labels, sizes and makers of the blocks that a node has listed.
//!
//! A site writes [`Page`]s to its books, which are the truth. [`Findings::scan`] answers a [`Lookup`] by reading
//! them all. With the feature `catalog`, a `Shelf` answers it from a tantivy index that it builds from them.

mod findings;
mod page;
#[cfg(feature = "catalog")]
pub mod shelf;

pub use findings::{Findings, Hit, Lookup};
pub use page::{Head, Page, Row, Stamp};
