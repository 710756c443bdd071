//! The terms on which a job shares the network.

use ride_access::Owner;
use ride_trust::Checking;
use serde::{Deserialize, Serialize};

use crate::Gang;

/// The default is that of a network without accounts or queues. Each field is stored under its name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// For an account's job the leader sets it, whatever the terminal has sent.
    pub owner: Option<Owner>,

    /// The name and the version of the application that it runs.
    pub application: Option<(String, String)>,

    /// Whether an account has uploaded that version. The leader sets it.
    pub has_accounts_code: bool,

    /// The leader fills in the default one.
    pub queue: Option<String>,
    pub priority: i32,
    /// No more of its priority than this counts against other users. The leader sets it, for an operator of the queue.
    pub ceiling: i32,

    /// If its closures may be lent to volunteers.
    pub volunteers: Option<Checking>,

    /// If its first rule is one.
    pub gang: Option<Gang>,
}

impl Terms {
    /// Whether its code may come from someone who must not have the network's secret.
    pub fn is_confined(&self) -> bool {
        self.owner.is_some() || self.has_accounts_code
    }

    /// The name of its owner's account.
    pub fn user(&self) -> Option<&str> {
        self.owner.as_ref().map(|owner| owner.user.as_str())
    }
}
