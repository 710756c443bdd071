//! Something of which each account may have only so much at once, and all together only so much.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::api::Answer;
use crate::problem::Problem;

#[derive(Clone, Copy)]
pub struct Bounds {
    /// A plural, as in "at most 6 downloads".
    pub what: &'static str,
    pub each: usize,
    pub all: usize,
}

pub struct Shares {
    bounds: Bounds,
    all: Arc<Semaphore>,
    accounts: Mutex<HashMap<String, Arc<Semaphore>>>,
}

/// One unit, which is given back when this is dropped.
pub struct Share {
    _own: OwnedSemaphorePermit,
    _of_all: OwnedSemaphorePermit,
}

impl Shares {
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds, all: Semaphore::new(bounds.all).into(), accounts: Mutex::default() }
    }

    pub fn take(&self, user: &str) -> Answer<Share> {
        let Bounds { what, each, all } = self.bounds;
        let refusal = |who: &str, most: usize| {
            let cause = format!("{who} may have at most {most} {what} at this node at once; try again later");
            Problem::new(StatusCode::TOO_MANY_REQUESTS, cause)
        };
        Ok(Share {
            _own: self.of(user).try_acquire_owned().map_err(|_| refusal("an account", each))?,
            _of_all: self.all.clone().try_acquire_owned().map_err(|_| refusal("all accounts", all))?,
        })
    }

    pub async fn wait(&self, user: &str) -> Answer<Share> {
        Ok(Share {
            _own: self.of(user).acquire_owned().await.map_err(Problem::internal)?,
            _of_all: self.all.clone().acquire_owned().await.map_err(Problem::internal)?,
        })
    }

    fn of(&self, user: &str) -> Arc<Semaphore> {
        let mut accounts = self.accounts.lock().unwrap_or_else(PoisonError::into_inner);
        accounts.entry(user.to_owned()).or_insert_with(|| Semaphore::new(self.bounds.each).into()).clone()
    }
}
