//! Who acts, and whose a job or an application is.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    User,
    /// Of the account's own organisation.
    Moderator,
    Administrator,
}

/// An account as others know it. A name is never given to a second account.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub user: String,
    pub organisation: Option<String>,
}

/// Whom the voters take a request to come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actor {
    /// Whoever has the network's ticket or a node's folder. Its jobs have no owner.
    Operator,
    Account(Owner, Role),
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Moderator => "moderator",
            Self::Administrator => "administrator",
        }
    }
}

impl Actor {
    pub fn owner(&self) -> Option<&Owner> {
        match self {
            Self::Operator => None,
            Self::Account(owner, _) => Some(owner),
        }
    }

    pub fn user(&self) -> Option<&str> {
        self.owner().map(|owner| owner.user.as_str())
    }

    pub fn administers(&self) -> bool {
        matches!(self, Self::Operator | Self::Account(_, Role::Administrator))
    }

    /// Whether it stands above this owner, as an administrator or as the moderator of its organisation.
    pub fn oversees(&self, owner: Option<&Owner>) -> bool {
        self.administers()
            || (matches!(self, Self::Account(_, Role::Moderator)) && self.is_colleague_of(owner))
    }

    /// Whether it may change what belongs to this owner.
    pub fn manages(&self, owner: Option<&Owner>) -> bool {
        self.oversees(owner) || self.owner().zip(owner).is_some_and(|(own, owner)| own.user == owner.user)
    }

    /// Whether it may see what belongs to this owner.
    pub fn sees(&self, owner: Option<&Owner>) -> bool {
        self.manages(owner) || self.is_colleague_of(owner)
    }

    fn is_colleague_of(&self, owner: Option<&Owner>) -> bool {
        let pair = self.owner().zip(owner);
        pair.is_some_and(|(own, owner)| own.organisation.is_some() && own.organisation == owner.organisation)
    }
}
