//! Lanes: after the hello, the dialler says what the connection is for.
//!
//! A node's addresses are tried together, and only a connection that is going to be used names a lane. So a
//! listener never takes a losing attempt for a link that broke.

use std::fmt;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use futures::stream::{FuturesUnordered, Stream, StreamExt};
use ride_access::Grant;
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::frame;
use super::hello::{Credentials, HelloError, Proven, Wire, in_time};

pub(super) const OPENING_BYTES_MAX: usize = 4096;
/// The head start of each address over the next, which spares most dials a second handshake.
const STAGGER: Duration = Duration::from_millis(20);
const MISSES_SHOWN_MAX: usize = 6;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Lane {
    /// A starting node asks what it needs for a join, and to be dialled back. The verdict ends the connection.
    Join { addresses: Vec<SocketAddr> },
    /// A link.
    Packets,
    /// Calls: a terminal's, or a member's for blocks and logs.
    Calls,
    /// Calls the other way, to a node that cannot be dialled.
    Standby,
    /// One call, which a large block follows.
    Transfer,
    /// A volunteer's line.
    Loans,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Verdict {
    Open,
    /// Answers a join.
    Welcome {
        first_cluster: String,
        dialled_back: bool,
    },
    /// The listener knows no view yet.
    Starting,
    /// The ticket is not for this lane. The sentence says what it is for.
    Barred(String),
}

/// Why each address failed.
#[derive(Debug, Default)]
pub struct Misses(pub(super) Vec<(SocketAddr, HelloError)>);

impl Lane {
    /// Why a ticket does not open it.
    pub(super) fn bars(&self, grant: Option<Grant>) -> Option<&'static str> {
        match (grant, self) {
            (Some(Grant::Invitation(_)), Self::Loans) => None,
            (Some(Grant::Invitation(_)), _) => Some(
                "a volunteer's ticket only lets `ride-node join` run what it is lent: it cannot join as a member, submit, \
                 search or read blocks",
            ),
            (_, Self::Loans) => Some("only a volunteer's ticket is lent closures"),
            (None, _) | (_, Self::Calls) => None,
            (Some(Grant::SignIn | Grant::Token(_)), _) => {
                Some("this ticket is for terminals, and cannot join as a member")
            }
        }
    }
}

impl Credentials {
    /// For a terminal, which takes any node.
    pub async fn dial_calls(&self, addresses: &[SocketAddr]) -> Result<Wire, Misses> {
        self.dial_lane(addresses, None, Lane::Calls).await
    }

    /// For a volunteer, which takes any node unless it names one.
    pub async fn dial_lender(
        &self,
        addresses: &[SocketAddr],
        lender: Option<NodeId>,
    ) -> Result<Wire, Misses> {
        self.dial_lane(addresses, lender, Lane::Loans).await
    }

    pub(super) async fn dial_lane(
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
        match frame::receive(&mut proven.wire, OPENING_BYTES_MAX).await? {
            Verdict::Barred(why) => Err(HelloError::Barred(why)),
            verdict => Ok((verdict, proven)),
        }
    })
    .await
}

impl Misses {
    /// Whether a node answered, and turned down the ticket or the protocol version.
    pub fn refused(&self) -> bool {
        self.any(is_refusal)
    }

    /// Whether a machine answered at every address, and the dialled node was not there.
    pub(super) fn prove_absence(&self) -> bool {
        let is_absence = |error: &HelloError| match error {
            HelloError::Io(error) => error.kind() == ErrorKind::ConnectionRefused,
            error => matches!(error, HelloError::OtherNode(_) | HelloError::Myself),
        };
        !self.0.is_empty() && self.0.iter().all(|(_, error)| is_absence(error))
    }

    pub(super) fn any(&self, test: impl Fn(&HelloError) -> bool) -> bool {
        self.0.iter().any(|(_, error)| test(error))
    }
}

fn is_refusal(error: &HelloError) -> bool {
    matches!(error, HelloError::WrongTicket | HelloError::Version { .. } | HelloError::Barred(_))
}

impl fmt::Display for Misses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("no address is known");
        }
        if let Some((_, barred)) = self.0.iter().find(|(_, error)| matches!(error, HelloError::Barred(_))) {
            return write!(f, "{barred}");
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
