//! Accounts, applications and who may do what, without I/O.

mod actor;
mod grant;

pub use actor::{Actor, Owner, Role};
pub use grant::Grant;
