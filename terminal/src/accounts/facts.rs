//! What the network knows of accounts and tokens, as values and as JSON.

use ride_access::{Actor, Profile, Role, Token};
use ride_site::{AccountReply, AccountRequest, Reply, Request};
use serde_json::{Value, json};

use crate::contact::Contact;
use crate::error::{Error, Result};
use crate::text;

/// The accounts that the caller may see, by name.
pub async fn profiles(contact: &Contact) -> Result<Vec<Profile>> {
    match contact.request(Request::Accounts(AccountRequest::Profiles)).await? {
        Reply::Accounts(AccountReply::Profiles(profiles)) => Ok(profiles),
        other => Err(Error::from_reply(other)),
    }
}

/// The tokens that the caller may revoke, with their numbers.
pub async fn tokens(contact: &Contact) -> Result<Vec<(u64, Token)>> {
    match contact.request(Request::Accounts(AccountRequest::Tokens)).await? {
        Reply::Accounts(AccountReply::Tokens(tokens)) => Ok(tokens),
        other => Err(Error::from_reply(other)),
    }
}

pub fn actor_json(actor: &Actor) -> Value {
    match actor {
        Actor::Operator => json!({ "user": null, "organisation": null, "role": "operator" }),
        Actor::Account(owner, role) => {
            json!({ "user": owner.user, "organisation": owner.organisation, "role": role })
        }
    }
}

pub fn profile_json(Profile { owner, role, has_password }: &Profile) -> Value {
    let mut value = actor_json(&Actor::Account(owner.clone(), *role));
    value["has_password"] = json!(has_password);
    value
}

pub fn token_json((number, token): &(u64, Token)) -> Value {
    json!({
        "id": token_id(*number), "user": token.user, "label": token.label, "issuer": token.issuer,
        "made": text::date(token.made.as_secs()), "expires": token.expires.map(|end| text::date(end.as_secs())),
    })
}

pub fn token_id(number: u64) -> String {
    format!("{number:016x}")
}

pub fn token_number(id: &str) -> std::result::Result<u64, &'static str> {
    u64::from_str_radix(id, 16)
        .map_err(|_| "a token's id has 16 hexadecimal digits; `ride token list` shows them")
}

pub fn role(name: &str) -> std::result::Result<Role, &'static str> {
    let roles = [Role::User, Role::Moderator, Role::Administrator];
    roles
        .into_iter()
        .find(|role| role.name() == name)
        .ok_or("the roles are user, moderator and administrator")
}
