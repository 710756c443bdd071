//! Announcing a block at the job's own level: to the sites that decide its readers, to loops, to the commons and to
//! the catalog.

use ride_closure::{Card, Family, Name, Role, RuleId, Value};
use ride_index::{Level, Route, Source};

use super::commons::Errand;
use super::echo::Credit;
use super::holdings::Hold;
use super::lease::{Item, Lease, Marks};
use super::lexicon::spell;
use super::scope::Tiding;
use super::tie::ScopeId;
use super::work::Weight;
use super::{Env, Gather, Job};
use crate::catalog::{Listed, Maker};
use crate::memory::{Fate, Stage};
use crate::message::JobMessage;
use crate::stock::Worth;
use crate::{Block, Step};

/// A block, and what keeps it until its readers are counted.
pub(super) enum Supply<'a> {
    Skipped,
    /// Its holder waits to hear of its readers.
    Fresh(Block, Worth, &'a Credit),
    Leased(Lease),
}

pub(super) struct Notice<'a> {
    /// What the messages count as work of.
    pub row: RuleId,
    pub source: Source,
    pub marks: &'a Marks,
    /// The place of a published maker.
    pub place: Option<&'a str>,
}

/// Who has been handed the block so far.
#[derive(Default)]
struct Readers {
    closures: u64,
    rules: Vec<RuleId>,
    tokens: Weight,
}

impl From<Option<Lease>> for Supply<'_> {
    fn from(lease: Option<Lease>) -> Self {
        lease.map_or(Self::Skipped, Self::Leased)
    }
}

impl Job {
    /// Sends a block, or the news that it is skipped, to every place where a closure may wait for it.
    pub(super) fn announce(
        &mut self,
        env: &mut Env<'_>,
        name: Name,
        supply: Supply<'_>,
        notice: &Notice<'_>,
    ) {
        let (block, fresh, mut readers) = self.take_supply(env, supply);
        let is_last = self.wiring.is_last(&name, notice.source);
        let keep = notice.marks.keep && is_last && block.is_some() && !self.is_dry();
        if let Some(block) = &block {
            let by = if let Source::Loop(id) = notice.source { Some(id) } else { None };
            env.note(self.id, || Step::Made { by, name: name.clone(), block: block.clone() });
            self.list(env, &name, block, notice, keep);
        }
        if let (Source::Loop(rule), true) = (notice.source, is_last) {
            let stage = Stage::Carried(Box::new((name.clone(), block.as_ref().map(Block::size))));
            self.memory.note(Fate::new(rule, <_>::default(), stage));
        }
        self.spread(env, (&name, &name), &block, notice, &mut readers);
        if is_last {
            self.offer_to_finds(env, &name, &block, notice, &mut readers);
        }
        let is_open = *self.wiring.plan.role(name.family) == Role::Open;
        let is_common = (is_open && is_last) || (keep && self.lexicon.revocable.contains(&name.family));
        if is_common {
            let item = self.lend(env, &block, &Marks { keep, ..Marks::default() }, &mut readers);
            self.send_errand(env, notice.row, self.home_of_name(&name), Errand::Shelve(name.clone(), item));
        } else if let Some(block) = block.as_ref().filter(|_| keep) {
            self.keep_result(env, notice.row, name.clone(), block.clone());
        }
        self.count_readers(
            env,
            notice.row,
            is_last.then_some(name),
            block,
            fresh,
            readers,
            keep && !is_common,
        );
    }

    /// Takes the last value of a name that lasted one round, which has no readers but `find` inputs and the user.
    pub(super) fn leave_behind(&mut self, env: &mut Env<'_>, name: Name, lease: Lease, notice: &Notice<'_>) {
        let (block, _, mut readers) = self.take_supply(env, Supply::Leased(lease));
        let keep = notice.marks.keep && !self.is_dry();
        if let Some(block) = &block {
            self.list(env, &name, block, notice, keep);
            if keep {
                self.keep_result(env, notice.row, name.clone(), block.clone());
            }
        }
        self.offer_to_finds(env, &name, &block, notice, &mut readers);
        self.count_readers(env, notice.row, None, block, None, readers, keep);
    }

    /// Turns a fresh block into a lease, for a scope.
    pub(super) fn lease_fresh(
        &mut self,
        env: &mut Env<'_>,
        row: RuleId,
        block: Block,
        fresh: (Worth, &Credit),
    ) -> Lease {
        if block.counted().is_none() {
            return Lease::new(block, 0);
        }
        let (token, supply) = (self.draw(env), Supply::Fresh(block.clone(), fresh.0, fresh.1));
        let (counted, fresh, readers) = self.take_supply(env, supply);
        self.count_readers(env, row, None, counted, fresh, Readers { tokens: token, ..readers }, false);
        Lease::new(block, token)
    }

    fn take_supply<'a>(
        &mut self,
        env: &Env<'_>,
        supply: Supply<'a>,
    ) -> (Option<Block>, Option<(Worth, &'a Credit)>, Readers) {
        match supply {
            Supply::Skipped => (None, None, Readers::default()),
            Supply::Fresh(block, worth, credit) => {
                if let Some(stored) = block.counted().filter(|stored| stored.holder == env.me) {
                    self.holdings.enter(stored);
                }
                (Some(block), Some((worth, credit)), Readers::default())
            }
            Supply::Leased(lease) => {
                let (block, owed) = lease.into_parts();
                (Some(block), None, Readers { tokens: owed.wrapping_neg(), ..Readers::default() })
            }
        }
    }

    #[expect(clippy::too_many_arguments, reason = "these are the parts of one message")]
    fn count_readers(
        &mut self,
        env: &mut Env<'_>,
        row: RuleId,
        name: Option<Name>,
        block: Option<Block>,
        fresh: Option<(Worth, &Credit)>,
        Readers { closures, rules, tokens }: Readers,
        keep: bool,
    ) {
        let Some(stored) = block.as_ref().and_then(Block::counted) else { return };
        let copies = fresh.and_then(|(_, credit)| credit.copies.get(&stored.id)).cloned().unwrap_or_default();
        let worth = fresh.map_or(Worth::Nothing, |(worth, _)| worth);
        let hold =
            Hold { block: stored.id, name, reads: closures, shared: rules, tokens, copies, worth, keep };
        if stored.holder == env.me {
            return self.hold(env, hold);
        }
        self.tally.of(row).opened += 1;
        env.route(self.id, stored.holder, JobMessage::Hold(row, Box::new(hold)));
    }

    fn lend(&mut self, env: &Env<'_>, block: &Option<Block>, marks: &Marks, readers: &mut Readers) -> Item {
        let token = self.draw(env);
        readers.tokens = readers.tokens.wrapping_add(token);
        Item { lease: block.clone().map(|block| Lease::new(block, token)), marks: marks.clone() }
    }

    /// Sends the block to the readers of the first name, whose gathers know it by the second.
    fn spread(
        &mut self,
        env: &mut Env<'_>,
        (name, entry): (&Name, &Name),
        block: &Option<Block>,
        notice: &Notice<'_>,
        readers: &mut Readers,
    ) {
        let (wiring, maker) = (self.wiring.clone(), notice.row);
        let is_counted = block.as_ref().is_some_and(|block| block.counted().is_some());
        wiring.route(Level::default(), name, Some(notice.source), 0..usize::MAX, |port, route| {
            match route {
                Route::Closure { .. } => readers.closures += 1,
                // Such a rule has let go of its tables, and will not do so again.
                Route::Table { .. } | Route::Tables if self.complete[port.rule] => {
                    return self.share(env, maker, port, entry.clone(), block.clone(), None);
                }
                Route::Table { .. } | Route::Tables => readers.rules.extend(is_counted.then_some(port.rule)),
                Route::Loop => {}
            }
            let (home, message) = match route {
                Route::Closure { binding, key, sole_trigger } => {
                    let home = if sole_trigger && (self.is_home || wiring.is_only_input(port)) {
                        env.me
                    } else {
                        self.roster.home(key)
                    };
                    let (name, block) = (wiring.is_gather(port).then(|| entry.clone()), block.clone());
                    if home == env.me {
                        return self.deliver(env, port, binding, name, block);
                    }
                    if self.roster.is_large() && wiring.is_wide(port, &binding) {
                        return self.send_entry(
                            env.now,
                            Gather { home, maker, port, binding },
                            entry.clone(),
                            block,
                        );
                    }
                    (home, JobMessage::Deliver { maker, port, binding, name, block })
                }
                Route::Table { key } => (
                    self.roster.home(key),
                    JobMessage::Share {
                        maker,
                        port,
                        name: entry.clone(),
                        block: block.clone(),
                        flood: false,
                    },
                ),
                Route::Tables => {
                    return self.share(env, maker, port, entry.clone(), block.clone(), Some(env.me));
                }
                Route::Loop => {
                    let (scope, item) =
                        (ScopeId::Loop(port.rule), self.lend(env, block, notice.marks, readers));
                    let host = self.roster.home(scope.key());
                    return self.tell(env, maker, (host, scope), Tiding::Import(name.clone(), item));
                }
            };
            self.tally.of(maker).opened += 1;
            env.route(self.id, home, message);
        });
    }

    /// A `find` is a gather, whose entries are the blocks that match as they come.
    fn offer_to_finds(
        &mut self,
        env: &mut Env<'_>,
        name: &Name,
        block: &Option<Block>,
        notice: &Notice<'_>,
        readers: &mut Readers,
    ) {
        let is_wanted = !notice.marks.labels.is_empty()
            && !self.lexicon.finds.is_empty()
            && !self.lexicon.is_renewed(&self.wiring.plan, name.family);
        let Some(size) = block.as_ref().filter(|_| is_wanted).map(Block::size) else { return };
        let (wiring, lexicon) = (self.wiring.clone(), self.lexicon.clone());
        let (plan, (family, segments)) = (&wiring.plan, spell(&wiring.plan, name));
        let card = Card {
            job: self.id.job.0,
            family: family.to_owned(),
            segments: segments.into(),
            labels: notice.marks.labels.clone(),
            size: Some(size),
            maker: notice.place.map_or_else(|| plan.show_closure(notice.marks.maker, &[]), str::to_owned),
            ..Card::default()
        };
        let whole = |find: Family| Name {
            family: find,
            segments: [Value::text(family)].into_iter().chain(segments.iter().cloned()).collect(),
        };
        for &(find, _) in lexicon.finds.iter().filter(|(_, search)| search.matches_labels(&card)) {
            let any = Name { family: find, segments: smallvec::smallvec![Value::Int(0)] };
            self.spread(
                env,
                (&any, &whole(find)),
                block,
                &Notice { source: Source::Made, ..*notice },
                readers,
            );
        }
    }

    fn keep_result(&mut self, env: &mut Env<'_>, row: RuleId, name: Name, block: Block) {
        self.require(env, row, &block);
        self.memory.kept.push((name, block));
    }

    fn list(&mut self, env: &mut Env<'_>, name: &Name, block: &Block, notice: &Notice<'_>, keep: bool) {
        let (plan, labels) = (&self.wiring.plan, &notice.marks.labels);
        if *plan.role(name.family) == Role::Hidden || self.is_dry() {
            return;
        }
        let maker = notice.place.map_or(Maker::Rule(notice.marks.maker), |place| Maker::Place(place.into()));
        // What an `unlink` makes again is later than what any loop made of the old name.
        let after_loop = if let Source::Loop(id) = notice.source { id + 1 } else { 0 };
        let version = self.lexicon.renewals(name.family) * (plan.rules.len() + 1) + after_loop;
        let version = u32::try_from(version).unwrap_or(u32::MAX);
        let buddy = (keep || !labels.is_empty()).then(|| self.buddy(env)).flatten();
        let listed = Listed { plan, name, size: block.size(), maker, labels, keep, buddy, version };
        env.core.catalog.add(self.id, listed);
    }
}
