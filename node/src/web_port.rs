//! The port of `--web`. It is opened before anything else starts, and then handed to a server that lives elsewhere.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::str::FromStr;

use anyhow::Context;

use crate::net::address::{self, Listen};

const TOKEN_FILE: &str = "web-token";

/// Serves the dashboard until the process ends, with what it learns through a `C`. It gives the token, which it keeps
/// in the named file.
pub type Dashboard<C> = fn(TcpListener, &Path, C) -> anyhow::Result<String>;

/// The value of `--web`. Unlike that of `--listen` it may be a port alone, which is one of loopback.
#[derive(Clone, Debug)]
pub struct WebAddress(Listen);

pub struct WebPort {
    listener: TcpListener,
    /// One that leads to the listener.
    address: SocketAddr,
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
    pub async fn open(WebAddress(listen): &WebAddress) -> anyhow::Result<Self> {
        let open = async {
            let listener = listen.bind(0).await?.into_std()?;
            let addresses = address::advertised(listener.local_addr()?)?;
            anyhow::Ok(Self { listener, address: *addresses.first().context("it has no address")? })
        };
        open.await.context("cannot serve the dashboard")
    }

    /// Starts the dashboard, with its token in `dir`, and gives the lines that tell a user of it.
    pub fn serve<C>(
        self,
        dashboard: Dashboard<C>,
        dir: &Path,
        contact: C,
        hides_token: bool,
    ) -> anyhow::Result<String> {
        let (Self { listener, address }, file) = (self, dir.join(TOKEN_FILE));
        let token = dashboard(listener, &file, contact).context("cannot serve the dashboard")?;
        let mut lines = match hides_token {
            true => format!("The dashboard is at http://{address}/ and its token is in {}\n", file.display()),
            false => format!("The dashboard is at http://{address}/?token={token}\n"),
        };
        if !address.ip().is_loopback() {
            lines += "It speaks plain HTTP, so whoever can read that traffic gets the token.\n";
        }
        Ok(lines)
    }
}
