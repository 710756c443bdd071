//! The report, which is also what `--json` prints. Its times are in seconds, and its moments count from the job's start.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use ride_monitor::usage::Sums;
use ride_site::{Counts, JobState};
use serde::Serialize;

use crate::findings::{self, Finding};
use crate::grid::Grid;
use crate::listing::Closure;
use crate::path::{self, CriticalPath};
use crate::records::{Node, Piece, Records, State, ratio, seconds};
use crate::resources::{self, Resource};
use crate::show;

const PAUSE_SECONDS_MIN: f64 = 2.0;
/// The formatter fails on a later one.
const END_OF_YEAR_9999: u64 = 253_402_300_799;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub job: String,
    pub file: String,
    pub state: JobState,
    pub submitted: String,
    pub seconds: f64,
    /// As in the job's status, where a closure counts once however often it ran.
    pub closures: Counts,
    pub slots: u64,
    /// The share that the job used of the slots that other jobs left it.
    pub busy: f64,
    /// The costliest first.
    pub findings: Vec<Finding>,
    /// Whole sentences on what is merged or missing.
    pub notes: Vec<String>,
    pub totals: Totals,
    /// Those that held slots longest first.
    pub rules: Vec<RuleRow>,
    pub nodes: Vec<NodeRow>,
    pub critical_path: CriticalPath,
    /// By node, and there by start.
    pub timeline: Vec<Closure>,
    pub resources: Vec<Resource>,
}

/// The sums over some tries.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    pub done: u64,
    pub failed: u64,
    pub stopped: u64,
    pub lost: u64,
    pub running: u64,
    pub slot_seconds: f64,
    pub wait: f64,
    pub transfer: f64,
    pub run: f64,
    pub longest: f64,
    pub cpu: f64,
    /// The time in which threads could have run, and had no CPU.
    pub cpu_wait: f64,
    /// The time in which code waited for a disk, a page or a file server.
    pub blocked: f64,
    /// That of one closure.
    pub peak_memory: u64,
    pub read: u64,
    pub written: u64,
    pub fetched: u64,
    pub major_faults: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RuleRow {
    /// What the timeline and the critical path know it by: its position in the plan.
    pub rule: u32,
    /// It is 0 for published closures.
    pub line: u32,
    pub title: String,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct NodeRow {
    pub id: String,
    pub host: String,
    pub slots: u32,
    pub cpus: u32,
    /// When it was part of the job.
    pub from: f64,
    pub to: f64,
    pub is_lost: bool,
    pub busy: f64,
    #[serde(flatten)]
    pub totals: Totals,
}

impl Report {
    pub fn of(records: &Records) -> Self {
        let (status, grid, links) = (&records.status, Grid::of(records), path::trace_back(records));
        let available = |node| grid.available(records, node).iter().sum::<f64>() * grid.step_seconds();
        let available = Vec::from_iter(records.nodes.iter().map(available));
        let nodes = records
            .nodes
            .iter()
            .zip(&available)
            .map(|(node, &available)| NodeRow::of(records, node, available));
        let mut timeline = Vec::from_iter(records.pieces.iter().map(|piece| records.closure(piece)));
        links.iter().filter_map(|link| link.piece).for_each(|piece| timeline[piece].is_critical = true);
        timeline.sort_by(|a, b| a.node.cmp(&b.node).then(a.start.total_cmp(&b.start)));
        let (totals, submitted) = (Totals::of(&records.pieces), status.submitted_at.min(END_OF_YEAR_9999));
        let mut report = Self {
            job: status.job.to_string(),
            file: status.file.clone(),
            state: status.state,
            submitted: humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(submitted))
                .to_string(),
            seconds: records.seconds(),
            closures: status.closures,
            slots: records.nodes.iter().map(|node| u64::from(node.facts.slots)).sum(),
            busy: ratio(totals.slot_seconds, available.iter().sum()).min(1.0),
            findings: findings::find(records, &links),
            notes: records
                .notes
                .iter()
                .cloned()
                .chain(pause_note(records))
                .chain(merger_note(records))
                .collect(),
            totals,
            rules: rule_rows(records),
            nodes: nodes.collect(),
            critical_path: CriticalPath::of(records, &links),
            timeline,
            resources: resources::of(records),
        };
        if records.nodes.is_empty() {
            report.take_counts(records);
        }
        report
    }

    /// All that is known of a job without records.
    fn take_counts(&mut self, Records { status, .. }: &Records) {
        let totals = |counts: Counts| Totals {
            done: counts.ran,
            failed: counts.failed,
            running: counts.running,
            ..Totals::default()
        };
        self.totals = totals(status.closures);
        for (rule, row) in (0..).zip(&status.rules) {
            self.rules.push(RuleRow {
                rule,
                line: row.line,
                title: row.title.clone(),
                totals: totals(row.closures),
            });
        }
        for &(id, done) in &status.nodes {
            self.nodes.push(NodeRow {
                id: id.to_string(),
                totals: Totals { done, ..Totals::default() },
                ..NodeRow::default()
            });
        }
    }
}

impl Totals {
    fn of<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> Self {
        let (mut sums, mut lost, mut running) = (Sums::default(), 0, 0);
        for piece in pieces {
            sums.add(&piece.span.sums);
            lost += u64::from(piece.state == State::Lost);
            running += u64::from(piece.state == State::Running);
        }
        let Sums { done, failed, stopped, wait, held, transfer, run, longest, fetched, usage } = sums;
        Self {
            done,
            failed,
            stopped,
            lost,
            running,
            slot_seconds: seconds(held),
            wait: seconds(wait),
            transfer: seconds(transfer),
            run: seconds(run),
            longest: seconds(longest),
            cpu: seconds(usage.cpu),
            cpu_wait: seconds(usage.demand() - usage.cpu),
            blocked: seconds(usage.blocked.min(run)),
            peak_memory: usage.peak_memory,
            read: usage.read,
            written: usage.written,
            fetched,
            major_faults: usage.major_faults,
        }
    }
}

impl NodeRow {
    fn of(records: &Records, node: &Node, available_seconds: f64) -> Self {
        let (totals, window) = (Totals::of(records.pieces_at(node)), node.window(records));
        Self {
            id: node.id.to_string(),
            host: node.facts.host.clone(),
            slots: node.facts.slots,
            cpus: node.facts.cpus,
            from: records.since_start(window.start),
            to: records.since_start(window.end),
            is_lost: node.is_lost,
            busy: ratio(totals.slot_seconds, available_seconds).min(1.0),
            totals,
        }
    }
}

fn rule_rows(records: &Records) -> Vec<RuleRow> {
    let mut pieces = BTreeMap::<u32, Vec<&Piece>>::new();
    records.pieces.iter().for_each(|piece| pieces.entry(piece.span.rule).or_default().push(piece));
    let row = |(rule, pieces)| {
        let line = records.rules.get(&rule).map_or(0, |facts| facts.line);
        RuleRow { rule, line, title: records.rule_title(rule).to_owned(), totals: Totals::of(pieces) }
    };
    let mut rows = Vec::from_iter(pieces.into_iter().map(row));
    rows.sort_by(|a, b| b.totals.slot_seconds.total_cmp(&a.totals.slot_seconds));
    rows
}

fn pause_note(records: &Records) -> Option<String> {
    let (active, all) = (records.active_seconds(), records.seconds());
    (active > 0.0 && all - active >= PAUSE_SECONDS_MIN.max(all / 4.0)).then(|| {
        format!(
            "For {} no closure had a slot. The findings are of the rest of the time.",
            show::time(all - active)
        )
    })
}

fn merger_note(records: &Records) -> Option<String> {
    let merged = records.sums_by(|piece| piece.span.single.is_none()).get(&true)?.tries();
    Some(format!(
        "The timeline and the critical path have {} merged with their neighbours. The sums have them all.",
        show::count(merged, "closure")
    ))
}
