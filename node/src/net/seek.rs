//! How a starting node finds a member to join through, or decides to found its network.

use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use ride_overlay::NodeId;
use tokio::time::{Instant, sleep};

use super::door::{Door, Start};
use super::hello::HelloError;
use super::lane::{Lane, Misses, Verdict, ask};
use super::links::LinkEvent;

/// How long a joiner keeps trying a ticket at which nothing answers, in case its node is restarting.
const SILENCE_TIME_MAX: Duration = Duration::from_secs(3);
/// How long it waits for a node that says that it is about to be a member.
const WAIT_TIME_MAX: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(100);

/// A member with which there is now a link.
#[derive(Debug)]
pub struct Contact {
    pub id: NodeId,
    pub first_cluster: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SeekError {
    #[error("cannot join: {0}")]
    Refused(Misses),
    #[error("cannot join, since no member answers: {0}")]
    NoAnswer(Misses),
}

/// `None` means that this node is to found the network.
pub async fn seek(
    door: &Door,
    addresses: &[SocketAddr],
    may_found: bool,
) -> Result<Option<Contact>, SeekError> {
    if !may_found {
        door.with_start(|start| *start = Start::Joining);
    }
    let began = Instant::now();
    let lane = Lane::Join { boot: door.boot, may_found };
    loop {
        let mut misses = Misses::default();
        let mut wait = false;
        let mut attempts = door.credentials.greet_all(addresses, None);
        while let Some((address, proven)) = attempts.next().await {
            match ask(proven, &lane).await {
                Ok((Verdict::Welcome { boot, first_cluster }, proven)) => {
                    door.with_start(|start| *start = Start::Entering);
                    (door.post)(LinkEvent::Joined { peer: proven.peer, boot, wire: Box::new(proven.wire) });
                    return Ok(Some(Contact { id: proven.peer, first_cluster }));
                }
                Ok((verdict, _)) => {
                    wait |= matches!(verdict, Verdict::Starting { wait: true });
                    misses.0.push((address, HelloError::NoMember));
                }
                Err(error) => misses.0.push((address, error)),
            }
        }
        // A remembered address may have passed to another network's node, but one that speaks another version
        // may well be a member, beside which a second network must not be founded.
        let other_version = misses.any(|error| matches!(error, HelloError::Version { .. }));
        if !wait && (other_version || (!may_found && misses.refused())) {
            return Err(SeekError::Refused(misses));
        }
        if may_found && !wait && door.with_start(claim_founding) {
            return Ok(None);
        }
        if began.elapsed() > if wait || may_found { WAIT_TIME_MAX } else { SILENCE_TIME_MAX } {
            return Err(SeekError::NoAnswer(misses));
        }
        sleep(PAUSE).await;
    }
}

fn claim_founding(start: &mut Start) -> bool {
    let outranked = matches!(start, Start::Seeking { outranked: true });
    *start = if outranked { Start::Seeking { outranked: false } } else { Start::Entering };
    !outranked
}
