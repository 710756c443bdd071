//! Blocks on their way between nodes: fetched into the store, sent from it, or relayed.

use std::io::{self, BufReader, ErrorKind, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::NodeId;
use ride_site::{BlockId, Event, Miss, Stored};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::{Call, Found, Reach, Services, reply};
use crate::bridge::{BUFFER_BYTES, blocking, write_blocking};
use crate::mailbox::Mail;
use crate::net::{CallStream, StreamIo};

/// Longer than the stall of a disk that is to be borne. A holder that is frozen or cut off is noticed sooner.
const STALL_TIME_MAX: Duration = Duration::from_secs(40);

/// A block's bytes as they come from another node.
pub(super) struct Incoming {
    stream: CallStream,
    holder_lost: Pin<Box<dyn Future<Output = io::Error> + Send>>,
    /// Why the stream ended, once it has.
    pub end: Option<(ErrorKind, String)>,
}

impl Services {
    /// Copies a block from its holder, and tells the site.
    pub async fn fetch(self: Arc<Self>, stored: Arc<Stored>) {
        let (block, result) = (stored.id, self.copy(&stored).await);
        tracing::debug!(?block, ?result, "fetched");
        self.mailbox.send(Mail::Event(Event::Fetched { block, result }));
    }

    /// Like [`Services::fetch`], unless a block of the store proves to have its content.
    pub async fn duplicate(self: Arc<Self>, stored: Arc<Stored>, twin: BlockId) {
        let (store, wanted) = (self.store.clone(), stored.clone());
        match blocking(move || store.take_from(&wanted, &store.path(twin))).await {
            Ok(()) => {
                tracing::debug!(block = ?stored.id, "taken from the cache of code");
                self.mailbox.send(Mail::Event(Event::Fetched { block: stored.id, result: Ok(()) }))
            }
            Err(_) => self.fetch(stored).await,
        }
    }

    pub async fn copy(&self, stored: &Arc<Stored>) -> Result<(), Miss> {
        let say = |cause: &dyn std::fmt::Display| {
            format!("node {} cannot fetch a block from node {}: {cause}", self.me, stored.holder)
        };
        let _turn = tokio::select! {
            biased;
            turn = self.fetches.acquire() => turn,
            error = self.loss_of(stored.holder) => return Err(Miss::Unreachable(say(&error))),
        };
        match self.check(stored).await {
            Err(_) if stored.holder != self.me => {}
            checked => return checked,
        }
        if self.copy_from_near(stored).await.map_err(|error| Miss::Unreachable(say(&error)))? {
            return Ok(());
        }
        // A stream that is cut or wrong does not tell whose fault that is. Asking again does, or gets past it.
        let mut may_retry = true;
        loop {
            let incoming = self.open_block(stored, Reach::Relayed).await;
            let mut incoming = incoming
                .map_err(|error| Miss::Unreachable(say(&error)))?
                .map_err(|cause| Miss::Spoilt(stored.id, say(&cause)))?;
            let (store, wanted) = (self.store.clone(), stored.clone());
            let receive = move || {
                let received = store.receive(&wanted, BufReader::with_capacity(BUFFER_BYTES, &mut incoming));
                Ok((received, incoming.end))
            };
            return match blocking(receive).await.unwrap_or_else(|error| (Err(error), None)) {
                (Ok(()), _) => Ok(()),
                (_, Some((kind, _))) if kind != ErrorKind::TimedOut && std::mem::take(&mut may_retry) => {
                    continue;
                }
                (_, Some((_, cause))) => Err(Miss::Unreachable(say(&cause))),
                (Err(error), None) if error.kind() == ErrorKind::InvalidData => {
                    self.doubt(stored, Reach::Relayed).await;
                    if std::mem::take(&mut may_retry) {
                        continue;
                    }
                    Err(Miss::Spoilt(stored.id, say(&error)))
                }
                (Err(error), None) => Err(Miss::Local(error.to_string())),
            };
        }
    }

    /// Answers [`Call::Block`], from this node's own copy if it has one.
    pub(super) async fn send_block(
        &self,
        stored: Arc<Stored>,
        reach: Reach,
        mut stream: StreamIo,
    ) -> io::Result<()> {
        let turn = self.sends.acquire().await;
        match self.check(&stored).await {
            Ok(()) => {
                reply(&mut stream, Ok(Found::Ok(()))).await?;
                let store = self.store.clone();
                return blocking(move || {
                    let sent = write_blocking(&mut stream, |writer| store.send(stored.id, writer));
                    if sent.as_ref().is_err_and(|error| !error.stream_broke) {
                        store.doubt(stored.id);
                    }
                    sent.map_err(|error| error.cause)
                })
                .await;
            }
            Err(miss) if stored.holder == self.me => {
                return reply(&mut stream, Ok(Found::<()>::Err(miss.cause().into()))).await;
            }
            // A relay waits for the holder's turn, so it must not keep one of its own.
            Err(_) => drop(turn),
        }
        relay(self.open_block(&stored, reach).await, stream).await
    }

    /// Answers [`Call::Doubt`], which takes the way that the call for the block took.
    pub(super) async fn doubt(&self, stored: &Arc<Stored>, reach: Reach) {
        let (store, id) = (self.store.clone(), stored.id);
        tokio::task::spawn_blocking(move || store.doubt(id)).await.ok();
        if stored.holder != self.me {
            self.call::<()>(stored.holder, reach, |reach| Call::Doubt { stored: stored.clone(), reach })
                .await
                .ok();
        }
    }

    async fn open_block(&self, stored: &Arc<Stored>, reach: Reach) -> io::Result<Found<Incoming>> {
        self.open_stream(stored.holder, reach, |reach| Call::Block { stored: stored.clone(), reach }).await
    }

    /// Makes a call whose answer a block follows.
    pub(super) async fn open_stream(
        &self,
        holder: NodeId,
        reach: Reach,
        call: impl Fn(Reach) -> Call,
    ) -> io::Result<Found<Incoming>> {
        let (found, stream) = self.call::<()>(holder, reach, call).await?;
        Ok(found.map(|()| Incoming { stream, holder_lost: Box::pin(self.loss_of(holder)), end: None }))
    }

    pub(super) async fn check(&self, stored: &Arc<Stored>) -> Result<(), Miss> {
        let (store, stored) = (self.store.clone(), stored.clone());
        let checked = blocking(move || Ok(store.check(&stored))).await;
        checked.unwrap_or_else(|error| Err(Miss::Local(error.to_string())))
    }
}

/// Passes on another node's answer, and the block that follows it.
pub(super) async fn relay(opened: io::Result<Found<Incoming>>, mut stream: StreamIo) -> io::Result<()> {
    let mut incoming = match opened.map(|found| found.map_err(Found::<()>::Err)) {
        Ok(Ok(incoming)) => incoming,
        Ok(Err(refusal)) => return reply(&mut stream, Ok(refusal)).await,
        Err(error) => return reply::<()>(&mut stream, Err(error)).await,
    };
    reply(&mut stream, Ok(Found::Ok(()))).await?;
    // Only the reader can tell the block's end from a cut.
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(length) = incoming.next(&mut buffer).await {
        stream.write_all(&buffer[..length]).await?;
    }
    stream.flush().await
}

impl Incoming {
    /// The stream's end is an error too, since a block marks its own.
    async fn next(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (kind, cause) = match self.end.take() {
            Some(end) => end,
            None => tokio::select! {
                biased;
                error = &mut self.holder_lost => (error.kind(), error.to_string()),
                read = timeout(STALL_TIME_MAX, self.stream.io.read(buffer)) => match read {
                    Ok(Ok(length @ 1..)) => return Ok(length),
                    Ok(_) => (ErrorKind::ConnectionAborted, "the transfer broke off".into()),
                    Err(_) => (ErrorKind::TimedOut, format!("no byte came for {} s", STALL_TIME_MAX.as_secs())),
                },
            },
        };
        self.end = Some((kind, cause.clone()));
        Err(io::Error::new(kind, cause))
    }
}

/// Only for use inside [`blocking`].
impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Handle::current().block_on(self.next(buffer))
    }
}
