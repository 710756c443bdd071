//! Ports, hellos and links on loopback, with no site behind them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use libp2p::identity::Keypair;
use ride_access::Grant;
use ride_overlay::{Member, NodeId, View};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::door::UNPROVEN_MAX;
use super::hello::{MAGIC, Wire};
use super::lane::Lane;
use super::links::QUEUED_BYTES_HIGH;
use super::*;
use crate::ticket::{Secret, Ticket};

const SECRET: Secret = Secret([1; 32]);
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

struct Station {
    me: Member,
    address: SocketAddr,
    peers: Arc<Peers>,
    links: Links,
    events: mpsc::UnboundedReceiver<LinkEvent>,
    view: watch::Sender<Option<Arc<View>>>,
    visitors: mpsc::UnboundedReceiver<Visitor>,
    _port: AbortOnDropHandle<()>,
}

fn credentials(seed: u8, secret: Secret) -> Credentials {
    Credentials::new(&Keypair::ed25519_from_bytes([seed; 32]).unwrap(), secret).unwrap()
}

impl Station {
    async fn new(seed: u8) -> Self {
        Self::with(credentials(seed, SECRET)).await
    }

    async fn with(credentials: Credentials) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let me =
            Member { addresses: vec![address.to_string()], ..Member::new(credentials.id(), "home", "test") };
        let peers = Arc::new(Peers::new(credentials));
        let (sender, events) = mpsc::unbounded_channel();
        let post: Post = Arc::new(move |event| drop(sender.send(event)));
        let view = watch::Sender::new(None);
        let (door, visitors) = Door::new(peers.clone(), view.subscribe(), post.clone());
        let _port = AbortOnDropHandle::new(tokio::spawn(door.serve(listener)));
        let links = Links::new(peers.clone(), post).unwrap();
        Self { me, address, peers, links, events, view, visitors, _port }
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
        self.peers.follow(&view);
        self.view.send_replace(Some(view));
    }

    fn send(&mut self, to: NodeId, bytes: &[u8]) {
        self.links.send(to, bytes.into());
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

    /// Sends one packet, which must be the next that either end hears of.
    async fn reaches(&mut self, other: &mut Self) {
        self.send(other.me.id, b"ping");
        tokio::select! {
            news = self.news() => panic!("the sender heard {news:?}"),
            news = other.news() => assert_eq!(news, packet(self.me.id, b"ping")),
        }
    }

    async fn raw_link(&self, to: &Self) -> Wire {
        self.peers.dial(to.me.id, Lane::Packets).await.unwrap()
    }

    async fn seek(&self, other: &Self) -> Result<Contact, SeekError> {
        self.peers.seek(&[other.address], &[self.address]).await
    }
}

fn packet(from: NodeId, bytes: &[u8]) -> LinkNews {
    LinkNews::Packet { from, bytes: bytes.into() }
}

fn down(peer: NodeId, refused: bool) -> LinkNews {
    LinkNews::Down { peer, refused }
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
            assert!(station.news().await == packet(peer, &payload(number)), "packet {number}");
            station.send(peer, &payload(number + 50));
        }
    };
    tokio::join!(talk(&mut a, b_id), talk(&mut b, a_id));
}

#[tokio::test]
async fn a_joiner_learns_the_first_cluster_and_is_answered_over_its_own_link() {
    let (mut member, _) = Station::pair().await;
    let mut joiner = Station::new(3).await;
    member.send(joiner.me.id, b"unknown");
    assert_eq!(member.news().await, down(joiner.me.id, false));

    let contact = joiner.seek(&member).await.unwrap();
    assert_eq!(
        (contact.id, contact.first_cluster.as_str(), contact.dialled_back),
        (member.me.id, "home", true)
    );
    joiner.reaches(&mut member).await;
    member.reaches(&mut joiner).await;
}

#[tokio::test]
async fn a_wrong_ticket_is_told_so_and_the_member_carries_on() {
    let (mut a, mut b) = Station::pair().await;
    let stranger = Station::with(credentials(3, Secret([2; 32]))).await;
    let error = stranger.seek(&a).await.unwrap_err();
    let cause = "the ticket is wrong: it is not for that node's network";
    assert_eq!(error.to_string(), format!("cannot join: at {}, {cause}", a.address));
    assert!(a.events.is_empty());
    b.reaches(&mut a).await;
}

#[tokio::test]
async fn a_mismatch_names_both_versions() {
    let (a, _b) = Station::pair().await;
    let mut newer = credentials(3, SECRET);
    let version = newer.version;
    newer.version += 1;
    let newer = Station::with(newer).await;
    let error = newer.seek(&a).await.unwrap_err().to_string();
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
    let mut opening = b.peers.credentials.dial(a.address, None).await.unwrap().wire;
    oversize(&mut opening).await;
    assert!(is_closed_in_silence(opening).await);

    let mut link = b.raw_link(&a).await;
    oversize(&mut link).await;
    assert_eq!(a.news().await, down(b.me.id, false));
    assert!(is_closed_in_silence(link).await);
    b.reaches(&mut a).await;
}

#[tokio::test]
async fn a_record_from_one_connection_is_of_no_use_on_another() {
    let (mut a, b) = Station::pair().await;
    let mut dial =
        async || (b.peers.dial(a.me.id, Lane::Calls).await.unwrap(), a.visitors.recv().await.unwrap().wire);
    let ((mut first, mut first_end), (second, mut second_end)) = (dial().await, dial().await);
    frame::send(&mut first, &"secret").await.unwrap();
    let mut record = [0; 100];
    let length = patiently(first_end.stream().peek(&mut record)).await.unwrap();
    assert!(!record.windows(6).any(|bytes| bytes == b"secret"));
    assert_eq!(second.stream().try_write(&record[..length]).unwrap(), length);

    let error = patiently(frame::receive::<String>(&mut second_end, 100)).await.unwrap_err();
    assert!(error.to_string().contains("changed on the way"), "{error}");
    assert_eq!(frame::receive::<String>(&mut first_end, 100).await.unwrap(), "secret");
}

#[tokio::test]
async fn a_transfer_has_a_connection_of_its_own_which_ends_when_its_node_falls_silent() {
    let (mut a, b) = Station::pair().await;
    let mut stream = b.peers.open(a.me.id, false, true).await.unwrap();
    // Nothing answers the calls, so they have no pulse.
    let (calls, mut transfer) = (a.visitors.recv().await.unwrap(), a.visitors.recv().await.unwrap());
    assert_eq!((calls.is_transfer, transfer.is_transfer), (false, true));
    frame::send(&mut transfer.wire, &"begun").await.unwrap();
    assert_eq!(frame::receive::<String>(&mut stream.io, 100).await.unwrap(), "begun");
    assert!(is_closed_in_silence(&mut stream.io).await);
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
async fn a_link_is_down_after_the_last_packet_of_a_peer_that_left_and_when_it_cannot_be_made() {
    let (mut a, mut b) = Station::pair().await;
    a.reaches(&mut b).await;
    let Station { mut links, me, _port: port, .. } = b;
    port.abort();
    port.await.unwrap_err();
    links.send(a.me.id, b"goodbye".into());
    links.close().await;
    assert_eq!(a.news().await, packet(me.id, b"goodbye"));
    assert_eq!(a.news().await, down(me.id, false));

    a.send(me.id, b"anyone?");
    assert_eq!(a.news().await, down(me.id, true));
}

#[tokio::test]
async fn a_peer_that_dials_again_replaces_a_connection_that_died_in_silence() {
    let (mut a, mut b) = Station::pair().await;
    let old = b.raw_link(&a).await;
    assert_eq!(a.step().await, None);
    b.send(a.me.id, b"again");
    let news = async { [a.news().await, a.news().await] };
    let news = tokio::select! { news = news => news, news = b.news() => panic!("{news:?}") };
    assert_eq!(news, [down(b.me.id, false), packet(b.me.id, b"again")]);

    drop(old);
    a.reaches(&mut b).await;
}

#[tokio::test]
async fn a_dial_is_refused_only_if_every_address_shows_that_the_peer_is_not_there() {
    let (mut a, mut b) = Station::pair().await;
    let other = Station::new(3).await;
    b.me.addresses = vec![other.address.to_string(), a.address.to_string()];
    a.see(&[a.me.clone(), b.me.clone()]);
    a.send(b.me.id, b"anyone?");
    assert_eq!(a.news().await, down(b.me.id, true));

    let rude = TcpListener::bind("127.0.0.1:0").await.unwrap();
    b.me.addresses.push(rude.local_addr().unwrap().to_string());
    a.see(&[a.me.clone(), b.me.clone()]);
    a.send(b.me.id, b"anyone?");
    a.send(b.me.id, b"one dial serves both");
    drop(rude.accept().await.unwrap());
    assert_eq!(a.news().await, down(b.me.id, false));
    assert!(!a.links.has_backlog());
}

#[tokio::test]
async fn a_node_that_has_left_the_view_can_still_be_dialled() {
    let (mut a, mut b) = Station::pair().await;
    a.see(&[a.me.clone()]);
    a.reaches(&mut b).await;
    b.reaches(&mut a).await;
}

#[tokio::test]
async fn a_joiner_learns_that_it_cannot_be_dialled_back() {
    let (member, other) = Station::pair().await;
    let joiner = Station::new(3).await;
    assert!(!joiner.peers.seek(&[member.address], &[other.address]).await.unwrap().dialled_back);
}

#[tokio::test]
async fn congestion_follows_the_queued_bytes_and_ends_though_a_frozen_peer_stays_frozen() {
    let (mut a, b) = Station::pair().await;
    // Nothing steps `b`, so it never reads.
    a.send(b.me.id, &vec![0; QUEUED_BYTES_HIGH]);
    assert_eq!(a.links.congestion_change(), None);
    a.send(b.me.id, &vec![0; QUEUED_BYTES_HIGH]);
    assert_eq!(a.links.congestion_change(), Some(true));
    assert_eq!(a.news().await, down(b.me.id, false));
    assert_eq!(a.links.congestion_change(), Some(false));
}

#[tokio::test]
async fn a_caller_waits_for_a_slow_answer_but_not_for_a_frozen_node() {
    let ((to_slow, slow), (to_frozen, _frozen)) = (tokio::io::duplex(4096), tokio::io::duplex(4096));
    let to_slow = Mux::caller(to_slow);
    let (calls, mut called) = mpsc::unbounded_channel();
    tokio::spawn(Mux::answer(slow, move |stream| drop(calls.send(stream))));
    let mut waiting = to_slow.open().await.unwrap();
    frame::send(&mut waiting.io, &"call").await.unwrap();
    let mut call = patiently(called.recv()).await.unwrap();

    // The slow one has by then gone longer without an answer than the frozen one is allowed to.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let mut in_vain = Mux::caller(to_frozen).open().await.unwrap();
    frame::send(&mut in_vain.io, &"call").await.unwrap();
    assert!(is_closed_in_silence(&mut in_vain.io).await);

    frame::send(&mut call, &"answer").await.unwrap();
    assert_eq!(frame::receive::<String>(&mut waiting.io, 100).await.unwrap(), "answer");
}

#[tokio::test]
async fn a_lesser_ticket_proves_its_own_grant_and_opens_no_lane_of_members() {
    let mut station = Station::new(1).await;
    let token = Ticket::new(SECRET).for_grant(Grant::Token(7));
    let dial = async |ticket: &Ticket, lane| {
        Credentials::for_terminal(ticket).unwrap().dial_lane(&[station.address], None, lane).await
    };
    assert!(dial(&token, Lane::Calls).await.is_ok());
    for lane in [Lane::Packets, Lane::Standby, Lane::Transfer, Lane::Join { addresses: Vec::new() }] {
        assert!(dial(&token, lane).await.is_err());
    }
    let as_another =
        Ticket { secret: token.secret.clone(), ..Ticket::new(SECRET).for_grant(Grant::Token(8)) };
    for ticket in [as_another, Ticket::new(token.secret.clone())] {
        assert!(dial(&ticket, Lane::Calls).await.err().unwrap().refused());
    }
    assert_eq!(station.visitors.recv().await.unwrap().grant, Some(Grant::Token(7)));
    assert!(station.visitors.is_empty());
}

#[tokio::test]
async fn one_holder_of_an_invitation_cannot_pass_for_a_member_with_another() {
    let invitation = Ticket::new(SECRET).for_grant(Grant::Invitation(1));
    let impostor = Station::with(credentials(1, invitation.secret.clone())).await;
    let outcome = Credentials::for_terminal(&invitation).unwrap().dial(impostor.address, None).await;
    assert!(matches!(outcome, Err(HelloError::WrongTicket)));
}
