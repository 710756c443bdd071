//! One node's brain, as a state machine: events and the time go in, effects come out.
//!
//! A site has no clock, thread, socket, file or randomness, and no effect depends on hash order. The node and
//! the simulator are its two drivers.

mod accounts;
mod alerts;
mod berths;
mod block;
mod book;
mod canvass;
mod catalog;
pub mod codec;
mod council;
mod counter;
mod departure;
mod desk;
mod disk;
mod driver;
mod explanation;
mod fabric;
mod job;
mod jobs;
mod journal;
mod keeper;
mod leave;
mod ledger;
mod membership;
mod memory;
mod message;
mod overview;
mod poll;
mod queues;
mod receipt;
mod request;
mod rest;
mod rights;
mod sensing;
mod settings;
mod site;
mod steward;
mod stock;
pub mod system;
mod terms;
mod usage;
mod watch;
mod watchers;

pub use accounts::{AccountReply, AccountRequest, Vouched};
pub use alerts::{Matter, Parcel, Undelivered};
pub use block::*;
pub use book::Book;
pub use catalog::{PLAIN_NAMES_MAX, Tier, pages, scan_books};
pub use driver::*;
pub use explanation::*;
pub use fabric::{Colours, Fabric, Outlook};
pub use job::{Backlog, Demand, Pile};
pub use ledger::{LibraryReply, LibraryRequest, PACKAGE_BYTES_MAX, Upload};
pub use message::Packet;
pub use overview::*;
pub use queues::{Destination, QueueChange};
pub use request::*;
pub use ride_index::catalog::{Findings, Lookup};
pub use rights::{ACCOUNT_BYTES_MAX, Sight};
pub use sensing::Measurement;
pub use site::Site;
pub use terms::Terms;
pub use usage::UsageBooks;
