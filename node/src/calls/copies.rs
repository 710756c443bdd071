//! This node's copies of the linked blocks that it does not see. Each is fetched once for a job, and goes when that ends.
//!
//! They lie in the store, but the site knows nothing of them. After a crash it frees them like any block without a use.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufReader, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::try_join_all;
use ride_overlay::NodeId;
use ride_site::{Block, JobId, Linked, Reply, Request};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore, oneshot};
use tokio::time::sleep;

use super::{Reach, Seer, Services};
use crate::bridge::{BUFFER_BYTES, blocking};
use crate::local::original::{self, Sight};
use crate::local::{Copier, Lack, Store, lock};
use crate::mailbox::Mail;

/// Further copies wait their turn.
const FETCHES_MAX: usize = 8;
const TRANSFER_TRIES: u32 = 4;
/// Together these outlast the eviction of a member that does not answer.
const SEARCHES_MAX: u32 = 30;
const SEARCH_PAUSE: Duration = Duration::from_secs(1);
/// Between two questions whether a job has ended. The pause doubles each time.
const END_PAUSE_MIN: Duration = Duration::from_millis(250);
const END_PAUSE_MAX: Duration = Duration::from_secs(30);
const STOP_INTERVAL: Duration = Duration::from_millis(20);

/// Dropping it frees the copies.
pub struct Copies {
    shared: Arc<Shared>,
    runtime: Handle,
}

struct Shared {
    services: Arc<Services>,
    jobs: Mutex<HashMap<JobId, Shelf>>,
    /// Who sent the last copy, and is likely to see the next original too.
    last_source: Mutex<Option<NodeId>>,
    fetches: Semaphore,
}

/// A job's copies, by digest. Dropping it breaks off those that are on their way.
#[derive(Default)]
struct Shelf {
    copies: HashMap<[u8; 32], Arc<OnceCell<Held>>>,
    is_closed: Arc<AtomicBool>,
}

/// Dropping it frees the block.
struct Held {
    block: Block,
    source: NodeId,
    store: Arc<Store>,
}

/// Reads until a flag is set.
struct Until<R>(R, Arc<AtomicBool>);

impl Copies {
    pub fn new(services: Arc<Services>, runtime: Handle) -> Self {
        let (jobs, last_source, fetches) = (Mutex::default(), Mutex::default(), Semaphore::new(FETCHES_MAX));
        Self { shared: Arc::new(Shared { services, jobs, last_source, fetches }), runtime }
    }

    /// The work goes on after a stop, since another closure or another try is likely to need it.
    fn wait<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        stopped: &AtomicBool,
    ) -> Option<T> {
        let (sender, receiver) = mpsc::channel();
        self.runtime.spawn(async move { drop(sender.send(work.await)) });
        loop {
            match receiver.recv_timeout(STOP_INTERVAL) {
                Err(RecvTimeoutError::Timeout) if !stopped.load(Ordering::Relaxed) => {}
                ended => return ended.ok(),
            }
        }
    }
}

impl Copier for Copies {
    fn copies(&self, job: JobId, links: &[Arc<Linked>], stopped: &AtomicBool) -> Result<Vec<Block>, Lack> {
        let mut jobs = lock(&self.shared.jobs);
        let shelf = jobs.entry(job).or_insert_with(|| {
            self.runtime.spawn(self.shared.clone().free_at_end(job));
            Shelf::default()
        });
        let is_damaged =
            |held: &Held| held.block.stored().is_some_and(|stored| held.store.check(stored).is_err());
        let mut fetches = Vec::with_capacity(links.len());
        for linked in links {
            let cell = shelf.copies.entry(linked.digest).or_default();
            if cell.get().is_some_and(is_damaged) {
                *cell = Arc::default();
            }
            let (shared, linked, cell, is_closed) =
                (self.shared.clone(), linked.clone(), cell.clone(), shelf.is_closed.clone());
            fetches.push(async move {
                let held = cell.get_or_try_init(|| shared.fetch(&linked, &is_closed)).await?;
                Ok::<_, Lack>(held.block.clone())
            });
        }
        drop(jobs);
        self.wait(try_join_all(fetches), stopped).unwrap_or(Err(Lack::Stopped))
    }

    fn changed(&self, job: JobId, links: &[Arc<Linked>], stopped: &AtomicBool) -> Option<Arc<Linked>> {
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        if let Some(shelf) = lock(&self.shared.jobs).get(&job) {
            for linked in links {
                let Some(held) = shelf.copies.get(&linked.digest).and_then(|cell| cell.get()) else {
                    continue;
                };
                by_source.entry(held.source).or_default().push(linked.clone());
            }
        }
        let services = self.shared.services.clone();
        let ask = async move {
            for (source, links) in by_source {
                // A copy is sound in itself, so a source that is lost fails nothing.
                let Ok(Ok(sights)) = services.look(source, links.clone(), Reach::Relayed).await else {
                    continue;
                };
                if let Some(at) = sights.iter().position(|&sight| sight != Sight::Same) {
                    return links.get(at).cloned();
                }
            }
            None
        };
        self.wait(ask, stopped)?
    }
}

impl Shared {
    async fn fetch(&self, linked: &Arc<Linked>, is_closed: &Arc<AtomicBool>) -> Result<Held, Lack> {
        let _turn = self.fetches.acquire().await;
        let mut source = *lock(&self.last_source);
        let (mut transfers, mut searches) = (0, 0);
        while !is_closed.load(Ordering::Relaxed) {
            if let Some(source) = source {
                transfers += 1;
                let cause = match self.transfer(source, linked, is_closed).await.map_err(Lack::Transfer)? {
                    Ok(held) => {
                        *lock(&self.last_source) = Some(source);
                        return Ok(held);
                    }
                    Err(cause) => cause,
                };
                if transfers == TRANSFER_TRIES {
                    let path = original::path(linked).display();
                    let cause = format!("cannot copy {path} from node {source}: {cause}");
                    return Err(Lack::Transfer(io::Error::other(cause)));
                }
            }
            searches += 1;
            source = match self.services.seers(std::slice::from_ref(linked)).await[0] {
                Seer::At(member) if member != self.services.me => Some(member),
                Seer::Unknown if searches < SEARCHES_MAX => {
                    sleep(SEARCH_PAUSE).await;
                    None
                }
                none => return Err(Lack::Original(none.complaint(linked))),
            };
        }
        Err(Lack::Stopped)
    }

    /// The outer error is this node's, and the inner one is the source's or the network's.
    async fn transfer(
        &self,
        source: NodeId,
        linked: &Arc<Linked>,
        is_closed: &Arc<AtomicBool>,
    ) -> io::Result<Result<Held, String>> {
        let opened = self.services.open_original(source, linked, Reach::Relayed).await;
        let mut incoming = match opened.unwrap_or_else(|error| Err(error.to_string())) {
            Ok(incoming) => incoming,
            Err(cause) => return Ok(Err(cause)),
        };
        let (store, is_closed) = (self.services.store.clone(), is_closed.clone());
        blocking(move || {
            let block = store.ingest(BufReader::with_capacity(BUFFER_BYTES, Until(&mut incoming, is_closed)));
            match (block, incoming.end) {
                (Err(_), Some((_, cause))) => Ok(Err(cause)),
                (block, _) => Ok(Ok(Held { block: block?, source, store })),
            }
        })
        .await
    }

    async fn free_at_end(self: Arc<Self>, job: JobId) {
        let mut pause = END_PAUSE_MIN;
        loop {
            sleep(pause).await;
            pause = END_PAUSE_MAX.min(pause * 2);
            let (sender, receiver) = oneshot::channel();
            self.services.mailbox.send(Mail::Request(Request::Jobs(Some(job)), sender));
            match receiver.await {
                Ok(Reply::Jobs(jobs)) if jobs.iter().all(|status| status.state.has_ended()) => break,
                Ok(_) => {}
                Err(_) => break,
            }
        }
        lock(&self.jobs).remove(&job);
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        lock(&self.shared.jobs).clear();
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(stored) = self.block.stored() {
            self.store.free(stored.id);
        }
    }
}

impl<R: Read> Read for Until<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.1.load(Ordering::Relaxed) {
            true => Err(io::Error::other("the job has ended")),
            false => self.0.read(buffer),
        }
    }
}
