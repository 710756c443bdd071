//! The messages between a node and a supervisor. Both ends are the same binary, so they need no version.
//!
//! The node sends an [`Order`] and then only listens. Closing its side asks for a stop.

use std::borrow::Cow;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use ride_monitor::usage::Usage;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Confinement, End, Launch};

/// The argument that turns the binary into a supervisor.
pub const ARGUMENT: &str = "--supervise-closures";

const MESSAGE_BYTES_MAX: usize = 1 << 30;

#[derive(Serialize, Deserialize)]
pub enum Order<'a> {
    Run(Cow<'a, Launch>),
    /// The supervisor first sends the node its ends of three pipes, which are the code's standard streams.
    RunPiped(Cow<'a, Launch>),
    /// Only as the first order. The supervisor sends the descriptors of an [`Interior`](crate::Interior), or else none
    /// and then [`Report::Ended`].
    Confine(Cow<'a, Confinement>),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The first message of a supervisor.
    Ready,
    /// This many bytes of output follow the message.
    Output(usize),
    /// What a long launch has used so far.
    Using(Usage),
    /// The launch's processes are gone. A supervisor that is not `reusable` exits.
    Ended { end: End, usage: Usage, reusable: bool },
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

/// Three at most.
pub fn send_descriptors(socket: &UnixStream, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    Ok(sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
}

pub fn receive_descriptors<const N: usize>(socket: &UnixStream) -> io::Result<Option<[OwnedFd; N]>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let descriptors = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    Ok(descriptors.try_into().ok())
}
