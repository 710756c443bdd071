//! The watch: heartbeats, reports of silent members, elections, and the lease.
//!
//! A voter that hears a majority of the voters starts a *pulse* every second, and each node passes the latest on with
//! its pings. A node that has had no new one for a while is on a side without a majority, and starts no closure.
//! Nothing here touches the disk, so a stalled one silences nobody.

use std::collections::BTreeSet;
use std::time::Duration;

use ride_overlay::links::Stamp;
use ride_overlay::{NodeId, Time};

use crate::council::Council;
use crate::message::Loose;
use crate::{Effect, PlantedBug, Site};

pub(crate) const BEAT: Duration = Duration::from_secs(1);
/// A member that has not answered for this long is reported to the leader.
const DOUBT: Duration = Duration::from_secs(3);
const LEASE: Duration = Duration::from_secs(6);
/// A beat that is this late shows that this node was itself stopped.
const STOPPED: Duration = Duration::from_secs(2);
/// Voters stand for election one after another, this far apart, and try again ever less often.
const CAMPAIGN_STEP: Duration = Duration::from_millis(150);
const CAMPAIGN_DOUBLINGS_MAX: u32 = 4;

#[derive(Default)]
pub(crate) struct Watch {
    /// When this node first looked.
    pub began: Option<Time>,
    last_beat: Option<Time>,
    /// A new pulse has come, which is passed on at once.
    pulse_came: bool,
    /// The latest sign of a majority.
    assured: Time,
    reported: Vec<NodeId>,
    /// No peer can have been silent for too long before this.
    next_doubt: Time,
    leader_heard: Time,
    campaign: Option<Time>,
    campaigns: u32,
}

impl Watch {
    pub fn heard_ballot(&mut self, now: Time, from_leader: bool, new_term: bool) {
        if from_leader {
            self.leader_heard = now;
        } else if new_term {
            // Another is about to win.
            self.campaign = Some(now + CAMPAIGN_STEP * (4 << self.campaigns));
        }
    }

    pub fn report_again(&mut self) {
        self.reported.clear();
        self.next_doubt = Time::ZERO;
    }

    /// Whether it has no pulse to pass on, and no silence to look for.
    pub fn is_calm(&self, now: Time) -> bool {
        !self.pulse_came && self.reported.is_empty() && now < self.next_doubt
    }
}

impl Site {
    pub(crate) fn keep_watch(&mut self, now: Time, out: &mut Vec<Effect>) {
        self.watch.began.get_or_insert(now);
        let last = self.watch.last_beat;
        let early =
            std::mem::take(&mut self.watch.pulse_came) && last.is_some_and(|last| now >= last + BEAT / 2);
        if !self.needs_beats() {
            self.watch.last_beat = None;
        } else if early || self.next_beat().is_none_or(|next| now >= next) {
            self.beat(now, early);
        }
        self.report_silence(now);
        self.stand_for_election(now, out);
        let assured = self.is_sole_voter() || now < self.watch.assured + LEASE;
        self.core.has_lease =
            self.membership.is_member() && (assured || self.core.config.has_bug(PlantedBug::NoLease));
    }

    pub(crate) fn watch_deadline(&self) -> Option<Time> {
        let beat = self.needs_beats().then(|| self.next_beat().unwrap_or_default());
        beat.into_iter().chain(self.watch.campaign).min()
    }

    pub(crate) fn renew_lease(&mut self, now: Time) {
        (self.watch.assured, self.core.has_lease) = (now, self.membership.is_member());
    }

    /// A pulse counts only from a node that has just had it, and has no later view, which might lack this one.
    pub(crate) fn take_pulse(&mut self, now: Time, stamp: Stamp) {
        if stamp.pulse > self.links.stamp.pulse && stamp.version <= self.core.view.version() {
            self.links.stamp.pulse = stamp.pulse;
            if stamp.is_assured {
                (self.watch.assured, self.watch.pulse_came, self.links.stamp.is_assured) = (now, true, true);
            }
        }
    }

    /// Whether this node is a voter, and a majority of them has just answered.
    pub(crate) fn hears_majority(&self, now: Time) -> bool {
        let voters = self.core.view.voters();
        self.core.view.is_voter(self.core.me())
            && 2 * voters.iter().filter(|voter| self.hears(now, voter.id)).count() > voters.len()
    }

    /// Why this node cannot act for the network.
    pub(crate) fn missing_voters(&self, now: Time) -> String {
        let voters = self.core.view.voters();
        let missing =
            Vec::from_iter(voters.iter().filter(|v| !self.hears(now, v.id)).map(ToString::to_string));
        match &missing[..] {
            _ if self.membership.spares_voters(&self.core.view) => {
                "this node waits for the voters to let it in".to_owned()
            }
            _ if 2 * missing.len() < voters.len() || voters.is_empty() => match self.membership.is_member() {
                true => "this node has no word of a majority of the voters".to_owned(),
                false => "this node waits for the voters to let it in".to_owned(),
            },
            [voter] if voters.len() == 1 => {
                format!("the network's only voter, node {voter}, does not answer")
            }
            _ => format!(
                "the network needs {} of its {} voters, and these do not answer: {}",
                voters.len() / 2 + 1,
                voters.len(),
                missing.join(", ")
            ),
        }
    }

    pub(crate) fn choose_whom_to_watch(&mut self, now: Time) {
        let (view, me) = (&self.core.view, self.core.me());
        let mut wanted = BTreeSet::new();
        if self.membership.is_member() {
            wanted.extend(view.neighbours(me));
        }
        let is_unassured = now > self.watch.assured + DOUBT;
        let in_doubt = is_unassured || !self.watch.reported.is_empty();
        let is_outside = !self.membership.is_member() && !self.membership.spares_voters(view);
        let voters = view.voters().iter().map(|voter| voter.id);
        if is_outside || self.seat().is_some() || self.core.config.me.dials_only {
            wanted.extend(voters);
        } else if in_doubt && self.membership.is_member() {
            // In a large network that is left to those who have no sound neighbour nearer to a voter.
            wanted.extend(
                voters.filter(|&id| !view.is_large() || (is_unassured && !self.links.has_way(now, view, id))),
            );
        }
        // Its voters and neighbours may all have left while it was cut off.
        if self.membership.is_member() && now > self.watch.assured + LEASE && !view.is_large() {
            wanted.extend(view.members().iter().map(|member| member.id));
        }
        wanted.extend(self.seat().and_then(Council::leader));
        if let Some(steward) = &self.steward {
            wanted.extend(steward.suspects().chain(view.roll().learners.iter().copied()));
        }
        self.links.watch(now, view, &wanted);
    }

    pub(crate) fn hears(&self, now: Time, id: NodeId) -> bool {
        let answers =
            self.links.answered(id).is_some_and(|at| now <= at + DOUBT) && self.links.refused(id).is_none();
        id == self.core.me() || answers
    }

    fn is_sole_voter(&self) -> bool {
        matches!(self.core.view.voters(), [voter] if voter.id == self.core.me())
    }

    /// A node that is alone, and sound, has no timer.
    fn needs_beats(&self) -> bool {
        let has_peers =
            self.core.view.members().iter().chain(self.core.view.voters()).any(|m| m.id != self.core.me());
        has_peers
            || self.links.is_watching()
            || self.council.as_ref().is_some_and(|council| council.fault.is_some())
    }

    /// Others leave it to the voters to set the pace.
    fn next_beat(&self) -> Option<Time> {
        let slack = if self.core.view.is_voter(self.core.me()) { Duration::ZERO } else { BEAT / 8 };
        Some(self.watch.last_beat? + BEAT + slack)
    }

    fn beat(&mut self, now: Time, early: bool) {
        if self.next_beat().is_some_and(|due| now > due + STOPPED) {
            self.links.forgive(now);
            self.watch.leader_heard = now;
            self.steward.iter_mut().for_each(|steward| steward.forgive());
        }
        self.watch.last_beat = Some(now);
        if self.hears_majority(now) {
            self.links.stamp.pulse += u64::from(!early);
            self.watch.assured = now;
        }
        self.links.stamp.is_assured = now <= self.watch.assured + DOUBT;
        self.choose_whom_to_watch(now);
        self.links.beat(now, &self.core.view);
        self.council.iter_mut().for_each(|council| council.beat());
        self.watch.report_again();
    }

    fn report_silence(&mut self, now: Time) {
        if self.watch.is_calm(now) && self.links.is_calm() {
            return;
        }
        let longest = self.links.silences(now).map(|(_, silence)| silence).max().unwrap_or_default();
        self.watch.next_doubt = now + DOUBT.saturating_sub(longest);
        let view = &self.core.view;
        let is_silent = |&(id, silence): &_| silence > DOUBT || self.links.refused(id).is_some();
        let silent = self.links.silences(now).filter(is_silent).map(|(id, _)| id);
        let silent =
            Vec::from_iter(silent.filter(|&id| view.rank(id).is_some() && self.membership.is_member()));
        if silent != self.watch.reported {
            self.watch.reported.clone_from(&silent);
            if !silent.is_empty() {
                self.take_suspicion(now, self.core.me(), self.core.config.me.life(), &silent);
                self.links.tell_afar(now, &self.core.view, self.leader(), Loose::Silent(silent));
                self.choose_whom_to_watch(now);
            }
        }
    }

    fn stand_for_election(&mut self, now: Time, out: &mut Vec<Effect>) {
        let (me, is_seated) = (self.core.me(), self.seat().is_some());
        let Some(council) = self.council.as_mut().filter(|council| is_seated && council.has_vote()) else {
            return self.watch.campaign = None;
        };
        let is_lost = |id| {
            self.links.refused(id).is_some()
                || self.links.silences(now).any(|(peer, silence)| peer == id && silence > DOUBT)
        };
        let is_sound =
            |leader| leader == me || (!is_lost(leader) && now < self.watch.leader_heard + DOUBT + BEAT);
        if council.leader().is_some_and(is_sound) {
            return (self.watch.campaign, self.watch.campaigns) = (None, 0);
        }
        let voters = council.ledger().into_iter().flat_map(|ledger| ledger.view().voters());
        let ahead =
            voters.take_while(|voter| voter.id != me).filter(|voter| !is_lost(voter.id)).count() as u32;
        // A leader whose link has broken may yet answer through a third node.
        let first = now
            + CAMPAIGN_STEP * ahead
            + if council.leader().is_some() { CAMPAIGN_STEP / 3 } else { Duration::ZERO };
        if now >= *self.watch.campaign.get_or_insert(first) {
            council.campaign();
            self.watch.campaigns = (self.watch.campaigns + 1).min(CAMPAIGN_DOUBLINGS_MAX);
            self.watch.campaign = Some(now + CAMPAIGN_STEP * (ahead + (1 << self.watch.campaigns)));
            self.core.note_branch("a voter stands for election", out);
        }
    }
}
