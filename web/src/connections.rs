//! Takes connections, within limits that keep a stranger from holding up the node or the dashboard.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

/// One more closes the oldest, so silent ones lock nobody out. A browser opens six.
const CONNECTIONS_MAX: usize = 128;
/// For a request's line and headers. The time also ends a connection that lies idle.
const HEAD_BYTES_MAX: usize = 64 << 10;
const HEAD_TIME_MAX: Duration = Duration::from_secs(20);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(listener: TcpListener, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME_MAX).max_buf_size(HEAD_BYTES_MAX);
    let mut open: VecDeque<AbortOnDropHandle<_>> = VecDeque::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                open.retain(|connection| !connection.is_finished());
                if open.len() == CONNECTIONS_MAX {
                    open.pop_front();
                }
                let connection =
                    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
                open.push_back(AbortOnDropHandle::new(spawn_local(connection)));
            }
            Err(error) => {
                tracing::warn!("the dashboard cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
