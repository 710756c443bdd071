//! What hosts have said of one closure. It travels with the closure, and holds only digests: the run that confirms a
//! result has made the same bytes, and those are the ones that are used.

use std::mem;

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use crate::{Deed, Host};

/// After so many that settle nothing, only a member may run the closure.
pub const TESTIMONIES_MAX: usize = 8;
/// A closure that has been lost this often may be what ends its hosts.
const LOSSES_MAX: u32 = 3;
/// A host gets a closure again that failed there, since the cause may pass.
const FAILURES_PER_HOST_MAX: usize = 2;

/// Of all that a run made.
pub type Digest = [u8; 32];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    said: Vec<Testimony>,
    losses: u32,
    /// What a member made, if a host contradicts it and the rule is being tried a second time.
    on_member: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Testimony {
    pub host: Host,
    pub lender: NodeId,
    pub standing: Standing,
    pub word: Word,
}

/// A host's, as it spoke.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    pub is_vouched: bool,
    /// Whether the job takes results of its unchecked.
    pub is_trusted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Word {
    Made(Digest),
    Published,
    /// With its cause.
    Failed(String),
}

/// Who may run a closure next, beside members. Each is narrower than the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Anyone,
    /// A host of another invitation.
    Second,
    /// One of those whose record goes back to members. A broken wrapper or library makes the same wrong bytes under
    /// any invitation.
    Vouched,
    Member,
}

/// What a member's run means.
#[derive(Debug, PartialEq)]
pub enum Ruling {
    /// Its result stands, and the hosts are judged by it.
    Stands,
    /// It contradicts a host, so a member must first make the same bytes once more.
    Again,
    /// Members' runs differ. Its result stands, and no host is judged.
    Erratic,
}

impl Evidence {
    pub fn is_empty(&self) -> bool {
        self.said.is_empty()
    }

    pub fn losses(&self) -> u32 {
        self.losses
    }

    pub fn note_loss(&mut self) {
        self.losses = self.losses.saturating_add(1);
    }

    pub fn add(&mut self, testimony: Testimony) {
        self.said.push(testimony);
    }

    /// Whether the run that is due only tells if the rule is deterministic.
    pub fn is_repeating(&self) -> bool {
        self.on_member.is_some()
    }

    /// `has_member` if some member can run the closure.
    pub fn need(&self, has_member: bool) -> Need {
        let has = |test: fn(&Word) -> bool| self.said.iter().any(|testimony| test(&testimony.word));
        let is_doubtful =
            has(|word| matches!(word, Word::Failed(_))) || self.is_disputed() || self.losses >= LOSSES_MAX;
        if self.is_repeating()
            || has(|word| *word == Word::Published)
            || self.said.len() >= TESTIMONIES_MAX
            || (has_member && is_doubtful)
        {
            Need::Member
        } else if self.results().next().is_none() {
            Need::Anyone
        } else if has_member && !self.results().any(|(testimony, _)| testimony.standing.is_vouched) {
            Need::Vouched
        } else {
            Need::Second
        }
    }

    /// Whether this host's word would add anything.
    pub fn admits(&self, host: Host) -> bool {
        self.results().all(|(testimony, _)| testimony.host.invitation != host.invitation)
            && self.said.iter().filter(|testimony| testimony.host == host).count() < FAILURES_PER_HOST_MAX
    }

    /// Whether the last word is a result that stands without a member's run.
    pub fn is_settled(&self, has_member: bool) -> bool {
        let Some(last @ Testimony { word: Word::Made(_), .. }) = self.said.last() else { return false };
        let suffices =
            |other: &Testimony| !has_member || other.standing.is_vouched || last.standing.is_vouched;
        let is_for_members = self.is_repeating() || (has_member && self.is_disputed());
        !is_for_members && self.peers(last).any(suffices)
    }

    /// Takes what a member made. `is_proven` if the rule has often made the same bytes twice on members, so that a
    /// host's agreement will do for the second run.
    pub fn rule_on(&mut self, made: Digest, is_proven: bool) -> Ruling {
        let (mut agrees, mut differs) = (false, false);
        self.results()
            .for_each(|(_, digest)| *if *digest == made { &mut agrees } else { &mut differs } = true);
        match self.on_member.replace(made) {
            Some(first) if first != made => Ruling::Erratic,
            None if differs && !(agrees && is_proven) => Ruling::Again,
            _ => Ruling::Stands,
        }
    }

    /// What each host has earned, once a result stands. `publishes` if that comes with a publication.
    pub fn close(&mut self, made: Digest, publishes: bool) -> Vec<(Testimony, Option<Deed>)> {
        let by_member = self.on_member.is_some();
        let deed = |testimony: &Testimony| match testimony.word {
            Word::Made(digest) if digest != made => {
                Some(if by_member { Deed::Wrong } else { Deed::Outvoted })
            }
            Word::Made(_) if by_member || self.peers(testimony).any(|peer| peer.standing.is_vouched) => {
                Some(Deed::Vouched)
            }
            Word::Made(_) => Some(Deed::Agreed),
            Word::Published if publishes => None,
            Word::Published | Word::Failed(_) => Some(Deed::Failed),
        };
        let deeds = Vec::from_iter(self.said.iter().map(deed));
        self.dismiss().into_iter().zip(deeds).collect()
    }

    /// Gives up the testimonies unjudged.
    pub fn dismiss(&mut self) -> Vec<Testimony> {
        mem::take(self).said
    }

    /// Why it is not settled, to follow "since".
    pub fn doubt(&self) -> Option<String> {
        let failure = self.said.iter().find_map(|testimony| match &testimony.word {
            Word::Failed(cause) => Some(format!("it failed on a volunteer ({cause})")),
            Word::Published => Some("it publishes closures".to_owned()),
            Word::Made(_) => None,
        });
        match self.results().next() {
            _ if self.is_disputed() => Some("volunteers' results differ".to_owned()),
            Some(_) => failure.or(Some("a volunteer's result is yet to be confirmed".to_owned())),
            None => failure,
        }
    }

    fn results(&self) -> impl Iterator<Item = (&Testimony, &Digest)> {
        self.said.iter().filter_map(|testimony| match &testimony.word {
            Word::Made(digest) => Some((testimony, digest)),
            _ => None,
        })
    }

    fn is_disputed(&self) -> bool {
        self.results().zip(self.results().skip(1)).any(|(one, next)| one.1 != next.1)
    }

    /// Those of other invitations who say the same.
    fn peers(&self, of: &Testimony) -> impl Iterator<Item = &Testimony> {
        self.said.iter().filter(|other| other.word == of.word && other.host.invitation != of.host.invitation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RIGHT: Digest = [1; 32];
    const WRONG: Digest = [2; 32];

    fn host(invitation: u64) -> Host {
        Host { invitation, id: NodeId(7) }
    }

    /// Each word comes with its invitation, and whether its host is vouched for.
    fn heard(words: &[(u64, bool, Word)]) -> Evidence {
        let testimony = |(invitation, is_vouched, word): &(u64, bool, Word)| Testimony {
            host: host(*invitation),
            lender: NodeId(1),
            standing: Standing { is_vouched: *is_vouched, is_trusted: false },
            word: word.clone(),
        };
        Evidence { said: words.iter().map(testimony).collect(), ..Evidence::default() }
    }

    fn deeds(evidence: &mut Evidence, made: Digest) -> Vec<Option<Deed>> {
        evidence.close(made, false).into_iter().map(|(_, deed)| deed).collect()
    }

    #[test]
    fn hosts_of_one_invitation_confirm_nothing() {
        let evidence = heard(&[(1, true, Word::Made(RIGHT)), (1, true, Word::Made(RIGHT))]);
        assert!(!evidence.is_settled(true) && !evidence.is_settled(false));
        assert!(!evidence.admits(Host { id: NodeId(8), ..host(1) }) && evidence.admits(host(2)));
    }

    #[test]
    fn two_strangers_agreement_counts_only_where_no_member_can_run_the_closure() {
        let mut evidence = heard(&[(1, false, Word::Made(WRONG)), (2, false, Word::Made(WRONG))]);
        assert_eq!((evidence.is_settled(true), evidence.need(true)), (false, Need::Vouched));
        assert!(evidence.is_settled(false));
        assert_eq!(deeds(&mut evidence, WRONG), [Some(Deed::Agreed); 2]);
    }

    #[test]
    fn a_host_that_is_vouched_for_vouches_for_the_one_that_it_agrees_with() {
        let mut evidence = heard(&[(1, true, Word::Made(RIGHT)), (2, false, Word::Made(RIGHT))]);
        assert!(evidence.is_settled(true));
        assert_eq!(deeds(&mut evidence, RIGHT), [Some(Deed::Agreed), Some(Deed::Vouched)]);
    }

    #[test]
    fn a_dispute_goes_to_a_member_which_runs_twice_before_it_blames() {
        let mut evidence = heard(&[(1, true, Word::Made(WRONG)), (2, true, Word::Made(RIGHT))]);
        assert_eq!(evidence.need(true), Need::Member);
        assert_eq!(evidence.clone().rule_on(RIGHT, true), Ruling::Stands);
        assert_eq!(evidence.rule_on(RIGHT, false), Ruling::Again);
        assert_eq!(evidence.clone().rule_on([3; 32], false), Ruling::Erratic);
        assert_eq!(evidence.rule_on(RIGHT, false), Ruling::Stands);
        assert_eq!(deeds(&mut evidence, RIGHT), [Some(Deed::Wrong), Some(Deed::Vouched)]);
    }

    #[test]
    fn a_third_host_settles_a_dispute_only_where_no_member_can() {
        let words =
            [(1, true, Word::Made(WRONG)), (2, true, Word::Made(RIGHT)), (3, true, Word::Made(RIGHT))];
        let mut evidence = heard(&words);
        assert!(evidence.is_settled(false) && !evidence.is_settled(true));
        assert_eq!(deeds(&mut evidence, RIGHT)[0], Some(Deed::Outvoted));
    }

    #[test]
    fn failures_and_publications_go_to_members() {
        let failed = heard(&[(1, true, Word::Failed("exit status 1".to_owned()))]);
        assert_eq!([true, false].map(|has_member| failed.need(has_member)), [Need::Member, Need::Anyone]);
        let mut published = heard(&[(1, true, Word::Published)]);
        assert_eq!(published.need(false), Need::Member);
        assert_eq!(published.rule_on(RIGHT, false), Ruling::Stands);
        assert_eq!(published.close(RIGHT, true)[0].1, None);
    }
}
