//! Sessions, accounts and tokens.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use ride_access::{Denial, Grant, Order, Profile, Role};
use ride_node::{AccountCall, ClientError, Ticket, parse_duration};
use ride_terminal::answers;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Answer, Ask, done};
use crate::gate::{self, Caller};
use crate::problem::Problem;

const SESSION_TIME: Duration = Duration::from_secs(12 * 3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Credentials {
    user: String,
    password: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Newcomer {
    user: String,
    role: Option<Role>,
    organisation: Option<String>,
    password: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Standing {
    role: Option<Role>,
    #[serde(default, deserialize_with = "given")]
    organisation: Option<Option<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Passwords {
    old: Option<String>,
    new: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewToken {
    user: Option<String>,
    #[serde(default)]
    label: String,
    expires: Option<String>,
    password: Option<String>,
}

pub async fn session(ask: Ask) -> Answer {
    let unnamed = |role: Option<&str>| json!({ "user": null, "organisation": null, "role": role });
    let mut value = match &ask.caller {
        Caller::Nobody => unnamed(None),
        Caller::Viewer => unnamed(Some("viewer")),
        Caller::Account(account) => answers::actor_json(&account.actor),
    };
    value["token_id"] = json!(ask.contact.client().token().map(answers::token_id));
    value["has_accounts"] = json!(ask.commons.has_accounts().await);
    value["private"] = json!(ask.peer.is_private);
    Ok(Json(value))
}

pub async fn sign_in(ask: Ask) -> Answer {
    gate::check_privacy(&ask.peer)?;
    let Credentials { user, password } = ask.json().await?;
    let order = Order { label: format!("dashboard, from {}", ask.peer.address), lasts: Some(SESSION_TIME) };
    // The operator's client may name the address that the guess is charged to.
    token_json(Some(ask.commons.operator.client().sign_in(&user, &password, order, ask.peer.address).await?))
}

pub async fn sign_out(ask: Ask) -> Answer {
    call(&ask, AccountCall::Revoke(ask.contact.client().token().unwrap_or_default())).await
}

pub async fn users(ask: Ask) -> Answer {
    let (page, search, mut profiles) =
        (ask.page(usize::MAX)?, ask.search()?, answers::profiles(&ask.contact).await?);
    profiles.retain(|Profile { owner, role, .. }| {
        search.fits([&*owner.user, owner.organisation.as_deref().unwrap_or_default(), role.name()])
    });
    let shown = Vec::from_iter(page.of(&profiles).map(answers::profile_json));
    Ok(Json(json!({ "users": shown, "total": profiles.len() })))
}

pub async fn add(ask: Ask) -> Answer {
    let (Newcomer { user, role, organisation, password }, actor) = (ask.json().await?, ask.actor());
    let own = actor.owner().filter(|_| !actor.administers()).and_then(|own| own.organisation.clone());
    let (role, organisation) = (role.unwrap_or(Role::User), organisation.or(own));
    call(&ask, AccountCall::Add { user, organisation, role, password }).await
}

pub async fn change(ask: Ask) -> Answer {
    let Standing { role, organisation } = ask.json().await?;
    call(&ask, AccountCall::Set { user: ask.text("user")?, organisation, role }).await
}

pub async fn remove(ask: Ask) -> Answer {
    call(&ask, AccountCall::Remove(ask.text("user")?)).await
}

pub async fn password(ask: Ask) -> Answer {
    let Passwords { old, new } = ask.json().await?;
    call(&ask, AccountCall::Password { user: ask.text("user")?, old, new }).await
}

pub async fn tokens(ask: Ask) -> Answer {
    let (page, user) = (ask.page(usize::MAX)?, ask.optional("user", str::parse::<String>)?);
    let mut tokens = answers::tokens(&ask.contact).await?;
    tokens.retain(|(_, token)| user.as_ref().is_none_or(|user| *user == token.user));
    let shown = Vec::from_iter(page.of(&tokens).map(answers::token_json));
    Ok(Json(json!({ "tokens": shown, "total": tokens.len() })))
}

/// A token ends no later than the one that has made it, so one that is to outlast a session needs the password.
pub async fn issue(ask: Ask) -> Answer {
    let NewToken { user, label, expires, password } = ask.json().await?;
    let lasts = expires.as_deref().map(parse_duration).transpose();
    let order =
        Order { label, lasts: lasts.map_err(|cause| Problem::bad(format!("bad `expires`: {cause}")))? };
    let call = match (password, user) {
        (None, user) => AccountCall::Issue(user, order),
        (Some(password), None) => {
            AccountCall::SignIn { user: ask.account()?.user().to_owned(), password, order }
        }
        (Some(_), Some(_)) => return Err(Problem::bad("a token that is made with a password is your own")),
    };
    token_json(ask.contact.client().account(call).await.map_err(within_session)?)
}

pub async fn revoke(ask: Ask) -> Answer {
    call(&ask, AccountCall::Revoke(ask.required("id", answers::token_number)?)).await
}

async fn call(ask: &Ask, call: AccountCall) -> Answer {
    ask.contact.client().account(call).await.map_err(within_session)?;
    done()
}

/// A wrong password must not pass for the end of the session.
fn within_session(error: ClientError) -> Problem {
    match error {
        ClientError::Denied(denial) if denial == Denial::wrong_password() => {
            Problem::new(StatusCode::FORBIDDEN, "the password is wrong")
        }
        error => error.into(),
    }
}

fn token_json(ticket: Option<Ticket>) -> Answer<Json<Value>> {
    match ticket.map(|ticket| (ticket.grant(), ticket)) {
        Some((Some(Grant::Token(number)), ticket)) => {
            Ok(Json(json!({ "id": answers::token_id(number), "token": ticket.to_string() })))
        }
        _ => Err(Problem::internal("the node gave no token")),
    }
}

/// Tells a field that is `null` from one that is absent.
fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(from).map(Some)
}
