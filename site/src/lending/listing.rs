//! What terminals ask about volunteers. The voters know every host, and its lender knows the latest.

use std::collections::BTreeMap;

use ride_overlay::NodeId;
use ride_trust::{Host, INVITATIONS_MAX, Invitation, Profile, Ratings, Record};
use serde::{Deserialize, Serialize};

use super::{Borrower, Crowd};
use crate::Reply;
use crate::desk::Answer;
use crate::ledger::RatingChange;

const LABEL_BYTES_MAX: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum VolunteerRequest {
    /// Gets [`Reply::Done`]. The number is random, and `made_at` is as in [`Invitation`].
    Invite { number: u64, label: String, made_at: u64 },
    /// Gets [`Reply::Done`].
    Revoke(u64),
    /// Gets [`Reply::Volunteers`].
    List,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VolunteerList {
    pub invitations: BTreeMap<u64, Invitation>,
    /// By invitation.
    pub hosts: Vec<HostStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostStatus {
    pub host: Host,
    pub profile: Profile,
    pub record: Record,
    /// If it is connected.
    pub presence: Option<Presence>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Presence {
    pub lender: NodeId,
    pub loans: usize,
    pub is_on_duty: bool,
}

impl VolunteerRequest {
    /// What the leader is to log. If that is nothing, the error is its answer.
    pub(crate) fn consider(self, ratings: &Ratings) -> Result<RatingChange, Box<Answer>> {
        let refuse = |cause: String| Err(Answer::last(Reply::Refused(cause)).into());
        match self {
            Self::Invite { label, .. }
                if label.len() > LABEL_BYTES_MAX || label.contains(char::is_control) =>
            {
                refuse(format!("a label may have {LABEL_BYTES_MAX} bytes, and no control character"))
            }
            Self::Invite { .. } if !ratings.can_invite() => {
                refuse(format!("the network has {INVITATIONS_MAX} invitations; revoke some to make room"))
            }
            Self::Invite { number, label, made_at } => Ok(RatingChange::Invite { number, label, made_at }),
            Self::Revoke(number) if ratings.invitations().contains_key(&number) => {
                Ok(RatingChange::Revoke(number))
            }
            Self::Revoke(_) => {
                refuse("there is no such invitation; `ride invite --list` lists them".to_owned())
            }
            Self::List => {
                let status = |(host, profile, record): (_, &Profile, _)| HostStatus {
                    host,
                    profile: profile.clone(),
                    record,
                    presence: None,
                };
                let invitations = ratings.invitations().clone();
                let list = VolunteerList { invitations, hosts: ratings.hosts().map(status).collect() };
                Err(Answer { rank: 1, reply: Reply::Volunteers(list) }.into())
            }
        }
    }
}

impl VolunteerList {
    pub(crate) fn merge(mut self, other: Self) -> Self {
        self.invitations.extend(other.invitations);
        self.hosts.extend(other.hosts);
        self.hosts.sort_by_key(|status| (status.host, status.presence.is_none()));
        self.hosts.dedup_by_key(|status| status.host);
        self
    }
}

impl Crowd {
    pub fn list(&self, lender: NodeId) -> Answer {
        let status = |borrower: &Borrower| {
            let presence =
                Some(Presence { lender, loans: borrower.loans(), is_on_duty: borrower.is_on_duty });
            Some(HostStatus {
                host: borrower.host,
                profile: borrower.profile.clone(),
                record: borrower.record?,
                presence,
            })
        };
        let hosts = Vec::from_iter(self.borrowers.values().filter_map(status));
        match hosts.is_empty() {
            true => Answer { rank: 0, reply: Reply::Done },
            false => Answer { rank: 1, reply: Reply::Volunteers(VolunteerList { hosts, ..<_>::default() }) },
        }
    }
}
