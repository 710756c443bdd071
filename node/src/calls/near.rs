//! Blocks between stores on one machine, which need no socket.
//!
//! A host's name is only a hint that another store can be seen. What is taken from there is checked against the
//! digest, and whatever fails is left to the socket, which tells why.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use ride_site::Stored;

use super::{Call, Found, Reach, Services};
use crate::bridge::blocking;

/// A smaller block has come by the time that its path would have.
pub const NEAR_BYTES_MIN: u64 = 256 << 10;

impl Services {
    /// Answers [`Call::Locate`].
    pub(super) async fn locate(&self, stored: &Arc<Stored>, reach: Reach) -> io::Result<Found<PathBuf>> {
        if self.uses_only_sockets {
            return Ok(Err(format!("node {} passes blocks only through sockets", self.me)));
        }
        match self.check(stored).await {
            Ok(()) => {
                let path = self.store.path(stored.id);
                Ok(path.to_str().map(PathBuf::from).ok_or_else(|| "the store's path is not UTF-8".into()))
            }
            Err(miss) if stored.holder == self.me || reach == Reach::Here => Ok(Err(miss.cause().into())),
            Err(_) => self.ask_for_path(stored, reach).await,
        }
    }

    /// Tells whether the block is now in the store. The error is that its holder cannot be reached.
    pub(super) async fn copy_from_near(&self, stored: &Arc<Stored>) -> io::Result<bool> {
        let is_near = self.view.borrow().as_ref().is_some_and(|view| {
            view.member(self.me)
                .zip(view.member(stored.holder))
                .is_some_and(|(me, other)| me.host == other.host)
        });
        if self.uses_only_sockets || stored.size < NEAR_BYTES_MIN || !is_near {
            return Ok(false);
        }
        let Ok(path) = self.ask_for_path(stored, Reach::Relayed).await? else { return Ok(false) };
        let (store, stored) = (self.store.clone(), stored.clone());
        let taken = blocking(move || store.take_from(&stored, &path)).await;
        Ok(taken.inspect_err(|error| tracing::debug!("a block must come through a socket: {error}")).is_ok())
    }

    async fn ask_for_path(&self, stored: &Arc<Stored>, reach: Reach) -> io::Result<Found<PathBuf>> {
        Ok(self.call(stored.holder, reach, |reach| Call::Locate { stored: stored.clone(), reach }).await?.0)
    }
}
