//! Lanes: after the hello, the dialler says what the connection is for.
//!
//! A node's addresses are tried together, and only a connection that is going to be used names a lane. So a
//! listener never takes a losing attempt for a link that broke.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use futures::stream::{FuturesUnordered, Stream, StreamExt};
use ride_overlay::{Member, NodeId};
use serde::{Deserialize, Serialize};

use super::hello::{Credentials, HelloError, Proven, Wire, in_time};
use super::{address, frame};

pub(super) const OPENING_BYTES_MAX: usize = 4096;
/// The head start of each address over the next, which spares most dials a second handshake.
const STAGGER: Duration = Duration::from_millis(20);
const MISSES_SHOWN_MAX: usize = 6;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Lane {
    /// Batches, from a node that wants to become a member.
    Join { boot: u64, may_found: bool },
    /// Batches, for the listener only as the dialler's view knows it.
    Batches { boot: u64, listener_boot: u64 },
    /// Calls: a terminal's, or a member's for blocks and logs.
    Calls,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Verdict {
    Open,
    /// Opens a join.
    Welcome {
        boot: u64,
        first_cluster: String,
    },
    /// The listener is no member either. `wait` says that it is about to become one.
    Starting {
        wait: bool,
    },
    Restarted,
}

/// Why each address failed.
#[derive(Debug, Default)]
pub struct Misses(pub(super) Vec<(SocketAddr, HelloError)>);

impl Credentials {
    pub async fn dial_calls(&self, addresses: &[SocketAddr], peer: Option<NodeId>) -> Result<Wire, Misses> {
        self.dial_lane(addresses, peer, Lane::Calls).await
    }

    pub(super) async fn dial_batches(&self, boot: u64, member: &Member) -> Result<Wire, Misses> {
        let lane = Lane::Batches { boot, listener_boot: member.boot };
        self.dial_lane(&address::of(member), Some(member.id), lane).await
    }

    async fn dial_lane(
        &self,
        addresses: &[SocketAddr],
        peer: Option<NodeId>,
        lane: Lane,
    ) -> Result<Wire, Misses> {
        let mut misses = Misses::default();
        let mut attempts = self.greet_all(addresses, peer);
        while let Some((address, proven)) = attempts.next().await {
            let error = match ask(proven, &lane).await {
                Ok((Verdict::Open, proven)) => return Ok(proven.wire),
                Ok((Verdict::Restarted, _)) => HelloError::Restarted,
                Ok(_) => HelloError::NoMember,
                Err(error) => error,
            };
            misses.0.push((address, error));
        }
        Err(misses)
    }

    /// Says hello at every address, and yields the outcomes as they come.
    pub(super) fn greet_all(
        &self,
        addresses: &[SocketAddr],
        peer: Option<NodeId>,
    ) -> impl Stream<Item = (SocketAddr, Result<Proven, HelloError>)> + Unpin {
        let attempts = FuturesUnordered::new();
        for (&address, place) in addresses.iter().zip(0..) {
            attempts.push(async move {
                if place > 0 {
                    tokio::time::sleep(STAGGER * place).await;
                }
                (address, self.dial(address, peer).await)
            });
        }
        attempts
    }
}

pub(super) async fn ask(
    proven: Result<Proven, HelloError>,
    lane: &Lane,
) -> Result<(Verdict, Proven), HelloError> {
    let mut proven = proven?;
    in_time(async {
        frame::send(&mut proven.wire, lane).await?;
        Ok((frame::receive(&mut proven.wire, OPENING_BYTES_MAX).await?, proven))
    })
    .await
}

impl Misses {
    /// Whether a node answered, and turned down the ticket or the protocol version.
    pub fn refused(&self) -> bool {
        self.any(is_refusal)
    }

    pub(super) fn any(&self, test: impl Fn(&HelloError) -> bool) -> bool {
        self.0.iter().any(|(_, error)| test(error))
    }
}

fn is_refusal(error: &HelloError) -> bool {
    matches!(error, HelloError::WrongTicket | HelloError::Version { .. })
}

impl fmt::Display for Misses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("no address is known");
        }
        let mut misses: Vec<_> = self.0.iter().collect();
        misses.sort_by_key(|(_, error)| !is_refusal(error));
        for (place, (address, error)) in misses.into_iter().take(MISSES_SHOWN_MAX).enumerate() {
            write!(f, "{}at {address}, {error}", if place == 0 { "" } else { "; " })?;
        }
        match self.0.len().saturating_sub(MISSES_SHOWN_MAX) {
            0 => Ok(()),
            more => write!(f, "; and {more} more addresses failed"),
        }
    }
}
