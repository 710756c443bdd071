//! The calls that this node makes to other members: directly, or else through one relay.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use ride_overlay::{NodeId, View};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Call, Found, Services};
use crate::net::{CallStream, Peers, frame};

/// A joiner's block can be announced here before the view that has the joiner.
const VIEW_LAG_MAX: Duration = Duration::from_secs(2);
/// How many relays are tried besides the voters.
const OTHER_RELAYS_MAX: usize = 2;
const STANDBY_PAUSE: Duration = Duration::from_millis(500);

/// How far a call may be passed on. It shrinks with each hop, so no call goes in a circle.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Reach {
    Here,
    /// To the member that it names.
    Direct,
    /// The same, through another member if need be.
    Relayed,
}

impl Services {
    /// Gives the member's answer, and the stream that it came on. The error says why there is none.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        id: NodeId,
        reach: Reach,
        call: impl Fn(Reach) -> Call,
    ) -> io::Result<(Found<T>, CallStream)> {
        let peers = self.peers.as_ref().filter(|_| reach != Reach::Here).ok_or_else(|| no_member(id))?;
        let try_routes = async {
            let view = self.view_with(id).await;
            let mut routes = vec![id];
            if reach == Reach::Relayed {
                routes.extend(relays(&view, self.me, id));
            }
            if let Some(place) = peers.relay_to(id).and_then(|relay| routes.iter().position(|&r| r == relay))
            {
                routes[..=place].rotate_right(1);
            }
            let mut direct_error = None;
            for via in routes {
                let call = call(if via == id { Reach::Here } else { Reach::Direct });
                match ask(peers, via, view.is_voter(self.me), &call).await {
                    Ok(answered) => {
                        if via == id || direct_error.is_some() {
                            peers.set_relay(id, Some(via).filter(|&via| via != id));
                        }
                        return Ok(answered);
                    }
                    Err(error) if via == id => direct_error = Some(error),
                    Err(error) => tracing::debug!("node {via} cannot relay to node {id}: {error}"),
                }
            }
            let shown = view.member(id).map_or(id.to_string(), ToString::to_string);
            let how = if reach == Reach::Relayed { ", directly or through another node" } else { "" };
            let cause = direct_error.map_or(String::new(), |error| format!(": {error}"));
            Err(io::Error::other(format!("node {shown} cannot be reached{how}{cause}")))
        };
        tokio::select! { answered = try_routes => answered, error = self.loss_of(id) => Err(error) }
    }

    /// Ends when the node is out of the view.
    pub(super) fn loss_of(&self, id: NodeId) -> impl Future<Output = io::Error> + Send + use<> {
        let mut views = self.view.clone();
        let may_come = self.peers.as_ref().is_some_and(|peers| !peers.directory.has_left(id));
        async move {
            if may_come {
                timeout(VIEW_LAG_MAX, views.wait_for(|view| has(view, id))).await.ok();
            }
            views.wait_for(|view| !has(view, id)).await.ok();
            no_member(id)
        }
    }

    /// Waits for a view that has the node, perhaps for ever.
    pub(super) async fn view_with(&self, id: NodeId) -> Arc<View> {
        let view = self.view.clone().wait_for(|view| has(view, id)).await.ok().and_then(|view| view.clone());
        match view {
            Some(view) => view,
            None => std::future::pending().await,
        }
    }

    /// For a node that nobody can dial: keeps a connection with each voter, and answers the calls on it.
    pub async fn stand_by(self: Arc<Self>) {
        let Some(peers) = &self.peers else { return };
        let (mut views, mut tasks) = (self.view.clone(), JoinSet::new());
        let mut kept: Vec<(NodeId, tokio::task::AbortHandle)> = Vec::new();
        loop {
            let view = views.borrow_and_update().clone();
            let voters: Vec<_> = view.iter().flat_map(|view| view.voters()).map(|voter| voter.id).collect();
            kept.extract_if(.., |(id, _)| !voters.contains(id)).for_each(|(_, task)| task.abort());
            while tasks.try_join_next().is_some() {}
            for voter in voters {
                if voter == self.me || kept.iter().any(|(id, _)| *id == voter) {
                    continue;
                }
                let (services, peers) = (self.clone(), peers.clone());
                let task = tasks.spawn(async move {
                    loop {
                        match peers.dial_standby(voter).await {
                            Ok(wire) => services.clone().serve(wire).await,
                            Err(misses) => tracing::debug!("cannot stand by for node {voter}: {misses}"),
                        }
                        sleep(STANDBY_PAUSE).await;
                    }
                });
                kept.push((voter, task));
            }
            if views.changed().await.is_err() {
                return;
            }
        }
    }
}

async fn ask<T: DeserializeOwned>(
    peers: &Peers,
    id: NodeId,
    as_voter: bool,
    call: &Call,
) -> io::Result<(T, CallStream)> {
    let attempt = async || {
        let mut stream = peers.open(id, as_voter, call.is_large()).await?;
        let answer = async {
            frame::send(&mut stream.io, call).await?;
            frame::receive::<Result<T, String>>(&mut stream.io, frame::BYTES_MAX).await
        };
        io::Result::Ok((answer.await, stream))
    };
    // A kept connection may have broken unnoticed, and these calls are safe to repeat.
    let (answer, stream) = match attempt().await? {
        (Err(_), _) => attempt().await?,
        answered => answered,
    };
    let answer = answer.map_err(|error| match error.kind() {
        ErrorKind::InvalidData => error,
        _ => io::Error::other("the connection broke or fell silent"),
    })?;
    Ok((answer.map_err(io::Error::other)?, stream))
}

/// The voters, and then those nearest to the target.
fn relays(view: &View, me: NodeId, target: NodeId) -> Vec<NodeId> {
    let fit = view.members().iter().filter(|member| ![me, target].contains(&member.id) && !member.dials_only);
    let (mut voters, mut others): (Vec<_>, Vec<_>) = fit.partition(|member| view.is_voter(member.id));
    // Readers begin at different voters, which share the load.
    let first = me.0 as usize % voters.len().max(1);
    voters.rotate_left(first);
    others.sort_by_key(|other| view.member(target).is_none_or(|target| target.cluster != other.cluster));
    others.truncate(OTHER_RELAYS_MAX);
    voters.into_iter().chain(others).map(|member| member.id).collect()
}

fn has(view: &Option<Arc<View>>, id: NodeId) -> bool {
    view.as_ref().is_some_and(|view| view.member(id).is_some())
}

fn no_member(id: NodeId) -> io::Error {
    io::Error::other(format!("node {id} is not a member of the network"))
}
