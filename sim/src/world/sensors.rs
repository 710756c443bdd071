//! Monitoring in a world: each node's sampler, the receiver of alerts, and an operator who gives the settings at the
//! start and reads the histories and alerts in the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ride_monitor::alerts::{Alert, Delivery};
use ride_monitor::notifications::Recipient;
use ride_monitor::sensors::{Millis, POINTS_MAX, Query, Readings, Span, names};
use ride_overlay::Life;
use ride_site::{Event, Matter, Measurement, Parcel, Reply, Request, RequestId, Undelivered};
use tracing::info;

use super::node::EPOCH;
use super::{Act, Phase, World};

const SETTINGS: &str = "
[plugin.probe]
command = 'probe'
[alert.hot]
when = 'probe.heat > 0'
webhook = 'http://receiver'
[alert.lost]
when = 'lost'
webhook = 'http://receiver'
[alert.returned]
when = 'returned'
webhook = 'http://receiver'
";
const INTERVAL: Duration = Duration::from_secs(1);
/// What every sensor shows, but the probe.
pub const LEVEL: f32 = 1000.0;
/// The first so many nodes run the probe. Each is hot for one spell in several.
const PROBED_NODES: usize = 8;
const SPELL_SECONDS: u64 = 5;
const SPELLS: u64 = 7;
/// Fewer than a courier bears.
const REFUSALS_MAX: usize = 5;
const DELIVERY_TIME_MAX: Duration = Duration::from_millis(400);
/// The operator asks again after this, and waits this long for the last crossings to be logged.
const PATIENCE: Duration = Duration::from_secs(3);
/// Each packet also costs its headers and an acknowledgement.
const PACKET_BYTES: u64 = 200;

#[derive(Default)]
pub struct Observatory {
    /// For each node and boot, when each sample ended.
    pub samples: BTreeMap<(usize, u64), Vec<Duration>>,
    /// For each node, when it became hot.
    pub crossings: BTreeMap<usize, Vec<Duration>>,
    pub tries: Vec<Try>,
    /// When the operator heard that the settings were logged, with the newest view's version.
    pub configured: Option<(Duration, u64)>,
    /// The nodes and boots that ended while they were leaving.
    pub leavers: Vec<(usize, u64)>,
    pub alerts: Option<Vec<Alert>>,
    /// The newest view when those were asked for. The world may end before a later loss has had its alert.
    pub audited: u64,
    /// With when they were asked for.
    pub readings: Option<(Duration, Readings)>,
    /// For each node: the second in which it last carried samples, the bytes then, the most in any, and all.
    traffic: Vec<(u64, u64, u64, u64)>,
    requests: BTreeMap<RequestId, Duration>,
    next_request: Duration,
    audit_began: Option<Duration>,
    names: Vec<Arc<str>>,
}

/// A courier's try at delivering an alert or a notification.
pub struct Try {
    pub matter: Matter,
    pub courier: (usize, Option<Life>),
    pub is_taken: bool,
}

/// What a node sent and received of packets that held samples, in bytes a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct SensorTraffic {
    pub mean: u64,
    pub peak: u64,
}

impl Observatory {
    pub fn new(nodes: usize) -> Self {
        let is_the_sites = |name: &str| {
            name.starts_with("slots.") || name.starts_with("share.") || name == names::RIDE_FETCHED
        };
        let measured = names::SENSORS.iter().map(|sensor| sensor.name).filter(|name| !is_the_sites(name));
        Self {
            traffic: vec![Default::default(); nodes],
            names: measured.map(Arc::from).collect(),
            ..Self::default()
        }
    }

    pub fn traffic(&self, node: usize, time: Duration) -> SensorTraffic {
        let (.., peak, all) = self.traffic.get(node).copied().unwrap_or_default();
        SensorTraffic { mean: (all as f64 / time.as_secs_f64()) as u64, peak }
    }

    pub(super) fn carry(&mut self, now: Duration, ends: [usize; 2], bytes: u64) {
        for node in ends {
            let (second, within, peak, all) = &mut self.traffic[node];
            let before = if std::mem::replace(second, now.as_secs()) == *second { *within } else { 0 };
            *within = before + bytes + PACKET_BYTES;
            (*peak, *all) = (*within.max(peak), *all + bytes + PACKET_BYTES);
        }
    }

    pub(super) fn has_asked(&self, id: RequestId) -> bool {
        self.requests.contains_key(&id)
    }
}

pub fn wall(time: Duration) -> Millis {
    (EPOCH + time).as_millis() as Millis
}

impl World<'_> {
    pub(super) fn start_sampler(&mut self, node: usize) {
        if self.scenario.monitoring.is_some() {
            let at = self.within(INTERVAL) + Duration::from_millis(200);
            self.plan(at, node, Act::Measure);
        }
    }

    pub(super) fn measure(&mut self, node: usize) {
        self.plan(self.now + INTERVAL, node, Act::Measure);
        let state = &self.nodes[node];
        if !state.is_awake() {
            return;
        }
        let ends = self.observatory.samples.entry((node, state.member.boot)).or_default();
        let begin = ends.last().copied().unwrap_or(state.process.started_at);
        ends.push(self.now);
        let mut values = Vec::from_iter(self.observatory.names.iter().map(|name| (name.clone(), LEVEL)));
        // The level of these would be paging.
        values.iter_mut().filter(|(name, _)| name.starts_with("paging.")).for_each(|(_, value)| *value = 0.0);
        if state.process.runs_plug_ins && node < PROBED_NODES {
            let is_hot = self.phase == Phase::Storm
                && (self.now.as_secs() / SPELL_SECONDS + node as u64) % SPELLS == 3;
            values.push(("probe.heat".into(), f32::from(is_hot)));
            if !std::mem::replace(&mut self.nodes[node].process.is_hot, is_hot) && is_hot {
                self.observatory.crossings.entry(node).or_default().push(self.now);
            }
        }
        let measured = Measurement { begin: wall(begin), end: wall(self.now), values, faults: Vec::new() };
        self.post(node, Event::Measured(Box::new(measured)));
    }

    /// Of every job.
    pub(super) fn recipients(&self) -> Vec<Recipient> {
        Vec::from_iter(
            self.scenario.monitoring.as_ref().map(|_| Recipient::Webhook("http://receiver".to_owned())),
        )
    }

    /// Whether the receiver has had the news of each job's end.
    fn knows_of_all_ends(&self) -> bool {
        let taken = || self.observatory.tries.iter().filter(|one| one.is_taken);
        self.terminals.iter().filter_map(|terminal| terminal.job).all(|job| {
            taken().any(|one| matches!(&one.matter, Matter::Notification(news) if news.job == job.0 && news.state.is_some()))
        })
    }

    /// The receiver takes an alert at once or not at all, and its answer takes a while.
    pub(super) fn notify(&mut self, node: usize, parcel: &Parcel) {
        let tried = self.observatory.tries.iter().filter(|one| one.matter.id() == parcel.matter.id()).count();
        let is_taken = self.rng.u32(0..5) > 0 || tried >= REFUSALS_MAX;
        info!("delivers {:?}; taken: {is_taken}", parcel.matter);
        self.observatory.tries.push(Try {
            matter: parcel.matter.clone(),
            courier: (node, self.life(node)),
            is_taken,
        });
        let miss = Undelivered { cause: "the receiver is busy".to_owned(), is_worth_repeating: true };
        let (at, result) = (self.within(DELIVERY_TIME_MAX), if is_taken { Ok(()) } else { Err(miss) });
        self.plan(at, node, Act::Post(Box::new(Event::Notified { number: parcel.number, result })));
        self.stay_until(at);
    }

    /// The operator's next step. Returns whether all is done.
    pub(super) fn operate(&mut self) -> bool {
        if self.scenario.monitoring.is_none() {
            return true;
        }
        let own = &mut self.observatory;
        if self.phase == Phase::Audit && own.audit_began.is_none() {
            (own.audit_began, own.next_request) = (Some(self.now), self.now + PATIENCE);
        }
        let request = match own {
            Observatory { configured: None, .. } => Request::Configure(SETTINGS.to_owned()),
            Observatory { audit_began: None, .. } => return false,
            Observatory { alerts: None, .. } => {
                own.audited = self.members.newest().version();
                Request::Alerts
            }
            Observatory { readings: None, .. } => {
                let span =
                    Span::Between { from: wall(Duration::ZERO), to: wall(self.now), points: POINTS_MAX };
                Request::Sensors(Query {
                    sensors: vec![names::RIDE_SENT.to_owned()],
                    span,
                    ..Query::latest()
                })
            }
            _ => return self.knows_of_all_ends(),
        };
        if self.now >= self.observatory.next_request {
            let members = Vec::from_iter(self.survivors().filter(|&node| self.is_in(node)));
            if let Some(node) = self.rng.choice(members) {
                let id = RequestId(self.next_serial());
                self.observatory.requests.insert(id, self.now);
                self.observatory.next_request = self.now + PATIENCE;
                self.post(node, Event::Request { id, request });
            }
        }
        false
    }

    pub(super) fn answer_operator(&mut self, id: RequestId, reply: Reply) {
        let own = &mut self.observatory;
        let asked_at = own.requests.remove(&id).unwrap_or_default();
        match reply {
            Reply::Done => _ = own.configured.get_or_insert((self.now, self.members.newest().version())),
            Reply::Alerts(alerts) if alerts.iter().all(|alert| alert.delivery != Delivery::Pending) => {
                (own.alerts, own.next_request) = (Some(alerts), self.now);
            }
            Reply::Readings(readings) => _ = own.readings.get_or_insert((asked_at, *readings)),
            other => info!("answers the operator with {other:?}"),
        }
    }
}
