//! What the requests of one dashboard have in common.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use ride_access::Actor;
use ride_monitor::sensors::Readings;
use ride_report::{Records, Report};
use ride_site::{JobId, JobState, JobStatus};
use ride_terminal::answers::{self, Contact};
use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::timeout;

use crate::api::Answer;
use crate::clerk::Clerks;
use crate::passes::Passes;
use crate::recent::Recent;
use crate::results::DOWNLOADS;
use crate::shares::Shares;
use crate::token::Token;

/// These work on jobs' records, which would hold up the one thread that answers.
const WORKERS_MAX: usize = 2;
/// A node takes 2 s to say that it has no majority, and one that has not joined yet says nothing.
const ACCOUNTS_PATIENCE: Duration = Duration::from_secs(3);

pub struct Commons {
    /// It has the rights of the network's ticket, so it never serves an account.
    pub operator: Contact,
    pub token: Token,
    pub kept: Kept,
    pub passes: Passes,
    pub clerks: Clerks,
    pub downloads: Shares,
    workers: Arc<Semaphore>,
    has_had_accounts: AtomicBool,
}

/// The answers that one caller's requests share. Those of a job are by its state too, so that its end shows at once.
#[derive(Default)]
pub struct Kept {
    pub jobs: Recent<Actor, Vec<JobStatus>>,
    pub readings: Recent<Actor, Readings>,
    pub records: Recent<(Actor, JobId, JobState), Records>,
    pub reports: Recent<(Actor, JobId, JobState), Report>,
    has_accounts: Recent<(), bool>,
}

impl Commons {
    pub fn new(token_file: &Path, operator: Contact) -> anyhow::Result<Self> {
        Ok(Self {
            operator,
            token: Token::read_or_make(token_file)?,
            kept: Kept::default(),
            passes: Passes::default(),
            clerks: Clerks::new(token_file.parent().context("the token is in no folder")?)?,
            downloads: Shares::new(DOWNLOADS),
            workers: Semaphore::new(WORKERS_MAX).into(),
            has_had_accounts: AtomicBool::new(false),
        })
    }

    /// Strangers make it ask, so one question at a time serves them all.
    pub async fn has_accounts(&self) -> bool {
        if self.has_had_accounts.load(Ordering::Relaxed) {
            return true;
        }
        let answer = timeout(ACCOUNTS_PATIENCE, self.ask_for_accounts()).await;
        let has_some = matches!(answer, Ok(Ok(has_some)) if *has_some);
        self.has_had_accounts.fetch_or(has_some, Ordering::Relaxed) || has_some
    }

    /// The thread keeps its turn, since it goes on when its caller has gone.
    pub async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let turn = self.workers.clone().acquire_owned().await;
        spawn_blocking(move || (work(), turn).0).await
    }

    fn ask_for_accounts(&self) -> impl Future<Output = Answer<Arc<bool>>> + Send + use<> {
        let operator = self.operator.clone();
        let fetch = async move { Ok(!answers::profiles(&operator).await?.is_empty()) };
        self.kept.has_accounts.get((), Duration::ZERO..=Duration::ZERO, fetch)
    }
}
