//! Who may change which account, and what a change does.

use std::time::Duration;

use super::{Account, Accounts, Token};
use crate::edit::{check_name, check_standing};
use crate::{Actor, Change, Denial, Edit, Order, Owner, Role};

/// With those that were removed.
pub(super) const ACCOUNTS_MAX: usize = 10_000;
/// For one account. It may have as many again from sign-ins, where a new one takes the place of the oldest.
pub(super) const TOKENS_MAX: usize = 50;
const VERDICTS_MAX: usize = 4096;

impl Accounts {
    /// What came of the change with this number, if it has been applied.
    pub fn verdict(&self, number: u64) -> Option<&Result<(), Denial>> {
        self.verdicts.iter().rev().find(|(known, _)| *known == number).map(|(_, verdict)| verdict)
    }

    pub fn apply(&mut self, change: Change) {
        if self.verdict(change.number).is_some() {
            return;
        }
        if self.verdicts.len() == VERDICTS_MAX {
            self.verdicts.pop_front();
        }
        let verdict = self.judge(&change);
        self.verdicts.push_back((change.number, verdict.clone().map(drop)));
        if let Ok(actor) = verdict {
            self.make(&actor, change);
        }
    }

    /// Gives whom the change comes from, if it may be made.
    pub fn judge(&self, Change { by, at, edit, .. }: &Change) -> Result<Actor, Denial> {
        let actor = self.actor(*by, *at)?;
        let has_hash = |user: &str, matched: &str| {
            (self.hash(user) == Some(matched)).then_some(()).ok_or_else(Denial::wrong_password)
        };
        match edit {
            Edit::Add { user, organisation, role, .. } => {
                let owner = Owner { user: user.clone(), organisation: organisation.clone() };
                if !actor.administers() && (*role != Role::User || !actor.oversees(Some(&owner))) {
                    return Err(Denial::forbidden(
                        "only an administrator may add an account, or a moderator a user to its own organisation",
                    ));
                }
                check_name(user).and(check_standing(organisation.as_deref(), *role))?;
                self.check_room_for(user)?;
            }
            Edit::Set { .. } if !actor.administers() => {
                return Err(Denial::forbidden("only an administrator may change a role or an organisation"));
            }
            Edit::Set { user, organisation, role } => {
                let account = self.governed(&actor, user)?;
                let organisation = organisation.after(&account.organisation);
                check_standing(organisation.as_deref(), role.unwrap_or(account.role))?;
            }
            // Or else a stolen token would give the whole account.
            Edit::Password { user, matched, .. } if actor.user() == Some(user) => match matched {
                Some(matched) => has_hash(user, matched)?,
                None => return Err(Denial::forbidden("to change your own password, give the old one")),
            },
            Edit::Password { user, .. } | Edit::Remove(user) => _ = self.governed(&actor, user)?,
            Edit::Issue(user, order) => {
                let user = user.as_deref().or(actor.user());
                let user = user.ok_or(Denial::invalid("a token is an account's, so name the account"))?;
                if actor.user() != Some(user) {
                    self.governed(&actor, user)?;
                }
                order.check()?;
                if self.tokens_of(user, false, *at).len() >= TOKENS_MAX {
                    return Err(Denial::invalid(format!(
                        "{user} has {TOKENS_MAX} tokens, which is the limit; `ride token revoke` makes room"
                    )));
                }
            }
            Edit::SignIn { user, matched, order } => has_hash(user, matched).and(order.check())?,
            Edit::Revoke(number) => {
                if !self.tokens.get(number).is_some_and(|token| self.keeps_tokens_of(&actor, &token.user)) {
                    return Err(Denial::invalid(format!("there is no token {number:016x}")));
                }
            }
        }
        Ok(actor)
    }

    fn make(&mut self, actor: &Actor, Change { number, by, at, edit }: Change) {
        let token = |user: &str, Order { label, lasts }, is_sign_in| {
            let expires = lasts.map(|lasts: Duration| at.saturating_add(lasts));
            Token { user: user.to_owned(), label, made: at, expires, is_sign_in, issuer: None }
        };
        match edit {
            Edit::Add { user, organisation, role, hash } => {
                self.accounts.insert(
                    user,
                    Account { organisation, role, hash, chooser: actor.user().map(str::to_owned) },
                );
            }
            Edit::Set { user, organisation, role } => {
                let chooser =
                    self.accounts.get(&user).and_then(|account| self.actor_named(account.chooser.as_ref()?));
                self.accounts.entry(user.clone()).and_modify(|account| {
                    account.organisation = organisation.after(&account.organisation).clone();
                    account.role = role.unwrap_or(account.role);
                });
                // Whoever knows the password must not gain rights with the account.
                if chooser.is_some_and(|chooser| !self.governs(&chooser, &user)) {
                    self.tokens.retain(|_, token| token.user != user);
                    self.accounts
                        .entry(user)
                        .and_modify(|account| (account.hash, account.chooser) = (None, None));
                }
            }
            Edit::Password { user, hash, .. } => {
                self.tokens.retain(|&number, token| token.user != user || Some(number) == by);
                let chooser = actor.user().filter(|chooser| *chooser != user).map(str::to_owned);
                self.accounts
                    .entry(user)
                    .and_modify(|account| (account.hash, account.chooser) = (Some(hash), chooser));
            }
            Edit::Remove(user) => {
                self.accounts.remove(&user);
                self.tokens.retain(|_, token| token.user != user);
                self.removed.insert(user);
            }
            Edit::Issue(user, order) => {
                let Some(user) = user.as_deref().or(actor.user()) else { return };
                let (mut token, parent) = (token(user, order, false), by.and_then(|by| self.tokens.get(&by)));
                // What limits a token must not be shed by making another with it.
                token.expires =
                    token.expires.into_iter().chain(parent.and_then(|parent| parent.expires)).min();
                let maker = parent.map(|parent| parent.issuer.as_ref().unwrap_or(&parent.user));
                token.issuer = maker.filter(|maker| *maker != user).cloned();
                self.tokens.insert(number, token);
            }
            Edit::SignIn { user, order, .. } => {
                let mut earlier = self.tokens_of(&user, true, at);
                earlier.sort();
                earlier.iter().rev().skip(TOKENS_MAX - 1).for_each(|(_, old)| _ = self.tokens.remove(old));
                self.tokens.insert(number, token(&user, order, true));
            }
            Edit::Revoke(number) => _ = self.tokens.remove(&number),
        }
        // One that has lapsed with its issuer's rights must not come back with them.
        let lapsed =
            self.tokens.iter().filter(|(_, token)| !self.holds(token, at)).map(|(number, _)| *number);
        Vec::from_iter(lapsed).iter().for_each(|number| _ = self.tokens.remove(number));
    }

    /// Whether an account exists is told only to those who could change any.
    fn governed(&self, actor: &Actor, user: &str) -> Result<&Account, Denial> {
        check_name(user)?;
        if !self.governs(actor, user) {
            return Err(Denial::forbidden(format!(
                "only an administrator, or a moderator for a user of its organisation, may do that to {user}"
            )));
        }
        self.accounts.get(user).ok_or_else(|| Denial::invalid(format!("there is no account {user}")))
    }

    fn check_room_for(&self, user: &str) -> Result<(), Denial> {
        Err(Denial::invalid(if self.accounts.contains_key(user) {
            format!("there already is an account {user}")
        } else if self.removed.contains(user) {
            format!("there was an account {user}, and a name is never given again")
        } else if self.accounts.len() + self.removed.len() >= ACCOUNTS_MAX {
            format!("a network may have {ACCOUNTS_MAX} accounts, with those that were removed")
        } else {
            return Ok(());
        }))
    }

    /// When each ends and when it was made, and its number.
    fn tokens_of(&self, user: &str, is_sign_in: bool, now: Duration) -> Vec<([Duration; 2], u64)> {
        let fits =
            |token: &Token| token.user == user && token.is_sign_in == is_sign_in && self.holds(token, now);
        self.tokens
            .iter()
            .filter(|(_, token)| fits(token))
            .map(|(&number, token)| ([token.expires.unwrap_or(Duration::MAX), token.made], number))
            .collect()
    }
}
