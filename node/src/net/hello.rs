//! From a TCP connection to an encrypted one whose two ends have proved the ticket's secret to each other.
//!
//! A proof is a keyed hash of the prover's role and of both identities, which Noise has authenticated. So it
//! is of no use to whoever receives it, on this connection or another. The hello's layout is the same in
//! every protocol version, so that two versions can name each other.
//!
//! With its hello each end sends a random share, and the keys of the records that follow come from both. An end that
//! has sent its share says no more until it is spoken to, so Noise never reads ahead into a record.
//!
//! The holder of a [lesser](crate::lesser) ticket opens with other bytes. The listener then first signs as a member, and
//! the dialler names its grant. The rest is the same, with the grant's secret in the place of the network's.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use libp2p::core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade};
use libp2p::identity::Keypair;
use libp2p::{PeerId, noise};
use ride_access::Grant;
use ride_overlay::NodeId;
use ride_site::codec::PROTOCOL_VERSION;
use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use super::records::{Cipher, Key, Records};
use super::tether::Tether;
use crate::lesser::{self, GRANT_BYTES, Lesser, SIGNATURE_BYTES};
use crate::ticket::{Secret, Ticket};

/// Sent in the clear before Noise, so that a stranger is turned away at its first bytes.
pub(super) const MAGIC: [u8; 4] = *b"RiDE";
const LESSER_MAGIC: [u8; 4] = *b"RiDe";
pub(super) const HELLO_TIME_MAX: Duration = Duration::from_secs(10);
const CONNECT_TIME_MAX: Duration = Duration::from_secs(3);
/// A connection ends when its peer has taken nothing for this long. TCP alone would retry for a quarter of an
/// hour, ever more rarely, so a healed partition would stay silent and a frozen peer's queue would stay full.
const UNACKNOWLEDGED_TIME_MAX: Duration = Duration::from_secs(8);
const NOISE: &str = "/noise";

pub type Wire = Records<TcpStream>;
type Noise = Compat<noise::Output<Compat<Tether>>>;

/// What one end needs to prove that it belongs to a network.
pub struct Credentials {
    identity: PeerId,
    noise: noise::Config,
    pub(super) secret: Secret,
    lesser: Option<Lesser>,
    pub(super) version: u32,
}

pub struct Proven {
    pub peer: NodeId,
    /// If the other end has proved only a lesser ticket. Its id is then no member's, whatever it is.
    pub grant: Option<Grant>,
    pub wire: Wire,
}

/// Each message is about the other end.
#[derive(Debug, thiserror::Error)]
pub enum HelloError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it does not answer in time")]
    Silent,
    #[error("it does not speak RiDE's protocol")]
    Stranger,
    #[error("the ticket is wrong: it is not for that node's network")]
    WrongTicket,
    #[error("it speaks protocol version {theirs}, and this program speaks version {ours}")]
    Version { ours: u32, theirs: u32 },
    #[error("it is this node, or one whose folder is a copy of this node's")]
    Myself,
    #[error("another node, {0}, is there")]
    OtherNode(NodeId),
    /// The listener's sentence on what the ticket is for.
    #[error("{0}")]
    Barred(String),
    #[error("it is not a member yet")]
    NoMember,
}

#[derive(Clone, Copy)]
enum Role {
    Dialler = 1,
    Listener = 2,
}

struct Hello {
    version: u32,
    proof: [u8; 32],
}

/// One end's part in the keys, and the cipher that it sends in.
struct Share {
    cipher: Cipher,
    random: [u8; 32],
}

/// The first 48 bits of the identity's hash.
pub fn node_id(identity: PeerId) -> NodeId {
    let hash = blake3::hash(&identity.to_bytes());
    NodeId(hash.as_bytes()[..6].iter().fold(0, |id, &byte| id << 8 | u64::from(byte)))
}

impl Credentials {
    pub(crate) fn new(key: &Keypair, secret: Secret) -> Result<Self, noise::Error> {
        let noise = noise::Config::new(key)?;
        Ok(Self {
            identity: key.public().to_peer_id(),
            noise,
            secret,
            lesser: None,
            version: PROTOCOL_VERSION,
        })
    }

    pub(crate) fn of_ticket(key: &Keypair, ticket: &Ticket) -> Result<Self, noise::Error> {
        Ok(Self { lesser: ticket.lesser, ..Self::new(key, ticket.secret.clone())? })
    }

    /// With an identity that is used once.
    pub(crate) fn for_terminal(ticket: &Ticket) -> Result<Self, noise::Error> {
        Self::of_ticket(&Keypair::generate_ed25519(), ticket)
    }

    #[cfg(test)]
    pub fn id(&self) -> NodeId {
        node_id(self.identity)
    }

    /// Shows no proof to a node other than the `expected` one.
    pub(super) async fn dial(
        &self,
        address: SocketAddr,
        expected: Option<NodeId>,
    ) -> Result<Proven, HelloError> {
        let mut tcp = timeout(CONNECT_TIME_MAX, TcpStream::connect(address))
            .await
            .map_err(|_| HelloError::Silent)??;
        in_time(async {
            tune(&tcp)?;
            tcp.write_all(if self.lesser.is_some() { &LESSER_MAGIC } else { &MAGIC }).await?;
            let tcp = Tether::new(tcp);
            let handshake = self.noise.clone().upgrade_outbound(tcp.clone().compat(), NOISE);
            let (listener, output) = handshake.await.map_err(|_| HelloError::Stranger)?;
            let (peer, mut noise, ours) = (node_id(listener), output.compat(), Share::new()?);
            if listener == self.identity {
                return Err(HelloError::Myself);
            }
            if expected.is_some_and(|expected| expected != peer) {
                return Err(HelloError::OtherNode(peer));
            }
            if let Some(lesser) = &self.lesser {
                let mut signature = [0; SIGNATURE_BYTES];
                let version = noise.read_u32().await?;
                self.check_version(version)?;
                noise.read_exact(&mut signature).await?;
                if !lesser.is_signed(self.identity, listener, &signature) {
                    return Err(HelloError::WrongTicket);
                }
                noise.write_all(&lesser::grant_bytes(lesser.grant)).await?;
            }
            let proof = |prover| self.secret.proof(prover, self.identity, listener);
            Hello { version: self.version, proof: proof(Role::Dialler).into() }
                .write(&mut noise, Some(&ours))
                .await?;
            self.check(&Hello::read(&mut noise).await?, proof(Role::Listener))?;
            let [sealer, opener] = self.secret.keys(&ours, &Share::read(&mut noise).await?);
            Ok(Proven { peer, grant: None, wire: Records::new(tcp.end(noise), sealer, opener) })
        })
        .await
    }

    pub(super) async fn answer(&self, mut tcp: TcpStream) -> Result<Proven, HelloError> {
        in_time(async {
            tune(&tcp)?;
            let mut magic = [0; MAGIC.len()];
            tcp.read_exact(&mut magic).await?;
            if magic != MAGIC && magic != LESSER_MAGIC {
                return Err(HelloError::Stranger);
            }
            let tcp = Tether::new(tcp);
            let handshake = self.noise.clone().upgrade_inbound(tcp.clone().compat(), NOISE);
            let (dialler, output) = handshake.await.map_err(|_| HelloError::Stranger)?;
            let mut noise = output.compat();
            let grant = match magic {
                LESSER_MAGIC => Some(self.hear_grant(&mut noise, dialler).await?),
                _ => None,
            };
            let secret = grant.map_or_else(|| self.secret.clone(), |grant| self.secret.of_grant(grant));
            let hello = Hello::read(&mut noise).await?;
            if let Err(refusal) = self.check(&hello, secret.proof(Role::Dialler, dialler, self.identity)) {
                // It still gets a hello, with no proof, from which it can tell what is wrong.
                Hello { version: self.version, proof: [0; 32] }.write(&mut noise, None).await?;
                return Err(refusal);
            }
            let (theirs, ours) = (Share::read(&mut noise).await?, Share::new()?);
            let proof = secret.proof(Role::Listener, dialler, self.identity).into();
            Hello { version: self.version, proof }.write(&mut noise, Some(&ours)).await?;
            let [opener, sealer] = secret.keys(&theirs, &ours);
            Ok(Proven { peer: node_id(dialler), grant, wire: Records::new(tcp.end(noise), sealer, opener) })
        })
        .await
    }

    async fn hear_grant(&self, noise: &mut Noise, dialler: PeerId) -> Result<Grant, HelloError> {
        noise.write_u32(self.version).await?;
        noise.write_all(&self.secret.sign(dialler, self.identity)).await?;
        noise.flush().await?;
        let mut grant = [0; GRANT_BYTES];
        noise.read_exact(&mut grant).await?;
        lesser::grant_of(grant).ok_or(HelloError::Stranger)
    }

    fn check(&self, hello: &Hello, proof: blake3::Hash) -> Result<(), HelloError> {
        self.check_version(hello.version)?;
        // `Hash` compares in constant time.
        if proof == hello.proof { Ok(()) } else { Err(HelloError::WrongTicket) }
    }

    fn check_version(&self, theirs: u32) -> Result<(), HelloError> {
        if theirs == self.version { Ok(()) } else { Err(HelloError::Version { ours: self.version, theirs }) }
    }
}

impl Secret {
    /// Those of what the dialler sends, and of what the listener does.
    fn keys(&self, dialler: &Share, listener: &Share) -> [Key; 2] {
        [(Role::Dialler, dialler.cipher), (Role::Listener, listener.cipher)].map(|(sender, cipher)| {
            let mut hasher = blake3::Hasher::new_keyed(&self.0);
            hasher
                .update(b"RiDE records")
                .update(&[sender as u8])
                .update(&dialler.random)
                .update(&listener.random);
            Key::new(cipher, hasher.finalize().into())
        })
    }

    fn proof(&self, prover: Role, dialler: PeerId, listener: PeerId) -> blake3::Hash {
        // A peer id's bytes state their own length, so the two cannot be split in another way.
        blake3::Hasher::new_keyed(&self.0)
            .update(b"RiDE hello")
            .update(&[prover as u8])
            .update(&dialler.to_bytes())
            .update(&listener.to_bytes())
            .finalize()
    }
}

impl Hello {
    async fn read(noise: &mut Noise) -> io::Result<Self> {
        let mut hello = Self { version: noise.read_u32().await?, proof: [0; 32] };
        noise.read_exact(&mut hello.proof).await?;
        Ok(hello)
    }

    async fn write(&self, noise: &mut Noise, share: Option<&Share>) -> io::Result<()> {
        noise.write_u32(self.version).await?;
        noise.write_all(&self.proof).await?;
        if let Some(share) = share {
            noise
                .write_u8(match share.cipher {
                    Cipher::Aes => b'a',
                    Cipher::ChaCha => b'c',
                })
                .await?;
            noise.write_all(&share.random).await?;
        }
        noise.flush().await
    }
}

impl Share {
    fn new() -> io::Result<Self> {
        let mut random = [0; 32];
        getrandom::fill(&mut random)
            .map_err(|error| io::Error::other(format!("cannot make a key: {error}")))?;
        Ok(Self { cipher: Cipher::fastest(), random })
    }

    async fn read(noise: &mut Noise) -> Result<Self, HelloError> {
        let cipher = match noise.read_u8().await? {
            b'a' => Cipher::Aes,
            b'c' => Cipher::ChaCha,
            _ => return Err(HelloError::Stranger),
        };
        let mut random = [0; 32];
        noise.read_exact(&mut random).await?;
        Ok(Self { cipher, random })
    }
}

pub(super) async fn in_time<T>(step: impl Future<Output = Result<T, HelloError>>) -> Result<T, HelloError> {
    timeout(HELLO_TIME_MAX, step).await.map_err(|_| HelloError::Silent)?
}

/// Keep-alives hold an idle connection to the same limit as a busy one.
fn tune(tcp: &TcpStream) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    sockopt::set_socket_keepalive(tcp, true)?;
    sockopt::set_tcp_keepidle(tcp, UNACKNOWLEDGED_TIME_MAX / 2)?;
    sockopt::set_tcp_keepintvl(tcp, Duration::from_secs(1))?;
    Ok(sockopt::set_tcp_user_timeout(tcp, UNACKNOWLEDGED_TIME_MAX.as_millis() as u32)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_for_one_secret_one_role_and_one_pair_of_identities() {
        let [a, b, c] = [(); 3].map(|()| PeerId::random());
        let [ours, theirs] =
            [1, 2].map(|byte| Credentials::for_terminal(&Ticket::new(Secret([byte; 32]))).unwrap());
        let hello = Hello { version: PROTOCOL_VERSION, proof: ours.secret.proof(Role::Dialler, a, b).into() };
        assert!(ours.check(&hello, ours.secret.proof(Role::Dialler, a, b)).is_ok());
        for other in [
            theirs.secret.proof(Role::Dialler, a, b),
            ours.secret.proof(Role::Listener, a, b),
            ours.secret.proof(Role::Dialler, b, a),
            ours.secret.proof(Role::Dialler, c, b),
            ours.secret.proof(Role::Dialler, a, c),
        ] {
            assert!(matches!(ours.check(&hello, other), Err(HelloError::WrongTicket)));
        }
    }
}
