//! The lobby: connections that have not shown a token that holds. Anybody may have the ticket for signing in, or a token
//! that was revoked, so these are few, brief and small.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ride_access::{Denial, Grant, Ground};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::accounts::source;
use super::guest::Guest;
use super::{AccountCall, Call, Rebuff, Services, answer_calls, give};
use crate::local::lock;
use crate::net::{Duplex, StreamIo, frame};

const PLACES_MAX: usize = 128;
const STAY_MAX: Duration = Duration::from_secs(30);
const CALLS_MAX: usize = 4;
const CALL_BYTES_MAX: usize = 4096;

/// Each place has its connection's source, and ends that when it is dropped. The oldest is first.
#[derive(Default)]
pub(super) struct Lobby(Mutex<Vec<(u128, oneshot::Sender<()>)>>);

impl Lobby {
    /// Ends when the connection has to go. In a full lobby, the source that has most places loses its oldest.
    fn enter(&self, from: IpAddr) -> impl Future<Output = ()> + use<> {
        let (mut places, (place, lost)) = (lock(&self.0), oneshot::channel());
        places.retain(|(_, place)| !place.is_closed());
        if places.len() >= PLACES_MAX {
            let count = |at: &usize| places.iter().filter(|other| other.0 == places[*at].0).count();
            let greediest = (0..places.len()).rev().max_by_key(count).unwrap_or(0);
            places.remove(greediest);
        }
        places.push((source(from), place));
        async move { drop(timeout(STAY_MAX, lost).await) }
    }
}

impl Services {
    /// Answers a connection that has proved a token or the ticket for signing in, until it ends.
    pub(crate) async fn serve_lesser(
        self: Arc<Self>,
        grant: Grant,
        from: IpAddr,
        wire: impl Duplex + 'static,
    ) {
        let mut ousted = Box::pin(self.lobby.enter(from));
        let recognition = async {
            match grant {
                Grant::Token(token) => Guest::recognise(&self, token, from).await,
                _ => Err(Rebuff::Denied(Denial::new(
                    Ground::Stranger,
                    "this ticket only lets you sign in, with `ride login NAME`",
                ))),
            }
        };
        let rebuff = tokio::select! {
            () = &mut ousted => return,
            recognised = recognition => match recognised {
                Err(rebuff) => rebuff,
                Ok(guest) => {
                    drop(ousted);
                    return guest.serve(wire).await;
                }
            },
        };
        let answer = |stream| self.clone().answer_stranger(rebuff.clone(), from, stream);
        tokio::select! { () = ousted => {}, () = answer_calls(wire, CALLS_MAX, answer) => {} }
    }

    async fn answer_stranger(
        self: Arc<Self>,
        rebuff: Rebuff,
        from: IpAddr,
        mut stream: StreamIo,
    ) -> std::io::Result<()> {
        let answer = match frame::receive(&mut stream, CALL_BYTES_MAX).await {
            Ok(Call::Account(call @ AccountCall::SignIn { .. }, _)) => {
                self.change_accounts(None, from, call).await
            }
            _ => Err(rebuff),
        };
        give(&mut stream, answer).await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_crowd_from_one_address_pushes_out_only_its_own() {
        let lobby = Lobby::default();
        let early = lobby.enter([10, 0, 0, 1].into());
        let crowd = Vec::from_iter((0..2 * PLACES_MAX).map(|_| lobby.enter([10, 0, 0, 2].into())));
        let stays = crowd.into_iter().map(|place| tokio::task::unconstrained(place).now_or_never().is_none());
        assert!(stays.eq((0..2 * PLACES_MAX).map(|at| at > PLACES_MAX)));
        assert!(early.now_or_never().is_none());
    }
}
