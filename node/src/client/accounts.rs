//! A client's calls about accounts, and clients that act for a token within a node's own process.

use std::net::{IpAddr, Ipv4Addr};

use ride_access::{Actor, Denial, Grant, Ground, Order};
use ride_site::{AccountReply, AccountRequest, Reply, Request};

use super::{Client, ClientError, PIPE_BYTES, answer, misfit};
use crate::calls::{AccountCall, Call};
use crate::ticket::Ticket;

impl Client {
    /// Who it is to the network now. Only a token's has to ask.
    pub async fn actor(&self) -> Result<Actor, ClientError> {
        if self.lesser.is_none() {
            return Ok(Actor::Operator);
        }
        match self.request(Request::Accounts(AccountRequest::Actor(None))).await? {
            Reply::Accounts(AccountReply::Actor(actor)) => Ok(actor),
            Reply::Denied(denial) => Err(ClientError::Denied(denial)),
            Reply::NoMajority(cause) => Err(ClientError::NoNode(cause)),
            _ => Err(misfit()),
        }
    }

    /// The number of the token that it has connected with.
    pub fn token(&self) -> Option<u64> {
        if let Grant::Token(number) = self.lesser?.grant { Some(number) } else { None }
    }

    /// Gives the ticket that the call makes, if any. Unlike a request, it is not safe to repeat.
    pub async fn account(&self, call: AccountCall) -> Result<Option<Ticket>, ClientError> {
        self.account_from(call, Ipv4Addr::LOCALHOST.into()).await
    }

    /// Gives a token for a password. The operator names the address that offers it; for others the node knows best.
    pub async fn sign_in(
        &self,
        user: &str,
        password: &str,
        order: Order,
        from: IpAddr,
    ) -> Result<Ticket, ClientError> {
        let call = AccountCall::SignIn { user: user.to_owned(), password: password.to_owned(), order };
        self.account_from(call, from).await?.ok_or_else(misfit)
    }

    /// A client of the same node, which must be in this process, with only the rights of the token that has this text.
    /// The node treats it as it would over the network. [`Client::actor`] tells whether the token still holds.
    pub fn as_token(&self, text: &str, from: IpAddr) -> Result<Self, ClientError> {
        let stranger =
            || ClientError::Denied(Denial::new(Ground::Stranger, "that is no token of this network"));
        let (services, runtime) = self.host.as_ref().ok_or_else(stranger)?;
        let services =
            services.upgrade().ok_or_else(|| ClientError::NoNode("the node has stopped".into()))?;
        let is_sound =
            |ticket: &Ticket| services.peers.as_ref().is_some_and(|peers| peers.secret().has_made(ticket));
        let lesser = text.parse().ok().filter(is_sound).and_then(|ticket| ticket.lesser);
        let grant = lesser.map(|lesser| lesser.grant).filter(|grant| matches!(grant, Grant::Token(_)));
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        runtime.spawn(services.serve_lesser(grant.ok_or_else(stranger)?, from, far));
        Ok(Self { lesser, is_near: false, ..Self::over(near) })
    }

    /// Gives the ticket of a new invitation for volunteers.
    pub async fn invite(&self, label: String) -> Result<Ticket, ClientError> {
        let text: String = answer(&mut self.begin(&Call::Invite(label)).await?).await?;
        text.parse().map_err(|_| misfit())
    }

    async fn account_from(&self, call: AccountCall, from: IpAddr) -> Result<Option<Ticket>, ClientError> {
        let text: Option<String> = answer(&mut self.begin(&Call::Account(call, from)).await?).await?;
        text.map(|text| text.parse().map_err(|_| misfit())).transpose()
    }
}
