//! Bringing every deposit to two keepers in cluster-0, for the first time or after a loss.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ride_overlay::{Member, NodeId, Time};

use super::Steward;
use crate::block::Custody;
use crate::keeper::{self, Keeping, Lack, UNREACHABLE_MAX};
use crate::ledger::{Command, Deposit};
use crate::message::Message;
use crate::watch::BEAT;
use crate::{Effect, JobId, Miss, PlantedBug, Site};

const KEEPERS: usize = 2;
const UNREACHABLE_TRIES: u32 = 10;
/// How long a deposit that found no keeper is left alone.
const FAILURE_REST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Errand {
    /// Tells this round's answers from earlier ones.
    round: u64,
    /// The keeper that it is copied from, once it has one.
    source: Option<NodeId>,
    awaited: BTreeSet<NodeId>,
    done: Vec<NodeId>,
    /// The nodes whose own disks are at fault.
    failed: Vec<NodeId>,
    lack: Option<Lack>,
    /// Since when, and how often, a holder could not be reached.
    unreachable: Option<(Time, u32)>,
    /// It rests until this time, and until the ledger has this version.
    rest: (Time, u64),
    gave_up: bool,
}

impl Steward {
    pub fn take_kept(&mut self, now: Time, deposit: u64, round: u64, at: NodeId, result: Result<(), Lack>) {
        let Some(errand) = self.errands.get_mut(&deposit).filter(|errand| errand.round == round) else {
            return;
        };
        self.reviewed = None;
        errand.awaited.remove(&at);
        let Err(lack) = result else { return errand.done.push(at) };
        // Its holder may be about to be evicted, or a long copy may have met a broken connection.
        if let Miss::Unreachable(_) = lack.1 {
            let (since, count) = errand.unreachable.get_or_insert((now, 0));
            *count += 1;
            if now < *since + UNREACHABLE_MAX || *count < UNREACHABLE_TRIES {
                return errand.rest.0 = now + BEAT;
            }
        }
        errand.failed.push(at);
        errand.lack = errand.lack.take().filter(|first| matches!(first.1, Miss::Spoilt(..))).or(Some(lack));
    }
}

impl Site {
    /// Whether a leaver has blocks that are still being copied.
    pub(crate) fn deposits_need(&self, leaver: NodeId) -> bool {
        let Some((steward, ledger)) =
            self.steward.as_ref().zip(self.council.as_ref().and_then(|c| c.ledger()))
        else {
            return true;
        };
        ledger.deposits().any(|(_, number, deposit)| {
            steward.errands.get(&number).is_some_and(|errand| !errand.gave_up)
                && (deposit.keepers.contains(&leaver)
                    || deposit.blocks.iter().any(|stored| stored.holder == leaver))
        })
    }

    pub(super) fn review_deposits(&mut self, now: Time, out: &mut Vec<Effect>) {
        let hears_majority = self.hears_majority(now);
        let Some((steward, council)) = self.steward.as_mut().zip(self.council.as_mut()) else { return };
        let Some(ledger) = council.ledger().filter(|_| !council.is_handing_over()) else { return };
        let (version, view) = (ledger.head.version, ledger.view());
        // In a new era answers may never come, and from a node whose disk is stalled not soon.
        let basis = (view.era(), ledger.head.lagging.clone());
        if std::mem::replace(&mut steward.basis, basis) != steward.basis {
            (steward.errands, steward.reviewed) = Default::default();
        }
        // Without a majority, a holder that is lost cannot be evicted.
        if !hears_majority {
            steward.errands.values_mut().for_each(|errand| errand.unreachable = None);
        }
        if steward.reviewed.replace(version) == Some(version) {
            return;
        }
        let mut pool = Vec::from_iter(view.candidates().map(|member| member.id));
        pool.extend(pool.is_empty().then_some(self.core.me()));
        let wanted =
            pool.len().min(if self.core.config.has_bug(PlantedBug::OneKeeper) { 1 } else { KEEPERS });
        let mut errands = std::mem::take(&mut steward.errands);
        let mut commands = Vec::new();
        for (job, number, deposit) in ledger.deposits().filter(|(.., deposit)| !deposit.blocks.is_empty()) {
            let entry = ledger.jobs.get(&job);
            let present = deposit.keepers.iter().filter(|keeper| pool.contains(keeper)).count();
            let has_source = if deposit.safe {
                deposit.keeper(view, 0).is_some()
            } else {
                entry.is_none_or(|entry| entry.ending.is_none())
            };
            if present >= wanted || !has_source {
                continue;
            }
            let errand = steward.errands.entry(number).or_insert(errands.remove(&number).unwrap_or_default());
            if now < errand.rest.0 {
                steward.deadlines[0] =
                    Some(steward.deadlines[0].map_or(errand.rest.0, |at| at.min(errand.rest.0)));
            }
            if !errand.awaited.is_empty() || now < errand.rest.0 || version < errand.rest.1 {
                continue;
            }
            errand.done.retain(|keeper| pool.contains(keeper));
            let lacking = wanted.saturating_sub(present + errand.done.len());
            let mut targets = rank(&pool, deposit, number);
            targets.retain(|id| {
                ![&deposit.keepers, &errand.done, &errand.failed].iter().any(|ids| ids.contains(id))
            });
            let is_transient = |id| view.member(id).is_some_and(Member::is_transient);
            targets.sort_by_key(|id| (ledger.head.lagging.contains(id), is_transient(*id)));
            targets.truncate(lacking);
            let hopeless = targets.is_empty() || matches!(errand.lack, Some((_, Miss::Spoilt(..))));
            if lacking > 0 && !hopeless {
                errand.round = self.desk.number();
                errand.source = deposit.keeper(view, errand.round);
                errand.awaited.extend(&targets);
                if deposit.safe {
                    self.core.note_branch("a deposit's lost copy is restored", out);
                }
                let keeping = errand.keeping(self.core.me(), job, number, deposit);
                targets
                    .into_iter()
                    .for_each(|to| self.core.outbox.route(to, Message::Keep(Box::new(keeping.clone()))));
                continue;
            }
            let Errand { done, lack, source, .. } = std::mem::take(errand);
            if let Some((block, miss)) = lack.filter(|_| lacking > 0) {
                let whose = entry.map_or("an application".to_owned(), |_| format!("job {job}"));
                out.push(Effect::Warn(format!("blocks of {whose} have too few copies: {}", miss.cause())));
                if !matches!(miss, Miss::Spoilt(..)) {
                    (errand.gave_up, errand.rest.0) = (true, now + FAILURE_REST);
                }
                commands.push((number, Command::Unkept { job, deposit: number, source, block, miss }));
            }
            if !done.is_empty() {
                commands.push((number, Command::Kept { job, deposit: number, keepers: done }));
            }
        }
        for (number, command) in commands {
            let index = council.propose(&command).unwrap_or(0);
            steward.errands.entry(number).and_modify(|errand| errand.rest.1 = index);
        }
    }
}

impl Errand {
    fn keeping(&self, from: NodeId, job: JobId, number: u64, deposit: &Deposit) -> Keeping {
        let blocks = deposit
            .blocks
            .iter()
            .map(|stored| (stored.at(self.source.unwrap_or(stored.holder), Custody::Pinned), job));
        let errand = keeper::Errand::Deposit { number, round: self.round, term: deposit.term() };
        Keeping { from, errand, blocks: blocks.collect() }
    }
}

/// Those who hold most of the bytes come first. The rest take turns.
fn rank(pool: &[NodeId], deposit: &Deposit, number: u64) -> Vec<NodeId> {
    let mut ranked = pool.to_vec();
    ranked.rotate_left(number as usize % pool.len());
    let mut held = BTreeMap::<_, u64>::new();
    for stored in deposit.blocks.iter().filter(|_| !deposit.safe) {
        let bytes = held.entry(stored.holder).or_default();
        *bytes = bytes.saturating_add(stored.size.max(1));
    }
    ranked.sort_by_key(|id| Reverse(held.get(id)));
    ranked
}
