//! Getting attempts their inputs, and what is done when a block cannot be had.

use std::sync::Arc;

use super::holdings::Fetch;
use super::work::Closure;
use super::{Env, Job};
use crate::keeper::UNREACHABLE_MAX;
use crate::ledger::{JobNews, Setback};
use crate::watch::BEAT;
use crate::{Block, BlockId, Fault, Miss, Stored};

impl Job {
    /// Its stored code files, if it runs an application.
    pub fn application_code(&self) -> impl Iterator<Item = &Arc<Stored>> {
        let files = self.admission.code_files.iter().filter_map(Block::stored);
        files.filter(|_| self.admission.terms.application.is_some())
    }

    pub fn fetched(&mut self, env: &mut Env<'_>, fetched: &Arc<Stored>, result: &Result<(), Miss>) {
        let (block, live, loans) = (fetched.id, self.is_live(), self.loans_lacking(fetched.id));
        let Some(Some(fetch)) = self.holdings.copies.get_mut(&block).filter(|_| live) else { return };
        let wanted = fetch.stored.clone();
        // Without a majority nobody is evicted, and it may be this node that is cut off.
        let since = fetch.trouble.filter(|_| env.core.has_lease).map_or(env.now, |(since, _)| since);
        let waiting = Vec::from_iter(
            self.running.iter().filter(|(_, a)| a.missing.contains(&block)).map(|(id, _)| *id),
        );
        match result {
            Ok(()) => {
                self.keep_copy(env, &wanted);
                loans.into_iter().for_each(|loan| self.supply_loan(env, loan, fetched));
                for id in waiting {
                    env.core.stock.lend(fetched);
                    self.running.entry(id).and_modify(|attempt| {
                        attempt.missing.remove(&block);
                        attempt.lent.push(block);
                    });
                    self.start_if_ready(env, id);
                }
            }
            // That was from an earlier reader, or another's fetch from another holder.
            Err(_) if wanted.holder != fetched.holder => env.core.stock.fetch(&wanted, env.out),
            // It was only a spare copy.
            Err(_) if waiting.is_empty() && loans.is_empty() => _ = self.holdings.copies.remove(&block),
            Err(Miss::Local(_)) if env.core.stock.empty_cache() => env.core.stock.fetch(&wanted, env.out),
            Err(Miss::Local(cause)) => {
                self.holdings.copies.remove(&block);
                let mut closures =
                    Vec::from_iter(loans.into_iter().filter_map(|loan| self.end_loan(env, loan)));
                closures.extend(waiting.into_iter().filter_map(|id| Some(self.vacate(env, id)?.closure)));
                for closure in closures {
                    let fault = Fault::new(format!("an input could not be fetched: {cause}"));
                    self.try_again(env, Closure { tries: closure.tries.saturating_add(1), ..closure }, fault);
                }
            }
            // Its holder may be about to be evicted.
            Err(Miss::Unreachable(_)) if env.now < since + UNREACHABLE_MAX => {
                fetch.trouble = Some((since, Some(env.now + BEAT)));
                self.holdings.next_fetch.get_or_insert(env.now + BEAT);
            }
            Err(miss) => self.suffer(env, &wanted, miss.clone()),
        }
        // Unless it goes on from the holder, those who wait for this copy had better not.
        if result.is_err() && (wanted.holder == fetched.holder || !self.holdings.copies.contains_key(&block))
        {
            self.give_up_spreading(env, block);
        }
    }

    pub(super) fn fetch_again(&mut self, env: &mut Env<'_>) {
        if self.holdings.next_fetch.take_if(|at| *at <= env.now).is_some() {
            for Fetch { stored, trouble } in self.holdings.copies.values_mut().flatten() {
                if trouble.as_mut().and_then(|(_, again)| again.take()).is_some() {
                    env.core.stock.fetch(stored, env.out);
                }
            }
        }
    }

    /// The store's bytes of an attempt's input are wrong. A copy is fetched again.
    pub(super) fn read_spoilt(&mut self, env: &mut Env<'_>, closure: Option<Closure>, block: BlockId) {
        env.core.stock.discard(block);
        if closure.is_some() {
            env.branch("a block in the store is spoilt");
            self.put_back(env, closure);
        }
    }

    /// Asks for a generation that does without this block.
    pub(super) fn suffer(&mut self, env: &mut Env<'_>, stored: &Arc<Stored>, miss: Miss) {
        env.branch("a block cannot be had");
        env.propose(self.id, JobNews::Setback(Setback { block: stored.clone(), miss }));
    }
}
