//! Takes connections, within limits that keep a stranger from holding up the node or the dashboard.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

/// One more closes the oldest without [`Trust`], so silent ones lock nobody out and cut no answer. A browser opens six.
const CONNECTIONS_MAX: usize = 128;
/// For a request's line and headers. The time also ends a connection that lies idle.
const HEAD_BYTES_MAX: usize = 64 << 10;
const HEAD_TIME_MAX: Duration = Duration::from_secs(20);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Whether a connection has brought the token. Each of its requests has this as an extension.
#[derive(Clone, Default)]
pub struct Trust(Arc<AtomicBool>);

impl Trust {
    pub fn grant(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_granted(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub async fn serve(listener: TcpListener, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME_MAX).max_buf_size(HEAD_BYTES_MAX);
    let mut open: VecDeque<(Trust, AbortOnDropHandle<_>)> = VecDeque::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.retain(|(_, connection)| !connection.is_finished());
                if open.len() == CONNECTIONS_MAX {
                    let stranger = open.iter().position(|(trust, _)| !trust.is_granted());
                    open.remove(stranger.unwrap_or(0));
                }
                let (trust, routes) = (Trust::default(), TowerToHyperService::new(router.clone()));
                let extension = trust.clone();
                let service = service_fn(move |mut request: Request<Incoming>| {
                    request.extensions_mut().insert(extension.clone());
                    routes.call(request)
                });
                let connection = http.serve_connection(TokioIo::new(stream), service);
                open.push_back((trust, AbortOnDropHandle::new(spawn_local(connection))));
            }
            Err(error) => {
                tracing::warn!("the dashboard cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
