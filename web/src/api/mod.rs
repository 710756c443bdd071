//! The routes that answer from the network. `docs/api.md` describes each.

mod ask;
mod jobs;
mod network;
mod nodes;
mod recent;
mod reports;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};
use futures::FutureExt;
use ride_monitor::sensors::Readings;
use ride_report::{Records, Report};
use ride_site::{JobId, JobState, JobStatus};
use ride_terminal::answers::Contact;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub use self::ask::Ask;
use self::recent::Recent;
use crate::metrics;
use crate::problem::Problem;

/// Long enough for the network to drop a silent node, and to ask again.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(30);

pub type Answer<T = axum::Json<serde_json::Value>> = Result<T, Problem>;

/// The answers that requests share. Those of a job are by its state too, so that its end shows at once.
#[derive(Default)]
struct Kept {
    jobs: Recent<(), Vec<JobStatus>>,
    readings: Recent<(), Readings>,
    records: Recent<(JobId, JobState), Records>,
    reports: Recent<(JobId, JobState), Report>,
}

type Sources = (Contact, Arc<Kept>);

pub fn router(contact: Contact) -> Router {
    let router = routes().into_iter().fold(Router::new(), |router, (path, route)| router.route(path, route));
    router.with_state((contact, Arc::new(Kept::default())))
}

fn routes() -> Vec<(&'static str, MethodRouter<Sources>)> {
    vec![
        ("/api/here", route(network::here)),
        ("/api/jobs", route(jobs::list)),
        ("/api/jobs/{job}", route(jobs::one)),
        ("/api/jobs/{job}/graph", route(jobs::graph)),
        ("/api/jobs/{job}/closures", route(reports::closures)),
        ("/api/jobs/{job}/logs", route(jobs::logs)),
        ("/api/jobs/{job}/why", route(jobs::why)),
        ("/api/jobs/{job}/report", route(reports::json)),
        ("/api/jobs/{job}/report.html", route(reports::page)),
        ("/api/jobs/{job}/trace", route(reports::trace)),
        ("/api/find", route(jobs::find)),
        ("/api/nodes", route(nodes::list)),
        ("/api/nodes/{node}", route(nodes::one)),
        ("/api/history", route(nodes::history)),
        ("/api/alerts", route(nodes::alerts)),
        ("/api/network", route(network::network)),
        ("/metrics", route(metrics::metrics)),
    ]
}

/// The terminal's futures cannot move between threads, as axum's must, so each is a task of this thread.
fn route<F, T>(answer: fn(Ask) -> F) -> MethodRouter<Sources>
where
    F: Future<Output = Answer<T>> + 'static,
    T: IntoResponse + 'static,
{
    type Parameters = HashMap<String, String>;
    get(
        move |State((contact, kept)): State<Sources>,
              Path(path): Path<Parameters>,
              Query(mut parameters): Query<Parameters>| {
            parameters.extend(path);
            let answer = in_time(answer(Ask { contact, kept, parameters }));
            let task = spawn_local(answer.map(IntoResponse::into_response));
            AbortOnDropHandle::new(task).map(|response| response.map_err(Problem::from))
        },
    )
}

async fn in_time<T>(answer: impl Future<Output = Answer<T>>) -> Answer<T> {
    timeout(ANSWER_TIME_MAX, answer).await.unwrap_or_else(|_| {
        let message = format!("the network has not answered within {} s", ANSWER_TIME_MAX.as_secs());
        Err(Problem::new(StatusCode::GATEWAY_TIMEOUT, message))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_a_section_for_each_route_and_for_no_other() {
        let headings =
            include_str!("../../../docs/api.md").lines().filter_map(|line| line.strip_prefix("### `GET "));
        let documented = Vec::from_iter(headings.map(|heading| heading.trim_end_matches('`')));
        assert_eq!(documented, Vec::from_iter(routes().into_iter().map(|(path, _)| path)));
    }
}
