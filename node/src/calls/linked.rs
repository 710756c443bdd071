//! Linked blocks between members: who sees an original, and sending it to a reader that does not.

use std::io;
use std::sync::Arc;

use futures::future::join_all;
use ride_overlay::NodeId;
use ride_site::Linked;
use serde::{Deserialize, Serialize};

use super::blocks::{Incoming, relay};
use super::{Call, Found, Reach, Services, reply};
use crate::bridge::{blocking, write_blocking};
use crate::local::original::{self, Sight};
use crate::net::StreamIo;

/// How many members are asked at once.
const ASKED_MAX: usize = 8;

/// Who sees a linked block's original. Of several members' answers, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Seer {
    Nobody,
    /// Nobody, and some member has something else at its path.
    Changed,
    /// Nobody who could be reached.
    Unknown,
    At(NodeId),
}

impl Seer {
    /// Why the block cannot be read, as a whole sentence.
    pub fn complaint(self, linked: &Linked) -> String {
        let path = original::path(linked).display();
        match self {
            Self::Nobody => {
                format!("{path} has changed since it was linked: it is gone, or no node that saw it is left")
            }
            Self::Unknown => format!("no node that can be reached sees {path} as it was when it was linked"),
            Self::Changed | Self::At(_) => original::has_changed(linked),
        }
    }
}

impl Services {
    /// Answers [`Call::Seers`]. This node looks first, then the voters, and then the others, until each is found.
    pub(super) async fn seers(&self, links: &[Arc<Linked>]) -> Vec<Seer> {
        let (view, mut others) = (self.view.borrow().clone(), self.members());
        others.retain(|&id| id != self.me);
        others.sort_by_key(|&id| !view.as_ref().is_some_and(|view| view.is_voter(id)));
        let mut seers = vec![Seer::Nobody; links.len()];
        for members in std::iter::once(std::slice::from_ref(&self.me)).chain(others.chunks(ASKED_MAX)) {
            let open = Vec::from_iter((0..links.len()).filter(|&at| !matches!(seers[at], Seer::At(_))));
            if open.is_empty() {
                break;
            }
            let asked = Vec::from_iter(open.iter().map(|&at| links[at].clone()));
            let looks =
                Vec::from_iter(members.iter().map(|&id| self.look(id, asked.clone(), Reach::Relayed)));
            for (&member, answer) in members.iter().zip(join_all(looks).await) {
                let sights = answer.ok().and_then(Result::ok).unwrap_or_default();
                for (position, &at) in open.iter().enumerate() {
                    seers[at] = seers[at].max(match sights.get(position) {
                        Some(Sight::Same) => Seer::At(member),
                        Some(Sight::Other) => Seer::Changed,
                        Some(Sight::Nothing) => Seer::Nobody,
                        None => Seer::Unknown,
                    });
                }
            }
        }
        seers
    }

    /// Answers [`Call::Look`].
    pub(super) async fn look(
        &self,
        member: NodeId,
        links: Vec<Arc<Linked>>,
        reach: Reach,
    ) -> io::Result<Found<Vec<Sight>>> {
        if member != self.me {
            let call = |reach| Call::Look { member, links: links.clone(), reach };
            return Ok(self.call(member, reach, call).await?.0);
        }
        let lookout = self.lookout.clone();
        blocking(move || Ok(Ok(links.iter().map(|linked| lookout.look(linked)).collect()))).await
    }

    /// Answers [`Call::Original`].
    pub(super) async fn send_original(
        &self,
        member: NodeId,
        linked: Arc<Linked>,
        reach: Reach,
        mut stream: StreamIo,
    ) -> io::Result<()> {
        if member != self.me {
            return relay(self.open_original(member, &linked, reach).await, stream).await;
        }
        let _turn = self.sends.acquire().await;
        if self.look(member, vec![linked.clone()], reach).await? != Ok(vec![Sight::Same]) {
            return reply(&mut stream, Ok(Found::<()>::Err(original::has_changed(&linked)))).await;
        }
        reply(&mut stream, Ok(Found::Ok(()))).await?;
        blocking(move || {
            write_blocking(&mut stream, |writer| original::send(&linked, writer)).map_err(|error| error.cause)
        })
        .await
    }

    pub(super) async fn open_original(
        &self,
        member: NodeId,
        linked: &Arc<Linked>,
        reach: Reach,
    ) -> io::Result<Found<Incoming>> {
        self.open_stream(member, reach, |reach| Call::Original { member, linked: linked.clone(), reach })
            .await
    }
}
