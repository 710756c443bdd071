//! The messages between a node and a supervisor. Both ends are the same binary, so they need no version.
//!
//! The node sends a [`Launch`](crate::Launch) and then only listens. Closing its side asks for a stop.

use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::End;

/// The argument that turns the binary into a supervisor.
pub const ARGUMENT: &str = "--supervise-closures";

const MESSAGE_BYTES_MAX: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The first message of a supervisor.
    Ready,
    /// This many bytes of output follow the message.
    Output(usize),
    /// The launch's processes are gone. A supervisor that is not `reusable` exits.
    Ended { end: End, reusable: bool },
}

fn config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MESSAGE_BYTES_MAX>()
}

/// Sends a message and the bytes that follow it in one write.
pub fn send(mut writer: impl Write, message: &impl Serialize, payload: &[u8]) -> io::Result<()> {
    let mut bytes = bincode::serde::encode_to_vec(message, config()).map_err(io::Error::other)?;
    bytes.extend_from_slice(payload);
    writer.write_all(&bytes)
}

pub fn receive<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    bincode::serde::decode_from_std_read(reader, config()).map_err(io::Error::other)
}
