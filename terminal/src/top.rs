//! `top`: what every node's sensors show now, and the jobs that run.

use std::io::IsTerminal;
use std::time::Duration;

use console::Term;
use ride_monitor::sensors::{NodeReadings, Presence, Query, Readings, Series, date, is_paging, names};
use ride_site::JobStatus;
use serde_json::json;

use crate::args::Place;
use crate::contact::{Contact, Patience};
use crate::error::Result;
use crate::listings::job_json;
use crate::output::{print, print_json};
use crate::sensors::{latest_json, node_json, read};
use crate::target::{Target, list};
use crate::text::{self, harmless, table};

/// A node takes its first sample a moment after it has joined.
const FIRST_SAMPLE_WAITS: (u32, Duration) = (5, Duration::from_millis(100));
/// The table has so many of the nodes that are gone.
const GONE_SHOWN_MAX: usize = 20;
/// Each node's sample is about a kilobyte, so this keeps an open `top` at about 1% of 100 Mbit/s.
const PAUSE_PER_NODE: Duration = Duration::from_millis(10);
const ALL: &str = "all";

#[derive(clap::Args)]
pub struct Args {
    /// Print the tables once, as when the output is no terminal
    #[arg(long)]
    once: bool,
    /// Between two updates of the screen [default: 1s, and 10ms for each node past a hundred]
    #[arg(long, value_name = "TIME", value_parser = ride_node::parse_duration)]
    interval: Option<Duration>,
}

struct Scene {
    readings: Readings,
    /// Those that have not ended.
    jobs: Vec<JobStatus>,
}

pub async fn top(place: &Place, args: Args, json: bool) -> Result<()> {
    let is_live = !(args.once || json) && std::io::stdout().is_terminal();
    let target = match Target::find(place).await? {
        Target::Node(contact) if is_live => Target::Node(contact.with(Patience::ForMajority).await),
        target => target,
    };
    let mut scene = target.ask_live(Scene::take).await?;
    for _ in 0..FIRST_SAMPLE_WAITS.0 {
        if scene.readings.nodes.iter().any(|node| node.series.samples.is_empty()) {
            tokio::time::sleep(FIRST_SAMPLE_WAITS.1).await;
            scene = target.ask_live(Scene::take).await?;
        }
    }
    if !is_live {
        return if json { print_json(&scene.json()) } else { print(scene.text()) };
    }
    loop {
        print(frame(&scene.text()))?;
        let usual = PAUSE_PER_NODE * scene.readings.nodes.len().max(100) as u32;
        tokio::time::sleep(args.interval.unwrap_or(usual)).await;
        scene = target.ask_live(Scene::take).await?;
    }
}

/// Draws over the last one, which does not flicker as clearing the screen would.
fn frame(text: &str) -> String {
    const HOME: &str = "\x1b[H";
    const CLEAR_LINE: &str = "\x1b[K";
    const CLEAR_REST: &str = "\x1b[J";
    let (rows, columns) = Term::stdout().size();
    let (mut lines, room) = (Vec::from_iter(text.lines().map(str::to_owned)), usize::from(rows.max(3)) - 1);
    if lines.len() > room {
        let hidden = lines.len() - room + 1;
        lines.truncate(room - 1);
        lines.push(format!("{hidden} more lines; `ride top --once` prints all"));
    }
    let fit = |line: &String| console::truncate_str(line, usize::from(columns.max(2)) - 1, "…").into_owned();
    format!("{HOME}{}{CLEAR_REST}", String::from_iter(lines.iter().map(|line| fit(line) + CLEAR_LINE + "\n")))
}

impl Scene {
    async fn take(contact: &Contact) -> Result<Self> {
        let (mut readings, mut jobs) =
            futures::try_join!(read(contact, Query::latest()), list(contact, None))?;
        jobs.retain(|status| !status.state.has_ended());
        let gone_at = |node: &NodeReadings| {
            let last = node.series.samples.last().filter(|_| node.presence != Presence::Member);
            last.map(|last| std::cmp::Reverse(last.end))
        };
        readings.nodes.sort_by_cached_key(|node| (gone_at(node), node.cluster.clone(), node.host.clone()));
        Ok(Self { readings, jobs })
    }

    fn json(&self) -> serde_json::Value {
        json!({
            "time": date(self.readings.now),
            "total": latest_json(&self.readings.total),
            "nodes": Vec::from_iter(self.readings.nodes.iter().map(node_json)),
            "jobs": Vec::from_iter(self.jobs.iter().map(job_json)),
        })
    }

    fn text(&self) -> String {
        let Readings { now, total, nodes } = &self.readings;
        let members = nodes.iter().filter(|node| node.presence == Presence::Member).count();
        let shown = &nodes[..nodes.len().min(members + GONE_SHOWN_MAX)];
        let state = |node: &NodeReadings| {
            let age = Duration::from_millis(
                node.series.samples.last().map_or(0, |last| now.saturating_sub(last.end)),
            );
            match node.presence {
                Presence::Member if is_paging(|name| node.series.latest(name)) => "paging".to_owned(),
                Presence::Member => "up".to_owned(),
                Presence::Left => format!("left {} ago", rough(age)),
                Presence::Lost => format!("lost {} ago", rough(age)),
            }
        };
        let rows =
            shown.iter().map(|node| row([node.id.to_string(), node.host.clone(), state(node)], &node.series));
        let all = (members > 1).then(|| row([ALL.to_owned(), String::new(), format!("{members} up")], total));
        let header =
            ["NODE", "HOST", "STATE", "SLOTS", "CPU", "MEMORY", "DISK", "FREE", "NET IN", "NET OUT", "OTHER"];

        let mut sections = Vec::from_iter((!self.jobs.is_empty()).then(|| self.job_table()));
        let warnings = self
            .jobs
            .iter()
            .flat_map(|job| job.warnings.iter().map(|text| format!("job {}: {text}", job.job)));
        let faults =
            nodes.iter().flat_map(|node| node.faults.iter().map(|text| format!("node {}: {text}", node.id)));
        sections.push(table(header, all.into_iter().chain(rows)));
        sections.push(warnings.chain(faults).map(|line| harmless(&line) + "\n").collect());
        sections.retain(|section| !section.is_empty());
        sections.join("\n")
    }

    fn job_table(&self) -> String {
        let row = |status: &JobStatus| {
            let counts = status.closures;
            let [running, ready, ran, failed] =
                [counts.running, counts.ready, counts.ran, counts.failed].map(|count| count.to_string());
            let (state, time) = (status.state.name().to_owned(), text::whole_duration(status.elapsed));
            [status.job.to_string(), state, time, running, ready, ran, failed, status.file.clone()]
        };
        table(
            ["JOB", "STATE", "TIME", "RUNNING", "READY", "RAN", "FAILED", "FILE"],
            self.jobs.iter().map(row),
        )
    }
}

fn row([node, host, state]: [String; 3], series: &Series) -> [String; 11] {
    let cell = |name| series.latest(name).map_or("-".to_owned(), |value| names::show(name, value));
    let of = |part, word, whole| match series.latest(part) {
        Some(_) => format!("{}{word}{}", cell(part), cell(whole)),
        None => cell(part),
    };
    let is_other = |name: &str| {
        // A sum of plug-ins' values, such as temperatures, could mislead.
        [names::GPU_BUSY, names::NFS_ROUND_TRIP].contains(&name)
            || (node != ALL && names::sensor(name).is_none())
    };
    let other = Vec::from_iter(series.latest_values().filter(|(name, _)| is_other(name)));
    [
        node,
        host,
        state,
        of(names::SLOTS_USED, "/", names::SLOTS_TOTAL),
        of(names::CPU_BUSY, " of ", names::CPU_COUNT),
        of(names::MEMORY_FULL, " of ", names::MEMORY_TOTAL),
        cell(names::DISK_BUSY),
        cell(names::DISK_FREE),
        cell(names::NET_RECEIVED),
        cell(names::NET_SENT),
        Vec::from_iter(other.into_iter().map(|(name, value)| format!("{name}={}", names::show(name, value))))
            .join(" "),
    ]
}

/// In its largest unit.
fn rough(age: Duration) -> String {
    text::whole_duration(age).split(' ').next().unwrap_or_default().to_owned()
}
