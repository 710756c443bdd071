//! The network: one TCP port, with libp2p's Noise on every connection and its Yamux where calls share one.
//!
//! A connection proves the ticket ([`hello`]) and then names its lane ([`lane`]). Packets and calls never
//! share a connection, so a block's bytes cannot delay a heartbeat. Nothing here knows what a packet holds.

pub mod address;
mod directory;
mod door;
pub mod frame;
mod hello;
mod lane;
mod links;
mod mux;
mod outlet;
mod peers;
mod seek;
#[cfg(test)]
mod tests;

pub use door::Door;
pub use hello::{Credentials, HelloError, Proven, node_id};
pub use links::{LinkEvent, LinkNews, Links, Post};
pub use mux::{Mux, MuxStream, StreamIo};
pub use peers::Peers;
pub use seek::{Contact, SeekError};
