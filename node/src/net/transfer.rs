//! A connection for one call that a large block follows. The threads that read and write the block then encrypt it and
//! use the socket themselves, with no multiplexer between.
//!
//! It has no pulse. It is cut when the connection for calls to the same node ends, which has one.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::AsyncReadExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::AbortOnDropHandle;

use super::hello::Wire;
use super::unwatched::Unwatched;
use super::{CallStream, StreamIo};

/// A reader takes nothing while its disk stalls, so its sender bears that for longer than other connections do.
const UNREAD_TIME_MAX: Duration = Duration::from_secs(60);

/// Dropping it ends a connection, even one that another thread waits on.
pub struct Cutter(TcpStream);

impl Cutter {
    pub fn of(wire: &Wire) -> io::Result<Self> {
        Ok(Self(wire.stream().as_fd().try_clone_to_owned()?.into()))
    }
}

impl Drop for Cutter {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Both).ok();
    }
}

/// The calling end. `witness` is an unused stream of the connection for calls.
pub(super) fn call(
    wire: Wire,
    mut witness: CallStream,
    turn: OwnedSemaphorePermit,
) -> io::Result<CallStream> {
    let cutter = Cutter::of(&wire)?;
    let watch = tokio::spawn(async move {
        witness.io.read_u8().await.ok();
        drop((witness, cutter));
    });
    Ok(CallStream::new(wire.try_map(Unwatched::new)?, (turn, AbortOnDropHandle::new(watch))))
}

/// The answering end.
pub fn answer(wire: Wire) -> io::Result<(StreamIo, Cutter)> {
    sockopt::set_tcp_user_timeout(wire.stream(), UNREAD_TIME_MAX.as_millis() as u32)?;
    let cutter = Cutter::of(&wire)?;
    Ok((Box::new(wire), cutter))
}
