//! A job's report, and the closures that it is made from.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use ride_report::{Listing, Report, Selection};
use ride_terminal::report;

use super::ask::word;
use super::jobs::known;
use super::{Answer, Ask};
use crate::problem::Problem;
use crate::results::attachment;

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
    let key = (ask.actor(), status.job, status.state);
    let life = if status.state.has_ended() { ENDED_AGE..=ENDED_AGE } else { Duration::ZERO..=AGE_MAX };
    let fetch = async move { report::records(&contact, status).await.map_err(Problem::from) };
    let records = ask.commons.kept.records.get(key, life, fetch).await?;
    Ok(Json(ask.commons.work(move || records.list(&selection)).await?))
}

pub async fn json(ask: Ask) -> Answer<Response> {
    let report = report_of(&ask).await?;
    Ok(ask.commons.work(move || Json(&*report).into_response()).await?)
}

pub async fn page(ask: Ask) -> Answer<Response> {
    download(&ask, "report.html", ride_report::html).await
}

pub async fn trace(ask: Ask) -> Answer<Response> {
    download(&ask, "trace.json", ride_report::trace).await
}

async fn download(ask: &Ask, name: &str, render: fn(&Report) -> String) -> Answer<Response> {
    let headers = attachment(&format!("job-{}-{name}", ask.job()?));
    let report = report_of(ask).await?;
    Ok((headers, ask.commons.work(move || render(&report)).await?).into_response())
}

async fn report_of(ask: &Ask) -> Answer<Arc<Report>> {
    let (status, contact) = (known(ask).await?, ask.contact.clone());
    let key = (ask.actor(), status.job, status.state);
    let fetch = async move { report::report_of(&contact, status).await.map_err(Problem::from) };
    ask.commons.kept.reports.get(key, Duration::ZERO..=AGE_MAX, fetch).await
}
