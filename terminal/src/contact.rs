//! A terminal's contact with a network: one node at a time, and another when that one fails it.
//!
//! Every request is safe to repeat at any member, so to move is to connect and to make the call again.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::{self, Stream};
use ride_access::Denial;
use ride_node::{Client, Ticket, ticket_path};
use ride_overlay::View;
use ride_site::{Reply, Request};

use crate::error::{Error, Exit, Result};
use crate::{output, text};

/// How long a terminal tries while no node answers. A network that starts again carries on with its jobs.
const SILENCE_MAX: Duration = Duration::from_secs(600);
/// The same for a network of one node, where no answer most likely means that its user has stopped it.
const LONE_SILENCE_MAX: Duration = Duration::from_secs(10);
/// How long a search goes on before it has anything to tell. A node takes 2 s to say that it has no majority.
const VERDICT_TIME: Duration = Duration::from_secs(3);
const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_INTERVAL_MIN: Duration = Duration::from_millis(100);
const RETRY_INTERVAL_MAX: Duration = Duration::from_secs(2);
/// By then, a node that is still there has answered again.
const ANSWER_AGE_MAX: Duration = Duration::from_secs(8);
/// How many of the members' addresses are tried.
const ADDRESSES_MAX: usize = 64;

/// Cheap to clone. Clones move together.
#[derive(Clone)]
pub struct Contact {
    shared: Arc<Shared>,
    patience: Patience,
}

/// What a call does when its node is gone or has no majority.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It fails.
    None,
    /// It moves, and waits for a node to answer. It fails if none that answers has a majority.
    ForNode,
    /// It moves, and waits for a majority as long as any node answers.
    ForMajority,
}

/// How to reach a node.
#[derive(Clone)]
pub enum Way {
    Dir(PathBuf),
    Ticket(Ticket),
}

struct Shared {
    /// Those that the user gave, or the folders of a run's nodes.
    ways: Vec<Way>,
    state: Mutex<State>,
    /// Held by the one call that looks for another node.
    search: tokio::sync::Mutex<()>,
}

struct State {
    client: Client,
    /// How often `client` has been replaced.
    moves: u64,
    /// The members' addresses, as last heard.
    ticket: Option<Ticket>,
    has_others: bool,
    refreshing: bool,
    /// When the search for another node began, while there is one.
    adrift_since: Option<Instant>,
    /// Why it last moved. A fault that every member reports would be told again and again.
    last_cause: Option<String>,
}

/// What one try of one way found.
enum Sounding {
    Fit(Client),
    NoMajority(String),
    Denied(Denial),
    Silent,
}

impl Way {
    pub async fn connect(&self) -> Result<Client> {
        Ok(match self {
            Self::Dir(dir) => Client::by_dir(dir).await?,
            Self::Ticket(ticket) => Client::by_ticket(ticket).await?,
        })
    }

    /// A node's folder has the voters' addresses up to the node's last moment.
    fn ticket(&self) -> Option<Ticket> {
        match self {
            Self::Dir(dir) => std::fs::read_to_string(ticket_path(dir)).ok()?.parse().ok(),
            Self::Ticket(ticket) => Some(ticket.clone()),
        }
    }

    /// Tries again and again, each way at its own pace, since some take long to fail. `reached` gets the time of
    /// each connection.
    fn soundings(self, reached: &Cell<Option<Instant>>) -> impl Stream<Item = Sounding> + Unpin {
        Box::pin(stream::unfold((self, Duration::ZERO), move |(way, pause)| async move {
            tokio::time::sleep(pause).await;
            let sounding = match way.connect().await.inspect(|_| reached.set(Some(Instant::now()))) {
                Ok(client) => match client.request(Request::Nodes).await {
                    Ok(Reply::Nodes(_)) => Sounding::Fit(client),
                    Ok(Reply::NoMajority(why)) => Sounding::NoMajority(why),
                    Ok(Reply::Denied(denial)) => Sounding::Denied(denial),
                    _ => Sounding::Silent,
                },
                Err(_) => Sounding::Silent,
            };
            Some((sounding, (way, (pause * 2).clamp(RETRY_INTERVAL_MIN, RETRY_INTERVAL_MAX))))
        }))
    }
}

impl Contact {
    /// `client` is connected by one of the `ways`.
    pub fn new(client: Client, ways: Vec<Way>) -> Self {
        let has_others = ways.len() > 1;
        let state = State {
            client,
            moves: 0,
            ticket: None,
            has_others,
            refreshing: false,
            adrift_since: None,
            last_cause: None,
        };
        let shared = Shared { ways, state: Mutex::new(state), search: tokio::sync::Mutex::new(()) };
        Self { shared: Arc::new(shared), patience: Patience::None }
    }

    /// One that has nowhere to move to.
    pub fn only(client: Client) -> Self {
        Self::new(client, Vec::new())
    }

    /// The same contact, for calls that outlast their node. From now on it keeps up with the members' addresses.
    pub async fn with(&self, patience: Patience) -> Self {
        if !std::mem::replace(&mut self.shared.state().refreshing, true) {
            let ticket = self.shared.refresh_ticket().await;
            tokio::spawn(keep_fresh(Arc::downgrade(&self.shared), ticket));
        }
        Self { shared: self.shared.clone(), patience }
    }

    pub fn client(&self) -> Client {
        self.shared.state().client.clone()
    }

    /// For how long it has been looking for another node.
    pub fn adrift(&self) -> Duration {
        self.shared.state().adrift_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Never gives [`Reply::NoMajority`] or [`Reply::Denied`].
    pub async fn request(&self, request: Request) -> Result<Reply> {
        self.call(async |client| ask(client, request.clone()).await).await
    }

    pub async fn view(&self) -> Result<Arc<View>> {
        match self.request(Request::Nodes).await? {
            Reply::Nodes(view) => Ok(view),
            other => Err(Error::from_reply(other)),
        }
    }

    /// Makes calls that belong together on one node, such as an upload and the request that claims it.
    pub async fn call<T>(&self, mut calls: impl AsyncFnMut(&Client) -> Result<T>) -> Result<T> {
        let mut pause = Duration::ZERO;
        loop {
            let (client, moves) = {
                let state = self.shared.state();
                (state.client.clone(), state.moves)
            };
            let began = Instant::now();
            match calls(&client).await {
                Err(error) if error.exit == Exit::NoNode && self.patience != Patience::None => {
                    // A node that passes for fit and fails every call must not make this spin.
                    pause = if began.elapsed() > RETRY_INTERVAL_MAX { Duration::ZERO } else { pause };
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).clamp(RETRY_INTERVAL_MIN, RETRY_INTERVAL_MAX);
                    self.move_on(moves, error).await?;
                }
                outcome => return outcome,
            }
        }
    }

    /// Replaces the client that failed with `cause`, unless another call already has.
    async fn move_on(&self, moves: u64, cause: Error) -> Result<()> {
        let _search = self.shared.search.lock().await;
        let (ways, has_others) = {
            let mut state = self.shared.state();
            if state.moves != moves {
                return Ok(());
            }
            state.adrift_since = Some(Instant::now());
            (self.shared.ways_now(&state), state.has_others)
        };
        let silence_max = if has_others { SILENCE_MAX } else { LONE_SILENCE_MAX };
        let reached = Cell::new(None);
        let mut soundings = stream::select_all(ways.into_iter().map(|way| way.soundings(&reached)));
        let (began, mut last_answer, mut minority) = (Instant::now(), Instant::now(), None);
        let (mut told_of_silence, mut told_of_minority) = (false, false);
        let client = loop {
            match tokio::time::timeout(RETRY_INTERVAL_MIN, soundings.next()).await {
                Ok(Some(Sounding::Fit(client))) => break client,
                Ok(Some(Sounding::Denied(denial))) => return Err(denial.into()),
                Ok(Some(Sounding::NoMajority(why))) => (last_answer, minority) = (Instant::now(), Some(why)),
                _ => {}
            }
            minority.take_if(|_| last_answer.elapsed() > ANSWER_AGE_MAX);
            match &minority {
                _ if last_answer.elapsed() > silence_max => {
                    let waited = text::whole_duration(silence_max);
                    return Err(cause.advise(format!("no node has answered for {waited}")));
                }
                _ if began.elapsed() < VERDICT_TIME => {}
                Some(why) if self.patience == Patience::ForNode => return Err(Error::no_node(why)),
                Some(why) if !std::mem::replace(&mut told_of_minority, true) => {
                    output::note(&Error::no_node(why).advise("this terminal keeps waiting").to_string());
                }
                // A node takes a while to notice that it has no majority.
                None if reached.get().is_some_and(|at| at.elapsed() < ANSWER_AGE_MAX) => {}
                None if !std::mem::replace(&mut told_of_silence, true) => {
                    let limit = text::whole_duration(silence_max);
                    output::note(&format!("no node answers; this terminal keeps trying for {limit}"));
                }
                _ => {}
            }
        };
        let mut state = self.shared.state();
        let last_cause = state.last_cause.replace(cause.to_string());
        if told_of_minority || told_of_silence {
            output::note("the network answers again");
        } else if has_others && last_cause != state.last_cause {
            output::note(&cause.advise("this terminal has moved to another member").to_string());
        }
        (state.client, state.moves, state.adrift_since) = (client, moves + 1, None);
        Ok(())
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Every way that is known, with one address in each ticket.
    fn ways_now(&self, state: &State) -> Vec<Way> {
        let mut ways: Vec<_> = self.ways.iter().filter(|way| matches!(way, Way::Dir(_))).cloned().collect();
        let mut tickets = Vec::new();
        for ticket in self.ways.iter().take(1).filter_map(Way::ticket).chain(state.ticket.clone()) {
            let is_new = |one: &Ticket| !tickets.contains(one);
            let more: Vec<_> = ticket.split().into_iter().filter(is_new).take(ADDRESSES_MAX).collect();
            tickets.extend(more);
        }
        ways.extend(tickets.into_iter().map(Way::Ticket));
        ways
    }

    /// If the node fails this, the terminal's other calls notice too, and move.
    async fn refresh_ticket(&self) -> Option<Ticket> {
        let client = self.state().client.clone();
        let ticket = client.ticket().await.ok()??;
        self.state().ticket = Some(ticket.clone());
        Some(ticket)
    }
}

/// One request to one node.
pub async fn ask(client: &Client, request: Request) -> Result<Reply> {
    match client.request(request).await? {
        reply @ (Reply::NoMajority(_) | Reply::Denied(_)) => Err(Error::from_reply(reply)),
        reply => Ok(reply),
    }
}

async fn keep_fresh(shared: Weak<Shared>, mut first: Option<Ticket>) {
    // The ticket as of which the members were counted. A view is too large to ask for each time.
    let mut counted = None;
    while let Some(shared) = shared.upgrade() {
        let ticket = if first.is_some() { first.take() } else { shared.refresh_ticket().await };
        let client = shared.state().client.clone();
        if ticket.is_some()
            && ticket != counted
            && let Ok(reply) = client.request(Request::Nodes).await
        {
            let is_alone =
                matches!(reply, Reply::Nodes(view) if view.members().len().max(view.voters().len()) == 1);
            (shared.state().has_others, counted) = (!is_alone, ticket);
        }
        drop((shared, client));
        tokio::time::sleep(REFRESH_INTERVAL).await;
    }
}
