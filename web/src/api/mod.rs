//! The routes that answer from the network, and who may ask for each. `docs/api.md` describes them.

mod accounts;
mod applications;
mod ask;
mod jobs;
mod network;
mod nodes;
mod queues;
mod reports;
mod results;
mod volunteers;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use axum::{Extension, Router};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use ride_site::Control::{Cancel, Resume, Suspend};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub use self::ask::Ask;
use crate::commons::Commons;
use crate::connections::Peer;
use crate::gate::Caller;
use crate::metrics;
use crate::problem::Problem;

/// The one path of the API that needs no token.
pub const SESSION_PATH: &str = "/api/session";
/// Long enough for the network to drop a silent node, and to ask again.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(30);

pub type Answer<T = axum::Json<serde_json::Value>> = Result<T, Problem>;

/// Who gets as far as the answer. What an account may do is then the node's to judge.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// For all whom the gate lets in. The dashboard's own token sees all there.
    Look,
    /// Only for accounts.
    Act,
    /// The same, and it has limits of time of its own.
    Transfer,
}

type Handler = Arc<dyn Fn(Ask) -> LocalBoxFuture<'static, Answer<Response>> + Send + Sync>;

pub fn router(commons: Arc<Commons>) -> Router {
    let add = |router: Router<_>, (route, kind, handler): (&str, Kind, Handler)| {
        let (method, path) = route.split_once(' ').expect("a route is a method and a path");
        let method = method.parse::<Method>().ok().and_then(|method| MethodFilter::try_from(method).ok());
        type Parameters = HashMap<String, String>;
        let answer = move |State(commons): State<Arc<Commons>>,
                           Extension(caller): Extension<Caller>,
                           Extension(peer): Extension<Peer>,
                           Path(path): Path<Parameters>,
                           Query(mut parameters): Query<Parameters>,
                           request: Request| {
            parameters.extend(path);
            // The terminal's futures cannot move between threads, as axum's must, so each is a task of this thread.
            let task =
                spawn_local(answer(kind, handler, Ask::new(commons, caller, peer, parameters, request)));
            AbortOnDropHandle::new(task).map(|response| response.map_err(Problem::from))
        };
        router.route(path, on(method.expect("a route's method is a common one"), answer))
    };
    routes().into_iter().fold(Router::new(), add).with_state(commons)
}

fn routes() -> Vec<(&'static str, Kind, Handler)> {
    use Kind::{Act, Look, Transfer};
    vec![
        ("GET /api/here", Look, by(network::here)),
        ("GET /api/jobs", Look, by(jobs::list)),
        ("GET /api/jobs/{job}", Look, by(jobs::one)),
        ("GET /api/jobs/{job}/graph", Look, by(jobs::graph)),
        ("GET /api/jobs/{job}/closures", Look, by(reports::closures)),
        ("GET /api/jobs/{job}/logs", Look, by(jobs::logs)),
        ("GET /api/jobs/{job}/why", Look, by(jobs::why)),
        ("GET /api/jobs/{job}/report", Look, by(reports::json)),
        ("GET /api/jobs/{job}/report.html", Look, by(reports::page)),
        ("GET /api/jobs/{job}/trace", Look, by(reports::trace)),
        ("GET /api/find", Look, by(jobs::find)),
        ("GET /api/nodes", Look, by(nodes::list)),
        ("GET /api/nodes/{node}", Look, by(nodes::one)),
        ("GET /api/history", Look, by(nodes::history)),
        ("GET /api/alerts", Look, by(nodes::alerts)),
        ("GET /api/network", Look, by(network::network)),
        ("GET /api/queue", Look, by(queues::jobs)),
        ("GET /api/queues", Look, by(queues::list)),
        ("GET /metrics", Look, by(metrics::metrics)),
        ("GET /api/session", Look, by(accounts::session)),
        ("POST /api/session", Look, by(accounts::sign_in)),
        ("DELETE /api/session", Act, by(accounts::sign_out)),
        ("GET /api/users", Act, by(accounts::users)),
        ("POST /api/users", Act, by(accounts::add)),
        ("PATCH /api/users/{user}", Act, by(accounts::change)),
        ("DELETE /api/users/{user}", Act, by(accounts::remove)),
        ("PUT /api/users/{user}/password", Act, by(accounts::password)),
        ("GET /api/tokens", Act, by(accounts::tokens)),
        ("POST /api/tokens", Act, by(accounts::issue)),
        ("DELETE /api/tokens/{id}", Act, by(accounts::revoke)),
        ("GET /api/applications", Act, by(applications::list)),
        ("POST /api/applications", Transfer, by(applications::upload)),
        ("GET /api/applications/{application}", Act, by(applications::one)),
        ("PATCH /api/applications/{application}", Act, by(applications::change)),
        ("DELETE /api/applications/{application}", Act, by(applications::delete)),
        ("POST /api/applications/{application}/restore", Act, by(applications::restore)),
        ("POST /api/applications/{application}/purge", Act, by(applications::purge)),
        ("GET /api/applications/{application}/package", Transfer, by(applications::package)),
        ("POST /api/applications/{application}/jobs", Transfer, by(applications::start)),
        ("POST /api/jobs/{job}/suspend", Act, by(|ask| jobs::control(ask, Suspend))),
        ("POST /api/jobs/{job}/resume", Act, by(|ask| jobs::control(ask, Resume))),
        ("POST /api/jobs/{job}/cancel", Act, by(|ask| jobs::control(ask, Cancel))),
        ("PATCH /api/jobs/{job}", Act, by(queues::reorder)),
        ("DELETE /api/jobs/{job}", Act, by(jobs::forget)),
        ("GET /api/jobs/{job}/results", Act, by(results::list)),
        ("GET /api/jobs/{job}/result", Transfer, by(results::one)),
        ("GET /api/jobs/{job}/results.zip", Transfer, by(results::all)),
        ("POST /api/passes", Act, by(results::pass)),
        ("PUT /api/nodes/{node}/block", Act, by(queues::block)),
        ("DELETE /api/nodes/{node}/block", Act, by(queues::unblock)),
        ("PUT /api/users/{user}/hold", Act, by(queues::hold)),
        ("DELETE /api/users/{user}/hold", Act, by(queues::release)),
        ("GET /api/volunteers", Act, by(volunteers::list)),
        ("GET /api/invitations", Act, by(volunteers::invitations)),
        ("POST /api/invitations", Act, by(volunteers::invite)),
        ("DELETE /api/invitations/{id}", Act, by(volunteers::revoke)),
    ]
}

fn by<F, T>(answer: fn(Ask) -> F) -> Handler
where
    F: Future<Output = Answer<T>> + 'static,
    T: IntoResponse + 'static,
{
    Arc::new(move |ask| answer(ask).map(|answer| answer.map(IntoResponse::into_response)).boxed_local())
}

async fn answer(kind: Kind, handler: Handler, ask: Ask) -> Response {
    let answer = async {
        if kind != Kind::Look {
            ask.account()?;
        }
        if kind == Kind::Transfer { handler(ask).await } else { in_time(handler(ask)).await }
    };
    answer.await.into_response()
}

pub async fn in_time<T>(answer: impl Future<Output = Answer<T>>) -> Answer<T> {
    timeout(ANSWER_TIME_MAX, answer).await.unwrap_or_else(|_| {
        let message = format!("the network has not answered within {} s", ANSWER_TIME_MAX.as_secs());
        Err(Problem::new(StatusCode::GATEWAY_TIMEOUT, message))
    })
}

/// The answer to a change that has nothing to tell.
fn done() -> Answer {
    Ok(axum::Json(serde_json::json!({})))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The test of rights takes its routes from the manual.
    #[test]
    fn the_manual_has_a_section_for_each_route_and_for_no_other() {
        let headings = include_str!("../../../docs/api.md").lines().filter(|line| line.starts_with("### `"));
        let documented = Vec::from_iter(headings.flat_map(|heading| heading.split('`').skip(1).step_by(2)));
        assert_eq!(documented, Vec::from_iter(routes().into_iter().map(|(route, ..)| route)));
    }
}
