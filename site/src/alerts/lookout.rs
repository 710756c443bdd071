//! Watching this node's own samples: for the thresholds of the settings, and for jobs that run while it pages.

use std::collections::BTreeMap;
use std::time::Duration;

use ride_monitor::alerts::{Cause, Threshold, Trigger};
use ride_monitor::config::Settings;
use ride_monitor::sensors::{Series, is_paging_here, names};
use ride_overlay::Member;

use crate::ledger::{Command, Crossing, Signal};
use crate::{JobId, Site};

/// Paging for less than this is no cause for a warning.
const PAGING_TIME_MIN: Duration = Duration::from_millis(1900);

#[derive(Default)]
pub(crate) struct Lookout {
    /// By the name of their alert.
    thresholds: BTreeMap<String, (Threshold, Trigger)>,
    paging: BTreeMap<JobId, Trigger>,
}

impl Lookout {
    /// Whole sentences on the thresholds of parts that this node lacks, though it has their sensor.
    pub fn blind_spots(&self, series: &Series) -> Vec<String> {
        let tell = |(rule, (Threshold { sensor, .. }, _)): (&String, &(Threshold, Trigger))| {
            let (whole, _) = names::split(sensor);
            (series.latest(whole).is_some() && series.column(sensor).is_none()).then(|| {
                format!("the alert `{rule}` watches {sensor}, which this node lacks; it has {whole}")
            })
        };
        self.thresholds.iter().filter_map(tell).collect()
    }

    /// A threshold that stays as it was does not fire again.
    pub fn follow(&mut self, settings: &Settings, tags: &[String]) {
        let mut before = std::mem::take(&mut self.thresholds);
        for rule in settings.alerts.iter().filter(|rule| rule.tags.admit(tags)) {
            if let Cause::Threshold(threshold) = &rule.cause {
                let known = before.remove(&rule.name).filter(|(known, _)| known == threshold);
                let watched = known.unwrap_or_else(|| (threshold.clone(), Trigger::default()));
                self.thresholds.insert(rule.name.clone(), watched);
            }
        }
    }
}

impl Site {
    /// After each sample.
    pub(crate) fn look_out(&mut self) {
        let (series, me) = (self.sensing.own(), &self.core.config.me);
        let Some(sample) = series.samples.last() else { return };
        let length = Duration::from_millis(sample.millis());
        for (rule, (threshold, trigger)) in &mut self.lookout.thresholds {
            let value = series.latest(&threshold.sensor);
            let is_crossed = value.map(|value| threshold.is_crossed_by(value));
            if let (true, Some(value)) = (trigger.observe(is_crossed, length, threshold.lasting), value) {
                let (rule, node, mark, at) = (rule.clone(), Box::new(me.clone()), sample.mark(), sample.end);
                self.core.proposals.push(Command::Signal(Signal::Crossed(Crossing {
                    rule,
                    node,
                    mark,
                    at,
                    value,
                })));
            }
        }
        let is_paging = is_paging_here(|name| series.latest(name));
        self.lookout.paging.retain(|job, _| self.jobs.contains_key(job));
        for (&job, here) in &self.jobs {
            let trigger = self.lookout.paging.entry(job).or_default();
            if trigger.observe(Some(is_paging && here.slots_taken() > 0), length, PAGING_TIME_MIN) {
                self.core.proposals.push(Command::Warn {
                    job,
                    host: me.host.clone(),
                    text: warning(me, series),
                });
            }
        }
    }
}

fn warning(me: &Member, series: &Series) -> String {
    let shown = [names::MEMORY_FULL, names::SWAP_IN, names::SWAP_OUT, names::REFAULTS, names::MAJOR_FAULTS];
    let show = |name| {
        let value = series.latest(name).filter(|&value| value > 0.0)?;
        Some(format!("{name} {}", names::show(name, value)))
    };
    format!(
        "node {me} is paging while this job's closures run there ({}); if they need that much memory, \
         say so by `with memory`, so that fewer run at once",
        Vec::from_iter(shown.into_iter().filter_map(show)).join(", ")
    )
}
