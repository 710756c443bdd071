//! Puts a site, its threads and its store together. What is here serves embedded and networked nodes alike.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Context;
use ride_overlay::{Member, NodeId, View};
use ride_site::{Config, Event, JobId, JobRecord, Site};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use crate::calls::{FETCHES_MAX, SENDS_MAX, Services};
use crate::clerk::{self, Clerk};
use crate::driver::{Books, Driver, Mail, Mailbox};
use crate::folder::{Folder, RECORDS};
use crate::local::{Logs, Runner, Store};
use crate::net::{Links, Peers};

/// The name of a founder's cluster, unless it is given one.
pub const FIRST_CLUSTER: &str = "cluster-0";
const SITE_STACK_BYTES: usize = 16 << 20;

/// Dropping it makes the node leave, without waiting.
pub struct Node {
    pub services: Arc<Services>,
    /// Closes when the site's thread ends. It is true by then, unless the thread panicked.
    left: watch::Receiver<bool>,
}

pub struct Parts {
    pub folder: Folder,
    pub me: Member,
    pub first_job: JobId,
    pub channels: Channels,
    pub network: Option<(Links, Peers)>,
    /// `None` founds the network.
    pub contact: Option<NodeId>,
}

/// These come before the site does, since the port opens first.
pub struct Channels {
    pub mailbox: Mailbox,
    pub view: watch::Sender<Option<Arc<View>>>,
    mail: mpsc::Receiver<Mail>,
}

impl Channels {
    pub fn new() -> Self {
        let (mailbox, mail) = mpsc::channel();
        Self { mailbox, view: watch::Sender::new(None), mail }
    }
}

impl Node {
    /// Restores the folder's records, and starts the site's thread.
    pub async fn start(parts: Parts) -> anyhow::Result<Self> {
        let dir = parts.folder.path().to_owned();
        let started = tokio::task::spawn_blocking(move || Self::assemble(parts)).await?;
        started.with_context(|| format!("cannot start a node in {}", dir.display()))
    }

    /// Returns once the records are stored and the folder is unlocked.
    pub async fn leave(&self) {
        self.services.mailbox.send(Mail::Leave).ok();
        self.stopped().await;
    }

    /// Returns when the site's thread ends, and says whether it left in good order.
    pub async fn stopped(&self) -> bool {
        self.left.clone().wait_for(|&left| left).await.is_ok()
    }

    fn assemble(
        Parts { mut folder, me, first_job, channels, network, contact }: Parts,
    ) -> anyhow::Result<Self> {
        let Channels { mailbox, view, mail } = channels;
        let (records, damaged) = clerk::read_records(&mut folder)?;
        // Block numbers come from the boot number, so it is stored before any block is made.
        folder.save()?;
        let keep: HashSet<_> = records.iter().flat_map(JobRecord::blocks).collect();
        if damaged {
            let aside = folder.path().join(RECORDS).join("unclaimed");
            Store::set_aside(folder.path(), &keep, &aside)?;
            tracing::error!("blocks that no sound record lists are now in {}", aside.display());
        }
        let store = Store::open(folder.path(), &me, &keep)?;
        let logs = Logs::open(folder.path())?;
        let outcomes = mailbox.clone();
        let runner =
            Runner::new(folder.path(), &me, store.clone(), logs.clone(), move |attempt, outcome| {
                outcomes.send(Mail::Event(Event::Finished { attempt, outcome })).ok();
            })?;

        let (links, peers) = network.unzip();
        let services = Arc::new(Services {
            me: me.id,
            mailbox,
            store,
            logs: logs.clone(),
            view: view.subscribe(),
            peers,
            fetches: Semaphore::new(FETCHES_MAX),
            sends: Semaphore::new(SENDS_MAX),
        });
        let entry = match contact {
            Some(contact) => Event::Join { contact },
            None => Event::Found(Arc::new(View::new(vec![me.clone()]))),
        };
        let restored = records.into_iter().map(|record| Event::Restore(Box::new(record)));
        let books = Books::new(restored.chain([entry]));
        let last_job = JobId(folder.state.last_job);
        let first_job = first_job.max(JobId(last_job.0.saturating_add(1)));
        let clerk = Clerk::start(folder, me.id, logs)?;

        let (runtime, shared) = (Handle::current(), services.clone());
        let (leaving, left) = watch::channel(false);
        thread::Builder::new().name("site".into()).stack_size(SITE_STACK_BYTES).spawn(move || {
            let _node = tracing::info_span!("node", id = %me.id).entered();
            let site = Site::new(Config { me, first_job, notes: false, planted_bug: None });
            Driver { site, runtime, services: shared, runner, clerk, links, view, last_job, books }
                .run(&mail);
            leaving.send_replace(true);
        })?;
        Ok(Self { services, left })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.services.mailbox.send(Mail::Leave).ok();
    }
}
