//! Where a node listens, and the addresses that it gives to others.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use anyhow::Context;
use ride_overlay::Member;
use tokio::net::{TcpListener, TcpSocket};

/// A host with a container network has dozens of interfaces, and each costs a dial.
const ADVERTISED_MAX: usize = 16;
const BACKLOG: u32 = 1024;

/// The value of `--listen`. An empty host means every interface, and port 0 a free port.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listen {
    host: String,
    port: u16,
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unbracketed = |host: &str| host.trim_matches(['[', ']']).to_owned();
        if text.parse::<u64>().is_ok() {
            return Err(format!("a port needs a host or a colon before it, as in `:{text}`"));
        }
        match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<IpAddr>().is_err() => {
                let port = port.parse().map_err(|_| format!("`{port}` is not a port from 0 to 65535"))?;
                Ok(Self { host: unbracketed(host), port })
            }
            _ => Ok(Self { host: unbracketed(text), port: 0 }),
        }
    }
}

impl Listen {
    /// Without a port of its own it prefers the `remembered` one, so that old tickets stay good.
    pub async fn bind(&self, remembered: u16) -> anyhow::Result<TcpListener> {
        let ip = self.ip().await.with_context(|| format!("cannot find the address of {}", self.host))?;
        if self.port == 0 && remembered != 0 {
            match bind((ip, remembered).into()) {
                Ok(listener) => return Ok(listener),
                Err(error) => tracing::warn!("taking a new port, since port {remembered} failed: {error}"),
            }
        }
        let address = SocketAddr::new(ip, self.port);
        bind(address).with_context(|| format!("cannot listen on {address}"))
    }

    async fn ip(&self) -> io::Result<IpAddr> {
        if self.host.is_empty() {
            return Ok(Ipv4Addr::UNSPECIFIED.into());
        }
        let found = tokio::net::lookup_host((self.host.as_str(), 0)).await?;
        found.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6).ok_or(io::ErrorKind::NotFound.into())
    }
}

/// libp2p's own listener sets `SO_REUSEPORT`, with which two nodes would share a port and get no error.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    if address.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The addresses that lead to a listener.
pub fn advertised(bound: SocketAddr) -> io::Result<Vec<SocketAddr>> {
    if !bound.ip().is_unspecified() {
        return Ok(vec![bound]);
    }
    let interfaces = if_addrs::get_if_addrs()?;
    Ok(choose(bound, interfaces.iter().map(if_addrs::Interface::ip).collect()))
}

/// Loopback comes last: it serves a machine with no network, and elsewhere it leads to the wrong place.
fn choose(bound: SocketAddr, mut ips: Vec<IpAddr>) -> Vec<SocketAddr> {
    ips.retain(|ip| match ip {
        IpAddr::V4(ip) => !ip.is_loopback(),
        IpAddr::V6(ip) => bound.is_ipv6() && !ip.is_loopback() && !ip.is_unicast_link_local(),
    });
    ips.truncate(ADVERTISED_MAX - 1);
    ips.push(Ipv4Addr::LOCALHOST.into());
    ips.into_iter().map(|ip| SocketAddr::new(ip, bound.port())).collect()
}

pub fn of(member: &Member) -> Vec<SocketAddr> {
    parse(&member.addresses).collect()
}

pub fn parse(addresses: &[String]) -> impl Iterator<Item = SocketAddr> {
    addresses.iter().filter_map(|address| address.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listen_takes_a_host_a_port_or_both() {
        for (text, host, port) in [
            ("127.0.0.1:80", "127.0.0.1", 80),
            ("localhost", "localhost", 0),
            (":80", "", 80),
            ("[::1]:80", "::1", 80),
            ("[::1]", "::1", 0),
            ("::1", "::1", 0),
        ] {
            assert_eq!(text.parse(), Ok(Listen { host: host.into(), port }));
        }
        for text in ["80", "host:65536", "host:http"] {
            assert!(text.parse::<Listen>().is_err(), "{text}");
        }
    }

    #[test]
    fn every_interface_means_those_that_the_listener_serves_and_loopback_last() {
        let ips = ["127.0.0.1", "192.0.2.7", "::1", "fe80::1", "2001:db8::7"].map(|ip| ip.parse().unwrap());
        let chosen = |bound: &str| format!("{:?}", choose(bound.parse().unwrap(), ips.into()));
        assert_eq!(chosen("0.0.0.0:9"), "[192.0.2.7:9, 127.0.0.1:9]");
        assert_eq!(chosen("[::]:9"), "[192.0.2.7:9, [2001:db8::7]:9, 127.0.0.1:9]");
    }

    #[tokio::test]
    async fn a_busy_port_is_refused_even_if_its_owner_would_share_it() {
        let owner = TcpSocket::new_v4().unwrap();
        owner.set_reuseport(true).unwrap();
        owner.set_reuseaddr(true).unwrap();
        owner.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let owner = owner.listen(1).unwrap();
        let busy = owner.local_addr().unwrap();

        let error = busy.to_string().parse::<Listen>().unwrap().bind(0).await.unwrap_err();
        assert!(
            format!("{error:#}").starts_with(&format!("cannot listen on {busy}: Address already in use"))
        );

        let moved = "127.0.0.1".parse::<Listen>().unwrap().bind(busy.port()).await.unwrap();
        assert_ne!(moved.local_addr().unwrap(), busy);
    }
}
