//! A guest: a terminal with a token, which is not trusted. The leader judges its requests, and this judges its calls.
//!
//! A stored block in a reply to it has a *seal*, which any member can check and no guest can make. It gets the bytes of no
//! other block, and can bring the network none but those that it has just uploaded.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ride_access::{Actor, Denial, Grant, Ground};
use ride_site::{
    ACCOUNT_BYTES_MAX, AccountReply, AccountRequest, Block, INLINE_BYTES_MAX, JobId, Reply, Request, Stored,
    codec,
};
use tokio::io::AsyncReadExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{Call, Found, Rebuff, SENDS_MAX, Services, Session, answer_calls, give, reply};
use crate::local::{LogReply, lock};
use crate::net::{Duplex, StreamIo, frame};
use crate::ticket::Secret;

/// For one account at this node.
const CONNECTIONS_MAX: usize = 128;
/// Further transfers, passwords and large calls wait their turn: of one account, and of all. Some sends stay for members.
const TURNS_MAX: usize = 8;
const ALL_TURNS_MAX: usize = SENDS_MAX * 3 / 4;
/// Twice what a client makes at once.
const CALLS_MAX: usize = 512;
const SMALL_CALL_BYTES_MAX: u32 = 64 << 10;
/// How often the token of a call that lasts is judged again.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// What guests may take of this node.
pub(super) struct Shares {
    accounts: Mutex<HashMap<String, Share>>,
    turns: Semaphore,
}

#[derive(Clone)]
struct Share {
    connections: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

pub(super) struct Guest {
    session: Arc<Session>,
    secret: Secret,
    token: u64,
    from: IpAddr,
    turns: Arc<Semaphore>,
    _place: OwnedSemaphorePermit,
    /// Ends the connection, since nothing else stops a thread that moves a block.
    cut: CancellationToken,
}

impl Default for Shares {
    fn default() -> Self {
        Self { accounts: Mutex::default(), turns: Semaphore::new(ALL_TURNS_MAX) }
    }
}

impl Shares {
    fn of(&self, actor: &Actor) -> Share {
        let [connections, turns] = [CONNECTIONS_MAX, TURNS_MAX].map(|count| Arc::new(Semaphore::new(count)));
        let user = actor.user().unwrap_or_default().to_owned();
        lock(&self.accounts).entry(user).or_insert(Share { connections, turns }).clone()
    }
}

impl Services {
    /// Whose a token is now, if it may see the job.
    async fn actor(&self, token: u64, job: Option<JobId>) -> Result<Actor, Rebuff> {
        match self.ask_accounts(Some(token), AccountRequest::Actor(job)).await? {
            Some(AccountReply::Actor(actor)) => Ok(actor),
            _ => Err(Denial::lapsed().into()),
        }
    }
}

impl Guest {
    pub async fn recognise(services: &Arc<Services>, token: u64, from: IpAddr) -> Result<Arc<Self>, Rebuff> {
        let secret = services.peers.as_ref().ok_or_else(Denial::lapsed)?.secret().clone();
        let Share { connections, turns } = services.shares.of(&services.actor(token, None).await?);
        let place = connections.try_acquire_owned().map_err(|_| {
            Denial::new(
                Ground::Throttled,
                format!("the account has {CONNECTIONS_MAX} connections with this node"),
            )
        })?;
        let (session, cut) = (Session::new(services.clone()), CancellationToken::new());
        Ok(Arc::new(Self { session, secret, token, from, turns, _place: place, cut }))
    }

    pub async fn serve(self: Arc<Self>, wire: impl Duplex + 'static) {
        let calls = answer_calls(wire, CALLS_MAX, |stream| self.clone().answer(stream));
        self.cut.run_until_cancelled(calls).await;
    }

    async fn answer(self: Arc<Self>, mut stream: StreamIo) -> io::Result<()> {
        let call = match self.receive(&mut stream).await {
            Ok(Call::Request(request)) => return self.request(request, stream).await,
            Ok(call) => call,
            Err(error) => return reply::<()>(&mut stream, Err(error)).await,
        };
        let (services, session) = (&self.session.services, self.session.clone());
        let takes_turn =
            matches!(call, Call::Upload | Call::Block { .. } | Call::Doubt { .. } | Call::Account(..));
        let _turn = if takes_turn { Some(self.turn().await) } else { None };
        let job = if let Call::Logs { request, .. } = &call { Some(request.job) } else { None };
        let actor = match (services.actor(self.token, job).await, &call) {
            (Ok(actor), _) => actor,
            // Like a job that does not exist.
            (Err(Rebuff::Denied(Denial { ground: Ground::Invalid, .. })), Call::Logs { request, .. }) => {
                let nothing = LogReply { chunks: Vec::new(), cursor: request.cursor.clone(), more: false };
                return reply(&mut stream, Ok(Found::Ok(nothing))).await;
            }
            (Err(rebuff), _) => return give::<()>(&mut stream, Err(rebuff)).await,
        };
        // It has no wildcard, so that a new call cannot be forgotten.
        match call {
            Call::Ping | Call::Members | Call::Logs { .. } => session.perform(call, stream).await,
            Call::Ticket => {
                let own = services.ticket().map(|ticket| ticket.for_grant(Grant::Token(self.token)));
                reply(&mut stream, Ok(own)).await
            }
            Call::Invite(label) => give(&mut stream, services.invite(Some(self.token), label).await).await,
            Call::Account(call, _) => {
                give(&mut stream, services.change_accounts(Some(self.token), self.from, call).await).await
            }
            Call::Block { ref stored, .. } | Call::Doubt { ref stored, .. }
                if self.seal(&actor, stored) != **stored =>
            {
                let cause = "the block was not given to this token, or its account has changed since";
                give::<()>(&mut stream, Err(Rebuff::Failed(cause.into()))).await
            }
            Call::Upload | Call::Block { .. } | Call::Doubt { .. } => tokio::select! {
                done = session.perform(call, stream) => done,
                _ = self.lapse(None, Some(&actor)) => {
                    self.cut.cancel();
                    Ok(())
                }
            },
            // These would have a node use its own rights to the files of its machine.
            Call::Seers(_)
            | Call::Look { .. }
            | Call::Original { .. }
            | Call::Locate { .. }
            | Call::Request(_) => {
                let cause = "only the holder of the network's ticket may reach the files of a node's machine";
                give::<()>(&mut stream, Err(Rebuff::Failed(cause.into()))).await
            }
        }
    }

    async fn receive(&self, stream: &mut StreamIo) -> io::Result<Call> {
        let length = stream.read_u32().await?;
        let _turn = if length > SMALL_CALL_BYTES_MAX { Some(self.turn().await) } else { None };
        frame::receive(&mut length.to_be_bytes().as_slice().chain(stream), ACCOUNT_BYTES_MAX).await
    }

    async fn request(&self, request: Request, mut stream: StreamIo) -> io::Result<()> {
        let watched = if let Request::Watch { job, .. } = request { Some(job) } else { None };
        let answer = async {
            self.session.hand_over(&request, |block, upload| match block {
                Block::Inline { bytes, .. } => bytes.len() <= INLINE_BYTES_MAX,
                Block::Stored(stored) => upload == Some(stored),
                Block::Linked(_) => false,
            })?;
            self.sealed(self.session.services.ask(Some(self.token), request).await?).await
        };
        let answer = tokio::select! {
            answer = answer => answer,
            denial = self.lapse(watched, None) => Err(denial.into()),
            _ = stream.read_u8() => return Ok(()),
        };
        give(&mut stream, answer).await
    }

    async fn sealed(&self, mut reply: Reply) -> Result<Reply, Rebuff> {
        let mut blocks = reply.blocks_mut();
        blocks.retain(|block| block.stored().is_some());
        if !blocks.is_empty() {
            let actor = self.session.services.actor(self.token, None).await?;
            for block in blocks {
                if let Block::Stored(stored) = block {
                    *stored = Arc::new(self.seal(&actor, stored));
                }
            }
        }
        Ok(reply)
    }

    /// The seal holds for this token, while its account has this role and this organisation.
    fn seal(&self, actor: &Actor, stored: &Stored) -> Stored {
        let what =
            codec::encode(&(self.token, actor, stored.sealed(0))).expect("a block's description is small");
        stored.sealed(self.secret.seal(&what))
    }

    /// Ends when the token no longer holds, no longer shows the job, or no longer is this actor's.
    async fn lapse(&self, job: Option<JobId>, actor: Option<&Actor>) -> Denial {
        loop {
            tokio::time::sleep(REVIEW_INTERVAL).await;
            match self.session.services.actor(self.token, job).await {
                Ok(now) if actor.is_some_and(|actor| *actor != now) => return Denial::lapsed(),
                Err(Rebuff::Denied(denial)) => return denial,
                _ => {}
            }
        }
    }

    async fn turn(&self) -> impl Sized {
        (self.turns.acquire().await, self.session.services.shares.turns.acquire().await)
    }
}
