//! The alerts and notifications in the ledger: raising each once, and choosing its courier.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ride_monitor::alerts::{Alert, Cause, Delivery, Kind};
use ride_monitor::config::Settings;
use ride_monitor::notifications::Notification;
use ride_monitor::sensors::{Mark, Millis};
use ride_overlay::{Life, Member, NodeId, View};
use serde::{Deserialize, Serialize};

use super::notifications::Audience;
use super::{Head, Ledger};
use crate::{JobId, Matter};

/// Further alerts fail at once, and so do further notifications.
const PENDING_MAX: usize = 4096;
const ACCOUNT_PENDING_MAX: usize = 512;
const SETTLED_MAX: usize = 200;
/// The voters remember so many lost nodes for their return, and so many crossings of nodes that are gone.
const REMEMBERED_MAX: usize = 4096;

pub(crate) type Stay = (NodeId, Life);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Alarms {
    count: u64,
    /// The ledger has no clock, so losses, returns and notifications have no time and no courier until the leader has told its own.
    #[serde(default)]
    pub lacks_times: bool,
    pub pending: BTreeMap<u64, Pending>,
    settled: VecDeque<(u64, Alert)>,
    /// The sample with which each node last crossed each rule's threshold.
    crossed: BTreeMap<(NodeId, String), Mark>,
    /// Each with the version that lost it.
    lost: BTreeMap<NodeId, u64>,
    /// A member that has ended in good order.
    parted: Option<Stay>,
    #[serde(default)]
    pub(super) audiences: BTreeMap<JobId, Audience>,
    /// How many of those that are pending are notifications.
    #[serde(default)]
    notifications: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pending {
    #[serde(rename = "alert")]
    pub matter: Matter,
    /// With the version at which it was given the alert.
    pub courier: Option<(Stay, u64)>,
}

/// Each is safe to repeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Signal {
    Clock(Millis),
    Crossed(Crossing),
    Settled(u64, Delivery),
    /// The courier gives back what it was given before this version, but for the alerts that it has begun.
    Resigned {
        courier: Stay,
        before: u64,
        kept: Vec<u64>,
    },
    Parted(Stay),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Crossing {
    pub rule: String,
    pub node: Box<Member>,
    pub mark: Mark,
    pub at: Millis,
    pub value: f32,
}

impl Ledger {
    pub(super) fn take_signal(&mut self, signal: Signal) {
        let Head { alarms, version, settings, view, .. } = &mut self.head;
        let alarms = Arc::make_mut(alarms);
        match signal {
            Signal::Clock(clock) => alarms.date(clock),
            Signal::Crossed(crossing) => alarms.cross(*version, settings, view, crossing),
            Signal::Settled(number, delivery) => {
                if let Some((job, cause)) = alarms.settle(number, delivery) {
                    self.change(job, |entry| entry.tell_of_undelivered(&cause));
                }
            }
            Signal::Resigned { courier, before, kept } => {
                for (_, pending) in alarms.pending.iter_mut().filter(|(number, _)| !kept.contains(number)) {
                    pending.courier.take_if(|(stay, since)| *stay == courier && *since < before);
                }
            }
            Signal::Parted(stay) => alarms.parted = Some(stay),
        }
    }
}

impl Head {
    pub(super) fn configure(&mut self, settings: Arc<Settings>) {
        let alarms = Arc::make_mut(&mut self.alarms);
        let has = |name: &String| settings.alerts.iter().any(|rule| rule.name == *name);
        alarms.crossed.retain(|(_, rule), _| has(rule));
        let orphans = alarms.pending_alerts().filter(|(_, alert)| !has(&alert.rule));
        for number in Vec::from_iter(orphans.map(|(&number, _)| number)) {
            alarms.settle(number, Delivery::Failed("it was taken out of the settings".to_owned()));
        }
        self.settings = settings;
    }

    /// Before the view changes so. A node that has started again is among both.
    pub(super) fn notice(&mut self, gone: &[NodeId], joiners: &[Member]) {
        let (alarms, version) = (Arc::make_mut(&mut self.alarms), self.version);
        let tell = |alarms: &mut Alarms, node: &Member, cause, kind, what| {
            let rules = self.settings.alerts.iter();
            for rule in rules.filter(|rule| rule.cause == cause && rule.tags.admit(&node.tags)) {
                alarms.raise(version, alert(&rule.name, kind, 0, node, what));
                alarms.lacks_times = true;
            }
        };
        for node in gone.iter().filter_map(|&id| self.view.member(id)) {
            if !self.view.is_leaving(node.id) && alarms.parted != Some((node.id, node.life())) {
                alarms.lost.insert(node.id, version);
                tell(alarms, node, Cause::Lost, Kind::Lost, "is lost");
            }
        }
        for node in joiners {
            if alarms.lost.remove(&node.id).is_some() {
                tell(alarms, node, Cause::Returned, Kind::Returned, "has returned");
            }
        }
        if alarms.lost.len() > REMEMBERED_MAX {
            let mut lost = Vec::from_iter(alarms.lost.iter().map(|(&id, &version)| (version, id)));
            lost.sort();
            lost.iter().rev().skip(REMEMBERED_MAX).for_each(|(_, id)| _ = alarms.lost.remove(id));
        }
    }

    /// Gives the leader the alerts that have no courier in the view.
    pub(super) fn dispatch(&mut self) {
        let view = &self.view;
        let is_there = |(id, life): Stay| view.member(id).is_some_and(|member| member.life() == life);
        let is_served = |pending: &Pending| pending.courier.is_some_and(|(stay, _)| is_there(stay));
        if self.alarms.lacks_times || self.alarms.pending.values().all(is_served) {
            return;
        }
        let leader = view.member(view.leader()).filter(|leader| !view.is_leaving(leader.id));
        let courier =
            leader.filter(|leader| view.holds_log(leader.id)).map(|leader| (leader.id, leader.life()));
        for pending in Arc::make_mut(&mut self.alarms).pending.values_mut().filter(|p| !is_served(p)) {
            pending.courier = courier.map(|stay| (stay, self.version));
        }
    }
}

impl Alarms {
    /// The latest last.
    pub fn recent(&self) -> Vec<Alert> {
        let settled = self.settled.iter().map(|(number, alert)| (number, alert));
        BTreeMap::from_iter(settled.chain(self.pending_alerts())).into_values().cloned().collect()
    }

    pub(super) fn notify(&mut self, version: u64, notification: Notification) -> Result<(), String> {
        if self.notifications >= PENDING_MAX {
            return Err(format!("{PENDING_MAX} others were waiting before it"));
        }
        let has =
            |user| self.pending.values().filter(|pending| pending.matter.account() == Some(user)).count();
        if notification.user.as_deref().is_some_and(|user| has(user) >= ACCOUNT_PENDING_MAX) {
            return Err(format!("{ACCOUNT_PENDING_MAX} others of its owner were waiting before it"));
        }
        (self.count, self.notifications, self.lacks_times) = (self.count + 1, self.notifications + 1, true);
        let id = format!("job-{}-{version}-{}", notification.job, self.count);
        let matter = Matter::Notification(Notification { id, ..notification });
        self.pending.insert(self.count, Pending { matter, courier: None });
        Ok(())
    }

    fn pending_alerts(&self) -> impl Iterator<Item = (&u64, &Alert)> {
        self.pending.iter().filter_map(|(number, pending)| Some((number, pending.matter.alert()?)))
    }

    fn date(&mut self, clock: Millis) {
        let pending = self.pending.values_mut().map(|pending| match &mut pending.matter {
            Matter::Alert(Alert { at, .. }) | Matter::Notification(Notification { at, .. }) => at,
        });
        let all = self.settled.iter_mut().map(|(_, alert)| &mut alert.at).chain(pending);
        all.filter(|at| **at == 0).for_each(|at| *at = clock);
        self.lacks_times = false;
    }

    fn cross(&mut self, version: u64, settings: &Settings, view: &View, crossing: Crossing) {
        let Crossing { rule, node, mark, at, value } = crossing;
        let cause = settings.alerts.iter().find(|known| known.name == rule).map(|rule| &rule.cause);
        let Some(Cause::Threshold(threshold)) = cause else { return };
        if self.crossed.len() > REMEMBERED_MAX + view.members().len() * settings.alerts.len() {
            self.crossed.retain(|(id, _), _| view.rank(*id).is_some());
        }
        let last = self.crossed.entry((node.id, rule.clone())).or_default();
        if *last < mark {
            *last = mark;
            let alert = alert(&rule, Kind::Threshold, at, &node, &threshold.tell(value));
            self.raise(
                version,
                Alert { sensor: Some(threshold.sensor.clone()), value: Some(value), ..alert },
            );
        }
    }

    fn raise(&mut self, version: u64, alert: Alert) {
        self.count += 1;
        let alert = Alert { id: format!("{}-{version}-{}", alert.node, self.count), ..alert };
        self.pending.insert(self.count, Pending { matter: Matter::Alert(alert), courier: None });
        if self.pending.len() > PENDING_MAX + self.notifications {
            self.settle(self.count, Delivery::Failed(format!("{PENDING_MAX} alerts were waiting before it")));
        }
    }

    /// Gives the job and the cause if a notification has failed.
    fn settle(&mut self, number: u64, delivery: Delivery) -> Option<(JobId, String)> {
        match self.pending.remove(&number)?.matter {
            Matter::Alert(alert) => {
                self.settled.push_back((number, Alert { delivery, ..alert }));
                self.settled.drain(..self.settled.len().saturating_sub(SETTLED_MAX));
                None
            }
            Matter::Notification(notification) => {
                self.notifications = self.notifications.saturating_sub(1);
                Some((JobId(notification.job), delivery.fault()?.to_owned()))
            }
        }
    }
}

fn alert(rule: &str, kind: Kind, at: Millis, node: &Member, what: &str) -> Alert {
    Alert {
        id: String::new(),
        rule: rule.to_owned(),
        kind,
        at,
        node: node.id,
        host: node.host.clone(),
        cluster: node.cluster.clone(),
        sensor: None,
        value: None,
        message: format!("node {node} {what}"),
        delivery: Delivery::Pending,
    }
}
