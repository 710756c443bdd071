//! Puts a site, its threads and its store together. What is here serves embedded and networked nodes alike.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, anyhow};
use ride_overlay::{Member, View};
use ride_site::{Config, Event, Site, Standing};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::alerts::Notifier;
use crate::books::{self, Books};
use crate::calls::{Copies, Services};
use crate::catalog::Catalog;
use crate::console;
use crate::driver::{Crew, Driver, Report};
use crate::equipment::Equipment;
use crate::folder::Folder;
use crate::janitor::Janitor;
use crate::local::{Logs, Runner, Store};
use crate::mailbox::{Inbox, Mail, Mailbox, STACK_BYTES};
use crate::net::{Links, Peers};
use crate::sensors::Sensors;

/// The name of a founder's cluster, unless it is given one.
pub const FIRST_CLUSTER: &str = "cluster-0";

/// Dropping it halts the node, without waiting.
pub struct Node {
    pub services: Arc<Services>,
    /// `None` until the site has told.
    pub standing: watch::Receiver<Option<Standing>>,
    /// Closes when the site's thread ends. It is true by then, unless the thread panicked.
    ended: watch::Receiver<bool>,
}

/// A site that has read its folder, and waits on its thread for [`Opened::start`].
pub struct Opened {
    pub me: Member,
    pub remembers_a_network: bool,
    is_monitored: bool,
    equipment: Arc<Equipment>,
    inherit: Vec<PathBuf>,
    store: Arc<Store>,
    go: oneshot::Sender<Box<dyn FnOnce(Site) + Send>>,
}

/// These come before the site does, since the port may open first.
pub struct Channels {
    pub mailbox: Mailbox,
    pub view: watch::Sender<Option<Arc<View>>>,
    inbox: Inbox,
}

impl Channels {
    pub fn new() -> Self {
        let (mailbox, inbox) = Mailbox::new();
        Self { mailbox, view: watch::Sender::new(None), inbox }
    }
}

impl Opened {
    /// `inherit` has the folders of earlier runs' nodes.
    pub async fn new(
        folder: &Folder,
        mut config: Config,
        equipment: Arc<Equipment>,
        inherit: &[PathBuf],
    ) -> anyhow::Result<Self> {
        config.me.gear = equipment.gear.clone();
        let (dir, mut inherit) = (folder.path().to_owned(), inherit.to_vec());
        let (tell, told) = oneshot::channel();
        let open = move || {
            inherit =
                inherit.iter().flat_map(|other| other.canonicalize()).filter(|other| *other != dir).collect();
            let mut disk = books::load(&dir, &inherit)?;
            let (me, is_monitored) = (config.me.clone(), config.tuning.monitoring);
            let (store, blocks) = Store::open(&dir, &me, &inherit)?;
            disk.blocks = blocks;
            let site = Site::open(config, disk).map_err(|cause| anyhow!(cause))?;
            let (go, started) = oneshot::channel();
            let opened = Self {
                me,
                remembers_a_network: site.remembers_a_network(),
                is_monitored,
                equipment,
                inherit,
                store,
                go,
            };
            anyhow::Ok((site, opened, started))
        };
        thread::Builder::new().name("site".into()).stack_size(STACK_BYTES).spawn(move || match open() {
            Err(error) => drop(tell.send(Err(error))),
            Ok((site, opened, started)) => {
                let _node = tracing::info_span!("node", id = %opened.me.id).entered();
                drop(tell.send(Ok(opened)));
                if let Ok(run) = started.blocking_recv() {
                    run(site);
                }
            }
        })?;
        let opened = told.await.unwrap_or_else(|_| Err(anyhow!("it met an internal error")));
        opened.with_context(|| cannot_start(folder))
    }

    /// What founds a network of this one node, unless it already has a network.
    pub fn founding(&self) -> Option<Event> {
        (!self.remembers_a_network).then(|| Event::Found(Arc::new(View::new(vec![self.me.clone()]))))
    }

    /// Stores the folder's state, and runs the site with `first` as its first event.
    pub async fn start(
        self,
        folder: &Folder,
        channels: Channels,
        network: Option<(Links, Arc<Peers>)>,
        first: Option<Event>,
    ) -> anyhow::Result<Node> {
        let theirs = folder.clone();
        let started = tokio::task::spawn_blocking(move || self.assemble(theirs, channels, network, first));
        started.await?.with_context(|| cannot_start(folder))
    }

    fn assemble(
        self,
        folder: Folder,
        Channels { mailbox, view, inbox }: Channels,
        network: Option<(Links, Arc<Peers>)>,
        first: Option<Event>,
    ) -> anyhow::Result<Node> {
        let Self { me, is_monitored, equipment, inherit, store, go, .. } = self;
        // Block numbers come from the boot number, so it is stored before any block is made. This also makes
        // the names of the books' and the blocks' folders durable.
        folder.save()?;
        let (dir, events) = (folder.path(), mailbox.clone());
        let report: Report = Arc::new(move |event| events.send(Mail::Event(event)));
        let logs = Logs::open(dir)?;
        let books = Books::start(dir, &inherit, store.clone(), report.clone())?;
        // An embedded node lives for one run, which is seldom searched.
        let catalog = Catalog::start(dir, network.is_some(), report.clone())?;
        let sensors =
            is_monitored.then(|| Sensors::start(dir, me.id, equipment.gpus(), report.clone())).transpose()?;
        let notifier = Notifier { dir: std::path::absolute(dir)?, report: report.clone() };
        let janitor = Janitor::start(dir, logs.clone(), report)?;
        let (outcomes, usages, calls) = (mailbox.clone(), mailbox.clone(), mailbox.clone());
        let listening =
            move |attempt, rendezvous| calls.send(Mail::Event(Event::Listening { attempt, rendezvous }));
        let using = move |attempt, usage| usages.send(Mail::Event(Event::Using { attempt, usage }));
        let finished = move |batch| outcomes.hand_in(Mail::Finished(batch));

        let (links, peers) = network.unzip();
        let services =
            Arc::new(Services::new(me.id, mailbox, store.clone(), logs.clone(), view.subscribe(), peers));
        let copies = Box::new(Copies::new(services.clone(), Handle::current()));
        let runner = Runner::new(dir, &me, equipment, store, logs, Some(copies), finished)?
            .observed_by(using)
            .heralded_by(listening);
        links.iter().for_each(|links| runner.relieve(links.lookout()));
        let ((standing, told), (end, ended)) = (watch::channel(None), watch::channel(false));
        let node = Node { services: services.clone(), standing: told, ended };
        let crew = Crew {
            runtime: Handle::current(),
            view,
            standing,
            links,
            runner,
            books,
            catalog,
            janitor,
            sensors,
            notifier,
            services,
            folder,
        };
        let run = move |site| {
            Box::new(Driver::new(site, crew, first)).run(&inbox);
            drop(inbox);
            console::flush();
            end.send_replace(true);
        };
        go.send(Box::new(run)).map_err(|_| anyhow!("it met an internal error"))?;
        Ok(node)
    }
}

impl Node {
    pub fn tell(&self, event: Event) {
        self.services.mailbox.send(Mail::Event(event));
    }

    /// Returns when the site's thread ends, and says whether that was in good order, with the books written.
    pub async fn ended(&self) -> bool {
        self.ended.clone().wait_for(|&ended| ended).await.is_ok()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.tell(Event::Halt);
    }
}

fn cannot_start(folder: &Folder) -> String {
    format!("cannot start a node in {}", folder.path().display())
}
