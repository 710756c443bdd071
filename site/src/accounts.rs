//! The leader's answers about accounts. Passwords never come here: a node hashes and checks them.

use ride_access::{Actor, Change, Denial, Edit, Guess, Profile, Token, check_name};
use ride_overlay::Time;
use serde::{Deserialize, Serialize};

use crate::council::Council;
use crate::desk::Asker;
use crate::ledger::Ledger;
use crate::rights::Sight;
use crate::{JobId, Reply, Site};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccountRequest {
    /// Gets [`AccountReply::Actor`], if the caller may see the job.
    Actor(Option<JobId>),
    /// Gets [`AccountReply::Profiles`].
    Profiles,
    /// Gets [`AccountReply::Tokens`].
    Tokens,
    /// A node must take none of these from a caller.
    Vouched(Vouched),
}

/// What a node asks for a caller, on its own word.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Vouched {
    /// Gets [`AccountReply::Hash`], unless there have been too many.
    Guess(Guess),
    /// Says that it was right. Gets [`Reply::Done`].
    Guessed(Guess),
    /// With [`Change::number`]. Gets [`Reply::Done`] once the voters have made it.
    Change(u64, Edit),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccountReply {
    Actor(Actor),
    Profiles(Vec<Profile>),
    Tokens(Vec<(u64, Token)>),
    /// None if there is no such account, or it has no password.
    Hash(Option<String>),
    /// Only a desk gets it.
    Cleared(Sight),
}

impl Site {
    /// The change to log, or else the reply.
    pub(crate) fn consider_accounts(
        &mut self,
        now: Time,
        asker: Asker,
        actor: &Actor,
        request: AccountRequest,
    ) -> Result<Change, Option<Reply>> {
        let accounts = &self.council.as_ref().and_then(Council::ledger).ok_or(None)?.head.accounts;
        let (at, throttle) = (self.core.wall(now), &mut self.counter.throttle);
        let reply = match request {
            AccountRequest::Actor(_) => Reply::Accounts(AccountReply::Actor(actor.clone())),
            AccountRequest::Profiles => Reply::Accounts(AccountReply::Profiles(accounts.profiles(actor))),
            AccountRequest::Tokens => Reply::Accounts(AccountReply::Tokens(accounts.tokens(actor, at))),
            AccountRequest::Vouched(Vouched::Guess(guess)) => {
                let charged = check_name(&guess.user).map_err(|_| Denial::wrong_password());
                match charged.and_then(|()| throttle.charge(&guess, now)) {
                    Ok(()) => Reply::Accounts(AccountReply::Hash(accounts.hash(&guess.user).map(Into::into))),
                    Err(denial) => Reply::Denied(denial),
                }
            }
            AccountRequest::Vouched(Vouched::Guessed(guess)) => {
                throttle.refund(&guess);
                Reply::Done
            }
            AccountRequest::Vouched(Vouched::Change(number, edit)) => {
                let change = Change { number, by: asker.token, at, edit };
                match accounts.judge(&change) {
                    Err(denial) if accounts.verdict(number).is_none() => Reply::Denied(denial),
                    _ => return Ok(change),
                }
            }
        };
        Err(Some(reply))
    }
}

impl Ledger {
    /// The answer to a change that has been logged.
    pub(crate) fn verdict_on_change(&self, number: u64) -> Reply {
        match self.head.accounts.verdict(number) {
            Some(Ok(())) => Reply::Done,
            Some(Err(denial)) => Reply::Denied(denial.clone()),
            None => Reply::NoMajority("the voters cannot tell whether the change was made".to_owned()),
        }
    }
}
