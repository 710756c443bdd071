//! Receipts in a job: writing them, gathering them at their homes for a new generation, and asking there before a
//! closure runs. A fresh job asks nothing. Closures that need no slot are done again, which is faster than asking.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_closure::RuleId;
use ride_index::Cause;
use ride_overlay::NodeId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::archive::{Archive, Recollection};
use super::echo::Credit;
use super::tie::Form;
use super::tie::merges;
use super::work::{Closure, Course, Work};
use super::{Env, Job};
use crate::block::Custody;
use crate::disk::Wait;
use crate::journal::{self, RECEIPTS_PER_MESSAGE};
use crate::memory::Stage;
use crate::message::JobMessage;
use crate::receipt::{PUBLISHED, Receipt, Signatures, Subject, Verdict, by_key, by_street};
use crate::{BlockId, Book, Fault, Foreseen, Input, Made, PlantedBug, Reuse, Step, Stored, system};

/// With more closures than this waiting for their receipts, a site has enough to go on with when the first answers come.
const URGENT_ASKS_MAX: usize = 8;

#[derive(Default)]
pub(super) struct Recalls {
    /// For each rule, whether its closures ask. It is empty if none does.
    rules: Vec<bool>,
    /// The closures that wait for an answer.
    asked: FxHashMap<u64, Closure>,
    asks: u64,
    pub archive: Archive,
    /// The receipts of earlier generations' attempts that have finished here since the gathering.
    pub unadopted: BTreeMap<Subject, Receipt>,
    /// What the plan's rules are known by.
    known: FxHashSet<u64>,
    /// Whether the gathering waits for this site's books.
    pub is_reading: bool,
    /// The messages of the gathering that it has sent, less those that it has had. All have arrived when the sum is 0.
    pub unfiled: u64,
    /// The rules that this site has found receipts for.
    found: BTreeSet<RuleId>,
}

impl Recalls {
    pub fn is_on(&self) -> bool {
        !self.rules.is_empty()
    }

    pub fn pending(&self) -> usize {
        self.asked.len()
    }

    pub fn take_found(&mut self) -> BTreeSet<RuleId> {
        mem::take(&mut self.found)
    }
}

impl Step {
    pub(super) fn recalled(closure: &Closure) -> Self {
        let ((rule, lineage), binding) = (closure.noted(), closure.binding.clone());
        Self::Recalled { rule, lineage, binding, inputs: closure.action.inputs().to_vec() }
    }

    pub(super) fn finished(closure: &Closure, made: &[Made]) -> Self {
        let ((rule, lineage), binding) = (closure.noted(), closure.binding.clone());
        Self::Finished { rule, lineage, binding, made: made.to_vec() }
    }
}

impl Job {
    pub(super) fn is_dry(&self) -> bool {
        self.admission.reuse == Reuse::DryRun
    }

    pub(super) fn subject(&self, env: &Env<'_>, closure: &Closure) -> Subject {
        let inputs = if env.has_bug(PlantedBug::IgnoreInputs) { &[] } else { closure.action.inputs() };
        // Any number of closures of scopes may have one binding, and may be one with a closure of the plan.
        let is_unique = closure.tie.is_none() && !merges(&self.wiring, closure.form(&self.wiring).rule);
        self.subject_with(closure, inputs).street(is_unique.then_some(&closure.binding))
    }

    pub(super) fn subject_with(&self, closure: &Closure, inputs: &[Input]) -> Subject {
        let subject =
            self.signatures_of(closure).subject(closure.form(&self.wiring).id, &closure.binding, inputs);
        let Some(tie) = &closure.tie else { return subject };
        let code = if tie.recipe.is_some() { PUBLISHED } else { subject.code };
        Subject { rule: subject.rule ^ tie.lineage, code, ..subject }
    }

    pub(super) fn signatures_of<'a>(&'a self, closure: &'a Closure) -> &'a Signatures {
        match closure.recipe() {
            Some(recipe) => recipe.signatures.get_or_init(|| {
                Signatures::new(&recipe.plan, self.code_files(closure)).on(&self.admission.terms)
            }),
            None => self.signatures(),
        }
    }

    pub(super) fn receipt(
        &self,
        env: &Env<'_>,
        subject: Subject,
        elapsed: Duration,
        verdict: Verdict,
    ) -> Receipt {
        let (job, generation) = (self.id.job, self.id.generation);
        Receipt { subject, job, generation, node: env.me, reused: false, elapsed, verdict }
    }

    /// The node that keeps copies for this one.
    pub(super) fn buddy(&self, env: &Env<'_>) -> Option<NodeId> {
        let view = &env.core.view;
        let in_tree = self.tree.parent().into_iter().chain(self.tree.children().iter().copied());
        in_tree.filter(|&node| view.rank(node).is_some()).min_by_key(|&node| view.is_leaving(node))
    }

    pub(super) fn write_receipt(&self, env: &mut Env<'_>, receipt: Receipt) {
        self.write_receipt_within(env, receipt, Duration::ZERO);
    }

    /// A receipt goes to this node's disk and its buddy's, and a costly one to cluster-0 too.
    pub(super) fn write_receipt_within(&self, env: &mut Env<'_>, receipt: Receipt, delay: Duration) {
        let (view, mut nodes) = (&env.core.view, smallvec::SmallVec::<[_; 3]>::from_elem(env.me, 1));
        nodes.extend(self.buddy(env));
        let is_costly = receipt.elapsed >= env.core.config.tuning.costly;
        if is_costly && !nodes.iter().any(|&node| view.is_candidate(node)) {
            if let Some(to) = view.candidate_for(env.me).filter(|_| view.is_large()) {
                let record =
                    journal::encode(Book::Receipts(receipt.job, self.epoch), std::slice::from_ref(&receipt));
                env.core.tribute.add((to, receipt.job, self.epoch), record);
            } else {
                let turn = receipt.subject.lineage() as usize % view.candidates().count().max(1);
                nodes.extend(view.candidates().nth(turn).map(|member| member.id));
            }
        }
        nodes
            .into_iter()
            .for_each(|node| env.core.journal.write(node, self.epoch, receipt.clone(), env.now + delay));
    }

    /// A recovery from the checkpoint reads no earlier book, and these closures have yet to be reached.
    pub(super) fn carry_receipts_over(&self, env: &mut Env<'_>) {
        let unused = self.recalls.archive.unused().chain(self.recalls.unadopted.values());
        let own = unused
            .filter(|receipt| receipt.job == self.id.job && !matches!(receipt.verdict, Verdict::Running));
        own.for_each(|receipt| self.write_receipt(env, receipt.clone()));
    }

    pub(super) fn unused_receipts(&self) -> usize {
        self.recalls.archive.unused().filter(|receipt| receipt.job == self.id.job).count()
    }

    /// Sends this site's running attempts and blocks to their homes, and has its receipts read.
    pub(super) fn gather(&mut self, env: &mut Env<'_>) {
        let (job, resumes) = (self.id.job, self.admission.reuse != Reuse::Nothing);
        // Those that have finished by now are in the books.
        self.recalls.unadopted.clear();
        let running =
            self.running.values().filter_map(|attempt| attempt.adoptable()).chain(self.adoptable_loans());
        let running = running.map(|(subject, generation)| Receipt {
            generation,
            ..self.receipt(env, subject, Duration::ZERO, Verdict::Running)
        });
        let running = Vec::from_iter(running);
        let is_shunned = |stored: &Stored| {
            self.admission.setbacks.iter().any(|s| (s.block.holder, s.block.id) == (env.me, stored.id))
        };
        let blocks = env.core.stock.blocks((!resumes).then_some(job)).map(|(stored, _)| stored);
        let offers = blocks.filter(|stored| stored.lineage != 0 && !is_shunned(stored));
        let offers = Vec::from_iter(offers.map(|stored| stored.at(env.me, Custody::Counted)));
        offers.iter().for_each(|stored| self.holdings.enter(stored));
        self.file(env, running, offers);

        env.core.journal.flush(env.me, &mut env.core.outbox, env.out);
        let since = self.admission.base.map_or(0, |(_, epoch)| epoch);
        let books = env.core.journal.books(|of, epoch| if of == job { epoch >= since } else { resumes });
        self.recalls.is_reading = true;
        env.core.chores.read(Wait::Receipts(self.id), books, resumes, env.out);
    }

    pub fn file_receipts(&mut self, env: &mut Env<'_>, books: Vec<(Book, Vec<u8>)>) {
        self.recalls.is_reading = false;
        for (book, bytes) in books {
            if self.is_live() && !env.has_bug(PlantedBug::IgnoreReceipts) {
                let mut receipts = journal::decode(book, &bytes, env.out);
                receipts.retain(|receipt| match &receipt.verdict {
                    Verdict::Made(made) if self.gang_failure(made).is_some() => receipt.job == self.id.job,
                    Verdict::Made(_) => self.believes(env, receipt.node),
                    Verdict::Failed(..) if self.is_dry() => true,
                    _ => receipt.job == self.id.job,
                });
                receipts.retain(|receipt| receipt.node == env.me || !self.is_with_its_maker(receipt));
                self.file(env, receipts, Vec::new());
            }
        }
    }

    /// In a large network, where sending its copies too would double the cost of a recovery: whether the node that wrote a
    /// receipt is sure to send it.
    fn is_with_its_maker(&self, receipt: &Receipt) -> bool {
        let since = self.admission.base.map_or(0, |(generation, _)| generation);
        self.roster.is_large()
            && receipt.job == self.id.job
            && !receipt.reused
            && self
                .roster
                .member(receipt.node)
                .is_some_and(|maker| maker.joined.max(since) <= receipt.generation)
    }

    pub(super) fn file_at(&mut self, env: &mut Env<'_>, home: NodeId, message: JobMessage) {
        self.recalls.unfiled = self.recalls.unfiled.wrapping_add(1);
        env.route(self.id, home, message);
    }

    pub(super) fn take_file(&mut self, receipts: Vec<Receipt>, offers: Vec<Arc<Stored>>) {
        let reuse = self.admission.reuse;
        if self.recalls.known.is_empty() {
            self.recalls.known = self.signatures().rules().map(|(rule, _)| rule).collect();
        }
        for receipt in receipts {
            let is_known = self.recalls.known.contains(&receipt.subject.rule);
            self.recalls.archive.file(self.id.job, receipt, is_known, reuse);
        }
        offers.iter().for_each(|stored| self.recalls.archive.offer(stored));
        self.recalls.unfiled = self.recalls.unfiled.wrapping_sub(1);
    }

    pub(super) fn recall_for(&mut self, rules: &[RuleId]) {
        if !rules.is_empty() || self.is_dry() {
            self.recalls.rules = vec![self.is_dry(); self.published_row() + 1];
            // A published closure may be one with a closure of the plan.
            self.recalls.rules[self.wiring.queries.len()] = true;
            rules
                .iter()
                .for_each(|&rule| self.recalls.rules.get_mut(rule).into_iter().for_each(|asks| *asks = true));
        }
    }

    pub(super) fn recalled_rules(&self) -> Vec<RuleId> {
        (0..self.recalls.rules.len()).filter(|&rule| self.recalls.rules[rule]).collect()
    }

    /// Whether the work's closures have yet to ask for a receipt.
    pub(super) fn must_ask(&self, work: &Work) -> bool {
        let (rule, action) = work.parts();
        self.recalls.rules.get(rule) == Some(&true)
            && !matches!(work, Work::Closure(closure) if closure.course != Course::Fresh)
            && !work.form(&self.wiring).stays_here(action)
            && !system::fits(&work.form(&self.wiring).rule.code, action.inputs())
    }

    pub(super) fn ask_for_receipt(&mut self, env: &mut Env<'_>, closure: Closure) {
        let subject = self.subject(env, &closure);
        // Of a loop's results, only the last are kept.
        let whole = (closure.form(&self.wiring).rule.options.keep && closure.tie.is_none())
            || self.admission.strict.contains(&closure.rule);
        self.recalls.asks += 1;
        self.recalls.asked.insert(self.recalls.asks, closure);
        let can_wait = self.recalls.pending() > URGENT_ASKS_MAX;
        let recall =
            JobMessage::Recall { asker: env.me, number: self.recalls.asks, subject, whole, can_wait };
        env.route(self.id, self.home_of(subject.lineage()), recall);
    }

    pub(super) fn take_recollection(&mut self, env: &mut Env<'_>, number: u64, found: Recollection) {
        let Some(mut closure) = self.recalls.asked.remove(&number) else { return };
        closure.course = if found.strike.is_some() { Course::Alone } else { Course::Asked };
        match (found.receipt, found.strike, found.why) {
            (Some(Receipt { verdict: Verdict::Running, node, .. }), ..) => {
                env.route(self.id, node, JobMessage::Adopt(Box::new(closure)))
            }
            (Some(receipt), ..) => self.replay(env, closure, receipt, found.is_lone, found.copies),
            (None, _, Some(why)) if self.is_dry() => {
                self.foresee(env, closure.rule, &closure, why.text());
                self.lose(env, closure, Cause::Broken, Stage::Ready);
            }
            (None, Some((node, true)), _) => {
                env.branch("a closure fails for killing its node");
                let cause = format!(
                    "it seems to kill its node: one was lost while it ran, and then node {node} while it ran alone"
                );
                let (fault, subject) = (Fault::new(cause), self.subject(env, &closure));
                self.write_receipt(
                    env,
                    self.receipt(env, subject, Duration::ZERO, Verdict::Failed(Box::new(fault.clone()), 2)),
                );
                self.give_up(env, Closure { tries: 2, ..closure }, fault);
            }
            (None, ..) => self.place(env, Work::Closure(closure)),
        }
    }

    /// Ends a closure as its receipt says.
    pub(super) fn replay(
        &mut self,
        env: &mut Env<'_>,
        mut closure: Closure,
        mut receipt: Receipt,
        is_lone: bool,
        copies: BTreeMap<BlockId, Vec<NodeId>>,
    ) {
        env.note(self.id, || Step::recalled(&closure));
        if receipt.job != self.id.job {
            let subject = self.subject(env, &closure);
            receipt = Receipt { subject, job: self.id.job, generation: 0, reused: true, ..receipt };
        }
        let is_lone = is_lone && !self.is_with_its_maker(&receipt);
        if is_lone && !self.is_dry() && (receipt.generation == 0 || self.buddy(env).is_some()) {
            self.write_receipt(env, receipt.clone());
        }
        match receipt.verdict {
            Verdict::Made(mut made) => {
                // What it published may no longer suit the program.
                let Ok(published) = self.check_results(&closure, &made) else {
                    return self.place(env, Work::Closure(closure));
                };
                self.leave_dormant(env, &mut closure, &mut made);
                env.note(self.id, || Step::finished(&closure, &made));
                let recalled = Some((receipt.node, receipt.reused));
                self.succeed_with(
                    env,
                    closure,
                    made,
                    published,
                    Credit { elapsed: receipt.elapsed, recalled, copies },
                );
            }
            Verdict::Failed(fault, tries) => {
                self.fail_at(env, Closure { tries, ..closure }, *fault, receipt.node)
            }
            _ => self.place(env, Work::Closure(closure)),
        }
    }

    /// In a dry run: lists a closure as one that would run, and with it the makers of its absent inputs.
    pub(super) fn foresee(&mut self, env: &mut Env<'_>, reader: RuleId, closure: &Closure, why: &str) {
        let Form { plan, id, .. } = closure.form(&self.wiring);
        self.tally.foresee(closure.rule, || Foreseen {
            results: plan.show_results(id, &closure.binding),
            closure: plan.show_closure(id, &closure.binding),
            why: why.to_owned(),
        });
        self.need_inputs(env, reader, &closure.action);
    }

    fn signatures(&self) -> &Signatures {
        self.signatures.get_or_init(|| {
            Signatures::new(&self.wiring.plan, &self.admission.code_files).on(&self.admission.terms)
        })
    }

    /// A dry run has all receipts in one place, where those of a closure's earlier forms can be found too. In a large
    /// network a street has one home, or each message would travel alone. That needs the rules to be those of the receipts.
    fn home_of(&self, lineage: u64) -> NodeId {
        match self.admission.reuse {
            Reuse::DryRun => self.admission.origin,
            Reuse::Nothing if self.roster.is_large() => self.roster.home(by_street(lineage)),
            _ => self.roster.home(by_key(lineage)),
        }
    }

    fn file(&mut self, env: &mut Env<'_>, receipts: Vec<Receipt>, offers: Vec<Arc<Stored>>) {
        let mut rules = FxHashMap::<_, Vec<_>>::default();
        if !receipts.is_empty() {
            self.signatures()
                .rules()
                .enumerate()
                .for_each(|(rule, (_, code))| rules.entry(code).or_default().push(rule));
            // Of equal closures, the one that wins the claim need not be the one that ran.
            let is_shared = |id: &usize| merges(&self.wiring, &self.wiring.plan.rules[*id]);
            let published = self.published_row();
            rules.values_mut().filter(|ids| ids.iter().any(is_shared)).for_each(|ids| ids.push(published));
            rules.insert(PUBLISHED, (0..published).filter(is_shared).chain([published]).collect());
        }
        let mut parcels = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for receipt in receipts {
            let Some(rules) =
                rules.get_mut(&receipt.subject.code).map(mem::take).or(self.is_dry().then(Vec::new))
            else {
                continue;
            };
            self.recalls.found.extend(rules);
            parcels.entry(self.home_of(receipt.subject.lineage())).or_default().0.push(receipt);
        }
        offers
            .into_iter()
            .for_each(|stored| parcels.entry(self.home_of(stored.lineage)).or_default().1.push(stored));
        for (home, (mut receipts, mut offers)) in parcels {
            while !receipts.is_empty() || !offers.is_empty() {
                let receipts =
                    Vec::from_iter(receipts.drain(receipts.len().saturating_sub(RECEIPTS_PER_MESSAGE)..));
                self.file_at(env, home, JobMessage::File { receipts, offers: mem::take(&mut offers) });
            }
        }
    }
}
