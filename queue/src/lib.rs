//! Queues, quotas and the order of waiting work, without I/O. `docs/queues.md` is the manual.
//!
//! The voters keep the [`Queues`] of the settings and a [`Regime`], and work out from those which jobs may run. Their
//! [`Lineup`] goes to every site, whose [`Shares`] give out free slots. The leader deals slot quotas out as permits,
//! by the [`Turnout`] of a poll.
//!
//! Jobs are numbers here, and a job without an owner belongs to the user with the empty name.

mod lineup;
mod permits;
mod policy;
mod queues;
mod reason;
mod regime;
mod shares;
#[cfg(test)]
mod tests;
mod usage;

pub use lineup::{Allotment, Blocking, Lineup};
pub use permits::{Activity, Ruling, Rulings, Stake, Turnout};
pub use policy::{PolicyName, Rank};
pub use queues::{NodeSet, PRIORITIES, People, Queue, Queues, Times};
pub use reason::{Limit, Quota, Reason};
pub use regime::{Applicant, Hold, Regime};
pub use shares::{Bid, Shares};
pub use usage::Usage;
