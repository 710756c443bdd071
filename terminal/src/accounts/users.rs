//! `user`: adding, listing, changing and removing accounts.

use clap::{ArgGroup, Subcommand};
use ride_access::{Profile, Role, check_name};
use ride_node::AccountCall;
use serde_json::json;

use super::{password, profile_json, profiles, role};
use crate::args::Place;
use crate::error::{Error, Result};
use crate::output::{note, print, print_json};
use crate::target;
use crate::text::table;

#[derive(Subcommand)]
pub enum Command {
    /// Add an account, with a password from a prompt or from the first line of standard input
    Add {
        name: String,
        /// user, moderator or administrator
        #[arg(long, default_value = "user", value_parser = role)]
        role: Role,
        /// Its members see each other's jobs [default: none, or a moderator's own]
        #[arg(long, visible_alias = "org", alias = "organization", value_name = "NAME")]
        organisation: Option<String>,
        /// Give it none, so that only tokens from `ride token new --user` reach it
        #[arg(long)]
        no_password: bool,
    },
    /// List the accounts that you may see
    List,
    /// Change an account's role or organisation
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    Set {
        name: String,
        /// user, moderator or administrator
        #[arg(long, group = "change", value_parser = role)]
        role: Option<Role>,
        /// Move it to this organisation
        #[arg(long, visible_alias = "org", alias = "organization", value_name = "NAME", group = "change")]
        organisation: Option<String>,
        /// Take it out of its organisation
        #[arg(long, group = "change", conflicts_with = "organisation")]
        no_organisation: bool,
    },
    /// Change a password, and revoke the account's other tokens. For your own, give the old one first
    Passwd {
        /// [default: your own]
        name: Option<String>,
    },
    /// Remove an account and its tokens. Its jobs stay, and its name is never given again
    Remove { name: String },
    /// Print the ticket for `ride login`. It allows nothing else, so it need not be kept secret
    Ticket,
}

pub async fn user(place: &Place, command: Command, json: bool) -> Result<()> {
    let contact = target::node(place).await?;
    let client = contact.client();
    let (name, call, outcome) = match command {
        Command::List => return list(&profiles(&contact).await?, json),
        Command::Ticket => {
            let ticket = client.account(AccountCall::SignInTicket).await?;
            let ticket = ticket.ok_or_else(|| Error::failed("the node gave no ticket"))?.to_string();
            return if json { print_json(&json!({ "ticket": ticket })) } else { print(ticket + "\n") };
        }
        Command::Add { name, role, organisation, no_password } => {
            check_name(&name)?;
            let actor = client.actor().await?;
            let own = actor.owner().filter(|_| !actor.administers()).and_then(|own| own.organisation.clone());
            let (organisation, password) =
                (organisation.or(own), (!no_password).then(password::read_new).transpose()?);
            (name.clone(), AccountCall::Add { user: name, organisation, role, password }, "is added")
        }
        Command::Set { name, role, organisation, no_organisation } => {
            let organisation = (no_organisation || organisation.is_some()).then_some(organisation);
            (name.clone(), AccountCall::Set { user: name, organisation, role }, "is changed")
        }
        Command::Passwd { name } => {
            let actor = client.actor().await?;
            let name = name.or(actor.user().map(str::to_owned));
            let name =
                name.ok_or_else(|| Error::refused("the operator has no password, so name an account"))?;
            let old = (actor.user() == Some(&name)).then(|| password::read("old password")).transpose()?;
            let call = AccountCall::Password { user: name.clone(), old, new: password::read_new()? };
            (name, call, "has its new password, and its other tokens are revoked")
        }
        Command::Remove { name } => (name.clone(), AccountCall::Remove(name), "is removed"),
    };
    let is_set = matches!(call, AccountCall::Set { .. });
    client.account(call).await?;
    note(&format!("the account {name} {outcome}"));
    let lacks_password = |profile: &ride_access::Profile| profile.owner.user == name && !profile.has_password;
    if is_set && profiles(&contact).await.is_ok_and(|all| all.iter().any(lacks_password)) {
        note(&format!("it has no password now; `ride user passwd {name}` sets one"));
    }
    if json { print_json(&json!({ "user": name })) } else { Ok(()) }
}

fn list(profiles: &[Profile], json: bool) -> Result<()> {
    if json {
        return print_json(&Vec::from_iter(profiles.iter().map(profile_json)));
    }
    let row = |Profile { owner, role, has_password }: &Profile| {
        let organisation = owner.organisation.as_deref().unwrap_or("-");
        [owner.user.as_str(), role.name(), organisation, if *has_password { "yes" } else { "no" }]
            .map(str::to_owned)
    };
    print(table(["USER", "ROLE", "ORGANISATION", "PASSWORD"], profiles.iter().map(row)))
}
