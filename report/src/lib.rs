//! Where a job's time and resources went, and what held it up.
//!
//! [`Records`] are the chronicles of a job's nodes, side by side. A [`Report`] is made of those and of the nodes' sensors,
//! and is all that the terminal's summary, the page and the trace are drawn from. Nothing here does I/O.

mod findings;
mod grid;
mod html;
mod listing;
mod path;
mod records;
mod report;
mod resources;
pub mod show;
#[cfg(test)]
mod tests;
mod trace;

pub use findings::{Finding, Kind};
pub use html::{ASSETS, html};
pub use listing::{Closure, Listing, Order, Selection};
pub use path::{CriticalPath, Step};
pub use records::{Records, State};
pub use report::{NodeRow, Report, RuleRow, Totals};
pub use resources::{Line, Resource};
pub use trace::trace;
