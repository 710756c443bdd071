//! `login`, `logout` and `whoami`, and the token that a login leaves for later commands.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ride_access::{Actor, Grant, Ground};
use ride_node::{AccountCall, Client, Ticket};
use tempfile::NamedTempFile;

use super::facts::token_id;
use super::tokens::OrderArgs;
use super::{actor_json, password};
use crate::args::Place;
use crate::contact::Way;
use crate::error::{Error, Result};
use crate::output::{note, print, print_json};
use crate::target;
use crate::text::harmless;

/// The nodes' folders beside it are named after hosts, which have no underscore.
const FILE_NAME: &str = "login_token";

#[derive(clap::Args)]
pub struct Args {
    /// The account. Without it, the token that --ticket gives is stored as it is
    name: Option<String>,
    #[command(flatten)]
    order: OrderArgs,
}

pub async fn login(place: &Place, Args { name, order }: Args, json: bool) -> Result<()> {
    let file = path().ok_or_else(|| Error::refused("there is no home folder to keep a token in"))?;
    let token = match (name, target::way(place)?) {
        (Some(name), way) => {
            // A connection that has not signed in does not last as long as typing may.
            let password = password::read("password")?;
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let client = way.connect().await.map_err(|error| match way {
                Way::Dir(_) => error.advise("give --ticket the ticket that `ride user ticket` prints"),
                Way::Ticket(_) => error,
            })?;
            let order = order.or_labelled(&format!("login on {host}"));
            client.sign_in(&name, &password, order, Ipv4Addr::LOCALHOST.into()).await?
        }
        (None, Way::Ticket(ticket)) if matches!(ticket.grant(), Some(Grant::Token(_))) => ticket,
        (None, _) => return Err(Error::refused("name the account to sign in to, as in `ride login NAME`")),
    };
    let actor = Client::by_ticket(&token).await?.actor().await?;
    store(&file, &token)
        .map_err(|error| Error::failed(format!("cannot keep the token in {}: {error}", file.display())))?;
    note(&format!("signed in as {}; the token is in {}", describe(&actor), file.display()));
    let later = target::way(&Place { dir: None, ticket: None });
    if !matches!(later, Ok(Way::Ticket(ticket)) if ticket.grant() == token.grant()) {
        note("commands will not use it while $RIDE_DIR or $RIDE_TICKET is set");
    }
    if json { print_json(&actor_json(&actor)) } else { Ok(()) }
}

/// The file goes in any case, or else a network that is gone would keep commands from finding any other.
pub async fn logout() -> Result<()> {
    let Some(file) = stored_path() else {
        note("nobody is signed in here");
        return Ok(());
    };
    let token = stored();
    fs::remove_file(&file)
        .map_err(|error| Error::failed(format!("cannot remove {}: {error}", file.display())))?;
    if let Some((Some(Grant::Token(number)), token)) = token.map(|token| (token.grant(), token)) {
        let revoked = async { Client::by_ticket(&token).await?.account(AccountCall::Revoke(number)).await };
        if let Err(error) = revoked.await.map_err(Error::from)
            && error.ground != Some(Ground::Stranger)
        {
            let id = token_id(number);
            return Err(error
                .advise(format!("the token is gone from here, but holds until `ride token revoke {id}`")));
        }
    }
    note("signed out, and the token is revoked");
    Ok(())
}

pub async fn whoami(place: &Place, json: bool) -> Result<()> {
    let actor = target::node(place).await?.client().actor().await?;
    if json { print_json(&actor_json(&actor)) } else { print(harmless(&describe(&actor)) + "\n") }
}

/// The file of the last login, if there is one.
pub fn stored_path() -> Option<PathBuf> {
    path().filter(|path| path.is_file())
}

pub fn stored() -> Option<Ticket> {
    fs::read_to_string(stored_path()?).ok()?.parse().ok()
}

fn path() -> Option<PathBuf> {
    Some(ride_node::state_dir()?.join(FILE_NAME))
}

/// Only its owner can read a temporary file.
fn store(path: &Path, token: &Ticket) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    writeln!(file, "{token}")?;
    file.persist(path)?.sync_data()
}

fn describe(actor: &Actor) -> String {
    match actor {
        Actor::Operator => "the operator, who has the network's ticket or a node's folder".to_owned(),
        Actor::Account(owner, role) => {
            let organisation =
                owner.organisation.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
            format!("{} ({}{organisation})", owner.user, role.name())
        }
    }
}
