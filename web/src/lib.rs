//! The dashboard, its API and the metrics: a terminal with an HTTP face.
//!
//! It asks one node what `ride` would ask, and stores nothing. It runs on threads of its own, so a large answer
//! delays none of the node's traffic. Every request passes the [`gate`] first.

mod api;
mod assets;
mod connections;
mod gate;
mod metrics;
mod problem;
mod soundings;
mod token;

use std::net::TcpListener;
use std::path::Path;
use std::thread;

use axum::http::StatusCode;
use axum::{Router, middleware};
use ride_node::Client;
use ride_terminal::answers::{Contact, silence_this_thread};
use tokio::runtime::Builder;
use tokio::task::LocalSet;

use crate::problem::Problem;
use crate::token::Token;

/// `why` follows a chain of causes by recursion.
const STACK_BYTES: usize = 8 << 20;
/// These work on jobs' records, which would hold up the one thread that answers.
const WORKERS_MAX: usize = 2;

/// A [`ride_node::Dashboard`] for `ride run`.
pub fn serve(listener: TcpListener, token_file: &Path, contact: Contact) -> anyhow::Result<String> {
    let token = Token::read_or_make(token_file)?;
    let text = token.text().to_owned();
    let runtime = Builder::new_current_thread().max_blocking_threads(WORKERS_MAX).enable_all().build()?;
    let listener = {
        let _within = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    let router = Router::new()
        .merge(assets::router())
        .merge(api::router(contact))
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "there is no such path; docs/api.md lists them")
        })
        .layer(middleware::from_fn_with_state(token, gate::pass));
    thread::Builder::new().name("web".into()).stack_size(STACK_BYTES).spawn(move || {
        silence_this_thread();
        LocalSet::new().block_on(&runtime, connections::serve(listener, router));
    })?;
    Ok(text)
}

/// The same for `ride-node`.
pub fn serve_for_node(listener: TcpListener, token_file: &Path, client: Client) -> anyhow::Result<String> {
    serve(listener, token_file, Contact::only(client))
}
