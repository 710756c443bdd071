//! Jobs, their rules and logs, `why` and `find`.

use std::time::Duration;

use axum::Json;
use ride_closure::Search;
use ride_site::{Control, JobState, JobStatus, RULES_SHOWN_MAX, Reply, Request, TypedName};
use ride_terminal::answers::{self, Drawing, Error, Hit, Selection, Transcripts, Window};
use serde_json::json;

use super::ask::word;
use super::{Answer, Ask, done};
use crate::problem::Problem;

/// A search finds all that come before its page too.
const HITS_PASSED_MAX: usize = 100_000;
const LOG_BYTES_MAX: usize = 4 << 20;
const LIST_AGE_MAX: Duration = Duration::from_secs(1);

pub async fn list(ask: Ask) -> Answer {
    let states: Option<Vec<JobState>> =
        ask.optional("state", |words| words.split(',').map(word).collect())?;
    let (page, search, contact) = (ask.page(usize::MAX)?, ask.search()?, ask.contact.clone());
    let fetch = async move { answers::statuses(&contact, None).await.map_err(Problem::from) };
    let all = ask.commons.kept.jobs.get(ask.actor(), Duration::ZERO..=LIST_AGE_MAX, fetch).await?;
    let mut jobs = Vec::from_iter(all.iter());
    jobs.retain(|job| {
        states.as_ref().is_none_or(|states| states.contains(&job.state)) && search.fits(words(job))
    });
    let row = |job: &JobStatus| {
        let mut row = answers::job_json(job);
        if !job.state.has_ended() {
            row["rules"] = json!(job.rules);
        }
        row
    };
    Ok(Json(
        json!({ "jobs": Vec::from_iter(page.of(jobs.iter().copied().rev()).map(row)), "total": jobs.len() }),
    ))
}

pub async fn one(ask: Ask) -> Answer {
    Ok(Json(answers::status_json(&known(&ask).await?)))
}

pub async fn graph(ask: Ask) -> Answer<Json<Drawing>> {
    match ask.contact.request(Request::Plan(ask.job()?)).await? {
        Reply::Plan(plan) => {
            plan.validate().map_err(|fault| Error::failed(format!("the job is malformed: {fault}")))?;
            Ok(Json(Drawing::of(&plan, RULES_SHOWN_MAX)))
        }
        other => Err(Error::from_reply(other).into()),
    }
}

pub async fn logs(ask: Ask) -> Answer<Json<Transcripts>> {
    let (page, bytes) = (ask.page(usize::MAX)?, ask.number("bytes", 64 << 10, LOG_BYTES_MAX)?);
    let (only, window) =
        (ask.optional("name", answers::selection)?, Window { offset: page.offset, limit: page.limit, bytes });
    Ok(Json(Transcripts::read(&ask.contact, known(&ask).await?.job, only, window).await?))
}

pub async fn why(ask: Ask) -> Answer {
    let name = match ask.required("name", answers::selection)? {
        Selection::One(name) => name,
        Selection::Under(TypedName { family, mut segments }) => {
            segments.push(ride_closure::Card::UNKNOWN);
            TypedName { family, segments }
        }
    };
    Ok(Json(answers::why_json(&ask.contact, known(&ask).await?.job, &name).await?))
}

pub async fn find(ask: Ask) -> Answer {
    let search = ask.required("q", |text| Search::parse(text).map_err(|error| error.message))?;
    let (job, page) = (ask.optional("job", answers::job_id)?, ask.page(HITS_PASSED_MAX)?);
    let found = answers::search(&ask.contact, &search, job, page.offset + page.limit).await?;
    let hits = Vec::from_iter(page.of(&found.cards).map(Hit::of));
    Ok(Json(json!({ "hits": hits, "more": found.more, "remarks": answers::search_remarks(&found) })))
}

pub async fn control(ask: Ask, control: Control) -> Answer {
    change(&ask, Request::Control(ask.job()?, control)).await
}

pub async fn forget(ask: Ask) -> Answer {
    change(&ask, Request::Clean { jobs: vec![ask.job()?], all: false }).await
}

async fn change(ask: &Ask, request: Request) -> Answer {
    match ask.contact.request(request).await.map_err(Problem::of_change)? {
        Reply::Done | Reply::Cleaned { .. } => done(),
        other => Err(Problem::of_change(Error::from_reply(other))),
    }
}

fn words(JobStatus { job, file, terms, .. }: &JobStatus) -> impl Iterator<Item = String> {
    let application = terms.application.iter().map(|(name, version)| format!("{name}@{version}"));
    let owner = terms.owner.iter().flat_map(|owner| owner.organisation.iter().chain([&owner.user]));
    owner.chain(&terms.queue).chain([file]).cloned().chain(application).chain([job.to_string()])
}

pub async fn known(ask: &Ask) -> Answer<JobStatus> {
    let job = ask.job()?;
    let status = answers::status(&ask.contact, job).await?;
    status.ok_or_else(|| Problem::missing(format!("there is no job {job}")))
}
