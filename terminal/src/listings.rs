//! `jobs`, `status`, `nodes` and `why`: each as text for people, and as JSON.

use std::sync::Arc;

use ride_overlay::{Member, View};
use ride_site::{BlockState, Explanation, JobId, JobStatus, Reply, Request, RuleStatus, TypedName};
use serde_json::{Value, json};

use crate::args::Place;
use crate::contact::Contact;
use crate::error::{Error, Exit, Result};
use crate::gear;
use crate::host::Reached;
use crate::output::{note, print, print_json};
use crate::report::{self, field};
use crate::target::{Target, slowly};
use crate::text::{self, harmless, table};

pub async fn jobs(place: &Place, json: bool) -> Result<()> {
    let jobs = Target::find(place).await?.jobs().await?;
    if json {
        return print_json(&jobs.iter().map(job_json).collect::<Vec<_>>());
    }
    let row = |status: &JobStatus| {
        [
            status.job.to_string(),
            report::state(status.state).to_owned() + if status.is_open { ",open" } else { "" },
            text::date(status.submitted_at),
            text::duration(status.elapsed),
            status.closures.ran.to_string(),
            status.closures.reused.to_string(),
            status.closures.failed.to_string(),
            status.file.clone(),
        ]
    };
    print(table(
        ["JOB", "STATE", "SUBMITTED", "TIME", "RAN", "REUSED", "FAILED", "FILE"],
        jobs.iter().map(row),
    ))
}

pub async fn status(place: &Place, job: JobId, json: bool) -> Result<()> {
    let status = Target::find(place).await?.status(job).await?;
    if json {
        let mut value = job_json(&status);
        value["rules"] = json!(status.rules);
        value["failures"] = json!(status.failures);
        value["stuck"] = json!(status.stuck);
        return print_json(&value);
    }
    let mut head = report::headline(&status) + "\n";
    field(&mut head, "file", &status.file);
    field(&mut head, "submitted", &text::date(status.submitted_at));
    if status.recoveries > 0 {
        let times = text::count(status.recoveries.into(), "time");
        field(&mut head, "recovered", &format!("{times}, from the loss of a node"));
    }
    field(&mut head, "note", status.remark.as_deref().unwrap_or_default());
    let mut sections = vec![head];
    if !status.rules.is_empty() {
        let header = [
            "LINE", "RULE", "TOTAL", "RAN", "REUSED", "RUNNING", "READY", "WAITING", "SKIPPED", "FAILED",
            "STUCK",
        ];
        sections.push(table(header, status.rules.iter().map(rule_row)));
    }
    if status.nodes.len() > 1 {
        sections.push(table(
            ["NODE", "RAN"],
            status.nodes.iter().map(|(id, ran)| [id.to_string(), ran.to_string()]),
        ));
    }
    sections.push(report::failures(&status) + &report::remainder(&status));
    sections.retain(|section| !section.is_empty());
    print(sections.join("\n"))
}

pub async fn nodes(place: &Place, json: bool) -> Result<()> {
    let view = live_view(Target::find(place).await?).await?;
    for voter in view.voters().iter().filter(|voter| view.member(voter.id).is_none()) {
        note(&format!("node {voter} is missing, and still has its vote"));
    }
    if json {
        let member = |Member { id, cluster, slots, tags, host, addresses, dials_only, gear, .. }: &Member| {
            let mut value = json!({
                "id": id.to_string(), "cluster": cluster, "slots": slots, "tags": tags, "host": host,
                "addresses": addresses, "voter": view.is_voter(*id), "leader": view.leader() == *id,
                "leaving": view.is_leaving(*id), "dials_only": dials_only,
            });
            for (key, part) in gear::json(gear).as_object().into_iter().flatten() {
                value[key] = part.clone();
            }
            value
        };
        return print_json(&view.members().iter().map(member).collect::<Vec<_>>());
    }
    let row = |member: &Member| {
        let Member { id, cluster, slots, tags, host, addresses, .. } = member.clone();
        let role = role(&view, member);
        let [cores, domains, memory, executors] = gear::cells(&member.gear);
        let (id, slots, tags, addresses) =
            (id.to_string(), slots.to_string(), tags.join(","), addresses.join(" "));
        [id, host, cluster, slots, cores, domains, memory, executors, role, tags, addresses]
    };
    let header = [
        "NODE",
        "HOST",
        "CLUSTER",
        "SLOTS",
        "CORES",
        "DOMAINS",
        "MEMORY",
        "EXECUTORS",
        "ROLE",
        "TAGS",
        "ADDRESSES",
    ];
    print(table(header, view.members().iter().map(row)) + &gear::details(view.members()))
}

fn role(view: &View, member: &Member) -> String {
    let roles = [
        (view.is_voter(member.id), "voter"),
        (view.leader() == member.id, "leader"),
        (view.is_leaving(member.id), "leaving"),
        (member.dials_only, "dials-only"),
    ];
    let roles: Vec<_> = roles.into_iter().filter_map(|(has, role)| has.then_some(role)).collect();
    if roles.is_empty() { "-".to_owned() } else { roles.join(",") }
}

pub async fn why(place: &Place, job: JobId, name: TypedName, json: bool) -> Result<()> {
    let target = Target::find(place).await?;
    let explain = async |contact: &Contact| {
        let ended = target.known(contact, job).await?.state.has_ended();
        Ok((explain(contact, job, name).await?, ended))
    };
    let (explanation, ended) = target.ask(job, explain).await?;
    if json {
        print_json(&explanation_json(&explanation))
    } else {
        print(explanation_text(&explanation, ended))
    }?;
    if explanation.state == BlockState::Unknown { Err(Error::silent(Exit::Failed)) } else { Ok(()) }
}

pub async fn explain(contact: &Contact, job: JobId, name: TypedName) -> Result<Explanation> {
    match slowly(contact.request(Request::Why { job, name })).await? {
        Reply::Why(explanation) => Ok(explanation),
        other => Err(Error::from_reply(other)),
    }
}

/// Among runs, those of the latest that is still going.
async fn live_view(target: Target) -> Result<Arc<View>> {
    let runs = match target {
        Target::Node(contact) => return contact.view().await,
        Target::Runs(runs) => runs,
    };
    let unended = runs.jobs().into_iter().rev().filter_map(|job| runs.find(job).ok());
    for run in unended.filter(|run| run.ended().is_none()) {
        if let Reached::Live(guest) = run.reach().await? {
            return guest.contact.view().await;
        }
    }
    Err(Error::no_node(format!("no node answers, and every run in {} has ended", runs.dir.display())))
}

/// The line that `run --json` prints, and more.
fn job_json(status: &JobStatus) -> Value {
    let mut value = json!(report::Outcome::of(status));
    value["closures"] = json!(status.closures);
    value["recoveries"] = json!(status.recoveries);
    value["open"] = json!(status.is_open);
    value["file"] = json!(status.file);
    value["submitted"] = json!(text::date(status.submitted_at));
    value["remark"] = json!(status.remark);
    value
}

fn rule_row(rule: &RuleStatus) -> [String; 11] {
    let counts = rule.closures;
    let cell = |count: u64| if count == 0 { "-".to_owned() } else { count.to_string() };
    [
        // The row of the published closures has no line.
        cell(rule.line.into()),
        rule.title.clone(),
        report::total(rule),
        cell(counts.ran),
        cell(counts.reused),
        cell(counts.running),
        cell(counts.ready),
        cell(counts.waiting),
        cell(counts.skipped),
        cell(counts.failed),
        cell(counts.stuck),
    ]
}

fn explanation_json(explanation: &Explanation) -> Value {
    let Explanation { name, state, closures, node, inputs, waits_for, size, elapsed, fault, held_by, .. } =
        explanation;
    json!({
        "name": name, "state": state, "closures": closures, "node": node, "inputs": inputs,
        "waits_for": waits_for, "size": size, "seconds": elapsed.map(report::seconds), "fault": fault,
        "held_by": held_by,
    })
}

pub fn explanation_text(explanation: &Explanation, job_ended: bool) -> String {
    let Explanation { name, state, closures, node, inputs, waits_for, size, elapsed, fault, held_by, .. } =
        explanation;
    let verdict = match state {
        BlockState::Unknown => "is no result of any rule",
        BlockState::Forgotten => "is forgotten: the job had too many closures, or one of its nodes is gone",
        BlockState::Unwritten => "was not made: its scatter left no entry of that name",
        BlockState::Waiting if job_ended => "was not made: the job ended before it had its inputs",
        BlockState::Ready | BlockState::Running if job_ended => "was not made: the job ended first",
        BlockState::Waiting => "waits for its inputs",
        BlockState::Ready if !waits_for.is_empty() => "waits for a node that fits it",
        BlockState::Ready => "waits for a slot",
        BlockState::Running => "is being made",
        BlockState::Skipped => "was skipped",
        BlockState::Failed => "was not made, since its closure failed",
        BlockState::Made => "was made",
    };
    let mut shown = format!("{} {verdict}\n", harmless(name));
    closures.iter().for_each(|closure| field(&mut shown, "closure", closure));
    field(&mut shown, "inputs", &inputs.join(" "));
    field(&mut shown, "waits for", &waits_for.join(" "));
    field(&mut shown, "node", node.as_deref().unwrap_or_default());
    field(&mut shown, "time", &elapsed.map(text::duration).unwrap_or_default());
    field(&mut shown, "size", &size.map(|size| text::count(size, "byte")).unwrap_or_default());
    held_by.iter().for_each(|holder| field(&mut shown, "held by", holder));
    if let Some(fault) = fault {
        field(&mut shown, "cause", &fault.cause);
        report::evidence(&mut shown, fault);
    }
    shown
}
