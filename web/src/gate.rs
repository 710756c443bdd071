//! The one place that finds out who asks, and that tells browsers what a response may do.

use std::borrow::Cow;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cookie::{Cookie, SameSite};
use ride_access::Actor;
use ride_node::Ticket;
use ride_terminal::answers::Contact;

use crate::api::{Answer, SESSION_PATH, in_time};
use crate::commons::Commons;
use crate::connections::Peer;
use crate::problem::Problem;
use crate::token::Token;
use crate::{assets, origin};

/// A browser sends it to every port of the host, so it opens only the [`assets`]. Their scripts bring the token.
const COOKIE: &str = "ride-pages";
const NEEDS_TOKEN: &str = "This dashboard needs its token. Open the link that the node printed, or send `Authorization: \
    Bearer TOKEN`. The token is in the file `web-token`, in the folder of the node or the run.";
const NEEDS_ACCOUNT: &str = "sign in, or send `Authorization: Bearer TOKEN` with a token from `ride token new` or the node's `web-token`";

const POLICIES: [(HeaderName, &str); 6] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (header::X_FRAME_OPTIONS, "DENY"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// Each request that is let in has this as an extension.
#[derive(Clone)]
pub enum Caller {
    /// It gets the pages' files, and may sign in.
    Nobody,
    /// It has the dashboard's own token.
    Viewer,
    Account(Arc<Account>),
}

pub struct Account {
    pub actor: Actor,
    /// The node allows it only what the token allows.
    pub contact: Contact,
    pub token: String,
}

impl Account {
    pub fn user(&self) -> &str {
        self.actor.user().unwrap_or_default()
    }
}

pub async fn pass(
    State(commons): State<Arc<Commons>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    let is_link = parameters(&head, "token").any(|text| commons.token.is(&text));
    let cookie = is_link.then(|| [(header::SET_COOKIE, cookie(&commons.token, &head))]);
    let mut response = match admit(&commons, &peer, &head, is_link).await {
        Ok(caller) => {
            head.extensions.insert(caller);
            (cookie, next.run(Request::from_parts(head, body)).await).into_response()
        }
        Err(problem) if head.uri.path().starts_with("/api/") => refusal(problem),
        Err(Problem { status, message }) => refusal((status, message + "\n")),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response.headers_mut().extend(POLICIES.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A password or an account's token must not travel where others can read it.
pub fn check_privacy(peer: &Peer) -> Answer<()> {
    let cause = "passwords and accounts' tokens are refused over plain HTTP, except on loopback; start the node with \
        --web-tls, or reach it through `ssh -L`";
    peer.is_private.then_some(()).ok_or_else(|| Problem::forbidden(cause))
}

async fn admit(commons: &Commons, peer: &Peer, head: &Parts, is_link: bool) -> Answer<Caller> {
    if let Some(doubt) = origin::doubt(&head.headers).filter(|_| !head.method.is_safe()) {
        return Err(Problem::forbidden(doubt));
    }
    if is_link || bearers(head).any(|text| commons.token.is(&text)) {
        peer.trust("");
        return Ok(Caller::Viewer);
    }
    let path = head.uri.path();
    let mut lapse = None;
    if let Some(token) = accounts_token(commons, head) {
        match recognise(commons, peer, token).await {
            Err(problem) if problem.status == StatusCode::UNAUTHORIZED => lapse = Some(problem),
            account => return account.map(|account| Caller::Account(account.into())),
        }
    }
    if assets::has(path) && has_cookie(&commons.token.for_cookie(), head) {
        return Ok(Caller::Nobody);
    }
    let unknown = |cause| Problem::new(StatusCode::UNAUTHORIZED, cause);
    match commons.has_accounts().await {
        true if assets::has(path) || path == SESSION_PATH => Ok(Caller::Nobody),
        has_accounts => {
            Err(lapse.unwrap_or_else(|| unknown(if has_accounts { NEEDS_ACCOUNT } else { NEEDS_TOKEN })))
        }
    }
}

/// Never from the query, or else a link could sign a browser in to its maker's account.
fn accounts_token(commons: &Commons, head: &Parts) -> Option<String> {
    let pass = parameters(head, "pass").next().filter(|_| head.method.is_safe());
    let redeemed = pass.and_then(|pass| commons.passes.redeem(&pass, head.uri.path()));
    redeemed.or_else(|| bearers(head).find(|text| text.parse::<Ticket>().is_ok()))
}

async fn recognise(commons: &Commons, peer: &Peer, token: String) -> Answer<Account> {
    check_privacy(peer)?;
    let client = commons.operator.client().as_token(&token, peer.address)?;
    let actor = in_time(async { Ok(client.actor().await?) }).await?;
    let account = Account { actor, contact: Contact::only(client), token };
    peer.trust(account.user());
    Ok(account)
}

fn parameters(head: &Parts, name: &'static str) -> impl Iterator<Item = String> + use<> {
    let pairs = Query::<Vec<(String, String)>>::try_from_uri(&head.uri).map(|pairs| pairs.0);
    pairs.into_iter().flatten().filter(move |(key, _)| key == name).map(|(_, value)| value)
}

fn bearers(head: &Parts) -> impl Iterator<Item = String> {
    texts(head, header::AUTHORIZATION).filter_map(|text| {
        let (scheme, rest) = text.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| rest.trim().to_owned())
    })
}

/// A host's ports share their cookies, so its name has the port as the browser sees it, which may be through a tunnel.
fn cookie(token: &Token, head: &Parts) -> String {
    let host = head.headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let name = format!("{COOKIE}-{}", host.and_then(|host| host.port_u16()).unwrap_or_default());
    let cookie = Cookie::build((name, token.for_cookie().text().to_owned()));
    cookie.path("/").http_only(true).same_site(SameSite::Strict).to_string()
}

fn has_cookie(wanted: &Token, head: &Parts) -> bool {
    let mut cookies = texts(head, header::COOKIE).flat_map(Cookie::split_parse).flatten();
    cookies.any(|cookie| cookie.name().starts_with(COOKIE) && wanted.is(cookie.value()))
}

/// Other programs on this host may have set cookies that are not ASCII.
fn texts(head: &Parts, name: HeaderName) -> impl Iterator<Item = Cow<'_, str>> {
    head.headers.get_all(name).into_iter().map(|value| String::from_utf8_lossy(value.as_bytes()))
}

fn refusal(answer: impl IntoResponse) -> Response {
    ([(header::CONNECTION, "close")], answer).into_response()
}
