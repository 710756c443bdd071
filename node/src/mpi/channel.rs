//! The connection between a mate and its captain. Each sends a random share, and all that follows is in records whose keys
//! come from those and the rendezvous's secret. So nothing is decoded from anyone who lacks that.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ride_site::Rendezvous;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::Briefing;
use super::ranks::Ground;
use crate::net::records::{Cipher, Key, Records};
use crate::net::{address, frame};

pub const FRAME_BYTES_MAX: usize = 4 << 20;
const CONNECT_TIME_MAX: Duration = Duration::from_secs(3);
const HELLO_TIME_MAX: Duration = Duration::from_secs(30);
const STRANGERS_MAX: usize = 256;

pub type Channel = Records<TcpStream>;

/// From the captain.
#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Run the MPI's daemon, by this text for a shell.
    Start(String, Ground),
    /// The launcher has ended.
    Finish,
}

/// To the captain.
#[derive(Serialize, Deserialize)]
pub enum Word {
    /// The daemon's own output.
    Said(Vec<u8>),
    Failed(String),
    /// A changed file, by its entry's name. Its bytes follow.
    File {
        name: String,
        is_executable: bool,
    },
    Bytes(Vec<u8>),
    /// With the [status](super::ranks::status) of a rank that failed.
    Done(Option<i32>),
}

/// A mate that has proved the secret.
pub struct Arrival {
    pub channel: Channel,
    pub host: String,
}

/// Listens wherever the node does.
pub async fn listen(briefing: &Briefing) -> anyhow::Result<(TcpListener, Rendezvous)> {
    let ip: IpAddr = match &Vec::from_iter(address::parse(&briefing.addresses))[..] {
        [] => bail!("the node has no address"),
        [only] => only.ip(),
        all if all.iter().any(SocketAddr::is_ipv6) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let listener = TcpListener::bind((ip, 0)).await.with_context(|| format!("cannot listen on {ip}"))?;
    let rendezvous = Rendezvous { port: listener.local_addr()?.port(), secret: random()? };
    Ok((listener, rendezvous))
}

/// Gives the mates in their order.
pub async fn admit(listener: TcpListener, rendezvous: Rendezvous, mates: usize) -> io::Result<Vec<Arrival>> {
    let greet = async |stream| {
        let mut channel = secure(stream, rendezvous, true).await?;
        let (position, host): (usize, String) = frame::receive(&mut channel, FRAME_BYTES_MAX).await?;
        frame::send(&mut channel, &()).await?;
        io::Result::Ok((position, Arrival { channel, host }))
    };
    let (mut arrivals, mut greetings) = (std::collections::BTreeMap::new(), FuturesUnordered::new());
    while arrivals.len() < mates {
        tokio::select! {
            accepted = listener.accept(), if greetings.len() < mates + STRANGERS_MAX => {
                greetings.push(timeout(HELLO_TIME_MAX, greet(accepted?.0)));
            }
            Some(greeted) = greetings.next() => arrivals.extend(greeted.into_iter().flatten()),
        }
    }
    Ok(arrivals.into_values().collect())
}

/// Tries the captain's addresses in order. Loopback leads to it only if it has no other.
pub async fn dial(briefing: &Briefing, rendezvous: Rendezvous) -> anyhow::Result<Channel> {
    let mut ips = Vec::from_iter(address::parse(&briefing.addresses).map(|address| address.ip()));
    if !ips.iter().all(IpAddr::is_loopback) {
        ips.retain(|ip| !ip.is_loopback());
    }
    let greet = async |address| {
        let stream = timeout(CONNECT_TIME_MAX, TcpStream::connect(address)).await??;
        let mut channel = secure(stream, rendezvous, false).await?;
        frame::send(&mut channel, &(briefing.position, &briefing.host)).await?;
        frame::receive::<()>(&mut channel, FRAME_BYTES_MAX).await.map(|()| channel)
    };
    let mut causes = String::new();
    for address in ips.into_iter().map(|ip| SocketAddr::new(ip, rendezvous.port)) {
        match timeout(HELLO_TIME_MAX, greet(address)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(channel) => return Ok(channel),
            Err(error) => causes += &format!("; {address}: {error}"),
        }
    }
    bail!("MPI needs all ports open between its nodes, and this one cannot reach the first{causes}")
}

pub fn own_ip(channel: &Channel) -> io::Result<IpAddr> {
    Ok(channel.stream().local_addr()?.ip().to_canonical())
}

async fn secure(mut stream: TcpStream, rendezvous: Rendezvous, is_captain: bool) -> io::Result<Channel> {
    let (own, mut theirs) = (random()?, [0; 32]);
    stream.set_nodelay(true)?;
    stream.write_all(&own).await?;
    stream.read_exact(&mut theirs).await?;
    let key = |by_captain: bool, sender: &[u8], receiver: &[u8]| {
        let secret =
            blake3::keyed_hash(&rendezvous.secret, &[&[u8::from(by_captain)], sender, receiver].concat());
        Key::new(Cipher::ChaCha, secret.into())
    };
    Ok(Records::new(stream, key(is_captain, &own, &theirs), key(!is_captain, &theirs, &own)))
}

fn random() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_mate_with_the_secret_is_admitted() {
        let briefing = |host: &str| Briefing {
            slots: vec![1, 1],
            position: 1,
            host: host.to_owned(),
            addresses: vec!["127.0.0.1:0".to_owned()],
            rendezvous: None,
        };
        let (listener, rendezvous) = listen(&briefing("captain")).await.unwrap();
        let dialling = async {
            assert!(dial(&briefing("stranger"), Rendezvous { secret: [0; 32], ..rendezvous }).await.is_err());
            dial(&briefing("mate"), rendezvous).await.unwrap()
        };
        let (arrivals, _channel) = tokio::join!(admit(listener, rendezvous, 1), dialling);
        assert_eq!(arrivals.unwrap()[0].host, "mate");
    }
}
