//! The network: one TCP port, where libp2p's Noise opens every connection, and Yamux lets calls share one.
//!
//! A connection proves the ticket ([`hello`]), turns to encrypted [`records`] and names its [`lane`]. Packets and calls
//! never share a connection, so a block's bytes cannot delay a heartbeat. Nothing here knows what a packet holds.

pub mod address;
mod directory;
mod door;
pub mod frame;
mod hello;
mod lane;
mod links;
mod lookout;
mod mux;
mod outlet;
mod peers;
pub mod records;
mod seek;
#[cfg(test)]
mod tests;
mod tether;
pub mod transfer;
mod unwatched;

pub use door::{Door, Visitor};
pub use hello::{Credentials, HelloError, Wire, node_id};
pub use links::{LinkEvent, LinkNews, Links, Post};
pub use lookout::Lookout;
pub use mux::{CallStream, Duplex, Mux, StreamIo};
pub use peers::Peers;
pub use seek::{Contact, SeekError};
