//! `token`: making, listing and revoking tokens.

use std::time::Duration;

use clap::Subcommand;
use ride_access::{Grant, Order, Token};
use ride_node::{AccountCall, parse_duration};
use serde_json::json;

use super::facts::token_id;
use super::{token_json, token_number, tokens};
use crate::args::Place;
use crate::error::{Error, Result};
use crate::output::{note, print, print_json};
use crate::target;
use crate::text::{self, table};

#[derive(Subcommand)]
pub enum Command {
    /// Print a new token. It works wherever a ticket does for `ride`, with an account's rights
    New {
        /// For this account [default: your own]
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        #[command(flatten)]
        order: OrderArgs,
    },
    /// List the tokens that you may revoke
    List {
        /// Only those of this account
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
    },
    /// End a token, at every node and in commands that are using it
    Revoke {
        /// As `ride token list` shows it
        #[arg(value_parser = token_number)]
        id: u64,
    },
}

#[derive(clap::Args)]
pub struct OrderArgs {
    /// What the token is for, as `ride token list` will show
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// End the token after this time, such as 30d [default: never]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    expires: Option<Duration>,
}

impl OrderArgs {
    pub fn or_labelled(self, label: &str) -> Order {
        Order { label: self.label.unwrap_or_else(|| label.to_owned()), lasts: self.expires }
    }
}

pub async fn token(place: &Place, command: Command, json: bool) -> Result<()> {
    let contact = target::node(place).await?;
    match command {
        Command::New { user, order } => {
            let ticket = contact.client().account(AccountCall::Issue(user, order.or_labelled(""))).await?;
            let Some((Some(Grant::Token(number)), ticket)) = ticket.map(|ticket| (ticket.grant(), ticket))
            else {
                return Err(Error::failed("the node gave no token"));
            };
            note(&format!(
                "the token is shown only this once; `ride token revoke {}` ends it",
                token_id(number)
            ));
            match json {
                true => print_json(&json!({ "id": token_id(number), "token": ticket.to_string() })),
                false => print(format!("{ticket}\n")),
            }
        }
        Command::List { user } => {
            let mut tokens = tokens(&contact).await?;
            tokens.retain(|(_, token)| user.as_ref().is_none_or(|user| *user == token.user));
            match json {
                true => print_json(&Vec::from_iter(tokens.iter().map(token_json))),
                false => {
                    print(table(["ID", "USER", "MADE", "EXPIRES", "LABEL"], tokens.into_iter().map(row)))
                }
            }
        }
        Command::Revoke { id } => {
            contact.client().account(AccountCall::Revoke(id)).await?;
            note(&format!("the token {} is revoked", token_id(id)));
            if json { print_json(&json!({ "id": token_id(id) })) } else { Ok(()) }
        }
    }
}

fn row((number, Token { user, label, made, expires, .. }): (u64, Token)) -> [String; 5] {
    let expires = expires.map_or("never".to_owned(), |end| text::date(end.as_secs()));
    [token_id(number), user, text::date(made.as_secs()), expires, label]
}
