//! `/metrics`: the whole network, for Prometheus. Users' names are only ever the values of labels.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};
use ride_monitor::sensors::names::{self, Sensor, Unit};
use ride_monitor::sensors::{NodeReadings, Presence, Query};
use ride_site::{Counts, Fabric, JobState, JobStatus, Outlook};
use ride_terminal::answers::{self, Error};
use serde_json::json;
use tokio::time::timeout;

use crate::api::{Answer, Ask};
use crate::soundings;

/// Prometheus waits for 10 s. What the serving node knows by itself is better than nothing.
const PATIENCE: Duration = Duration::from_secs(5);
/// The latest jobs that get series of their own: of those under way, and of those that have ended.
const JOBS_MAX: usize = 20;
const LABEL_CHARS_MAX: usize = 120;
const STATES: [JobState; 7] = {
    use JobState::{Cancelled, Done, Failed, Running, Stuck, Suspended, Waiting};
    [Running, Waiting, Suspended, Done, Failed, Stuck, Cancelled]
};

/// The gauges of one scrape.
#[derive(Default)]
struct Sheet(BTreeMap<String, GaugeVec>);

pub async fn metrics(Ask { contact, .. }: Ask) -> Answer<impl IntoResponse> {
    let outlook = soundings::outlook(&contact).await?;
    let (readings, fabric, jobs) = tokio::join!(
        in_time(soundings::readings(&contact, &outlook, Query::latest())),
        in_time(soundings::fabric(&contact, &outlook)),
        in_time(answers::statuses(&contact, None)),
    );
    let (mut sheet, is_whole) = (Sheet::default(), readings.is_some() && fabric.is_some() && jobs.is_some());
    sheet.set("scrape_complete", "Whether all nodes answered in time for this scrape.", &[], is_whole);
    sheet.add_network(&outlook);
    readings.iter().for_each(|readings| sheet.add_readings(&readings.nodes));
    fabric.iter().for_each(|fabric| sheet.add_links(fabric));
    jobs.iter().for_each(|jobs| sheet.add_jobs(jobs));
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], sheet.text().map_err(Error::failed)?))
}

async fn in_time<T>(answer: impl Future<Output = answers::Result<T>>) -> Option<T> {
    timeout(PATIENCE, answer).await.ok()?.ok()
}

impl Sheet {
    fn add_network(&mut self, Outlook { view, stall, .. }: &Outlook) {
        self.set("build_info", "The serving node's version.", &[("version", env!("CARGO_PKG_VERSION"))], 1);
        self.set("majority", "Whether the serving node can act for the network.", &[], stall.is_none());
        self.set("members", "The network's members.", &[], view.members().len() as f64);
        self.set("voters", "The voters, missing ones included.", &[], view.voters().len() as f64);
        self.set("slots", "The slots of all members.", &[], view.slots() as f64);
        for member in view.members() {
            let id = member.id.to_string();
            let about = [("node", &*id), ("host", &member.host), ("cluster", &member.cluster)];
            self.set("node_info", "A member's host and cluster.", &about, 1);
            self.set("node_slots", "The node's slots.", &about[..1], member.slots);
            self.set("node_voter", "Whether the node votes.", &about[..1], view.is_voter(member.id));
            self.set(
                "node_leader",
                "Whether the node leads the voters.",
                &about[..1],
                view.leader() == member.id,
            );
        }
    }

    fn add_readings(&mut self, nodes: &[NodeReadings]) {
        let lost = nodes.iter().filter(|node| node.presence == Presence::Lost).count();
        self.set(
            "lost_nodes",
            "The nodes that were lost and are not back, as far as they are remembered.",
            &[],
            lost as f64,
        );
        for node in nodes.iter().filter(|node| node.presence == Presence::Member) {
            let id = node.id.to_string();
            let own = ("node", &*id);
            self.set(
                "node_sensor_faults",
                "The node's sensors and plug-ins that do not work.",
                &[own],
                node.faults.len() as f64,
            );
            for (name, value) in node.series.latest_values().filter(|(name, _)| *name != names::SLOTS_TOTAL) {
                let value = answers::number(value).as_f64().unwrap_or(f64::NAN);
                match (names::sensor(name), names::split(name).1) {
                    (Some(sensor), None) => self.set(&metric("node", sensor), sensor.help, &[own], value),
                    (Some(sensor), Some(part)) => {
                        self.set(&metric("part", sensor), sensor.help, &[own, ("part", part)], value)
                    }
                    (None, _) => self.set(
                        "plugin_value",
                        "What a sensor plug-in last printed.",
                        &[own, ("sensor", name)],
                        value,
                    ),
                }
            }
        }
    }

    fn add_links(&mut self, fabric: &Fabric) {
        for state in ["relayed", "silent", "broken"] {
            let ends =
                fabric.troubles.iter().filter(|(.., trouble)| soundings::word(*trouble) == state).count();
            self.set(
                "link_troubles",
                "The ends of standing links that are not sound.",
                &[("state", state)],
                ends as f64,
            );
        }
    }

    fn add_jobs(&mut self, jobs: &[JobStatus]) {
        for state in STATES {
            let count = jobs.iter().filter(|job| job.state == state).count();
            self.set("jobs", "The jobs on record.", &[("state", &word(state))], count as f64);
        }
        let (ended, live): (Vec<_>, Vec<_>) = jobs.iter().rev().partition(|job| job.state.has_ended());
        for (at, (state, _)) in by_state(&Counts::default()).into_iter().enumerate() {
            let sum: f64 = live.iter().map(|job| by_state(&job.closures)[at].1).sum();
            self.set("closures", "The closures of the jobs that are under way.", &[("state", state)], sum);
        }
        live.iter().take(JOBS_MAX).chain(ended.iter().take(JOBS_MAX)).for_each(|job| self.add_job(job));
    }

    fn add_job(&mut self, job: &JobStatus) {
        // Prometheus has a label `job` of its own.
        let id = job.job.to_string();
        let own = ("job_id", &*id);
        self.set(
            "job_info",
            "A job's program and state.",
            &[own, ("file", &job.file), ("state", &word(job.state))],
            1,
        );
        self.set("job_elapsed_seconds", "How long the job has run.", &[own], job.elapsed.as_secs_f64());
        self.set("job_recoveries", "How often the job was taken up again.", &[own], job.recoveries);
        for (state, count) in by_state(&job.closures) {
            self.set("job_closures", "The job's closures.", &[own, ("state", state)], count);
        }
        for rule in job.rules.iter().filter(|_| !job.state.has_ended()) {
            let line = rule.line.to_string();
            for (state, count) in by_state(&rule.closures).into_iter().filter(|(_, count)| *count > 0.0) {
                let labels = [own, ("line", &line), ("rule", &rule.title), ("state", state)];
                self.set(
                    "rule_closures",
                    "The closures of one rule of a job that is under way.",
                    &labels,
                    count,
                );
            }
        }
    }

    /// Values with equal labels add up, as those of two rules with one title on one line do.
    fn set(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: impl Into<f64>) {
        let gauges = match self.0.entry(name.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let keys = Vec::from_iter(labels.iter().map(|(key, _)| *key));
                let gauges = GaugeVec::new(Opts::new(name, help).namespace("ride"), &keys);
                new.insert(gauges.expect("no name of a metric or a label comes from outside"))
            }
        };
        let values = labels.iter().map(|(_, value)| String::from_iter(value.chars().take(LABEL_CHARS_MAX)));
        gauges.with_label_values(&Vec::from_iter(values)).add(value.into());
    }

    fn text(self) -> prometheus::Result<String> {
        let registry = Registry::new();
        self.0.into_values().try_for_each(|gauges| registry.register(Box::new(gauges)))?;
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}

/// `disk.read` of a node is `node_disk_read_bytes_per_second`.
fn metric(of: &str, sensor: &Sensor) -> String {
    let unit = match sensor.unit {
        Unit::Count => "",
        Unit::Share => "_ratio",
        Unit::Cores => "_cores",
        Unit::Bytes => "_bytes",
        Unit::BytesPerSecond => "_bytes_per_second",
        Unit::PerSecond => "_per_second",
        Unit::Seconds => "_seconds",
    };
    format!("{of}_{}{unit}", sensor.name.replace("ride.", "process.").replace('.', "_"))
}

fn by_state(counts: &Counts) -> [(&'static str, f64); 8] {
    let &Counts { ran, reused, failed, skipped, stuck, running, ready, waiting, .. } = counts;
    [
        ("ran", ran),
        ("reused", reused),
        ("failed", failed),
        ("skipped", skipped),
        ("stuck", stuck),
        ("running", running),
        ("ready", ready),
        ("waiting", waiting),
    ]
    .map(|(state, count)| (state, count as f64))
}

fn word(state: JobState) -> String {
    json!(state).as_str().unwrap_or_default().to_owned()
}
