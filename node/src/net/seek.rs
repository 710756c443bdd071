//! How a starting node finds a member to join through, and learns whether that member can dial it.

use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use ride_overlay::NodeId;
use tokio::time::{Instant, sleep};

use super::Peers;
use super::hello::HelloError;
use super::lane::{Lane, Misses, Verdict, ask};

/// How long a joiner keeps trying a ticket at which nothing answers, in case its node is restarting.
const SILENCE_TIME_MAX: Duration = Duration::from_secs(3);
/// How long it waits for a node that answers, and is still starting.
const WAIT_TIME_MAX: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(100);

/// A node that knows the network, and that links can now dial.
#[derive(Debug)]
pub struct Contact {
    pub id: NodeId,
    pub first_cluster: String,
    pub dialled_back: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SeekError {
    #[error("cannot join: {0}")]
    Refused(Misses),
    #[error("cannot join, since no member answers: {0}")]
    NoAnswer(Misses),
}

impl Peers {
    /// This node's port must be open, at `own`.
    pub async fn seek(&self, addresses: &[SocketAddr], own: &[SocketAddr]) -> Result<Contact, SeekError> {
        let began = Instant::now();
        let lane = Lane::Join { addresses: own.into() };
        loop {
            let mut misses = Misses::default();
            let mut attempts = self.credentials.greet_all(addresses, None);
            while let Some((address, proven)) = attempts.next().await {
                match ask(proven, &lane).await {
                    Ok((Verdict::Welcome { first_cluster, dialled_back }, proven)) => {
                        self.directory.met(proven.peer, address);
                        return Ok(Contact { id: proven.peer, first_cluster, dialled_back });
                    }
                    Ok(_) => misses.0.push((address, HelloError::NoMember)),
                    Err(error) => misses.0.push((address, error)),
                }
            }
            let starting = misses.any(|error| matches!(error, HelloError::NoMember));
            if !starting && misses.refused() {
                return Err(SeekError::Refused(misses));
            }
            if began.elapsed() > if starting { WAIT_TIME_MAX } else { SILENCE_TIME_MAX } {
                return Err(SeekError::NoAnswer(misses));
            }
            sleep(PAUSE).await;
        }
    }
}
