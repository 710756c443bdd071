//! Who runs the nodes of a run: one process is their host, and other terminals are its guests.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use futures::future::select_ok;
use ride_site::{Control, Request};

use crate::contact::{Contact, Way};
use crate::error::{Error, Exit, Result};
use crate::network::{Network, Outfit, Setup, ways};
use crate::runs::{Inheritance, KILLED, Lock, POLL_INTERVAL, Run};
use crate::text;

/// How long a host waits for its guests before it stops the nodes. One may be stalled behind a pager.
const GUEST_TIME_MAX: Duration = Duration::from_secs(5);
const REACH_TIME_MAX: Duration = Duration::from_secs(60);
/// How long a run that has lost nodes waits for a majority. Nobody is going to start them again.
const ADRIFT_TIME_MAX: Duration = Duration::from_secs(10);

/// A run's nodes, started by this process.
pub struct Host {
    network: Network,
    guests: File,
    /// The nodes read their inheritance again in each generation.
    _inheritance: Inheritance,
    _locks: [File; 2],
}

/// A contact with the nodes that another process hosts.
pub struct Guest {
    pub contact: Contact,
    _lock: File,
}

pub enum Reached {
    Live(Guest),
    /// No node runs, and none can start while this lock is held.
    Idle(File),
}

impl Run {
    /// Starts the nodes on their folders.
    pub async fn host(&mut self, lock: File, outfit: &Outfit, inheritance: Inheritance) -> Result<Host> {
        let terminal = self.folder.lock_file(Lock::Terminal).and_then(|file| file.lock().map(|()| file));
        let terminal = terminal.map_err(|error| self.cannot_lock(&error))?;
        let guests = self.folder.lock_file(Lock::Guests).map_err(|error| self.cannot_lock(&error))?;
        // Guests are kept out until the nodes are ready. One that is left from the last host may never let go.
        let _ = guests.try_lock();
        let (folder, inherit) = (self.folder.path(), &inheritance.dirs);
        let setup = Setup { folder, job: self.job, outfit, inherit, lock: &lock };
        let network = match self.record.nodes {
            None => Network::embedded(setup).await,
            Some(count) => Network::processes(setup, count, self.record.joined).await,
        };
        let network = network.map_err(Error::no_node)?;
        if self.record.nodes.is_some() && !self.record.joined {
            self.record_join();
        }
        let _ = guests.unlock();
        Ok(Host { network, guests, _inheritance: inheritance, _locks: [lock, terminal] })
    }

    /// Starts the nodes of a run that has ended, to answer a query.
    pub async fn revive(mut self, lock: File) -> Result<Host> {
        let job = self.job;
        if self.ended().is_none() {
            self.record_end(Err(&Error::failed(KILLED)));
        }
        if self.record.nodes.is_some() && !self.record.joined {
            return Err(Error::failed(format!("run {job} ended before its nodes had started")));
        }
        let host = self.host(lock, &Outfit::idle(), Inheritance::default()).await?;
        // If the run was cut short, the nodes have taken its job up again. They have no slots, so it would never
        // end. The query itself tells of a job that they do not know.
        match host.contact().request(Request::Control(job, Control::Cancel)).await {
            Ok(_) => Ok(host),
            Err(error) => {
                host.stop().await;
                Err(error)
            }
        }
    }

    /// Waits out a host that is starting or stopping its nodes.
    pub async fn reach(&self) -> Result<Reached> {
        let deadline = Instant::now() + REACH_TIME_MAX;
        let try_lock =
            |lock, take| self.folder.try_lock(lock, take).map_err(|error| self.cannot_lock(&error));
        loop {
            if let Some(lock) = try_lock(Lock::Host, File::try_lock)? {
                return Ok(Reached::Idle(lock));
            }
            let ways = ways(self.folder.path());
            if !ways.is_empty()
                && self.folder.is_locked(Lock::Terminal)
                && let Some(lock) = try_lock(Lock::Guests, File::try_lock_shared)?
            {
                match select_ok(ways.iter().map(Way::connect).map(Box::pin)).await.map(|(client, _)| client) {
                    Err(error) if error.exit == Exit::NoNode => {}
                    client => {
                        return Ok(Reached::Live(Guest {
                            contact: Contact::new(client?, ways),
                            _lock: lock,
                        }));
                    }
                }
            }
            if Instant::now() > deadline {
                let folder = self.folder.path().display();
                return Err(Error::no_node(format!("{folder} is in use, but no node answers")));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn cannot_lock(&self, error: &io::Error) -> Error {
        Error::failed(format!("cannot lock {}: {error}", self.folder.path().display()))
    }
}

impl Host {
    pub fn contact(&self) -> &Contact {
        &self.network.contact
    }

    /// Returns once so many nodes have ended that the job cannot go on.
    pub async fn wrecked(&mut self) -> Error {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            if self.contact().adrift() > ADRIFT_TIME_MAX
                && let losses @ 1.. = self.network.losses()
            {
                let nodes = text::count(losses, "node");
                return Error::no_node(format!(
                    "the run has lost {nodes}, and with that its voters' majority"
                ))
                .advise("`ride run --resume` reuses what it has made");
            }
        }
    }

    /// Lets guests finish first: a `wait` or a `logs --follow` learns of the job's end when the run does.
    pub async fn stop(self) {
        let deadline = Instant::now() + GUEST_TIME_MAX;
        while self.guests.try_lock().is_err() && Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.network.stop().await;
    }
}
