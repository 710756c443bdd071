//! A node on the network: it opens its port and socket, finds a member or founds the network, and serves.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use ride_overlay::Member;
use ride_site::JobId;
use tokio::task::JoinSet;

use crate::driver::Mail;
use crate::folder::{self, Folder, ticket_path};
use crate::net::address::{self, Listen};
use crate::net::{Credentials, Door, Links, Peers, Post, seek};
use crate::node::{Channels, FIRST_CLUSTER, Node, Parts};
use crate::socket;
use crate::ticket::{Secret, Ticket};

const ADMISSION_TIME_MAX: Duration = Duration::from_secs(60);

pub struct Options {
    pub ticket: Option<Ticket>,
    pub dir: PathBuf,
    pub listen: Listen,
    pub slots: u32,
    /// `None` means cluster-0, whatever it is called.
    pub cluster: Option<String>,
    pub tags: Vec<String>,
    pub first_job: JobId,
}

pub struct Daemon {
    pub node: Node,
    pub me: Member,
    pub ticket: Ticket,
    pub dir: PathBuf,
    pub founded: bool,
    tasks: JoinSet<()>,
}

impl Daemon {
    /// Returns once the node is a member and has written its ticket.
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        let Options { ticket, dir, listen, slots, cluster, tags, first_job } = options;
        let mut folder = tokio::task::spawn_blocking(move || Folder::open(&dir)).await??;
        let dir = folder.path().to_owned();
        let listener = listen.bind(folder.state.port).await?;
        let bound = listener.local_addr()?;
        let addresses = address::advertised(bound).context("cannot list this machine's addresses")?;
        // Terminals that come early wait in its queue until the node is a member.
        let socket =
            socket::listen(&dir).with_context(|| format!("cannot make a socket in {}", dir.display()))?;
        // A start that fails must not repeat a boot number that a member has seen.
        folder.state.port = bound.port();
        folder.save()?;
        fs::remove_file(ticket_path(&dir)).ok();

        let (network, may_found) = choose_network(ticket, folder.state.network.as_ref(), &addresses)?;
        let credentials = Arc::new(Credentials::new(&folder.key()?, network.secret.clone())?);
        let channels = Channels::new();
        let mailbox = channels.mailbox.clone();
        let post: Post = Arc::new(move |event| drop(mailbox.send(Mail::Link(event))));
        let boot = folder.state.boot;
        let (door, mut callers) =
            Door::new(credentials.clone(), boot, channels.view.subscribe(), post.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(door.clone().serve(listener));
        let contact = seek(&door, &network.addresses, may_found).await?;

        let ticket = Ticket { secret: network.secret.clone(), addresses };
        adopt_network(&mut folder, network)?;
        let first_cluster = contact.as_ref().map_or(FIRST_CLUSTER, |contact| &contact.first_cluster);
        let me = Member {
            tags,
            addresses: ticket.addresses.iter().map(SocketAddr::to_string).collect(),
            ..folder.member(cluster.unwrap_or_else(|| first_cluster.into()), slots)?
        };
        let network = Some((Links::new(credentials.clone(), boot, post), Peers::new(credentials)));
        let contact = contact.map(|contact| contact.id);
        let node =
            Node::start(Parts { folder, me: me.clone(), first_job, channels, network, contact }).await?;

        let mut view = node.services.view.clone();
        if !matches!(
            tokio::time::timeout(ADMISSION_TIME_MAX, view.wait_for(Option::is_some)).await,
            Ok(Ok(_))
        ) {
            node.leave().await;
            bail!("cannot join: a member answered, but the network did not admit this node");
        }
        tasks.spawn(socket::serve(socket, node.services.clone()));
        let services = node.services.clone();
        tasks.spawn(async move {
            let mut sessions = JoinSet::new();
            while let Some(wire) = callers.recv().await {
                while sessions.try_join_next().is_some() {}
                sessions.spawn(services.clone().serve(wire));
            }
        });
        folder::write_ticket(&dir, &ticket)?;
        Ok(Self { node, me, ticket, dir, founded: contact.is_none(), tasks })
    }

    /// Returns once the network has been told, the records are stored, and the port is closed.
    pub async fn leave(mut self) {
        socket::remove(&self.dir);
        self.node.leave().await;
        self.tasks.shutdown().await;
    }
}

/// The secret and the addresses to try, and whether to found the network if no member answers.
fn choose_network(
    given: Option<Ticket>,
    remembered: Option<&Ticket>,
    own: &[SocketAddr],
) -> anyhow::Result<(Ticket, bool)> {
    Ok(match (given, remembered) {
        (None, None) => (Ticket { secret: Secret::random()?, addresses: Vec::new() }, true),
        (None, Some(remembered)) => (remembered.clone(), true),
        // A founder's own ticket is often still in `$RIDE_TICKET` when it starts again.
        (Some(given), Some(remembered)) if given.secret == remembered.secret && given.addresses == own => {
            (remembered.clone(), true)
        }
        (Some(mut given), remembered) => {
            let same = remembered.filter(|remembered| remembered.secret == given.secret);
            let mut more = same.map_or_else(Vec::new, |same| same.addresses.clone());
            more.retain(|address| !given.addresses.contains(address));
            given.addresses.extend(more);
            (given, false)
        }
    })
}

/// Called once a member has proved the secret, so that a wrong ticket leaves the folder as it was.
fn adopt_network(folder: &mut Folder, network: Ticket) -> anyhow::Result<()> {
    if folder.state.network.as_ref().is_some_and(|old| old.secret != network.secret)
        && let Some(aside) = folder.set_jobs_aside().context("cannot move the last network's jobs aside")?
    {
        tracing::warn!("this is another network: the last one's jobs were moved to {}", aside.display());
    }
    folder.state.network = Some(network);
    Ok(())
}
