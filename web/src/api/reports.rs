//! A job's report, and the closures that it is made from.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use ride_report::{Listing, Report, Selection};
use ride_terminal::report;
use tokio::task::spawn_blocking;

use super::ask::word;
use super::jobs::known;
use super::{Answer, Ask};
use crate::problem::Problem;

const AGE_MAX: Duration = Duration::from_secs(15);
/// The records of a job that has ended change only if one of its nodes comes or goes.
const ENDED_AGE: Duration = Duration::from_secs(300);

pub async fn closures(ask: Ask) -> Answer<Json<Listing>> {
    let page = ask.page(usize::MAX)?;
    let selection = Selection {
        rule: ask.optional("rule", str::parse)?,
        node: ask.optional("node", str::parse)?,
        state: ask.optional("state", word)?,
        order: ask.optional("order", word)?.unwrap_or_default(),
        offset: page.offset,
        limit: page.limit,
    };
    let (status, contact) = (known(&ask).await?, ask.contact.clone());
    let key = (status.job, status.state);
    let life = if status.state.has_ended() { ENDED_AGE..=ENDED_AGE } else { Duration::ZERO..=AGE_MAX };
    let fetch = async move { report::records(&contact, status).await.map_err(Problem::from) };
    let records = ask.kept.records.get(key, life, fetch).await?;
    Ok(Json(spawn_blocking(move || records.list(&selection)).await?))
}

pub async fn json(ask: Ask) -> Answer<Response> {
    let report = report_of(&ask).await?;
    Ok(spawn_blocking(move || Json(&*report).into_response()).await?)
}

pub async fn page(ask: Ask) -> Answer<Response> {
    download(&ask, "report.html", ride_report::html).await
}

pub async fn trace(ask: Ask) -> Answer<Response> {
    download(&ask, "trace.json", ride_report::trace).await
}

/// A browser saves it, and never shows it as a page of the dashboard's.
async fn download(ask: &Ask, name: &str, render: fn(&Report) -> String) -> Answer<Response> {
    let job = ask.job()?;
    let disposition = format!("attachment; filename=\"job-{job}-{name}\"");
    let headers = [(CONTENT_TYPE, "application/octet-stream".to_owned()), (CONTENT_DISPOSITION, disposition)];
    let report = report_of(ask).await?;
    Ok((headers, spawn_blocking(move || render(&report)).await?).into_response())
}

async fn report_of(ask: &Ask) -> Answer<Arc<Report>> {
    let (status, contact) = (known(ask).await?, ask.contact.clone());
    let key = (status.job, status.state);
    let fetch = async move { report::report_of(&contact, status).await.map_err(Problem::from) };
    ask.kept.reports.get(key, Duration::ZERO..=AGE_MAX, fetch).await
}
