//! The routes that answer from the network. `docs/api.md` describes each.

mod ask;
mod jobs;
mod network;
mod nodes;
mod reports;

use std::collections::HashMap;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use futures::FutureExt;
use ride_terminal::answers::Contact;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub use self::ask::Ask;
use crate::metrics;
use crate::problem::Problem;

/// Long enough for the network to drop a silent node, and to ask again.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(30);

pub type Answer<T = axum::Json<serde_json::Value>> = Result<T, Problem>;

pub fn router(contact: Contact) -> Router {
    let router = routes().into_iter().fold(Router::new(), |router, (path, route)| router.route(path, route));
    router.with_state(contact)
}

fn routes() -> Vec<(&'static str, MethodRouter<Contact>)> {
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
fn route<F, T>(answer: fn(Ask) -> F) -> MethodRouter<Contact>
where
    F: Future<Output = Answer<T>> + 'static,
    T: IntoResponse + 'static,
{
    type Parameters = HashMap<String, String>;
    get(
        move |State(contact): State<Contact>,
              Path(path): Path<Parameters>,
              Query(mut parameters): Query<Parameters>| {
            parameters.extend(path);
            let answer = timeout(ANSWER_TIME_MAX, answer(Ask { contact, parameters }));
            let task =
                spawn_local(answer.map(|answer| answer.unwrap_or_else(|_| Err(too_slow())).into_response()));
            AbortOnDropHandle::new(task).map(|response| response.unwrap_or_else(|_| broken()))
        },
    )
}

fn too_slow() -> Problem {
    let seconds = ANSWER_TIME_MAX.as_secs();
    Problem::new(StatusCode::GATEWAY_TIMEOUT, format!("the network has not answered within {seconds} s"))
}

fn broken() -> Response {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the dashboard met an internal error").into_response()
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
