//! Lesser tickets: tokens, volunteers' invitations, and the one that only lets a user sign in.
//!
//! The secret of each comes from the network's and its [`Grant`], so any member can check it and nothing is stored. Many
//! may hold one, so a member shows that it is a member by a signature, with a key that also comes from the network's secret.

use libp2p::PeerId;
use libp2p::identity::ed25519::{Keypair, PublicKey, SecretKey};
use ride_access::Grant;
use serde::{Deserialize, Serialize};

use crate::ticket::{Secret, Ticket};

pub const GRANT_BYTES: usize = 9;
pub const SIGNATURE_BYTES: usize = 64;

/// What a lesser ticket has beside its secret and its addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lesser {
    pub grant: Grant,
    /// The public half of the members' key.
    network: [u8; 32],
}

impl Lesser {
    pub fn is_signed(&self, dialler: PeerId, listener: PeerId, signature: &[u8]) -> bool {
        PublicKey::try_from_bytes(&self.network)
            .is_ok_and(|key| key.verify(&pair(dialler, listener), signature))
    }
}

impl Ticket {
    /// The same with the other's addresses first, if the two are lesser tickets of one network.
    pub fn at_addresses_of(&self, other: &Self) -> Option<Self> {
        (self.lesser?.network == other.lesser?.network)
            .then(|| Self { addresses: other.addresses.clone(), ..self.clone() }.and(&self.addresses))
    }
}

impl Secret {
    /// Of the network's secret.
    pub(crate) fn lesser(&self, grant: Grant) -> (Self, Lesser) {
        (self.of_grant(grant), Lesser { grant, network: self.members_key().public().to_bytes() })
    }

    pub(crate) fn of_grant(&self, grant: Grant) -> Self {
        let mut hasher = blake3::Hasher::new_keyed(&self.0);
        Self(hasher.update(b"RiDE grant").update(&grant_bytes(grant)).finalize().into())
    }

    /// Whether a lesser ticket comes from this secret. `Hash` compares in constant time.
    pub(crate) fn has_made(&self, ticket: &Ticket) -> bool {
        ticket.grant().is_some_and(|grant| blake3::Hash::from(self.of_grant(grant).0) == ticket.secret.0)
    }

    /// A number that only a member can make of these bytes. Each guess at it takes a call.
    pub(crate) fn seal(&self, bytes: &[u8]) -> u64 {
        let mut seal = [0; 8];
        blake3::Hasher::new_keyed(&self.0).update(b"RiDE seal").update(bytes).finalize_xof().fill(&mut seal);
        u64::from_le_bytes(seal)
    }

    /// It names both ends, which Noise has authenticated, so it is of no use on another connection.
    pub(crate) fn sign(&self, dialler: PeerId, listener: PeerId) -> Vec<u8> {
        self.members_key().sign(&pair(dialler, listener))
    }

    fn members_key(&self) -> Keypair {
        let seed: [u8; 32] = blake3::keyed_hash(&self.0, b"RiDE members").into();
        SecretKey::try_from_bytes(seed).expect("any 32 bytes are a key").into()
    }
}

pub fn grant_bytes(grant: Grant) -> [u8; GRANT_BYTES] {
    let (kind, number) = match grant {
        Grant::SignIn => (b's', 0),
        Grant::Token(number) => (b't', number),
        Grant::Invitation(number) => (b'v', number),
    };
    let mut bytes = [kind; GRANT_BYTES];
    bytes[1..].copy_from_slice(&number.to_be_bytes());
    bytes
}

pub fn grant_of([kind, number @ ..]: [u8; GRANT_BYTES]) -> Option<Grant> {
    match kind {
        b's' => Some(Grant::SignIn),
        b't' => Some(Grant::Token(u64::from_be_bytes(number))),
        b'v' => Some(Grant::Invitation(u64::from_be_bytes(number))),
        _ => None,
    }
}

/// The word after the prefix of the ticket's text, which tells people what they hold.
pub fn word(grant: Grant) -> &'static str {
    match grant {
        Grant::SignIn => "login",
        Grant::Token(_) => "token",
        Grant::Invitation(_) => "volunteer",
    }
}

fn pair(dialler: PeerId, listener: PeerId) -> Vec<u8> {
    [&b"RiDE member"[..], &dialler.to_bytes(), &listener.to_bytes()].concat()
}
