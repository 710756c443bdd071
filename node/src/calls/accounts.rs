//! Calls that change accounts. The node turns passwords into hashes and checks them, and the voters judge the rest.

use std::net::IpAddr;

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use ride_access::{Affiliation, Denial, Edit, Grant, Guess, Order, Role};
use ride_site::{AccountReply, AccountRequest, Reply, Request, Vouched};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::task::spawn_blocking;

use super::{Rebuff, Services};
use crate::mailbox::Mail;

/// Further passwords wait their turn. Each takes a core and 19 MiB.
pub(super) const HASHES_MAX: usize = 2;
const PASSWORD_CHARACTERS_MIN: usize = 8;
pub const PASSWORD_BYTES_MAX: usize = 1024;

/// Those that make a ticket get its text.
#[derive(Clone, Serialize, Deserialize)]
pub enum AccountCall {
    /// Gets a token.
    SignIn {
        user: String,
        password: String,
        order: Order,
    },
    /// Gets the ticket that only lets its holder sign in.
    SignInTicket,
    Add {
        user: String,
        organisation: Option<String>,
        role: Role,
        password: Option<String>,
    },
    /// What is `None` stays as it is.
    Set {
        user: String,
        organisation: Option<Option<String>>,
        role: Option<Role>,
    },
    /// An account needs the old one to change its own.
    Password {
        user: String,
        old: Option<String>,
        new: String,
    },
    Remove(String),
    /// Gets a token of the account that is named, or else of the caller's.
    Issue(Option<String>, Order),
    Revoke(u64),
}

impl Services {
    /// Asks the site, as the holder of a token or else as the operator.
    pub(super) async fn ask(&self, token: Option<u64>, request: Request) -> Result<Reply, Rebuff> {
        let (sender, receiver) = oneshot::channel();
        self.mailbox.send(match token {
            Some(token) => Mail::RequestBy(token, request, sender),
            None => Mail::Request(request, sender),
        });
        receiver.await.map_err(|_| Rebuff::NoNode("the node has stopped".into()))
    }

    /// Gives `None` for [`Reply::Done`].
    pub(super) async fn ask_accounts(
        &self,
        token: Option<u64>,
        request: AccountRequest,
    ) -> Result<Option<AccountReply>, Rebuff> {
        match self.ask(token, Request::Accounts(request)).await? {
            Reply::Accounts(reply) => Ok(Some(reply)),
            Reply::Denied(denial) => Err(denial.into()),
            Reply::Refused(cause) => Err(Denial::invalid(cause).into()),
            Reply::NoMajority(cause) => Err(Rebuff::NoNode(cause)),
            _ => Ok(None),
        }
    }

    /// Answers [`Call::Account`](super::Call::Account).
    pub(super) async fn change_accounts(
        &self,
        mut token: Option<u64>,
        from: IpAddr,
        call: AccountCall,
    ) -> Result<Option<String>, Rebuff> {
        let ticket = self
            .ticket()
            .ok_or(Denial::invalid("a `ride run` has no accounts; start a network with `ride-node join`"))?;
        let edit = match call {
            AccountCall::SignInTicket => return Ok(Some(ticket.for_grant(Grant::SignIn).to_string())),
            AccountCall::SignIn { user, password, order } => {
                // The new token owes nothing to one that the caller may have.
                token = None;
                Edit::SignIn { matched: self.check_password(&user, password, from).await?, user, order }
            }
            AccountCall::Add { user, organisation, role, password } => {
                let hash = match password {
                    Some(password) => Some(self.hash(password).await?),
                    None => None,
                };
                Edit::Add { user, organisation, role, hash }
            }
            AccountCall::Set { user, organisation, role } => Edit::Set {
                user,
                organisation: organisation.map_or(Affiliation::Same, Affiliation::New),
                role,
            },
            AccountCall::Password { user, old, new } => {
                let matched = match old {
                    Some(old) => Some(self.check_password(&user, old, from).await?),
                    None => None,
                };
                Edit::Password { user, hash: self.hash(new).await?, matched }
            }
            AccountCall::Remove(user) => Edit::Remove(user),
            AccountCall::Issue(user, order) => Edit::Issue(user, order),
            AccountCall::Revoke(number) => Edit::Revoke(number),
        };
        let number = getrandom::u64().map_err(|error| failure("make a random number", error))?;
        let makes_token = matches!(edit, Edit::SignIn { .. } | Edit::Issue(..));
        self.vouch(token, Vouched::Change(number, edit)).await?;
        Ok(makes_token.then(|| ticket.for_grant(Grant::Token(number)).to_string()))
    }

    async fn vouch(&self, token: Option<u64>, request: Vouched) -> Result<Option<AccountReply>, Rebuff> {
        self.ask_accounts(token, AccountRequest::Vouched(request)).await
    }

    async fn hash(&self, password: String) -> Result<String, Rebuff> {
        if password.chars().count() < PASSWORD_CHARACTERS_MIN || password.len() > PASSWORD_BYTES_MAX {
            return Err(Rebuff::Denied(Denial::invalid(format!(
                "a password has at least {PASSWORD_CHARACTERS_MIN} characters, and at most {PASSWORD_BYTES_MAX} bytes"
            ))));
        }
        let hash = move || Argon2::default().hash_password(password.as_bytes()).map(|hash| hash.to_string());
        let (hash, _) = in_turn(self.hashing_turn().await?, hash).await?;
        hash.map_err(|error| failure("hash the password", error))
    }

    /// Gives the hash that it matches. The turn comes first, so that a crowd of right passwords is never charged at once.
    async fn check_password(&self, user: &str, password: String, from: IpAddr) -> Result<String, Rebuff> {
        let (turn, guess) =
            (self.hashing_turn().await?, Guess { user: user.to_owned(), source: source(from) });
        let hash = match self.vouch(None, Vouched::Guess(guess.clone())).await? {
            Some(AccountReply::Hash(hash)) => hash,
            _ => None,
        };
        let check = move || match hash {
            Some(hash) => {
                Argon2::default().verify_password(password.as_bytes(), hash.as_str()).ok().map(|()| hash)
            }
            // It takes as long, so the time does not tell which names exist.
            None => std::hint::black_box(Argon2::default().hash_password(password.as_bytes())).ok().and(None),
        };
        let (matched, _turn) = in_turn(turn, check).await?;
        let matched = matched.ok_or_else(Denial::wrong_password)?;
        self.vouch(None, Vouched::Guessed(guess)).await?;
        Ok(matched)
    }

    async fn hashing_turn(&self) -> Result<OwnedSemaphorePermit, Rebuff> {
        self.hashes.clone().acquire_owned().await.map_err(|error| failure("hash the password", error))
    }
}

/// The thread keeps the turn, since it goes on when its caller has gone.
async fn in_turn<T: Send + 'static>(
    turn: OwnedSemaphorePermit,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<(T, OwnedSemaphorePermit), Rebuff> {
    spawn_blocking(move || (work(), turn)).await.map_err(|error| failure("hash the password", error))
}

/// One machine can choose among all IPv6 addresses with the same first half.
pub(super) fn source(address: IpAddr) -> u128 {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits() & (u128::MAX << 64),
    }
}

fn failure(what: &str, error: impl std::fmt::Display) -> Rebuff {
    Rebuff::Failed(format!("the node cannot {what}: {error}"))
}
