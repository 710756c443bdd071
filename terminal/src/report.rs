//! `report`: where a job's time and resources went, as a summary, JSON, a page or a trace.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use console::style;
use ride_report::{Finding, Records, Report, Totals, show};
use ride_site::{JobId, JobStatus, Reply, Request};
use tokio::task::spawn_blocking;

use crate::args::{Place, job_id};
use crate::contact::Contact;
use crate::error::{Error, Result};
use crate::output::{print, print_json};
use crate::summary;
use crate::target::{Target, slowly};
use crate::text::{self, harmless, table};

/// The summary has so many of the rules, nodes and steps that took longest.
const ROWS_MAX: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// [default: the latest]
    #[arg(value_parser = job_id)]
    job: Option<JobId>,
    /// Write the report as one HTML file, with its timeline and charts
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,
    /// Write a trace that Perfetto opens [default: the file of -o unless that is .html, else job-JOB.trace.json]
    #[arg(long, value_name = "FILE.json")]
    trace: Option<Option<PathBuf>>,
}

pub async fn report(place: &Place, Args { mut job, mut output, mut trace }: Args, json: bool) -> Result<()> {
    // In `--trace 7` the number is the job.
    if let Some(file) = trace.as_mut().filter(|_| job.is_none()) {
        job = file.as_ref().and_then(|file| job_id(file.to_str()?).ok());
        file.take_if(|_| job.is_some());
    }
    let target = Target::find(place).await?;
    let job = match job {
        Some(job) => job,
        None => target.jobs().await?.pop().ok_or_else(|| Error::refused("there is no job yet"))?.job,
    };
    // Once its nodes have been started again, they tell of a run that was killed as cancelled.
    let status = target.status(job).await?;
    let report = target.ask(job, async |contact| report_of(contact, status.clone()).await).await?;
    let trace = trace.map(|file| {
        file.or_else(|| output.take_if(|file| file.extension().is_none_or(|end| end != "html")))
            .unwrap_or_else(|| format!("job-{job}.trace.json").into())
    });
    let mut written = String::new();
    for (file, render) in [(output, ride_report::html as fn(&Report) -> String), (trace, ride_report::trace)]
    {
        if let Some(file) = file {
            write(&file, &render(&report))?;
            let _ = writeln!(written, "wrote {}", harmless(&file.to_string_lossy()));
        }
    }
    match (json, written.is_empty()) {
        (true, _) => print_json(&report),
        (false, true) => print(summarise(&status, &report)),
        (false, false) => print(written),
    }
}

/// All that the nodes have of a job. It may be much, so another thread reads it.
pub async fn records(contact: &Contact, status: JobStatus) -> Result<Records> {
    let books = match slowly(contact.request(Request::Usage(status.job))).await? {
        Reply::Usage(books) => books,
        other => return Err(Error::from_reply(other)),
    };
    let read = move || {
        let (chronicles, faults) = books.open(status.job);
        let notes = faults.iter().map(|fault| format!("On one node, {fault}.")).collect();
        Records::new(status, chronicles, &books.live, notes)
    };
    spawn_blocking(read).await.map_err(Error::failed)
}

pub async fn report_of(contact: &Contact, status: JobStatus) -> Result<Report> {
    let mut records = records(contact, status).await?;
    if let Some(query) = records.sensor_query() {
        match slowly(contact.request(Request::Sensors(query))).await? {
            Reply::Readings(readings) => records.take_readings(*readings),
            other => return Err(Error::from_reply(other)),
        }
    }
    spawn_blocking(move || Report::of(&records)).await.map_err(Error::failed)
}

fn write(file: &Path, text: &str) -> Result<()> {
    std::fs::write(file, text)
        .map_err(|error| Error::failed(format!("cannot write {}: {error}", file.display())))
}

fn summarise(status: &JobStatus, report: &Report) -> String {
    let (Report { totals, critical_path: path, .. }, is_recorded) = (report, !report.timeline.is_empty());
    let status = JobStatus { elapsed: std::time::Duration::from_secs_f64(report.seconds), ..status.clone() };
    let mut head = summary::headline(&status) + "\n";
    summary::field(&mut head, "file", &report.file);
    if is_recorded {
        summary::field(&mut head, "slots", &format!("{} of {} busy", show::share(report.busy), report.slots));
        summary::field(&mut head, "used", &used(totals));
    }
    report.notes.iter().for_each(|note| summary::field(&mut head, "note", note));
    let mut sections = vec![head];
    sections.extend(report.findings.iter().map(finding));
    if is_recorded && report.findings.is_empty() {
        sections.push(format!("{}\n", style("No findings.").green()));
    }
    let rules =
        report.rules.iter().map(|rule| (format!("{} ({})", rule.title, line(rule.line)), &rule.totals));
    sections.push(totals_table("RULE", rules.collect()));
    if report.nodes.len() > 1 {
        let mut nodes = Vec::from_iter(&report.nodes);
        nodes.sort_by(|a, b| b.busy.total_cmp(&a.busy));
        let label = |node: &ride_report::NodeRow| match (is_recorded, node.is_lost) {
            (false, _) => node.id.clone(),
            (true, is_lost) => format!(
                "{} ({} busy{})",
                node.id,
                show::share(node.busy),
                if is_lost { ", lost" } else { "" }
            ),
        };
        sections
            .push(totals_table("NODE", nodes.into_iter().map(|node| (label(node), &node.totals)).collect()));
    }
    if is_recorded {
        let [run, wait, transfer] = [path.run, path.wait, path.transfer].map(show::time);
        let closures = text::count(path.closures, "closure");
        let mut steps = Vec::from_iter(path.steps.iter().enumerate());
        steps.sort_by(|(_, a), (_, b)| {
            (b.run + b.wait + b.transfer).total_cmp(&(a.run + a.wait + a.transfer))
        });
        steps.truncate(ROWS_MAX);
        steps.sort_by_key(|(position, _)| *position);
        let rows = steps.iter().map(|(_, step)| {
            let [ready, wait, transfer, run] = [step.ready, step.wait, step.transfer, step.run].map(time);
            [step.title.clone(), step.node.clone().unwrap_or("-".to_owned()), ready, wait, transfer, run]
        });
        let table = table(["CLOSURE", "NODE", "READY AT", "WAIT", "TRANSFER", "RUN"], rows);
        let rest = more(path.steps.len(), "shorter step");
        sections.push(format!(
            "critical path: {closures}; run {run}, wait {wait}, transfer {transfer}\n{table}{rest}"
        ));
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn finding(Finding { kind, summary, evidence, remedy, seconds }: &Finding) -> String {
    let kind = style(format!("{}:", <&str>::from(*kind))).yellow().bold();
    let mut text = format!("{kind} {}\n", harmless(summary));
    summary::field(&mut text, "cost", &format!("about {}", show::time(*seconds)));
    for (number, line) in evidence.iter().enumerate() {
        summary::field(&mut text, if number == 0 { "evidence" } else { "" }, line);
    }
    summary::field(&mut text, "remedy", remedy);
    text
}

fn used(totals: &Totals) -> String {
    let amounts = [
        (totals.peak_memory, "of memory at most in one closure"),
        (totals.read, "read"),
        (totals.written, "written"),
        (totals.fetched, "fetched"),
    ];
    let amounts = amounts.into_iter().filter(|(bytes, _)| *bytes > 0);
    let cpu = if totals.cpu < 0.01 { "next to no".to_owned() } else { show::time(totals.cpu) + " of" };
    amounts.fold(cpu + " CPU time", |text, (bytes, what)| format!("{text}, {} {what}", show::bytes(bytes)))
}

fn totals_table(what: &str, rows: Vec<(String, &Totals)>) -> String {
    let header =
        [what, "TRIES", "SLOT TIME", "LONGEST", "CPU", "BLOCKED", "TRANSFER", "MEMORY", "READ", "WRITTEN"];
    let row = |(label, totals): &(String, &Totals)| {
        let others = [
            (totals.running, "running"),
            (totals.failed, "failed"),
            (totals.stopped, "stopped"),
            (totals.lost, "lost"),
        ];
        let others = others.into_iter().filter(|(count, _)| *count > 0);
        let tries =
            others.fold(totals.done.to_string(), |text, (count, state)| format!("{text} + {count} {state}"));
        let [held, longest, cpu, blocked, transfer] =
            [totals.slot_seconds, totals.longest, totals.cpu, totals.blocked, totals.transfer].map(time);
        let [memory, read, written] = [totals.peak_memory, totals.read, totals.written]
            .map(|bytes| if bytes == 0 { "-".to_owned() } else { show::bytes(bytes) });
        [label.clone(), tries, held, longest, cpu, blocked, transfer, memory, read, written]
    };
    match rows.is_empty() {
        true => String::new(),
        false => {
            table(header, rows.iter().take(ROWS_MAX).map(row))
                + &more(rows.len(), &format!("other {}", what.to_lowercase()))
        }
    }
}

fn more(rows: usize, noun: &str) -> String {
    match rows.saturating_sub(ROWS_MAX) {
        0 => String::new(),
        more => format!("and {}, which -o and --json have\n", text::count(more as u64, noun)),
    }
}

fn line(line: u32) -> String {
    if line == 0 { "no line".to_owned() } else { format!("line {line}") }
}

fn time(seconds: f64) -> String {
    if seconds == 0.0 { "-".to_owned() } else { show::time(seconds) }
}
