//! Closures that change the graph as they end: publishers and `unlink`.
//!
//! Such a closure stays open until other sites have acknowledged what it set up. Its results come only then, so
//! whatever follows from them finds its publication subscribed, or its names unlinked.

use std::collections::BTreeMap;
use std::sync::Arc;

use ride_closure::{Binding, Code, Name, Plan, Publisher, Role, RuleId, Segment, Template, Value, publish};
use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

use super::commons::Errand;
use super::echo::Credit;
use super::lease::{Fruit, Lease, Marks};
use super::scope::Birth;
use super::tie::Tie;
use super::work::Closure;
use super::{Env, Job};
use crate::message::JobMessage;
use crate::{Block, Fault, Input, Made, PlantedBug};

/// Each of these waits in memory for the next one's result.
const DEPTH_MAX: u32 = 1_000_000;

/// The site that waits for an acknowledgement, and its number for it.
pub(crate) type Ack = (NodeId, u64);

#[derive(Default)]
pub(super) struct Pending {
    last: u64,
    closures: BTreeMap<u64, Ending>,
}

struct Ending {
    closure: Closure,
    made: Vec<Made>,
    credit: Credit,
    handed: Vec<usize>,
    awaited: usize,
    /// Until its leases are acknowledged.
    birth: Option<Box<Birth>>,
}

/// A result that a closure has handed to its publication or its tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Heir {
    pub row: RuleId,
    pub binding: Binding,
    pub tie: Option<Box<Tie>>,
    pub position: usize,
    pub is_optional: bool,
    pub marks: Marks,
    /// Whether `why` can tell what became of it from the closures that it was handed to.
    #[serde(default)]
    pub is_explained: bool,
}

impl Job {
    /// Compiles what a closure has published. A fault is the closure's.
    pub(super) fn read_publication(
        &self,
        closure: &Closure,
        made: &[Made],
        text: &str,
    ) -> Result<Plan, Fault> {
        let (form, program) = (closure.form(&self.wiring), &self.wiring.plan);
        let is_written = |made: &Made| made.blocks().next().is_some();
        let written = Vec::from_iter(made.iter().map(is_written));
        let publisher = Publisher {
            plan: form.plan,
            rule: form.id,
            binding: &closure.binding,
            alternative: closure.action.alternative(),
            written: &written,
            setting: closure.setting().map_or(program, |setting| &setting.plan),
            is_closed: &|family| self.lexicon.is_closed(program, family),
        };
        let plan = publish(text, &publisher)
            .map_err(|why| Fault::new(format!("what it published is refused: {why}")))?;
        let handed = handed(&plan);
        for (position, (result, made)) in form.rule.results.iter().zip(made).enumerate() {
            if matches!(made, Made::Unwritten) && !result.optional && !handed.contains(&position) {
                let local = result.local.render(&closure.binding).unwrap_or_default();
                return Err(Fault::new(format!(
                    "the code did not write {local}, and no closure that it published makes `@{local}`"
                )));
            }
        }
        if !handed.is_empty() && closure.tie.as_ref().is_some_and(|tie| tie.depth >= DEPTH_MAX) {
            return Err(Fault::new(format!(
                "results are handed on through more than {DEPTH_MAX} publications"
            )));
        }
        Ok(plan)
    }

    /// Ends a closure whose code succeeded, together with what it published.
    pub(super) fn succeed_with(
        &mut self,
        env: &mut Env<'_>,
        mut closure: Closure,
        made: Vec<Made>,
        plan: Option<Plan>,
        credit: Credit,
    ) {
        let Some(plan) = plan.filter(|plan| !plan.rules.is_empty()) else {
            return self.succeed(env, closure, made, &credit);
        };
        env.branch("a closure publishes");
        let (ack, handed, wiring) = (self.next_ack(env), handed(&plan), self.wiring.clone());
        let (mut given, mut awaited) = (Vec::new(), 0);
        for (&family, role) in &plan.roles {
            let mut lease = |block: &Block| self.lease_held(env, block, ack, &mut awaited);
            let fruit = match *role {
                Role::Input(position) => {
                    let group = closure.form(&wiring).rule.alternatives.get(closure.action.alternative());
                    match closure
                        .action
                        .inputs()
                        .get(position)
                        .zip(group.and_then(|group| group.get(position)))
                    {
                        Some((Input::One(block), _)) => Fruit::One(lease(block)),
                        Some((Input::Many(entries), template)) => Fruit::Many(
                            entries.iter().map(|(name, b)| (gathered(template, &name), lease(b))).collect(),
                        ),
                        None => continue,
                    }
                }
                Role::Result(position) if !handed.contains(&position) => match made.get(position) {
                    Some(Made::One(block)) => Fruit::One(lease(block)),
                    Some(Made::Many(entries)) => Fruit::Many(
                        entries
                            .iter()
                            .map(|(last, b)| (smallvec::smallvec![Value::text(last)], lease(b)))
                            .collect(),
                    ),
                    _ if closure.form(&wiring).rule.results[position].template.is_many() => {
                        Fruit::Many(Vec::new())
                    }
                    _ => Fruit::Skipped,
                },
                _ => continue,
            };
            given.push((family, fruit));
        }
        let (lineage, marks) = (self.lineage_below(&closure), self.marks(&closure, &made));
        let heirs =
            Vec::from_iter(handed.iter().map(|&position| self.heir(&mut closure, position, marks.clone())));
        let depth = closure.tie.as_ref().filter(|_| !heirs.is_empty()).map_or(0, |tie| tie.depth + 1);
        let birth =
            Birth { plan: Arc::new(plan), setting: closure.setting().cloned(), lineage, depth, given, heirs };
        let birth = Some(Box::new(birth));
        self.go_on_ending(env, ack.1, Ending { closure, made, credit, handed, awaited, birth });
    }

    /// Keeps the closure's rule from being complete until the result at this position is handed back.
    pub(super) fn heir(&mut self, closure: &mut Closure, position: usize, marks: Marks) -> Heir {
        let is_optional = closure.form(&self.wiring).rule.results[position].optional;
        let bare = |tie: Box<Tie>| Box::new(Tie { recipe: None, setting: None, whole: None, ..*tie });
        let tie = closure.tie.as_mut().map(|tie| bare(tie.split()));
        if tie.is_none() {
            self.tally.promise(closure.rule, 1);
        }
        let (row, binding) = (closure.rule, closure.binding.clone());
        Heir { row, binding, tie, position, is_optional, marks, is_explained: false }
    }

    fn next_ack(&mut self, env: &Env<'_>) -> Ack {
        self.pending.last += 1;
        (env.me, self.pending.last)
    }

    /// Runs a closure whose code is `unlink`. Its readers in the text have their own reads, so only the commons must
    /// let go. The names of a round are not there.
    pub(super) fn unlink(&mut self, env: &mut Env<'_>, closure: Closure) {
        let wiring = self.wiring.clone();
        let form = closure.form(&wiring);
        let positions = if let Code::Unlink(positions) = &form.rule.code { &positions[..] } else { &[] };
        let mut parcels = BTreeMap::<_, Vec<_>>::new();
        for &position in positions.iter().filter(|_| form.rule.within.is_none()) {
            let template = &form.rule.alternatives[closure.action.alternative()][position];
            let is_revocable = closure.tie.is_none() && self.lexicon.revocable.contains(&template.family);
            if *form.plan.role(template.family) != Role::Open && !is_revocable {
                continue;
            }
            let names = match &closure.action.inputs()[position] {
                Input::One(_) => Vec::from_iter(template.name(&closure.binding)),
                Input::Many(entries) => {
                    entries.iter().map(|(name, _)| Name { family: template.family, ..name }).collect()
                }
            };
            for name in names {
                let name = if closure.tie.is_some() { self.lexicon.name(form.plan, name) } else { name };
                parcels.entry(self.home_of_name(&name)).or_default().push(name);
            }
        }
        let (ack, awaited) = (self.next_ack(env), parcels.len());
        for (home, names) in parcels {
            let by = form.plan.show_closure(form.id, &closure.binding).into();
            self.send_errand(env, closure.rule, home, Errand::Unlink { names, by, ack });
        }
        let made = Vec::from_iter(form.rule.results.iter().map(|_| Made::One(Block::inline(&[]))));
        let (credit, handed) = (Credit::default(), Vec::new());
        self.go_on_ending(env, ack.1, Ending { closure, made, credit, handed, awaited, birth: None });
    }

    pub(super) fn acknowledge(&mut self, env: &mut Env<'_>, (site, number): Ack) {
        env.route(self.id, site, JobMessage::Acknowledged(number));
    }

    pub(super) fn take_acknowledgement(&mut self, env: &mut Env<'_>, number: u64) {
        if let Some(ending) = self.pending.closures.remove(&number) {
            self.go_on_ending(env, number, Ending { awaited: ending.awaited - 1, ..ending });
        }
    }

    fn go_on_ending(&mut self, env: &mut Env<'_>, number: u64, mut ending: Ending) {
        if let Some(birth) = ending.birth.take_if(|_| ending.awaited == 0) {
            ending.awaited = self.found_publication(env, *birth, Some((env.me, number)));
        }
        if ending.awaited > 0 {
            self.pending.closures.insert(number, ending);
            return;
        }
        self.hand_in(env, ending.closure, ending.made, &ending.handed, &ending.credit);
    }

    /// Takes a lease on a block that a closure keeps from being freed for now.
    fn lease_held(&mut self, env: &mut Env<'_>, block: &Block, ack: Ack, awaited: &mut usize) -> Lease {
        let token = self.draw(env);
        match block.counted().filter(|_| !env.has_bug(PlantedBug::FreeWithoutLease)) {
            None => {}
            Some(stored) if stored.holder == env.me => {
                self.holdings.enter(stored);
                self.holdings.add_token(stored.id, token);
            }
            Some(stored) => {
                *awaited += 1;
                env.route(self.id, stored.holder, JobMessage::Lease { block: stored.id, token, ack });
            }
        }
        Lease::new(block.clone(), token)
    }
}

/// The positions of the publisher's results that a publication makes.
fn handed(plan: &Plan) -> Vec<usize> {
    let results = plan.rules.iter().flat_map(|rule| &rule.results);
    let position = |role: &Role| if let Role::Result(position) = *role { Some(position) } else { None };
    let mut handed = Vec::from_iter(results.filter_map(|result| position(plan.role(result.template.family))));
    handed.sort_unstable();
    handed.dedup();
    handed
}

/// The segments of an entry that its gather leaves open.
fn gathered(gather: &Template, entry: &Name) -> ride_closure::Values {
    let is_fixed = |position: usize| matches!(gather.segments.get(position), Some(Segment::One(_)));
    entry.segments.iter().enumerate().filter(|(n, _)| !is_fixed(*n)).map(|(_, value)| value.clone()).collect()
}
