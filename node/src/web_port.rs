//! The port of `--web`. It is opened before anything else starts, and then handed to a server that lives elsewhere.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Context;
use rustls::ServerConfig;

use crate::net::address::{self, Listen};
use crate::web_tls::{Certificate, Protection, WebTls};

const TOKEN_FILE: &str = "web-token";
const PLAIN_REMARK: &str = "It speaks plain HTTP, so whoever can read that traffic gets the token, and nobody can sign in \
    from another machine. --web-tls mends both.\n";

/// Serves the dashboard until the process ends, with what it learns through a `C`. It gives the token, which it keeps
/// in the named file.
pub type Dashboard<C> = fn(TcpListener, Option<Arc<ServerConfig>>, &Path, C) -> anyhow::Result<String>;

/// The value of `--web`. Unlike that of `--listen` it may be a port alone, which is one of loopback.
#[derive(Clone, Debug)]
pub struct WebAddress(Listen);

pub struct WebPort {
    listener: TcpListener,
    /// Those that lead to the listener, the best first.
    addresses: Vec<SocketAddr>,
    protection: Protection,
}

impl FromStr for WebAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // An empty variable in a script must not open every interface.
        let is_port = text.bytes().all(|byte| byte.is_ascii_digit());
        if is_port { format!("127.0.0.1:{text}").parse() } else { text.parse() }.map(Self)
    }
}

impl WebPort {
    pub async fn open(WebAddress(listen): &WebAddress, tls: &WebTls) -> anyhow::Result<Self> {
        let open = async {
            let protection = tls.read()?;
            let listener = listen.bind(0).await?.into_std()?;
            let addresses = address::advertised(listener.local_addr()?)?;
            anyhow::Ok(Self { listener, addresses, protection })
        };
        open.await.context("cannot serve the dashboard")
    }

    /// Starts the dashboard, with its token and its own certificate in `dir`, and gives the lines that tell a user of it.
    pub fn serve<C>(
        self,
        dashboard: Dashboard<C>,
        dir: &Path,
        contact: C,
        hides_token: bool,
    ) -> anyhow::Result<String> {
        let (Self { listener, addresses, protection }, file) = (self, dir.join(TOKEN_FILE));
        let address = addresses.first().context("the dashboard has no address")?;
        let (tls, remark) = match protection {
            Protection::Plain if address.ip().is_loopback() => (None, String::new()),
            Protection::Plain => (None, PLAIN_REMARK.to_owned()),
            Protection::Given(Certificate { config, .. }) => (Some(config), String::new()),
            Protection::SelfSigned => {
                let Certificate { config, fingerprint } =
                    Certificate::self_signed(dir, addresses.iter().map(SocketAddr::ip))?;
                (
                    Some(config),
                    format!("Its certificate is self-signed, with the SHA-256 fingerprint {fingerprint}\n"),
                )
            }
        };
        let url = format!("{}://{address}/", if tls.is_some() { "https" } else { "http" });
        let token = dashboard(listener, tls, &file, contact).context("cannot serve the dashboard")?;
        Ok(match hides_token {
            true => format!("The dashboard is at {url} and its token is in {}\n{remark}", file.display()),
            false => format!("The dashboard is at {url}?token={token}\n{remark}"),
        })
    }
}
