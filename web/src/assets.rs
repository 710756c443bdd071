//! The front end's files, which are built into the program.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "actions.js"
    "dom.js"
    "feeds.js"
    "format.js"
    "icon.svg"
    "main.js"
    "pages/account.js"
    "pages/alerts.js"
    "pages/application.js"
    "pages/applications.js"
    "pages/archive.js"
    "pages/closures.js"
    "pages/failures.js"
    "pages/job.js"
    "pages/jobs.js"
    "pages/logs.js"
    "pages/network.js"
    "pages/node.js"
    "pages/nodes.js"
    "pages/overview.js"
    "pages/queue.js"
    "pages/report.js"
    "pages/results.js"
    "pages/rules.js"
    "pages/search.js"
    "pages/sign-in.js"
    "pages/start.js"
    "pages/users.js"
    "pages/volunteers.js"
    "pages/why.js"
    "parts/charts.js"
    "parts/clusters.js"
    "parts/controls.js"
    "parts/cube.js"
    "parts/files.js"
    "parts/forms.js"
    "parts/graph.js"
    "parts/job-feeds.js"
    "parts/jobs.js"
    "parts/layers.js"
    "parts/layout.js"
    "parts/links.js"
    "parts/logs.js"
    "parts/progress.js"
    "parts/states.js"
    "route.js"
    "session.js"
    "shell.js"
    "style/drawings.css"
    "style/forms.css"
    "style/parts.css"
    "style/shell.css"
    "token.js"
};

pub fn router() -> Router {
    let page = ("/".to_owned(), "text/html; charset=utf-8", include_str!("../assets/index.html"));
    let own = FILES.iter().map(|&(name, text)| (format!("/assets/{name}"), content_type(name), text));
    let shared = ride_report::ASSETS.map(|(name, kind, text)| (format!("/assets/shared/{name}"), kind, text));
    own.chain(shared).chain([page]).fold(Router::new(), |router, (path, kind, text)| {
        router.route(&path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}

/// These are the same in every dashboard, and tell nothing of the network.
pub fn has(path: &str) -> bool {
    path == "/" || path.starts_with("/assets/")
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
