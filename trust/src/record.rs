//! A host's record: what it has done, its rating, and what follows from those.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const SCORE_MAX: i64 = 64;
const LOSS_COST: i64 = 3;
const WRONG_COST: i64 = 24;
/// Below zero an agreement earns this much, so that a few probes can redeem a host.
const REDEMPTION: i64 = 4;
/// From this score down a host gets only probes. Their interval doubles with each further step of this size.
const FAILING_STEP: i64 = 8;
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
const DOUBLINGS_MAX: u32 = 7;

const AGREEMENTS_FOR_TRUST: u32 = 10;
/// One agreement with a member might be luck.
const VOUCHINGS_MIN: u32 = 3;
/// One result in so many of a trusted host is checked.
const SPOT_ODDS: u64 = 32;
/// A new host may have one result more in doubt than it has slots, up to this many.
const FIRST_SLOTS_MAX: u32 = 8;
const DOUBTS_PER_SLOT_MAX: u32 = 4;

/// What came of a loan. They are stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deed {
    /// A host of another invitation made the same bytes.
    Agreed,
    /// So did a member, or a host whose record goes back to members.
    Vouched,
    Unchecked,
    /// Two runs on members made other bytes.
    Wrong,
    /// Two hosts made other bytes, and no member could tell whether the rule is deterministic.
    Outvoted,
    /// The host vanished with a loan, or kept it for too long.
    Lost,
    /// The closure failed there, and succeeded elsewhere.
    Failed,
    /// Takes back a [`Deed::Wrong`] whose rule has since proved not to be deterministic.
    Pardoned,
}

/// How often each was done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deeds([u32; 8]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub deeds: Deeds,
    pub(crate) score: i64,
    /// Its agreements since its last wrong result, and those of them that go back to members.
    streak: u32,
    vouchings: u32,
    /// Each agreement takes one away.
    outvotes: u32,
    /// Only the voters grant this, so they know whose unchecked results may exist.
    pub(crate) is_trusted: bool,
}

impl Deeds {
    pub fn of(deed: Deed) -> Self {
        let mut deeds = Self::default();
        deeds.0[deed as usize] = 1;
        deeds
    }

    pub fn add(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own = own.saturating_add(other));
    }

    pub fn count(&self, deed: Deed) -> u32 {
        self.0[deed as usize]
    }

    pub fn agreed(&self) -> u32 {
        self.count(Deed::Agreed).saturating_add(self.count(Deed::Vouched))
    }

    pub fn wrong(&self) -> u32 {
        self.count(Deed::Wrong).saturating_sub(self.count(Deed::Pardoned))
    }

    pub(crate) fn have_failed_a_check(&self) -> bool {
        self.count(Deed::Wrong) > 0 || self.count(Deed::Outvoted) > 0
    }

    /// Their order is not known, so the good count first and cannot make up for the bad.
    pub(crate) fn move_score(&self, score: i64) -> i64 {
        let (count, agreed) = (|deed| i64::from(self.count(deed)), i64::from(self.agreed()));
        let redeeming = agreed.min((REDEMPTION - 1 - score.min(0)) / REDEMPTION);
        let raised = (score + agreed + redeeming * (REDEMPTION - 1)).min(SCORE_MAX);
        let cost = LOSS_COST * (count(Deed::Lost) + count(Deed::Failed))
            + WRONG_COST * (count(Deed::Wrong) - count(Deed::Pardoned));
        (raised - cost).clamp(-SCORE_MAX, SCORE_MAX)
    }
}

impl Record {
    pub(crate) fn starting_at(score: i64) -> Self {
        Self { score, ..Self::default() }
    }

    pub fn add(&mut self, deeds: Deeds) {
        self.deeds.add(deeds);
        self.score = deeds.move_score(self.score);
        self.streak = self.streak.saturating_add(deeds.agreed());
        self.vouchings = self.vouchings.saturating_add(deeds.count(Deed::Vouched));
        self.outvotes =
            self.outvotes.saturating_sub(deeds.agreed()).saturating_add(deeds.count(Deed::Outvoted));
        if deeds.have_failed_a_check() {
            (self.streak, self.vouchings) = (0, 0);
        }
    }

    /// From 0 to 1. A new host has 0.5, unless its invitation has a bad name.
    pub fn rating(&self) -> f64 {
        (self.score + SCORE_MAX) as f64 / (2 * SCORE_MAX) as f64
    }

    /// Orders hosts as their ratings do.
    pub fn rank(&self) -> i64 {
        self.score
    }

    /// Whether it is given heavy closures.
    pub fn is_reliable(&self) -> bool {
        self.score >= 0 && self.probe_interval().is_none()
    }

    /// Whether its record goes back to members' runs.
    pub fn is_vouched(&self) -> bool {
        self.vouchings >= VOUCHINGS_MIN && self.probe_interval().is_none()
    }

    /// Whether most of its results may go unchecked, in a job that allows it.
    pub fn is_trusted(&self) -> bool {
        self.is_trusted && self.has_earned_trust()
    }

    /// Whether the voters should hear of it now, so that they can trust it.
    pub fn has_just_earned_trust(&self) -> bool {
        !self.is_trusted && self.streak == AGREEMENTS_FOR_TRUST
    }

    pub(crate) fn has_earned_trust(&self) -> bool {
        self.streak >= AGREEMENTS_FOR_TRUST && self.probe_interval().is_none()
    }

    /// If it keeps failing: the time from one of its loans to the next.
    pub fn probe_interval(&self) -> Option<Duration> {
        let steps = ((-self.score / FAILING_STEP).max(0) as u32).max(self.outvotes.saturating_sub(1));
        Some(PROBE_INTERVAL * (1 << steps.checked_sub(1)?.min(DOUBLINGS_MAX)))
    }

    /// How many of its loans and results may await a verdict. A quick, faulty host would otherwise spoil a whole job's
    /// first runs before one was checked.
    pub fn window(&self, slots: u32) -> u32 {
        let most = slots.saturating_add(1).saturating_mul(DOUBTS_PER_SLOT_MAX);
        (slots.min(FIRST_SLOTS_MAX) + 1).saturating_add(self.streak).min(most)
    }
}

/// Whether the result of a trusted host's loan is checked. A host cannot tell without the lender's `secret`.
pub fn is_spot_checked(secret: &[u8; 32], loan: u64) -> bool {
    let hash = blake3::keyed_hash(secret, &loan.to_le_bytes());
    hash.as_bytes().first_chunk().is_some_and(|word| u64::from_le_bytes(*word).is_multiple_of(SPOT_ODDS))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(history: &[(Deed, usize)]) -> Record {
        let mut record = Record::default();
        for &(deed, count) in history {
            (0..count).for_each(|_| record.add(Deeds::of(deed)));
        }
        record
    }

    #[test]
    fn losses_and_wrong_results_lower_a_rating_and_agreements_raise_it() {
        let ratings =
            [Deed::Wrong, Deed::Lost, Deed::Outvoted, Deed::Agreed].map(|deed| after(&[(deed, 1)]).rating());
        assert!(ratings.is_sorted_by(|a, b| a < b), "{ratings:?}");
        assert_eq!(ratings[2], Record::default().rating());
        assert!(Record::default().is_reliable() && !after(&[(Deed::Lost, 1)]).is_reliable());
    }

    #[test]
    fn probes_grow_rarer_with_each_failure_and_a_few_good_ones_redeem_a_host() {
        let minutes = |history: &[_]| after(history).probe_interval().map(|interval| interval.as_secs() / 60);
        assert_eq!([1, 2, 3, 9].map(|count| minutes(&[(Deed::Wrong, count)])), [2, 16, 64, 64].map(Some));
        assert_eq!([2, 3].map(|count| minutes(&[(Deed::Lost, count)])), [None, Some(0)]);
        assert_eq!([1, 4].map(|count| minutes(&[(Deed::Outvoted, count)])), [None, Some(2)]);
        assert_eq!(minutes(&[(Deed::Wrong, 1), (Deed::Vouched, 5)]), None);
    }

    #[test]
    fn a_record_goes_back_to_members_only_through_vouchings_since_the_last_wrong_result() {
        assert!(!after(&[(Deed::Agreed, 100), (Deed::Vouched, 2)]).is_vouched());
        assert!(after(&[(Deed::Vouched, 3)]).is_vouched());
        assert!(!after(&[(Deed::Vouched, 100), (Deed::Wrong, 1)]).is_vouched());
    }

    #[test]
    fn a_batch_of_agreements_counts_as_they_would_one_by_one() {
        let (mut batched, mut deeds) = (after(&[(Deed::Lost, 5)]), Deeds::default());
        (0..20).for_each(|_| deeds.add(Deeds::of(Deed::Agreed)));
        batched.add(deeds);
        assert_eq!(batched, after(&[(Deed::Lost, 5), (Deed::Agreed, 20)]));
    }

    #[test]
    fn a_pardon_restores_the_rating() {
        let record = after(&[(Deed::Agreed, 5), (Deed::Wrong, 1), (Deed::Pardoned, 1)]);
        assert_eq!((record.rating(), record.deeds.wrong()), (after(&[(Deed::Agreed, 5)]).rating(), 0));
    }

    #[test]
    fn spot_checks_are_rare_and_depend_on_the_secret() {
        let [first, second] =
            [1, 2].map(|byte| Vec::from_iter((0..32_000).filter(|&loan| is_spot_checked(&[byte; 32], loan))));
        assert!((900..1100).contains(&first.len()), "{}", first.len());
        assert!(first.iter().filter(|loan| second.contains(loan)).count() < 60);
    }
}
