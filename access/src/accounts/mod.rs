//! The accounts and their tokens, as the voters keep them. Times count from the Unix epoch.

mod changes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Actor, Denial, Owner, Role};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Accounts {
    accounts: BTreeMap<String, Account>,
    /// Jobs and receipts know their owner by name, so these are never given again.
    removed: BTreeSet<String>,
    tokens: BTreeMap<u64, Token>,
    /// Of the latest changes, by number.
    verdicts: VecDeque<(u64, Result<(), Denial>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Account {
    organisation: Option<String>,
    role: Role,
    hash: Option<String>,
    /// Another account that has chosen its password, and so knows it.
    chooser: Option<String>,
}

/// What others may know of an account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub owner: Owner,
    pub role: Role,
    pub has_password: bool,
}

/// It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub user: String,
    pub label: String,
    pub made: Duration,
    pub expires: Option<Duration>,
    /// Whether it was given for a password.
    pub is_sign_in: bool,
    /// Another account that made it, and so may have a copy. It holds only while that one manages its account.
    pub issuer: Option<String>,
}

impl Accounts {
    /// Whom a request with this token comes from. One with none is the operator's.
    pub fn actor(&self, token: Option<u64>, now: Duration) -> Result<Actor, Denial> {
        let Some(number) = token else { return Ok(Actor::Operator) };
        let token = self.tokens.get(&number).filter(|token| self.holds(token, now));
        token.and_then(|token| self.actor_named(&token.user)).ok_or_else(Denial::lapsed)
    }

    pub fn owner(&self, user: &str) -> Option<Owner> {
        let account = self.accounts.get(user)?;
        Some(Owner { user: user.to_owned(), organisation: account.organisation.clone() })
    }

    /// For the node that checks a password, and for nobody else.
    pub fn hash(&self, user: &str) -> Option<&str> {
        self.accounts.get(user)?.hash.as_deref()
    }

    /// Those that the actor may see, by name.
    pub fn profiles(&self, actor: &Actor) -> Vec<Profile> {
        let profile = |(user, account): (&String, &Account)| {
            let owner = self.owner(user).filter(|owner| actor.sees(Some(owner)))?;
            Some(Profile { owner, role: account.role, has_password: account.hash.is_some() })
        };
        self.accounts.iter().filter_map(profile).collect()
    }

    /// Those that hold, and that the actor may revoke. They are by account, and the oldest is first.
    pub fn tokens(&self, actor: &Actor, now: Duration) -> Vec<(u64, Token)> {
        let shown = self.tokens.iter().filter(|(_, token)| self.keeps_tokens_of(actor, &token.user));
        let shown = shown.filter(|(_, token)| self.holds(token, now));
        let mut tokens = Vec::from_iter(shown.map(|(number, token)| (*number, token.clone())));
        tokens.sort_by(|(_, a), (_, b)| (&a.user, a.made).cmp(&(&b.user, b.made)));
        tokens
    }

    fn actor_named(&self, user: &str) -> Option<Actor> {
        Some(Actor::Account(self.owner(user)?, self.accounts.get(user)?.role))
    }

    fn holds(&self, token: &Token, now: Duration) -> bool {
        let still_governs = |issuer: &String| {
            self.actor_named(issuer).is_some_and(|issuer| self.governs(&issuer, &token.user))
        };
        token.expires.is_none_or(|end| now < end) && token.issuer.as_ref().is_none_or(still_governs)
    }

    /// Whether the actor may change this account. A moderator may only if it is a plain user's.
    fn governs(&self, actor: &Actor, user: &str) -> bool {
        let is_plain = self.accounts.get(user).is_some_and(|account| account.role == Role::User);
        actor.administers() || (is_plain && actor.oversees(self.owner(user).as_ref()))
    }

    fn keeps_tokens_of(&self, actor: &Actor, user: &str) -> bool {
        actor.user() == Some(user) || self.governs(actor, user)
    }
}
