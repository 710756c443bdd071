//! The voters' seats, which change one at a time. A node holds the log as a learner before it gets a vote.

use std::time::Duration;

use ride_overlay::{Member, Time, View};

use crate::ledger::{Command, Seat};
use crate::{Effect, Site};

/// Three voters of which one is lost are safer than a single one if it is soon back, as after a restart.
const VACANCY_MAX: Duration = Duration::from_secs(30);

/// A voter that answers, and has not stored an entry after this long, has a full or stalled disk.
const LAG_MAX: Duration = Duration::from_secs(4);

enum Change {
    Seat(Member, Seat),
    HandOver(Member),
}

impl Site {
    /// Their ledgers stand still, so they are not to lead, or to be a job's origin.
    pub(super) fn find_the_lagging(&mut self, now: Time) {
        let heard = Vec::from_iter(
            self.core.view.voters().iter().map(|voter| voter.id).filter(|&id| self.hears(now, id)),
        );
        let Some((steward, council)) = self.steward.as_mut().zip(self.council.as_mut()) else { return };
        let (since, index) = *steward.mark.get_or_insert((now, council.last_index()));
        if now >= since + LAG_MAX {
            steward.mark = Some((now, council.last_index()));
            steward.lagging = heard.into_iter().filter(|&id| !council.has_stored(id, index)).collect();
            if council.ledger().is_some_and(|ledger| ledger.head.lagging != steward.lagging) {
                council.propose(&Command::Lagging(steward.lagging.clone()));
            }
        }
    }

    pub(super) fn fill_seats(&mut self, now: Time, out: &mut Vec<Effect>) {
        let holders = self
            .core
            .view
            .voters()
            .iter()
            .map(|voter| voter.id)
            .chain(self.core.view.roll().learners.clone());
        let heard = Vec::from_iter(holders.filter(|&id| self.hears(now, id)));
        let Some((steward, council)) = self.steward.as_mut().zip(self.council.as_mut()) else { return };
        let (view, me) = (self.core.view.clone(), &self.core.config.me);
        let is_vacant = view.voters().iter().any(|voter| !view.has(voter));
        steward.vacant_since = is_vacant.then(|| steward.vacant_since.unwrap_or(now));
        let waits = steward.vacant_since.is_some_and(|since| now < since + VACANCY_MAX)
            && (view.voters().len(), view.voters_wanted()) == (3, 1)
            && view.roll().leaving.is_empty();
        let is_ready = |node: &Member| {
            council.has_stored(node.id, view.version())
                && heard.contains(&node.id)
                && !steward.lagging.contains(&node.id)
        };
        let faulty = council.fault.is_some() || steward.lagging.contains(&me.id);
        if council.is_changing() || waits || !self.membership.is_member() {
            return;
        }
        // A change must leave a majority that has answered since its cause was logged.
        let is_safe = |change: &Change| {
            let Change::Seat(member, seat) = change else { return true };
            let others = view.voters().iter().filter(|voter| voter.id != member.id);
            let voters = Vec::from_iter(others.chain((*seat == Seat::Voter).then_some(member)));
            2 * voters.iter().filter(|voter| is_ready(voter)).count() > voters.len()
        };
        match next_change(&view, me, faulty, is_ready).filter(is_safe) {
            None => {}
            Some(Change::HandOver(heir)) => {
                self.core.note_branch("the leader hands over", out);
                council.hand_over(heir.id)
            }
            Some(Change::Seat(member, seat)) => {
                tracing::info!(node = %member, ?seat, "changing a seat");
                council.propose(&Command::Seat(Box::new(member), seat));
            }
        }
    }
}

fn next_change(view: &View, me: &Member, faulty: bool, is_ready: impl Fn(&Member) -> bool) -> Option<Change> {
    let candidate = |id| view.electable().find(|member| member.id == id);
    let (fit, unfit): (Vec<_>, Vec<_>) =
        view.voters().iter().partition(|voter| candidate(voter.id).is_some());
    let (wanted, learners) = (view.voters_wanted(), &view.roll().learners);
    let holders_wanted = wanted.max(view.electable().take(2).count());
    let seat = |member: &Member, seat| Some(Change::Seat(member.clone(), seat));

    if let Some(&id) = learners.iter().find(|&&id| candidate(id).is_none()) {
        return seat(&Member { id, ..me.clone() }, Seat::None);
    }
    let heir = fit.iter().find(|voter| voter.id != me.id && is_ready(voter));
    if let Some(&heir) = heir.filter(|_| faulty || candidate(me.id).is_none()) {
        return Some(Change::HandOver(heir.clone()));
    }
    // The lost go before those who leave, whose votes may be needed for that.
    if let Some(voter) =
        unfit.iter().filter(|voter| voter.id != me.id).min_by_key(|voter| (is_ready(voter), view.has(voter)))
    {
        return seat(voter, Seat::None);
    }
    if fit.len() + learners.len() < holders_wanted {
        return seat(
            view.electable().find(|m| !view.is_voter(m.id) && !learners.contains(&m.id))?,
            Seat::Learner,
        );
    }
    if fit.len() < wanted {
        // Two voters are worse than one, so none is promoted until all are ready.
        let ready = Vec::from_iter(
            learners.iter().filter_map(|&id| candidate(id)).filter(|learner| is_ready(learner)),
        );
        return seat(ready.first().filter(|_| fit.len() + ready.len() >= wanted)?, Seat::Voter);
    }
    if fit.len() > wanted {
        return seat(
            fit.iter().filter(|voter| voter.id != me.id).min_by_key(|voter| is_ready(voter))?,
            Seat::Learner,
        );
    }
    seat(candidate(*learners.last()?).filter(|_| fit.len() + learners.len() > holders_wanted)?, Seat::None)
}
