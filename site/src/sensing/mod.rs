//! This node's samples: numbering them, sending them to their keepers in batches, and answering from what is kept here.
//!
//! The driver's samples are the only clock of all this, so it adds no timer.

mod histories;
mod keepers;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ride_monitor::sensors::{Mark, Millis, NodeReadings, Presence, Query, Series, Survey, names};
use ride_overlay::{NodeId, Time};
use serde::{Deserialize, Serialize};

use self::histories::{Batch, Histories};
use self::keepers::{Feed, Placement};
use crate::message::Message;
use crate::{Config, Effect, JobId, PlantedBug, Site};

/// What a driver has measured from `begin` to `end`.
#[derive(Clone, Debug, Default)]
pub struct Measurement {
    pub begin: Millis,
    pub end: Millis,
    pub values: Vec<(Arc<str>, f32)>,
    /// Whole sentences on the plug-ins and sensors that do not work now.
    pub faults: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum SensorMessage {
    /// One without samples only asks how much the keeper has.
    Batch { from: NodeId, batch: Batch },
    /// The answer to that, or to a batch that follows a gap. The keeper has `room` for so many samples of the node.
    Holds { keeper: NodeId, node: NodeId, whole_to: Mark, room: usize },
}

pub(crate) struct Sensing {
    histories: Histories,
    placement: Placement,
    feeds: Vec<Feed>,
    count: u64,
    faults: Vec<String>,
    meter: Meter,
    /// How many jobs were here at the last flush, and the latest of them.
    jobs: (usize, Option<JobId>),
    has_said_farewell: bool,
}

/// What the site itself counts between two samples.
#[derive(Default)]
struct Meter {
    since: Option<Time>,
    /// The slots in use, and since when.
    slots: (u32, Time),
    slot_time: Duration,
    fetched_bytes: u64,
}

impl Sensing {
    pub fn open(config: &Config, book: &[u8], out: &mut Vec<Effect>) -> Result<Self, String> {
        Ok(Self {
            histories: Histories::open(&config.me, book, out)?,
            placement: Placement::default(),
            feeds: Vec::new(),
            count: 0,
            faults: Vec::new(),
            meter: Meter::default(),
            jobs: (0, None),
            has_said_farewell: false,
        })
    }

    pub fn own(&self) -> &Series {
        &self.histories.own().series
    }

    pub fn note_fetch(&mut self, bytes: u64) {
        self.meter.fetched_bytes = self.meter.fetched_bytes.saturating_add(bytes);
    }
}

impl Meter {
    fn set_slots(&mut self, now: Time, used: u32) {
        let (before, since) = mem::replace(&mut self.slots, (used, now));
        self.slot_time += now.saturating_sub(since) * before;
    }

    /// The slots in use and the bytes fetched in a second, since it was last read.
    fn read(&mut self, now: Time, span: Duration) -> (f32, f32) {
        self.set_slots(now, self.slots.0);
        let elapsed = self.since.replace(now).map_or(now, |since| now.saturating_sub(since));
        let slots = mem::take(&mut self.slot_time).div_duration_f32(elapsed);
        (slots, mem::take(&mut self.fetched_bytes) as f32 / span.as_secs_f32())
    }
}

impl Site {
    pub(crate) fn take_measurement(&mut self, now: Time, measured: Measurement, out: &mut Vec<Effect>) {
        if self.membership.is_gone() {
            return;
        }
        let (sensing, me) = (&mut self.sensing, &self.core.config.me);
        let Measurement { begin, end, values, faults } = measured;
        let has_moved = self.membership.is_member() && sensing.placement.follow(&self.core.view, me);
        let (slots, fetched) = sensing.meter.read(now, Duration::from_millis(end.saturating_sub(begin)));
        let own = [
            (names::SLOTS_TOTAL, me.slots as f32),
            (names::SLOTS_USED, slots),
            (names::RIDE_FETCHED, fetched),
            (names::HOST_SHARE, 1.0 / sensing.placement.on_host.max(1) as f32),
            (names::CPUS_SHARE, 1.0 / sensing.placement.on_cpus.max(1) as f32),
        ];
        (sensing.count, sensing.faults) = (sensing.count + 1, faults);
        let values = own.into_iter().chain(values.iter().map(|(name, value)| (&**name, *value)));
        sensing.histories.measure(|series| series.push(me.boot, sensing.count, begin, end, values));
        if self.membership.is_member() {
            sensing.histories.tidy(now, end, &self.core.view);
            if has_moved {
                self.choose_keepers(now);
            }
            self.feed_keepers(now, false);
            self.look_out();
        }
        self.sensing.histories.write(now, has_moved, out);
    }

    pub(crate) fn take_sensor_message(&mut self, now: Time, message: SensorMessage) {
        let (me, histories) = (self.core.me(), &mut self.sensing.histories);
        let (to, answer) = match message {
            SensorMessage::Batch { batch, .. } if batch.node == me => return,
            SensorMessage::Batch { from, batch } => {
                let (node, asks, after) = (batch.node, batch.series.samples.is_empty(), batch.after);
                let whole_to = histories.take(now, batch);
                let has_gap = whole_to < after && !self.core.config.has_bug(PlantedBug::IgnoreGaps);
                if !(asks || has_gap) {
                    return;
                }
                (from, SensorMessage::Holds { keeper: me, node, whole_to, room: histories.room() })
            }
            SensorMessage::Holds { keeper, node, whole_to, room } => {
                let Some(history) = histories.get_mut(node) else { return };
                if whole_to >= history.whole_to {
                    return history.holders.extend(self.core.view.member(keeper).map(|m| (m.id, m.boot)));
                }
                let mut batch = history.batch(node, (0, 0));
                batch.series.thin(room);
                (keeper, SensorMessage::Batch { from: me, batch })
            }
        };
        self.core.outbox.route(to, Message::Sensors(Box::new(answer)));
    }

    /// At the end of each flush.
    pub(crate) fn sense(&mut self, now: Time, out: &mut Vec<Effect>) {
        if !self.core.config.tuning.monitoring {
            return;
        }
        let used = self.core.config.me.slots.saturating_sub(self.core.berths.free_slots());
        if used != self.sensing.meter.slots.0 {
            self.sensing.meter.set_slots(now, used);
        }
        let jobs = (self.jobs.len(), self.jobs.keys().next_back().copied());
        if mem::replace(&mut self.sensing.jobs, jobs) != jobs {
            out.push(Effect::Measure);
        }
        if self.core.is_leaving && !mem::replace(&mut self.sensing.has_said_farewell, true) {
            self.sensing.histories.say_farewell();
            self.feed_keepers(now, true);
        }
        if self.membership.is_gone() {
            self.sensing.histories.write(now, true, out);
        }
    }

    pub(crate) fn survey(&self, query: &Query) -> Survey {
        let mut survey = Survey::default();
        for (id, history) in self.sensing.histories.iter().filter(|&(id, _)| query.concerns(id)) {
            let (boot, is_own) = (self.core.view.member(id).map(|member| member.boot), id == self.core.me());
            let node = NodeReadings {
                id,
                host: history.host.clone(),
                cluster: history.cluster.clone(),
                presence: match boot {
                    Some(_) => Presence::Member,
                    None if history.has_left => Presence::Left,
                    None => Presence::Lost,
                },
                series: Series::default(),
                faults: match is_own {
                    true => [self.sensing.faults.clone(), self.lookout.blind_spots(&history.series)].concat(),
                    false => Vec::new(),
                },
            };
            survey.add(query, node, &history.series, boot, is_own);
        }
        survey
    }
}
