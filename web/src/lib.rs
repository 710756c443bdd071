//! The dashboard, its API and the metrics: a terminal with an HTTP face.
//!
//! It asks one node what `ride` would ask, and stores nothing. A user's request is asked with that user's token, so the
//! node judges it. It runs on threads of its own, so a large answer delays none of the node's traffic. Every request
//! passes the [`gate`] first.

mod api;
mod assets;
mod clerk;
mod commons;
mod connections;
mod gate;
mod metrics;
mod origin;
mod passes;
mod problem;
mod recent;
mod results;
mod shares;
mod soundings;
mod token;

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use axum::http::StatusCode;
use axum::{Router, middleware};
use ride_node::Client;
use ride_terminal::answers::{Contact, silence_this_thread};
use tokio::runtime::Builder;
use tokio::task::LocalSet;
use tokio_rustls::rustls::ServerConfig;

pub use crate::clerk::clerk_if_asked;
use crate::commons::Commons;
use crate::problem::Problem;

/// `why` follows a chain of causes by recursion, and the compiler a program's nesting.
const STACK_BYTES: usize = 8 << 20;

/// A [`ride_node::Dashboard`] for `ride run`.
pub fn serve(
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    token_file: &Path,
    contact: Contact,
) -> anyhow::Result<String> {
    let commons = Arc::new(Commons::new(token_file, contact)?);
    let text = commons.token.text().to_owned();
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _within = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    let router = Router::new()
        .merge(assets::router())
        .merge(api::router(commons.clone()))
        .fallback(async || Problem::missing("there is no such path; docs/api.md lists them"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this path does not take that method")
        })
        .layer(middleware::from_fn_with_state(commons.clone(), gate::pass));
    thread::Builder::new().name("web".into()).stack_size(STACK_BYTES).spawn(move || {
        silence_this_thread();
        commons.clerks.remove_leftovers();
        LocalSet::new().block_on(&runtime, connections::serve(listener, tls.map(Into::into), router));
    })?;
    Ok(text)
}

/// The same for `ride-node`, whose `main` must call [`clerk_if_asked`] first.
pub fn serve_for_node(
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    token_file: &Path,
    client: Client,
) -> anyhow::Result<String> {
    serve(listener, tls, token_file, Contact::only(client))
}
