//! A terminal's connection with one node, which answers for the whole network.
//!
//! Every call has a stream of its own, so calls may run at once and dropping one's future abandons it.
//! Everything here needs a tokio runtime with I/O and time enabled.

mod accounts;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use ride_access::Denial;
use ride_overlay::NodeId;
use ride_site::{
    ACCOUNT_BYTES_MAX, Block, INLINE_BYTES_MAX, JobId, Kind, Linked, Reply, Request, Stored, TypedName,
};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::bridge::{blocking, read_blocking, write_blocking};
use crate::calls::{Answer, Call, Found, NEAR_BYTES_MIN, Reach, Rebuff, Seer, Services};
use crate::lesser::Lesser;
use crate::local::original::{self, Sight};
use crate::local::{self, LogReply, LogRequest};
use crate::log_reader::LogReader;
use crate::net::{CallStream, Credentials, HelloError, Mux, frame};
use crate::node::Node;
use crate::socket;
use crate::ticket::Ticket;

/// Further uploads and downloads of one client wait their turn, since each takes a thread at both ends.
const TRANSFERS_MAX: usize = 8;
/// A member looks at this many paths for one call.
const LINKS_PER_CALL_MAX: usize = 10_000;
const PIPE_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// No node answers, or the node went away during the call, or has been silent for 12 s. A whole sentence.
    #[error("{0}")]
    NoNode(String),
    /// A node answers, but not to this ticket or this protocol version. A whole sentence.
    #[error("{0}")]
    Refused(String),
    /// A node answers, but not to this caller.
    #[error("{0}")]
    Denied(Denial),
    /// The call failed, on either side. A whole sentence.
    #[error("{0}")]
    Failed(String),
}

impl From<Rebuff> for ClientError {
    fn from(rebuff: Rebuff) -> Self {
        match rebuff {
            Rebuff::Denied(denial) => Self::Denied(denial),
            Rebuff::NoNode(cause) => Self::NoNode(cause),
            Rebuff::Failed(cause) => Self::Failed(cause),
        }
    }
}

/// Cheap to clone. The connection ends with its last clone, and the node then frees the uploads that no
/// `Submit`, `Loaded` or `Add` request has claimed.
#[derive(Clone)]
pub struct Client {
    mux: Mux,
    transfers: Arc<Semaphore>,
    /// Whether the node is known to be on this machine.
    is_near: bool,
    /// If it has connected with a lesser ticket.
    lesser: Option<Lesser>,
    /// If the node is in this process.
    host: Option<(Weak<Services>, Handle)>,
}

impl Client {
    /// Connects to the node that runs on `dir`. [`default_dir`](crate::default_dir) gives the default.
    pub async fn by_dir(dir: &Path) -> Result<Self, ClientError> {
        let dir_shown = dir.display();
        match socket::connect(dir).await {
            Ok(stream) => Ok(Self::over(stream)),
            Err(error @ HelloError::Version { .. }) => {
                Err(ClientError::Refused(format!("cannot talk to the node in {dir_shown}: {error}")))
            }
            Err(error) => Err(ClientError::NoNode(format!("no node answers in {dir_shown}: {error}"))),
        }
    }

    /// Connects to a node at one of the ticket's addresses. See [`Ticket::read`].
    pub async fn by_ticket(ticket: &Ticket) -> Result<Self, ClientError> {
        let credentials = Credentials::for_terminal(ticket)
            .map_err(|error| ClientError::Failed(format!("cannot make a key for this terminal: {error}")))?;
        match credentials.dial_calls(&ticket.addresses).await {
            Ok(wire) => Ok(Self { is_near: false, lesser: ticket.lesser, ..Self::over(wire) }),
            Err(misses) if misses.refused() => {
                Err(ClientError::Refused(format!("the connection was refused: {misses}")))
            }
            Err(misses) => Err(ClientError::NoNode(format!("no node answers: {misses}"))),
        }
    }

    /// For a node in this process.
    pub(crate) fn of(node: &Node) -> Self {
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        tokio::spawn(node.services.clone().serve(far));
        Self { host: Some((Arc::downgrade(&node.services), Handle::current())), ..Self::over(near) }
    }

    pub(crate) fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let (mux, transfers) = (Mux::caller(stream), Arc::new(Semaphore::new(TRANSFERS_MAX)));
        Self { mux, transfers, is_near: true, lesser: None, host: None }
    }

    pub async fn request(&self, request: Request) -> Result<Reply, ClientError> {
        match hear(&mut self.begin(&Call::Request(request)).await?).await? {
            Ok(reply) => Ok(reply),
            Err(Rebuff::Denied(denial)) => Ok(Reply::Denied(denial)),
            Err(Rebuff::NoNode(cause)) => Ok(Reply::NoMajority(cause)),
            Err(Rebuff::Failed(cause)) => Err(ClientError::Failed(cause)),
        }
    }

    /// A ticket with the addresses of the present members, voters first, for moving to another node when this
    /// one is lost. It allows what this client's does. An embedded node has none.
    pub async fn ticket(&self) -> Result<Option<Ticket>, ClientError> {
        let ticket: Option<Ticket> = answer(&mut self.begin(&Call::Ticket).await?).await?;
        Ok(ticket.map(|ticket| Ticket { lesser: self.lesser, ..ticket }))
    }

    /// A file or folder as a block: inline if it is small, else in the node's store.
    pub async fn upload(&self, path: &Path) -> Result<Block, ClientError> {
        let _turn = self.transfers.acquire().await;
        let source = path.to_owned();
        if let Ok(Some(block)) = blocking(move || read_inline(&source)).await {
            return Ok(block);
        }
        let mut stream = self.begin(&Call::Upload).await?;
        let source = path.to_owned();
        let (mut stream, packed) = blocking(move || {
            let packed = write_blocking(&mut stream.io, |writer| local::pack(&source, writer));
            Ok((stream, packed))
        })
        .await
        .map_err(failed)?;
        match packed {
            // The node stopped reading, and its answer says why.
            Err(error) if !error.stream_broke => Err(failed(error.cause)),
            _ => answer(&mut stream).await,
        }
    }

    /// Files or folders as linked blocks, each with whether any member sees it. It reads none of their bytes.
    /// For a token none does, since a member would read them with its own rights.
    pub async fn link(&self, paths: Vec<PathBuf>) -> Result<Vec<(Arc<Linked>, bool)>, ClientError> {
        let describe = move || paths.iter().map(|path| original::describe(path).map(Arc::new)).collect();
        let links: Vec<_> = blocking(describe).await.map_err(failed)?;
        if self.lesser.is_some() {
            return Ok(links.into_iter().map(|linked| (linked, false)).collect());
        }
        let mut seen = Vec::with_capacity(links.len());
        for some in links.chunks(LINKS_PER_CALL_MAX) {
            seen.extend(self.seers(some).await?.iter().map(|seer| matches!(seer, Seer::At(_))));
        }
        Ok(links.into_iter().zip(seen).collect())
    }

    /// Writes a file's bytes, or a folder as a tar archive. The digest is checked at the end.
    pub async fn download(
        &self,
        block: &Block,
        mut writer: impl Write + Send + 'static,
    ) -> Result<(), ClientError> {
        match block.clone() {
            Block::Inline { bytes, .. } => {
                blocking(move || writer.write_all(&bytes).and_then(|()| writer.flush())).await.map_err(failed)
            }
            Block::Stored(stored) => {
                self.receive(stored, move |stored, reader| {
                    local::unpack_to_writer(stored, reader, &mut writer)?;
                    writer.flush()
                })
                .await
            }
            Block::Linked(linked) => {
                self.receive_linked(linked, |_, reader| local::unpack_linked_to_writer(reader, writer)).await
            }
        }
    }

    /// Puts a block at `path` whole or not at all, in place of what was there, and makes missing parents.
    pub async fn save(&self, block: &Block, path: &Path) -> Result<(), ClientError> {
        let path = path.to_owned();
        match block.clone() {
            Block::Inline { bytes, executable } => {
                let _turn = self.transfers.acquire().await;
                blocking(move || local::unpack_inline(&bytes, executable, &path)).await.map_err(failed)
            }
            Block::Stored(stored) if self.save_from_store(&stored, &path).await? => Ok(()),
            Block::Stored(stored) => {
                self.receive(stored, move |stored, reader| local::unpack(stored, reader, &path)).await
            }
            Block::Linked(linked) => {
                self.receive_linked(linked, move |linked, reader| local::unpack_linked(linked, reader, &path))
                    .await
            }
        }
    }

    /// The output of a job's closures, or of the one that makes `name`, from all members.
    pub async fn logs(
        &self,
        job: JobId,
        name: Option<TypedName>,
        follow: bool,
    ) -> Result<LogReader, ClientError> {
        Ok(LogReader::start(self.clone(), job, name, follow))
    }

    pub(crate) async fn logs_of(&self, member: NodeId, request: LogRequest) -> Result<LogReply, ClientError> {
        found(&mut self.begin(&Call::Logs { member, request, reach: Reach::Relayed }).await?).await
    }

    pub(crate) async fn members(&self) -> Result<Vec<NodeId>, ClientError> {
        answer(&mut self.begin(&Call::Members).await?).await
    }

    /// Makes any call, and tells only whether the node has taken it.
    #[cfg(test)]
    pub(crate) async fn offer(&self, call: &Call) -> Result<(), ClientError> {
        match hear::<()>(&mut self.begin(call).await?).await {
            Ok(Err(rebuff)) => Err(rebuff.into()),
            Err(lost @ ClientError::NoNode(_)) => Err(lost),
            _ => Ok(()),
        }
    }

    async fn begin(&self, call: &Call) -> Result<CallStream, ClientError> {
        let call = frame::encode(call).map_err(failed)?;
        // The node would stop reading, which looks like its loss.
        if self.lesser.is_some() && call.len() > ACCOUNT_BYTES_MAX {
            let limit = ACCOUNT_BYTES_MAX >> 20;
            return Err(ClientError::Refused(format!("an account's request may have at most {limit} MiB")));
        }
        let mut stream = self.mux.open().await.map_err(gone)?;
        frame::send_encoded(&mut stream.io, &call).await.map_err(gone)?;
        Ok(stream)
    }

    async fn seers(&self, links: &[Arc<Linked>]) -> Result<Vec<Seer>, ClientError> {
        let seers: Vec<_> = answer(&mut self.begin(&Call::Seers(links.to_vec())).await?).await?;
        match seers.len() == links.len() {
            true => Ok(seers),
            false => Err(misfit()),
        }
    }

    /// Tells whether a file could be copied straight from the node's store. If not, its stream will tell why.
    async fn save_from_store(&self, stored: &Arc<Stored>, path: &Path) -> Result<bool, ClientError> {
        if !self.is_near || stored.kind == Kind::Folder || stored.size < NEAR_BYTES_MIN {
            return Ok(false);
        }
        let _turn = self.transfers.acquire().await;
        let mut stream = self.begin(&Call::Locate { stored: stored.clone(), reach: Reach::Here }).await?;
        let Ok(source) = answer::<Found<PathBuf>>(&mut stream).await? else { return Ok(false) };
        let (stored, path) = (stored.clone(), path.to_owned());
        Ok(blocking(move || local::unpack_file(&stored, &source, &path)).await.is_ok())
    }

    /// Reads it on this machine if it is here, and else at a member.
    async fn receive_linked(
        &self,
        linked: Arc<Linked>,
        take: impl FnOnce(&Linked, &mut dyn Read) -> io::Result<()> + Send + 'static,
    ) -> Result<(), ClientError> {
        let _turn = self.transfers.acquire().await;
        let wanted = linked.clone();
        if blocking(move || Ok(original::look(&wanted))).await.map_err(failed)? == Sight::Same {
            return blocking(move || original::read(&linked, |reader| take(&linked, reader)))
                .await
                .map_err(failed);
        }
        let member = match self.seers(std::slice::from_ref(&linked)).await?[0] {
            Seer::At(member) => member,
            none => return Err(ClientError::Failed(none.complaint(&linked))),
        };
        let mut stream =
            self.begin(&Call::Original { member, linked: linked.clone(), reach: Reach::Relayed }).await?;
        found::<()>(&mut stream).await?;
        let Err(error) = blocking(move || take(&linked, &mut read_blocking(&mut stream.io))).await else {
            return Ok(());
        };
        answer::<()>(&mut self.begin(&Call::Ping).await?).await?;
        Err(failed(error))
    }

    async fn receive(
        &self,
        stored: Arc<Stored>,
        take: impl FnOnce(&Stored, &mut dyn Read) -> io::Result<()> + Send + 'static,
    ) -> Result<(), ClientError> {
        let _turn = self.transfers.acquire().await;
        let mut stream = self.begin(&Call::Block { stored: stored.clone(), reach: Reach::Relayed }).await?;
        found::<()>(&mut stream).await?;
        let wanted = stored.clone();
        let Err(error) = blocking(move || take(&wanted, &mut read_blocking(&mut stream.io))).await else {
            return Ok(());
        };
        if error.kind() == io::ErrorKind::InvalidData {
            found::<()>(&mut self.begin(&Call::Doubt { stored, reach: Reach::Relayed }).await?).await?;
        } else {
            // A stream that is cut short looks the same whether the holder or the asked node went away.
            answer::<()>(&mut self.begin(&Call::Ping).await?).await?;
        }
        Err(failed(error))
    }
}

async fn answer<T: DeserializeOwned>(stream: &mut CallStream) -> Result<T, ClientError> {
    Ok(hear(stream).await??)
}

async fn hear<T: DeserializeOwned>(stream: &mut CallStream) -> Result<Result<T, Rebuff>, ClientError> {
    match frame::receive(&mut stream.io, frame::BYTES_MAX).await {
        Ok(Answer::Given(value)) => Ok(Ok(value)),
        Ok(Answer::Failed(cause)) => Ok(Err(Rebuff::Failed(cause))),
        Ok(Answer::Rebuffed(rebuff)) => Ok(Err(rebuff)),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(failed(error)),
        Err(error) => Err(gone(error)),
    }
}

async fn found<T: DeserializeOwned>(stream: &mut CallStream) -> Result<T, ClientError> {
    answer::<Found<T>>(stream).await?.map_err(ClientError::Failed)
}

/// Spares a small file the trip to the node. Whatever this cannot read is left to `pack`, which says why.
fn read_inline(path: &Path) -> io::Result<Option<Block>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > INLINE_BYTES_MAX as u64 {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(INLINE_BYTES_MAX + 1);
    File::open(path)?.take(INLINE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    let executable = metadata.permissions().mode() & 0o100 != 0;
    Ok((bytes.len() <= INLINE_BYTES_MAX).then(|| Block::Inline { bytes: bytes[..].into(), executable }))
}

fn failed(error: io::Error) -> ClientError {
    ClientError::Failed(error.to_string())
}

fn misfit() -> ClientError {
    ClientError::Failed("the node's answer does not fit the call".into())
}

fn gone(_: io::Error) -> ClientError {
    ClientError::NoNode("the node no longer answers: it closed the connection or fell silent".into())
}
