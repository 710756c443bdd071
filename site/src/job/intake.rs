//! An open job's origin takes in what terminals add: it judges each addition, and starts those that it accepts.
//!
//! An addition is refused if a name that it lists is another closure's: by the text of the job's program or of an
//! earlier addition, or by a claim at the name's home. A `put` is a program of one `load`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ride_closure::{Code, Pattern, Plan};
use ride_overlay::{NodeId, View};

use super::claims::Rival;
use super::conductor::Conductor;
use super::listing::{Listed, Lists};
use super::origin::{Origin, Stage};
use super::scope::{Birth, Tiding};
use super::tie::{ScopeId, Setting};
use super::{Env, Job};
use crate::ledger::{Entry, JobNews};
use crate::message::JobMessage;
use crate::{Added, Block, PlantedBug, TypedName};

#[derive(Default)]
pub(super) struct Intake {
    /// Those that the ledger has accepted, and those that it has no verdict on, in order.
    accepted: VecDeque<Offer>,
    unjudged: VecDeque<Offer>,
    /// Whether an `unlink` makes the order of additions matter, so that each must settle before the next is repeated.
    is_ordered: bool,
    /// How many of the ledger's accepted ones it has seen, and the numbers of all.
    followed: usize,
    seen: BTreeSet<u64>,
    /// The one whose names the homes are being asked about, and how many have yet to answer.
    probed: Option<(Offer, Listed, usize)>,
    /// Those that have taken effect, in this generation or before its checkpoint.
    pub started: BTreeSet<u64>,
    pub settings: BTreeMap<u64, Arc<Setting>>,
    /// The blocks that they brought, by their numbers and paths.
    pub loads: BTreeMap<(u64, String), Block>,
    lists: Lists,
}

/// An addition, as a program.
struct Offer {
    token: u64,
    plan: Arc<Plan>,
    setting: Arc<Setting>,
    loads: Vec<(String, Block)>,
}

impl Intake {
    pub fn new(program: &Plan) -> Self {
        Self { is_ordered: unlinks(program), ..Self::default() }
    }

    fn is_due(&self, conductor: &Conductor) -> bool {
        match self.accepted.front() {
            Some(offer) => {
                !self.is_ordered || self.started.contains(&offer.setting.number) || conductor.has_settled()
            }
            None => self.probed.is_none() && !self.unjudged.is_empty(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.accepted.is_empty() && self.unjudged.is_empty() && self.probed.is_none()
    }

    pub fn follow(&mut self, entry: &Entry, view: &View) {
        let accepted = &entry.additions.accepted[self.followed.min(entry.additions.accepted.len())..];
        self.followed += accepted.len();
        let numbers = accepted.iter().map(|&number| (number, true));
        for (number, is_accepted) in numbers.chain(entry.unjudged().map(|number| (number, false))) {
            if let Some(mut offer) =
                self.seen.insert(number).then(|| Offer::new(entry, view, number)).flatten()
            {
                self.loads.extend(offer.loads.drain(..).map(|(path, block)| ((number, path), block)));
                self.is_ordered |= unlinks(&offer.plan);
                self.settings.insert(number, offer.setting.clone());
                if is_accepted { &mut self.accepted } else { &mut self.unjudged }.push_back(offer);
            }
        }
    }
}

impl Offer {
    fn new(entry: &Entry, view: &View, number: u64) -> Option<Self> {
        let ((deposit, addition), generation) = (entry.addition(number)?, entry.generation.as_ref()?.number);
        let locate = |block: &Block| deposit.locate(view, block, generation);
        let (plan, code_files, loads) = match &addition.content {
            Added::Block(name, block) => {
                (Arc::new(put(name)), Vec::new(), vec![(String::new(), locate(block))])
            }
            Added::Program { plan, code_files, loads } => (
                plan.clone(),
                code_files.iter().map(locate).collect(),
                loads.iter().map(|(path, block)| (path.clone(), locate(block))).collect(),
            ),
        };
        let bare =
            Plan { code_files: plan.code_files.clone(), params: plan.params.clone(), ..Plan::default() };
        let setting = Arc::new(Setting { number, plan: bare, code_files: code_files.into() });
        Some(Self { token: addition.token, plan, setting, loads })
    }
}

impl Job {
    pub(super) fn has_intake(&self) -> bool {
        let origin = self.origin.as_ref().filter(|_| self.is_running() && !self.frozen);
        origin.is_some_and(|origin| {
            matches!(origin.stage, Stage::Working) && origin.intake.is_due(&origin.conductor)
        })
    }

    pub(super) fn take_in(&mut self, env: &mut Env<'_>) {
        while self.has_intake()
            && let Some(Origin { intake, conductor, .. }) = self.origin.as_deref_mut()
        {
            if let Some(offer) = intake.accepted.pop_front() {
                let listed = intake.lists.list(
                    &offer.plan,
                    &offer.setting.code_files,
                    &self.lexicon,
                    (&self.wiring, &self.admission.code_files),
                );
                conductor.stir();
                if !env.has_bug(PlantedBug::ForgetAdditions) {
                    self.start_addition(env, offer, listed);
                }
            } else if let Some(offer) = intake.unjudged.pop_front() {
                self.judge_addition(env, offer);
            }
        }
        if let Some(Origin { intake, conductor, .. }) = self.origin.as_deref_mut() {
            conductor.is_watched = !intake.accepted.is_empty();
        }
    }

    fn judge_addition(&mut self, env: &mut Env<'_>, mut offer: Offer) {
        if env.has_bug(PlantedBug::RefuseNews) {
            Arc::make_mut(&mut offer.plan).is_news = false;
        }
        let (number, plan) = (offer.setting.number, &self.wiring.plan);
        let Some(origin) = &mut self.origin else { return };
        if let Err(fault) = offer.plan.validate() {
            return self.refuse_addition(env, number, fault);
        }
        let lists = &mut origin.intake.lists;
        let listed = lists.list(
            &offer.plan,
            &offer.setting.code_files,
            &self.lexicon,
            (&self.wiring, &self.admission.code_files),
        );
        // The checkpoint was logged before its verdict.
        if origin.intake.started.contains(&number) {
            return self.accept(env, offer, listed);
        }
        let saved = || {
            listed.paths().find_map(|(path, owner)| {
                let rival = origin.saved.get(path).filter(|rival| !owner.is_equal(rival))?;
                Some(format!(
                    "two closures would save to {path}: {}, and {}",
                    rival.show(plan),
                    owner.show(plan)
                ))
            })
        };
        if let Some(fault) = lists.fault(&listed).or_else(saved) {
            return self.refuse_addition(env, number, fault);
        }
        let mut parcels = BTreeMap::<NodeId, Vec<_>>::new();
        for (names, owner) in listed.names() {
            for home in self.homes_of_claim(names) {
                parcels.entry(home).or_default().push((names.clone(), owner.identity));
            }
        }
        if parcels.is_empty() {
            return self.accept(env, offer, listed);
        }
        let awaited = parcels.len();
        parcels
            .into_iter()
            .for_each(|(home, names)| env.route(self.id, home, JobMessage::Probe(number, names)));
        if let Some(origin) = &mut self.origin {
            origin.intake.probed = Some((offer, listed, awaited));
        }
    }

    /// Tells the origin of a closure that has claimed one of these names, unless it is equal to the one that wants it.
    pub(super) fn answer_probe(&mut self, env: &mut Env<'_>, number: u64, names: Vec<(Pattern, u64)>) {
        let rival = names.into_iter().find_map(|(names, identity)| {
            self.claims.register.rival(names).filter(|(_, rival)| identity == 0 || rival.identity != identity)
        });
        let rival = rival.map(|(names, owner)| Box::new((self.wiring.plan.show_pattern(&names), owner)));
        env.route(self.id, self.admission.origin, JobMessage::Probed(number, rival));
    }

    pub(super) fn take_probed(&mut self, env: &mut Env<'_>, number: u64, rival: Option<Rival>) {
        let Some(intake) = self.origin.as_mut().map(|origin| &mut origin.intake) else { return };
        match (intake.probed.take_if(|(offer, ..)| offer.setting.number == number), rival) {
            (None, _) => {}
            (Some(_), Some(rival)) => {
                let fault = format!(
                    "{} is the result of another closure: {}",
                    rival.0,
                    rival.1.show(&self.wiring.plan)
                );
                self.refuse_addition(env, number, fault)
            }
            (Some((offer, listed, 1)), None) => self.accept(env, offer, listed),
            (Some((offer, listed, awaited)), None) => intake.probed = Some((offer, listed, awaited - 1)),
        }
    }

    fn refuse_addition(&mut self, env: &mut Env<'_>, number: u64, fault: String) {
        env.branch("an addition is refused");
        if let Some(Intake { settings, loads, .. }) = self.origin.as_mut().map(|origin| &mut origin.intake) {
            settings.remove(&number);
            loads
                .extract_if((number, String::new())..(number + 1, String::new()), |_, _| true)
                .for_each(drop);
        }
        env.propose(self.id, JobNews::Judged(number, Err(fault)));
    }

    /// It starts before its terminal hears of that. If the verdict is never logged, this generation is lost too.
    fn accept(&mut self, env: &mut Env<'_>, offer: Offer, listed: Listed) {
        env.propose(self.id, JobNews::Judged(offer.setting.number, Ok(())));
        self.start_addition(env, offer, listed);
    }

    fn start_addition(
        &mut self,
        env: &mut Env<'_>,
        Offer { token, plan, setting, .. }: Offer,
        listed: Listed,
    ) {
        let (Some(origin), number) = (&mut self.origin, setting.number) else { return };
        origin.intake.lists.add(listed);
        if origin.intake.started.insert(number) {
            let scope = ScopeId::Publication(token);
            let host = if plan.rules.iter().all(|rule| rule.hidden) {
                env.me
            } else {
                self.roster.home(scope.key())
            };
            let birth = Birth {
                plan,
                setting: Some(setting),
                lineage: token,
                depth: 0,
                given: Vec::new(),
                heirs: Vec::new(),
            };
            self.tell(env, self.published_row(), (host, scope), Tiding::Found(Box::new(birth)));
        }
    }
}

fn unlinks(plan: &Plan) -> bool {
    plan.rules.iter().any(|rule| matches!(rule.code, Code::Unlink(_)))
}

pub(crate) fn put(name: &TypedName) -> Plan {
    let mut plan = Plan { file: "ride put".to_owned(), ..Plan::default() };
    plan.bring(&name.family, &name.segments, Some(""));
    plan
}
