//! Delivering the alerts and notifications that the ledger has given to this node, in order for each rule, and for each
//! recipient of a job.
//!
//! An alert goes to another courier only if this one is out of the view, or gives it back unbegun. So a change of the
//! leader repeats nothing, and neither does an orderly leave, which waits for the deliveries under way.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_monitor::alerts::{Action, Alert, Delivery, Kind};
use ride_monitor::config::Settings;
use ride_monitor::notifications::{Notification, Recipient};
use ride_overlay::Time;
use serde::{Deserialize, Serialize};

use crate::council::Council;
use crate::ledger::{Command, Signal};
use crate::{Effect, PlantedBug, Site};

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// The pause doubles with each try.
const TRIES_MAX: u32 = 7;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Of alerts, and of notifications, so that a user's dead webhook holds up no alert.
const UNDER_WAY_MAX: usize = 16;
/// Of one account's notifications, so that it holds up no other's.
const ACCOUNT_UNDER_WAY_MAX: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Matter {
    Alert(Alert),
    Notification(Notification),
}

/// Within one, each matter waits for the one before it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Line {
    Rule(String),
    Job(u64, Recipient),
}

/// What the driver is to deliver.
#[derive(Debug)]
pub struct Parcel {
    pub number: u64,
    pub matter: Matter,
    pub action: Action,
    pub time_limit: Duration,
}

#[derive(Debug)]
pub struct Undelivered {
    /// It holds no part of a webhook's URL.
    pub cause: String,
    /// Whether the receiver may take it later, and another try can do no harm.
    pub is_worth_repeating: bool,
}

#[derive(Default)]
pub(crate) struct Courier {
    errands: BTreeMap<u64, Errand>,
    was_seated: bool,
    /// The version of the ledger whose alerts it has looked at, unless an errand has ended since.
    followed: Option<u64>,
}

struct Errand {
    parcel: Arc<Parcel>,
    tries: u32,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Due(Time),
    UnderWay,
    /// Its outcome is on its way to the log.
    Over,
}

impl Matter {
    pub fn id(&self) -> &str {
        let (Self::Alert(Alert { id, .. }) | Self::Notification(Notification { id, .. })) = self;
        id
    }

    pub fn alert(&self) -> Option<&Alert> {
        if let Self::Alert(alert) = self { Some(alert) } else { None }
    }

    /// The owner of the job that it tells of.
    pub(crate) fn account(&self) -> Option<&str> {
        if let Self::Notification(news) = self { news.user.as_deref() } else { None }
    }

    fn line(&self) -> Line {
        match self {
            Self::Alert(alert) => Line::Rule(alert.rule.clone()),
            Self::Notification(news) => Line::Job(news.job, news.recipient.clone()),
        }
    }

    fn action(&self, settings: &Settings) -> Result<Action, String> {
        match self {
            Self::Alert(alert) => {
                let rule = settings.alerts.iter().find(|rule| rule.name == alert.rule);
                rule.map(|rule| rule.action.clone()).ok_or_else(|| "it is not in the settings".to_owned())
            }
            Self::Notification(news) => news.recipient.action(settings, news.user.is_some()),
        }
    }
}

impl Courier {
    pub fn is_idle(&self) -> bool {
        self.errands.values().all(|errand| errand.stage != Stage::UnderWay)
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let due = |errand: &Errand| if let Stage::Due(at) = errand.stage { Some(at) } else { None };
        self.errands.values().filter_map(due).filter(|&at| at > now).min()
    }
}

impl Site {
    pub(crate) fn deliver_alerts(&mut self, now: Time, out: &mut Vec<Effect>) {
        if self.membership.is_gone() {
            return self.say_farewell();
        }
        self.follow_alarms(now);
        let errands = &mut self.courier.errands;
        let kind = |errand: &Errand| usize::from(errand.parcel.matter.alert().is_some());
        let (mut under_way, mut accounts) = ([0; 2], Vec::new());
        for errand in errands.values().filter(|errand| errand.stage == Stage::UnderWay) {
            under_way[kind(errand)] += 1;
            accounts.extend(errand.parcel.matter.account().map(str::to_owned));
        }
        for errand in errands.values_mut().filter(|_| self.core.has_lease && !self.core.is_leaving) {
            let account = errand.parcel.matter.account();
            if matches!(errand.stage, Stage::Due(at) if at <= now)
                && under_way[kind(errand)] < UNDER_WAY_MAX
                && accounts.iter().filter(|other| Some(other.as_str()) == account).count()
                    < ACCOUNT_UNDER_WAY_MAX
            {
                accounts.extend(account.map(str::to_owned));
                under_way[kind(errand)] += 1;
                (errand.stage, errand.tries) = (Stage::UnderWay, errand.tries + 1);
                out.push(Effect::Notify(errand.parcel.clone()));
            }
        }
    }

    pub(crate) fn take_delivery(
        &mut self,
        now: Time,
        number: u64,
        result: Result<(), Undelivered>,
        out: &mut Vec<Effect>,
    ) {
        let Some(errand) = self.courier.errands.get_mut(&number) else { return };
        let delivery = match result {
            Ok(()) => Delivery::Delivered,
            Err(miss) if miss.is_worth_repeating && errand.tries < TRIES_MAX => {
                return errand.stage = Stage::Due(now + FIRST_PAUSE * (1 << (errand.tries - 1)));
            }
            Err(Undelivered { cause, .. }) => {
                let warning =
                    |alert: &Alert| Effect::Warn(format!("the alert `{}` failed: {cause}", alert.rule));
                out.extend(errand.parcel.matter.alert().map(warning));
                Delivery::Failed(cause)
            }
        };
        (errand.stage, self.courier.followed) = (Stage::Over, None);
        self.core.proposals.push(Command::Signal(Signal::Settled(number, delivery)));
    }

    /// Takes up the next matter of each line that has none in hand.
    fn follow_alarms(&mut self, now: Time) {
        let (me, courier) = (&self.core.config.me, &mut self.courier);
        let (stay, is_member) = ((me.id, me.life()), self.membership.is_member());
        let is_seated = is_member && self.core.view.holds_log(me.id);
        // With no seat it hears no more of the ledger, and could miss what it was given last.
        if mem::replace(&mut courier.was_seated, is_seated) && !is_seated {
            let (kept, before) = (courier.errands.keys().copied().collect(), self.core.view.version());
            self.core.proposals.push(Command::Signal(Signal::Resigned { courier: stay, before, kept }));
        }
        courier.followed.take_if(|_| !is_seated);
        if !is_member {
            courier.errands.retain(|_, errand| !matches!(errand.stage, Stage::Due(_)));
        }
        let Some(ledger) = self.council.as_ref().and_then(Council::ledger).filter(|_| is_seated) else {
            return;
        };
        let (head, takes_all) = (&ledger.head, self.core.config.has_bug(PlantedBug::EveryVoterAlerts));
        if courier.followed.replace(head.version) == Some(head.version) {
            return;
        }
        courier.errands.retain(|number, errand| {
            errand.stage == Stage::UnderWay || head.alarms.pending.contains_key(number)
        });
        let open = courier.errands.values().filter(|errand| errand.stage != Stage::Over);
        let mut in_hand = BTreeSet::from_iter(open.map(|errand| errand.parcel.matter.line()));
        let (mut first_news, mut begun_lines) = (BTreeMap::new(), BTreeSet::new());
        for (&number, pending) in &head.alarms.pending {
            let is_mine = takes_all || pending.courier.is_some_and(|(courier, _)| courier == stay);
            let matter = &pending.matter;
            // A return must not overtake the node's loss, though another rule tells of that. Nor must a job's end
            // overtake its start, though another courier has that.
            let is_in_turn = match matter.alert() {
                Some(Alert { kind: Kind::Threshold, .. }) => true,
                Some(alert) => *first_news.entry(alert.node).or_insert(alert.kind) == alert.kind,
                None => begun_lines.insert(matter.line()),
            };
            if !is_mine
                || !is_in_turn
                || courier.errands.contains_key(&number)
                || !in_hand.insert(matter.line())
            {
                continue;
            }
            match matter.action(&head.settings) {
                Ok(action) => {
                    let parcel = Parcel { number, matter: matter.clone(), action, time_limit: TIME_LIMIT };
                    courier
                        .errands
                        .insert(number, Errand { parcel: parcel.into(), tries: 0, stage: Stage::Due(now) });
                }
                Err(cause) => self
                    .core
                    .proposals
                    .push(Command::Signal(Signal::Settled(number, Delivery::Failed(cause)))),
            }
        }
    }

    /// The last node of cluster-0 stays in the view when it leaves, and its next start must not count as a loss. It asks
    /// nobody any more, so it also logs the outcome that it has waited for.
    fn say_farewell(&mut self) {
        let me = &self.core.config.me;
        if self.core.is_leaving
            && !(self.in_force.settings.alerts.is_empty() && self.courier.errands.is_empty())
        {
            let farewell = Command::Signal(Signal::Parted((me.id, me.life())));
            let signals = self.core.proposals.iter().filter(|command| matches!(command, Command::Signal(_)));
            for command in signals.chain([&farewell]) {
                self.council.as_mut().and_then(|council| council.propose(command));
            }
        }
    }
}
