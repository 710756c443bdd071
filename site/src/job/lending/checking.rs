//! Whether a result stands, and what it means for the hosts that have spoken. [`Evidence`] has the rules.
//!
//! Until then nothing is announced and no receipt is written. The receipt of an unchecked result names its host. When
//! that is discredited, a new generation does without such receipts, and so makes again whatever came of wrong bytes.

use std::mem;
use std::time::Duration;

use ride_overlay::NodeId;
use ride_trust::{Checking, Deed, Digest, Host, Maker, Ruling, Standing, Testimony, Word, is_spot_checked};

use super::super::echo::Credit;
use super::super::usage::Ending as Try;
use super::super::work::{Closure, Work};
use super::super::{Env, Job};
use super::{Delivery, Hearing, LendingMessage, bare};
use crate::ledger::{Command, RatingChange};
use crate::lending::{CrowdMessage, Ending, LoanId};
use crate::message::{JobMessage, Message};
use crate::receipt::{Receipt, Verdict, add_block};
use crate::{Effect, Made, PlantedBug, Step, codec};

/// After a rule has made the same bytes twice on members this often, a host's agreement will do for the second run.
const PROOFS_MIN: u32 = 3;
/// A host's last result before it goes idle is checked, unless that was done within so many results.
const RESPITE: u32 = 16;
/// Between a member's two runs. Code that writes the time into its result, as gzip does, must not pass for deterministic.
pub(super) const REPEAT_PAUSE: Duration = Duration::from_secs(2);
const CAUSE_CHARS_MAX: usize = 200;
const FILE_NAME_BYTES_MAX: usize = 255;

/// What is to become of a member's run of a closure that has been lent.
pub(in crate::job) enum Finding {
    /// It counts as any other, or for the host that made the same bytes before it.
    Counts(Option<NodeId>),
    /// It does not count, and costs no try.
    Repeat,
}

impl Job {
    /// Takes the answer to a loan of this closure, and ends the loan.
    pub(super) fn hear_host(&mut self, env: &mut Env<'_>, id: LoanId, mut closure: Closure) {
        let delivered =
            self.lending.loans.get_mut(&id).and_then(|lent| Some((lent.host, lent.delivery.clone()?)));
        let mut hearing = closure.hearing.take().unwrap_or_default();
        hearing.shadows.retain(|shadow| *shadow != (env.me, id));
        let work = Work::Closure(closure);
        let demand = bare(self.demand_of(env, &work));
        let (has_member, Work::Closure(mut closure)) = (self.has_member(env, demand), work) else { return };
        let Some((host, (delivery, took))) = delivered else { return };

        let word = match &delivery.ending {
            Ending::Made(made) if self.has_the_shape(&closure, made) => Some(Word::Made(digest(made))),
            Ending::Made(_) => Some(Word::Failed("it gave other results than the closure names".to_owned())),
            Ending::Published => Some(Word::Published),
            Ending::Failed(cause) => Some(Word::Failed(cause.chars().take(CAUSE_CHARS_MAX).collect())),
            Ending::Returned => None,
        };
        let Some(word) = word else {
            hearing.evidence.note_loss();
            self.end_loan(env, id);
            return self.send_on(env, Work::Closure(Closure { hearing: Some(hearing), ..closure }));
        };
        // No member's run will show why.
        if matches!(word, Word::Failed(_))
            && !has_member
            && hearing.evidence.is_empty()
            && !delivery.log.is_empty()
        {
            env.out.push(Effect::Log(self.lending.loans[&id].loan.clone(), delivery.log.clone()));
        }
        let standing = self.standing(env, host, &delivery, has_member);
        let is_steady = !self.lending.erratic.contains(&closure.form(&self.wiring).key());
        let made = if let (Word::Made(made), true) = (&word, is_steady) { Some(*made) } else { None };
        let is_first = made.is_some() && hearing.evidence.is_empty();
        let is_spared = is_first && standing.is_trusted && self.is_spared(env, id, host, &delivery);
        if is_spared {
            env.core.crowd.note(env.now, host, Deed::Unchecked);
        } else {
            self.begin_doubt(host, standing);
            hearing.evidence.add(Testimony { host, lender: env.me, standing, word });
        }
        let is_settled = hearing.evidence.is_settled(has_member) || env.has_bug(PlantedBug::TrustOneHost);
        match (made.filter(|_| is_spared || is_settled), delivery.ending) {
            (Some(digest), Ending::Made(made)) => {
                self.close_hearing(env, &closure, *hearing, Some((digest, false, took)));
                if !delivery.log.is_empty() {
                    env.out.push(Effect::Log(self.lending.loans[&id].loan.clone(), delivery.log));
                }
                self.accept_result(
                    env,
                    id,
                    closure,
                    made,
                    Maker { id: host.id, is_checked: !is_spared },
                    took,
                );
            }
            _ => {
                self.end_loan(env, id);
                closure.hearing = Some(hearing);
                self.send_on(env, Work::Closure(closure));
            }
        }
    }

    /// Takes what came of a member's run. `made` is `None` if that failed.
    pub(in crate::job) fn judge(
        &mut self,
        env: &mut Env<'_>,
        closure: &mut Closure,
        made: Option<&[Made]>,
        took: Duration,
    ) -> Finding {
        let Some(mut hearing) = closure.hearing.take() else { return Finding::Counts(None) };
        let (key, is_second) = (closure.form(&self.wiring).key(), hearing.evidence.is_repeating());
        let Some(made) = made.filter(|_| !self.lending.erratic.contains(&key)) else {
            self.close_hearing(env, closure, *hearing, None);
            // The first run succeeded, and no volunteer's word may cost the closure a try.
            return if is_second && made.is_none() { Finding::Repeat } else { Finding::Counts(None) };
        };
        let (digest, proofs) = (digest(made), self.lending.proofs.entry(key).or_default());
        match hearing.evidence.rule_on(digest, *proofs >= PROOFS_MIN) {
            Ruling::Again => {
                env.branch("a member contradicts a volunteer");
                closure.hearing = Some(hearing);
                Finding::Repeat
            }
            Ruling::Erratic => {
                env.branch("a rule proves not to be deterministic");
                self.take_erratic(env, env.me, key);
                self.close_hearing(env, closure, *hearing, None);
                Finding::Counts(None)
            }
            Ruling::Stands => {
                *proofs += u32::from(is_second);
                let publishes = made.iter().any(|made| matches!(made, Made::Published(_)));
                let maker = self.close_hearing(env, closure, *hearing, Some((digest, publishes, took)));
                Finding::Counts(maker.map(|Host { id, .. }| Maker { id, is_checked: true }.as_node()))
            }
        }
    }

    /// After [`Finding::Repeat`].
    pub(in crate::job) fn repeat_later(&mut self, env: &Env<'_>, closure: Closure) {
        self.tally.of(closure.rule).running += 1;
        let closure = Closure { tries: closure.tries.saturating_sub(1), ..closure };
        self.lending.soft.repeats.push_back((env.now + REPEAT_PAUSE, closure));
    }

    /// Code that tells where it runs is not deterministic either, so another member gets it if there is one.
    pub(super) fn repeat(&mut self, env: &mut Env<'_>, closure: Closure) {
        self.tally.of(closure.rule).running -= 1;
        let work = Work::Closure(closure);
        let demand = self.demand_of(env, &work);
        let others = self.able_members(env, demand).filter(|&node| node != env.me);
        match others.min_by_key(|node| node.0.wrapping_sub(env.me.0)) {
            Some(other) => env.route(self.id, other, JobMessage::Give { work: vec![work], asked: None }),
            None => self.enqueue(env, work),
        }
    }

    /// Tells the hosts' lenders how a closure has ended: with the digest of its results, whether it published, and how
    /// long it took, or else with nothing to judge by. Gives the first host that was right.
    pub(in crate::job) fn close_hearing(
        &mut self,
        env: &mut Env<'_>,
        closure: &Closure,
        Hearing { mut evidence, shadows }: Hearing,
        result: Option<(Digest, bool, Duration)>,
    ) -> Option<Host> {
        for (lender, loan) in shadows {
            self.tell_lending(env, lender, LendingMessage::Moot(loan, result.map(|(.., took)| took)));
        }
        let verdicts = match result {
            Some((made, publishes, _)) => evidence.close(made, publishes),
            None => evidence.dismiss().into_iter().map(|testimony| (testimony, None)).collect(),
        };
        let mut right = None;
        for (testimony, deed) in verdicts {
            match deed {
                Some(Deed::Agreed | Deed::Vouched) => right = right.or(Some(testimony.host)),
                Some(Deed::Wrong | Deed::Outvoted) if testimony.standing.is_trusted => {
                    self.discredit(env, closure, testimony.host)
                }
                _ => {}
            }
            if deed == Some(Deed::Wrong) {
                env.branch("a volunteer is found wrong");
                self.lending.blamed.push((closure.form(&self.wiring).key(), testimony.clone()));
            }
            let verdict = CrowdMessage::Verdict(Some(self.id), testimony.clone(), deed);
            env.core.outbox.route(testimony.lender, Message::Crowd(verdict.into()));
        }
        right
    }

    pub fn end_doubt(&mut self, Testimony { host, standing, .. }: &Testimony) {
        let soft = &mut self.lending.soft;
        let Some(doubts) = soft.doubts.get_mut(host) else { return };
        doubts.all = doubts.all.saturating_sub(1);
        doubts.early = doubts.early.saturating_sub((!standing.is_trusted).into());
        soft.novices = soft.novices.saturating_sub((!standing.is_vouched).into());
    }

    /// The rule stays on members from now on, and those who were found wrong for it are pardoned.
    pub(super) fn take_erratic(&mut self, env: &mut Env<'_>, from: NodeId, key: u64) {
        if !self.lending.erratic.insert(key) {
            return;
        }
        self.lending.soft.is_unsorted = true;
        self.flood(env, from, &LendingMessage::Erratic(key));
        for (_, testimony) in self.lending.blamed.extract_if(.., |(of, _)| *of == key) {
            let to = Some(testimony.lender).filter(|&it| env.core.view.rank(it).is_some()).unwrap_or(env.me);
            let pardon = CrowdMessage::Verdict(None, testimony, Some(Deed::Pardoned));
            env.core.outbox.route(to, Message::Crowd(pardon.into()));
        }
    }

    /// Whether this job takes a receipt's word, by who ran its closure.
    pub(in crate::job) fn believes(&self, env: &Env<'_>, node: NodeId) -> bool {
        Maker::of(node).is_none_or(|maker| maker.is_checked || self.takes_unchecked(maker.id))
            || env.has_bug(PlantedBug::BelieveAllReceipts)
    }

    fn takes_unchecked(&self, host: NodeId) -> bool {
        self.admission.terms.volunteers == Some(Checking::SpotCheck)
            && !self.admission.discredited.contains(&host)
    }

    fn standing(
        &self,
        env: &Env<'_>,
        host: Host,
        Delivery { record, .. }: &Delivery,
        has_member: bool,
    ) -> Standing {
        let is_trusted = record.is_trusted() && (record.is_vouched() || !has_member);
        let is_vouched = record.is_vouched() || env.has_bug(PlantedBug::TrustStrangers);
        Standing { is_vouched, is_trusted: is_trusted && self.takes_unchecked(host.id) }
    }

    /// Whether a trusted host's result goes unchecked. The one after which it would be idle is checked too, since nothing
    /// else would show that it has gone wrong since its last check.
    fn is_spared(&mut self, env: &Env<'_>, id: LoanId, host: Host, delivery: &Delivery) -> bool {
        let is_last = delivery.is_idle && !self.has_fresh_work();
        let doubts = self.lending.soft.doubts.entry(host).or_default();
        doubts.respite = doubts.respite.saturating_sub(1);
        if is_last && doubts.respite == 0 {
            doubts.respite = RESPITE;
            return false;
        }
        doubts.early == 0
            && env.core.crowd.is_current(&env.core.docket)
            && !is_spot_checked(&env.core.config.secret, id.0)
    }

    fn begin_doubt(&mut self, host: Host, standing: Standing) {
        let soft = &mut self.lending.soft;
        let doubts = soft.doubts.entry(host).or_default();
        doubts.all += 1;
        doubts.early += u32::from(!standing.is_trusted);
        soft.novices += u32::from(!standing.is_vouched);
    }

    /// The work that this opens is never closed, so the job cannot end before the voters have heard.
    fn discredit(&mut self, env: &mut Env<'_>, closure: &Closure, host: Host) {
        env.branch("a trusted volunteer fails a check");
        let (job, generation) = (self.id.job, self.id.generation);
        env.core.proposals.push(Command::Ratings(RatingChange::Discredit { host, job, generation }));
        self.tally.of(closure.rule).opened += i64::from(!mem::replace(&mut self.lending.soft.is_void, true));
    }

    fn accept_result(
        &mut self,
        env: &mut Env<'_>,
        id: LoanId,
        closure: Closure,
        made: Vec<Made>,
        by: Maker,
        took: Duration,
    ) {
        let (subject, node) = (self.lending.loans[&id].subject, by.as_node());
        let credit = Credit { recalled: Some((node, false)), ..Credit::ran(took) };
        let worth = credit.worth(env, &made);
        let stored = made.iter().flat_map(Made::blocks).filter_map(|block| block.stored());
        stored.for_each(|stored| env.core.stock.add(stored, self.id.job, worth));
        self.end_loan(env, id);
        if let Some(subject) = subject {
            let receipt = Receipt { node, ..self.receipt(env, subject, took, Verdict::Made(made.clone())) };
            self.write_receipt(env, receipt);
        }
        self.record_instant(env, &closure, Try::Done);
        if closure.remake.is_some() {
            return self.end_remake(env, closure, Some(made));
        }
        env.note(self.id, || Step::recalled(&closure));
        env.note(self.id, || Step::finished(&closure, &made));
        self.succeed(env, closure, made, &credit);
    }

    /// Whether a member's executor could have given these.
    fn has_the_shape(&self, closure: &Closure, made: &[Made]) -> bool {
        let is_file_name = |name: &str| {
            !matches!(name, "" | "." | "..")
                && name.len() <= FILE_NAME_BYTES_MAX
                && !name.contains(['/', '\0'])
        };
        let is_sound = |made: &Made| match made {
            Made::Published(_) => false,
            Made::Many(entries) => {
                let names = sorted(entries);
                names.iter().all(|(name, _)| is_file_name(name)) && names.is_sorted_by(|a, b| a.0 < b.0)
            }
            _ => true,
        };
        made.iter().all(is_sound) && self.check_results(closure, made).is_ok()
    }
}

fn digest(made: &[Made]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for made in made {
        match made {
            Made::One(block) => add_block(hasher.update(b"o"), block),
            Made::Many(entries) => {
                codec::encode_into(&entries.len(), hasher.update(b"m"));
                for (name, block) in sorted(entries) {
                    codec::encode_into(name, &mut hasher);
                    add_block(&mut hasher, block);
                }
            }
            other => codec::encode_into(other, hasher.update(b"t")),
        }
    }
    hasher.finalize().into()
}

fn sorted<T>(entries: &[(String, T)]) -> Vec<&(String, T)> {
    let mut sorted = Vec::from_iter(entries);
    sorted.sort_by_key(|(name, _)| name);
    sorted
}
