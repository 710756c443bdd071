//! Demands: what a closure needs of a node, and the ways in which a node can meet that.
//!
//! Work is queued and stolen by demand, so a node is only ever given what it can run. A site floods each demand but the
//! plain one when it first meets it, so that the nodes which fit can ask for such work.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ride_closure::{Code, Options, Plan, Rule, RuleId, Value, count};
use ride_overlay::{DeviceKind, ISOLATION, Member, NodeId, View};
use serde::{Deserialize, Serialize};

use super::lease::stir;
use super::lending::bare;
use super::shortage::Shortage;
use super::tie::Form;
use super::work::{Closure, Work};
use super::{Env, Job};
use crate::PlantedBug;
use crate::berths::Order;
use crate::message::JobMessage;

/// The digest of a demand for one slot and nothing else.
pub(super) const PLAIN: u64 = 0;

const WAITS_SHOWN_MAX: usize = 4;
const SHORT_OF_TIME: &str = "has less time left";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Demand {
    pub cores: u32,
    pub memory: Option<u64>,
    pub gpus: u32,
    /// Its time limit, which must fit in the node's lifetime.
    pub time: Option<Duration>,
    pub tag: Option<String>,
    /// That of each code.
    pub executors: Vec<String>,
    pub is_confined: bool,
    /// Of the first rule that had it.
    pub place: String,
}

/// One code, on one kind of device.
#[derive(Clone, Debug)]
pub(super) struct Way {
    pub code: usize,
    pub order: Order,
    /// Whether it has a device to itself.
    pub has_device: bool,
}

pub(super) struct Demands {
    /// Those that the site has heard of, by their digests, each with this node's ways.
    known: BTreeMap<u64, (Demand, Vec<Way>)>,
    /// This node's, and at the origin every node's. None is empty.
    shortages: BTreeMap<NodeId, Shortage>,
}

impl Demand {
    fn new(form: &Form<'_>, try_number: u32, is_confined: bool) -> Self {
        let options = &form.rule.options;
        Self {
            cores: options.cores_for(try_number),
            memory: options.memory_for(try_number),
            gpus: options.gpus_for(try_number),
            time: options.time_for(try_number),
            tag: options.on.clone(),
            executors: executors(form.rule).map(str::to_owned).collect(),
            is_confined,
            place: form.plan.show_closure(form.id, &[]),
        }
    }

    pub fn fits(&self, member: &Member) -> bool {
        !self.ways(member).is_empty()
    }

    pub fn is_unmet(&self, view: &View) -> bool {
        !view.members().iter().any(|member| self.fits(member))
    }

    pub(super) fn ways(&self, member: &Member) -> Vec<Way> {
        let (gear, mut ways) = (&member.gear, Vec::new());
        let on_host = |executor: &String| executor == "linux" || gear.executors.contains(executor);
        let needs_device =
            |executor: &String| !on_host(executor) && !["c", "python"].contains(&executor.as_str());
        let way = |code, count, candidates: Vec<usize>| Way {
            code,
            has_device: count > 0
                && candidates.iter().any(|&device| gear.devices[device].kind != DeviceKind::Cpu),
            order: Order { cores: self.cores, memory: self.memory, devices: (count, candidates) },
        };
        for (code, executor) in
            self.executors.iter().enumerate().filter(|_| self.shortfall_for_any_code(member).is_none())
        {
            if on_host(executor) {
                let count = if self.executors.iter().any(needs_device) { 0 } else { self.gpus as usize };
                let gpus = (0..gear.devices.len())
                    .filter(|&device| count > 0 && gear.devices[device].kind == DeviceKind::Gpu);
                ways.push(way(code, count, gpus.collect()));
                continue;
            }
            // Devices of one model are as fast as each other.
            let mut models = BTreeMap::<_, Vec<_>>::new();
            for (place, device) in
                gear.devices.iter().enumerate().filter(|(_, d)| d.executors.contains(executor))
            {
                models.entry((device.kind, &device.name)).or_default().push(place);
            }
            ways.extend(models.into_iter().filter_map(|((kind, _), devices)| match kind {
                DeviceKind::Gpu => Some(way(code, self.gpus.max(1) as usize, devices)),
                DeviceKind::Cpu if self.gpus > 0 => None,
                _ => Some(way(code, 1, devices)),
            }));
        }
        ways.retain(|way| way.order.devices.0 <= way.order.devices.1.len());
        ways
    }

    fn shortfall_for_any_code(&self, member: &Member) -> Option<String> {
        if let Some(why) = member.gear.cannot_confine().filter(|_| self.is_confined) {
            return Some(format!("lacks {ISOLATION}: {why}"));
        }
        match (&self.tag, self.memory.zip(member.gear.memory)) {
            (Some(tag), _) if !member.tags.contains(tag) => Some("lacks that tag".to_owned()),
            _ if member.slots < self.cores => Some(format!("has {}", count(member.slots, "slot"))),
            (_, Some((wanted, has))) if has < wanted => Some(format!("has {} of memory", size(has))),
            _ if member.working_time().zip(self.time).is_some_and(|(has, wanted)| has < wanted) => {
                Some(SHORT_OF_TIME.to_owned())
            }
            _ => None,
        }
    }

    /// Such as `4 cores and 1 GPU`. Its `time` is told only `with_time`, since most nodes have no lifetime.
    pub fn needs(&self, with_time: bool) -> String {
        let executors = (self.executors != ["linux"]).then(|| format!("`{}`", self.executors.join("` or `")));
        let time = self.time.filter(|_| with_time).map(humantime::format_duration);
        let needs = [
            executors.map(|executors| format!("the executor {executors}")),
            (self.cores > 1).then(|| count(self.cores, "core")),
            self.memory.map(|bytes| format!("{} of memory", size(bytes))),
            (self.gpus > 0).then(|| count(self.gpus, "GPU")),
            self.tag.as_ref().map(|tag| format!("the tag {}", Value::text(tag).quoted())),
            time.map(|time| format!("{time} of its lifetime left")),
        ];
        let needs = Vec::from_iter(needs.into_iter().flatten());
        if needs.is_empty() { "a slot".to_owned() } else { needs.join(" and ") }
    }

    /// What it needs, and why the first few members will not do.
    pub(super) fn explain(&self, view: &View) -> String {
        let shortfall = |member: &Member| {
            let lacks = member.gear.lacks.iter().find(|(executor, _)| self.executors.contains(executor));
            let gpus =
                member.gear.devices.iter().filter(|device| device.kind == DeviceKind::Gpu).count() as u32;
            let why = self.shortfall_for_any_code(member).unwrap_or_else(|| match lacks {
                _ if self.fits(member) => SHORT_OF_TIME.to_owned(),
                Some((executor, why)) => format!("has no `{executor}`: {}", why.trim_end_matches('.')),
                None if gpus < self.gpus => format!("has {}", count(gpus, "GPU")),
                None => "has no such executor".to_owned(),
            });
            format!("; node {member} {why}")
        };
        let mut needs = self.needs(view.members().iter().any(|member| member.lifetime.is_some()));
        if self.is_confined && view.members().iter().any(|member| member.gear.cannot_confine().is_some()) {
            needs += &format!(" and {ISOLATION}");
        }
        view.members().iter().take(3).map(shortfall).fold(needs, |text, shortfall| text + &shortfall)
    }
}

/// The plain demand.
impl Default for Demand {
    fn default() -> Self {
        let executors = vec!["linux".to_owned()];
        Self {
            cores: 1,
            memory: None,
            gpus: 0,
            time: None,
            tag: None,
            executors,
            is_confined: false,
            place: String::new(),
        }
    }
}

impl Demands {
    pub fn new(me: &Member) -> Self {
        let known = [(PLAIN, (Demand::default(), Demand::default().ways(me)))].into();
        Self { known, shortages: BTreeMap::new() }
    }

    pub fn get(&self, digest: u64) -> &Demand {
        &self.known.get(&digest).unwrap_or(&self.known[&PLAIN]).0
    }

    pub fn ways(&self, digest: u64) -> &[Way] {
        self.known.get(&digest).map_or(&[], |(_, ways)| ways)
    }

    pub fn digests(&self) -> impl Iterator<Item = u64> + '_ {
        self.known.keys().copied()
    }

    /// For a joiner.
    pub fn news(&self) -> impl Iterator<Item = JobMessage> + '_ {
        self.known
            .iter()
            .skip(1)
            .map(|(&digest, (demand, _))| JobMessage::Demand(digest, Box::new(demand.clone())))
    }

    /// Returns whether that is news.
    pub fn note_shortage(&mut self, node: NodeId, shortage: Shortage) -> bool {
        let before = self.shortages.remove(&node).unwrap_or_default();
        let is_news = before != shortage;
        self.shortages.extend((!shortage.is_empty()).then_some((node, shortage)));
        is_news
    }

    /// What the rule's closures need, on some try, that no member has.
    pub fn lack(&self, rule: &Rule, view: &View) -> Option<String> {
        let mut known = digests(rule).filter(|digest| *digest != PLAIN && self.known.contains_key(digest));
        known
            .find(|&digest| !self.is_met(digest, None, view))
            .map(|digest| a_node_with(self.get(digest), view))
    }

    /// For each rule that `has_work`, what it lacks. The row after the last rule is that of published closures.
    pub fn unmet(&self, plan: &Plan, view: &View, has_work: impl Fn(RuleId) -> bool) -> Option<String> {
        let mut unmet = BTreeSet::from_iter(self.digests().skip(1).filter(|&d| !self.is_met(d, None, view)));
        let rules = plan.rules.iter().enumerate().take(if unmet.is_empty() { 0 } else { usize::MAX });
        let mut waits = Vec::new();
        for (id, rule) in rules {
            digests(rule).for_each(|digest| _ = unmet.remove(&digest));
            let lack = has_work(id).then(|| self.lack(rule, view)).flatten();
            waits.extend(lack.map(|lack| format!("{} waits for {lack}", plan.show_closure(id, &[]))));
        }
        let published =
            unmet.into_iter().filter(|_| has_work(plan.rules.len())).map(|digest| self.get(digest));
        waits.extend(
            published.map(|demand| format!("{} waits for {}", demand.place, a_node_with(demand, view))),
        );
        let slow = self.shortages.values().flatten().filter_map(|&(digest, row)| Some((row?, digest)));
        for (row, digest) in BTreeSet::from_iter(slow) {
            if has_work(row) && self.is_met(digest, None, view) && !self.is_met(digest, Some(row), view) {
                let place = match row < plan.rules.len() {
                    true => plan.show_closure(row, &[]),
                    false => "a published closure".to_owned(),
                };
                waits.push(format!(
                    "{place} waits for a node with more time left than such closures have taken"
                ));
            }
        }
        let more = waits.drain(waits.len().min(WAITS_SHOWN_MAX)..).count();
        waits.extend((more > 0).then(|| format!("So do {more} more")));
        (!waits.is_empty()).then(|| waits.join(". "))
    }

    /// Whether some member fits a demand, and still has the time: for its limit, and for the rule in `row`.
    fn is_met(&self, digest: u64, row: Option<RuleId>, view: &View) -> bool {
        let is_short =
            |shortage: &Shortage| shortage.contains(&(digest, None)) || shortage.contains(&(digest, row));
        let mut fitting = view.members().iter().filter(|member| self.get(digest).fits(member));
        fitting.any(|member| !self.shortages.get(&member.id).is_some_and(is_short))
    }
}

impl Job {
    /// Whether members confine its code.
    pub(super) fn is_confined(&self) -> bool {
        self.admission.terms.is_confined()
    }

    /// The digest of the work's demand, which all sites know from now on.
    pub(super) fn demand_of(&mut self, env: &mut Env<'_>, work: &Work) -> u64 {
        let (form, try_number) =
            (work.form(&self.wiring), if let Work::Closure(c) = work { c.tries } else { 0 });
        let digest = digest(form.rule, try_number, self.is_confined());
        if !self.demands.known.contains_key(&digest) {
            self.hear_of_demand(env, env.me, digest, Demand::new(&form, try_number, self.is_confined()));
        }
        self.classify(env, work, digest)
    }

    /// What a closure's next try needs, if it is due one after so many `tries`, no node fits that, and none will join.
    pub(super) fn lack_after(&self, env: &Env<'_>, closure: &Closure, tries: u32) -> Option<String> {
        let (form, view) = (closure.form(&self.wiring), &env.core.view);
        let is_other = self.admission.is_alone
            && (1..=form.rule.options.retries).contains(&tries)
            && digest(form.rule, tries, false) != digest(form.rule, tries - 1, false);
        let demand = is_other.then(|| Demand::new(&form, tries, self.is_confined()))?;
        demand.is_unmet(view).then(|| demand.explain(view))
    }

    pub(super) fn hear_of_demand(&mut self, env: &mut Env<'_>, from: NodeId, digest: u64, demand: Demand) {
        if self.demands.known.contains_key(&digest) {
            return;
        }
        for next in self.tree.parent().iter().chain(self.tree.children()).filter(|&&next| next != from) {
            env.send(self.id, *next, JobMessage::Demand(digest, Box::new(demand.clone())));
        }
        let is_confined = demand.is_confined && !env.has_bug(PlantedBug::IgnoreIsolation);
        let demand = Demand { is_confined, ..demand };
        let ways = demand.ways(&env.core.config.me);
        self.demands.known.insert(digest, (demand, ways));
        self.origin.iter_mut().for_each(|origin| origin.version += 1);
    }
}

/// `system` code is taken for `linux`, which every node has too.
fn executors(rule: &Rule) -> impl Iterator<Item = &str> {
    rule.codes().map(Code::executor).map(|executor| executor.unwrap_or("linux"))
}

fn digest(rule: &Rule, try_number: u32, is_confined: bool) -> u64 {
    let options = &rule.options;
    let numbers = [options.cores_for(try_number).into(), options.gpus_for(try_number).into()];
    let time = options.time_for(try_number).map_or(0, |time| time.as_nanos() as u64);
    let numbers = [numbers[0], numbers[1], options.memory_for(try_number).unwrap_or(0), time];
    if numbers == [1, 0, 0, 0] && options.on.is_none() && executors(rule).eq(["linux"]) && !is_confined {
        return PLAIN;
    }
    let texts = executors(rule).chain(options.on.as_deref().or(Some("")));
    let bytes = texts.flat_map(|text| text.bytes().chain([0xff])).map(u64::from);
    let start = if is_confined { u64::MAX } else { 0 };
    bare(numbers.into_iter().chain(bytes).fold(start, |hash, word| stir(hash ^ word))).max(1)
}

/// Those of each try, confined or not. A job knows only the one kind.
fn digests(rule: &Rule) -> impl Iterator<Item = u64> {
    let Options { cores, memory, gpus, time, retries, .. } = &rule.options;
    let tries = (cores.len().max(memory.len()).max(gpus.len()).max(time.len()) as u32)
        .clamp(1, retries.saturating_add(1));
    (0..tries).flat_map(|try_number| [false, true].map(|is_confined| digest(rule, try_number, is_confined)))
}

fn a_node_with(demand: &Demand, view: &View) -> String {
    format!("a node with {}", demand.explain(view))
}

fn size(bytes: u64) -> String {
    let (unit, name) = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")]
        .into_iter()
        .find(|(unit, _)| bytes >= *unit)
        .unwrap_or((1_u64, "bytes"));
    format!("{} {name}", (bytes as f64 / unit as f64 * 10.0).round() / 10.0)
}
