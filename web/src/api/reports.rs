//! A job's report, and the closures that it is made from.

use axum::Json;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use ride_report::{Listing, Report, Selection};
use ride_terminal::report;

use super::ask::word;
use super::{Answer, Ask};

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
    Ok(Json(report::closures(&ask.contact, ask.job()?, &selection).await?))
}

pub async fn json(ask: Ask) -> Answer<Json<Report>> {
    Ok(Json(report::fetch(&ask.contact, ask.job()?).await?))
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
    Ok((headers, render(&report::fetch(&ask.contact, job).await?)).into_response())
}
