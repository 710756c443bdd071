//! A node: the network, disk and processes around a site.
//!
//! This crate moves bytes, keeps time and starts processes. Every protocol decision is the site's.
//! Terminals use a [`Client`]; [`main`] is `ride-node`, and [`Embedded`] is the node inside `ride run`.

mod alerts;
mod ballast;
mod books;
mod bridge;
mod calls;
mod catalog;
mod client;
mod command;
mod console;
mod daemon;
mod driver;
mod embedded;
pub mod equipment;
mod errand;
mod folder;
mod janitor;
mod lesser;
pub mod local;
mod log_merge;
mod log_reader;
mod mail;
mod mailbox;
pub mod mpi;
mod net;
mod node;
mod pid_namespace;
mod seeker;
mod sensors;
mod socket;
mod stay;
mod stored_file;
#[cfg(test)]
mod tests;
mod ticket;
mod volunteer;
mod web_port;
mod web_tls;

pub use calls::{AccountCall, PASSWORD_BYTES_MAX};
pub use client::{Client, ClientError};
pub use command::{command_line, main, prints_for_others};
pub use embedded::Embedded;
pub use folder::{default_dir, default_slots, state_dir, ticket_path};
pub use local::supervise_if_asked;
pub use log_reader::{LogEvent, LogReader};
pub use mpi::serve_mpi_if_asked;
pub use pid_namespace::check_pid_namespace;
pub use ride_executors::opencl::serve_opencl_if_asked;
pub use stay::parse_duration;
pub use ticket::{Ticket, TicketError};
pub use web_port::{Dashboard, WebAddress, WebPort};
pub use web_tls::WebTls;
