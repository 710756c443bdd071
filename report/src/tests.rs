//! Reports from recorded chronicles and samples, for causes that a test cannot bring about, and for what must not be blamed.

use std::time::Duration;

use ride_monitor::sensors::{NodeReadings, Presence, Readings, Series, names};
use ride_monitor::usage::{Chronicle, NodeFacts, Recorder, Single, Span, Sums, Trail, Usage};
use ride_overlay::NodeId;
use ride_site::JobStatus;
use serde_json::json;

use crate::{Kind, Order, Records, Report, Selection, State};

const START: u64 = 1_800_000_000_000_000;
const SECOND: u64 = 1_000_000;
/// The node's own clock is an hour ahead of the job's.
const SKEW: u64 = 3600 * SECOND;

/// A node with two slots and two CPUs, on which closures of a second each fill `slots` for ten seconds.
fn chronicle(node: u64, slots: u32, usage: Usage) -> Chronicle {
    let facts = NodeFacts { host: "host".to_owned(), slots: 2, cpus: 2 };
    let mut recorder = Recorder::new((NodeId(node), 1, 1), facts, 1, Duration::ZERO, START);
    recorder.share(Duration::ZERO, 2 - slots);
    for (second, slot) in (0..10).flat_map(|second| (0..slots).map(move |slot| (second, slot))) {
        let (start, cause) = (START + second * SECOND, Trail::bare(START));
        let sums = Sums { done: 1, held: SECOND, run: SECOND, usage, ..Sums::default() };
        let span = Span { slot: Some(slot), cores: 1, start, end: start + SECOND, sums, ..Span::default() };
        let name = Some(format!("P.{second}.{slot}"));
        recorder.record(span, &cause, start + SECOND, || Single { name, cause, ..Single::default() });
    }
    recorder.page(Duration::from_secs(10), START + 10 * SECOND + SKEW, Vec::new(), true)
}

/// The sensors have these values during the job, and others before and after it.
fn records(chronicles: Vec<Chronicle>, sensors: &[(&str, f32)]) -> Records {
    let counts = ride_site::Counts::default();
    let status: JobStatus = serde_json::from_value(json!({
        "job": 1, "file": "main.ride", "submitted_at": u64::MAX, "state": "done", "elapsed": Duration::from_secs(10),
        "recoveries": 0, "closures": counts, "rules": [], "nodes": [], "failures": [], "stuck": [], "foreseen": [],
    }))
    .unwrap();
    let (mut records, mut series) = (Records::new(status, chronicles, &[], Vec::new()), Series::default());
    for number in 0..30 {
        let begin = (START + SKEW) / 1000 + number * 1000 - 10_000;
        let values =
            sensors.iter().map(|&(name, value)| (name, if (10..20).contains(&number) { value } else { 1e9 }));
        series.push(1, number + 1, begin, begin + 1000, values);
    }
    let (host, cluster, faults) = Default::default();
    let node = NodeReadings { id: NodeId(1), host, cluster, presence: Presence::Member, series, faults };
    records.take_readings(Readings { nodes: vec![node], ..Readings::default() });
    records
}

fn kinds(usage: Usage, sensors: &[(&str, f32)]) -> Vec<Kind> {
    Report::of(&records(vec![chronicle(1, 2, usage)], sensors))
        .findings
        .iter()
        .map(|finding| finding.kind)
        .collect()
}

fn blocked() -> Usage {
    Usage { cpu: SECOND / 5, blocked: SECOND * 3 / 4, read: 40 << 20, ..Usage::default() }
}

#[test]
fn a_wait_is_blamed_on_the_file_server_if_that_was_busier_than_the_disk() {
    let nfs = [(names::NFS_WAITING, 1.6), (names::NFS_OPERATIONS, 400.0), (names::DISK_BUSY, 0.05)];
    assert_eq!(kinds(blocked(), &nfs), [Kind::NetworkFilesystem]);
    assert_eq!(kinds(Usage { read: 0, ..blocked() }, &nfs), [Kind::NetworkFilesystem]);
    assert_eq!(kinds(blocked(), &[(names::NFS_WAITING, 0.02), (names::DISK_BUSY, 0.9)]), [Kind::Disk]);
}

#[test]
fn faults_are_paging_only_if_the_pages_had_been_there_before() {
    let faulting = Usage { major_faults: 3000, ..blocked() };
    assert_eq!(kinds(faulting, &[(names::REFAULTS, 8e7), (names::MAJOR_FAULTS, 6000.0)]), [Kind::Paging]);
    assert_eq!(kinds(faulting, &[(names::REFAULTS, 0.0), (names::SWAP_IN, 8e7)]), [Kind::Paging]);
    assert_eq!(kinds(faulting, &[(names::REFAULTS, 0.0), (names::MAJOR_FAULTS, 6000.0)]), [Kind::Disk]);
}

#[test]
fn reading_evicted_pages_again_and_again_is_paging_even_without_faults() {
    assert_eq!(kinds(blocked(), &[(names::REFAULTS, 8e7), (names::PRESSURE_MEMORY, 0.15)]), [Kind::Paging]);
    assert_eq!(kinds(blocked(), &[(names::REFAULTS, 2e6), (names::PRESSURE_MEMORY, 0.15)]), [Kind::Disk]);
}

#[test]
fn what_others_do_to_the_machine_gives_a_healthy_job_no_finding() {
    let troubled = [
        (names::NFS_WAITING, 9.0),
        (names::DISK_BUSY, 1.0),
        (names::SWAP_IN, 1e8),
        (names::PRESSURE_CPU, 1.0),
    ];
    let starved = Usage { cpu: SECOND / 8, runnable: SECOND, written: 4096, ..Usage::default() };
    assert_eq!(kinds(starved, &troubled), []);
    assert_eq!(kinds(Usage { blocked: SECOND / 3, ..starved }, &troubled[1..]), []);
}

#[test]
fn slots_that_another_job_holds_are_not_idle() {
    let shared = vec![chronicle(1, 2, Usage::default()), chronicle(2, 0, Usage::default())];
    let report = Report::of(&records(shared.clone(), &[]));
    assert!(report.findings.is_empty() && report.busy > 0.99, "{:?}", report.findings);
    let alone = shared.into_iter().map(|chronicle| Chronicle { others: Vec::new(), ..chronicle });
    assert_eq!(Report::of(&records(alone.collect(), &[])).findings[0].kind, Kind::Imbalance);
}

#[test]
fn sensors_are_shown_for_the_jobs_own_time_whatever_the_nodes_clock_says() {
    let report = Report::of(&records(vec![chronicle(1, 2, Usage::default())], &[(names::NET_SENT, 7.0)]));
    let network = report.resources.iter().find(|resource| resource.title == "Network").unwrap();
    let values = Vec::from_iter(network.series[0].points.iter().map(|point| point.unwrap().1));
    assert_eq!(values, [7.0, 7.0]);
}

#[test]
fn a_listing_is_filtered_ordered_and_paged() {
    let records = records(vec![chronicle(1, 2, Usage::default()), chronicle(2, 1, Usage::default())], &[]);
    let node = Some(NodeId(2).to_string());
    let page =
        records.list(&Selection { node, order: Order::Latest, offset: 1, limit: 2, ..Selection::default() });
    let titles = Vec::from_iter(page.closures.iter().map(|closure| closure.title.as_str()));
    assert_eq!((page.total, titles), (10, vec!["P.8.0", "P.7.0"]));
    assert_eq!(records.list(&Selection { state: Some(State::Failed), ..Selection::default() }).total, 0);
}
