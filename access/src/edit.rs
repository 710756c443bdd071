//! The changes that can be made to the accounts, and the form that their parts must have.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Denial, Role};

const NAME_BYTES_MAX: usize = 64;
const LABEL_BYTES_MAX: usize = 100;
const LIFETIME_YEARS_MAX: u64 = 100;

/// An edit as the voters log it. It is judged again where it is applied, since others may have come before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// Random, and never a caller's choice. A change that is repeated with it is made once, and a new token gets it.
    pub number: u64,
    /// The token that asks, unless it is the operator.
    pub by: Option<u64>,
    /// Since the Unix epoch, by the leader's clock.
    pub at: Duration,
    pub edit: Edit,
}

/// A `hash` is that of a password, which only a node makes and reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    Add {
        user: String,
        organisation: Option<String>,
        role: Role,
        hash: Option<String>,
    },
    /// A role of `None` stays as it is.
    Set {
        user: String,
        organisation: Affiliation,
        role: Option<Role>,
    },
    /// `matched` is the hash that the old password was found to match, which an account needs to change its own.
    Password {
        user: String,
        hash: String,
        matched: Option<String>,
    },
    Remove(String),
    /// Makes a token for the account that is named, or else for the one that asks.
    Issue(Option<String>, Order),
    /// Makes a token for whoever has given the password that matches this hash.
    SignIn {
        user: String,
        matched: String,
        order: Order,
    },
    Revoke(u64),
}

/// What becomes of an account's organisation. The log's format could not tell nested options apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Affiliation {
    Same,
    New(Option<String>),
}

impl Affiliation {
    pub(crate) fn after<'a>(&'a self, old: &'a Option<String>) -> &'a Option<String> {
        if let Self::New(new) = self { new } else { old }
    }
}

/// What a new token is to be like.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Order {
    pub label: String,
    /// Without it, the token holds until it is revoked.
    pub lasts: Option<Duration>,
}

impl Order {
    pub(crate) fn check(&self) -> Result<(), Denial> {
        if self.label.len() > LABEL_BYTES_MAX || self.label.contains(char::is_control) {
            return Err(Denial::invalid(format!(
                "a token's label may have at most {LABEL_BYTES_MAX} bytes, and no control character"
            )));
        }
        match self.lasts.is_some_and(|lasts| lasts.as_secs() > LIFETIME_YEARS_MAX * 366 * 86_400) {
            true => Err(Denial::invalid(format!(
                "a token must expire within {LIFETIME_YEARS_MAX} years, or never"
            ))),
            false => Ok(()),
        }
    }
}

/// Few characters are allowed, so that no name can pass for another.
pub fn check_name(user: &str) -> Result<(), Denial> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let fits = user.len() <= NAME_BYTES_MAX
        && user.starts_with(is_plain)
        && user.chars().all(|c| is_plain(c) || "._-@".contains(c));
    fits.then_some(()).ok_or_else(|| {
        Denial::invalid(format!(
            "an account's name has 1 to {NAME_BYTES_MAX} of the characters a-z, 0-9, `.`, `_`, `-` and `@`, and begins \
             with a letter or a digit"
        ))
    })
}

pub(crate) fn check_standing(organisation: Option<&str>, role: Role) -> Result<(), Denial> {
    let fits = |name: &str| {
        (1..=NAME_BYTES_MAX).contains(&name.len()) && name.trim() == name && !name.contains(char::is_control)
    };
    match organisation {
        None if role == Role::Moderator => Err(Denial::invalid("a moderator needs an organisation")),
        Some(name) if !fits(name) => Err(Denial::invalid(format!(
            "an organisation's name has 1 to {NAME_BYTES_MAX} bytes, no control character, and no space at its ends"
        ))),
        _ => Ok(()),
    }
}
