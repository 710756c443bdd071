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

impl Actor {
    pub fn owner(&self) -> Option<&Owner> {
        match self {
            Self::Operator => None,
            Self::Account(owner, _) => Some(owner),
        }
    }

    pub fn administers(&self) -> bool {
        matches!(self, Self::Operator | Self::Account(_, Role::Administrator))
    }

    /// Whether it stands above this owner, as an administrator or as the moderator of its organisation.
    pub fn oversees(&self, owner: Option<&Owner>) -> bool {
        let moderates = |own: &Owner| {
            own.organisation.is_some() && owner.is_some_and(|owner| owner.organisation == own.organisation)
        };
        self.administers() || matches!(self, Self::Account(own, Role::Moderator) if moderates(own))
    }

    /// Whether it may change what belongs to this owner.
    pub fn manages(&self, owner: Option<&Owner>) -> bool {
        self.oversees(owner) || self.owner().zip(owner).is_some_and(|(own, owner)| own.user == owner.user)
    }
}
