//! Tickets: a network's secret and some members' addresses, as one word that no shell or mailer changes.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::str::FromStr;

use data_encoding::BASE32_DNSSEC;
use ride_access::Grant;
use ride_overlay::{Member, View};
use ride_site::codec;
use serde::{Deserialize, Serialize};

use crate::lesser::{self, Lesser};
use crate::net::address;

/// Its digit is the format's version.
const PREFIX: &str = "ride1-";
const CHECKSUM_BYTES: usize = 4;
const FILE_BYTES_MAX: u64 = 64 << 10;
/// Each address costs a dial when none answers, and makes the text longer.
const ADDRESSES_MAX: usize = 32;
const OTHER_VOTERS_ADDRESSES_MAX: usize = 8;
const ADDRESSES_PER_MEMBER_MAX: usize = 4;

/// Whoever knows it is a member. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Secret(pub [u8; 32]);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub(crate) secret: Secret,
    pub(crate) addresses: Vec<SocketAddr>,
    /// If so, its secret is not the network's. Only its text holds this.
    #[serde(skip)]
    pub(crate) lesser: Option<Lesser>,
}

/// No message repeats the ticket, since a damaged one still holds most of the secret.
#[derive(Debug, thiserror::Error)]
pub enum TicketError {
    #[error("cannot read the ticket file {path}: {cause}")]
    File { path: String, cause: io::Error },
    #[error("the file {0} does not hold a ticket, which is plain text that begins with `{PREFIX}`")]
    OtherFile(String),
    #[error("the ticket is neither a file that exists nor a text that begins with `{PREFIX}`")]
    NoTicket,
    #[error("the ticket comes from another version of RiDE: this one reads those that begin with `{PREFIX}`")]
    Version,
    #[error("the ticket is cut short or mistyped: copy it again from the file `ticket` in a member's folder")]
    Damaged,
    #[error(
        "a token, or a ticket for signing in, is for `ride` alone: a node needs the file `ticket` in a member's folder"
    )]
    ForTerminal,
}

impl Ticket {
    /// Takes a ticket's text, or the path of a file that holds it.
    pub fn read(text_or_path: &str) -> Result<Self, TicketError> {
        let path = Path::new(text_or_path);
        if !path.exists() {
            match text_or_path.parse() {
                Err(_) if text_or_path.contains(['/', '.']) && !text_or_path.contains(PREFIX) => {}
                parsed => return parsed,
            }
        }
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut bytes))
            .map_err(|cause| TicketError::File { path: text_or_path.into(), cause })?;
        String::from_utf8_lossy(&bytes).parse().map_err(|error| match error {
            TicketError::NoTicket => TicketError::OtherFile(text_or_path.into()),
            error => error,
        })
    }

    /// Whether a text has a ticket of any kind among its words.
    pub fn is_within(text: &str) -> bool {
        let word = |at: usize| text[at..].split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next();
        let is_ticket = |text: &str| text.parse::<Self>().is_ok();
        text.match_indices(PREFIX).any(|(at, _)| word(at).is_some_and(is_ticket) || is_ticket(&text[at..]))
    }

    /// One ticket for each address, in order, for those who must choose among the nodes that answer.
    pub fn split(&self) -> Vec<Self> {
        self.addresses.iter().map(|&address| Self { addresses: vec![address], ..self.clone() }).collect()
    }

    /// What it stands for, if it is a lesser one.
    pub fn grant(&self) -> Option<Grant> {
        self.lesser.map(|lesser| lesser.grant)
    }

    pub(crate) fn check_for_node(&self) -> Result<(), TicketError> {
        match self.grant() {
            Some(Grant::SignIn | Grant::Token(_)) => Err(TicketError::ForTerminal),
            None | Some(Grant::Invitation(_)) => Ok(()),
        }
    }

    /// A lesser ticket with the same addresses. This one must be a member's.
    pub(crate) fn for_grant(&self, grant: Grant) -> Self {
        let (secret, lesser) = self.secret.lesser(grant);
        Self { secret, addresses: self.addresses.clone(), lesser: Some(lesser) }
    }

    pub(crate) fn new(secret: Secret) -> Self {
        Self { secret, addresses: Vec::new(), lesser: None }
    }

    /// The ticket that a node hands out: its own addresses, and the other voters', so that it outlives the node.
    pub(crate) fn of_node(secret: Secret, me: &Member, view: Option<&View>) -> Self {
        let voters = view.into_iter().flat_map(View::voters).filter(|voter| voter.id != me.id);
        let others: Vec<_> = voters.flat_map(best_addresses).take(OTHER_VOTERS_ADDRESSES_MAX).collect();
        Self { addresses: if me.dials_only { Vec::new() } else { address::of(me) }, ..Self::new(secret) }
            .and(&others)
    }

    pub(crate) fn of_members(secret: Secret, view: Option<&View>) -> Self {
        let mut members: Vec<_> =
            view.into_iter().flat_map(View::members).filter(|m| !m.dials_only).collect();
        members
            .sort_by_key(|member| view.map(|view| (view.is_leaving(member.id), !view.is_voter(member.id))));
        let addresses: Vec<_> = members.into_iter().take(ADDRESSES_MAX).flat_map(best_addresses).collect();
        Self::new(secret).and(&addresses)
    }

    /// Adds the addresses that it lacks and has room for.
    pub(crate) fn and(mut self, addresses: &[SocketAddr]) -> Self {
        for address in addresses {
            if self.addresses.len() < ADDRESSES_MAX && !self.addresses.contains(address) {
                self.addresses.push(*address);
            }
        }
        self
    }
}

impl FromStr for Ticket {
    type Err = TicketError;

    /// White space and a byte-order mark are ignored, so a ticket survives wrapping and any editor.
    fn from_str(text: &str) -> Result<Self, TicketError> {
        let text: String = text.chars().filter(|&c| !c.is_whitespace() && c != '\u{feff}').collect();
        let Some(body) = text.strip_prefix(PREFIX) else {
            let version = text.strip_prefix("ride").and_then(|rest| rest.split_once('-'));
            let versioned = version.is_some_and(|(version, _)| version.parse::<u32>().is_ok());
            return Err(if versioned { TicketError::Version } else { TicketError::NoTicket });
        };
        let (word, body) = body.split_once('-').map_or((None, body), |(word, body)| (Some(word), body));
        let bytes = BASE32_DNSSEC.decode(body.as_bytes()).map_err(|_| TicketError::Damaged)?;
        let ticket = match bytes.split_last_chunk().filter(|(payload, sum)| **sum == checksum(payload)) {
            Some((payload, _)) if word.is_none() => codec::decode(payload).ok(),
            Some((payload, _)) => {
                codec::decode(payload).ok().map(|(ticket, lesser)| Self { lesser: Some(lesser), ..ticket })
            }
            None => None,
        };
        ticket.filter(|ticket| ticket.grant().map(lesser::word) == word).ok_or(TicketError::Damaged)
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, bytes) = match self.lesser {
            None => (String::new(), codec::encode(self)),
            Some(lesser) => (format!("{}-", lesser::word(lesser.grant)), codec::encode(&(self, lesser))),
        };
        let mut bytes = bytes.map_err(|_| fmt::Error)?;
        bytes.extend(checksum(&bytes));
        write!(f, "{PREFIX}{word}{}", BASE32_DNSSEC.encode(&bytes))
    }
}

impl Secret {
    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(|error| io::Error::other(format!("no randomness: {error}")))?;
        Ok(Self(bytes))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// Loopback counts only for a member that has nothing else.
fn best_addresses(member: &Member) -> Vec<SocketAddr> {
    let mut addresses = address::of(member);
    if addresses.iter().any(|address| !address.ip().is_loopback()) {
        addresses.retain(|address| !address.ip().is_loopback());
    }
    addresses.truncate(ADDRESSES_PER_MEMBER_MAX);
    addresses
}

fn checksum(payload: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let hash = blake3::hash(payload);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket() -> Ticket {
        let addresses = ["127.0.0.1:4000", "[::1]:4000"].map(|text| text.parse().unwrap()).into();
        Ticket { addresses, ..Ticket::new(Secret([7; 32])) }
    }

    #[test]
    fn a_ticket_is_read_from_its_text_or_from_a_file_as_people_save_it() {
        let text = ticket().to_string();
        assert_eq!(Ticket::read(&text).unwrap(), ticket());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}{}\r\n  {}\r\n", &text[..40], &text[40..])).unwrap();
        assert_eq!(Ticket::read(file.path().to_str().unwrap()).unwrap(), ticket());
    }

    #[test]
    fn every_cut_and_every_typo_is_noticed() {
        let text = ticket().to_string();
        for at in PREFIX.len()..text.len() {
            assert!(matches!(Ticket::read(&text[..at]), Err(TicketError::Damaged)), "cut at {at}");
            let mut typo = text.clone();
            typo.replace_range(at..=at, if &text[at..=at] == "g" { "0" } else { "g" });
            assert!(matches!(Ticket::read(&typo), Err(TicketError::Damaged)), "typo at {at}");
        }
    }

    #[test]
    fn a_lesser_ticket_says_what_it_is_and_has_a_secret_of_its_own() {
        let [token, other] = [1, 2].map(|number| ticket().for_grant(Grant::Token(number)));
        let text = token.to_string();
        assert!(text.starts_with("ride1-token-"));
        assert_eq!(Ticket::read(&text).unwrap(), token);
        assert!(token.secret != ticket().secret && token.secret != other.secret);
        for disguise in ["", "volunteer-"] {
            assert!(matches!(Ticket::read(&text.replace("token-", disguise)), Err(TicketError::Damaged)));
        }
    }

    #[test]
    fn what_is_no_ticket_is_told_apart() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        assert!(matches!(Ticket::read(path), Err(TicketError::OtherFile(_))));
        assert!(matches!(Ticket::read(&format!("{path}.gone")), Err(TicketError::File { .. })));
        assert!(matches!(Ticket::read("hello"), Err(TicketError::NoTicket)));
        assert!(matches!(Ticket::read("ride2-abc"), Err(TicketError::Version)));
    }
}
