//! Rights: each reply to a token fits the accounts as they were at some moment of its request. So no acknowledged change
//! is lost, and no job is shown to one who may not see it.

use std::collections::BTreeMap;
use std::time::Duration;

use ride_access::{Actor, Affiliation, Edit, Ground, Owner, Role};
use ride_site::{AccountReply, JobId, Reply};

use super::{Checker, Violations};
use crate::world::{Probe, World};

/// For about this long a leader that is cut off or was paused may not know that there is another.
const STALE_TIME_MAX: Duration = Duration::from_secs(10);
/// From the leader's last word on a watch to its reply, where no fault holds that up.
const WAY_TIME_MAX: Duration = Duration::from_secs(1);

/// The accounts after some changes.
#[derive(Clone, Default)]
struct State {
    users: BTreeMap<String, (Option<String>, Role)>,
    tokens: BTreeMap<u64, String>,
}

pub fn check(world: &World, found: &mut Violations) {
    let changes = &world.office.changes;
    let mut states = vec![State::default()];
    for (change, number) in changes.iter().zip(0..) {
        states.push(states[number as usize].after(number, &change.edit));
    }
    let jobs = world.terminals[..world.scenario.jobs.len()].iter().enumerate();
    let owners =
        BTreeMap::from_iter(jobs.filter_map(|(at, terminal)| Some((terminal.job?, world.owner_of(at)))));
    for probe in &world.office.probes {
        let is_calm = world.storm.blows.is_empty() || probe.is_audit;
        let since = match &probe.reply {
            _ if !is_calm => probe.asked_at.saturating_sub(STALE_TIME_MAX),
            Reply::Progress(_) => probe.asked_at.max(probe.answered_at.saturating_sub(WAY_TIME_MAX)),
            _ => probe.asked_at,
        };
        let first = changes.partition_point(|change| change.acknowledged_at.is_some_and(|at| at < since));
        let last = changes.partition_point(|change| change.asked_at <= probe.answered_at);
        if !states[first..=last].iter().any(|state| state.explains(probe, &owners)) {
            let Probe { token, job, asked_at, answered_at, reply, .. } = probe;
            let (what, reply) =
                (format!("token {token} asks about {job:?} at {asked_at:?}"), format!("{reply:?}"));
            let message = format!(
                "{what}, and no state after {first} to {last} changes explains {reply:.200} at {answered_at:?}"
            );
            found.add(Checker::Rights, message);
        }
    }
}

impl State {
    fn after(&self, number: u64, edit: &Edit) -> Self {
        let mut next = self.clone();
        match edit.clone() {
            Edit::Add { user, organisation, role, .. } => _ = next.users.insert(user, (organisation, role)),
            Edit::Set { user, organisation, role } => {
                let (old_organisation, old_role) = self.users[&user].clone();
                let organisation =
                    if let Affiliation::New(new) = organisation { new } else { old_organisation };
                next.users.insert(user, (organisation, role.unwrap_or(old_role)));
            }
            Edit::Issue(Some(user), _) => _ = next.tokens.insert(number, user),
            Edit::Revoke(token) => _ = next.tokens.remove(&token),
            Edit::Remove(user) => next.tokens.retain(|_, holder| *holder != user),
            other => unreachable!("the operator never makes {other:?}"),
        }
        next
    }

    fn explains(&self, probe: &Probe, owners: &BTreeMap<JobId, Option<Owner>>) -> bool {
        let Some(user) = self.tokens.get(&probe.token) else {
            return matches!(&probe.reply, Reply::Denied(denial) if denial.ground == Ground::Stranger);
        };
        let (organisation, role) = self.users[user].clone();
        let is_near = |owner: &Owner| {
            owner.user == *user || (organisation.is_some() && owner.organisation == organisation)
        };
        // A job that was never acknowledged has no known owner.
        let sees = |job: JobId| {
            role == Role::Administrator
                || owners.get(&job).is_none_or(|owner| owner.as_ref().is_some_and(is_near))
        };
        match &probe.reply {
            Reply::Denied(denial) => denial.ground == Ground::Throttled,
            // It may have been cleaned, or be unknown to a leader that is out of date.
            Reply::Refused(cause) if cause.starts_with("there is no job") => true,
            Reply::Jobs(jobs) => jobs.iter().all(|status| sees(status.job)),
            Reply::Found(found) => found.cards.iter().all(|card| sees(JobId(card.job))),
            Reply::Fabric(fabric) => fabric.jobs.keys().all(|&job| sees(job)),
            Reply::Accounts(AccountReply::Actor(actor))
                if *actor
                    != Actor::Account(
                        Owner { user: user.clone(), organisation: organisation.clone() },
                        role,
                    ) =>
            {
                false
            }
            _ => probe.job.is_none_or(sees),
        }
    }
}
