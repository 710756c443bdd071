//! One request's parameters, from its path and its query.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use ride_site::JobId;
use ride_terminal::answers::{Contact, job_id};
use serde::de::DeserializeOwned;
use serde::de::value::{self, StrDeserializer};

use super::Kept;
use crate::problem::Problem;

const LIMIT_MAX: usize = 1000;

pub struct Ask {
    pub contact: Contact,
    pub(super) kept: Arc<Kept>,
    pub(super) parameters: HashMap<String, String>,
}

/// A part of a list.
#[derive(Clone, Copy)]
pub struct Page {
    pub offset: usize,
    pub limit: usize,
}

impl Ask {
    /// An empty value counts as none, since a form sends its empty fields too.
    pub fn optional<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        let text = self.parameters.get(key).filter(|text| !text.is_empty());
        text.map(|text| parse(text).map_err(|error| Problem::bad(format!("bad `{key}`: {error}"))))
            .transpose()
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

/// One of an enum's variants, as JSON spells it.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(StrDeserializer::new(text))
}
