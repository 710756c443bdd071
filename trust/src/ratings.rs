//! What the voters keep: the invitations, and the records of the hosts that have used them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use crate::{Deeds, Host, Profile, Record};

pub const INVITATIONS_MAX: usize = 20_000;
/// Past this, a sixteenth are forgotten.
const HOSTS_MAX: usize = if cfg!(test) { 64 } else { 100_000 };
/// Past this, no further host is trusted.
const DISCREDITED_MAX: usize = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ratings {
    invitations: BTreeMap<u64, Invitation>,
    hosts: BTreeMap<Host, Known>,
    /// The hosts that were trusted, and whose unchecked results are void. None is trusted again.
    discredited: Arc<BTreeSet<NodeId>>,
    /// The number of each lender's last report.
    reports: BTreeMap<NodeId, u64>,
    /// Counts the reports.
    clock: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Invitation {
    /// Whom it is for, in the inviter's words.
    pub label: String,
    /// Seconds since the Unix epoch.
    pub made_at: u64,
    pub is_revoked: bool,
    /// Moved by the deeds of all its hosts. If it is bad, a new identity starts with it.
    score: i64,
}

/// What a lender has seen since its last report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub lender: NodeId,
    /// Greater than that of its last.
    pub number: u64,
    pub arrivals: Vec<(Host, Profile)>,
    pub deeds: Vec<(Host, Deeds)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Known {
    profile: Profile,
    record: Record,
    seen: u64,
}

impl Ratings {
    pub fn invitations(&self) -> &BTreeMap<u64, Invitation> {
        &self.invitations
    }

    pub fn hosts(&self) -> impl Iterator<Item = (Host, &Profile, Record)> {
        self.hosts.iter().map(|(host, known)| (*host, &known.profile, known.record))
    }

    pub fn discredited(&self) -> &Arc<BTreeSet<NodeId>> {
        &self.discredited
    }

    /// Whether there is room for one more, if need be in place of those that are revoked.
    pub fn can_invite(&self) -> bool {
        self.invitations.len() < INVITATIONS_MAX || self.invitations.values().any(|it| it.is_revoked)
    }

    pub fn invite(&mut self, number: u64, label: String, made_at: u64) {
        if self.invitations.len() >= INVITATIONS_MAX {
            self.invitations.retain(|_, invitation| !invitation.is_revoked);
            self.hosts.retain(|host, _| self.invitations.contains_key(&host.invitation));
        }
        if self.invitations.len() < INVITATIONS_MAX {
            self.invitations.entry(number).or_insert(Invitation { label, made_at, ..Invitation::default() });
        }
    }

    /// Its hosts can be checked no more, so what they made unchecked is void.
    pub fn revoke(&mut self, number: u64) {
        self.invitations.entry(number).and_modify(|invitation| invitation.is_revoked = true);
        let trusted = self.hosts().filter(|(host, _, record)| host.invitation == number && record.is_trusted);
        Vec::from_iter(trusted.map(|(host, ..)| host)).into_iter().for_each(|host| self.discredit(host));
    }

    pub fn discredit(&mut self, host: Host) {
        self.hosts.entry(host).and_modify(|known| known.record.is_trusted = false);
        Arc::make_mut(&mut self.discredited).insert(host.id);
    }

    /// `None` unless its invitation holds.
    pub fn record(&self, host: Host) -> Option<Record> {
        let invitation =
            self.invitations.get(&host.invitation).filter(|invitation| !invitation.is_revoked)?;
        Some(self.hosts.get(&host).map_or(Record::starting_at(invitation.score.min(0)), |known| known.record))
    }

    pub fn has(&self, report: &Report) -> bool {
        self.reports.get(&report.lender).is_some_and(|&last| last >= report.number)
    }

    /// A report counts once, however often it comes.
    pub fn take(&mut self, report: &Report, is_member: impl Fn(NodeId) -> bool) {
        if self.has(report) || !is_member(report.lender) {
            return;
        }
        self.reports.retain(|&lender, _| is_member(lender));
        self.reports.insert(report.lender, report.number);
        self.clock += 1;
        for (host, profile) in &report.arrivals {
            self.meet(*host).into_iter().for_each(|known| known.profile = profile.clone());
        }
        report.deeds.iter().for_each(|&(host, deeds)| self.add(host, deeds));
        if self.hosts.len() > HOSTS_MAX {
            self.forget_some();
        }
    }

    fn meet(&mut self, host: Host) -> Option<&mut Known> {
        let record = self.record(host).or(self.hosts.get(&host).map(|known| known.record))?;
        let known = self.hosts.entry(host).or_insert(Known { record, ..Known::default() });
        known.seen = self.clock;
        Some(known)
    }

    fn add(&mut self, host: Host, deeds: Deeds) {
        let may_trust = self.discredited.len() < DISCREDITED_MAX && !self.discredited.contains(&host.id);
        let Some(Known { record, .. }) = self.meet(host) else { return };
        let is_caught = record.is_trusted && deeds.have_failed_a_check();
        record.add(deeds);
        record.is_trusted |= may_trust && record.has_earned_trust();
        if is_caught {
            self.discredit(host);
        }
        self.invitations.entry(host.invitation).and_modify(|it| it.score = deeds.move_score(it.score));
    }

    /// The invitation with the most hosts loses first, so a flood of identities pushes out only its own. The trusted go
    /// last, and are discredited, since nothing would tell any more that they have unchecked results.
    fn forget_some(&mut self) {
        let mut hosts = Vec::from_iter(self.hosts.iter());
        hosts.sort_by_key(|(host, known)| (host.invitation, Reverse(known.seen)));
        let places =
            hosts.chunk_by(|a, b| a.0.invitation == b.0.invitation).flat_map(|own| own.iter().zip(0..));
        let mut order = Vec::from_iter(
            places
                .map(|((host, known), place)| (known.record.is_trusted, Reverse(place), known.seen, **host)),
        );
        order.sort();
        for (is_trusted, .., host) in order.into_iter().take(self.hosts.len() - HOSTS_MAX + HOSTS_MAX / 16) {
            if is_trusted {
                self.discredit(host);
            }
            self.hosts.remove(&host);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Deed;

    fn host(invitation: u64, id: u64) -> Host {
        Host { invitation, id: NodeId(id) }
    }

    fn invited() -> Ratings {
        let mut ratings = Ratings::default();
        [1, 2].into_iter().for_each(|number| ratings.invite(number, String::new(), 0));
        ratings
    }

    fn tell(ratings: &mut Ratings, host: Host, deed: Deed, count: usize) -> Report {
        let deeds = vec![(host, Deeds::of(deed)); count];
        let report = Report { lender: NodeId(9), number: ratings.clock + 1, arrivals: Vec::new(), deeds };
        ratings.take(&report, |_| true);
        report
    }

    #[test]
    fn a_report_that_is_repeated_counts_once() {
        let mut ratings = invited();
        let report = tell(&mut ratings, host(1, 1), Deed::Lost, 1);
        ratings.take(&report, |_| true);
        assert_eq!(ratings.record(host(1, 1)).unwrap().deeds.count(Deed::Lost), 1);
    }

    #[test]
    fn ten_agreements_earn_trust_and_one_failed_check_ends_it_for_good() {
        let mut ratings = invited();
        let mut is_trusted_after = |deed, count| {
            tell(&mut ratings, host(1, 1), deed, count);
            ratings.record(host(1, 1)).unwrap().is_trusted()
        };
        let steps = [(Deed::Vouched, 9), (Deed::Vouched, 1), (Deed::Wrong, 1), (Deed::Vouched, 100)];
        assert_eq!(steps.map(|(deed, count)| is_trusted_after(deed, count)), [false, true, false, false]);
        tell(&mut ratings, host(2, 2), Deed::Wrong, 1);
        assert_eq!(
            **ratings.discredited(),
            [NodeId(1)].into(),
            "a host that was never trusted voids nothing"
        );
    }

    #[test]
    fn a_new_identity_inherits_a_bad_name_and_never_a_good_one() {
        let mut ratings = invited();
        tell(&mut ratings, host(1, 1), Deed::Wrong, 2);
        tell(&mut ratings, host(2, 2), Deed::Vouched, 50);
        assert!(ratings.record(host(1, 3)).unwrap().probe_interval().is_some());
        assert_eq!(ratings.record(host(2, 4)), Some(Record::default()));
    }

    #[test]
    fn a_revoked_invitation_stays_so_and_voids_its_hosts_unchecked_results() {
        let mut ratings = invited();
        tell(&mut ratings, host(1, 1), Deed::Vouched, 10);
        ratings.revoke(1);
        ratings.invite(1, String::new(), 0);
        assert_eq!((ratings.record(host(1, 1)), ratings.record(host(3, 1))), (None, None));
        assert!(ratings.discredited().contains(&NodeId(1)));
    }

    #[test]
    fn a_flood_of_identities_pushes_out_only_those_of_its_invitation() {
        let mut ratings = invited();
        tell(&mut ratings, host(1, 1), Deed::Wrong, 1);
        (0..1000).for_each(|id| _ = tell(&mut ratings, host(2, id), Deed::Lost, 1));
        assert!(ratings.hosts().count() <= HOSTS_MAX);
        assert_eq!(ratings.record(host(1, 1)).unwrap().deeds.wrong(), 1);
    }
}
