//! Ports, hellos and links on loopback, with no site behind them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use libp2p::identity::Keypair;
use ride_overlay::{Member, NodeId, View};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::door::UNPROVEN_MAX;
use super::hello::{MAGIC, Wire};
use super::links::QUEUED_BYTES_HIGH;
use super::*;
use crate::ticket::Secret;

const SECRET: Secret = Secret([1; 32]);
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

struct Station {
    me: Member,
    address: SocketAddr,
    credentials: Arc<Credentials>,
    door: Arc<Door>,
    links: Links,
    events: mpsc::UnboundedReceiver<LinkEvent>,
    view: watch::Sender<Option<Arc<View>>>,
    _port: AbortOnDropHandle<()>,
}

fn credentials(seed: u8, secret: Secret) -> Credentials {
    Credentials::new(&Keypair::ed25519_from_bytes([seed; 32]).unwrap(), secret).unwrap()
}

impl Station {
    async fn new(seed: u8) -> Self {
        Self::with(credentials(seed, SECRET), 1).await
    }

    async fn with(credentials: Credentials, boot: u64) -> Self {
        let credentials = Arc::new(credentials);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (sender, events) = mpsc::unbounded_channel();
        let post: Post = Arc::new(move |event| drop(sender.send(event)));
        let view = watch::Sender::new(None);
        let (door, _) = Door::new(credentials.clone(), boot, view.subscribe(), post.clone());
        let me = Member {
            id: credentials.id(),
            boot,
            cluster: "home".into(),
            slots: 0,
            tags: Vec::new(),
            host: "test".into(),
            addresses: vec![address.to_string()],
        };
        let _port = AbortOnDropHandle::new(tokio::spawn(door.clone().serve(listener)));
        let links = Links::new(credentials.clone(), boot, post);
        Self { me, address, credentials, door, links, events, view, _port }
    }

    async fn pair() -> (Self, Self) {
        let (mut a, mut b) = (Self::new(1).await, Self::new(2).await);
        let members = [a.me.clone(), b.me.clone()];
        a.see(&members);
        b.see(&members);
        (a, b)
    }

    fn see(&mut self, members: &[Member]) {
        let view = Arc::new(View::new(members.into()));
        self.links.set_view(view.clone());
        self.view.send_replace(Some(view));
    }

    fn send(&mut self, to: NodeId, bytes: &[u8]) {
        assert_eq!(self.links.send(to, bytes.into()), None);
    }

    async fn step(&mut self) -> Option<LinkNews> {
        self.links.handle(patiently(self.events.recv()).await.unwrap())
    }

    async fn news(&mut self) -> LinkNews {
        loop {
            if let Some(news) = self.step().await {
                return news;
            }
        }
    }

    /// Sends one batch, which must be the next that either end hears of.
    async fn reaches(&mut self, other: &mut Self) {
        self.send(other.me.id, b"ping");
        tokio::select! {
            news = self.news() => panic!("the sender heard {news:?}"),
            news = other.news() => assert_eq!(news, batch(self.me.id, b"ping")),
        }
    }

    async fn raw_link(&self, to: &Self) -> Wire {
        self.credentials.dial_batches(self.me.boot, &to.me).await.unwrap()
    }
}

fn batch(from: NodeId, bytes: &[u8]) -> LinkNews {
    LinkNews::Batch { from, bytes: bytes.into() }
}

async fn patiently<T>(step: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, step).await.expect("it hangs")
}

async fn is_closed_in_silence(mut stream: impl AsyncRead + Unpin) -> bool {
    !matches!(patiently(stream.read(&mut [0])).await, Ok(1))
}

#[tokio::test]
async fn simultaneous_dials_keep_each_direction_in_order() {
    let (mut a, mut b) = Station::pair().await;
    let (a_id, b_id) = (a.me.id, b.me.id);
    let talk = async |station: &mut Station, peer| {
        let payload = |number: usize| vec![number as u8; number * 997 % 100_000];
        (0..50).for_each(|number| station.send(peer, &payload(number)));
        for number in 0..100 {
            assert!(station.news().await == batch(peer, &payload(number)), "batch {number}");
            station.send(peer, &payload(number + 50));
        }
    };
    tokio::join!(talk(&mut a, b_id), talk(&mut b, a_id));
}

#[tokio::test]
async fn a_joiner_learns_the_first_cluster_and_is_answered_over_its_own_link() {
    let (mut member, _) = Station::pair().await;
    let mut joiner = Station::new(3).await;
    assert_eq!(member.links.send(joiner.me.id, Vec::new()), Some(LinkNews::Down(joiner.me.id)));

    let contact = seek(&joiner.door, &[member.address], false).await.unwrap().unwrap();
    assert_eq!((contact.id, contact.first_cluster.as_str()), (member.me.id, "home"));
    assert_eq!(joiner.step().await, None);
    joiner.reaches(&mut member).await;
    member.reaches(&mut joiner).await;
}

#[tokio::test]
async fn a_wrong_ticket_is_told_so_and_the_member_carries_on() {
    let (mut a, mut b) = Station::pair().await;
    let stranger = Station::with(credentials(3, Secret([2; 32])), 1).await;
    let error = seek(&stranger.door, &[a.address], false).await.unwrap_err();
    let cause = "the ticket is wrong: it is not for that node's network";
    assert_eq!(error.to_string(), format!("cannot join: at {}, {cause}", a.address));
    assert!(a.events.is_empty());
    b.reaches(&mut a).await;
}

#[tokio::test]
async fn a_mismatch_names_both_versions_and_founds_no_second_network() {
    let (a, _b) = Station::pair().await;
    let mut newer = credentials(3, SECRET);
    let version = newer.version;
    newer.version += 1;
    let newer = Station::with(newer, 1).await;
    let error = seek(&newer.door, &[a.address], true).await.unwrap_err().to_string();
    let cause =
        format!("it speaks protocol version {version}, and this program speaks version {}", version + 1);
    assert!(error.ends_with(&cause), "{error}");
}

#[tokio::test]
async fn random_bytes_are_refused_and_the_node_carries_on() {
    let (mut a, mut b) = Station::pair().await;
    for seed in 0..8_u8 {
        // Enough for the longest Noise message that they could announce.
        let mut bytes = vec![0; 70_000];
        blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut bytes);
        let past_the_magic = seed % 2 == 1;
        if past_the_magic {
            bytes[..MAGIC.len()].copy_from_slice(&MAGIC);
        }
        let mut tcp = TcpStream::connect(a.address).await.unwrap();
        tcp.write_all(&bytes).await.ok();
        let mut answer = Vec::new();
        patiently(tcp.read_to_end(&mut answer)).await.ok();
        assert!(past_the_magic || answer.is_empty());
    }
    assert!(a.events.is_empty());
    b.reaches(&mut a).await;
}

#[tokio::test]
async fn idle_strangers_cannot_keep_a_member_out() {
    let (mut a, mut b) = Station::pair().await;
    let mut strangers = Vec::new();
    for _ in 0..UNPROVEN_MAX {
        strangers.push(TcpStream::connect(a.address).await.unwrap());
    }
    b.reaches(&mut a).await;
    for stranger in strangers {
        assert!(is_closed_in_silence(stranger).await);
    }
}

#[tokio::test]
async fn oversized_frames_are_refused_and_the_node_carries_on() {
    let (mut a, mut b) = Station::pair().await;
    let oversize = async |wire: &mut Wire| {
        wire.write_u32(u32::MAX).await.unwrap();
        wire.flush().await.unwrap();
    };
    let mut opening = b.credentials.dial(a.address, None).await.unwrap().wire;
    oversize(&mut opening).await;
    assert!(is_closed_in_silence(opening).await);

    let mut link = b.raw_link(&a).await;
    oversize(&mut link).await;
    assert_eq!(a.news().await, LinkNews::Down(b.me.id));
    assert!(is_closed_in_silence(link).await);
    b.reaches(&mut a).await;
}

#[tokio::test]
async fn a_frame_that_is_cut_short_is_an_error() {
    let error = frame::read(&mut &[0, 0, 0, 9, 1, 2][..], frame::BYTES_MAX).await.unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof);
}

#[tokio::test]
async fn an_address_that_leads_to_another_member_is_passed_over() {
    let (mut a, mut b) = Station::pair().await;
    let other = Station::new(3).await;
    b.me.addresses.splice(..0, [other.address.to_string(), a.address.to_string()]);
    a.see(&[a.me.clone(), b.me.clone()]);
    a.reaches(&mut b).await;
    assert!(other.events.is_empty());
}

#[tokio::test]
async fn a_link_is_down_after_the_last_batch_of_a_peer_that_left_and_when_it_cannot_be_made() {
    let (mut a, mut b) = Station::pair().await;
    a.reaches(&mut b).await;
    let Station { mut links, me, _port: port, .. } = b;
    drop(port);
    links.send(a.me.id, b"goodbye".into());
    links.close().await;
    assert_eq!(a.news().await, batch(me.id, b"goodbye"));
    assert_eq!(a.news().await, LinkNews::Down(me.id));

    a.send(me.id, b"anyone?");
    assert_eq!(a.news().await, LinkNews::Down(me.id));
}

#[tokio::test]
async fn the_end_of_an_old_connection_is_no_news_once_the_peer_is_back() {
    for new_boot in [1, 2] {
        let (mut a, b) = Station::pair().await;
        let old = b.raw_link(&a).await;
        assert_eq!(a.step().await, None);
        let mut again = Station::with(credentials(2, SECRET), new_boot).await;
        again.see(&[a.me.clone(), again.me.clone()]);
        again.reaches(&mut a).await;

        drop(old);
        let end = patiently(a.events.recv()).await.unwrap();
        assert!(matches!(end, LinkEvent::Ended { .. }));
        assert_eq!(a.links.handle(end), None);
        a.reaches(&mut again).await;
    }
}

#[tokio::test]
async fn batches_for_a_member_never_reach_its_next_start() {
    let mut a = Station::new(1).await;
    let restarted = Station::with(credentials(2, SECRET), 2).await;
    a.see(&[a.me.clone(), Member { boot: 1, ..restarted.me.clone() }]);
    a.send(restarted.me.id, b"old");
    assert_eq!(a.news().await, LinkNews::Down(restarted.me.id));
    assert!(restarted.events.is_empty());
}

#[tokio::test]
async fn an_evicted_peer_can_still_be_told_so() {
    let (mut a, mut b) = Station::pair().await;
    a.reaches(&mut b).await;
    a.see(&[a.me.clone()]);
    assert_eq!(a.links.congestion_change(), None);
    b.reaches(&mut a).await;
    a.reaches(&mut b).await;
}

#[tokio::test]
async fn congestion_follows_the_queued_bytes_and_ends_when_a_frozen_peer_is_evicted() {
    let (mut a, b) = Station::pair().await;
    // Nothing steps `b`, so it never reads.
    a.send(b.me.id, &vec![0; QUEUED_BYTES_HIGH]);
    assert_eq!(a.links.congestion_change(), None);
    a.send(b.me.id, &vec![0; QUEUED_BYTES_HIGH]);
    assert_eq!(a.links.congestion_change(), Some(true));
    assert_eq!(a.step().await, None);
    assert_eq!(a.links.congestion_change(), None);

    a.see(&[a.me.clone()]);
    assert_eq!(a.links.congestion_change(), None);
    assert_eq!(a.step().await, None);
    assert_eq!(a.links.congestion_change(), Some(false));
}

#[tokio::test]
async fn of_nodes_that_restart_together_one_founds_and_the_rest_join_it() {
    let stations = [Station::new(1).await, Station::new(2).await, Station::new(3).await];
    let addresses = stations.each_ref().map(|station| station.address);
    let start = async |mut station: Station| {
        let contact = seek(&station.door, &addresses, true).await.unwrap().map(|contact| contact.id);
        if contact.is_none() {
            station.see(&[station.me.clone()]);
        }
        (contact, station)
    };
    let started = patiently(futures::future::join_all(stations.map(start))).await;
    let lowest = started.iter().map(|(_, station)| station.me.id).min().unwrap();
    for (contact, station) in &started {
        assert_eq!(*contact, Some(lowest).filter(|&lowest| lowest != station.me.id));
    }
}
