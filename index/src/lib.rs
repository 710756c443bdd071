//! Echo: where announced blocks meet the closures that wait for them.
//!
//! Every rule is a standing search that all sites know. [`Wiring`] tells the maker of a block which searches
//! its name answers, and which key each answer belongs to. The key's home keeps a [`Shard`], in which
//! closures wait until their inputs are complete. When nothing more can reach a rule, [`judge`] reads what is
//! left in the shards, and tells what was skipped and what is stuck.
//!
//! The crate knows nothing of nodes, and treats blocks as opaque.

pub mod catalog;
mod census;
mod entries;
mod entry;
mod holes;
mod image;
mod input;
mod judge;
mod query;
mod shard;
mod solve;
mod table;
mod tiling;
mod versions;
mod wiring;

pub use census::{Census, Wait};
pub use entries::Entries;
pub use holes::{Cause, HOLES_PER_SHAPE_MAX, Hole, Holes};
pub use image::Image;
pub use input::Input;
pub use judge::{Judgement, judge};
pub use query::Query;
pub use shard::{Decision, Matches, Shard};
pub use solve::bind;
pub use versions::{Level, Source};
pub use wiring::{Port, Route, Wiring};
