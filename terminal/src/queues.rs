//! The commands for queues: `queue` and `queues` list, and the others change who runs where and when.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use ride_queue::{Hold, Limit};
use ride_site::{BlockedNode, Destination, JobId, JobRow, Overview, QueueChange, QueueRow, Reply, Request};
use serde_json::{Value, json};

use crate::args::{Place, job_id};
use crate::contact::Contact;
use crate::error::{Error, Result};
use crate::output::{note, print, print_json};
use crate::summary::seconds;
use crate::target::{self, Target};
use crate::text::{self, table, table_with_optional};

#[derive(Subcommand)]
pub enum Command {
    /// List the jobs that run or wait, in their order and with why they wait
    Queue {
        /// Only those of this queue and its descendants
        name: Option<String>,
    },
    /// List the queues with their quotas, the blocked nodes, the held users and the users' usage
    Queues,
    /// Start no more closures on a node, and move its running ones elsewhere
    Block {
        /// Its id or the beginning of that, or a host for all its nodes
        node: String,
        /// Let its running closures finish
        #[arg(long)]
        drain: bool,
    },
    /// Let a blocked node run closures again
    Unblock {
        /// Its id or the beginning of that, or a host for all its nodes
        node: String,
    },
    /// Start no more of a user's jobs and closures, and let the running closures finish
    Hold(Whose),
    /// Let a user's held jobs go on
    Release(Whose),
    /// Give a job another priority; a higher one goes first
    Priority {
        #[arg(value_parser = job_id)]
        job: JobId,
        #[arg(allow_negative_numbers = true)]
        priority: i32,
    },
    /// Put a job first or last in its queue, or into another queue
    #[command(group = ArgGroup::new("to").required(true).args(["first", "last", "queue"]))]
    Move {
        #[arg(value_parser = job_id)]
        job: JobId,
        /// Before its user's other jobs, or for an operator of its queue before all
        #[arg(long)]
        first: bool,
        /// Behind all the jobs of its queue
        #[arg(long)]
        last: bool,
        /// Into this queue
        #[arg(long, value_name = "NAME")]
        queue: Option<String>,
    },
}

#[derive(Args)]
pub struct Whose {
    user: String,
    /// Only in this queue and its descendants [default: in all that you operate]
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
}

pub async fn run(place: &Place, command: Command, json: bool) -> Result<()> {
    let (change, outcome) = match command {
        Command::Queue { name } => return list_jobs(look(place).await?, name.as_deref(), json),
        Command::Queues => return list_queues(&look(place).await?, json),
        Command::Block { node, drain } => {
            let state =
                if drain { "drains; `ride nodes` shows it as blocked once it has" } else { "is blocked" };
            (QueueChange::Block { node: node.clone(), drains: drain }, format!("{node} {state}"))
        }
        Command::Unblock { node } => (QueueChange::Unblock(node.clone()), format!("{node} is not blocked")),
        Command::Hold(Whose { user, queue }) => {
            (QueueChange::Hold(Hold { user: user.clone(), queue }), format!("the jobs of {user} are held"))
        }
        Command::Release(Whose { user, queue }) => (
            QueueChange::Release(Hold { user: user.clone(), queue }),
            format!("the jobs of {user} are released"),
        ),
        Command::Priority { job, priority } => {
            (QueueChange::Priority(job, priority), format!("job {job} has the priority {priority}"))
        }
        Command::Move { job, first, queue, .. } => {
            let end = if first { Destination::First } else { Destination::Last };
            (
                QueueChange::Move(job, queue.map_or(end, Destination::Queue)),
                format!("job {job} has been moved"),
            )
        }
    };
    let contact = target::node(place).await?;
    let job = match change {
        QueueChange::Priority(job, _) | QueueChange::Move(job, _) => Some(job),
        _ => None,
    };
    change_queues(&contact, change).await?;
    note(&outcome);
    let overview = overview(&contact).await?;
    let row =
        overview.jobs.iter().find(|row| job.is_some() && row.details.as_ref().map(|own| own.job) == job);
    if let Some(terms) = row.and_then(|row| row.details.as_ref()).map(|details| &details.terms)
        && terms.priority > terms.ceiling
    {
        note(
            "that puts it before its user's other jobs; only an operator of its queue puts it before other users'",
        );
    }
    match job {
        _ if !json => Ok(()),
        Some(_) => print_json(&row.map(queued_job_json)),
        None => print_json(&queues_json(&overview)),
    }
}

pub async fn overview(contact: &Contact) -> Result<Overview> {
    match contact.request(Request::Queues).await? {
        Reply::Queues(overview) => Ok(*overview),
        other => Err(Error::from_reply(other)),
    }
}

pub async fn change_queues(contact: &Contact, change: QueueChange) -> Result<()> {
    match contact.request(Request::ChangeQueues(change)).await? {
        Reply::Done => Ok(()),
        other => Err(Error::from_reply(other)),
    }
}

/// A job that the caller may not see has only its queue, state and slots.
pub fn queued_job_json(JobRow { queue, state, slots, details }: &JobRow) -> Value {
    let mut value = json!({ "job": null, "queue": queue, "state": state, "slots": slots });
    if let Some(details) = details {
        value["job"] = json!(details.job.to_string());
        value["user"] = json!(details.terms.user());
        value["file"] = json!(details.file);
        value["submitted"] = json!(text::date(details.submitted_at));
        value["priority"] = json!(details.terms.priority);
        value["total_priority"] = json!(details.total_priority);
        value["run_time"] = json!(seconds(details.ran));
        value["reason"] = json!(details.reason.as_ref().map(ToString::to_string));
        value["may_move"] = json!(details.is_movable);
        value["may_control"] = json!(details.is_managed);
    }
    value
}

pub fn queues_json(overview: &Overview) -> Value {
    let queue = |row: &QueueRow| {
        let quotas = row
            .limits
            .iter()
            .map(|limit| json!({ "quota": limit.quota.key(), "most": limit.most, "queue": limit.queue }));
        let mut value = json!({
            "name": row.name, "parent": row.parent, "default": row.is_default, "policy": row.policy,
            "nodes": Vec::from_iter(row.nodes.iter().map(ToString::to_string)), "slots": row.slots,
            "used_slots": row.used_slots, "running": row.running, "waiting": row.waiting,
            "quotas": Vec::from_iter(quotas), "may_submit": row.is_open, "may_operate": row.is_operated,
        });
        times(row).into_iter().for_each(|(key, time)| value[key] = json!(time.map(seconds)));
        value
    };
    let blocked = overview.blocked.iter().map(|node| {
        json!({ "id": node.id.to_string(), "host": node.host, "state": blocked_state(node), "member": node.is_member })
    });
    let usage = overview.usage.iter().map(
        |(user, time)| json!({ "user": (!user.is_empty()).then_some(user), "slot_seconds": seconds(*time) }),
    );
    json!({
        "queues": Vec::from_iter(overview.queues.iter().map(queue)), "blocked": Vec::from_iter(blocked),
        "holds": overview.holds, "usage": Vec::from_iter(usage),
    })
}

pub fn blocked_state(node: &BlockedNode) -> &'static str {
    if node.is_draining { "draining" } else { "blocked" }
}

async fn look(place: &Place) -> Result<Overview> {
    Target::find(place).await?.ask_live(overview).await
}

fn list_jobs(Overview { queues, mut jobs, .. }: Overview, only: Option<&str>, json: bool) -> Result<()> {
    if let Some(only) = only {
        let find = |name: Option<&str>| queues.iter().find(|queue| Some(queue.name.as_str()) == name);
        find(Some(only))
            .ok_or_else(|| Error::refused(format!("there is no queue `{only}`; `ride queues` lists them")))?;
        jobs.retain(|job| {
            let mut chain =
                std::iter::successors(find(job.queue.as_deref()), |queue| find(queue.parent.as_deref()));
            chain.any(|queue| queue.name == only)
        });
    }
    if json {
        return print_json(&Vec::from_iter(jobs.iter().map(queued_job_json)));
    }
    let row = |JobRow { queue, state, slots, details }: &JobRow| {
        let [job, user, priority, file, reason] = match details {
            None => ["-", "-", "-", "-", ""].map(str::to_owned),
            Some(details) => [
                details.job.to_string(),
                details.terms.user().unwrap_or_default().to_owned(),
                match details.terms.priority - details.terms.ceiling {
                    own @ 1.. => format!("{} (+{own})", details.total_priority),
                    _ => details.total_priority.to_string(),
                },
                details.file.clone(),
                details.reason.as_ref().map(ToString::to_string).unwrap_or_default(),
            ],
        };
        let slots = slots.map_or("-".to_owned(), |slots| slots.to_string());
        [job, state.name().to_owned(), queue.clone().unwrap_or_default(), user, priority, slots, file, reason]
    };
    let header = ["JOB", "STATE", "QUEUE", "OWNER", "PRIORITY", "SLOTS", "FILE", "NOTE"];
    print(table_with_optional(header, &["QUEUE", "OWNER", "NOTE"], jobs.iter().map(row)))
}

fn list_queues(overview: &Overview, json: bool) -> Result<()> {
    if json {
        return print_json(&queues_json(overview));
    }
    let Overview { queues, blocked, holds, usage, .. } = overview;
    if queues.is_empty() {
        note("the network has no queues; `ride config set` gives it some");
    }
    let header =
        ["QUEUE", "PARENT", "POLICY", "NODES", "SLOTS", "USED", "RUNNING", "WAITING", "YOU MAY", "QUOTAS"];
    let node = |node: &BlockedNode| {
        let away = if node.is_member { "" } else { ",away" };
        [node.id.to_string(), node.host.clone(), blocked_state(node).to_owned() + away]
    };
    let hold = |Hold { user, queue }: &Hold| [user.clone(), queue.clone().unwrap_or("(all)".to_owned())];
    let used = |(user, time): &(String, Duration)| {
        [if user.is_empty() { "(no owner)".to_owned() } else { user.clone() }, text::duration(*time)]
    };
    let sections = [
        (queues.len(), table_with_optional(header, &["PARENT", "QUOTAS"], queues.iter().map(queue_row))),
        (blocked.len(), table(["NODE", "HOST", "STATE"], blocked.iter().map(node))),
        (holds.len(), table(["HELD USER", "QUEUE"], holds.iter().map(hold))),
        (usage.len(), table(["USER", "RECENT SLOT TIME"], usage.iter().map(used))),
    ];
    print(Vec::from_iter(sections.into_iter().filter(|(rows, _)| *rows > 0).map(|(_, text)| text)).join("\n"))
}

fn queue_row(row: &QueueRow) -> [String; 10] {
    let count = |Limit { most, quota, queue }: &Limit| {
        format!(
            "{}={most}{}",
            quota.key(),
            if *queue == row.name { String::new() } else { format!("({queue})") }
        )
    };
    let time =
        |(key, time): (_, Option<_>)| Some(format!("{key}={}", text::whole_duration(time?).replace(' ', "")));
    let quotas = row.limits.iter().map(count).chain(times(row).into_iter().filter_map(time));
    let rights = [(row.is_open, "submit"), (row.is_operated, "operate")];
    let rights = Vec::from_iter(rights.into_iter().filter_map(|(has, right)| has.then_some(right)));
    [
        row.name.clone() + if row.is_default { " (default)" } else { "" },
        row.parent.clone().unwrap_or_default(),
        row.policy.name().to_owned(),
        row.nodes.len().to_string(),
        row.slots.to_string(),
        row.used_slots.to_string(),
        row.running.to_string(),
        row.waiting.to_string(),
        if rights.is_empty() { "-".to_owned() } else { rights.join(",") },
        Vec::from_iter(quotas).join(" "),
    ]
}

/// By their keys in the settings.
fn times(QueueRow { times, .. }: &QueueRow) -> [(&'static str, Option<Duration>); 3] {
    [("job_time", times.job), ("closure_time", times.closure), ("closure_time_max", times.closure_max)]
}
