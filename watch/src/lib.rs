//! What `ride watch` and `ride fold` know of another program's run.
//!
//! An [`Experiment`] is what a file says beside its rules: events, picks and a model. The [`sources`] see what a
//! program does, and a [`Course`] names that and follows it on the model's [`Net`]. Only the sources do I/O.

mod course;
mod experiment;
pub mod fold;
mod model;
mod pattern;
pub mod sources;

pub use course::{Course, Made, Order};
pub use experiment::{DEPARTURE, EVENTS, Experiment, STOP, Statements, is_family};
pub use model::Net;
