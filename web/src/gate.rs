//! The one place that decides who is let in, and that tells browsers what a response may do.

use std::borrow::Cow;

use axum::extract::{Query, Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::assets;
use crate::connections::Trust;
use crate::problem::Problem;
use crate::token::Token;

/// A browser sends it to every port of the host, so it opens only the [`assets`]. Their scripts bring the token.
const COOKIE: &str = "ride-pages";
const REFUSAL: &str = "This dashboard needs its token. Open the link that the node printed, or send `Authorization: \
    Bearer TOKEN`. The token is in the file `web-token`, in the folder of the node or the run.";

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

pub async fn pass(State(token): State<Token>, request: Request, next: Next) -> Response {
    let is_link = is_in_link(&token, &request);
    let has_token = is_link || is_bearer(&token, &request);
    if has_token && let Some(trust) = request.extensions().get::<Trust>() {
        trust.grant();
    }
    let mut response = if is_link {
        let (port, value) = (port(&request), token.for_cookie());
        let cookie = format!("{COOKIE}-{port}={}; Path=/; HttpOnly; SameSite=Strict", value.text());
        ([(header::SET_COOKIE, cookie)], next.run(request).await).into_response()
    } else if has_token || (assets::has(request.uri().path()) && has_cookie(&token.for_cookie(), &request)) {
        next.run(request).await
    } else {
        refuse(&request)
    };
    response.headers_mut().extend(POLICIES.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn is_in_link(token: &Token, request: &Request) -> bool {
    let pairs = Query::<Vec<(String, String)>>::try_from_uri(request.uri());
    pairs.is_ok_and(|pairs| pairs.iter().any(|(key, value)| key == "token" && token.is(value)))
}

fn is_bearer(token: &Token, request: &Request) -> bool {
    let fits = |(scheme, rest): (&str, &str)| scheme.eq_ignore_ascii_case("bearer") && token.is(rest.trim());
    texts(request, header::AUTHORIZATION).any(|text| text.split_once(' ').is_some_and(fits))
}

fn has_cookie(wanted: &Token, request: &Request) -> bool {
    let fits = |(name, value): (&str, &str)| name.starts_with(COOKIE) && wanted.is(value);
    texts(request, header::COOKIE)
        .any(|text| text.split(';').filter_map(|one| one.trim().split_once('=')).any(fits))
}

/// Other programs on this host may have set cookies that are not ASCII.
fn texts(request: &Request, name: HeaderName) -> impl Iterator<Item = Cow<'_, str>> {
    request.headers().get_all(name).into_iter().map(|value| String::from_utf8_lossy(value.as_bytes()))
}

/// As the browser sees it, which may be through a tunnel. A host's ports share their cookies, so each needs a name.
fn port(request: &Request) -> u16 {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.and_then(|host| host.port_u16()).unwrap_or_default()
}

fn refuse(request: &Request) -> Response {
    let headers = [(header::WWW_AUTHENTICATE, "Bearer"), (header::CONNECTION, "close")];
    match request.uri().path().starts_with("/api/") {
        true => (headers, Problem::new(StatusCode::UNAUTHORIZED, REFUSAL)).into_response(),
        false => (StatusCode::UNAUTHORIZED, headers, format!("{REFUSAL}\n")).into_response(),
    }
}
