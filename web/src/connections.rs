//! Takes connections, within limits that keep a stranger from holding up the node or the dashboard.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

/// Of connections that have brought no token. One more closes the oldest, so silent ones lock nobody out and cut no answer.
const STRANGERS_MAX: usize = 128;
/// Of all. One more closes the oldest of whoever has most. A browser opens six.
const CONNECTIONS_MAX: usize = 384;
/// For a request's line and headers. The time also bounds a handshake, and ends a connection that lies idle.
const HEAD_BYTES_MAX: usize = 64 << 10;
const HEAD_TIME_MAX: Duration = Duration::from_secs(20);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The first byte of every TLS connection.
const HANDSHAKE: u8 = 22;
const NOT_TLS: &str = "HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: 50\r\n\r\n\
    This port speaks TLS. Begin the link with https://";

/// The other end of a connection. Each of its requests has this as an extension.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    /// Whether no other machine can read what it sends.
    pub is_private: bool,
    holder: Arc<OnceLock<String>>,
}

impl Peer {
    /// It has brought a token of this account. The dashboard's own token has the empty name.
    pub fn trust(&self, holder: &str) {
        self.holder.get_or_init(|| holder.to_owned());
    }
}

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    let mut open: VecDeque<(Peer, AbortOnDropHandle<_>)> = VecDeque::new();
    loop {
        match listener.accept().await {
            Ok((stream, from)) => {
                open.retain(|(_, connection)| !connection.is_finished());
                if let Some(at) =
                    one_too_many(&Vec::from_iter(open.iter().map(|(peer, _)| peer.holder.get())))
                {
                    open.remove(at);
                }
                let address = from.ip().to_canonical();
                let peer = Peer {
                    address,
                    is_private: tls.is_some() || address.is_loopback(),
                    holder: Arc::default(),
                };
                let connection = converse(stream, tls.clone(), peer.clone(), router.clone());
                open.push_back((peer, AbortOnDropHandle::new(spawn_local(connection))));
            }
            Err(error) => {
                tracing::warn!("the dashboard cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Which connection must make room for a new one. The oldest is first.
fn one_too_many(holders: &[Option<&String>]) -> Option<usize> {
    let mut counts = HashMap::new();
    holders.iter().for_each(|holder| *counts.entry(*holder).or_insert(0) += 1);
    let loser = match counts.get(&None) {
        Some(&strangers) if strangers >= STRANGERS_MAX => None,
        _ if holders.len() < CONNECTIONS_MAX => return None,
        _ => counts.into_iter().max_by_key(|(holder, count)| (*count, holder.is_none()))?.0,
    };
    holders.iter().position(|holder| *holder == loser)
}

async fn converse(
    mut stream: TcpStream,
    tls: Option<TlsAcceptor>,
    peer: Peer,
    router: Router,
) -> io::Result<()> {
    // A head and its body, or two records, must not wait for each other's acknowledgement.
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return answer(stream, peer, router).await };
    let handshake = async {
        let mut first = [0];
        if stream.peek(&mut first).await? == 1 && first != [HANDSHAKE] {
            stream.write_all(NOT_TLS.as_bytes()).await?;
            stream.shutdown().await?;
            // To close it unread would reset it, and lose the answer.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
            return Err(io::ErrorKind::InvalidData.into());
        }
        tls.accept(stream).await
    };
    answer(timeout(HEAD_TIME_MAX, handshake).await??, peer, router).await
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer, router: Router) -> io::Result<()> {
    let routes = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME_MAX).max_buf_size(HEAD_BYTES_MAX);
    http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_with_many_connections_pushes_out_only_its_own() {
        let (modest, greedy) = ("modest".to_owned(), "greedy".to_owned());
        let mut holders = vec![Some(&modest), None];
        holders.resize(CONNECTIONS_MAX - 1, Some(&greedy));
        assert_eq!(one_too_many(&holders), None);
        holders.push(Some(&modest));
        assert_eq!(one_too_many(&holders), Some(2));
    }
}
