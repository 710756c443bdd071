//! `jobs`, `status` and `nodes`: each as text for people, and as JSON.

use ride_overlay::{Member, View};
use ride_site::{JobId, JobStatus, RuleStatus};
use serde_json::{Value, json};

use crate::args::Place;
use crate::contact::Contact;
use crate::error::Result;
use crate::output::{note, print, print_json};
use crate::summary::{self, field};
use crate::target::Target;
use crate::text::{self, table};
use crate::{failures, gear, queues};

pub async fn jobs(place: &Place, json: bool) -> Result<()> {
    let jobs = Target::find(place).await?.jobs().await?;
    if json {
        return print_json(&jobs.iter().map(job_json).collect::<Vec<_>>());
    }
    let row = |status: &JobStatus| {
        [
            status.job.to_string(),
            status.state.name().to_owned() + if status.is_open { ",open" } else { "" },
            status.terms.user().unwrap_or_default().to_owned(),
            status.terms.queue.clone().unwrap_or_default(),
            text::date(status.submitted_at),
            text::duration(status.elapsed),
            status.closures.ran.to_string(),
            status.closures.reused.to_string(),
            status.closures.failed.to_string(),
            status.file.clone(),
            status.remark.clone().filter(|_| !status.state.has_ended()).unwrap_or_default(),
        ]
    };
    print(text::table_with_optional(
        ["JOB", "STATE", "OWNER", "QUEUE", "SUBMITTED", "TIME", "RAN", "REUSED", "FAILED", "FILE", "NOTE"],
        &["OWNER", "QUEUE", "NOTE"],
        jobs.iter().map(row),
    ))
}

pub async fn status(place: &Place, job: JobId, json: bool) -> Result<()> {
    let status = Target::find(place).await?.status(job).await?;
    if json {
        return print_json(&status_json(&status));
    }
    let mut head = summary::headline(&status) + "\n";
    field(&mut head, "file", &status.file);
    field(&mut head, "owner", status.terms.user().unwrap_or_default());
    field(&mut head, "queue", status.terms.queue.as_deref().unwrap_or_default());
    if status.terms.priority != 0 {
        field(&mut head, "priority", &status.terms.priority.to_string());
    }
    field(&mut head, "submitted", &text::date(status.submitted_at));
    if status.recoveries > 0 {
        let times = text::count(status.recoveries, "time");
        field(&mut head, "recovered", &format!("{times}, from the loss of a node"));
    }
    field(&mut head, "note", status.remark.as_deref().unwrap_or_default());
    status.warnings.iter().for_each(|warning| field(&mut head, "warning", warning));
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
    sections.push(failures::shown(&status).concat() + &summary::remainder(&status));
    sections.retain(|section| !section.is_empty());
    print(sections.join("\n"))
}

pub async fn nodes(place: &Place, json: bool) -> Result<()> {
    let ask = async |contact: &Contact| Ok((contact.view().await?, queues::overview(contact).await?.blocked));
    let (view, blocked) = Target::find(place).await?.ask_live(ask).await?;
    let blocking =
        |member: &Member| blocked.iter().find(|node| node.id == member.id).map(queues::blocked_state);
    for voter in view.voters().iter().filter(|voter| view.member(voter.id).is_none()) {
        note(&format!("node {voter} is missing, and still has its vote"));
    }
    if json {
        let value = |member| {
            let mut value = member_json(&view, member);
            value["blocked"] = json!(blocking(member));
            value
        };
        return print_json(&Vec::from_iter(view.members().iter().map(value)));
    }
    let row = |member: &Member| {
        let Member { id, cluster, slots, tags, host, addresses, .. } = member.clone();
        let role = role(&view, member, blocking(member));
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

fn role(view: &View, member: &Member, blocking: Option<&str>) -> String {
    let roles = [
        (view.is_voter(member.id), "voter"),
        (view.leader() == member.id, "leader"),
        (view.is_leaving(member.id), "leaving"),
        (member.dials_only, "dials-only"),
        (member.is_transient(), "transient"),
    ];
    let roles: Vec<_> =
        roles.into_iter().filter_map(|(has, role)| has.then_some(role)).chain(blocking).collect();
    if roles.is_empty() { "-".to_owned() } else { roles.join(",") }
}

pub fn member_json(view: &View, member: &Member) -> Value {
    let Member { id, cluster, slots, tags, host, addresses, dials_only, gear, .. } = member;
    let Member { lifetime, idle_exit, .. } = member;
    let mut value = json!({
        "id": id.to_string(), "cluster": cluster, "slots": slots, "tags": tags, "host": host,
        "addresses": addresses, "voter": view.is_voter(*id), "leader": view.leader() == *id,
        "leaving": view.is_leaving(*id), "dials_only": dials_only,
        "lifetime": lifetime.map(|time| time.as_secs_f64()),
        "idle_exit": idle_exit.map(|time| time.as_secs_f64()),
    });
    for (key, part) in gear::json(gear).as_object().into_iter().flatten() {
        value[key] = part.clone();
    }
    value
}

pub fn status_json(status: &JobStatus) -> Value {
    let mut value = job_json(status);
    value["rules"] = json!(status.rules);
    value["failures"] = json!(status.failures);
    value["stuck"] = json!(status.stuck);
    value
}

/// The line that `run --json` prints, and more.
pub fn job_json(status: &JobStatus) -> Value {
    let mut value = json!(summary::Outcome::of(status));
    value["closures"] = json!(status.closures);
    value["recoveries"] = json!(status.recoveries);
    value["open"] = json!(status.is_open);
    value["file"] = json!(status.file);
    value["submitted"] = json!(text::date(status.submitted_at));
    value["queue"] = json!(status.terms.queue);
    value["priority"] = json!(status.terms.priority);
    if let Some(owner) = &status.terms.owner {
        (value["owner"], value["organisation"]) = (json!(owner.user), json!(owner.organisation));
    }
    if let Some((name, version)) = &status.terms.application {
        value["application"] = json!({ "name": name, "version": version });
    }
    value["remark"] = json!(status.remark);
    value["warnings"] = json!(status.warnings);
    value
}

fn rule_row(rule: &RuleStatus) -> [String; 11] {
    let counts = rule.closures;
    let cell = |count: u64| if count == 0 { "-".to_owned() } else { count.to_string() };
    [
        // The row of the published closures has no line.
        cell(rule.line.into()),
        rule.title.clone(),
        summary::total(rule),
        cell(counts.ran),
        cell(counts.reused),
        cell(counts.running),
        cell(counts.ready),
        cell(counts.waiting),
        cell(counts.skipped),
        match counts.tolerated {
            0 => cell(counts.failed),
            tolerated if counts.failed == 0 => format!("{tolerated} tolerated"),
            tolerated => format!("{}, {tolerated} tolerated", counts.failed),
        },
        cell(counts.stuck),
    ]
}
