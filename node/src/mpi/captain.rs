//! The code on the first node.
//!
//! It gives a verdict only once every mate has answered after the launcher's end. So ranks that failed because a node was
//! lost are never taken for the program's failure.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use futures::future::{Fuse, FusedFuture, FutureExt};
use futures::stream::{self, LocalBoxStream, SelectAll};
use ride_executors::End;
use ride_site::{Gang, codec};
use tokio::io::{AsyncRead, AsyncReadExt, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::channel::{self, Arrival, Channel, Command, FRAME_BYTES_MAX, Word};
use super::folder::Folder;
use super::ranks::{self, Ground};
use super::{Briefing, FILES, FRAME_MARK, Invocation, SCRATCH, STREAMS, launcher};
use crate::net::frame;

/// Mates have their blocks before this starts, and only unpack them.
const ARRIVAL_TIME_MAX: Duration = Duration::from_secs(600);
/// If a mate's node is lost, the site stops this code well within that time, and the gang starts again.
const EVICTION_TIME_MAX: Duration = Duration::from_secs(60);
/// A launcher mostly ends by itself when a daemon has failed, and then knows better why.
const LAUNCHER_PATIENCE: Duration = Duration::from_secs(5);
const CHUNK_BYTES: usize = 64 << 10;
const STDERR: usize = 1;

struct Captain {
    /// Those of the [`STREAMS`].
    files: [File; 2],
    mates: Vec<WriteHalf<Channel>>,
    /// Each with its node's position. `None` if the connection has broken.
    words: SelectAll<LocalBoxStream<'static, (usize, Option<Word>)>>,
}

pub async fn lead(briefing: &Briefing, invocation: &Invocation) -> anyhow::Result<()> {
    let mates = briefing.slots.len() - 1;
    let listening = if mates > 0 { Some(channel::listen(briefing).await?) } else { None };
    if let Some((_, rendezvous)) = &listening {
        tell_node(STREAMS.len(), &codec::encode(rendezvous)?)?;
    }
    let folder = Folder::unpack()?;
    let arrivals = match listening {
        Some((listener, rendezvous)) => {
            timeout(ARRIVAL_TIME_MAX, channel::admit(listener, rendezvous, mates))
                .await
                .context("some of the gang's nodes never called")??
        }
        None => Vec::new(),
    };
    let files = [File::create(STREAMS[0])?, File::create(STREAMS[1])?];
    let mut captain = Captain { files, mates: Vec::new(), words: SelectAll::new() };
    let failure = captain.run(briefing, invocation, arrivals).await?;
    let failure = captain.gather(&folder).await?.map(|status| End::Exited(status).to_string()).or(failure);
    Ok(failure.map_or(Ok(()), |cause| fs::write(Gang::FAILURE, cause))?)
}

impl Captain {
    /// Gives the cause, if the program has failed.
    async fn run(
        &mut self,
        briefing: &Briefing,
        invocation: &Invocation,
        arrivals: Vec<Arrival>,
    ) -> anyhow::Result<Option<String>> {
        let ip = arrivals
            .first()
            .map_or(Ok(Ipv4Addr::LOCALHOST.into()), |first| channel::own_ip(&first.channel))?;
        let ranks = spread(invocation.ranks, &briefing.slots);
        let hosts = Vec::from_iter(
            [briefing.host.clone()].into_iter().chain(arrivals.iter().map(|it| it.host.clone())),
        );
        let ground = |position: usize| {
            let near = hosts
                .iter()
                .zip(&ranks)
                .filter(|(host, _)| **host == hosts[position])
                .map(|(_, ranks)| ranks);
            Ground { ranks: near.clone().sum(), is_shared: near.count() > 1 }
        };
        let own_words = self.hear(arrivals);
        let (mut launcher, mut commands) = match launcher::start(invocation, &ranks, ip) {
            Ok(started) => started,
            Err(error) => return Ok(Some(format!("{error:#}"))),
        };
        let stdout = chunks(launcher.stdout.take().expect("it is piped")).map(|bytes| (0, bytes));
        let stderr = chunks(launcher.stderr.take().expect("it is piped")).map(|bytes| (STDERR, bytes));
        let (mut output, mut patience, mut failure) =
            (pin!(stream::select(stdout, stderr)), pin!(Fuse::terminated()), None);
        loop {
            tokio::select! {
                next = output.next() => match next {
                    Some((stream, bytes)) => self.print(stream, &bytes)?,
                    None => break,
                },
                command = commands.next() => match command? {
                    (0, text) => ranks::start_daemon(&text, ground(0), ip, invocation, own_words.clone())?,
                    (position, text) => self.command(position, &Command::Start(text, ground(position))).await,
                },
                Some((position, word)) = self.words.next() => match word {
                    Some(Word::Said(bytes)) => self.print(STDERR, &bytes)?,
                    Some(Word::Failed(cause)) if patience.is_terminated() => patience.set(sleep(LAUNCHER_PATIENCE).map(|()| cause).fuse()),
                    Some(_) => {}
                    None => {
                        launcher.start_kill()?;
                        return self.await_eviction(position).await;
                    }
                },
                cause = &mut patience => {
                    launcher.start_kill()?;
                    failure = Some(cause);
                }
            }
        }
        let status = launcher.wait().await?;
        let end = status.signal().map_or(End::Exited(status.code().unwrap_or_default()), End::Signalled);
        Ok(failure.or((end != End::Exited(0)).then(|| end.to_string())))
    }

    /// Gives the way for the words of this node's own daemon.
    fn hear(&mut self, arrivals: Vec<Arrival>) -> mpsc::Sender<Word> {
        for (position, Arrival { channel, .. }) in (1..).zip(arrivals) {
            let (reader, writer) = tokio::io::split(channel);
            let words = stream::unfold(Some(reader), move |reader| async move {
                let mut reader = reader?;
                let word = frame::receive(&mut reader, FRAME_BYTES_MAX).await.ok();
                let goes_on = !matches!(word, None | Some(Word::Done(_)));
                Some(((position, word), goes_on.then_some(reader)))
            });
            self.mates.push(writer);
            self.words.push(words.boxed_local());
        }
        let (sender, mut own) = mpsc::channel(4);
        self.words.push(
            stream::poll_fn(move |context| own.poll_recv(context)).map(|word| (0, Some(word))).boxed_local(),
        );
        sender
    }

    /// A broken connection shows among the words.
    async fn command(&mut self, position: usize, command: &Command) {
        if let Some(mate) = self.mates.get_mut(position - 1) {
            frame::send(mate, command).await.ok();
        }
    }

    /// Puts the changed files of all nodes in the scatter, and gives the status of a rank that failed.
    async fn gather(&mut self, folder: &Folder) -> anyhow::Result<Option<i32>> {
        let mut status = ranks::status();
        let mut found = Vec::from_iter(folder.changed()?.into_iter().map(|(path, name)| (0, name, path)));
        let (mut open, mut left) = (BTreeMap::new(), self.mates.len());
        for position in 1..=left {
            self.command(position, &Command::Finish).await;
        }
        while left > 0
            && let Some((position, word)) = self.words.next().await
        {
            match word {
                Some(Word::File { name, is_executable }) => {
                    let (path, mode) = (
                        format!("{SCRATCH}/file-{}", found.len()),
                        if is_executable { 0o755 } else { 0o644 },
                    );
                    open.insert(
                        position,
                        File::options().write(true).create_new(true).mode(mode).open(&path)?,
                    );
                    found.push((position, name, PathBuf::from(path)));
                }
                Some(Word::Bytes(bytes)) => {
                    open.get_mut(&position).context("a mate sends bytes of no file")?.write_all(&bytes)?
                }
                Some(Word::Said(bytes)) => self.print(STDERR, &bytes)?,
                Some(Word::Failed(_)) => {}
                Some(Word::Done(theirs)) => (left, status) = (left - 1, status.or(theirs)),
                None => return self.await_eviction(position).await,
            }
        }
        found.sort();
        found.into_iter().try_for_each(|(position, name, path)| self.keep(position, &name, &path))?;
        Ok(status)
    }

    /// The first node's file has the name. One that differs from it is kept beside it.
    fn keep(&mut self, position: usize, name: &str, file: &Path) -> anyhow::Result<()> {
        let digest =
            |path: &Path| io::Result::Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize());
        let mut entry = Path::new(FILES).join(name);
        if entry.exists() {
            if digest(&entry)? == digest(file)? {
                return Ok(());
            }
            let path = super::path_of_entry(name);
            let note = format!(
                "note: ranks on several nodes wrote {path}, each in its own copy; one is {path}.node-{position}\n"
            );
            self.print(STDERR, note.as_bytes())?;
            entry.as_mut_os_string().push(format!(".node-{position}"));
        }
        Ok(fs::rename(file, entry)?)
    }

    async fn await_eviction<T>(&mut self, position: usize) -> anyhow::Result<T> {
        // The other mates end their ranks when their connections close.
        (self.mates, self.words) = Default::default();
        sleep(EVICTION_TIME_MAX).await;
        bail!(
            "the connection with the gang's node number {position} has broken, though that node is still a member"
        )
    }

    fn print(&mut self, stream: usize, bytes: &[u8]) -> io::Result<()> {
        self.files[stream].write_all(bytes).and_then(|()| tell_node(stream, bytes))
    }
}

fn tell_node(kind: usize, bytes: &[u8]) -> io::Result<()> {
    let mut node = io::stdout().lock();
    node.write_all(&[&[FRAME_MARK, kind as u8], &(bytes.len() as u32).to_be_bytes()[..], bytes].concat())?;
    node.flush()
}

fn chunks(pipe: impl AsyncRead + Unpin) -> impl futures::Stream<Item = Vec<u8>> {
    stream::unfold(pipe, |mut pipe| async {
        let mut bytes = Vec::with_capacity(CHUNK_BYTES);
        pipe.read_buf(&mut bytes).await.is_ok_and(|length| length > 0).then_some((bytes, pipe))
    })
}

/// Each node's ranks. They are its slots, unless the user has asked for more ranks than there are slots.
fn spread(ranks: u32, slots: &[u32]) -> Vec<u32> {
    let (mut ranks_left, mut slots_left) =
        (u64::from(ranks), slots.iter().copied().map(u64::from).sum::<u64>());
    let share = |&slots: &u32| {
        let share = (ranks_left * u64::from(slots)).div_ceil(slots_left);
        (ranks_left, slots_left) = (ranks_left - share, slots_left - u64::from(slots));
        share as u32
    };
    slots.iter().map(share).collect()
}
