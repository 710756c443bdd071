//! The queues, the order of their jobs, and what their operators do.

use axum::Json;
use ride_queue::Hold;
use ride_site::{Destination, Overview, QueueChange};
use ride_terminal::answers;
use serde::Deserialize;
use serde_json::json;

use super::{Answer, Ask, done};
use crate::problem::Problem;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reordering {
    queue: Option<String>,
    priority: Option<i32>,
    place: Option<Place>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Place {
    First,
    Last,
}

pub async fn jobs(ask: Ask) -> Answer {
    let (page, queue) = (ask.page(usize::MAX)?, ask.optional("queue", str::parse::<String>)?);
    let mut jobs = overview(&ask).await?.jobs;
    jobs.retain(|job| queue.is_none() || job.queue == queue);
    let shown = Vec::from_iter(page.of(&jobs).map(answers::queued_job_json));
    Ok(Json(json!({ "jobs": shown, "total": jobs.len() })))
}

pub async fn list(ask: Ask) -> Answer {
    let overview = overview(&ask).await?;
    let mut value = answers::queues_json(&overview);
    value["blockable"] = overview.blockable.iter().map(ToString::to_string).collect();
    Ok(Json(value))
}

pub async fn reorder(ask: Ask) -> Answer {
    let job = ask.job()?;
    let wanted = match ask.json().await? {
        Reordering { queue: Some(queue), priority: None, place: None } => {
            QueueChange::Move(job, Destination::Queue(queue))
        }
        Reordering { queue: None, priority: Some(priority), place: None } => {
            QueueChange::Priority(job, priority)
        }
        Reordering { queue: None, priority: None, place: Some(Place::First) } => {
            QueueChange::Move(job, Destination::First)
        }
        Reordering { queue: None, priority: None, place: Some(Place::Last) } => {
            QueueChange::Move(job, Destination::Last)
        }
        _ => return Err(Problem::bad("give one of `place`, `priority` and `queue`")),
    };
    change(&ask, wanted).await
}

pub async fn block(ask: Ask) -> Answer {
    let drains = ask.optional("drain", str::parse)?.unwrap_or(false);
    change(&ask, QueueChange::Block { node: ask.text("node")?, drains }).await
}

pub async fn unblock(ask: Ask) -> Answer {
    change(&ask, QueueChange::Unblock(ask.text("node")?)).await
}

pub async fn hold(ask: Ask) -> Answer {
    change(&ask, QueueChange::Hold(whose(&ask)?)).await
}

pub async fn release(ask: Ask) -> Answer {
    change(&ask, QueueChange::Release(whose(&ask)?)).await
}

fn whose(ask: &Ask) -> Answer<Hold> {
    Ok(Hold { user: ask.text("user")?, queue: ask.optional("queue", str::parse)? })
}

async fn change(ask: &Ask, change: QueueChange) -> Answer {
    answers::change_queues(&ask.contact, change).await.map_err(Problem::of_change)?;
    done()
}

/// The node takes the dashboard's own token for the operator, who may do all that this token may not.
async fn overview(ask: &Ask) -> Answer<Overview> {
    let mut overview = answers::overview(&ask.contact).await?;
    if ask.account().is_err() {
        overview.blockable.clear();
        overview.queues.iter_mut().for_each(|queue| (queue.is_open, queue.is_operated) = (false, false));
        for job in overview.jobs.iter_mut().filter_map(|job| job.details.as_mut()) {
            (job.is_movable, job.is_managed) = (false, false);
        }
    }
    Ok(overview)
}
