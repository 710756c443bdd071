//! Why someone is turned away.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub ground: Ground,
    /// A whole sentence.
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ground {
    /// It has not shown who it is: its password is wrong, or its token no longer holds.
    Stranger,
    /// It lacks the right.
    Forbidden,
    /// It has asked too often, and may again later.
    Throttled,
    /// Nobody could do what it asks.
    Invalid,
}

impl Denial {
    pub fn new(ground: Ground, cause: impl Into<String>) -> Self {
        Self { ground, cause: cause.into() }
    }

    pub fn forbidden(cause: impl Into<String>) -> Self {
        Self::new(Ground::Forbidden, cause)
    }

    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::new(Ground::Invalid, cause)
    }

    /// The same whether or not the account exists.
    pub fn wrong_password() -> Self {
        Self::new(Ground::Stranger, "the name or the password is wrong")
    }

    pub fn lapsed() -> Self {
        Self::new(Ground::Stranger, "the token has expired or has been revoked; `ride login` gets another")
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}
