//! Accounts, applications and who may do what, without I/O.

mod accounts;
mod actor;
pub mod applications;
mod denial;
mod edit;
mod grant;
mod throttle;

pub use accounts::{Accounts, Profile, Token};
pub use actor::{Actor, Owner, Role};
pub use denial::{Denial, Ground};
pub use edit::{Affiliation, Change, Edit, Order, check_name};
pub use grant::Grant;
pub use throttle::{Guess, Throttle};
