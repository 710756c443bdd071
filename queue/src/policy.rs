//! Ordering policies. One says which waiting job begins next, which job gets a free slot, and which gets a permit.
//!
//! A higher priority goes first under every policy.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// `Less` goes first. A job's own priority never reaches `between_users`, so no user gains on another by it.
trait Policy {
    /// Two jobs of one user.
    fn among_own(&self, a: &Contender<'_>, b: &Contender<'_>) -> Ordering;

    /// The first jobs of two users.
    fn between_users(&self, a: &Contender<'_>, b: &Contender<'_>) -> Ordering;
}

struct FairShare;
struct FirstCome;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyName {
    #[default]
    FairShare,
    FirstCome,
}

/// What the settings and the operators have given a job to contend with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub user: String,
    pub policy: PolicyName,
    /// The queue whose policy that is.
    pub group: Option<String>,
    /// What counts against other users' jobs, and what counts only among the user's own.
    pub priority: i32,
    pub own_priority: i32,
    pub share: u32,
    /// Its number, or that of a later job which its user has put before it.
    pub turn: u64,
    /// A gang's place among the others of its priority. The least goes first, and no two have the same.
    pub seniority: Option<(u64, u64)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Contender<'a> {
    pub job: u64,
    pub rank: &'a Rank,
    /// What its user has now, and has had, for each of its shares.
    pub user_has: (u64, Duration),
    /// The slots that the job has now, and for how long it has had slots.
    pub job_has: (u32, Duration),
}

impl Policy for FairShare {
    fn among_own(&self, a: &Contender<'_>, b: &Contender<'_>) -> Ordering {
        (a.job_has, a.job).cmp(&(b.job_has, b.job))
    }

    fn between_users(&self, a: &Contender<'_>, b: &Contender<'_>) -> Ordering {
        (a.user_has, a.rank.turn).cmp(&(b.user_has, b.rank.turn))
    }
}

impl Policy for FirstCome {
    fn among_own(&self, a: &Contender<'_>, b: &Contender<'_>) -> Ordering {
        a.job.cmp(&b.job)
    }

    fn between_users(&self, a: &Contender<'_>, b: &Contender<'_>) -> Ordering {
        a.rank.turn.cmp(&b.rank.turn)
    }
}

impl PolicyName {
    /// As in the settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::FairShare => "fair-share",
            Self::FirstCome => "first-come",
        }
    }

    fn policy(self) -> &'static dyn Policy {
        match self {
            Self::FairShare => &FairShare,
            Self::FirstCome => &FirstCome,
        }
    }
}

impl Contender<'_> {
    /// The two are of one user.
    pub fn cmp_own(&self, other: &Self) -> Ordering {
        let priorities = |rank: &Rank| (rank.priority, rank.own_priority);
        priorities(other.rank)
            .cmp(&priorities(self.rank))
            .then_with(|| self.policy_with(other).among_own(self, other))
    }

    fn cmp_users(&self, other: &Self) -> Ordering {
        other
            .rank
            .priority
            .cmp(&self.rank.priority)
            .then_with(|| self.policy_with(other).between_users(self, other))
    }

    /// Queues with policies of their own share fairly with each other.
    fn policy_with(&self, other: &Self) -> &'static dyn Policy {
        if self.rank.group == other.rank.group { self.rank.policy.policy() } else { &FairShare }
    }
}

/// The first of each user in a group stands for that user, and the first of those for the group.
pub(crate) fn first<'a>(contenders: impl IntoIterator<Item = Contender<'a>>) -> Option<Contender<'a>> {
    let users = firsts(contenders, |rank| (&rank.group, &rank.user), Contender::cmp_own);
    firsts(users, |rank| &rank.group, Contender::cmp_users).min_by(Contender::cmp_users)
}

fn firsts<'a, K: Ord>(
    contenders: impl IntoIterator<Item = Contender<'a>>,
    key: impl Fn(&'a Rank) -> K,
    compare: impl Fn(&Contender<'a>, &Contender<'a>) -> Ordering,
) -> impl Iterator<Item = Contender<'a>> {
    let mut firsts = BTreeMap::new();
    for contender in contenders {
        let first = firsts.entry(key(contender.rank)).or_insert(contender);
        *first = std::cmp::min_by(*first, contender, &compare);
    }
    firsts.into_values()
}
