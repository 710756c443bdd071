//! Reports from recorded chronicles and samples, for causes that a test cannot bring about, and for what must not be blamed.

use std::time::Duration;

use ride_monitor::sensors::{NodeReadings, Presence, Readings, Series, names};
use ride_monitor::usage::{Chronicle, NodeFacts, Recorder, RuleFacts, Single, Span, Sums, Trail, Usage};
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
    let nfs = [
        (names::NFS_READ, 8e7),
        (names::NFS_WAITING, 1.6),
        (names::NFS_OPERATIONS, 400.0),
        (names::DISK_BUSY, 0.05),
    ];
    assert_eq!(kinds(blocked(), &nfs), [Kind::NetworkFilesystem]);
    assert_eq!(kinds(blocked(), &nfs[1..]), [Kind::Disk]);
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
    assert_eq!(kinds(Usage { blocked: SECOND / 3, ..starved }, &troubled), []);
}

#[test]
fn slots_that_another_job_holds_are_not_idle() {
    let shared = vec![chronicle(1, 2, Usage::default()), chronicle(2, 0, Usage::default())];
    let report = Report::of(&records(shared.clone(), &[]));
    assert!(report.findings.is_empty() && report.busy > 0.99, "{:?}", report.findings);
    let alone = shared.into_iter().map(|chronicle| Chronicle { others: Vec::new(), ..chronicle });
    assert_eq!(Report::of(&records(alone.collect(), &[])).findings[0].kind, Kind::Imbalance);
}

/// A node with so many slots, and closures that were all ready at the start: each one's rule, slot, start and length.
fn schedule(slots: u32, closures: impl IntoIterator<Item = (u32, u32, f64, f64)>) -> Chronicle {
    let facts = NodeFacts { slots, ..NodeFacts::default() };
    let (mut recorder, cause) =
        (Recorder::new((NodeId(1), 1, 1), facts, 1, Duration::ZERO, START), Trail::bare(START));
    for (rule, slot, start, length) in closures {
        let (start, run) = (START + (start * 1e6) as u64, (length * 1e6) as u64);
        let sums = Sums { done: 1, held: run, run, ..Sums::default() };
        let span =
            Span { rule, slot: Some(slot), cores: 1, start, end: start + run, sums, ..Span::default() };
        recorder.record(span, &cause, start + run, || Single { cause, ..Single::default() });
    }
    recorder.page(Duration::from_secs(10), START, Vec::new(), true)
}

fn kinds_of(chronicle: Chronicle) -> Vec<Kind> {
    Report::of(&records(vec![chronicle], &[])).findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn unequal_closures_leave_slots_idle_and_the_last_turn_of_equal_ones_is_no_fault() {
    assert_eq!(kinds_of(schedule(8, (0..8).map(|i| (0, i, 0.0, f64::from(i + 1))))), [Kind::Imbalance]);
    assert_eq!(
        kinds_of(schedule(8, (0..8).map(|i| (0, i, 0.0, [4.0, 0.1][i as usize % 2])))),
        [Kind::Imbalance]
    );
    assert_eq!(kinds_of(schedule(2, [(0, 0, 0.0, 0.2), (1, 1, 0.0, 10.0)])), [Kind::Serial]);
    assert_eq!(kinds_of(schedule(4, (0..5).map(|i| (0, i % 4, f64::from(i / 4), 1.0)))), []);
}

#[test]
fn a_reservation_that_leaves_slots_free_is_named_however_long_the_job_paused() {
    let mut chronicle = schedule(8, (0..8).map(|i| (0, i % 2, f64::from(i / 2) / 2.0, 0.5)));
    chronicle.rules.insert(0, RuleFacts { reserves: vec!["memory".to_owned()], ..RuleFacts::default() });
    let report = Report::of(&records(vec![chronicle], &[]));
    assert!(
        report.findings[0].evidence[0].contains("memory")
            && report.notes[0].contains("no closure had a slot")
    );
}

#[test]
fn the_critical_path_goes_through_a_try_that_was_lost() {
    let (mut first, mut second) =
        (schedule(1, [(0, 0, 0.0, 1.0), (1, 0, 1.0, 4.0)]), schedule(1, [(1, 0, 6.0, 4.0)]));
    let ready_at = |span: &mut Span| span.single.as_mut().unwrap().cause = Trail::bare(span.start);
    (first.running, first.is_closed, second.stay.0) = (first.spans.split_off(1), false, NodeId(2));
    first.running.iter_mut().chain(&mut second.spans).for_each(ready_at);
    second.rules.insert(1, RuleFacts { feeders: vec![0], ..RuleFacts::default() });
    let path = Report::of(&records(vec![first, second], &[])).critical_path;
    assert_eq!((path.closures, path.run, path.wait), (3, 9.0, 1.0));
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
