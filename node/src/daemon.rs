//! A node on the network: it opens its port and socket, founds, joins or rejoins its network, and serves.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use ride_overlay::Member;
use ride_site::{Config, Event, JobId, Tuning};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::equipment::Equipment;
use crate::folder::{Folder, Network, ticket_path};
use crate::mailbox::Mail;
use crate::net::address::{self, Listen};
use crate::net::{Contact, Credentials, Door, LinkEvent, Links, Peers, Post, SeekError, Visitor};
use crate::node::{Channels, FIRST_CLUSTER, Node, Opened};
use crate::seeker::{Seeker, is_member};
use crate::ticket::{Secret, Ticket};
use crate::volunteer::{self, Pledge};
use crate::{console, socket};

/// How long a node that could only dial out puts off its start, to learn whether that is still so.
const RECHECK_TIME_MAX: Duration = Duration::from_secs(4);

pub struct Options {
    pub ticket: Option<Ticket>,
    pub dir: PathBuf,
    pub listen: Listen,
    pub slots: u32,
    /// `None` means the one that the folder remembers, else the next field's, else cluster-0, whatever it is called.
    pub cluster: Option<String>,
    pub allocation_cluster: Option<String>,
    /// The end of its lifetime.
    pub ends: Option<Instant>,
    pub idle_exit: Option<Duration>,
    pub tags: Vec<String>,
    pub equipment: Arc<Equipment>,
    pub first_job: JobId,
    pub inherit: Vec<PathBuf>,
    pub take_over: bool,
    pub sockets_only: bool,
    pub tuning: Tuning,
}

pub struct Daemon {
    pub node: Node,
    pub me: Member,
    pub folder: Folder,
    pub entry: Entry,
    secret: Secret,
    /// Tells if a first join has lost its contact and finds no other.
    gave_up: oneshot::Receiver<SeekError>,
    tasks: JoinSet<()>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    Founded,
    Joined,
    Rejoined,
}

/// An open port, and what goes with its network's secret.
struct Port {
    peers: Arc<Peers>,
    links: Links,
    callers: mpsc::UnboundedReceiver<Visitor>,
    tasks: JoinSet<()>,
}

impl Daemon {
    /// Returns once the site runs and terminals are answered. Only a first join waits for another node.
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        crate::check_pid_namespace()?;
        let dir = options.dir.clone();
        let mut folder = spawn_blocking(move || Folder::open(&dir)).await??;
        let listener = options.listen.bind(folder.state.port).await?;
        let bound = listener.local_addr()?;
        let addresses = address::advertised(bound).context("cannot list this machine's addresses")?;
        // Terminals that come early wait in its queue until the site runs.
        let socket = socket::listen(folder.path())
            .with_context(|| format!("cannot make a socket in {}", folder.path().display()))?;
        folder.state.port = bound.port();
        fs::remove_file(ticket_path(folder.path())).ok();

        let channels = Channels::new();
        let given = options.ticket.as_ref();
        let known = folder.state.network.clone();
        let known = known.filter(|known| given.is_none_or(|given| given.secret == known.ticket.secret));
        if options.take_over && known.is_none() {
            bail!("cannot take over: {} does not remember the network", folder.path().display());
        }
        let ticket = match (given, &known) {
            (Some(given), Some(known)) => Some(given.clone().and(&known.ticket.addresses)),
            (given, known) => given.or(known.as_ref().map(|known| &known.ticket)).cloned(),
        };

        let mut contact = None;
        let (port, opened, network) = match ticket.filter(|ticket| !ticket.addresses.is_empty()) {
            Some(ticket) => {
                let port = Port::open(listener, &folder, &ticket.secret, &options, &channels)?;
                let seek = || port.peers.seek(&ticket.addresses, &addresses);
                let network = match known {
                    None => {
                        let Contact { first_cluster, dialled_back, .. } = contact.insert(seek().await?);
                        // Only now, so that a wrong ticket leaves the folder as it was.
                        folder.set_network_aside().context("cannot move the last network's data aside")?;
                        let cluster = options.allocation_cluster.as_ref().unwrap_or(first_cluster).clone();
                        Network { ticket, cluster, dials_only: !*dialled_back }
                    }
                    Some(known) if known.dials_only => {
                        contact = timeout(RECHECK_TIME_MAX, seek()).await.ok().and_then(Result::ok);
                        let dials_only = contact.as_ref().is_none_or(|contact| !contact.dialled_back);
                        Network { ticket, dials_only, ..known }
                    }
                    Some(known) => Network { ticket, ..known },
                };
                let opened =
                    open(&folder, &options, &addresses, &network.cluster, network.dials_only).await?;
                (port, opened, network)
            }
            None => {
                let cluster =
                    known.as_ref().map(|known| &known.cluster).or(options.allocation_cluster.as_ref());
                let cluster = cluster.map_or(FIRST_CLUSTER, String::as_str);
                let opened = open(&folder, &options, &addresses, cluster, false).await?;
                let network = choose_own_network(known, &opened, &folder)?;
                (Port::open(listener, &folder, &network.ticket.secret, &options, &channels)?, opened, network)
            }
        };

        let (entry, first) = match &contact {
            _ if !opened.remembers_a_network && network.ticket.addresses.is_empty() => {
                (Entry::Founded, opened.founding())
            }
            contact => (
                if opened.remembers_a_network { Entry::Rejoined } else { Entry::Joined },
                contact.as_ref().map(|contact| Event::Join { contact: contact.id }),
            ),
        };
        let Ticket { secret, addresses: leads, .. } = network.ticket.clone();
        folder.state.network = Some(Network { cluster: opened.me.cluster.clone(), ..network });
        fs::remove_file(Pledge::path(folder.path())).ok();

        let (me, Port { peers, links, callers, mut tasks }) = (opened.me.clone(), port);
        let node = opened.start(&folder, channels, Some((links, peers.clone())), first).await?;
        tasks.spawn(socket::serve(socket, node.services.clone()));
        tasks.spawn(node.services.clone().serve_all(callers));
        if me.dials_only {
            console::tell(
                "No member can dial this node, so it only dials out, and is reached through the voters.",
            );
            tasks.spawn(node.services.clone().stand_by());
        }
        let (give_up, gave_up) = oneshot::channel();
        if !leads.is_empty() && !options.take_over {
            let seeker = Seeker {
                me: me.clone(),
                folder: folder.clone(),
                peers,
                services: node.services.clone(),
                standing: node.standing.clone(),
                leads,
                give_up: (entry == Entry::Joined).then_some(give_up),
            };
            tasks.spawn(seeker.run(contact.is_some()));
        }
        Ok(Self { node, me, folder, entry, secret, gave_up, tasks })
    }

    /// Returns once the node is a member and has written its ticket. Only a first join gives up. Call it once.
    pub async fn admitted(&mut self) -> anyhow::Result<Ticket> {
        let mut standing = self.node.standing.clone();
        let member = async { standing.wait_for(is_member).await.is_ok() };
        tokio::select! {
            member = member => anyhow::ensure!(member, "the node stopped before it was a member"),
            Ok(error) = &mut self.gave_up => return Err(error.into()),
        }
        let (mut views, folder) = (self.node.services.view.clone(), self.folder.clone());
        let (me, secret) = (self.me.clone(), self.secret.clone());
        let ticket = move |view: &Option<Arc<_>>| Ticket::of_node(secret.clone(), &me, view.as_deref());
        let write = move |ticket: Ticket| {
            let folder = folder.clone();
            async move { spawn_blocking(move || folder.write_ticket(&ticket)).await? }
        };
        let first = ticket(&views.borrow_and_update());
        write(first.clone()).await?;
        let mut written = first.clone();
        self.tasks.spawn(async move {
            while views.changed().await.is_ok() {
                let latest = ticket(&views.borrow_and_update());
                if std::mem::replace(&mut written, latest.clone()) != latest
                    && let Err(error) = write(latest).await
                {
                    tracing::warn!("{error:#}");
                }
            }
        });
        Ok(first)
    }

    /// Waits for the site to end, after [`Event::Leave`] or [`Event::Halt`], and closes the socket and the port.
    /// Returns whether it ended in good order.
    pub async fn close(mut self) -> bool {
        let orderly = self.node.ended().await;
        socket::remove(self.folder.path());
        self.tasks.shutdown().await;
        orderly
    }
}

impl Port {
    fn open(
        listener: TcpListener,
        folder: &Folder,
        secret: &Secret,
        options: &Options,
        channels: &Channels,
    ) -> anyhow::Result<Self> {
        let mut peers = Peers::new(Credentials::new(&folder.key()?, secret.clone())?);
        peers.uses_only_sockets = options.sockets_only;
        let peers = Arc::new(peers);
        let mailbox = channels.mailbox.clone();
        let post: Post = Arc::new(move |event| match event {
            LinkEvent::Frame { ref bytes, .. } => {
                let length = bytes.len();
                mailbox.take_packet(Mail::Link(event), length)
            }
            _ => mailbox.send(Mail::Link(event)),
        });
        let (door, callers) = Door::new(peers.clone(), channels.view.subscribe(), post.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(door.serve(listener));
        Ok(Self { links: Links::new(peers.clone(), post)?, peers, callers, tasks })
    }
}

async fn open(
    folder: &Folder,
    options: &Options,
    addresses: &[SocketAddr],
    default_cluster: &str,
    dials_only: bool,
) -> anyhow::Result<Opened> {
    let me = Member {
        tags: options.tags.clone(),
        addresses: addresses.iter().map(SocketAddr::to_string).collect(),
        dials_only,
        lifetime: options.ends.map(|end| end.saturating_duration_since(Instant::now())),
        idle_exit: options.idle_exit,
        ..folder.member(options.cluster.as_deref().unwrap_or(default_cluster), options.slots)?
    };
    let Options { first_job, take_over, .. } = *options;
    let (platform, Secret(secret), tuning) =
        (volunteer::platform(), Secret::random()?, options.tuning.clone());
    let config = Config { first_job, take_over, platform, secret, tuning, ..Config::new(me) };
    Opened::new(folder, config, options.equipment.clone(), &options.inherit).await
}

/// For a node that has nobody to join. One whose books have lost its network founds another, with a new secret,
/// since the old one may live on without it.
fn choose_own_network(known: Option<Network>, opened: &Opened, folder: &Folder) -> anyhow::Result<Network> {
    match known {
        Some(known) if opened.remembers_a_network => return Ok(known),
        Some(_) => console::tell(format!(
            "warning: in {}: the books no longer tell of this node's network, so it founds a new one",
            folder.path().display()
        )),
        None => {}
    }
    let ticket = Ticket::new(Secret::random()?);
    Ok(Network { ticket, cluster: opened.me.cluster.clone(), dials_only: false })
}
