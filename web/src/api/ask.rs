//! One request: who asks, the parameters from its path and its query, and its body.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use ride_access::Actor;
use ride_site::JobId;
use ride_terminal::answers::{Contact, job_id};
use serde::de::DeserializeOwned;
use serde::de::value::{self, StrDeserializer};

use crate::commons::Commons;
use crate::connections::Peer;
use crate::gate::{Account, Caller};
use crate::problem::Problem;

const LIMIT_MAX: usize = 1000;
const WORDS_MAX: usize = 32;
const JSON_BYTES_MAX: usize = 128 << 10;

pub struct Ask {
    /// An account's own, and else the operator's.
    pub contact: Contact,
    pub(super) commons: Arc<Commons>,
    pub(super) caller: Caller,
    pub(super) peer: Peer,
    parameters: HashMap<String, String>,
    request: Cell<Request>,
}

/// The words of the parameter `match`, in lower case.
pub struct Search(Vec<String>);

/// A part of a list.
#[derive(Clone, Copy)]
pub struct Page {
    pub offset: usize,
    pub limit: usize,
}

impl Ask {
    pub(super) fn new(
        commons: Arc<Commons>,
        caller: Caller,
        peer: Peer,
        parameters: HashMap<String, String>,
        request: Request,
    ) -> Self {
        let contact =
            if let Caller::Account(account) = &caller { &account.contact } else { &commons.operator };
        Self { contact: contact.clone(), commons, caller, peer, parameters, request: request.into() }
    }

    pub fn account(&self) -> Result<&Account, Problem> {
        match &self.caller {
            Caller::Account(account) => Ok(account),
            Caller::Viewer => Err(Problem::forbidden(
                "the dashboard's own token only shows jobs and nodes; sign in to an account, which `ride user add` makes",
            )),
            Caller::Nobody => Err(Problem::new(StatusCode::UNAUTHORIZED, "nobody is signed in")),
        }
    }

    /// Whom the node takes `contact` for.
    pub fn actor(&self) -> Actor {
        self.account().map_or(Actor::Operator, |account| account.actor.clone())
    }

    pub fn take_request(&self) -> Request {
        self.request.take()
    }

    /// No form, and no request of another site's page, can have this type.
    pub async fn json<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let request = self.take_request();
        if !request
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
        {
            let cause = "the request needs a body with `Content-Type: application/json`";
            return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
        }
        let bytes = axum::body::to_bytes(request.into_body(), JSON_BYTES_MAX).await.map_err(|_| {
            let cause = format!("the body is cut short, or has more than {} KiB", JSON_BYTES_MAX >> 10);
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
        })?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        serde_json::from_slice(bytes).map_err(|error| Problem::bad(format!("bad body: {error}")))
    }

    /// An empty value counts as none, since a form sends its empty fields too.
    pub fn optional<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        let text = self.parameters.get(key).filter(|text| !text.is_empty());
        text.map(|text| parsed(key, text, parse)).transpose()
    }

    pub fn required<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Problem> {
        self.optional(key, parse)?.ok_or_else(|| Problem::bad(format!("the request needs `{key}`")))
    }

    pub fn number(&self, key: &str, default: usize, max: usize) -> Result<usize, Problem> {
        let parse = |text: &str| {
            let number = text.parse::<usize>().ok().filter(|&number| number <= max);
            number.ok_or_else(|| format!("it must be a number from 0 to {max}"))
        };
        Ok(self.optional(key, parse)?.unwrap_or(default))
    }

    pub fn text(&self, key: &str) -> Result<String, Problem> {
        self.required(key, str::parse)
    }

    pub fn search(&self) -> Result<Search, Problem> {
        let text = self.optional("match", str::parse::<String>)?.unwrap_or_default().to_lowercase();
        Ok(Search(text.split_whitespace().take(WORDS_MAX).map(str::to_owned).collect()))
    }

    pub fn job(&self) -> Result<JobId, Problem> {
        self.required("job", job_id)
    }

    pub fn page(&self, offset_max: usize) -> Result<Page, Problem> {
        Ok(Page {
            offset: self.number("offset", 0, offset_max)?,
            limit: self.number("limit", 100, LIMIT_MAX)?,
        })
    }
}

impl Page {
    pub fn of<T>(self, list: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        list.into_iter().skip(self.offset).take(self.limit)
    }
}

impl Search {
    /// Whether each of its words is in one of the texts.
    pub fn fits(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        self.0.is_empty() || {
            let texts = Vec::from_iter(texts.into_iter().map(|text| text.as_ref().to_lowercase()));
            self.0.iter().all(|word| texts.iter().any(|text| text.contains(word)))
        }
    }
}

pub fn parsed<T, E: Display>(
    key: &str,
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, Problem> {
    parse(text).map_err(|error| Problem::bad(format!("bad `{key}`: {error}")))
}

/// One of an enum's variants, as JSON spells it.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(StrDeserializer::new(text))
}
